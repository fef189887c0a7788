//! The scheduler: it carries each core's work to the network and the disks, and the answers back.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::disk::Disk;
use super::ms;
use super::probe::{Probe, Window};
use super::safety::Safety;
use crate::consensus::internals::{
    CallId, Completion, Core, Input, Message, Output, Sizes, Start, StorageCall, Time,
};
use crate::consensus::metrics::Refusal;
use crate::consensus::{
    Config, Error, Format, MessageKind, NodeStatus, OwnerToken, ProposeError, RequestError, Role,
};
use crate::names::{Epoch, MemberName, Revision};

pub const HEARTBEAT: Duration = ms(100);

pub struct World {
    pub now: Time,
    pub rng: SmallRng,
    pub election_timeout: Duration,
    pub sizes: Sizes,
    pub network: Network,
    pub members: Vec<Member>,
    pub replicas: Vec<Replica>,
    pub safety: Safety,
    pub calls: CallId,
    pub proposed: BTreeMap<CallId, Result<Revision, ProposeError>>,
    pub answered: BTreeMap<CallId, Result<(), RequestError>>,
    pub steps: u64,
    pub trace: bool,
    started: u64,
    scheduled: u64,
    events: BTreeMap<(Time, u64), Event>,
}

pub struct Network {
    pub delay: RangeInclusive<Duration>,
    pub loss: f64,
    /// The share of messages that arrive a second time, and much later.
    pub echo: f64,
    /// Whether messages pass through their wire format, which costs time.
    pub encodes: bool,
}

pub struct Member {
    pub name: MemberName,
    /// The members that its next replica is configured with.
    pub peers: Vec<usize>,
    pub format: Format,
    pub epoch_floor: Epoch,
    pub disk: Disk,
    pub api: Api,
    /// The members that do not get what this one sends, as bits.
    pub cut_from: u8,
    /// The replica that holds the Lease.
    pub active: Option<ReplicaId>,
    /// Its replica crashes after so many more writes and messages that matter.
    pub fuse: Option<u32>,
    /// Why its replicas have ended.
    pub errors: Vec<Error>,
    pub refused: Vec<Refusal>,
    pub snapshots_received: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Api {
    Healthy,
    /// Every call takes this long.
    Slow(Duration),
    /// Calls fail at random: without effect, after their effect, or long before it.
    Flaky,
    Down,
    /// Every call fails, and takes effect this much later.
    Late(Duration),
}

pub type ReplicaId = u64;

pub struct Replica {
    pub id: ReplicaId,
    pub member: usize,
    pub core: Box<Core>,
    pub window: Window,
    pub status: NodeStatus,
    /// Present while it is frozen: what it will find when it wakes.
    pub backlog: Option<Vec<Input>>,
    deadline: Time,
}

enum Event {
    Arrive(usize, usize, Message),
    /// A storage call takes effect. The replica is named if it still waits for the answer.
    Land(usize, StorageCall, Option<ReplicaId>),
    Give(ReplicaId, Input),
    Restart(usize),
}

impl World {
    /// `size` members that list one another, none of them running.
    pub fn new(seed: u64, size: usize) -> Self {
        let member = |name: &str| Member {
            name: name.parse().unwrap(),
            peers: (0..size).collect(),
            format: Format::FIRST,
            epoch_floor: Epoch(0),
            disk: Disk::default(),
            api: Api::Healthy,
            cut_from: 0,
            active: None,
            fuse: None,
            errors: Vec::new(),
            refused: Vec::new(),
            snapshots_received: 0,
        };
        Self {
            now: Time::ZERO,
            rng: SmallRng::seed_from_u64(seed),
            election_timeout: ms(1000),
            // Small enough that a few commands fill chunks, and a snapshot has several pieces.
            sizes: Sizes {
                tail_bytes: 600,
                chunk_bytes: 1000,
                message_bytes: 500,
                log_entries: 16,
                log_bytes: 4000,
                trailing_entries: 2,
            },
            network: Network {
                delay: ms(1)..=ms(1),
                loss: 0.0,
                echo: 0.0,
                encodes: true,
            },
            members: ["a", "b", "c", "d", "e"]
                .into_iter()
                .take(size)
                .map(member)
                .collect(),
            replicas: Vec::new(),
            safety: Safety::default(),
            calls: 0,
            proposed: BTreeMap::new(),
            answered: BTreeMap::new(),
            steps: 0,
            trace: false,
            started: 0,
            scheduled: 0,
            events: BTreeMap::new(),
        }
    }

