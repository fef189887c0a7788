//! What a person asks of the group, at any member.
//!
//! The member repeats a request to whoever leads until it sees the result in its own state. So a
//! request outlives lost messages and changes of leader, and the leader keeps no record of it.

use rand::Rng;

use super::Core;
use crate::consensus::env::{CallId, Output, Time};
use crate::consensus::message::{Body, GroupRequest, Sender};
use crate::consensus::node::Node;
use crate::consensus::proto::{denial::Reason, group_request::Action};
use crate::consensus::{Error, RequestError};
use crate::names::{Epoch, MemberName};

/// Election timeouts after which a request is given up.
const PATIENCE: u32 = 10;

#[derive(Clone, Debug)]
pub enum Request {
    Transfer(MemberName),
    Remove(MemberName),
    Readmit(MemberName),
    Recover(Epoch),
}

pub struct Pending {
    call: CallId,
    /// Random, so that a denial meant for an earlier replica is not taken for ours.
    number: u64,
    request: Request,
    /// Absent until a leader has been asked.
    repeat_at: Option<Time>,
    expires: Time,
}

impl Request {
    /// What to ask of the leader. Recovery is the one request that needs none.
    fn for_leader(&self) -> Option<(Action, &MemberName)> {
        match self {
            Self::Transfer(member) => Some((Action::Transfer, member)),
            Self::Remove(member) => Some((Action::Remove, member)),
            Self::Readmit(member) => Some((Action::Readmit, member)),
            Self::Recover(_) => None,
        }
    }
}

impl Core {
    pub(super) fn request(&mut self, call: CallId, request: Request) -> Result<(), Error> {
        match (self.check_request(&request), &request) {
            (Err(error), _) => {
                self.env.emit(Output::Answered(call, Err(error)));
                return Ok(());
            }
            (Ok(node), Request::Recover(floor)) => {
                self.recover(node.group, node.log().clone(), *floor)?
            }
            (Ok(_), _) => {}
        }
        self.requests.push(Pending {
            call,
            number: self.env.rng.random(),
            request,
            repeat_at: None,
            expires: self.env.after(PATIENCE),
        });
        Ok(())
    }

    fn check_request(&self, request: &Request) -> Result<&Node, RequestError> {
        let node = self.active_node().ok_or(RequestError::NoGroup)?;
        let is_known = |member| {
            self.env.config.members.contains(member)
                || node.roster.has_member(member)
                || node.roster.removed.contains(member)
        };
        match (request, self.leader_name()) {
            (Request::Recover(_), Some(leader)) => Err(RequestError::HasLeader(leader.clone())),
            (Request::Readmit(member), _) if !is_known(member) => {
                Err(RequestError::NotAMember(member.clone()))
            }
            _ => Ok(node),
        }
    }

    pub(super) fn pursue_requests(&mut self) {
        for mut pending in std::mem::take(&mut self.requests) {
            match self.pursue(&mut pending) {
                Some(outcome) => self.env.emit(Output::Answered(pending.call, outcome)),
                None => self.requests.push(pending),
            }
        }
    }

    fn pursue(&mut self, pending: &mut Pending) -> Option<Result<(), RequestError>> {
        if self.is_fulfilled(&pending.request) {
            return Some(Ok(()));
        }
        let now = self.env.now;
        let leader = self.leader_name().cloned();
        if pending.expires <= now {
            let needs_leader = pending.request.for_leader().is_some();
            return Some(Err(if needs_leader && pending.repeat_at.is_none() {
                RequestError::NoLeader
            } else {
                RequestError::Unconfirmed
            }));
        }
        let (action, member) = pending.request.for_leader()?;
        let (leader, node) = (leader?, self.node.as_mut()?);
        if Some(now) < pending.repeat_at {
            return None;
        }
        pending.repeat_at = Some(now + self.env.config.heartbeat);
        if node.is_leader() {
            let reason = node.consider(&self.env, action, member).err()?;
            return Some(Err(denied(reason, member.clone())));
        }
        let asked = GroupRequest {
            request: pending.number,
            term: node.term().0,
            action,
            member: member.clone(),
        };
        let to = node.leader();
        self.send(leader, to, Body::GroupRequest(asked));
        None
    }

    fn is_fulfilled(&self, request: &Request) -> bool {
        let caught_up = self.active_node().is_some_and(Node::is_caught_up);
        match request {
            Request::Transfer(member) => self.leader_name() == Some(member),
            Request::Remove(member) if *member == self.env.config.member => self.is_removed(),
            Request::Remove(member) => caught_up && self.has_removed(member),
            Request::Readmit(member) => caught_up && !self.has_removed(member),
            Request::Recover(_) => caught_up,
        }
    }

    pub(super) fn take_request(&mut self, name: &MemberName, from: Sender, asked: &GroupRequest) {
        // A request that was delayed must not undo what was asked for since.
        let Some(node) = self.node.as_mut().filter(|node| {
            node.is_leader()
                && node.term().0 == asked.term
                && node.roster.version == from.roster_version
        }) else {
            return;
        };
        if let Err(reason) = node.consider(&self.env, asked.action, &asked.member) {
            let request = asked.request;
            self.send(
                name.clone(),
                Some(from.id),
                Body::Denial { request, reason },
            );
        }
    }

    pub(super) fn take_denial(&mut self, number: u64, reason: Reason) {
        for pending in self.requests.extract_if(.., |it| it.number == number) {
            if let Some((_, member)) = pending.request.for_leader() {
                let error = denied(reason, member.clone());
                self.env.emit(Output::Answered(pending.call, Err(error)));
            }
        }
    }
}

fn denied(reason: Reason, member: MemberName) -> RequestError {
    match reason {
        Reason::NotAMember => RequestError::NotAMember(member),
        Reason::NotAVoter => RequestError::NotAVoter(member),
        Reason::LastVoter => RequestError::LastVoter(member),
        Reason::QuorumAtRisk => RequestError::QuorumAtRisk(member),
        Reason::Unreachable => RequestError::Unreachable(member),
        Reason::Unspecified => RequestError::Unconfirmed,
    }
}
