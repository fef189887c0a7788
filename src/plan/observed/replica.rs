//! What a broker says of its part in an engine with a primary.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::Digest;
use crate::names::Revision;
use crate::plan::record::Position;

/// It may be from a broker of the last release, so a field that is new must have a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Replica {
    /// Those of the order that it was carrying out when it came to this `state`.
    pub timeline: u32,
    pub serial: Revision,
    /// `None` while it has no whole copy of the data.
    pub incarnation: Option<String>,
    pub state: ReplicaState,
    /// Of the settings that it has loaded.
    pub settings: Option<Digest>,
    /// The logical slots that are meant to outlast a failover, and that it could serve as the primary.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub slots: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceView>,
    /// Why it is not healthy, as in "is being rewound".
    pub trouble: Option<String>,
    /// What only a person can mend, and how.
    pub fault: Option<String>,
}

impl Replica {
    pub fn has_data(&self) -> bool {
        self.incarnation.is_some()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplicaState {
    /// It has no data that it could start on, or its server will not start.
    Unable,
    /// It is on its way to what its order says.
    #[default]
    Working,
    /// It is a standby with no primary, and has replayed all that it holds.
    Fenced(Position),
    Streaming,
    /// It is to follow the primary, and cannot reach it.
    Orphaned,
    Primary(Box<Streams>),
}

/// What a standby of `spec.source.server` knows of that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SourceView {
    /// The highest of which it has WAL.
    pub timeline: u32,
    /// As in status. `None` while it does not stream.
    pub lag_bytes: Option<u64>,
    /// Its answer to the `promote` with that id.
    pub end: Option<(Revision, SourceEnd)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SourceEnd {
    /// The server commits no more, and this standby has replayed up to here, which covers all that it did.
    At(Position),
    Unproved(String),
}

/// What a primary knows of its standbys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Streams {
    /// Set once only the sync set of its order can acknowledge a commit. Enough of that set have its log up to
    /// here, which covers all that any earlier set acknowledged.
    pub confirmed: Option<Position>,
    pub standbys: BTreeMap<String, Stream>,
    /// The listed standbys that have had time to connect, and are not connected.
    pub missing: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Stream {
    pub incarnation: String,
    /// As in status.
    pub lag_bytes: u64,
}
