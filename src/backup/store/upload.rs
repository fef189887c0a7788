//! Sends one large object in parts.
//!
//! The parts of an upload that never ends are billed, and no listing of objects shows them. So each
//! upload first leaves a note with its id, by which a later agent can end it.

use std::io::{self, Write};

use bytes::Bytes;
use futures::executor::block_on;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::{PutPayload, PutPayloadMut};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;

use super::bucket::Bucket;
use super::error::{Fault, StoreError};
use super::layout::{ENCRYPTED_VERSION, Folder, Snapshot};
use crate::api::Numbering;

const PARTS_AT_ONCE: usize = 2;
/// The least that S3 takes.
const LEAST_PART_BYTES: usize = 5 << 20;
/// S3 takes 10,000, and a database may grow while it is copied.
const EXPECTED_PARTS: usize = 8_000;
const HANDOVER_BYTES: usize = 512 << 10;
const NOTE_FOR_OLDER_VERSIONS: &str =
    "Some backups under v1 are encrypted, which Stretchplane 0.1.0 cannot read.\n";

#[derive(Clone, Serialize, Deserialize)]
pub struct Upload {
    /// The object's, relative to the URL.
    name: String,
    id: String,
    /// The name of this note.
    #[serde(skip)]
    note: String,
}

impl Upload {
    pub async fn of_snapshot(
        bucket: &Bucket,
        folder: &Folder,
        name: &str,
        numbering: Numbering,
    ) -> anyhow::Result<Self> {
        let key = bucket.keyring().key();
        if key.is_some() {
            bucket
                .write(
                    &format!("{ENCRYPTED_VERSION}/README"),
                    NOTE_FOR_OLDER_VERSIONS,
                )
                .await?;
        }
        Self::begin(
            bucket,
            folder.database(name, numbering, key),
            folder.upload(name),
        )
        .await
    }

    pub async fn begin(bucket: &Bucket, name: String, note: String) -> anyhow::Result<Self> {
        // An upload must ask for checksums from its start, and only a write shows whether it must.
        bucket.write(&note, Vec::new()).await?;
        let path = &bucket.path(&name);
        let create = || bucket.client().create_multipart(path);
        let id = bucket.request("write to", "", create).await?;
        let upload = Self { name, id, note };
        bucket
            .write(&upload.note, serde_json::to_vec(&upload)?)
            .await?;
        Ok(upload)
    }

    /// Compresses, encrypts and sends what `fill` writes, and stores nothing if that fails. `fill` has a thread
    /// of its own, and returns a size. This returns that, and the size in the store.
    pub async fn pack(
        self,
        bucket: &Bucket,
        fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<u64> + Send + 'static,
    ) -> anyhow::Result<(u64, u64)> {
        let compress = move |output: &mut dyn Write| {
            let mut encoder = compressor(output)?;
            let bytes = fill(&mut encoder)?;
            encoder.finish()?;
            Ok(bytes)
        };
        self.seal(bucket, 0, compress).await
    }

    /// The same, for a `fill` that writes the output of a [`compressor`]. Past 50 GiB, it needs the `expected_bytes` before compression.
    pub async fn seal(
        self,
        bucket: &Bucket,
        expected_bytes: usize,
        fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<u64> + Send + 'static,
    ) -> anyhow::Result<(u64, u64)> {
        // Filling and encrypting each have a thread, or the one would wait for the other.
        let (sender, mut compressed) = mpsc::channel(4);
        let filler = tokio::task::spawn_blocking(move || {
            let mut output = Parts::new(sender, HANDOVER_BYTES);
            let bytes = fill(&mut output)?;
            anyhow::Ok((output.part.freeze(), bytes))
        });
        let (sender, parts) = mpsc::channel(1);
        let mut sealed = bucket
            .keyring()
            .encrypt(Parts::new(sender, part_bytes(expected_bytes)))?;
        let sealer = tokio::task::spawn_blocking(move || {
            let mut seal = |part: PutPayload| part.iter().try_for_each(|it| sealed.write_all(it));
            while let Some(part) = compressed.blocking_recv() {
                seal(part)?;
            }
            let (rest, bytes) = block_on(filler)??;
            seal(rest)?;
            anyhow::Ok((sealed.finish()?.part.freeze(), bytes))
        });
        let mut filled = 0;
        let last = stream::once(async {
            let last;
            (last, filled) = sealer.await??;
            Ok(last)
        });
        let stored = self
            .send(bucket, ReceiverStream::new(parts).map(Ok).chain(last))
            .await?;
        Ok((filled, stored))
    }

