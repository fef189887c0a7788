//! What the log is for: a state that every member builds from the same commands.

use std::error::Error;

use crate::names::Revision;

/// Encodes a captured state. It runs on a thread of its own, so it may take its time.
pub type SnapshotEncoder = Box<dyn FnOnce() -> Vec<u8> + Send>;

/// Why a command or a snapshot cannot be read.
pub type Unreadable = Box<dyn Error + Send + Sync>;

pub trait StateMachine: Send + 'static {
    /// Applies a committed command. It must be deterministic, so it fails only on a command that
    /// it cannot read. That changes nothing, and ends the replica.
    fn apply(&mut self, revision: Revision, command: &[u8]) -> Result<(), Unreadable>;

    /// Captures the state as it is now. Heartbeats wait for this call, but not for the encoder.
    fn snapshot(&self) -> SnapshotEncoder;

    /// Replaces the state; an empty slice is the empty state. An error must change nothing.
    fn restore(&mut self, snapshot: &[u8]) -> Result<(), Unreadable>;
}
