//! What one Redpanda broker says of itself and its cluster.
//!
//! Redpanda leaves out lists that are empty, and versions differ in the fields that they have. A
//! field is required here only where a guess could lead to a wrong decision.

use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::http::{Http, Reply};
use crate::api::Settings;
use crate::engine::version::Version;
use crate::engine::{Admin, Error, Link, Probe, Site};
use crate::names::BrokerId;
use crate::plan::{BrokerView, Identity};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A busy broker always has a few replicas a moment behind. The last of them need not be waited
/// for, since the next restart first asks what it would put at risk.
const SETTLED_PERCENT: u32 = 90;

pub struct Client {
    site: Site,
    http: Http,
}

/// What a step asks of one broker.
#[async_trait]
pub trait Calls: Admin {
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply, Error>;

    async fn get(&self, path: &str) -> Result<Reply, Error> {
        self.call(Method::GET, path, None).await
    }

    async fn brokers(&self) -> Result<Vec<Broker>, Error> {
        self.get("/v1/brokers").await?.json().map(present)
    }
}

#[derive(Deserialize)]
pub struct Broker {
    node_id: i64,
    internal_rpc_address: String,
    membership_status: String,
    pub is_alive: Option<bool>,
    version: Option<String>,
    maintenance_status: Option<Maintenance>,
}

#[derive(Deserialize)]
pub struct Maintenance {
    pub draining: bool,
    #[serde(default)]
    pub finished: bool,
}

#[derive(Deserialize)]
pub struct SettingsStatus {
    node_id: i64,
    pub config_version: i64,
    restart: bool,
    #[serde(default)]
    pub invalid: Vec<String>,
    #[serde(default)]
    pub unknown: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Health {
    /// Negative for none.
    controller_id: Option<i64>,
    unhealthy_reasons: Vec<String>,
    nodes_down: Vec<i64>,
    leaderless_partitions: Vec<String>,
    leaderless_count: u64,
    under_replicated_partitions: Vec<String>,
    under_replicated_count: u64,
    nodes_in_recovery_mode: Vec<i64>,
    high_disk_usage_nodes: Vec<i64>,
}

#[async_trait]
impl Admin for Client {
    async fn probe(&self, within: Duration) -> Result<Probe, Error> {
        let deadline = Instant::now() + within;
        let ready: Value = self.read("/v1/status/ready", deadline).await?;
        if ready["status"] != "ready" {
            return Err(Error::Declined("it is still booting".to_owned()));
        }
        let node: Value = self.read("/v1/node_config", deadline).await?;
        let cluster: Value = self.read("/v1/cluster/uuid", deadline).await?;
        let (Some(id), Some(uuid)) = (node["node_id"].as_i64(), cluster["cluster_uuid"].as_str())
        else {
            return Err(Error::Declined("it has not joined a cluster".to_owned()));
        };

        let mut view = BrokerView {
            id: broker_id(id),
            cluster_id: uuid.to_owned(),
            version: String::new(),
            leader: None,
            is_learner: false,
            healthy: false,
            settled: false,
            needs_restart: false,
            under_replicated: false,
            alarms: Vec::new(),
            database: None,
        };
        let examined = self.examine(id, &mut view, deadline).await;
        let examined = examined.inspect_err(|error| tracing::debug!(id, "{error}"));
        let membership = examined.ok().flatten();
        view.healthy = membership.is_some();
        Ok(Probe {
            view,
            membership,
            revision: None,
        })
    }

    async fn strayed(&self, given: &Settings) -> Result<Vec<String>, Error> {
        let held: Settings = self.read("/v1/cluster_config", soon()).await?;
        let has_strayed = |(key, given): &(&String, &Value)| {
            held.get(*key).is_some_and(|held| differs(given, held))
        };
        let strayed = given.iter().filter(has_strayed);
        Ok(strayed.map(|(key, _)| key.clone()).collect())
    }
}

#[async_trait]
impl Calls for Client {
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply, Error> {
        self.http.send(method, path, body, soon()).await
    }
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self {
            site: link.site().clone(),
            http: Http::new(link),
        }
    }

