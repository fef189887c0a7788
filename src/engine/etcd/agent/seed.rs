//! Makes the data directory from which one broker starts a restored engine.

use std::fs::File;

use anyhow::{Context, ensure};
use bytes::Bytes;

use super::chain::Chain;
use super::database::{self, Database};
use super::etcd::Etcd;
use super::programs::{Founder, Programs};
use super::rebuild::{Rebuild, Rebuilt};
use super::{download, snapshot};
use crate::api::{Point, RestoreSource, SeedOrder, Seeded};
use crate::backup::agent::setup::Setup;
use crate::backup::agent::volume::{LOG_BYTES, Workspace};
use crate::backup::agent::{LEAP, Placement, directories, seed};
use crate::backup::store::{Bucket, Catalogue};
use crate::names::Revision;
use crate::text::{shortened, size};

pub async fn seed(
    setup: &Setup,
    order: &SeedOrder,
    placement: &Placement,
) -> anyhow::Result<Seeded> {
    let prepare = async |workspace: &Workspace| {
        let seeder = Seeder {
            programs: Programs::find().await?,
            founder: Founder {
                name: &order.broker,
                peer_url: &placement.peer_url,
                token: &order.token,
            },
            workspace,
            setup,
            order,
            placement,
        };
        let Some((seeded, rebuilt)) = seeder.prepare().await? else {
            return Ok(None);
        };
        seeder.check_fit(&rebuilt)?;
        Ok(Some((seeded, rebuilt.directory)))
    };
    seed::seed(setup, order, database::inspect, prepare).await
}

struct Seeder<'a> {
    setup: &'a Setup,
    order: &'a SeedOrder,
    placement: &'a Placement,
    programs: Programs,
    workspace: &'a Workspace,
    founder: Founder<'a>,
}

