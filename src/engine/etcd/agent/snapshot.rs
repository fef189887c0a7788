//! Streams one snapshot from a broker into the store.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::executor::block_on_stream;
use futures::{Stream, StreamExt, stream};
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use tokio::time::{sleep, timeout};

use super::digest::Digested;
use super::etcd::{Engine, Etcd, answer, call};
use super::leases::Asker;
use super::watch::Watch;
use crate::api::{ArchiveOrder, Numbering};
use crate::backup::agent::archiver::Snapshots;
use crate::backup::agent::{Setup, Shared};
use crate::backup::store::{
    Bucket, Contents, Coverage, Folder, History, Snapshot, Upload, unique_name,
};
use crate::engine::etcd::proto::Nothing;
use crate::text::size;

const SILENCE: Duration = Duration::from_secs(30);
/// An archiver that works has stored a change by then.
const TIME_TO_ARCHIVE: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Snapshotter {
    /// Kept for as long as it answers.
    etcd: Option<Etcd>,
}

#[async_trait]
impl Snapshots for Snapshotter {
    const NUMBERING: Numbering = Numbering::Revision;

    async fn take(&mut self, shared: &Shared, bucket: &Bucket) -> anyhow::Result<Snapshot> {
        take(&shared.setup, bucket, &shared.order).await
    }

    async fn auth_revision(&mut self, shared: &Shared) -> Option<u64> {
        let etcd = match self.etcd.take() {
            Some(etcd) => etcd,
            None => {
                Etcd::current(&shared.setup, &shared.order.timeline.id)
                    .await
                    .ok()?
                    .0
            }
        };
        let revision = etcd.auth_revision().await?;
        self.etcd = Some(etcd);
        Some(revision)
    }
}

async fn take(setup: &Setup, bucket: &Bucket, order: &ArchiveOrder) -> anyhow::Result<Snapshot> {
    let (etcd, _) = Etcd::current(setup, &order.timeline.id).await?;
    // The store is tried first, so that a broken one costs the broker nothing.
    let (folder, name) = (Folder::of(&order.timeline), unique_name(Timestamp::now()));
    let upload = Upload::of_snapshot(bucket, &folder, &name, Numbering::Revision).await?;

    let (auth_revision, status) = tokio::join!(etcd.auth_revision(), etcd.status());
    let (status, base_revision) = (status?, etcd.revision().await?);
    // Once its first piece is here, the snapshot's revision is fixed, and no higher than the next read's.
    let mut pieces = Box::pin(pieces(&etcd).await?);
    let first = pieces.next().await.context("etcd sent an empty snapshot")?;
    let revision = etcd.revision().await?;
    let upwards = TimestampRound::new()
        .smallest(Unit::Second)
        .mode(RoundMode::Ceil);
    let time = Timestamp::now().round(upwards)?;

    let send = send(stream::iter([first]).chain(pieces), upload, bucket);
    let complete = complete(setup, &etcd, bucket, order, (base_revision, revision));
    let ((database_bytes, stored_bytes), ()) = tokio::select! {
        both = async { tokio::try_join!(send, complete) } => both?,
        Err(harm) = guard(&etcd, status.db_size.unsigned_abs()) => return Err(harm),
    };
    let snapshot = Snapshot {
        name,
        stretch_cluster: setup.stretch_cluster.clone(),
        timeline: order.timeline.clone(),
        base_revision,
        revision,
        time,
        contents: Contents::File(status.version),
        auth_revision,
        database_bytes,
        stored_bytes,
        key: bucket.keyring().key().map(str::to_owned),
    };
    snapshot.publish(bucket).await
}

/// Makes sure that the store can bring the engine back to `revision` or a later one, and returns which.
pub async fn keep(
    setup: &Setup,
    bucket: &Bucket,
    order: &ArchiveOrder,
    revision: i64,
) -> anyhow::Result<i64> {
    let mut history = History::read(bucket, &order.timeline.lineage, &order.timeline.id).await?;
    let is_continuous = order.backup.policy().is_ok_and(|policy| policy.continuous);
    if is_continuous
        && history
            .until_it_reaches(bucket, revision, TIME_TO_ARCHIVE)
            .await?
    {
        return Ok(revision);
    }
    Ok(take(setup, bucket, order).await?.revision)
}

/// The database, and then its digest.
async fn pieces(etcd: &Etcd) -> anyhow::Result<impl Stream<Item = anyhow::Result<Bytes>> + use<>> {
    let messages = call(SILENCE, etcd.maintenance().snapshot(Nothing {})).await?;
    Ok(stream::try_unfold(messages, |mut messages| async move {
        let message = answer(SILENCE, messages.message()).await?;
        Ok(message.map(|message| (message.blob, messages)))
    }))
}

/// Returns its size before and after packing. Unless its digest is right, it is never stored.
async fn send(
    pieces: impl Stream<Item = anyhow::Result<Bytes>> + Send + Unpin + 'static,
    upload: Upload,
    bucket: &Bucket,
) -> anyhow::Result<(u64, u64)> {
    let fill = move |output: &mut dyn Write| {
        let mut output = Digested::new(output);
        for piece in block_on_stream(pieces) {
            output.write_all(&piece?)?;
        }
        let finished = output.finish().map_err(anyhow::Error::msg);
        Ok(finished.context("etcd sent a damaged snapshot")?.1)
    };
    upload.pack(bucket, fill).await
}

/// Fails before the snapshot can cost the engine its writes.
///
/// While a broker sends a snapshot, it can use no page of its database a second time. With a slow
/// store and many writes, that database would grow until it reached its quota.
async fn guard(etcd: &Etcd, bytes_before: u64) -> anyhow::Result<Infallible> {
    let quota = etcd.metric("etcd_server_quota_backend_bytes").await.ok();
    let room = quota
        .filter(|quota| *quota > bytes_before)
        .map_or(u64::MAX, |quota| quota - bytes_before);
    loop {
        sleep(Duration::from_secs(1)).await;
        let bytes = etcd
            .status()
            .await
            .map_or(0, |status| status.db_size.unsigned_abs());
        let growth = bytes.saturating_sub(bytes_before);
        ensure!(
            growth <= room / 2,
            "the snapshot was given up, as the broker's database grew by {} meanwhile, which is half \
             the room below its quota; raise quota-backend-bytes, or use a faster store",
            size(growth)
        );
    }
}

/// Stores the few changes that may or may not be in the snapshot. With them, it leads to a known
/// revision whatever becomes of the continuous archive.
async fn complete(
    setup: &Setup,
    etcd: &Etcd,
    bucket: &Bucket,
    order: &ArchiveOrder,
    (base, revision): (i64, i64),
) -> anyhow::Result<()> {
    if base >= revision {
        return Ok(());
    }
    let asker = Asker::new(Engine::new(setup, &order.timeline.id));
    let mut watch = Watch::open(etcd, base, Some(asker)).await?;
    watch.listen_until(revision).await?;
    let batches = std::iter::from_fn(|| watch.take(Coverage::Late).transpose());
    let batches: Vec<_> = batches.collect::<Result<_, _>>()?;
    drop(watch);
    for batch in batches {
        let Ok(segment) = timeout(SILENCE, batch.complete()).await else {
            bail!("no broker tells the length of a lease");
        };
        segment?.write(bucket, &Folder::of(&order.timeline)).await?;
    }
    Ok(())
}
