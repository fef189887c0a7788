//! Upgrading, uninstalling and installing the operator, none of which a broker may notice.

use anyhow::ensure;
use futures::future::try_join_all;

use crate::lab::full::{Node, World};
use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![upgrading_costs_one_handover_and_reinstalling_restarts_no_broker]
}

async fn upgrading_costs_one_handover_and_reinstalling_restarts_no_broker(lab: Lab) -> Result {
    let world = lab.world().await?;
    let east = &world["east"];
    let orders = world.etcd("orders");
    orders.apply(east).await?;
    let status = orders.ready().await?;
    let (containers, copy) = (orders.containers().await?, orders.copy(east).await?);
    let client = orders.client(east).await?;
    client.put("order", "shipped").await?;
    let timeline = world.timeline.from_now();

    let leader = world.settled().await?;
    let first_term = term(&world).await?;
    let follower = world.others(leader)[0];
    orders
        .holds_still_through(upgrade(&world, follower))
        .await?;
    assert_eq!(
        term(&world).await?,
        first_term,
        "upgrading a follower caused an election"
    );
    orders.holds_still_through(upgrade(&world, leader)).await?;
    assert_eq!(
        term(&world).await?,
        first_term + 1.0,
        "upgrading the leader took one handover"
    );
    at_rest(&world).await?;
    assert_eq!(
        orders.containers().await?,
        containers,
        "an upgrade restarted a broker"
    );
    let flicker = timeline
        .changes()
        .into_iter()
        .find(|change| !change.is("Ready=True"));
    ensure!(
        flicker.is_none(),
        "an upgrade showed in the status: {flicker:?}"
    );

    try_join_all(world.nodes.iter().map(|node| world.uninstall(node))).await?;
    assert_eq!(client.get("order").await?, "shipped");
    client.put("order", "delivered with no operator").await?;

    world.ensure_installed().await?;
    world.settled().await?;
    at_rest(&world).await?;
    let after = orders.ready().await?;
    for field in ["clusterId", "currentRevision", "updateRevision"] {
        assert_eq!(after[field], status[field], "{field}");
    }
    assert_eq!(
        orders.copy(east).await?["metadata"]["uid"],
        copy["metadata"]["uid"]
    );
    assert_eq!(
        orders.containers().await?,
        containers,
        "reinstalling restarted a broker"
    );
    assert_eq!(client.get("order").await?, "delivered with no operator");
    Ok(())
}

/// Replaces every pod of the operator in one member, through Helm.
async fn upgrade(world: &World, node: &Node) -> Result {
    let old = node.active_operator().await?;
    let change = format!(
        "--set-string=podAnnotations.upgraded-by={}",
        world.namespace
    );
    world.install(node, &[&change]).await?;
    eventually("a new pod to be the active one", PATIENCE, async || {
        ensure!(node.active_operator().await?["metadata"]["uid"] != old["metadata"]["uid"]);
        Ok(())
    })
    .await
}

async fn term(world: &World) -> Result<f64> {
    world.settled().await?.metrics().await?.raft("term")
}

/// Waits until each running replica has looked at the brokers, so that "no restart" means something.
async fn at_rest(world: &World) -> Result {
    eventually("every replica to have reconciled", PATIENCE, async || {
        for node in &world.nodes {
            let metrics = node.metrics().await?;
            for controller in ["projection", "nodepool"] {
                let steady = "operator_controller_reconcile_steady_state_total";
                let passes = metrics.value(&format!(r#"{steady}{{controller="{controller}"}}"#))?;
                ensure!(
                    passes > 0.0,
                    "{controller} has not settled in {}",
                    node.name
                );
            }
        }
        Ok(())
    })
    .await
}
