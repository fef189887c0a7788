//! The replicated state of one StretchCluster. Nothing in it changes at rest.
//!
//! A type here that derives `Serialize` is stored as it stands, and `stored` spells the others.
//! They all refuse unknown fields, so that a replica which would drop one leaves the record alone.

mod change;
mod clients;
mod custody;
mod fleet;
mod group_recovery;
mod job;
pub mod journal;
mod maintenance;
mod overlay;
mod replication;
mod restore;
mod secrets;
mod stored;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::change::{Change, Changes};
pub use self::clients::Clients;
pub use self::custody::Custody;
pub use self::fleet::{Absence, Broker, Fleet, Phase, PoolState, Request, Stage};
pub use self::group_recovery::GroupRecovery;
pub use self::job::{Inquiry, Job, JobState};
use self::journal::Journal;
pub use self::maintenance::{MaintenanceState, Reclaim, Succession};
pub use self::replication::{Position, Primary, Promotion, Replication, SyncSet, Transition};
pub use self::restore::{Ancestry, EndedRestore, PrefixRestore, Purpose, Restore, RestoreStage};
pub use self::secrets::{Authorities, Authority, Holder, Rotation, RotationStage, Secrets};
use crate::api::{
    Action, BackupStatus, ConditionType, DeletionPolicy, Digest, RawSpec, Spec, Status, StepOrder,
    Verdict,
};
use crate::consensus::MAX_COMMAND_BYTES;
use crate::names::{MemberName, Revision};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub life: Life,
    /// While there is one, no spec is accepted and no ordinary step is taken.
    pub operation: Option<Operation>,
    /// What each member's copy last said.
    pub copies: BTreeMap<MemberName, CopyState>,
    /// The members that were last seen, or said, to hold something of an earlier engine of this
    /// name, until one is founded or adopted.
    pub holders: BTreeSet<MemberName>,
    pub last_seen: LastObservations,
    pub step: Option<Step>,
    pub assignment: Option<Box<Assignment>>,
    pub job: Option<Box<Job>>,
    pub inquiry: Option<Box<Inquiry>>,
    pub maintenance: MaintenanceState,
    pub external_addresses: ExternalAddresses,
    pub journal: Journal,
    /// Work has stood still past its deadline. Kept here so that a new leader need not wait again.
    pub overdue: bool,
    /// A node drain may take one broker.
    pub may_evict: bool,
    /// In which member it may. With `None`, as beside an older operator, in each.
    pub allowance: Option<Allowance>,
    pub summary: Summary,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Life {
    /// A copy has been seen, and no spec has been accepted.
    #[default]
    Proposed,
    /// This spec is in force, and its engine has yet to be founded or adopted.
    Accepted(RawSpec),
    Running(RawSpec, Box<Engine>),
}

/// Long work with stages of its own, which takes the place of following the spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Operation {
    Teardown(Teardown),
}

/// Whose disruption budget may be open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum Allowance {
    /// Nobody's, until every member has shown since that revision that its own is closed.
    Closing {
        since: Revision,
        last: Option<MemberName>,
    },
    With {
        member: MemberName,
        /// By the leader's clock.
        #[schemars(with = "String")]
        since: Timestamp,
    },
}

/// What each broker's pod was last seen to be.
pub type LastObservations = BTreeMap<String, LastObservation>;

/// Where each member's external Service was last seen to be reached.
pub type ExternalAddresses = BTreeMap<MemberName, BTreeSet<ExternalAddress>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[serde(rename = "Entrance")]
pub struct ExternalAddress {
    /// A DNS name or an IP address.
    pub host: String,
    pub port: u16,
}

impl Record {
    /// A little less than one command may hold.
    pub const MAX_BYTES: usize = MAX_COMMAND_BYTES - (16 << 10);

    /// The spec in force, as it was written.
    pub fn raw_spec(&self) -> Option<&RawSpec> {
        match &self.life {
            Life::Proposed => None,
            Life::Accepted(spec) | Life::Running(spec, _) => Some(spec),
        }
    }

    /// The spec in force. It is parsed on each call, since parsed specs would fill the memory.
    pub fn spec(&self) -> Option<Spec> {
        self.raw_spec()?.parse().ok()
    }

    pub fn spec_digest(&self) -> Option<Digest> {
        self.raw_spec().map(RawSpec::digest)
    }

    pub fn engine(&self) -> Option<&Engine> {
        match &self.life {
            Life::Proposed | Life::Accepted(_) => None,
            Life::Running(_, engine) => Some(engine),
        }
    }

