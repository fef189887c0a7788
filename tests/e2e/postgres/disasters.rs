//! What happens when more is lost than a failover can make up for.

use anyhow::ensure;
use serde_json::json;

use super::{WHOLE, founded, moves_from, run};
use crate::lab::full::OPERATOR_NAMESPACE;
use crate::lab::{self, Lab, PATIENCE, Result, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_failover_that_cannot_be_proved_waits_for_a_person,
        two_members_and_a_witness_block_or_write_alone_and_need_no_operator,
        a_full_volume_is_named_and_mended_by_growing_it,
        a_rewind_ends_though_an_idle_primarys_log_ends_with_a_page,
    ]
}

async fn a_failover_that_cannot_be_proved_waits_for_a_person(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (east, orders) = (&world["east"], founded(&world, |_| {}).await?);
    let (first, primary) = orders.primary(east).await?;
    let (survivor, wiped) = (world.others(first)[0], world.others(first)[1]);
    let app = orders.application(survivor, None).await?;
    app.query("create table kept as select 1").await?;
    let mut reader = app.clone();
    reader.address = orders.service_address(survivor, "orders-replicas").await?;
    eventually("the survivor to have the table", PATIENCE, async || {
        reader.query("table kept").await
    })
    .await?;

    // Frozen, it cannot take the other off its list.
    first.signal(&primary, "SIGSTOP").await?;
    let lost = format!("orders-{}-0", wiped.name);
    wiped.wipe_volume(&world.namespace, &lost).await?;
    first
        .wipe_volume(&world.namespace, &format!("orders-{}-0", first.name))
        .await?;
    eventually(
        "status to name the broker that is needed",
        PATIENCE,
        async || {
            let copy = orders.copy(east).await?;
            let message = condition(&copy, "Available")["message"].to_string();
            ensure!(
                condition(&copy, "Stalled")["status"] == "True"
                    && message.contains("proved safe")
                    && message.contains(&lost),
                "{message}"
            );
            Ok(())
        },
    )
    .await?;
    let history = run(&orders, east, "history NAME").await?;
    ensure!(
        history.matches("the primary, on timeline").count() == 1,
        "{history}"
    );

    let said = run(&orders, east, "recover NAME --yes").await?;
    ensure!(said.contains("are lost"), "{said}");
    orders.reaches(east, WHOLE).await?;
    assert_eq!(orders.primary(east).await?.0.name, survivor.name);
    assert_eq!(app.query("table kept").await?, ["1"]);

    // A primary that is cut off writes what nobody acknowledges, and `prune` deletes that WAL when asked.
    let commits = app.keep_committing().await?;
    world.isolate(survivor).await?;
    moves_from(&orders, survivor, first).await?;
    // Until then, its status may be from before the cut.
    orders.reaches(first, "Degraded=True").await?;
    world.heal().await?;
    orders.reaches(first, WHOLE).await?;
    app.has_all(&commits.stop().await?).await?;
    ensure!(
        run(&orders, east, "prune NAME --yes")
            .await?
            .contains("Deleted")
    );
    ensure!(
        run(&orders, east, "prune NAME --yes")
            .await?
            .contains("no old data directory")
    );
    orders.reaches(east, WHOLE).await.map(drop)
}

async fn two_members_and_a_witness_block_or_write_alone_and_need_no_operator(lab: Lab) -> Result {
    let world = lab.world().await?;
    let witness = &world["east"];
    let mut orders = founded(&world, |spec| {
        drop(spec["pools"].as_array_mut().map(|pools| pools.remove(0)))
    })
    .await?;
    orders
        .reaches(witness, "Ready=True FaultTolerant=False")
        .await?;
    let (first, _) = orders.primary(witness).await?;
    let second = &world[if *first.name == *"west" {
        "north"
    } else {
        "west"
    }];
    let app = orders.application(second, None).await?;
    let commits = app.keep_committing().await?;

    world.isolate(first).await?;
    eventually("commits to be blocked", PATIENCE, async || {
        let available = condition(&orders.copy(witness).await?, "Available").to_string();
        ensure!(
            available.contains(&format!("orders-{}-0 has too few standbys", second.name)),
            "{available}"
        );
        Ok(())
    })
    .await?;
    ensure!(
        app.connect().await.is_err(),
        "a primary with no standby lets clients in"
    );
    orders.spec["durability"] = json!({"minimumMembers": 1});
    orders.apply(witness).await?;
    orders
        .reaches(witness, "Available=True FaultTolerant=False")
        .await?;
    app.query("create table alone ()").await?;
    world.heal().await?;
    orders.reaches(witness, WHOLE).await?;

    let scale = async |replicas: &str| {
        for node in &world.nodes {
            node.kubectl(&[
                "scale",
                "deployment/stretchplane",
                replicas,
                "-n",
                OPERATOR_NAMESPACE,
            ])
            .await?;
        }
        anyhow::Ok(())
    };
    let (_, primary) = orders.primary(witness).await?;
    let replicas = format!("--replicas={}", witness.operator_pods().await?.len());
    let started = app.query("select pg_postmaster_start_time()").await?;
    scale("--replicas=0").await?;
    let unmanaged = async {
        for node in &world.nodes {
            node.kubectl(&[
                "wait",
                "--for=delete",
                "pod",
                "-l",
                "app.kubernetes.io/name=stretchplane",
                "-n",
                OPERATOR_NAMESPACE,
            ])
            .await?;
        }
        second.signal(&primary, "SIGKILL").await?;
        eventually("the primary to open again", PATIENCE, async || {
            ensure!(
                app.query(
                    "create table if not exists unmanaged (); select pg_postmaster_start_time()"
                )
                .await?
                    != started
            );
            Ok(())
        })
        .await
    };
    let unmanaged = unmanaged.await;
    scale(&replicas).await?;
    unmanaged?;
    orders.reaches(witness, WHOLE).await?;
    app.has_all(&commits.stop().await?).await
}

