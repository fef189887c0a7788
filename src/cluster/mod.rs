//! The member's own API server: the only one that a replica ever talks to.

mod applied;
mod cache;
mod cascade;
pub mod client;
mod covers;
pub mod dry_run;
pub mod fence;
pub mod json;
mod kind;
mod label;
mod lease;
mod object;
mod packed;
mod rewrites;
mod scope;
mod storage;
mod troubles;
pub mod watch;

pub use applied::spec_as_applied;
pub use cache::Cache;
pub use covers::covers;
pub use fence::Fence;
pub use json::items;
pub use kind::Kind;
pub use label::ActiveLabel;
pub use lease::{ApiHealth, Attempt, Lease, NAME as LEASE_NAME};
pub use object::Object;
pub use packed::{Packed, Packer};
pub use scope::Scope;
pub use storage::{Ownership, OwnershipError, SecretStorage};
pub use troubles::Troubles;
