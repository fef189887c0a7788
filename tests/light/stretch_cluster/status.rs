//! Status that is honest, and that stands still when nothing happens.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};

use super::{MEMBERS, NAMESPACE, group, manifest, message, with};
use crate::lab::{self, Lab, Member, PATIENCE, Proxy, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_spec_that_cannot_work_is_stalled_at_its_own_generation,
        a_missing_namespace_stalls_only_a_member_with_a_pool,
        an_unseen_member_is_neither_empty_nor_healthy,
        slow_passes_a_failover_and_a_restart_write_nothing,
    ]
}

async fn a_spec_that_cannot_work_is_stalled_at_its_own_generation(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let orders = manifest("orders", &["east"]);
    for (spec, reason, cause) in [
        (
            with(orders.clone(), "config", json!({"Data-Dir": "/tmp"})),
            "InvalidSpec",
            "Data-Dir",
        ),
        (
            manifest("orders", &["east", "wset"]),
            "UnknownMember",
            "wset, which is not a member",
        ),
        (
            with(orders.clone(), "progressDeadlineSeconds", json!(1)),
            "ProgressDeadlineExceeded",
            "has no pod",
        ),
    ] {
        east.author(&spec).await?;
        let copy = east
            .shows(
                "orders",
                &format!("Stalled=True/{reason} Ready=False/{reason}"),
            )
            .await?;
        ensure!(message(&copy, "Stalled").contains(cause), "{copy}");
        assert_eq!(
            east.operator
                .metrics()
                .await?
                .value("operator_stretchcluster_stalled")?,
            1.0
        );
    }
    east.author(&orders).await?;
    let mended = east.shows("orders", "").await?;
    ensure!(
        lab::is_in_state(&mended["status"], "Stalled=False"),
        "an old verdict on a new spec: {mended}"
    );
    Ok(())
}

async fn a_missing_namespace_stalls_only_a_member_with_a_pool(lab: Lab) -> Result {
    let group = lab.group(&MEMBERS).await?;
    let [east, west, witness] = MEMBERS.map(|name| &group[name]);
    east.cluster.create_namespace(NAMESPACE).await?;
    east.author(&manifest("orders", &["east", "west"])).await?;
    let copy = east
        .shows("orders", "Stalled=True/NamespaceMissing")
        .await?;
    ensure!(message(&copy, "Stalled").starts_with("in west"), "{copy}");
    assert_eq!(east.children("orders").await?, Vec::<Value>::new());

    west.cluster.create_namespace(NAMESPACE).await?;
    west.runs("orders").await?;
    east.shows("orders", "Stalled=False").await?;
    ensure!(
        witness
            .cluster
            .find("namespaces", "", NAMESPACE)
            .await?
            .is_none()
    );

    witness.cluster.create_namespace(NAMESPACE).await?;
    witness.has("services", "orders", |_| true).await?;
    Ok(())
}

async fn an_unseen_member_is_neither_empty_nor_healthy(lab: Lab) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let [east, _, north] = MEMBERS.map(|name| &group[name]);
    east.author(&manifest("orders", &MEMBERS)).await?;
    north.runs("orders").await?;

    // Its operator goes on running, and its raft messages go on arriving.
    north.cluster.freeze();
    let copy = east
        .shows("orders", "Degraded=True/ClusterUnreachable Ready=False")
        .await?;
    let entry = |list: &str, field: &str| {
        let mut entries = copy["status"][list].as_array().into_iter().flatten();
        entries.find(|entry| entry[field] == "north").cloned()
    };
    let member = json!({"name": "north", "reachable": false, "brokers": 1, "readyBrokers": 0, "specDrift": false});
    assert_eq!(entry("members", "name"), Some(member));
    assert_eq!(
        entry("brokers", "member"),
        Some(json!({"name": "orders-north-0", "member": "north"}))
    );
    assert_eq!(copy["status"]["readyReplicas"], 0);
    let warning = &east.events(2).await?[1];
    assert_eq!(
        ["type", "reason", "message"].map(|it| &warning[it]),
        [
            "Warning",
            "ClusterUnreachable",
            "cannot see the brokers in north"
        ]
    );
    ensure!(
        copy["status"].get("brokerCount").is_none(),
        "no broker has answered: {copy}"
    );

    east.author(&manifest("billing", &MEMBERS)).await?;
    let waiting = east
        .shows("billing", "Progressing=True/Bootstrapping")
        .await?;
    ensure!(
        message(&waiting, "Progressing").contains("north"),
        "{waiting}"
    );
    assert_eq!(east.children("billing").await?, Vec::<Value>::new());

    north.cluster.thaw();
    east.shows("orders", "Degraded=False").await?;
    east.runs("billing").await?;
    Ok(())
}

