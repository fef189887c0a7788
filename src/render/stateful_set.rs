//! A pool's StatefulSet.

use serde_json::{Value, json};

use super::pool::{DATA_VOLUME, Pool};
use super::{Object, claim_name, object, pod, pool_labels};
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
        let name = self.name();
        let mut set = self.owned(object(&self.site.cluster, "apps/v1", "StatefulSet", &name));
        set["spec"] = json!({
            "replicas": self.spec.replicas,
            "serviceName": name,
            "selector": {"matchLabels": pool_labels(self.spec)},
            // Founders start together, and no pod is ever restarted but by a step.
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
            "template": pod::template(self, template),
            "volumeClaimTemplates": [self.claim()],
        });
        let annotations = &mut set["spec"]["template"]["metadata"]["annotations"];
        let asked_at = live.and_then(restart_asked_at);
        if asked_at
            > annotations
                .get(labels::RESTARTED_AT)
                .and_then(Value::as_str)
        {
            annotations[labels::RESTARTED_AT] = json!(asked_at);
        }
        // A claim that is made from an older size is grown like the others.
        let fixed = live.map(|live| &live["spec"]["volumeClaimTemplates"]);
        if let Some(fixed) = fixed.filter(|fixed| !is_same_claim(&fixed[0], &self.claim())) {
            set["spec"]["volumeClaimTemplates"] = fixed.clone();
        }
        set
    }

    /// The claim that the StatefulSet would make, for a seed that must be there before its broker.
    pub fn claim_for(&self, broker: &str) -> Object {
        let mut claim = object(
            &self.site.cluster,
            "v1",
            "PersistentVolumeClaim",
            &claim_name(broker),
        );
        claim["metadata"]["labels"] = pool_labels(self.spec);
        claim["spec"] = self.claim()["spec"].take();
        claim
    }

    fn claim(&self) -> Value {
        let storage = &self.spec.storage;
        json!({
            "metadata": {"name": DATA_VOLUME, "labels": pool_labels(self.spec)},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": storage.storage_class_name,
                "resources": {"requests": {"storage": storage.size}},
            },
        })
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
