//! The spec of a StretchCluster.
//!
//! The CRD defaults nothing, because copies are compared as JSON; the accessors hold the defaults.
//! Doc comments on these types are what `kubectl explain` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema::free_form;
use super::{
    Backup, Client, EngineKind, ExternalService, Feature, PodTemplate, Quantity, Resources, Source,
    Status,
};
use crate::names::MemberName;

/// An engine's own settings, by name.
pub type Settings = BTreeMap<String, serde_json::Value>;

/// Where the value is of a setting that is written as `{secretKeyRef: {name: NAME, key: KEY}}`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

impl SecretKey {
    pub const FIELD: &str = "secretKeyRef";

    pub fn in_setting(value: &serde_json::Value) -> Option<Self> {
        Self::deserialize(value.get(Self::FIELD)?).ok()
    }
}

/// One stateful system, stretched across the members of the group.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stretchplane.dev",
    version = "v1alpha1",
    kind = "StretchCluster",
    shortname = "stretch",
    namespaced,
    status = "Status",
    doc = "One stateful system that runs across several Kubernetes clusters.",
    printcolumn(name = "Engine", type_ = "string", json_path = ".spec.engine"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].status"#
    ),
    printcolumn(
        name = "Available",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Available")].status"#
    ),
    printcolumn(
        name = "Brokers",
        type_ = "integer",
        json_path = ".status.readyReplicas"
    ),
    printcolumn(name = "Wanted", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(
        name = "Version",
        type_ = "string",
        json_path = ".status.currentVersion"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].reason"#
    ),
    printcolumn(
        name = "Age",
        type_ = "date",
        json_path = ".metadata.creationTimestamp"
    ),
    printcolumn(
        name = "Backed-Up",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="BackedUp")].status"#
    ),
    printcolumn(
        name = "Updated",
        type_ = "integer",
        json_path = ".status.updatedReplicas",
        priority = "1"
    ),
    printcolumn(
        name = "Fault-Tolerant",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="FaultTolerant")].status"#,
        priority = "1"
    ),
    printcolumn(
        name = "Message",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Ready")].message"#,
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// The system to run. It cannot be changed.
    pub engine: EngineKind,
    /// The brokers' container image.
    #[schemars(length(min = 1, max = 512), pattern(r"^\S+$"))]
    pub image: String,
    /// The brokers, by member. A member may have several pools, or none.
    #[schemars(length(min = 1, max = 32))]
    pub pools: Vec<Pool>,
    /// How brokers in different members reach each other. It cannot be changed.
    networking: Option<Networking>,
    /// TLS between brokers and to clients.
    tls: Option<Tls>,
    /// Each broker's volume.
    storage: Option<Storage>,
    /// Each broker's CPU and memory.
    resources: Option<Resources>,
    /// The engine's own settings. A setting that Stretchplane manages is refused.
    #[serde(default, skip_serializing_if = "Settings::is_empty")]
    #[schemars(schema_with = "free_form::<Settings>")]
    pub config: Settings,
    /// Keys of config to pass on even if Stretchplane does not know them or their values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 128)))]
    pub unchecked_config: Vec<String>,
    /// Additions to the brokers' pods. A change restarts the brokers, one at a time.
    pod_template: Option<PodTemplate>,
    /// A PodDisruptionBudget in each member that follows the health of all brokers.
    disruption_budget: Option<DisruptionBudget>,
    /// How long one step may take before the StretchCluster is Stalled. 600 if absent.
    #[schemars(range(min = 1, max = 2_147_483_647))]
    progress_deadline_seconds: Option<u32>,
    /// Start no step while true. Status and the repair of objects go on.
    paused: Option<bool>,
    /// What becomes of the volumes when the StretchCluster is deleted. Retain if absent.
    deletion_policy: Option<DeletionPolicy>,
    /// For etcd and PostgreSQL: snapshots, and every change between them, in an object store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// For etcd and PostgreSQL: what a new engine starts with. It is read only when an empty one would be founded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// For etcd and PostgreSQL: the applications, each with its own credentials and grants. In etcd it
    /// turns authentication on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub clients: Vec<Client>,
    /// For etcd and PostgreSQL: false retires the Secret NAME-client. True if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    shared_client: Option<bool>,
    /// Members with no pool that get the clients' Secrets too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        with = "Vec<String>",
        length(max = 64),
        inner(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))
    )]
    pub client_members: Vec<MemberName>,
    /// For etcd and PostgreSQL: the Service NAME-external, in each member with brokers.
    #[serde(skip_serializing_if = "Option::is_none")]
    external_service: Option<ExternalService>,
    /// For etcd and PostgreSQL: the members in which its leader or primary should be, the best first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(
        with = "Vec<String>",
        length(max = 64),
        inner(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))
    )]
    pub preferred_leaders: Vec<MemberName>,
    /// For etcd: the maintenance of its database.
    #[serde(skip_serializing_if = "Option::is_none")]
    maintenance: Option<Maintenance>,
    /// For PostgreSQL: what a commit waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    durability: Option<Durability>,
}

