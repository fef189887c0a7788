//! What any engine does with processes and data directories, whatever the planner believes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::database::Contents;
use super::keys::Keys;
use super::models::{self, Model};
use crate::api::{Accounts, EngineKind, Permit, Settings};
use crate::engine::Probe;
use crate::names::BrokerId;
use crate::plan::{BrokerView, Exit, Identity};
use crate::simulation::dice::Dice;

/// An image with this ending exits at once.
pub const CRASHING: &str = "-crashing";
/// An image with this ending passes its readiness probe, and does nothing else.
pub const HANGING: &str = "-hanging";
/// A cluster property that a broker takes up only when it starts.
pub const RESTART_PROPERTY: &str = "rpc_server_listen_backlog";

pub struct Engine {
    pub kind: EngineKind,
    /// Every cluster that any broker ever set out to found.
    pub clusters: Vec<Cluster>,
    pub processes: BTreeMap<String, Process>,
    /// Each broker's volume, by directory.
    pub volumes: BTreeMap<String, BTreeMap<String, Data>>,
    /// The members whose brokers reach no other member's.
    pub isolated: BTreeSet<usize>,
    /// The members whose brokers work, but answer no admin call.
    pub mute: BTreeSet<usize>,
    /// The brokers that Redpanda's topics need.
    pub replication_factor: usize,
    /// The broker that a step has just asked to defragment.
    pub to_defragment: Option<String>,
    pub keys: Keys,
    /// The brokers whose raft has kept old voters.
    pub unable_to_read: BTreeSet<BrokerId>,
    /// Topics get one replica unless the engine is told otherwise.
    pub has_unsafe_defaults: bool,
    last_id: u32,
}

#[derive(Default)]
pub struct Cluster {
    pub token: String,
    pub founders: Vec<String>,
    pub nodes: BTreeMap<BrokerId, Node>,
    pub leader: Option<BrokerId>,
    /// How often it has started to serve with no data.
    pub births: u32,
    pub settings: Settings,
    pub contents: Contents,
    /// `None` while authentication is off.
    pub accounts: Option<Accounts>,
    /// How many more its log needs until every broker has a raft snapshot with the present members.
    pub entries_to_snapshot: u64,
}

#[derive(Debug, Default)]
pub struct Node {
    pub broker: String,
    /// It is no founder.
    pub was_added: bool,
    pub learner: bool,
    pub started: bool,
    pub drained: bool,
    /// Until a second after it was drained.
    pub leads_partitions: bool,
    /// The seconds that its decommission still takes.
    pub leaving: Option<u32>,
    /// The most bytes that its database has held since it was last defragmented.
    pub file: u64,
}

#[derive(Clone, Debug)]
pub struct Data {
    pub cluster: usize,
    pub id: BrokerId,
    /// It has heard from a leader, so it holds what clients wrote.
    pub filled: bool,
}

/// What a container starts from.
pub struct Launch {
    pub member: usize,
    pub image: String,
    pub directory: String,
    pub permit: Option<Permit>,
    pub peers: Vec<String>,
    pub token: String,
    pub quota: Option<u64>,
    /// The CAs of its peers, one on each line. It reads them only now.
    pub trusted: String,
}

pub struct Process {
    pub launch: Launch,
    /// A Redpanda broker has none while it waits to found or join a cluster.
    pub identity: Option<(usize, BrokerId)>,
    /// The seconds for which it has followed a leader.
    pub age: u32,
    restart_property: Option<Value>,
    /// The seconds that its defragmentation still takes.
    pub frozen: u32,
    /// The seconds for which it still sends a snapshot.
    pub sends_snapshot: u32,
    /// The users that were shut out while it ran.
    pub revoked_watches: BTreeSet<String>,
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

impl Cluster {
    pub fn change_members(&mut self) -> &mut BTreeMap<BrokerId, Node> {
        self.entries_to_snapshot = 1;
        &mut self.nodes
    }

