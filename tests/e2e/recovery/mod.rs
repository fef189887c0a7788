//! Getting data back: after a mistake, after the loss of a quorum, and after the loss of everything.

mod founding;
mod in_place;
mod keys;
mod lost_quorum;
mod surroundings;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::lab::full::{Node, Stretch, World};
use crate::lab::{Output, PATIENCE, Result, Run, S3, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    [
        founding::tests(),
        in_place::tests(),
        keys::tests(),
        lost_quorum::tests(),
        surroundings::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Founds `orders` in east, with backups, in a namespace at the `restricted` level of Pod Security.
async fn backed_up<'a>(world: &'a World, s3: &S3) -> Result<Stretch<'a>> {
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    for node in &world.nodes {
        node.patch("namespaces", "", &world.namespace, &restricted)
            .await?;
    }
    let mut orders = world.etcd("orders");
    orders.spec["backup"] = s3.at("orders");
    orders.apply(&world["east"]).await?;
    orders.ready().await?;
    orders.reaches(&world["east"], "BackedUp=True").await?;
    Ok(orders)
}

/// The member whose agent takes the backups.
pub async fn assignee<'a>(world: &'a World, orders: &Stretch<'_>) -> Result<&'a Node> {
    let copy = orders.copy(&world["east"]).await?;
    let message = condition(&copy, "BackedUp")["message"].to_string();
    let is_named = |node: &&Node| message.contains(&format!("in {}:", node.name));
    (world.nodes.iter().find(is_named)).with_context(|| format!("{message} names no member"))
}

async fn attempt(orders: &Stretch<'_>, node: &Node, line: &str) -> Result<Output> {
    let words = line.split(' ').map(|word| {
        if word == orders.name {
            orders.key()
        } else {
            word.to_owned()
        }
    });
    node.stretchplane().args(words).attempt().await
}

/// Fails unless the command ends with that code and says those words. Returns all that it said.
pub async fn says(
    orders: &Stretch<'_>,
    node: &Node,
    line: &str,
    code: i32,
    words: &str,
) -> Result<String> {
    let output = attempt(orders, node, line).await?;
    let said = format!("{}{}", output.stdout, output.stderr);
    ensure!(
        output.code == Some(code) && said.contains(words),
        "`{line}` gave {output:?}, and not {words:?}"
    );
    Ok(said)
}

/// Waits until the message of one member's condition holds `words`, and returns that copy.
pub async fn tells(orders: &Stretch<'_>, node: &Node, kind: &str, words: &str) -> Result<Value> {
    eventually(
        &format!("{kind} to say {words}"),
        PATIENCE * 2,
        async || {
            let copy = orders.copy(node).await?;
            let message = &condition(&copy, kind)["message"];
            ensure!(message.to_string().contains(words), "it says {message}");
            Ok(copy)
        },
    )
    .await
}

/// Waits until the store offers that revision.
pub async fn archived(orders: &Stretch<'_>, node: &Node, revision: i64) -> Result {
    eventually("the store to catch up", PATIENCE, async || {
        let listed = attempt(orders, node, "backup list orders -o json").await?;
        let catalogue: Value =
            serde_json::from_str(&listed.stdout).map_err(|_| anyhow::anyhow!("{listed:?}"))?;
        let newest = |list: &Value| {
            list.as_array()
                .and_then(|it| it.last().cloned())
                .unwrap_or_default()
        };
        let window = newest(&newest(&catalogue["timelines"])["windows"]);
        ensure!(
            window["lastRevision"].as_i64() >= Some(revision),
            "it has {window}"
        );
        Ok(())
    })
    .await
}
