//! The clock and the operators' leader. Every second each part of each member may take a turn.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::agents::Store;
use super::engine::{Engine, majority};
use super::member::{Link, Member};
use super::promises::Ledger;
use crate::api::{Consents, EngineKind};
use crate::consensus::{Format, StateMachine};
use crate::engine;
use crate::names::{ClusterKey, Epoch, Revision};
use crate::plan::journal::Moment;
use crate::plan::{
    self, Authorities, Authority, Load, Machine, Presence, Record, Records, Report, Secrets,
    Situation,
};
use crate::simulation::dice::Dice;

pub const MEMBERS: [&str; 5] = ["east", "west", "north", "south", "centre"];

pub struct World {
    schedule: u64,
    /// Those of the turn that is being taken.
    pub dice: Dice,
    /// In seconds.
    pub now: u64,
    /// The dice count their seconds from here, so that a script's do not depend on what came before.
    pub epoch: u64,
    pub key: ClusterKey,
    pub members: Vec<Member>,
    pub engine: Engine,
    pub store: Store,
    /// The spec that the user last wrote.
    pub manifest: Value,
    pub leader: Option<Leader>,
    pub ledger: Ledger,
    pub machine: Machine,
    pub records: Records,
    /// The other StretchClusters that the group manages.
    pub neighbours: Load,
    pub revision: Revision,
    pub pods_made: u64,
    /// Of records and of statuses.
    pub writes: u64,
    pub verbose: bool,
    /// A script that replaces no CA goes without them, which saves a soak much time.
    pub has_authorities: bool,
    /// The leader gives up on a member that is out of touch at once, as it does on finding its
    /// brokers silent too. It may be wrong about them.
    pub is_quick_to_miss: bool,
}

pub struct Leader {
    pub member: usize,
    format: Format,
    elected: u64,
    pub board: BTreeMap<usize, Heard>,
    missed: BTreeSet<usize>,
    /// The record's barrier, and since when this leader has seen it.
    barrier: (Revision, u64),
    /// Counts the reports that were news.
    news: u64,
    /// Like the real one, it plans only when something has changed.
    planned_from: Option<Inputs>,
}

#[derive(PartialEq)]
struct Inputs {
    revision: Revision,
    news: u64,
    roll: Vec<Discriminant<Presence>>,
    is_late: bool,
    is_slow: bool,
    neighbours: Load,
    /// While there are backups, or a node is drained.
    minute: Option<u64>,
    consents: Vec<Arc<Consents>>,
    next_maintenance: Option<Timestamp>,
    next_expiry: Option<Timestamp>,
}

pub struct Heard {
    sent: Arc<Report>,
    /// The same, in words that this leader reads.
    report: Arc<Report>,
    at: u64,
    pub asked_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Turn {
    Replicate,
    Project,
    Act,
    Kubelet,
    Look,
    Send,
    Plan,
}

impl Turn {
    pub const ALL: [Self; 7] = {
        use Turn::*;
        [Replicate, Project, Act, Kubelet, Look, Send, Plan]
    };
}

impl World {
    pub fn empty(schedule: u64, kind: EngineKind, members: usize) -> Self {
        let (machine, records) = Machine::new();
        let members = MEMBERS[..members].iter();
        Self {
            schedule,
            dice: Dice::of(&[]),
            now: 0,
            epoch: 0,
            key: ClusterKey::new("data", "db"),
            members: Vec::from_iter(members.map(|name| Member::new(name.parse().unwrap()))),
            engine: Engine::new(kind),
            store: Store::default(),
            manifest: Value::Null,
            leader: None,
            ledger: Ledger::default(),
            machine,
            records,
            neighbours: Load::default(),
            revision: Revision {
                epoch: Epoch(1),
                index: 0,
            },
            pods_made: 0,
            writes: 0,
            verbose: false,
            has_authorities: true,
            is_quick_to_miss: false,
        }
    }

    pub fn log(&self, what: std::fmt::Arguments<'_>) {
        if self.verbose {
            println!("{:>5}s {what}", self.now);
        }
    }

    pub fn tick(&mut self) {
        self.now += 1;
        let (schedule, second) = (self.schedule, self.now - self.epoch);
        self.engine.tick(&mut Dice::of(&[schedule, second]));
        self.check_engine();
        self.elect(Dice::of(&[!schedule, second]));

        let turns_of = |index: usize| {
            Turn::ALL.map(|turn| {
                let mut dice = Dice::of(&[schedule, second, index as u64, turn as u64]);
                (dice.roll(), index, turn, dice)
            })
        };
        let mut turns = Vec::from_iter((0..self.members.len()).flat_map(turns_of));
        turns.sort_unstable_by_key(|(place, ..)| *place);
        for (_, index, turn, dice) in turns {
            self.dice = dice;
            let member = &self.members[index];
            let lags = member.lagging.get(&turn) > Some(&self.now);
            if member.link != Link::Down && !lags && self.dice.chance(90) {
                self.take_turn(index, turn);
            }
        }
    }

