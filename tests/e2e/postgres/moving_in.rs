//! `spec.source.server`, from a real Patroni.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::WHOLE;
use crate::lab::full::{Patroni, Stretch};
use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually};
use crate::recovery::{says, tells};

pub fn tests() -> Vec<Test> {
    lab::tests![a_patroni_under_load_moves_in_and_no_commit_stays_behind]
}

async fn a_patroni_under_load_moves_in_and_no_commit_stays_behind(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (patroni, east) = (Patroni::start(&lab).await?, &world["east"]);
    let old = patroni.primary().await?;
    old.query("create role shop login password 'as before'; create table sales (id int); grant all on sales to shop").await?;
    old.query(r#"create table accents (name text collate "en-x-icu")"#)
        .await?;
    old.query("create database app owner shop").await?;
    // As if it had another library, and a package that the image lacks.
    old.query("update pg_collation set collversion = '1.0' where collname = 'en-x-icu'")
        .await?;
    old.query("create extension pg_trgm; update pg_extension set extname = 'postgis' where extname = 'pg_trgm'").await?;
    let uri = format!(
        "postgresql://replicator:secret@{}?sslmode=require\r\n",
        old.server
    );
    for node in &world.nodes {
        node.create(
            "secrets",
            &world.namespace,
            &json!({"metadata": {"name": "old"}, "stringData": {"uri": uri}}),
        )
        .await?;
    }
    let mut orders = world.postgres("orders").await?;
    orders.spec["source"] = json!({"server": {"secretName": "old"}});
    for node in &world.nodes {
        orders.apply(node).await?;
    }

    tells(&orders, east, "Stalled", "set spec.sharedClient to false").await?;
    tells(
        &orders,
        east,
        "Stalled",
        "put {max_prepared_transactions: 5} in spec.config",
    )
    .await?;
    orders.spec["sharedClient"] = json!(false);
    orders.spec["clients"] =
        json!([{"name": "reports", "grants": [{"database": "app", "access": "Read"}]}]);
    orders.spec["config"] = json!({"max_prepared_transactions": 5});
    for node in &world.nodes {
        orders.apply(node).await?;
    }

    let stop = CancellationToken::new();
    let load = async {
        let mut sold = 0;
        while !stop.is_cancelled() {
            old.query(&format!("insert into sales values ({sold})"))
                .await?;
            sold += 1;
            sleep(Duration::from_millis(20)).await;
        }
        anyhow::Ok(sold)
    };
    let follow = async {
        tells(
            &orders,
            east,
            "Stalled",
            "spec.image lacks the extension postgis",
        )
        .await?;
        tells(
            &orders,
            east,
            "Stalled",
            "the icu locale en has version 1.0 in the server",
        )
        .await?;
        says(
            &orders,
            east,
            "promote orders",
            1,
            "fewer than 2 members have a copy",
        )
        .await?;
        old.query("drop table accents; drop extension postgis")
            .await?;
        tells(&orders, east, "Progressing", "every broker has caught up").await?;
        for foreseen in [orders.plan(east).await?, plan_another(&orders).await?] {
            ensure!(foreseen.contains("has caught up"), "{foreseen}");
        }
        old.query("alter role shop set default_transaction_read_only = off")
            .await?;
        says(&orders, east, "promote orders", 1, "alter role shop reset").await?;
        old.query("alter role shop reset default_transaction_read_only")
            .await?;
        says(
            &orders,
            east,
            "promote orders",
            1,
            "the server still takes writes",
        )
        .await?;
        says(
            &orders,
            east,
            "switchover orders",
            1,
            "end that with `promote`",
        )
        .await?;
        let mut reader = orders
            .visitor(east, "orders-replicas", "shop", "as before")
            .await?;
        assert_eq!(
            reader
                .query("select count(*) > 0, pg_is_in_recovery() from sales")
                .await?,
            ["t|t"]
        );
        reader.address = orders.service_address(east, "orders").await?;
        stop.cancel();
        anyhow::Ok(reader)
    };
    let (sold, mut shop) = tokio::try_join!(load, follow)?;

    let stopped = Instant::now();
    old.query("alter system set default_transaction_read_only = on")
        .await?;
    old.query("select pg_reload_conf()").await?;
    let first_commit = async {
        shop.query("insert into sales values (-1)").await?;
        anyhow::Ok(stopped.elapsed())
    };
    let (_, gap) = tokio::try_join!(
        says(&orders, east, "promote orders", 0, "takes commits now"),
        first_commit
    )?;
    println!("[the gap: {gap:?}]");
    assert_eq!(
        shop.query("select count(distinct id) from sales").await?,
        [(sold + 1).to_string()]
    );
    shop.secret.insert("database".to_owned(), "app".to_owned());
    shop.query("create table ours as select 1").await?;
    assert_eq!(
        orders
            .application(east, Some("reports"))
            .await?
            .query("table ours")
            .await?,
        ["1"]
    );
    assert_eq!(
        shop.query("select has_database_privilege('replicator', 'app', 'connect')")
            .await?,
        ["t"]
    );
    orders.reaches(east, WHOLE).await?;
    eventually("the old server to have no slot of ours", PATIENCE, async || {
        old.query("do $$ begin assert not exists (select from pg_replication_slots where temporary); end $$").await
    })
    .await?;
    says(&orders, east, "promote orders", 1, "it follows no server").await?;
    patroni.stop();
    Ok(())
}

/// What `plan -f` says of the same spec under a new name.
async fn plan_another(orders: &Stretch<'_>) -> Result<String> {
    let world = orders.world;
    let mut another = world.postgres("another").await?;
    another.spec = orders.spec.clone();
    for node in &world.nodes {
        let trust = "stretchplane.dev/trust-members=true";
        node.kubectl(&["label", "namespace", &world.namespace, trust])
            .await?;
    }
    eventually("the members to consent", PATIENCE, async || {
        another.plan(&world["east"]).await
    })
    .await
}
