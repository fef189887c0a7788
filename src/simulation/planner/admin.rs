//! The engine's part of a step: the checks that a member makes, and the engine's own rules.

use std::collections::BTreeSet;

use super::engine::{Cluster, Engine, Node, majority};
use crate::api::{Action, EngineKind, Outcome};
use crate::names::BrokerId;

pub const UNKNOWN_PROPERTY: &str = "no_such_property";
const SECONDS_TO_DECOMMISSION: u32 = 8;

type Done<T = ()> = Result<T, Outcome>;

/// Does an action from the member `from`, which calls the brokers named in `peers`.
pub fn perform(engine: &mut Engine, from: usize, peers: &[String], action: &Action) -> Outcome {
    let is_etcd = engine.kind == EngineKind::Etcd;
    if !is_etcd && matches!(action, Action::Add { .. } | Action::Promote { .. }) {
        return Outcome::Done { id: None };
    }
    let call = Call::begin(engine, from, peers);
    if call.is_err() && matches!(action, Action::Restart { broken: true, .. }) {
        return Outcome::Done { id: None };
    }
    let done = call.and_then(|mut call| {
        match action {
            Action::Restart {
                broker,
                broken: true,
                ..
            } => call.does_without(broker)?,
            Action::Add { broker } => return call.add(broker).map(Some),
            Action::Promote { id, .. } => call.promote(id)?,
            Action::Restart { broker, .. } if is_etcd => call.release(broker)?,
            Action::Restart { broker, .. } => call.drain(broker)?,
            Action::Remove { id, .. } if is_etcd => call.remove(id)?,
            Action::Remove { id, .. } => call.decommission(id)?,
            Action::Resume { id, .. } => call.change(id, |node| node.drained = false),
            Action::Reinstate { id, .. } => call.change(id, |node| node.leaving = None),
            Action::Configure { set, .. } if set.contains_key(UNKNOWN_PROPERTY) => {
                refuse(&format!("unknown property {UNKNOWN_PROPERTY}"))?;
            }
            Action::Configure { set, unset } => {
                let settings = &mut call.cluster_mut().settings;
                settings.retain(|key, _| !unset.contains(key));
                settings.extend(set.clone());
            }
        }
        Ok(None)
    });
    done.map_or_else(|halt| halt, |id| Outcome::Done { id })
}

struct Call<'a> {
    engine: &'a mut Engine,
    index: usize,
    /// The identities that have answered as healthy.
    healthy: BTreeSet<BrokerId>,
}

impl<'a> Call<'a> {
    fn begin(engine: &'a mut Engine, from: usize, peers: &[String]) -> Done<Self> {
        let (mut index, mut healthy) = (None, BTreeSet::new());
        for peer in peers {
            if let Some((view, membership)) = engine.probe(from, peer) {
                index = index.or(membership.and(engine.identity(peer)).map(|(of, _)| of));
                healthy.extend(view.healthy.then_some(view.id));
            }
        }
        match index {
            Some(index) => Ok(Self {
                engine,
                index,
                healthy,
            }),
            None => wait("no broker that this member can reach has a quorum"),
        }
    }

    fn cluster(&self) -> &Cluster {
        &self.engine.clusters[self.index]
    }

    fn cluster_mut(&mut self) -> &mut Cluster {
        &mut self.engine.clusters[self.index]
    }

    fn change(&mut self, id: &BrokerId, change: impl FnOnce(&mut Node)) {
        if let Some(node) = self.cluster_mut().nodes.get_mut(id) {
            change(node);
        }
    }

    fn at_address(&self, broker: &str) -> Option<(&BrokerId, &Node)> {
        (self.cluster().nodes.iter()).find(|(_, node)| node.broker == broker)
    }

    fn spares(&self, id: &BrokerId, needed: impl Fn(usize) -> usize) -> Done {
        let voters = Vec::from_iter(self.cluster().voters().map(|(id, _)| id));
        let up = (voters.iter()).filter(|voter| **voter != id && self.healthy.contains(voter));
        match voters.contains(&id) && up.count() < needed(voters.len()) {
            true => wait("the quorum needs it"),
            false => Ok(()),
        }
    }

