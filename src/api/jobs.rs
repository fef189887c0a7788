//! Short work that an agent does for a command or for the planner, and what it answers.
//!
//! An answer leaves its pod as a termination message, which has room for 4,096 bytes.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::backup::Backup;
use super::orders::{ArchiveOrder, Point};
use super::raw_spec::Digest;
use crate::names::Revision;

/// One pod's part of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobOrder {
    /// No two jobs have the same id.
    pub id: Revision,
    pub task: Task,
}

impl JobOrder {
    /// Names it, as it is given to the agent beside that broker.
    pub fn digest_for(&self, broker: &str) -> Digest {
        Digest::of(&(broker, self))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum Task {
    /// Deletes these data directories from a broker's volume, and lists those that are left.
    Volume { delete: BTreeSet<Revision> },
    /// `engine` says which engine is meant, and where its backups are.
    Prefix {
        order: Box<PrefixOrder>,
        engine: Box<ArchiveOrder>,
    },
    /// Lists the lineages of this StretchCluster's name in the store of `backup`.
    Lineages {
        backup: Box<Backup>,
        ignored: BTreeSet<String>,
    },
    /// Has the engine in an image say its version.
    #[serde(rename_all = "camelCase")]
    Version {
        image: String,
        pull_secrets: BTreeSet<String>,
        command: Vec<String>,
    },
}

impl Task {
    pub fn only_looks(&self) -> bool {
        match self {
            Self::Volume { delete } => delete.is_empty(),
            Self::Prefix { order, .. } => order.previewed.is_none(),
            Self::Lineages { .. } | Self::Version { .. } => true,
        }
    }
}

/// Makes the live engine's keys under some prefixes what they were at a point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrefixOrder {
    pub point: Point,
    pub prefixes: BTreeSet<String>,
    /// Also delete the keys that were made since.
    pub prune: bool,
    /// The engine's revision that a person was shown. Without one, this only counts.
    pub previewed: Option<i64>,
}

impl PrefixOrder {
    pub const MOST_PREFIXES: usize = 32;
    pub const LONGEST_PREFIX: usize = 512;

    pub fn check_prefixes(prefixes: &BTreeSet<String>) -> Result<(), String> {
        if prefixes.is_empty() || prefixes.contains("") {
            return Err("a prefix is empty; to restore every key, leave --prefix out".to_owned());
        }
        let is_too_long = |prefix: &String| prefix.len() > Self::LONGEST_PREFIX;
        if prefixes.len() > Self::MOST_PREFIXES || prefixes.iter().any(is_too_long) {
            return Err(format!(
                "give at most {} prefixes, of at most {} bytes each",
                Self::MOST_PREFIXES,
                Self::LONGEST_PREFIX
            ));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum JobResult {
    Volume(Volume),
    Prefix(PrefixResult),
    /// The newest few, the newest first.
    Lineages(Vec<Lineage>),
    Version(String),
}

/// All the backups of one engine, through its restores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lineage {
    pub id: String,
    /// The last moment that it can bring back.
    #[schemars(with = "String")]
    pub until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Volume {
    /// In bytes.
    pub free: u64,
    /// The newest first.
    pub directories: Vec<Directory>,
    /// Counts the older ones, for which the answer has no room.
    pub omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Directory {
    pub incarnation: Revision,
    pub bytes: u64,
    /// The engine's. `None` if it has no database that can be read.
    pub revision: Option<i64>,
    /// Of an engine with a primary. A later timeline is ahead, whatever the revisions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<u32>,
    /// An engine has it open.
    pub is_running: bool,
}

/// Counts of keys. In a preview, they say what would be done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PrefixResult {
    /// The engine's revision before anything was written.
    pub before: i64,
    pub created: u64,
    pub changed: u64,
    pub deleted: u64,
    /// Those that were made since the point, and stay.
    pub newer: u64,
    /// Those that changed after the preview, and the names of the first few.
    pub skipped: u64,
    pub skipped_keys: Vec<String>,
    /// Counts of the leases that written keys have: those that still run, and those that had ended.
    pub live_leases: u64,
    pub ended_leases: u64,
    pub notes: Vec<String>,
}
