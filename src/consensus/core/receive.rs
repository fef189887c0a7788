//! Decides whether a message is for us and from whom it says, and hands it to the right part.

use raft::eraftpb::{self, MessageType};

use super::greeting::Greeting;
use super::{Core, Voice};
use crate::consensus::MessageKind;
use crate::consensus::convert::{Malformed, require};
use crate::consensus::env::Output;
use crate::consensus::message::{Body, Message, Piece, Sender};
use crate::consensus::metrics::Refusal;
use crate::consensus::node::{self, Node, Rejection};
use crate::names::MemberName;

impl Core {
    /// `name` is what the sender's certificate says, and so cannot be forged.
    pub(super) fn receive(&mut self, name: &MemberName, message: Message) {
        if self.voice != Voice::Speaking {
            return;
        }
        if let Err(refusal) = self.check_sender(name, &message) {
            return self.env.emit(Output::Refused(name.clone(), refusal));
        }
        let is_of_an_election = matches!(
            message.kind(),
            MessageKind::PreVote
                | MessageKind::PreVoteResponse
                | MessageKind::Vote
                | MessageKind::VoteResponse
        );
        let Message { from, to, body } = message;
        let at = self.env.now;
        let Some(peer) = self.peers.get_mut(name) else {
            return;
        };
        peer.last = Some((from, at));
        // Its hello may show that our state was rolled back, and that we have forgotten a vote.
        if is_of_an_election && peer.greeting.is_none() {
            return;
        }
        let mut outcome = Ok(());
        match (body, &mut self.node) {
            (Body::Hello(hello), _) => {
                let greeting = Greeting {
                    from,
                    to,
                    hello,
                    at,
                };
                self.take_greeting(name, greeting);
            }
            (Body::Piece(piece), _) => outcome = self.take_piece(name, from, *piece),
            (Body::Raft(message), Some(node)) => outcome = node.receive(&mut self.env, *message),
            (Body::Raft(message), None) => self.ask_for_snapshot(name, from, &message),
            (Body::Receipt { index, received }, Some(node)) => {
                node.take_receipt(&mut self.env, from.id, index, received);
            }
            (Body::GroupRequest(asked), Some(_)) => self.take_request(name, from, &asked),
            (Body::Denial { request, reason }, Some(_)) => self.take_denial(request, reason),
            (Body::Receipt { .. } | Body::GroupRequest(_) | Body::Denial { .. }, None) => {}
        }
        match outcome {
            Ok(()) => {}
            Err(Rejection::Malformed(error)) => {
                tracing::debug!(peer = %name, %error, "refused a message");
                self.env
                    .emit(Output::Refused(name.clone(), Refusal::Malformed));
            }
            Err(Rejection::StateLost) => {
                tracing::warn!(
                    leader = %name,
                    "the leader has seen more of our log than we hold, as after a restored \
                     backup; this member rejoins under a new id"
                );
                self.forget();
            }
        }
    }

    fn check_sender(&self, name: &MemberName, message: &Message) -> Result<(), Refusal> {
        let from = message.from;
        let node = self.node.as_ref();
        let seat = node.and_then(|node| node.roster.seat(from.id));
        let is_of_another_group = || match node {
            Some(node) => Some(node.group) != from.group,
            None => from.group.is_some_and(|group| self.has_successor(group)),
        };
        if from.id == self.id || seat.is_some_and(|seat| seat.member != *name) {
            Err(Refusal::WrongId)
        } else if matches!(message.body, Body::Hello(_)) {
            Ok(())
        } else if is_of_another_group() {
            Err(Refusal::OtherGroup)
        } else if message.to != Some(self.id) || self.has_retired(from) {
            Err(Refusal::WrongId)
        } else {
            Ok(())
        }
    }

    /// Answers a leader that has admitted us as an empty log would, so that it sends a snapshot.
    fn ask_for_snapshot(&mut self, name: &MemberName, leader: Sender, message: &eraftpb::Message) {
        let mut answer = eraftpb::Message {
            from: message.to,
            to: message.from,
            term: message.term,
            ..eraftpb::Message::default()
        };
        match message.msg_type {
            MessageType::MsgHeartbeat => answer.msg_type = MessageType::MsgHeartbeatResponse,
            MessageType::MsgAppend => {
                answer.msg_type = MessageType::MsgAppendResponse;
                answer.index = message.index;
                answer.reject = true;
            }
            _ => return,
        }
        self.answer_leader(name, leader, Body::Raft(Box::new(answer)));
    }

    fn take_piece(
        &mut self,
        name: &MemberName,
        from: Sender,
        piece: Piece,
    ) -> Result<(), Rejection> {
        let (term, index) = (piece.term, piece.header.index);
        if self.node.as_ref().is_some_and(|node| term < node.term().0) {
            return Ok(());
        }
        let seat = piece.header.roster.seat(self.id);
        let seats_us = seat.is_some_and(|seat| seat.member == self.env.config.member);
        require(seats_us, "its snapshot has no seat for us")?;
        let (received, whole) = self.assembly.add(piece)?;
        if let Some(snapshot) = whole {
            let node = match &mut self.node {
                Some(node) => node,
                None => {
                    let group = from.group.ok_or(Malformed("it names no group"))?;
                    node::restore(&mut *self.machine, &snapshot)?;
                    tracing::info!(%group, id = %self.id, leader = %name, "joining a group");
                    let node = Node::joining(&mut self.env, group, self.id, term, snapshot.clone());
                    self.node.insert(node)
                }
            };
            node.install(&mut self.env, &mut *self.machine, (from.id, term), snapshot)?;
        }
        self.answer_leader(name, from, Body::Receipt { index, received });
        Ok(())
    }

    /// Speaks in the leader's group, which may not be ours yet.
    fn answer_leader(&mut self, name: &MemberName, leader: Sender, body: Body) {
        let from = Sender {
            id: self.id,
            format: self.env.config.format,
            ..leader
        };
        let to = Some(leader.id);
        self.env
            .emit(Output::Send(name.clone(), Message { from, to, body }));
    }
}
