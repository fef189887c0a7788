//! `restore`.

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{archived, attempt, backed_up, says, tells};
use crate::lab::full::World;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        deleted_objects_come_back_under_an_api_server_whose_watchers_resynchronise,
        a_restore_outlives_its_leader_at_each_stage_and_one_that_fails_stops_nothing,
        an_undo_has_every_acknowledged_write_and_a_prune_leaves_one_directory,
    ]
}

async fn deleted_objects_come_back_under_an_api_server_whose_watchers_resynchronise(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let (s3, west) = (world.store().await?, &world["west"]);
    let orders = backed_up(&world, &s3).await?;
    let client = orders.client(west).await?;
    let tenant = client.api_server().await?;

    let (cache, writer) = reflector::store();
    let maps = watcher(
        Api::<ConfigMap>::namespaced(tenant.client(), "default"),
        watcher::Config::default(),
    );
    tokio::spawn(
        maps.default_backoff()
            .reflect(writer)
            .map_ok(drop)
            .for_each(async |_| {}),
    );
    let watcher_has = async |names: &[&str]| {
        eventually(
            &format!("the watcher to have {names:?}"),
            PATIENCE * 2,
            async || {
                let mut seen = Vec::from_iter(cache.state().iter().map(|map| map.name_any()));
                seen.sort();
                ensure!(seen == names, "it has {seen:?}");
                Ok(())
            },
        )
        .await
    };
    let map = |name: &str| json!({"metadata": {"name": name}, "data": {"state": "shipped"}});
    let original = tenant
        .create("configmaps", "default", &map("order"))
        .await?;
    let lease = client.put_leased("app/lock", "held").await?;
    watcher_has(&["order"]).await?;
    let (keys, revision) = client.dump("app/").await?;
    archived(&orders, west, revision).await?;

    let restore = lab::while_watched(async || {
        let restore = format!("restore orders --time {}", jiff::Timestamp::now());
        says(&orders, west, &restore, 1, "pass --yes").await?;
        Ok(restore)
    })
    .await?;
    tenant.delete("configmaps", "default", "order").await?;
    tenant
        .create("configmaps", "default", &map("mistake"))
        .await?;
    client
        .etcdctl()
        .args(["del", "--prefix", "app/"])
        .run()
        .await?;
    watcher_has(&["mistake"]).await?;
    let (_, highest) = client.dump("app/").await?;

    let said = says(&orders, west, &format!("{restore} --yes"), 0, "and serves").await?;
    let (restored, first_revision) = client.dump("app/").await?;
    ensure!(
        restored == keys && first_revision > highest,
        "{restored} at {first_revision}"
    );
    let lease = client
        .etcdctl()
        .args(["lease", "timetolive", "--keys", &lease])
        .run()
        .await?;
    ensure!(
        lease.contains("TTL(600s)") && lease.contains("app/lock"),
        "{lease}"
    );
    watcher_has(&["order"]).await?;
    assert_eq!(
        tenant.get("configmaps", "default", "order").await?,
        original
    );
    tenant
        .create("configmaps", "default", &map("later"))
        .await?;
    watcher_has(&["later", "order"]).await?;

    orders.reaches(west, "Ready=True BackedUp=True").await?;
    world
        .timeline
        .passes_through(
            "west",
            &[
                "Ready=True",
                "Ready=False Progressing=True/Restoring",
                "Ready=True",
            ],
        )
        .await?;
    says(&orders, west, "history orders", 0, "restore from revision").await?;
    says(&orders, west, "backup now orders", 0, "is in the store").await?;
    says(
        &orders,
        west,
        "backup list orders",
        0,
        "restored from revision",
    )
    .await?;
    // Its exit code speaks of the tests that run beside this one too.
    let status = attempt(&orders, west, "status").await?.stdout;
    ensure!(status.contains("last snapshot"), "{status}");

    let undo = said
        .split('`')
        .nth(1)
        .and_then(|it| it.strip_prefix("stretchplane "));
    says(
        &orders,
        west,
        &format!("{} --yes", undo.context(said.clone())?),
        0,
        "and serves",
    )
    .await?;
    watcher_has(&["mistake"]).await
}

