//! One member's API server, which also checks what is done to the head and its chunks.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::consensus::internals::{Completion, Durable, StorageCall, format};
use crate::consensus::{HeadVersion, StoredHead, Swap, proto};

#[derive(Clone, Default)]
pub struct Disk {
    pub head: Option<StoredHead>,
    pub chunks: BTreeMap<String, Bytes>,
    /// What the head holds, unless it is a restored copy.
    pub state: Option<proto::State>,
    /// Every owner that this head has had, in order.
    owners: Vec<u64>,
    clock: u64,
    pub writes: u64,
}

impl Disk {
    pub fn perform(&mut self, operation: &StorageCall) -> Completion {
        match operation {
            StorageCall::ReadHead => Completion::Head(self.head.clone()),
            StorageCall::SwapHead(expected, bytes) => {
                Completion::Swapped(self.swap(expected, bytes))
            }
            StorageCall::CreateChunk(name, content) => {
                self.writes += 1;
                let stored = self.chunks.entry(name.clone()).or_insert(content.clone());
                assert_eq!(stored, content, "the chunk name {name} was used again");
                Completion::Created
            }
            StorageCall::ReadChunk(name) => Completion::Chunk(self.chunks.get(name).cloned()),
            StorageCall::ListChunks => Completion::Listed(self.chunks.keys().cloned().collect()),
            StorageCall::DeleteChunk(name) => {
                self.writes += 1;
                let is_live = self.live_chunks().any(|live| live == name);
                assert!(!is_live, "the live chunk {name} was deleted");
                self.chunks.remove(name);
                Completion::Deleted
            }
        }
    }

    fn swap(&mut self, expected: &Option<HeadVersion>, bytes: &Bytes) -> Swap {
        self.writes += 1;
        if self.head.as_ref().map(|head| &head.version) != expected.as_ref() {
            return Swap::Conflict;
        }
        let head = format::decode_head(bytes).expect("a head that we wrote is readable");
        if self.owners.last() != Some(&head.owner) {
            let is_back = self.owners.contains(&head.owner);
            assert!(
                !is_back,
                "the head was forked: an earlier owner wrote to it"
            );
            self.owners.push(head.owner);
        }
        self.state = head.state;
        for name in self.live_chunks() {
            assert!(
                self.chunks.contains_key(name),
                "the head names no chunk {name}"
            );
        }
        Swap::Done(self.overwrite(bytes.clone()))
    }

    /// Writes the head as somebody other than a replica would.
    pub fn overwrite(&mut self, bytes: Bytes) -> HeadVersion {
        self.clock += 1;
        let uid = self.head.take().map(|head| head.version.uid);
        let version = HeadVersion {
            uid: uid.unwrap_or_else(|| format!("uid-{}", self.clock)),
            resource_version: self.clock.to_string(),
        };
        self.head = Some(StoredHead {
            version: version.clone(),
            bytes,
        });
        version
    }

    /// As when a tool puts a label on the Secret.
    pub fn touch_head(&mut self) {
        if let Some(head) = &self.head {
            self.overwrite(head.bytes.clone());
        }
    }

    pub fn delete_head(&mut self) {
        self.head = None;
        self.state = None;
        self.owners.clear();
    }

    /// As a backup tool does: the objects are made anew, and so get new UIDs.
    pub fn restore(&mut self, backup: &Self) {
        self.delete_head();
        self.chunks.clone_from(&backup.chunks);
        if let Some(head) = &backup.head {
            self.overwrite(head.bytes.clone());
        }
    }

    pub fn live_chunks(&self) -> impl Iterator<Item = &String> {
        let chunks = self.state.iter().flat_map(format::chunks_of);
        chunks.map(|chunk| &chunk.name)
    }

    pub fn durable(&self) -> Option<Durable> {
        let chunks = self.live_chunks().map(|name| self.chunks[name].clone());
        let durable = format::assemble(self.state.as_ref()?, &chunks.collect::<Vec<_>>());
        Some(durable.expect("what we stored is readable"))
    }
}
