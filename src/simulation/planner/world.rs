//! The clock and the operators' leader. Every second each part of each member may take a turn.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::Value;

use super::engine::{Engine, majority};
use super::member::{Link, Member};
use super::promises::Ledger;
use crate::api::EngineKind;
use crate::consensus::StateMachine;
use crate::engine;
use crate::names::{ClusterKey, Epoch, Revision};
use crate::plan::{self, Load, Machine, Presence, Record, Records, Report, Secrets, Situation};

pub const MEMBERS: [&str; 5] = ["east", "west", "north", "south", "centre"];
const UNSEEN_AFTER: u64 = 10;
const DARK_AFTER: u64 = 30;

pub struct World {
    pub rng: StdRng,
    /// In seconds.
    pub now: u64,
    pub key: ClusterKey,
    pub members: Vec<Member>,
    pub engine: Engine,
    /// The spec that the user last wrote.
    pub manifest: Value,
    pub leader: Option<Leader>,
    pub ledger: Ledger,
    pub machine: Machine,
    pub records: Records,
    /// The other StretchClusters that the group manages.
    pub neighbours: Load,
    revision: Revision,
    pub pods_made: u64,
    /// Of records and of statuses.
    pub writes: u64,
    pub verbose: bool,
}

pub struct Leader {
    pub member: usize,
    elected: u64,
    pub board: BTreeMap<usize, Heard>,
    /// The record's barrier, and since when this leader has seen it.
    barrier: (Revision, u64),
    /// Counts the reports that were news.
    news: u64,
    /// Like the real one, it plans only when something has changed.
    planned_from: Option<(Revision, u64, Vec<u64>, bool, Load)>,
}

pub struct Heard {
    report: Arc<Report>,
    at: u64,
    pub asked_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    pub fn empty(seed: u64, kind: EngineKind, members: usize) -> Self {
        let (machine, records) = Machine::new();
        let members = MEMBERS[..members].iter();
        Self {
            rng: StdRng::seed_from_u64(seed),
            now: 0,
            key: ClusterKey::new("data", "db"),
            members: Vec::from_iter(members.map(|name| Member::new(name.parse().unwrap()))),
            engine: Engine::new(kind),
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
        }
    }

    pub fn log(&self, what: std::fmt::Arguments<'_>) {
        if self.verbose {
            println!("{:>5}s {what}", self.now);
        }
    }

    pub fn tick(&mut self) {
        self.now += 1;
        self.engine.tick(&mut self.rng);
        self.check_engine();
        self.elect();
        let turns_of = |member| Turn::ALL.map(|turn| (member, turn));
        let mut turns = Vec::from_iter((0..self.members.len()).flat_map(turns_of));
        turns.shuffle(&mut self.rng);
        for (index, turn) in turns {
            let member = &self.members[index];
            let lags = member.lagging.get(&turn) > Some(&self.now);
            if member.link != Link::Down && !lags && self.rng.random_bool(0.9) {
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
                (member.known, member.caught_up) = (self.records.get(&self.key), true);
            }
            (Turn::Send, Some(leader)) => leader.hear(index, member, self.now),
            (Turn::Plan, Some(leader)) if leader.member == index => self.plan(),
            (Turn::Plan, Some(_)) => {}
        }
    }

    fn elect(&mut self) {
        let group = Vec::from_iter((0..self.members.len()).filter(|it| self.members[*it].in_group));
        let mut up = group.clone();
        up.retain(|member| self.members[*member].link == Link::Up);
        if up.len() < majority(group.len()) {
            self.leader = None;
        } else if (self.leader.as_ref()).is_none_or(|leader| !up.contains(&leader.member)) {
            self.leader = Some(Leader {
                member: *up.choose(&mut self.rng).unwrap(),
                elected: self.now,
                board: BTreeMap::new(),
                barrier: (Revision::default(), self.now),
                news: 0,
                planned_from: None,
            });
        }
    }

    fn plan(&mut self) {
        let stored = self.records.get(&self.key);
        let last = stored.as_ref().map(|stored| stored.record().unwrap());
        let leader = self.leader.as_mut().unwrap();
        let group = || (self.members.iter().enumerate()).filter(|(_, member)| member.in_group);
        let has_heard_all = group().all(|(index, _)| leader.board.contains_key(&index));
        if !has_heard_all && self.now < leader.elected + UNSEEN_AFTER {
            return;
        }

        let barrier = last.map(|record| record.barrier).unwrap_or_default();
        if leader.barrier.0 != barrier {
            leader.barrier = (barrier, self.now);
        }
        let idle = self.now - leader.barrier.1;
        let silences = group().map(|(index, _)| leader.silence(index, self.now).min(DARK_AFTER));
        let roll = Vec::from_iter(silences.map(|silence| silence / UNSEEN_AFTER));
        let is_late = idle >= self.ledger.progress_deadline;
        let inputs = Some((self.revision, leader.news, roll, is_late, self.neighbours));
        if leader.planned_from == inputs {
            return;
        }
        leader.planned_from = inputs;

        let member = |(index, member): (usize, &Member)| {
            let presence = leader.presence(index, self.now);
            let votes = true;
            (
                member.name.clone(),
                plan::Member {
                    votes,
                    format: member.format,
                    presence,
                },
            )
        };
        let (key, token) = (self.key.clone(), self.revision.to_string());
        let (neighbours, records) = (self.neighbours, self.records.clone());
        let situation = Situation {
            key: &key,
            read: stored.as_ref().map_or(self.revision, |it| it.revision),
            members: group().map(member).collect(),
            idle: Duration::from_secs(idle),
            load: &|| neighbours + records.load(),
            rules: |kind| engine::of(kind),
            fresh_secrets: &|_| {
                Some(Secrets {
                    token: token.clone(),
                    password: "password".to_owned(),
                    authorities: None,
                })
            },
        };
        let next = plan::plan(last, &situation);
        if next.as_ref() != last {
            self.commit(next.as_ref());
        }
        self.check_plan(last, next.as_ref(), &situation);
    }

    pub fn commit(&mut self, record: Option<&Record>) {
        let read = self.records.get(&self.key).map(|stored| stored.revision);
        self.revision.index += 1;
        self.writes += 1;
        (self.machine)
            .apply(self.revision, &plan::command(&self.key, read, record))
            .unwrap();
        if self.verbose {
            self.log(format_args!("{} {}", self.revision, self.describe_record()));
        }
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
        for member in &mut self.members {
            (member.known, member.written) = (None, None);
            member.reporter = Default::default();
        }
    }
}

impl Leader {
    fn hear(&mut self, index: usize, from: &Member, now: u64) {
        let Some(report) = from.reporter.outbox.clone() else {
            return;
        };
        let before = self.board.get(&index);
        self.news += u64::from(before.is_none_or(|it| !Arc::ptr_eq(&it.report, &report)));
        let heard = Heard {
            report,
            at: now,
            asked_at: from.reporter.asked_at,
        };
        self.board.insert(index, heard);
    }

    fn silence(&self, member: usize, now: u64) -> u64 {
        now - self.board.get(&member).map_or(self.elected, |it| it.at)
    }

    fn presence(&self, member: usize, now: u64) -> Presence {
        match (self.board.get(&member), self.silence(member, now)) {
            (Some(heard), ..UNSEEN_AFTER) => Presence::Seen(heard.report.clone()),
            (_, ..DARK_AFTER) => Presence::Missed,
            _ => Presence::Dark,
        }
    }
}
