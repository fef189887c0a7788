//! What the API server refuses through the CRD alone, with no operator running.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{MEMBERS, NAMESPACE, manifest, with};
use crate::lab::{self, Cluster, Lab, Result, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_bad_manifest_is_refused_with_its_cause,
        what_brokers_depend_on_cannot_be_changed,
        absent_zero_and_empty_stay_distinct_in_status,
    ]
}

fn pool(name: &str, member: &str, replicas: i32) -> Value {
    json!({"name": name, "member": member, "replicas": replicas})
}

async fn a_bad_manifest_is_refused_with_its_cause(lab: Lab) -> Result {
    let cluster = lab.cluster("east").await?;
    cluster.create_namespace(NAMESPACE).await?;
    refuses_bad_manifests(&cluster).await
}

pub async fn refuses_bad_manifests(cluster: &Cluster) -> Result {
    let named = |name: &str| manifest(name, &MEMBERS);
    let spec = |field, value| with(named("orders"), field, value);
    let pools = |pools| spec("pools", pools);

    for (manifest, cause) in [
        (named("1st"), "start it with a letter"),
        (named("orders.eu"), "only lower-case letters"),
        (
            named(&"a".repeat(47)),
            "together they may have 51 characters",
        ),
        (spec("engine", json!("kafka")), "supported values"),
        (
            spec("clients", json!([{"name": "a"}, {"name": "a"}])),
            "each client needs a name of its own",
        ),
        (spec("clients", json!([{"name": "root"}])), "reserved names"),
        (
            spec("clients", json!([{"name": "Billing"}])),
            "spec.clients[0].name",
        ),
        (
            spec(
                "clients",
                json!([{"name": "a", "grants": [{"prefix": "", "access": "Read"}]}]),
            ),
            "grants[0].prefix",
        ),
        (
            with(
                spec("clients", json!([{"name": "a"}])),
                "tls",
                json!({"enabled": false}),
            ),
            "need TLS",
        ),
        (
            spec("preferredLeaders", json!(["east", "east"])),
            "name each member once",
        ),
        (
            spec("externalService", json!({"type": "ClusterIP"})),
            "supported values",
        ),
        (spec("image", json!("")), "spec.image"),
        (spec("image", json!("etcd :v3")), "spec.image"),
        (pools(json!([])), "at least 1 items"),
        (
            pools(json!([pool("a", "east", 0)])),
            "at least one pool needs a broker",
        ),
        (
            pools(json!([pool("a", "east", -1)])),
            "spec.pools[0].replicas",
        ),
        (
            pools(json!([pool("a", "east", 1), pool("a", "west", 1)])),
            "a name of its own",
        ),
        (
            pools(json!([pool("a", "east", 40), pool("b", "west", 40)])),
            "64 brokers at most",
        ),
        (pools(json!([pool("A_1", "east", 1)])), "spec.pools[0].name"),
        (pools(json!([pool("a", "East", 1)])), "spec.pools[0].member"),
        (
            spec("networking", json!({"mode": "flat"})),
            "supported values",
        ),
        (
            spec("storage", json!({"size": "10GB"})),
            "spec.storage.size",
        ),
        (spec("storage", json!({"size": "0Gi"})), "above zero"),
        (spec("storage", json!({"size": 0})), "above zero"),
        (
            spec("podTemplate", json!({"labels": {"a".repeat(64): "a"}})),
            "a key must be a name",
        ),
        (
            spec("podTemplate", json!({"serviceAccountName": "Two Words"})),
            "serviceAccountName",
        ),
        (
            spec("storage", json!({"storageClassName": "Fast Disk"})),
            "storageClassName",
        ),
        (
            spec("resources", json!({"limits": {"cpu": "lots"}})),
            "spec.resources.limits.cpu",
        ),
        (
            spec("resources", json!({"limits": {"cpu": -0.5}})),
            "spec.resources.limits.cpu",
        ),
        (
            spec("tls", json!({"extraNames": ["two words"]})),
            "spec.tls.extraNames[0]",
        ),
        (
            spec("progressDeadlineSeconds", json!(0)),
            "progressDeadlineSeconds",
        ),
        (
            spec("podTemplate", json!({"labels": {"two words": "a"}})),
            "a key must be a name",
        ),
        (
            spec("podTemplate", json!({"labels": {"a": "two words"}})),
            "spec.podTemplate.labels.a",
        ),
        (
            spec(
                "podTemplate",
                json!({"labels": {"stretchplane.dev/pool": "a"}}),
            ),
            "set by the operator",
        ),
    ] {
        let refusal = cluster
            .create("stretchclusters", NAMESPACE, &manifest)
            .await
            .err();
        let refusal = format!(
            "{:#}",
            refusal.with_context(|| format!("accepted: {manifest}"))?
        );
        ensure!(refusal.contains(cause), "{cause:?} is not in {refusal}");
    }

    let mut as_people_write = named(&"a".repeat(46));
    as_people_write["spec"]["resources"] =
        json!({"requests": {"cpu": "500m"}, "limits": {"cpu": 1}});
    as_people_write["spec"]["resources"]["requests"]["memory"] = json!(1_000_000_000.5);
    as_people_write["spec"]["pools"][0]["resources"] = json!({"limits": {"cpu": 1.5}});
    as_people_write["spec"]["config"] =
        json!({"snapshot-count": 5000, "enable-pprof": true, "log-level": "warn"});
    as_people_write["spec"]["tls"] =
        json!({"extraNames": ["*.example.com", "10.0.0.1", "fd00::1"]});
    as_people_write["spec"]["podTemplate"] = json!({"labels": {"example.com/team": "data"}});
    let mut with_an_empty_line = as_people_write.clone();
    with_an_empty_line["spec"]["storage"] = Value::Null;
    let stored = cluster
        .create("stretchclusters", NAMESPACE, &with_an_empty_line)
        .await?;
    assert_eq!(
        stored["spec"], as_people_write["spec"],
        "nothing is defaulted or dropped"
    );
    Ok(())
}

