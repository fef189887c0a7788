//! What a backup tool brings back starts nothing, and becomes nobody's request.

use anyhow::ensure;
use serde_json::json;

use super::accidents::force_away;
use super::deletion::{claim_volume, delete};
use super::{NAMESPACE, group, is_mirror, manifest, message, with};
use crate::lab::{self, Lab, Member, PATIENCE, Result, Saved, Test, eventually, is_in_state};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_restored_mirror_stays_a_mirror,
        a_restored_node_pool_gets_no_brokers,
        a_namespace_restored_under_another_name_says_what_it_is,
    ]
}

async fn save(member: &Member, objects: &[(&str, &str)]) -> Result<Vec<Saved>> {
    let mut backup = Vec::new();
    for (plural, name) in objects {
        member.has(plural, name, |_| true).await?;
        backup.push(member.cluster.save(plural, NAMESPACE, name).await?);
    }
    Ok(backup)
}

async fn restore(member: &Member, backup: &[Saved], namespace: &str) -> Result {
    for saved in backup {
        member.cluster.restore(saved, namespace).await?;
    }
    Ok(())
}

async fn a_restored_mirror_stays_a_mirror(lab: Lab) -> Result {
    let members = ["east", "west"];
    let group = group(&lab, &members).await?;
    let [east, west] = members.map(|name| &group[name]);
    let orders = manifest("orders", &members);
    east.author(&orders).await?;
    let backup = save(west, &[("stretchclusters", "orders")]).await?;

    west.operator.terminate().await?;
    force_away(west, "orders").await?;
    restore(west, &backup, NAMESPACE).await?;
    west.operator.start().await?;
    west.shows("orders", "SpecSynced=True").await?;

    east.author(&with(orders, "paused", json!(true))).await?;
    let follows = |copy: &_| is_mirror(copy) && copy["spec"]["paused"] == true;
    west.has("stretchclusters", "orders", follows).await?;
    east.shows("orders", "SpecSynced=True").await.map(drop)
}

async fn a_restored_node_pool_gets_no_brokers(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    east.author(&manifest("orders", &["east"])).await?;
    let ours = [("secrets", "orders-shared"), ("nodepools", "orders-east")];
    let backup = save(east, &ours).await?;
    east.runs("orders").await?;
    delete(east, "orders").await?;
    east.lacks("stretchclusters", "orders").await?;
    east.lacks("statefulsets", "orders-east").await?;

    restore(east, &backup, NAMESPACE).await?;
    // A pool that came later has been rendered, so this one has had its pass.
    east.author(&manifest("billing", &["east"])).await?;
    east.runs("billing").await?;
    let set = east.cluster.find("statefulsets", NAMESPACE, "orders-east");
    assert_eq!(set.await?, None);
    Ok(())
}

async fn a_namespace_restored_under_another_name_says_what_it_is(lab: Lab) -> Result {
    const COPY: &str = "data-copy";
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    east.author(&manifest("orders", &["east"])).await?;
    east.runs("orders").await?;
    let claim = claim_volume(east, "orders").await?;
    let objects = [
        ("persistentvolumeclaims", &*claim),
        ("secrets", "orders-shared"),
        ("nodepools", "orders-east"),
        ("stretchclusters", "orders"),
    ];
    let backup = save(east, &objects).await?;

    group.create_namespace(COPY).await?;
    restore(east, &backup, COPY).await?;
    let copy = eventually("the copy to be named", PATIENCE, async || {
        let copy = east.cluster.get("stretchclusters", COPY, "orders").await?;
        let status = &copy["status"];
        ensure!(is_in_state(status, "Stalled=True/RestoredCopy"), "{status}");
        Ok(copy)
    })
    .await?;
    for words in ["this is data/orders", "for a real copy"] {
        ensure!(message(&copy, "Stalled").contains(words), "{copy}");
    }
    ensure!(
        east.cluster
            .list("statefulsets", COPY, "")
            .await?
            .is_empty()
    );
    east.shows("orders", "Stalled=False").await.map(drop)
}
