//! A stand-in for Redpanda's Admin API that follows its public description, traps and all.
//!
//! It shows that our client keeps to the description, and nothing about Redpanda itself. Time does
//! not pass in it: a test says when a drain or a decommission ends.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

const PORT: u16 = 9644;
/// The properties that it knows, all integers but one, and whether each needs a restart.
const PROPERTIES: [(&str, bool); 5] = [
    (SECRET_KEY, false),
    (TOPIC_REPLICAS, false),
    ("log_retention_ms", false),
    ("rpc_buffer_size", true),
    (LEAST_FREE, false),
];
const LEAST_FREE: &str = "storage_min_free_bytes";
const TOPIC_REPLICAS: &str = "default_topic_replications";
const SECRET_KEY: &str = "cloud_storage_secret_key";

/// The whole cluster. A test reads and changes it freely.
#[derive(Default)]
pub struct Model {
    /// By node id, removed ones too.
    pub nodes: Vec<Node>,
    pub controller: Option<usize>,
    pub passwords: BTreeMap<String, String>,
    pub superusers: Vec<String>,
    /// The replicas of each partition of the topic `orders`.
    pub partitions: Vec<Vec<usize>>,
    /// As 24.3 rather than 25.1: no restart probes, no counts, no optional field.
    pub is_old: bool,
    /// The health report is being renewed, and a peer drops the packets that ask for it.
    pub awaits_health: bool,
    /// The enterprise features that are on, with no licence.
    pub unlicensed: Vec<&'static str>,
    pub under_replicated: Vec<String>,
    pub properties: BTreeMap<String, Value>,
    pub config_version: u32,
    /// What happens instead of the answer, by method and path.
    pub faults: BTreeMap<String, Fault>,
    pub faults_met: usize,
    /// Every request but a GET that a broker acted on.
    pub changes: Vec<String>,
    pub connections: usize,
}

#[derive(Default)]
pub struct Node {
    pub host: String,
    pub cluster_uuid: String,
    pub is_booting: bool,
    /// In the eyes of the controller, which may be wrong.
    pub is_down: bool,
    pub is_removed: bool,
    pub in_maintenance: bool,
    pub has_drained: bool,
    /// While it is being decommissioned.
    pub replicas_left: Option<u32>,
    pub unplaceable: Vec<String>,
    /// Partitions by the name of the risk.
    pub risks: BTreeMap<&'static str, Vec<&'static str>>,
    pub load_to_reclaim: u32,
    pub needs_restart: bool,
    pub config_lag: u32,
    /// It still runs 24.3, in a cluster that is being upgraded.
    pub is_behind: bool,
    /// Of its 10 GiB.
    pub used_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Status(u16, &'static str),
    /// A 200 with this body.
    Body(&'static str),
    /// The body starts, and no more comes.
    Stall,
    /// The body never stops coming.
    Flood,
}

pub type Shared = Arc<Mutex<Model>>;
type Body = UnsyncBoxBody<Bytes, Infallible>;

/// Serves as one node on a loopback address, until the handle is dropped.
pub async fn serve(
    model: &Shared,
    id: usize,
    address: &str,
    tls: Option<rustls::ServerConfig>,
) -> std::io::Result<AbortOnDropHandle<()>> {
    let listener = TcpListener::bind((address, PORT)).await?;
    let (model, tls) = (model.clone(), tls.map(|it| TlsAcceptor::from(Arc::new(it))));
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((socket, _)) = listener.accept().await {
            model.lock().connections += 1;
            let (model, tls) = (model.clone(), tls.clone());
            connections.spawn(async move {
                let stream = match tls {
                    Some(tls) => Either::Left(tls.accept(socket).await.ok()?),
                    None => Either::Right(socket),
                };
                let service = hyper::service::service_fn(|request| respond(&model, id, request));
                let server = hyper::server::conn::http1::Builder::new();
                server
                    .serve_connection(TokioIo::new(stream), service)
                    .await
                    .ok()
            });
        }
    })))
}