async fn a_restore_outlives_its_leader_at_each_stage_and_one_that_fails_stops_nothing(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let orders = backed_up(&world, &s3).await?;
    let client = orders.client(east).await?;
    client.put("order", "shipped").await?;
    let (keys, revision) = client.dump("order").await?;
    client.put("order", "lost").await?;
    let (restore, before) = (
        format!("restore orders --revision {revision} --yes"),
        orders.containers().await?,
    );

    says(
        &orders,
        east,
        "restore orders --revision 9999 --yes",
        1,
        "is newer than all",
    )
    .await?;
    says(
        &orders,
        east,
        "recover orders --yes",
        1,
        "nothing to recover from",
    )
    .await?;
    says(
        &orders,
        east,
        "restore orders --cancel",
        1,
        "no restore is under way",
    )
    .await?;
    // Once the verification is over, nothing replaces the damaged snapshot.
    eventually("a verification", PATIENCE, async || {
        ensure!(orders.copy(east).await?["status"]["backup"]["lastVerifiedTime"].is_string());
        Ok(())
    })
    .await?;
    let name = s3
        .names("orders", ".db.zst")
        .await?
        .pop()
        .context("no snapshot")?;
    let whole = s3.read(&name).await?;
    s3.write(&name, vec![0; whole.len()]).await?;
    says(&orders, east, &restore, 1, "is damaged").await?;
    s3.write(&name, whole).await?;
    assert_eq!(orders.containers().await?, before);

    // The brokers would be stopped too quickly to call it off, or to kill a leader, meanwhile.
    let hold = async |finalizers| hold(&world, finalizers).await;
    let stopping = async || {
        tells(
            &orders,
            east,
            "Progressing",
            "orders-north-0 has yet to stop",
        )
        .await
    };

    hold(json!(["example.com/hold"])).await?;
    let change_of_mind = async {
        stopping().await?;
        says(&orders, east, "restore orders --cancel", 0, "called off").await
    };
    let called_off = says(&orders, east, &restore, 1, "no data was changed");
    tokio::try_join!(called_off, change_of_mind)?;
    hold(json!(null)).await?;
    orders.ready().await?;
    assert_eq!(client.get("order").await?, "lost");

    hold(json!(["example.com/hold"])).await?;
    let accidents = async {
        tells(&orders, east, "Progressing", "preparing").await?;
        kill_leader(&world).await?;
        stopping().await?;
        kill_leader(&world).await?;
        hold(json!(null)).await?;
        orders
            .reaches(east, "Available=True Progressing=True/Restoring")
            .await?;
        kill_leader(&world).await
    };
    tokio::try_join!(says(&orders, east, &restore, 0, "and serves"), accidents)?;
    orders.ready().await?;
    for pool in ["east", "west", "north"] {
        assert_eq!(client.only(pool)?.dump("order").await?.0, keys);
    }
    Ok(())
}

async fn an_undo_has_every_acknowledged_write_and_a_prune_leaves_one_directory(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let orders = backed_up(&world, &s3).await?;
    let client = orders.client(east).await?;
    client.put("order", "shipped").await?;
    let (_, revision) = client.dump("order").await?;
    archived(&orders, east, revision).await?;
    says(&orders, east, "restore orders --undo", 1, "nothing to undo").await?;

    // It writes until the old brokers are gone, and the held pod keeps the new ones from starting.
    let writer = client.keep_writing();
    hold(&world, json!(["example.com/hold"])).await?;
    let last_writes = async {
        tells(
            &orders,
            east,
            "Progressing",
            "orders-north-0 has yet to stop",
        )
        .await?;
        eventually("the old engine to stop", PATIENCE, async || {
            ensure!(client.try_put("probe", "x").await.is_err());
            Ok(())
        })
        .await?;
        let writes = writer.stop().await?;
        hold(&world, json!(null)).await.map(|()| writes)
    };
    let restore = format!("restore orders --revision {revision} --yes");
    let (_, writes) = tokio::try_join!(says(&orders, east, &restore, 0, "--undo"), last_writes)?;
    ensure!(client.has_all(&writes).await.is_err());
    orders.ready().await?;
    let certain = "the replaced engine's last write";
    says(&orders, east, "restore orders --undo --yes", 0, certain).await?;
    client.has_all(&writes).await?;
    orders.ready().await?;

    let directories = async || {
        let volume = east.volume(&world.namespace, "orders-east-0").await?;
        let entries = volume.read_dir()?.flatten();
        anyhow::Ok(entries.filter(|it| it.path().is_dir()).count())
    };
    says(&orders, east, "prune orders", 1, "pass --yes").await?;
    assert_eq!(directories().await?, 3);
    says(
        &orders,
        east,
        "prune orders --keep-last --yes",
        0,
        "Deleted",
    )
    .await?;
    assert_eq!(directories().await?, 2);
    says(&orders, east, "prune orders --yes", 0, "Deleted").await?;
    assert_eq!(directories().await?, 1);
    client.has_all(&writes).await?;

    orders.reaches(east, "Ready=True BackedUp=True").await?;
    let deletion = async {
        tells(&orders, east, "Progressing", "preparing").await?;
        east.delete("stretchclusters", &world.namespace, "orders")
            .await
    };
    let restore = says(&orders, east, "restore orders --latest --yes", 1, "deleted");
    tokio::try_join!(restore, deletion).map(drop)
}

/// Gives north's broker these finalizers.
async fn hold(world: &World, finalizers: Value) -> Result {
    let patch = json!({"metadata": {"finalizers": finalizers}});
    (world["north"]
        .patch("pods", &world.namespace, "orders-north-0", &patch)
        .await)
        .map(drop)
}

async fn kill_leader(world: &World) -> Result {
    world.settled().await?.kill_operator().await
}
