//! Applications with keys of their own, through the whole life of an engine, and through new CAs.

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::Scene;
use crate::lab::full::EtcdClient;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

const DENIED: &str = "permission denied";

pub fn tests() -> Vec<Test> {
    lab::tests![are_kept_apart_through_every_change_and_through_new_authorities]
}

async fn are_kept_apart_through_every_change_and_through_new_authorities(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, mut orders) = (world.store().await?, world.etcd("orders"));
    orders.spec["backup"] = s3.at("orders");
    let mut scene = Scene::found(&world, orders).await?;

    turning_it_on_breaks_no_application(&mut scene).await?;
    each_has_its_own_keys(&scene).await?;
    let retired = scene.client.clone();
    the_shared_secret_is_retired(&mut scene).await?;

    let writer = scene.client.keep_writing();
    brokers_come_and_go(&mut scene).await?;
    let writes = writer.stop().await?;
    scene.client.has_all(&writes).await?;

    a_key_stays_shut_out_through_a_restore(&lab, &scene).await?;
    the_shared_client_comes_back_with_another_key(&mut scene, &retired).await?;
    scene.client.has_all(&writes).await?;
    authorities_are_replaced(&scene).await
}

async fn turning_it_on_breaks_no_application(scene: &mut Scene<'_>) -> Result {
    let (founders, writer) = (
        scene.orders.containers().await?,
        scene.client.keep_writing(),
    );
    let grant = |prefix, access| json!({"prefix": prefix, "access": access});
    scene.orders.spec["clients"] = json!([
        {"name": "billing", "grants": [grant("/billing/", "ReadWrite"), grant("order", "Read")]},
        {"name": "shop", "grants": [grant("writes/", "ReadWrite"), grant("order", "ReadWrite")]},
        {"name": "admin", "admin": true},
    ]);
    let (plan, step) = (scene.plan().await?, "letting in only admin, billing, shop");
    ensure!(plan.contains(step), "{plan}");
    scene.apply().await?;
    scene.orders.ready().await?;
    scene.history_has(step).await?;

    scene.client.put("/billing/old", "kept").await?;
    scene.client.has_all(&writer.stop().await?).await?;
    assert_eq!(scene.orders.containers().await?, founders);
    Ok(())
}

async fn each_has_its_own_keys(scene: &Scene<'_>) -> Result {
    let client = async |member, name| scene.orders.named_client(&scene.world[member], name).await;
    let (billing, shop) = (
        client("west", "billing").await?,
        client("north", "shop").await?,
    );
    billing.put("/billing/due", "17").await?;
    shop.put("writes/first", "1").await?;
    assert_eq!(billing.get("order").await?, "shipped");
    billing.is_refused("get writes/first", DENIED).await?;
    billing.is_refused("put order lost", DENIED).await?;
    shop.is_refused("get /billing/ --prefix", DENIED).await?;

    let id = scene.client.members().await?[0]["ID"]
        .as_u64()
        .unwrap_or_default();
    for client in [&shop, &scene.client] {
        for command in [
            &format!("member remove {id:x}"),
            "auth disable",
            "role add mine",
        ] {
            client.is_refused(command, DENIED).await?;
        }
    }

    let admin = client("east", "admin").await?;
    for command in [
        "user add by-hand --no-password",
        "role delete stretchplane:billing",
    ] {
        admin.etcdctl().args(command.split(' ')).run().await?;
    }
    assert_eq!(billing.get("/billing/due").await?, "17");
    scene
        .history_has("someone has changed their users or roles")
        .await?;
    admin
        .etcdctl()
        .args(["user", "get", "by-hand"])
        .run()
        .await?;
    Ok(())
}

async fn the_shared_secret_is_retired(scene: &mut Scene<'_>) -> Result {
    scene.orders.spec["sharedClient"] = json!(false);
    scene.apply().await?;
    scene.orders.ready().await?;
    scene.client.is_refused("get order", DENIED).await?;
    for node in &scene.world.nodes {
        let left = node.find("secrets", &scene.world.namespace, "orders-client");
        assert_eq!(left.await?, None);
    }
    scene.client = scene.orders.named_client(scene.east, "shop").await?;
    Ok(())
}

