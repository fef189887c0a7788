//! The parts of a record that following the spec may change, once there is an engine.

use super::orders::Orders;
use super::record::fleet::{Broker, Fleet, PoolState};
use super::record::job::{Inquiry, Job};
use super::record::journal::{Entry, Journal, Kind};
use super::record::upkeep::Upkeep;
use super::record::{Assignment, Entrances, Life, Record, Sightings, Step};
use super::secrets::Secrets;
use super::situation::Situation;
use super::survey::Survey;
use crate::api::{Action, Spec};

pub struct Editor<'a> {
    pub spec: &'a Spec,
    pub now: &'a Situation<'a>,
    pub fleet: &'a mut Fleet,
    pub secrets: &'a mut Secrets,
    pub sightings: &'a mut Sightings,
    pub step: &'a mut Option<Step>,
    pub assignment: &'a mut Option<Box<Assignment>>,
    pub job: &'a mut Option<Box<Job>>,
    pub inquiry: &'a mut Option<Box<Inquiry>>,
    pub upkeep: &'a mut Upkeep,
    pub entrances: &'a mut Entrances,
    pub journal: &'a mut Journal,
}

impl<'a> Editor<'a> {
    pub fn of(record: &'a mut Record, spec: &'a Spec, now: &'a Situation<'a>) -> Option<Self> {
        let Life::Running(_, engine) = &mut record.life else {
            return None;
        };
        Some(Self {
            spec,
            now,
            fleet: &mut engine.fleet,
            secrets: &mut engine.secrets,
            sightings: &mut record.sightings,
            step: &mut record.step,
            assignment: &mut record.assignment,
            job: &mut record.job,
            inquiry: &mut record.inquiry,
            upkeep: &mut record.upkeep,
            entrances: &mut record.entrances,
            journal: &mut record.journal,
        })
    }

    /// Of the record as it is now. After a decision, no report in it is fresh.
    pub fn survey(&self) -> Survey<'_> {
        let barrier = self.journal.barrier();
        Survey::new(self.fleet, self.sightings, self.upkeep, barrier, self.now)
    }

    pub fn orders(&self) -> Orders<'_> {
        Orders {
            spec: self.spec,
            fleet: self.fleet,
            secrets: self.secrets,
        }
    }

    pub fn decision(&self, what: impl std::fmt::Display) -> Entry {
        Entry::new(self.now.moment(), Kind::Decision, what)
    }

    /// The broker that the step under way is for, unless it is a removal, which may be of that
    /// broker's predecessor.
    pub fn in_step(&self) -> Option<&str> {
        let action = self.step.as_ref()?.action();
        (action.broker()).filter(|_| !matches!(action, Action::Remove { .. }))
    }

    pub fn edit_broker(&mut self, name: &str, edit: impl FnOnce(&mut Broker)) {
        self.fleet.brokers.get_mut(name).map(edit);
    }

    pub fn edit_pool(&mut self, name: &str, edit: impl FnOnce(&mut PoolState)) {
        self.fleet.pools.get_mut(name).map(edit);
    }
}
