//! One container: a model of the server, and of each task that the manager's real decisions give it.
//!
//! A task takes a random time, and has its effects one by one, so that a new order or a crash can come between them.

use std::collections::{BTreeMap, BTreeSet};

use super::ledger::{Ledger, Log, end_of, shared_length};
use crate::api::Digest;
use crate::engine::internals::{
    Data, Duty, Order, Server, Task, Whole, broker_id, decide, incarnation_in, standby_name,
};
use crate::plan::observed::{Stream, Streams};
use crate::plan::record::{Position, SyncSet};
use crate::plan::{BrokerView, Replica, ReplicaState};
use crate::simulation::dice::Dice;

/// In ticks.
const TIME_TO_CONNECT: u64 = 16;
const TIME_TO_GIVE_UP: u64 = 6;

/// One directory on a volume.
#[derive(Clone, Default)]
pub struct Disk {
    pub order: Option<Order>,
    pub data: Data,
    pub log: Log,
    /// The last timeline of which it has a WAL file.
    highest: u32,
}

#[derive(Default)]
pub enum Postgres {
    #[default]
    Down,
    Standby(Standby),
    Primary(Primary),
}

#[derive(Default)]
pub struct Standby {
    /// The primary that its receiver calls, and the name that it gives.
    pub upstream: Option<(String, String)>,
    /// The receiver is to stop, some time.
    is_detaching: bool,
    /// The timeline and the set that it is to be promoted with, some time.
    promoting: Option<(u32, SyncSet)>,
}

pub struct Primary {
    term: u32,
    /// What its senders have loaded.
    in_force: SyncSet,
    configured: SyncSet,
    /// By each standby's name: its broker, how much it has acknowledged, and when it was last heard.
    pub senders: BTreeMap<String, (String, usize, u64)>,
    /// The places of the commits that wait.
    waiting: Vec<usize>,
    probe: Option<usize>,
    confirmed: Option<usize>,
    since: u64,
}

pub struct Process {
    pub directory: String,
    pub postgres: Postgres,
    server: Server,
    /// The task, its order, and how many of its effects it has had.
    doing: Option<(Task, Order, u8)>,
    replica: Replica,
    is_healthy: bool,
    pub streamed_at: u64,
    /// It has lost the primary if it does not stream after this.
    due: u64,
}

/// What a task can reach.
pub struct Surroundings<'a> {
    pub name: &'a str,
    pub now: u64,
    pub dice: &'a mut Dice,
    pub ledger: &'a mut Ledger,
    /// The system and the log of the order's primary, if that is reached and runs as one.
    pub source: Option<(String, &'a Log)>,
    /// The rule that is broken on purpose.
    pub broken: Option<u8>,
}

impl Process {
    pub fn new(directory: String) -> Self {
        Self {
            directory,
            postgres: Postgres::Down,
            server: Server::Stopped,
            doing: None,
            replica: Replica::default(),
            is_healthy: false,
            streamed_at: 0,
            due: 0,
        }
    }

    pub fn kill_server(&mut self) {
        (self.postgres, self.server, self.doing) = (Postgres::Down, Server::Stopped, None);
        (self.replica.state, self.is_healthy) = (ReplicaState::Working, false);
    }

    pub fn is_ready(&self) -> bool {
        self.is_healthy
    }

    pub fn view(&self, name: &str, disk: &Disk) -> BrokerView {
        let id = broker_id(name, &self.directory);
        let is_as_ordered = disk.order.as_ref().is_some_and(|it| {
            it.serial == self.replica.serial && !matches!(it.duty, Duty::Fence { .. })
        });
        BrokerView {
            cluster_id: whole(disk).map(|it| it.system.clone()).unwrap_or_default(),
            version: "18.0".to_owned(),
            leader: matches!(self.replica.state, ReplicaState::Primary(_)).then(|| id.clone()),
            healthy: self.is_healthy,
            settled: self.is_healthy && is_as_ordered,
            replica: Some(self.replica.clone().into()),
            id,
            ..BrokerView::default()
        }
    }

    /// The manager's turn.
    pub fn manage(&mut self, disk: &mut Disk, around: &mut Surroundings<'_>) {
        self.doing
            .take_if(|(_, order, _)| !disk.order.as_ref().is_some_and(|it| it.continues(order)));
        let (task, order, effects) = match self.doing.take() {
            Some(doing) => doing,
            None => {
                let Some(order) = disk.order.clone() else {
                    return;
                };
                let task = decide::next(Some(&order), &disk.data, self.server);
                self.announce(task, &order, disk);
                (task, order, 0)
            }
        };
        if matches!(task, Task::Wait | Task::Follow | Task::Lead) {
            return self.look(task, &order, disk, around);
        }
        let effects = match effects == 0 || around.dice.chance(65) {
            true => self.perform(task, &order, effects, disk, around),
            false => Some(effects),
        };
        self.doing = effects.map(|effects| (task, order, effects));
    }

