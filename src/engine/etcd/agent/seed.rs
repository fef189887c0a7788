//! Makes the data directory from which one broker starts a restored engine.
//!
//! All the work is done in a folder beside it, which is renamed last. So the directory is whole or
//! absent, and nothing that was on the volume is touched.

use std::fs::{self, File};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;

use super::chain::Chain;
use super::database::{self, Database};
use super::etcd::Etcd;
use super::programs::{Founder, Programs};
use super::rebuild::{Rebuild, Rebuilt};
use super::{directories, download, snapshot};
use crate::api::{Directory, Goal, Point, RestoreSource, SeedOrder, Seeded};
use crate::backup::agent::setup::Setup;
use crate::backup::agent::volume::{LOG_BYTES, NoRoom, Room, Workspace};
use crate::backup::agent::{LEAP, Placement};
use crate::backup::store::{self, Bucket, Catalogue, History};
use crate::names::Revision;
use crate::text::{shortened, size};

/// `setup.work` is the broker's volume. If the directory is there already, it only says what it holds.
pub async fn seed(
    setup: &Setup,
    order: &SeedOrder,
    placement: &Placement,
) -> anyhow::Result<Seeded> {
    let volume = directories::lock(&setup.work)?;
    let target = setup.work.join(order.incarnation.directory());
    let note = directories::note_of(&target);
    if target.exists() {
        let note =
            fs::read(&note).with_context(|| format!("{} exists already", target.display()))?;
        return Ok(serde_json::from_slice(&note)?);
    }

    let made = async {
        let seeder = Seeder {
            programs: Programs::find().await?,
            workspace: Workspace::new(
                setup.work.join(directories::WORKSPACE),
                Room::on_a_volume(&setup.work)?,
            )?,
            founder: Founder {
                name: &order.broker,
                peer_url: &placement.peer_url,
                token: &order.token,
            },
            setup,
            order,
            placement,
        };
        let Some((seeded, rebuilt)) = seeder.prepare().await? else {
            return Ok(Seeded::default());
        };
        seeder.check_fit(&rebuilt)?;
        fs::write(&note, serde_json::to_vec(&seeded)?)?;
        File::open(&note)?.sync_all()?;
        fs::rename(rebuilt.directory, &target)?;
        volume.sync_all()?;
        anyhow::Ok(seeded)
    };
    made.await
        .map_err(|error| match NoRoom::is_cause_of(&error) {
            true => error.context(want_of_room(setup, order)),
            false => error,
        })
}

fn want_of_room(setup: &Setup, order: &SeedOrder) -> String {
    let directories = directories::list(&setup.work)
        .unwrap_or_default()
        .directories;
    let is_spare =
        |it: &&Directory| !it.is_running && Some(it.incarnation) != source_of(&order.source);
    let spare: u64 = directories.iter().filter(is_spare).map(|it| it.bytes).sum();
    let remedy = match (spare, &order.source) {
        (0, _) => String::new(),
        (_, RestoreSource::Directory { .. }) => format!(
            "run `stretchplane prune {} --keep-last`, as old data directories take {} there, or ",
            setup.stretch_cluster,
            size(spare)
        ),
        _ => format!(
            "run `stretchplane prune {}`, as old data directories take {} there, or ",
            setup.stretch_cluster,
            size(spare)
        ),
    };
    format!(
        "the volume of {} is too full ({remedy}raise spec.storage.size)",
        order.broker
    )
}

fn source_of(source: &RestoreSource) -> Option<Revision> {
    match source {
        RestoreSource::Volume { incarnation } | RestoreSource::Directory { incarnation, .. } => {
            Some(*incarnation)
        }
        RestoreSource::Point { .. } | RestoreSource::Backup { .. } | RestoreSource::File { .. } => {
            None
        }
    }
}

struct Seeder<'a> {
    setup: &'a Setup,
    order: &'a SeedOrder,
    placement: &'a Placement,
    programs: Programs,
    workspace: Workspace,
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
                    download::file(&bucket, &self.workspace, self.order.smallest_volume).await?;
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
                let mut catalogue = Catalogue::read(&bucket, lineage.as_deref()).await?;
                (catalogue.timelines)
                    .retain(|it| lineage.is_some() || !ignored.contains(&it.lineage));
                let chosen = store::choose_lineage(&catalogue, &setup.stretch_cluster, goal)?;
                (catalogue.timelines)
                    .retain(|it| chosen.as_ref().is_none_or(|id| it.lineage == *id));
                let point = store::find(&bucket, &catalogue, goal).await?;
                let history = catalogue.timeline(&point.timeline);
                if let Some(gap) = history.and_then(History::last_gap)
                    && *goal == Goal::Latest
                {
                    bail!(
                        "in {}, {gap}; put them back, or set spec.source.backup.revision to {} to \
                         go on without them",
                        bucket.url(),
                        point.revision
                    );
                }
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
            workspace: &self.workspace,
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
            lineage_until: None,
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
                .run(&self.programs, &self.founder, &self.workspace)
                .await?,
        ))
    }

    /// Above `known`, and above every engine that has left a directory here.
    fn first_revision(&self, known: i64) -> anyhow::Result<i64> {
        let directories = directories::list(&self.setup.work)?.directories;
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
        let (bytes, smallest) = (rebuilt.bytes, self.order.smallest_volume);
        ensure!(
            bytes <= smallest,
            "the data has {}, and the smallest volume {}; raise spec.storage.size",
            size(bytes),
            size(smallest),
        );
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
