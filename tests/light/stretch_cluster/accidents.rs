//! What happens in one member by accident stays there.

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::json;

use super::deletion::{claim_volume, delete};
use super::{MEMBERS, NAMESPACE, group, manifest, with};
use crate::lab::{self, Group, Lab, Member, PATIENCE, Result, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_deleted_namespace_is_a_lost_author_until_it_is_deleted_everywhere,
        deleted_crds_are_a_lost_author,
        a_copy_that_is_forced_away_is_a_lost_author,
    ]
}

/// Authored in east alone, with a volume in each member that its deletion would take.
async fn with_orders(lab: &Lab) -> Result<Group> {
    let group = group(lab, &MEMBERS).await?;
    let orders = with(
        manifest("orders", &MEMBERS),
        "deletionPolicy",
        json!("Delete"),
    );
    group["east"].author(&orders).await?;
    for member in &group.members {
        member.runs("orders").await?;
        claim_volume(member, "orders").await?;
    }
    Ok(group)
}

async fn goes_on_without_an_author(group: &Group) -> Result {
    for member in group.others(&group["east"]) {
        member.shows("orders", "SpecSynced=False/NoAuthor").await?;
        let claim = format!("data-orders-{}-0", member.name);
        let claim = member
            .cluster
            .get("persistentvolumeclaims", NAMESPACE, &claim)
            .await?;
        ensure!(claim["metadata"]["deletionTimestamp"].is_null());
        member.runs("orders").await?;
    }
    Ok(())
}

async fn until_gone(member: &Member, plural: &str, name: &str) -> Result {
    eventually(&format!("{name} to go"), PATIENCE, async || {
        let left = member.cluster.find(plural, "", name).await?;
        ensure!(left.is_none(), "its status is {}", json!(left)["status"]);
        Ok(())
    })
    .await
}

async fn delete_namespace(member: &Member) -> Result {
    member.cluster.start_controller_manager().await?;
    member.cluster.delete("namespaces", "", NAMESPACE).await?;
    until_gone(member, "namespaces", NAMESPACE).await
}

async fn a_deleted_namespace_is_a_lost_author_until_it_is_deleted_everywhere(lab: Lab) -> Result {
    let group = with_orders(&lab).await?;
    delete_namespace(&group["east"]).await?;
    goes_on_without_an_author(&group).await?;

    try_join_all(
        group
            .others(&group["east"])
            .into_iter()
            .map(delete_namespace),
    )
    .await?;
    eventually("the group to forget it", PATIENCE, async || {
        for member in &group.members {
            ensure!(!member.operator.metrics().await?.text.contains("orders"));
        }
        Ok(())
    })
    .await
}

async fn deleted_crds_are_a_lost_author(lab: Lab) -> Result {
    let group = with_orders(&lab).await?;
    let east = &group["east"];
    // In this order, one watch has failed for good before the StretchCluster is to be let go.
    for name in ["nodepools", "stretchclusters"] {
        let (plural, name) = (
            "customresourcedefinitions",
            format!("{name}.stretchplane.dev"),
        );
        east.cluster.delete(plural, "", &name).await?;
        until_gone(east, plural, &name).await?;
    }
    goes_on_without_an_author(&group).await?;
    let says_why =
        |copy: &_| super::message(copy, "Stalled").contains("CRD of that kind is not installed");
    group["west"]
        .has("stretchclusters", "orders", says_why)
        .await
        .map(drop)
}

/// Deletes a copy as people do when a finalizer is in their way.
pub async fn force_away(member: &Member, name: &str) -> Result {
    member.operator.freeze();
    let bare = json!({"metadata": {"finalizers": null}});
    member
        .cluster
        .patch("stretchclusters", NAMESPACE, name, &bare)
        .await?;
    delete(member, name).await?;
    member.operator.thaw();
    Ok(())
}

async fn a_copy_that_is_forced_away_is_a_lost_author(lab: Lab) -> Result {
    let group = with_orders(&lab).await?;
    force_away(&group["east"], "orders").await?;
    goes_on_without_an_author(&group).await?;

    // The way out that status gives.
    let west = &group["west"];
    west.author(&manifest("orders", &MEMBERS)).await?;
    west.shows("orders", "SpecSynced=True").await?;
    delete(west, "orders").await?;
    group["north"].lacks("nodepools", "orders-north").await
}
