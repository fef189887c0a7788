//! The replicated state of one StretchCluster. Nothing in it changes at rest.
//!
//! This is a stored format. Its types refuse unknown fields, so that a replica which would drop
//! one leaves the record alone instead.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fleet, Secrets};
use crate::api::{
    Action, ConditionType, DeletionPolicy, Digest, RawSpec, Spec, Status, StepOrder, Verdict,
};
use crate::consensus::MAX_COMMAND_BYTES;
use crate::names::{MemberName, Revision};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Record {
    /// The spec in force.
    #[schemars(with = "Option<Spec>")]
    pub spec: Option<RawSpec>,
    /// What each member's copy last said.
    pub copies: BTreeMap<MemberName, CopyState>,
    /// The members that were last seen to hold something of an earlier engine of this name, until
    /// one is founded or adopted. Left out when empty, so that earlier versions read the record.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub holders: BTreeSet<MemberName>,
    /// Absent until the engine is founded or adopted.
    pub engine: Option<Engine>,
    /// What each broker's pod was last seen to be.
    pub sightings: BTreeMap<String, Sighting>,
    pub step: Option<Step>,
    pub last_step: Option<EndedStep>,
    /// A report is *fresh* if its member had acted on a later revision than this. It is raised by
    /// every decision that older reports could not reflect, and only fresh ones lead to the next.
    pub barrier: Revision,
    /// Every member with a broker has acted on the spec in force, and looked since the last step.
    pub delivered: bool,
    /// Work has stood still past its deadline. Kept here so that a new leader need not wait again.
    pub overdue: bool,
    pub teardown: Option<Teardown>,
    pub summary: Summary,
}

impl Record {
    /// A little less than one command may hold.
    pub const MAX_BYTES: usize = MAX_COMMAND_BYTES - (16 << 10);

    /// Whether a member may let its deleted copy go.
    pub fn releases(&self, member: &MemberName) -> bool {
        match &self.teardown {
            Some(teardown) => teardown.pending.is_empty(),
            None => self
                .copies
                .get(member)
                .is_some_and(|copy| copy.origin == Origin::Released),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Engine {
    pub secrets: Secrets,
    pub fleet: Fleet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CopyState {
    pub origin: Origin,
    pub digest: Digest,
    /// It has changed since the spec in force was accepted.
    pub edited: bool,
    /// It has at some time equalled the spec in force, so its author knew that spec.
    pub informed: bool,
    /// Where it differs from the spec in force.
    pub drift: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Origin {
    Mirror,
    Authored,
    /// Authored, and seen with a deletion timestamp after this revision. Our finalizer holds it.
    Deleted(Revision),
    /// Deleted, and free to go, since another member has confirmed that its own copy stays.
    Released,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Sighting {
    pub pod: String,
    /// That pod has been seen healthy, and running ever since.
    #[serde(default)]
    pub has_worked: bool,
    pub address: Option<IpAddr>,
    pub template: Option<Digest>,
    pub version: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Step {
    /// The pool that does it.
    pub pool: String,
    pub order: StepOrder,
}

impl Step {
    pub fn action(&self) -> &Action {
        &self.order.action
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EndedStep {
    pub id: Revision,
    pub summary: String,
    /// False if it was called off.
    pub done: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Teardown {
    pub policy: DeletionPolicy,
    /// The members that have not yet confirmed that they are clear.
    pub pending: BTreeSet<MemberName>,
}

/// What the leader makes of it all. Every member publishes this, as status and as gauges.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Summary {
    /// Without what belongs to one copy: its generation, and conditions with their times.
    pub status: Status,
    pub verdicts: BTreeMap<ConditionType, Verdict>,
    pub replication_healthy: bool,
    /// The brokers that can answer a client, which they do under an alarm too.
    pub answering: BTreeSet<String>,
    /// A node drain may take one broker: all are healthy, and we are taking none ourselves.
    pub evictable: bool,
}

impl Summary {
    pub fn holds(&self, condition: ConditionType) -> bool {
        self.verdicts.get(&condition).is_some_and(Verdict::is_true)
    }
}
