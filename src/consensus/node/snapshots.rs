//! Takes snapshots to keep the log short, and moves them between members in pieces.
//!
//! One piece is under way at a time, so heartbeats never queue behind much. Each receipt says how
//! much has arrived, so a transfer that is broken off resumes where it was.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use raft::SnapshotStatus;
use raft::eraftpb::{self, MessageType};

use super::{Node, Rejection};
use crate::consensus::capture::{Capture, Captured};
use crate::consensus::convert::{Malformed, require};
use crate::consensus::env::{Env, Output, Time};
use crate::consensus::log::{Log, Snapshot, SnapshotHeader};
use crate::consensus::message::{Body, Piece};
use crate::consensus::{NodeId, StateMachine};

/// How often a piece is sent, an election timeout apart, before its transfer has failed.
const TRIES: u32 = 3;

#[derive(Default)]
pub struct Compaction {
    /// Applied since the last capture.
    pub bytes: usize,
    encoding: bool,
}

/// A snapshot on its way out.
pub struct Transfer {
    snapshot: Arc<Snapshot>,
    data: Bytes,
    term: u64,
    /// Where the piece that is under way begins.
    offset: usize,
    tries: u32,
    repeat_at: Time,
}

/// A snapshot on its way in.
#[derive(Default)]
pub struct Assembly {
    /// The index, size and checksum of the snapshot that `data` begins.
    of: (u64, u64, u32),
    data: BytesMut,
}

impl Assembly {
    /// Returns how much has arrived, and the snapshot once that is all of it.
    pub fn add(&mut self, piece: Piece) -> Result<(u64, Option<Arc<Snapshot>>), Malformed> {
        let of = (piece.header.index, piece.size, piece.checksum);
        if self.of != of {
            let data = BytesMut::new();
            *self = Self { of, data };
        }
        if piece.offset == self.data.len() as u64 {
            self.data.extend_from_slice(&piece.data);
        }
        let received = self.data.len() as u64;
        if received < piece.size {
            return Ok((received, None));
        }
        let snapshot = Snapshot::new(piece.header, &std::mem::take(self).data);
        require(
            snapshot.checksum == piece.checksum,
            "its snapshot fails its checksum",
        )?;
        Ok((received, Some(Arc::new(snapshot))))
    }
}

impl Node {
    pub(super) fn capture_if_due(&mut self, env: &mut Env, machine: &dyn StateMachine) {
        let log = self.log();
        let (latest, sizes) = (log.latest_snapshot(), &env.config.sizes);
        let entries = self.applied - latest.header.index;
        // Waiting for as much log as snapshot keeps the cost of snapshots in proportion.
        let due = log.snapshot_wanted.get()
            || entries >= sizes.log_entries
            || self.compaction.bytes >= sizes.log_bytes.max(latest.size);
        if !due || entries == 0 || self.compaction.encoding {
            return;
        }
        let header = SnapshotHeader {
            index: self.applied,
            term: log.term_at(self.applied).expect("it is after the snapshot"),
            roster: self.roster.clone(),
        };
        self.compaction = Compaction {
            bytes: 0,
            encoding: true,
        };
        env.emit(Output::Encode(Box::new(Capture {
            node: (self.group, self.id),
            header,
            encoder: machine.snapshot(),
        })));
    }

    pub fn compact(&mut self, env: &mut Env, Captured { node, snapshot }: Captured) {
        if node != (self.group, self.id) {
            return;
        }
        self.compaction.encoding = false;
        let log = self.raw.mut_store();
        if snapshot.header.index > log.latest_snapshot().header.index {
            log.compact(snapshot, env.config.sizes.trailing_entries);
            env.edit();
        }
    }