    /// Fills in the view as far as it can, and gives the membership if the broker is healthy.
    async fn examine(
        &self,
        id: i64,
        view: &mut BrokerView,
        deadline: Instant,
    ) -> Result<Option<Vec<Identity>>, Error> {
        let health: Health = self.read("/v1/cluster/health_overview", deadline).await?;
        view.leader = health.controller_id.filter(|id| *id >= 0).map(broker_id);
        view.under_replicated = health.lacks_replicas();
        view.alarms = health.alarms();

        let brokers = present(self.read("/v1/brokers", deadline).await?);
        let Some(own) = brokers.iter().find(|broker| broker.node_id == id) else {
            return Ok(None);
        };
        let version = own.version.as_deref().and_then(Version::parse);
        view.version = version.map(|it| it.to_string()).unwrap_or_default();
        let is_cut_off = health.nodes_down.contains(&id)
            || (health.unhealthy_reasons.iter()).any(|reason| reason == "no_health_report");
        if view.leader.is_none() || is_cut_off {
            return Ok(None);
        }

        let settings: Vec<SettingsStatus> =
            self.read("/v1/cluster_config/status", deadline).await?;
        view.needs_restart = settings.iter().any(|it| it.node_id == id && it.restart);
        view.settled = !own.is_drained() && self.has_caught_up(deadline).await.unwrap_or(false);

        let identity = |broker: &Broker| Identity {
            id: broker.id(),
            broker: self.site.broker_at(&broker.internal_rpc_address),
            started: true,
            drained: broker.is_drained(),
            leaving: broker.is_leaving(),
        };
        Ok(Some(brokers.iter().map(identity).collect()))
    }

    /// Before 25.1 a broker cannot say, and only the cluster's count of lagging partitions shows it.
    async fn has_caught_up(&self, deadline: Instant) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Recovery {
            load_reclaimed_pc: u32,
        }
        let path = "/v1/broker/post_restart_probe";
        let reply = self.http.send(Method::GET, path, None, deadline).await?;
        let recovery: Option<Recovery> = reply.json_if_found()?;
        Ok(recovery.is_none_or(|it| it.load_reclaimed_pc >= SETTLED_PERCENT))
    }

    async fn read<T: DeserializeOwned>(&self, path: &str, deadline: Instant) -> Result<T, Error> {
        let reply = self.http.send(Method::GET, path, None, deadline).await?;
        reply.json()
    }
}

impl Broker {
    pub fn id(&self) -> BrokerId {
        broker_id(self.node_id)
    }

    /// It holds the cluster's one maintenance slot.
    pub fn is_drained(&self) -> bool {
        (self.maintenance_status.as_ref()).is_some_and(|status| status.draining)
    }

    pub fn is_leaving(&self) -> bool {
        self.membership_status == "draining"
    }
}

impl SettingsStatus {
    pub fn id(&self) -> BrokerId {
        broker_id(self.node_id)
    }
}

impl Health {
    /// The lists are cut short, and older versions have no counts.
    fn lacks_replicas(&self) -> bool {
        self.leaderless_count > 0
            || self.under_replicated_count > 0
            || !self.leaderless_partitions.is_empty()
            || !self.under_replicated_partitions.is_empty()
    }

    fn alarms(&self) -> Vec<String> {
        let lists = [
            ("high_disk_usage_nodes", &self.high_disk_usage_nodes),
            ("nodes_in_recovery_mode", &self.nodes_in_recovery_mode),
        ];
        let raised = lists.into_iter().filter(|(_, nodes)| !nodes.is_empty());
        let alarm = |(name, nodes): (&str, &Vec<i64>)| {
            let mut nodes = nodes.clone();
            nodes.sort_unstable();
            format!("{name} {nodes:?}")
        };
        raised.map(alarm).collect()
    }
}

fn present(mut brokers: Vec<Broker>) -> Vec<Broker> {
    brokers.retain(|broker| broker.membership_status != "removed");
    brokers.sort_by_key(|broker| broker.node_id);
    brokers
}

fn soon() -> Instant {
    Instant::now() + CALL_TIMEOUT
}

fn broker_id(id: i64) -> BrokerId {
    BrokerId(id.to_string())
}

/// Redpanda hides secrets and respells what it is given, as `"5"` to `5`. So only what plainly
/// differs counts.
fn differs(given: &Value, held: &Value) -> bool {
    let plain = |value: &Value| {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_lowercase);
        text.parse().map_or(text, |number: f64| number.to_string())
    };
    match (given, held) {
        (Value::Array(given), Value::Array(held)) => {
            given.len() != held.len() || given.iter().zip(held).any(|(a, b)| differs(a, b))
        }
        (Value::Array(_) | Value::Object(_), _) | (_, Value::Array(_) | Value::Object(_)) => false,
        // It holds "no limit" as either of these.
        _ if [given, held].iter().all(|it| it.is_null() || **it == -1) => false,
        _ => held != "[secret]" && plain(given) != plain(held),
    }
}
