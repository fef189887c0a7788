//! The clock, the network and the operators' leader. A tick is a quarter of a second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::broker::{Postgres, Surroundings, receive, whole};
use super::ledger::Ledger;
use super::member::{Member, Seats};
use super::script::{MEMBERS, Script};
use crate::api::{ConditionType, Digest, RawSpec};
use crate::consensus::Format;
use crate::engine::internals::{Duty, Order};
use crate::names::{ClusterKey, Epoch, Revision};
use crate::plan::journal::Moment;
use crate::plan::record::{Broker, Change, Phase, Transition};
use crate::plan::{self, Load, Presence, Record, Report, Secrets, Situation};
use crate::simulation::dice::Dice;

const TICK: Duration = Duration::from_millis(250);
/// In ticks.
const TIME_TO_ELECT: u64 = 5;
const TIME_TO_MISS: u64 = 10;

pub struct World {
    pub now: u64,
    /// The dice count from here, so that a script's do not depend on how long the founding took.
    pub epoch: u64,
    schedule: u64,
    pub broken: Option<u8>,
    pub verbose: bool,
    pub key: ClusterKey,
    /// Every member has it.
    pub authored: Option<(RawSpec, Digest)>,
    pub members: Vec<Member>,
    pub seats: Seats,
    pub ledger: Ledger,
    pub record: Option<Arc<Record>>,
    pub revision: Revision,
    pub leader: Option<Leader>,
    /// Orders that an operator which was paused will deliver, however late.
    in_flight: Vec<(String, Order)>,
}

pub struct Leader {
    member: usize,
    elected: u64,
    board: BTreeMap<usize, (Arc<Report>, u64)>,
    /// Like the real one, it plans only when something has changed.
    planned_from: Option<Inputs>,
}

/// The record's revision, each member's report, and the time while something waits for one.
type Inputs = (Revision, Vec<Option<Arc<Report>>>, u64);

impl World {
    pub fn new(script: &Script, broken: Option<u8>, verbose: bool) -> Self {
        Self {
            now: 0,
            epoch: 0,
            schedule: script.schedule,
            broken,
            verbose,
            key: ClusterKey::new("data", "db"),
            authored: None,
            members: MEMBERS[..script.pools.len()]
                .iter()
                .map(|name| Member::new(name))
                .collect(),
            seats: Seats::new(),
            ledger: Ledger::default(),
            record: None,
            revision: Revision {
                epoch: Epoch(1),
                index: 0,
            },
            leader: None,
            in_flight: Vec::new(),
        }
    }

    pub fn log(&self, what: impl FnOnce() -> String) {
        if self.verbose {
            println!("{:>5} {}", self.now, what());
        }
    }

    pub fn holds(&self, condition: ConditionType) -> bool {
        self.record
            .as_ref()
            .is_some_and(|it| it.summary.holds(condition))
    }

    pub fn moment(&self) -> Moment {
        Moment {
            read: self.revision,
            time: Timestamp::UNIX_EPOCH + TICK * self.now as u32,
        }
    }

    pub fn tick(&mut self) {
        self.now += 1;
        let dice = |part: u64, of: usize| {
            Dice::of(&[self.schedule, self.now - self.epoch, part, of as u64])
        };
        let (mut brokers, mut members, mut rest) = (
            dice(0, 0),
            Vec::from_iter((0..self.members.len()).map(|it| dice(1, it))),
            dice(2, 0),
        );
        for name in Vec::from_iter(self.seats.keys().cloned()) {
            self.run_broker(&name, &mut Dice::of(&[brokers.roll()]));
        }
        self.elect(&mut rest);
        for (index, dice) in members.iter_mut().enumerate() {
            self.run_member(index, dice);
        }
        if rest.chance(10)
            && let Some((broker, order)) = rest.pick(&self.in_flight).cloned()
        {
            self.seats
                .entry(broker)
                .and_modify(|seat| seat.offer(order, self.broken == Some(1)));
        }
        if rest.chance(90) {
            self.plan();
        }
    }

    fn reaches(&self, from: &str, to: &str) -> bool {
        let Some((from, to)) = self.seats.get(from).zip(self.seats.get(to)) else {
            return false;
        };
        let is_isolated = |member: usize| self.members[member].isolated_until > self.now;
        from.cut_until.max(to.cut_until) <= self.now
            && (from.member == to.member || !(is_isolated(from.member) || is_isolated(to.member)))
    }

