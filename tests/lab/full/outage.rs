//! What applications and people see of a member that is lost, or that is only thought to be.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Api, ListParams, WatchParams};
use kube::core::WatchEvent;

use super::{Node, OPERATOR_NAMESPACE, Stretch, World};
use crate::lab::{PATIENCE, Result, Run, eventually};

impl World {
    /// Moves the operators' leadership there.
    pub async fn let_lead(&self, node: &Node) -> Result {
        eventually(&format!("{} to lead", node.name), PATIENCE, async || {
            if self.settled().await?.name != node.name {
                node.stretchplane()
                    .args(["leader", "transfer", &node.name])
                    .run()
                    .await?;
            }
            ensure!(self.settled().await?.name == node.name);
            Ok(())
        })
        .await
    }

    /// Replaces every replica of one member, as an upgrade does.
    pub async fn restart_operator(&self, node: &Node) -> Result {
        let restart = [
            "rollout",
            "restart",
            "deployment/stretchplane",
            "-n",
            OPERATOR_NAMESPACE,
        ];
        node.kubectl(&restart).await?;
        node.operator_rolled_out().await?;
        self.settled().await.map(drop)
    }
}

impl Node {
    /// Sends a signal to its API server.
    pub async fn signal_api_server(&self, signal: &str) -> Result {
        let pid = std::fs::read_to_string(self.dir().join("pid"))?;
        let mut kill = self.lab.tool("nsenter")?;
        kill.args(["--target", pid.trim(), "--mount", "--pid", "sh", "-c"]);
        let line = format!(
            "for it in $(grep -lx kube-apiserver /proc/[0-9]*/comm | cut -d/ -f3); do kill -s {signal} $it; done"
        );
        kill.arg(line).run().await.map(drop)
    }

    /// Stops its API server for so long.
    pub async fn pause_api_server(&self, pause: Duration) -> Result {
        self.signal_api_server("STOP").await?;
        tokio::time::sleep(pause).await;
        self.signal_api_server("CONT").await
    }
}

impl Stretch<'_> {
    fn slices(&self, node: &Node) -> (Api<EndpointSlice>, String) {
        let api = Api::namespaced(node.client(), &self.world.namespace);
        (api, format!("kubernetes.io/service-name={}", self.name))
    }

    /// The addresses to which a member's client Service sends connections.
    pub async fn served_in(&self, node: &Node) -> Result<BTreeSet<String>> {
        let (api, label) = self.slices(node);
        let slices = api.list(&ListParams::default().labels(&label)).await?;
        let endpoints = slices.into_iter().flat_map(|slice| slice.endpoints);
        let ready =
            endpoints.filter(|it| it.conditions.as_ref().and_then(|it| it.ready) != Some(false));
        Ok(ready.flat_map(|endpoint| endpoint.addresses).collect())
    }

    /// Runs `work`, and fails if a condition or a client Service changes anywhere meanwhile, or in
    /// the time that a false alarm would take to show.
    pub async fn holds_still_through(&self, work: impl Future<Output = Result>) -> Result {
        const AFTERMATH: Duration = Duration::from_secs(4);
        let mut watches = Vec::new();
        for node in &self.world.nodes {
            let (api, label) = self.slices(node);
            let list = api.list(&ListParams::default().labels(&label)).await?;
            let version = list
                .metadata
                .resource_version
                .context("a list has a version")?;
            let watch = async move |(api, label, version): (Api<EndpointSlice>, String, String)| {
                api.watch(
                    &WatchParams::default().labels(&label).disable_bookmarks(),
                    &version,
                )
                .await
            };
            // An API server ends each watch after some minutes.
            watches.push(
                stream::repeat((api, label, version))
                    .then(watch)
                    .try_flatten()
                    .boxed_local(),
            );
        }
        let mut changes = stream::select_all(watches);
        let timeline = self.world.timeline.from_now();
        let work = async {
            work.await?;
            tokio::time::sleep(AFTERMATH).await;
            anyhow::Ok(())
        };
        tokio::select! {
            done = work => done?,
            change = changes.try_next() => match change? {
                Some(WatchEvent::Modified(slice)) => bail!("a client Service changed to {:?}", slice.endpoints),
                other => bail!("a watch on a client Service gave {other:?}"),
            },
        }
        let calm = "Ready=True Available=True Degraded=False FaultTolerant=True Progressing=False";
        match timeline
            .changes()
            .into_iter()
            .find(|change| !change.is(calm))
        {
            Some(change) => bail!("status changed to {}", serde_json::json!(change)),
            None => Ok(()),
        }
    }
}