    pub fn voters(&self) -> impl Iterator<Item = (&BrokerId, &Node)> {
        self.nodes.iter().filter(|(_, node)| !node.learner)
    }
}

impl Engine {
    pub fn new(kind: EngineKind) -> Self {
        Self {
            kind,
            clusters: Vec::new(),
            processes: BTreeMap::new(),
            volumes: BTreeMap::new(),
            isolated: BTreeSet::new(),
            mute: BTreeSet::new(),
            replication_factor: 1,
            to_defragment: None,
            keys: Keys::default(),
            unable_to_read: BTreeSet::new(),
            has_unsafe_defaults: false,
            last_id: 100,
        }
    }

    pub fn model(&self) -> &'static dyn Model {
        models::of(self.kind)
    }

    pub fn start(&mut self, broker: &str, launch: Launch) -> Result<(), Option<Exit>> {
        if launch.image.ends_with(CRASHING) {
            return Err(None);
        }
        let directories = self.volumes.get(broker);
        let data = directories.and_then(|directories| directories.get(&launch.directory));
        let identity = match (data, launch.permit) {
            (None, None) => return Err(Some(Exit::NoData)),
            _ if launch.image.ends_with(HANGING) => None,
            (Some(data), _) => Some((data.cluster, data.id.clone())),
            (None, Some(_)) => self.model().start_empty(self, broker, &launch)?,
        };
        let process = Process {
            launch,
            identity: None,
            age: 0,
            restart_property: None,
            frozen: 0,
            sends_snapshot: 0,
            revoked_watches: BTreeSet::new(),
        };
        self.processes.insert(broker.to_owned(), process);
        if let Some((cluster, id)) = identity {
            self.assume(broker, cluster, id);
        }
        Ok(())
    }

    pub fn stop(&mut self, broker: &str) {
        self.processes.remove(broker);
    }

    /// The cluster of a peer that is in reach and has been part of it.
    pub fn informant(&self, launch: &Launch) -> Option<usize> {
        launch.peers.iter().find_map(|peer| {
            let process = self.processes.get(peer)?;
            let data = self.volumes.get(peer)?.get(&process.launch.directory)?;
            let answers = process.identity.is_some() && self.connects(launch.member, process);
            (data.filled && answers).then_some(data.cluster)
        })
    }

    pub fn found(&mut self, launch: &Launch) -> usize {
        let node = |broker: &String| {
            let node = Node {
                broker: broker.clone(),
                ..Node::default()
            };
            (founder_id(broker, &launch.peers), node)
        };
        self.clusters.push(Cluster {
            token: launch.token.clone(),
            founders: launch.peers.clone(),
            nodes: launch.peers.iter().map(node).collect(),
            ..Cluster::default()
        });
        self.clusters.len() - 1
    }

    /// Makes the directory of the one voter of a new cluster, which has its data from the start.
    pub fn plant(
        &mut self,
        broker: &str,
        directory: String,
        token: &str,
        accounts: Option<Accounts>,
    ) {
        let (cluster, id) = (self.clusters.len(), BrokerId("0".to_owned()));
        let node = Node {
            broker: broker.to_owned(),
            started: true,
            ..Node::default()
        };
        self.clusters.push(Cluster {
            token: token.to_owned(),
            nodes: [(id.clone(), node)].into(),
            accounts,
            ..Cluster::default()
        });
        let volume = self.volumes.entry(broker.to_owned()).or_default();
        volume.insert(
            directory,
            Data {
                cluster,
                id,
                filled: true,
            },
        );
    }

    /// Whether enough of its voters run to take a write, now or after an election.
    pub fn could_take_writes(&self, cluster: usize) -> bool {
        (self.clusters[cluster].voters()).any(|(id, _)| self.has_majority(cluster, id))
    }

    pub fn admit(&mut self, cluster: usize, broker: &str) -> BrokerId {
        self.last_id += 1;
        let id = BrokerId(self.last_id.to_string());
        let node = Node {
            broker: broker.to_owned(),
            was_added: true,
            ..self.model().newcomer()
        };
        self.clusters[cluster]
            .change_members()
            .insert(id.clone(), node);
        id
    }

