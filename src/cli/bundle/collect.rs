//! Reads all that is ours from one cluster. What comes back still holds its secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use futures::{AsyncReadExt, StreamExt};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Pod, Secret, Service};
use kube::api::{ApiResource, LogParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::api::{Command, labels};
use crate::cli::check::Site;
use crate::cli::contexts::Reached;
use crate::cli::listing::{self, items, text};
use crate::cli::waiting::announced;
use crate::cli::{OPERATOR_LABEL, request};
use crate::cluster::Kind;
use crate::cluster::client::{describe, is_not_found};

/// Logs are held in memory until every secret is known.
const MOST_LOGS: usize = 200;
const MOST_METRICS: usize = 64;
const AT_ONCE: usize = 8;
const TIME_TO_SCRAPE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Haul {
    /// By their kind's plural.
    pub objects: BTreeMap<String, Vec<Value>>,
    pub metrics: Option<String>,
    /// By `NAMESPACE/POD`.
    pub broker_metrics: BTreeMap<String, String>,
    /// By a path of the form `NAMESPACE/POD/CONTAINER.log`.
    pub logs: BTreeMap<String, String>,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
}

struct Collector<'a> {
    client: &'a Client,
    haul: Haul,
    /// A broker's log may quote a Secret, which can be scrubbed only if we could read it.
    knows_every_secret: bool,
}

/// One run of one container.
struct Log {
    namespace: String,
    pod: String,
    container: String,
    previous: bool,
}

impl Haul {
    pub async fn collect(reached: &Reached, site: &Site, tail: u32) -> Self {
        let mut collector = Collector {
            client: &reached.client,
            haul: Self::default(),
            knows_every_secret: true,
        };
        let context = &reached.context;
        let everything = async {
            collector.objects(site).await;
            collector.events().await;
            collector.metrics(site).await;
            collector.broker_metrics().await;
            collector.logs(tail).await;
        };
        announced(&format!("the objects and logs of {context}"), everything).await;
        let mut haul = collector.haul;
        for gap in &mut haul.gaps {
            *gap = format!("{context}: {gap}");
        }
        haul
    }
}

