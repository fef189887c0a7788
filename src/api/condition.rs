//! The conditions of a StretchCluster, and every reason that they can give.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum ConditionType {
    Ready,
    Available,
    Progressing,
    Degraded,
    Stalled,
    SpecSynced,
    FaultTolerant,
    BackedUp,
}

impl ConditionType {
    /// Those that every StretchCluster has.
    pub const ALL: [Self; 7] = [
        Self::Ready,
        Self::Available,
        Self::Progressing,
        Self::Degraded,
        Self::Stalled,
        Self::SpecSynced,
        Self::FaultTolerant,
    ];
}

// Users match on these names, and records store them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    AsExpected,
    Converged,
    QuorumHolds,
    Synced,

    Bootstrapping,
    ScalingUp,
    PromotingLearner,
    ScalingDown,
    RollingUpdate,
    ReplacingBroker,
    Reconfiguring,
    GrowingVolumes,
    Restoring,
    Recovering,
    Defragmenting,
    RotatingCertificates,
    FailingOver,
    SwitchingOver,
    Following,
    Paused,
    Deleting,

    BackupFailing,
    BackupPending,
    BrokerDown,
    ClusterUnreachable,
    DriftDetected,
    EngineAlarm,
    EngineQuorumAtRisk,
    EngineQuorumLost,
    KeysExposed,
    NoAuthor,
    NoQuorum,
    NotManaged,
    OperatorQuorumAtRisk,
    TrialFailed,
    UnderReplicated,

    AuthorityUnusable,
    BackupsFound,
    DataLost,
    EngineRefused,
    InvalidSpec,
    LeftoversFound,
    NameTaken,
    NamespaceMissing,
    NoConsent,
    ObjectRejected,
    OperatorTooOld,
    ProgressDeadlineExceeded,
    RecordTooLarge,
    RestoredCopy,
    SourceUnusable,
    SplitEngine,
    UnknownMember,
    UnsupportedVersion,
    VolumeMissing,
}

/// What a condition says, apart from its time and generation, which belong to one copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// `None` is `Unknown`.
    pub holds: Option<bool>,
    pub reason: Reason,
    pub message: String,
}

impl Verdict {
    pub fn yes(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Some(true), reason, message.into())
    }

    pub fn no(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Some(false), reason, message.into())
    }

    pub fn unknown(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(None, reason, message.into())
    }

    /// Messages quote engines and API servers, and must not grow a record without bound.
    fn new(holds: Option<bool>, reason: Reason, mut message: String) -> Self {
        const LONGEST_MESSAGE: usize = 1000;
        if message.len() > LONGEST_MESSAGE {
            message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
            message.push('…');
        }
        Self {
            holds,
            reason,
            message,
        }
    }

    /// The same, saying in which member it was found.
    pub fn told_by(&self, member: impl fmt::Display) -> Self {
        Self::new(
            self.holds,
            self.reason,
            format!("in {member}: {}", self.message),
        )
    }

    /// Of `Progressing`. A server is followed until a person ends that.
    pub fn is_timed(&self) -> bool {
        self.is_true() && self.reason != Reason::Following
    }

    pub fn is_true(&self) -> bool {
        self.holds == Some(true)
    }
}

impl fmt::Display for ConditionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
