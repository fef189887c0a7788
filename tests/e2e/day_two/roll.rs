//! Rolling under a client that writes all the time, while the operators' leader is killed.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};

use super::{Scene, eviction_is};
use crate::lab::{self, Lab, Result, Test, consistently};

pub fn tests() -> Vec<Test> {
    lab::tests![takes_one_broker_at_a_time_and_waits_for_a_member_that_is_cut_off]
}

async fn takes_one_broker_at_a_time_and_waits_for_a_member_that_is_cut_off(lab: Lab) -> Result {
    let world = lab.world().await?;
    let mut scene = Scene::found(&world, world.etcd("orders")).await?;
    roll(&mut scene).await?;
    roll_with_a_member_cut_off(&mut scene).await
}

async fn roll(scene: &mut Scene<'_>) -> Result {
    let (before, old) = (
        scene.orders.ready().await?,
        scene.orders.containers().await?,
    );
    let (timeline, writer) = (scene.world.timeline.from_now(), scene.client.keep_writing());
    scene.orders.spec["image"] = json!(scene.world.images.next_etcd);
    let rolled = async {
        let has_begun = |status: &Value| status["updatedReplicas"].as_u64() >= Some(1);
        tokio::try_join!(scene.kill_leader_once(has_begun), scene.apply())?;
        scene.orders.ready().await
    };
    let after = scene.one_at_a_time(rolled).await?;
    let writes = writer.stop().await?;
    scene.client.has_all(&writes).await?;
    eprint!("[longest gap in writes: {:.1?}] ", writes.longest_gap);

    assert_eq!(scene.restarted_since(&old).await?.len(), 3);
    assert_ne!(after["currentRevision"], before["currentRevision"]);
    for node in &scene.world.nodes {
        let states = ["Progressing=True/RollingUpdate", "Ready=True"];
        timeline.passes_through(&node.name, &states).await?;
    }
    timeline.always("Ready meant that the roll was over", |change| {
        let status = &change.status;
        !change.is("Ready=True")
            || status["currentRevision"] == status["updateRevision"]
                && status["updatedReplicas"] == 3
    })?;
    timeline.always("it was available, and nothing was amiss", |change| {
        // A member whose operator was killed may be unseen for a while, and so may its broker.
        change.is("Degraded=True/ClusterUnreachable")
            || change.is("Ready=Unknown/NoQuorum")
            || change.is("Available=True Degraded=False Stalled=False")
                && change.status["readyReplicas"].as_u64() >= Some(2)
    })
}

/// With one broker out of reach, the quorum needs both of the others.
async fn roll_with_a_member_cut_off(scene: &mut Scene<'_>) -> Result {
    let world = scene.world;
    let (north, majority) = (&world["north"], [&world["east"], &world["west"]]);
    let old = scene.orders.containers().await?;
    let (timeline, writer) = (world.timeline.from_now(), scene.client.keep_writing());

    world.isolate(north).await?;
    // It is applied before the group can know of the cut, so the member's own check must hold it.
    scene.orders.spec["image"] = json!(world.images.etcd);
    scene.apply().await?;
    let waiting = "Available=True Degraded=True/ClusterUnreachable Progressing=True/RollingUpdate";
    scene.reaches(waiting).await?;
    (timeline.passes_through("north", &["Ready=Unknown/NoQuorum"])).await?;
    for node in &world.nodes {
        eviction_is(false, world, node).await?;
    }
    world.leader_among(&majority).await?.kill_operator().await?;
    consistently("no broker restarting", Duration::from_secs(2), async || {
        let restarted = scene.restarted_since(&old).await?;
        ensure!(restarted.is_empty(), "{restarted:?} did");
        Ok(())
    })
    .await?;
    scene.client.put("order", "written in the outage").await?;

    world.heal().await?;
    scene.one_at_a_time(scene.orders.ready()).await?;
    assert_eq!(scene.restarted_since(&old).await?.len(), 3);
    let states = [waiting, "Ready=True Degraded=False"];
    timeline.passes_through("east", &states).await?;
    let returned = scene.client.only("north")?;
    assert_eq!(returned.get("order").await?, "written in the outage");
    returned.has_all(&writer.stop().await?).await
}
