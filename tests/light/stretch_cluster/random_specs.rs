//! Any spec that the CRD admits is either refused by name, or works from end to end.
//!
//! `SEED=N` tries other specs than CI does.

use anyhow::{Context, ensure};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::{NAMESPACE, manifest, message};
use crate::lab::{self, Lab, Member, Result, Test, condition};

const SPECS: usize = 60;

pub fn tests() -> Vec<Test> {
    lab::tests![each_is_refused_by_name_or_rendered_and_then_left_alone]
}

/// Places in a spec, each with values that lie at the edge of what is allowed, or just beyond it.
fn oddities() -> Value {
    let deep = (0..50).fold(json!(1), |inner, _| json!({"a": [inner]}));
    let text = [
        "",
        " ",
        "a: b\n- c",
        "$(POD_NAME)",
        "\u{1}\u{2028}é🦀\"\\",
        "null",
        "0x10",
    ];
    json!({
        "image": ["etcd", "a/b:v3.5.16@sha256:00", "é:$(X)", "etcd:v3.3.1", "etcd:v99999999999999999999.1.1"],
        "networking/mode": ["Flat", "Mesh"],
        "tls/enabled": [false],
        "tls/extraNames": [["10.0.0.256"], ["*.a.b", "::1"], [":::"], ["a".repeat(64)], ["1"], ["A.b", "a.B"]],
        "storage/size": ["1", "0", "1e3", "1.5Gi", "100m", "9Ei", 1_000_000],
        "storage/storageClassName": ["", "a..b", "a.b"],
        "resources/limits": [{"cpu": "0.5"}, {"memory": 0}, {"cpu": "1n"}, {"wood": "1"}, {"example.com/gpu": "0.5"}],
        "resources/requests": [{"cpu": 1}, {"memory": "1e9"}, {"cpu": "1000m", "memory": "1024Mi"}],
        "config/snapshot-count": [1e4, "10000", -1, 0.945_270_695_553_922_3, u64::MAX, null],
        "config/log-level": ["Debug", "loud", true],
        "config/x": [deep, 1e308, -0.0, [], {}, {"": null}, text],
        "uncheckedConfig": [["x"], ["x", "x", "", "snapshot-count"]],
        "podTemplate/labels": [{"a": ""}, {"a/b/c": "d"}, {"a": "b c"}, {"stretchplane.dev/cluster": "other"}],
        "podTemplate/annotations": [{"a": text.join("")}, {"": "a"}, {"stretchplane.dev/files": "0"}],
        "podTemplate/env": [
            [{"name": "A", "value": text.join("")}], [{"name": ""}], [{"name": "A=B"}],
            [{"name": "A"}, {"name": "A", "value": "again"}], [{"name": "POD_NAME", "value": "other"}],
            [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            [{"name": "A", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}],
            [{"name": "A", "valueFrom": {}}],
        ],
        "podTemplate/nodeSelector": [{}, {"a": ""}, {"-": "a"}],
        "podTemplate/affinity": [{}, {"nodeAffinity": {}}, {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": []}}}],
        "podTemplate/tolerations": [[], [{}], [{"operator": "Exists"}], [{"key": "a", "effect": "Sometimes"}]],
        "podTemplate/topologySpreadConstraints": [
            [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
            [{"maxSkew": 0, "topologyKey": "", "whenUnsatisfiable": ""}],
        ],
        "podTemplate/priorityClassName": ["", "No Such"],
        "podTemplate/serviceAccountName": ["", "brokers"],
        "podTemplate/runtimeClassName": [""],
        "podTemplate/terminationGracePeriodSeconds": [1, 86_400],
        "podTemplate/imagePullSecrets": [[], [{"name": ""}], [{"name": "a"}, {"name": "a"}]],
        "podTemplate/securityContext": [{}, {"runAsUser": -1}, {"runAsUser": 0, "supplementalGroups": []}],
        "podTemplate/containerSecurityContext": [{}, {"capabilities": {}}, {"procMount": "Wide"}],
        "progressDeadlineSeconds": [i32::MAX],
        "disruptionBudget": [{}, {"enabled": false}],
    })
}

fn random_manifest(name: &str, rng: &mut SmallRng) -> Option<Value> {
    let mut manifest = manifest(name, &["east"]);
    if rng.random_ratio(1, 3) {
        manifest["spec"]["engine"] = json!("redpanda");
        manifest["spec"]["image"] = json!("redpanda:v25.1.3");
    }
    let oddities = oddities();
    let places = Vec::from_iter(oddities.as_object()?);
    for (place, values) in places.choose_multiple(rng, 3) {
        let field = (place.split('/')).fold(&mut manifest["spec"], |at, key| &mut at[key]);
        *field = values.as_array()?.choose(rng)?.clone();
    }
    Some(manifest)
}

async fn each_is_refused_by_name_or_rendered_and_then_left_alone(lab: Lab) -> Result {
    let seed = std::env::var("SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut group = lab.unstarted_group(&["east", "west"]).await?;
    group["east"].operator.log_writes();
    group.start().await?;
    group.create_namespace(NAMESPACE).await?;
    let (east, witness) = (&group["east"], &group["west"]);
    east.cluster.start_controller_manager().await?;

    let mut admitted = Vec::new();
    for name in (0..SPECS).map(|number| format!("odd-{number}")) {
        let manifest = random_manifest(&name, &mut rng).context("the table is malformed")?;
        match (east.cluster.create("stretchclusters", NAMESPACE, &manifest)).await {
            Ok(stored) => admitted.push((name, stored["spec"].clone())),
            Err(error) => ensure!(format!("{error:#}").contains("is invalid"), "{error:#}"),
        }
    }
    let mut accepted = Vec::new();
    for (name, spec) in &admitted {
        let outcome = is_accepted(east, witness, name, spec).await;
        if outcome.with_context(|| format!("seed {seed}, {name}: {spec}"))? {
            accepted.push(name);
        }
    }
    let counts = [accepted.len(), admitted.len() - accepted.len()];
    ensure!(
        counts.iter().all(|it| *it >= 5),
        "too one-sided: {counts:?}"
    );

    // Mending these takes a pass of each controller over all that a StretchCluster has.
    let rendered = ["StatefulSet", "ConfigMap", "Secret", "PodDisruptionBudget"];
    let before = east.operator.writes(&rendered);
    ensure!(before.len() > accepted.len(), "the log lacks writes");
    for name in accepted {
        let pod = format!("{name}-east-0");
        east.cluster.delete("services", NAMESPACE, name).await?;
        east.cluster.delete("pods", NAMESPACE, &pod).await?;
        east.has("services", name, |_| true).await?;
        east.has("pods", &pod, is_marked).await?;
    }
    let since = east.operator.writes(&rendered).split_off(before.len());
    ensure!(since.is_empty(), "seed {seed} wrote at rest: {since:?}");
    Ok(())
}

fn is_marked(pod: &Value) -> bool {
    pod["metadata"]["labels"]["stretchplane.dev/serving"].is_string()
}

/// Fails unless it is refused with nothing made, or its pod is made and its spec is read back.
async fn is_accepted(east: &Member, witness: &Member, name: &str, spec: &Value) -> Result<bool> {
    let is_decided = |copy: &Value| {
        condition(copy, "Stalled")["status"] == "True"
            || message(copy, "Progressing").contains(&format!("{name}-east-0"))
    };
    let copy = east.has("stretchclusters", name, is_decided).await?;
    let stalled = condition(&copy, "Stalled");
    if stalled["status"] == "True" {
        let is_refusal = ["InvalidSpec", "UnsupportedVersion"].map(|it| stalled["reason"] == it);
        ensure!(is_refusal.contains(&true), "it was accepted, and {stalled}");
        ensure!(east.children(name).await?.is_empty(), "{stalled}");
        return Ok(false);
    }
    east.has("pods", &format!("{name}-east-0"), is_marked)
        .await?;
    // The witness knows the spec from the log alone.
    (witness.has("stretchclusters", name, |it| it["spec"] == *spec)).await?;
    witness.shows(name, "SpecSynced=True Stalled=False").await?;
    Ok(true)
}