async fn brokers_come_and_go(scene: &mut Scene<'_>) -> Result {
    scene.orders.spec["image"] = json!(scene.world.images.next_etcd);
    for replicas in [2, 1] {
        scene.orders.spec["pools"][2]["replicas"] = json!(replicas);
        scene.apply().await?;
        assert_eq!(scene.orders.ready().await?["readyReplicas"], 2 + replicas);
    }
    let broker = format!("{}/orders-west-0", scene.world.namespace);
    scene.run(&format!("broker replace {broker} --yes")).await?;
    scene.history_has("promoting orders-west-0").await?;
    scene.reaches("Ready=True").await?;
    scene.has_the_order_in("west").await
}

/// The snapshot has the user of the old key.
async fn a_key_stays_shut_out_through_a_restore(lab: &Lab, scene: &Scene<'_>) -> Result {
    let old = scene.orders.named_client(scene.east, "billing").await?;
    let watch = lab.spawn("watch", old.etcdctl().args(["watch", "order"]))?;
    eventually("the watch to be open", PATIENCE, async || {
        scene.client.put("order", "shipped").await?;
        ensure!(watch.log().contains("shipped"));
        Ok(())
    })
    .await?;
    scene.run("backup now NAME").await?;
    let (_, revision) = scene.client.dump("order").await?;
    scene.run("rotate NAME --client billing").await?;
    scene.client.put("order", "not for its eyes").await?;
    eventually("the watch to end", PATIENCE, async || {
        watch.status().context("it runs")
    })
    .await?;
    ensure!(!watch.log().contains("its eyes"), "{}", watch.log());

    let restore = format!("restore NAME --revision {revision} --yes");
    let pry = async { while old.try_put("/billing/due", "0").await.is_err() {} };
    tokio::select! {
        restored = scene.run(&restore) => restored?,
        () = pry => bail!("the old key has written"),
    };
    scene.reaches("Ready=True BackedUp=True").await?;
    let new = scene.orders.named_client(scene.east, "billing").await?;
    assert_eq!(new.get("/billing/due").await?, "17");
    old.is_refused("get /billing/due", DENIED).await
}

async fn the_shared_client_comes_back_with_another_key(
    scene: &mut Scene<'_>,
    retired: &EtcdClient,
) -> Result {
    (scene.orders.spec.as_object_mut()).and_then(|spec| spec.remove("sharedClient"));
    scene.apply().await?;
    scene.orders.ready().await?;
    scene
        .orders
        .client(scene.east)
        .await?
        .put("order", "shipped")
        .await?;
    retired.is_refused("get order", DENIED).await
}

async fn authorities_are_replaced(scene: &Scene<'_>) -> Result {
    let old = &scene.client;
    let writer = old.keep_writing();
    let said = scene.one_at_a_time(scene.run("rotate NAME --ca")).await?;
    ensure!(said.contains("--drop-old"), "{said}");
    scene
        .reaches("Ready=True Progressing=False/RotatingCertificates")
        .await?;
    let screen = scene.run("status").await?;
    ensure!(screen.contains("Your turn"), "{screen}");

    let new = scene.orders.named_client(scene.east, "shop").await?;
    old.put("order", "not yet reloaded").await?;
    let (earlier, writer) = (writer.stop().await?, new.keep_writing());
    let drop_old = scene.run("rotate NAME --ca --drop-old --yes");
    let new_leader = scene.kill_leader_once(|_| true);
    let (said, ()) = scene
        .one_at_a_time(async { tokio::try_join!(drop_old, new_leader) })
        .await?;
    ensure!(said.contains("the old ones are refused"), "{said}");
    scene.reaches("Ready=True BackedUp=True").await?;
    new.has_all(&earlier).await?;
    new.has_all(&writer.stop().await?).await?;

    // It trusts the new CA, so only its own certificate can be at fault.
    std::fs::copy(new.files.join("ca.crt"), old.files.join("ca.crt"))?;
    for pool in ["east", "west", "north"] {
        new.only(pool)?.put("order", "reloaded").await?;
        ensure!(
            old.only(pool)?.try_put("order", "lost").await.is_err(),
            "{pool} lets it in"
        );
    }
    eventually("the Secrets to have one CA", PATIENCE, async || {
        let EtcdClient { files, .. } = scene.orders.named_client(scene.east, "shop").await?;
        let trusted = std::fs::read_to_string(files.join("ca.crt"))?;
        ensure!(trusted.matches("BEGIN").count() == 1);
        Ok(())
    })
    .await?;
    scene.run("backup now NAME").await.map(drop)
}
