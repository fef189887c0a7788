//! Two sources of faults, which overlap: one strikes whole clusters, and the other single processes.

use std::time::Duration;

use anyhow::{Context, ensure};
use rand::Rng;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::Chaos;
use crate::lab::Result;
use crate::lab::full::Node;

/// A fault whose target does not answer in this time is left out.
pub const TIME_TO_AIM: Duration = Duration::from_secs(3);

pub async fn of_clusters(chaos: &Chaos<'_>) -> Result {
    let (world, mut dice) = (chaos.world, chaos.dice(0));
    while chaos.pause(dice.random_range(10..40)).await {
        let node = &world.nodes[dice.random_range(0..3)];
        let other = world.others(node)[dice.random_range(0..2)];
        let (name, length) = (&*node.name, Duration::from_secs(dice.random_range(2..30)));
        let begin = |kind, detail: &str| chaos.begin(kind, &format!("{detail}, for {length:?}"));
        match dice.random_range(0..8) {
            0..3 => {
                begin("partition", name);
                world.isolate(node).await?;
                sleep(length).await;
                world.heal().await?;
            }
            3..5 => {
                begin("one-way cut", &format!("from {name} to {}", other.name));
                world.cut(node, other).await?;
                sleep(length).await;
                world.heal().await?;
            }
            5 => {
                begin("halted cluster", name);
                let halt = async {
                    node.kill().await?;
                    sleep(length).await;
                    node.boot().await
                };
                chaos.without_status_from(node, halt).await?;
            }
            _ => {
                begin("frozen API server", name);
                chaos
                    .without_status_from(node, node.pause_api_server(length))
                    .await?;
            }
        }
        chaos.story.tell(format!("{name} is back"));
    }
    Ok(())
}

pub async fn of_processes(chaos: &Chaos<'_>) -> Result {
    let mut dice = chaos.dice(1);
    while chaos.pause(dice.random_range(10..40)).await {
        let node = &chaos.world.nodes[dice.random_range(0..3)];
        let (kind, length) = (
            dice.random_range(0..5),
            Duration::from_secs(dice.random_range(2..25)),
        );
        let struck = match kind {
            0 | 1 => {
                chaos
                    .without_status_from(
                        node,
                        chaos.strike_operator(node, (kind == 1).then_some(length)),
                    )
                    .await
            }
            2 | 3 => {
                chaos
                    .strike_broker(node, (kind == 3).then_some(length))
                    .await
            }
            _ => chaos.wipe_broker(node).await,
        };
        // Its target may have gone, or its cluster have been halted.
        if let Err(error) = struck {
            chaos.story.tell(format!(
                "a fault in {} came to nothing: {error:#}",
                node.name
            ));
        }
    }
    Ok(())
}

/// For the next test, if this one ended in the middle of a fault.
pub async fn end_all(chaos: &Chaos<'_>) -> Result {
    for node in &chaos.world.nodes {
        if node.runs().await? {
            node.signal_api_server("CONT").await?;
            for pod in node.operator_pods().await? {
                // One that does not run needs no thawing.
                let _ = node.signal(&pod, "SIGCONT").await;
            }
        }
    }
    Ok(())
}

impl Chaos<'_> {
    pub fn begin(&self, kind: &'static str, detail: &str) {
        self.sight.lock().last_fault = Some(Instant::now());
        self.story.count(kind, detail);
    }

    /// A member with no working operator or API server keeps its last status.
    async fn without_status_from(
        &self,
        node: &Node,
        fault: impl Future<Output = Result>,
    ) -> Result {
        self.sight.lock().mute.push(node.name.to_string());
        let outcome = fault.await;
        let mute = &mut self.sight.lock().mute;
        let place = mute.iter().position(|it| **it == *node.name);
        place.map(|place| mute.remove(place));
        outcome
    }

    async fn strike_operator(&self, node: &Node, freeze: Option<Duration>) -> Result {
        let pod = timeout(TIME_TO_AIM, node.active_operator()).await??;
        let kind = if freeze.is_some() {
            "frozen operator"
        } else {
            "killed operator"
        };
        self.strike(kind, node, &pod, freeze).await
    }

    async fn strike_broker(&self, node: &Node, freeze: Option<Duration>) -> Result {
        let kind = if freeze.is_some() {
            "frozen broker"
        } else {
            "killed broker"
        };
        self.strike(kind, node, &self.broker_in(node).await?, freeze)
            .await
    }

    async fn strike(
        &self,
        kind: &'static str,
        node: &Node,
        pod: &Value,
        freeze: Option<Duration>,
    ) -> Result {
        let name = pod["metadata"]["name"].as_str().unwrap_or_default();
        self.begin(kind, &format!("{name} in {}", node.name));
        let Some(length) = freeze else {
            return node.signal(pod, "SIGKILL").await;
        };
        node.signal(pod, "SIGSTOP").await?;
        sleep(length).await;
        self.story.tell(format!("{name} is thawed"));
        node.signal(pod, "SIGCONT").await
    }

    /// Nothing is promised once a majority of the volumes is gone.
    async fn wipe_broker(&self, node: &Node) -> Result {
        let pod = self.broker_in(node).await?;
        let name = pod["metadata"]["name"].as_str().context("it has a name")?;
        let is_spare = match self.orders.spec["engine"] == "postgres" {
            true => timeout(TIME_TO_AIM, super::postgres::has_three_copies(self, node)).await??,
            false => self.sight.lock().are_all_voters_healthy(),
        };
        ensure!(is_spare, "not every voter is known to have the data");
        self.begin("wiped volume", name);
        node.wipe_volume(&self.world.namespace, name).await
    }

    pub async fn broker_in(&self, node: &Node) -> Result<Value> {
        let mut pods = timeout(TIME_TO_AIM, self.orders.pods(node)).await??;
        pods.retain(|pod| pod["metadata"]["labels"]["stretchplane.dev/template"].is_string());
        pods.pop().context("it has no broker")
    }
}
