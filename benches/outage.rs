//! Times what users see of a member that falls silent, beside etcd's own election.
//!
//! It needs root, and fails if a target is missed; `docs/performance.md` has the method. Name parts
//! to run only those.

#[path = "../tests/lab/mod.rs"]
pub mod lab;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use self::lab::full::{Node, Stretch, World};
use self::lab::{Metrics, PATIENCE, Result, http, is_in_state};

const PARTS: [&str; 3] = ["near", "150ms", "jitter"];
const ROUNDS: usize = 7;
const FAR: Duration = Duration::from_millis(150);
const POLL: Duration = Duration::from_millis(50);
const MEASURES: [&str; 3] = ["client Services", "status and gauges", "a change"];

/// What north is, who leads the operators, and whether north's operator dies a second before the cut.
const CASES: [(&str, &str, bool); 3] = [
    ("the operators' leader", "north", false),
    ("a follower", "east", false),
    ("its operator first", "east", true),
];

fn main() -> ExitCode {
    // If there is an obstacle, `world` reports it.
    let _ = lab::full::enter_network();
    lab::run_alone("outage", async |lab| {
        let runs = lab::chosen_parts(&PARTS)?;
        let world = lab.world().await?;
        let mut orders = world.etcd("orders");
        orders.apply(&world["east"]).await?;
        orders.ready().await?;

        let mut all_met = true;
        if runs("near") {
            println!("With no distance between the members");
            all_met &= compare(&world, &mut orders, [1.5, 1.5, 4.0]).await?;
        }
        if runs("150ms") {
            println!("At a round trip of {FAR:?}");
            let _distance = world.spread_out(FAR, Duration::ZERO).await?;
            all_met &= compare(&world, &mut orders, [4.0; 3]).await?;
        }
        if runs("jitter") {
            let _distance = world.spread_out(FAR, Duration::from_millis(50)).await?;
            rest(&world, &orders).await?;
            let wait = async {
                sleep(Duration::from_mins(10)).await;
                Ok(())
            };
            orders.holds_still_through(wait).await?;
            println!("Through ten minutes of jitter, no condition and no client Service changed");
        }
        let load = std::fs::read_to_string("/proc/loadavg")?;
        println!(
            "load average: {}",
            load.split(' ').next().unwrap_or_default()
        );
        ensure!(all_met, "a target was missed");
        Ok(())
    })
}

/// Returns whether each of [`MEASURES`] met its target.
async fn compare(world: &World, orders: &mut Stretch<'_>, targets: [f64; 3]) -> Result<bool> {
    let (mut elections, mut ours) = (Vec::new(), CASES.map(|_| Vec::new()));
    for _ in 0..ROUNDS {
        for ((_, leader, dies_first), times) in CASES.into_iter().zip(&mut ours) {
            elections.push(election(world, orders).await?);
            world.let_lead(&world[leader]).await?;
            times.push(lose_north(world, orders, dies_first).await?);
        }
    }
    let (base, worst) = median_and_worst(elections);
    println!("etcd has a new leader after {base:.2} s; at worst {worst:.2} s");
    let mut all_met = true;
    for ((role, ..), times) in CASES.into_iter().zip(ours) {
        for (index, (measure, target)) in MEASURES.into_iter().zip(targets).enumerate() {
            let (median, worst) = median_and_worst(times.iter().map(|it| it[index]).collect());
            let is_met = median / base <= target;
            println!(
                "{role:<22} {measure:<18} {median:.2} s; at worst {worst:.2} s; {:.1} times (target {target}: {})",
                median / base,
                if is_met { "met" } else { "MISSED" }
            );
            all_met &= is_met;
        }
    }
    Ok(all_met)
}

/// Waits until nothing is left of the last round, and then for any moment between two heartbeats.
async fn rest(world: &World, orders: &Stretch<'_>) -> Result {
    orders.ready().await?;
    for node in &world.nodes {
        time_until(Instant::now(), async || {
            Ok(orders.served_in(node).await?.len() == 3)
        })
        .await?;
    }
    world.settled().await?;
    sleep(Duration::from_secs(3) + Duration::from_millis(100).mul_f64(rand::random())).await;
    Ok(())
}

