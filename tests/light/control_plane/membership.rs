//! Members are added, removed and recovered while the group runs.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{
    HEAD, OURS, THREE, author, command, mirrored, notices, refused, status, status_becomes,
};
use crate::lab::{self, Lab, Member, Operator, Output, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        one_member_grows_to_three_and_then_to_five,
        a_removed_member_stays_out_until_it_is_readmitted,
        recovery_says_what_may_be_lost_and_asks,
        a_request_that_is_unknown_or_was_interrupted_is_answered_and_not_carried_out,
    ]
}

async fn attempt(member: &Member, line: &str, input: &str) -> Result<Output> {
    let mut command = member.cluster.stretchplane();
    command.args(line.split(' ')).attempt_with(input).await
}

async fn one_member_grows_to_three_and_then_to_five(lab: Lab) -> Result {
    // The first to run is not the first by name, so a newcomer could think itself the founder.
    let names = ["e", "d", "c", "b", "a"];
    lab.issue_certificates(&names).await?;
    let cluster = lab.cluster("shared").await?;
    let mut operators = Vec::new();
    for name in names {
        cluster.create_namespace(name).await?;
        let mut operator = Operator::new(&cluster)?.sibling(name)?;
        operator.member = name.into();
        operator.tls_dir.set_file_name(name);
        operator.arguments = vec![format!("--namespace={name}")];
        operators.push(operator);
    }
    let peers: Vec<_> = operators
        .iter()
        .map(|o| (o.member.clone(), o.listen))
        .collect();

    let mut founded = Value::Null;
    for size in [1, 3, 5] {
        // As `helm upgrade` does: those that run are restarted with the longer list, one by one.
        for operator in &mut operators[..size] {
            let was_running = operator.is_awake();
            if was_running {
                ensure!(operator.terminate().await?.success());
            }
            operator.peers = peers[..size].to_vec();
            operator.start().await?;
            status_becomes(operator, "caughtUp", json!(true)).await?;
        }
        let voters = json!(Vec::from_iter(names[..size].iter().rev()));
        for operator in &operators[..size] {
            status_becomes(operator, "voters", voters.clone()).await?;
            let id = status(operator).await?["groupId"].take();
            ensure!(founded.is_null() || id == founded, "a second group");
            founded = id;
        }
    }

    operators[0].kill();
    operators[1].kill();
    eventually("three of five to elect a leader", PATIENCE, async || {
        let status = status(&operators[4]).await?;
        ensure!(names[2..].iter().any(|name| status["leader"] == *name));
        ensure!(status["caughtUp"] == true);
        Ok(())
    })
    .await
}

async fn a_removed_member_stays_out_until_it_is_readmitted(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    let leaving = group.leader().await?;
    let (staying, name) = (group.others(leaving)[0], &leaving.name);
    refused(
        &attempt(staying, "member remove south", "").await?,
        1,
        "south is not a member",
    )?;
    refused(
        &attempt(staying, "leader transfer south", "").await?,
        1,
        "south is not a member",
    )?;

    let answer = command(staying, &format!("member remove {name}")).await?;
    ensure!(answer.contains("is removed"), "{answer}");
    status_becomes(&staying.operator, "removed", json!([name])).await?;
    group.leader_among(&group.others(leaving)).await?;
    let metrics = staying.operator.metrics().await?;
    ensure!(metrics.raft("voters")? == 2.0 && !metrics.text.contains(&format!("peer=\"{name}\"")));

    // Not even with its state gone does it get back in.
    leaving.operator.kill();
    leaving.cluster.delete("secrets", OURS, HEAD).await?;
    leaving.operator.start().await?;
    notices(&leaving.operator, "was removed").await?;

    command(staying, &format!("member readmit {name}")).await?;
    group.settled().await?;
    ensure!(staying.cluster.list(REQUESTS, OURS, "").await?.is_empty());
    Ok(())
}

async fn recovery_says_what_may_be_lost_and_asks(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    let [east, north, west] = &group.members[..] else {
        unreachable!()
    };
    author(&west.cluster, "orders", &["west"], 1).await?;
    mirrored(&east.cluster, "orders", 1).await?;
    mirrored(&west.cluster, "orders", 1).await?;
    refused(
        &attempt(west, "member recover --yes", "").await?,
        1,
        "nothing to recover from",
    )?;

    east.operator.kill();
    north.operator.kill();
    status_becomes(&west.operator, "leader", json!(null)).await?;
    let before = status(&west.operator).await?;
    for declined in ["", "y\n", "east\n"] {
        let output = attempt(west, "member recover", declined).await?;
        refused(&output, 1, "nothing was done")?;
        for warning in [
            "What may be lost",
            "east does not answer",
            "north does not answer",
        ] {
            ensure!(output.stdout.contains(warning), "{}", output.stdout);
        }
    }
    ensure!(status(&west.operator).await?["groupId"] == before["groupId"]);

    let output = attempt(west, "member recover", "west\n").await?;
    ensure!(output.code == Some(0), "{output:?}");
    status_becomes(&west.operator, "leader", json!("west")).await?;
    let after = status(&west.operator).await?;
    ensure!(
        after["epoch"].as_u64() > before["epoch"].as_u64() && after["voters"] == json!(["west"])
    );

    // A member of the old group stands down and joins the new one, as a rebuilt one does.
    north.operator.start().await?;
    status_becomes(&north.operator, "groupId", after["groupId"].clone()).await?;
    east.cluster.wipe().await?;
    east.operator.start().await?;
    group.settled().await?;
    mirrored(&east.cluster, "orders", 1).await
}

const REQUESTS: &str = "stretchplane.dev/v1alpha1/operatorrequests";

async fn a_request_that_is_unknown_or_was_interrupted_is_answered_and_not_carried_out(
    lab: Lab,
) -> Result {
    let group = lab.unstarted_group(&["east"]).await?;
    let east = &group["east"].cluster;
    let cases = [
        (
            "unknown",
            json!({"command": "Defragment"}),
            "does not understand",
        ),
        (
            "misspelt",
            json!({"command": "RemoveMember", "arguments": {"name": "a"}}),
            "does not understand",
        ),
        (
            "interrupted",
            json!({"command": "Describe"}),
            "may or may not",
        ),
    ];
    for (name, spec, _) in &cases {
        let request = json!({
            "apiVersion": "stretchplane.dev/v1alpha1",
            "kind": "OperatorRequest",
            "metadata": {"name": name},
            "spec": spec,
        });
        east.create(REQUESTS, OURS, &request).await?;
    }
    let claimed = json!({"status": {"phase": "Running", "message": ""}});
    east.patch(REQUESTS, OURS, "interrupted/status", &claimed)
        .await?;

    group.start().await?;
    for (name, _, cause) in cases {
        eventually("an answer", PATIENCE, async || {
            let status = east.get(REQUESTS, OURS, name).await?["status"].take();
            ensure!(status["phase"] == "Failed", "{status}");
            ensure!(status["message"].to_string().contains(cause), "{status}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
