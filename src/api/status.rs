//! The status of a StretchCluster. What was not collected is absent, never zero or empty.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the group knows of the whole StretchCluster. A value that is not known is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation of this copy that the status speaks of; -1 until the group has seen one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Brokers wanted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// Brokers' pods that are known to exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_replicas: Option<u32>,
    /// Brokers' pods that are known to be ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<u32>,
    /// Brokers' pods that are known to be on the newest revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_replicas: Option<u32>,
    /// Brokers in the engine's own membership, which differs from the pods during a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_count: Option<u32>,
    /// The last revision of the pods that was rolled out in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_revision: Option<String>,
    /// The revision of the pods that the accepted spec asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_revision: Option<String>,
    /// The lowest version among the brokers that answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_version: Option<String>,
    /// The engine's id for the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    /// The engine's id for its leading broker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader_id: Option<String>,
    /// Every broker, in every member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brokers: Option<Vec<BrokerStatus>>,
    /// Every member of the group, and any other that a pool names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Vec<MemberStatus>>,
    /// What the store of spec.backup was last seen to hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupStatus>,
    /// The fullest database among the brokers that answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub database: Option<DatabaseStatus>,
    /// What the engine has raised, such as NOSPACE.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alarms: Vec<String>,
    /// Ready, Available, Progressing, Degraded, Stalled, SpecSynced and FaultTolerant; and with
    /// spec.backup, BackedUp.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerStatus {
    /// The name of its pod.
    pub name: String,
    /// The member that runs it.
    pub member: String,
    /// The engine's id for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The version that it reports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Whether it answers, has a leader and is caught up. Absent while its member is unseen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_healthy: Option<bool>,
    /// Whether it copies the data without voting yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_learner: Option<bool>,
    /// Whether it leads the engine, or is its primary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_leader: Option<bool>,
    /// Of a standby: whether its acknowledgement counts for a commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_synchronous: Option<bool>,
    /// Of a standby: how much of the primary's log it has yet to replay, rounded down to a power of
    /// two. Less than 16 MiB is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    /// The member's name.
    pub name: String,
    /// Whether the operators' leader hears from it.
    pub reachable: bool,
    /// Brokers wanted there.
    pub brokers: u32,
    /// Brokers that are known to be ready there.
    pub ready_brokers: u32,
    /// Whether its authored copy differs from the accepted spec.
    pub spec_drift: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// When the newest snapshot was taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub last_snapshot_time: Option<Timestamp>,
    /// When a verification last passed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub last_verified_time: Option<Timestamp>,
    /// The earliest moment that can be restored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub recoverable_from: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DatabaseStatus {
    /// The size of its file, rounded up by 2% or a MiB, so that status is seldom written.
    pub size_bytes: u64,
    /// The size at which writes are refused. Absent if there is no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota_bytes: Option<u64>,
}
