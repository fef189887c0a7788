//! Groups in which some members run the last release.

use std::path::Path;

use serde_json::json;

use super::{MEMBERS, NAMESPACE, manifest, message, with};
use crate::lab::{self, Group, Lab, PATIENCE, Result, Run, Test, eventually, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_newer_field_waits_for_the_last_member_and_then_bars_the_way_back,
        a_whole_group_can_go_back_at_once_with_its_history,
    ]
}

/// East runs this build and leads. The others run the release.
async fn mixed_group(lab: &Lab, release: &Path) -> Result<Group> {
    let mut group = lab.unstarted_group(&MEMBERS).await?;
    for name in ["west", "north"] {
        group[name].operator.program = release.into();
    }
    group.start().await?;
    group.create_namespace(NAMESPACE).await?;
    hand_over(&group, "east").await?;
    Ok(group)
}

async fn hand_over(group: &Group, to: &str) -> Result {
    eventually(&format!("a handover to {to}"), PATIENCE, async || {
        let mut transfer = group[to].cluster.stretchplane();
        transfer
            .args(["leader", "transfer", to])
            .run()
            .await
            .map(drop)
    })
    .await
}

async fn switch(group: &mut Group, name: &str, program: &Path) -> Result {
    group[name].operator.terminate().await?;
    group[name].operator.program = program.into();
    group[name].operator.start().await?;
    group.settled().await.map(drop)
}

async fn a_newer_field_waits_for_the_last_member_and_then_bars_the_way_back(lab: Lab) -> Result {
    let (release, this) = (tools::release()?.0, tools::stretchplane());
    let mut group = mixed_group(&lab, &release).await?;
    let names = async |group: &Group, member: &str, members: &str| {
        let words = format!("proxy needs a newer operator in {members};");
        let names_them = |copy: &_| message(copy, "Stalled").contains(&words);
        group[member]
            .has("stretchclusters", "orders", names_them)
            .await?;
        group[member]
            .shows("orders", "Stalled=True/OperatorTooOld")
            .await
    };
    let orders = manifest("orders", &MEMBERS);
    group["east"].author(&orders).await?;
    group["north"].runs("orders").await?;

    let backup =
        json!({"url": "s3://backups", "secretName": "store", "proxy": "http://proxy:3128"});
    group["east"]
        .author(&with(orders, "backup", backup))
        .await?;
    names(&group, "north", "north, west").await?;
    switch(&mut group, "west", &this).await?;
    names(&group, "north", "north").await?;
    switch(&mut group, "north", &this).await?;
    let is_accepted = |copy: &serde_json::Value| copy["spec"]["backup"].is_object();
    group["north"]
        .has("stretchclusters", "orders", is_accepted)
        .await?;

    switch(&mut group, "north", &release).await?;
    names(&group, "west", "north").await?;
    group["north"]
        .shows("orders", "Ready=Unknown/OperatorTooOld")
        .await?;

    // The command may see the handover, or only the one back, so its own word is not waited for.
    let mut transfer = group["north"].cluster.stretchplane();
    let _asking = lab.spawn("transfer", transfer.args(["leader", "transfer", "north"]))?;
    eventually("leadership to leave the release", PATIENCE, async || {
        let logs = ["east", "west"]
            .map(|name| group[name].operator.log())
            .concat();
        anyhow::ensure!(logs.contains("north leads, and is too old"));
        anyhow::ensure!(group.leader().await?.name != "north");
        Ok(())
    })
    .await?;
    names(&group, "west", "north").await.map(drop)
}

async fn a_whole_group_can_go_back_at_once_with_its_history(lab: Lab) -> Result {
    let mut group = super::group(&lab, &["east"]).await?;
    let orders = manifest("orders", &["east"]);
    group["east"].author(&orders).await?;
    group["east"].runs("orders").await?;

    switch(&mut group, "east", &tools::release()?.0).await?;
    let mut history = group["east"].cluster.stretchplane();
    let history = history.args(["history", "orders"]).run().await?;
    anyhow::ensure!(history.contains("founding the engine"), "{history}");
    let edited = with(orders, "progressDeadlineSeconds", json!(601));
    group["east"].author(&edited).await?;
    let state = "Progressing=True/Bootstrapping Stalled=False";
    group["east"].shows("orders", state).await.map(drop)
}