/// From freezing etcd's leader until the log of another broker says that it leads.
async fn election(world: &World, orders: &Stretch<'_>) -> Result<Duration> {
    rest(world, orders).await?;
    let mut brokers = Vec::new();
    for node in &world.nodes {
        let pod = orders.pods(node).await?.pop().context("it has a broker")?;
        let ip = pod["status"]["podIP"]
            .as_str()
            .context("it has an address")?;
        let page = http::get(format!("{ip}:2381").parse()?, "/metrics").await?;
        brokers.push((
            page.parse::<Metrics>()?.value("etcd_server_is_leader")? == 1.0,
            node,
            pod,
        ));
    }
    brokers.sort_by_key(|(leads, ..)| *leads);
    let (_, leader, pod) = brokers.pop().context("there are three")?;
    leader.signal(&pod, "SIGSTOP").await?;
    let frozen = jiff::Timestamp::now();

    let elected = lab::eventually("another broker to lead", PATIENCE, async || {
        sleep(Duration::from_secs(2)).await;
        let mut log = String::new();
        for (_, node, _) in &brokers {
            let pod = format!("orders-{}-0", node.name);
            log += &node
                .kubectl(&["logs", &pod, "--since=60s", "-n", &world.namespace])
                .await?;
        }
        let lines = log
            .lines()
            .filter(|line| line.contains("became leader at term"));
        let times = lines.filter_map(|line| {
            serde_json::from_str::<serde_json::Value>(line).ok()?["ts"]
                .as_str()?
                .parse()
                .ok()
        });
        times
            .filter(|it: &jiff::Timestamp| *it > frozen)
            .min()
            .context("none has said so")
    });
    let elected = elected.await;
    leader.signal(&pod, "SIGCONT").await?;
    Ok(elected?.duration_since(frozen).unsigned_abs())
}

/// The time for each of [`MEASURES`], in the slower of the two members that are left.
async fn lose_north(
    world: &World,
    orders: &mut Stretch<'_>,
    dies_first: bool,
) -> Result<[Duration; 3]> {
    rest(world, orders).await?;
    let (north, namespace) = (&world["north"], &world.namespace);
    let left = world.others(north);
    let mut pages = Vec::new();
    for node in &left {
        pages.push(lab::full::http_address(&node.active_operator().await?)?);
    }
    let client = format!("c{}", rand::random::<u16>());
    let (secret, clients) = (format!("orders-client-{client}"), json!([{"name": client}]));
    let gauge = format!(
        r#"operator_stretchcluster_member_reachable{{member="north",stretchcluster_namespace="{namespace}"}}"#
    );

    let dying = if dies_first {
        north.operator_pods().await?
    } else {
        Vec::new()
    };
    try_join_all(dying.iter().map(|pod| north.signal(pod, "SIGSTOP"))).await?;
    sleep(Duration::from_secs(dies_first.into())).await;
    world.isolate(north).await?;
    let cut = Instant::now();
    let change = json!({"spec": {"clients": clients}});
    world["east"]
        .patch("stretchclusters", namespace, "orders", &change)
        .await?;
    orders.spec["clients"] = clients;
    let orders = &*orders;
    let seen_in = async |(node, page): (&&Node, _)| {
        let services = time_until(cut, async || Ok(orders.served_in(node).await?.len() == 2));
        let status = time_until(cut, async || {
            let copy = orders.copy(node).await?;
            Ok(
                is_in_state(&copy["status"], "Degraded=True/ClusterUnreachable")
                    && http::get(page, "/metrics")
                        .await?
                        .parse::<Metrics>()?
                        .value(&gauge)?
                        == 0.0,
            )
        });
        let change = time_until(cut, async || {
            Ok(node.find("secrets", namespace, &secret).await?.is_some())
        });
        tokio::try_join!(services, status, change).map(<[Duration; 3]>::from)
    };
    let times = try_join_all(left.iter().zip(pages).map(seen_in)).await;
    world.heal().await?;
    try_join_all(dying.iter().map(|pod| north.signal(pod, "SIGCONT"))).await?;
    let slowest = |a: [Duration; 3], b: [Duration; 3]| std::array::from_fn(|at| a[at].max(b[at]));
    times?.into_iter().reduce(slowest).context("two are left")
}

async fn time_until(start: Instant, holds: impl AsyncFn() -> Result<bool>) -> Result<Duration> {
    while !holds().await? {
        ensure!(
            start.elapsed() < PATIENCE,
            "it has not happened in {PATIENCE:?}"
        );
        sleep(POLL).await;
    }
    Ok(start.elapsed())
}

fn median_and_worst(mut times: Vec<Duration>) -> (f64, f64) {
    times.sort();
    let seconds = |index: usize| times[index].as_secs_f64();
    (seconds(times.len() / 2), seconds(times.len() - 1))
}
