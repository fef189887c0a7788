//! The lab's node on cgroup v2. `make cgroup-v2` runs this alone, in an emulated machine that has no room for three.

use anyhow::ensure;
use serde_json::json;

use crate::lab::full::MEMBERS;
use crate::lab::{self, Lab, Result, Run, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![one_node_runs_the_operator_and_a_broker_and_boots_again]
}

async fn one_node_runs_the_operator_and_a_broker_and_boots_again(lab: Lab) -> Result {
    let world = lab.bare_world_of(&MEMBERS[..1], "data").await?;
    let node = &world.nodes[0];
    world.bootstrap().await?;
    world.ensure_installed().await?;

    let mut orders = world.etcd("orders");
    orders.spec["resources"]["limits"] = json!({"memory": "512Mi"});
    orders.apply(node).await?;
    orders.ready().await?;
    orders.client(node).await?.put("order-1", "shipped").await?;

    // Only version 2 has this file.
    let limits = "find /sys/fs/cgroup -name memory.max -exec cat {} +";
    let limits = node.command("sh").args(["-c", limits]).run().await?;
    ensure!(
        limits.lines().any(|it| it == (512 << 20).to_string()),
        "no group has the broker's limit: {limits}"
    );

    node.kill().await?;
    node.boot().await?;
    let client = orders.client(node).await?;
    let value = lab::eventually("the broker to return", lab::PATIENCE * 3, async || {
        client.get("order-1").await
    });
    assert_eq!(value.await?, "shipped");
    Ok(())
}
