//! All that is wanted, in order, and the one slot in which it is done.

mod blocker;
mod cause;
mod priority;
pub mod slot;
mod want;

pub use blocker::{Blocker, Permission, Shortfall, unless};
pub use cause::Cause;
pub use want::{StepKind, Want, by_id};