    pub fn fleet(&self) -> Option<&Fleet> {
        self.engine().map(|engine| &engine.fleet)
    }

    pub fn cluster_id(&self) -> Option<&String> {
        self.fleet()?.cluster_id()
    }

    pub fn replication(&self) -> Option<&Replication> {
        self.fleet()?.replication.as_deref()
    }

    /// The step, once its member may do it.
    pub fn released_step(&self) -> Option<&Step> {
        self.step.as_ref().filter(|step| {
            self.replication()
                .is_none_or(|it| !it.withholds(&step.order))
        })
    }

    /// Whether an earlier group wrote a shared Secret at that revision, and this record lacks what it says.
    pub fn has_missed(&self, written: Revision) -> bool {
        let recovery = self.fleet().and_then(|fleet| fleet.group_recovery.as_ref());
        recovery.is_some_and(|it| it.has_missed(written))
    }

    pub fn teardown(&self) -> Option<&Teardown> {
        (self.operation.as_ref()).map(|Operation::Teardown(teardown)| teardown)
    }

    /// Whether a member may let its deleted copy go.
    pub fn releases(&self, member: &MemberName) -> bool {
        match self.teardown() {
            Some(teardown) => teardown.pending.is_empty(),
            None => (self.copies.get(member)).is_some_and(|copy| copy.origin == Origin::Released),
        }
    }
}

impl Life {
    pub fn with_spec(self, spec: RawSpec) -> Self {
        match self {
            Self::Proposed | Self::Accepted(_) => Self::Accepted(spec),
            Self::Running(_, engine) => Self::Running(spec, engine),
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<CopyVersion>,
    /// Those that the mirrors get. Only the first author's are kept.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// Where a copy stands among all that its member has had. It goes back only with that member's own etcd.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyVersion {
    #[schemars(with = "String")]
    pub created: Timestamp,
    pub uid: String,
    pub generation: i64,
}

impl CopyVersion {
    pub fn is_before(&self, other: &Self) -> bool {
        self.created < other.created
            || (self.uid == other.uid && self.generation < other.generation)
    }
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
#[serde(rename = "Sighting")]
pub struct LastObservation {
    pub pod: String,
    /// That pod has been seen healthy, and running ever since.
    #[serde(default)]
    pub has_worked: bool,
    pub address: Option<IpAddr>,
    pub template: Option<Digest>,
    pub version: Option<String>,
    /// The history says already that someone else has deleted that pod.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_taken: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Step {
    /// The pool that does it.
    pub pool: String,
    pub order: StepOrder,
    /// The brokers that should take the engine's leadership before this step's restart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "heirs")]
    pub transferees: Vec<String>,
}

impl Step {
    pub fn action(&self) -> &Action {
        &self.order.action
    }
}

/// Who takes the backups. It is beside the step, so that neither ever waits for the other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Assignment {
    /// The pool beside which the agent runs.
    pub pool: String,
    /// The pool that had them when the trouble began. Its agent runs until another works, since it
    /// holds the changes that the store has refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outgoing: Option<String>,
    /// Since when that agent has been failing or silent, by the leader's clock.
    #[schemars(with = "Option<String>")]
    pub troubled_since: Option<Timestamp>,
    /// The last `backup now`, until a snapshot has been taken for it.
    pub asked: Option<Revision>,
    /// What an agent last found in the store at `url`. It stands while agents come and go.
    pub known: BackupStatus,
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Teardown {
    pub policy: DeletionPolicy,
    /// The members that have not yet confirmed that they are clear.
    pub pending: BTreeSet<MemberName>,
}

/// What the leader makes of it all. Every member publishes this, as status and as gauges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// Without what belongs to one copy: its generation, and conditions with their times.
    pub status: Status,
    pub verdicts: BTreeMap<ConditionType, Verdict>,
    pub replication_healthy: bool,
    /// The brokers that can answer a client, which they do under an alarm too.
    pub answering: BTreeSet<String>,
}

impl Summary {
    /// Whether work is under way that should come to an end by itself.
    pub fn has_deadline(&self) -> bool {
        self.verdicts
            .get(&ConditionType::Progressing)
            .is_some_and(Verdict::is_timed)
    }
    pub fn holds(&self, condition: ConditionType) -> bool {
        self.verdicts.get(&condition).is_some_and(Verdict::is_true)
    }
}
