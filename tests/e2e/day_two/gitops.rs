//! The manual's example, as a pipeline ships it. `kubectl wait`, Flux and Argo CD agree on when a
//! change is over, and none says so early.

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::events;
use crate::lab::full::{Change, Stretch, Timeline, World};
use crate::lab::gitops::kstatus;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, condition, eventually, manual};

const PAGE: &str = "stretchcluster.md";

pub fn tests() -> Vec<Test> {
    lab::tests![no_tool_calls_a_change_done_before_the_last_broker_has_rolled]
}

async fn no_tool_calls_a_change_done_before_the_last_broker_has_rolled(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (east, west) = (&world["east"], &world["west"]);
    let mut orders = world.etcd("orders");
    let example = manual::example(PAGE, "yaml", "kind: StretchCluster")?;
    orders.spec = lab::documents(&example)?[0]["spec"].take();
    orders.spec["image"] = json!(world.images.etcd);

    world.uninstall(east).await?;
    let creation = world.timeline.from_now();
    orders.apply(east).await?;
    let early = wait(&world, "1s").await.err();
    let early = early.context("kubectl wait passed with no operator")?;
    ensure!(early.to_string().contains("timed out"), "{early}");
    let (_, founded) = tokio::try_join!(world.ensure_installed(), shipped(&world, &orders))?;
    judge(&lab, &creation, 1, founded).await?;

    // A second author takes its mirror over, and holds the change up until it has it too.
    orders.apply(west).await?;
    eventually("west's mirror to be taken over", PATIENCE, async || {
        ensure!(orders.copy(west).await?["metadata"]["finalizers"].is_array());
        Ok(())
    })
    .await?;
    take_a_snapshot(&world, &orders).await?;
    let change = world.timeline.from_now();
    orders.spec["image"] = json!(world.images.next_etcd);
    orders.apply(east).await?;
    let drifted = "Ready=False/DriftDetected SpecSynced=False Progressing=False";
    orders.reaches(east, drifted).await?;
    for node in &world.nodes {
        let drift = events(&world, node, "DriftDetected", 1).await?;
        ensure!(drift[0].contains("east differs in spec.image"), "{drift:?}");
    }
    orders.apply(west).await?;
    judge(&lab, &change, 2, shipped(&world, &orders).await?).await?;

    let restarts = ["east", "north", "west"].map(|pool| format!("restarting orders-{pool}-0"));
    for node in &world.nodes {
        assert_eq!(events(&world, node, "SpecAccepted", 2).await?.len(), 2);
        let mut finished = events(&world, node, "StepFinished", 3).await?;
        finished.sort();
        assert_eq!(finished, restarts, "in {}", node.name);
        let mut started = events(&world, node, "StepStarted", 3).await?;
        started.sort();
        assert_eq!(started.len(), 3);
        for (note, restart) in started.iter().zip(&restarts) {
            let with_cause = format!("{restart}: the spec changes its image from");
            ensure!(note.starts_with(&with_cause), "{note}");
        }
    }
    Ok(())
}

async fn wait(world: &World, timeout: &str) -> Result<String> {
    let mut wait = world["east"].tool("kubectl")?;
    wait.args(["wait", "stretch/orders", "--for=condition=Ready"]);
    wait.args(["--namespace", &world.namespace, "--timeout", timeout]);
    wait.run().await
}

/// Runs `kubectl wait` while watching the pods. Returns the last moment at which one of them was
/// known not to be ready on the spec's image.
async fn shipped(world: &World, orders: &Stretch<'_>) -> Result<Timestamp> {
    let is_done = |pod: &Value| {
        pod["spec"]["containers"][0]["image"] == orders.spec["image"]
            && condition(pod, "Ready")["status"] == "True"
    };
    let watch = async {
        let mut unfinished = None;
        for node in &world.nodes {
            loop {
                let asked = Timestamp::now();
                if orders.pods(node).await?.iter().any(is_done) {
                    break;
                }
                unfinished = Some(asked);
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        unfinished.context("there was nothing to wait for")
    };
    let waited = async { wait(world, "4m").await.map(|_| Timestamp::now()) };
    let (unfinished, waited) = tokio::try_join!(watch, waited)?;
    ensure!(waited > unfinished, "kubectl wait returned early");
    orders.ready().await?;
    Ok(unfinished)
}

/// Shows Flux and Argo CD every state that any copy had in one generation.
async fn judge(lab: &Lab, timeline: &Timeline, generation: i64, unfinished: Timestamp) -> Result {
    let states = ["Progressing=True", "Ready=True"];
    timeline.passes_through("east", &states).await?;
    let mut changes = timeline.changes();
    changes.retain(|change| change.generation == Some(generation));
    let copy =
        |change: &Change| json!({"metadata": {"generation": generation}, "status": change.status});
    let copies: Vec<_> = changes.iter().map(copy).collect();
    let healths = lab.argo_health(&copies).await?;

    let mut was_healthy = false;
    for ((change, copy), argo) in changes.iter().zip(&copies).zip(healths) {
        let ready = condition(copy, "Ready");
        let for_kubectl = ready["status"] == "True" && ready["observedGeneration"] == generation;
        let expected = match for_kubectl {
            true => ("Healthy", "Current"),
            false => ("Progressing", "InProgress"),
        };
        let argo = argo.split(':').next().unwrap_or_default();
        assert_eq!((argo, kstatus(copy)), expected, "{}", json!(change));
        ensure!(
            !for_kubectl || change.time > unfinished,
            "a broker was not ready at {unfinished}: {}",
            json!(change)
        );
        was_healthy |= for_kubectl;
    }
    ensure!(was_healthy, "generation {generation} was never healthy");
    Ok(())
}

async fn take_a_snapshot(world: &World, orders: &Stretch<'_>) -> Result {
    let client = orders.client(&world["north"]).await?;
    client.put("order", "in the snapshot").await?;
    let commands = manual::example(PAGE, "sh", "snapshot save")?;
    client.shell(&commands).await?;
    let snapshot = std::fs::read(client.files.join("orders.db"))?;
    ensure!(String::from_utf8_lossy(&snapshot).contains("in the snapshot"));
    Ok(())
}
