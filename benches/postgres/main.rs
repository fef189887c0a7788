//! Times PostgreSQL's failovers beside Patroni's, and its throughput, backups and restores beside doing it by hand.
//!
//! It needs root, and fails if a target is missed; `docs/performance.md` has the method. Name parts to run only those.

#[path = "../../tests/lab/mod.rs"]
pub mod lab;

mod backups;
mod by_hand;
mod by_script;
mod moving_in;
mod patroni;

use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::time::sleep;

use self::by_hand::ByHand;
use self::lab::full::{Patroni, Stretch, World};
use self::lab::{Lab, PATIENCE, Result, Run, Targets, eventually, median};

const PARTS: [&str; 9] = [
    "cut",
    "150ms",
    "kill",
    "switchover",
    "pgbench",
    "archiving",
    "snapshot",
    "restore",
    "import",
];
const ROUNDS: usize = 5;
const ROUNDS_OF_PATRONI: usize = 3;

#[derive(Clone, Copy)]
enum Event {
    Cut,
    /// With the members 150 ms apart.
    DistantCut,
    Kill,
    Switchover,
}

fn main() -> ExitCode {
    // If there is an obstacle, `world` reports it.
    let _ = lab::full::enter_network();
    lab::run_alone("postgres", async |lab| {
        let (runs, world, mut targets) = (
            lab::chosen_parts(&PARTS)?,
            lab.world().await?,
            Targets::default(),
        );
        let (of_failovers, of_backups) = PARTS.split_at(5);
        if of_failovers.iter().any(|it| runs(it)) {
            let orders = found(&world, "orders").await?;
            measure(&lab, &orders, &runs, &mut targets).await?;
            delete(&orders).await?;
        }
        if of_backups.iter().any(|it| runs(it)) {
            backups::measure(&lab, found(&world, "large").await?, &runs, &mut targets).await?;
        }
        targets.all_met()
    })
}

async fn found<'a>(world: &'a World, name: &str) -> Result<Stretch<'a>> {
    let mut orders = world.postgres(name).await?;
    orders.spec["clients"] = json!([{"name": "admin", "admin": true}]);
    orders.apply(&world["east"]).await?;
    orders.ready().await?;
    Ok(orders)
}

/// So that it takes no CPU from what is timed next.
async fn delete(orders: &Stretch<'_>) -> Result {
    let world = orders.world;
    world["east"]
        .delete("stretchclusters", &world.namespace, &orders.name)
        .await?;
    eventually("its pods to go", PATIENCE * 2, async || {
        for node in &world.nodes {
            ensure!(orders.pods(node).await?.is_empty());
        }
        Ok(())
    })
    .await
}

async fn measure(
    lab: &Lab,
    orders: &Stretch<'_>,
    runs: impl Fn(&str) -> bool,
    targets: &mut Targets,
) -> Result {
    let patroni = Patroni::start(lab).await?;
    let (mut freezes, mut switchovers) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS_OF_PATRONI {
        if ["cut", "150ms", "kill"].into_iter().any(&runs) {
            freezes.push(patroni::gap_after_a_freeze(&patroni).await?);
        }
        if runs("switchover") {
            switchovers.push(patroni::gap_in_a_switchover(&patroni).await?);
        }
    }
    patroni.stop();
    if runs("pgbench") {
        throughput(orders, targets).await?;
    }

    for (part, event, theirs, target) in [
        ("kill", Event::Kill, &freezes, 0.07),
        ("switchover", Event::Switchover, &switchovers, 0.25),
        ("cut", Event::Cut, &freezes, 0.15),
        ("150ms", Event::DistantCut, &freezes, 0.25),
    ] {
        if !runs(part) {
            continue;
        }
        let mut gaps = Vec::new();
        for _ in 0..ROUNDS {
            gaps.push(gap(orders, event).await?);
        }
        targets.compare(part, gaps, theirs.clone(), target);
    }
    Ok(())
}

/// The longest time between two commits, through the Service of a member that does not have the primary.
async fn gap(orders: &Stretch<'_>, event: Event) -> Result<Duration> {
    let world = orders.world;
    orders.ready().await?;
    orders
        .reaches(world.settled().await?, "Ready=True FaultTolerant=True")
        .await?;
    let (home, primary) = orders.primary(&world["east"]).await?;
    let survivor = world.others(home)[0];
    if matches!(event, Event::Cut | Event::DistantCut) {
        // The worst case: the operators must elect a leader first.
        world.let_lead(home).await?;
    }
    // It ends with the round, so that the old primary's rewind is quick.
    let _distance = match event {
        Event::DistantCut => Some(
            world
                .spread_out(Duration::from_millis(150), Duration::ZERO)
                .await?,
        ),
        _ => None,
    };
    let app = orders.application(survivor, None).await?;
    let commits = app.keep_committing().await?;
    // Past kube-proxy's limit on its rate, and then to any moment between two heartbeats.
    sleep(Duration::from_secs(4) + Duration::from_secs(1).mul_f64(rand::random())).await;

    match event {
        Event::Cut | Event::DistantCut => world.isolate(home).await?,
        Event::Kill => home.signal_postmaster(&primary, "KILL").await?,
        Event::Switchover => drop(
            survivor
                .stretchplane()
                .args(["switchover", &orders.key()])
                .run()
                .await?,
        ),
    }
    // Polling would take CPU from what is timed.
    sleep(Duration::from_secs(6)).await;
    eventually("another primary", PATIENCE, async || {
        ensure!(orders.primary(survivor).await?.0.name != home.name);
        app.query("create table if not exists after_it ()").await
    })
    .await?;
    sleep(Duration::from_secs(1)).await;
    let commits = commits.stop().await?;
    app.has_all(&commits).await?;
    world.heal().await.map(|()| commits.longest_gap())
}

async fn throughput(orders: &Stretch<'_>, targets: &mut Targets) -> Result {
    let (home, primary) = orders.primary(&orders.world["east"]).await?;
    let admin = orders.application(home, Some("admin")).await?;
    let by_hand = ByHand::start(orders, home).await?;
    let both = || {
        anyhow::Ok([
            (admin.program("pgbench")?, admin.secret["uri"].clone()),
            (by_hand.program("pgbench")?, by_hand.uri.clone()),
        ])
    };
    for (mut pgbench, uri) in both()? {
        pgbench
            .args(["--initialize", "--scale=8", &uri])
            .run()
            .await?;
    }
    let mut rates = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for ((pgbench, uri), rates) in both()?.into_iter().zip(&mut rates) {
            rates.push(rate(pgbench, &uri).await?);
        }
    }
    by_hand.stop().await?;
    judge_rates("pgbench, against replication by hand", rates, 0.95, targets);
    let peak = home.peak_memory(&primary).await?;
    targets.judge(
        format!("the manager's memory: {peak:.1} MiB; at most 20"),
        peak <= 20.0,
    );
    Ok(())
}

fn judge_rates(what: &str, rates: [Vec<u32>; 2], least: f64, targets: &mut Targets) {
    println!("{what}: {rates:?}");
    let [ours, theirs] = rates.map(|it| f64::from(median(it)));
    let ratio = ours / theirs;
    targets.judge(
        format!("{what}: {ours} a second against {theirs}, {ratio:.2} times; at least {least}"),
        ratio >= least,
    );
}

async fn rate(mut pgbench: Command, uri: &str) -> Result<u32> {
    let said = pgbench.args(["--client=8", "--time=8", uri]).run().await?;
    let rate = said
        .split_once("tps = ")
        .and_then(|(_, rest)| rest.split_once('.'));
    Ok(rate.context("pgbench gave no rate")?.0.parse()?)
}
