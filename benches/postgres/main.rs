//! Times PostgreSQL's failovers beside Patroni's, and its throughput beside replication that is set up by hand.
//!
//! It needs root, and fails if a target is missed; `docs/performance.md` has the method. Name parts to run only those.

#[path = "../../tests/lab/mod.rs"]
pub mod lab;

mod by_hand;
mod patroni;

use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::time::sleep;

use self::by_hand::ByHand;
use self::lab::full::Stretch;
use self::lab::{Lab, PATIENCE, Result, Run, eventually, median};
use self::patroni::Patroni;

const PARTS: [&str; 5] = ["cut", "150ms", "kill", "switchover", "pgbench"];
const ROUNDS: usize = 5;
const ROUNDS_OF_PATRONI: usize = 3;

#[derive(Clone, Copy)]
enum Event {
    Cut,
    Kill,
    Switchover,
}

fn main() -> ExitCode {
    // If there is an obstacle, `world` reports it.
    let _ = lab::full::enter_network();
    lab::run_alone("postgres", async |lab| {
        let is_met = measure(&lab, lab::chosen_parts(&PARTS)?).await?;
        ensure!(is_met, "a target was missed");
        Ok(())
    })
}

async fn measure(lab: &Lab, runs: impl Fn(&str) -> bool) -> Result<bool> {
    let world = lab.world().await?;
    let mut orders = world.postgres("orders").await?;
    orders.spec["clients"] = json!([{"name": "admin", "admin": true}]);
    orders.apply(&world["east"]).await?;
    orders.ready().await?;

    let (patroni, mut all_met) = (Patroni::start(lab).await?, true);
    let (mut freezes, mut switchovers) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS_OF_PATRONI {
        if ["cut", "150ms", "kill"].into_iter().any(&runs) {
            freezes.push(patroni.gap_after_a_freeze().await?);
        }
        if runs("switchover") {
            switchovers.push(patroni.gap_in_a_switchover().await?);
        }
    }
    patroni.stop();
    if runs("pgbench") {
        all_met &= throughput(&orders).await?;
    }

    for (part, event, theirs, target) in [
        ("kill", Event::Kill, &freezes, 0.07),
        ("switchover", Event::Switchover, &switchovers, 0.25),
        ("cut", Event::Cut, &freezes, 0.15),
        ("150ms", Event::Cut, &freezes, 0.25),
    ] {
        if !runs(part) {
            continue;
        }
        let _distance = match part {
            "150ms" => Some(
                world
                    .spread_out(Duration::from_millis(150), Duration::ZERO)
                    .await?,
            ),
            _ => None,
        };
        let mut gaps = Vec::new();
        for _ in 0..ROUNDS {
            gaps.push(gap(&orders, event).await?);
        }
        let [ours, theirs] = [&gaps, theirs].map(|it| median(it.clone()).as_secs_f64());
        all_met &= report(
            part,
            format!(
                "{ours:.2} s of {gaps:.2?}, against {theirs:.2} s: {:.2}",
                ours / theirs
            ),
            target,
            ours / theirs <= target,
        );
    }
    Ok(all_met)
}

fn report(part: &str, figures: String, target: f64, is_met: bool) -> bool {
    println!(
        "{part:<11} {figures} (target {target}: {})",
        if is_met { "met" } else { "MISSED" }
    );
    is_met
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
    if matches!(event, Event::Cut) {
        // The worst case: the operators must elect a leader first.
        world.let_lead(home).await?;
    }
    let app = orders.application(survivor, None).await?;
    let commits = app.keep_committing().await?;
    // Past kube-proxy's limit on its rate, and then to any moment between two heartbeats.
    sleep(Duration::from_secs(4) + Duration::from_secs(1).mul_f64(rand::random())).await;

    match event {
        Event::Cut => world.isolate(home).await?,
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

async fn throughput(orders: &Stretch<'_>) -> Result<bool> {
    let (home, _) = orders.primary(&orders.world["east"]).await?;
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
    let [ours, theirs] = rates.map(|it| f64::from(median(it)));
    let is_as_fast = report(
        "pgbench",
        format!("{ours} a second, against {theirs}: {:.2}", ours / theirs),
        0.95,
        ours / theirs >= 0.95,
    );

    let peak = r"select substring(pg_read_file('/proc/1/status') from 'VmHWM:\s*(\d+)')";
    let peak = admin.query(peak).await?.concat().parse::<f64>()? / 1024.0;
    Ok(report(
        "manager",
        format!("{peak:.1} MiB at its peak"),
        20.0,
        peak <= 20.0,
    ) && is_as_fast)
}

async fn rate(mut pgbench: Command, uri: &str) -> Result<u32> {
    let said = pgbench.args(["--client=8", "--time=8", uri]).run().await?;
    let rate = said
        .split_once("tps = ")
        .and_then(|(_, rest)| rest.split_once('.'));
    Ok(rate.context("pgbench gave no rate")?.0.parse()?)
}