    fn take_turn(&mut self, index: usize, turn: Turn) {
        let member = &mut self.members[index];
        let leader = self.leader.as_mut().filter(|_| member.link == Link::Up);
        match (turn, leader) {
            (Turn::Project, _) => self.project(index),
            (Turn::Act, _) => self.act(index),
            (Turn::Kubelet, _) => self.run_kubelet(index),
            (Turn::Look, _) => self.look(index),
            (_, None) => member.caught_up = false,
            (Turn::Replicate, Some(_)) => {
                let stored = self.records.get(&self.key);
                if stored.as_ref().map(Arc::as_ptr) != member.known.as_ref().map(Arc::as_ptr) {
                    member.learn(stored);
                }
                member.caught_up = true;
            }
            (Turn::Send, Some(leader)) => leader.hear(index, member, self.now),
            (Turn::Plan, Some(leader)) if leader.member == index => self.plan(),
            (Turn::Plan, Some(_)) => {}
        }
    }

    fn elect(&mut self, mut dice: Dice) {
        let group = Vec::from_iter((0..self.members.len()).filter(|it| self.members[*it].in_group));
        let mut up = group.clone();
        up.retain(|member| self.members[*member].link == Link::Up);
        if up.len() < majority(group.len()) {
            self.leader = None;
        } else if (self.leader.as_ref()).is_none_or(|leader| !up.contains(&leader.member)) {
            let member = *dice.pick(&up).unwrap();
            self.leader = Some(Leader {
                member,
                format: self.members[member].format,
                elected: self.now,
                board: BTreeMap::new(),
                missed: BTreeSet::new(),
                barrier: (Revision::default(), self.now),
                news: 0,
                planned_from: None,
            });
        }
    }

    fn plan(&mut self) {
        let (stored, time) = (self.records.get(&self.key), self.moment().time);
        let last = stored.as_ref().map(|stored| stored.record().unwrap());
        let leader = self.leader.as_mut().unwrap();
        let group = || (self.members.iter().enumerate()).filter(|(_, member)| member.in_group);
        let away = group().filter(|(_, member)| self.is_quick_to_miss && member.link != Link::Up);
        leader.missed.extend(away.map(|(index, _)| index));
        let has_heard_all = group()
            .all(|(index, _)| leader.board.contains_key(&index) || leader.missed.contains(&index));
        if !has_heard_all && self.now < leader.elected + Presence::UNSEEN_AFTER.as_secs() {
            return;
        }

        let barrier = last
            .map(|record| record.journal.barrier())
            .unwrap_or_default();
        if leader.barrier.0 != barrier {
            leader.barrier = (barrier, self.now);
        }
        let idle = self.now - leader.barrier.1;
        let roll = group().map(|(index, _)| discriminant(&leader.presence(index, self.now)));
        let roll = Vec::from_iter(roll);
        let is_late = idle >= self.ledger.progress_deadline;
        let is_draining = self.members.iter().any(|it| !it.cordoned.is_empty());
        let minute = (is_draining || last.is_some_and(|it| it.assignment.is_some()))
            .then_some(self.now / 60);
        let inputs = Some(Inputs {
            revision: self.revision,
            news: leader.news,
            roll,
            is_late,
            is_slow: idle >= plan::SLOW_JOIN.as_secs(),
            neighbours: self.neighbours,
            minute,
            consents: self.members.iter().map(|it| it.consents.clone()).collect(),
            next_maintenance: last.and_then(|it| it.maintenance.next_time(time)),
            next_expiry: last.and_then(|it| it.engine()?.secrets.next_time(time)),
        });
        if leader.planned_from == inputs {
            return;
        }
        leader.planned_from = inputs;

        let (key, revision, has_authorities) =
            (self.key.clone(), self.revision, self.has_authorities);
        let (neighbours, records) = (self.neighbours, self.records.clone());
        let draws = Cell::new(0);
        let situation = Situation {
            idle: Duration::from_secs(idle),
            load: &|| neighbours + records.load(),
            fresh_secrets: &|_| {
                Some(Secrets {
                    token: revision.to_string(),
                    password: format!("{revision} {}", draws.replace(draws.get() + 1)),
                    authorities: has_authorities.then(|| authorities(revision)),
                    ..Secrets::default()
                })
            },
            ..self.situation(&key)
        };
        let next = plan::plan(last, &situation);
        if next.as_ref() != last {
            self.commit(next.as_ref());
        }
        self.check_plan(last, next.as_ref(), &situation);
    }

