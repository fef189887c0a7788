//! One StretchCluster in the full tier: its manifest, its copies and its pods.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{EtcdClient, Node, World};
use crate::lab::{PATIENCE, Result, Run, eventually, is_in_state};

/// A StretchCluster in the test's namespace.
pub struct Stretch<'a> {
    /// Its name.
    pub name: String,
    /// What [`Stretch::apply`] applies. Edit it, and apply it again.
    pub spec: Value,
    /// Where it runs.
    pub world: &'a World,
}

impl World {
    /// An etcd with one broker in each member, not yet applied.
    pub fn etcd(&self, name: &str) -> Stretch<'_> {
        let pool = |node: &Node| json!({"name": *node.name, "member": *node.name, "replicas": 1});
        let pools = Vec::from_iter(self.nodes.iter().map(pool));
        Stretch {
            name: name.into(),
            spec: json!({
                "engine": "etcd",
                "image": self.images.etcd,
                "pools": pools,
                // With no request, a broker on a busy machine starves.
                "resources": {"requests": {"cpu": "200m"}},
            }),
            world: self,
        }
    }
}

impl Stretch<'_> {
    /// `NAMESPACE/NAME`. The group still knows those of earlier tests, which have the same name.
    pub fn key(&self) -> String {
        format!("{}/{}", self.world.namespace, self.name)
    }

    /// Its manifest.
    pub fn manifest(&self) -> Value {
        json!({
            "apiVersion": "stretchplane.dev/v1alpha1",
            "kind": "StretchCluster",
            "metadata": {"name": self.name, "namespace": self.world.namespace},
            "spec": self.spec,
        })
    }

    /// `kubectl apply` in one member.
    pub async fn apply(&self, node: &Node) -> Result {
        node.apply(&self.manifest().to_string()).await
    }

    /// What `plan -f` says of the spec as it is here.
    pub async fn plan(&self, node: &Node) -> Result<String> {
        node.stretchplane()
            .args(["plan", "-f", "-"])
            .run_with(&self.manifest().to_string())
            .await
    }

    /// One member's copy.
    pub async fn copy(&self, node: &Node) -> Result<Value> {
        node.get("stretchclusters", &self.world.namespace, &self.name)
            .await
    }

    /// Waits until a member's copy has this spec, and a status of it that is in a state such as
    /// `"Available=True Degraded=True"`. Returns that status.
    pub async fn reaches(&self, node: &Node, state: &str) -> Result<Value> {
        let what = format!("{} to be {state} in {}", self.name, node.name);
        eventually(&what, PATIENCE * 3, async || {
            let mut copy = self.copy(node).await?;
            ensure!(copy["spec"] == self.spec, "its spec is {}", copy["spec"]);
            let status = copy["status"].take();
            let current = status["observedGeneration"] == copy["metadata"]["generation"];
            ensure!(
                current && is_in_state(&status, state),
                "its status is {status}"
            );
            Ok(status)
        })
        .await
    }

    /// Waits until it is `Ready` in every member, and returns the last one's status.
    pub async fn ready(&self) -> Result<Value> {
        let mut status = Value::Null;
        for node in &self.world.nodes {
            status = self.reaches(node, "Ready=True").await?;
        }
        Ok(status)
    }

    /// Its pods in one member.
    pub async fn pods(&self, node: &Node) -> Result<Vec<Value>> {
        let ours = format!("stretchplane.dev/cluster={}", self.name);
        node.list("pods", &self.world.namespace, &ours).await
    }

    /// The id of each broker's container, by pod. Any restart changes it.
    pub async fn containers(&self) -> Result<BTreeMap<String, String>> {
        let mut containers = BTreeMap::new();
        for node in &self.world.nodes {
            for pod in self.pods(node).await? {
                let name = pod["metadata"]["name"]
                    .as_str()
                    .context("a pod has a name")?;
                let container = &pod["status"]["containerStatuses"][0];
                ensure!(
                    container["state"]["running"].is_object(),
                    "{name} does not run"
                );
                containers.insert(name.into(), container["containerID"].to_string());
            }
        }
        Ok(containers)
    }

    /// One of `spec.clients`, in one member. It keeps the files that its Secret has now.
    pub async fn named_client(&self, node: &Node, client: &str) -> Result<EtcdClient> {
        let secret = format!("{}-client-{client}", self.name);
        EtcdClient::new(node, &self.world.namespace, &secret).await
    }

    /// An application in one member.
    pub async fn client(&self, node: &Node) -> Result<EtcdClient> {
        EtcdClient::new(
            node,
            &self.world.namespace,
            &format!("{}-client", self.name),
        )
        .await
    }
}
