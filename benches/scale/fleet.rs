//! Many StretchClusters of three pools, and other people's objects beside them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::MEMBERS;
use crate::lab::{Group, Member, PATIENCE, Result, condition, eventually};

pub const NAMESPACE: &str = "data";
pub const VERSION: &str = "3.6.11";
const AT_ONCE: usize = 4;
pub const DEADLINE: Duration = Duration::from_secs(1800);

/// Every resource that the operator writes, Leases apart. Raft's state is among the Secrets.
pub fn written() -> impl Iterator<Item = &'static str> {
    crate::lab::CHILDREN
        .into_iter()
        .chain(["stretchclusters", "events"])
}

/// All have one length.
pub fn name(number: usize) -> String {
    format!("orders-{number:04}")
}

/// An etcd with one broker in each member.
pub fn ordinary() -> Value {
    let pools = MEMBERS.map(|member| json!({"name": member, "member": member, "replicas": 1}));
    json!({
        "engine": "etcd",
        "image": format!("etcd:v{VERSION}"),
        "pools": pools,
        // No pod runs here, and the deadline must not pass while we measure.
        "progressDeadlineSeconds": 86_400,
    })
}

pub struct Fleet<'a> {
    group: &'a Group,
    size: usize,
    /// How many more the group has refused.
    refused: usize,
}

impl<'a> Fleet<'a> {
    pub async fn new(group: &'a Group) -> Result<Self> {
        group.create_namespace(NAMESPACE).await?;
        Ok(Self {
            group,
            size: 0,
            refused: 0,
        })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns how many it added, once all have settled.
    pub async fn grow_to(&mut self, size: usize, spec: &Value) -> Result<usize> {
        let added = size - self.size;
        self.create_up_to(size, spec).await?;
        self.until_settled().await?;
        Ok(added)
    }

    /// Authors them in one member.
    pub async fn create_up_to(&mut self, size: usize, spec: &Value) -> Result {
        stream::iter(self.size..size)
            .map(|number| self.create(number, spec))
            .buffer_unordered(AT_ONCE)
            .try_for_each(async |_| Ok(()))
            .await?;
        self.size = size;
        Ok(())
    }

    /// How long one more takes to be `Stalled`, and its message.
    pub async fn refusal(&mut self, spec: &Value) -> Result<(Duration, String)> {
        let started = Instant::now();
        let name = self.create(self.size + self.refused, spec).await?;
        self.refused += 1;
        let message = self.objection(&name).await?.context("it was accepted")?;
        Ok((started.elapsed(), message))
    }

    /// Waits for the verdict on a StretchCluster's present spec, and returns it if it is a refusal.
    pub async fn objection(&self, name: &str) -> Result<Option<String>> {
        let author = &self.group.members[0].cluster;
        eventually("a verdict", PATIENCE, async || {
            let copy = author.get("stretchclusters", NAMESPACE, name).await?;
            let stalled = condition(&copy, "Stalled");
            ensure!(stalled["observedGeneration"] == copy["metadata"]["generation"]);
            ensure!(stalled["status"] != "Unknown", "{stalled}");
            Ok((stalled["status"] == "True").then(|| stalled["message"].to_string()))
        })
        .await
    }

    async fn create(&self, number: usize, spec: &Value) -> Result<String> {
        let manifest = json!({
            "apiVersion": "stretchplane.dev/v1alpha1",
            "kind": "StretchCluster",
            "metadata": {"name": name(number)},
            "spec": spec,
        });
        let author = &self.group.members[0].cluster;
        (author.create("stretchclusters", NAMESPACE, &manifest)).await?;
        Ok(name(number))
    }

    /// Half of them pods and half Secrets, in the StretchClusters' own namespace.
    pub async fn add_strangers(&self, member: &Member, count: usize) -> Result {
        let account = json!({"metadata": {"name": "stranger"}});
        member
            .cluster
            .create("serviceaccounts", NAMESPACE, &account)
            .await?;
        let create = async |number: usize| {
            let mut object = json!({"metadata": {"name": format!("stranger-{number}")}});
            let plural = if number.is_multiple_of(2) {
                object["spec"] = json!({"serviceAccountName": "stranger", "containers": [{"name": "a", "image": "a"}]});
                "pods"
            } else {
                object["stringData"] = json!({"key": "x".repeat(1000)});
                "secrets"
            };
            member
                .cluster
                .create(plural, NAMESPACE, &object)
                .await
                .map(drop)
        };
        stream::iter(0..count)
            .map(create)
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await
    }

    /// Waits until every member publishes every StretchCluster and has no work left, twice running.
    pub async fn until_settled(&self) -> Result {
        let (started, mut quiet_rounds) = (Instant::now(), 0);
        while quiet_rounds < 2 {
            ensure!(
                started.elapsed() < DEADLINE,
                "not settled after {DEADLINE:?}"
            );
            sleep(Duration::from_secs(3)).await;
            quiet_rounds += 1;
            for member in &self.group.members {
                if !self.is_settled(member).await? {
                    quiet_rounds = 0;
                    break;
                }
            }
        }
        Ok(())
    }

    async fn is_settled(&self, member: &Member) -> Result<bool> {
        let page = member.operator.metrics().await?;
        let pools = page
            .value(r#"operator_controller_objects{controller="nodepool"}"#)
            .unwrap_or(0.0);
        let waiting: f64 = page
            .select("workqueue_depth")
            .iter()
            .map(|sample| sample.value)
            .sum();
        let published = page.select("operator_stretchcluster_stalled").len();
        Ok(pools == self.size as f64 && published >= self.size && waiting == 0.0)
    }

    /// The version of every object that belongs to a StretchCluster.
    pub async fn versions(&self) -> Result<BTreeSet<String>> {
        let mut versions = BTreeSet::new();
        for member in &self.group.members {
            for plural in written() {
                let is_labelled = !["stretchclusters", "events"].contains(&plural);
                let selector = if is_labelled {
                    "stretchplane.dev/cluster"
                } else {
                    ""
                };
                for object in member.cluster.list(plural, NAMESPACE, selector).await? {
                    let metadata = &object["metadata"];
                    versions.insert(format!(
                        "{} {}",
                        metadata["uid"], metadata["resourceVersion"]
                    ));
                }
            }
        }
        Ok(versions)
    }
}
