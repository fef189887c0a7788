//! Redpanda's ways.

use async_trait::async_trait;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Connection, Granted, Identity, Model};
use crate::api::{Accounts, Action, NodePoolSpec, Permit, Settings};
use crate::engine::internals::{Reply, redpanda};
use crate::engine::{Error, Halt, Probe};
use crate::names::BrokerId;
use crate::plan::Exit;
use crate::simulation::planner::engine::{
    Engine, HANGING, Launch, Node, Process, RESTART_PROPERTY, founder_id, majority,
};

pub const UNKNOWN_PROPERTY: &str = "no_such_property";
const SECONDS_TO_DECOMMISSION: u32 = 8;

pub struct Redpanda;

#[async_trait]
impl Model for Redpanda {
    fn image(&self, patch: u32) -> String {
        format!("redpanda:v25.1.{patch}")
    }

    fn settings(&self) -> [&'static str; 3] {
        ["log-level", RESTART_PROPERTY, UNKNOWN_PROPERTY]
    }

    fn start_empty(
        &self,
        _: &mut Engine,
        _: &str,
        _: &Launch,
    ) -> Result<Option<Identity>, Option<Exit>> {
        Ok(None)
    }

    fn boot(&self, engine: &mut Engine, broker: &str) {
        engine.boot_redpanda(broker);
    }

    fn newcomer(&self) -> Node {
        Node {
            started: true,
            ..Node::default()
        }
    }

    fn ends_when_removed(&self) -> bool {
        false
    }

    fn gives_way_first(&self) -> bool {
        true
    }

    fn complete(&self, engine: &Engine, broker: &str, probe: &mut Probe) {
        let node = engine
            .identity(broker)
            .map(|(index, id)| &engine.clusters[index].nodes[id]);
        probe.view.settled =
            node.is_some_and(|node| !node.drained) && engine.processes[broker].age > 2;
    }

    async fn perform(
        &self,
        engine: &Mutex<&mut Engine>,
        from: usize,
        action: &Action,
        pool: &NodePoolSpec,
    ) -> Result<Option<BrokerId>, Halt> {
        let connect = |broker: &str| Connection {
            engine,
            from,
            broker: broker.to_owned(),
        };
        redpanda::perform(action, &connect, pool, &Granted)
            .await
            .map(|()| None)
    }
}

impl Engine {
    fn boot_redpanda(&mut self, broker: &str) {
        let is_booting = |process: &Process| {
            process.identity.is_none() && !process.launch.image.ends_with(HANGING)
        };
        let process = &self.processes[broker];
        let launch = &process.launch;
        let is_ready_to_found = |peer: &String| {
            self.processes.get(peer).is_some_and(|peer| {
                let agrees =
                    peer.launch.permit == Some(Permit::Found) && peer.launch.peers == launch.peers;
                is_booting(peer) && agrees && self.connects(launch.member, peer)
            })
        };
        if !is_booting(process) {
            return;
        }
        if let Some(cluster) = self.informant(launch) {
            if (self.leader(cluster)).is_some_and(|leader| self.connects(launch.member, leader)) {
                let id = self.admit(cluster, broker);
                self.assume(broker, cluster, id);
            }
        } else if launch.permit == Some(Permit::Found) && launch.peers.iter().all(is_ready_to_found)
        {
            let founder = self.processes.remove(broker).unwrap();
            let (cluster, founders) = (self.found(&founder.launch), founder.launch.peers.clone());
            self.processes.insert(broker.to_owned(), founder);
            for founder in &founders {
                self.assume(founder, cluster, founder_id(founder, &founders));
            }
        }
    }
}

