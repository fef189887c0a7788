//! The gap in writes when a server of 2 GB moves in.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use crate::by_script::Servers;
use crate::lab::full::World;
use crate::lab::{PATIENCE, Result, Run, Targets, condition, eventually};

const COUNT: &str = "select count(*) from pgbench_history";

pub async fn measure(world: &World, old: &Servers<'_>, targets: &mut Targets) -> Result {
    old.query("create role shop superuser login password 'secret'")
        .await?;
    let secret = json!({"metadata": {"name": "old"}, "stringData": {"uri": format!("postgresql://shop:secret@{}", old.primary)}});
    for node in &world.nodes {
        node.create("secrets", &world.namespace, &secret).await?;
    }
    let (mut new, east) = (world.postgres("new").await?, &world["east"]);
    new.spec["source"] = json!({"server": {"secretName": "old"}});
    for node in &world.nodes {
        new.apply(node).await?;
    }
    eventually("three copies", PATIENCE * 8, async || {
        let message = condition(&new.copy(east).await?, "Progressing")["message"].to_string();
        ensure!(
            message.contains("every broker has caught up"),
            "it says {message}"
        );
        Ok(())
    })
    .await?;
    let shop = new.visitor(east, "new", "shop", "secret").await?;

    old.client("pgbench")?
        .args(["--client=8", "--time=15", &old.uri()])
        .run()
        .await?;
    let stopped = Instant::now();
    old.query("alter system set default_transaction_read_only = on")
        .await?;
    old.query("select pg_reload_conf()").await?;
    let first_commit = async {
        shop.query("create table moved ()").await?;
        Ok(stopped.elapsed())
    };
    let mut promote = east.stretchplane();
    let (_, gap) = tokio::try_join!(promote.args(["promote", &new.key()]).run(), first_commit)?;
    ensure!(
        shop.query(COUNT).await?.concat() == old.query(COUNT).await?.trim(),
        "commits have stayed behind"
    );
    targets.judge(
        format!("the gap in writes when moving in: {gap:.1?}; at most 5 s"),
        gap <= Duration::from_secs(5),
    );
    Ok(())
}
