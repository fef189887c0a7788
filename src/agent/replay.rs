//! Brings a snapshot forward to a revision, by making each archived change again in a scratch etcd.
//!
//! Each change is one transaction, so every key gets the revisions and the version that it had.

use std::path::Path;
use std::pin::pin;

use anyhow::{Context, ensure};
use futures::TryStreamExt;

use super::download;
use super::etcd::{Etcd, SLOW, call, header};
use super::leases::{Lapse, Leases};
use super::programs::Programs;
use super::scratch::{Scratch, Workspace};
use crate::archive::{self, Bucket, Change, Edit, History, Snapshot};
use crate::engine::etcd_api::{
    CompactionRequest, DeleteRangeRequest, PutRequest, RequestOp, TxnRequest,
};

/// The original was compacted as it went, so all of its history might not fit.
const COMPACT_EVERY: i64 = 50_000;
const ATTEMPTS: u32 = 3;

/// A snapshot in a store, and how far to take it.
pub struct Chain<'a> {
    pub bucket: &'a Bucket,
    pub history: &'a History,
    pub snapshot: &'a Snapshot,
    pub revision: i64,
}

impl Chain<'_> {
    pub async fn download(&self, to: &Path) -> anyhow::Result<()> {
        let name = self.history.folder().database(&self.snapshot.name);
        let (_, pieces) = self.bucket.download(&name).await?;
        download::save(pieces, &self.bucket.url_of(&name), to).await
    }
}

pub struct Replay<'a> {
    pub programs: &'a Programs,
    pub workspace: &'a Workspace,
    pub database: &'a Path,
    /// The revision that `database` has.
    pub from: i64,
    /// With none, the data stays as it is.
    pub chain: Option<&'a Chain<'a>>,
    /// History above this revision is kept.
    pub compact_up_to: i64,
}

impl Replay<'_> {
    /// Hands the scratch etcd to `finish` once it has all the changes.
    pub async fn run<T>(
        &self,
        finish: impl AsyncFn(&Etcd) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut attempt = 1;
        loop {
            let scratch = Scratch::start(self.programs, self.database, self.workspace).await?;
            let mut leases = Leases::hold(&scratch.etcd).await?;
            let result = match self.apply_all(&scratch.etcd, &mut leases).await {
                Ok(()) => finish(&scratch.etcd).await,
                Err(error) => Err(error),
            };
            match leases.check().await {
                Err(error) if error.is::<Lapse>() && attempt < ATTEMPTS => {
                    tracing::warn!("{error}")
                }
                Err(error) if error.is::<Lapse>() || result.is_ok() => return Err(error),
                _ => return result,
            }
            attempt += 1;
        }
    }

    async fn apply_all(&self, etcd: &Etcd, leases: &mut Leases) -> anyhow::Result<()> {
        let Some(Chain {
            bucket,
            history,
            revision,
            ..
        }) = self.chain
        else {
            return Ok(());
        };
        let began = std::time::Instant::now();
        let mut segments =
            pin!(archive::read_changes(bucket, history, self.from, *revision).await?);
        while let Some(segment) = segments.try_next().await? {
            for change in segment.changes {
                for Edit { lease, .. } in &change.edits {
                    leases
                        .ensure(*lease, segment.lease_ttls.get(lease).copied())
                        .await?;
                }
                let revision = change.revision;
                apply(etcd, change)
                    .await
                    .with_context(|| format!("cannot replay revision {revision}"))?;
                if revision % COMPACT_EVERY == 0 && revision <= self.compact_up_to {
                    compact(etcd, revision).await?;
                }
            }
            leases.sweep().await?;
        }
        let (changes, millis) = (revision - self.from, began.elapsed().as_millis());
        tracing::info!("replayed {changes} changes in {millis} ms");
        Ok(())
    }
}

async fn apply(etcd: &Etcd, change: Change) -> anyhow::Result<()> {
    let operation = |Edit {
                         key,
                         value,
                         lease,
                         deleted,
                     }| RequestOp {
        request_delete_range: deleted.then(|| DeleteRangeRequest { key: key.clone() }),
        request_put: (!deleted).then_some(PutRequest { key, value, lease }),
    };
    let success = change.edits.into_iter().map(operation).collect();
    let receipt = call(SLOW, etcd.kv().txn(TxnRequest { success })).await?;
    let reached = header(receipt.header)?.revision;
    ensure!(
        reached == change.revision,
        "it led to revision {reached}, so the changes do not fit their snapshot"
    );
    Ok(())
}

/// Does nothing if that revision is compacted already.
pub async fn compact(etcd: &Etcd, revision: i64) -> anyhow::Result<()> {
    let request = CompactionRequest {
        revision,
        physical: true,
    };
    match call(SLOW, etcd.kv().compact(request)).await {
        Err(error) if !error.to_string().contains("has been compacted") => Err(error),
        _ => Ok(()),
    }
}
