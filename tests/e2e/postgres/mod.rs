//! PostgreSQL: its main job, and what users do with it from then on.

mod clients;
mod day_two;
mod disasters;
mod histories;
mod moving_in;
mod recovery;

use std::time::Duration;

use anyhow::{bail, ensure};
use serde_json::json;

use crate::lab::full::{Application, Node, Stretch, World};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};
use crate::recovery::archived;

const WHOLE: &str = "Ready=True FaultTolerant=True";

pub fn tests() -> Vec<Test> {
    let own = lab::tests![loses_its_primarys_process_and_then_its_member_and_no_commit];
    [
        own,
        clients::tests(),
        day_two::tests(),
        disasters::tests(),
        histories::tests(),
        moving_in::tests(),
        recovery::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Founds `orders` from east, in a namespace at the `restricted` level of Pod Security.
async fn founded(world: &World, edit: impl FnOnce(&mut serde_json::Value)) -> Result<Stretch<'_>> {
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    for node in &world.nodes {
        node.patch("namespaces", "", &world.namespace, &restricted)
            .await?;
    }
    let mut orders = world.postgres("orders").await?;
    edit(&mut orders.spec);
    orders.apply(&world["east"]).await?;
    orders.ready().await?;
    Ok(orders)
}

/// Waits until the store has all that has been committed.
pub async fn until_archived(orders: &Stretch<'_>, app: &Application, node: &Node) -> Result {
    let offset = app
        .query("select pg_current_wal_flush_lsn() - '0/0'")
        .await?;
    archived(orders, node, offset.concat().parse()?).await
}

/// Runs a command of ours, in which `NAME` stands for the StretchCluster.
async fn run(orders: &Stretch<'_>, node: &Node, line: &str) -> Result<String> {
    node.stretchplane()
        .args(line.replace("NAME", &orders.key()).split(' '))
        .run()
        .await
}

/// Waits until `asked` knows of a primary outside that member.
async fn moves_from<'a>(orders: &Stretch<'a>, former: &Node, asked: &Node) -> Result<&'a Node> {
    eventually("another primary", PATIENCE, async || {
        let (node, _) = orders.primary(asked).await?;
        ensure!(node.name != former.name, "it is still in {}", node.name);
        Ok(node)
    })
    .await
}

/// Kills the primary's process, and returns the member that takes over.
///
/// A primary that has opened again before busy operators could fail over rightly stays, and is killed once more.
async fn kill_primary<'a>(orders: &Stretch<'a>, app: &Application) -> Result<&'a Node> {
    let east = &orders.world["east"];
    let (former, pod) = orders.primary(east).await?;
    eventually("another broker to take writes", PATIENCE, async || {
        let writable = "select current_setting('cluster_name') where not pg_is_in_recovery()";
        let name = app.query(writable).await?.concat();
        if pod["metadata"]["name"] == name.as_str() {
            former.signal_postmaster(&pod, "KILL").await?;
            bail!("{name} is the primary");
        }
        ensure!(!name.is_empty(), "the Service leads to a standby");
        Ok(())
    })
    .await?;
    moves_from(orders, former, east).await
}

async fn loses_its_primarys_process_and_then_its_member_and_no_commit(lab: Lab) -> Result {
    let world = lab.world().await?;
    let orders = founded(&world, |_| {}).await?;
    let east = &world["east"];
    let app = orders.application(east, None).await?;
    let about = "select current_user, rolsuper, pg_get_userbyid(datdba) from pg_roles, pg_database where rolname = current_user and datname = 'app'";
    let said = app
        .program("psql")?
        .args(["-XAt", &app.secret["uri"], "-c", about])
        .run()
        .await?;
    assert_eq!(said.trim(), "app|f|app");

    let commits = app.keep_committing().await?;
    let second = kill_primary(&orders, &app).await?;
    orders.reaches(east, WHOLE).await?;
    let commits = commits.stop().await?;
    println!("[after a kill: {:?}]", commits.longest_gap());
    app.has_all(&commits).await?;

    let (survivor, cut_off) = (
        world.others(second)[0],
        orders.application(second, None).await?,
    );
    let (app, stale) = (
        orders.application(survivor, None).await?,
        cut_off.session().await?,
    );
    let commits = [
        app.keep_committing().await?,
        cut_off.keep_committing().await?,
    ];
    world.isolate(second).await?;
    let third = moves_from(&orders, second, survivor).await?;
    orders
        .reaches(survivor, "Available=True Degraded=True FaultTolerant=False")
        .await?;
    app.query("create table while_cut_off ()").await?;
    eventually(
        "the old primary to give its clients up",
        PATIENCE,
        async || {
            ensure!(stale.query("select 1").await.is_err(), "a session goes on");
            ensure!(
                orders.served_in(second).await?.is_empty(),
                "it is in its Service"
            );
            Ok(())
        },
    )
    .await?;

    world.heal().await?;
    // The member that was cut off may still show the status from before.
    orders.reaches(survivor, WHOLE).await?;
    cut_off.query("create table after_the_cut ()").await?;
    for commits in commits {
        let commits = commits.stop().await?;
        println!("[after a cut: {:?}]", commits.longest_gap());
        app.has_all(&commits).await?;
    }
    let volume = second
        .volume(&world.namespace, &format!("orders-{}-0", second.name))
        .await?;
    let mut folders = volume.read_dir()?.flatten();
    ensure!(
        folders.any(|it| it.path().join("pg_wal").is_dir()),
        "the WAL that its rewind discarded was not kept"
    );

    let distance = world
        .spread_out(Duration::from_millis(60), Duration::ZERO)
        .await?;
    let commits = app.keep_committing().await?;
    run(
        &orders,
        east,
        &format!("switchover NAME --to {}", second.name),
    )
    .await?;
    assert_eq!(moves_from(&orders, third, east).await?.name, second.name);
    orders.reaches(east, WHOLE).await?;
    let commits = commits.stop().await?;
    println!("[in a switchover: {:?}]", commits.longest_gap());
    app.has_all(&commits).await?;
    drop(distance);
    let mut logs = String::new();
    for node in world.others(second) {
        let pod = format!("orders-{}-0", node.name);
        logs += &node
            .kubectl(&["logs", "-n", &world.namespace, &pod])
            .await?;
    }
    ensure!(
        logs.contains("fetched the start of timeline"),
        "each distant standby read a whole segment again"
    );

    let mut reader = orders.application(third, None).await?;
    reader.address = orders.service_address(third, "orders-replicas").await?;
    assert_eq!(
        reader
            .query("select pg_is_in_recovery(), current_setting('cluster_name')")
            .await?,
        [format!("t|orders-{}-0", third.name)]
    );
    reader.has_all(&commits).await
}
