//! Getting a PostgreSQL back: after a mistake, and after the loss of every volume.

use anyhow::{Context, ensure};
use rustix::process::Signal;
use serde_json::json;

use super::{WHOLE, founded, kill_primary, run, until_archived};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};
use crate::recovery::{says, tells};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_dropped_table_comes_back_with_todays_passwords_and_that_can_be_undone,
        what_is_lost_comes_back_from_the_store_past_a_damaged_backup_and_founds_a_copy,
        with_its_store_down_it_keeps_no_more_wal_and_then_tells_of_the_gap,
    ]
}

const SAFE: &str = "Ready=True BackedUp=True";

async fn a_dropped_table_comes_back_with_todays_passwords_and_that_can_be_undone(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let orders = founded(&world, |spec| {
        spec["backup"] = s3.at("orders");
        spec["clients"] = json!([{"name": "admin", "admin": true}]);
    })
    .await?;
    orders.reaches(east, SAFE).await?;
    let (app, revoked) = (
        orders.application(east, None).await?,
        orders.application(east, Some("admin")).await?,
    );
    app.query("create table orders as select generate_series(1, 1000) as id")
        .await?;
    kill_primary(&orders, &app).await?;
    app.query("insert into orders values (1001)").await?;
    let before = app
        .query("select to_json(clock_timestamp()) #>> '{}'")
        .await?
        .concat();
    app.query("drop table orders; create table since ()")
        .await?;
    run(&orders, east, "rotate NAME --client admin").await?;

    for (point, words) in [
        ("--time 2020-01-01T00:00:00Z", "is older than all"),
        ("--lsn FF/0", "LSN FF/0 is newer than all"),
        ("--revision 5", "go by LSN"),
        ("--latest --prefix /a", "--prefix is for"),
    ] {
        says(
            &orders,
            east,
            &format!("restore orders --yes {point}"),
            1,
            words,
        )
        .await?;
    }
    eventually("a verification", PATIENCE * 2, async || {
        says(&orders, east, "backup list orders", 0, "passed").await
    })
    .await?;

    // The writer loses its table, and so fails from the restore until the undo.
    let commits = app.keep_committing().await?;
    says(
        &orders,
        east,
        &format!("restore orders --yes --time {before}"),
        0,
        "and serves",
    )
    .await?;
    let commits = commits.stop().await?;
    assert_eq!(
        app.query("select count(*), to_regclass('since') is null from orders")
            .await?,
        ["1001|t"]
    );
    ensure!(
        revoked.connect().await.is_err(),
        "a password of that day signs in"
    );
    orders
        .application(east, Some("admin"))
        .await?
        .query("select")
        .await?;
    // The agent was started before that standby had joined.
    run(&orders, east, "switchover NAME").await?;
    eventually("the new primary to be archived", PATIENCE, async || {
        until_archived(&orders, &app, east).await
    })
    .await?;
    orders.reaches(east, SAFE).await?;

    says(
        &orders,
        east,
        "restore orders --undo --yes",
        0,
        "the replaced engine's last write",
    )
    .await?;
    assert_eq!(
        app.query("select to_regclass('orders'), to_regclass('since')")
            .await?,
        ["|since"]
    );
    app.has_all(&commits).await?;
    orders.reaches(east, WHOLE).await.map(drop)
}

