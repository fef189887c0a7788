//! What members say to each other, once it has been checked. `wire` turns it into bytes and back.

use std::collections::BTreeSet;

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};

use super::log::SnapshotHeader;
use super::proto::{denial::Reason, group_request::Action};
use super::{Format, GroupId, LogPosition, MessageKind, NodeId};
use crate::names::{Epoch, MemberName};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub from: Sender,
    /// Absent only in a hello.
    pub to: Option<NodeId>,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    /// Absent only in a hello.
    pub group: Option<GroupId>,
    pub id: NodeId,
    pub roster_version: u64,
    pub format: Format,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Raft(Box<eraftpb::Message>),
    Hello(Hello),
    Piece(Box<Piece>),
    Receipt { index: u64, received: u64 },
    GroupRequest(GroupRequest),
    Denial { request: u64, reason: Reason },
}

/// See `Hello` in `proto/consensus.proto`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hello {
    pub members: BTreeSet<MemberName>,
    pub epoch: Epoch,
    pub heard_roster_version: u64,
    pub retired: bool,
    pub removed: bool,
    pub is_reply: bool,
    pub log_end: LogPosition,
    pub roster_decided: LogPosition,
    pub ancestors: Vec<GroupId>,
    pub kept_index: u64,
    pub heard_kept_index: u64,
}

/// Part of a snapshot. It lies within `size`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub term: u64,
    pub header: SnapshotHeader,
    pub size: u64,
    pub checksum: u32,
    pub offset: u64,
    pub data: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRequest {
    pub request: u64,
    pub term: u64,
    pub action: Action,
    pub member: MemberName,
}

impl Message {
    pub fn kind(&self) -> MessageKind {
        match &self.body {
            Body::Raft(message) => match message.msg_type {
                MessageType::MsgAppend => MessageKind::Append,
                MessageType::MsgAppendResponse => MessageKind::AppendResponse,
                MessageType::MsgHeartbeat => MessageKind::Heartbeat,
                MessageType::MsgHeartbeatResponse => MessageKind::HeartbeatResponse,
                MessageType::MsgRequestPreVote => MessageKind::PreVote,
                MessageType::MsgRequestPreVoteResponse => MessageKind::PreVoteResponse,
                MessageType::MsgRequestVote => MessageKind::Vote,
                MessageType::MsgRequestVoteResponse => MessageKind::VoteResponse,
                MessageType::MsgTimeoutNow => MessageKind::TimeoutNow,
                _ => MessageKind::Unknown,
            },
            Body::Hello(_) => MessageKind::Hello,
            Body::Piece(_) => MessageKind::Snapshot,
            Body::Receipt { .. } => MessageKind::SnapshotResponse,
            Body::GroupRequest(_) => MessageKind::Propose,
            Body::Denial { .. } => MessageKind::ProposeResponse,
        }
    }
}