impl Collector<'_> {
    async fn objects(&mut self, site: &Site) {
        for kind in Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::Namespace)
        {
            let selector = if kind == Kind::StretchCluster {
                ""
            } else {
                labels::CLUSTER
            };
            self.list(&kind.resource(), None, selector).await;
        }
        for (resource, selector) in [
            (ApiResource::erase::<Deployment>(&()), OPERATOR_LABEL),
            (ApiResource::erase::<Pod>(&()), OPERATOR_LABEL),
            (ApiResource::erase::<Service>(&()), OPERATOR_LABEL),
            (ApiResource::erase::<Lease>(&()), ""),
        ] {
            self.list(&resource, Some(&site.namespace), selector).await;
        }

        let mut wanted = BTreeSet::from([(site.namespace.clone(), site.tls_secret_name.clone())]);
        for object in self.haul.objects.values().flatten() {
            let namespace = text(object, "/metadata/namespace");
            let names = secrets_in_variables(object).into_iter();
            wanted.extend(names.map(|name| (namespace.to_owned(), name.to_owned())));
        }
        for (namespace, name) in wanted {
            let secrets = Api::<Secret>::namespaced(self.client.clone(), &namespace);
            match secrets.get_opt(&name).await {
                Ok(secret) => self.keep("secrets", secret.map(|secret| json!(secret))),
                Err(error) => self.miss("secrets", &error),
            }
        }
    }

    async fn list(&mut self, resource: &ApiResource, namespace: Option<&str>, selector: &str) {
        match listing::list(self.client, resource, namespace, selector).await {
            Ok(objects) => self.keep(&resource.plural, objects),
            Err(error) if is_not_found(&error) => {}
            Err(error) => self.miss(&resource.plural, &error),
        }
    }

    /// Other people's workloads share the namespaces, and their Events are not ours to take.
    async fn events(&mut self) {
        let uids = self.haul.objects.values().flatten();
        let uids: BTreeSet<_> = uids
            .map(|it| text(it, "/metadata/uid").to_owned())
            .collect();
        let own = self.client.default_namespace();
        let mut prefixes = BTreeMap::from([(own.to_owned(), vec!["stretchplane".to_owned()])]);
        for pool in self.haul.objects.get("nodepools").into_iter().flatten() {
            let in_namespace = prefixes.entry(text(pool, "/metadata/namespace").to_owned());
            (in_namespace.or_default()).push(format!("{}-", text(pool, "/metadata/name")));
        }
        for copy in self
            .haul
            .objects
            .get("stretchclusters")
            .into_iter()
            .flatten()
        {
            (prefixes.entry(text(copy, "/metadata/namespace").to_owned())).or_default();
        }

        let resource = ApiResource::erase::<Event>(&());
        for (namespace, prefixes) in prefixes {
            // The names find the Events of pods that are gone.
            let is_ours = |event: &Value| {
                let name = text(event, "/involvedObject/name");
                uids.contains(text(event, "/involvedObject/uid"))
                    || event["involvedObject"]["kind"] == "StretchCluster"
                    || prefixes.iter().any(|prefix| name.starts_with(prefix))
            };
            match listing::list(self.client, &resource, Some(&namespace), "").await {
                Ok(events) => self.keep("events", events.into_iter().filter(is_ours)),
                Err(error) => self.miss("events", &error),
            }
        }
    }

    async fn metrics(&mut self, site: &Site) {
        let page = async {
            site.view
                .as_ref()
                .map_err(|cause| anyhow::anyhow!("{cause}"))?;
            let result: Value = request::look_up(self.client, &Command::Metrics).await?;
            let packed = BASE64_STANDARD.decode(text(&result, "/page"))?;
            anyhow::Ok(io::read_to_string(GzDecoder::new(&*packed))?)
        };
        match page.await {
            Ok(page) => self.haul.metrics = Some(page),
            Err(error) => {
                (self.haul.gaps).push(format!("the operator's view and metrics: {error:#}"))
            }
        }
    }

    /// Through the API server, since the caller is seldom on the pods' network.
    async fn broker_metrics(&mut self) {
        let pods = self.haul.objects.get("pods").into_iter().flatten();
        let mut pages = Vec::from_iter(pods.filter_map(metrics_page));
        if pages.len() > MOST_METRICS {
            let gap = format!("the metrics of brokers beyond the first {MOST_METRICS}");
            self.haul.gaps.push(gap);
            pages.truncate(MOST_METRICS);
        }
        let client = self.client;
        let fetch = async |path: String| {
            let page = client.request_text(http::Request::get(path).body(Vec::new())?);
            anyhow::Ok(tokio::time::timeout(TIME_TO_SCRAPE, page).await??)
        };
        let fetch = async |(broker, path)| (broker, fetch(path).await);
        let mut fetched = futures::stream::iter(pages).map(fetch).buffered(AT_ONCE);
        while let Some((broker, page)) = fetched.next().await {
            match page {
                Ok(page) => drop(self.haul.broker_metrics.insert(broker, page)),
                Err(error) => {
                    (self.haul.gaps).push(format!("the metrics of {broker}: {}", describe(&*error)))
                }
            }
        }
    }

    async fn logs(&mut self, tail: u32) {
        if !self.knows_every_secret {
            let gap = "logs: without the objects above, secrets in them could not be recognised";
            return self.haul.gaps.push(gap.to_owned());
        }
        let mut pods: Vec<_> = self
            .haul
            .objects
            .get("pods")
            .into_iter()
            .flatten()
            .collect();
        pods.sort_by_key(|pod| {
            let is_broker = pod["metadata"]["labels"][labels::CLUSTER].is_string();
            let mut containers = items(pod, "/status/containerStatuses").iter();
            (is_broker, containers.all(|it| it["ready"] == true))
        });
        let mut logs: Vec<_> = pods.into_iter().flat_map(Log::all_of).collect();
        if logs.len() > MOST_LOGS {
            let gap = format!(
                "{} logs beyond the first {MOST_LOGS}",
                logs.len() - MOST_LOGS
            );
            self.haul.gaps.push(gap);
            logs.truncate(MOST_LOGS);
        }
        let client = self.client;
        let fetch = async |log: Log| (log.path(), log.fetch(client, tail).await);
        let mut fetched = futures::stream::iter(logs).map(fetch).buffered(AT_ONCE);
        while let Some((path, log)) = fetched.next().await {
            match log {
                Ok(log) => drop(self.haul.logs.insert(path, log)),
                Err(error) => self
                    .haul
                    .gaps
                    .push(format!("{path}: {}", describe(&*error))),
            }
        }
    }

    fn keep(&mut self, plural: &str, objects: impl IntoIterator<Item = Value>) {
        let kept = self.haul.objects.entry(plural.to_owned());
        kept.or_default().extend(objects);
    }

    fn miss(&mut self, plural: &str, error: &kube::Error) {
        self.knows_every_secret &= !matches!(plural, "secrets" | "stretchclusters" | "nodepools");
        self.haul
            .gaps
            .push(format!("{plural}: {}", describe(error)));
    }
}

