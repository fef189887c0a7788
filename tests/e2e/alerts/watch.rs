//! A real Prometheus beside a world, and what the tests ask of it.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::lab::full::{MEMBERS, Stretch, World, http_address};
use crate::lab::monitoring::{dashboard, items, rules};
use crate::lab::{self, Lab, PATIENCE, Prometheus, Result, eventually};

/// These count events over minutes, so they rightly outlast a fault that caused those events. Or they tell of this machine's disk.
const LONG_MEMORIES: &str = "OperatorRaftMessagesDropped|OperatorRaftLeaderFlapping|\
                             OperatorReconcileErrors|OperatorReconcileRunaway|\
                             StretchClusterVolumeFilling|StretchClusterSlowDisk|StretchClusterEngineLeaderFlapping";

pub struct Watch<'a> {
    pub world: &'a World,
    pub prometheus: Prometheus,
    rules: Value,
}

impl<'a> Watch<'a> {
    pub async fn start(
        lab: &Lab,
        world: &'a World,
        orders: &Stretch<'_>,
        rules: Value,
    ) -> Result<Self> {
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
        let prometheus = Prometheus::start(lab, &targets, &rules).await?;
        scrape_brokers(lab, &[orders]).await?;
        Ok(Self {
            world,
            prometheus,
            rules,
        })
    }

    /// With its thresholds taken away an alert must find series, or it could never fire.
    pub async fn every_rule_finds_series(&self) -> Result {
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

    pub async fn every_panel_finds_series(&self) -> Result {
        let dashboard = dashboard()?;
        let panels = || items(&dashboard["panels"]);
        for target in panels().flat_map(|panel| items(&panel["targets"])) {
            for filters in [[".*"; 3], ["west", "nodepool", "orders|shop"]] {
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
    pub async fn pending(&self, alert: &str, labels: &str) -> Result {
        let query = format!(r#"ALERTS{{alertname="{alert}",{labels}}}"#);
        self.some(&query).await?;
        let alerts = self.prometheus.api("alerts").await?.to_string();
        let broken = ["error expanding", "<no value>", "{{"];
        ensure!(!broken.iter().any(|mark| alerts.contains(mark)), alerts);
        Ok(())
    }

    pub async fn firing(&self, alert: &str, labels: &str) -> Result {
        self.pending(alert, &format!(r#"alertstate="firing",{labels}"#))
            .await
    }

    /// Shows that it takes the fault which follows to fire them.
    pub async fn until_silent(&self, alerts: &[&str]) -> Result {
        let query = format!(r#"ALERTS{{alertname=~"{}"}}"#, alerts.join("|"));
        eventually("silence", PATIENCE * 2, async || self.none(&query).await).await
    }

    pub async fn clears(&self) -> Result {
        let query = format!(r#"ALERTS{{alertname!~"{LONG_MEMORIES}"}}"#);
        let cleared = async || self.none(&query).await;
        eventually("the alerts to clear", PATIENCE * 2, cleared).await
    }

    pub async fn some(&self, query: &str) -> Result<Vec<lab::Sample>> {
        eventually(query, PATIENCE * 2, async || {
            let series = self.prometheus.query(query).await?;
            ensure!(!series.is_empty(), "it finds no series");
            Ok(series)
        })
        .await
    }

    pub async fn none(&self, query: &str) -> Result {
        let series = self.prometheus.query(query).await?;
        let found: BTreeSet<_> = series.into_iter().map(|it| it.labels).collect();
        ensure!(found.is_empty(), "{query} finds {found:?}");
        Ok(())
    }
}

/// Has Prometheus scrape the first broker of each in every member, and no others.
pub async fn scrape_brokers(lab: &Lab, stretches: &[&Stretch<'_>]) -> Result {
    let mut brokers = Vec::new();
    for stretch in stretches {
        for node in &stretch.world.nodes {
            let broker = format!("{}-{}-0", stretch.name, node.name);
            brokers.push((
                &*node.name,
                node.get("pods", &stretch.world.namespace, &broker).await?,
            ));
        }
    }
    Prometheus::scrape_brokers(lab, &brokers)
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

pub fn text(value: &Value) -> Result<&str> {
    value
        .as_str()
        .with_context(|| format!("{value} is not text"))
}
