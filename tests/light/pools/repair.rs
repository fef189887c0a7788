//! Volumes, certificates and templates, as one member keeps them.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use super::{NAMESPACE, create, edit, files_mark, marked_pod, reaches, spec, until};
use crate::lab::{self, Cluster, Group, Lab, PATIENCE, Result, Test, eventually};

const POD: &str = "orders-east-0";

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_claim_that_cannot_grow_holds_up_restarts_until_it_can,
        a_certificate_near_its_end_is_renewed_in_the_same_pod,
    ]
}

async fn one_broker(lab: &Lab) -> Result<Group> {
    let group = lab.group(&["east"]).await?;
    group.create_namespace(NAMESPACE).await?;
    let east = &group["east"].cluster;
    east.start_controller_manager().await?;
    let mut spec = spec("etcd", 1);
    spec["storage"] = json!({"size": "1Gi", "storageClassName": "disk"});
    create(east, "orders", &spec).await?;
    Ok(group)
}

async fn a_claim_that_cannot_grow_holds_up_restarts_until_it_can(lab: Lab) -> Result {
    let (claims, claim) = ("persistentvolumeclaims", format!("data-{POD}"));
    let group = one_broker(&lab).await?;
    let east = &group["east"].cluster;
    let first = marked_pod(east, POD).await?;
    let class = json!({"metadata": {"name": "disk"}, "provisioner": "example.com/disk"});
    east.create("storageclasses", "", &class).await?;
    let provision = async |size: &str| {
        let bound = json!({"status": {"phase": "Bound", "capacity": {"storage": size}}});
        east.patch(claims, NAMESPACE, &format!("{claim}/status"), &bound)
            .await
    };
    let bound = provision("1Gi").await?;
    ensure!(bound["metadata"]["ownerReferences"].is_null(), "{bound}");

    edit(east, "orders", json!({"storage": {"size": "2Gi"}})).await?;
    reaches(east, "orders", "Stalled=True/ObjectRejected", &claim).await?;
    edit(east, "orders", json!({"image": "etcd:next"})).await?;
    until(east, "nodepools", "orders-east", |pool| {
        pool["status"]["step"]["outcome"]["waiting"]
            .to_string()
            .contains(&claim)
    })
    .await?;
    assert_eq!(
        marked_pod(east, POD).await?["metadata"]["uid"],
        first["metadata"]["uid"]
    );

    let allow = json!({"allowVolumeExpansion": true});
    east.patch("storageclasses", "", "disk", &allow).await?;
    until(east, claims, &claim, |it| {
        it["spec"]["resources"]["requests"]["storage"] == "2Gi"
    })
    .await?;
    until(east, "pods", POD, |pod| {
        pod["spec"]["containers"][0]["image"] == "etcd:next"
    })
    .await?;
    for (growing, size) in [(1, "1Gi"), (0, "2Gi")] {
        provision(size).await?;
        until(east, "nodepools", "orders-east", |it| {
            it["status"]["growingVolumes"] == growing
        })
        .await?;
    }
    eventually("the old template's ConfigMap to go", PATIENCE, async || {
        let maps = east
            .list("configmaps", NAMESPACE, "stretchplane.dev/pool")
            .await?;
        ensure!(maps.len() == 1, "there are {}", maps.len());
        Ok(())
    })
    .await
}

async fn a_certificate_near_its_end_is_renewed_in_the_same_pod(lab: Lab) -> Result {
    const SECRET: &str = "orders-east-credentials";
    let group = one_broker(&lab).await?;
    let east = &group["east"].cluster;
    let mut pod = marked_pod(east, POD).await?;

    let secrets: Value = serde_json::from_str(&held(east, "orders-shared", "secrets.json").await?)?;
    let text = |field: &str| {
        secrets["authorities"]["peers"][field]
            .as_str()
            .unwrap_or_default()
    };
    let authority = Issuer::from_ca_cert_pem(text("certificate"), KeyPair::from_pem(text("key"))?)?;
    for (days_left, is_kept) in [(130, true), (110, false)] {
        let mut params = CertificateParams::new([format!("{POD}.{NAMESPACE}.svc")])?;
        (params.distinguished_name).push(DnType::CommonName, "orders-east");
        params.not_after = OffsetDateTime::now_utc() + Duration::days(days_left);
        params.not_before = params.not_after - Duration::days(365);
        let key = KeyPair::generate()?;
        let aged = params.signed_by(&key, &authority)?.pem();
        let patch = json!({"stringData": {"peer.crt": aged, "peer.key": key.serialize_pem()}});
        east.patch("secrets", NAMESPACE, SECRET, &patch).await?;

        let nudged = until(east, "pods", POD, |now| files_mark(now) != files_mark(&pod)).await?;
        assert_eq!(nudged["metadata"]["uid"], pod["metadata"]["uid"]);
        assert_eq!(
            held(east, SECRET, "peer.crt").await? == aged,
            is_kept,
            "{days_left} days"
        );
        pod = nudged;
    }
    Ok(())
}

pub async fn held(cluster: &Cluster, secret: &str, key: &str) -> Result<String> {
    let secret: Secret =
        serde_json::from_value(until(cluster, "secrets", secret, |_| true).await?)?;
    let bytes = secret.data.and_then(|mut data| data.remove(key));
    Ok(String::from_utf8(
        bytes.with_context(|| format!("no {key}"))?.0,
    )?)
}
