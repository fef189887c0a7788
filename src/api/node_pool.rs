//! The NodePool: all that one member needs to keep one pool running, with or without a quorum.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::{any_string, free_form};
use super::{
    Accounts, ArchiveOrder, Digest, JobOrder, PodTemplate, Reason, Resources, SeedOrder, Settings,
    Shape, Storage,
};
use crate::names::{self, BrokerId, MemberName, Revision};

/// Written by the operator from the group's decisions. Edits are undone.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stretchplane.dev",
    version = "v1alpha1",
    kind = "NodePool",
    namespaced,
    status = "NodePoolStatus",
    doc = "The brokers of one pool of a StretchCluster. The operator writes it; edit the StretchCluster instead.",
    printcolumn(name = "Cluster", type_ = "string", json_path = ".spec.cluster"),
    printcolumn(name = "Ready", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Wanted", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Step", type_ = "string", json_path = ".spec.step.summary"),
    printcolumn(
        name = "Problem",
        type_ = "string",
        json_path = ".status.problem.reason"
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodePoolSpec {
    /// The StretchCluster's name.
    pub cluster: String,
    /// The pool's name in the StretchCluster.
    pub pool: String,
    /// The member that runs the pool.
    #[schemars(with = "String")]
    pub member: MemberName,
    pub shape: Shape,
    /// More names for the certificate that clients see.
    pub extra_names: Vec<String>,
    /// The number of pods.
    pub replicas: u32,
    pub storage: Storage,
    /// The digest of the template from which new pods are made.
    pub template: Digest,
    /// That template, and any older one that a pod still runs, by digest.
    #[schemars(schema_with = "free_form::<BTreeMap<Digest, BrokerTemplate>>")]
    pub templates: BTreeMap<Digest, BrokerTemplate>,
    /// The pool's brokers, with any that is about to get a pod.
    pub brokers: Vec<PoolBroker>,
    /// The name of every broker that the engine counts as a member, in all pools.
    pub peers: Vec<String>,
    /// The step that this pool is to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepOrder>,
    /// Brokers that a rollout is done with. The step first lets one of them lead the engine.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "heirs")]
    pub transferees: Vec<String>,
    /// The backups that an agent beside this pool is to take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form::<ArchiveOrder>")]
    pub archive: Option<ArchiveOrder>,
    /// The data directory that an agent is to make on one broker's volume, for a restore.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form::<SeedOrder>")]
    pub seed: Option<SeedOrder>,
    /// What agents are to do for a command, by the broker beside which each runs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "free_form::<BTreeMap<String, JobOrder>>")]
    pub jobs: BTreeMap<String, JobOrder>,
    /// Stands for the stage that a rotation of the CAs is at. No step is done until the engine's
    /// Secret has reached it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Digest>,
}

impl NodePoolSpec {
    /// The first broker that a StatefulSet of `present` pods may not grow to, with its ordinal.
    pub fn first_awaiting(
        &self,
        present: u32,
        has_claim: impl Fn(&str) -> bool,
    ) -> Option<(u32, &str)> {
        (self.brokers.iter())
            .filter(|broker| broker.awaits_volume && !has_claim(&broker.name))
            .filter_map(|it| Some((names::ordinal_of(&it.name)?, &*it.name)))
            .filter(|(ordinal, _)| (present..self.replicas).contains(ordinal))
            .min()
    }
}

/// Everything that a broker only picks up by a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BrokerTemplate {
    pub image: String,
    /// Empty for an engine that takes its settings while it runs.
    pub config: Settings,
    pub resources: Resources,
    pub pod_template: PodTemplate,
    /// That of `spec.source.server`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolBroker {
    /// The name of its pod.
    pub name: String,
    /// Names its data directory. Each new identity gets a new one, so that older data stays.
    pub incarnation: String,
    /// Lets it start with an empty data directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permit: Option<Permit>,
    /// Whether clients may be sent to it while its pod is ready.
    pub serving: bool,
    /// Likewise, for the Service of the standbys.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_standby: bool,
    /// If its claim is missing, no empty one is made, as that would be in the way of a restore.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_volume: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Permit {
    Found,
    Join,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepOrder {
    /// No two steps have the same id.
    #[schemars(with = "String")]
    pub id: Revision,
    /// The step in words.
    pub summary: String,
    #[schemars(schema_with = "free_form::<Action>")]
    pub action: Action,
}

/// What a step does. Each is safe to do twice, and names its target by pod UID or engine id.
///
/// Only `Restart` and `Defragment` need their broker to be in the pool that does the step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Action {
    /// Deletes a pod, once its StatefulSet has the pool's template.
    ///
    /// If the leader saw it `broken`, it goes unless it is healthy by now, or the engine has a
    /// quorum that must include it. Otherwise it goes only when the engine says that it can spare
    /// it. The leader sees for itself when the pod is gone.
    Restart {
        broker: String,
        pod: String,
        broken: bool,
    },
    /// Gives its work back to a broker that was drained for a restart.
    Resume {
        broker: String,
        id: BrokerId,
    },
    /// Makes the engine expect a new broker, which has not been started yet.
    Add {
        broker: String,
    },
    Promote {
        broker: String,
        id: BrokerId,
    },
    /// Takes an identity out of the engine. It touches no pod or volume.
    Remove {
        broker: String,
        id: BrokerId,
    },
    /// Calls off a removal, for an engine that can.
    Reinstate {
        broker: String,
        id: BrokerId,
    },
    /// Changes the settings of an engine that takes them while it runs.
    Configure {
        set: Settings,
        unset: Vec<String>,
    },
    /// Makes the engine's users of ours just these, and turns its authentication on.
    Authorize {
        accounts: Accounts,
    },
    /// Drops the history from before that revision of the engine's.
    Compact {
        revision: i64,
    },
    /// Puts so many entries that change nothing in the engine's log, so that each broker takes a raft
    /// snapshot.
    Checkpoint {
        entries: u64,
    },
    /// Rewrites a broker's database without its free space. The broker answers nothing meanwhile.
    Defragment {
        broker: String,
        id: BrokerId,
    },
    /// Ends the alarm of a full database.
    Disarm {},
    /// Makes that broker the engine's leader.
    Lead {
        broker: String,
        id: BrokerId,
    },
}

