//! Changes of membership under a client that writes all the time. None restarts another broker.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::{Value, json};

use super::{Scene, broker};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![brokers_come_and_go_one_by_one_and_no_other_restarts]
}

async fn brokers_come_and_go_one_by_one_and_no_other_restarts(lab: Lab) -> Result {
    let world = lab.world().await?;
    let mut scene = Scene::found(&world, world.etcd("orders")).await?;
    let (before, founders) = (
        scene.orders.ready().await?,
        scene.orders.containers().await?,
    );
    let writer = scene.client.keep_writing();

    scale(&mut scene, 2, "ScalingUp", &[3, 4, 5]).await?;
    scale(&mut scene, 1, "ScalingDown", &[5, 4, 3]).await?;
    assert_eq!(scene.orders.containers().await?, founders);

    // From here on, only north's broker is touched.
    wipe_a_volume(&scene).await?;
    shrink_and_return_to_a_kept_volume(&mut scene).await?;
    restart_and_replace_on_request(&scene).await?;
    assert_eq!(scene.restarted_since(&founders).await?, [NORTH]);
    assert_eq!(
        scene.orders.ready().await?["clusterId"],
        before["clusterId"]
    );
    let writes = writer.stop().await?;
    scene.client.only("north")?.has_all(&writes).await
}

const NORTH: &str = "orders-north-0";

async fn scale(scene: &mut Scene<'_>, each: u32, step: &str, counts: &[u64; 3]) -> Result {
    let timeline = scene.world.timeline.from_now();
    scene.orders.spec["pools"][0]["replicas"] = json!(each);
    scene.orders.spec["pools"][1]["replicas"] = json!(each);
    let has_begun = |status: &Value| counts[1..].iter().any(|it| status["brokerCount"] == *it);
    tokio::try_join!(scene.kill_leader_once(has_begun), scene.apply())?;
    scene.orders.ready().await?;

    let members = scene.client.members().await?;
    let voters = members.iter().filter(|member| member["isLearner"] != true);
    assert_eq!(voters.count() as u64, counts[2], "etcd lists {members:?}");
    let states = [&format!("Progressing=True/{step}"), "Ready=True"];
    timeline.passes_through("east", &states).await?;
    // A member may skip a state that was short, but none may see the membership turn back.
    for node in &scene.world.nodes {
        let changes = timeline.changes();
        let own = changes.iter().filter(|change| change.member == *node.name);
        let shown = Vec::from_iter(own.filter_map(|change| change.status["brokerCount"].as_u64()));
        let places = shown
            .iter()
            .map(|it| counts.iter().position(|count| count == it));
        let places: Option<Vec<_>> = places.collect();
        ensure!(
            places.is_some_and(|places| places.is_sorted()),
            "{} saw the membership go through {shown:?}",
            node.name
        );
    }
    Ok(())
}

async fn wipe_a_volume(scene: &Scene<'_>) -> Result {
    let (world, former) = (scene.world, id(scene).await?);
    let timeline = world.timeline.from_now();
    let wipe = world["north"].wipe_volume(&world.namespace, NORTH);
    let is_given_up = |status: &Value| broker(status, NORTH).is_ok_and(|it| it["id"] != former);
    tokio::try_join!(scene.kill_leader_once(is_given_up), wipe)?;
    assert_ne!(id(scene).await?, former);
    let states = [
        "Available=True Degraded=True/BrokerDown Progressing=True/ReplacingBroker",
        "Progressing=True/PromotingLearner",
        "Ready=True",
    ];
    timeline.passes_through("north", &states).await?;
    assert_eq!(scene.client.members().await?.len(), 3);
    Ok(())
}

async fn shrink_and_return_to_a_kept_volume(scene: &mut Scene<'_>) -> Result {
    let (north, namespace) = (&scene.world["north"], &scene.world.namespace);
    let (former, volume) = (id(scene).await?, north.volume(namespace, NORTH).await?);
    let old_data = databases(&volume)?;

    scene.orders.spec["pools"][2]["replicas"] = json!(0);
    scene.apply().await?;
    let two = "Ready=True FaultTolerant=False/EngineQuorumAtRisk";
    assert_eq!(scene.reaches(two).await?["brokerCount"], 2);
    eventually("north's pod to go", PATIENCE, async || {
        ensure!(scene.orders.pods(north).await?.is_empty());
        Ok(())
    })
    .await?;

    scene.orders.spec["pools"][2]["replicas"] = json!(1);
    scene.apply().await?;
    assert_ne!(id(scene).await?, former);
    assert_eq!(north.volume(namespace, NORTH).await?, volume);
    has_one_more_database(&volume, &old_data)
}

async fn restart_and_replace_on_request(scene: &Scene<'_>) -> Result {
    let (north, namespace) = (&scene.world["north"], &scene.world.namespace);
    let (former, volume) = (id(scene).await?, north.volume(namespace, NORTH).await?);
    let old_data = databases(&volume)?;

    for (verb, step) in [("restart", "RollingUpdate"), ("replace", "ReplacingBroker")] {
        let timeline = scene.world.timeline.from_now();
        let before = scene.orders.containers().await?;
        // Any member takes the request, not only the broker's own.
        let mut command = scene.east.stretchplane();
        command.args(["broker", verb, &format!("{namespace}/{NORTH}")]);
        command.args((verb == "replace").then_some("--yes"));
        command.run().await?;
        let begun = format!("Progressing=True/{step}");
        timeline.passes_through("east", &[&begun]).await?;
        scene.orders.ready().await?;
        assert_eq!(scene.restarted_since(&before).await?, [NORTH], "{verb}");
        assert_eq!(id(scene).await? == former, verb == "restart", "{verb}");
    }
    has_one_more_database(&volume, &old_data)
}

/// The engine's id for north's broker, once all is well.
async fn id(scene: &Scene<'_>) -> Result<Value> {
    let status = scene.orders.ready().await?;
    Ok(broker(&status, NORTH)?["id"].clone())
}

/// Each identity that has run on a volume leaves one.
fn databases(volume: &Path) -> Result<Vec<PathBuf>> {
    let folders = std::fs::read_dir(volume)?.flatten();
    let databases = folders.map(|folder| folder.path().join("member/snap/db"));
    Ok(databases.filter(|database| database.exists()).collect())
}

fn has_one_more_database(volume: &Path, old: &[PathBuf]) -> Result {
    let now = databases(volume)?;
    ensure!(
        !old.is_empty() && now.len() == old.len() + 1 && old.iter().all(|it| now.contains(it)),
        "the volume held {old:?}, and now holds {now:?}"
    );
    Ok(())
}
