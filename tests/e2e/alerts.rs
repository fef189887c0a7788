//! A real Prometheus, with the chart's rules, watches a real group through real faults.
//!
//! An alert is checked as far as pending. That it then fires is the business of `light::alerts`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::lab::full::{MEMBERS, Node, Stretch, World, http_address};
use crate::lab::monitoring::{dashboard, items, rule_file, rules};
use crate::lab::{self, Lab, PATIENCE, Prometheus, Result, Test, consistently, eventually};

/// A copy of `OperatorReconcileRunaway` that forgets in 10 s, where the original takes 5 minutes.
const BRIEF_RUNAWAY: &str = "BriefRunaway";
/// These count events over minutes, so they rightly outlast a fault that caused those events.
const LONG_MEMORIES: &str = "OperatorRaftMessagesDropped|OperatorRaftLeaderFlapping|\
                             OperatorReconcileErrors|OperatorReconcileRunaway";

pub fn tests() -> Vec<Test> {
    lab::tests![every_query_finds_series_and_each_fault_raises_its_alert_until_it_is_mended]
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
    let watch = Watch::start(&lab, &world).await?;

    watch.every_rule_finds_series().await?;
    watch.every_panel_finds_series().await?;
    let silent = async || watch.none("ALERTS").await;
    // A Prometheus that has yet to scrape every target rightly misses some, for a moment.
    eventually("silence", Duration::from_secs(10), silent).await?;
    consistently("silence", Duration::from_secs(5), silent).await?;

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
    watch.none(r#"ALERTS{member!="west"}"#).await?;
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

/// Another controller fights ours over a StatefulSet.
async fn spinning_controller(watch: &Watch<'_>) -> Result {
    let (east, namespace) = (&watch.world["east"], &watch.world.namespace);
    let meddle = async {
        for round in 0.. {
            let patch = json!({"metadata": {"annotations": {"round": round.to_string()}}});
            east.patch("statefulsets", namespace, "orders-east", &patch)
                .await?;
        }
        Ok(())
    };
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
        failed = meddle => return failed,
        pending = pending => pending?,
    }
    watch.clears().await
}

struct Watch<'a> {
    world: &'a World,
    prometheus: Prometheus,
    /// As the chart ships them.
    rules: Value,
}

impl<'a> Watch<'a> {
    async fn start(lab: &Lab, world: &'a World) -> Result<Self> {
        let mut targets = Vec::new();
        for node in &world.nodes {
            eventually("earlier tests' objects to go", PATIENCE * 2, async || {
                let page = node.metrics().await?;
                ensure!(page.select("operator_stretchcluster_stalled").len() == 1);
                Ok(())
            })
            .await?;
            for pod in node.operator_pods().await? {
                targets.push((&*node.name, http_address(&pod)?));
            }
        }

        let shipped = rule_file(lab, &MEMBERS).await?;
        let runaway = rules(&shipped).find(|rule| rule["alert"] == "OperatorReconcileRunaway");
        let brief = text(&runaway.context("no such alert")?["expr"])?.replace("[5m]", "[10s]");
        let brief = json!({"name": "test", "rules": [
            {"alert": BRIEF_RUNAWAY, "expr": brief, "for": "5m"},
        ]});
        let groups: Vec<_> = items(&shipped["groups"]).chain([&brief]).collect();
        Ok(Self {
            world,
            prometheus: Prometheus::start(lab, &targets, &json!({"groups": groups})).await?,
            rules: shipped,
        })
    }

    /// With its thresholds taken away an alert must find series, or it could never fire.
    async fn every_rule_finds_series(&self) -> Result {
        for rule in rules(&self.rules) {
            let mut query = text(rule.get("record").unwrap_or(&rule["expr"]))?.to_owned();
            for comparison in ["== ", "> ", ">= ", "< "] {
                query = query.replace(comparison, &format!("{comparison}bool "));
            }
            let query = query.replace("unless", "and").replace(" offset 2m", "");
            self.some(&query).await?;
        }
        Ok(())
    }

    async fn every_panel_finds_series(&self) -> Result {
        let dashboard = dashboard()?;
        let panels = || items(&dashboard["panels"]);
        for target in panels().flat_map(|panel| items(&panel["targets"])) {
            for filters in [[".*"; 3], ["west", "nodepool", "orders"]] {
                let query = interpolate(text(&target["expr"])?, filters);
                let series = self.some(&query).await?;
                let legend = text(&target["legendFormat"])?;
                for (label, _) in legend.split("{{").filter_map(|part| part.split_once("}}")) {
                    let found = series.iter().all(|it| it.labels.contains_key(label));
                    ensure!(found, "{query} lacks {label}, which its legend shows");
                }
            }
        }
        for variable in items(&dashboard["templating"]["list"]) {
            if let Some(arguments) = text(&variable["query"])?.strip_prefix("label_values(") {
                let (selector, label) = arguments.rsplit_once(", ").context("two arguments")?;
                let series = self.some(&interpolate(selector, [".*"; 3])).await?;
                ensure!(series[0].labels.contains_key(label.trim_end_matches(')')));
            }
        }

        // Each region must name the same leader, from nothing but its own series.
        let who_leads = panels().find(|panel| panel["title"] == "Who leads?");
        let who_leads = text(&who_leads.context("no such panel")?["targets"][0]["expr"])?;
        let leader = &*self.world.settled().await?.name;
        for member in MEMBERS.into_iter().chain([".*"]) {
            let regional = format!(r#"{{operator_member=~"{member}", "#);
            let query = interpolate(&who_leads.replace('{', &regional), [".*"; 3]);
            let series = self.some(&query).await?;
            let named: Vec<_> = series.iter().map(|it| &it.labels["leader"]).collect();
            assert_eq!(named, [leader], "as {member} sees it");
        }
        Ok(())
    }

    /// Waits for the alert, and checks that every alert's annotations came out as text.
    async fn pending(&self, alert: &str, labels: &str) -> Result {
        let query = format!(r#"ALERTS{{alertname="{alert}",{labels}}}"#);
        self.some(&query).await?;
        let alerts = self.prometheus.api("alerts").await?.to_string();
        let broken = ["error expanding", "<no value>", "{{"];
        ensure!(!broken.iter().any(|mark| alerts.contains(mark)), alerts);
        Ok(())
    }

    async fn clears(&self) -> Result {
        let query = format!(r#"ALERTS{{alertname!~"{LONG_MEMORIES}"}}"#);
        let cleared = async || self.none(&query).await;
        eventually("the alerts to clear", PATIENCE * 2, cleared).await
    }

    async fn some(&self, query: &str) -> Result<Vec<lab::Sample>> {
        eventually(query, PATIENCE * 2, async || {
            let series = self.prometheus.query(query).await?;
            ensure!(!series.is_empty(), "it finds no series");
            Ok(series)
        })
        .await
    }

    async fn none(&self, query: &str) -> Result {
        let series = self.prometheus.query(query).await?;
        let found: BTreeSet<_> = series.into_iter().map(|it| it.labels).collect();
        ensure!(found.is_empty(), "{query} finds {found:?}");
        Ok(())
    }
}

/// Fills in a dashboard's variables, as Grafana would.
fn interpolate(query: &str, [member, controller, stretchcluster]: [&str; 3]) -> String {
    query
        .replace("$job", "stretchplane")
        .replace("$member", member)
        .replace("$controller", controller)
        .replace("$stretchcluster", stretchcluster)
        .replace("$__rate_interval", "1m")
        .replace("$__range", "1h")
}

fn text(value: &Value) -> Result<&str> {
    value
        .as_str()
        .with_context(|| format!("{value} is not text"))
}
