//! What it costs to keep asking the brokers of 1,000 StretchClusters how they are; and then their agents too.

use std::time::Duration;

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::fleet::{self, Fleet, NAMESPACE};
use crate::gauges::{Rest, Table, memory};
use crate::lab::{Group, Lab, Member, Result, eventually, is_in_state};
use crate::stand_ins::StandIns;
use crate::{FEW, MANY, MEMBERS};

const READY: &str = "Ready=True";
const BACKED_UP: &str = "Ready=True BackedUp=True";
const WRITES: &str = "API writes at rest, other than Lease renewals";

pub async fn measure(lab: &Lab, table: &mut Table) -> Result {
    let (mut group, stand_ins) =
        tokio::try_join!(lab.unstarted_group(&MEMBERS), StandIns::start())?;
    for member in &mut group.members {
        member
            .operator
            .arguments
            .push("--agent-image=any".to_owned());
    }
    group.start().await?;
    let clusters = || group.members.iter().map(|member| &member.cluster);
    try_join_all(clusters().map(|it| it.start_controller_manager())).await?;
    let mut fleet = Fleet::new(&group).await?;
    let kubelets = || try_join_all(clusters().map(|it| stand_ins.play_kubelet(it)));

    during(kubelets(), grow(&group, &mut fleet, FEW)).await?;
    let few = rest(&group, &fleet, READY).await?;
    during(kubelets(), grow(&group, &mut fleet, MANY)).await?;
    let many = rest(&group, &fleet, READY).await?;
    table.row("CPU at rest, % of a core", many.percent, 15.0);
    table.row(
        "CPU at rest, 1,000 against 100",
        many.percent / few.percent,
        10.0,
    );
    table.row(WRITES, many.writes, 0.0);
    table.row("memory, MiB", memory(&group.members).await?, 160.0);

    println!("with two clients each, and backups:");
    during(kubelets(), equip(&group)).await?;
    let equipped = rest(&group, &fleet, BACKED_UP).await?;
    table.row("CPU at rest, % of a core", equipped.percent, 20.0);
    table.row(WRITES, equipped.writes, 0.0);
    table.row("memory, MiB", memory(&group.members).await?, 200.0);
    Ok(())
}

/// The kubelets' polling must not go on into a measurement.
async fn during(
    kubelets: impl Future<Output = Result<Vec<()>>>,
    work: impl Future<Output = Result>,
) -> Result {
    tokio::select! {
        done = work => done,
        Err(error) = kubelets => Err(error),
    }
}

/// A founding is watched closely, so the stand-ins could not answer for all at once.
async fn grow(group: &Group, fleet: &mut Fleet<'_>, count: usize) -> Result {
    for size in (fleet.size()..=count).step_by(FEW).skip(1) {
        fleet.create_up_to(size, &fleet::ordinary()).await?;
        until(&group.members[..1], READY, size).await?;
    }
    Ok(())
}

async fn equip(group: &Group) -> Result {
    for member in &group.members {
        let keys = json!({"metadata": {"name": "store"}});
        member.cluster.create("secrets", NAMESPACE, &keys).await?;
    }
    let client = |name| json!({"name": name, "grants": [{"prefix": format!("/{name}/"), "access": "ReadWrite"}]});
    let patch = json!({"spec": {
        "clients": [client("billing"), client("shop")],
        "backup": {"url": "s3://backups/orders", "secretName": "store"},
    }});
    let author = &group.members[..1];
    for first in (0..MANY).step_by(FEW) {
        for name in (first..first + FEW).map(fleet::name) {
            author[0]
                .cluster
                .patch("stretchclusters", NAMESPACE, &name, &patch)
                .await?;
        }
        until(author, BACKED_UP, first + FEW).await?;
    }
    Ok(())
}

async fn rest(group: &Group, fleet: &Fleet<'_>, state: &str) -> Result<Rest> {
    fleet.until_settled().await?;
    let rest = Rest::of(group).await?;
    // Brokers that no longer answer would cost less.
    until(&group.members, state, fleet.size()).await?;
    println!(
        "with {}, the busiest replica uses {:.1}% of a core",
        fleet.size(),
        rest.percent
    );
    Ok(rest)
}

async fn until(members: &[Member], state: &str, count: usize) -> Result {
    eventually(
        &format!("{count} to be {state}"),
        fleet::DEADLINE,
        async || {
            sleep(Duration::from_secs(5)).await;
            for member in members {
                let copies = member
                    .cluster
                    .list("stretchclusters", NAMESPACE, "")
                    .await?;
                let is_there = |copy: &&Value| is_in_state(&copy["status"], state);
                let there = copies.iter().filter(is_there).count();
                ensure!(there == count, "{there} are in {}", member.name);
            }
            Ok(())
        },
    )
    .await
}
