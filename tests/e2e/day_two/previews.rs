//! What `plan -f` foresees is what an apply then does, as `history` tells it.

use anyhow::ensure;
use serde_json::{Value, json};

use super::Scene;
use crate::lab::monitoring::items;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![a_roll_a_scale_and_a_move_take_the_steps_that_were_foreseen]
}

async fn a_roll_a_scale_and_a_move_take_the_steps_that_were_foreseen(lab: Lab) -> Result {
    let world = lab.world().await?;
    let mut scene = Scene::found(&world, world.etcd("orders")).await?;

    scene.orders.spec["image"] = json!(world.images.next_etcd);
    assert_eq!(do_as_foreseen(&scene).await?, ["restarting"; 3]);

    scene.orders.spec["pools"][0]["replicas"] = json!(2);
    assert_eq!(do_as_foreseen(&scene).await?, ["adding", "promoting"]);

    scene.orders.spec["pools"][0]["replicas"] = json!(1);
    scene.orders.spec["pools"][1]["replicas"] = json!(2);
    let moved = do_as_foreseen(&scene).await?;
    assert_eq!(moved, ["adding", "promoting", "removing"]);

    let west = &world["west"];
    let ours = history(&scene, "Disruption").await?;
    ensure!(ours.is_empty(), "our own steps count as {ours:?}");
    west.delete("pods", &world.namespace, "orders-west-1")
        .await?;
    eventually("the history to tell of it", PATIENCE, async || {
        let told = history(&scene, "Disruption").await?;
        ensure!(
            told.iter().any(|it| it["broker"] == "orders-west-1"),
            "{told:?}"
        );
        Ok(())
    })
    .await
}

/// Returns the first word of each step.
async fn do_as_foreseen(scene: &Scene<'_>) -> Result<Vec<String>> {
    let manifest = scene.orders.manifest().to_string();
    let mut plan = scene.east.stretchplane();
    plan.args(["plan", "-f", "-", "-o", "json"]);
    let plan = serde_json::from_str::<Value>(&plan.run_with(&manifest).await?)?[0].take();
    ensure!(plan["blocker"].is_null(), "{plan}");
    let earlier = history(scene, "Step").await?.len();

    scene.apply().await?;
    scene.orders.ready().await?;
    let copy = scene.orders.copy(scene.east).await?;
    let taken = history(scene, "Step").await?.split_off(earlier);
    let told = |step: &Value| ["what", "why", "broker"].map(|field| step[field].clone());
    assert_eq!(
        Vec::from_iter(items(&plan["steps"]).map(told)),
        Vec::from_iter(taken.iter().map(told))
    );
    let tolerance = &condition(&copy, "FaultTolerant")["message"];
    assert_eq!(plan["faultTolerance"]["message"], *tolerance);
    let verbs = (taken.iter()).filter_map(|step| step["what"].as_str()?.split(' ').next());
    Ok(verbs.map(String::from).collect())
}

/// The entries of one kind, from a member that has no authored copy.
async fn history(scene: &Scene<'_>, kind: &str) -> Result<Vec<Value>> {
    let name = format!("{}/orders", scene.world.namespace);
    let mut history = scene.world["north"].stretchplane();
    history.args(["history", &name, "-o", "json"]);
    let history: Value = serde_json::from_str(&history.run().await?)?;
    let entries = items(&history["entries"]).filter(|entry| entry["kind"] == kind);
    Ok(entries.cloned().collect())
}