async fn respond(
    model: &Shared,
    id: usize,
    request: Request<Incoming>,
) -> anyhow::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let (method, path) = (head.method.as_str(), head.uri.to_string());
    let awaits_health = model.lock().awaits_health;
    match &*path {
        "/v1/brokers" if awaits_health => std::future::pending().await,
        "/v1/cluster/health_overview" if awaits_health => {
            tokio::time::sleep(Duration::from_secs(5)).await;
            return reply((
                200,
                json!({"is_healthy": false, "unhealthy_reasons": ["no_health_report"]}),
            ));
        }
        _ => {}
    }
    let mut model = model.lock();

    let mut logins = model
        .superusers
        .iter()
        .filter_map(|user| Some(format!("{user}:{}", model.passwords.get(user)?)));
    let given = head.headers.get(header::AUTHORIZATION);
    let is_known = logins.any(|login| {
        given.is_some_and(|it| *it == format!("Basic {}", BASE64_STANDARD.encode(login)))
    });
    let piece = |bytes: Bytes| Ok(Frame::data(bytes));
    let fault = model.faults.get(&format!("{method} {path}")).copied();
    model.faults_met += usize::from(fault.is_some());
    let endless = match fault {
        Some(Fault::Stall) => stream::iter([piece("[".into())])
            .chain(stream::pending())
            .boxed(),
        Some(Fault::Flood) => stream::repeat(Bytes::from(vec![b' '; 1 << 16]))
            .map(piece)
            .boxed(),
        Some(Fault::Body(text)) => return Ok(Response::new(Full::from(text).boxed_unsync())),
        Some(Fault::Status(code, message)) => return reply(refusal(code, message)),
        None if !is_known && path != "/v1/status/ready" => {
            return reply(refusal(401, "Unauthorized"));
        }
        None => return reply(model.answer(id, method, &path, &body)),
    };
    Ok(Response::new(StreamBody::new(endless).boxed_unsync()))
}

fn reply((status, body): (u16, Value)) -> anyhow::Result<Response<Body>> {
    let mut response = Response::builder().status(status);
    if status == 307 {
        response = response.header(header::LOCATION, "/a-guess");
    }
    let text = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    Ok(response.body(Full::from(text).boxed_unsync())?)
}

fn refusal(code: u16, message: &str) -> (u16, Value) {
    (code, json!({"message": message, "code": code}))
}

/// Redpanda leaves out what is absent or empty.
fn sparse(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    object
}

impl Model {
    /// A cluster that the first host leads.
    pub fn founded(hosts: &[String], password: &str) -> Shared {
        let mut model = Self {
            controller: Some(0),
            passwords: [("admin".to_owned(), password.to_owned())].into(),
            superusers: vec!["admin".to_owned()],
            ..Self::default()
        };
        hosts.iter().for_each(|host| _ = model.join(host));
        Arc::new(Mutex::new(model))
    }

    /// A broker with an empty disk gets a new id, even at an address that another has.
    pub fn join(&mut self, host: &str) -> usize {
        self.nodes.push(Node {
            host: host.to_owned(),
            cluster_uuid: "5ad1e1b2-0c7e-4f0b-9d55-6f3a1c2b7e90".to_owned(),
            ..Node::default()
        });
        self.nodes.len() - 1
    }

