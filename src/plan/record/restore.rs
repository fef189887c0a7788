//! A restore that is under way, and what an engine remembers of the ones before it.
//!
//! All of this is in the fleet, and so in the shared Secret. A new group can finish a restore that
//! the old one had begun.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Accounts, Point, Reason, RestoreSource, Seeded, Timeline};
use crate::names::{MemberName, Revision};

/// Makes a new engine from one broker, the *seed*, whose data directory an agent has prepared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Restore {
    /// The revision at which it was decided on, and the seed's new incarnation.
    pub id: Revision,
    pub purpose: Purpose,
    #[serde(rename = "stock")]
    pub source: RestoreSource,
    pub seed: String,
    /// The members whose brokers a person has declared to be off for good.
    pub lost: BTreeSet<MemberName>,
    #[serde(rename = "leg")]
    pub stage: RestoreStage,
    /// The brokers that were to be the seed, and that had no room or could not be seen.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub passed_over: BTreeSet<String>,
    /// What a person should know of how the data was made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Those of the moment at which it was asked for, which are put in the data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accounts: Option<Accounts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Purpose {
    /// `spec.source`.
    Founding,
    /// The command `restore`.
    Restoring,
    /// The command `recover`.
    Recovering,
}

/// How far a restore has got. Until `Growing`, the old engine is as it was, and can be gone back to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[serde(rename = "Leg")]
pub enum RestoreStage {
    /// The agent makes the directory, while the old engine serves. A survivor's data cannot be
    /// copied while it runs, so there the agent only checks that it could be.
    Preparing,
    /// The old brokers are being stopped. It holds what the directory has, if that is made.
    Stopping(Option<Seeded>),
    /// The agent makes the directory from the survivor's old one.
    Copying,
    /// The seed starts, clients are let in, and the other brokers join as any new broker does.
    Growing,
}

impl Restore {
    pub fn new(id: Revision, purpose: Purpose, source: RestoreSource, seed: String) -> Self {
        Self {
            id,
            purpose,
            source,
            seed,
            lost: BTreeSet::new(),
            stage: RestoreStage::Preparing,
            passed_over: BTreeSet::new(),
            notes: Vec::new(),
            accounts: None,
        }
    }

    pub fn has_switched(&self) -> bool {
        self.stage == RestoreStage::Growing
    }

    pub fn reason(&self) -> Reason {
        match self.purpose {
            Purpose::Founding | Purpose::Restoring => Reason::Restoring,
            Purpose::Recovering => Reason::Recovering,
        }
    }

    pub fn noun(&self) -> &'static str {
        match self.purpose {
            Purpose::Founding | Purpose::Restoring => "restore",
            Purpose::Recovering => "recovery",
        }
    }

    /// Where the data comes from, for a person.
    pub fn origin(&self) -> String {
        match &self.source {
            RestoreSource::Volume { .. } => format!("the volume of {}", self.seed),
            RestoreSource::Directory { .. } => format!("{} of {}", self.source, self.seed),
            source => source.to_string(),
        }
    }
}

/// How the last restore ended, for the command that waits for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EndedRestore {
    pub id: Revision,
    /// Why it was called off, if it was.
    pub failure: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// What it takes to reverse a restore of some keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PrefixRestore {
    pub prefixes: BTreeSet<String>,
    /// The engine's revision before it wrote anything.
    pub before: i64,
    pub may_have_created: bool,
}

/// Of an engine that began from a seed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ancestry {
    /// The timeline whose place it took. A founding takes the place of none.
    pub replaced: Option<Timeline>,
    pub parent: Option<Point>,
    pub first_revision: i64,
    /// The directory in which each broker of the replaced engine was stopped. The last write that it
    /// acknowledged is in one of them, and may be nowhere else.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub directories: BTreeMap<String, Revision>,
}