    fn announce(&mut self, task: Task, order: &Order, disk: &Disk) {
        let replica = &mut self.replica;
        (replica.timeline, replica.serial) = (order.timeline, order.serial);
        replica.incarnation = whole(disk).map(|it| it.incarnation.clone());
        replica
            .settings
            .get_or_insert_with(|| Digest::of(&order.settings));
        if let Some(state) = decide::state_at(task, self.server) {
            replica.state = state;
            self.is_healthy &= matches!(
                task,
                Task::Stop { is_planned: true } | Task::Detach { is_planned: true }
            );
        }
    }

    /// Has the next effect, and returns how many there have been, unless the task is over.
    fn perform(
        &mut self,
        task: Task,
        order: &Order,
        effects: u8,
        disk: &mut Disk,
        around: &mut Surroundings<'_>,
    ) -> Option<u8> {
        let source = around.source.as_ref().filter(|(system, log)| {
            matches!(&order.duty, Duty::Follow { system: ours, .. } if ours == system)
                && (end_of(log).timeline == order.timeline || around.broken == Some(2))
        });
        match (task, effects, &mut self.postgres) {
            (Task::Initialize, 1, _) => {
                disk.log.clear();
                around.ledger.write(&mut disk.log, 1);
                take_copy(disk, format!("system-{}", disk.log[0].id), around.ledger);
            }
            (Task::Copy, 1, _) if around.dice.chance(50) => {
                disk.data = source.map(|_| Data::Torn)?
            }
            (Task::Copy, 1 | 2, _) => {
                let (system, log) = source?;
                disk.log.clone_from(log);
                take_copy(disk, system.clone(), around.ledger);
            }
            (Task::StartStandby, 0, _) => {
                (self.server, self.postgres) =
                    (Server::Standby, Postgres::Standby(Standby::default()))
            }
            (Task::StartPrimary, 0, _) => {
                self.server = Server::Primary {
                    timeline: order.timeline,
                };
                self.postgres = Postgres::Primary(Primary::new(
                    order.timeline,
                    SyncSet::blocking(),
                    around.now,
                ));
            }
            // A clean shutdown sends the last record first.
            (Task::Stop { is_planned: true }, 1..4, Postgres::Primary(primary))
                if primary.senders.values().any(|it| it.1 < disk.log.len()) =>
            {
                return Some(effects + 1);
            }
            (Task::Stop { .. }, 1.., _)
                if around.broken == Some(7)
                    && whole(disk).is_some()
                    && matches!(order.duty, Duty::Fence { .. }) =>
            {
                self.server = Server::Fenced {
                    position: end_of(&disk.log),
                    highest: disk.highest,
                };
            }
            (Task::Stop { .. }, 1.., _) => self.kill_server(),
            (Task::Detach { .. }, 0, _) => {
                self.server = Server::Standby;
                return Some(1);
            }
            (Task::Detach { is_planned: true }, 1, _) if around.now - self.streamed_at < 2 => {
                return Some(1);
            }
            (Task::Detach { .. }, 1, Postgres::Standby(standby)) => {
                standby.is_detaching = true;
                return Some(2);
            }
            (Task::Detach { .. }, 2, Postgres::Standby(standby))
                if standby.upstream.is_some() && around.broken != Some(4) =>
            {
                return Some(2);
            }
            (Task::Detach { .. }, ..) => {
                let position = match around.broken {
                    Some(3) => Position {
                        timeline: order.timeline - 1,
                        ..end_of(&disk.log)
                    },
                    _ => end_of(&disk.log),
                };
                self.server = Server::Fenced {
                    position,
                    highest: disk.highest,
                };
            }
            (Task::Attach, ..) => self.attach(order, disk, around),
            (Task::Rewind { .. }, 1, _)
                if shared_length(&disk.log, source?.1) == disk.log.len() =>
            {
                self.attach(order, disk, around)
            }
            (Task::Rewind { .. }, 1, _) => {
                (self.postgres, self.server) = (Postgres::Down, Server::Stopped);
                // Halfway, it claims to be where the primary is.
                let (shared, theirs) = (shared_length(&disk.log, source?.1), source?.1);
                disk.log.clone_from(theirs);
                disk.log
                    .iter_mut()
                    .skip(shared.saturating_sub(2))
                    .for_each(|it| it.id = 0);
                if around.broken != Some(12) {
                    disk.data = Data::Torn;
                }
                return Some(2);
            }
            (Task::Rewind { .. }, 2, _) => {
                let (system, log) = source?;
                disk.log.clone_from(log);
                take_copy(disk, system.clone(), around.ledger);
                if let (Data::Whole(whole), Some(incarnation)) =
                    (&mut disk.data, &self.replica.incarnation)
                {
                    whole.incarnation.clone_from(incarnation);
                }
                self.postgres = Postgres::Standby(Standby::default());
                self.attach(order, disk, around);
            }
            (Task::Promote { .. }, 0, Postgres::Standby(standby))
                if let Duty::Lead { set, .. } = &order.duty =>
            {
                (self.server, standby.promoting) =
                    (Server::Promoting, Some((order.timeline, set.clone())));
                return Some(1);
            }
            (Task::Promote { .. }, _, Postgres::Standby(_)) => return Some(1),
            (Task::Promote { .. }, ..) => {
                if let Data::Whole(whole) = &mut disk.data {
                    whole.promoted = Some(order.timeline);
                }
                self.server = Server::Primary {
                    timeline: order.timeline,
                };
            }
            _ => return Some(effects + 1),
        }
        None
    }