    /// The object appears only if `parts` ends without an error. Returns its size.
    pub async fn send(
        self,
        bucket: &Bucket,
        parts: impl Stream<Item = anyhow::Result<PutPayload>>,
    ) -> anyhow::Result<u64> {
        let sent = self.send_parts(bucket, parts).await;
        let bucket = bucket.impatient();
        // Retention does this in its time, if it fails now.
        match &sent {
            Ok(_) => drop(bucket.delete(vec![self.note]).await),
            Err(_) => drop(tokio::spawn(async move { self.abort(&bucket).await })),
        }
        sent
    }

    async fn send_parts(
        &self,
        bucket: &Bucket,
        parts: impl Stream<Item = anyhow::Result<PutPayload>>,
    ) -> anyhow::Result<u64> {
        let (path, mut bytes) = (bucket.path(&self.name), 0);
        let sends = parts.enumerate().map(|(index, part)| {
            let (part, bucket, path, id) = (part?, bucket.clone(), path.clone(), self.id.clone());
            bytes += part.content_length() as u64;
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let put = || bucket.client().put_part(&path, &id, index, part.clone());
                bucket.request("write to", "", put).await
            }));
            anyhow::Ok(async { Ok(task.await??) })
        });
        let parts: Vec<_> = sends.try_buffered(PARTS_AT_ONCE).try_collect().await?;
        let complete = || {
            bucket
                .client()
                .complete_multipart(&path, &self.id, parts.clone())
        };
        bucket.request("write to", "", complete).await?;
        Ok(bytes)
    }

    async fn abort(self, bucket: &Bucket) -> Result<(), StoreError> {
        let path = bucket.path(&self.name);
        let abort = || bucket.client().abort_multipart(&path, &self.id);
        match bucket.request("end the upload of", &self.name, abort).await {
            Err(error) if error.fault != Fault::Missing => Err(error),
            _ => bucket.delete(vec![self.note]).await,
        }
    }

    /// Ends the upload that a note tells of.
    pub(super) async fn abort_by_note(bucket: &Bucket, note: String) -> Result<(), StoreError> {
        let json: Bytes = bucket.read(&note).await?;
        match serde_json::from_slice(&json) {
            Ok(upload) => Self { note, ..upload }.abort(bucket).await,
            Err(_) => bucket.delete(vec![note]).await,
        }
    }
}

/// How every snapshot in the store is compressed.
pub fn compressor<W: Write>(output: W) -> io::Result<zstd::Encoder<'static, W>> {
    let mut encoder = zstd::Encoder::new(output, 1)?;
    encoder.include_checksum(true)?;
    Ok(encoder)
}

/// Some stores take only parts of one size, so it is chosen before the first.
fn part_bytes(expected_bytes: usize) -> usize {
    LEAST_PART_BYTES.max(expected_bytes.div_ceil(EXPECTED_PARTS))
}

impl Snapshot {
    /// Writes its manifest, which makes it count.
    pub async fn publish(self, bucket: &Bucket) -> anyhow::Result<Self> {
        let manifest = Folder::of(&self.timeline).manifest(&self.name);
        bucket
            .write(&manifest, serde_json::to_vec_pretty(&self)?)
            .await?;
        tracing::info!(
            self.revision,
            self.stored_bytes,
            "took the snapshot {}",
            self.name
        );
        Ok(self)
    }
}

/// Cuts what is written into parts of one size. The last is never empty.
struct Parts {
    part: PutPayloadMut,
    part_bytes: usize,
    full: mpsc::Sender<PutPayload>,
}

impl Parts {
    fn new(full: mpsc::Sender<PutPayload>, part_bytes: usize) -> Self {
        let part = Self::empty();
        Self {
            part,
            part_bytes,
            full,
        }
    }

    /// The allocator can use blocks of one size again.
    fn empty() -> PutPayloadMut {
        PutPayloadMut::new().with_block_size(64 << 10)
    }
}

impl Write for Parts {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.content_length() == self.part_bytes {
            let part = std::mem::replace(&mut self.part, Self::empty()).freeze();
            self.full.blocking_send(part).map_err(io::Error::other)?;
            // No part is begun while one still waits for its turn.
            block_on(self.full.reserve()).map_err(io::Error::other)?;
        }
        let length = bytes
            .len()
            .min(self.part_bytes - self.part.content_length());
        self.part.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_of_any_size_fits_in_the_parts_that_s3_takes() {
        assert_eq!(part_bytes(2 << 30), 5 << 20);
        for gibibytes in [0, 45, 60, 4000] {
            let bytes = gibibytes << 30;
            assert!(
                part_bytes(bytes) >= 5 << 20 && part_bytes(bytes) * 10_000 >= bytes + bytes / 5
            );
        }
    }
}
