//! Reads a member's state. It writes nothing, so what it refuses stays as it was.

use bytes::Bytes;

use super::format;
use super::layout::Layout;
use crate::consensus::log::Durable;
use crate::consensus::storage::{Completion, StorageCall};
use crate::consensus::{Error, StoredHead, proto};
use crate::names::{Epoch, MemberName};

/// Takes the answer to [`StorageCall::ReadHead`] first, and then to whatever it asks for.
#[derive(Default)]
pub struct Loader {
    head: Option<(StoredHead, proto::Head)>,
    contents: Vec<Bytes>,
    /// A chunk that was not there. That is corruption only if the head has not moved on since.
    missing: Option<String>,
}

pub enum Progress {
    Next(StorageCall),
    Done(Box<Loaded>),
}

#[derive(Default)]
pub struct Loaded {
    pub head: Option<StoredHead>,
    pub layout: Layout,
    pub epoch: Epoch,
    pub durable: Option<Durable>,
}

impl Loader {
    pub fn advance(&mut self, member: &MemberName, outcome: Completion) -> Result<Progress, Error> {
        match outcome {
            Completion::Head(None) => return Ok(Progress::Done(Box::default())),
            Completion::Head(Some(stored)) => self.begin(member, stored)?,
            Completion::Chunk(Some(content)) => self.contents.push(content),
            Completion::Chunk(None) => {
                self.missing = self.next_chunk();
                return Ok(Progress::Next(StorageCall::ReadHead));
            }
            other => unreachable!("loading asks for nothing that gives {other:?}"),
        }
        if let Some(name) = self.next_chunk() {
            return Ok(Progress::Next(StorageCall::ReadChunk(name)));
        }
        let (stored, head) = self.head.take().expect("chunks are read after the head");
        let mut loaded = Loaded {
            head: Some(stored),
            epoch: Epoch(head.epoch),
            ..Loaded::default()
        };
        if let Some(state) = head.state {
            let durable = format::assemble(&state, &self.contents)?;
            loaded.layout = Layout::of(state, &durable.log);
            loaded.durable = Some(durable);
        }
        Ok(Progress::Done(Box::new(loaded)))
    }

    fn begin(&mut self, member: &MemberName, stored: StoredHead) -> Result<(), Error> {
        if let (Some(name), Some((before, _))) = (self.missing.take(), &self.head)
            && *before == stored
        {
            return Err(Error::Corrupt(format!("chunk {name} is missing")));
        }
        let mut head = format::decode_head(&stored.bytes)?;
        if head.state.is_some() && head.uid != stored.version.uid {
            tracing::warn!(
                "the head Secret is a restored copy, which may have forgotten votes and entries; \
                 this member rejoins under a new id"
            );
            head.state = None;
        }
        if head.state.is_some() && head.member != member.as_str() {
            return Err(Error::OtherMember(head.member));
        }
        self.head = Some((stored, head));
        self.contents.clear();
        Ok(())
    }

    fn next_chunk(&self) -> Option<String> {
        let state = self.head.as_ref()?.1.state.as_ref()?;
        let chunk = format::chunks_of(state).nth(self.contents.len())?;
        Some(chunk.name.clone())
    }
}
