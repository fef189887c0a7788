//! All of one replica's decisions, with no IO: time and inputs go in, and work comes out.
//!
//! The driver and the simulation both run this very code.

mod greeting;
mod lifecycle;
mod receive;
mod report;
mod requests;

use std::collections::BTreeMap;

use bytes::Bytes;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::greeting::{Founding, Peer};
use self::report::Published;
use self::requests::Pending;
pub use self::requests::Request;
use super::capture::Captured;
use super::env::{CallId, Env, Output, Ticket, Time};
use super::message::{Body, Message, Sender};
use super::node::{Assembly, Node};
use super::storage::{Completion, StorageCall};
use super::store::{Event, Store};
use super::{Config, Error, NodeId, OwnerToken, ProposeError, StateMachine, Term};
use crate::names::{Epoch, MemberName};

pub struct Core {
    env: Env,
    machine: Box<dyn StateMachine>,
    store: Store,
    id: NodeId,
    /// Absent while this member belongs to no group.
    node: Option<Node>,
    voice: Voice,
    /// The highest epoch that this member has had or has found on its objects.
    epoch: Epoch,
    peers: BTreeMap<MemberName, Peer>,
    founding: Founding,
    assembly: Assembly,
    requests: Vec<Pending>,
    published: Published,
    tick_at: Time,
    greet_at: Time,
    /// When a polite stop gives up waiting for its handover.
    stop_at: Option<Time>,
}

/// A replica says nothing until who it is has been stored, under its own token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Voice {
    Loading,
    SilentUntil(Ticket),
    Speaking,
}

#[derive(Debug)]
pub enum Input {
    /// The deadline has come.
    Wake,
    Message(MemberName, Message),
    StreamBroke(MemberName),
    Unreachable(MemberName),
    Stored(Completion),
    Swept(Completion),
    Encoded(Captured),
    Propose(CallId, Term, Bytes),
    Request(CallId, Request),
    CheckStorage,
    Stop,
}

impl Input {
    pub fn answering(operation: &StorageCall, outcome: Completion) -> Self {
        if operation.is_sweep() {
            Self::Swept(outcome)
        } else {
            Self::Stored(outcome)
        }
    }
}

/// What sets one run of a replica apart from every other.
pub struct Start {
    pub now: Time,
    pub seed: u64,
    pub owner: OwnerToken,
    pub epoch_floor: Epoch,
}

impl Core {
    pub fn new(config: Config, machine: Box<dyn StateMachine>, start: Start) -> Self {
        let peers = config.peers().map(|name| (name.clone(), Peer::default()));
        let peers = peers.collect();
        let mut env = Env {
            config,
            now: start.now,
            rng: SmallRng::seed_from_u64(start.seed),
            edited: Ticket::default(),
            saved: Ticket::default(),
            outputs: Vec::new(),
        };
        Self {
            store: Store::open(&mut env, start.owner),
            id: NodeId::random(&mut env.rng),
            env,
            machine,
            node: None,
            voice: Voice::Loading,
            epoch: start.epoch_floor,
            peers,
            founding: Founding::default(),
            assembly: Assembly::default(),
            requests: Vec::new(),
            published: Published::default(),
            tick_at: start.now,
            greet_at: start.now,
            stop_at: None,
        }
    }

    /// When to give [`Input::Wake`], if nothing else has come by then.
    pub fn deadline(&self) -> Time {
        let node = self.active_node().map(|node| node.deadline(&self.env));
        self.tick_at.min(node.unwrap_or(Time::MAX))
    }

    /// Takes one input, and returns the work that follows. After an error, the core is finished.
    pub fn step(&mut self, now: Time, input: Input) -> Result<Vec<Output>, Error> {
        self.env.now = now;
        self.take(input)?;
        self.settle()?;
        if self.tick_at <= now {
            self.tick()?;
            self.settle()?;
        }
        if !self.requests.is_empty() {
            self.pursue_requests();
            self.settle()?;
        }
        self.save();
        self.publish();
        if let Some(stop_at) = self.stop_at {
            let leader = self.active_node().and_then(Node::leader);
            if stop_at <= now || leader.is_some_and(|leader| leader != self.id) {
                self.env.emit(Output::Stopped);
            }
        }
        Ok(std::mem::take(&mut self.env.outputs))
    }

