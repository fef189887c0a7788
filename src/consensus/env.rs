//! What the core is handed in place of a clock, dice and IO, and the work that it hands back.

use std::time::Duration;

use rand::rngs::SmallRng;

use super::capture::Capture;
use super::message::Message;
use super::metrics::Refusal;
use super::storage::StorageCall;
use super::{Config, NodeStatus, ProposeError, RequestError};
use crate::names::{MemberName, Revision};

/// Time since any fixed moment. It never goes back.
pub type Time = Duration;

/// Matches a proposal or a request with its outcome.
pub type CallId = u64;

/// Counts the edits of the state that must be stored. Saving one saves all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

pub struct Env {
    pub config: Config,
    pub now: Time,
    pub rng: SmallRng,
    pub edited: Ticket,
    pub saved: Ticket,
    pub outputs: Vec<Output>,
}

pub enum Output {
    Send(MemberName, Message),
    /// To be answered with exactly one `Input::answering`.
    Store(StorageCall),
    /// To be encoded off the loop, and answered with `Input::Encoded`.
    Encode(Box<Capture>),
    Proposed(CallId, Result<Revision, ProposeError>),
    Answered(CallId, Result<(), RequestError>),
    Status(Box<NodeStatus>),
    Refused(MemberName, Refusal),
    SnapshotEnded {
        to: MemberName,
        delivered: bool,
    },
    /// The polite stop is done.
    Stopped,
}

impl Env {
    pub fn emit(&mut self, output: Output) {
        self.outputs.push(output);
    }

    /// Notes that the state has changed, which has it written.
    pub fn edit(&mut self) -> Ticket {
        self.edited.0 += 1;
        self.edited
    }

    pub fn is_saved(&self, ticket: Ticket) -> bool {
        ticket <= self.saved
    }

    /// The time so many election timeouts from now.
    pub fn after(&self, timeouts: u32) -> Time {
        self.now + self.config.election_timeout * timeouts
    }

    /// Whether fewer than so many election timeouts have passed since `then`.
    pub fn is_within(&self, timeouts: u32, then: Time) -> bool {
        self.now - then < self.config.election_timeout * timeouts
    }
}
