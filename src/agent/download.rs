//! Brings a snapshot onto the disk, and proves it whole.
//!
//! A snapshot is etcd's database followed by the SHA-256 of that database.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::pin::pin;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use sha2::{Digest, Sha256};

const DIGEST_BYTES: usize = 32;

/// Hashes all but the last bytes of what passes through it.
#[derive(Default)]
pub struct Verifier {
    hash: Sha256,
    tail: Vec<u8>,
    pub bytes: u64,
}

impl Verifier {
    pub fn update(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        self.tail.extend(bytes);
        let body = self.tail.len().saturating_sub(DIGEST_BYTES);
        self.hash.update(self.tail.drain(..body));
    }

    pub fn finish(&self) -> anyhow::Result<()> {
        // A database is a whole number of pages.
        ensure!(
            self.bytes % 512 == DIGEST_BYTES as u64,
            "it does not end in etcd's digest, so it is truncated, or compressed, or not from \
             `etcdctl snapshot save`"
        );
        ensure!(
            self.hash.clone().finalize()[..] == self.tail,
            "its bytes do not match the digest at its end"
        );
        Ok(())
    }
}

struct Verified<'a>(BufWriter<File>, &'a mut Verifier);

impl Write for Verified<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// `origin` names it in errors. It is unpacked if that ends in `.zst`.
pub async fn save(
    pieces: impl Stream<Item = anyhow::Result<Bytes>>,
    origin: &str,
    path: &Path,
) -> anyhow::Result<()> {
    let mut verifier = Verifier::default();
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    let file = Verified(BufWriter::with_capacity(1 << 20, file), &mut verifier);
    let mut sink: Box<dyn Write + Send> = match origin.ends_with(".zst") {
        true => Box::new(zstd::stream::write::Decoder::new(file)?),
        false => Box::new(file),
    };
    let failure = |error: io::Error| match error.raw_os_error() {
        Some(_) => anyhow!("cannot write {}: {error}", path.display()),
        None => anyhow!("{origin} is damaged: {error}"),
    };
    let mut pieces = pin!(pieces);
    while let Some(piece) = pieces.try_next().await? {
        sink.write_all(&piece).map_err(failure)?;
    }
    sink.flush().map_err(failure)?;
    drop(sink);
    verifier
        .finish()
        .with_context(|| format!("{origin} is damaged"))
}
