//! The control plane on real processes and API servers: what it survives, and what it refuses.

mod bad_input;
mod bootstrap;
mod busy_server;
mod certificates;
mod failover;
mod http_port;
mod lost_state;
mod membership;
mod open_files;
mod replicas;
mod waiting;

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::lab::{
    Cluster, Group, Member, Operator, Output, PATIENCE, Result, Run, Test, eventually,
};

pub fn tests() -> Vec<Test> {
    let topics = [
        bad_input::tests(),
        bootstrap::tests(),
        busy_server::tests(),
        certificates::tests(),
        failover::tests(),
        http_port::tests(),
        lost_state::tests(),
        membership::tests(),
        open_files::tests(),
        replicas::tests(),
        waiting::tests(),
    ];
    topics.into_iter().flatten().collect()
}

const THREE: &[&str] = &["east", "north", "west"];
/// The operator's namespace, and that of the StretchClusters.
const OURS: &str = "stretchplane";
const DATA: &str = "default";
const HEAD: &str = "stretchplane-raft-head";
/// Long enough for several election timeouts to pass.
const A_WHILE: Duration = Duration::from_secs(4);

async fn status(operator: &Operator) -> Result<Value> {
    Ok(serde_json::from_str(&operator.get("/status").await?)?)
}

/// Waits until a field of `/status` has this value.
async fn status_becomes(operator: &Operator, field: &str, value: Value) -> Result {
    let what = format!("{field} to be {value} on {}", operator.replica);
    let check = async || {
        let status = status(operator).await?;
        ensure!(status[field] == value, "the status is {status}");
        Ok(())
    };
    operator.process().until(&what, check).await
}

/// Waits until `/status` has a notice that contains `text`.
async fn notices(operator: &Operator, text: &str) -> Result {
    let check = async || {
        let notices = status(operator).await?["notices"].to_string();
        ensure!(notices.contains(text), "the notices are {notices}");
        Ok(())
    };
    operator
        .process()
        .until(&format!("a notice of {text:?}"), check)
        .await
}

async fn raft(operator: &Operator, selector: &str) -> Result<f64> {
    operator.metrics().await?.raft(selector)
}

/// Waits until a raft metric is above `floor`.
async fn raft_exceeds(operator: &Operator, selector: &str, floor: f64) -> Result {
    let what = format!("{selector} to exceed {floor} on {}", operator.replica);
    let check = async || {
        ensure!(raft(operator, selector).await? > floor);
        Ok(())
    };
    operator.process().until(&what, check).await
}

/// Runs a command such as `leader transfer west` against this member's cluster.
async fn command(member: &Member, line: &str) -> Result<String> {
    member
        .cluster
        .stretchplane()
        .args(line.split(' '))
        .run()
        .await
}

/// Checks that a command ended with `code` and said `cause`.
fn refused(output: &Output, code: i32, cause: &str) -> Result {
    ensure!(
        output.code == Some(code) && output.stderr.contains(cause),
        "expected status {code} and {cause:?}, but got {output:?}"
    );
    Ok(())
}

/// Has `to` lead, asking through `via`.
async fn transfer(group: &Group, via: &Member, to: &Member) -> Result {
    command(via, &format!("leader transfer {}", to.name)).await?;
    ensure!(group.leader().await?.name == to.name);
    Ok(())
}

/// Authors, or changes, a StretchCluster that has a pool in `pools`. `version` tags its image.
async fn author(cluster: &Cluster, name: &str, pools: &[&str], version: u32) -> Result {
    let pool = |member| json!({"name": member, "member": member, "replicas": 1});
    let manifest = json!({
        "apiVersion": "stretchplane.dev/v1alpha1",
        "kind": "StretchCluster",
        "metadata": {"name": name, "namespace": DATA},
        "spec": {"engine": "etcd", "image": image(version), "pools": Vec::from_iter(pools.iter().map(pool))},
    });
    cluster.apply(&manifest.to_string()).await
}

fn image(version: u32) -> String {
    format!("localhost/etcd:v3.6.{version}")
}

/// Waits until this cluster's copy has that version, which shows that the group decided on it.
async fn mirrored(cluster: &Cluster, name: &str, version: u32) -> Result {
    let what = format!("version {version} of {name} in {}", cluster.name);
    eventually(&what, PATIENCE, async || {
        let copy = cluster.get("stretchclusters", DATA, name).await?;
        let found = copy["spec"]["image"].as_str().context("it has no image")?;
        ensure!(found == image(version), "it has {found}");
        Ok(())
    })
    .await
}
