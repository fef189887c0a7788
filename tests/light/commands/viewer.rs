//! With the role `stretchplane-view` alone, a person sees everything and can change nothing.

use anyhow::ensure;
use serde_json::json;

use super::{OURS, THREE, etcd, install, run, run_as, says, stateful_set};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![a_viewer_sees_all_and_every_change_is_refused]
}

async fn a_viewer_sees_all_and_every_change_is_refused(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    group.create_namespace("data").await?;
    let leader = group.leader().await?;
    let followers = group.others(leader);
    let (here, other) = (&followers[0].cluster, &followers[1].name);
    let orders = etcd("data", "orders", THREE);
    here.create("stretchclusters", "data", &orders).await?;
    stateful_set(here, "data", &format!("orders-{}", here.name)).await?;
    install(&lab, here, &["ClusterRole"]).await?;
    let grant = "create clusterrolebinding viewer --clusterrole=stretchplane-view --user=viewer";
    here.kubectl(&Vec::from_iter(grant.split(' '))).await?;
    let view = async |line: &str| run_as(here, "viewer", line).await;

    let mut newer = orders.clone();
    newer["spec"]["image"] = json!("localhost/etcd:v3.6.12");
    let file = lab.write("orders.json", newer.to_string())?;
    for line in ["history orders", &format!("plan -f {}", file.display())] {
        eventually(line, PATIENCE, async || {
            let (seen, whole) = (view(line).await?, run(here, line).await?);
            says(&seen, 0, &["orders-east-0"])?;
            ensure!(seen.stdout == whole.stdout, "{seen:?} is not {whole:?}");
            Ok(())
        })
        .await?;
    }
    let status = view("status").await?;
    let (leads, screen) = (format!("{} leads", leader.name), &status.stdout);
    says(&status, 0, &[&leads, "3 of 3 voters", "orders-west-0"])?;
    ensure!(!screen.contains("Could not learn"), "{screen}");

    for line in [
        "broker restart orders-east-0",
        "broker replace orders-east-0 --yes",
        "backup now orders",
        "restore orders --latest --yes",
        "restore orders --cancel",
        "recover orders --yes",
        "rotate orders --ca",
        "rotate orders --client billing",
        &format!("leader transfer {other}"),
        &format!("member remove {other} --yes"),
        &format!("member readmit {other}"),
    ] {
        says(&view(line).await?, 1, &["forbidden", "operatorrequests"])?;
    }
    says(
        &view("backup list orders").await?,
        1,
        &["has no spec.backup"],
    )?;
    says(&view("member recover --yes").await?, 1, &[])?;

    // The command does not send these as queries, but a viewer could write one by hand.
    let (member, broker) = (
        json!({"member": other}),
        json!({"broker": {"pod": "orders-east-0"}}),
    );
    for (command, arguments) in [
        ("TransferLeader", &member),
        ("RemoveMember", &member),
        ("ReadmitMember", &member),
        ("Recover", &json!({"epoch": 1})),
        ("RestartBroker", &broker),
        ("ReplaceBroker", &broker),
    ] {
        let name = command.to_lowercase();
        let query = json!({
            "apiVersion": "stretchplane.dev/v1alpha1",
            "kind": "OperatorQuery",
            "metadata": {"namespace": OURS, "name": name},
            "spec": {"command": command, "arguments": arguments},
        });
        let mut create = here.tool("kubectl")?;
        create.env("KUBECONFIG", here.kubeconfig_of("viewer")?);
        let sent = create.args(["create", "-f", "-"]);
        let sent = sent.attempt_with(&query.to_string()).await?;
        // A query's schema has no room for some arguments.
        if sent.code != Some(0) {
            says(&sent, 1, &["spec.arguments"])?;
            continue;
        }
        eventually(&format!("{command} to be refused"), PATIENCE, async || {
            let queries = "stretchplane.dev/v1alpha1/operatorqueries";
            let answer = here.get(queries, OURS, &name).await?["status"].to_string();
            ensure!(answer.contains("is not for viewers"), "{answer}");
            Ok(())
        })
        .await?;
    }
    assert_eq!(group.settled().await?.name, leader.name);
    let history = view("history orders").await?.stdout;
    ensure!(!history.contains("command"), "{history}");
    Ok(())
}
