//! One member: its objects, and what the `projection` and `nodepool` controllers do with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use rand::Rng;

use super::admin;
use super::kubelet::Pod;
use super::reporter::Reporter;
use super::world::{Turn, World};
use crate::api::{
    Action, ConditionType, DeletionPolicy, Digest, NodePoolSpec, Outcome, RawSpec, Status,
    StepStatus,
};
use crate::consensus::Format;
use crate::format;
use crate::names::{MemberName, Revision};
use crate::plan::{Engine, Layout, LocalCopy, Record, Stored};

pub struct Member {
    pub name: MemberName,
    pub link: Link,
    pub in_group: bool,
    /// The newest that its operator reads.
    pub format: Format,
    /// The turns that it does not take, and until when.
    pub lagging: BTreeMap<Turn, u64>,

    /// The record as far as raft has brought it here.
    pub known: Option<Arc<Stored>>,
    pub caught_up: bool,
    /// The revision that was last projected.
    pub written: Option<Revision>,
    pub reporter: Reporter,

    pub has_namespace: bool,
    pub copy: Option<Copy>,
    pub shared: Option<(Revision, Engine)>,
    pub has_services: bool,
    pub min_available: Option<u32>,
    pub pools: BTreeMap<String, Pool>,
    pub pods: BTreeMap<String, Pod>,
    pub claims: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Up,
    /// Its operator hears no other, yet goes on with its step, and its brokers work.
    CutOff,
    /// Its brokers are cut off too.
    Isolated,
    /// Nothing in it runs.
    Down,
}

pub struct Copy {
    pub spec: RawSpec,
    pub digest: Digest,
    pub generation: i64,
    pub is_mirror: bool,
    pub has_finalizer: bool,
    pub terminating: bool,
    pub status: Status,
    /// The revision and generation that the status was last worked out from.
    published: Option<(Revision, i64)>,
}

pub struct Pool {
    pub spec: NodePoolSpec,
    /// What its StatefulSet and files were last made from.
    pub rendered: Option<NodePoolSpec>,
    pub is_observed: bool,
    /// The broker whose claim it waits for.
    pub awaited: Option<String>,
    pub step: Option<StepStatus>,
}

impl Member {
    pub fn new(name: MemberName) -> Self {
        Self {
            name,
            link: Link::Up,
            in_group: true,
            format: Format::NEWEST,
            lagging: BTreeMap::new(),
            known: None,
            caught_up: false,
            written: None,
            reporter: Reporter::default(),
            has_namespace: true,
            copy: None,
            shared: None,
            has_services: false,
            min_available: None,
            pools: BTreeMap::new(),
            pods: BTreeMap::new(),
            claims: BTreeSet::new(),
        }
    }

    pub fn record(&self) -> Option<&Record> {
        let record = self.known.as_ref().map(|stored| stored.record().unwrap());
        record.filter(|record| format::is_readable(*record, self.format))
    }

    pub fn authored(&self) -> Option<&Copy> {
        (self.copy.as_ref()).filter(|copy| !copy.is_mirror && !copy.terminating)
    }

    pub fn write_copy(&mut self, spec: &RawSpec, is_mirror: bool) {
        let copy = self.copy.get_or_insert_with(|| Copy {
            spec: spec.clone(),
            digest: spec.digest(),
            generation: 1,
            is_mirror,
            has_finalizer: false,
            terminating: false,
            status: Status::default(),
            published: None,
        });
        copy.is_mirror = is_mirror;
        if copy.spec != *spec {
            (copy.spec, copy.digest) = (spec.clone(), spec.digest());
            copy.generation += 1;
        }
    }

    fn keep_copy(&mut self, record: &Record) {
        match (&self.copy, &record.spec) {
            (Some(copy), _) if copy.terminating && record.releases(&self.name) => self.copy = None,
            (Some(copy), _) if !copy.is_mirror => {}
            (_, Some(_)) if record.teardown.is_some() => self.copy = None,
            (_, Some(spec)) => self.write_copy(spec, true),
            (_, None) => {}
        }
    }
}

impl Copy {
    /// Whether a condition is True, and said of the present generation.
    pub fn says(&self, condition: ConditionType) -> bool {
        let name = condition.to_string();
        self.status.observed_generation == Some(self.generation)
            && (self.status.conditions.iter()).any(|it| it.type_ == name && it.status == "True")
    }
}

impl World {
    pub fn project(&mut self, index: usize) {
        let member = &mut self.members[index];
        if let Some(copy) = &mut member.copy {
            copy.has_finalizer |= !copy.is_mirror;
        }
        let may_act = member.caught_up && member.record().is_some();
        let Some(stored) = member.known.clone().filter(|_| may_act) else {
            return;
        };
        let (revision, record) = (stored.revision, stored.record().unwrap());
        if !member.has_namespace {
            member.written = Some(revision);
            return;
        }
        member.keep_copy(record);
        self.publish(index, revision, record);
        if self.members[index].written.replace(revision) == Some(revision) {
            return;
        }
        match (&record.engine, &record.teardown) {
            (Some(engine), Some(teardown)) => {
                self.members[index].shared = Some((revision, engine.clone()));
                self.tear_down(index, teardown.policy);
            }
            (Some(engine), None) => self.write_layout(index, revision, record, engine),
            (None, _) => {}
        }
    }

