//! Measures a group of three with 1,000 StretchClusters, and then full, on real API servers.
//!
//! It fails if a target is missed; `docs/performance.md` has the method.

#[path = "../../tests/lab/mod.rs"]
pub mod lab;

mod fleet;
mod worst_case;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tokio::time::sleep;

use self::fleet::Fleet;
use self::lab::{Group, Member, Result};

const MEMBERS: [&str; 3] = ["east", "north", "west"];
const FEW: usize = 100;
const MANY: usize = 1000;
const STRANGERS: usize = 10_000;
/// Every object has a pass in this time.
const PERIOD: Duration = Duration::from_secs(61);
/// What the allocator moves by with nothing changed.
const MEMORY_NOISE_MIB: f64 = 1.0;

fn main() -> ExitCode {
    lab::run_alone("scale", async |lab| {
        let group = lab.group(&MEMBERS).await?;
        let mut fleet = Fleet::new(&group).await?;
        let mut table = Table::default();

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
        let (writes, cpu) = (writes(&group).await?, cpu_seconds(&group).await?);
        sleep(PERIOD).await;
        let cores = (cpu_seconds(&group).await? - cpu) / PERIOD.as_secs_f64() / 3.0;
        println!("at rest, a replica uses {:.1}% of a core", cores * 100.0);
        let written = self::writes(&group).await? - writes;
        table.row(
            "API writes at rest, other than Lease renewals",
            written,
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

        worst_case::measure(&group, &mut fleet, &mut table).await?;

        ensure!(table.missed == 0, "{} targets were missed", table.missed);
        Ok(())
    })
}

#[derive(Default)]
struct Table {
    missed: usize,
}

impl Table {
    fn row(&mut self, measure: &str, figure: f64, at_most: f64) {
        let verdict = if figure <= at_most { "met" } else { "MISSED" };
        self.missed += usize::from(figure > at_most);
        println!("{measure:<56} {figure:>7.2}   at most {at_most:<5} {verdict}");
    }
}

/// The CPU seconds of all replicas for each StretchCluster that is added on the way to `total`.
async fn cost_per_cluster(group: &Group, fleet: &mut Fleet<'_>, total: usize) -> Result<f64> {
    let (before, started) = (cpu_seconds(group).await?, Instant::now());
    let added = fleet.grow_to(total, &fleet::ordinary()).await?;
    let each = (cpu_seconds(group).await? - before) / added as f64;
    println!(
        "{total} StretchClusters after {:.0?}; {:.1} ms of CPU for each",
        started.elapsed(),
        each * 1000.0
    );
    Ok(each)
}

/// The resident memory of the largest replica.
async fn memory(members: &[Member]) -> Result<f64> {
    let mut largest: f64 = 0.0;
    for member in members {
        largest = largest.max(
            member
                .operator
                .metrics()
                .await?
                .value("process_resident_memory_bytes")?,
        );
    }
    Ok(largest / f64::from(1 << 20))
}

async fn cpu_seconds(group: &Group) -> Result<f64> {
    let mut total = 0.0;
    for member in &group.members {
        // The metric of that name counts whole seconds, which is too coarse here.
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", member.operator.process().id()))?;
        for ticks in stat.split(' ').skip(13).take(2) {
            total += ticks.parse::<f64>()? / 100.0;
        }
    }
    Ok(total)
}

/// As the API servers count them, since only they can tell a Lease from other objects.
async fn writes(group: &Group) -> Result<f64> {
    let mut total = 0.0;
    for member in &group.members {
        let page: lab::Metrics = member.cluster.text("/metrics").await?.parse()?;
        for sample in page.select("apiserver_request_total") {
            let label = |name: &str| sample.labels.get(name).map_or("", String::as_str);
            let is_write = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&label("verb"));
            if is_write && fleet::WRITTEN.contains(&label("resource")) {
                total += sample.value;
            }
        }
    }
    Ok(total)
}
