//! What one member sees of one StretchCluster in its own cluster. Reports are never stored.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::view::{BrokerView, Exit, Identity};
use crate::api::{BackupStatus, Digest, NodePoolStatus, Problem, RawSpec, Seeded, Store, Verdict};
use crate::names::Revision;
use crate::plan::record::{Authority, CopyVersion, Engine, ExternalAddress, JobState, Record};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The record that the member had carried out *before* it looked.
    pub acted_on: Option<Revision>,
    pub copy: Option<CopyReport>,
    pub pools: BTreeMap<String, NodePoolStatus>,
    pub pods: BTreeMap<String, PodReport>,
    /// The engine's membership, if a healthy voter here could vouch for it.
    pub membership: Option<Vec<Identity>>,
    /// What kept the member from writing the record of that revision into its cluster.
    pub problem: Option<(Revision, Problem)>,
    pub holdings: Holdings,
    /// The settings for which the engine holds another value than it was last given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub strayed: Vec<String>,
    /// The member cannot read the record, or the leader the report. The rest proves nothing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unread: bool,
    /// Whether each Secret that the spec names for a store is here. One that has not been looked
    /// for yet is absent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub store_secrets: BTreeMap<String, bool>,
    /// How the agents are doing, each with the digest of the order that it works on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archiving: Option<Box<(Digest, Archiving)>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seeding: Option<Box<(Digest, Seeding)>>,
    /// By the digest of each order.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub jobs: BTreeMap<Digest, JobState>,
    /// The engine no longer has the accounts that it was given at that revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strayed_accounts: Option<Revision>,
    /// While the database is full: the history from before this revision of the engine's is known
    /// to be past the user's retention.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expired: Option<i64>,
    /// Where its external Service is reached. `None` while it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "entrances")]
    pub external_addresses: Option<BTreeSet<ExternalAddress>>,
    /// The operator there does not watch the namespace. `unread` is then set too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unwatched: bool,
    /// While the allowance moves: its budget allows no eviction, and none is under way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_budget_closed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authority: Option<Box<Offer>>,
    /// Of each setting whose value is in a Secret here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub setting_digests: BTreeMap<String, Digest>,
}

/// What a member has in the Secret of `tls.authoritySecretName`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Offer {
    pub secret: String,
    /// Or why it cannot be used.
    pub authority: Result<Authority, String>,
}

impl Report {
    /// What the member's shared Secret says, if an earlier group wrote that and the record lacks it.
    pub fn missed_by(&self, record: &Record) -> Option<(Revision, &Engine)> {
        // A deletion waits for no merge. Whoever adopts the volumes finds that Secret as it was.
        let (written, engine) = self
            .holdings
            .earlier_engine
            .as_ref()
            .filter(|_| record.teardown().is_none())?;
        // That of a member with no pool has no keys, and taking it in would lose ours.
        (record.has_missed(*written) && !engine.secrets.are_absent()).then_some((*written, engine))
    }

    /// Whether the member has the Secrets that it takes to use that store, if that is known yet.
    pub fn has_keys_to(&self, store: &Store) -> Option<bool> {
        match self.missing_secret(store) {
            Some(_) => Some(false),
            None => (store
                .secrets()
                .all(|name| self.store_secrets.contains_key(name)))
            .then_some(true),
        }
    }

    pub fn missing_secret<'a>(&self, store: &'a Store) -> Option<&'a str> {
        store
            .secrets()
            .find(|name| self.store_secrets.get(*name) == Some(&false))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Archiving {
    /// What `BackedUp` is to say.
    pub verdict: Verdict,
    /// Absent until the agent has read the store.
    pub known: Option<BackupStatus>,
    /// The last `backup now` that a snapshot was taken for.
    pub answered: Option<Revision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Seeding {
    /// Why its pod does not run yet.
    Waiting(String),
    /// A fault that may pass has ended an attempt, and it will make another.
    Interrupted(String),
    /// Another broker's volume may do.
    NoRoom(String),
    Failed(String),
    Done(Seeded),
}

impl Seeding {
    /// Why its last attempt gave no directory, if one has ended.
    pub fn setback(&self) -> Option<&String> {
        match self {
            Self::Interrupted(why) | Self::NoRoom(why) | Self::Failed(why) => Some(why),
            Self::Waiting(_) | Self::Done(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CopyReport {
    pub digest: Digest,
    pub is_mirror: bool,
    /// A person has deleted it, and our finalizer holds it.
    pub deleted: bool,
    /// Absent for a mirror, and for a spec that is too large ever to be accepted.
    pub spec: Option<RawSpec>,
    /// Why else the spec is absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    /// Why the member's API server finds the pods of this spec invalid.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// The field manager that last wrote its spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<CopyVersion>,
    /// Those that its mirrors are to have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Of a spec that is too large.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub largest_field: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Withheld {
    /// It is nested past [`RawSpec::MAX_DEPTH`].
    TooDeep,
    /// It is being deleted, and the member has yet to learn whether a person asked for that.
    MayBeGoing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodReport {
    pub uid: String,
    pub template: Option<Digest>,
    pub address: Option<IpAddr>,
    /// The broker's container is running.
    pub running: bool,
    pub ready: bool,
    pub terminating: bool,
    pub exit: Option<Exit>,
    /// Why it is not running, in Kubernetes' words.
    pub trouble: Option<String>,
    /// Absent if the broker did not answer.
    pub view: Option<BrokerView>,
    /// Why it stays down until a person acts, and what they can do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Why the broker will not speak to the operator, and what a person can do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denial: Option<String>,
    /// Someone has run `kubectl rollout restart` on its StatefulSet since it was made.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restart_asked: bool,
    /// Why Kubernetes is ending it, as for an eviction or a preemption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption: Option<String>,
    /// Its node is cordoned, or tainted for removal.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_node_leaving: bool,
}

/// What the member holds under the StretchCluster's name, whoever put it there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Holdings {
    /// Pods, or objects of ours other than the shared Secret.
    pub objects: bool,
    pub volumes: bool,
    pub shared_secret: bool,
    /// What that Secret says, and when it was written. Sent only while the record has no engine, or
    /// has missed that. A member with no pool has no keys in it.
    #[serde(rename = "heritage")]
    pub earlier_engine: Option<(Revision, Box<Engine>)>,
    /// The spec that was then in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_spec: Option<RawSpec>,
    /// Some of it was written for this other namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<String>,
}
