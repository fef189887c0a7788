//! An agent's part in a command or an inquiry.

use anyhow::Context;

use super::{directories, prefix};
use crate::api::{JobResult, Task};
use crate::backup::agent::setup::Setup;
use crate::backup::agent::volume::NoRoom;
use crate::backup::store::Catalogue;
use crate::engine::Version;

/// So many fit in a message.
const MOST_LINEAGES: usize = 16;

pub async fn do_job(setup: &Setup, task: &Task) -> anyhow::Result<JobResult> {
    match task {
        Task::Volume { delete } => {
            directories::delete(&setup.work, delete)?;
            let volume = directories::list(&setup.work).context("cannot read the volume")?;
            Ok(JobResult::Volume(volume))
        }
        Task::Prefix { order, engine } => match prefix::restore(setup, order, engine).await {
            Err(error) if NoRoom::is_cause_of(&error) => {
                Err(error.context("it needs room for the database on its node's disk"))
            }
            result => result.map(JobResult::Prefix),
        },
        Task::Lineages { backup, ignored } => {
            let catalogue = Catalogue::read(&setup.bucket(&backup.store)?, None).await?;
            let mut lineages = catalogue.lineages_of(&setup.stretch_cluster);
            lineages.retain(|it| !ignored.contains(&it.id));
            lineages.truncate(MOST_LINEAGES);
            Ok(JobResult::Lineages(lineages))
        }
        Task::Version { command, .. } => Ok(JobResult::Version(
            Version::printed_by(command).await?.to_string(),
        )),
    }
}