    /// Starts a replica and gives it the Lease. A predecessor, if any, runs on unaware.
    pub fn start(&mut self, member: usize) -> ReplicaId {
        let it = &self.members[member];
        let peers = it.peers.iter().map(|peer| self.members[*peer].name.clone());
        let config = Config::new(it.name.clone(), peers, HEARTBEAT, self.election_timeout);
        let config = config.unwrap().simulated(self.sizes, it.format);
        let start = Start {
            now: self.now,
            seed: self.rng.random(),
            owner: OwnerToken::random(&mut self.rng),
            epoch_floor: it.epoch_floor,
        };
        let (machine, window) = Probe::new();
        self.started += 1;
        self.replicas.push(Replica {
            id: self.started,
            member,
            core: Box::new(Core::new(config, Box::new(machine), start)),
            window,
            status: NodeStatus::default(),
            backlog: None,
            deadline: self.now,
        });
        self.members[member].active = Some(self.started);
        self.started
    }

    /// Ends a replica. Its peers see its streams break, and its storage calls may still land.
    pub fn end(&mut self, id: ReplicaId) {
        let Some(position) = self.position(id) else {
            return;
        };
        let member = self.replicas.remove(position).member;
        if self.members[member]
            .active
            .take_if(|it| *it == id)
            .is_none()
        {
            return;
        }
        for peer in 0..self.members.len() {
            if let Some(replica) = self.members[peer].active
                && !self.is_cut(member, peer)
            {
                let broke = Input::StreamBroke(self.members[member].name.clone());
                let delay = self.rng.random_range(self.network.delay.clone());
                self.schedule(delay, Event::Give(replica, broke));
            }
        }
    }

    /// Starts a replica after a while, as Kubernetes would, unless one runs by then.
    pub fn restart_after(&mut self, delay: Duration, member: usize) {
        self.schedule(delay, Event::Restart(member));
    }

    pub fn give_after(&mut self, delay: Duration, replica: ReplicaId, input: Input) {
        self.schedule(delay, Event::Give(replica, input));
    }

    pub fn position(&self, id: ReplicaId) -> Option<usize> {
        self.replicas.iter().position(|replica| replica.id == id)
    }

    /// Does the next thing that happens up to `limit`. `false` if there is none.
    pub fn advance(&mut self, limit: Time) -> bool {
        let (mut due, mut sleeper) = (Time::MAX, None);
        for replica in &self.replicas {
            if replica.backlog.is_none() && replica.deadline < due {
                (due, sleeper) = (replica.deadline, Some(replica.id));
            }
        }
        let event = self.events.first_entry().filter(|it| it.key().0 <= due);
        let due = event.as_ref().map_or(due, |event| event.key().0);
        self.now = self.now.max(due.min(limit));
        if due > limit {
            return false;
        }
        match event.map(|event| event.remove()) {
            None => self.give(sleeper.unwrap(), Input::Wake),
            Some(Event::Give(replica, input)) => self.give(replica, input),
            Some(Event::Arrive(from, to, message)) => self.arrive(from, to, message),
            Some(Event::Land(member, operation, caller)) => self.land(member, &operation, caller),
            Some(Event::Restart(member)) => {
                if self.members[member].active.is_none() {
                    self.start(member);
                }
            }
        }
        true
    }

    pub fn give(&mut self, id: ReplicaId, input: Input) {
        let Some(position) = self.position(id) else {
            return;
        };
        let replica = &mut self.replicas[position];
        if let Some(backlog) = &mut replica.backlog {
            return backlog.push(input);
        }
        let member = replica.member;
        if self.trace && !matches!(input, Input::Wake) {
            println!(
                "{:?} {}#{id} <- {input:?}",
                self.now, self.members[member].name
            );
        }
        self.steps += 1;
        let outputs = match replica.core.step(self.now, input) {
            Ok(outputs) => outputs,
            Err(error) => {
                self.members[member].errors.push(error);
                self.end(id);
                return self.restart_after(ms(300), member);
            }
        };
        replica.deadline = replica.core.deadline();
        assert!(replica.deadline > self.now, "the core would spin");
        let marks = replica.window.take_marks();
        if !marks.is_empty()
            && let Some(group) = replica.core.inspect().status.group
        {
            for mark in marks {
                self.safety.applied(group, mark);
            }
        }
        for output in outputs {
            if self.burns_fuse(member, &output) {
                self.end(id);
                return self.restart_after(ms(50), member);
            }
            if matches!(output, Output::Stopped) {
                return self.end(id);
            }
            self.carry_out(position, output);
        }
    }

    fn burns_fuse(&mut self, member: usize, output: &Output) -> bool {
        let fuse = &mut self.members[member].fuse;
        let Some(left) = *fuse else {
            return false;
        };
        let matters = match output {
            Output::Store(operation) => !matches!(operation, StorageCall::ReadHead),
            Output::Send(_, message) => !matches!(
                message.kind(),
                MessageKind::Heartbeat | MessageKind::HeartbeatResponse | MessageKind::Hello
            ),
            _ => false,
        };
        *fuse = left.checked_sub(matters.into());
        fuse.is_none()
    }