    /// As the leader sees it.
    pub fn situation<'a>(&self, key: &'a ClusterKey) -> Situation<'a> {
        let leader = self.leader.as_ref().unwrap();
        let group = (self.members.iter().enumerate()).filter(|(_, member)| member.in_group);
        let member = |(index, member): (usize, &Member)| {
            let presence = leader.presence(index, self.now);
            (
                member.name.clone(),
                plan::Member {
                    votes: true,
                    format: member.format,
                    presence,
                    consents: member.consents.clone(),
                },
            )
        };
        let Moment { read, time } = self.moment();
        Situation {
            key,
            read,
            epoch: self.revision.epoch,
            time,
            members: group.map(member).collect(),
            idle: Duration::ZERO,
            load: &Load::default,
            rules: engine::rules,
            fresh_secrets: &|_| None,
        }
    }

    pub fn moment(&self) -> Moment {
        Moment {
            read: (self.records.get(&self.key)).map_or(self.revision, |it| it.revision),
            time: Timestamp::from_second(self.now as i64).unwrap(),
        }
    }

    pub fn commit(&mut self, record: Option<&Record>) {
        let last = self.records.get(&self.key);
        self.revision.index += 1;
        self.writes += 1;
        // JSON would be a quarter of a soak's time, so most records that keep their spec skip it.
        let spec = last.as_ref().and_then(|it| it.record().unwrap().raw_spec());
        let keeps_spec = |record: &&Record| spec.is_some() && record.raw_spec() == spec;
        match record.filter(keeps_spec) {
            Some(record) if !self.revision.index.is_multiple_of(16) => {
                (self.machine).replace(self.revision, &self.key, record.clone());
            }
            _ => {
                let command = plan::command(&self.key, last.map(|it| it.revision), record);
                self.machine.apply(self.revision, &command).unwrap();
                assert_eq!(
                    self.records
                        .get(&self.key)
                        .as_ref()
                        .map(|it| it.record().unwrap()),
                    record
                );
            }
        }
        if self.verbose {
            self.log(format_args!("{} {}", self.revision, self.describe_record()));
        }
    }

    /// `member recover`: one member goes on alone, from the record as it last had it. The old group ends.
    pub fn recover_group(&mut self, survivor: usize) {
        self.ledger.has_recovered_the_group = true;
        self.note_fault(format_args!(
            "the group is recovered in {}",
            MEMBERS[survivor]
        ));
        (self.machine, self.records) = Machine::new();
        if let Some(stored) = &self.members[survivor].known {
            let command = plan::command(&self.key, None, stored.record().ok());
            self.machine.apply(stored.revision, &command).unwrap();
            self.ledger.spec = stored.record().unwrap().spec().or(self.ledger.spec.take());
        }
        self.revision = Revision {
            epoch: self.revision.epoch.next(),
            index: 0,
        };
        self.leader = None;
        self.engine.isolated.remove(&survivor);
        for (index, member) in self.members.iter_mut().enumerate() {
            member.in_group = index == survivor;
            member.link = if index == survivor {
                Link::Up
            } else {
                Link::CutOff
            };
            member.caught_up = false;
        }
    }

    /// A member of the old group hears of the new one.
    pub fn rejoin(&mut self, index: usize) {
        self.set_link(index, Link::Up);
        self.restart_operator(index);
        self.members[index].in_group = true;
        self.members[index].learn(None);
    }

    /// The operators found a new group, with no record.
    pub fn lose_raft_state(&mut self) {
        self.log(format_args!("all raft state is lost"));
        (self.machine, self.records) = Machine::new();
        self.revision = Revision {
            epoch: self.revision.epoch.next(),
            index: 0,
        };
        self.leader = None;
        self.ledger.witnesses.clear();
        for member in &mut self.members {
            (member.known, member.written) = (None, None);
            member.reporter = Default::default();
        }
    }
}

/// A CA of the model is one line of text.
pub fn authorities(made_at: Revision) -> Authorities {
    let authority = || Authority {
        certificate: format!("{made_at}\n"),
        key: made_at.to_string(),
        chain: None,
    };
    Authorities {
        peers: authority(),
        clients: authority(),
    }
}

impl Leader {
    fn hear(&mut self, index: usize, from: &Member, now: u64) {
        let Some(sent) = from.reporter.outbox.clone() else {
            return;
        };
        let before = self.board.get(&index);
        let same = before.filter(|it| Arc::ptr_eq(&it.sent, &sent));
        self.news += u64::from(same.is_none());
        let lowered = || plan::for_leader(sent.clone(), self.format);
        let heard = Heard {
            report: same.map_or_else(lowered, |it| it.report.clone()),
            sent,
            at: now,
            asked_at: from.reporter.asked_at,
        };
        self.board.insert(index, heard);
        self.missed.remove(&index);
    }

    fn presence(&self, member: usize, now: u64) -> Presence {
        let heard = self.board.get(&member);
        let silence = Duration::from_secs(now - heard.map_or(self.elected, |it| it.at));
        let heard = heard.filter(|_| !self.missed.contains(&member));
        Presence::after(silence, heard.map(|it| it.report.clone()))
    }
}
