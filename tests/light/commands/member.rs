//! `member remove` asks before it abandons brokers that vote.

use super::{THREE, etcd, run, says, stateful_set};
use crate::lab::{self, Lab, Result, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![a_member_that_runs_voters_is_removed_only_with_yes]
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