impl Log {
    fn all_of(pod: &Value) -> Vec<Self> {
        let statuses = ["/status/initContainerStatuses", "/status/containerStatuses"];
        let mut logs = Vec::new();
        for status in statuses.iter().flat_map(|pointer| items(pod, pointer)) {
            let has_restarted = status["restartCount"].as_u64() > Some(0);
            let runs = [false].into_iter().chain(has_restarted.then_some(true));
            logs.extend(runs.map(|previous| Self {
                namespace: text(pod, "/metadata/namespace").to_owned(),
                pod: text(pod, "/metadata/name").to_owned(),
                container: text(status, "/name").to_owned(),
                previous,
            }));
        }
        logs
    }

    fn path(&self) -> String {
        let run = if self.previous { ".previous" } else { "" };
        format!(
            "{}/{}/{}{run}.log",
            self.namespace, self.pod, self.container
        )
    }

    async fn fetch(&self, client: &Client, tail: u32) -> anyhow::Result<String> {
        let params = LogParams {
            container: Some(self.container.clone()),
            previous: self.previous,
            tail_lines: Some(tail.into()),
            ..LogParams::default()
        };
        let pods = Api::<Pod>::namespaced(client.clone(), &self.namespace);
        let mut log = Vec::new();
        let mut stream = Box::pin(pods.log_stream(&self.pod, &params).await?);
        stream.read_to_end(&mut log).await?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }
}

/// A running broker as `NAMESPACE/POD`, with the API server's path to its metrics.
fn metrics_page(pod: &Value) -> Option<(String, String)> {
    let is_broker = pod["metadata"]["labels"][labels::TEMPLATE].is_string();
    let mut ports = items(pod, "/spec/containers/0/ports").iter();
    let port = &ports.find(|port| port["name"] == "metrics")?["containerPort"];
    let (namespace, name) = (
        text(pod, "/metadata/namespace"),
        text(pod, "/metadata/name"),
    );
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/metrics");
    (is_broker && pod["status"]["phase"] == "Running")
        .then(|| (format!("{namespace}/{name}"), path))
}

/// The Secrets from which variables are filled, anywhere in `value`. A program may log those.
fn secrets_in_variables(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(secrets_in_variables).collect(),
        Value::Object(fields) => {
            let here = ["/secretKeyRef/name", "/secretRef/name"].map(|at| text(value, at));
            let here = here.into_iter().filter(|name| !name.is_empty());
            here.chain(fields.values().flat_map(secrets_in_variables))
                .collect()
        }
        _ => Vec::new(),
    }
}