    fn take(&mut self, input: Input) -> Result<(), Error> {
        let env = &mut self.env;
        let node = self.node.as_mut().filter(|_| self.voice == Voice::Speaking);
        match input {
            Input::Wake => {}
            Input::Message(from, message) => self.receive(&from, message),
            Input::StreamBroke(from) => {
                if self.leader_name() == Some(&from)
                    && let Some(node) = &mut self.node
                {
                    node.leader_vanished(&self.env);
                }
            }
            Input::Unreachable(peer) => {
                if let (Some(node), Some(id)) = (node, self.peers.get(&peer).and_then(Peer::id)) {
                    node.report_unreachable(id);
                }
            }
            Input::Stored(outcome) => match self.store.answered(env, outcome)? {
                Some(Event::Loaded(durable, epoch)) => {
                    self.epoch = self.epoch.max(epoch);
                    self.assume(durable.map(|durable| *durable))?;
                }
                Some(Event::Saved(ticket)) => self.saved(ticket),
                None => {}
            },
            Input::Swept(outcome) => self.store.swept(env, outcome),
            Input::Encoded(captured) => {
                if let Some(node) = node {
                    node.compact(env, captured);
                }
            }
            Input::Propose(call, term, command) => {
                let node = node.ok_or(ProposeError::NotLeader);
                if let Err(error) = node.and_then(|node| node.propose(call, term, command)) {
                    env.emit(Output::Proposed(call, Err(error)));
                }
            }
            Input::Request(call, request) => self.request(call, request)?,
            Input::CheckStorage => self.store.check_soon(),
            Input::Stop => {
                let timeouts = node.is_some_and(|node| node.leave(env)).into();
                self.stop_at.get_or_insert(env.after(timeouts));
            }
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), Error> {
        let (now, heartbeat) = (self.env.now, self.env.config.heartbeat);
        // Ticks missed in a pause are not made up for: a burst of them would start an election.
        let on_time = self.tick_at + heartbeat;
        self.tick_at = if on_time > now {
            on_time
        } else {
            now + heartbeat
        };
        self.store.tick(&mut self.env);
        if self.voice == Voice::Speaking {
            if self.greet_at <= now {
                self.greet_everybody();
            }
            match &mut self.node {
                Some(node) => {
                    node.tick(&mut self.env, self.store.lane.stalled_for(now));
                    let own = (self.id, self.env.config.format);
                    node.tend_roster(&self.env, |seat| {
                        let heard = self.peers.get(&seat.member).and_then(|peer| peer.last);
                        let (id, format) = heard.map_or(own, |(it, _)| (it.id, it.format));
                        (id == seat.id).then_some(format)
                    });
                }
                None => self.found_if_agreed()?,
            }
        }
        self.review_notices();
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Error> {
        let Some(node) = self.node.as_mut().filter(|_| self.voice == Voice::Speaking) else {
            return Ok(());
        };
        node.settle(&mut self.env, &mut *self.machine)?;
        self.epoch = self.epoch.max(node.roster.epoch);
        if !node.outbox.is_empty() {
            for (to, body) in std::mem::take(&mut node.outbox) {
                if let Some(name) = self.name_of(to).cloned() {
                    self.send(name, Some(to), body);
                }
            }
        }
        Ok(())
    }

    fn save(&mut self) {
        if !self.env.is_saved(self.env.edited) && self.store.is_idle() {
            let state = (self.node.as_ref()).map(|node| (node.group, node.id, node.log()));
            self.store.write(&mut self.env, state, self.epoch);
        }
    }

    fn saved(&mut self, ticket: Ticket) {
        self.env.saved = ticket;
        if matches!(self.voice, Voice::SilentUntil(needed) if needed <= ticket) {
            self.voice = Voice::Speaking;
            self.greet_at = self.env.now;
            self.tick_at = self.env.now;
            if let Some(node) = &mut self.node {
                node.wake(&mut self.env);
            }
        }
    }

    fn active_node(&self) -> Option<&Node> {
        self.node.as_ref().filter(|_| self.voice == Voice::Speaking)
    }

    /// An id that has no seat may be a replacement whose admission we have not heard of yet.
    fn name_of(&self, id: NodeId) -> Option<&MemberName> {
        let seat = self.node.as_ref().and_then(|node| node.roster.seat(id));
        seat.map(|seat| &seat.member).or_else(|| {
            let mut peers = self.peers.iter();
            peers.find_map(|(name, peer)| (peer.id() == Some(id)).then_some(name))
        })
    }

    fn leader_name(&self) -> Option<&MemberName> {
        self.name_of(self.active_node()?.leader()?)
    }

    fn send(&mut self, name: MemberName, to: Option<NodeId>, body: Body) {
        let from = Sender {
            group: self.node.as_ref().map(|node| node.group),
            id: self.id,
            roster_version: (self.node.as_ref())
                .map_or(self.founding.round, |node| node.roster.version),
            format: self.env.config.format,
        };
        if self.peers.contains_key(&name) {
            self.env
                .emit(Output::Send(name, Message { from, to, body }));
        }
    }
}
