//! What a spec adds to the brokers' pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, EnvVar, LocalObjectReference, PodSecurityContext, SecurityContext, Toleration,
    TopologySpreadConstraint,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PodTemplate {
    /// Labels for the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerations: Option<Vec<Toleration>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// As in a pod. The account's token is still not mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$")
    )]
    pub service_account_name: Option<String>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$")
    )]
    pub runtime_class_name: Option<String>,
    /// How long a broker has to stop. The engine's own need if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86_400))]
    pub termination_grace_period_seconds: Option<u32>,
    /// Variables for the broker's container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<Vec<EnvVar>>,
    /// Always, IfNotPresent or Never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^(Always|IfNotPresent|Never)$"))]
    pub image_pull_policy: Option<String>,
    /// As in a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Replaces the pod's security context, which otherwise meets the restricted level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_context: Option<PodSecurityContext>,
    /// Replaces the security context of the broker's container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_security_context: Option<SecurityContext>,
}

impl PodTemplate {
    pub(super) fn over(self, base: Self) -> Self {
        Self {
            labels: base.labels.into_iter().chain(self.labels).collect(),
            annotations: base
                .annotations
                .into_iter()
                .chain(self.annotations)
                .collect(),
            node_selector: self.node_selector.or(base.node_selector),
            affinity: self.affinity.or(base.affinity),
            tolerations: self.tolerations.or(base.tolerations),
            topology_spread_constraints: self
                .topology_spread_constraints
                .or(base.topology_spread_constraints),
            priority_class_name: self.priority_class_name.or(base.priority_class_name),
            service_account_name: self.service_account_name.or(base.service_account_name),
            runtime_class_name: self.runtime_class_name.or(base.runtime_class_name),
            termination_grace_period_seconds: self
                .termination_grace_period_seconds
                .or(base.termination_grace_period_seconds),
            env: self.env.or(base.env),
            image_pull_policy: self.image_pull_policy.or(base.image_pull_policy),
            image_pull_secrets: self.image_pull_secrets.or(base.image_pull_secrets),
            security_context: self.security_context.or(base.security_context),
            container_security_context: self
                .container_security_context
                .or(base.container_security_context),
        }
    }
}
