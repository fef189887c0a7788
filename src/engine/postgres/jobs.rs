//! An agent's part in `prune`, and in learning an image's version.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;

use super::Postgres;
use crate::api::{JobResult, Task};
use crate::backup::agent::{Setup, volume};
use crate::engine::{Jobs, Version};

#[async_trait(?Send)]
impl Jobs for Postgres {
    async fn do_job(&self, setup: &Setup, task: &Task) -> anyhow::Result<JobResult> {
        match task {
            Task::Volume { delete } => {
                for name in delete.iter().map(|it| it.directory()) {
                    let path = setup.work.join(&name);
                    ensure!(
                        !is_running(&path),
                        "a broker is running on {name}, so it stays"
                    );
                    match fs::remove_dir_all(path) {
                        Err(error) if error.kind() == ErrorKind::NotFound => {}
                        removed => removed.with_context(|| format!("cannot delete {name}"))?,
                    }
                }
                let volume = volume::list(&setup.work, |path| (None, is_running(path)));
                Ok(JobResult::Volume(volume.context("cannot read the volume")?))
            }
            Task::Version { command, .. } => {
                let version = Version::printed_by(command).await?;
                Ok(JobResult::Version(format!(
                    "{}.{}",
                    version.major, version.minor
                )))
            }
            Task::Prefix { .. } | Task::Lineages { .. } => {
                bail!("that job is for an engine with backups")
            }
        }
    }
}

/// A manager holds a lock on its directory.
fn is_running(directory: &Path) -> bool {
    File::open(directory).is_ok_and(|it| it.try_lock_shared().is_err())
}
