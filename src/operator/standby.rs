//! Waits until this replica may become the active one, and says what it waits for.
//!
//! An API server that is absent is waited for. One that keeps refusing us ends the process.

use std::time::Duration;

use anyhow::bail;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::info;

use crate::cluster::client::{describe, remedy};
use crate::cluster::{self, Attempt, Lease, Scope};
use crate::names::Epoch;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An API server that has just started refuses all until it has read its RBAC.
const REFUSALS_TOLERATED: u32 = 10;

/// Returns with the Lease held, and with the highest epoch on this member's objects.
pub async fn wait(
    lease: &mut Lease,
    client: &kube::Client,
    scope: &Scope,
    waiting_for: &watch::Sender<Option<String>>,
) -> anyhow::Result<Epoch> {
    let mut refusals = 0;
    waiting_for.send_replace(Some("waiting for the API server".to_owned()));
    loop {
        let attempt = async {
            kube::Result::Ok(match lease.try_acquire().await? {
                Attempt::Acquired => Ok(cluster::fence::highest_epoch(client, scope).await?),
                Attempt::HeldBy(holder) => Err(holder),
            })
        };
        let awaited = match attempt.await {
            Ok(Ok(floor)) => {
                waiting_for.send_replace(None);
                return Ok(floor);
            }
            Ok(Err(holder)) => {
                refusals = 0;
                format!("standing by, while the replica {holder} holds the Lease")
            }
            Err(error) => {
                let cause = describe(&error);
                match remedy(&error) {
                    Some(remedy) if refusals == REFUSALS_TOLERATED => {
                        bail!("cannot use the API server: {cause}; {remedy}")
                    }
                    Some(_) => refusals += 1,
                    None => refusals = 0,
                }
                format!("waiting for the API server: {cause}")
            }
        };
        if waiting_for.borrow().as_ref() != Some(&awaited) {
            info!("{awaited}");
            waiting_for.send_replace(Some(awaited));
        }
        sleep(POLL_INTERVAL).await;
    }
}
