//! The one place where a record changes.
//!
//! A stage of a pass, and a person's command, only read the record and return what is to change. So
//! each works from one picture, and none can forget to raise the barrier for a decision.

use std::collections::{BTreeMap, BTreeSet};

use super::fleet::{Broker, Fleet, PoolState};
use super::job::{Inquiry, Job};
use super::journal::{End, Entry};
use super::maintenance::MaintenanceState;
use super::replication::Replication;
use super::secrets::Secrets;
use super::{
    Allowance, Assignment, CopyState, Engine, ExternalAddresses, LastObservations, Life, Operation,
    Record, Step, Summary,
};
use crate::api::RawSpec;
use crate::names::{MemberName, Revision};

pub type Changes = Vec<Change>;

/// Most variants put a new value in the place of one part of the record.
#[expect(clippy::large_enum_variant, reason = "a pass makes only a handful")]
pub enum Change {
    Spec(RawSpec),
    /// It is founded, adopted, or taken over from an earlier group.
    Engine(Engine),
    Operation(Operation),
    Copies(BTreeMap<MemberName, CopyState>),
    Holders(BTreeSet<MemberName>),
    Fleet(Fleet),
    Broker(String, Broker),
    Pool(String, PoolState),
    Secrets(Secrets),
    Replication(Replication),
    LastSeen(LastObservations),
    StartStep(Step),
    /// Of the step that is under way, if there is one, at that revision.
    EndStep(End, Revision),
    Assignment(Option<Assignment>),
    Job(Job),
    Inquiry(Option<Inquiry>),
    Maintenance(MaintenanceState),
    ExternalAddresses(ExternalAddresses),
    /// A decision that no report made so far can reflect. It raises the barrier.
    Decide(Entry),
    /// The same, for a change that is no news to a person, such as a learner that starts to answer.
    Barrier(Revision),
    /// Something that leaves the reports as good as they were.
    Note(Entry),
    /// Every member with a broker has been fresh since the barrier was last raised.
    Confirm,
    Conclude {
        summary: Summary,
        overdue: bool,
        may_evict: bool,
    },
    Allowance(Option<Allowance>),
}

impl Record {
    pub fn apply(&mut self, changes: Changes) {
        let cluster_id = self.cluster_id().cloned();
        for change in changes {
            match (change, &mut self.life) {
                (Change::Spec(spec), life) => *life = std::mem::take(life).with_spec(spec),
                (Change::Engine(engine), Life::Accepted(spec) | Life::Running(spec, _)) => {
                    self.life = Life::Running(spec.clone(), engine.into());
                }
                (Change::Fleet(fleet), Life::Running(_, engine)) => engine.fleet = fleet,
                (Change::Broker(name, broker), Life::Running(_, engine)) => {
                    engine.fleet.brokers.insert(name, broker);
                }
                (Change::Pool(name, pool), Life::Running(_, engine)) => {
                    engine.fleet.pools.insert(name, pool);
                }
                (Change::Secrets(secrets), Life::Running(_, engine)) => engine.secrets = secrets,
                (Change::Replication(replication), Life::Running(_, engine)) => {
                    engine.fleet.replication = Some(replication.into());
                }
                (
                    Change::Engine(_)
                    | Change::Fleet(_)
                    | Change::Broker(..)
                    | Change::Pool(..)
                    | Change::Secrets(_)
                    | Change::Replication(_),
                    _,
                ) => {
                    debug_assert!(false, "a change of an engine that the record lacks");
                }
                (Change::Operation(operation), _) => self.operation = Some(operation),
                (Change::Copies(copies), _) => self.copies = copies,
                (Change::Holders(holders), _) => self.holders = holders,
                (Change::LastSeen(last_seen), _) => self.last_seen = last_seen,
                (Change::StartStep(step), _) => {
                    debug_assert!(self.step.is_none(), "a second step");
                    self.step = Some(step);
                }
                (Change::EndStep(end, read), _) => {
                    if let Some(step) = self.step.take() {
                        self.journal.end_step(step.order, end, read);
                    }
                }
                (Change::Assignment(assignment), _) => self.assignment = assignment.map(Box::new),
                (Change::Job(job), _) => self.job = Some(job.into()),
                (Change::Inquiry(inquiry), _) => self.inquiry = inquiry.map(Box::new),
                (Change::Maintenance(maintenance), _) => self.maintenance = maintenance,
                (Change::ExternalAddresses(addresses), _) => self.external_addresses = addresses,
                (Change::Decide(entry), _) => {
                    self.journal.raise_barrier(entry.id);
                    self.journal.note(entry);
                }
                (Change::Barrier(read), _) => self.journal.raise_barrier(read),
                (Change::Note(entry), _) => self.journal.note(entry),
                (Change::Confirm, _) => self.journal.is_confirmed = true,
                (
                    Change::Conclude {
                        summary,
                        overdue,
                        may_evict,
                    },
                    _,
                ) => {
                    self.summary = summary;
                    self.overdue = overdue;
                    self.may_evict = may_evict;
                }
                (Change::Allowance(allowance), _) => self.allowance = allowance,
            }
        }
        // It names a revision, and a restored engine gives the same numbers to other changes.
        if self.cluster_id() != cluster_id.as_ref() {
            self.maintenance.reclaim = None;
        }
    }

    pub fn with(&self, changes: Changes) -> Self {
        let mut next = self.clone();
        next.apply(changes);
        next
    }
}
