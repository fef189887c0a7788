//! A real API server takes all that we render, under the restricted level of Pod Security.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{NAMESPACE, create, marked_pod, reaches, spec, until};
use crate::lab::{self, Group, Lab, Result, Test};

const ENGINES: [&str; 3] = ["etcd", "redpanda", "postgres"];
const EXPORTS: &str = "multicluster.x-k8s.io/v1alpha1/serviceexports";

pub fn tests() -> Vec<Test> {
    lab::tests![
        flat_and_mesh_objects_are_accepted_and_then_left_alone,
        multi_cluster_services_get_exports_that_their_crd_accepts,
        multi_cluster_services_stall_without_their_crd,
    ]
}

/// East is to have the pools, and west is a witness.
async fn restricted_group(lab: &Lab) -> Result<Group> {
    let group = lab.unstarted_group(&["east", "west"]).await?;
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    let namespace = json!({"metadata": {"name": NAMESPACE, "labels": labels}});
    for member in &group.members {
        member.cluster.create("namespaces", "", &namespace).await?;
    }
    let east = &group["east"].cluster;
    east.start_controller_manager().await?;

    let containers = json!([{"name": "a", "image": "a"}]);
    let lax = json!({"metadata": {"name": "lax"}, "spec": {"containers": containers}});
    let refusal = east.create("pods", NAMESPACE, &lax).await.err();
    ensure!(format!("{refusal:?}").contains("restricted"), "{refusal:?}");
    Ok(group)
}

async fn flat_and_mesh_objects_are_accepted_and_then_left_alone(lab: Lab) -> Result {
    let mut group = restricted_group(&lab).await?;
    group["east"].operator.log_writes();
    group.start().await?;
    let (east, west) = (&group["east"].cluster, &group["west"].cluster);

    let mut names = Vec::new();
    for engine in ENGINES {
        for (mode, tls) in [("Flat", true), ("Flat", false), ("Mesh", true)] {
            if engine == "postgres" && !tls {
                continue;
            }
            let mut spec = spec(engine, 1);
            spec["networking"] = json!({"mode": mode});
            spec["tls"] = json!({"enabled": tls, "extraNames": ["*.example.com", "2001:db8::1"]});
            if mode == "Mesh" {
                spec["resources"] = json!({"limits": {"cpu": "0.5", "memory": "2048Mi"}});
                spec["podTemplate"] = json!({
                    "annotations": {"sidecar.example.com/inject": ""},
                    "env": [{"name": "EMPTY", "value": ""}],
                    "tolerations": [{"operator": "Exists"}],
                    "nodeSelector": {},
                    "imagePullSecrets": [{"name": "registry"}],
                });
            }
            let name = format!("{engine}-{mode}-{tls}").to_lowercase();
            create(east, &name, &spec).await?;
            names.push(name);
        }
    }
    for name in &names {
        marked_pod(east, &format!("{name}-east-0")).await?;
        for cluster in [east, west] {
            reaches(cluster, name, "Stalled=False", "").await?;
            until(cluster, "services", name, |_| true).await?;
        }
    }

    // A new pod is marked only after a pass over all that the pool has.
    let rendered = ["StatefulSet", "ConfigMap", "Service", "PodDisruptionBudget"];
    let writes = || group["east"].operator.writes(&rendered);
    let before = writes();
    ensure!(!before.is_empty(), "the log shows no write");
    for name in &names {
        let pod = format!("{name}-east-0");
        east.delete("pods", NAMESPACE, &pod).await?;
        marked_pod(east, &pod).await?;
    }
    assert_eq!(writes(), before, "an unchanged object was written");

    let slices = include_str!("../../contracts/endpoint-slices.json");
    for slice in serde_json::from_str::<Vec<Value>>(slices)? {
        west.create("endpointslices", NAMESPACE, &slice).await?;
    }
    Ok(())
}

async fn multi_cluster_services_get_exports_that_their_crd_accepts(lab: Lab) -> Result {
    let crd = lab::outside_schema("crds/multicluster.x-k8s.io_serviceexports.yaml")?;
    let group = restricted_group(&lab).await?;
    for member in &group.members {
        member
            .cluster
            .install_crds(&std::fs::read_to_string(&crd)?)
            .await?;
    }
    group.start().await?;
    let (east, west) = (&group["east"].cluster, &group["west"].cluster);

    for engine in ENGINES {
        let mut spec = spec(engine, 1);
        spec["networking"] = json!({"mode": "MCS"});
        create(east, engine, &spec).await?;
        let broker = format!("{engine}-east-0");
        marked_pod(east, &broker).await?;
        for service in [engine, &broker] {
            until(east, EXPORTS, service, |_| true).await?;
        }
        let name = format!("{engine}.{NAMESPACE}.svc.clusterset.local");
        until(west, "services", engine, |it| {
            it["spec"]["externalName"] == name
        })
        .await?;
        reaches(west, engine, "Stalled=False", "").await?;
    }
    assert_eq!(
        west.list(EXPORTS, NAMESPACE, "").await?,
        Vec::<Value>::new()
    );

    // The Service changes type when a member gains its first pool, or loses its last.
    let alias = json!({"type": "ExternalName", "externalName": "example.com"});
    let local = json!({"type": "ClusterIP", "externalName": null, "ports": [{"port": 1}]});
    for (cluster, other, own) in [(east, alias, "ClusterIP"), (west, local, "ExternalName")] {
        let patch = json!({"spec": other});
        cluster.patch("services", NAMESPACE, "etcd", &patch).await?;
        until(cluster, "services", "etcd", |it| it["spec"]["type"] == own).await?;
    }
    Ok(())
}

async fn multi_cluster_services_stall_without_their_crd(lab: Lab) -> Result {
    let group = lab.group(&["east"]).await?;
    group.create_namespace(NAMESPACE).await?;
    let mut spec = spec("etcd", 1);
    spec["networking"] = json!({"mode": "MCS"});
    let east = &group["east"].cluster;
    create(east, "orders", &spec).await?;
    reaches(
        east,
        "orders",
        "Stalled=True/ObjectRejected",
        "ServiceExport",
    )
    .await?;
    Ok(())
}
