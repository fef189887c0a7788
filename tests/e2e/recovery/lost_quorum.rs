//! Backups when their member is lost, and `recover` when a majority is.

use std::time::Instant;

use anyhow::ensure;
use serde_json::json;

use super::{archived, assignee, backed_up, says, tells};
use crate::lab::full::{Node, Stretch};
use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        backups_move_and_one_survivor_goes_on_and_the_old_majority_stands_down,
        a_recovered_group_adopts_a_restore_that_it_has_missed,
        a_running_kubernetes_writes_again_after_a_recovery,
    ]
}

async fn backups_move_and_one_survivor_goes_on_and_the_old_majority_stands_down(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let (s3, [east, west, north]) = (
        world.store().await?,
        ["east", "west", "north"].map(|it| &world[it]),
    );
    let orders = backed_up(&world, &s3).await?;
    let assignee = assignee(&world, &orders).await?;
    let witness = world.others(assignee)[0];
    let client = orders.client(witness).await?.only(&witness.name)?;

    assignee.kill().await?;
    client.put("order", "shipped").await?;
    let (keys, revision) = client.dump("order").await?;
    eventually(
        "another member to take the backups",
        PATIENCE * 2,
        async || archived(&orders, witness, revision).await,
    )
    .await?;
    assignee.boot().await?;
    orders.ready().await?;
    world.settled().await?;

    world.isolate(east).await?;
    let old_majority = orders.client(west).await?.only("west")?;
    old_majority
        .put("order", "written where nobody will look")
        .await?;
    let recover = "recover orders --yes";
    until_leaderless(&orders, east, recover).await?;
    recover_group(&orders, east).await?;
    eventually("east to miss the others", PATIENCE, async || {
        says(&orders, east, recover, 1, "--lost north west").await
    })
    .await?;
    says(
        &orders,
        east,
        &format!("{recover} --lost north"),
        1,
        "--lost north west",
    )
    .await?;
    let said = says(
        &orders,
        east,
        &format!("{recover} --lost north west --from orders-east-0"),
        0,
        "serves again",
    )
    .await?;
    ensure!(said.contains("go on taking writes"), "{said}");

    let client = orders.client(east).await?.only("east")?;
    let (recovered, first_revision) = client.dump("order").await?;
    ensure!(
        recovered == keys && first_revision > revision,
        "{recovered} at {first_revision}"
    );
    client.put("after", "the recovery").await?;
    old_majority
        .put("order", "and it still takes writes")
        .await?;

    world.heal().await?;
    world.settled().await?;
    orders.ready().await?;
    for node in [west, north] {
        let client = orders.client(node).await?.only(&node.name)?;
        assert_eq!(client.dump("order").await?.0, keys);
        assert_eq!(client.get("after").await?, "the recovery");
        let volume = node
            .volume(&world.namespace, &format!("orders-{}-0", node.name))
            .await?;
        let directories = volume
            .read_dir()?
            .flatten()
            .filter(|it| it.path().join("member").exists());
        assert_eq!(directories.count(), 2, "the old directory stays");
    }
    tells(&orders, west, "BackedUp", "every change is archived")
        .await
        .map(drop)
}

/// East's record names the old directories of west and north.
async fn a_recovered_group_adopts_a_restore_that_it_has_missed(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, [east, west]) = (world.store().await?, ["east", "west"].map(|it| &world[it]));
    let orders = backed_up(&world, &s3).await?;
    let client = orders.client(west).await?.only("west")?;
    client.put("order", "placed").await?;
    archived(&orders, west, client.dump("order").await?.1).await?;

    world.isolate(east).await?;
    eventually("a restore without east", PATIENCE * 3, async || {
        let restore = "restore orders --latest --lost east --yes";
        says(&orders, west, restore, 0, "and serves").await
    })
    .await?;
    recover_group(&orders, east).await?;
    world.heal().await?;
    world.settled().await?;
    client.put("order", "shipped").await?;

    orders.ready().await?;
    let client = orders.client(east).await?.only("east")?;
    assert_eq!(client.get("order").await?, "shipped");
    Ok(())
}

async fn a_running_kubernetes_writes_again_after_a_recovery(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (east, orders) = (&world["east"], world.etcd("orders"));
    orders.apply(east).await?;
    orders.ready().await?;
    let tenant = orders.client(east).await?.api_server().await?;
    let write = async || {
        let map = json!({"metadata": {"generateName": "order-"}});
        tokio::time::timeout(PATIENCE / 30, tenant.create("configmaps", "default", &map)).await?
    };
    let before = eventually("a write", PATIENCE, write).await?;

    world.isolate(east).await?;
    let recover = "recover orders --yes --lost north west";
    until_leaderless(&orders, east, recover).await?;
    recover_group(&orders, east).await?;
    eventually("a recovery", PATIENCE * 2, async || {
        says(&orders, east, recover, 0, "serves again").await
    })
    .await?;
    let recovered = Instant::now();
    eventually("a write", PATIENCE * 3, write).await?;
    eprint!("[it writes after {:.1?}] ", recovered.elapsed());
    let name = before["metadata"]["name"].as_str().unwrap_or_default();
    tenant.get("configmaps", "default", name).await?;

    world.heal().await?;
    world.settled().await?;
    orders.ready().await.map(drop)
}

/// Waits until that command fails for want of a leader, and names the way out.
async fn until_leaderless(orders: &Stretch<'_>, node: &Node, command: &str) -> Result {
    let what = format!("{} to miss its leader", node.name);
    let is_refused = async || says(orders, node, command, 1, "member recover").await;
    eventually(&what, PATIENCE, is_refused).await.map(drop)
}

async fn recover_group(orders: &Stretch<'_>, node: &Node) -> Result {
    let (command, advice) = ("member recover --yes", "stretchplane recover");
    says(orders, node, command, 0, advice).await.map(drop)
}
