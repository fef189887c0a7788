//! One member: its objects, and what the `projection` controller does with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use super::agents::Agents;
use super::kubelet::Pod;
use super::reporter::Reporter;
use super::world::{Turn, World};
use crate::api::{
    ConditionType, Consents, DeletionPolicy, Digest, NodePoolSpec, Problem, RawSpec, Status,
    StepStatus,
};
use crate::consensus::Format;
use crate::format;
use crate::names::{MemberName, Revision};
use crate::plan::{Authority, Engine, Layout, LocalCopy, Offer, Record, Stored};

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
    /// Its operator can read that record.
    is_readable: bool,
    pub caught_up: bool,
    /// The revision that was last projected.
    pub written: Option<Revision>,
    pub reporter: Reporter,
    pub agents: Agents,

    pub has_namespace: bool,
    pub copy: Option<Copy>,
    /// Gives each copy its UID.
    pub copies_made: u32,
    pub shared: Option<(Revision, Engine)>,
    /// The spec in that Secret.
    pub shared_spec: Option<RawSpec>,
    pub consents: Arc<Consents>,
    /// What it has in the Secret of a CA.
    pub offer: Option<Box<Offer>>,
    /// The pods whose nodes are being drained, by their UIDs.
    pub cordoned: BTreeSet<String>,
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
    pub uid: String,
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
    /// What its brokers' Secret was last made from.
    pub authority: Option<Authority>,
    pub is_observed: bool,
    /// Its message is the broker whose claim the pool waits for.
    pub problem: Option<Problem>,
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
            is_readable: true,
            caught_up: false,
            written: None,
            reporter: Reporter::default(),
            agents: Agents::default(),
            has_namespace: true,
            copy: None,
            copies_made: 0,
            shared: None,
            shared_spec: None,
            consents: Arc::default(),
            offer: None,
            cordoned: BTreeSet::new(),
            has_services: false,
            min_available: None,
            pools: BTreeMap::new(),
            pods: BTreeMap::new(),
            claims: BTreeSet::new(),
        }
    }

    pub fn record(&self) -> Option<&Record> {
        let record = self.known.as_ref().map(|stored| stored.record().unwrap());
        record.filter(|_| self.is_readable)
    }

    pub fn learn(&mut self, stored: Option<Arc<Stored>>) {
        let record = stored.as_ref().map(|stored| stored.record().unwrap());
        self.is_readable = record.is_none_or(|record| format::is_readable(record, self.format));
        self.known = stored;
    }

    pub fn authored(&self) -> Option<&Copy> {
        (self.copy.as_ref()).filter(|copy| !copy.is_mirror && !copy.terminating)
    }

    pub fn write_copy(&mut self, spec: &RawSpec, is_mirror: bool) {
        let copy = self.copy.get_or_insert_with(|| Copy {
            spec: spec.clone(),
            digest: spec.digest(),
            uid: {
                self.copies_made += 1;
                self.copies_made.to_string()
            },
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

    fn write_shared(&mut self, revision: Revision, record: &Record, engine: &Engine) {
        let (mut engine, is_newest) = (engine.clone(), self.format == Format::NEWEST);
        let has_pool = engine.fleet.has_pool_in(&self.name);
        if is_newest && !has_pool {
            engine.secrets = Default::default();
        }
        let spec = record.raw_spec().filter(|_| is_newest && has_pool);
        if self.shared.as_ref().is_none_or(|(_, old)| *old != engine)
            || self.shared_spec.as_ref() != spec
        {
            (self.shared, self.shared_spec) = (Some((revision, engine)), spec.cloned());
        }
    }

    /// Whether its shared Secret has decisions of an earlier group that the record lacks.
    pub fn is_ahead(&self, record: &Record) -> bool {
        (self.shared.iter())
            .any(|(written, it)| record.has_missed(*written) && !it.secrets.are_absent())
    }

    fn keep_copy(&mut self, record: &Record) {
        match (&self.copy, record.raw_spec()) {
            (Some(copy), _) if copy.terminating && record.releases(&self.name) => self.copy = None,
            (Some(copy), _) if !copy.is_mirror => {}
            (_, Some(_)) if record.teardown().is_some() => self.copy = None,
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
        if revision.epoch < self.revision.epoch && member.in_group {
            return;
        }
        if !member.has_namespace {
            member.written = Some(revision);
            return;
        }
        let is_ahead = member.is_ahead(record);
        if is_ahead && record.teardown().is_none() {
            return self.publish(index, revision, record);
        }
        member.keep_copy(record);
        self.publish(index, revision, record);
        if self.members[index].written.replace(revision) == Some(revision) {
            return;
        }
        match (record.engine(), record.teardown()) {
            (Some(engine), Some(teardown)) => {
                if !is_ahead {
                    self.members[index].write_shared(revision, record, engine);
                }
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
        member.write_shared(revision, record, engine);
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
                    authority: None,
                    problem: None,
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
}
