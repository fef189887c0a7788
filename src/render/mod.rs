//! Every Kubernetes object that we write, as pure functions.
//!
//! Nothing is copied from the user's StretchCluster, so no object inherits a GitOps tool's
//! tracking label and no prune can take one.

pub mod agent;
mod certificate;
mod network;
mod pod;
mod pool;
mod secrets;
mod stateful_set;
#[cfg(test)]
mod tests;
pub mod trial;
mod user;

use kube::Resource;
use serde_json::json;

pub use self::pod::CONTAINER;
pub use self::pool::{Pool, claim_name, is_claim_of};
pub use self::secrets::{Shared, client_secret, is_for_a_client};
pub use self::stateful_set::restart_asked_at;
pub use self::user::User;
use crate::api::{NodePool, NodePoolSpec, labels};
use crate::engine::Site;
use crate::names::ClusterKey;
use crate::plan::Layout;

/// With its type, namespace, name and labels.
pub type Object = serde_json::Value;

/// What a member holds for a StretchCluster, Secrets apart.
///
/// The NodePools come last, so that a name resolves before any broker looks it up.
pub fn shared(cluster: &ClusterKey, layout: &Layout) -> Vec<Object> {
    let mut objects = network::objects(&Site::new(cluster, layout.shape), layout);
    objects.extend(layout.min_available.map(|count| budget(cluster, count)));
    objects.extend(layout.pools.iter().map(|pool| node_pool(cluster, pool)));
    objects
}

fn budget(cluster: &ClusterKey, min_available: u32) -> Object {
    let mut budget = object(cluster, "policy/v1", "PodDisruptionBudget", &cluster.name);
    budget["spec"] = json!({
        "selector": {"matchLabels": {labels::CLUSTER: cluster.name}},
        "minAvailable": min_available,
        // Readiness looks at one broker alone, so a pod that is not ready is of no use to a quorum.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    budget
}

fn node_pool(cluster: &ClusterKey, pool: &NodePoolSpec) -> Object {
    let name = cluster.pool_name(&pool.pool);
    let mut object = object(cluster, &NodePool::api_version(&()), "NodePool", &name);
    object["metadata"]["labels"] = pool_labels(pool);
    object["spec"] = json!(pool);
    object
}

fn object(cluster: &ClusterKey, api_version: &str, kind: &str, name: &str) -> Object {
    json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {
            "namespace": cluster.namespace,
            "name": name,
            "labels": {labels::CLUSTER: cluster.name},
        },
    })
}

fn pool_labels(pool: &NodePoolSpec) -> serde_json::Value {
    json!({labels::CLUSTER: pool.cluster, labels::MEMBER: pool.member, labels::POOL: pool.pool})
}
