//! A database that fills, on an etcd that may be defragmented, and a leader that has a home.

use anyhow::ensure;
use serde_json::json;

use super::{Scene, broker, outside};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually, tools};

const MIB: u64 = 1 << 20;
const QUOTA: u64 = 24 * MIB;

pub fn tests() -> Vec<Test> {
    lab::tests![is_freed_unaided_while_the_leader_keeps_its_home_and_outsiders_get_in]
}

async fn is_freed_unaided_while_the_leader_keeps_its_home_and_outsiders_get_in(lab: Lab) -> Result {
    let world = lab.world().await?;
    let mut orders = world.etcd("orders");
    orders.spec["image"] = json!(world.add_etcd(&tools::older("etcd-newer", "etcd")?).await?);
    // etcd itself compacts by revision only every five minutes.
    orders.spec["config"] = json!({
        "quota-backend-bytes": QUOTA,
        "auto-compaction-mode": "revision",
        "auto-compaction-retention": "5",
    });
    let mut scene = Scene::found(&world, orders).await?;
    let (founders, writer) = (
        scene.orders.containers().await?,
        scene.client.keep_writing(),
    );

    let home = leadership_goes_home(&mut scene).await?;
    a_full_database_is_warned_of_and_freed(&scene).await?;
    leads(&scene, home).await?;
    outside::clients_get_in(&mut scene).await?;
    the_bundle_has_the_brokers_metrics(&lab, &scene).await?;

    assert_eq!(scene.orders.containers().await?, founders);
    scene.client.has_all(&writer.stop().await?).await
}

async fn leadership_goes_home(scene: &mut Scene<'_>) -> Result<&'static str> {
    let north_leads = broker(&scene.orders.ready().await?, "orders-north-0")?["isLeader"] == true;
    let home = if north_leads { "west" } else { "north" };
    scene.orders.spec["preferredLeaders"] = json!([home, "east"]);
    let (plan, step) = (
        scene.plan().await?,
        format!("leadership to orders-{home}-0"),
    );
    ensure!(plan.contains(&step), "{plan}");
    scene.apply().await?;
    leads(scene, home).await?;
    scene.history_has(&step).await.map(|()| home)
}

/// As etcd itself says.
async fn leads(scene: &Scene<'_>, member: &str) -> Result {
    let client = scene.client.only(member)?;
    eventually(&format!("{member} to lead"), PATIENCE, async || {
        let status = client
            .etcdctl()
            .args(["endpoint", "status", "-w=json"])
            .run()
            .await?;
        let status = &serde_json::from_str::<serde_json::Value>(&status)?[0]["Status"];
        ensure!(
            status["leader"] == status["header"]["member_id"],
            "{status}"
        );
        Ok(())
    })
    .await
}

async fn a_full_database_is_warned_of_and_freed(scene: &Scene<'_>) -> Result {
    let gauge = async |name: &str| {
        let namespace = &scene.world.namespace;
        let series =
            format!(r#"operator_stretchcluster_{name}{{stretchcluster_namespace="{namespace}"}}"#);
        scene.east.metrics().await?.value(&series)
    };
    // The gauge is up to ten seconds behind, in which the writes could fill the rest.
    let is_near_its_quota = async |_| {
        let mut status = scene.client.etcdctl();
        let status = status.args(["endpoint", "status", "-w=json"]).run().await?;
        let status: serde_json::Value = serde_json::from_str(&status)?;
        ensure!(status[0]["Status"]["dbSize"].as_u64() > Some(16 << 20));
        Ok(())
    };
    scene.client.fill(is_near_its_quota).await?;
    eventually("the gauges to show it", PATIENCE, async || {
        let share = gauge("database_size_bytes").await? / gauge("database_quota_bytes").await?;
        ensure!(share > 0.6, "it is at {share}");
        Ok(())
    })
    .await?;
    let screen = scene.run("status").await?;
    ensure!(screen.contains("% of its quota of 24 MiB"), "{screen}");

    let timeline = scene.world.timeline.from_now();
    scene.client.fill_up().await?;
    let states = [
        "Degraded=True/EngineAlarm Progressing=True/Defragmenting",
        "Ready=True",
    ];
    timeline.passes_through("east", &states).await?;
    timeline.always("it needed no person", |change| !change.is("Stalled=True"))?;
    scene.client.try_put("order", "shipped").await?;
    for step in [
        "compacting the history",
        "defragmenting orders-west-0",
        "ending the alarm",
    ] {
        scene.history_has(step).await?;
    }
    let size = scene.orders.ready().await?["database"]["sizeBytes"].as_u64();
    ensure!(size.is_some_and(|size| size < QUOTA / 3), "it has {size:?}");
    Ok(())
}

async fn the_bundle_has_the_brokers_metrics(lab: &Lab, scene: &Scene<'_>) -> Result {
    scene.run("bundle -o bundle.tar.gz").await?;
    let mut tar = lab.tool("tar")?;
    tar.arg("-xzOf").arg(lab.dir().join("bundle.tar.gz"));
    let page = tar
        .args(["--wildcards", "*/west/metrics/*/orders-west-0.txt"])
        .run()
        .await?;
    ensure!(
        page.contains("etcd_disk_wal_fsync_duration_seconds_bucket"),
        "{page}"
    );
    Ok(())
}
