//! Upgrading the operator from the last release, which is built from git history.

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::json;

use crate::lab::full::{Node, Stretch, World};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![the_release_is_upgraded_member_by_member_and_no_broker_notices]
}

const RELEASE_TAG: &str = "--set=image.tag=release";

async fn the_release_is_upgraded_member_by_member_and_no_broker_notices(lab: Lab) -> Result {
    let (binary, chart) = tools::release()?;
    let namespace = format!("upgrade-{:04x}", rand::random::<u16>());
    let world = lab.bare_world(&namespace).await?;
    let [east, west, north] = ["east", "west", "north"].map(|name| &world[name]);
    (world.add_image(&binary, "stretchplane", "localhost/stretchplane:release")).await?;
    world.bootstrap().await?;
    world.dissolve_group().await?;
    let install = |node| world.install_from(node, &chart, &[RELEASE_TAG]);
    try_join_all(world.nodes.iter().map(install)).await?;
    world.settled().await?;

    let (s3, mut orders) = (world.store().await?, world.etcd("orders"));
    orders.spec["backup"] = s3.at("orders");
    let everything = json!([{"prefix": "writes/", "access": "ReadWrite"}, {"prefix": "order", "access": "ReadWrite"}]);
    orders.spec["clients"] = json!([{"name": "shop", "grants": everything}]);
    orders.apply(east).await?;
    let founded = orders.ready().await?;
    let containers = orders.containers().await?;
    let client = orders.named_client(north, "shop").await?;
    orders.reaches(east, "BackedUp=True").await?;
    client.put("order", "placed").await?;
    let (_, placed) = client.dump("order").await?;
    let writer = client.keep_writing();
    let timeline = world.timeline.from_now();

    world.install(east, &[]).await?;
    plans(&world, &mut orders, west).await?;
    plans(&world, &mut orders, east).await?;
    world.install(west, &[]).await?;
    plans(&world, &mut orders, north).await?;
    plans(&world, &mut orders, west).await?;
    world.roll_back(west).await?;
    ensure!(runs_release(west).await? && !runs_release(east).await?);
    plans(&world, &mut orders, west).await?;
    world.install(west, &[]).await?;
    world.install(north, &[]).await?;
    plans(&world, &mut orders, north).await?;

    assert_eq!(
        orders.containers().await?,
        containers,
        "a broker was restarted"
    );
    let upgraded = orders.ready().await?;
    // Kubernetes had made an empty one, which is all that kube-dns would have read.
    let address = &orders.pods(west).await?[0]["status"]["podIP"];
    let endpoints = east
        .get("endpoints", &world.namespace, "orders-west-0")
        .await?;
    assert_eq!(endpoints["subsets"][0]["addresses"][0]["ip"], *address);
    for field in ["clusterId", "currentRevision", "updateRevision"] {
        assert_eq!(upgraded[field], founded[field], "{field}");
    }
    timeline.always("status told of a healthy engine", |change| {
        change.is("Available=True Degraded=False Stalled=False FaultTolerant=True")
            && change.status["readyReplicas"] == 3
    })?;

    // What the release stored serves a command and a field that it lacks.
    orders.spec["backup"]["resources"] = json!({"requests": {"cpu": "20m"}});
    orders.apply(east).await?;
    orders.reaches(east, "Ready=True BackedUp=True").await?;
    client.put("order", "mislaid").await?;
    let restore = format!(
        "restore {} --prefix=order --revision={placed} --yes",
        orders.key()
    );
    north.stretchplane().args(restore.split(' ')).run().await?;
    assert_eq!(client.get("order").await?, "placed");
    assert_eq!(orders.containers().await?, containers);

    east.kill().await?;
    let state = "Available=True Degraded=True/ClusterUnreachable";
    orders.reaches(north, state).await?;
    client.put("order", "shipped without east").await?;
    client.has_all(&writer.stop().await?).await
}

/// Has `leader` lead, and accept an edit that every member then carries out.
async fn plans(world: &World, orders: &mut Stretch<'_>, leader: &Node) -> Result {
    eventually(&format!("{} to lead", leader.name), PATIENCE, async || {
        let mut transfer = leader.stretchplane();
        transfer
            .args(["leader", "transfer", &leader.name])
            .run()
            .await?;
        ensure!(world.settled().await?.name == leader.name);
        Ok(())
    })
    .await?;
    let deadline = &mut orders.spec["progressDeadlineSeconds"];
    *deadline = (deadline.as_u64().unwrap_or(600) + 1).into();
    orders.apply(&world["east"]).await?;
    orders.ready().await?;

    // Whichever version runs the agent, and whichever leads.
    let mut back_up = leader.stretchplane();
    back_up.args(["backup", "now", &orders.key()]).run().await?;
    orders.reaches(leader, "BackedUp=True").await.map(drop)
}

async fn runs_release(node: &Node) -> Result<bool> {
    let pod = eventually("an active replica", PATIENCE, async || {
        node.active_operator().await
    })
    .await?;
    Ok(pod["spec"]["containers"][0]["image"] == "localhost/stretchplane:release")
}
