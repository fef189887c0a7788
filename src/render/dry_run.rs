//! What is shown to an API server in a dry run, before it is made for real.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, PodTemplate, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::meta::{Object, metadata, object};
use super::pod;
use super::pool::{Pool, controller};
use crate::api::{self, BrokerTemplate, Digest, NodePoolSpec, Spec};
use crate::engine::Site;
use crate::names::ClusterKey;
use crate::plan::Secrets;

/// The pod that a StatefulSet would make for a broker.
pub fn pod(set: &StatefulSet, broker: &str) -> Object {
    let template = set.spec.as_ref().map(|spec| spec.template.clone());
    let template = with_volume(template.unwrap_or_default(), broker);
    object(&Pod {
        metadata: ObjectMeta {
            namespace: set.namespace(),
            name: Some(broker.to_owned()),
            owner_references: Some(vec![controller::<StatefulSet>(
                set.name_any(),
                set.uid().unwrap_or_default(),
            )]),
            ..template.metadata.unwrap_or_default()
        },
        spec: template.spec,
        status: None,
    })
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
        transferees: Vec::new(),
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
        own_image: None,
    };
    object(&PodTemplate {
        metadata: metadata(cluster, &pool.name()),
        template: Some(with_volume(pod::template(&pool, template), &pool.name())),
    })
}

fn with_volume(mut pod: PodTemplateSpec, broker: &str) -> PodTemplateSpec {
    let volumes = pod
        .spec
        .get_or_insert_default()
        .volumes
        .get_or_insert_default();
    volumes.push(pod::data_volume(broker, None));
    pod
}