    fn spares_for_restart(&self, id: &BrokerId) -> Done {
        self.spares(id, |voters| majority(voters).min(voters - 1))
    }

    fn does_without(&self, broker: &str) -> Done {
        let nodes = self.cluster().nodes.iter();
        (nodes.filter(|(_, node)| node.broker == broker))
            .try_for_each(|(id, _)| self.spares_for_restart(id))
    }

    fn spares_for_good(&self, id: &BrokerId) -> Done {
        if self.cluster().voters().map(|(id, _)| id).eq([id]) {
            return refuse("it is the only voter");
        }
        match self.healthy.contains(id) {
            true => self.spares(id, |voters| majority(voters - 1)),
            false => Ok(()),
        }
    }

    fn depose(&mut self, id: &BrokerId) {
        let successor = (self.cluster().voters().map(|(id, _)| id.clone()))
            .find(|other| other != id && self.healthy.contains(other));
        if successor.is_some() && self.cluster().leader.as_ref() == Some(id) {
            self.cluster_mut().leader = successor;
        }
    }

    fn release(&mut self, broker: &str) -> Done {
        if let Some(id) = self.at_address(broker).map(|(id, _)| id.clone()) {
            self.spares_for_restart(&id)?;
            self.depose(&id);
        }
        Ok(())
    }

    /// As etcd before 3.5.30, which is the stricter.
    fn add(&mut self, broker: &str) -> Done<BrokerId> {
        let cluster = self.cluster();
        match self.at_address(broker) {
            Some((_, node)) if node.started => wait("a member that has run has its address"),
            Some((id, _)) => Ok(id.clone()),
            None if (cluster.voters()).any(|(id, _)| !self.engine.is_up(self.index, id)) => {
                wait("unhealthy cluster")
            }
            None if cluster.nodes.values().any(|node| node.learner) => wait("too many learners"),
            None => Ok(self.engine.admit(self.index, broker)),
        }
    }

    fn promote(&mut self, id: &BrokerId) -> Done {
        if !self.cluster().voters().any(|(voter, _)| voter == id) && !self.healthy.contains(id) {
            return wait("it is not a healthy learner");
        }
        self.change(id, |node| node.learner = false);
        Ok(())
    }

    fn remove(&mut self, id: &BrokerId) -> Done {
        if self.cluster().nodes.contains_key(id) {
            self.spares_for_good(id)?;
            self.depose(id);
            self.cluster_mut().nodes.remove(id);
        }
        Ok(())
    }

    fn drain(&mut self, broker: &str) -> Done {
        let Some((_, id)) = self.engine.identity(broker) else {
            return Ok(());
        };
        let (id, nodes) = (id.clone(), &self.cluster().nodes);
        if !self.healthy.contains(&id) {
            return wait("it runs, but does not answer");
        }
        self.spares_for_restart(&id)?;
        let is_up = |id| self.engine.is_up(self.index, id);
        match nodes.iter().find(|(_, node)| node.drained) {
            _ if nodes.len() == 1 => Ok(()),
            Some((holder, _)) if *holder == id => Ok(()),
            Some((holder, _)) if is_up(holder) => wait("another is still in maintenance mode"),
            _ => {
                for (other, node) in &mut self.cluster_mut().nodes {
                    node.drained = *other == id;
                }
                self.depose(&id);
                wait("it is handing over the partitions that it leads")
            }
        }
    }

    fn decommission(&mut self, id: &BrokerId) -> Done {
        let Some(node) = self.cluster().nodes.get(id) else {
            return Ok(());
        };
        if node.leaving.is_none() {
            self.spares_for_good(id)?;
            self.change(id, |node| {
                node.drained = false;
                node.leaving = Some(SECONDS_TO_DECOMMISSION);
            });
        }
        match self.engine.has_room(self.index) {
            true => wait("it is handing over its replicas"),
            false => refuse("no other broker can take its partitions"),
        }
    }
}

fn wait<T>(why: &str) -> Done<T> {
    Err(Outcome::Waiting { why: why.into() })
}

fn refuse(why: &str) -> Done {
    Err(Outcome::Refused { why: why.into() })
}