async fn what_brokers_depend_on_cannot_be_changed(lab: Lab) -> Result {
    let cluster = lab.cluster("east").await?;
    cluster.create_namespace(NAMESPACE).await?;
    cluster
        .create("stretchclusters", NAMESPACE, &manifest("orders", &MEMBERS))
        .await?;
    let change = async |spec| {
        cluster
            .patch(
                "stretchclusters",
                NAMESPACE,
                "orders",
                &json!({"spec": spec}),
            )
            .await
    };

    for (spec, field) in [
        (json!({"engine": "redpanda"}), "engine"),
        (json!({"networking": {"mode": "Mesh"}}), "networking.mode"),
        (json!({"tls": {"enabled": false}}), "tls.enabled"),
    ] {
        let refusal = format!("{:#}", change(spec).await.err().context(field)?);
        ensure!(
            refusal.contains(&format!("{field} cannot be changed")),
            "{refusal}"
        );
    }
    // Spelling a default out changes nothing.
    change(json!({"networking": {"mode": "Flat"}, "tls": {"enabled": true}})).await?;
    Ok(())
}

async fn absent_zero_and_empty_stay_distinct_in_status(lab: Lab) -> Result {
    let cluster = lab.cluster("east").await?;
    cluster.create_namespace(NAMESPACE).await?;
    let created = cluster
        .create("stretchclusters", NAMESPACE, &manifest("orders", &MEMBERS))
        .await?;
    assert_eq!(created["status"], json!({"observedGeneration": -1}));

    let status = json!({
        "observedGeneration": 0,
        "readyReplicas": 0,
        "members": [],
        "brokers": [{"name": "orders-east-0", "member": "east", "isHealthy": false}],
    });
    cluster
        .patch(
            "stretchclusters",
            NAMESPACE,
            "orders/status",
            &json!({"status": status}),
        )
        .await?;
    assert_eq!(
        cluster.get("stretchclusters", NAMESPACE, "orders").await?["status"],
        status
    );
    Ok(())
}
