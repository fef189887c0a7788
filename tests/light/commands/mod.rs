//! The commands that a person runs, against real API servers and operators.

mod broker;
mod bundle;
mod check;
mod history;
mod kubelet;
mod member;
mod plan;
mod status;
mod usage;
mod viewer;

use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};

use crate::lab::monitoring::render;
use crate::lab::{Cluster, Lab, Output, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    let topics = [
        broker::tests(),
        bundle::tests(),
        check::tests(),
        history::tests(),
        member::tests(),
        plan::tests(),
        status::tests(),
        usage::tests(),
        viewer::tests(),
    ];
    topics.into_iter().flatten().collect()
}

const THREE: &[&str] = &["east", "north", "west"];
const OURS: &str = "stretchplane";

async fn run(cluster: &Cluster, line: &str) -> Result<Output> {
    cluster.stretchplane().args(line.split(' ')).attempt().await
}

async fn run_as(cluster: &Cluster, user: &str, line: &str) -> Result<Output> {
    let mut command = cluster.stretchplane();
    command.env("KUBECONFIG", cluster.kubeconfig_of(user)?);
    command.args(line.split(' ')).attempt().await
}

/// Applies the chart's objects of these kinds.
async fn install(lab: &Lab, cluster: &Cluster, kinds: &[&str]) -> Result {
    let mut objects = render(lab, json!({})).await?;
    objects.retain(|object| kinds.iter().any(|kind| object["kind"] == *kind));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    cluster.apply(&list.to_string()).await
}

/// The binary, with a context for each of these clusters.
fn across<'a>(lab: &Lab, clusters: impl IntoIterator<Item = &'a Cluster>) -> Result<Command> {
    let files = std::env::join_paths(clusters.into_iter().map(Cluster::kubeconfig))?;
    let mut command = lab.stretchplane();
    command.env("KUBECONFIG", files);
    Ok(command)
}

/// Checks the exit status, and that each phrase was printed, however it was wrapped or padded.
fn says(output: &Output, code: i32, phrases: &[&str]) -> Result {
    let printed = format!("{}{}", output.stdout, output.stderr);
    let words = Vec::from_iter(printed.split_whitespace()).join(" ");
    for phrase in phrases {
        ensure!(words.contains(phrase), "{phrase:?} is not in:\n{printed}");
    }
    let found = output.code;
    ensure!(
        found == Some(code),
        "the status is {found:?} after:\n{printed}"
    );
    Ok(())
}

/// An etcd with one broker in each of `members`.
fn etcd(namespace: &str, name: &str, members: &[&str]) -> Value {
    let pool = |member| json!({"name": member, "member": member, "replicas": 1});
    json!({
        "apiVersion": "stretchplane.dev/v1alpha1",
        "kind": "StretchCluster",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "engine": "etcd",
            "image": "localhost/etcd:v3.6.11",
            "pools": Value::from_iter(members.iter().map(pool)),
        },
    })
}

/// Waits until the group has decided on a pool, and this cluster has rendered it.
async fn stateful_set(cluster: &Cluster, namespace: &str, name: &str) -> Result<Value> {
    let get = async || cluster.get("statefulsets", namespace, name).await;
    eventually(&format!("the StatefulSet {name}"), PATIENCE, get).await
}

/// Makes a StatefulSet's first pod as its controller would, but on the node `node`.
async fn create_pod(cluster: &Cluster, set: &Value) -> Result<Value> {
    let [namespace, name] = ["namespace", "name"].map(|it| set["metadata"][it].as_str());
    let (namespace, name) = (namespace.unwrap_or_default(), name.unwrap_or_default());
    let account = json!({"metadata": {"name": "default"}});
    cluster
        .create("serviceaccounts", namespace, &account)
        .await?;
    let mut pod = set["spec"]["template"].clone();
    pod["metadata"]["name"] = json!(format!("{name}-0"));
    pod["spec"]["nodeName"] = json!("node");
    if let Some(volumes) = pod["spec"]["volumes"].as_array_mut() {
        volumes.push(json!({"name": "data", "emptyDir": {}}));
    }
    cluster.create("pods", namespace, &pod).await
}
