//! The objects of one pool. Its NodePool owns them all, but for the claims, which nothing owns.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::Resource;

use super::meta::{Object, metadata, object, pool_labels};
use super::secrets::{login, secret};
use super::{User, certificate};
use crate::api::{BrokerTemplate, Client, Digest, Feature, NodePool, NodePoolSpec};
use crate::credentials::{LEAF_LIFETIME, credential};
use crate::engine::{self, Site};
use crate::names::{self, ClusterKey};
use crate::pki::{self, Leaf, Usage};
use crate::plan::{Holder, Secrets};

pub const DATA_VOLUME: &str = "data";

/// The operator's own image, which agents and managers run too.
#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub pull_policy: Option<String>,
}

pub struct Pool<'a> {
    pub site: &'a Site,
    pub spec: &'a NodePoolSpec,
    /// The NodePool's.
    pub uid: &'a str,
    pub secrets: &'a Secrets,
    /// The engine's own user if absent.
    pub user: Option<User>,
    /// Where a broker's manager comes from.
    pub own_image: Option<&'a Image>,
}

/// The claim that a StatefulSet makes for a broker.
pub fn claim_name(broker: &str) -> String {
    format!("{}-{broker}", DATA_VOLUME)
}

/// Whether a claim has the name that the StatefulSet of that pool gives one. A label proves nothing,
/// since a clone of a claim has its labels too.
pub fn is_claim_of(cluster: &ClusterKey, pool: &str, claim: &str) -> bool {
    names::ordinal_of(claim)
        .is_some_and(|ordinal| claim == claim_name(&cluster.broker_name(pool, ordinal)))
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
        let [for_brokers, _] = self.site.cluster.pool_secret_names(&self.spec.pool);
        for_brokers
    }

    pub fn config_map(&self, digest: &Digest, template: &BrokerTemplate) -> Object {
        let engine = engine::of(self.site.shape.engine);
        object(&ConfigMap {
            metadata: self.owned(&self.config_map_name(digest)),
            data: Some(engine.files(self.site, self.spec, template, self.secrets)),
            ..ConfigMap::default()
        })
    }

    /// The brokers' certificates and password. Those in `live` are kept while they serve.
    pub fn credentials(&self, live: Option<&Secret>, now: Timestamp) -> Result<Object, pki::Error> {
        let engine = self.site.shape.engine;
        let mut data = match engine::of(engine).workload().superuser {
            Some(_) => login(engine, Client::SHARED, self.secrets),
            None => certificate::Data::new(),
        };
        let brokers = self.spec.brokers.iter();
        let hosts: Vec<_> = brokers.map(|it| self.site.host(&it.name)).collect();
        let for_clients = [hosts.clone(), self.client_names()].concat();
        for (keys, holder, names) in [
            (credential::PEER, Holder::PeerPort, hosts),
            (credential::CLIENT_FACING, Holder::ClientPort, for_clients),
        ] {
            let leaf = Leaf {
                common_name: self.name(),
                names,
                usage: Usage::ServerAndClient,
                lifetime: LEAF_LIFETIME,
            };
            if let Some(authority) = self.secrets.authority_for(holder) {
                data.extend(certificate::keep(keys, &leaf, &authority, live, now)?);
            }
        }
        Ok(secret(self.owned(&self.credentials_name()), data))
    }

    fn client_names(&self) -> Vec<String> {
        let mut names = self.site.client_names();
        if engine::of(self.site.shape.engine).has(Feature::Primary) {
            names.extend(
                self.site
                    .names_of(&self.site.cluster.standbys_service_name()),
            );
        }
        names.extend(self.spec.extra_names.iter().cloned());
        names.sort();
        names.dedup();
        names
    }

    pub(super) fn owned(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            labels: Some(pool_labels(self.spec)),
            owner_references: Some(vec![controller::<NodePool>(
                self.name(),
                self.uid.to_owned(),
            )]),
            ..metadata(&self.site.cluster, name)
        }
    }
}

pub(super) fn controller<K: Resource<DynamicType = ()>>(
    name: String,
    uid: String,
) -> OwnerReference {
    OwnerReference {
        api_version: K::api_version(&()).into_owned(),
        kind: K::kind(&()).into_owned(),
        name,
        uid,
        controller: Some(true),
        block_owner_deletion: None,
    }
}