    /// Takes a whole snapshot from the leader of `term`.
    pub fn install(
        &mut self,
        env: &mut Env,
        machine: &mut dyn StateMachine,
        (from, term): (NodeId, u64),
        snapshot: Arc<Snapshot>,
    ) -> Result<(), Rejection> {
        let mut message = eraftpb::Message {
            msg_type: MessageType::MsgSnapshot,
            from: from.get(),
            to: self.id.get(),
            term,
            ..eraftpb::Message::default()
        };
        message.set_snapshot(snapshot.outline());
        if !self.admits(env, &message)? || term < self.raw.raft.term {
            return Ok(());
        }
        // raft cannot be told that a snapshot is bad, so the machine must try it first.
        let header = &snapshot.header;
        let replaces_log = header.index >= self.commit_index()
            && self.log().term_at(header.index) != Some(header.term);
        if replaces_log {
            let contradicts = header.index == self.commit_index();
            require(!contradicts, "its snapshot contradicts a committed entry")?;
            restore(machine, &snapshot)?;
        }
        self.receive(env, message)?;
        assert_eq!(self.raw.snap().is_some(), replaces_log);
        if replaces_log {
            self.applied = header.index;
            self.roster = header.roster.clone();
            self.compaction.bytes = 0;
            let hard_state = self.log().hard_state.clone();
            *self.raw.mut_store() = Log::new(snapshot);
            self.raw.mut_store().hard_state = hard_state;
            self.pending.log = env.edit();
            self.pending.roster = self.pending.log;
        }
        Ok(())
    }

    pub(super) fn start_transfer(&mut self, env: &Env, to: NodeId, term: u64) {
        let snapshot = self.log().latest_snapshot().clone();
        let mut transfer = Transfer {
            data: snapshot.decompress(),
            snapshot,
            term,
            offset: 0,
            tries: 0,
            repeat_at: env.now,
        };
        self.outbox.push((to, transfer.piece_from(env, 0)));
        self.transfers.insert(to, transfer);
    }

    pub fn take_receipt(&mut self, env: &mut Env, from: NodeId, index: u64, received: u64) {
        let Some(transfer) = self.transfers.get_mut(&from) else {
            return;
        };
        if transfer.snapshot.header.index != index {
            return;
        }
        if received >= transfer.data.len() as u64 {
            self.end_transfer(env, from, SnapshotStatus::Finish);
        } else if received as usize != transfer.offset {
            let piece = transfer.piece_from(env, received as usize);
            self.outbox.push((from, piece));
        }
    }

    pub(super) fn repeat_pieces(&mut self, env: &mut Env) {
        let mut failed = Vec::new();
        for (&to, transfer) in &mut self.transfers {
            if env.now < transfer.repeat_at {
                continue;
            }
            if transfer.tries < TRIES {
                let piece = transfer.piece_from(env, transfer.offset);
                self.outbox.push((to, piece));
            } else {
                failed.push(to);
            }
        }
        for to in failed {
            self.end_transfer(env, to, SnapshotStatus::Failure);
        }
    }

    fn end_transfer(&mut self, env: &mut Env, to: NodeId, status: SnapshotStatus) {
        self.transfers.remove(&to);
        self.raw.report_snapshot(to.get(), status);
        if let Some(seat) = self.roster.seat(to) {
            env.emit(Output::SnapshotEnded {
                to: seat.member.clone(),
                delivered: status == SnapshotStatus::Finish,
            });
        }
    }
}

impl Transfer {
    fn piece_from(&mut self, env: &Env, offset: usize) -> Body {
        self.tries = if offset == self.offset {
            self.tries + 1
        } else {
            1
        };
        self.offset = offset;
        self.repeat_at = env.after(1);
        let data = &self.data;
        let end = data.len().min(offset + env.config.sizes.message_bytes);
        Body::Piece(Box::new(Piece {
            term: self.term,
            header: self.snapshot.header.clone(),
            size: data.len() as u64,
            checksum: self.snapshot.checksum,
            offset: offset as u64,
            data: data.slice(offset..end),
        }))
    }
}

/// Gives the machine a snapshot that came from a peer.
pub fn restore(machine: &mut dyn StateMachine, snapshot: &Snapshot) -> Result<(), Malformed> {
    machine.restore(&snapshot.decompress()).map_err(|error| {
        tracing::error!(%error, "cannot read the leader's snapshot; is the leader a newer version?");
        Malformed("its snapshot cannot be read")
    })
}
