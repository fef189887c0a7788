//! Fills a group to every stated limit at once, and takes it through what needs the most memory.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::MANY;
use crate::fleet::{self, Fleet, NAMESPACE};
use crate::gauges::Table;
use crate::lab::{Group, Member, Result, eventually};

const MOST_CLUSTERS: usize = 2000;
const MOST_BROKERS: usize = 10_000;
/// 80% of the chart's 512Mi.
const MOST_MIB: f64 = 409.6;
/// With this much config in each of the second thousand, the group is just short of its bytes.
const CONFIG_BYTES: usize = 2280;
const TIME_TO_MAKE_PODS: Duration = Duration::from_secs(1800);

pub async fn measure(group: &Group, fleet: &mut Fleet<'_>, table: &mut Table) -> Result {
    fill(group, fleet).await?;
    table.row("peak memory at every limit, MiB", peak(group)?, MOST_MIB);

    let leader = group.leader().await?;
    leader.operator.kill();
    leader.operator.start().await?;
    fleet.until_settled().await?;
    table.row("the same through a failover", peak(group)?, MOST_MIB);

    // The author has the most objects. With no raft state, it is sent all of it as a snapshot.
    let author = &group.members[0];
    author.operator.kill();
    let forget = [
        "delete",
        "secrets",
        "-n=stretchplane",
        "-l=stretchplane.dev/raft",
    ];
    author.cluster.kubectl(&forget).await?;
    author.operator.start().await?;
    fleet.until_settled().await?;
    let _flood = flood(author).await?;
    table.row("and through a member's catching up", peak(group)?, MOST_MIB);
    Ok(())
}

/// Seven brokers, of which the author runs five.
fn heavy(config_bytes: usize) -> Value {
    let mut spec = fleet::ordinary();
    spec["pools"][0]["replicas"] = json!(5);
    spec["config"] = json!({"cors": "x".repeat(config_bytes)});
    spec
}

async fn fill(group: &Group, fleet: &mut Fleet<'_>) -> Result {
    fleet.grow_to(MOST_CLUSTERS, &heavy(CONFIG_BYTES)).await?;
    let (took, message) = fleet.refusal(&fleet::ordinary()).await?;
    println!("one past the limit is refused after {took:.0?}: {message}");
    use_the_room_for_changes(&group.members[0], fleet).await?;
    for _ in 0..40 {
        fleet.refusal(&heavy(1_000_000)).await?;
    }

    for member in &group.members {
        member.cluster.start_controller_manager().await?;
    }
    eventually("every pod and claim", TIME_TO_MAKE_PODS, async || {
        tokio::time::sleep(Duration::from_secs(10)).await;
        let mut made = 0;
        for member in &group.members {
            made += count_brokers(member).await?;
        }
        ensure!(made == MOST_BROKERS, "there are {made} pods");
        Ok(())
    })
    .await?;
    fleet.until_settled().await
}

async fn use_the_room_for_changes(author: &Member, fleet: &Fleet<'_>) -> Result {
    let larger = json!({"spec": heavy(30_000)});
    for name in (MANY..MOST_CLUSTERS).map(fleet::name) {
        (author
            .cluster
            .patch("stretchclusters", NAMESPACE, &name, &larger))
        .await?;
        if let Some(message) = fleet.objection(&name).await? {
            ensure!(message.contains("MiB of specs"), "{message}");
            return Ok(());
        }
    }
    bail!("the limit of bytes was never reached")
}

/// By their claims, of which the strangers have none.
async fn count_brokers(member: &Member) -> Result<usize> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/persistentvolumeclaims?limit=1");
    let page: Value = serde_json::from_str(&member.cluster.text(&path).await?)?;
    let more = page["metadata"]["remainingItemCount"].as_u64();
    Ok(1 + usize::try_from(more.context("there is one at most")?)?)
}

/// More unfinished requests than a replica keeps, each with nearly the longest header.
async fn flood(member: &Member) -> Result<Vec<TcpStream>> {
    let head = format!("GET /metrics HTTP/1.1\r\nA: {}", "a".repeat(31 << 10));
    let mut sockets = Vec::new();
    for _ in 0..600 {
        let mut socket = TcpStream::connect(member.operator.http).await?;
        socket.write_all(head.as_bytes()).await?;
        sockets.push(socket);
    }
    member.operator.metrics().await?;
    Ok(sockets)
}

/// The most that any replica has had resident since it started, as the kernel noted it.
fn peak(group: &Group) -> Result<f64> {
    let mut largest: f64 = 0.0;
    for member in &group.members {
        let id = member.operator.process().id();
        let status = std::fs::read_to_string(format!("/proc/{id}/status"))?;
        let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:"));
        let kibibytes = line.and_then(|it| it.split_whitespace().next());
        largest = largest.max(kibibytes.context("there is no VmHWM")?.parse()?);
    }
    Ok(largest / 1024.0)
}
