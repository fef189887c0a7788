//! A broker's pod. It meets the restricted level of Pod Security unless the user says otherwise,
//! and nothing in it depends on the engine's membership.

use k8s_openapi::api::core::v1::EnvVar;
use serde_json::{Value, json};

use super::pool::{DATA_VOLUME, Pool};
use super::pool_labels;
use crate::api::{BrokerTemplate, PodTemplate, labels};
use crate::engine::{self, CONFIG_DIRECTORY, CREDENTIALS_DIRECTORY, GUARD_DIRECTORY, Workload};
use crate::names::ClusterKey;

pub const CONTAINER: &str = "broker";

pub fn template(pool: &Pool, template: &BrokerTemplate) -> Value {
    let workload = engine::of(pool.site.shape.engine).workload();
    let asked = &template.pod_template;

    let mut pod_labels = pool_labels(pool.spec);
    pod_labels[labels::TEMPLATE] = json!(pool.spec.template);
    for (key, value) in &asked.labels {
        if pod_labels.get(key).is_none() {
            pod_labels[key] = json!(value);
        }
    }
    let mut volumes = vec![
        json!({"name": "config", "configMap": {"name": pool.config_map_name(&pool.spec.template)}}),
        json!({"name": "credentials", "secret": {"secretName": pool.credentials_name()}}),
    ];
    volumes.extend((workload.scratch).map(|_| json!({"name": "scratch", "emptyDir": {}})));

    let apart = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{
        "weight": 100,
        "podAffinityTerm": {
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {labels::CLUSTER: pool.spec.cluster}},
        },
    }]}});
    let unprivileged = json!({
        "runAsNonRoot": true,
        "runAsUser": pool.user.map_or(workload.user, |user| user.id),
        "runAsGroup": pool.user.map_or(workload.user, |user| user.group),
        "fsGroup": pool.user.map_or(workload.user, |user| user.group),
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let mut pod = json!({
        "metadata": {"labels": pod_labels, "annotations": asked.annotations},
        "spec": {
            "containers": [container(pool, workload, template)],
            "volumes": volumes,
            "automountServiceAccountToken": false,
            // A Service named after the engine would set variables that the engine reads.
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": or(&asked.termination_grace_period_seconds, json!(workload.seconds_to_stop)),
            "securityContext": or(&asked.security_context, unprivileged),
            "affinity": or(&asked.affinity, apart),
            "nodeSelector": asked.node_selector,
            "tolerations": asked.tolerations,
            "topologySpreadConstraints": asked.topology_spread_constraints,
            "priorityClassName": asked.priority_class_name,
            "imagePullSecrets": asked.image_pull_secrets,
        },
    });
    // OpenShift gives the whole namespace one level.
    let context = &mut pod["spec"]["securityContext"];
    if pool.user.is_none() && context["seLinuxOptions"]["level"].is_null() {
        context["seLinuxOptions"]["level"] = json!(selinux_level(&pool.site.cluster));
    }
    for (field, name) in [
        ("serviceAccountName", &asked.service_account_name),
        ("runtimeClassName", &asked.runtime_class_name),
    ] {
        // Charts write an empty name for none, and the API server refuses one.
        if let Some(name) = name.as_ref().filter(|name| !name.is_empty()) {
            pod["spec"][field] = json!(name);
        }
    }
    pod
}

/// Under SELinux, a pod with no level gets one at random, and its volume is relabelled for it alone.
/// A broker and an agent must share theirs.
fn selinux_level(cluster: &ClusterKey) -> String {
    let hash = crc32fast::hash(cluster.to_string().as_bytes());
    format!("s0:c{},c{}", hash % 512, 512 + hash / 512 % 512)
}

/// The user's variables. A proxy among them is not used for the other brokers.
fn variables(pool: &Pool, asked: &PodTemplate) -> Vec<EnvVar> {
    const THEIRS: &str = "STRETCHPLANE_ASKED_";
    let mut variables = asked.env.clone().unwrap_or_default();
    let is_proxy = |it: &EnvVar| {
        ["http_proxy", "https_proxy", "all_proxy"].contains(&&*it.name.to_lowercase())
    };
    if !variables.iter().any(is_proxy) {
        return variables;
    }
    let mut exceptions = vec![pool.site.host("")];
    for variable in variables
        .iter_mut()
        .filter(|it| it.name.eq_ignore_ascii_case("no_proxy"))
    {
        variable.name.insert_str(0, THEIRS);
        exceptions.push(format!("$({})", variable.name));
    }
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| EnvVar {
        name: name.to_owned(),
        value: Some(exceptions.join(",")),
        value_from: None,
    }));
    variables
}

fn container(pool: &Pool, workload: &Workload, template: &BrokerTemplate) -> Value {
    let asked = &template.pod_template;
    let own = [
        ("POD_NAME", "metadata.name"),
        ("POD_IP", "status.podIP"),
        ("STRETCHPLANE_NAMESPACE", "metadata.namespace"),
    ];
    let from_field =
        |(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    // Ours come first, so that the user's can refer to them, and cannot be replaced.
    let added = (variables(pool, asked).into_iter())
        .filter(|variable| own.iter().all(|(name, _)| variable.name != *name));
    let env = (own.map(from_field).into_iter()).chain(added.map(|variable| json!(variable)));

    let guard = format!("{GUARD_DIRECTORY}/{}", pool.site.cluster.namespace);
    let mut mounts = vec![
        json!({"name": DATA_VOLUME, "mountPath": workload.volume}),
        json!({"name": "config", "mountPath": CONFIG_DIRECTORY, "readOnly": true}),
        json!({"name": "config", "mountPath": guard, "readOnly": true}),
        json!({"name": "credentials", "mountPath": CREDENTIALS_DIRECTORY, "readOnly": true}),
    ];
    mounts.extend((workload.scratch).map(|path| json!({"name": "scratch", "mountPath": path})));

    let ports = (workload.ports()).map(|(name, port)| json!({"name": name, "containerPort": port}));
    let confined = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    json!({
        "name": CONTAINER,
        "image": template.image,
        "imagePullPolicy": asked.image_pull_policy,
        "command": workload.command,
        "env": Value::from_iter(env),
        "ports": Value::from_iter(ports),
        "resources": engine::of(pool.site.shape.engine).resources(&template.resources),
        "readinessProbe": (workload.readiness)(),
        // The end of the log is how we learn that a volume was wiped.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": or(&asked.container_security_context, confined),
        "volumeMounts": mounts,
    })
}

fn or(asked: &Option<impl serde::Serialize>, default: Value) -> Value {
    asked.as_ref().map_or(default, |asked| json!(asked))
}
