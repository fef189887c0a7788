//! What it costs to keep asking the brokers of 1,000 StretchClusters how they are.

use std::time::Duration;

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::Value;
use tokio::time::sleep;

use crate::fleet::{self, Fleet, NAMESPACE};
use crate::gauges::{Rest, Table, memory};
use crate::lab::{Lab, Member, Result, eventually, is_in_state};
use crate::stand_ins::StandIns;
use crate::{FEW, MANY, MEMBERS};

const MOST_MIB: f64 = 160.0;
const MOST_PERCENT: f64 = 15.0;

pub async fn measure(lab: &Lab, table: &mut Table) -> Result {
    let (group, stand_ins) = tokio::try_join!(lab.group(&MEMBERS), StandIns::start(lab))?;
    let clusters = || group.members.iter().map(|member| &member.cluster);
    try_join_all(clusters().map(|it| it.start_controller_manager())).await?;
    let mut fleet = Fleet::new(&group).await?;

    let mut rest_with = async |count| {
        let grow = async {
            // A founding is watched closely, so the stand-ins could not answer for all at once.
            for size in (fleet.size()..=count).step_by(FEW).skip(1) {
                fleet.create_up_to(size, &fleet::ordinary()).await?;
                until_ready(&group.members[..1], size).await?;
            }
            anyhow::Ok(())
        };
        tokio::select! {
            grown = grow => grown?,
            Err(error) = try_join_all(clusters().map(|it| stand_ins.play_kubelet(it))) => return Err(error),
        }
        fleet.until_settled().await?;
        let rest = Rest::of(&group).await?;
        println!(
            "with {count} Ready, the busiest replica uses {:.1}% of a core",
            rest.percent
        );
        Ok(rest)
    };
    let (few, many) = (rest_with(FEW).await?, rest_with(MANY).await?);

    table.row("CPU at rest, % of a core", many.percent, MOST_PERCENT);
    table.row(
        "CPU at rest, 1,000 against 100",
        many.percent / few.percent,
        10.0,
    );
    table.row(
        "API writes at rest, other than Lease renewals",
        many.writes,
        0.0,
    );
    table.row("memory, MiB", memory(&group.members).await?, MOST_MIB);
    // Brokers that no longer answer would cost less.
    until_ready(&group.members, MANY).await
}

async fn until_ready(members: &[Member], count: usize) -> Result {
    eventually("all to be Ready", fleet::DEADLINE, async || {
        sleep(Duration::from_secs(5)).await;
        for member in members {
            let copies = member
                .cluster
                .list("stretchclusters", NAMESPACE, "")
                .await?;
            let is_ready = |copy: &&Value| is_in_state(&copy["status"], "Ready=True");
            let ready = copies.iter().filter(is_ready).count();
            ensure!(ready == count, "{ready} are in {}", member.name);
        }
        Ok(())
    })
    .await
}