impl Spec {
    pub fn shape(&self) -> Shape {
        let mode = self
            .networking
            .as_ref()
            .and_then(|networking| networking.mode);
        Shape {
            engine: self.engine,
            networking: mode.unwrap_or(NetworkMode::Flat),
            tls: self
                .tls
                .as_ref()
                .and_then(|tls| tls.enabled)
                .unwrap_or(true),
        }
    }

    pub fn extra_names(&self) -> &[String] {
        let names = self.tls.as_ref().and_then(|tls| tls.extra_names.as_deref());
        names.unwrap_or_default()
    }

    pub fn authority_secret(&self) -> Option<&str> {
        let name = self.tls.as_ref()?.authority_secret_name.as_deref();
        name.filter(|name| !name.is_empty())
    }

    /// The settings whose values are in Secrets.
    pub fn secret_settings(&self) -> impl Iterator<Item = (&String, SecretKey)> {
        (self.config.iter()).filter_map(|(name, value)| Some((name, SecretKey::in_setting(value)?)))
    }

    pub fn has_pool_in(&self, member: &MemberName) -> bool {
        self.pools.iter().any(|pool| pool.member == *member)
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    pub fn replicas(&self) -> u32 {
        self.pools.iter().map(|pool| pool.replicas).sum()
    }

    /// The pool and the ordinal of each broker that it asks for.
    pub fn brokers(&self) -> impl Iterator<Item = (&str, u32)> {
        (self.pools.iter()).flat_map(|pool| (0..pool.replicas).map(|at| (pool.name.as_str(), at)))
    }

    /// A pool overrides the size and the class separately. The size is always set.
    pub fn storage_of(&self, pool: &Pool) -> Storage {
        let layers = || pool.storage.iter().chain(&self.storage);
        let size = layers().find_map(|storage| storage.size.clone());
        Storage {
            size: size.or_else(|| Storage::DEFAULT_SIZE.parse().ok()),
            storage_class_name: layers().find_map(|storage| storage.storage_class_name.clone()),
        }
    }

    pub fn resources_of(&self, pool: &Pool) -> Resources {
        let resources = pool.resources.as_ref().or(self.resources.as_ref());
        resources.cloned().unwrap_or_default()
    }

    pub fn pod_template_of(&self, pool: &Pool) -> PodTemplate {
        let shared = self.pod_template.clone().unwrap_or_default();
        pool.pod_template.clone().unwrap_or_default().over(shared)
    }

    pub fn has_disruption_budget(&self) -> bool {
        let enabled = self
            .disruption_budget
            .as_ref()
            .and_then(|budget| budget.enabled);
        enabled.unwrap_or(true)
    }

    pub fn progress_deadline(&self) -> Duration {
        Duration::from_secs(self.progress_deadline_seconds.unwrap_or(600).into())
    }

    pub fn is_paused(&self) -> bool {
        self.paused.unwrap_or(false)
    }

    pub fn deletion_policy(&self) -> DeletionPolicy {
        self.deletion_policy.unwrap_or(DeletionPolicy::Retain)
    }

    pub fn has_shared_client(&self) -> bool {
        self.shared_client.unwrap_or(true)
    }

    pub fn needs_authentication(&self) -> bool {
        !self.clients.is_empty() || !self.has_shared_client()
    }

    pub fn minimum_members(&self) -> u32 {
        self.durability
            .as_ref()
            .and_then(|it| it.minimum_members)
            .unwrap_or(2)
    }

    /// The members that are to have a broker.
    pub fn hosts(&self) -> BTreeSet<&MemberName> {
        self.pools
            .iter()
            .filter(|pool| pool.replicas > 0)
            .map(|pool| &pool.member)
            .collect()
    }

    pub fn defragments(&self) -> bool {
        let defragment = self.maintenance.as_ref().and_then(|it| it.defragment);
        defragment.unwrap_or(true)
    }

    pub fn external_service_in(&self, member: &MemberName) -> Option<ExternalService> {
        let mut pools = self.pools.iter();
        self.external_service_of(pools.find(|it| it.member == *member && it.replicas > 0)?)
    }

    fn external_service_of(&self, pool: &Pool) -> Option<ExternalService> {
        let layers = pool.external_service.iter().chain(&self.external_service);
        layers.cloned().reduce(ExternalService::over)
    }

    /// A member has one such Service, so its pools must agree on it.
    pub fn check_external_services(&self) -> Result<(), String> {
        let mut with_brokers = self.pools.iter().filter(|pool| pool.replicas > 0);
        with_brokers.try_for_each(|pool| {
            let (own, member) = (self.external_service_of(pool), &pool.member);
            let checked = match own == self.external_service_in(member) {
                true => own.iter().try_for_each(ExternalService::check),
                false => Err(format!(
                    "differs from that of another pool in {member}; they share one Service"
                )),
            };
            checked.map_err(|fault| format!("externalService of pool {} {fault}", pool.name))
        })
    }

    /// An engine that is all in one member has no minimum to meet.
    pub fn members_to_commit(&self) -> u32 {
        if self.hosts().len() > 1 {
            self.minimum_members()
        } else {
            1
        }
    }

    /// The Secret that signs in to `spec.source.server`.
    pub fn source_secret(&self) -> Option<&str> {
        Some(&self.source.as_ref()?.server.as_ref()?.secret_name)
    }

    /// The fields that it sets, of those that not every engine has.
    pub fn features(&self) -> impl Iterator<Item = (&'static str, Feature)> {
        let mut external = self.pools.iter().map(|pool| self.external_service_of(pool));
        let fields = [
            ("backup", Feature::Backups, self.backup.is_some()),
            ("source", Feature::Backups, self.source.is_some()),
            (
                "source.snapshot",
                Feature::SnapshotFiles,
                self.source.iter().any(|it| it.snapshot.is_some()),
            ),
            (
                "source.server",
                Feature::Following,
                self.source_secret().is_some(),
            ),
            ("durability", Feature::Primary, self.durability.is_some()),
            ("clients", Feature::Clients, !self.clients.is_empty()),
            (
                "sharedClient",
                Feature::Clients,
                self.shared_client.is_some(),
            ),
            (
                "externalService",
                Feature::ExternalService,
                external.any(|it| it.is_some()),
            ),
            (
                "preferredLeaders",
                Feature::PreferredLeaders,
                !self.preferred_leaders.is_empty(),
            ),
            (
                "maintenance",
                Feature::Defragmentation,
                self.maintenance.is_some(),
            ),
            (
                "tls.authoritySecretName",
                Feature::OwnAuthority,
                self.authority_secret().is_some(),
            ),
        ];
        fields
            .into_iter()
            .filter_map(|(field, feature, is_set)| is_set.then_some((field, feature)))
    }
}

/// What is fixed for the life of an engine, because its brokers' addresses depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    pub engine: EngineKind,
    pub networking: NetworkMode,
    pub tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NetworkMode {
    Flat,
    Mesh,
    #[serde(rename = "MCS")]
    Mcs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Retain,
    Delete,
}

/// The brokers of one StatefulSet, in one member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Pool {
    /// Names the pool's StatefulSet, after the StretchCluster's own name and a dash.
    #[schemars(length(min = 1, max = 50), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The member that runs the pool. To move brokers, add a pool and remove this one.
    #[schemars(
        with = "String",
        length(min = 1, max = 63),
        pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    )]
    pub member: MemberName,
    /// The number of brokers.
    #[schemars(range(max = 64))]
    pub replicas: u32,
    /// Overrides the fields that it sets in spec.storage.
    storage: Option<Storage>,
    /// Replaces spec.resources.
    resources: Option<Resources>,
    /// Overrides the fields that it sets in spec.podTemplate; labels and annotations are merged.
    pod_template: Option<PodTemplate>,
    /// Overrides the fields that it sets in spec.externalService; annotations are merged.
    #[serde(skip_serializing_if = "Option::is_none")]
    external_service: Option<ExternalService>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Maintenance {
    /// Gives free space back to the quota, one broker at a time. True if absent.
    defragment: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Durability {
    /// A commit waits until it is on disk in so many members. 2 if absent. With 1 it waits for two
    /// while a standby is there, and no failover follows while none is.
    #[schemars(range(min = 1, max = 16))]
    minimum_members: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Networking {
    /// Flat (if absent): pod addresses are routed between members. Mesh: a service mesh joins
    /// Services of one name. MCS: the multi-cluster Services API does.
    mode: Option<NetworkMode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Tls {
    /// True if absent. It cannot be changed.
    enabled: Option<bool>,
    /// More DNS names or IP addresses for the certificate that clients see.
    #[schemars(
        length(max = 32),
        inner(
            length(max = 253),
            pattern(r"^((\*\.)?[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?(\.[A-Za-z0-9]([-A-Za-z0-9]*[A-Za-z0-9])?)*|[0-9A-Fa-f.]*:[0-9A-Fa-f:.]+)$")
        )
    )]
    extra_names: Option<Vec<String>>,
    /// For etcd and PostgreSQL: your Secret with a CA's tls.crt and tls.key, which then issues what clients and
    /// brokers show each other. It must issue nothing else.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$")
    )]
    authority_secret_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DisruptionBudget {
    /// True if absent.
    enabled: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Storage {
    /// 10Gi if absent. It can grow if the StorageClass allows that, and never shrinks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Quantity>,
    /// The member's default class if absent. It cannot be changed for a pool that exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"))]
    pub storage_class_name: Option<String>,
}

impl Storage {
    const DEFAULT_SIZE: &str = "10Gi";
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pool_overrides_only_what_it_sets() {
        let spec: Spec = serde_json::from_value(json!({
            "engine": "etcd",
            "image": "etcd:v3.6.11",
            "storage": {"storageClassName": "fast"},
            "podTemplate": {"labels": {"team": "data", "tier": "a"}, "priorityClassName": "high"},
            "pools": [
                {"name": "a", "member": "east", "replicas": 1},
                {"name": "b", "member": "west", "replicas": 1,
                 "storage": {"size": "20Gi"}, "podTemplate": {"labels": {"tier": "b"}}},
            ],
        }))
        .unwrap();

        assert_eq!(
            json!(spec.storage_of(&spec.pools[0])),
            json!({"size": "10Gi", "storageClassName": "fast"})
        );
        assert_eq!(
            json!(spec.storage_of(&spec.pools[1])),
            json!({"size": "20Gi", "storageClassName": "fast"})
        );
        assert_eq!(
            json!(spec.pod_template_of(&spec.pools[1])),
            json!({"labels": {"team": "data", "tier": "b"}, "priorityClassName": "high"})
        );
    }
}