async fn a_full_volume_is_named_and_mended_by_growing_it(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (east, orders) = (&world["east"], founded(&world, |_| {}).await?);
    let small = world.others(orders.primary(east).await?.0)[0];
    let broker = format!("orders-{}-0", small.name);
    let volume = small
        .small_volume(&world.namespace, &broker, "400m")
        .await?;
    orders.reaches(east, "Ready=False").await?;
    orders.reaches(east, WHOLE).await?;
    run(&orders, east, &format!("switchover NAME --to {broker}")).await?;
    orders.reaches(east, WHOLE).await?;

    let app = orders.application(east, None).await?;
    let commits = app.keep_committing().await?;
    volume.fill_but(0).await?;
    // Its WAL has no room for this, though its tables are in memory.
    let flood = app
        .query("select pg_logical_emit_message(true, '', repeat('x', 50000000))")
        .await;
    ensure!(flood.is_err(), "the volume was not full");
    moves_from(&orders, small, east).await?;
    eventually("the volume to be named", PATIENCE, async || {
        let stalled = condition(&orders.copy(east).await?, "Stalled").to_string();
        ensure!(
            stalled.contains(&broker) && stalled.contains("volume is full"),
            "{stalled}"
        );
        Ok(())
    })
    .await?;

    volume.resize("4g").await?;
    orders.reaches(east, WHOLE).await?;
    app.has_all(&commits.stop().await?).await?;
    volume.unmount().await
}

async fn a_rewind_ends_though_an_idle_primarys_log_ends_with_a_page(lab: Lab) -> Result {
    let world = lab.world().await?;
    let orders = founded(&world, |spec| {
        spec["config"] = json!({"autovacuum": "off"});
        spec["clients"] = json!([{"name": "admin", "admin": true}]);
    })
    .await?;
    let (first, _) = orders.primary(&world["east"]).await?;
    let survivor = world.others(first)[0];
    let commits = orders
        .application(first, None)
        .await?
        .keep_committing()
        .await?;
    world.isolate(first).await?;
    moves_from(&orders, first, survivor).await?;
    commits.stop().await?;

    let mut app = orders.application(survivor, Some("admin")).await?;
    app.secret
        .insert("database".to_owned(), "postgres".to_owned());
    // Otherwise the rewind's own queries would tidy up pages of the catalog, which is logged.
    app.query("vacuum (freeze, disable_page_skipping)").await?;
    app.query("select from pg_ls_dir('global', true, false), pg_stat_file('PG_VERSION', true), pg_read_binary_file('PG_VERSION', 0, 1, true)").await?;
    // Some seconds after the last write, PostgreSQL logs a record of 56 bytes, and then falls silent.
    let fill_the_page = "do $$ declare room int; begin loop
        room := 8192 - (pg_current_wal_insert_lsn() - '0/0') % 8192;
        exit when room = 56 or pg_current_wal_insert_lsn() - pg_current_wal_flush_lsn() = 24;
        perform pg_logical_emit_message(false, '', case room % 56 when 0 then '' else '12345678' end);
    end loop; end $$;
    select (pg_current_wal_flush_lsn() - '0/0') % 8192, pg_current_wal_insert_lsn() - pg_current_wal_flush_lsn()";
    eventually("the log to end with a page", PATIENCE, async || {
        let found = app.query(fill_the_page).await?;
        ensure!(found == ["0|24"], "{found:?}");
        Ok(())
    })
    .await?;

    world.heal().await?;
    orders.reaches(survivor, WHOLE).await.map(drop)
}
