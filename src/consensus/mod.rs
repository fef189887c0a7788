//! One replicated log across the members, which knows nothing of Kubernetes or of gRPC.
//!
//! A term has one leader, and a committed command is never lost while a majority keeps its state.
//! Every decision is made in a core that does no IO; [`Driver`] only carries its work out.

mod capture;
mod config;
mod convert;
mod core;
mod driver;
mod env;
mod error;
mod handle;
mod ids;
mod log;
mod machine;
mod message;
pub mod metrics;
mod node;
mod roster;
mod status;
mod storage;
mod store;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

pub use config::{Config, MAX_COMMAND_BYTES, MAX_MESSAGE_BYTES, MAX_SNAPSHOT_BYTES};
pub use driver::Driver;
pub use error::{Error, ProposeError, RequestError};
pub use handle::{Handle, Inbox};
pub use ids::{Format, GroupId, NodeId, OwnerToken, Term};
pub use machine::{SnapshotEncoder, StateMachine, Unreadable};
pub use metrics::Metrics;
pub use status::{Inspection, LogPosition, NodeStatus, Notice, PeerView, Role};
pub use storage::{HeadVersion, Storage, StorageError, StoredHead, Swap};
pub use transport::{MessageKind, Outgoing, Transport};

pub mod proto {
    include!(concat!(env!("OUT_DIR"), "/stretchplane.consensus.v1.rs"));
}

/// What the simulation needs to stand in for the driver.
#[cfg(test)]
pub mod internals {
    pub use super::config::Sizes;
    pub use super::convert::roster_in;
    pub use super::core::{Core, Input, Request, Start};
    pub use super::env::{CallId, Output, Time};
    pub use super::log::Durable;
    pub use super::message::{Body, Message};
    pub use super::roster::Roster;
    pub use super::storage::{Completion, StorageCall};
    pub use super::store::format;
}
