//! An engine as the planner sees it. Nothing here is particular to one engine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::replica::Replica;
use crate::names::BrokerId;

/// What one broker says of itself, just now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerView {
    pub id: BrokerId,
    /// Empty while it has no data.
    pub cluster_id: String,
    pub version: String,
    pub leader: Option<BrokerId>,
    pub is_learner: bool,
    /// It has a leader and is caught up. For a voter that proves a quorum. Alarms do not count
    /// against it, since the remedy for one may be a restart.
    pub healthy: bool,
    /// It carries its share of the work: it is neither drained nor still taking that work back.
    pub settled: bool,
    /// It runs with settings that only a restart will bring up to date.
    pub needs_restart: bool,
    /// The engine as a whole has data with fewer replicas in sync than it should have.
    pub under_replicated: bool,
    /// What the engine has raised, in its own words.
    pub alarms: Vec<String>,
    /// Its peers reach it, and it cannot reach them. Two such brokers could not reach each other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cannot_dial: bool,
    /// For half a minute it has applied writes, and has finished no read that needs a quorum.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cannot_read: bool,
    /// The engine has a default that loses data, and that ours should replace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unsafe_defaults: bool,
    /// One of the engine's partitions that would not survive the loss of some member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fragile_partition: Option<String>,
    /// Of an engine that keeps its data in one file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<Database>,
    /// Of an engine with a primary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<Box<Replica>>,
}

impl BrokerView {
    pub fn leads(&self) -> bool {
        self.leader.as_ref() == Some(&self.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    pub bytes: u64,
    /// What defragmenting would leave.
    pub in_use: u64,
    /// The engine refuses writes, since this or another broker's has reached its quota.
    pub is_full: bool,
}

impl Database {
    /// Exact sizes would make every report news, and every write to the engine a write of status.
    pub fn rounded(bytes: u64, in_use: u64, is_full: bool) -> Self {
        let grain = 1 << bytes.max(1).ilog2().saturating_sub(6).max(20);
        let round = |bytes: u64| bytes.div_ceil(grain).saturating_mul(grain);
        Self {
            bytes: round(bytes),
            in_use: round(in_use),
            is_full,
        }
    }

    pub fn free(self) -> u64 {
        self.bytes.saturating_sub(self.in_use)
    }
}

/// One identity in the engine's own membership.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub id: BrokerId,
    /// The broker at its address; `None` if that address is not one that we give out.
    pub broker: Option<String>,
    /// False from when it was added until it has first run.
    pub started: bool,
    /// It was drained for a restart, and has not been given its work back.
    pub drained: bool,
    /// Its removal has begun, in an engine where that takes time.
    pub leaving: bool,
}

/// Why a broker that is not running last ended, where that says something of its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Exit {
    /// Its data directory is empty, and it had no permit.
    NoData,
    /// It had a permit, and found that its identity has held data that is gone.
    IdentitySpent,
}
