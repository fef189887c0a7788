//! Sends one large object in parts.
//!
//! The parts of an upload that never ends are billed, and no listing of objects shows them. So each
//! upload first leaves a note with its id, by which a later agent can end it.

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::PutPayload;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::bucket::Bucket;
use super::error::{Fault, StoreError};

const PARTS_AT_ONCE: usize = 2;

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
    /// The least that S3 takes. It takes 10,000 of them, so an object may have 50 GiB.
    pub const PART_BYTES: usize = 5 << 20;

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