    fn attach(&mut self, order: &Order, disk: &Disk, around: &Surroundings<'_>) {
        if let (Postgres::Standby(standby), Duty::Follow { primary, .. }, Some(whole)) =
            (&mut self.postgres, &order.duty, whole(disk))
        {
            let name = standby_name(
                around.name,
                &whole.incarnation,
                if around.broken == Some(6) {
                    0
                } else {
                    order.timeline
                },
            );
            (standby.upstream, standby.is_detaching) = (Some((primary.clone(), name)), false);
        }
        (self.server, self.due) = (
            Server::Following {
                timeline: order.timeline,
            },
            around.now + TIME_TO_CONNECT,
        );
    }

    fn look(&mut self, task: Task, order: &Order, disk: &mut Disk, around: &mut Surroundings<'_>) {
        let now = around.now;
        match (task, &order.duty, &mut self.postgres) {
            (Task::Follow, ..) => {
                let streams = now - self.streamed_at <= 1;
                if streams {
                    self.due = self.due.max(now + 2 + around.dice.roll() % TIME_TO_GIVE_UP);
                }
                self.is_healthy = (streams || self.is_healthy) && now < self.due;
                self.replica.state = match self.is_healthy {
                    true => ReplicaState::Streaming,
                    false if now >= self.due => ReplicaState::Orphaned,
                    false => ReplicaState::Working,
                };
                if let Data::Whole(whole) = &mut disk.data
                    && around.source.is_some()
                    && now > self.due + 4 * TIME_TO_CONNECT
                {
                    whole.stranded = Some(order.timeline);
                }
            }
            (Task::Lead, Duty::Lead { set, .. }, Postgres::Primary(primary)) => {
                if primary.configured != *set {
                    (
                        primary.configured,
                        primary.probe,
                        primary.confirmed,
                        primary.since,
                    ) = (set.clone(), None, None, now);
                }
                if primary.in_force == *set
                    && primary.probe.is_none()
                    && primary.confirmed.is_none()
                {
                    primary.probe = Some(primary.commit(&mut disk.log, around.ledger));
                }
                let streams = primary.streams(now, around.broken);
                if primary.confirmed.is_some() && around.broken.is_none() {
                    let durable = &disk.log[..primary.durable(set, disk.log.len())];
                    around.ledger.archive(around.name, &order.archive, durable);
                }
                self.is_healthy = primary.confirmed.is_some()
                    && set.standbys.len() - streams.missing.len() >= set.needed;
                if around.broken == Some(11) && !streams.missing.is_empty() {
                    primary.in_force = SyncSet::default();
                }
                let confirmed = primary.confirmed.map(|place| Position {
                    timeline: end_of(&disk.log).timeline,
                    offset: place as u64 + 1,
                });
                self.replica.state = ReplicaState::Primary(Box::new(Streams {
                    confirmed,
                    ..streams
                }));
            }
            _ => {}
        }
    }

    /// The server's turn. Clients write whenever it is a primary, so that no promise rests on shutting them out.
    pub fn serve(&mut self, disk: &mut Disk, around: &mut Surroundings<'_>) {
        match &mut self.postgres {
            Postgres::Down => {}
            Postgres::Standby(standby) => {
                if standby.is_detaching
                    && around
                        .dice
                        .chance(if around.broken == Some(4) { 10 } else { 50 })
                {
                    standby.upstream = None;
                }
                let Some((term, set)) =
                    standby.promoting.clone().filter(|_| around.dice.chance(40))
                else {
                    return;
                };
                let timeline = if around.broken == Some(2) {
                    end_of(&disk.log).timeline + 1
                } else {
                    term
                };
                // Its first file of the new timeline comes before its first record.
                if std::mem::replace(&mut disk.highest, timeline) == timeline {
                    around.ledger.check_promotion(around.name, term, &disk.log);
                    around.ledger.write(&mut disk.log, timeline);
                    let mut primary = Primary::new(term, set, around.now);
                    if around.broken == Some(9) {
                        primary.in_force = SyncSet::default();
                    }
                    self.postgres = Postgres::Primary(primary);
                }
            }
            Postgres::Primary(primary) => {
                if around.dice.chance(35) {
                    primary.in_force.clone_from(&primary.configured);
                }
                let is_shutting_down =
                    matches!(self.doing, Some((Task::Stop { is_planned: true }, _, 2..)));
                if !is_shutting_down && primary.waiting.len() < 12 && around.dice.chance(60) {
                    primary.commit(&mut disk.log, around.ledger);
                }
                primary.release(&disk.log, around);
            }
        }
    }
}

