//! Times a roll of three brokers beside a script that deletes each pod and waits for it.
//!
//! It needs root, and fails if the target is missed; `docs/performance.md` has the method.

#[path = "../tests/lab/mod.rs"]
pub mod lab;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use self::lab::full::{Stretch, World};
use self::lab::{PATIENCE, Result, condition, eventually, median};

/// etcd takes from 1 to 6 s to stop, whoever stops it, so a few rounds would measure luck.
const ROUNDS: usize = 9;
/// How many times as long as the script we may take.
const TARGET: f64 = 1.25;

#[derive(Clone, Copy, Debug)]
enum Roller {
    Script,
    Operator,
}

fn main() -> ExitCode {
    // If there is an obstacle, `world` reports it.
    let _ = lab::full::enter_network();
    lab::run_alone("roll", async |lab| {
        let world = lab.world().await?;
        let mut orders = world.etcd("orders");
        orders.apply(&world["east"]).await?;

        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            theirs.push(measure(Roller::Script, &world, &mut orders).await?);
            ours.push(measure(Roller::Operator, &world, &mut orders).await?);
        }
        let (ours, theirs) = (median(ours), median(theirs));
        let ratio = ours.div_duration_f64(theirs);
        println!("medians: operator {ours:.1?}, script {theirs:.1?}; {ratio:.2} times as long");
        let load = std::fs::read_to_string("/proc/loadavg")?;
        let load = load.split(' ').next().unwrap_or_default();
        println!("load average: {load}");
        ensure!(ratio <= TARGET, "the target is {TARGET} times at most");
        Ok(())
    })
}

/// One roll, from rest, under a client that writes all the time.
async fn measure(roller: Roller, world: &World, orders: &mut Stretch<'_>) -> Result<Duration> {
    orders.ready().await?;
    let client = orders.client(&world["east"]).await?;
    client.put("order", "shipped").await?;
    let (old, writer) = (orders.containers().await?, client.keep_writing());

    let started = Instant::now();
    match roller {
        Roller::Script => by_script(world, orders).await?,
        Roller::Operator => {
            let change = json!({"annotations": {"rolled-at": jiff::Timestamp::now()}});
            orders.spec["podTemplate"] = change;
            orders.apply(&world["east"]).await?;
            orders.reaches(&world["east"], "Ready=True").await?;
        }
    }
    let took = started.elapsed();

    let (new, writes) = (orders.containers().await?, writer.stop().await?);
    let all_rolled = old.iter().all(|(pod, id)| new[pod] != *id);
    ensure!(all_rolled, "some broker was not rolled");
    client.has_all(&writes).await?;
    let gap = writes.longest_gap;
    println!("{roller:?}: {took:.1?}; longest gap in writes {gap:.1?}");
    Ok(took)
}

/// It calls the API directly, so that starting `kubectl` does not count in our favour.
async fn by_script(world: &World, orders: &Stretch<'_>) -> Result {
    for node in &world.nodes {
        let name = format!("{}-{}-0", orders.name, node.name);
        let old = node.get("pods", &world.namespace, &name).await?;
        node.delete("pods", &world.namespace, &name).await?;
        eventually(&format!("{name} to return"), PATIENCE, async || {
            let pod = node.get("pods", &world.namespace, &name).await?;
            ensure!(pod["metadata"]["uid"] != old["metadata"]["uid"]);
            ensure!(condition(&pod, "Ready")["status"] == "True");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
