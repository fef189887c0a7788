//! The make-believe engine of a dry run, in which every step works at once.

use std::collections::BTreeMap;

use crate::api::{Action, Digest, Permit, StepStatus};
use crate::names::BrokerId;
use crate::plan::observed::{BrokerView, Identity, PodReport};
use crate::plan::record::{Broker, Fleet, Phase};
use crate::plan::rules::{Membership, Rules};

/// The engine, and the pods of the members that are seen.
#[derive(Clone, Default, PartialEq)]
pub struct Model {
    pub pods: BTreeMap<String, PodReport>,
    pub membership: BTreeMap<BrokerId, Identity>,
    pub has_quorum: bool,
    /// The step that was last done.
    pub done: Option<StepStatus>,
    /// Counts the pods and identities that were made up.
    pub made: u32,
}

impl Model {
    /// Returns the id of a broker that it has added.
    pub fn perform(&mut self, action: &Action, rules: &dyn Rules) -> Option<BrokerId> {
        let pod = action.broker().and_then(|name| self.pods.get_mut(name));
        let view = pod.and_then(|pod| pod.view.as_mut());
        match action {
            Action::Restart { broker, broken, .. } => {
                let drains = rules.membership() == Membership::Decommissions
                    && !broken
                    && self.membership.len() > 1;
                let known = view.and_then(|view| self.membership.get_mut(&view.id));
                known.into_iter().for_each(|known| known.drained |= drains);
                self.pods.remove(broker);
            }
            Action::Resume { id, .. } => {
                view.into_iter().for_each(|view| view.settled = true);
                self.membership.get_mut(id)?.drained = false;
            }
            Action::Add { broker } if rules.membership() == Membership::Learners => {
                return Some(self.admit(broker));
            }
            Action::Promote { .. } => view?.is_learner = false,
            Action::Remove { id, broker } => {
                if view.is_some_and(|view| view.id == *id) {
                    let pod = self.pods.get_mut(broker)?;
                    (pod.running, pod.ready, pod.view) = (false, false, None);
                }
                self.membership.remove(id);
            }
            Action::Reinstate { id, .. } => self.membership.get_mut(id)?.leaving = false,
            _ => {
                for (name, view) in self.views() {
                    rules.maintenance().foresee(action, name, view);
                }
            }
        }
        None
    }

    fn views(&mut self) -> impl Iterator<Item = (&String, &mut BrokerView)> {
        (self.pods.iter_mut()).filter_map(|(name, pod)| Some((name, pod.view.as_mut()?)))
    }

    /// As a member does it before a step. Where no leader is known, the first voter is taken for it.
    pub fn move_leadership(&mut self, action: &Action, transferees: &[String]) {
        let is_voter = |(_, view): &(_, &mut BrokerView)| view.healthy && !view.is_learner;
        let voters = self.views().filter(is_voter).map(|(name, view)| {
            let is_fit = match action {
                Action::Lead { broker, .. } => name == broker,
                Action::Restart { .. } if !transferees.is_empty() => transferees.contains(name),
                _ if let Some(broker) = action.takes_down() => name != broker,
                Action::Remove { id, .. } => view.id != *id,
                _ => true,
            };
            ((!is_fit, !view.leads()), view.id.clone())
        });
        let leader = voters.min_by_key(|(rank, _)| *rank).map(|(_, id)| id);
        (self.views()).for_each(|(_, view)| view.leader.clone_from(&leader));
    }

    fn admit(&mut self, broker: &str) -> BrokerId {
        self.made += 1;
        let id = BrokerId(format!("new-{}", self.made));
        self.membership.insert(id.clone(), identity(&id, broker));
        id
    }

    /// Gives a broker a new pod that works.
    pub fn start(
        &mut self,
        name: &str,
        broker: &Broker,
        template: &Digest,
        fleet: &Fleet,
        rules: &dyn Rules,
    ) {
        let id = broker.id.clone().unwrap_or_else(|| self.admit(name));
        let is_new = broker.permit() == Some(Permit::Join) || broker.phase == Phase::Learner;
        // It has the same data as any other broker.
        let peer = self.pods.values().find_map(|pod| pod.view.as_ref());
        let view = BrokerView {
            cluster_id: fleet.cluster_id().map_or("new", String::as_str).to_owned(),
            version: peer.map(|it| it.version.clone()).unwrap_or_default(),
            leader: None,
            is_learner: rules.membership() == Membership::Learners && is_new,
            healthy: self.has_quorum,
            settled: !self.membership.get(&id).is_some_and(|known| known.drained),
            alarms: peer.map(|it| it.alarms.clone()).unwrap_or_default(),
            database: peer.and_then(|it| it.database),
            id,
            ..BrokerView::default()
        };
        self.made += 1;
        let pod = PodReport {
            uid: format!("new-{}", self.made),
            template: Some(template.clone()),
            running: true,
            ready: true,
            view: Some(view),
            ..PodReport::default()
        };
        self.pods.insert(name.to_owned(), pod);
    }

    pub fn follow_orders(&mut self, fleet: &Fleet, rules: &dyn Rules) {
        for (name, view) in self.views().filter(|(_, view)| view.healthy) {
            rules.maintenance().foresee_order(fleet, name, view);
        }
    }

    pub fn find_quorum(&mut self, fleet: &Fleet, rules: &dyn Rules) {
        let voters = fleet.brokers.values().filter(|it| it.votes()).count() + fleet.retired.len();
        let mut views = Vec::from_iter(self.pods.values_mut().filter_map(|pod| pod.view.as_mut()));
        let answering = views.iter().filter(|view| !view.is_learner).count();
        if !self.has_quorum && rules.availability().is_enough(answering, voters) {
            self.has_quorum = true;
            views.iter_mut().for_each(|view| view.healthy = true);
        }
    }
}

pub fn identity(id: &BrokerId, broker: &str) -> Identity {
    Identity {
        id: id.clone(),
        broker: Some(broker.to_owned()),
        started: true,
        drained: false,
        leaving: false,
    }
}
