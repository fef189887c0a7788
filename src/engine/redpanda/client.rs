//! What one Redpanda broker says of itself and its cluster.
//!
//! Redpanda leaves out lists that are empty, and versions differ in the fields that they have. A
//! field is required here only where a guess could lead to a wrong decision.

use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::http::{Http, Reply};
use super::partitions::{Replica, first_fragile};
use super::{LEAST_FREE, LOW_DISK, TOPIC_REPLICAS};
use crate::api::{Accounts, Settings};
use crate::engine::version::Version;
use crate::engine::{Admin, Error, Link, Probe, Site};
use crate::names::BrokerId;
use crate::plan::{BrokerView, Identity};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS_AT_TOPICS: Duration = Duration::from_secs(15);
/// A busy broker always has a few replicas a moment behind. The last of them need not be waited
/// for, since the next restart first asks what it would put at risk.
const SETTLED_PERCENT: u32 = 90;

pub struct Client {
    site: Site,
    http: Http,
    last: Mutex<Option<Findings>>,
    topics: Mutex<Option<Topics>>,
}

/// What only the cluster's health report tells.
///
/// A broker renews that report by asking each peer in turn, for up to 10 s each. So while a region
/// drops packets, the brokers that work are slow to give it. That is no news of them, and what was
/// found last stands.
#[derive(Clone)]
struct Findings {
    version: String,
    needs_restart: bool,
    under_replicated: bool,
    alarms: Vec<String>,
}

/// The controller's partition, of which each broker knows without asking another.
#[derive(Deserialize)]
struct Controller {
    /// Negative for none.
    leader_id: i64,
    #[serde(default)]
    replicas: Vec<Replica>,
}

/// What the controller knows of all topics. That is dear to ask, and seldom changes.
#[derive(Clone)]
struct Topics {
    asked_at: Instant,
    default_to_one_replica: bool,
    fragile_partition: Option<String>,
}

#[derive(Deserialize)]
struct Disk {
    free: u64,
}

/// What a step asks of one broker.
#[async_trait]
pub trait Calls: Admin {
    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply, Error>;

    /// Only the controller takes it.
    async fn authorize(&self, accounts: &Accounts) -> Result<(), Error>;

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
    rack: Option<String>,
    membership_status: String,
    pub is_alive: Option<bool>,
    version: Option<String>,
    maintenance_status: Option<Maintenance>,
    #[serde(default)]
    disk_space: Vec<Disk>,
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
    unhealthy_reasons: Vec<String>,
    nodes_down: Vec<i64>,
    leaderless_partitions: Vec<String>,
    leaderless_count: u64,
    under_replicated_partitions: Vec<String>,
    under_replicated_count: u64,
    nodes_in_recovery_mode: Vec<i64>,
    /// From 25.1 on.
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

        let controller = self
            .read("/v1/partitions/redpanda/controller/0", deadline)
            .await;
        let leader = controller.ok().filter(|it: &Controller| {
            it.leader_id >= 0 && it.replicas.iter().any(|replica| replica.node_id == id)
        });
        let mut view = BrokerView {
            id: broker_id(id),
            cluster_id: uuid.to_owned(),
            version: String::new(),
            healthy: leader.is_some(),
            leader: leader.map(|it| broker_id(it.leader_id)),
            is_learner: false,
            settled: false,
            needs_restart: false,
            // Until we know better, no restart may count on the replicas.
            under_replicated: true,
            alarms: Vec::new(),
            cannot_dial: false,
            cannot_read: false,
            has_unsafe_defaults: false,
            replica: None,
            fragile_partition: None,
            database: None,
        };
        let membership = match view.healthy {
            true => {
                self.examine(id, &mut view, deadline.min(Instant::now() + within / 2))
                    .await
            }
            false => Ok(None),
        };
        let membership = membership.inspect_err(|error| tracing::debug!(id, "{error}"));
        let membership = membership.ok().flatten();
        if let Some(last) = self.last.lock().clone() {
            (view.version, view.needs_restart) = (last.version, last.needs_restart);
            (view.under_replicated, view.alarms) = (last.under_replicated, last.alarms);
        }
        if let Some(topics) = self.topics.lock().clone().filter(|_| view.leads()) {
            (view.has_unsafe_defaults, view.fragile_partition) =
                (topics.default_to_one_replica, topics.fragile_partition);
        }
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

