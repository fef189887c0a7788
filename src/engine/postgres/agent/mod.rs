//! PostgreSQL's side of a backup: base backups, its WAL, and the data directory of a restored engine.
//!
//! Only WAL that no failover can discard is archived. So one history in the store never branches, an LSN names one state
//! of it, and the shared code can take LSNs for revisions.

mod base_backup;
mod brokers;
mod follower;
mod replay;
mod restore;
mod seed;
mod tail;
mod verify;

use std::net::SocketAddr;

use anyhow::bail;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::Postgres;
use crate::api::{ArchiveOrder, JobResult, SeedOrder, Seeded, Task};
use crate::backup::agent::{Placement, Setup, Shared, archiver, directories};
use crate::engine::{Agent, Jobs, Version};

#[async_trait(?Send)]
impl Agent for Postgres {
    async fn archive(
        &self,
        setup: Setup,
        order: ArchiveOrder,
        listen: SocketAddr,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let follow = async |shared: &Shared| follower::follow(shared, &stop).await;
        archiver::archive(
            setup,
            order,
            listen,
            &stop,
            base_backup::BaseBackups,
            follow,
        )
        .await
    }

    async fn verify(&self, setup: &Setup, order: &ArchiveOrder) -> anyhow::Result<()> {
        verify::verify(setup, order).await
    }

    async fn seed(
        &self,
        setup: &Setup,
        order: &SeedOrder,
        _: &Placement,
    ) -> anyhow::Result<Seeded> {
        seed::seed(setup, order).await
    }
}

#[async_trait(?Send)]
impl Jobs for Postgres {
    async fn do_job(&self, setup: &Setup, task: &Task) -> anyhow::Result<JobResult> {
        Ok(match task {
            Task::Volume { delete } => {
                JobResult::Volume(directories::prune(&setup.work, delete, seed::inspect)?)
            }
            Task::Lineages { backup, ignored } => {
                JobResult::Lineages(setup.lineages(&backup.store, ignored).await?)
            }
            Task::Version { command, .. } => {
                let Version { major, minor, .. } = Version::printed_by(command).await?;
                JobResult::Version(format!("{major}.{minor}"))
            }
            Task::Prefix { .. } => bail!("that job is for an engine with keys"),
        })
    }
}
