//! Messages as bytes. Decoding refuses all that is wrong in a message by itself.
//!
//! The wire has no way to say most of what makes raft panic: no forwarded proposal, read or
//! transfer, and no index on an entry. What is wrong only for some state, the node refuses.

use bytes::Bytes;
use prost::Message as _;
use raft::CAMPAIGN_TRANSFER;
use raft::eraftpb::{self, MessageType};

use super::config::{MAX_MEMBERS, MAX_SNAPSHOT_BYTES};
use super::convert::{self, Malformed, counter, require};
use super::message::{Body, GroupRequest, Hello, Message, Piece, Sender};
use super::proto::{self, denial::Reason, envelope, group_request::Action, raft_message::Kind};
use super::{GroupId, LogPosition, MAX_MESSAGE_BYTES, NodeId, Term};
use crate::names::Epoch;

const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (
        Kind::PreVoteResponse,
        MessageType::MsgRequestPreVoteResponse,
    ),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::TimeoutNow, MessageType::MsgTimeoutNow),
];

impl Message {
    pub fn encode(&self) -> Bytes {
        let body = match &self.body {
            Body::Raft(message) => envelope::Body::Raft(write_raft(message)),
            Body::Hello(hello) => envelope::Body::Hello(proto::Hello {
                members: hello.members.iter().map(ToString::to_string).collect(),
                epoch: hello.epoch.0,
                heard_roster_version: hello.heard_roster_version,
                retired: hello.retired,
                removed: hello.removed,
                is_reply: hello.is_reply,
                kept_index: hello.kept_index,
                heard_kept_index: hello.heard_kept_index,
                last_term: hello.log_end.term.0,
                last_index: hello.log_end.index,
                decided_term: hello.roster_decided.term.0,
                decided_index: hello.roster_decided.index,
                ancestors: hello.ancestors.iter().map(|group| group.get()).collect(),
            }),
            Body::Piece(piece) => envelope::Body::Piece(proto::SnapshotPiece {
                term: piece.term,
                header: Some((&piece.header).into()),
                size: piece.size,
                checksum: piece.checksum,
                offset: piece.offset,
                data: piece.data.clone(),
            }),
            &Body::Receipt { index, received } => {
                envelope::Body::Receipt(proto::SnapshotReceipt { index, received })
            }
            Body::GroupRequest(asked) => envelope::Body::GroupRequest(proto::GroupRequest {
                request: asked.request,
                term: asked.term,
                action: asked.action.into(),
                member: asked.member.to_string(),
            }),
            &Body::Denial { request, reason } => envelope::Body::Denial(proto::Denial {
                request,
                reason: reason.into(),
            }),
        };
        let envelope = proto::Envelope {
            group: self.from.group.map_or(0, GroupId::get),
            from: self.from.id.get(),
            to: self.to.map_or(0, NodeId::get),
            roster_version: self.from.roster_version,
            format: self.from.format.0,
            body: Some(body),
        };
        envelope.encode_to_vec().into()
    }

    pub fn decode(bytes: Bytes) -> Result<Self, Malformed> {
        require(bytes.len() <= MAX_MESSAGE_BYTES, "it is too large")?;
        let envelope = proto::Envelope::decode(bytes)?;
        let from = Sender {
            group: GroupId::new(envelope.group),
            id: convert::node_id(envelope.from)?,
            roster_version: counter(envelope.roster_version)?,
            format: convert::format(envelope.format)?,
        };
        let to = NodeId::new(envelope.to);
        require(to != Some(from.id), "it is addressed to its sender")?;
        let body = match envelope.body.ok_or(Malformed("it is of an unknown kind"))? {
            envelope::Body::Raft(message) => Body::Raft(Box::new(eraftpb::Message {
                from: envelope.from,
                to: envelope.to,
                ..read_raft(&message)?
            })),
            envelope::Body::Hello(hello) => Body::Hello(read_hello(&hello)?),
            envelope::Body::Piece(piece) => Body::Piece(Box::new(read_piece(piece)?)),
            envelope::Body::Receipt(proto::SnapshotReceipt { index, received }) => {
                Body::Receipt { index, received }
            }
            envelope::Body::GroupRequest(asked) => {
                let action = asked.action();
                require(action != Action::Unspecified, "its action is unknown")?;
                Body::GroupRequest(GroupRequest {
                    request: asked.request,
                    term: asked.term,
                    action,
                    member: convert::member(&asked.member)?,
                })
            }
            envelope::Body::Denial(denial) => {
                let reason = denial.reason();
                require(reason != Reason::Unspecified, "its reason is unknown")?;
                Body::Denial {
                    request: denial.request,
                    reason,
                }
            }
        };
        require(
            matches!(body, Body::Hello(_)) || (from.group.is_some() && to.is_some()),
            "it names no group or no receiver",
        )?;
        Ok(Self { from, to, body })
    }
}

