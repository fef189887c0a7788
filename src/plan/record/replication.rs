//! Who is the primary, and whose word it takes to replace it, for an engine that has no quorum of its own.
//!
//! This is beside the step, so a failover waits for no rollout. It is in the fleet, and no broker hears
//! of a change before its member's shared Secret has it. So a new group adopts all that any broker has obeyed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Action, Digest, Numbering, Settings, StepOrder};
use crate::names::Revision;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Replication {
    /// Numbers the brokers' orders. It is the revision at which one of them last changed.
    pub serial: Revision,
    /// Each transition raises it, and the primary that it leads to writes on the timeline of this number.
    pub timeline: u32,
    /// During a transition, the one that is being replaced.
    pub primary: Option<Primary>,
    pub transition: Option<Transition>,
    /// Each that the primary may be waiting for. It is to apply the last.
    pub sets: Vec<SyncSet>,
    /// It covers every commit that was acknowledged under a set which is no longer in `sets`.
    pub floor: Position,
    /// The spec's, once brokers in that many members have joined.
    pub minimum_members: u32,
    /// Every broker for which the others keep their logs.
    pub brokers: BTreeSet<String>,
    /// The standbys that other members' clients may read from.
    pub readable: BTreeSet<String>,
    /// Those that the engine has accepted.
    pub settings: Settings,
    /// The step that has been prepared for.
    pub cleared: Option<Revision>,
    pub damping: Damping,
    /// The restore from which the brokers have their data.
    #[serde(default)]
    pub origin: Revision,
    /// That restore, or the last recovery since. No WAL that was safe has been given up after it.
    #[serde(default)]
    pub unbranched_since: Revision,
    /// While a server is followed: the shared client is to be made afterwards.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_shared_client: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Primary {
    pub broker: String,
    /// Names one copy of the data. Whatever can shorten a broker's log gives it another.
    pub incarnation: String,
    /// The engine's own id for the data.
    pub system: String,
    /// Where its timeline branches off.
    pub fork: Position,
}

/// While there is one, every broker is fenced: it stops writing and acknowledging, and says how far its log goes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum Transition {
    Founding {
        founder: Option<String>,
    },
    /// Every broker is a standby of `spec.source.server`, and none is fenced.
    Following(Promotion),
    Failover,
    /// The primary shuts down in good order, and the standbys take its last record first.
    Switchover {
        to: String,
    },
    /// A person has accepted that commits may be lost.
    Recovery {
        to: Option<String>,
    },
}

/// How the command `promote` stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Promotion {
    Unasked,
    Asked {
        id: Revision,
        is_forced: bool,
    },
    /// Why it could not be proved that all commits have arrived.
    Refused(String),
}

/// A commit waits for `needed` of the `standbys`. With none needed the primary writes alone, and with
/// too few listed it acknowledges nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncSet {
    /// Each broker's incarnation.
    pub standbys: BTreeMap<String, String>,
    pub needed: usize,
}

/// The end of the last whole record in a log. A later timeline is ahead, whatever the offsets.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(deny_unknown_fields)]
pub struct Position {
    pub timeline: u32,
    pub offset: u64,
}

/// Spaces out the failovers from a primary that still runs. By the leader's clock, so no safety rule rests on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Damping {
    /// The primary has yet to make its first commit.
    #[serde(default)]
    pub is_promoting: bool,
    /// Those that have followed each other closely.
    pub failovers: u32,
    #[schemars(with = "Option<String>")]
    pub last: Option<Timestamp>,
    /// When the next begins, if the standbys have not found the primary again.
    #[schemars(with = "Option<String>")]
    pub due: Option<Timestamp>,
}

impl Replication {
    /// Names its backups. The engine's own id will not do, since a restore keeps that.
    pub fn history_id(&self, system: &str) -> String {
        Digest::of(&(system, self.unbranched_since)).to_string()
    }

    pub fn following(&self) -> Option<&Promotion> {
        match &self.transition {
            Some(Transition::Following(promotion)) => Some(promotion),
            _ => None,
        }
    }
    /// Also while it is being replaced.
    pub fn is_primary(&self, broker: &str) -> bool {
        self.primary.as_ref().is_some_and(|it| it.broker == broker)
    }

    pub fn lists(&self, broker: &str) -> bool {
        self.sets
            .iter()
            .any(|set| set.standbys.contains_key(broker))
    }

    /// Whether the member is not to be given this step. A standby leaves the sync set before it is
    /// stopped, and a switchover is done by orders alone.
    pub fn withholds(&self, step: &StepOrder) -> bool {
        match step.action {
            Action::Lead { .. } => true,
            Action::Restart { broken: false, .. } | Action::Remove { .. } => {
                self.cleared != Some(step.id)
            }
            _ => false,
        }
    }
}

impl SyncSet {
    pub fn blocking() -> Self {
        Self {
            standbys: BTreeMap::new(),
            needed: 1,
        }
    }

    /// Whether so many of its standbys include one that has any given commit. Without those, the rest
    /// are also too few to acknowledge another.
    pub fn is_covered_by(&self, standbys: usize) -> bool {
        standbys + self.needed > self.standbys.len()
    }

    pub fn can_acknowledge(&self) -> bool {
        self.standbys.len() >= self.needed
    }
}

impl Position {
    /// Whether that alone shows that a log which ends here is a part of one which ends at `other`.
    pub fn leads_to(self, other: Self) -> bool {
        self.timeline == other.timeline && self.offset <= other.offset
    }
}

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { timeline, offset } = self;
        write!(
            f,
            "{} on timeline {timeline}",
            Numbering::Lsn.bare(offset.cast_signed())
        )
    }
}
