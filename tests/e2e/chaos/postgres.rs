//! PostgreSQL under the same faults, and under second faults in the middle of its failovers.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use rand::Rng;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::faults::{self, TIME_TO_AIM};
use super::{Chaos, bank, becomes_ready, changes, comes_to_rest, disasters};
use crate::lab::full::{MEMBERS, Node};
use crate::lab::{self, Lab, PATIENCE, Result, Run, eventually};
use crate::postgres::until_archived;

const ADMIN: Option<&str> = Some("admin");

pub async fn no_commit_is_lost(lab: Lab, seed: u64, length: Duration) -> Result {
    let world = lab.world().await?;
    let mut orders = world.postgres("orders").await?;
    orders.spec["clients"] = json!([{"name": "admin", "admin": true}]);
    orders.spec["backup"] = world.store().await?.at("orders");
    orders.apply(&world["east"]).await?;
    orders
        .reaches(&world["east"], "Ready=True BackedUp=True")
        .await?;
    let chaos = Chaos::new(orders, seed, length);
    let storms = async {
        let books = run(&chaos).await?;
        if lab::is_set("STRETCHPLANE_TEST_LONG") {
            *chaos.calm.lock() = Instant::now() + length / 2;
            the_books_outlive_restores(&chaos, &books).await?;
        }
        Ok(())
    };
    chaos.end(&lab, storms.await).await
}

/// Nobody writes, so whatever restores begin, end or are called off, the books must stay as they are.
async fn the_books_outlive_restores(chaos: &Chaos<'_>, books: &bank::Books) -> Result {
    let (orders, east, mut dice) = (&chaos.orders, &chaos.world["east"], chaos.dice(4));
    let app = orders.application(east, None).await?;
    until_archived(orders, &app, east).await?;
    let restore = async {
        while chaos.pause(dice.random_range(5..40)).await {
            let (kind, line) = match dice.random_range(0..5) {
                0 => ("undo", "restore NAME --undo --yes"),
                1 => ("restore called off", "restore NAME --cancel"),
                2 => ("new key", "rotate NAME --client admin"),
                _ => ("restore", "restore NAME --latest --yes"),
            };
            chaos
                .ask(kind, &chaos.world.nodes[dice.random_range(0..3)], line)
                .await;
        }
        anyhow::Ok(())
    };
    let storm = async {
        tokio::try_join!(
            faults::of_clusters(chaos),
            faults::of_processes(chaos),
            restore
        )?;
        chaos.story.tell("the restores have stopped");
        becomes_ready(chaos).await
    };
    tokio::select! {
        done = storm => done?,
        never = disasters::recover_when_stalled(chaos) => match never {},
    }
    ensure!(
        bank::Books::read(&app).await? == *books,
        "the restores have changed the books"
    );
    east.stretchplane()
        .args(["restore", &orders.key(), "--latest", "--yes"])
        .run()
        .await?;
    ensure!(
        bank::Books::read(&app).await? == *books,
        "the store has other books"
    );
    Ok(())
}