    fn publish(&mut self, index: usize, revision: Revision, record: &Record) {
        let member = &mut self.members[index];
        let Some(copy) = &mut member.copy else { return };
        let inputs = Some((revision, copy.generation));
        if std::mem::replace(&mut copy.published, inputs) == inputs {
            return;
        }
        let local = LocalCopy {
            member: &member.name,
            digest: copy.digest.clone(),
            is_mirror: copy.is_mirror,
            generation: copy.generation,
            conditions: &copy.status.conditions,
        };
        let now = Timestamp::from_second(self.now as i64).unwrap();
        if let Some(status) = local.status(record, now).filter(|it| *it != copy.status) {
            copy.status = status;
            self.writes += 1;
            self.check_status(index, record);
        }
    }

    fn write_layout(&mut self, index: usize, revision: Revision, record: &Record, engine: &Engine) {
        let member = &mut self.members[index];
        let layout = Layout::of(&self.key, record, &member.name).unwrap();
        if member.shared.as_ref().is_none_or(|(_, old)| old != engine) {
            member.shared = Some((revision, engine.clone()));
        }
        member.has_services = true;
        member.min_available = layout.min_available;
        let mut before = std::mem::take(&mut member.pools);
        for spec in layout.pools {
            let pool = match before.remove(&spec.pool) {
                Some(pool) if pool.spec == spec => pool,
                Some(pool) => Pool {
                    spec,
                    is_observed: false,
                    ..pool
                },
                None => Pool {
                    spec,
                    rendered: None,
                    awaited: None,
                    is_observed: false,
                    step: None,
                },
            };
            member.pools.insert(pool.spec.pool.clone(), pool);
        }
    }

    pub fn tear_down(&mut self, index: usize, policy: DeletionPolicy) {
        for pod in Vec::from_iter(self.members[index].pods.keys().cloned()) {
            self.delete_pod(index, &pod);
        }
        let member = &mut self.members[index];
        member.pools.clear();
        (member.has_services, member.min_available) = (false, None);
        if policy == DeletionPolicy::Delete {
            for claim in std::mem::take(&mut member.claims) {
                self.engine.volumes.remove(&claim);
            }
        }
        if member.claims.is_empty() {
            member.shared = None;
        }
    }

    pub fn act(&mut self, index: usize) {
        for name in Vec::from_iter(self.members[index].pools.keys().cloned()) {
            let Member { pools, claims, .. } = &mut self.members[index];
            let pool = pools.get_mut(&name).unwrap();
            if !std::mem::replace(&mut pool.is_observed, true) || pool.awaited.is_some() {
                let present = pool.rendered.as_ref().map_or(0, |set| set.replicas);
                let awaited = pool.spec.first_awaiting(present, |it| claims.contains(it));
                pool.awaited = awaited.map(|(_, broker)| broker.to_owned());
                pool.rendered = Some(NodePoolSpec {
                    replicas: awaited.map_or(pool.spec.replicas, |(ordinal, _)| ordinal),
                    ..pool.spec.clone()
                });
            }
            let Some(order) = pool.spec.step.clone() else {
                pool.step = None;
                continue;
            };
            let is_done = |step: &StepStatus| matches!(step.outcome, Outcome::Done { .. });
            if (pool.step.as_ref()).is_some_and(|step| step.id == order.id && is_done(step)) {
                continue;
            }
            let peers = pool.spec.peers.clone();
            let mut outcome = self.attempt(index, &peers, &order.action);
            if matches!(outcome, Outcome::Done { .. }) && self.rng.random_bool(0.1) {
                let why = "the call timed out".to_owned();
                outcome = Outcome::Waiting { why };
            }
            let pool = self.members[index].pools.get_mut(&name).unwrap();
            pool.step = Some(StepStatus {
                id: order.id,
                outcome,
            });
        }
    }

    fn attempt(&mut self, index: usize, peers: &[String], action: &Action) -> Outcome {
        let done = Outcome::Done { id: None };
        let Action::Restart {
            broker,
            pod,
            broken,
        } = action
        else {
            return admin::perform(&mut self.engine, index, peers, action);
        };
        let present = self.members[index].pods.get(broker);
        if !present.is_some_and(|present| present.uid == *pod && !present.terminating) {
            return done;
        }
        let answer = self.engine.probe(index, broker);
        if *broken && answer.is_some_and(|(view, _)| view.healthy) {
            return done;
        }
        if !broken || self.engine.processes.contains_key(broker) {
            let outcome = admin::perform(&mut self.engine, index, peers, action);
            if outcome != done {
                return outcome;
            }
        }
        self.check_restart(index, broker);
        self.delete_pod(index, broker);
        done
    }
}
