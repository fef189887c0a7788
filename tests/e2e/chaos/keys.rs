//! Goes on trying every key that the client has had. One that has been refused must never work again.

use std::time::Duration;

use anyhow::ensure;
use futures::future::join_all;
use tokio::time::sleep;

use super::Chaos;
use super::wire::{Connection, Files};
use crate::lab::Result;

/// A backup could bring any back, and older ones than these would cost the brokers too many handshakes.
const MOST_KEYS: usize = 4;

struct Key {
    files: Files,
    is_refused: bool,
}

/// Returns only if the promise is broken.
pub async fn stay_shut_out(chaos: &Chaos<'_>) -> Result {
    let mut keys = Vec::<Key>::new();
    loop {
        sleep(Duration::from_millis(500)).await;
        let (files, addresses) = {
            let sight = chaos.sight.lock();
            (
                sight.files.clone(),
                Vec::from_iter(sight.brokers.values().filter_map(|it| it.address)),
            )
        };
        let user = |files: &Files| user(files).unwrap_or_default();
        if keys.iter().all(|key| user(&key.files) != user(&files)) {
            keys.push(Key {
                files: files.clone(),
                is_refused: false,
            });
            keys.drain(..keys.len().saturating_sub(MOST_KEYS));
        }
        for key in keys
            .iter_mut()
            .filter(|key| user(&key.files) != user(&files))
        {
            // With today's trust, so that only the broker can say no.
            key.files.extend(
                files
                    .get_key_value("ca.crt")
                    .map(|(name, it)| (name.clone(), it.clone())),
            );
            let read = async |address| Connection::to(address, &key.files)?.read("/none", "").await;
            let answers = join_all(addresses.iter().copied().map(read)).await;
            let name = user(&key.files);
            ensure!(
                !key.is_refused || answers.iter().all(Result::is_err),
                "{name} is let in again"
            );
            let mut errors = answers.iter().filter_map(|it| it.as_ref().err());
            if !key.is_refused && errors.any(|it| it.to_string().contains("permission denied")) {
                key.is_refused = true;
                chaos.story.count("key seen refused", &name);
            }
        }
    }
}

fn user(files: &Files) -> Option<String> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(&files.get("tls.crt")?.0).ok()?;
    Some(pem.parse_x509().ok()?.subject().to_string())
}
