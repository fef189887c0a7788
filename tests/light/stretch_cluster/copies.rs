//! Mirrors, and whose spec wins.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{MEMBERS, MIRROR, NAMESPACE, group, is_mirror, manifest, message, with};
use crate::lab::{self, Lab, Result, Run, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_change_to_several_copies_takes_effect_after_the_last,
        server_side_apply_takes_a_mirror_over_for_good,
        what_a_manifest_lacks_does_not_outlive_the_mirror,
        a_left_over_deletion_policy_counts_for_nothing,
        mirrors_follow_the_authors_labels_but_for_a_gitops_tools,
        a_copy_that_vanishes_is_mirrored_and_nothing_is_torn_down,
    ]
}

fn of_version(version: &str) -> Value {
    with(
        manifest("orders", &MEMBERS),
        "image",
        json!(format!("etcd:{version}")),
    )
}

fn image_of(stateful_set: &Value) -> &Value {
    &stateful_set["spec"]["template"]["spec"]["containers"][0]["image"]
}

async fn a_change_to_several_copies_takes_effect_after_the_last(lab: Lab) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let [east, west, north] = MEMBERS.map(|name| &group[name]);
    let (old, new) = (of_version("v3.6.11"), of_version("v3.6.12"));
    east.author(&old).await?;
    ensure!(is_mirror(&west.shows("orders", "SpecSynced=True").await?));
    west.author(&old).await?;
    west.has("stretchclusters", "orders", |copy| !is_mirror(copy))
        .await?;

    east.author(&new).await?;
    let copy = east
        .shows("orders", "Ready=False/DriftDetected SpecSynced=False")
        .await?;
    assert_eq!(
        message(&copy, "SpecSynced"),
        "from the accepted spec, east differs in spec.image"
    );
    let mirror = north
        .shows("orders", "SpecSynced=False/DriftDetected")
        .await?;
    assert_eq!(mirror["spec"], old["spec"]);
    assert_eq!(image_of(&east.runs("orders").await?), "etcd:v3.6.11");
    let drift =
        |member: &str| format!(r#"operator_stretchcluster_spec_drift{{member="{member}"}}"#);
    let page = north.operator.metrics().await?;
    assert_eq!(
        (page.value(&drift("east"))?, page.value(&drift("west"))?),
        (1.0, 0.0)
    );

    west.author(&new).await?;
    let mirror = north.shows("orders", "SpecSynced=True/Synced").await?;
    assert_eq!(mirror["spec"], new["spec"]);
    north
        .has("statefulsets", "orders-north", |set| {
            image_of(set) == "etcd:v3.6.12"
        })
        .await?;

    let events = north.events(3).await?;
    let reasons = Vec::from_iter(events.iter().filter_map(|event| event["reason"].as_str()));
    assert_eq!(reasons, ["SpecAccepted", "DriftDetected", "SpecAccepted"]);
    Ok(())
}

async fn server_side_apply_takes_a_mirror_over_for_good(lab: Lab) -> Result {
    let group = group(&lab, &["east", "west"]).await?;
    let [east, west] = ["east", "west"].map(|name| &group[name]);
    let plain = manifest("orders", &["east"]);
    let tuned = with(plain.clone(), "config", json!({"snapshot-count": 5000}));
    let sync = async |manifest: &Value| {
        let mut kubectl = west.cluster.tool("kubectl")?;
        kubectl.args(["apply", "--server-side", "--field-manager=gitops", "-f-"]);
        kubectl.run_with(&manifest.to_string()).await
    };

    east.author(&tuned).await?;
    west.shows("orders", "SpecSynced=True").await?;
    sync(&tuned).await?;
    west.has("stretchclusters", "orders", |copy| !is_mirror(copy))
        .await?;

    // A field that we still shared with the tool would stay.
    sync(&plain).await?;
    assert_eq!(
        west.shows("orders", "SpecSynced=False").await?["spec"],
        plain["spec"]
    );
    east.author(&plain).await?;
    west.shows("orders", "SpecSynced=True").await?;
    Ok(())
}

