//! From a deleted pod to the loss of all data: we mend what can be mended, and say what cannot.

use std::time::Duration;

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Scene, broker, events, eviction_is};
use crate::lab::full::OPERATOR_NAMESPACE;
use crate::lab::{self, Lab, PATIENCE, Result, Test, consistently, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![what_breaks_is_mended_and_lost_data_is_never_papered_over]
}

async fn what_breaks_is_mended_and_lost_data_is_never_papered_over(lab: Lab) -> Result {
    let world = lab.world().await?;
    let mut orders = world.etcd("orders");
    orders.spec["podTemplate"] = json!({"imagePullPolicy": "Never"});
    let mut scene = Scene::found(&world, orders).await?;
    a_broker_that_is_down_closes_every_budget_and_returns_on_its_volume(&scene).await?;
    a_pod_restored_in_another_namespace_does_not_start(&scene).await?;
    a_bad_image_breaks_one_broker_and_a_revert_mends_it(&mut scene).await?;
    a_new_group_adopts_the_brokers(&scene).await?;
    with_every_volume_wiped_it_stalls(&scene).await
}

async fn a_broker_that_is_down_closes_every_budget_and_returns_on_its_volume(
    scene: &Scene<'_>,
) -> Result {
    const WEST: &str = "orders-west-0";
    let (world, west) = (scene.world, &scene.world["west"]);
    let (before, old) = (
        scene.orders.ready().await?,
        scene.orders.containers().await?,
    );
    let some_drain_may_evict = async || {
        let attempts = world
            .nodes
            .iter()
            .map(|node| Box::pin(eviction_is(true, world, node)));
        futures::future::select_ok(attempts).await.map(drop)
    };
    some_drain_may_evict().await?;

    let pod = west.get("pods", &world.namespace, WEST).await?;
    west.signal(&pod, "SIGSTOP").await?;
    (scene.reaches("Available=True Degraded=True/BrokerDown FaultTolerant=False")).await?;
    scene.says("Degraded", WEST).await?;
    for node in world.others(west) {
        eviction_is(false, world, node).await?;
    }

    west.delete("pods", &world.namespace, WEST).await?;
    west.signal(&pod, "SIGKILL").await?;
    let after = scene.orders.ready().await?;
    assert_eq!(broker(&after, WEST)?["id"], broker(&before, WEST)?["id"]);
    assert_eq!(scene.restarted_since(&old).await?, [WEST]);
    scene.has_the_order_in("west").await?;
    some_drain_may_evict().await
}

/// No StretchCluster is restored, so only the guard in the pod itself can stop it.
async fn a_pod_restored_in_another_namespace_does_not_start(scene: &Scene<'_>) -> Result {
    const POD: &str = "orders-east-0";
    let (east, home) = (scene.east, &scene.world.namespace);
    let copy = format!("{home}-copy");
    east.create_namespace(&copy).await?;
    let mut pod = east.save("pods", home, POD).await?;
    let volumes = pod.object["spec"]["volumes"].as_array_mut();
    for volume in volumes.into_iter().flatten() {
        let (plural, name) = match (&volume["configMap"], &volume["secret"]) {
            (Value::Object(map), _) => ("configmaps", &map["name"]),
            (_, Value::Object(secret)) => ("secrets", &secret["secretName"]),
            _ => {
                *volume = json!({"name": volume["name"], "emptyDir": {}});
                continue;
            }
        };
        let name = name.as_str().unwrap_or_default();
        (east.restore(&east.save(plural, home, name).await?, &copy)).await?;
    }
    eventually("the pod to be taken", PATIENCE, async || {
        east.restore(&pod, &copy).await
    })
    .await?;
    eventually("the copy to fail", PATIENCE, async || {
        let status = east.get("pods", &copy, POD).await?["status"].to_string();
        ensure!(status.contains(&format!("only-in/{copy}/")), "{status}");
        Ok(())
    })
    .await?;
    east.delete("namespaces", "", &copy).await?;
    scene.orders.ready().await.map(drop)
}

