//! How a command reaches the active replica through the API server alone.
//!
//! So the caller's RBAC is its only authority. RBAC tells kinds apart and not what is in them, so
//! there are two: an OperatorRequest takes any command, and an OperatorQuery only one that looks.
//! The schemas list no commands, so that a new one needs no new CRD, and an operator that does not
//! know it can say so.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::NamespaceResourceScope;
use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::schema::free_form;
use super::{Directory, Goal, Point, PrefixOrder};
use crate::names::{ClusterKey, Epoch, MemberName, Revision};

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stretchplane.dev",
    version = "v1alpha1",
    kind = "OperatorRequest",
    namespaced,
    status = "OperatorRequestStatus",
    doc = "A command for the operator in this namespace. The stretchplane command makes one, waits for the answer, and deletes it.",
    printcolumn(name = "Command", type_ = "string", json_path = ".spec.command"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
pub struct OperatorRequestSpec {
    /// What to do, such as TransferLeader.
    pub command: String,
    /// The command's arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form::<serde_json::Value>")]
    pub arguments: Option<Map<String, Value>>,
    /// The user who asks, for the history. The chart's admission policy refuses any other name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
}

#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stretchplane.dev",
    version = "v1alpha1",
    kind = "OperatorQuery",
    plural = "operatorqueries",
    namespaced,
    status = "OperatorRequestStatus",
    doc = "Like an OperatorRequest, but only for a command that changes nothing.",
    printcolumn(name = "Command", type_ = "string", json_path = ".spec.command"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    )
)]
pub struct OperatorQuerySpec {
    /// What to look for, such as History.
    pub command: String,
    /// The command's arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<BTreeMap<String, String>>,
}

/// A kind of object that carries a command and its answer.
pub trait Form:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + fmt::Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// Whether it may carry a command that changes something.
    const MAY_CHANGE: bool;

    fn request(&self) -> OperatorRequestSpec;

    fn answer(&self) -> Option<&OperatorRequestStatus>;
}

impl Form for OperatorRequest {
    const MAY_CHANGE: bool = true;

    fn request(&self) -> OperatorRequestSpec {
        self.spec.clone()
    }

    fn answer(&self) -> Option<&OperatorRequestStatus> {
        self.status.as_ref()
    }
}

impl Form for OperatorQuery {
    const MAY_CHANGE: bool = false;

    fn request(&self) -> OperatorRequestSpec {
        let OperatorQuerySpec { command, arguments } = self.spec.clone();
        let as_json = |(name, text): (String, String)| (name, text.into());
        OperatorRequestSpec {
            command,
            arguments: arguments.map(|all| all.into_iter().map(as_json).collect()),
            caller: None,
        }
    }