    fn answer(&mut self, asked: usize, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let parts: Vec<_> = path.trim_start_matches("/v1/").split('/').collect();
        let needs_controller = method != "GET" || parts.last() == Some(&"decommission");
        match self.controller {
            None if needs_controller || parts == ["brokers"] => return refusal(503, "Not ready"),
            Some(leader) if needs_controller && leader != asked => return (307, Value::Null),
            _ => {}
        }
        let answer = match (method, &parts[..]) {
            (_, ["brokers", id, what]) => {
                let id = id.parse().ok().filter(|id| self.members().contains(id));
                id.and_then(|id| self.of_broker(id, method, what))
            }
            ("PUT", ["cluster_config"]) if let Some(names) = body["upsert"].get("superusers") => {
                self.superusers = serde_json::from_value(names.clone()).unwrap_or_default();
                Some((200, json!({"config_version": self.config_version})))
            }
            ("POST", ["security", "users"]) | ("PUT", ["security", "users", _]) => {
                let [user, password] = ["username", "password"]
                    .map(|it| body[it].as_str().unwrap_or_default().to_owned());
                Some(
                    match self.passwords.contains_key(&user) == (method == "PUT") {
                        true => {
                            self.passwords.insert(user, password);
                            (200, Value::Null)
                        }
                        false => refusal(400, "the user exists, or does not"),
                    },
                )
            }
            ("PUT", ["cluster_config"]) => Some(self.configure(body)),
            ("PUT", ["cluster_config?dry_run=1"]) => return Self::default().configure(body),
            ("GET", ["broker", _]) if !self.is_old && self.nodes.iter().any(|it| it.is_behind) => {
                Some(refusal(500, "feature_disabled"))
            }
            ("GET", _) => self.read(asked, &parts).map(|body| (200, body)),
            _ => None,
        };
        let answer = answer.unwrap_or_else(|| refusal(404, "Not found"));
        if method != "GET" && answer.0 == 200 {
            self.changes.push(format!("{method} {path}"));
        }
        answer
    }

    fn read(&self, asked: usize, parts: &[&str]) -> Option<Value> {
        let node = &self.nodes[asked];
        let each = |describe: fn(&Self, usize) -> Value| {
            Value::from_iter(self.members().into_iter().map(|id| describe(self, id)))
        };
        Some(match parts {
            ["status", "ready"] => {
                json!({"status": if node.is_booting { "booting" } else { "ready" }})
            }
            ["node_config"] => json!({"node_id": asked, "developer_mode": false}),
            ["cluster", "uuid"] => json!({"cluster_uuid": node.cluster_uuid}),
            ["cluster", "health_overview"] => self.health(),
            ["partitions", "redpanda", "controller", "0"] => json!({
                "leader_id": self.controller.map_or(json!(-1), Value::from),
                "replicas": each(|_, id| json!({"node_id": id, "core": 0})),
            }),
            ["features", "enterprise"] => json!({
                "violation": !self.unlicensed.is_empty(),
                "features": Value::from_iter(self.unlicensed.iter().map(|name| json!({"name": name, "enabled": true}))),
            }),
            [query] if *query == format!("cluster_config?key={LEAST_FREE}") => {
                json!({LEAST_FREE: self.properties.get(LEAST_FREE).unwrap_or(&json!(5_u64 << 30))})
            }
            [query] if *query == format!("cluster_config?key={TOPIC_REPLICAS}") => {
    json!({TOPIC_REPLICAS: self.properties.get(TOPIC_REPLICAS).unwrap_or(&json!(1))})
}
["security", "users"] => self.passwords.keys().cloned().collect(),
["cluster", "partitions"] => Value::from_iter(self.partitions.iter().enumerate().map(|(id, nodes)| {
    let replicas = Value::from_iter(nodes.iter().map(|node| json!({"node_id": node, "core": 0})));
    json!({"ns": "kafka", "topic": "orders", "partition_id": id, "replicas": replicas})
})),
["brokers"] => each(Self::broker),
            ["cluster_config"] => json!(self.properties),
            ["cluster_config", "status"] => each(Self::config_status),
            ["maintenance"] => node.maintenance(),
            ["broker", "pre_restart_probe"] if !self.is_old => json!({"risks": node.risks}),
            ["broker", "post_restart_probe"] if !self.is_old => {
                json!({"load_reclaimed_pc": 100 - node.load_to_reclaim})
            }
            _ => return None,
        })
    }