async fn a_bad_image_breaks_one_broker_and_a_revert_mends_it(scene: &mut Scene<'_>) -> Result {
    let (world, good) = (scene.world, scene.orders.spec.clone());
    let (old, timeline) = (scene.orders.containers().await?, world.timeline.from_now());

    scene.orders.spec["image"] = json!(format!("{}-missing", world.images.etcd));
    scene.orders.spec["progressDeadlineSeconds"] = json!(5);
    scene.apply().await?;
    scene.says("Stalled", "ErrImageNeverPull").await?;
    let stalled = "Ready=False Available=True Stalled=True/ProgressDeadlineExceeded";
    let status = scene.reaches(stalled).await?;
    assert_ne!(status["currentRevision"], status["updateRevision"]);
    for node in &world.nodes {
        events(world, node, "Stalled", 1).await?;
        if broker(&status, &format!("orders-{}-0", node.name))?["isHealthy"] == true {
            eviction_is(false, world, node).await?;
        }
    }

    scene.orders.spec = good;
    scene.apply().await?;
    scene.orders.ready().await?;
    assert_eq!(scene.restarted_since(&old).await?.len(), 1);
    timeline.always("the engine served", |change| change.is("Available=True"))
}

async fn a_new_group_adopts_the_brokers(scene: &Scene<'_>) -> Result {
    let world = scene.world;
    let (before, old) = (
        scene.orders.ready().await?,
        scene.orders.containers().await?,
    );
    try_join_all(world.nodes.iter().map(|node| world.uninstall(node))).await?;
    for node in &world.nodes {
        let state = ["secrets", "--selector=stretchplane.dev/raft"];
        let delete = [&["delete", "--namespace", OPERATOR_NAMESPACE], &state[..]].concat();
        let deleted = node.kubectl(&delete).await?;
        ensure!(deleted.contains("raft-head"), "kubectl said {deleted}");
        // Or the last group's `Ready` would pass for the next one's.
        let blank = json!({"status": null});
        (node.patch("stretchclusters", &world.namespace, "orders/status", &blank)).await?;
    }

    world.ensure_installed().await?;
    let after = scene.orders.ready().await?;
    for field in ["clusterId", "currentRevision"] {
        assert_eq!(after[field], before[field], "{field}");
    }
    assert_eq!(scene.orders.containers().await?, old);
    // The certificate is from before, so the authorities were adopted too.
    scene.has_the_order_in("north").await
}

async fn with_every_volume_wiped_it_stalls(scene: &Scene<'_>) -> Result {
    let (world, namespace) = (scene.world, &scene.world.namespace);
    let timeline = world.timeline.from_now();
    let brokers = || (world.nodes.iter()).map(|node| (node, format!("orders-{}-0", node.name)));
    // All stop first, since a broker that is wiped alone is simply replaced.
    for (node, name) in brokers() {
        let pod = node.get("pods", namespace, &name).await?;
        node.signal(&pod, "SIGSTOP").await?;
    }
    for (node, name) in brokers() {
        node.wipe_volume(namespace, &name).await?;
    }
    let lost = "Ready=False Available=False Stalled=True/DataLost";
    scene.reaches(lost).await?;
    for (_, name) in brokers() {
        scene.says("Stalled", &name).await?;
    }

    // Nor does the obvious thing to try start an empty engine.
    for (node, name) in brokers() {
        node.delete("pods", namespace, &name).await?;
    }
    consistently("no engine starting", Duration::from_secs(6), async || {
        let written = scene.client.try_put("order", "lost").await;
        ensure!(written.is_err(), "a write was acknowledged");
        Ok(())
    })
    .await?;
    scene.reaches(lost).await?;
    timeline.always("nothing was founded again", |change| {
        !change.is("Progressing=True/Bootstrapping")
    })
}
