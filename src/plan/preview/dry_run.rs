//! Runs the planner against members that do at once, and without fail, all that it decides.
//!
//! It starts from what the real members report, so what is down now stays down until
//! [`DryRun::mend_everything`]. A test holds its steps equal to those of the simulation.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::model::{Model, identity};
use crate::api::{
    Digest, JobResult, NodePoolStatus, Outcome, Problem, RawSpec, Reason, Seeded, StepStatus, Task,
};
use crate::names::{BrokerId, MemberName, Revision};
use crate::plan::admission::consent;
use crate::plan::backup::orders::Orders;
use crate::plan::observed::{
    CopyReport, Identity, Offer, Presence, Report, Seeding, Situation, Survey,
};
use crate::plan::pass::decide;
use crate::plan::record::journal::{Entry, Kind, Moment};
use crate::plan::record::{Authority, Broker, Change, Fleet, JobState, Phase, Record, Step};

/// Replacing all of 64 brokers takes under 1,000.
const MOST_ROUNDS: usize = 4000;

pub struct DryRun<'a> {
    pub record: Record,
    real: &'a Situation<'a>,
    /// Of the members that are seen, without what `engine` and `report` add.
    reports: BTreeMap<MemberName, Report>,
    engine: Model,
    read: Revision,
    time: Timestamp,
}

impl<'a> DryRun<'a> {
    pub fn new(record: Record, real: &'a Situation<'a>) -> Self {
        let reports = || real.reports().map(|(_, report)| report);
        let known = reports().flat_map(|report| report.membership.iter().flatten().cloned());
        let mut membership = BTreeMap::from_iter(known.map(|it| (it.id.clone(), it)));
        if membership.is_empty() {
            membership.extend(record.fleet().into_iter().flat_map(recorded_membership));
        }
        let engine = Model {
            pods: reports().flat_map(|report| report.pods.clone()).collect(),
            has_quorum: record.spec().is_some_and(|spec| {
                Survey::of(&record, &spec, real).is_some_and(|survey| survey.serves())
            }),
            membership,
            ..Model::default()
        };
        let reports = real
            .reports()
            .map(|(member, it)| (member.clone(), it.clone()))
            .collect();
        Self {
            record,
            real,
            reports,
            engine,
            read: real.read,
            time: real.time,
        }
    }

    /// Plans until nothing changes, and tells of each step and decision as it is made.
    pub fn run(&mut self, mut tell: impl FnMut(&Entry, &Record, &Situation<'_>)) {
        // One that is under way already is the first.
        if let Some(Step { order, .. }) = self
            .record
            .step
            .as_ref()
            .filter(|_| self.read == self.real.read)
        {
            let moment = Moment {
                read: order.id,
                time: self.real.time,
            };
            let unexplained = Entry::new(moment, Kind::Step, &order.summary);
            let entry = self.record.journal.entry_of_step(order.id);
            tell(entry.unwrap_or(&unexplained), &self.record, self.real);
        }
        for _ in 0..MOST_ROUNDS {
            let before = self.engine.clone();
            self.carry_out();
            self.read.index += 1;
            self.record.journal.forget_history();
            let now = self.situation();
            let Some(next) = decide(Some(&self.record), &now) else {
                return;
            };
            let news = (next.journal.history().iter())
                .filter(|it| matches!(it.kind, Kind::Step | Kind::Decision));
            news.for_each(|entry| tell(entry, &next, &now));
            if next == std::mem::replace(&mut self.record, next.clone()) && self.engine == before {
                match self.record.maintenance.next_time(self.time) {
                    Some(later) => self.time = later,
                    None => return,
                }
            }
        }
    }

    /// Every member of the group is seen, every broker that has its data works, and nothing is paused.
    pub fn mend_everything(&mut self) {
        for member in self.real.members.keys() {
            let report = self.reports.entry(member.clone()).or_default();
            (report.problem, report.unread, report.unwatched) = (None, false, false);
        }
        if let Some(mut spec) = self.record.raw_spec().map(RawSpec::to_value) {
            spec["paused"] = false.into();
            self.record.apply(vec![Change::Spec(RawSpec::new(spec))]);
        }
        let Some(fleet) = self.record.fleet() else {
            return;
        };
        let rules = (self.real.rules)(fleet.shape.engine);
        for (name, broker) in self.brokers_in_sight(fleet) {
            let is_healthy = (self.engine.pods.get(name)).is_some_and(|pod| {
                pod.ready && !pod.terminating && pod.view.as_ref().is_some_and(|view| view.healthy)
            });
            if !is_healthy && !broker.is_waiting() && broker.phase != Phase::Lost {
                let last = self
                    .record
                    .last_seen
                    .get(name)
                    .and_then(|it| it.template.as_ref());
                let template = last.unwrap_or(&fleet.pools[&broker.pool].template);
                self.engine.start(name, broker, template, fleet, rules);
            }
        }
    }

    fn brokers_in_sight<'f>(&self, fleet: &'f Fleet) -> Vec<(&'f String, &'f Broker)> {
        let is_seen = |broker: &Broker| {
            (fleet.pools.get(&broker.pool))
                .is_some_and(|pool| self.reports.contains_key(&pool.member))
        };
        Vec::from_iter(fleet.brokers.iter().filter(|(_, broker)| is_seen(broker)))
    }

