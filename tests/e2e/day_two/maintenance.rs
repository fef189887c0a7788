//! The life of an engine in which no broker has to restart, and its end.

use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use super::{Scene, certificates, events};
use crate::lab::full::Node;
use crate::lab::{
    self, Lab, Metrics, PATIENCE, Result, Run, Test, consistently, eventually, manual,
};

/// The kinds that we write in a StretchCluster's namespace, or have Kubernetes write.
const KINDS: [&str; 11] = [
    "configmaps",
    "endpointslices",
    "events",
    "nodepools",
    "persistentvolumeclaims",
    "poddisruptionbudgets",
    "pods",
    "secrets",
    "services",
    "statefulsets",
    "stretchclusters",
];

pub fn tests() -> Vec<Test> {
    lab::tests![needs_no_restart_and_data_goes_only_when_asked]
}

async fn needs_no_restart_and_data_goes_only_when_asked(lab: Lab) -> Result {
    let world = lab.world().await?;
    let mut orders = world.etcd("orders");
    orders.spec["config"] = json!({
        "quota-backend-bytes": "4Mi",
        "grpc-keepalive-timeout": "25s",
        "auto-compaction-retention": "7d",
    });
    let mut scene = Scene::found(&world, orders).await?;
    let founders = scene.orders.containers().await?;

    nothing_is_written_at_rest(&scene).await?;
    volumes_grow(&mut scene).await?;
    certificates::are_renewed_with_no_outage(&scene).await?;
    assert_eq!(scene.orders.containers().await?, founders);

    the_runbook_clears_a_full_quota(&mut scene).await?;
    kept_volumes_bring_the_data_back(&scene).await?;
    scene.orders.spec["deletionPolicy"] = json!("Delete");
    scene.apply().await?;
    scene.orders.ready().await?;
    delete(&scene, |_| Vec::new()).await
}

async fn nothing_is_written_at_rest(scene: &Scene<'_>) -> Result {
    let nodes = &scene.world.nodes;
    // Kubernetes' own writes trail the founding. Ours, if we made any, would spoil every attempt.
    eventually("a spell with no write", PATIENCE * 2, async || {
        let mut before = Vec::new();
        for node in nodes {
            // The one write that is expected: it sets off a pass of each controller.
            before.push((writes(node).await? + 1.0, passes(node).await?));
            let (namespace, claim) = (&scene.world.namespace, claim(node));
            let poke = json!({"metadata": {"labels": {"poke": rand::random::<u32>().to_string()}}});
            (node.patch("persistentvolumeclaims", namespace, &claim, &poke)).await?;
        }
        // The brokers are probed twice in this time.
        tokio::time::sleep(Duration::from_secs(5)).await;
        for (node, (expected, earlier)) in nodes.iter().zip(before) {
            let more = writes(node).await? - expected;
            ensure!(more == 0.0, "{more} writes were made in {}", node.name);
            let passes = passes(node).await?;
            let all_ran = passes.iter().zip(earlier).all(|(now, then)| *now > then);
            ensure!(all_ran, "a controller did not run in {}", node.name);
        }
        Ok(())
    })
    .await
}

