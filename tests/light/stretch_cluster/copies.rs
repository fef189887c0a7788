//! Mirrors, and whose spec wins.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{MEMBERS, NAMESPACE, group, is_mirror, manifest, message, with};
use crate::lab::{self, Lab, Result, Run, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_change_to_several_copies_takes_effect_after_the_last,
        server_side_apply_takes_a_mirror_over_for_good,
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

    // A busy API server writes events of its own about Services.
    let mut events = north.cluster.list("events", NAMESPACE, "").await?;
    events.retain(|event| event["involvedObject"]["kind"] == "StretchCluster");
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