    /// What the members, their kubelets and the engine make of the record.
    fn carry_out(&mut self) {
        let Some(fleet) = self.record.fleet() else {
            return;
        };
        let rules = (self.real.rules)(fleet.shape.engine);
        let brokers = self.brokers_in_sight(fleet);
        let engine = &mut self.engine;
        if fleet.is_stopped() {
            *engine = Model {
                made: engine.made,
                ..Model::default()
            };
            return;
        }
        if let Some(Step {
            order, transferees, ..
        }) = self.record.released_step()
            && engine.done.as_ref().is_none_or(|done| done.id != order.id)
        {
            engine.move_leadership(&order.action, transferees);
            let outcome = Outcome::Done {
                id: engine.perform(&order.action, rules),
            };
            engine.done = Some(StepStatus {
                id: order.id,
                outcome,
            });
        }

        (engine.pods).retain(|name, pod| {
            !pod.terminating && fleet.brokers.get(name).is_some_and(Broker::has_pod)
        });
        for (name, broker) in brokers {
            let is_seed = fleet
                .restore
                .as_ref()
                .is_some_and(|it| it.has_switched() && it.seed == *name);
            let is_due = broker.permit().is_some() || broker.is_restarted() || is_seed;
            if is_due && !engine.pods.contains_key(name) {
                engine.start(
                    name,
                    broker,
                    &fleet.pools[&broker.pool].template,
                    fleet,
                    rules,
                );
            }
        }
        engine.find_quorum(fleet, rules);
        engine.follow_orders(fleet, rules);
    }

