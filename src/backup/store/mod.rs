//! Backups in an object store: how they are laid out, what they can bring back, and when they go.
//!
//! The store is its own catalogue, so it outlives every cluster and all raft state. No backup is
//! ever written twice, so two agents at once spoil nothing. `docs/backup-format.md` has the layout.

mod bucket;
mod catalogue;
mod chain;
mod encryption;
mod error;
mod history;
mod http;
mod keys;
mod layout;
mod retention;
mod search;
mod segment;
#[cfg(test)]
mod tests;
mod trust;
mod upload;
mod watched;

pub use bucket::Bucket;
pub use catalogue::Catalogue;
pub use chain::Chain;
pub use encryption::{KEY_FILE, Keyring};
pub use error::{Damage, Fault, Locked, StoreError};
pub use history::{History, Window};
pub use keys::Keys;
pub use layout::{Contents, Coverage, Folder, Snapshot, Span, Verification, unique_name};
pub use retention::prune;
pub use search::{choose_lineage, find};
pub use segment::{Changes, Commits, Packed};
pub use upload::{Upload, compressor};
pub use watched::Unwatched;