type Answer = Result<Value, (StatusCode, &'static str)>;

#[async_trait]
impl redpanda::Calls for Connection<'_, '_> {
    async fn authorize(&self, accounts: &Accounts) -> Result<(), Error> {
        self.in_cluster(|cluster| cluster.accounts = Some(accounts.clone()))
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Reply, Error> {
        let route = Vec::from_iter(path.split('/').skip(2));
        let answer = self.with(|engine, index| {
            let own = engine.identity(&self.broker).unwrap().1.clone();
            match (method.as_str(), &route[..]) {
                ("GET", ["brokers"]) => Ok(brokers(engine, index)),
                ("GET", ["broker", "pre_restart_probe"]) => Ok(risks(engine, index, &own)),
                ("GET", ["maintenance"]) => Ok(maintenance(&engine.clusters[index].nodes[&own])),
                (method, ["brokers", id, what]) => {
                    manage(engine, index, &BrokerId((*id).to_owned()), (method, what))
                }
                ("GET", ["cluster_config", "status"]) => {
                    let status =
                        |id| json!({"node_id": number(id), "config_version": 1, "restart": false});
                    Ok(engine.clusters[index].nodes.keys().map(status).collect())
                }
                ("PUT", ["cluster_config"]) => {
                    configure(&mut engine.clusters[index].settings, body)
                }
                ("PUT", ["cluster_config?dry_run=1"]) => configure(&mut Settings::new(), body),
                _ => panic!("the model has no {method} {path}"),
            }
        })?;
        let (status, body) = match answer {
            Ok(body) => (StatusCode::OK, body),
            Err((status, message)) => (status, json!({"message": message})),
        };
        let body = body.to_string().into();
        Ok(Reply { status, body })
    }
}

fn brokers(engine: &Engine, index: usize) -> Value {
    let broker = |(id, node): (&BrokerId, &Node)| {
        json!({
            "node_id": number(id),
            "internal_rpc_address": node.broker,
            "membership_status": if node.leaving.is_some() { "draining" } else { "active" },
            "is_alive": engine.is_up(index, id),
            "maintenance_status": maintenance(node),
        })
    };
    engine.clusters[index].nodes.iter().map(broker).collect()
}

fn maintenance(node: &Node) -> Value {
    json!({"draining": node.drained, "finished": !node.leads_partitions})
}

/// There is one partition, and its replicas are on the first few brokers.
fn risks(engine: &Engine, index: usize, own: &BrokerId) -> Value {
    let nodes = engine.clusters[index].nodes.keys();
    let replicas = Vec::from_iter(nodes.take(engine.replication_factor));
    let left = (replicas.iter()).filter(|id| **id != own && engine.is_up(index, id));
    let is_needed =
        replicas.len() > 1 && replicas.contains(&own) && left.count() < majority(replicas.len());
    json!({"risks": {"unavailable": Vec::from_iter(is_needed.then_some("kafka/orders/0"))}})
}

fn manage(engine: &mut Engine, index: usize, id: &BrokerId, call: (&str, &str)) -> Answer {
    let has_room = engine.has_room(index);
    let successor = (engine.clusters[index].nodes.keys())
        .find(|other| *other != id && engine.is_up(index, other))
        .cloned();
    let cluster = &mut engine.clusters[index];
    let node = cluster.nodes.get_mut(id);
    let node = node.ok_or((StatusCode::NOT_FOUND, "no such broker"))?;
    match call {
        ("PUT", "maintenance") => {
            node.drained = true;
            if successor.is_some() && cluster.leader.as_ref() == Some(id) {
                cluster.leader = successor;
            }
        }
        ("DELETE", "maintenance") => node.drained = false,
        ("PUT", "decommission") => node.leaving = Some(SECONDS_TO_DECOMMISSION),
        ("PUT", "recommission") => node.leaving = None,
        ("GET", "decommission") => {
            (node.leaving).ok_or((StatusCode::BAD_REQUEST, "not decommissioning"))?;
            let stuck = Vec::from_iter((!has_room).then_some("kafka/orders/0"));
            return Ok(json!({"finished": false, "allocation_failures": stuck}));
        }
        _ => panic!("the model has no {call:?}"),
    }
    Ok(Value::Null)
}

fn configure(settings: &mut Settings, body: Option<&Value>) -> Answer {
    let body = body.unwrap();
    if body.to_string().contains(UNKNOWN_PROPERTY) {
        return Err((StatusCode::BAD_REQUEST, "unknown property no_such_property"));
    }
    let unset = body["remove"].as_array().unwrap();
    settings.retain(|key, _| !unset.contains(&json!(key)));
    settings.extend(body["upsert"].as_object().unwrap().clone());
    Ok(json!({"config_version": 1}))
}

fn number(id: &BrokerId) -> u32 {
    id.0.parse().unwrap()
}
