//! Restores, recoveries and `member recover`, while the faults go on and keys are shut out.
//!
//! Each takes writes back by design, so they come in a storm of their own, after the clients' history.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::ensure;
use rand::Rng;
use rand::seq::SliceRandom;
use tokio::time::{sleep, timeout};

use super::{CLIENT, Chaos, TIME_TO_RECOVER};
use crate::lab::full::Node;
use crate::lab::{PATIENCE, Result, Run, eventually, is_in_state};

#[derive(Clone, Copy)]
enum Disaster {
    Restore,
    LostQuorum,
    SplitGroup,
}

pub async fn strike(chaos: &Chaos<'_>) -> Result {
    let (mut dice, mut deck) = (chaos.dice(3), Vec::new());
    while chaos.pause(dice.random_range(2..15)).await {
        if deck.is_empty() {
            deck = vec![
                Disaster::Restore,
                Disaster::LostQuorum,
                Disaster::SplitGroup,
            ];
            deck.shuffle(&mut dice);
        }
        let node = &chaos.world.nodes[dice.random_range(0..3)];
        let others = chaos.world.others(node);
        let new_key = format!("rotate NAME --client {CLIENT}");
        match deck.pop() {
            Some(Disaster::Restore) => {
                chaos.ask("new key", others[0], &new_key).await;
                chaos
                    .ask("restore", node, "restore NAME --latest --yes")
                    .await;
            }
            Some(Disaster::LostQuorum) => lose_the_quorum(chaos, node).await?,
            _ => {
                chaos.world.isolate(node).await?;
                sleep(Duration::from_secs(4)).await;
                chaos.ask("new key", others[0], &new_key).await;
                chaos
                    .ask("member recover", node, "member recover --yes")
                    .await;
                chaos.world.heal().await?;
                // Two groups of which neither descends from the other would never merge.
                eventually("one group", TIME_TO_RECOVER, async || {
                    chaos.world.settled().await
                })
                .await?;
            }
        }
    }
    Ok(())
}

async fn lose_the_quorum(chaos: &Chaos<'_>, survivor: &Node) -> Result {
    for node in chaos.world.others(survivor) {
        for pod in timeout(PATIENCE, chaos.orders.pods(node))
            .await?
            .unwrap_or_default()
        {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            if pod["metadata"]["labels"]["stretchplane.dev/template"].is_string()
                && node.wipe_volume(&chaos.world.namespace, name).await.is_ok()
            {
                chaos.story.count("wiped volume", name);
            }
        }
    }
    eventually("the engine to serve again", TIME_TO_RECOVER, async || {
        sleep(Duration::from_secs(5)).await;
        let status = &chaos.orders.copy(survivor).await?["status"];
        ensure!(
            is_in_state(status, "Available=True Stalled=False Degraded=False"),
            "it is {status}"
        );
        Ok(())
    })
    .await
}

/// Does what status asks of a person. A loss can show late, as when an operator is killed just then.
pub async fn recover_when_stalled(chaos: &Chaos<'_>) -> Infallible {
    loop {
        for node in &chaos.world.nodes {
            sleep(Duration::from_secs(3)).await;
            if let Ok(Ok(copy)) = timeout(Duration::from_secs(5), chaos.orders.copy(node)).await
                && is_in_state(&copy["status"], "Available=False Stalled=True")
            {
                chaos.ask("recovery", node, "recover NAME --yes").await;
            }
        }
    }
}

impl Chaos<'_> {
    /// A refusal is as good an answer as any, and nobody waits for long.
    pub async fn ask(&self, kind: &'static str, node: &Node, line: &str) {
        let line = line.replace("NAME", &self.orders.key());
        let mut command = node.stretchplane();
        match timeout(
            Duration::from_secs(12),
            command.args(line.split(' ')).attempt(),
        )
        .await
        {
            Ok(Ok(output)) if output.code != Some(0) => self.story.tell(format!(
                "a {kind} came to nothing: {}",
                output.stderr.trim()
            )),
            _ => self.story.count(kind, &format!("{line}, in {}", node.name)),
        }
    }
}
