//! What is shown to an API server in a dry run, before it is made for real.

use serde_json::{Value, json};

use super::pod;
use super::pool::DATA_VOLUME;
use super::{Object, Pool, claim_name};
use crate::api::{self, BrokerTemplate, Digest, NodePoolSpec, Spec};
use crate::engine::Site;
use crate::names::ClusterKey;
use crate::plan::Secrets;

/// The pod that a StatefulSet would make for a broker.
pub fn pod(set: &Value, broker: &str) -> Object {
    let (mut pod, set) = (
        with_volume(&set["spec"]["template"], broker),
        &set["metadata"],
    );
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    let metadata = &mut pod["metadata"];
    (metadata["namespace"], metadata["name"]) = (set["namespace"].clone(), json!(broker));
    metadata["ownerReferences"] = json!([{
        "apiVersion": "apps/v1", "kind": "StatefulSet", "name": set["name"], "uid": set["uid"],
        "controller": true,
    }]);
    pod
}

/// A PodTemplate with the pod that a pool would have, were the spec accepted.
pub fn pod_template(
    cluster: &ClusterKey,
    spec: &Spec,
    pool: &api::Pool,
    template: &BrokerTemplate,
) -> Object {
    let node_pool = NodePoolSpec {
        cluster: cluster.name.to_string(),
        pool: pool.name.clone(),
        member: pool.member.clone(),
        shape: spec.shape(),
        extra_names: Vec::new(),
        replicas: pool.replicas,
        storage: spec.storage_of(pool),
        template: Digest::of(template),
        templates: Default::default(),
        brokers: Vec::new(),
        peers: Vec::new(),
        step: None,
        heirs: Vec::new(),
        archive: None,
        seed: None,
        jobs: Default::default(),
        rotation: None,
    };
    let pool = Pool {
        site: &Site::new(cluster, spec.shape()),
        spec: &node_pool,
        uid: "",
        secrets: &Secrets::default(),
        user: None,
    };
    let mut object = super::object(cluster, "v1", "PodTemplate", &pool.name());
    object["template"] = with_volume(&pod::template(&pool, template), &pool.name());
    object
}

fn with_volume(template: &Value, broker: &str) -> Value {
    let mut pod = template.clone();
    let claim = json!({"claimName": claim_name(broker)});
    if let Some(volumes) = pod["spec"]["volumes"].as_array_mut() {
        volumes.push(json!({"name": DATA_VOLUME, "persistentVolumeClaim": claim}));
    }
    pod
}
