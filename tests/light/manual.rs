//! `docs/stretchcluster.md` and `docs/argocd-health.lua` do what they say.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::lab::gitops::kstatus;
use crate::lab::{self, Lab, Result, Run, Test, manual};

const PAGE: &str = "stretchcluster.md";

pub fn tests() -> Vec<Test> {
    lab::tests![
        the_examples_apply_and_every_field_is_described,
        argo_and_flux_wait_for_the_newest_spec_and_fail_on_a_stall,
    ]
}

async fn the_examples_apply_and_every_field_is_described(lab: Lab) -> Result {
    let east = lab.cluster("east").await?;
    east.create_namespace("data").await?;
    // In order, so that each is also a change that the one before allows.
    for example in manual::examples(PAGE, "yaml")? {
        east.apply(&example).await?;
    }

    east.apply(&manual::example("etcd.md", "yaml", "clients:")?)
        .await?;

    let pages = ["everything-lost", "moving-in"].map(|it| format!("recovery/{it}.md"));
    for page in pages.iter().map(String::as_str).chain(["backup.md"]) {
        let mut create = east.tool("kubectl")?;
        create.args(["create", "--dry-run=server", "--filename=-"]);
        let example = manual::example(page, "yaml", "s3://")?;
        create
            .run_with(&example.replace("name: orders,", "name: another,"))
            .await?;
    }

    let unseen = east.get("stretchclusters", "data", "orders").await?;
    assert_eq!(kstatus(&unseen), "InProgress", "with no operator");
    let health = lab.argo_health(&[unseen]).await?;
    ensure!(health[0].starts_with("Progressing"), "{health:?}");

    let page = manual::page("reference.md")?;
    let name = "stretchclusters.stretchplane.dev";
    let crd = east.get("customresourcedefinitions", "", name).await?;
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    let spec = &root["spec"];
    for (path, parent) in [
        ("", spec),
        ("podTemplate.", &spec["properties"]["podTemplate"]),
        ("", &root["status"]),
    ] {
        let fields = parent["properties"].as_object().context("it has fields")?;
        for field in fields.keys() {
            let row = format!("| `{path}{field}` |");
            ensure!(page.contains(&row), "reference.md lacks {row}");
        }
    }
    Ok(())
}

async fn argo_and_flux_wait_for_the_newest_spec_and_fail_on_a_stall(lab: Lab) -> Result {
    let cases = [
        (
            "rolled out",
            copy(2, "new", "Ready=True/Converged Stalled=False/AsExpected"),
            "Healthy: about Converged",
            "Current",
        ),
        (
            "ready, but of the spec before",
            copy(1, "new", "Ready=True/Converged"),
            "Progressing: waiting for the operator to see this spec",
            "InProgress",
        ),
        (
            "stalled, but by the spec before",
            copy(1, "new", "Ready=False/InvalidSpec Stalled=True/InvalidSpec"),
            "Progressing: waiting for the operator to see this spec",
            "InProgress",
        ),
        (
            "rolling",
            copy(2, "old", "Ready=False/RollingUpdate"),
            "Progressing: about RollingUpdate",
            "InProgress",
        ),
        (
            "cut off",
            copy(2, "new", "Ready=Unknown/NoQuorum Stalled=Unknown/NoQuorum"),
            "Progressing: about NoQuorum",
            "InProgress",
        ),
        (
            "paused with a change waiting",
            copy(2, "old", "Ready=False/Paused"),
            "Suspended: about Paused",
            "InProgress",
        ),
        (
            "stalled",
            copy(2, "new", "Ready=False/BrokerDown Stalled=True/DataLost"),
            "Degraded: about DataLost",
            "Failed",
        ),
        (
            "ready on an old revision, which only Argo CD can see through",
            copy(2, "old", "Ready=True/Converged"),
            "Progressing: waiting for the rollout to end",
            "Current",
        ),
        (
            "without even the CRD's default status",
            json!({"metadata": {"generation": 1}}),
            "Progressing: waiting for the operator to see this spec",
            "Current",
        ),
    ];
    let copies = cases.each_ref().map(|(_, copy, ..)| copy.clone());
    for ((case, copy, argo, flux), health) in cases.iter().zip(lab.argo_health(&copies).await?) {
        assert_eq!((&*health, kstatus(copy)), (*argo, *flux), "{case}");
    }
    Ok(())
}

/// A copy in its second generation, which asks for the revision `new`.
fn copy(observed: i64, revision: &str, state: &str) -> Value {
    let conditions = state.split_whitespace().map(|term| {
        let parts: Vec<_> = term.split(['=', '/']).collect();
        let message = format!("about {}", parts[2]);
        json!({"type": parts[0], "status": parts[1], "reason": parts[2], "message": message})
    });
    json!({
        "metadata": {"generation": 2},
        "status": {
            "observedGeneration": observed,
            "currentRevision": revision,
            "updateRevision": "new",
            "conditions": Value::from_iter(conditions),
        },
    })
}
