//! Keeps a member's state in a head and chunks, by asking for storage calls and taking answers.
//!
//! Chunks are written first and the head is swapped last, so a crash leaves the old state or the
//! new. The head has one owner: a replica's first write puts its token there, and a replica that
//! finds anything but its own last write ends. A chunk is deleted only after a swap of ours has
//! shown that no head names it.

pub mod format;
mod lane;
mod layout;
mod load;

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use bytes::Bytes;

use self::lane::Lane;
use self::layout::{Layout, NewChunks};
use self::load::{Loaded, Loader, Progress};
use super::env::{Env, Ticket, Time};
use super::log::{Durable, Log};
use super::storage::{Completion, StorageCall};
use super::{Error, GroupId, HeadVersion, NodeId, OwnerToken, StoredHead, Swap, proto};
use crate::names::Epoch;

/// Election timeouts between two looks at the head while there is nothing to write.
const CHECK_PERIOD: u32 = 5;

pub struct Store {
    owner: OwnerToken,
    task: Task,
    pub lane: Lane,
    /// The head as we last read or wrote it, and the chunks that it names.
    head: Option<StoredHead>,
    layout: Layout,
    /// How many heads we have written. While it is 0, the head is not ours yet.
    sequence: u64,
    check_at: Time,
    sweep: Sweep,
}

enum Task {
    Loading(Box<Loader>),
    Idle,
    Writing(Box<Write>),
    Checking,
}

struct Write {
    ticket: Ticket,
    chunks: VecDeque<(String, Bytes)>,
    head: Bytes,
    layout: Layout,
    /// Chunks that existed before this write began. If it succeeds, nobody had taken over by
    /// then, so those that it does not name are garbage.
    older_chunks: Vec<String>,
}

#[derive(Default)]
struct Sweep {
    lane: Lane,
    /// Crashes and late writes leave chunks that no head ever named, which only a list finds.
    list_due: bool,
    listed: Vec<String>,
    garbage: BTreeSet<String>,
}

pub enum Event {
    /// The state as it was found, with the highest epoch that it has known. Nothing may be said
    /// on its strength before the next write is saved. If that is overtaken, this comes again.
    Loaded(Option<Box<Durable>>, Epoch),
    Saved(Ticket),
}

impl Store {
    pub fn open(env: &mut Env, owner: OwnerToken) -> Self {
        let mut lane = Lane::default();
        lane.start(env, StorageCall::ReadHead);
        Self {
            owner,
            task: Task::Loading(Box::default()),
            lane,
            head: None,
            layout: Layout::default(),
            sequence: 0,
            check_at: Time::MAX,
            sweep: Sweep::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.task, Task::Idle)
    }

    /// Starts to save everything up to the latest edit. The store must be idle.
    pub fn write(&mut self, env: &mut Env, state: Option<(GroupId, NodeId, &Log)>, epoch: Epoch) {
        let sequence = self.sequence + 1;
        let mut chunks = NewChunks::new(self.owner, sequence);
        let uid = self.head.as_ref().map(|head| head.version.uid.clone());
        let head = proto::Head {
            owner: self.owner.get(),
            sequence,
            uid: uid.unwrap_or_default(),
            member: env.config.member.to_string(),
            epoch: epoch.0,
            state: state.map(|state| {
                self.layout
                    .next_state(state, &env.config.sizes, &mut chunks)
            }),
        };
        let log = state.map(|(_, _, log)| log);
        self.sweep.list_due |= log.is_some_and(|log| !self.layout.holds(log.latest_snapshot()));
        let mut older_chunks = mem::take(&mut self.sweep.listed);
        older_chunks.extend(self.layout.chunk_names().cloned());
        let write = Write {
            ticket: env.edited,
            chunks: chunks.queue,
            head: format::encode_head(&head),
            layout: (head.state.zip(log))
                .map_or_else(Layout::default, |(state, log)| Layout::of(state, log)),
            older_chunks,
        };
        self.continue_write(env, Box::new(write));
    }

    /// Reads the head at the next tick that finds the store idle.
    pub fn check_soon(&mut self) {
        if self.sequence > 0 {
            self.check_at = Time::ZERO;
        }
    }

    pub fn tick(&mut self, env: &mut Env) {
        self.lane.retry(env);
        self.sweep.lane.retry(env);
        if self.is_idle() && self.check_at <= env.now {
            self.task = Task::Checking;
            self.lane.start(env, StorageCall::ReadHead);
        }
    }

    pub fn swept(&mut self, env: &mut Env, outcome: Completion) {
        if let Some(Completion::Listed(names)) = self.sweep.lane.finish(env, outcome) {
            // Only a write can prove that they are garbage, and at rest none would come.
            if names.iter().any(|name| !self.layout.names(name)) {
                env.edit();
            }
            self.sweep.listed = names;
        }
        self.sweep.advance(env);
    }