async fn what_a_manifest_lacks_does_not_outlive_the_mirror(lab: Lab) -> Result {
    let group = group(&lab, &["east", "west"]).await?;
    let [east, west] = ["east", "west"].map(|name| &group[name]);
    for (name, flags) in [
        ("by-client", &[][..]),
        ("by-server", &["--server-side", "--force-conflicts"]),
    ] {
        let plain = with(manifest(name, &["east"]), "config", json!({"max-wals": 7}));
        let mut full = with(
            manifest(name, &["east", "west"]),
            "deletionPolicy",
            json!("Delete"),
        );
        full["spec"]["config"] = json!({"max-wals": 7, "snapshot-count": 5000});
        full["spec"]["pools"][0]["resources"] = json!({"requests": {"cpu": "1"}});
        east.author(&full).await?;
        west.shows(name, "SpecSynced=True").await?;

        let mut kubectl = west.cluster.tool("kubectl")?;
        kubectl.args(["apply", "-f-"]).args(flags);
        kubectl.run_with(&plain.to_string()).await?;
        let copy = west.shows(name, "SpecSynced=False/DriftDetected").await?;
        assert_eq!(copy["spec"], plain["spec"], "{name}");
        east.author(&plain).await?;
        west.shows(name, "SpecSynced=True").await?;
    }
    Ok(())
}

/// As 0.1.0 has left a copy: the field is there, no manager owns it, and the manifest lacks it.
async fn a_left_over_deletion_policy_counts_for_nothing(lab: Lab) -> Result {
    let group = group(&lab, &["east", "west"]).await?;
    let [east, west] = ["east", "west"].map(|name| &group[name]);
    let plain = manifest("orders", &["east"]);
    east.author(&with(plain.clone(), "deletionPolicy", json!("Delete")))
        .await?;
    let has_it = |copy: &Value| copy["spec"]["deletionPolicy"] == "Delete";
    west.has("stretchclusters", "orders", has_it).await?;

    let owner = json!({
        "manager": "kubectl-client-side-apply", "operation": "Update", "fieldsType": "FieldsV1",
        "apiVersion": plain["apiVersion"], "fieldsV1": {"f:spec": {"f:image": {}}},
    });
    let annotations =
        json!({"kubectl.kubernetes.io/last-applied-configuration": plain.to_string()});
    let patch = json!({"metadata": {"annotations": annotations, "managedFields": [owner]}});
    let copy = east
        .cluster
        .patch("stretchclusters", NAMESPACE, "orders", &patch)
        .await?;
    ensure!(has_it(&copy));
    west.has("stretchclusters", "orders", |copy| !has_it(copy))
        .await
        .map(drop)
}

async fn a_copy_that_vanishes_is_mirrored_and_nothing_is_torn_down(lab: Lab) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let [east, west, _] = MEMBERS.map(|name| &group[name]);
    let orders = manifest("orders", &MEMBERS);
    east.author(&orders).await?;
    let before = west.runs("orders").await?;

    east.operator.kill();
    east.cluster.wipe().await?;
    east.cluster.create_namespace(NAMESPACE).await?;
    east.operator.start().await?;

    let mirror = east
        .shows("orders", "SpecSynced=False/NoAuthor Stalled=False")
        .await?;
    ensure!(is_mirror(&mirror));
    assert_eq!(mirror["spec"], orders["spec"]);
    east.runs("orders").await?;
    assert_eq!(
        west.runs("orders").await?["metadata"]["uid"],
        before["metadata"]["uid"]
    );
    Ok(())
}

async fn mirrors_follow_the_authors_labels_but_for_a_gitops_tools(lab: Lab) -> Result {
    let group = group(&lab, &["east", "west"]).await?;
    let [east, west] = ["east", "west"].map(|name| &group[name]);
    let mut orders = manifest("orders", &["east", "west"]);
    orders["metadata"]["labels"] =
        json!({"team": "shop", "tier": "gold", "helm.toolkit.fluxcd.io/name": "orders"});
    east.author(&orders).await?;
    let has = async |labels: Value| {
        west.has("stretchclusters", "orders", |it| {
            it["metadata"]["labels"] == labels
        })
        .await
    };
    has(json!({"team": "shop", "tier": "gold", MIRROR: "true"})).await?;

    let own = json!({"metadata": {"labels": {"seen": "yes"}}});
    west.cluster
        .patch("stretchclusters", NAMESPACE, "orders", &own)
        .await?;
    orders["metadata"]["labels"] = json!({"team": "billing"});
    east.author(&orders).await?;
    has(json!({"team": "billing", "seen": "yes", MIRROR: "true"}))
        .await
        .map(drop)
}