    fn answer(&self) -> Option<&OperatorRequestStatus> {
        self.status.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OperatorRequestStatus {
    pub phase: RequestPhase,
    /// What was done, or why not.
    pub message: String,
    /// What the command found, if it looks for something.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form::<serde_json::Value>")]
    pub result: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RequestPhase {
    Running,
    Succeeded,
    Failed,
}

/// Everything that can be asked. A new command is a variant here and an arm in
/// `operator::commands`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "command", content = "arguments", deny_unknown_fields)]
pub enum Command {
    /// The result is what `/status` serves.
    Describe,
    TransferLeader {
        member: MemberName,
    },
    RemoveMember {
        member: MemberName,
    },
    ReadmitMember {
        member: MemberName,
    },
    /// `epoch` is that of the group that the person was shown, so that a repeat does nothing.
    Recover {
        epoch: Epoch,
    },
    /// The result is what this member and each of its peers say of themselves.
    #[serde(rename = "Survey")]
    DescribeGroup,
    /// The result holds what `/metrics` serves, in gzip and then base64.
    Metrics,
    RestartBroker {
        broker: BrokerName,
    },
    /// Does nothing, but fails as `ReplaceBroker` would. The result says where the broker is.
    PreviewReplacement {
        broker: BrokerName,
    },
    ReplaceBroker {
        broker: BrokerName,
    },
    /// The result is what applying a StretchCluster here would do. `manifest` is JSON, and travels
    /// as text so that the API server prunes nothing from it.
    Plan {
        manifest: String,
    },
    /// The result is the last decisions for one StretchCluster.
    History(ClusterName),
    /// The result is how the backups and any restore of one StretchCluster stand.
    #[serde(rename = "Outlook")]
    Progress(ClusterName),
    /// The result is what the store holds. That can take long, so a person's command repeats the
    /// question under one `ticket` until the answer is there.
    ListBackups {
        namespace: String,
        name: String,
        ticket: String,
    },
    /// Likewise, for the point that a goal comes to.
    FindPoint {
        cluster: ClusterKey,
        ticket: String,
        goal: Goal,
    },
    /// The result is the revision of each broker that runs, with or without a quorum.
    ListSurvivors {
        cluster: ClusterKey,
    },
    /// The result is the id under which the command was noted. A dry run only fails as it would.
    #[serde(rename = "Plead")]
    Submit {
        cluster: ClusterKey,
        #[serde(rename = "plea")]
        command: ClusterCommand,
        dry_run: bool,
    },
}

/// What a person asks for a whole engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all_fields = "camelCase", deny_unknown_fields)]
#[serde(rename = "Plea")]
pub enum ClusterCommand {
    BackUp,
    Restore {
        /// That of the engine which the person was shown, so that a repeat does nothing.
        cluster_id: Option<String>,
        /// Absent in a dry run that comes before the choice.
        way: Option<Way>,
        /// The quorum is lost, and this is `recover`.
        recovery: bool,
        /// The members whose brokers the person knows to be off for good.
        lost: BTreeSet<MemberName>,
    },
    /// Puts some keys back, in the live engine with that cluster id.
    RestorePrefixes {
        cluster_id: Option<String>,
        order: PrefixOrder,
    },
    CallOffRestore,
    /// Lists the data directories on every broker's volume.
    InspectVolumes,
    /// Deletes these data directories of each broker.
    Prune(BTreeMap<String, BTreeSet<Revision>>),
    Rotate(Rotate),
    /// Makes that broker the engine's leader or primary.
    Switchover {
        to: String,
    },
    /// Promotes the furthest standby that is left, or the one that is named, with no proof that it has every commit.
    ForceFailover {
        to: Option<String>,
    },
    /// Ends the following of `spec.source.server`.
    Promote {
        /// Also with no proof that all its commits have arrived.
        is_forced: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Rotate {
    /// Gives that client a new key.
    Client(String),
    /// Begins to replace both CAs, unless that is under way.
    Authorities,
    /// The applications have the certificates of the rotation with this id.
    DropOld(Revision),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Way {
    Backup(Point),
    /// From whichever directory the record gives that broker.
    Survivor(String),
    Directory {
        broker: String,
        directory: Directory,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterName {
    /// Needed only if StretchClusters in several namespaces have the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

impl Command {
    /// Four times the largest spec, which leaves room for labels and annotations.
    pub const MAX_MANIFEST_BYTES: usize = 256 << 10;

    /// Whether a viewer may run it. The arguments of such a command are all text.
    pub fn only_looks(&self) -> bool {
        match self {
            Self::Describe
            | Self::DescribeGroup
            | Self::Metrics
            | Self::Plan { .. }
            | Self::History(_)
            | Self::Progress(_)
            | Self::ListBackups { .. } => true,
            Self::TransferLeader { .. }
            | Self::RemoveMember { .. }
            | Self::ReadmitMember { .. }
            | Self::Recover { .. }
            | Self::RestartBroker { .. }
            | Self::PreviewReplacement { .. }
            | Self::ReplaceBroker { .. }
            | Self::FindPoint { .. }
            | Self::ListSurvivors { .. }
            | Self::Submit { .. } => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrokerName {
    /// Needed only if brokers in several namespaces have the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub pod: String,
}

impl fmt::Display for BrokerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.pod),
            None => f.write_str(&self.pod),
        }
    }
}

impl From<&Command> for OperatorRequestSpec {
    fn from(command: &Command) -> Self {
        serde_json::from_value(json!(command)).expect("a command has the shape of a spec")
    }
}

impl TryFrom<&OperatorRequestSpec> for Command {
    type Error = serde_json::Error;

    fn try_from(spec: &OperatorRequestSpec) -> Result<Self, Self::Error> {
        serde_json::from_value(json!({"command": spec.command, "arguments": spec.arguments}))
    }
}