    pub fn answered(&mut self, env: &mut Env, outcome: Completion) -> Result<Option<Event>, Error> {
        let Some(outcome) = self.lane.finish(env, outcome) else {
            return Ok(None);
        };
        self.check_at = env.after(CHECK_PERIOD);
        match (mem::replace(&mut self.task, Task::Idle), outcome) {
            (Task::Loading(loader), outcome) => return self.load(env, loader, outcome),
            (Task::Writing(write), Completion::Created) => self.continue_write(env, write),
            (Task::Writing(write), Completion::Swapped(Swap::Done(version))) => {
                return Ok(Some(self.saved(env, *write, version)));
            }
            (Task::Writing(write), Completion::Swapped(Swap::Conflict)) => {
                self.task = Task::Writing(write);
                self.lane.start(env, StorageCall::ReadHead);
            }
            (Task::Writing(write), Completion::Head(found)) => {
                return self.read_back(env, write, found);
            }
            (Task::Checking, Completion::Head(found)) => self.expect_unchanged(found)?,
            (_, other) => unreachable!("nothing was asked that gives {other:?}"),
        }
        Ok(None)
    }

    fn load(
        &mut self,
        env: &mut Env,
        mut loader: Box<Loader>,
        outcome: Completion,
    ) -> Result<Option<Event>, Error> {
        match loader.advance(&env.config.member, outcome)? {
            Progress::Next(operation) => {
                self.task = Task::Loading(loader);
                self.lane.start(env, operation);
                Ok(None)
            }
            Progress::Done(loaded) => {
                let Loaded {
                    head,
                    layout,
                    epoch,
                    durable,
                } = *loaded;
                (self.head, self.layout) = (head, layout);
                self.sweep.list_due = true;
                self.sweep.advance(env);
                Ok(Some(Event::Loaded(durable.map(Box::new), epoch)))
            }
        }
    }

    fn continue_write(&mut self, env: &mut Env, mut write: Box<Write>) {
        let operation = match write.chunks.pop_front() {
            Some((name, content)) => StorageCall::CreateChunk(name, content),
            None => {
                let expected = self.head.as_ref().map(|head| head.version.clone());
                StorageCall::SwapHead(expected, write.head.clone())
            }
        };
        self.task = Task::Writing(write);
        self.lane.start(env, operation);
    }

    /// Finds out who won a swap that we seem to have lost.
    fn read_back(
        &mut self,
        env: &mut Env,
        write: Box<Write>,
        found: Option<StoredHead>,
    ) -> Result<Option<Event>, Error> {
        if let Some(found) = &found {
            // We did: an attempt that had timed out.
            if found.bytes == write.head && self.is_same_object(found) {
                return Ok(Some(self.saved(env, *write, found.version.clone())));
            }
            // Our predecessor's last write did, so what we loaded is out of date.
            if let (0, Some(loaded)) = (self.sequence, &self.head)
                && owner_of(found) == owner_of(loaded)
            {
                return self.load(env, Box::default(), Completion::Head(Some(found.clone())));
            }
        }
        // Or somebody only touched the object's metadata.
        self.expect_unchanged(found)?;
        self.continue_write(env, write);
        Ok(None)
    }

    fn expect_unchanged(&mut self, found: Option<StoredHead>) -> Result<(), Error> {
        let expected = self.head.as_ref().map(|head| &head.bytes);
        match &found {
            None if expected.is_none() => {}
            Some(found) if Some(&found.bytes) == expected && self.is_same_object(found) => {}
            Some(found) if owner_of(found).is_some_and(|owner| owner != self.owner) => {
                return Err(Error::Superseded);
            }
            _ => return Err(Error::HeadReplaced),
        }
        self.head = found;
        Ok(())
    }

    fn is_same_object(&self, found: &StoredHead) -> bool {
        let known = self.head.as_ref();
        known.is_none_or(|known| known.version.uid == found.version.uid)
    }

    fn saved(&mut self, env: &mut Env, write: Write, version: HeadVersion) -> Event {
        self.sequence += 1;
        self.layout = write.layout;
        self.head = Some(StoredHead {
            version,
            bytes: write.head,
        });
        let is_garbage = |name: &String| !self.layout.names(name);
        let garbage = write.older_chunks.into_iter().filter(is_garbage);
        self.sweep.garbage.extend(garbage);
        self.sweep.advance(env);
        Event::Saved(write.ticket)
    }
}

impl Sweep {
    fn advance(&mut self, env: &mut Env) {
        if !self.lane.is_idle() {
            return;
        }
        if let Some(name) = self.garbage.pop_first() {
            self.lane.start(env, StorageCall::DeleteChunk(name));
        } else if mem::take(&mut self.list_due) {
            self.lane.start(env, StorageCall::ListChunks);
        }
    }
}

fn owner_of(head: &StoredHead) -> Option<OwnerToken> {
    OwnerToken::new(format::decode_head(&head.bytes).ok()?.owner)
}

/// Whether `owner` wrote this head, and into this very object rather than one it was copied from.
pub fn is_owned_by(head: &StoredHead, owner: OwnerToken) -> bool {
    format::decode_head(&head.bytes).is_ok_and(|decoded| {
        decoded.owner == owner.get() && (decoded.uid.is_empty() || decoded.uid == head.version.uid)
    })
}
