//! Every Kubernetes object that we write, as pure functions.
//!
//! Nothing is copied from the user's StretchCluster, so no object inherits a GitOps tool's
//! tracking label and no prune can take one.

pub mod agent;
mod certificate;
pub mod dry_run;
mod meta;
mod network;
mod pod;
mod pool;
mod secrets;
mod stateful_set;
#[cfg(test)]
mod tests;
mod user;

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub use self::meta::Object;
use self::meta::{metadata, object, pairs, pool_labels, selector};

pub use self::pod::CONTAINER;
pub use self::pool::{Pool, claim_name, is_claim_of};
pub use self::secrets::{Shared, client_secret, is_for_a_client};
pub use self::stateful_set::restart_asked_at;
pub use self::user::User;
use crate::api::{NodePool, NodePoolSpec, labels};
use crate::engine::Site;
use crate::names::ClusterKey;
use crate::plan::Layout;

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
    object(&PodDisruptionBudget {
        metadata: metadata(cluster, &cluster.name),
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(selector(pairs([(labels::CLUSTER, &cluster.name)]))),
            min_available: Some(IntOrString::Int(min_available.cast_signed())),
            // Readiness looks at one broker alone, so a pod that is not ready is of no use to a quorum.
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".to_owned()),
            max_unavailable: None,
        }),
        status: None,
    })
}

fn node_pool(cluster: &ClusterKey, pool: &NodePoolSpec) -> Object {
    let mut metadata = metadata(cluster, &cluster.pool_name(&pool.pool));
    metadata.labels = Some(pool_labels(pool));
    object(&NodePool {
        metadata,
        spec: pool.clone(),
        status: None,
    })
}
