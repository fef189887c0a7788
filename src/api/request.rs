//! The OperatorRequest: how a command reaches the active replica through the API server alone.
//!
//! So the caller's RBAC is its only authority. The schema lists no commands, so that a new one
//! needs no new CRD, and an operator that does not know it can say so.

use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::crds::free_form;
use crate::names::{Epoch, MemberName};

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
    Survey,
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
        serde_json::from_value(json!(spec))
    }
}