impl Primary {
    fn new(term: u32, set: SyncSet, since: u64) -> Self {
        Self {
            term,
            in_force: set.clone(),
            configured: set,
            senders: BTreeMap::new(),
            waiting: Vec::new(),
            probe: None,
            confirmed: None,
            since,
        }
    }

    fn commit(&mut self, log: &mut Log, ledger: &mut Ledger) -> usize {
        ledger.write(log, end_of(log).timeline);
        self.waiting.push(log.len() - 1);
        log.len() - 1
    }

    fn name_of(&self, broker: &str, incarnation: &str, broken: Option<u8>) -> String {
        standby_name(
            broker,
            incarnation,
            if broken == Some(6) { 0 } else { self.term },
        )
    }

    fn release(&mut self, log: &Log, around: &mut Surroundings<'_>) {
        self.senders
            .retain(|_, (.., heard)| around.now - *heard < 2 * TIME_TO_GIVE_UP);
        let listed =
            self.in_force.standbys.iter().filter_map(|(broker, it)| {
                self.senders.get(&self.name_of(broker, it, around.broken))
            });
        let lengths = Vec::from_iter(listed.map(|(_, length, _)| *length));
        let needed = self.in_force.needed;
        for place in self.waiting.extract_if(.., |place| {
            lengths.iter().filter(|length| **length > *place).count() >= needed
        }) {
            around
                .ledger
                .acknowledge(around.name, self.term, log, place);
            self.confirmed = self
                .confirmed
                .or(self.probe.take_if(|probe| *probe == place));
        }
    }

    /// How much of a log of that length enough of the set have.
    fn durable(&self, set: &SyncSet, length: usize) -> usize {
        let listed = set
            .standbys
            .iter()
            .filter_map(|(broker, it)| self.senders.get(&self.name_of(broker, it, None)));
        let mut lengths = Vec::from_iter(listed.map(|(_, length, _)| *length).chain([length]));
        lengths.sort_unstable();
        lengths.into_iter().nth_back(set.needed).unwrap_or(0)
    }

    fn streams(&self, now: u64, broken: Option<u8>) -> Streams {
        let standbys = self.senders.iter().filter_map(|(name, (broker, ..))| {
            let incarnation =
                incarnation_in(name, if broken == Some(6) { 0 } else { self.term })?.to_owned();
            Some((
                broker.clone(),
                Stream {
                    incarnation,
                    lag_bytes: 0,
                },
            ))
        });
        let absent =
            self.configured.standbys.iter().filter(|(broker, it)| {
                !self.senders.contains_key(&self.name_of(broker, it, broken))
            });
        let missing = BTreeSet::from_iter(
            absent
                .filter(|_| now >= self.since + TIME_TO_CONNECT)
                .map(|(broker, _)| broker.clone()),
        );
        Streams {
            confirmed: None,
            standbys: standbys.collect(),
            missing,
        }
    }
}

pub fn whole(disk: &Disk) -> Option<&Whole> {
    match &disk.data {
        Data::Whole(whole) => Some(whole),
        Data::None | Data::Torn => None,
    }
}

/// As a seeder leaves it: promoted once, and stopped.
pub fn seeded(system: String, mut log: Log, ledger: &mut Ledger) -> Disk {
    let timeline = end_of(&log).timeline + 1;
    ledger.write(&mut log, timeline);
    let mut disk = Disk {
        log,
        ..Disk::default()
    };
    take_copy(&mut disk, system, ledger);
    disk
}

fn take_copy(disk: &mut Disk, system: String, ledger: &mut Ledger) {
    disk.highest = end_of(&disk.log).timeline;
    disk.data = Data::Whole(Whole {
        incarnation: format!("copy-{}", ledger.draw_id()),
        system,
        promoted: None,
        stranded: None,
    });
}

/// Receives some of what a primary has beyond its own log. Returns whether that primary would send it anything.
pub fn receive(disk: &mut Disk, theirs: &Log, most: usize) -> bool {
    let length = disk.log.len();
    let is_a_part = shared_length(&disk.log, theirs) == length;
    if is_a_part {
        disk.log.extend(theirs[length..].iter().take(most));
        disk.highest = disk.highest.max(end_of(&disk.log).timeline);
    }
    is_a_part
}
