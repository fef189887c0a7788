//! The operator's real state machine, wrapped so that the simulation sees what it is given.

use std::error::Error;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;

use crate::consensus::{SnapshotEncoder, StateMachine, Unreadable};
use crate::names::{ClusterKey, Revision};
use crate::plan::{self, Machine, Record, Records};

/// Two machines with equal marks have applied the same commands in the same order, and hold
/// records of the same revisions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub revision: Revision,
    pub digest: u32,
}

pub struct Probe {
    machine: Machine,
    records: Records,
    /// A checksum of every command so far, which travels in front of a snapshot.
    commands: u32,
    passed: Arc<Mutex<Vec<Passed>>>,
}

enum Passed {
    Applied(Mark),
    Restored(Mark),
}

/// The simulation's end of a [`Probe`].
pub struct Window {
    records: Records,
    passed: Arc<Mutex<Vec<Passed>>>,
    pub mark: Mark,
}

impl Probe {
    pub fn new() -> (Self, Window) {
        let (machine, records) = Machine::new();
        let window = Window {
            records: records.clone(),
            passed: Arc::default(),
            mark: Mark::default(),
        };
        let probe = Self {
            machine,
            records,
            commands: 0,
            passed: window.passed.clone(),
        };
        (probe, window)
    }

    fn mark(&self) -> Mark {
        let state = self.records.state();
        let mut digest = crc32fast::Hasher::new_with_initial(self.commands);
        for stored in state.records.values() {
            digest.update(&stored.revision.index.to_be_bytes());
        }
        Mark {
            revision: state.revision,
            digest: digest.finalize(),
        }
    }
}

impl Window {
    /// The marks that the machine has passed since the last call.
    pub fn take_marks(&mut self) -> Vec<Mark> {
        let passed = std::mem::take(&mut *self.passed.lock());
        let marks = passed.into_iter().map(|passed| {
            if let Passed::Applied(mark) = passed {
                assert!(mark.revision > self.mark.revision, "a revision went back");
            }
            let (Passed::Applied(mark) | Passed::Restored(mark)) = passed;
            self.mark = mark;
            mark
        });
        marks.collect()
    }

    /// Rewrites one of a few records as this replica sees it now. The new record remembers, as
    /// its barrier, the revision that it was made from.
    pub fn command(&self, choice: u32) -> Bytes {
        let key = ClusterKey::new("data", ["orders", "users"][choice as usize % 2]);
        let read = self.records.get(&key).map(|stored| stored.revision);
        let mut record = Record::default();
        record.apply(vec![plan::record::Change::Barrier(
            read.unwrap_or_default(),
        )]);
        plan::command(&key, read, Some(&record))
    }
}

impl StateMachine for Probe {
    fn apply(&mut self, revision: Revision, command: &[u8]) -> Result<(), Unreadable> {
        let before = self.records.state();
        self.machine.apply(revision, command)?;
        let after = self.records.state();
        if let Some((key, stored)) = after.records.iter().find(|it| it.1.revision == revision) {
            let replaced = before.records.get(key).map(|stored| stored.revision);
            assert_eq!(
                stored.record().unwrap().journal.barrier(),
                replaced.unwrap_or_default(),
                "a decision made from an older record undid a newer one"
            );
        }
        let mut commands = crc32fast::Hasher::new_with_initial(self.commands);
        commands.update(command);
        self.commands = commands.finalize();
        self.passed.lock().push(Passed::Applied(self.mark()));
        Ok(())
    }

    fn snapshot(&self) -> SnapshotEncoder {
        let (commands, encode) = (self.commands, self.machine.snapshot());
        Box::new(move || [&commands.to_be_bytes(), &*encode()].concat())
    }

    fn restore(&mut self, mut snapshot: &[u8]) -> Result<(), Box<dyn Error + Send + Sync>> {
        let commands = match snapshot {
            [] => 0,
            _ => snapshot.try_get_u32()?,
        };
        self.machine.restore(snapshot)?;
        self.commands = commands;
        self.passed.lock().push(Passed::Restored(self.mark()));
        Ok(())
    }
}
