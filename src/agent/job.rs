//! An agent's part in a command: looking at a broker's volume, pruning it, or restoring some keys.

use anyhow::Context;

use super::setup::Setup;
use super::volume::NoRoom;
use super::{directories, prefix};
use crate::api::{JobResult, Task};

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
    }
}
