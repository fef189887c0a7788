//! A snapshot in the making, which leaves the core to be encoded on another thread.

use std::sync::Arc;

use super::log::{Snapshot, SnapshotHeader};
use super::{GroupId, NodeId, SnapshotEncoder};

/// The state at one index, yet to be encoded.
pub struct Capture {
    pub node: (GroupId, NodeId),
    pub header: SnapshotHeader,
    pub encoder: SnapshotEncoder,
}

#[derive(Debug)]
pub struct Captured {
    pub node: (GroupId, NodeId),
    pub snapshot: Arc<Snapshot>,
}

impl Capture {
    pub fn encode(self) -> Captured {
        Captured {
            node: self.node,
            snapshot: Arc::new(Snapshot::new(self.header, &(self.encoder)())),
        }
    }
}
