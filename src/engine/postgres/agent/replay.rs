//! Has PostgreSQL replay the WAL in a data directory, on a disk that a broker may be using too.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::time::sleep;

use crate::backup::agent::runner::command;
use crate::backup::agent::volume::Workspace;
use crate::engine::Version;
use crate::engine::postgres::lsn;
use crate::engine::postgres::manager::home::Home;
use crate::engine::postgres::programs::{control_value, output};
use crate::engine::postgres::scratch::Scratch;
use crate::engine::postgres::settings::SHARED_LIMITS;

/// A broker's own sync can have to wait for all that we have written and not yet synced.
const BETWEEN_SYNCS: Duration = Duration::from_millis(200);

/// A broker's folder in the making.
pub struct Replay<'a> {
    pub workspace: &'a Workspace,
    /// The timeline to end on, if not the latest.
    pub timeline: Option<u32>,
    /// The highest `max_prepared_transactions` in the WAL.
    pub prepared_limit: u32,
}

impl<'a> Replay<'a> {
    pub fn new(workspace: &'a Workspace) -> Self {
        Self {
            workspace,
            timeline: None,
            prepared_limit: 0,
        }
    }

    pub fn folder(&self) -> PathBuf {
        self.workspace.path.join("broker")
    }

    pub fn home(&self) -> Home {
        Home::at(self.folder())
    }

    pub async fn control(&self) -> anyhow::Result<String> {
        output(command("pg_controldata").arg(self.home().data_directory())).await
    }

    /// Up to the record that begins there. The server then stops, and can go on later.
    pub async fn until(&self, record: u64) -> anyhow::Result<()> {
        let target = [
            ("recovery_target_lsn", lsn(record)),
            ("recovery_target_action", "shutdown".to_owned()),
        ];
        self.start(&target).await?.until_ended().await
    }

    /// The server is then a primary, on a timeline of its own.
    pub async fn to_the_end(&self) -> anyhow::Result<Scratch> {
        self.start(&[]).await?.until_up().await
    }

    async fn start(&self, more: &[(&str, String)]) -> anyhow::Result<Scratch> {
        let (data, control) = (self.home().data_directory(), self.control().await?);
        let _ = fs::remove_file(data.join("standby.signal"));
        File::create(data.join("recovery.signal"))?;
        // With other values, it would write them into the WAL.
        let limits = SHARED_LIMITS.iter().filter_map(|(name, _, title)| {
            let least = if *name == "max_prepared_transactions" {
                self.prepared_limit
            } else {
                0
            };
            Some((
                *name,
                control_value(&control, title)?
                    .parse::<u32>()
                    .ok()?
                    .max(least)
                    .to_string(),
            ))
        });
        let own = [
            // All is in pg_wal, where it looks next.
            ("restore_command", "exit 1".to_owned()),
            (
                "recovery_target_timeline",
                self.timeline
                    .map_or("latest".to_owned(), |it| it.to_string()),
            ),
            (
                "wal_level",
                control_value(&control, "wal_level")
                    .context("pg_controldata names no wal_level")?
                    .to_owned(),
            ),
        ];
        let settings = Vec::from_iter(limits.chain(own).chain(more.iter().cloned()));
        Scratch::start(&data, &self.workspace.path, &settings)
    }
}

pub async fn check_major(of_the_data: &str) -> anyhow::Result<()> {
    let ours = Version::printed_by(&["postgres", "--version"].map(str::to_owned))
        .await?
        .major;
    let theirs = of_the_data.split('.').next().unwrap_or_default().trim();
    anyhow::ensure!(
        theirs == ours.to_string(),
        "the data is of PostgreSQL {theirs}, and spec.image is {ours}; use an image of {theirs}"
    );
    Ok(())
}

/// Does `work`, which may write without asking, and gives it up before the disk is full. All is synced at the end.
pub async fn guarded<T>(
    workspace: &Workspace,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let watch = async {
        loop {
            workspace.room.check(0)?;
            sleep(BETWEEN_SYNCS / 4).await;
        }
    };
    let keep_syncing = async {
        loop {
            sleep(BETWEEN_SYNCS).await;
            sync(&workspace.path).await?;
        }
    };
    let done = tokio::select! {
        done = work => done?,
        failed = watch => return failed,
        failed = keep_syncing => return failed,
    };
    sync(&workspace.path).await.map(|()| done)
}

async fn sync(folder: &Path) -> anyhow::Result<()> {
    let folder = File::open(folder)?;
    Ok(tokio::task::spawn_blocking(move || rustix::fs::syncfs(folder)).await??)
}
