//! `status` tells the truth from any member, however much of the group is left.

use anyhow::{Context, ensure};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{OURS, THREE, etcd, run, run_as, says};
use crate::lab::monitoring::items;
use crate::lab::{self, Cluster, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_follower_shows_the_group_as_it_loses_one_member_and_then_its_quorum,
        without_an_operator_old_status_is_not_shown_as_current,
        a_voter_that_cannot_write_its_raft_state_is_not_counted,
        a_missing_right_is_not_blamed_on_the_operator,
    ]
}

async fn shows(cluster: &Cluster, code: i32, phrases: &[&str]) -> Result {
    let check = async || says(&run(cluster, "status").await?, code, phrases);
    eventually("the screen", PATIENCE, check).await
}

async fn a_follower_shows_the_group_as_it_loses_one_member_and_then_its_quorum(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    let leader = group.leader().await?;
    let [here, doomed] = group.others(leader)[..] else {
        unreachable!("there are three members")
    };
    let cluster = &here.cluster;
    let leads = format!("HEALTHY {} leads", leader.name);
    shows(
        cluster,
        0,
        &[&leads, "3 of 3 voters answer, with 1 to spare"],
    )
    .await?;

    let overview: Value = serde_json::from_str(&run(cluster, "status -o json").await?.stdout)?;
    ensure!(overview["leader"] == leader.name && overview["notLearned"] == json!([]));
    ensure!(items(&overview["members"]).count() == 3, "{overview:#}");
    for member in items(&overview["members"]) {
        let (leads, is_here) = (member["name"] == leader.name, member["name"] == here.name);
        ensure!(
            member["role"] == if leads { "leader" } else { "follower" }
                && member["lag"].is_u64() != leads
                && member["roundTripSeconds"].is_f64() != is_here
                && member["certificateExpiry"].is_string(),
            "{member}"
        );
    }

    for (variables, is_coloured) in [
        (&[][..], false),
        (&["CLICOLOR_FORCE"], true),
        (&["CLICOLOR_FORCE", "NO_COLOR"], false),
    ] {
        let mut status = cluster.stretchplane();
        status.envs(variables.iter().map(|name| (name, "1")));
        let screen = status.arg("status").attempt().await?.stdout;
        ensure!(screen.contains('\x1b') == is_coloured, "{variables:?}");
    }

    // This member has no pool of `elsewhere`, and lacks its namespace.
    group.create_namespace("data").await?;
    leader.cluster.create_namespace("far").await?;
    for (namespace, name, members) in [
        ("data", "orders", THREE),
        ("far", "elsewhere", &[&*leader.name]),
    ] {
        let manifest = etcd(namespace, name, members);
        leader
            .cluster
            .create("stretchclusters", namespace, &manifest)
            .await?;
    }
    let founding = [
        "CHANGING",
        "data/orders Changing etcd",
        "west orders-west-0",
        "Step waiting",
        "Bootstrapping",
        "no copy in this member, as when the namespace is missing here: far/elsewhere",
    ];
    shows(cluster, 0, &founding).await?;
    let only = run(cluster, "status orders").await?;
    says(&only, 0, &["data/orders Changing"])?;
    ensure!(!only.stdout.contains("elsewhere"), "{only:?}");
    says(
        &run(cluster, "status far/elsewhere").await?,
        0,
        &["no copy in this member"],
    )?;
    says(
        &run(cluster, "status far/orders").await?,
        1,
        &["there is no StretchCluster far/orders"],
    )?;

    let mut watch = cluster.stretchplane();
    let watch = lab.spawn("watch", watch.args(["status", "--watch", "-o", "json"]))?;
    watch.logged(r#""health":"Changing""#).await?;
    doomed.operator.kill();
    let line = watch.logged(r#""health":"Degraded""#).await?;
    serde_json::from_str::<Value>(&line).context("each look is one line of JSON")?;
    watch.signal(Signal::INT);
    ensure!(watch.exited().await?.success());

    let degraded = [
        "2 of 3 voters answer, with none to spare",
        &format!("{} unreachable", doomed.name),
        &format!(
            "{} cannot be reached from {}, {}",
            doomed.name, here.name, leader.name
        ),
        &format!(
            "Could not learn - The role, version and certificate of {}",
            doomed.name
        ),
    ];
    shows(cluster, 1, &degraded).await?;

    leader.operator.kill();
    let alone = [
        "NO LEADER",
        "1 of 3, and 2 are needed",
        "data/orders Unknown",
    ];
    shows(cluster, 1, &alone).await?;
    eventually("the status to say so too", PATIENCE, async || {
        says(&run(cluster, "status -o json").await?, 1, &["NoQuorum"])
    })
    .await?;
    let screen = run(cluster, "status").await?.stdout;
    ensure!(
        screen.contains("member recover") && !screen.contains("`stretchplane status`"),
        "{screen}"
    );
    Ok(())
}

async fn without_an_operator_old_status_is_not_shown_as_current(lab: Lab) -> Result {
    let east = lab.cluster("east").await?;
    let manifest = etcd("default", "orders", &["east"]);
    east.create("stretchclusters", "default", &manifest).await?;
    let ready = json!({"status": {
        "observedGeneration": 1,
        "brokers": [{"name": "orders-east-0", "member": "east", "isHealthy": true}],
        "conditions": [{
            "type": "Ready", "status": "True", "reason": "Converged", "message": "",
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        }],
    }});
    east.patch("stretchclusters", "default", "orders/status", &ready)
        .await?;
    let lease =
        json!({"metadata": {"name": OURS}, "spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}});
    east.create("leases", OURS, &lease).await?;

    let phrases = [
        "UNKNOWN",
        "default/orders Unknown",
        "orders-east-0 was healthy",
        "no operator has been active in the namespace stretchplane for",
    ];
    says(&run(&east, "status").await?, 1, &phrases)?;
    let requests = "stretchplane.dev/v1alpha1/operatorrequests";
    ensure!(east.list(requests, OURS, "").await?.is_empty());
    Ok(())
}

async fn a_voter_that_cannot_write_its_raft_state_is_not_counted(lab: Lab) -> Result {
    const WORDS: &str = "exceeded quota: secrets";
    let group = lab.group(THREE).await?;
    let leader = group.leader().await?;
    let others = group.others(leader);
    let refuse = async |cluster: &Cluster| {
        let judge = |_: &Value| Err((403, WORDS));
        cluster.webhook(OURS, &["secrets"], judge).await
    };
    // A StretchCluster gives each member something to write.
    let write = async |name: &str| {
        let manifest = etcd("default", name, THREE);
        (leader
            .cluster
            .create("stretchclusters", "default", &manifest))
        .await
    };

    refuse(&others[0].cluster).await?;
    write("orders").await?;
    let whose = format!("The raft state cannot be written in {}", others[0].name);
    let phrases = ["DEGRADED", "2 of 3 voters can vote", &whose, WORDS];
    shows(&leader.cluster, 1, &phrases).await?;

    refuse(&others[1].cluster).await?;
    refuse(&leader.cluster).await?;
    write("billing").await?;
    shows(&leader.cluster, 1, &["No member leads", "can vote", WORDS]).await?;
    let screen = run(&leader.cluster, "status").await?.stdout;
    ensure!(!screen.contains("election is under way"), "{screen}");
    Ok(())
}

async fn a_missing_right_is_not_blamed_on_the_operator(lab: Lab) -> Result {
    let group = lab.group(&["east"]).await?;
    let east = &group["east"].cluster;
    for line in [
        "create clusterrole reader --verb=get,list --resource=stretchclusters,leases,namespaces",
        "create clusterrolebinding reader --clusterrole=reader --user=reader",
    ] {
        east.kubectl(&Vec::from_iter(line.split(' '))).await?;
    }
    let output = run_as(east, "reader", "status").await?;
    says(
        &output,
        1,
        &[
            "The group cannot be seen",
            "operatorrequests",
            "stretchplane-view",
        ],
    )?;
    ensure!(
        !output.stdout.contains("did not answer"),
        "{}",
        output.stdout
    );
    Ok(())
}
