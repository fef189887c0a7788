//! Streams one snapshot from a broker into the store.

use std::io::Write;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use tokio::time::timeout;

use super::download::Verifier;
use super::etcd::{Etcd, answer, call};
use super::setup::Setup;
use super::watch::{Watch, add_lease_ttls};
use crate::api::ArchiveOrder;
use crate::archive::{Bucket, Folder, Snapshot, unique_name};
use crate::engine::etcd_api::Nothing;

const SILENCE: Duration = Duration::from_secs(30);

pub async fn take(
    setup: &Setup,
    bucket: &Bucket,
    order: &ArchiveOrder,
) -> anyhow::Result<Snapshot> {
    let policy = order.backup.policy().map_err(anyhow::Error::msg)?;
    let (etcd, base_revision) = Etcd::current(setup, &order.timeline.id).await?;
    let (auth_revision, status) = tokio::join!(etcd.auth_revision(), etcd.status());

    // Once its first piece is here, the snapshot's revision is fixed, and no higher than the next read's.
    let mut pieces = Box::pin(pieces(&etcd).await?);
    let first = pieces
        .next()
        .await
        .context("etcd sent an empty snapshot")??;
    let proof = match policy.continuous || policy.trials.is_none() {
        true => None,
        false => Some(etcd.proof().await?),
    };
    let revision = match proof {
        Some(proof) => proof.revision,
        None => etcd.revision().await?,
    };
    let upwards = TimestampRound::new()
        .smallest(Unit::Second)
        .mode(RoundMode::Ceil);
    let time = Timestamp::now().round(upwards)?;

    let (folder, name) = (Folder::of(&order.timeline), unique_name(time));
    let (mut verifier, database) = (Verifier::default(), folder.database(&name));
    let packed = pack(stream::iter([Ok(first)]).chain(pieces), &mut verifier)?;
    let (stored_bytes, ()) = tokio::try_join!(
        bucket.upload(&database, packed),
        complete(&etcd, bucket, &folder, base_revision, revision),
    )?;
    let snapshot = Snapshot {
        name,
        stretch_cluster: setup.stretch_cluster.clone(),
        timeline: order.timeline.clone(),
        base_revision,
        revision,
        time,
        etcd_version: status?.version,
        auth_revision,
        database_bytes: verifier.bytes,
        stored_bytes,
        proof,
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

/// The database, and then its digest.
pub async fn pieces(
    etcd: &Etcd,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<Bytes>> + use<>> {
    let messages = call(SILENCE, etcd.maintenance().snapshot(Nothing {})).await?;
    Ok(stream::try_unfold(messages, |mut messages| async move {
        let message = answer(SILENCE, messages.message()).await?;
        Ok(message.map(|message| (message.blob, messages)))
    }))
}

/// Compresses. It ends in an error unless the digest is right, so a damaged snapshot is never stored.
fn pack(
    pieces: impl Stream<Item = anyhow::Result<Bytes>>,
    verifier: &mut Verifier,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<Bytes>>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    let with_end = pieces.map(Some).chain(stream::iter([None]));
    Ok(with_end.map(move |piece| {
        match piece.transpose()? {
            Some(piece) => {
                verifier.update(&piece);
                encoder.write_all(&piece)?;
            }
            None => {
                verifier.finish().context("etcd sent a damaged snapshot")?;
                encoder.do_finish()?;
            }
        }
        let packed = Bytes::copy_from_slice(encoder.get_ref());
        encoder.get_mut().clear();
        Ok(packed)
    }))
}

/// Stores the few changes that may or may not be in the snapshot. With them, it leads to a known
/// revision whatever becomes of the continuous archive.
async fn complete(
    etcd: &Etcd,
    bucket: &Bucket,
    folder: &Folder,
    base: i64,
    revision: i64,
) -> anyhow::Result<()> {
    if base >= revision {
        return Ok(());
    }
    let mut watch = Watch::open(etcd, base).await?;
    while watch.reached < revision {
        let heard = timeout(SILENCE, watch.listen()).await;
        heard.context("etcd's watch has fallen silent")??;
    }
    let (span, mut segment) = watch.take().context("etcd's watch sent no change")?;
    add_lease_ttls(etcd, &mut segment).await;
    segment.write(bucket, folder, &span).await
}
