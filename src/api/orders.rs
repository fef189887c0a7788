//! What an agent is told to do, and what it answers. A NodePool carries the orders to their member.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backup::{Backup, Goal};
use super::clients::Accounts;
use super::numbering::Numbering;
use super::store::Store;
use crate::names::Revision;

/// Keep a store up to date with an engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ArchiveOrder {
    pub backup: Backup,
    pub timeline: Timeline,
}

/// One unbranched history of an engine: from a founding, a restore or a recovery until the next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timeline {
    /// The engine's cluster id, if a restore changes that.
    pub id: String,
    /// The id of the timeline that began when the StretchCluster was founded.
    pub lineage: String,
    /// Counts the restores since then.
    pub generation: u32,
    /// The backup that it began from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Point>,
}

/// One state of an engine that a store can bring back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Point {
    pub lineage: String,
    pub timeline: String,
    /// The snapshot to start from.
    pub snapshot: String,
    pub revision: i64,
    #[serde(default, skip_serializing_if = "Numbering::is_revision")]
    pub numbering: Numbering,
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.numbering.one(self.revision))
    }
}

/// Make the data directory from which one broker starts a new engine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SeedOrder {
    pub broker: String,
    /// Names the directory.
    pub incarnation: Revision,
    /// The new cluster id follows from it.
    pub token: String,
    #[serde(rename = "stock")]
    pub source: RestoreSource,
    /// Only find out whether it could be done.
    pub check_only: bool,
    /// The engine is known to have been at this revision, so the new one must begin above it.
    pub floor: i64,
    /// The bytes of the smallest volume that is to hold a copy.
    pub smallest_volume: u64,
    /// The store must first hold the present state of this engine, so that the restore can be undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub present: Option<ArchiveOrder>,
    /// These take the place of the accounts in the data, which are those of its day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accounts: Option<Accounts>,
}

/// Where a seed's data comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[serde(rename = "Stock")]
pub enum RestoreSource {
    /// A point that was found already, for a restore in place.
    Point { store: Store, point: Point },
    /// `spec.source.backup`.
    Backup {
        store: Store,
        goal: Goal,
        #[serde(skip_serializing_if = "Option::is_none")]
        lineage: Option<String>,
        /// Those that are not to be chosen.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        ignored: BTreeSet<String>,
    },
    /// `spec.source.snapshot`.
    File { store: Store },
    /// The seed's own directory of that incarnation, once its broker has stopped.
    Volume { incarnation: Revision },
    /// A directory on the seed's volume that a person was shown, and that had at least `revision`.
    #[serde(rename_all = "camelCase")]
    Directory {
        incarnation: Revision,
        revision: i64,
        is_running: bool,
    },
}

impl RestoreSource {
    pub fn store(&self) -> Option<&Store> {
        match self {
            Self::Point { store, .. } | Self::Backup { store, .. } | Self::File { store } => {
                Some(store)
            }
            Self::Volume { .. } | Self::Directory { .. } => None,
        }
    }

    /// Whether it can be copied only once the brokers have stopped.
    pub fn is_in_use(&self) -> bool {
        matches!(
            self,
            Self::Volume { .. }
                | Self::Directory {
                    is_running: true,
                    ..
                }
        )
    }
}

impl fmt::Display for RestoreSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Point { store, point } => write!(f, "{point} in {}", store.url),
            Self::Backup { store, goal, .. } => write!(f, "{goal} in {}", store.url),
            Self::File { store } => write!(f, "the snapshot {}", store.url),
            Self::Volume { .. } => f.write_str("its own volume"),
            Self::Directory { incarnation, .. } => {
                write!(f, "the directory {}", incarnation.directory())
            }
        }
    }
}

/// What a seed's directory holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Seeded {
    /// The data is as it was at this revision.
    pub revision: i64,
    /// The revision that the new engine starts at.
    pub first_revision: i64,
    /// Of data that came from a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Point>,
    /// What a person should know of how it was made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Of data that came from a source's backup: the last moment of that lineage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub lineage_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<SeededLog>,
}

/// What the group must know of a seed's log in order to make it a primary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SeededLog {
    /// The engine's own id for the data.
    pub system: String,
    pub timeline: u32,
}