    fn run_broker(&mut self, name: &str, dice: &mut Dice) {
        let (now, seat) = (self.now, &self.seats[name]);
        let Some(process) = &seat.process else {
            return;
        };
        let is_reached = |other: &&String| *other != name && self.reaches(name, other);
        let upstream = match &process.postgres {
            Postgres::Standby(standby) => standby
                .upstream
                .clone()
                .filter(|(primary, _)| is_reached(&primary)),
            _ => None,
        };
        let ordered = match seat
            .disk()
            .and_then(|it| it.order.as_ref())
            .map(|it| &it.duty)
        {
            Some(Duty::Follow { primary, .. }) => Some(primary).filter(is_reached).cloned(),
            _ => None,
        };

        let (name, mut seat) = self.seats.remove_entry(name).unwrap();
        let (most, is_stalled) = (
            if seat.slow_until > now {
                usize::from(dice.chance(15))
            } else {
                dice.roll() as usize % 6
            },
            seat.stalled_until > now,
        );
        let (process, disk) = seat.running().unwrap();
        if let Some((primary, own_name)) = upstream
            && let Some((sender, theirs)) = self.seats.get_mut(&primary).and_then(|it| it.running())
            && let Postgres::Primary(sender) = &mut sender.postgres
            && whole(disk).map(|it| &it.system) == whole(theirs).map(|it| &it.system)
            && receive(disk, &theirs.log, most)
        {
            sender
                .senders
                .insert(own_name, (name.clone(), disk.log.len(), now));
            process.streamed_at = now;
        }
        let source = ordered.map(|it| &self.seats[&it]).filter(|it| {
            it.process
                .as_ref()
                .is_some_and(|it| matches!(it.postgres, Postgres::Primary(_)))
        });
        let source =
            source.and_then(|it| Some((whole(it.disk()?)?.system.clone(), &it.disk()?.log)));
        let around = &mut Surroundings {
            name: &name,
            now,
            dice,
            ledger: &mut self.ledger,
            source,
            broken: self.broken,
        };
        process.serve(disk, around);
        for _ in 0..if is_stalled { 0 } else { 2 } {
            process.manage(disk, around);
        }
        self.seats.insert(name, seat);
    }

    fn run_member(&mut self, index: usize, dice: &mut Dice) {
        let (now, member) = (self.now, &mut self.members[index]);
        if member.halted_until.max(member.operator_stopped_until) > now {
            return;
        }
        let mut leader = self.leader.as_mut().filter(|_| member.is_in_touch(now));
        if leader.is_some() && dice.chance(75) {
            member.known = self.record.clone().map(|record| (self.revision, record));
        }
        if dice.chance(85) {
            member.project(&self.key);
        }
        if dice.chance(70) {
            member.act(index, &mut self.seats, now, dice);
            if now.is_multiple_of(4) {
                member.seed(index, &mut self.seats, &mut self.ledger);
            }
        }
        if dice.chance(85) {
            for (name, seat) in self
                .seats
                .iter_mut()
                .filter(|(_, seat)| seat.member == index)
            {
                let Some(order) = member.order_for(name) else {
                    continue;
                };
                if seat
                    .disk()
                    .and_then(|it| it.order.as_ref())
                    .is_none_or(|held| held.serial != order.serial)
                    && dice.chance(30)
                {
                    self.in_flight.push((name.clone(), order.clone()));
                }
                seat.offer(order, self.broken == Some(1));
            }
            member.look(index, &self.seats, self.authored.as_ref());
        }
        if let Some((leader, report)) = leader
            .as_mut()
            .zip(member.report.clone())
            .filter(|_| dice.chance(80))
        {
            leader.board.insert(index, (report, now));
        }
    }

    fn elect(&mut self, dice: &mut Dice) {
        let in_touch = Vec::from_iter(
            (0..self.members.len()).filter(|it| self.members[*it].is_in_touch(self.now)),
        );
        if in_touch.len() <= self.members.len() / 2 {
            self.leader = None;
        } else if self
            .leader
            .as_ref()
            .is_none_or(|it| !in_touch.contains(&it.member))
        {
            self.leader = Some(Leader {
                member: *dice.pick(&in_touch).unwrap(),
                elected: self.now,
                board: BTreeMap::new(),
                planned_from: None,
            });
        }
    }

    fn plan(&mut self) {
        let (now, Moment { read, time }) = (self.now, self.moment());
        let Some(leader) = self
            .leader
            .as_mut()
            .filter(|it| now >= it.elected + TIME_TO_ELECT)
        else {
            return;
        };
        let seen = |index| {
            leader
                .board
                .get(&index)
                .filter(|(_, at)| now - at < TIME_TO_MISS)
                .map(|(report, _)| report.clone())
        };
        let reports = Vec::from_iter((0..self.members.len()).map(seen));
        let is_timed = self.record.as_ref().is_some_and(|it| {
            it.replication().is_some_and(|it| it.damping.due.is_some())
                || it.maintenance.succession.is_some()
        });
        let inputs = Some((read, reports.clone(), if is_timed { now / 8 } else { 0 }));
        if std::mem::replace(&mut leader.planned_from, inputs) == leader.planned_from {
            return;
        }

        let members = self.members.iter().zip(reports).map(|(member, report)| {
            let presence = report.map_or(Presence::Missed, Presence::Seen);
            (
                member.name.clone(),
                plan::Member {
                    votes: true,
                    format: Format::NEWEST,
                    presence,
                    consents: Arc::default(),
                },
            )
        });
        let situation = Situation {
            key: &self.key,
            read,
            epoch: read.epoch,
            time,
            members: members.collect(),
            idle: Duration::ZERO,
            load: &Load::default,
            rules: crate::engine::rules,
            fresh_secrets: &|_| {
                Some(Secrets {
                    token: read.to_string(),
                    password: read.to_string(),
                    ..Secrets::default()
                })
            },
        };
        let next =
            plan::plan(self.record.as_deref(), &situation).map(|next| self.with_broken_rule(next));
        if let Some(next) = next.filter(|next| Some(next) != self.record.as_deref()) {
            self.commit(next);
        }
    }

