//! Installs the operator in the full tier as a user would: `bootstrap`, and then Helm in each member.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use futures::future::try_join_all;

use super::{Node, OPERATOR_NAMESPACE, World};
use crate::lab::{PATIENCE, Result, Run, eventually, tools};

/// Where each member's operator is reached.
pub const NODE_PORT: u16 = 30443;
const RELEASE: &str = "stretchplane";

impl World {
    /// Runs `stretchplane bootstrap` against all three clusters, unless that has been done.
    pub async fn bootstrap(&self) -> Result {
        let done = self.site.dir().join("bootstrapped");
        if done.exists() {
            return Ok(());
        }
        let mut bootstrap = self.lab.stretchplane();
        bootstrap.env("KUBECONFIG", self.kubeconfigs()?);
        bootstrap
            .arg("bootstrap")
            .arg("--output-dir")
            .arg(self.bootstrap_dir());
        for node in &self.nodes {
            bootstrap.arg(format!("--member={0}={0}", node.name));
            bootstrap.arg(format!("--peer={}={}:{NODE_PORT}", node.name, node.address));
        }
        bootstrap.run().await?;
        Ok(std::fs::write(done, "")?)
    }

    /// Installs this build wherever it is not the one that runs.
    pub async fn ensure_installed(&self) -> Result {
        let ensure = async |node: &Node| {
            let deployment = node
                .find("deployments", OPERATOR_NAMESPACE, RELEASE)
                .await?;
            let deployment = deployment.unwrap_or_default();
            let image = &deployment["spec"]["template"]["spec"]["containers"][0]["image"];
            let is_current = |image: &str| image.ends_with(&self.images.operator_tag);
            let is_narrowed = deployment.to_string().contains("--watch-namespace");
            if image.as_str().is_some_and(is_current)
                && deployment["spec"]["replicas"] != 0
                && !is_narrowed
            {
                node.operator_rolled_out().await
            } else {
                self.install(node, &[]).await
            }
        };
        try_join_all(self.nodes.iter().map(ensure)).await?;
        Ok(())
    }

    /// `helm upgrade --install`, with any further arguments, and waits for the rollout.
    pub async fn install(&self, node: &Node, arguments: &[&str]) -> Result {
        self.install_from(node, &tools::chart(), arguments).await
    }

    /// [`World::install`] with another chart.
    pub async fn install_from(&self, node: &Node, chart: &Path, arguments: &[&str]) -> Result {
        let mut helm = node.tool("helm")?;
        helm.args(["upgrade", "--install", RELEASE]).arg(chart);
        helm.args(["--namespace", OPERATOR_NAMESPACE, "--values"]);
        helm.arg(self.bootstrap_dir().join(&*node.name).join("values.yaml"));
        helm.arg(format!("--set=image.tag={}", self.images.operator_tag));
        helm.arg(format!(
            "--set=service.type=NodePort,service.nodePort={NODE_PORT}"
        ));
        helm.args(arguments).run().await?;
        node.operator_rolled_out().await
    }

    /// `helm rollback` to the revision before, and waits for the rollout.
    pub async fn roll_back(&self, node: &Node) -> Result {
        let mut helm = node.tool("helm")?;
        helm.args(["rollback", RELEASE, "--namespace", OPERATOR_NAMESPACE]);
        helm.run().await?;
        node.operator_rolled_out().await
    }

    /// Uninstalls everywhere and deletes the raft state, so that the next install founds a group.
    pub async fn dissolve_group(&self) -> Result {
        try_join_all(self.nodes.iter().map(|node| self.uninstall(node))).await?;
        for node in &self.nodes {
            for secret in node.list("secrets", OPERATOR_NAMESPACE, "").await? {
                let name = secret["metadata"]["name"].as_str().unwrap_or_default();
                if name.starts_with("stretchplane-raft") {
                    node.delete("secrets", OPERATOR_NAMESPACE, name).await?;
                }
            }
        }
        Ok(())
    }

    /// `helm uninstall`, and waits until the operator's pods are gone.
    pub async fn uninstall(&self, node: &Node) -> Result {
        let mut helm = node.tool("helm")?;
        helm.args(["uninstall", RELEASE, "--namespace", OPERATOR_NAMESPACE]);
        helm.arg("--ignore-not-found").run().await?;
        eventually("the operator's pods to go", PATIENCE, async || {
            ensure!(node.list("pods", OPERATOR_NAMESPACE, "").await?.is_empty());
            Ok(())
        })
        .await
    }

    /// A value for `KUBECONFIG` that has a context for each member.
    pub fn kubeconfigs(&self) -> Result<OsString> {
        let files = self.nodes.iter().map(|node| node.kubeconfig());
        Ok(std::env::join_paths(files)?)
    }

    /// Holds the group's CA.
    pub fn bootstrap_dir(&self) -> PathBuf {
        self.site.dir().join("bootstrap")
    }
}

impl Node {
    pub(super) async fn operator_rolled_out(&self) -> Result {
        let what = format!("the operator to roll out in {}", self.name);
        eventually(&what, PATIENCE * 2, async || {
            let deployment = self.get("deployments", OPERATOR_NAMESPACE, RELEASE).await?;
            let status = &deployment["status"];
            let counts = ["replicas", "updatedReplicas", "readyReplicas"];
            ensure!(
                status["observedGeneration"] == deployment["metadata"]["generation"]
                    && counts
                        .iter()
                        .all(|count| status[count] == deployment["spec"]["replicas"]),
                "its status is {status}"
            );
            Ok(())
        })
        .await
    }
}
