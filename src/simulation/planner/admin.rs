//! The engines' admin APIs, as the members' real steps call them.

use std::time::Duration;

use async_trait::async_trait;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::engine::{Cluster, Engine, Node, majority};
use crate::api::{Accounts, Action, EngineKind, NodePoolSpec, Settings};
use crate::engine::internals::{Reply, etcd, redpanda};
use crate::engine::{Admin, Error, Halt, Mandate, Probe};
use crate::names::BrokerId;

pub const UNKNOWN_PROPERTY: &str = "no_such_property";
const SECONDS_TO_DECOMMISSION: u32 = 8;

/// Does the engine's part of a step from the member `from`.
pub async fn perform(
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
    match pool.shape.engine {
        EngineKind::Etcd => etcd::perform(action, &connect, pool, &Granted).await,
        EngineKind::Redpanda => {
            let performed = redpanda::perform(action, &connect, pool, &Granted);
            performed.await.map(|()| None)
        }
    }
}

struct Granted;

#[async_trait]
impl Mandate for Granted {
    async fn verify(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

struct Connection<'a, 'e> {
    engine: &'a Mutex<&'e mut Engine>,
    from: usize,
    broker: String,
}

impl Connection<'_, '_> {
    /// `call` is given the index of the broker's cluster.
    fn with<T>(&self, call: impl FnOnce(&mut Engine, usize) -> T) -> Result<T, Error> {
        let mut engine = self.engine.lock();
        let (index, _) = engine.identity(&self.broker).ok_or(Error::Silent)?;
        Ok(call(&mut engine, index))
    }

    fn in_cluster<T>(&self, call: impl FnOnce(&mut Cluster) -> T) -> Result<T, Error> {
        self.with(|engine, index| call(&mut engine.clusters[index]))
    }
}

#[async_trait]
impl Admin for Connection<'_, '_> {
    async fn probe(&self, _: Duration) -> Result<Probe, Error> {
        let probe = self.engine.lock().probe(self.from, &self.broker);
        probe.ok_or(Error::Silent)
    }
}

#[async_trait]
impl etcd::Calls for Connection<'_, '_> {
    async fn voters(&self) -> Result<Vec<BrokerId>, Error> {
        self.in_cluster(|cluster| cluster.voters().map(|(id, _)| id.clone()).collect())
    }

    /// As etcd before 3.5.30, which is the stricter.
    async fn add_learner(&self, broker: &str) -> Result<BrokerId, Error> {
        self.with(|engine, index| {
            let cluster = &engine.clusters[index];
            if cluster.voters().any(|(id, _)| !engine.is_up(index, id)) {
                Err(Error::Declined("unhealthy cluster".to_owned()))
            } else if cluster.nodes.values().any(|node| node.learner) {
                Err(Error::Declined("too many learners".to_owned()))
            } else {
                Ok(engine.admit(index, broker))
            }
        })?
    }

    async fn promote(&self, id: &BrokerId) -> Result<(), Error> {
        self.in_cluster(|cluster| cluster.change_members().get_mut(id).unwrap().learner = false)
    }

    async fn remove(&self, id: &BrokerId) -> Result<(), Error> {
        self.in_cluster(|cluster| drop(cluster.change_members().remove(id)))
    }

    async fn hand_over_to(&self, successor: &BrokerId) -> Result<(), Error> {
        self.in_cluster(|cluster| cluster.leader = Some(successor.clone()))
    }

    async fn authorize(&self, accounts: &Accounts) -> Result<(), Error> {
        self.with(|engine, index| engine.authorize(index, accounts))
    }

    async fn propose_nothing(&self, entries: u64) -> Result<(), Error> {
        self.in_cluster(|cluster| {
            cluster.entries_to_snapshot = cluster.entries_to_snapshot.saturating_sub(entries)
        })
    }

    async fn compact(&self, revision: i64) -> Result<(), Error> {
        self.in_cluster(|cluster| cluster.contents.compact(revision))
    }

    async fn has_snapshot_under_way(&self) -> Result<bool, Error> {
        self.with(|engine, _| engine.processes[&self.broker].sends_snapshot > 0)
    }

    /// As for a database that takes longer than the call waits.
    async fn defragment(&self) -> Result<(), Error> {
        self.with(|engine, _| engine.to_defragment = Some(self.broker.clone()))?;
        Err(Error::Silent)
    }

    async fn disarm(&self) -> Result<(), Error> {
        self.in_cluster(|cluster| cluster.contents.is_full = false)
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
