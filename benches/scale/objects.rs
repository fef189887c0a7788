//! What 1,000 StretchClusters cost while none of their pods runs, and then a group that is full.

use std::time::Instant;

use crate::fleet::{self, Fleet};
use crate::gauges::{Rest, Table, cpu_seconds, memory};
use crate::lab::{Group, Lab, Result};
use crate::{FEW, MANY, MEMBERS, worst_case};

const STRANGERS: usize = 10_000;
/// What the allocator moves by with nothing changed.
const MEMORY_NOISE_MIB: f64 = 1.0;

pub async fn measure(lab: &Lab, table: &mut Table) -> Result {
    let group = lab.group(&MEMBERS).await?;
    let mut fleet = Fleet::new(&group).await?;

    let idle = memory(&group.members).await?;
    table.row("memory with nothing to manage, MiB", idle, 30.0);

    let east = &group.members[..1];
    let before = memory(east).await?;
    fleet.add_strangers(&east[0], STRANGERS).await?;
    let added = memory(east).await? - before;
    table.row(
        "memory added by 10,000 pods and Secrets of others, MiB",
        added,
        MEMORY_NOISE_MIB,
    );

    let term = east[0].operator.metrics().await?.raft("term")?;
    let few = cost_per_cluster(&group, &mut fleet, FEW).await?;
    let many = cost_per_cluster(&group, &mut fleet, MANY).await?;
    table.row("CPU per StretchCluster, 1,000 against 100", many / few, 2.0);
    let elections = east[0].operator.metrics().await?.raft("term")? - term;
    table.row("elections while they are created", elections, 0.0);

    let versions = fleet.versions().await?;
    let rest = Rest::of(&group).await?;
    println!(
        "at rest, the busiest replica uses {:.1}% of a core",
        rest.percent
    );
    table.row(
        "API writes at rest, other than Lease renewals",
        rest.writes,
        0.0,
    );
    table.row(
        "memory with 1,000 StretchClusters, MiB",
        memory(&group.members).await?,
        128.0,
    );

    let leader = group.leader().await?;
    leader.operator.kill();
    leader.operator.start().await?;
    fleet.until_settled().await?;
    let rewritten = versions.difference(&fleet.versions().await?).count();
    table.row("objects rewritten by a failover", rewritten as f64, 0.0);
    table.row(
        "memory after the failover, MiB",
        memory(&group.members).await?,
        128.0,
    );

    worst_case::measure(&group, &mut fleet, table).await
}

/// The CPU seconds of all replicas for each StretchCluster that is added on the way to `total`.
async fn cost_per_cluster(group: &Group, fleet: &mut Fleet<'_>, total: usize) -> Result<f64> {
    let (before, started) = (cpu_seconds(&group.members)?, Instant::now());
    let added = fleet.grow_to(total, &fleet::ordinary()).await?;
    let each = (cpu_seconds(&group.members)? - before) / added as f64;
    println!(
        "{total} StretchClusters after {:.0?}; {:.1} ms of CPU for each",
        started.elapsed(),
        each * 1000.0
    );
    Ok(each)
}
