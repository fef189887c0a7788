//! A pool's StatefulSet.

use k8s_openapi::api::apps::v1::{
    StatefulSet, StatefulSetPersistentVolumeClaimRetentionPolicy, StatefulSetSpec,
    StatefulSetUpdateStrategy,
};
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::meta::{Object, metadata, object, pool_labels, selector};
use super::pod;
use super::pool::{DATA_VOLUME, Pool, claim_name};
use crate::api::{BrokerTemplate, labels};

/// When `kubectl rollout restart` was last run on a StatefulSet. Versions that did not yet mark
/// their objects with the namespace ignored it, and an upgrade must restart nothing.
pub fn restart_asked_at(set: &Value) -> Option<&str> {
    set["metadata"]["annotations"].get(labels::HOME)?;
    set["spec"]["template"]["metadata"]["annotations"][labels::RESTARTED_AT].as_str()
}

impl Pool<'_> {
    /// `template` is the pool's current one. What cannot change is taken from `live`.
    pub fn stateful_set(&self, template: &BrokerTemplate, live: Option<&Value>) -> Object {
        let mut template = pod::template(self, template);
        let annotations = template
            .metadata
            .get_or_insert_default()
            .annotations
            .get_or_insert_default();
        if let Some(asked_at) = live.and_then(restart_asked_at)
            && annotations
                .get(labels::RESTARTED_AT)
                .is_none_or(|own| **own < *asked_at)
        {
            annotations.insert(labels::RESTARTED_AT.to_owned(), asked_at.to_owned());
        }
        let claim = self.claim(ObjectMeta {
            name: Some(DATA_VOLUME.to_owned()),
            ..ObjectMeta::default()
        });
        let retain = || Some("Retain".to_owned());
        let mut set = object(&StatefulSet {
            metadata: self.owned(&self.name()),
            spec: Some(StatefulSetSpec {
                replicas: Some(self.spec.replicas.cast_signed()),
                service_name: Some(self.name()),
                selector: selector(pool_labels(self.spec)),
                // Founders start together, and no pod is ever restarted but by a step.
                pod_management_policy: Some("Parallel".to_owned()),
                update_strategy: Some(StatefulSetUpdateStrategy {
                    type_: Some("OnDelete".to_owned()),
                    rolling_update: None,
                }),
                persistent_volume_claim_retention_policy: Some(
                    StatefulSetPersistentVolumeClaimRetentionPolicy {
                        when_deleted: retain(),
                        when_scaled: retain(),
                    },
                ),
                template,
                volume_claim_templates: Some(vec![claim]),
                ..StatefulSetSpec::default()
            }),
            status: None,
        });
        // A claim that is made from an older size is grown like the others.
        let claims = &mut set["spec"]["volumeClaimTemplates"];
        let fixed = live.map(|live| &live["spec"]["volumeClaimTemplates"]);
        if let Some(fixed) = fixed.filter(|fixed| !is_same_claim(&fixed[0], &claims[0])) {
            *claims = fixed.clone();
        }
        set
    }

    /// The claim that the StatefulSet would make, for a seed that must be there before its broker.
    pub fn claim_for(&self, broker: &str) -> Object {
        object(&self.claim(metadata(&self.site.cluster, &claim_name(broker))))
    }

    fn claim(&self, metadata: ObjectMeta) -> PersistentVolumeClaim {
        let storage = &self.spec.storage;
        let requests = storage
            .size
            .as_ref()
            .map(|size| [("storage".to_owned(), size.into())].into());
        PersistentVolumeClaim {
            metadata: ObjectMeta {
                labels: Some(pool_labels(self.spec)),
                ..metadata
            },
            spec: Some(PersistentVolumeClaimSpec {
                access_modes: Some(vec!["ReadWriteOnce".to_owned()]),
                storage_class_name: storage.storage_class_name.clone(),
                resources: Some(VolumeResourceRequirements {
                    requests,
                    limits: None,
                }),
                ..PersistentVolumeClaimSpec::default()
            }),
            status: None,
        }
    }
}

/// Whether they differ only by the API server's defaults, which would cost a write to take over.
fn is_same_claim(live: &Value, wanted: &Value) -> bool {
    let has_all_of = |part: &str| {
        let mut fields = wanted[part].as_object().into_iter().flatten();
        fields.all(|(field, value)| live[part][field] == *value)
    };
    has_all_of("metadata") && has_all_of("spec")
}
