//! A pool of the model, as the place where the members' real code does a step.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::FutureExt;
use parking_lot::Mutex;

use super::engine::Engine;
use super::kubelet::Pod;
use super::member::Pool;
use super::models;
use super::world::World;
use crate::api::{Action, NodePoolSpec, Outcome, Problem, Reason};
use crate::consensus::Format;
use crate::controllers::internals::Reprieves;
use crate::controllers::internals::step::{self, Workplace};
use crate::engine::Halt;
use crate::names::{BrokerId, ClusterKey, Revision};
use crate::plan::Holder;

impl World {
    /// What the `nodepool` controller does for each pool of a member.
    pub fn act(&mut self, index: usize) {
        let member = &mut self.members[index];
        let mut doomed = None;
        let step = member.record().and_then(|record| record.step.as_ref());
        let is_of_this_group = member
            .known
            .as_ref()
            .is_some_and(|it| it.revision.epoch == self.revision.epoch);
        let ordered = step
            .map(|it| it.order.id)
            .filter(|_| member.caught_up && is_of_this_group);
        for pool in member.pools.values_mut() {
            if !std::mem::replace(&mut pool.is_observed, true) || pool.problem.is_some() {
                render(pool, |broker| member.claims.contains(broker));
                let secrets = member.shared.as_ref().map(|(_, engine)| &engine.secrets);
                pool.authority = secrets.and_then(|it| it.authority_for(Holder::PeerPort));
            }
            let Some(order) = &pool.spec.step else {
                pool.step = None;
                continue;
            };
            let was_done = (pool.step.as_ref()).is_some_and(|it| it.id == order.id && it.is_done());
            // The release asks only before `Configure` and `Authorize` whether a step is still wanted. Its late
            // restart of a broker that works is left out: that is a fault of its own, which its upgrade mends.
            let acts_late = member.format < Format::NEWEST
                && !matches!(
                    order.action,
                    Action::Configure { .. }
                        | Action::Authorize { .. }
                        | Action::Restart { broken: false, .. }
                );
            let mut place = Place {
                member: index,
                ordered: if acts_late { Some(order.id) } else { ordered },
                pool,
                pods: &member.pods,
                reprieves: &member.reporter.reprieves,
                key: &self.key,
                engine: Mutex::new(&mut self.engine),
                doomed: Mutex::default(),
            };
            let advanced = step::advance(&mut place, order, pool.step.clone()).now_or_never();
            let mut status = advanced.expect("the model answers at once").unwrap();
            doomed = doomed.or(place.doomed.into_inner());
            if status.is_done() && !was_done && self.dice.chance(10) {
                let why = "the call timed out".to_owned();
                status.outcome = Outcome::Waiting { why };
            }
            pool.step = Some(status);
        }
        if let Some(broker) = self.engine.to_defragment.take() {
            self.check_defragmentation(&broker);
            let seconds = *self.dice.pick(&[0, 1, 3, 20]).unwrap();
            self.engine.defragment(&broker, seconds);
        }
        if let Some(broker) = doomed {
            self.check_restart(index, &broker);
            self.delete_pod(index, &broker);
        }
    }
}

fn render(pool: &mut Pool, has_claim: impl Fn(&str) -> bool) {
    let present = pool.rendered.as_ref().map_or(0, |set| set.replicas);
    let awaited = pool.spec.first_awaiting(present, has_claim);
    pool.problem = awaited.map(|(_, broker)| Problem::new(Reason::VolumeMissing, broker));
    pool.rendered = Some(NodePoolSpec {
        replicas: awaited.map_or(pool.spec.replicas, |(ordinal, _)| ordinal),
        ..pool.spec.clone()
    });
}

struct Place<'a> {
    member: usize,
    ordered: Option<Revision>,
    pool: &'a Pool,
    pods: &'a BTreeMap<String, Pod>,
    reprieves: &'a Reprieves,
    key: &'a ClusterKey,
    engine: Mutex<&'a mut Engine>,
    /// The broker whose pod the step has deleted.
    doomed: Mutex<Option<String>>,
}

impl Place<'_> {
    fn broker_in(&self, uid: &str) -> Option<&String> {
        let found = (self.pods.iter()).find(|(_, pod)| pod.uid == uid && !pod.terminating);
        found.map(|(broker, _)| broker)
    }
}

#[async_trait]
impl Workplace for Place<'_> {
    fn ordered(&self) -> Option<Revision> {
        self.ordered
    }

    fn problem(&self) -> Option<&Problem> {
        self.pool.problem.as_ref()
    }

    /// The model's API server refuses no pod.
    async fn try_pod(&mut self, _: &str) {}

    async fn has_template_ready(&self) -> bool {
        true
    }

    fn is_running(&self, pod: &str) -> Option<bool> {
        Some((self.engine.lock().processes).contains_key(self.broker_in(pod)?))
    }

    fn spend_reprieve(&self, pod: &str) -> bool {
        self.reprieves.spend(self.key, pod)
    }

    async fn is_healthy(&self, pod: &str) -> anyhow::Result<bool> {
        let probe = (self.broker_in(pod)).and_then(|it| self.engine.lock().probe(self.member, it));
        Ok(probe.is_some_and(|probe| probe.view.healthy))
    }

    async fn delete(&self, pod: &str) -> anyhow::Result<Outcome> {
        *self.doomed.lock() = self.broker_in(pod).cloned();
        Ok(Outcome::Done { id: None })
    }

    async fn ask_engine(&self, action: &Action) -> Result<Option<BrokerId>, Halt> {
        models::of(self.pool.spec.shape.engine)
            .perform(&self.engine, self.member, action, &self.pool.spec)
            .await
    }
}
