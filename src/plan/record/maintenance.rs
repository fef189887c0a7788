//! What the planner remembers of an engine's maintenance. Losing it only repeats some work.
//!
//! Its times are by the leader's clock. They space the work out, and no safety rule rests on them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[serde(rename = "Upkeep")]
pub struct MaintenanceState {
    /// When a step to defragment each broker last ended.
    #[schemars(with = "BTreeMap<String, String>")]
    pub defragmented: BTreeMap<String, Timestamp>,
    /// The last attempt to make room, while the database is full.
    #[serde(rename = "relief")]
    pub reclaim: Option<Box<Reclaim>>,
    pub succession: Option<Box<Succession>>,
    /// The handovers to a preferred leader that have not lasted.
    pub handovers: u32,
    #[schemars(with = "Option<String>")]
    pub last_handover: Option<Timestamp>,
    /// The brokers that cannot join for want of room, each with the bytes that its volume has free.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub full_volumes: BTreeMap<String, u64>,
}

impl MaintenanceState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn note_handover(&mut self, time: Timestamp) {
        self.succession = None;
        self.handovers = self.handovers.saturating_add(1);
        self.last_handover = Some(time);
    }

    pub fn forget_handovers(&mut self) {
        self.handovers = 0;
        self.last_handover = None;
    }

    /// The next moment at which something may be due, though no report has changed.
    pub fn next_time(&self, now: Timestamp) -> Option<Timestamp> {
        let reclaim = self.reclaim.as_ref().and_then(|it| it.rests_until);
        let times = [reclaim, self.succession.as_ref().map(|it| it.due)];
        times.into_iter().flatten().filter(|it| *it > now).min()
    }
}

/// One round of compacting, and then defragmenting every broker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[serde(rename = "Relief")]
pub struct Reclaim {
    /// The history from before this revision of the engine's is past the user's retention.
    pub expired: Option<i64>,
    pub is_compacted: bool,
    /// The brokers that have yet to be defragmented.
    pub pending: BTreeSet<String>,
    #[schemars(with = "String")]
    pub began: Timestamp,
    /// Set when it has ended. No other begins before then.
    #[schemars(with = "Option<String>")]
    pub rests_until: Option<Timestamp>,
}

/// A broker that would be a better leader, and when it will have been healthy for long enough.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Succession {
    pub broker: String,
    #[schemars(with = "String")]
    pub due: Timestamp,
    /// By a person, and not by `spec.preferredLeaders`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_asked: bool,
}
