//! `member remove` asks before it abandons brokers that vote.

use anyhow::ensure;

use super::{THREE, etcd, run, says, stateful_set};
use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually, is_in_state};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_member_that_runs_voters_is_removed_only_with_yes,
        removing_a_member_whose_pool_is_empty_stalls_nothing
    ]
}

async fn a_member_that_runs_voters_is_removed_only_with_yes(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    group.create_namespace("data").await?;
    let east = &group["east"].cluster;
    let manifest = etcd("data", "orders", THREE);
    east.create("stretchclusters", "data", &manifest).await?;
    stateful_set(east, "data", "orders-east").await?;

    let refusal = ["nothing was done", "data/orders-north-0", "--yes"];
    says(&run(east, "member remove north").await?, 1, &refusal)?;
    says(
        &run(east, "member remove north --yes").await?,
        0,
        &["north"],
    )
}

async fn removing_a_member_whose_pool_is_empty_stalls_nothing(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    group.create_namespace("data").await?;
    let (east, mut manifest) = (&group["east"].cluster, etcd("data", "orders", THREE));
    manifest["spec"]["pools"][1]["replicas"] = 0.into();
    east.create("stretchclusters", "data", &manifest).await?;
    stateful_set(east, "data", "orders-east").await?;

    says(&run(east, "member remove north").await?, 0, &["north"])?;
    let status = eventually("status to have heard", PATIENCE, async || {
        let status = east.get("stretchclusters", "data", "orders").await?["status"].take();
        ensure!(status["members"][1]["reachable"] == false, "it is {status}");
        Ok(status)
    });
    let status = status.await?;
    ensure!(is_in_state(&status, "Stalled=False"), "it is {status}");
    Ok(())
}