    fn of_broker(&mut self, id: usize, method: &str, what: &str) -> Option<(u16, Value)> {
        let members = self.members();
        let is_taken = (members.iter()).any(|it| *it != id && self.nodes[*it].in_maintenance);
        let node = &mut self.nodes[id];
        match (method, what) {
            ("PUT", "maintenance") if !is_taken && members.len() > 1 => node.in_maintenance = true,
            ("DELETE", "maintenance") if node.in_maintenance => {
                (node.in_maintenance, node.has_drained) = (false, false);
            }
            ("PUT", "decommission") if node.replicas_left.is_none() && !node.in_maintenance => {
                node.replicas_left = Some(12);
            }
            ("PUT", "recommission") if node.replicas_left.is_some() => node.replicas_left = None,
            ("GET", "decommission") => {
                let Some(left) = node.replicas_left else {
                    return Some(refusal(400, &format!("Node {id} is not decommissioning")));
                };
                let progress = json!({
                    "finished": false,
                    "replicas_left": left,
                    "allocation_failures": node.unplaceable,
                });
                return Some((200, sparse(progress)));
            }
            (_, "maintenance" | "decommission" | "recommission") => {
                return Some(refusal(400, "invalid state transition"));
            }
            _ => return None,
        }
        Some((200, Value::Null))
    }

    fn configure(&mut self, body: &Value) -> (u16, Value) {
        let mut next = self.properties.clone();
        let set = body["upsert"].as_object().into_iter().flatten();
        let set = set.map(|(name, value)| (name.as_str(), Some(value)));
        let removed = body["remove"].as_array().into_iter().flatten();
        for (name, value) in set.chain(removed.filter_map(|name| Some((name.as_str()?, None)))) {
            if !PROPERTIES.iter().any(|(known, _)| *known == name) {
                return (400, json!({name: "Unknown property"}));
            }
            match value {
                None => next.remove(name),
                Some(value) if value.is_i64() != (name == SECRET_KEY) => {
                    next.insert(name.to_owned(), value.clone())
                }
                Some(_) => return (400, json!({name: "expected type integer"})),
            };
        }

        let differs = |name: &str| next.get(name) != self.properties.get(name);
        if PROPERTIES
            .iter()
            .any(|(name, restarts)| *restarts && differs(name))
        {
            self.nodes
                .iter_mut()
                .for_each(|node| node.needs_restart = true);
        }
        self.config_version += u32::from(next != self.properties);
        self.properties = next;
        (200, json!({"config_version": self.config_version}))
    }

    fn members(&self) -> BTreeSet<usize> {
        let ids = 0..self.nodes.len();
        ids.filter(|id| !self.nodes[*id].is_removed).collect()
    }

    fn health(&self) -> Value {
        let mut down = self.members();
        down.retain(|id| self.nodes[*id].is_down);
        let reasons = [
            ("nodes_down", !down.is_empty()),
            (
                "under_replicated_partitions",
                !self.under_replicated.is_empty(),
            ),
            ("no_elected_controller", self.controller.is_none()),
        ];
        let reasons = Vec::from_iter(reasons.iter().filter(|it| it.1).map(|it| it.0));
        sparse(json!({
            "is_healthy": reasons.is_empty(),
            "unhealthy_reasons": reasons,
            "controller_id": self.controller.map_or(json!(-1), Value::from),
            "all_nodes": self.members(),
            "nodes_down": down,
            "under_replicated_partitions": self.under_replicated,
            "under_replicated_count": (!self.is_old).then_some(self.under_replicated.len()),
        }))
    }

    fn broker(&self, id: usize) -> Value {
        let node = &self.nodes[id];
        sparse(json!({
            "node_id": id,
            "num_cores": 1,
        "rack": format!("rack-{id}"),
            "internal_rpc_address": node.host,
            "internal_rpc_port": 33145,
            "membership_status": if node.replicas_left.is_some() { "draining" } else { "active" },
            "is_alive": (!self.is_old).then_some(!node.is_down),
            "version": (!self.is_old).then_some(if node.is_behind { "v24.3.9 - 77d1c0a" } else { "v25.1.3 - 8c1f0e2" }),
            "disk_space": [{"free": (10 << 30) - node.used_bytes, "total": 10_u64 << 30}],
            "maintenance_status": node.maintenance(),
        }))
    }

    fn config_status(&self, id: usize) -> Value {
        let node = &self.nodes[id];
        let version = self.config_version.saturating_sub(node.config_lag);
        json!({"node_id": id, "restart": node.needs_restart, "config_version": version})
    }
}

impl Node {
    fn maintenance(&self) -> Value {
        sparse(
            json!({"draining": self.in_maintenance, "finished": self.has_drained.then_some(true)}),
        )
    }
}