    fn carry_out(&mut self, position: usize, output: Output) {
        let replica = &mut self.replicas[position];
        let (id, member) = (replica.id, replica.member);
        match output {
            Output::Send(to, message) => self.send(id, member, &to, message),
            Output::Store(operation) => self.call_api(id, member, operation),
            Output::Encode(capture) => {
                let delay = self.rng.random_range(ms(1)..ms(50));
                self.give_after(delay, id, Input::Encoded(capture.encode()));
            }
            Output::Proposed(call, outcome) => {
                if let Ok(revision) = outcome {
                    assert!(
                        revision <= replica.window.mark.revision,
                        "it is not applied"
                    );
                }
                self.proposed.insert(call, outcome);
            }
            Output::Answered(call, outcome) => drop(self.answered.insert(call, outcome)),
            Output::Status(status) => {
                if self.trace {
                    println!(
                        "{:?} {}#{id} is {status:?}",
                        self.now, self.members[member].name
                    );
                }
                if let (Role::Leader, Some(group)) = (status.role, status.group) {
                    let log_end = replica.core.inspect().log_end;
                    self.safety.leads(group, status.term, member, log_end);
                }
                replica.status = *status;
            }
            Output::Refused(_, refusal) => self.members[member].refused.push(refusal),
            Output::SnapshotEnded { to, delivered } => {
                let to = self.index_of(&to);
                self.members[to].snapshots_received += u32::from(delivered);
            }
            Output::Stopped => unreachable!("a stop ends the replica"),
        }
    }

    fn send(&mut self, id: ReplicaId, from: usize, name: &MemberName, mut message: Message) {
        self.safety.sent(&message);
        let to = self.index_of(name);
        if self.is_cut(from, to) {
            return;
        }
        if self.rng.random_bool(self.network.loss) {
            return self.give_after(ms(20), id, Input::Unreachable(name.clone()));
        }
        if self.network.encodes {
            let decoded = Message::decode(message.encode());
            assert_eq!(decoded.as_ref(), Ok(&message), "the wire changed a message");
            message = decoded.unwrap();
        }
        if self.rng.random_bool(self.network.echo) {
            let delay = self.rng.random_range(ms(0)..ms(5000));
            self.schedule(delay, Event::Arrive(from, to, message.clone()));
        }
        let delay = self.rng.random_range(self.network.delay.clone());
        self.schedule(delay, Event::Arrive(from, to, message));
    }

    /// Old connections may still lead to a predecessor, so any running replica may get it.
    fn arrive(&mut self, from: usize, to: usize, message: Message) {
        let mut receiver = self.members[to].active;
        for replica in &self.replicas {
            let is_predecessor = replica.member == to && Some(replica.id) != receiver;
            if is_predecessor && replica.backlog.is_none() && self.rng.random_bool(0.5) {
                receiver = Some(replica.id);
                break;
            }
        }
        if let Some(receiver) = receiver {
            let from = self.members[from].name.clone();
            self.give(receiver, Input::Message(from, message));
        }
    }

    fn call_api(&mut self, id: ReplicaId, member: usize, operation: StorageCall) {
        let quick = self.rng.random_range(ms(2)..ms(8));
        let late = self.rng.random_range(ms(0)..ms(3000));
        let (lands_after, is_answered) = match self.members[member].api {
            Api::Healthy => (Some(quick), true),
            Api::Slow(delay) => (Some(delay), true),
            Api::Down => (None, false),
            Api::Late(delay) => (Some(delay), false),
            Api::Flaky => match self.rng.random_range(0..8) {
                0 => (None, false),
                1 => (Some(quick), false),
                2 => (Some(late), false),
                3 => (Some(late / 10), true),
                _ => (Some(quick), true),
            },
        };
        if !is_answered {
            let failed = Completion::Failed("connection reset".to_owned());
            self.give_after(ms(10), id, Input::answering(&operation, failed));
        }
        if let Some(delay) = lands_after {
            let caller = is_answered.then_some(id);
            self.schedule(delay, Event::Land(member, operation, caller));
        }
    }

    fn land(&mut self, member: usize, operation: &StorageCall, caller: Option<ReplicaId>) {
        let disk = &mut self.members[member].disk;
        let outcome = disk.perform(operation);
        if let (StorageCall::SwapHead(..), Some(state)) = (operation, &disk.state) {
            self.safety.stored(state);
        }
        if let Some(caller) = caller {
            // The answer takes time too, in which somebody else may write.
            let delay = self.rng.random_range(ms(0)..ms(3));
            self.give_after(delay, caller, Input::answering(operation, outcome));
        }
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.events
            .insert((self.now + delay, self.scheduled), event);
    }

    fn is_cut(&self, from: usize, to: usize) -> bool {
        self.members[from].cut_from & (1 << to) != 0
    }

    pub fn index_of(&self, name: &MemberName) -> usize {
        usize::from(name.as_str().as_bytes()[0] - b'a')
    }
}
