//! Deleting a StretchCluster: where, when, and with what left behind.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{MEMBERS, NAMESPACE, group, is_mirror, manifest, message, with};
use crate::lab::{self, Lab, Member, Result, Run, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![
        the_engine_goes_only_with_its_last_authored_copy,
        a_dark_author_holds_a_deletion_up_until_it_is_removed,
        volumes_go_only_if_the_spec_says_so,
        a_users_own_claim_stays_though_it_has_our_labels,
        volumes_of_unknown_origin_stall_the_founding,
    ]
}

pub async fn delete(member: &Member, name: &str) -> Result {
    member
        .cluster
        .delete("stretchclusters", NAMESPACE, name)
        .await
}

/// Stands in for the StatefulSet controller, which does not run in this tier.
pub async fn claim_volume(member: &Member, cluster: &str) -> Result<String> {
    let name = format!("data-{cluster}-{}-0", member.name);
    let claim = json!({
        "metadata": {"name": name, "labels": {"stretchplane.dev/cluster": cluster}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}},
    });
    member
        .cluster
        .create("persistentvolumeclaims", NAMESPACE, &claim)
        .await?;
    let unprotected = json!({"metadata": {"finalizers": null}});
    member
        .cluster
        .patch("persistentvolumeclaims", NAMESPACE, &name, &unprotected)
        .await?;
    Ok(name)
}

async fn the_engine_goes_only_with_its_last_authored_copy(lab: Lab) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let [east, west, north] = MEMBERS.map(|name| &group[name]);
    let orders = manifest("orders", &MEMBERS);
    east.author(&orders).await?;
    let before = east.runs("orders").await?;
    west.shows("orders", "SpecSynced=True").await?;
    west.author(&orders).await?;
    west.has("stretchclusters", "orders", |copy| !is_mirror(copy))
        .await?;

    for member in [north, east] {
        let uid = member.shows("orders", "SpecSynced=True").await?["metadata"]["uid"].take();
        delete(member, "orders").await?;
        member
            .has("stretchclusters", "orders", |copy| {
                is_mirror(copy) && copy["metadata"]["uid"] != uid
            })
            .await?;
    }
    assert_eq!(
        east.runs("orders").await?["metadata"]["uid"],
        before["metadata"]["uid"]
    );

    delete(west, "orders").await?;
    west.lacks("stretchclusters", "orders").await?;
    for member in &group.members {
        ensure!(
            member
                .cluster
                .find("stretchclusters", NAMESPACE, "orders")
                .await?
                .is_none()
        );
        assert_eq!(member.children("orders").await?, Vec::<Value>::new());
    }

    north.author(&orders).await?;
    east.runs("orders").await?;
    Ok(())
}

async fn a_dark_author_holds_a_deletion_up_until_it_is_removed(lab: Lab) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let [east, west, north] = MEMBERS.map(|name| &group[name]);
    let orders = manifest("orders", &MEMBERS);
    east.author(&orders).await?;
    north.shows("orders", "SpecSynced=True").await?;
    north
        .author(&with(orders.clone(), "paused", json!(false)))
        .await?;
    // Drift shows that the group has recorded north as an author.
    east.shows("orders", "SpecSynced=False").await?;
    north.author(&orders).await?;
    west.runs("orders").await?;

    north.operator.kill();
    delete(east, "orders").await?;
    let held = east
        .shows("orders", "Progressing=True/Deleting Ready=False/Deleting")
        .await?;
    ensure!(
        message(&held, "Ready").contains("stretchplane member remove north"),
        "{held}"
    );
    west.runs("orders").await?;

    east.cluster
        .stretchplane()
        .args(["member", "remove", "north"])
        .run()
        .await?;
    east.lacks("stretchclusters", "orders").await?;
    assert_eq!(west.children("orders").await?, Vec::<Value>::new());
    Ok(())
}

async fn volumes_go_only_if_the_spec_says_so(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let orders = manifest("orders", &["east"]);
    let identity = async || {
        let pool = east.has("nodepools", "orders-east", |_| true).await?;
        anyhow::Ok(pool["spec"]["brokers"][0]["incarnation"].clone())
    };
    east.author(&orders).await?;
    let founded = identity().await?;
    let volume = claim_volume(east, "orders").await?;

    delete(east, "orders").await?;
    east.lacks("stretchclusters", "orders").await?;
    east.cluster
        .get("persistentvolumeclaims", NAMESPACE, &volume)
        .await?;
    let kept = east.children("orders").await?;
    assert_eq!(
        Vec::from_iter(kept.iter().map(|object| &object["metadata"]["name"])),
        ["orders-shared"]
    );

    east.author(&with(orders.clone(), "deletionPolicy", json!("Delete")))
        .await?;
    assert_eq!(identity().await?, founded, "the kept volume is adopted");
    delete(east, "orders").await?;
    east.lacks("stretchclusters", "orders").await?;
    ensure!(
        east.cluster
            .find("persistentvolumeclaims", NAMESPACE, &volume)
            .await?
            .is_none()
    );

    east.author(&orders).await?;
    assert_ne!(
        identity().await?,
        founded,
        "with nothing left, a new engine is founded"
    );
    Ok(())
}

async fn a_users_own_claim_stays_though_it_has_our_labels(lab: Lab) -> Result {
    const CLAIMS: &str = "persistentvolumeclaims";
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let orders = manifest("orders", &["east"]);
    (east.author(&with(orders, "deletionPolicy", json!("Delete")))).await?;
    let labels = east.runs("orders").await?["spec"]["selector"]["matchLabels"].take();
    let volume = claim_volume(east, "orders").await?;
    let mut clone = east.cluster.save(CLAIMS, NAMESPACE, &volume).await?.object;
    clone["metadata"] = json!({"name": format!("{volume}-clone"), "labels": labels});
    east.cluster.create(CLAIMS, NAMESPACE, &clone).await?;

    delete(east, "orders").await?;
    east.lacks(CLAIMS, &volume).await?;
    east.lacks("stretchclusters", "orders").await?;
    let clone = format!("{volume}-clone");
    let clone = east.cluster.get(CLAIMS, NAMESPACE, &clone).await?;
    ensure!(clone["metadata"]["deletionTimestamp"].is_null());
    Ok(())
}

async fn volumes_of_unknown_origin_stall_the_founding(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let volume = claim_volume(east, "orders").await?;
    east.author(&with(
        manifest("orders", &["east"]),
        "deletionPolicy",
        json!("Delete"),
    ))
    .await?;
    east.shows("orders", "Stalled=True/LeftoversFound").await?;
    assert_eq!(east.children("orders").await?, Vec::<Value>::new());

    delete(east, "orders").await?;
    east.lacks("stretchclusters", "orders").await?;
    east.cluster
        .get("persistentvolumeclaims", NAMESPACE, &volume)
        .await?;
    Ok(())
}
