//! etcd's side of a backup: snapshots, its changes, and the data directory of a restored engine.

mod accounts;

mod bolt;
mod chain;
mod changes;
mod clock;
mod compare;
mod database;
mod digest;

mod download;
mod etcd;
mod follower;

mod leases;
mod prefix;
mod programs;
mod rebuild;
mod scratch;
mod seed;
mod snapshot;
mod verify;
mod watch;

use std::net::SocketAddr;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use self::follower::Follower;
use self::snapshot::Snapshotter;
use super::Etcd;
use crate::api::{ArchiveOrder, JobResult, SeedOrder, Seeded, Task};
use crate::backup::agent::volume::NoRoom;
use crate::backup::agent::{Placement, Setup, Shared, archiver, directories};
use crate::engine::{Agent, Jobs, Version};

#[async_trait(?Send)]
impl Agent for Etcd {
    async fn archive(
        &self,
        setup: Setup,
        order: ArchiveOrder,
        listen: SocketAddr,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let follow = async |shared: &Shared| {
            let Shared {
                setup,
                order,
                progress,
                hurry,
                ..
            } = shared;
            let stop = &stop;
            Follower {
                setup,
                order,
                progress,
                hurry,
                stop,
            }
            .run()
            .await
        };
        archiver::archive(setup, order, listen, &stop, Snapshotter::default(), follow).await
    }

    async fn verify(&self, setup: &Setup, order: &ArchiveOrder) -> anyhow::Result<()> {
        verify::verify(setup, order).await
    }

    async fn seed(
        &self,
        setup: &Setup,
        order: &SeedOrder,
        placement: &Placement,
    ) -> anyhow::Result<Seeded> {
        seed::seed(setup, order, placement).await
    }
}

#[async_trait(?Send)]
impl Jobs for Etcd {
    async fn do_job(&self, setup: &Setup, task: &Task) -> anyhow::Result<JobResult> {
        match task {
            Task::Volume { delete } => {
                directories::prune(&setup.work, delete, database::inspect).map(JobResult::Volume)
            }
            Task::Prefix { order, engine } => match prefix::restore(setup, order, engine).await {
                Err(error) if NoRoom::is_cause_of(&error) => {
                    Err(error.context("it needs room for the database on its node's disk"))
                }
                result => result.map(JobResult::Prefix),
            },
            Task::Lineages { backup, ignored } => setup
                .lineages(&backup.store, ignored)
                .await
                .map(JobResult::Lineages),
            Task::Version { command, .. } => Ok(JobResult::Version(
                Version::printed_by(command).await?.to_string(),
            )),
        }
    }
}

/// It is known even to a broker that has no quorum.
pub async fn revision(metrics_url: &str) -> Option<i64> {
    let revision = etcd::metric(metrics_url, "etcd_debugging_mvcc_current_revision").await;
    revision.ok()?.try_into().ok()
}
