//! Many StretchClusters of three pools, and other people's objects beside them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::MEMBERS;
use crate::lab::{Group, Member, PATIENCE, Result, condition, eventually};

const NAMESPACE: &str = "data";
const AT_ONCE: usize = 4;
const DEADLINE: Duration = Duration::from_secs(1800);

/// Every resource that the operator writes, Leases apart. Raft's state is among the Secrets.
pub const WRITTEN: [&str; 9] = [
    "stretchclusters",
    "nodepools",
    "statefulsets",
    "services",
    "endpointslices",
    "poddisruptionbudgets",
    "configmaps",
    "secrets",
    "events",
];

pub struct Fleet<'a> {
    group: &'a Group,
    size: usize,
    /// How many of them are not paused.
    with_pools: usize,
}

impl<'a> Fleet<'a> {
    pub async fn new(group: &'a Group) -> Result<Self> {
        group.create_namespace(NAMESPACE).await?;
        Ok(Self {
            group,
            size: 0,
            with_pools: 0,
        })
    }

    /// Authors them in one member, and returns how many it added once all have settled.
    pub async fn grow_to(&mut self, size: usize) -> Result<usize> {
        let added = size - self.size;
        self.with_pools += added;
        self.add(added, false).await?;
        Ok(added)
    }

    /// A paused StretchCluster takes a place in the group, and costs the API servers little.
    pub async fn pad_to(&mut self, size: usize) -> Result {
        self.add(size - self.size, true).await
    }

    /// How long one more takes to be `Stalled`, and its message.
    pub async fn refusal(&self) -> Result<(Duration, String)> {
        let (started, author) = (Instant::now(), &self.group.members[0].cluster);
        let name = self.create(self.size, false).await?;
        eventually("a refusal", PATIENCE, async || {
            let copy = author.get("stretchclusters", NAMESPACE, &name).await?;
            let stalled = condition(&copy, "Stalled");
            ensure!(stalled["status"] == "True", "{}", copy["status"]);
            Ok((started.elapsed(), stalled["message"].to_string()))
        })
        .await
    }

    async fn add(&mut self, count: usize, paused: bool) -> Result {
        stream::iter(self.size..self.size + count)
            .map(|number| self.create(number, paused))
            .buffer_unordered(AT_ONCE)
            .try_for_each(async |_| Ok(()))
            .await?;
        self.size += count;
        self.until_settled().await
    }

    async fn create(&self, number: usize, paused: bool) -> Result<String> {
        let name = format!("orders-{number}");
        let pools = MEMBERS.map(|member| json!({"name": member, "member": member, "replicas": 1}));
        let manifest = json!({
            "apiVersion": "stretchplane.dev/v1alpha1",
            "kind": "StretchCluster",
            "metadata": {"name": name},
            "spec": {
                "engine": "etcd",
                "image": "etcd:v3.6.11",
                "pools": pools,
                "paused": paused,
                // No pod runs here, and the deadline must not pass while we measure.
                "progressDeadlineSeconds": 86_400,
            },
        });
        let author = &self.group.members[0].cluster;
        (author.create("stretchclusters", NAMESPACE, &manifest)).await?;
        Ok(name)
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
        Ok(pools == self.with_pools as f64 && published == self.size && waiting == 0.0)
    }

    /// The version of every object that belongs to a StretchCluster.
    pub async fn versions(&self) -> Result<BTreeSet<String>> {
        let mut versions = BTreeSet::new();
        for member in &self.group.members {
            for plural in WRITTEN {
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
