//! What a member does once it hears that it has been removed: it gives up every key that it can.
//!
//! A broker that the engine still counts goes on running with its own certificate, and no volume is
//! touched. So a member that is readmitted has lost nothing.

use super::Projection;
use crate::api::{NodePoolSpec, labels};
use crate::cluster::{Kind, Object, fence};
use crate::controllers::copy::CopyObject;
use crate::controllers::shared;
use crate::names::ClusterKey;
use crate::render::{self, Shared};

impl Projection<'_> {
    pub(super) async fn depart(&self, key: &ClusterKey) -> Result<(), fence::Error> {
        let all = Kind::RENDERED
            .into_iter()
            .chain([Kind::Pod])
            .flat_map(|kind| self.cache.of(key, kind));
        let ours = Vec::from_iter(all.filter(|object| object.is_ours()));
        let specs = ours
            .iter()
            .filter(|it| it.kind == Kind::NodePool)
            .map(|it| serde_json::from_value::<NodePoolSpec>(it.value()["spec"].take()));
        let mut has_broker = false;
        let mut agents_secrets = Vec::new();
        for spec in specs {
            // One that a newer operator wrote may have any brokers.
            has_broker |= spec.as_ref().map_or(true, |it| {
                it.brokers
                    .iter()
                    .any(|broker| it.peers.contains(&broker.name))
            });
            agents_secrets.extend(
                spec.map(|it| key.pool_secret_names(&it.pool))
                    .map(|[_, for_agents]| for_agents),
            );
        }

        // First, since no pool is repaired without the keys, and so nothing comes back.
        let is_witness = has_broker || !self.cache.of(key, Kind::PersistentVolumeClaim).is_empty();
        if let Some(secret) = shared::find(self.cache, key) {
            match shared::read(&secret).filter(|_| is_witness) {
                Some(Shared { fleet, .. }) => {
                    let witness = Shared {
                        fleet,
                        secrets: None,
                        spec: None,
                    };
                    self.fence
                        .ensure(
                            key,
                            secret.revision.unwrap_or_default(),
                            &witness.secret(key),
                        )
                        .await?;
                }
                None => self.remove(&secret).await?,
            }
        }
        for object in ours
            .iter()
            .filter(|it| it.kind != Kind::Secret || *it.name != Shared::name(key))
        {
            let has_keys = match object.kind {
                Kind::Secret => {
                    render::is_for_a_client(key, &object.value())
                        || agents_secrets.iter().any(|it| **it == *object.name)
                }
                Kind::Pod => object.value()["metadata"]["labels"][labels::AGENT].is_string(),
                _ => false,
            };
            if has_keys || !has_broker {
                self.remove(object).await?;
            }
        }
        self.forbid_evictions(key).await?;
        match self.cache.copy(key) {
            Some(copy) if CopyObject::of(&copy).is_mirror => self.remove(&copy).await,
            _ => self.let_go(key).await,
        }
    }

    async fn remove(&self, object: &Object) -> Result<(), fence::Error> {
        self.fence
            .delete(object, object.revision.unwrap_or_default())
            .await
    }
}