    fn situation(&self) -> Situation<'a> {
        let mut members = self.real.members.clone();
        for (name, member) in &mut members {
            if let Some(real) = self.reports.get(name) {
                member.presence = Presence::Seen(Arc::new(self.report(name, real)));
            }
        }
        Situation {
            members,
            read: self.read,
            time: self.time,
            idle: Duration::ZERO,
            ..*self.real
        }
    }

    fn report(&self, member: &MemberName, real: &Report) -> Report {
        let (fleet, engine) = (self.record.fleet(), &self.engine);
        let pools = || {
            fleet
                .iter()
                .flat_map(|it| &it.pools)
                .filter(|(_, pool)| pool.member == *member)
        };
        let brokers =
            pools().flat_map(|(pool, _)| fleet.iter().flat_map(move |it| it.brokers_of(pool)));
        let status = NodePoolStatus {
            step: engine.done.clone(),
            ..NodePoolStatus::default()
        };
        Report {
            acted_on: Some(self.read),
            // With mirrors alone, the spec in force stays.
            copy: self.record.spec_digest().map(|digest| CopyReport {
                digest,
                is_mirror: true,
                deleted: false,
                spec: None,
                withheld: None,
                refusal: None,
                manager: None,
                labels: Default::default(),
                largest_field: None,
                version: None,
            }),
            pools: pools()
                .map(|(name, _)| (name.clone(), status.clone()))
                .collect(),
            pods: brokers
                .filter_map(|(name, _)| Some((name.clone(), engine.pods.get(name)?.clone())))
                .collect(),
            membership: (engine.has_quorum).then(|| engine.membership.values().cloned().collect()),
            problem: self
                .problem(member, real)
                .map(|problem| (self.read, problem)),
            holdings: real.holdings.clone(),
            strayed: Vec::new(),
            unread: real.unread,
            store_secrets: real.store_secrets.clone(),
            archiving: real.archiving.clone(),
            jobs: self
                .answers()
                .into_iter()
                .chain(real.jobs.clone())
                .collect(),
            seeding: self.seeding(),
            strayed_accounts: real.strayed_accounts,
            expired: real.expired,
            external_addresses: real.external_addresses.clone(),
            unwatched: real.unwatched,
            is_budget_closed: true,
            authority: self.offer(real),
            setting_digests: real.setting_digests.clone(),
        }
    }

    fn problem(&self, member: &MemberName, real: &Report) -> Option<Problem> {
        let refusal = (self
            .record
            .spec()
            .zip(self.record.fleet().filter(|it| it.is_open())))
        .and_then(|(spec, fleet)| consent::foresee_secrets(&spec, fleet, member, self.real).err());
        let other = real
            .problem
            .as_ref()
            .filter(|(_, it)| it.reason != Reason::NoConsent);
        other.map(|(_, problem)| problem.clone()).or(refusal)
    }

    /// Unless an agent has told already, a store is taken to be empty, and an image to have the version that runs.
    fn answers(&self) -> BTreeMap<Digest, JobState> {
        let running = || {
            self.record
                .last_seen
                .values()
                .find_map(|it| it.version.clone())
        };
        let orders = self
            .record
            .inquiry
            .iter()
            .flat_map(|inquiry| inquiry.orders());
        BTreeMap::from_iter(orders.map(|(broker, order)| {
            let result = match order.task {
                Task::Version { .. } => JobResult::Version(running().unwrap_or_default()),
                _ => JobResult::Lineages(Vec::new()),
            };
            (order.digest_for(broker), JobState::Done(result))
        }))
    }

    /// A Secret that no member has looked at yet is taken to hold a CA.
    fn offer(&self, real: &Report) -> Option<Box<Offer>> {
        let secret = self.record.spec()?.authority_secret()?.to_owned();
        if self
            .reports
            .values()
            .any(|it| it.authority.as_ref().is_some_and(|it| it.secret == secret))
        {
            return real.authority.clone();
        }
        let authority = Ok(Authority {
            chain: Some(String::new()),
            ..Authority::default()
        });
        Some(Box::new(Offer { secret, authority }))
    }

    /// Every source is taken to be readable, since only an agent could tell.
    fn seeding(&self) -> Option<Box<(Digest, Seeding)>> {
        let engine = self
            .record
            .engine()
            .filter(|it| it.fleet.restore.is_some())?;
        let order = Orders::of(engine, &self.record.spec()?).seed()?;
        Some(Box::new((
            Digest::of(&order),
            Seeding::Done(Seeded::default()),
        )))
    }
}

/// With no quorum, no broker can vouch for the membership.
fn recorded_membership(fleet: &Fleet) -> impl Iterator<Item = (BrokerId, Identity)> {
    let current =
        (fleet.brokers.iter()).filter_map(|(name, broker)| Some((broker.id.as_ref()?, name)));
    (current.chain(&fleet.retired)).map(|(id, name)| (id.clone(), identity(id, name)))
}
