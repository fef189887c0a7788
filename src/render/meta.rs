//! What all our objects have in common.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use crate::api::{NodePoolSpec, labels};
use crate::names::ClusterKey;

/// With its type, namespace, name and labels.
pub type Object = serde_json::Value;

pub type Labels = BTreeMap<String, String>;

pub fn object(typed: &impl serde::Serialize) -> Object {
    serde_json::json!(typed)
}

pub fn metadata(cluster: &ClusterKey, name: &str) -> ObjectMeta {
    ObjectMeta {
        namespace: Some(cluster.namespace.to_string()),
        name: Some(name.to_owned()),
        labels: Some(pairs([(labels::CLUSTER, &cluster.name)])),
        ..ObjectMeta::default()
    }
}

pub fn pairs<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

pub fn pool_labels(pool: &NodePoolSpec) -> Labels {
    pairs([
        (labels::CLUSTER, &pool.cluster),
        (labels::MEMBER, pool.member.as_str()),
        (labels::POOL, &pool.pool),
    ])
}

pub fn selector(labels: Labels) -> LabelSelector {
    LabelSelector {
        match_labels: Some(labels),
        match_expressions: None,
    }
}