    async fn authorize(&self, accounts: &Accounts) -> Result<(), Error> {
        self.set_passwords(self.http.link(), accounts).await
    }
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self {
            site: link.site().clone(),
            http: Http::new(link),
            last: Mutex::default(),
            topics: Mutex::default(),
        }
    }

    /// Renews the findings, and gives the membership unless the controller has given this broker up.
    async fn examine(
        &self,
        id: i64,
        view: &mut BrokerView,
        deadline: Instant,
    ) -> Result<Option<Vec<Identity>>, Error> {
        let health: Health = self.read("/v1/cluster/health_overview", deadline).await?;
        if (health.unhealthy_reasons.iter()).any(|reason| reason == "no_health_report") {
            return Ok(None);
        }
        view.healthy = !health.nodes_down.contains(&id);
        let brokers = present(self.read("/v1/brokers", deadline).await?);
        let own = brokers.iter().find(|broker| broker.node_id == id);
        let Some(own) = own.filter(|_| view.healthy) else {
            view.healthy = false;
            return Ok(None);
        };

        let settings: Vec<SettingsStatus> =
            self.read("/v1/cluster_config/status", deadline).await?;
        let path = format!("/v1/cluster_config?key={LEAST_FREE}");
        let least_free = self.read::<Value>(&path, deadline).await?[LEAST_FREE].as_u64();
        let is_full = |it: &&Broker| {
            it.disk_space
                .iter()
                .any(|disk| Some(disk.free) < least_free)
        };
        let mut alarms = health.alarms();
        alarms.extend(alarm(
            LOW_DISK,
            brokers.iter().filter(is_full).map(|it| it.node_id),
        ));
        *self.last.lock() = Some(Findings {
            version: own.version().map(|it| it.to_string()).unwrap_or_default(),
            needs_restart: settings.iter().any(|it| it.node_id == id && it.restart),
            under_replicated: health.lacks_replicas(),
            alarms,
        });
        view.settled = !own.is_drained()
            && self
                .has_caught_up(&brokers, deadline)
                .await
                .unwrap_or(false);

        let is_current = |it: &Topics| it.asked_at.elapsed() < BETWEEN_LOOKS_AT_TOPICS;
        if view.leads() && !self.topics.lock().as_ref().is_some_and(is_current) {
            match self.look_at_topics(&brokers, deadline).await {
                Ok(topics) => *self.topics.lock() = Some(topics),
                Err(error) => tracing::debug!(id, "{error}"),
            }
        }
        let identity = |broker: &Broker| Identity {
            id: broker.id(),
            broker: self.site.broker_at(&broker.internal_rpc_address),
            started: true,
            drained: broker.is_drained(),
            leaving: broker.is_leaving(),
        };
        Ok(Some(brokers.iter().map(identity).collect()))
    }

    async fn look_at_topics(&self, brokers: &[Broker], deadline: Instant) -> Result<Topics, Error> {
        let defaults: Value = self
            .read(
                &format!("/v1/cluster_config?key={TOPIC_REPLICAS}"),
                deadline,
            )
            .await?;
        // 23.2 does not have this list.
        let listed = self
            .http
            .send(Method::GET, "/v1/cluster/partitions", None, deadline)
            .await;
        let partitions: Vec<_> = listed?.json_if_found()?.unwrap_or_default();
        let racks = brokers
            .iter()
            .filter_map(|it| Some((it.node_id, it.rack.as_deref()?)));
        Ok(Topics {
            asked_at: Instant::now(),
            default_to_one_replica: defaults[TOPIC_REPLICAS] == 1,
            fragile_partition: first_fragile(&partitions, &racks.collect()),
        })
    }

    /// Before 25.1 a broker cannot say, and only the cluster's count of lagging partitions shows it.
    async fn has_caught_up(&self, brokers: &[Broker], deadline: Instant) -> Result<bool, Error> {
        #[derive(Deserialize)]
        struct Recovery {
            load_reclaimed_pc: u32,
        }
        let path = "/v1/broker/post_restart_probe";
        let reply = self.http.send(Method::GET, path, None, deadline).await?;
        let recovery: Option<Recovery> = restart_probe(&reply, brokers)?;
        Ok(recovery.is_none_or(|it| it.load_reclaimed_pc >= SETTLED_PERCENT))
    }

    async fn read<T: DeserializeOwned>(&self, path: &str, deadline: Instant) -> Result<T, Error> {
        let reply = self.http.send(Method::GET, path, None, deadline).await?;
        reply.json()
    }
}

/// `None` if it cannot be had. The probes came with 25.1, and fail until every broker runs that.
pub fn restart_probe<T: DeserializeOwned>(
    reply: &Reply,
    brokers: &[Broker],
) -> Result<Option<T>, Error> {
    let is_older = |it: &Broker| it.version() < Some(Version::new(25, 1, 0));
    match !reply.status.is_success() && brokers.iter().any(is_older) {
        true => Ok(None),
        false => reply.json_if_found(),
    }
}

impl Broker {
    fn version(&self) -> Option<Version> {
        Version::parse(self.version.as_deref()?)
    }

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
        let raised = lists.map(|(name, nodes)| alarm(name, nodes.iter().copied()));
        raised.into_iter().flatten().collect()
    }
}

fn alarm(name: &str, nodes: impl Iterator<Item = i64>) -> Option<String> {
    let mut nodes = Vec::from_iter(nodes);
    nodes.sort_unstable();
    (!nodes.is_empty()).then(|| format!("{name} {nodes:?}"))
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
