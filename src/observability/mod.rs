//! The reconcile-health wrapper, and every metric but raft's.
//!
//! Nothing here does IO. A gauge is read from its owner at scrape time, so it vanishes with that
//! owner and cannot go stale.

mod health;
mod layer;
#[cfg(feature = "operator")]
pub(crate) mod metrics;
mod pass;
mod sampled;
mod series;
#[cfg(feature = "operator")]
pub(crate) mod stretch_clusters;

pub use health::{ControllerHealth, ReconcileHealth};
pub use layer::{ReconcileHealthLayer, ReconcileHealthService};
pub use pass::Pass;