impl Seeder<'_> {
    /// `None` if it was only to check.
    async fn prepare(&self) -> anyhow::Result<Option<(Seeded, Rebuilt)>> {
        let setup = self.setup;
        Ok(Some(match &self.order.source {
            RestoreSource::Volume { incarnation } => return self.copy(*incarnation, 0).await,
            RestoreSource::Directory {
                incarnation,
                revision,
                ..
            } => return self.copy(*incarnation, *revision).await,
            RestoreSource::File { store } => {
                let bucket = setup.bucket(store)?;
                let database =
                    download::file(&bucket, self.workspace, self.order.smallest_volume).await?;
                self.build(database)
                    .await
                    .with_context(|| bucket.url().to_owned())?
            }
            RestoreSource::Backup {
                store,
                goal,
                lineage,
                ignored,
            } => {
                let bucket = setup.bucket(store)?;
                let (point, catalogue) =
                    seed::find_source(setup, &bucket, goal, lineage.as_deref(), ignored).await?;
                let lineage_until = catalogue.end_of(&point.lineage);
                let (seeded, rebuilt) = self.restore(&bucket, &catalogue, point, 0).await?;
                (
                    Seeded {
                        lineage_until,
                        ..seeded
                    },
                    rebuilt,
                )
            }
            RestoreSource::Point { store, point } => {
                self.restore_in_place(&setup.bucket(store)?, point).await?
            }
        }))
    }

    /// It must have at least the revision that a person was `shown`.
    async fn copy(
        &self,
        incarnation: Revision,
        shown: i64,
    ) -> anyhow::Result<Option<(Seeded, Rebuilt)>> {
        let directory = self.setup.work.join(incarnation.directory());
        let file = File::open(directory.join(database::FILE))
            .context("its volume does not have its database")?;
        if self.order.check_only {
            self.workspace
                .room
                .check(file.metadata()?.len() + LOG_BYTES)?;
            return Ok(None);
        }
        ensure!(
            file.try_lock_shared().is_ok(),
            "its broker is still running"
        );
        let database = Database::read(file)?;
        ensure!(
            database.revision >= shown,
            "the directory {} has revision {}, and not {shown} as it had; look again",
            incarnation.directory(),
            database.revision
        );
        self.build(database).await.map(Some)
    }

    async fn restore_in_place(
        &self,
        bucket: &Bucket,
        point: &Point,
    ) -> anyhow::Result<(Seeded, Rebuilt)> {
        let live = async {
            let present = self.order.present.as_ref()?;
            let (_, revision) = Etcd::current(self.setup, &present.timeline.id).await.ok()?;
            Some((present, revision))
        };
        let (catalogue, live) = tokio::join!(Catalogue::read(bucket, Some(&point.lineage)), live);
        let floor = live.map_or(0, |(_, revision)| revision);
        let (mut seeded, rebuilt) = self
            .restore(bucket, &catalogue?, point.clone(), floor)
            .await?;
        if let Some((present, revision)) = live
            && let Err(error) = snapshot::keep(self.setup, bucket, present, revision).await
        {
            let why = shortened(format!("{error:#}"), 300);
            (seeded.notes).push(format!(
                "the replaced engine's last changes are on the volumes alone, since {why}"
            ));
        }
        Ok((seeded, rebuilt))
    }

    async fn restore(
        &self,
        bucket: &Bucket,
        catalogue: &Catalogue,
        point: Point,
        floor: i64,
    ) -> anyhow::Result<(Seeded, Rebuilt)> {
        let history = catalogue.timeline(&point.timeline);
        let known = catalogue.windows().map(|window| window.last_revision);
        let chain = Chain {
            bucket: &bucket.patient(),
            history: history.with_context(|| format!("the snapshot {} is gone", point.snapshot))?,
            programs: &self.programs,
            workspace: self.workspace,
            founder: &self.founder,
            first_revision: self.first_revision(known.fold(floor, i64::max))?,
            prefixes: vec![Bytes::new()],
            accounts: self.order.accounts.as_ref(),
            is_own: matches!(self.order.source, RestoreSource::Point { .. }),
        };
        let (rebuilt, notes) = chain.restore(&point).await?;
        let seeded = Seeded {
            revision: point.revision,
            first_revision: chain.first_revision,
            parent: Some(point),
            notes,
            ..Seeded::default()
        };
        Ok((seeded, rebuilt))
    }

    async fn build(&self, snapshot: Database) -> anyhow::Result<(Seeded, Rebuilt)> {
        let seeded = Seeded {
            revision: snapshot.revision,
            first_revision: self.first_revision(snapshot.revision)?,
            ..Seeded::default()
        };
        let rebuild = Rebuild {
            snapshot,
            changes: None,
            revision: seeded.revision,
            first_revision: seeded.first_revision,
            prefixes: vec![Bytes::new()],
            accounts: self.order.accounts.clone(),
        };
        Ok((
            seeded,
            rebuild
                .run(&self.programs, &self.founder, self.workspace)
                .await?,
        ))
    }

    /// Above `known`, and above every engine that has left a directory here.
    fn first_revision(&self, known: i64) -> anyhow::Result<i64> {
        let directories = directories::list(&self.setup.work, database::inspect)?.directories;
        let revisions = directories.iter().filter_map(|it| it.revision);
        let highest = revisions.fold(known.max(self.order.floor), i64::max);
        highest
            .checked_add(LEAP)
            .context("its revision is too high to be raised")
    }

    fn check_fit(&self, rebuilt: &Rebuilt) -> anyhow::Result<()> {
        let database = Database::open(&rebuilt.directory.join(database::FILE))?;
        ensure!(
            self.placement.has_tls || !database.has_authentication()?,
            "the data has etcd's authentication on, and without TLS the operator cannot sign in; \
             use a StretchCluster with TLS"
        );
        let bytes = rebuilt.bytes;
        seed::check_fit(self.order, bytes)?;
        // An engine that was full before is put back all the same, since it can then be mended.
        let is_a_source = matches!(
            self.order.source,
            RestoreSource::Backup { .. } | RestoreSource::File { .. }
        );
        if let Some(quota) = self.placement.quota.filter(|_| is_a_source) {
            ensure!(
                bytes <= quota - quota / 20,
                "the data has {}, so under a quota of {} the engine would refuse writes; raise \
                 quota-backend-bytes in spec.config",
                size(bytes),
                size(quota),
            );
        }
        Ok(())
    }
}
