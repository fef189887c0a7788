//! etcd's ways.

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Connection, Granted, Identity, Model};
use crate::api::{Accounts, Action, NodePoolSpec, Permit, Settings};
use crate::engine::internals::etcd;
use crate::engine::{Error, Halt, Probe};
use crate::names::BrokerId;
use crate::plan::Exit;
use crate::simulation::planner::engine::{Cluster, Engine, Launch, Node, founder_id};

pub struct Etcd;

#[async_trait]
impl Model for Etcd {
    fn image(&self, patch: u32) -> String {
        format!("etcd:v3.6.{patch}")
    }

    fn settings(&self) -> [&'static str; 3] {
        ["max-wals", "snapshot-count", "max-txn-ops"]
    }

    fn start_empty(
        &self,
        engine: &mut Engine,
        broker: &str,
        launch: &Launch,
    ) -> Result<Option<Identity>, Option<Exit>> {
        Ok(Some(match launch.permit {
            Some(Permit::Found) => engine.found_etcd(broker, launch)?,
            _ => engine.join_etcd(broker, launch)?,
        }))
    }

    fn quota(&self, settings: &Settings) -> Option<u64> {
        crate::engine::internals::etcd_quota(settings)
    }

    fn newcomer(&self) -> Node {
        Node {
            learner: true,
            ..Node::default()
        }
    }

    fn ends_when_removed(&self) -> bool {
        true
    }

    fn is_safe_to_restart(&self, cluster: &Cluster) -> bool {
        cluster.entries_to_snapshot == 0
    }

    fn gives_way_first(&self) -> bool {
        false
    }

    fn complete(&self, engine: &Engine, broker: &str, probe: &mut Probe) {
        let identity = engine.processes[broker].identity.as_ref();
        probe.revision = identity.map(|(index, _)| engine.clusters[*index].contents.revision);
        probe.view.database = engine.database(broker);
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
        etcd::perform(action, &connect, pool, &Granted).await
    }
}

impl Engine {
    /// etcd derives every id from the token and the list of founders.
    fn found_etcd(&mut self, broker: &str, launch: &Launch) -> Result<Identity, Exit> {
        let is_it = |it: &Cluster| it.token == launch.token && it.founders == launch.peers;
        let index = (self.clusters.iter().position(is_it)).unwrap_or_else(|| self.found(launch));
        let id = founder_id(broker, &launch.peers);
        let is_spent = (self.clusters[index].nodes.get(&id)).is_none_or(|node| node.started);
        if is_spent && self.informant(launch).is_some() {
            return Err(Exit::IdentitySpent);
        }
        Ok((index, id))
    }

    fn join_etcd(&self, broker: &str, launch: &Launch) -> Result<Identity, Option<Exit>> {
        let index = self.informant(launch).ok_or(None)?;
        let nodes = &self.clusters[index].nodes;
        let mut names = Vec::from_iter(nodes.values().map(|node| &node.broker));
        names.sort();
        if !names.into_iter().eq(&launch.peers) {
            return Err(None);
        }
        match nodes.iter().find(|(_, node)| node.broker == broker) {
            Some((_, node)) if node.started => Err(Some(Exit::IdentitySpent)),
            Some((id, _)) => Ok((index, id.clone())),
            None => Err(None),
        }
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