fn write_raft(message: &eraftpb::Message) -> proto::RaftMessage {
    let kind = KINDS.iter().find(|(_, raft)| *raft == message.msg_type);
    proto::RaftMessage {
        kind: kind.map_or(Kind::Unspecified, |(kind, _)| *kind).into(),
        term: message.term,
        index: message.index,
        log_term: message.log_term,
        entries: convert::write_entries(&message.entries),
        commit: message.commit,
        commit_term: message.commit_term,
        reject: message.reject,
        reject_hint: message.reject_hint,
        transfer: message.context == CAMPAIGN_TRANSFER,
    }
}

fn read_raft(message: &proto::RaftMessage) -> Result<eraftpb::Message, Malformed> {
    let kind = message.kind();
    let known = KINDS.iter().find(|(ours, _)| *ours == kind);
    let (_, msg_type) = *known.ok_or(Malformed("it is of an unknown kind"))?;
    // raft takes a message of term 0 for its own, and checks nothing.
    require(message.term > 0, "its term is 0")?;
    if kind == Kind::Append {
        // raft gives the term 0 to any index beyond its log, so such an append would match.
        require(
            (message.index == 0) == (message.log_term == 0) && message.log_term <= message.term,
            "it appends after an entry that cannot exist",
        )?;
    } else {
        require(
            message.entries.is_empty(),
            "it has entries but is no append",
        )?;
    }
    require(
        !message.transfer || kind == Kind::Vote,
        "it is marked as a transfer but asks for no vote",
    )?;
    let previous = (message.index, message.log_term);
    Ok(eraftpb::Message {
        msg_type,
        term: counter(message.term)?,
        index: counter(message.index)?,
        log_term: counter(message.log_term)?,
        entries: convert::read_entries(&message.entries, previous, message.term)?.into(),
        commit: counter(message.commit)?,
        commit_term: counter(message.commit_term)?,
        reject: message.reject,
        reject_hint: counter(message.reject_hint)?,
        context: if message.transfer {
            Bytes::from_static(CAMPAIGN_TRANSFER)
        } else {
            Bytes::new()
        },
        ..eraftpb::Message::default()
    })
}

fn read_hello(hello: &proto::Hello) -> Result<Hello, Malformed> {
    require(
        hello.members.len() <= MAX_MEMBERS,
        "it lists too many members",
    )?;
    Ok(Hello {
        members: convert::members(&hello.members)?,
        epoch: Epoch(hello.epoch),
        heard_roster_version: hello.heard_roster_version,
        retired: hello.retired,
        removed: hello.removed,
        is_reply: hello.is_reply,
        kept_index: hello.kept_index,
        heard_kept_index: hello.heard_kept_index,
        log_end: LogPosition {
            term: Term(hello.last_term),
            index: hello.last_index,
        },
        ancestors: convert::ancestors(&hello.ancestors)?,
        roster_decided: LogPosition {
            term: Term(hello.decided_term),
            index: hello.decided_index,
        },
    })
}

fn read_piece(piece: proto::SnapshotPiece) -> Result<Piece, Malformed> {
    let header = convert::snapshot_header(piece.header.as_ref())?;
    require(
        header.term <= piece.term,
        "its snapshot is from a later term",
    )?;
    require(
        piece.size <= MAX_SNAPSHOT_BYTES,
        "its snapshot is too large",
    )?;
    require(
        piece.offset.saturating_add(piece.data.len() as u64) <= piece.size,
        "it reaches beyond its snapshot",
    )?;
    Ok(Piece {
        term: counter(piece.term)?,
        header,
        size: piece.size,
        checksum: piece.checksum,
        offset: piece.offset,
        data: piece.data,
    })
}
