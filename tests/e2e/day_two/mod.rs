//! Changing, mending and deleting a stretched etcd that is in use.
//!
//! Founding an engine is dear, so each test takes one through several things in turn.

mod certificates;
mod clients;
mod damage;
mod gateway;
mod gitops;
mod maintenance;
mod outside;
mod policy;
mod previews;
mod roll;
mod scale;
mod space;
mod teams;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::lab::full::{Change, EtcdClient, Node, Stretch, World};
use crate::lab::monitoring::items;
use crate::lab::{PATIENCE, Result, Run, Test, condition, consistently, eventually};

pub fn tests() -> Vec<Test> {
    let topics = [
        clients::tests(),
        damage::tests(),
        gateway::tests(),
        gitops::tests(),
        previews::tests(),
        roll::tests(),
        scale::tests(),
        space::tests(),
        teams::tests(),
        maintenance::tests(),
    ];
    topics.into_iter().flatten().collect()
}

/// A StretchCluster that is authored in east, and an application beside it.
struct Scene<'a> {
    world: &'a World,
    east: &'a Node,
    orders: Stretch<'a>,
    client: EtcdClient,
}

impl<'a> Scene<'a> {
    async fn found(world: &'a World, orders: Stretch<'a>) -> Result<Self> {
        let east = &world["east"];
        orders.apply(east).await?;
        orders.ready().await?;
        let client = orders.client(east).await?;
        client.put("order", "shipped").await?;
        Ok(Self {
            world,
            east,
            orders,
            client,
        })
    }

    async fn apply(&self) -> Result {
        self.orders.apply(self.east).await
    }

    async fn reaches(&self, state: &str) -> Result<Value> {
        self.orders.reaches(self.east, state).await
    }

    /// Fails unless a condition's message holds `words`.
    async fn says(&self, kind: &str, words: &str) -> Result {
        eventually(&format!("{kind} to say {words}"), PATIENCE, async || {
            let message = condition(&self.orders.copy(self.east).await?, kind)["message"].clone();
            ensure!(message.to_string().contains(words), "it says {message}");
            Ok(())
        })
        .await
    }

    /// Runs one of our commands in west, with NAME for the StretchCluster, and returns what it said.
    async fn run(&self, line: &str) -> Result<String> {
        let line = line.replace("NAME", &self.orders.key());
        self.world["west"]
            .stretchplane()
            .args(line.split(' '))
            .run()
            .await
    }

    async fn plan(&self) -> Result<String> {
        self.orders.plan(self.east).await
    }

    async fn history_has(&self, words: &str) -> Result {
        eventually(
            &format!("the history to have {words}"),
            PATIENCE * 2,
            async || {
                let history = self.run("history NAME").await?;
                ensure!(history.contains(words), "it is {history}");
                Ok(())
            },
        )
        .await
    }

    /// Fails unless one pool's broker serves what was written at the founding.
    async fn has_the_order_in(&self, pool: &str) -> Result {
        assert_eq!(self.client.only(pool)?.get("order").await?, "shipped");
        Ok(())
    }

    /// The brokers that have started anew since `before`.
    async fn restarted_since(&self, before: &BTreeMap<String, String>) -> Result<Vec<String>> {
        let now = self.orders.containers().await?;
        let restarted = before.iter().filter(|(pod, id)| now.get(*pod) != Some(id));
        Ok(restarted.map(|(pod, _)| pod.clone()).collect())
    }

    /// Runs `work`, and fails if two members are ever without a running broker meanwhile. It looks
    /// at the pods themselves rather than at our status.
    async fn one_at_a_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runs = |pod: &Value| {
            pod["metadata"]["deletionTimestamp"].is_null()
                && pod["status"]["containerStatuses"][0]["state"]["running"].is_object()
        };
        let guard = consistently("at most one broker being down", Duration::MAX, async || {
            let mut down = Vec::new();
            for node in &self.world.nodes {
                if !self.orders.pods(node).await?.iter().any(runs) {
                    down.push(&node.name);
                }
            }
            ensure!(down.len() <= 1, "those in {down:?} are");
            Ok(())
        });
        tokio::select! {
            outcome = work => outcome,
            Err(error) = guard => Err(error),
        }
    }

    /// Kills the operators' leader in the middle of a change, once any member's status shows that
    /// the change `has_begun`.
    ///
    /// That must stay true for the rest of the change. The details of a status are written once a
    /// second at most, so a count that lasts for half a second may be shown nowhere.
    async fn kill_leader_once(&self, has_begun: impl Fn(&Value) -> bool) -> Result {
        let timeline = self.world.timeline.from_now();
        let leader = self.world.settled().await?;
        let replica = leader.active_operator().await?;
        let is_midway =
            |change: &Change| change.is("Progressing=True") && has_begun(&change.status);
        eventually("the change to begin", PATIENCE * 3, async || {
            ensure!(timeline.changes().iter().any(is_midway));
            Ok(())
        })
        .await?;
        leader.signal(&replica, "SIGKILL").await
    }
}

/// A broker's entry in a status.
fn broker<'a>(status: &'a Value, name: &str) -> Result<&'a Value> {
    let found = items(&status["brokers"]).find(|broker| broker["name"] == name);
    found.with_context(|| format!("the status has no broker {name}"))
}

/// Waits until a member's copy has at least `count` Events of one reason, and returns their notes.
async fn events(world: &World, node: &Node, reason: &str, count: usize) -> Result<Vec<String>> {
    let what = format!("{count} of the Event {reason} in {}", node.name);
    eventually(&what, PATIENCE, async || {
        let mut events = node.list("events", &world.namespace, "").await?;
        events.retain(|it| it["involvedObject"]["kind"] == "StretchCluster");
        events.retain(|it| it["reason"] == reason);
        events.sort_by_key(|it| it["eventTime"].to_string());
        ensure!(events.len() >= count, "there are {}", events.len());
        let notes = events.iter().filter_map(|it| it["message"].as_str());
        Ok(notes.map(String::from).collect())
    })
    .await
}

/// Waits until a node drain could, or could not, take a member's first broker. It takes none.
async fn eviction_is(allowed: bool, world: &World, node: &Node) -> Result {
    let (namespace, pod) = (&world.namespace, format!("orders-{}-0", node.name));
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction?dryRun=All");
    let eviction = serde_json::json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let what = format!("the budget of {pod} to change");
    eventually(&what, PATIENCE, async || {
        match node
            .request(http::Method::POST, &path, Some(&eviction))
            .await
        {
            Ok(_) => ensure!(allowed, "it could be evicted"),
            Err(error) if !allowed && format!("{error:#}").contains("disruption budget") => {}
            Err(error) => return Err(error),
        }
        Ok(())
    })
    .await
}
