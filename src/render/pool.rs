//! The objects of one pool. Its NodePool owns them all, but for the claims, which nothing owns.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use serde_json::{Value, json};

use super::secrets::{login, secret};
use super::{Object, User, certificate, object, pod, pool_labels};
use crate::api::{BrokerTemplate, Digest, NodePool, NodePoolSpec, labels};
use crate::engine::{self, LEAF_LIFETIME, Site, credential};
use crate::names::{self, ClusterKey};
use crate::pki::{self, Leaf, Usage};
use crate::plan::Secrets;

pub struct Pool<'a> {
    pub site: &'a Site,
    pub spec: &'a NodePoolSpec,
    /// The NodePool's.
    pub uid: &'a str,
    pub secrets: &'a Secrets,
    /// The engine's own user if absent.
    pub user: Option<User>,
}

/// The claim that a StatefulSet makes for a broker.
pub fn claim_name(broker: &str) -> String {
    format!("{}-{broker}", pod::DATA_VOLUME)
}

/// Whether a claim has the name that the StatefulSet of that pool gives one. A label proves nothing,
/// since a clone of a claim has its labels too.
pub fn is_claim_of(cluster: &ClusterKey, pool: &str, claim: &str) -> bool {
    names::ordinal_of(claim)
        .is_some_and(|ordinal| claim == claim_name(&cluster.broker_name(pool, ordinal)))
}

/// When `kubectl rollout restart` was last run on a StatefulSet. Versions that did not yet mark
/// their objects with the namespace ignored it, and an upgrade must restart nothing.
pub fn restart_asked_at(set: &Value) -> Option<&str> {
    set["metadata"]["annotations"].get(labels::HOME)?;
    set["spec"]["template"]["metadata"]["annotations"][labels::RESTARTED_AT].as_str()
}

impl Pool<'_> {
    pub fn name(&self) -> String {
        self.site.cluster.pool_name(&self.spec.pool)
    }

    /// Each template has its own, or a new setting would reach a broker outside a rollout.
    pub fn config_map_name(&self, template: &Digest) -> String {
        format!("{}-{template}", self.name())
    }

    pub fn credentials_name(&self) -> String {
        format!("{}-credentials", self.name())
    }

    pub fn config_map(&self, digest: &Digest, template: &BrokerTemplate) -> Object {
        let engine = engine::of(self.site.shape.engine);
        let name = self.config_map_name(digest);
        let mut map = self.owned(object(&self.site.cluster, "v1", "ConfigMap", &name));
        map["data"] = json!(engine.files(self.site, self.spec, template, self.secrets));
        map
    }

    /// The brokers' certificates and password. Those in `live` are kept while they serve.
    pub fn credentials(&self, live: Option<&Secret>, now: Timestamp) -> Result<Object, pki::Error> {
        let mut data = login(self.site.shape.engine, self.secrets);
        if let Some(authorities) = &self.secrets.authorities {
            let brokers = self.spec.brokers.iter();
            let hosts: Vec<_> = brokers.map(|it| self.site.host(&it.name)).collect();
            let for_clients = [hosts.clone(), self.client_names()].concat();
            for (keys, authority, names) in [
                (credential::PEER, &authorities.peers, hosts),
                (credential::CLIENT_FACING, &authorities.clients, for_clients),
            ] {
                let leaf = Leaf {
                    common_name: self.name(),
                    names,
                    usage: Usage::ServerAndClient,
                    lifetime: LEAF_LIFETIME,
                };
                data.extend(certificate::keep(keys, &leaf, authority, live, now)?);
            }
        }
        Ok(self.owned(secret(&self.site.cluster, &self.credentials_name(), &data)))
    }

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

    fn claim(&self) -> Value {
        let storage = &self.spec.storage;
        json!({
            "metadata": {"name": pod::DATA_VOLUME, "labels": pool_labels(self.spec)},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": storage.storage_class_name,
                "resources": {"requests": {"storage": storage.size}},
            },
        })
    }

    /// The client Service however it is spelt, and the loopback of `kubectl port-forward`.
    fn client_names(&self) -> Vec<String> {
        let (name, namespace) = (&self.site.cluster.name, &self.site.cluster.namespace);
        let mut names = vec![
            name.to_string(),
            format!("{name}.{namespace}"),
            format!("{name}.{namespace}.svc"),
            format!("{name}.{namespace}.svc.cluster.local"),
            self.site.host(name),
        ];
        names.extend(["localhost", "127.0.0.1", "::1"].map(str::to_owned));
        names.extend(self.spec.extra_names.iter().cloned());
        names.sort();
        names.dedup();
        names
    }

    fn owned(&self, mut object: Object) -> Object {
        object["metadata"]["labels"] = pool_labels(self.spec);
        object["metadata"]["ownerReferences"] = json!([{
            "apiVersion": NodePool::api_version(&()),
            "kind": "NodePool",
            "name": self.name(),
            "uid": self.uid,
            "controller": true,
        }]);
        object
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