async fn what_is_lost_comes_back_from_the_store_past_a_damaged_backup_and_founds_a_copy(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let mut orders = founded(&world, |spec| {
        spec["backup"] = s3.at("orders");
        spec["preferredLeaders"] = json!(["west"]);
    })
    .await?;
    says(
        &orders,
        east,
        "history orders",
        0,
        "making orders-west-0 the primary, on timeline 2",
    )
    .await?;
    orders.reaches(east, SAFE).await?;
    let app = orders.application(east, None).await?;
    let commits = app.keep_committing().await?;
    let middle = app
        .query("create table early (); commit; select pg_current_wal_insert_lsn()")
        .await?
        .concat();
    app.query("create table late ()").await?;
    for history in s3.names("orders", ".history").await? {
        s3.delete(&history).await?;
    }
    run(&orders, east, "backup now NAME").await?;
    let commits = commits.stop().await?;
    until_archived(&orders, &app, east).await?;

    let newest = s3
        .names("orders", ".tar.zst")
        .await?
        .pop()
        .context("no base backup")?;
    let mut bytes = s3.read(&newest).await?;
    let at = bytes.len() / 2;
    bytes[at] ^= 1;
    s3.write(&newest, bytes).await?;
    for node in &world.nodes {
        node.wipe_volume(&world.namespace, &format!("orders-{}-0", node.name))
            .await?;
    }
    orders.reaches(east, "Stalled=True").await?;
    says(
        &orders,
        east,
        "recover orders --yes",
        0,
        "so the data is from the older snapshot",
    )
    .await?;
    app.has_all(&commits).await?;
    orders.reaches(east, SAFE).await?;

    let mut copy = world.postgres("staging").await?;
    copy.spec["pools"] = json!([{"name": "east", "member": "east", "replicas": 1}]);
    copy.spec["source"] = json!({"backup": s3.at("orders")});
    copy.spec["source"]["backup"]["lsn"] = json!("0/1");
    copy.apply(east).await?;
    tells(&copy, east, "Stalled", "LSN 0/1 is older than all").await?;
    copy.spec["source"]["backup"]["lsn"] = json!(middle);
    copy.apply(east).await?;
    copy.ready().await?;
    let found = copy
        .application(east, None)
        .await?
        .query("select to_regclass('early'), to_regclass('late')")
        .await?;
    assert_eq!(found, ["early|"]);

    for lost in world.others(east) {
        lost.kill().await?;
    }
    eventually("the operators to be recovered", PATIENCE, async || {
        east.stretchplane()
            .args(["member", "recover", "--yes"])
            .run()
            .await
    })
    .await?;
    eventually(
        "the recovery to name its last step",
        PATIENCE * 3,
        async || {
            says(
                &orders,
                east,
                "recover orders --from backup --lost west north --yes",
                1,
                "take the pools in north, west out",
            )
            .await
        },
    )
    .await?;
    orders.spec["pools"] = copy.spec["pools"].clone();
    orders.apply(east).await?;
    app.has_all(&commits).await
}

async fn with_its_store_down_it_keeps_no_more_wal_and_then_tells_of_the_gap(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let orders = founded(&world, |spec| {
        spec["backup"] = s3.at("orders");
        spec["clients"] = json!([{"name": "admin", "admin": true}]);
        spec["config"] =
            json!({"wal_keep_size": "32MB", "max_wal_size": "64MB", "min_wal_size": "32MB"});
    })
    .await?;
    orders.reaches(east, SAFE).await?;
    let admin = orders.application(east, Some("admin")).await?;
    let commits = admin.keep_committing().await?;

    s3.process().signal(Signal::STOP);
    let outage = async {
        for _ in 0..40 {
            admin
                .query("select pg_logical_emit_message(true, 'test', ''), pg_switch_wal()")
                .await?;
        }
        // A standby removes WAL only once it has replayed a checkpoint.
        for node in &world.nodes {
            let mut broker = orders.application(node, Some("admin")).await?;
            broker.address = orders.pods(node).await?[0]["status"]["podIP"]
                .as_str()
                .context("it has no address")?
                .parse()?;
            eventually("most of those 40 segments to go", PATIENCE, async || {
                admin.query("checkpoint").await?;
                let kept = broker
                    .query("checkpoint; select count(*) from pg_ls_waldir()")
                    .await?
                    .concat();
                ensure!(kept.parse::<u32>()? < 15, "there are {kept}");
                Ok(())
            })
            .await?;
        }
        orders.reaches(east, "Ready=True BackedUp=False").await
    };
    let outage = outage.await;
    s3.process().signal(Signal::CONT);
    outage?;

    tells(
        &orders,
        east,
        "BackedUp",
        "every change is archived; but nothing between",
    )
    .await?;
    let commits = commits.stop().await?;
    says(
        &orders,
        east,
        "restore orders --latest --yes",
        0,
        "and serves",
    )
    .await?;
    admin.has_all(&commits).await
}
