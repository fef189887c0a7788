//! `history` says who asked for what, and whether the API server vouches for that name.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{OURS, THREE, create_pod, etcd, install, run, run_as, says, stateful_set};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![it_names_authors_and_callers_from_any_member_and_after_a_failover]
}

async fn it_names_authors_and_callers_from_any_member_and_after_a_failover(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    group.create_namespace("data").await?;
    let (east, west) = (&group["east"].cluster, &group["west"].cluster);
    let mut apply = east.tool("kubectl")?;
    apply.args(["apply", "--server-side", "--field-manager=flux", "-f", "-"]);
    let manifest = etcd("data", "orders", THREE).to_string();
    apply.run_with(&manifest).await?;
    create_pod(east, &stateful_set(east, "data", "orders-east").await?).await?;
    let grant = "create clusterrolebinding on-call --clusterrole=cluster-admin --user=on-call";
    west.kubectl(&Vec::from_iter(grant.split(' '))).await?;

    eventually("the restart to be taken", PATIENCE, async || {
        let output = run_as(west, "on-call", "broker restart orders-east-0").await?;
        says(&output, 0, &["will be restarted"])
    })
    .await?;

    eventually("the restart to begin", PATIENCE, async || {
        let step = "restarting orders-east-0: a command calls for it";
        says(&run(west, "history orders").await?, 0, &[step])
    })
    .await?;

    let policy = [
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
    ];
    install(&lab, west, &policy).await?;
    let forged = json!({
        "apiVersion": "stretchplane.dev/v1alpha1",
        "kind": "OperatorRequest",
        "metadata": {"generateName": "forged-"},
        "spec": {"command": "Describe", "caller": "on-call"},
    });
    eventually("a false name to be refused", PATIENCE, async || {
        let requests = "stretchplane.dev/v1alpha1/operatorrequests";
        let answer = format!("{:?}", west.create(requests, OURS, &forged).await);
        ensure!(answer.contains("must be your own user name"), "{answer}");
        Ok(())
    })
    .await?;
    let mut nameless = forged.clone();
    nameless["spec"] = json!({"command": "Describe"});
    let requests = "stretchplane.dev/v1alpha1/operatorrequests";
    let answer = format!("{:?}", west.create(requests, OURS, &nameless).await);
    ensure!(answer.contains("must be your own user name"), "{answer}");
    let replaced = run_as(west, "on-call", "broker replace orders-east-0 --yes").await?;
    says(&replaced, 0, &["will be replaced"])?;

    let leader = group.leader().await?;
    let before = run(&leader.cluster, "history data/orders -o json").await?;
    let before = serde_json::from_str::<Value>(&before.stdout)?["entries"].take();
    let askers = lab::monitoring::items(&before).filter_map(|entry| entry.get("who"));
    let expected = json!([
        {"member": "east", "name": "flux", "basis": "FieldManager"},
        {"member": "west", "name": "on-call", "basis": "Claimed"},
        // The one step that this led to, though the pod has no owner.
        {"member": "west", "name": "on-call", "basis": "Claimed"},
        {"member": "west", "name": "on-call", "basis": "Verified"},
    ]);
    assert_eq!(Value::from_iter(askers.cloned()), expected, "{before:#}");

    leader.operator.kill();
    let survivors = group.others(leader);
    group.leader_among(&survivors).await?;
    let phrases = [
        "it is the first (asked by field manager flux in east)",
        "founding the engine",
        "(asked by someone in west, claiming to be on-call)",
        "(asked by user on-call in west)",
    ];
    for member in survivors {
        eventually("the whole history", PATIENCE, async || {
            says(&run(&member.cluster, "history orders").await?, 0, &phrases)
        })
        .await?;
    }
    Ok(())
}
