//! The manual's NetworkPolicies, and the agent's port.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::Scene;
use crate::lab::monitoring::items;
use crate::lab::{Result, Run, documents, manual};

/// Each pod has one policy, which opens just the ports on which it listens.
pub async fn the_manuals_fit_the_real_pods(scene: &Scene<'_>) -> Result {
    let example = manual::example("networking.md", "yaml", "NetworkPolicy")?;
    let mut create = scene.east.tool("kubectl")?;
    create.args([
        "create",
        "--dry-run=server",
        "--validate=strict",
        "--filename=-",
    ]);
    create
        .run_with(&example.replace(
            "namespace: data",
            &format!("namespace: {}", scene.world.namespace),
        ))
        .await?;

    let (policies, mut used) = (documents(&example)?, BTreeSet::new());
    for node in &scene.world.nodes {
        for pod in node.list("pods", &scene.world.namespace, "").await? {
            let role = pod["metadata"]["labels"]["stretchplane.dev/agent"].as_str();
            let its = Vec::from_iter(
                policies
                    .iter()
                    .filter(|it| selects(&it["spec"]["podSelector"], &pod)),
            );
            ensure!(
                its.len() == 1,
                "{} has {} policies",
                pod["metadata"]["name"],
                its.len()
            );
            if role.is_some_and(|role| role != "archive") {
                continue;
            }
            used.insert(its[0]["metadata"]["name"].to_string());
            let rules = || items(&its[0]["spec"]["ingress"]);
            let opened = BTreeSet::from_iter(
                rules()
                    .flat_map(|rule| items(&rule["ports"]))
                    .filter_map(|it| it["port"].as_u64()),
            );
            assert_eq!(
                opened,
                node.listening_ports(&pod).await?,
                "{}",
                pod["metadata"]["name"]
            );
            if role.is_some() {
                let caller = &rules().next().context("it has no rule")?["from"][0];
                ensure!(selects(
                    &caller["podSelector"],
                    &node.active_operator().await?
                ));
                admits_only_the_operator(&pod).await?;
            }
        }
    }
    assert_eq!(used.len(), policies.len());
    Ok(())
}

fn selects(selector: &Value, pod: &Value) -> bool {
    let selector: Option<LabelSelector> = serde_json::from_value(selector.clone()).ok();
    let labels = serde_json::from_value(pod["metadata"]["labels"].clone()).unwrap_or_default();
    selector
        .and_then(|it| Selector::try_from(it).ok())
        .is_some_and(|it| it.matches(&labels))
}

/// A caller with no certificate gets no answer at all, not even a refusal of its token.
async fn admits_only_the_operator(agent: &Value) -> Result {
    let address = agent["status"]["podIP"]
        .as_str()
        .context("it has no address")?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .build()?;
    for scheme in ["http", "https"] {
        let answer = client
            .post(format!("{scheme}://{address}:8090/"))
            .send()
            .await;
        ensure!(answer.is_err(), "it says {answer:?}");
    }
    Ok(())
}