    pub fn assume(&mut self, broker: &str, cluster: usize, id: BrokerId) {
        let process = self.processes.get_mut(broker).unwrap();
        process.identity = Some((cluster, id.clone()));
        process.restart_property = self.clusters[cluster]
            .settings
            .get(RESTART_PROPERTY)
            .cloned();
        let volume = self.volumes.entry(broker.to_owned()).or_default();
        let directory = volume.entry(process.launch.directory.clone());
        directory.or_insert(Data {
            cluster,
            id,
            filled: false,
        });
    }

    /// One second passes.
    pub fn tick(&mut self, dice: &mut Dice) {
        for process in self.processes.values_mut() {
            process.frozen = process.frozen.saturating_sub(1);
            process.sends_snapshot = process.sends_snapshot.saturating_sub(1);
        }
        for broker in Vec::from_iter(self.processes.keys().cloned()) {
            match self.processes[&broker].identity.clone() {
                None => self.model().boot(self, &broker),
                Some((cluster, id)) => self.follow(&broker, cluster, &id),
            }
        }
        for index in 0..self.clusters.len() {
            if self.leader(index).is_none() {
                self.elect(index, dice);
            } else if dice.chance(70) {
                self.decommission(index);
            }
        }
    }

    fn follow(&mut self, broker: &str, cluster: usize, id: &BrokerId) {
        let follows = self.follows_leader(broker);
        let process = self.processes.get_mut(broker).unwrap();
        match self.clusters[cluster].nodes.get_mut(id) {
            None if models::of(self.kind).ends_when_removed() => self.stop(broker),
            Some(node) if follows => {
                node.started = true;
                node.leads_partitions = !node.drained;
                process.age += 1;
                let volume = self.volumes.get_mut(broker).unwrap();
                volume.get_mut(&process.launch.directory).unwrap().filled = true;
            }
            _ => {}
        }
    }

    fn elect(&mut self, index: usize, dice: &mut Dice) {
        let voters = self.clusters[index].voters().map(|(id, _)| id);
        let electable = Vec::from_iter(voters.filter(|id| self.has_majority(index, id)).cloned());
        let winner = dice.pick(&electable).cloned();
        let is_birth = winner.is_some() && !electable.iter().any(|id| self.holds_data(index, id));
        let cluster = &mut self.clusters[index];
        cluster.births += u32::from(is_birth);
        cluster.leader = winner;
        for id in electable {
            let broker = self.clusters[index].nodes[&id].broker.clone();
            self.follow(&broker, index, &id);
        }
    }

    fn decommission(&mut self, index: usize) {
        if self.has_room(index) {
            self.clusters[index].nodes.retain(|_, node| {
                node.leaving = node.leaving.map(|left| left.saturating_sub(1));
                node.leaving != Some(0)
            });
        }
    }

    pub fn has_room(&self, cluster: usize) -> bool {
        let nodes = self.clusters[cluster].nodes.values();
        nodes.filter(|node| node.leaving.is_none()).count() >= self.replication_factor
    }

    pub fn connects(&self, from: usize, to: &Process) -> bool {
        let to = to.launch.member;
        from == to || !(self.isolated.contains(&from) || self.isolated.contains(&to))
    }

    fn process_of(&self, cluster: usize, id: &BrokerId) -> Option<&Process> {
        let node = self.clusters[cluster].nodes.get(id)?;
        let process = self.processes.get(&node.broker)?;
        matches!(&process.identity, Some((of, own)) if *of == cluster && own == id)
            .then_some(process)
    }

    fn has_majority(&self, cluster: usize, id: &BrokerId) -> bool {
        let voters = || self.clusters[cluster].voters();
        self.process_of(cluster, id).is_some_and(|own| {
            let up = voters().filter_map(|(id, _)| self.process_of(cluster, id));
            let votes = up.filter(|other| self.connects(own.launch.member, other));
            votes.count() >= majority(voters().count())
        })
    }

    pub fn leader(&self, cluster: usize) -> Option<&Process> {
        let id = self.clusters[cluster].leader.as_ref();
        self.process_of(cluster, id.filter(|id| self.has_majority(cluster, id))?)
    }

