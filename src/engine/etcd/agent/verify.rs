//! A verification: brings the newest chain back in a scratch etcd, and compares it with the live engine.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{TryStreamExt, stream};

use super::compare::{Comparison, Pair, is_compacted};
use super::download;
use super::etcd::Engine;
use super::programs::Programs;
use super::rebuild::{Rebuild, Rebuilt};
use super::scratch::Scratch;
use crate::api::ArchiveOrder;
use crate::backup::agent::exit::Unreachable;
use crate::backup::agent::setup::Setup;
use crate::backup::agent::volume::{NoRoom, Room, Workspace};
use crate::backup::store::{Bucket, Changes, Damage, History, Locked, Snapshot, Verification};

const TIME_TO_ARCHIVE: Duration = Duration::from_secs(30);

/// It names no key, since verifications are stored unencrypted and shown in status.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Mismatch(String);

/// Records the verification in the store. An error means that nothing was learnt of the backups.
pub async fn verify(setup: &Setup, order: &ArchiveOrder) -> anyhow::Result<()> {
    let (bucket, timeline) = (setup.bucket(&order.backup.store)?, &order.timeline);
    let history = History::read(&bucket, &timeline.lineage, &timeline.id).await?;
    let snapshot = history
        .snapshots
        .last()
        .context("there is no snapshot")?
        .clone();
    let mut verifier = Verifier {
        bucket: bucket.patient(),
        live: Engine::new(setup, &timeline.id),
        is_continuous: order
            .backup
            .policy()
            .map_err(anyhow::Error::msg)?
            .continuous,
        revision: snapshot.revision,
        history,
    };
    let failure = match verifier.run(setup, &snapshot).await {
        Ok(()) => None,
        Err(error) if error.is::<Mismatch>() || error.is::<Damage>() || error.is::<Locked>() => {
            Some(format!("{error:#}"))
        }
        Err(error) if NoRoom::is_cause_of(&error) => {
            return Err(
                error.context("it needs room for two copies of the database on its node's disk")
            );
        }
        Err(error) => return Err(error),
    };
    tracing::info!(failure, "tried to restore revision {}", verifier.revision);
    let verification = Verification::new(snapshot.point(verifier.revision), failure);
    verifier
        .history
        .add_verification(&verifier.bucket, &verification)
        .await
}

struct Verifier {
    bucket: Bucket,
    history: History,
    live: Engine,
    is_continuous: bool,
    /// The one that is restored.
    revision: i64,
}

impl Verifier {
    async fn run(&mut self, setup: &Setup, snapshot: &Snapshot) -> anyhow::Result<()> {
        let programs = Programs::find().await?;
        let workspace = Workspace::new(setup.work.join("trial"), Room::on_a_node(&setup.work)?)?;
        let database = download::snapshot(&self.bucket, snapshot, &workspace).await?;
        // As late as can be, since the engine may soon compact it away.
        if self.is_continuous {
            let revision = self.live.revision().await?;
            self.history
                .until_it_reaches(&self.bucket, revision, TIME_TO_ARCHIVE)
                .await?;
            let mut windows = self.history.windows.iter();
            let is_reached = windows
                .any(|it| it.first_revision <= snapshot.revision && revision <= it.last_revision);
            ensure!(
                is_reached,
                Unreachable(format!("the store has not reached revision {revision}"))
            );
            self.revision = revision;
        }
        let stretch = (database.revision, self.revision);
        let rebuild = Rebuild {
            changes: Some(Changes::find(&self.bucket, &self.history, stretch, &[]).await?),
            snapshot: database,
            revision: self.revision,
            first_revision: self.revision,
            prefixes: vec![Bytes::new()],
            accounts: None,
        };
        let rebuilt = rebuild
            .run(&programs, &Scratch::FOUNDER, &workspace)
            .await?;
        let scratch = Scratch::start(&rebuilt.directory, &workspace).await?;
        self.compare_leases(&scratch, &rebuilt).await?;
        match self.compare_keys(&scratch, &rebuilt, self.revision).await {
            Err(error) if is_compacted(&error) => self.compare_keys(&scratch, &rebuilt, 0).await,
            compared => compared,
        }
    }

    /// If the engine has compacted our revision away, it still has each key that has not changed since.
    async fn compare_keys(
        &self,
        scratch: &Scratch,
        rebuilt: &Rebuilt,
        live_at: i64,
    ) -> anyhow::Result<()> {
        let comparison = Comparison {
            restored: &scratch.etcd,
            restored_at: self.revision,
            boundaries: &rebuilt.boundaries,
            live: &self.live,
            live_at,
        };
        let check = |Pair { restored, live }: Pair| {
            let may_have_changed = live_at == 0
                && live
                    .as_ref()
                    .is_none_or(|it| it.mod_revision > self.revision);
            let (what, entry) = match (&restored, &live) {
                _ if restored == live || may_have_changed => return Ok(()),
                (None, Some(live)) => ("lacks", live),
                (Some(restored), None) => ("has too much, such as", restored),
                (_, Some(live)) => ("differs in", live),
                (None, None) => return Ok(()),
            };
            Err(Mismatch(format!(
                "at revision {}, the restored data {what} a key that was written at revision {}",
                self.revision, entry.mod_revision
            )))
        };
        comparison
            .for_each(&Bytes::new(), async |pairs| {
                Ok(pairs.into_iter().try_for_each(check)?)
            })
            .await
    }

    /// Of those that still run on both sides.
    async fn compare_leases(&self, scratch: &Scratch, rebuilt: &Rebuilt) -> anyhow::Result<()> {
        let compare = async |id: i64| {
            let restored = scratch.etcd.lease_ttl(id).await?;
            let live = self.live.ask(async |etcd| etcd.lease_ttl(id).await).await?;
            if let Some((restored, live)) = restored.zip(live) {
                ensure!(
                    restored == live,
                    Mismatch(format!(
                        "the lease {id:x} was restored with {restored} s, and has {live} s"
                    ))
                );
            }
            Ok(())
        };
        let ids = stream::iter(rebuilt.leases.keys().copied().map(Ok));
        ids.try_for_each_concurrent(16, compare).await
    }
}
