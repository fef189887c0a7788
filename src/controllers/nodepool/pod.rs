//! A broker's pod, as the cache last saw it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::cluster::{Object, items};
use crate::engine::{self, Probe};
use crate::render;

pub struct Pod {
    pub object: Arc<Object>,
    pub value: Value,
}

impl Pod {
    pub fn address(&self) -> Option<IpAddr> {
        self.value["status"]["podIP"].as_str()?.parse().ok()
    }

    /// The broker's container is running.
    pub fn is_running(&self) -> bool {
        self.container()["state"]["running"].is_object()
    }

    /// The status of the broker's container, or null.
    pub fn container(&self) -> &Value {
        let mut all = items(&self.value["status"]["containerStatuses"]);
        (all.find(|it| it["name"] == render::CONTAINER)).unwrap_or(&Value::Null)
    }

    /// `None` while it has no address.
    pub async fn probe(
        &self,
        pool: &render::Pool<'_>,
        within: Duration,
    ) -> anyhow::Result<Option<Result<Probe, engine::Error>>> {
        let Some(address) = self.address() else {
            return Ok(None);
        };
        let (site, name) = (pool.site, &self.object.name);
        let admin = engine::connect(&site.cluster, site.shape, pool.secrets, name, Some(address))?;
        Ok(Some(admin.probe(within).await))
    }

    /// False too if it does not say so at once.
    pub async fn leads(&self, pool: &render::Pool<'_>) -> bool {
        let answer = self.probe(pool, Duration::from_millis(250)).await;
        matches!(answer, Ok(Some(Ok(Probe { view, .. }))) if view.leads())
    }

    pub fn is_ready(&self) -> bool {
        let mut conditions = items(&self.value["status"]["conditions"]);
        !self.object.terminating
            && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    pub fn config_maps(&self) -> impl Iterator<Item = &str> {
        let volumes = items(&self.value["spec"]["volumes"]);
        volumes.filter_map(|volume| volume["configMap"]["name"].as_str())
    }
}
