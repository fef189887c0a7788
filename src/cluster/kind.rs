//! The kinds of object that the controllers watch.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{
    ConfigMap, Endpoints, Namespace, Node, PersistentVolumeClaim, Pod, Secret, Service,
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::core::{Request, Resource};
use serde_json::Value;

use crate::api::{NodePool, StretchCluster, labels};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Namespace,
    Node,
    StretchCluster,
    NodePool,
    StatefulSet,
    ServiceExport,
    /// GKE has the same kind in an API group of its own.
    GkeServiceExport,
    EndpointSlice,
    Endpoints,
    Service,
    PodDisruptionBudget,
    ConfigMap,
    Secret,
    Pod,
    PersistentVolumeClaim,
}

impl Kind {
    pub const ALL: [Self; 15] = [
        Self::Namespace,
        Self::Node,
        Self::StretchCluster,
        Self::NodePool,
        Self::StatefulSet,
        Self::ServiceExport,
        Self::GkeServiceExport,
        Self::EndpointSlice,
        Self::Endpoints,
        Self::Service,
        Self::PodDisruptionBudget,
        Self::ConfigMap,
        Self::Secret,
        Self::Pod,
        Self::PersistentVolumeClaim,
    ];

    /// The kinds that we render from a record, owners first.
    pub const RENDERED: [Self; 10] = [
        Self::NodePool,
        Self::StatefulSet,
        Self::ServiceExport,
        Self::GkeServiceExport,
        Self::EndpointSlice,
        Self::Endpoints,
        Self::Service,
        Self::PodDisruptionBudget,
        Self::ConfigMap,
        Self::Secret,
    ];

    pub fn of(object: &Value) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| {
            let resource = kind.resource();
            object["kind"] == resource.kind && object["apiVersion"] == resource.api_version
        })
    }

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Namespace => ApiResource::erase::<Namespace>(&()),
            Self::Node => ApiResource::erase::<Node>(&()),
            Self::StretchCluster => ApiResource::erase::<StretchCluster>(&()),
            Self::NodePool => ApiResource::erase::<NodePool>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::ServiceExport => ApiResource::from_gvk(&GroupVersionKind::gvk(
                "multicluster.x-k8s.io",
                "v1alpha1",
                "ServiceExport",
            )),
            Self::GkeServiceExport => {
                ApiResource::from_gvk(&GroupVersionKind::gvk("net.gke.io", "v1", "ServiceExport"))
            }
            Self::EndpointSlice => ApiResource::erase::<EndpointSlice>(&()),
            Self::Endpoints => ApiResource::erase::<Endpoints>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
            Self::PersistentVolumeClaim => ApiResource::erase::<PersistentVolumeClaim>(&()),
        }
    }

    /// Builds requests for one namespace, or for all.
    pub(super) fn requests(self, namespace: Option<&str>) -> Request {
        Request::new(DynamicObject::url_path(&self.resource(), namespace))
    }

    /// Keeps other people's objects out of our memory.
    pub(super) fn label_selector(self) -> Option<String> {
        match self {
            Self::Namespace | Self::Node | Self::StretchCluster => None,
            // Kubernetes copies a Service's labels onto the slices and Endpoints that it makes.
            Self::EndpointSlice => Some(format!(
                "{}={}",
                labels::SLICE_MANAGED_BY,
                labels::SLICE_MANAGER
            )),
            Self::Endpoints => Some(format!("{},{}", labels::CLUSTER, labels::SKIP_MIRROR)),
            _ => Some(labels::CLUSTER.to_owned()),
        }
    }

    /// A StretchCluster is among them, so that one in another namespace can be told that it is left alone.
    pub(super) fn is_watched_everywhere(self) -> bool {
        matches!(self, Self::Namespace | Self::Node | Self::StretchCluster)
    }

    /// Whether a cluster may do without this kind.
    pub(super) fn is_optional(self) -> bool {
        matches!(
            self,
            Self::ServiceExport | Self::GkeServiceExport | Self::Endpoints
        )
    }

    /// Whether a failed list means that the cluster has no such kind for us.
    pub fn is_absent(self, error: &kube::Error) -> bool {
        let is_custom = self.is_optional() || matches!(self, Self::StretchCluster | Self::NodePool);
        match error {
            kube::Error::Api(status) if status.code == 404 => is_custom,
            // Rights are checked before the kind is looked up, and earlier charts grant none here.
            kube::Error::Api(status) if status.code == 403 => {
                matches!(self, Self::GkeServiceExport | Self::Node | Self::Endpoints)
            }
            _ => false,
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.resource().kind)
    }
}