async fn run(chaos: &Chaos<'_>) -> Result<bank::Books> {
    let (orders, stop) = (&chaos.orders, CancellationToken::new());
    let apps = try_join_all(
        chaos
            .world
            .nodes
            .iter()
            .map(|node| orders.application(node, None)),
    )
    .await?;
    bank::open(&apps[0]).await?;
    let storm = async {
        tokio::try_join!(
            faults::of_clusters(chaos),
            faults::of_processes(chaos),
            strike_twice(chaos),
            make_changes(chaos)
        )?;
        chaos.story.tell("the faults have stopped");
        becomes_ready(chaos).await?;
        stop.cancel();
        anyhow::Ok(())
    };
    let clients = apps
        .iter()
        .zip(10..)
        .map(|(app, source)| bank::transfer(app, chaos.dice(source), &stop));
    let receipts = tokio::try_join!(storm, try_join_all(clients))?.1.concat();

    let books = eventually("every broker to equal the primary", PATIENCE, async || {
        let books = bank::Books::read(&apps[0]).await?;
        for node in &chaos.world.nodes {
            let mut reader = orders.application(node, None).await?;
            for pod in orders.pods(node).await? {
                reader.address = pod["status"]["podIP"]
                    .as_str()
                    .context("it has no address")?
                    .parse()?;
                ensure!(
                    bank::Books::read(&reader).await? == books,
                    "{} differs",
                    pod["metadata"]["name"]
                );
            }
        }
        Ok(books)
    });
    let books = books.await?;
    books.check(&receipts)?;
    books.check_that_it_can_fail(&receipts)?;
    let timeline = apps[0]
        .query("select ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int")
        .await?;
    eprintln!(
        "{} commits were acknowledged, up to timeline {}",
        receipts.len(),
        timeline.concat()
    );
    comes_to_rest(chaos).await.map(|()| books)
}

/// Asks the primary itself, since a status may be old.
pub async fn has_three_copies(chaos: &Chaos<'_>, node: &Node) -> Result<bool> {
    let listed = "select count(*) >= 2 from pg_stat_replication where sync_state = 'quorum' and reply_time > now() - interval '2s'";
    Ok(chaos
        .orders
        .application(node, ADMIN)
        .await?
        .query(listed)
        .await?
        == ["t"])
}

/// Kills the primary, and something else before its successor can have taken over.
async fn strike_twice(chaos: &Chaos<'_>) -> Result {
    let (world, mut dice) = (chaos.world, chaos.dice(3));
    while chaos.pause(dice.random_range(20..60)).await {
        let (asked, other) = (
            &world.nodes[dice.random_range(0..3)],
            dice.random_range(0..2),
        );
        let (delay, kind) = (
            Duration::from_millis(dice.random_range(0..700)),
            dice.random_range(0..3),
        );
        let struck = async {
            let (home, primary) = timeout(TIME_TO_AIM, chaos.orders.primary(asked)).await??;
            let other = world.others(home)[other];
            let (standby, operator) = (
                chaos.broker_in(other).await?,
                timeout(TIME_TO_AIM, other.active_operator()).await??,
            );
            chaos.begin("killed primary", &home.name);
            home.signal_postmaster(&primary, "KILL").await?;
            sleep(delay).await;
            chaos.begin(
                "second fault",
                &format!(
                    "{} in {}",
                    ["server", "container", "operator"][kind],
                    other.name
                ),
            );
            match kind {
                0 => other.signal_postmaster(&standby, "KILL").await,
                1 => other.signal(&standby, "SIGKILL").await,
                _ => other.signal(&operator, "SIGKILL").await,
            }
        };
        if let Err(error) = struck.await {
            chaos
                .story
                .tell(format!("a double fault came to nothing: {error:#}"));
        }
    }
    Ok(())
}

async fn make_changes(chaos: &Chaos<'_>) -> Result {
    let (mut dice, mut sizes) = (chaos.dice(2), [1_u32; 3]);
    while chaos.pause(dice.random_range(15..45)).await {
        let member = dice.random_range(0..3);
        let (kind, made) = match dice.random_range(0..6) {
            0 | 1 => (
                "switchover",
                chaos
                    .command("switchover", &format!("--to {}", MEMBERS[member]))
                    .await,
            ),
            2 => (
                "reload",
                chaos
                    .edit(json!({"config": {"work_mem": dice.random_range(1024..8192)}}))
                    .await,
            ),
            3 => (
                "roll",
                chaos
                    .edit(json!({"config": {"max_connections": dice.random_range(80..120)}}))
                    .await,
            ),
            4 => ("new key", chaos.command("rotate", "--client admin").await),
            _ => {
                sizes[member] = 3 - sizes[member];
                ("scale", chaos.edit(changes::pools(sizes)).await)
            }
        };
        chaos.story.count_change(kind, made);
    }
    Ok(())
}
