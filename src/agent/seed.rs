//! Makes the data directory from which one broker starts a restored engine.
//!
//! All the work is done in a folder beside it, which is renamed last. So the directory is whole or
//! absent, and nothing that was on the volume is touched.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::database::{self, Contents};
use super::etcd::{Etcd, SLOW, call};
use super::programs::{Founder, Programs};
use super::replay::{Chain, Replay, compact};
use super::scratch::Workspace;
use super::setup::Setup;
use super::{download, snapshot};
use crate::api::{ArchiveOrder, Point, SeedOrder, Seeded, Stock};
use crate::archive::{self, Bucket, Catalogue, History};
use crate::engine::Version;
use crate::engine::etcd_api::{AlarmRequest, Nothing, alarm_request};
use crate::text::size;

/// Clients have seen revisions that the restored data never had. If the new engine used those
/// numbers again, their caches and watches would take the two histories for one. So it begins this
/// far above the highest that we know of, which 1,500 writes a second take a week to cover.
const LEAP: i64 = 1_000_000_000;
/// etcd reserves two files of 64 MB for its log.
const LOG_BYTES: u64 = 128_000_000;

/// What the seed is to be in the new engine, beyond what its order says.
pub struct Plot {
    pub peer_url: String,
    pub has_tls: bool,
}

/// `setup.work` is the broker's volume. If the directory is there already, it only says what it holds.
pub async fn seed(setup: &Setup, order: &SeedOrder, plot: &Plot) -> anyhow::Result<Seeded> {
    // The pod of an order that was called off may still be stopping.
    let volume = File::open(&setup.work)?;
    volume.lock()?;
    let target = setup.work.join(order.incarnation.directory());
    let note = target.with_extension("json");
    if target.exists() {
        let note =
            fs::read(&note).with_context(|| format!("{} exists already", target.display()))?;
        return Ok(serde_json::from_slice(&note)?);
    }

    let seeder = Seeder {
        programs: Programs::find().await?,
        workspace: Workspace::new(setup.work.join("restoring"))?,
        setup,
        order,
        plot,
    };
    let seeded = seeder.prepare().await?;
    if !order.check_only {
        fs::write(&note, serde_json::to_vec(&seeded)?)?;
        File::open(&note)?.sync_all()?;
        fs::rename(seeder.directory(), &target)?;
        volume.sync_all()?;
    }
    Ok(seeded)
}

struct Seeder<'a> {
    setup: &'a Setup,
    order: &'a SeedOrder,
    plot: &'a Plot,
    programs: Programs,
    workspace: Workspace,
}

