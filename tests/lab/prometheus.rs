//! A real Prometheus that scrapes operators, with the labels that our ServiceMonitor would add.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::monitoring::{items, rule_file};
use super::{Lab, PATIENCE, Result, Sample, eventually, free_address, http};

/// One Prometheus for all members. It scrapes and evaluates every second, until the test is over.
pub struct Prometheus {
    /// Where its web pages and API are.
    pub address: SocketAddr,
}

/// The file from which it reads the brokers to scrape.
const BROKERS: &str = "brokers.json";

impl Lab {
    /// Starts a Prometheus with the chart's rules. A target is a member and a replica's `--http`.
    pub async fn prometheus(&self, targets: &[(&str, SocketAddr)]) -> Result<Prometheus> {
        let members: BTreeSet<_> = targets.iter().map(|(member, _)| *member).collect();
        let rules = rule_file(self, &Vec::from_iter(members)).await?;
        Prometheus::start(self, targets, &rules).await
    }
}

impl Prometheus {
    /// Like [`Lab::prometheus`], with any rule file. Returns once every target has been scraped.
    pub async fn start(lab: &Lab, targets: &[(&str, SocketAddr)], rules: &Value) -> Result<Self> {
        let prometheus = Self {
            address: free_address()?,
        };
        let arguments = prometheus.configure(&lab.dir().join("prometheus"), targets, rules)?;
        let process = lab.spawn("prometheus", lab.tool("prometheus")?.args(arguments))?;
        let scraped = prometheus.has_scraped(targets.len()).await;
        process.ensure_running().and(scraped)?;
        Ok(prometheus)
    }

    /// Writes its configuration into `dir`, and returns the arguments with which to start it.
    pub fn configure(
        &self,
        dir: &Path,
        targets: &[(&str, SocketAddr)],
        rules: &Value,
    ) -> Result<[String; 3]> {
        let target = |(member, address): &(&str, SocketAddr)| {
            let labels = json!({"operator_member": member});
            json!({"targets": [address], "labels": labels})
        };
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [{
                "job_name": "stretchplane",
                "static_configs": targets.iter().map(target).collect::<Value>(),
            }, {
                "job_name": "stretchplane-brokers",
                "file_sd_configs": [{"files": [BROKERS], "refresh_interval": "1s"}],
            }],
        });
        std::fs::create_dir_all(dir)?;
        std::fs::write(dir.join("rules.json"), rules.to_string())?;
        std::fs::write(dir.join("config.json"), config.to_string())?;
        Ok([
            format!("--config.file={}/config.json", dir.display()),
            format!("--storage.tsdb.path={}/data", dir.display()),
            format!("--web.listen-address={}", self.address),
        ])
    }

    /// Has one that was started scrape these brokers too, as our second ServiceMonitor would.
    pub fn scrape_brokers(lab: &Lab, pods: &[(&str, Value)]) -> Result {
        let target = |(member, pod): &(&str, Value)| {
            let (metadata, address) = (&pod["metadata"], pod["status"]["podIP"].as_str());
            let mut ports = items(&pod["spec"]["containers"][0]["ports"]);
            let port = ports
                .find(|it| it["name"] == "metrics")
                .map_or(&Value::Null, |it| &it["containerPort"]);
            json!({"targets": [format!("{}:{port}", address.unwrap_or_default())], "labels": {
                "member": member,
                "pod": metadata["name"],
                "stretchcluster": metadata["labels"]["stretchplane.dev/cluster"],
                "stretchcluster_namespace": metadata["namespace"],
            }})
        };
        let targets: Value = pods.iter().map(target).collect();
        lab.write(&format!("prometheus/{BROKERS}"), targets.to_string())
            .map(drop)
    }

    /// Waits until it has scraped this many targets.
    pub async fn has_scraped(&self, targets: usize) -> Result {
        eventually("a first scrape of every target", PATIENCE, async || {
            ensure!(self.query("up").await?.len() == targets);
            Ok(())
        })
        .await
    }

    /// What an expression is now.
    pub async fn query(&self, expression: &str) -> Result<Vec<Sample>> {
        let mut path = String::from("query?query=");
        for byte in expression.bytes() {
            write!(path, "%{byte:02x}")?;
        }
        let data = self.api(&path).await.context(expression.to_owned())?;
        let sample = |series: &Value| {
            let mut labels: BTreeMap<_, _> = serde_json::from_value(series["metric"].clone())?;
            let value = series["value"][1]
                .as_str()
                .context("a sample has a value")?;
            Ok(Sample {
                name: labels.remove("__name__").unwrap_or_default(),
                labels,
                value: value.parse()?,
            })
        };
        items(&data["result"]).map(sample).collect()
    }

    /// The `data` of a page under `/api/v1/`, such as `rules` or `alerts`.
    pub async fn api(&self, path: &str) -> Result<Value> {
        let page = http::get(self.address, &format!("/api/v1/{path}")).await?;
        Ok(serde_json::from_str::<Value>(&page)?["data"].take())
    }
}
