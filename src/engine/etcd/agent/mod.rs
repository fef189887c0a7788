//! etcd's side of a backup: snapshots, its changes, and the data directory of a restored engine.

mod accounts;
mod archiver;
mod bolt;
mod chain;
mod changes;
mod clock;
mod compare;
mod database;
mod digest;
mod directories;
mod download;
mod etcd;
mod follower;
mod job;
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

use super::Etcd;
use crate::api::{ArchiveOrder, JobResult, SeedOrder, Seeded, Task};
use crate::backup::agent::{Placement, Setup};
use crate::engine::{Agent, Jobs};

#[async_trait(?Send)]
impl Agent for Etcd {
    async fn archive(
        &self,
        setup: Setup,
        order: ArchiveOrder,
        listen: SocketAddr,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        archiver::archive(setup, order, listen, stop).await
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
        job::do_job(setup, task).await
    }
}

/// It is known even to a broker that has no quorum.
pub async fn revision(metrics_url: &str) -> Option<i64> {
    let revision = etcd::metric(metrics_url, "etcd_debugging_mvcc_current_revision").await;
    revision.ok()?.try_into().ok()
}