impl Action {
    /// Whether it restarts a broken broker, which does not wait for its turn.
    pub fn mends(&self) -> bool {
        matches!(self, Self::Restart { broken: true, .. })
    }

    /// The broker that answers nothing while this is done.
    pub fn takes_down(&self) -> Option<&str> {
        match self {
            Self::Restart { broker, .. } | Self::Defragment { broker, .. } => Some(broker),
            Self::Resume { .. }
            | Self::Add { .. }
            | Self::Promote { .. }
            | Self::Remove { .. }
            | Self::Reinstate { .. }
            | Self::Configure { .. }
            | Self::Authorize { .. }
            | Self::Compact { .. }
            | Self::Checkpoint { .. }
            | Self::Disarm {}
            | Self::Lead { .. } => None,
        }
    }

    pub fn broker(&self) -> Option<&str> {
        match self {
            Self::Restart { broker, .. }
            | Self::Resume { broker, .. }
            | Self::Add { broker }
            | Self::Promote { broker, .. }
            | Self::Remove { broker, .. }
            | Self::Reinstate { broker, .. }
            | Self::Defragment { broker, .. }
            | Self::Lead { broker, .. } => Some(broker),
            Self::Configure { .. }
            | Self::Authorize { .. }
            | Self::Compact { .. }
            | Self::Checkpoint { .. }
            | Self::Disarm {} => None,
        }
    }
}

/// What the member has made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// The generation that the member has acted on. It does nothing more for an older one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Pods that are ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<u32>,
    /// Claims whose capacity is still below the size that is asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub growing_volumes: Option<u32>,
    /// How far the step has got.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepStatus>,
    /// What only a person can mend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// Why an agent's pod cannot be made. That holds up no step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StepStatus {
    /// The id of the step.
    #[schemars(with = "String")]
    pub id: Revision,
    #[schemars(schema_with = "free_form::<Outcome>")]
    pub outcome: Outcome,
}

impl StepStatus {
    pub fn is_done(&self) -> bool {
        matches!(self.outcome, Outcome::Done { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// `id` is the new broker's, after an `Add` in an engine that gives it out beforehand.
    Done {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<BrokerId>,
    },
    /// Under way, or refused for now. The member tries again.
    Waiting { why: String },
    /// The engine will go on refusing until a person acts.
    Refused { why: String },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// As in the condition Stalled.
    #[schemars(schema_with = "any_string::<Reason>")]
    pub reason: Reason,
    /// The cause and the remedy.
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}