async fn slow_passes_a_failover_and_a_restart_write_nothing(lab: Lab) -> Result {
    let mut group = lab.unstarted_group(&MEMBERS).await?;
    let direct = group["east"].cluster.address();
    let link = Proxy::start(direct).await?;
    let kubeconfig = fs::read_to_string(group["east"].cluster.kubeconfig())?;
    let kubeconfig = kubeconfig.replace(&direct.to_string(), &link.address().to_string());
    group["east"].operator.kubeconfig = lab.write("slow.kubeconfig", kubeconfig)?;
    group.start().await?;
    group.create_namespace(NAMESPACE).await?;
    let [east, west, north] = MEMBERS.map(|name| &group[name]);

    east.author(&manifest("orders", &MEMBERS)).await?;
    for member in &group.members {
        let is_acted_on =
            |pool: &Value| pool["status"]["observedGeneration"] == pool["metadata"]["generation"];
        member
            .has("nodepools", &format!("orders-{}", member.name), is_acted_on)
            .await?;
        member
            .has("stretchclusters", "orders", |copy| {
                message(copy, "Progressing").contains("has no pod")
            })
            .await?;
    }
    let versions = async || {
        let mut versions = Vec::new();
        for member in &group.members {
            let copy = member
                .cluster
                .get("stretchclusters", NAMESPACE, "orders")
                .await?;
            let objects = member.children("orders").await?.into_iter().chain([copy]);
            versions.extend(objects.map(|object| {
                let metadata = &object["metadata"];
                format!(
                    "{} {} {}",
                    member.name, metadata["name"], metadata["resourceVersion"]
                )
            }));
        }
        anyhow::Ok(versions)
    };
    let before = versions().await?;

    for successor in [north, west] {
        east.cluster
            .stretchplane()
            .args(["leader", "transfer", &successor.name])
            .run()
            .await?;
        has_passed(successor, "stretchcluster").await?;
    }
    north.operator.terminate().await?;
    north.operator.start().await?;
    has_passed(north, "nodepool").await?;
    has_passed(north, "projection").await?;
    assert_eq!(versions().await?, before);

    // Mending this takes three round trips, and so over a second.
    let status = east.shows("orders", "").await?["status"].take();
    let slow_passes = async || {
        let page = east.operator.metrics().await?;
        let within = |limit: &str| {
            page.value(&format!(r#"controller_runtime_reconcile_time_seconds_bucket{{controller="projection",le="{limit}"}}"#))
        };
        anyhow::Ok(within("+Inf")? - within("1")?)
    };
    let slow_before = slow_passes().await?;
    link.delay(Duration::from_millis(400), Duration::ZERO);
    east.cluster.delete("services", NAMESPACE, "orders").await?;
    eventually("a slow pass", PATIENCE, async || {
        ensure!(slow_passes().await? > slow_before);
        Ok(())
    })
    .await?;
    east.has("services", "orders", |_| true).await?;
    assert_eq!(east.shows("orders", "").await?["status"], status);
    Ok(())
}

/// Waits until a controller has had a steady pass, and the member publishes what the leader says.
async fn has_passed(member: &Member, controller: &str) -> Result {
    eventually(&format!("a pass of {controller} in {}", member.name), PATIENCE, async || {
        let page = member.operator.metrics().await?;
        page.value(&format!(r#"operator_controller_reconcile_last_success_timestamp_seconds{{controller="{controller}"}}"#))?;
        page.value("operator_stretchcluster_stalled").map(drop)
    })
    .await
}
