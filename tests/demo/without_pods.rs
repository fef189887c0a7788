//! As much of the story as the light tier can tell: the operators, and no broker.

use anyhow::ensure;
use serde_json::{Value, json};

use crate::lab::full::MEMBERS;
use crate::lab::monitoring::items;
use crate::lab::{Lab, Member, PATIENCE, Result, eventually};
use crate::narrator::{Narrator, compare};

pub async fn tell(lab: Lab, keep: bool) -> Result {
    let mut say = Narrator::new();
    println!();
    let group = lab.unstarted_group(&MEMBERS).await?;
    group.create_namespace("data").await?;
    say.done("Started the API servers of east, west and north");

    group.start().await?;
    let doomed = group.leader().await?;
    let (lost, witness) = (&doomed.name, group.others(doomed)[0]);
    say.done(format!("Started an operator for each; they elected {lost}"));

    doomed.cluster.apply(&manifest().to_string()).await?;
    for member in &group.members {
        let name = format!("orders-{}", member.name);
        let rendered = async || member.cluster.get("statefulsets", "data", &name).await;
        eventually(&name, PATIENCE, rendered).await?;
    }
    say.done(format!(
        "Applied one StretchCluster in {lost}; each member made its StatefulSet"
    ));
    let before = witness.operator.metrics().await?;

    doomed.operator.kill();
    doomed.cluster.stop();
    say.done(format!("Killed {lost}: its API server and its operator"));
    say.done(format!(
        "The other two elected {}",
        group.leader().await?.name
    ));
    let copy = sees(witness, lost, false).await?;
    say.done(format!("The status in {} says what happened", witness.name));
    say.show_conditions(&copy, &["Ready", "Degraded", "FaultTolerant"]);
    let after = witness.operator.metrics().await?;

    doomed.cluster.start().await?;
    doomed.operator.start().await?;
    group.settled().await?;
    sees(witness, lost, true).await?;
    say.done(format!("Started {lost} again; it is back in the group"));

    compare(&witness.name, &before, &after);
    if keep {
        let targets = group
            .members
            .iter()
            .map(|it| (it.name.as_str(), it.operator.http));
        let prometheus = lab.prometheus(&Vec::from_iter(targets)).await?.address;
        println!(
            "\nIt runs until Ctrl-C. Prometheus, with the chart's rules, is at http://{prometheus}/alerts\n"
        );
        for member in &group.members {
            let kubeconfig = member.cluster.kubeconfig().display();
            println!("  kubectl --kubeconfig {kubeconfig} get stretch -A");
        }
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}

fn manifest() -> Value {
    let pools = MEMBERS.map(|member| json!({"name": member, "member": member, "replicas": 1}));
    json!({
        "apiVersion": "stretchplane.dev/v1alpha1",
        "kind": "StretchCluster",
        "metadata": {"name": "orders", "namespace": "data"},
        "spec": {"engine": "etcd", "image": "gcr.io/etcd-development/etcd:v3.5.30", "pools": pools},
    })
}

/// Waits until the copy in `witness` says whether `member` is reachable, and returns that copy.
async fn sees(witness: &Member, member: &str, reachable: bool) -> Result<Value> {
    eventually(
        &format!("{member} to have reachable: {reachable}"),
        PATIENCE,
        async || {
            let copy = witness
                .cluster
                .get("stretchclusters", "data", "orders")
                .await?;
            let says_so = |it: &Value| it["name"] == member && it["reachable"] == reachable;
            ensure!(
                items(&copy["status"]["members"]).any(says_so),
                "{}",
                copy["status"]
            );
            Ok(copy)
        },
    )
    .await
}
