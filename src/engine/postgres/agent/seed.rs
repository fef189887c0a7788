//! Makes the folder from which one broker starts a restored engine.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::replay::{Replay, check_major, guarded};
use super::restore::Restore;
use crate::api::{Point, RestoreSource, SeedOrder, Seeded, SeededLog};
use crate::backup::agent::directories::Findings;
use crate::backup::agent::volume::{Workspace, bytes_in};
use crate::backup::agent::{Setup, seed};
use crate::backup::store::{Bucket, Catalogue, Chain, Damage, Snapshot};
use crate::engine::postgres::manager::accounts;
use crate::engine::postgres::manager::decide::Data;
use crate::engine::postgres::manager::home::Home;
use crate::engine::postgres::scratch::Scratch;
use crate::names::Revision;

pub async fn seed(setup: &Setup, order: &SeedOrder) -> anyhow::Result<Seeded> {
    let prepare = async |workspace: &Workspace| {
        guarded(
            workspace,
            Seeder {
                setup,
                order,
                workspace,
            }
            .prepare(),
        )
        .await
    };
    seed::seed(setup, order, inspect, prepare).await
}

pub fn inspect(directory: &Path) -> Findings {
    let home = Home::at(directory.to_owned());
    let is_whole = matches!(home.data(), Ok(Data::Whole(_)));
    let last = is_whole.then(|| home.wal().last_record().ok()?).flatten();
    Findings {
        revision: last.and_then(|(_, record)| record.end.try_into().ok()),
        timeline: last.map(|(timeline, _)| timeline),
        // A manager holds a lock on its folder.
        is_running: File::open(directory).is_ok_and(|it| it.try_lock_shared().is_err()),
        keystone: home.state_file(),
    }
}

struct Seeder<'a> {
    setup: &'a Setup,
    order: &'a SeedOrder,
    workspace: &'a Workspace,
}

impl Seeder<'_> {
    /// `None` if it was only to check.
    async fn prepare(self) -> anyhow::Result<Option<(Seeded, PathBuf)>> {
        let (server, seeded) = match &self.order.source {
            RestoreSource::Point { store, point } => {
                let bucket = self.setup.bucket(store)?;
                self.restore(
                    &bucket,
                    &Catalogue::read(&bucket, Some(&point.lineage)).await?,
                    point,
                )
                .await?
            }
            RestoreSource::Backup {
                store,
                goal,
                lineage,
                ignored,
            } => {
                let bucket = self.setup.bucket(store)?;
                let (point, catalogue) =
                    seed::find_source(self.setup, &bucket, goal, lineage.as_deref(), ignored)
                        .await?;
                let (server, seeded) = self.restore(&bucket, &catalogue, &point).await?;
                (
                    server,
                    Seeded {
                        lineage_until: catalogue.end_of(&point.lineage),
                        ..seeded
                    },
                )
            }
            RestoreSource::Volume { incarnation }
            | RestoreSource::Directory { incarnation, .. } => {
                match self.copy(*incarnation).await? {
                    Some(server) => (server, Seeded::default()),
                    None => return Ok(None),
                }
            }
            RestoreSource::File { .. } => {
                bail!("a PostgreSQL is founded from a backup or a server, and not from a file")
            }
        };

        // The passwords in the data are those of its day. The step `Authorize` brings today's.
        accounts::shut_all_out(&server.session().await?).await?;
        server.stop().await?;
        let replay = Replay::new(self.workspace);
        let (home, control) = (replay.home(), replay.control().await?);
        seed::check_fit(
            self.order,
            bytes_in(&home.data_directory()) - bytes_in(&home.wal().0),
        )?;
        let whole = crate::engine::postgres::manager::new_copy(&control)?;
        let timeline = home.wal().highest_timeline()?;
        let reached = home
            .wal()
            .history(timeline)
            .0
            .last()
            .context("it was not promoted")?
            .offset
            .try_into()?;
        let log = Some(SeededLog {
            system: whole.system.clone(),
            timeline,
        });
        home.keep_data(&Data::Whole(whole))?;
        Ok(Some((
            Seeded {
                revision: reached,
                first_revision: reached,
                log,
                ..seeded
            },
            replay.folder(),
        )))
    }

    async fn restore(
        &self,
        bucket: &Bucket,
        catalogue: &Catalogue,
        point: &Point,
    ) -> anyhow::Result<(Scratch, Seeded)> {
        let history = catalogue
            .timeline(&point.timeline)
            .with_context(|| format!("the snapshot {} is gone", point.snapshot))?;
        let (bucket, is_own) = (
            &bucket.patient(),
            matches!(self.order.source, RestoreSource::Point { .. }),
        );
        let restore = Restore {
            bucket,
            history,
            revision: point.revision,
            is_thorough: false,
        };
        let attempt = async |snapshot: &Snapshot, damaged: &[Damage]| {
            restore
                .run(snapshot, damaged, &mut Replay::new(self.workspace))
                .await
        };
        let (server, note) = Chain {
            bucket,
            history,
            is_own,
        }
        .restore(point, attempt)
        .await?;
        Ok((
            server,
            Seeded {
                parent: Some(point.clone()),
                notes: note.into_iter().collect(),
                ..Seeded::default()
            },
        ))
    }

    async fn copy(&self, incarnation: Revision) -> anyhow::Result<Option<Scratch>> {
        let folder = self.setup.work.join(incarnation.directory());
        let (found, from) = (inspect(&folder), Home::at(folder).data_directory());
        ensure!(
            found.revision.is_some(),
            "its volume does not have a whole copy of the data"
        );
        check_major(&fs::read_to_string(from.join("PG_VERSION"))?).await?;
        self.workspace.room.check(bytes_in(&from))?;
        if self.order.check_only {
            return Ok(None);
        }
        ensure!(!found.is_running, "its broker is still running");

        let replay = Replay::new(self.workspace);
        let to = replay.home().data_directory();
        tokio::task::spawn_blocking(move || copy_folder(&from, &to)).await??;
        replay.home().wal().drop_unused_histories()?;
        replay.to_the_end().await.map(Some)
    }
}

/// The slots stay behind. A broker of the old engine that was cut off could stream through its own.
fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in from.read_dir()?.filter(|_| !from.ends_with("pg_replslot")) {
        let (entry, to) = entry.map(|it| (it.path(), to.join(it.file_name())))?;
        match entry.is_dir() {
            true => copy_folder(&entry, &to)?,
            false => fs::copy(entry, to).map(drop)?,
        }
    }
    Ok(())
}
