//! Random histories of a real PostgreSQL, with failovers and faults of the store. Every point that the test has recorded
//! is then restored, by its time and by its LSN, and must have the very rows that it had.

use std::time::Duration;

use anyhow::{Context, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{WHOLE, founded, kill_primary, moves_from, run, until_archived};
use crate::lab::full::{Application, Stretch};
use crate::lab::{self, Lab, Result, S3, Seeder, Test};
use crate::recovery::assignee;

const STEPS: u32 = 24;
const DIGEST: &str =
    "select md5(coalesce(string_agg(it::text, ',' order by id), '')) from rows as it";

pub fn tests() -> Vec<Test> {
    let seeds = lab::setting("STRETCHPLANE_SEEDS")
        .ok()
        .flatten()
        .unwrap_or(1);
    let tests = lab::tests![every_point_comes_back_as_it_was].into_iter();
    tests
        .map(|it| it.longer_by(Duration::from_mins(10 * seeds)))
        .collect()
}

struct Point {
    step: String,
    time: String,
    lsn: i64,
    digest: String,
}

async fn every_point_comes_back_as_it_was(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let orders = founded(&world, |spec| {
        spec["backup"] = s3.at("orders");
        spec["clients"] = json!([{"name": "admin", "admin": true}]);
    })
    .await?;
    let admin = orders.application(east, Some("admin")).await?;
    admin
        .query("create table rows (id serial primary key, value text); create table marks ()")
        .await?;
    orders.reaches(east, "BackedUp=True").await?;
    let seeder = Seeder::new(&lab, &s3, "orders")?;

    let first = lab::setting("STRETCHPLANE_FIRST_SEED")?.unwrap_or(0);
    for seed in first..first + lab::setting("STRETCHPLANE_SEEDS")?.unwrap_or(1) {
        let (mut dice, mut points) = (StdRng::seed_from_u64(seed), Vec::new());
        let commits = orders
            .application(east, None)
            .await?
            .keep_committing()
            .await?;
        for _ in 0..STEPS {
            let step = take_a_step(&orders, &admin, &s3, &mut dice)
                .await
                .with_context(|| format!("with the seed {seed}"))?;
            // The mark's commit makes all before it safe from a failover.
            let seen = format!(
                "select ({DIGEST}), to_json(clock_timestamp()) #>> '{{}}', pg_current_wal_insert_lsn() - '0/0'; insert into marks default values"
            );
            let seen = admin.query(&seen).await?.concat();
            let [digest, time, lsn] = seen
                .split('|')
                .collect::<Vec<_>>()
                .try_into()
                .ok()
                .context("no point")?;
            points.push(Point {
                step,
                time: time.to_owned(),
                lsn: lsn.parse()?,
                digest: digest.to_owned(),
            });
        }
        commits.stop().await?;
        until_archived(&orders, &admin, east).await?;
        for (
            index,
            Point {
                step,
                time,
                lsn,
                digest,
            },
        ) in points.iter().enumerate()
        {
            let goal = if dice.random() {
                json!({"Time": time})
            } else {
                json!({"Lsn": lsn})
            };
            let found = async {
                lab.ask_directory(&seeder.restore(&goal).await?.data, DIGEST)
                    .await
            }
            .await;
            ensure!(
                found.as_ref().is_ok_and(|it| it.contains(digest)),
                "seed {seed}, after step {index} ({step}), at {goal}: {found:?}"
            );
        }
    }
    Ok(())
}

/// Returns what it was.
async fn take_a_step(
    orders: &Stretch<'_>,
    admin: &Application,
    s3: &S3,
    dice: &mut StdRng,
) -> Result<String> {
    let (world, east) = (orders.world, &orders.world["east"]);
    let (count, kind) = (dice.random_range(1..2000), dice.random_range(0..16));
    let write = format!(
        "insert into rows (value) select md5(random()::text) from generate_series(1, {count})"
    );
    let statement = match kind {
        0..3 => write,
        3 => format!("update rows set value = md5(value) where id % 2000 < {count}"),
        4 => format!("delete from rows where id % 7 = {}", count % 7),
        5 => format!("begin; {write}; rollback"),
        // One record that is longer than a segment of the store.
        6 => {
            format!("select pg_logical_emit_message(true, 'test', repeat('x', 20000000)); {write}")
        }
        7 => format!("select pg_switch_wal(); {write}"),
        8 => "checkpoint".to_owned(),
        9 => return run(orders, east, "backup now NAME").await,
        10 | 11 => {
            s3.process().signal(Signal::STOP);
            let written = admin.query(&write).await;
            sleep(Duration::from_secs(3)).await;
            s3.process().signal(Signal::CONT);
            return written.map(|_| "a frozen store".to_owned());
        }
        12 => {
            let agents = [
                "-n",
                &world.namespace,
                "delete",
                "pods",
                "--wait=false",
                "-l",
                "stretchplane.dev/agent=archive",
            ];
            assignee(world, orders).await?.kubectl(&agents).await?;
            write
        }
        _ => {
            orders.ready().await?;
            orders.reaches(east, WHOLE).await?;
            let (home, _) = orders.primary(east).await?;
            let survivor = world.others(home)[0];
            match kind {
                13 => drop(run(orders, east, "switchover NAME").await?),
                14 => drop(kill_primary(orders, &orders.application(east, None).await?).await?),
                // The failover discards this, so no restore may have it.
                _ => {
                    let doomed = orders
                        .application(home, Some("admin"))
                        .await?
                        .session()
                        .await?;
                    world.isolate(home).await?;
                    let written = timeout(Duration::from_secs(1), doomed.query(&write)).await;
                    ensure!(!matches!(written, Ok(Ok(_))), "it has committed alone");
                }
            }
            moves_from(orders, home, survivor).await?;
            world.heal().await?;
            orders.reaches(survivor, WHOLE).await?;
            return Ok(format!("a new primary, of kind {kind}"));
        }
    };
    admin.query(&statement).await.map(|_| statement)
}
