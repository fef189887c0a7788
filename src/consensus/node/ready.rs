//! Takes raft's finished work: entries to store, messages to send, and commands to apply.
//!
//! The log is edited in memory, and the node goes on at once. A message that makes a promise, a
//! vote or an acknowledgement, is held until the edit behind it is saved; all others leave at
//! once, so heartbeats never wait for storage.

use std::collections::VecDeque;

use raft::StateRole;
use raft::eraftpb::{self, ConfChange, ConfChangeType, Entry, MessageType};

use super::Node;
use crate::consensus::env::{Env, Output, Ticket};
use crate::consensus::log::entry_bytes;
use crate::consensus::message::Body;
use crate::consensus::roster::{Roster, Seat};
use crate::consensus::{Error, LogPosition, NodeId, StateMachine, Term, convert};
use crate::names::Revision;

/// The latest edit of each kind, and what waits for edits to be saved.
#[derive(Default)]
pub struct Pending {
    pub term_and_vote: Ticket,
    pub log: Ticket,
    pub roster: Ticket,
    readies: VecDeque<(Ticket, u64)>,
    messages: Vec<(Ticket, eraftpb::Message)>,
}

impl Node {
    /// Tells raft what has been saved, and lets go of the messages that waited for it.
    pub(super) fn release(&mut self, env: &mut Env) {
        self.is_vote_saved = env.is_saved(self.pending.term_and_vote);
        while let Some(&(ticket, number)) = self.pending.readies.front()
            && env.is_saved(ticket)
        {
            self.pending.readies.pop_front();
            self.raw.on_persist_ready(number);
        }
        // An installed snapshot is applied before it is saved, which raft does not allow for.
        if self.applied <= self.raw.raft.raft_log.persisted {
            self.raw.advance_apply_to(self.applied);
        }
        if !self.pending.messages.is_empty() {
            for (ticket, message) in std::mem::take(&mut self.pending.messages) {
                self.send_after(env, ticket, message);
            }
        }
    }

    pub(super) fn drain(
        &mut self,
        env: &mut Env,
        machine: &mut dyn StateMachine,
    ) -> Result<(), Error> {
        while self.raw.has_ready() {
            let mut ready = self.raw.ready();
            let log = self.raw.mut_store();
            if let Some(next) = ready.hs() {
                // A commit index alone is not worth a write: it goes along with the next one.
                if (next.term, next.vote) != (log.hard_state.term, log.hard_state.vote) {
                    self.pending.term_and_vote = env.edit();
                }
                log.hard_state = next.clone();
            }
            if !ready.entries().is_empty() {
                log.append(ready.take_entries());
                self.pending.log = env.edit();
            }
            let everything = self.pending.log.max(self.pending.term_and_vote);
            match self.pending.readies.back_mut() {
                Some((ticket, number)) if *ticket == everything => *number = ready.number(),
                _ => self.pending.readies.push_back((everything, ready.number())),
            }
            let mut messages = ready.take_messages();
            messages.append(&mut ready.take_persisted_messages());
            let committed = ready.take_committed_entries();
            self.raw.advance_append_async(ready);

            for message in messages {
                let ticket = match message.msg_type {
                    MessageType::MsgHeartbeatResponse
                    | MessageType::MsgRequestPreVote
                    | MessageType::MsgRequestPreVoteResponse => Ticket::default(),
                    // A lone voter leads before its term is saved, and could lead it twice.
                    MessageType::MsgAppend
                    | MessageType::MsgHeartbeat
                    | MessageType::MsgSnapshot
                    | MessageType::MsgTimeoutNow => self.pending.term_and_vote,
                    _ => everything,
                };
                self.send_after(env, ticket, message);
            }
            for entry in &committed {
                self.apply(env, machine, entry)?;
            }
            self.release(env);
        }
        Ok(())
    }

    fn send_after(&mut self, env: &mut Env, ticket: Ticket, mut message: eraftpb::Message) {
        let Some(to) = NodeId::new(message.to) else {
            return;
        };
        match message.msg_type {
            // Another will follow, so it need not wait.
            MessageType::MsgHeartbeat if !env.is_saved(ticket) => return,
            _ if !env.is_saved(ticket) => return self.pending.messages.push((ticket, message)),
            MessageType::MsgSnapshot => return self.start_transfer(env, to, message.term),
            MessageType::MsgHeartbeat => {
                message.index = self.commit_index();
                message.commit_term = self.log().term_at(message.commit).unwrap_or_default();
            }
            _ => {}
        }
        self.outbox.push((to, Body::Raft(Box::new(message))));
    }

    fn apply(
        &mut self,
        env: &mut Env,
        machine: &mut dyn StateMachine,
        entry: &Entry,
    ) -> Result<(), Error> {
        self.applied = entry.index;
        self.compaction.bytes += entry_bytes(entry);
        if let Some(mut roster) = convert::roster_in(entry) {
            roster.decided = LogPosition {
                term: Term(entry.term),
                index: entry.index,
            };
            self.apply_roster(env, roster);
        } else if !entry.data.is_empty() {
            let revision = Revision {
                epoch: self.roster.epoch,
                index: entry.index,
            };
            machine
                .apply(revision, &entry.data)
                .map_err(|cause| Error::UnreadableCommand(revision, cause.to_string()))?;
            // Once deposed, the entry at a proposal's index may be another leader's.
            if self.is_leader()
                && let Some((_, call)) = (self.proposals).pop_front_if(|it| it.0 == entry.index)
            {
                env.emit(Output::Proposed(call, Ok(revision)));
            }
        }
        Ok(())
    }

    fn apply_roster(&mut self, env: &mut Env, next: Roster) {
        // raft lets a removed leader go on, and then panics.
        let keeps_vote = next.seat(self.id).is_some_and(|seat| seat.voter);
        if !keeps_vote && self.raw.raft.state != StateRole::Follower {
            self.step_down();
        }
        // Voters are added first, since raft refuses to be without one even for a moment.
        let is_new =
            |seat: &&Seat| self.roster.seat(seat.id).map(|it| it.voter) != Some(seat.voter);
        let is_gone = |seat: &&Seat| next.seat(seat.id).is_none();
        let voters = next.voters().filter(is_new);
        let learners = next.learners().filter(is_new);
        let gone = self.roster.seats.iter().filter(is_gone);
        let changes = (voters.map(|seat| (ConfChangeType::AddNode, seat)))
            .chain(learners.map(|seat| (ConfChangeType::AddLearnerNode, seat)))
            .chain(gone.map(|seat| (ConfChangeType::RemoveNode, seat)));
        for (change_type, seat) in changes {
            let change = ConfChange {
                change_type,
                node_id: seat.id.get(),
                ..ConfChange::default()
            };
            self.raw
                .apply_conf_change(&change)
                .expect("one seat changes at a time, and a voter remains");
        }
        self.answered.retain(|id, _| next.seat(*id).is_some());
        self.transfers.retain(|id, _| next.seat(*id).is_some());
        self.roster = next;
        // Forgetting this commit could leave us waiting for the vote of a member that has left.
        self.pending.roster = env.edit();
    }
}
