//! A real Prometheus, with the chart's rules, watches a real group through real faults.
//!
//! Here an alert is checked as far as pending, under the rules as they ship. `firing` goes further.

mod firing;
mod postgres;
mod watch;

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use self::watch::{Watch, scrape_brokers, text};
use crate::lab::full::{MEMBERS, Node, Stretch};
use crate::lab::monitoring::{items, rule_file, rules};
use crate::lab::{self, Lab, PATIENCE, Result, Test, consistently, eventually};

/// A copy of `OperatorReconcileRunaway` that forgets in 10 s, where the original takes 5 minutes.
const BRIEF_RUNAWAY: &str = "BriefRunaway";

/// How quick and how full this machine's disk is, is not the test's to say.
const NOT_OF_THE_DISK: &str = r#"alertname!~"StretchClusterSlowDisk|StretchClusterVolumeFilling""#;

pub fn tests() -> Vec<Test> {
    let mut tests =
        lab::tests![every_query_finds_series_and_each_fault_raises_its_alert_until_it_is_mended];
    if lab::is_set("STRETCHPLANE_TEST_ALERTS") {
        tests.extend(firing::tests());
    }
    tests
}

async fn every_query_finds_series_and_each_fault_raises_its_alert_until_it_is_mended(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let (s3, mut orders) = (world.store().await?, world.etcd("orders"));
    orders.spec["backup"] = s3.at("orders");
    orders.apply(&world["east"]).await?;
    orders.ready().await?;
    orders.reaches(&world["east"], "BackedUp=True").await?;
    let watch = Watch::start(&lab, &world, &orders, with_a_brief_runaway(&lab).await?).await?;

    let shop = world.postgres("shop").await?;
    shop.apply(&world["east"]).await?;
    shop.ready().await?;
    scrape_brokers(&lab, &[&orders, &shop]).await?;

    watch.every_rule_finds_series().await?;
    watch.every_panel_finds_series().await?;
    let silent = async || watch.none(&format!("ALERTS{{{NOT_OF_THE_DISK}}}")).await;
    // For a moment, Prometheus rightly misses the targets that it has yet to scrape, and the brief rule recalls the founding.
    eventually("silence", PATIENCE, silent).await?;
    consistently("silence", Duration::from_secs(5), silent).await?;
    scrape_brokers(&lab, &[&orders]).await?;
    world["east"]
        .kubectl(&["delete", "stretch", "shop", "-n", &world.namespace])
        .await?;
    watch.clears().await?;

    drifted_copy(&watch, &orders)
        .await
        .context("a drifted copy")?;
    lost_quorum(&watch).await.context("a lost quorum")?;
    frozen_peer(&watch).await.context("a frozen peer")?;
    spinning_controller(&watch)
        .await
        .context("a spinning controller")?;

    // Faults take the operator down paths that need rights of their own.
    watch
        .none(r#"rest_client_requests_total{code="403"}"#)
        .await
}

async fn with_a_brief_runaway(lab: &Lab) -> Result<Value> {
    let shipped = rule_file(lab, &MEMBERS).await?;
    let runaway = rules(&shipped).find(|rule| rule["alert"] == "OperatorReconcileRunaway");
    let brief = text(&runaway.context("no such alert")?["expr"])?.replace("[5m]", "[10s]");
    let brief = json!({"name": "test", "rules": [
        {"alert": BRIEF_RUNAWAY, "expr": brief, "for": "5m"},
    ]});
    let groups: Vec<_> = items(&shipped["groups"]).chain([&brief]).collect();
    Ok(json!({"groups": groups}))
}

async fn drifted_copy(watch: &Watch<'_>, orders: &Stretch<'_>) -> Result {
    let west = &watch.world["west"];
    let mut drifted = watch.world.etcd("orders");
    drifted.spec.clone_from(&orders.spec);
    drifted.spec["progressDeadlineSeconds"] = json!(900);
    orders.apply(west).await?;
    orders.reaches(west, "SpecSynced=True").await?;
    drifted.apply(west).await?;
    let labels = format!(
        r#"member="west",stretchcluster="orders",stretchcluster_namespace="{}""#,
        watch.world.namespace
    );
    watch.pending("StretchClusterSpecDrift", &labels).await?;
    // A few seconds of honest work, such as the deletion before this, are enough for the brief rule.
    let others = format!(r#"member!="west",alertname!="{BRIEF_RUNAWAY}",{NOT_OF_THE_DISK}"#);
    watch.none(&format!("ALERTS{{{others}}}")).await?;
    orders.apply(west).await?;
    watch.clears().await
}

async fn lost_quorum(watch: &Watch<'_>) -> Result {
    let world = watch.world;
    world.isolate(&world["east"]).await?;
    world.isolate(&world["west"]).await?;
    for member in MEMBERS {
        let labels = format!(r#"operator_member="{member}",severity="critical""#);
        watch.pending("OperatorRaftNoLeader", &labels).await?;
    }
    let old_news = async || watch.none("operator_stretchcluster_brokers_ready").await;
    eventually("gauges that nobody confirms to vanish", PATIENCE, old_news).await?;
    world.heal().await?;
    eventually("the gauges to return", PATIENCE, async || {
        let healthy = "operator_stretchcluster_replication_health == 1";
        ensure!(watch.prometheus.query(healthy).await?.len() == MEMBERS.len());
        Ok(())
    })
    .await?;
    watch.clears().await
}

async fn frozen_peer(watch: &Watch<'_>) -> Result {
    let leader = watch.world.settled().await?;
    let peer = watch.world.others(leader)[0];
    let (from, to) = (&leader.name, &peer.name);
    signal_replicas(peer, "SIGSTOP").await?;
    let pending = async {
        let link = format!(r#"operator_member="{from}",peer="{to}""#);
        watch.pending("OperatorRaftPeerUnreachable", &link).await?;
        let member = format!(r#"member="{to}""#);
        watch
            .pending("StretchClusterMemberUnreachable", &member)
            .await?;
        watch
            .pending("StretchClusterBrokerCountSkew", &member)
            .await?;
        watch.pending("StretchClusterNotFaultTolerant", "").await?;
        watch
            .pending("OperatorAbsent", &format!("operator_{member}"))
            .await?;
        watch
            .none(r#"ALERTS{alertname="OperatorRaftNoLeader"}"#)
            .await
    };
    // Even on failure, since the next test uses the same pods.
    pending.await.and(signal_replicas(peer, "SIGCONT").await)?;
    watch.clears().await
}

async fn signal_replicas(node: &Node, signal: &str) -> Result {
    let pods = node.operator_pods().await?;
    try_join_all(pods.iter().map(|pod| node.signal(pod, signal))).await?;
    Ok(())
}

/// Another controller fights ours over a StatefulSet. It returns only if it fails.
async fn meddle(watch: &Watch<'_>) -> Result {
    let (east, namespace) = (&watch.world["east"], &watch.world.namespace);
    for round in 0.. {
        let patch = json!({"metadata": {"annotations": {"round": round.to_string()}}});
        east.patch("statefulsets", namespace, "orders-east", &patch)
            .await?;
    }
    Ok(())
}

async fn spinning_controller(watch: &Watch<'_>) -> Result {
    let labels = r#"operator_member="east",controller="nodepool""#;
    let pending = async {
        watch.pending(BRIEF_RUNAWAY, labels).await?;
        // The slower the machine, the more of the window it takes to count enough passes.
        let alert = format!(r#"ALERTS{{alertname="OperatorReconcileRunaway",{labels}}}"#);
        eventually(&alert, Duration::from_mins(6), async || {
            ensure!(!watch.prometheus.query(&alert).await?.is_empty());
            Ok(())
        })
        .await
    };
    tokio::select! {
        failed = meddle(watch) => return failed,
        pending = pending => pending?,
    }
    watch.clears().await
}
