//! Streams one snapshot from a broker into the store.

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::executor::{block_on, block_on_stream};
use futures::{Stream, StreamExt, stream};
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use object_store::{PutPayload, PutPayloadMut};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::digest::Digested;
use super::etcd::{Engine, Etcd, answer, call};
use super::leases::Asker;
use super::watch::Watch;
use crate::api::ArchiveOrder;
use crate::backup::agent::setup::Setup;
use crate::backup::store::{
    Bucket, Coverage, ENCRYPTED_VERSION, Folder, History, Snapshot, Upload, unique_name,
};
use crate::engine::etcd::proto::Nothing;
use crate::text::size;

const SILENCE: Duration = Duration::from_secs(30);
/// An archiver that works has stored a change by then.
const TIME_TO_ARCHIVE: Duration = Duration::from_secs(6);
const HANDOVER_BYTES: usize = 512 << 10;
const NOTE_FOR_OLDER_VERSIONS: &str =
    "Some backups under v1 are encrypted, which Stretchplane 0.1.0 cannot read.\n";

pub async fn take(
    setup: &Setup,
    bucket: &Bucket,
    order: &ArchiveOrder,
) -> anyhow::Result<Snapshot> {
    let (etcd, _) = Etcd::current(setup, &order.timeline.id).await?;
    // The store is tried first, so that a broken one costs the broker nothing.
    let (folder, name) = (Folder::of(&order.timeline), unique_name(Timestamp::now()));
    let key = bucket.keyring().key();
    if key.is_some() {
        bucket
            .write(
                &format!("{ENCRYPTED_VERSION}/README"),
                NOTE_FOR_OLDER_VERSIONS,
            )
            .await?;
    }
    let upload = Upload::begin(bucket, folder.database(&name, key), folder.upload(&name)).await?;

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
        engine_version: status.version,
        auth_revision,
        database_bytes,
        stored_bytes,
        key: key.map(str::to_owned),
    };
    let manifest = serde_json::to_vec_pretty(&snapshot)?;
    bucket
        .write(&folder.manifest(&snapshot.name), manifest)
        .await?;
    tracing::info!(
        revision,
        stored_bytes,
        "took the snapshot {}",
        snapshot.name
    );
    Ok(snapshot)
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
    if is_continuous && until_archived(bucket, &mut history, revision, TIME_TO_ARCHIVE).await? {
        return Ok(revision);
    }
    Ok(take(setup, bucket, order).await?.revision)
}

/// Says whether the store has got to that revision in time.
pub async fn until_archived(
    bucket: &Bucket,
    history: &mut History,
    revision: i64,
    within: Duration,
) -> anyhow::Result<bool> {
    let deadline = Instant::now() + within;
    while !history.reaches(revision) && Instant::now() < deadline {
        sleep(Duration::from_millis(250)).await;
        history.refresh(bucket, 0).await?;
    }
    Ok(history.reaches(revision))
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
    // Compressing and encrypting each have a thread, or the one would wait for the other.
    let (sender, mut compressed) = mpsc::channel(4);
    let compressor = tokio::task::spawn_blocking(move || {
        let output = Parts::new(sender, HANDOVER_BYTES);
        let mut output = Digested::new(zstd::Encoder::new(output, 1)?);
        for piece in block_on_stream(pieces) {
            output.write_all(&piece?)?;
        }
        let finished = output.finish().map_err(anyhow::Error::msg);
        let (encoder, bytes) = finished.context("etcd sent a damaged snapshot")?;
        anyhow::Ok((encoder.finish()?.part.freeze(), bytes))
    });
    let (sender, parts) = mpsc::channel(1);
    let mut sealed = bucket
        .keyring()
        .encrypt(Parts::new(sender, Upload::PART_BYTES))?;
    let sealer = tokio::task::spawn_blocking(move || {
        let mut seal = |part: PutPayload| part.iter().try_for_each(|it| sealed.write_all(it));
        while let Some(part) = compressed.blocking_recv() {
            seal(part)?;
        }
        let (rest, bytes) = block_on(compressor)??;
        seal(rest)?;
        anyhow::Ok((sealed.finish()?.part.freeze(), bytes))
    });
    let mut database_bytes = 0;
    let last = stream::once(async {
        let last;
        (last, database_bytes) = sealer.await??;
        Ok(last)
    });
    let stored_bytes = upload
        .send(bucket, ReceiverStream::new(parts).map(Ok).chain(last))
        .await?;
    Ok((database_bytes, stored_bytes))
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
