//! The log in memory: a snapshot and the entries after it. raft reads it; the store copies it.

use std::cell::Cell;
use std::sync::Arc;

use bytes::Bytes;
use raft::eraftpb::{self, ConfState, Entry, HardState};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::roster::Roster;
use super::{GroupId, NodeId};

/// All that a member of a group must not forget.
pub struct Durable {
    pub group: GroupId,
    pub id: NodeId,
    pub log: Log,
}

#[derive(Clone)]
pub struct Log {
    pub hard_state: HardState,
    snapshot: Arc<Snapshot>,
    /// The index and term of the entry before `entries`, which is at or before the snapshot's.
    base: (u64, u64),
    entries: Vec<Entry>,
    /// raft asked for a snapshot for a member that the present one does not seat.
    pub snapshot_wanted: Cell<bool>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub header: SnapshotHeader,
    pub size: usize,
    pub checksum: u32,
    /// The data is stored once and seldom sent, but it is kept until the next snapshot.
    compressed: Box<[u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotHeader {
    pub index: u64,
    pub term: u64,
    pub roster: Roster,
}

impl Snapshot {
    pub fn new(header: SnapshotHeader, data: &[u8]) -> Self {
        let compressed = zstd::bulk::compress(data, 1).expect("any bytes can be compressed");
        Self {
            header,
            size: data.len(),
            checksum: crc32fast::hash(data),
            // A copy, since the allocator does not give back the spare room of a vector.
            compressed: compressed.as_slice().into(),
        }
    }

    pub fn decompress(&self) -> Bytes {
        let data = zstd::bulk::decompress(&self.compressed, self.size);
        data.expect("we compressed it ourselves").into()
    }

    /// What raft needs to know of it. The data travels beside raft, in pieces.
    pub fn outline(&self) -> eraftpb::Snapshot {
        let mut outline = eraftpb::Snapshot::default();
        let metadata = outline.mut_metadata();
        metadata.index = self.header.index;
        metadata.term = self.header.term;
        metadata.set_conf_state(conf_state(&self.header.roster));
        outline
    }
}

impl Log {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        let SnapshotHeader { index, term, .. } = snapshot.header;
        Self {
            hard_state: HardState {
                term,
                commit: index,
                ..HardState::default()
            },
            snapshot,
            base: (index, term),
            entries: Vec::new(),
            snapshot_wanted: Cell::new(false),
        }
    }

    pub fn latest_snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn end(&self) -> u64 {
        self.base.0 + self.entries.len() as u64
    }

    pub fn term_at(&self, index: u64) -> Option<u64> {
        match index.checked_sub(self.base.0)? {
            0 => Some(self.base.1),
            offset => self
                .entries
                .get(offset as usize - 1)
                .map(|entry| entry.term),
        }
    }

    /// The entries after `index`, which must be in the log or just before it.
    pub fn after(&self, index: u64) -> &[Entry] {
        &self.entries[(index - self.base.0) as usize..]
    }

    /// Appends consecutive entries, in place of any from the first one's index on.
    pub fn append(&mut self, entries: Vec<Entry>) {
        if let Some(first) = entries.first() {
            self.entries
                .truncate((first.index - self.base.0 - 1) as usize);
            self.entries.extend(entries);
        }
    }

    /// Takes a snapshot of this very log, and drops all but `trailing` of the entries it covers.
    pub fn compact(&mut self, snapshot: Arc<Snapshot>, trailing: u64) {
        let base = snapshot.header.index.saturating_sub(trailing);
        if let Some(term) = self.term_at(base) {
            self.entries.drain(..(base - self.base.0) as usize);
            self.base = (base, term);
        }
        self.snapshot = snapshot;
        self.snapshot_wanted.set(false);
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        let conf_state = conf_state(&self.snapshot.header.roster);
        Ok(RaftState::new(self.hard_state.clone(), conf_state))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        if high > self.end() + 1 {
            return Err(StorageError::Unavailable.into());
        }
        let entries = &self.after(low - 1)[..(high - low) as usize];
        let max_bytes = max_size.into().and_then(|size| size.try_into().ok());
        Ok(first_batch(entries, max_bytes.unwrap_or(usize::MAX)).to_vec())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.term_at(index) {
            Some(term) => Ok(term),
            None if index < self.base.0 => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.end())
    }

    fn snapshot(&self, _: u64, to: u64) -> raft::Result<eraftpb::Snapshot> {
        let seats = &self.snapshot.header.roster.seats;
        if seats.iter().any(|seat| seat.id.get() == to) {
            Ok(self.snapshot.outline())
        } else {
            self.snapshot_wanted.set(true);
            Err(StorageError::SnapshotTemporarilyUnavailable.into())
        }
    }
}

/// At least what an entry takes on the wire or in storage.
pub fn entry_bytes(entry: &Entry) -> usize {
    const FRAMING: usize = 24;
    FRAMING + entry.data.len() + entry.context.len()
}

/// As many of `entries` as fit in `max_bytes`, but at least one if there is one.
pub fn first_batch(entries: &[Entry], max_bytes: usize) -> &[Entry] {
    let mut bytes = 0;
    let overflow = entries.iter().position(|entry| {
        bytes += entry_bytes(entry);
        bytes > max_bytes
    });
    overflow.map_or(entries, |count| &entries[..count.max(1)])
}

fn conf_state(roster: &Roster) -> ConfState {
    ConfState {
        voters: roster.voters().map(|seat| seat.id.get()).collect(),
        learners: roster.learners().map(|seat| seat.id.get()).collect(),
        ..ConfState::default()
    }
}