    /// The cluster and id that a broker runs as, while that cluster counts it.
    pub fn identity(&self, broker: &str) -> Option<(usize, &BrokerId)> {
        let (cluster, id) = self.processes.get(broker)?.identity.as_ref()?;
        (self.clusters[*cluster].nodes.contains_key(id)).then_some((*cluster, id))
    }

    fn follows_leader(&self, broker: &str) -> bool {
        let leader = self.identity(broker).and_then(|(of, _)| self.leader(of));
        leader.is_some_and(|leader| self.connects(self.processes[broker].launch.member, leader))
    }

    pub fn is_healthy(&self, broker: &str) -> bool {
        let is_awake = |process: &Process| process.age > 0 && process.frozen == 0;
        self.follows_leader(broker) && is_awake(&self.processes[broker])
    }

    pub fn is_up(&self, cluster: usize, id: &BrokerId) -> bool {
        let broker = &self.clusters[cluster].nodes[id].broker;
        self.process_of(cluster, id).is_some() && self.is_healthy(broker)
    }

    /// Whether some volume still has that identity's share of what clients wrote.
    pub fn holds_data(&self, cluster: usize, id: &BrokerId) -> bool {
        let mut directories = self.volumes.values().flat_map(BTreeMap::values);
        directories.any(|data| data.cluster == cluster && data.id == *id && data.filled)
    }

    pub fn is_ready(&self, broker: &str) -> bool {
        self.processes.get(broker).is_some_and(|process| {
            process.identity.is_some() || process.launch.image.ends_with(HANGING)
        })
    }

    /// What a broker tells a caller in the member `from`.
    pub fn probe(&self, from: usize, broker: &str) -> Option<Probe> {
        let process = self.processes.get(broker)?;
        let (index, id) = process.identity.as_ref()?;
        let is_silent = process.frozen > 0 || self.mute.contains(&process.launch.member);
        if is_silent || !self.connects(from, process) {
            return None;
        }
        let cluster = &self.clusters[*index];
        let cannot_read = self.unable_to_read.contains(id);
        let (node, healthy) = (
            cluster.nodes.get(id),
            self.is_healthy(broker) && !cannot_read,
        );
        let is_learner = node.is_some_and(|node| node.learner);

        let view = BrokerView {
            replica: None,
            id: id.clone(),
            cluster_id: format!("cluster-{index}"),
            version: process.launch.image.split(":v").last()?.to_owned(),
            leader: cluster.leader.clone().filter(|_| healthy),
            is_learner,
            healthy,
            settled: true,
            needs_restart: healthy
                && process.restart_property.as_ref() != cluster.settings.get(RESTART_PROPERTY),
            under_replicated: false,
            alarms: Vec::from_iter(cluster.contents.is_full.then(|| "NOSPACE".to_owned())),
            cannot_dial: false,
            cannot_read,
            has_unsafe_defaults: self.has_unsafe_defaults && cluster.settings.is_empty(),
            fragile_partition: None,
            database: None,
        };
        let identity = |(id, node): (&BrokerId, &Node)| Identity {
            id: id.clone(),
            broker: Some(node.broker.clone()),
            started: node.started,
            drained: node.drained,
            leaving: node.leaving.is_some(),
        };
        let membership =
            (healthy && !is_learner).then(|| cluster.nodes.iter().map(identity).collect());
        let mut probe = Probe {
            view,
            membership,
            revision: None,
        };
        self.model().complete(self, broker, &mut probe);
        Some(probe)
    }

    /// The settings for which a broker holds another number than was `given`.
    pub fn strayed(&self, broker: &str, given: &Settings) -> Vec<String> {
        let held =
            (self.identity(broker).into_iter()).flat_map(|(of, _)| &self.clusters[of].settings);
        let strayed = held.filter(|(key, held)| {
            given
                .get(*key)
                .is_some_and(|it| it.is_number() && it != *held)
        });
        strayed.map(|(key, _)| key.clone()).collect()
    }
}

pub fn founder_id(broker: &str, founders: &[String]) -> BrokerId {
    let before = founders.iter().take_while(|founder| *founder != broker);
    BrokerId(before.count().to_string())
}