    /// The planner's rules are broken from outside, by undoing what they have decided.
    fn with_broken_rule(&self, record: Record) -> Record {
        let (Some(rule @ (5 | 8 | 10)), Some(mut next), Some(last)) = (
            self.broken,
            record.replication().cloned(),
            self.record.as_ref().and_then(|it| it.replication()),
        ) else {
            return record;
        };
        match rule {
            5 if next.timeline == last.timeline
                && next
                    .sets
                    .iter()
                    .flat_map(|it| it.standbys.values())
                    .any(String::is_empty) =>
            {
                (next.sets, next.primary) = (last.sets.clone(), last.primary.clone());
            }
            5 if next
                .primary
                .as_ref()
                .is_some_and(|it| it.incarnation.is_empty()) =>
            {
                next.primary.clone_from(&last.primary)
            }
            8 => next.floor = Default::default(),
            10 => drop(next.sets.drain(..next.sets.len().saturating_sub(1))),
            _ => {}
        }
        let brokers = record.fleet().into_iter().flat_map(|it| &it.brokers);
        let is_back =
            |name| rule == 5 && self.seats.get(name).is_some_and(|it| it.process.is_some());
        let back = brokers.filter(|(name, it)| it.phase == Phase::Lost && is_back(*name));
        let as_before = back.map(|(name, it)| {
            Change::Broker(
                name.clone(),
                Broker {
                    phase: Phase::Voter,
                    ..it.clone()
                },
            )
        });
        record.with(as_before.chain([Change::Replication(next)]).collect())
    }

    pub fn commit(&mut self, record: Record) {
        let origin = |record: &Record| record.replication().map(|it| it.origin);
        let is_switch = self
            .record
            .as_deref()
            .and_then(origin)
            .is_some_and(|last| Some(last) != origin(&record));
        if let Some((replication, ancestry)) = record
            .replication()
            .zip(record.fleet().and_then(|it| it.ancestry.as_ref()))
            && let Some(point) = ancestry.parent.as_ref().filter(|_| is_switch)
        {
            let log = self.ledger.archives[&point.timeline][..point.revision as usize].to_vec();
            self.ledger.begin_restored(replication.timeline, &log);
        }
        // An engine that is founded again has never given out a password, nor had an agent.
        let is_closed = |it: &Record| it.fleet().is_some_and(|it| !it.is_open());
        if let Some(replication) = record.replication()
            && matches!(replication.transition, Some(Transition::Founding { .. }))
            && self.record.as_deref().is_some_and(is_closed)
            && is_closed(&record)
        {
            self.ledger.accept_loss(replication.timeline);
            self.ledger.archives.clear();
        }
        self.revision.index += 1;
        self.record = Some(record.into());
        self.log(|| self.describe());
    }

    pub fn describe(&self) -> String {
        let Some((record, replication)) = self
            .record
            .as_ref()
            .and_then(|it| Some((it, it.replication()?)))
        else {
            return format!(
                "{:?}",
                self.record
                    .as_ref()
                    .map(|it| it.summary.verdicts.get(&ConditionType::Ready))
            );
        };
        let brokers =
            record
                .fleet()
                .into_iter()
                .flat_map(|it| &it.brokers)
                .map(|(name, broker)| {
                    let seat = self.seats.get(name);
                    let view =
                        seat.and_then(|it| Some(it.process.as_ref()?.view(name, it.disk()?)));
                    let state = view
                        .and_then(|it| it.replica)
                        .map(|it| format!("{}:{:?}", it.timeline, it.state));
                    format!(
                        "{name} {:?} {:.28}",
                        broker.phase,
                        state.unwrap_or_default()
                    )
                });
        let sets = replication
            .sets
            .iter()
            .map(|it| format!("{} of {:?}", it.needed, Vec::from_iter(it.standbys.keys())));
        format!(
            "{} timeline {} {:?} {:?} sets {:?} floor {} [{}] step {:?} restore {:.24} | {}",
            self.revision,
            replication.timeline,
            replication.primary.as_ref().map(|it| &it.broker),
            replication.transition,
            Vec::from_iter(sets),
            replication.floor,
            crate::text::list(brokers),
            record.step.as_ref().map(|it| &it.order.summary),
            format!(
                "{:?}",
                record
                    .fleet()
                    .and_then(|it| it.restore.as_ref())
                    .map(|it| (&it.seed, &it.stage))
            ),
            record.summary.verdicts[&ConditionType::Ready].message,
        )
        .replace(['"', '\\'], "")
    }
}
