//! Backups and restores among full volumes, proxies and drained nodes.

use anyhow::{Context, ensure};
use serde_json::json;

use super::{archived, assignee, backed_up, says, tells};
use crate::lab::full::Node;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_full_volume_is_no_seed_and_is_named_while_the_others_join,
        brokers_use_no_proxy_and_one_that_cannot_dial_is_not_healthy,
        a_plain_drain_moves_the_backups,
    ]
}

async fn a_full_volume_is_no_seed_and_is_named_while_the_others_join(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, [east, west]) = (world.store().await?, ["east", "west"].map(|it| &world[it]));
    let orders = backed_up(&world, &s3).await?;
    let client = orders.client(west).await?;
    client.put("order", "shipped").await?;
    archived(&orders, west, client.dump("order").await?.1).await?;

    let volume = east
        .shrink_volume(&world.namespace, "orders-east-0", "8m")
        .await?;
    says(
        &orders,
        west,
        "restore orders --latest --yes",
        0,
        "and serves",
    )
    .await?;
    let full = "orders-east-0 in east cannot join, as its volume is full";
    tells(&orders, west, "Stalled", full).await?;
    for pool in ["west", "north"] {
        assert_eq!(client.only(pool)?.get("order").await?, "shipped");
    }

    volume.resize("1g").await?;
    orders.ready().await?;
    assert_eq!(client.only("east")?.get("order").await?, "shipped");
    volume.unmount().await
}

async fn brokers_use_no_proxy_and_one_that_cannot_dial_is_not_healthy(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let proxy = s3.gateway().await?;
    let mut orders = world.etcd("orders");
    orders.spec["backup"] = s3.at("orders");
    orders.spec["backup"]["endpoint"] = json!(format!("http://{}", s3.address));
    orders.spec["backup"]["proxy"] = json!(proxy.url());
    let nowhere = json!({"name": "HTTPS_PROXY", "value": "http://127.0.0.1:9"});
    orders.spec["podTemplate"] = json!({"env": [nowhere]});
    orders.apply(east).await?;
    orders.ready().await?;
    orders.reaches(east, "BackedUp=True").await?;
    ensure!(proxy.count(&["PUT", ".json"]) > 0);

    // East's pods can answer their peers, and can open no connection to them.
    let pod = east.get("pods", &world.namespace, "orders-east-0").await?;
    let address = pod["status"]["podIP"].as_str().context("no address")?;
    let rules = format!(
        "add table inet mute; add chain inet mute out {{ type filter hook forward priority 0; }}; \
         add rule inet mute out ip saddr {address}/24 tcp dport 2380 tcp flags == syn drop"
    );
    east.command("nft").arg(rules).run().await?;
    let noticed = async {
        east.delete("pods", &world.namespace, "orders-east-0")
            .await?;
        tells(&orders, east, "Degraded", "cannot open a connection").await
    };
    let noticed = noticed.await;
    east.command("nft")
        .arg("delete table inet mute")
        .run()
        .await?;
    noticed?;
    orders.ready().await.map(drop)
}

async fn a_plain_drain_moves_the_backups(lab: Lab) -> Result {
    let world = lab.world().await?;
    let s3 = world.store().await?;
    let orders = backed_up(&world, &s3).await?;
    let drained = assignee(&world, &orders).await?;
    let witness = world.others(drained)[0];
    eventually("the first verification to end", PATIENCE, async || {
        ensure!(orders.copy(witness).await?["status"]["backup"]["lastVerifiedTime"].is_string());
        ensure!(agents(drained, &world.namespace).await?.len() == 1);
        Ok(())
    })
    .await?;

    let node = drained.kubectl(&["get", "nodes", "--output=name"]).await?;
    let (node, ours) = (node.trim(), format!("--pod-selector={AGENTS}"));
    let moved = async {
        drained.kubectl(&["drain", node, &ours]).await?;
        let client = orders.client(witness).await?;
        client.put("order", "shipped").await?;
        let revision = client.dump("order").await?.1;
        archived(&orders, witness, revision).await?;
        orders.reaches(witness, "BackedUp=True").await?;
        ensure!(assignee(&world, &orders).await?.name != drained.name);
        anyhow::Ok(())
    };
    let moved = moved.await;
    drained.kubectl(&["uncordon", node]).await?;
    moved
}

const AGENTS: &str = "stretchplane.dev/agent";

async fn agents(node: &Node, namespace: &str) -> Result<Vec<serde_json::Value>> {
    let get = ["get", "pods", "-n", namespace, "-l", AGENTS, "-o", "json"];
    let pods: serde_json::Value = serde_json::from_str(&node.kubectl(&get).await?)?;
    pods["items"].as_array().cloned().context("it is no list")
}
