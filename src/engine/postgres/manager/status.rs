//! What a manager last found, for those who ask it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::postgres::protocol::Reach;
use crate::plan::Replica;

/// How long a broker stays in its Service with no primary. A failover ends well within this, and so need not wait for a kubelet.
const TIME_TO_STAY_READY: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Status {
    pub report: Report,
    /// Counts the changes of `report`.
    pub changes: u64,
    /// When it last could commit, or was caught up with the primary.
    pub worked_at: Option<Instant>,
    /// The mark of each role of ours that can sign in.
    pub logins: Option<BTreeMap<String, String>>,
    pub gauges: Gauges,
    /// With the id of the history that it is in.
    pub reach: Option<(String, Reach)>,
    /// Set when the server had no connection left for a step. The manager's standing session then frees some.
    pub needs_room: Arc<AtomicBool>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Report {
    pub replica: Replica,
    pub system: String,
    pub is_healthy: bool,
    pub needs_restart: bool,
}

#[derive(Clone, Default)]
pub struct Gauges {
    pub is_blocked: bool,
    /// Of each standby of a primary.
    pub lag_bytes: BTreeMap<String, u64>,
    pub oldest_transaction_age: Option<f64>,
    pub connections: Option<f64>,
    pub max_connections: Option<f64>,
}

impl Status {
    pub fn is_ready(&self) -> bool {
        self.worked_at
            .is_some_and(|at| at.elapsed() < TIME_TO_STAY_READY)
    }
}
