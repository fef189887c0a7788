//! Which part of the log lies in which chunk, and the fewest writes that bring that up to date.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use crate::consensus::config::Sizes;
use crate::consensus::log::{Log, Snapshot, entry_bytes, first_batch};
use crate::consensus::{GroupId, NodeId, OwnerToken, convert, proto};

#[derive(Default)]
pub struct Layout {
    snapshot: Option<Arc<Snapshot>>,
    snapshot_chunks: Vec<proto::Chunk>,
    segments: Vec<proto::Segment>,
}

/// The chunks that must exist before the next head does.
pub struct NewChunks {
    owner: OwnerToken,
    /// The sequence number of that head, which with the owner makes each name unique for ever.
    sequence: u64,
    pub queue: VecDeque<(String, Bytes)>,
}

impl NewChunks {
    pub fn new(owner: OwnerToken, sequence: u64) -> Self {
        Self {
            owner,
            sequence,
            queue: VecDeque::new(),
        }
    }

    fn add(&mut self, content: Bytes) -> proto::Chunk {
        let name = format!("{}-{:x}-{:x}", self.owner, self.sequence, self.queue.len());
        let checksum = crc32fast::hash(&content);
        self.queue.push_back((name.clone(), content));
        proto::Chunk { name, checksum }
    }
}

impl Layout {
    pub fn of(state: proto::State, log: &Log) -> Self {
        Self {
            snapshot: Some(log.latest_snapshot().clone()),
            snapshot_chunks: state.snapshot_chunks,
            segments: state.segments,
        }
    }

    pub fn chunk_names(&self) -> impl Iterator<Item = &String> {
        let segments = self.segments.iter().flat_map(|segment| &segment.chunk);
        let chunks = self.snapshot_chunks.iter().chain(segments);
        chunks.map(|chunk| &chunk.name)
    }

    pub fn names(&self, chunk: &str) -> bool {
        self.chunk_names().any(|name| name == chunk)
    }

    pub fn holds(&self, snapshot: &Arc<Snapshot>) -> bool {
        let held = self.snapshot.as_ref();
        held.is_some_and(|held| Arc::ptr_eq(held, snapshot))
    }

    /// The state to put in the next head. It keeps every chunk of this layout that is still right.
    pub fn next_state(
        &self,
        (group, id, log): (GroupId, NodeId, &Log),
        sizes: &Sizes,
        new: &mut NewChunks,
    ) -> proto::State {
        let snapshot = log.latest_snapshot();
        let snapshot_chunks = if self.holds(snapshot) {
            self.snapshot_chunks.clone()
        } else {
            let data = snapshot.decompress();
            let parts = data.chunks(sizes.chunk_bytes);
            parts.map(|part| new.add(data.slice_ref(part))).collect()
        };

        // Logs that agree on an entry's term agree up to it, so one look proves a whole segment.
        let mut segments: Vec<_> = (self.segments.iter())
            .skip_while(|segment| segment.last_index <= snapshot.header.index)
            .take_while(|segment| log.term_at(segment.last_index) == Some(segment.last_term))
            .cloned()
            .collect();
        let chunked = segments.last().map(|segment| segment.last_index);
        let mut tail = log.after(chunked.unwrap_or(snapshot.header.index));
        while tail.iter().map(entry_bytes).sum::<usize>() > sizes.tail_bytes {
            let batch = first_batch(tail, sizes.chunk_bytes);
            let (first, last) = (&batch[0], &batch[batch.len() - 1]);
            let entries = convert::write_entries(batch);
            segments.push(proto::Segment {
                chunk: Some(new.add(proto::Entries { entries }.encode_to_vec().into())),
                first_index: first.index,
                last_index: last.index,
                last_term: last.term,
            });
            tail = &tail[batch.len()..];
        }

        proto::State {
            group: group.get(),
            id: id.get(),
            term: log.hard_state.term,
            vote: log.hard_state.vote,
            commit: log.hard_state.commit,
            snapshot: Some((&snapshot.header).into()),
            snapshot_chunks,
            segments,
            tail: convert::write_entries(tail),
        }
    }
}
