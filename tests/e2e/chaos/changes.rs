//! What people ask for meanwhile. They wait for none of it.

use std::time::Duration;

use anyhow::ensure;
use rand::Rng;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::clients::Clients;
use super::{CLIENT, Chaos};
use crate::lab::full::MEMBERS;
use crate::lab::{Result, Run, condition};

/// A command is interrupted after this, and its work goes on.
const ATTENTION: Duration = Duration::from_secs(4);

pub async fn make(chaos: &Chaos<'_>, clients: &Clients<'_>) -> Result {
    let (mut dice, mut sizes) = (chaos.dice(2), [1_u32; 3]);
    while chaos.pause(dice.random_range(8..35)).await {
        let (from, step) = (dice.random_range(0..3), dice.random_range(1..3));
        let to = (from + step) % 3;
        let (kind, made) = match dice.random_range(0..12) {
            0..3 => {
                let annotations = json!({"round": dice.random::<u32>().to_string()});
                (
                    "roll",
                    chaos
                        .edit(json!({"podTemplate": {"annotations": annotations}}))
                        .await,
                )
            }
            3..5 => {
                // There are always three to five brokers.
                let grows = sizes[from] == 0 || sizes.iter().sum::<u32>() == 3;
                sizes[from] = if grows {
                    sizes[from] + 1
                } else {
                    sizes[from] - 1
                };
                ("scale", chaos.edit(pools(sizes)).await)
            }
            5..7 if sizes[from] > 0 && sizes[to] < 2 => {
                (sizes[from], sizes[to]) = (sizes[from] - 1, sizes[to] + 1);
                ("move", chaos.edit(pools(sizes)).await)
            }
            5..8 => ("backup", chaos.command("backup now", "").await),
            8 | 9 => (
                "free space",
                timeout(ATTENTION * 3, clients.leave_free_space())
                    .await
                    .map_err(Into::into)
                    .flatten(),
            ),
            10 => (
                "new key",
                chaos.command("rotate", &format!("--client {CLIENT}")).await,
            ),
            _ if drop_old_authorities(chaos).await => continue,
            _ => ("new CAs", chaos.command("rotate", "--ca").await),
        };
        chaos.story.count_change(kind, made);
    }
    Ok(())
}

/// Returns whether a rotation was waiting for that. Our clients read their Secret at each connection.
pub async fn drop_old_authorities(chaos: &Chaos<'_>) -> bool {
    let copy = timeout(ATTENTION, chaos.orders.copy(&chaos.world["east"])).await;
    let waits = copy.is_ok_and(|copy| {
        copy.is_ok_and(|copy| {
            condition(&copy, "Progressing")["message"]
                .to_string()
                .contains("--drop-old")
        })
    });
    let dropped = match waits {
        true => chaos.command("rotate", "--ca --drop-old --yes").await.ok(),
        false => None,
    };
    dropped
        .inspect(|detail| chaos.story.count("old CAs dropped", detail))
        .is_some()
}

pub fn pools(sizes: [u32; 3]) -> Value {
    let pools = MEMBERS.iter().zip(sizes).filter(|(_, size)| *size > 0);
    let pool = |(member, replicas)| json!({"name": member, "member": member, "replicas": replicas});
    json!({"pools": Value::from_iter(pools.map(pool))})
}

impl Chaos<'_> {
    pub async fn edit(&self, spec: Value) -> Result<String> {
        let (namespace, patch) = (&self.world.namespace, json!({"spec": spec}));
        let edit = self.world["east"].patch("stretchclusters", namespace, "orders", &patch);
        timeout(ATTENTION, edit).await??;
        Ok(spec.to_string())
    }

    pub async fn command(&self, verb: &str, flags: &str) -> Result<String> {
        let line = format!("{verb} {} {flags}", self.orders.key());
        let mut command = self.world["west"].stretchplane();
        if let Ok(output) =
            timeout(ATTENTION, command.args(line.split_whitespace()).attempt()).await
        {
            let output = output?;
            ensure!(output.code == Some(0), "{}", output.stderr.trim());
        }
        Ok(line)
    }
}
