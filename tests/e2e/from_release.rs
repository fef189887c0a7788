//! Upgrading the operator from the last release, which is built from git history.

use std::path::PathBuf;

use anyhow::ensure;
use futures::future::try_join_all;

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
    let chart = installable(&lab, east, chart).await?;
    (world.add_image(&binary, "stretchplane", "localhost/stretchplane:release")).await?;
    world.bootstrap().await?;
    world.dissolve_group().await?;
    let install = |node| world.install_from(node, &chart, &[RELEASE_TAG]);
    try_join_all(world.nodes.iter().map(install)).await?;
    world.settled().await?;

    let mut orders = world.etcd("orders");
    orders.apply(east).await?;
    let founded = orders.ready().await?;
    let containers = orders.containers().await?;
    let client = orders.client(north).await?;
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
    for field in ["clusterId", "currentRevision", "updateRevision"] {
        assert_eq!(upgraded[field], founded[field], "{field}");
    }
    timeline.always("status told of a healthy engine", |change| {
        change.is("Available=True Degraded=False Stalled=False FaultTolerant=True")
            && change.status["readyReplicas"] == 3
    })?;

    // The main job, with a field that the release lacks.
    orders.spec["podTemplate"] = serde_json::json!({"terminationGracePeriodSeconds": 45});
    orders.apply(east).await?;
    orders.ready().await?;
    let pod = &orders.pods(west).await?[0];
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 45);
    east.kill().await?;
    let state = "Available=True Degraded=True/ClusterUnreachable";
    orders.reaches(north, state).await?;
    client.put("order", "shipped without east").await?;
    client.has_all(&writer.stop().await?).await
}

/// The release's own CRDs are refused before Kubernetes 1.34, so there it gets ours.
async fn installable(lab: &Lab, node: &Node, chart: PathBuf) -> Result<PathBuf> {
    if node.minor_version().await? >= 34 {
        return Ok(chart);
    }
    let copy = lab.dir().join("release-chart");
    lab.tool("cp")?
        .arg("-R")
        .arg(chart)
        .arg(&copy)
        .run()
        .await?;
    std::fs::copy(
        tools::chart().join("files/crds.yaml"),
        copy.join("files/crds.yaml"),
    )?;
    Ok(copy)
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
    orders.ready().await.map(drop)
}

async fn runs_release(node: &Node) -> Result<bool> {
    let pod = eventually("an active replica", PATIENCE, async || {
        node.active_operator().await
    })
    .await?;
    Ok(pod["spec"]["containers"][0]["image"] == "localhost/stretchplane:release")
}