impl Seeder<'_> {
    async fn prepare(&self) -> anyhow::Result<Seeded> {
        let setup = self.setup;
        match &self.order.stock {
            Stock::Volume { incarnation } => {
                let database = setup
                    .work
                    .join(incarnation.directory())
                    .join("member/snap/db");
                self.copy(&database).await
            }
            Stock::File { store } => {
                let (bucket, database) = (setup.bucket(store)?, self.download());
                let (bytes, pieces) = bucket.download("").await?;
                self.check_room(bytes)?;
                download::save(pieces, bucket.url(), &database).await?;
                let built = self.build(&database, None, self.order.floor).await;
                built.with_context(|| bucket.url().to_owned())
            }
            Stock::Backup {
                store,
                goal,
                lineage,
            } => {
                let bucket = setup.bucket(store)?;
                let mut catalogue = Catalogue::read(&bucket, lineage.as_deref()).await?;
                let chosen = archive::choose_lineage(&catalogue, &setup.stretch_cluster, goal)?;
                (catalogue.timelines)
                    .retain(|it| chosen.as_ref().is_none_or(|id| it.lineage == *id));
                let point = archive::find(&bucket, &catalogue, goal).await?;
                self.restore(&bucket, &catalogue, point, 0).await
            }
            Stock::Point { store, point } => {
                let bucket = setup.bucket(store)?;
                let live = async {
                    let present = self.order.present.as_ref()?;
                    let (_, revision) = Etcd::current(setup, &present.timeline.id).await.ok()?;
                    Some((present, revision))
                };
                let (catalogue, live) =
                    tokio::join!(Catalogue::read(&bucket, Some(&point.lineage)), live);
                let floor = live.map_or(0, |(_, revision)| revision);
                let seeded = self
                    .restore(&bucket, &catalogue?, point.clone(), floor)
                    .await?;
                if let Some((present, revision)) = live {
                    let kept = self.keep(&bucket, present, revision).await;
                    kept.context("the present state cannot be backed up first")?;
                }
                Ok(seeded)
            }
        }
    }

    async fn copy(&self, database: &Path) -> anyhow::Result<Seeded> {
        let file = File::open(database).context("its volume does not have its database")?;
        self.check_room(file.metadata()?.len())?;
        if self.order.check_only {
            return Ok(Seeded::default());
        }
        // etcd holds this lock for as long as it runs.
        ensure!(file.try_lock().is_ok(), "its broker is still running");
        self.build(database, None, self.order.floor).await
    }

    async fn restore(
        &self,
        bucket: &Bucket,
        catalogue: &Catalogue,
        point: Point,
        floor: i64,
    ) -> anyhow::Result<Seeded> {
        let history = catalogue.timeline(&point.timeline);
        let snapshot =
            history.and_then(|it| it.snapshots.iter().find(|it| it.name == point.snapshot));
        let Some((history, snapshot)) = history.zip(snapshot) else {
            let damage = history.and_then(|it| it.damage.last());
            bail!(
                damage
                    .cloned()
                    .unwrap_or(format!("the snapshot {} is gone", point.snapshot))
            );
        };
        self.programs
            .check_can_open(Version::parse(&snapshot.etcd_version))?;
        self.check_room(snapshot.database_bytes)?;
        let (revision, database) = (point.revision, self.download());
        let chain = Chain {
            bucket,
            history,
            snapshot,
            revision,
        };
        chain.download(&database).await?;

        let known = catalogue.windows().map(|window| window.last_revision);
        let floor = known.fold(floor.max(self.order.floor), i64::max);
        let seeded = self.build(&database, Some(&chain), floor).await?;
        Ok(Seeded {
            parent: Some(point),
            ..seeded
        })
    }

    /// Makes sure that the store can bring the engine back to where it was when this began.
    async fn keep(
        &self,
        bucket: &Bucket,
        present: &ArchiveOrder,
        revision: i64,
    ) -> anyhow::Result<()> {
        let history =
            History::read(bucket, &present.timeline.lineage, &present.timeline.id).await?;
        let is_continuous = present
            .backup
            .policy()
            .is_ok_and(|policy| policy.continuous);
        if !is_continuous
            || history
                .windows
                .last()
                .is_none_or(|it| it.last_revision < revision)
        {
            snapshot::take(self.setup, bucket, present).await?;
        }
        Ok(())
    }

    async fn build(
        &self,
        database: &Path,
        chain: Option<&Chain<'_>>,
        floor: i64,
    ) -> anyhow::Result<Seeded> {
        let contents = database::read(database)?;
        self.programs.check_can_open(contents.version)?;
        ensure!(
            self.plot.has_tls || !contents.has_authentication,
            "the data has etcd's authentication on, and without TLS the operator cannot sign in; \
             use a StretchCluster with TLS"
        );
        let revision = chain.map_or(contents.revision, |chain| chain.revision);
        ensure!(
            contents.revision <= revision,
            "the snapshot is past revision {revision}"
        );

        let mut database = database;
        let replayed = self.workspace.0.join("replayed.db");
        if contents.revision < revision || contents.has_alarm {
            let replay = Replay {
                programs: &self.programs,
                workspace: &self.workspace,
                database,
                from: contents.revision,
                chain,
                compact_up_to: revision,
            };
            replay
                .run(async |etcd| finish(etcd, &contents, &replayed).await)
                .await?;
            // A survivor's database is not ours to remove, and is not this file.
            let _ = fs::remove_file(self.download());
            database = &replayed;
        }
        let founder = Founder {
            name: &self.order.broker,
            peer_url: &self.plot.peer_url,
            token: &self.order.token,
            leap: Some(LEAP + floor.saturating_sub(revision).max(0)),
        };
        self.programs
            .restore(database, &self.directory(), &founder)
            .await?;
        Ok(Seeded {
            revision,
            first_revision: database::read(&self.directory().join("member/snap/db"))?.revision,
            parent: None,
        })
    }

    /// A replay holds three copies at once: the snapshot, the scratch etcd's, and the result.
    fn check_room(&self, database: u64) -> anyhow::Result<()> {
        let smallest = self.order.smallest_volume;
        ensure!(
            database <= smallest,
            "the data has {}, and the smallest volume {}; raise spec.storage.size",
            size(database),
            size(smallest),
        );
        let disk = rustix::fs::statvfs(&self.setup.work)?;
        let (free, needed) = (
            disk.f_bavail.saturating_mul(disk.f_frsize),
            3 * database + LOG_BYTES,
        );
        ensure!(
            needed <= free,
            "the volume of {} has {} free, and a restore needs {} beside what is there; raise \
             spec.storage.size",
            self.order.broker,
            size(free),
            size(needed),
        );
        Ok(())
    }

    fn download(&self) -> PathBuf {
        self.workspace.0.join("snapshot.db")
    }

    fn directory(&self) -> PathBuf {
        self.workspace.0.join("data")
    }
}

/// Leaves a database in `path` that takes writes: with no alarm, and with no more bulk than it came with.
async fn finish(etcd: &Etcd, before: &Contents, path: &Path) -> anyhow::Result<()> {
    let mut maintenance = etcd.maintenance();
    let bytes = etcd.status().await?.db_size.unsigned_abs();
    if before.has_alarm || bytes > before.bytes + before.bytes / 8 {
        compact(etcd, etcd.revision().await?).await?;
        call(SLOW, maintenance.defragment(Nothing {})).await?;
    }
    for raised in call(SLOW, maintenance.alarm(AlarmRequest::default()))
        .await?
        .alarms
    {
        let disarm = AlarmRequest {
            action: alarm_request::Action::Deactivate.into(),
            member_id: raised.member_id,
            alarm: raised.alarm,
        };
        call(SLOW, maintenance.alarm(disarm)).await?;
    }
    download::save(snapshot::pieces(etcd).await?, "the replayed database", path).await
}
