//! Backups in an object store: how they are laid out, what they can bring back, and when they go.
//!
//! The store is its own catalogue, so it outlives every cluster and all raft state. No object is
//! ever written twice, so two agents at once spoil nothing. `docs/backup-format.md` has the layout.

mod bucket;
mod catalogue;
mod keys;
mod layout;
mod retention;
mod search;
mod segment;
#[cfg(test)]
mod tests;

pub use bucket::Bucket;
pub use catalogue::{Catalogue, History, Window};
pub use keys::Keys;
pub use layout::{Folder, Proof, Snapshot, Span, Trial, unique_name};
pub use retention::prune;
pub use search::{choose_lineage, find};
pub use segment::{Change, Edit, Segment, read_changes};