/// As the API server counts them, so a write that changes nothing counts too, and so does raft's.
async fn writes(node: &Node) -> Result<f64> {
    const COUNTER: &str = "apiserver_request_total";
    let page = node.text("/metrics").await?;
    let lines = page.lines().filter(|line| line.starts_with(COUNTER));
    let page: Metrics = Vec::from_iter(lines).join("\n").parse()?;
    let mut writes = 0.0;
    for kind in KINDS {
        for verb in ["POST", "PUT", "PATCH", "APPLY", "DELETE"] {
            let series = format!(r#"{COUNTER}{{resource="{kind}",verb="{verb}"}}"#);
            writes += page.value(&series).unwrap_or(0.0);
        }
    }
    Ok(writes)
}

async fn passes(node: &Node) -> Result<[f64; 2]> {
    let page = node.metrics().await?;
    let steady = "operator_controller_reconcile_steady_state_total";
    let of = |controller| page.value(&format!(r#"{steady}{{controller="{controller}"}}"#));
    Ok([of("projection")?, of("nodepool")?])
}

async fn volumes_grow(scene: &mut Scene<'_>) -> Result {
    let timeline = scene.world.timeline.from_now();
    scene.orders.spec["storage"] = json!({"size": "20Gi"});
    scene.apply().await?;
    scene.reaches("Ready=True").await?;
    for node in &scene.world.nodes {
        let (namespace, name) = (&scene.world.namespace, claim(node));
        let claim = node.get("persistentvolumeclaims", namespace, &name).await?;
        assert_eq!(claim["status"]["capacity"]["storage"], "20Gi", "{name}");
    }
    (timeline.passes_through("east", &["Progressing=True", "Ready=True"])).await
}

/// All of its history is within the retention, so nothing can be freed.
async fn the_runbook_clears_a_full_quota(scene: &mut Scene<'_>) -> Result {
    scene.client.fill_up().await?;
    (scene.reaches("Ready=False Degraded=True/EngineAlarm")).await?;
    scene.says("Degraded", "NOSPACE").await?;
    scene.says("Stalled", "refuses writes").await?;
    scene.says("Stalled", "its quota is 4 MiB").await?;
    let told = events(scene.world, scene.east, "Stalled", 1).await?;
    ensure!(told[0].contains("NOSPACE"), "{told:?}");
    let screen = scene
        .east
        .stretchplane()
        .arg("status")
        .attempt()
        .await?
        .stdout;
    ensure!(
        screen.contains("refusing writes") && !screen.contains(" down"),
        "{screen}"
    );
    replication_health_is(0.0, scene).await?;

    let remedy = manual::example("runbooks.md", "sh", "quota-backend-bytes")?;
    let namespace = &scene.world.namespace;
    let remedy = format!(r#"NAME=orders; app() {{ kubectl -n {namespace} "$@"; }}; {remedy}"#);
    scene.east.tool("sh")?.args(["-euc", &remedy]).run().await?;
    scene.orders.spec["config"]["quota-backend-bytes"] = json!("4Gi");
    scene.orders.ready().await?;
    scene.client.put("big", "small").await?;
    replication_health_is(1.0, scene).await
}

async fn replication_health_is(wanted: f64, scene: &Scene<'_>) -> Result {
    let series = format!(
        r#"operator_stretchcluster_replication_health{{stretchcluster_namespace="{}"}}"#,
        scene.world.namespace
    );
    eventually(&format!("{series} to be {wanted}"), PATIENCE, async || {
        for node in &scene.world.nodes {
            let health = node.metrics().await?.value(&series)?;
            ensure!(health == wanted, "it is {health} in {}", node.name);
        }
        Ok(())
    })
    .await
}

async fn kept_volumes_bring_the_data_back(scene: &Scene<'_>) -> Result {
    let before = scene.orders.ready().await?;
    let kept = |node: &Node| {
        let claim = format!("persistentvolumeclaims/{}", claim(node));
        vec![claim, "secrets/orders-shared".into()]
    };
    delete(scene, kept).await?;
    scene.apply().await?;
    assert_eq!(
        scene.orders.ready().await?["clusterId"],
        before["clusterId"]
    );
    scene.has_the_order_in("west").await
}

/// Deletes the one authored copy, and waits until each member holds only what is to be `kept`.
async fn delete(scene: &Scene<'_>, kept: impl Fn(&Node) -> Vec<String>) -> Result {
    let namespace = &scene.world.namespace;
    let delete = ["delete", "stretch/orders", "--timeout=2m", "-n", namespace];
    scene.east.kubectl(&delete).await?;
    let is_clear = async || {
        for node in &scene.world.nodes {
            let mut left = Vec::new();
            for kind in KINDS.into_iter().filter(|kind| *kind != "events") {
                let objects = node.list(kind, namespace, "").await?;
                let names = objects
                    .iter()
                    .flat_map(|it| it["metadata"]["name"].as_str());
                let ours = names.filter(|name| name.contains("orders"));
                left.extend(ours.map(|name| format!("{kind}/{name}")));
            }
            ensure!(left == kept(node), "{} holds {left:?}", node.name);
        }
        Ok(())
    };
    eventually("the teardown to end", PATIENCE, &is_clear).await?;
    consistently("nothing coming back", Duration::from_secs(1), &is_clear).await
}

fn claim(node: &Node) -> String {
    format!("data-orders-{}-0", node.name)
}
