//! The real faults behind PostgreSQL's alerts.

use std::time::Duration;

use super::firing::Faults;
use super::watch::scrape_brokers;
use crate::lab::{Lab, PATIENCE, Result, eventually};

pub async fn make_faults(lab: &Lab, faults: &Faults<'_>) -> Result {
    let world = faults.watch.world;
    let mut shop = world.postgres("shop").await?;
    shop.spec["clients"] = serde_json::json!([{"name": "admin", "admin": true}]);
    shop.spec["config"] = serde_json::json!({"max_standby_streaming_delay": "-1"});
    shop.apply(&world["east"]).await?;
    shop.ready().await?;
    let (home, primary) = shop.primary(&world["east"]).await?;
    let [near, far] = [0, 1].map(|it| world.others(home)[it]);
    let standby = format!("shop-{}-0", near.name);
    let volume = near
        .small_volume(&world.namespace, &standby, "400m")
        .await?;
    shop.reaches(home, "Ready=False").await?;
    shop.ready().await?;
    scrape_brokers(lab, &[&shop]).await?;
    let admin = shop.application(home, Some("admin")).await?;

    let labels = format!(r#"member="{}""#, near.name);
    faults
        .watch
        .none(&format!(
            r#"ALERTS{{alertname="StretchClusterVolumeFilling",{labels}}}"#
        ))
        .await?;
    volume.fill_but(50 << 20).await?;
    faults.see("StretchClusterVolumeFilling", &labels).await?;
    volume.resize("4g").await?;

    // A billion transactions take too long, so the catalog is aged. Autovacuum puts that right.
    let age = async {
        loop {
            admin
                .query("update pg_database set datfrozenxid = '3200000000' where datname = 'app'")
                .await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    faults
        .fire(&["StretchClusterWraparoundNear"], "", age)
        .await?;

    let mut reader = shop.application(near, Some("admin")).await?;
    reader.address = shop.service_address(near, "shop-replicas").await?;
    let reader = reader.session().await?;
    admin.query("create table report ()").await?;
    eventually("the standby to have the table", PATIENCE, async || {
        reader.query("table report").await
    })
    .await?;
    // A long query holds replay up at the drop.
    let outrun = async {
        reader.query("begin; table report").await?;
        admin.query("drop table report").await?;
        admin
            .query("select pg_logical_emit_message(true, '', repeat('x', 70000000))")
            .await
            .map(drop)
    };
    faults
        .fire(&["StretchClusterReplicaLagging"], "", outrun)
        .await?;
    drop(reader);
    shop.ready().await?;

    let mut standbys = Vec::new();
    for node in [near, far] {
        standbys.push((
            node,
            node.get("pods", &world.namespace, &format!("shop-{}-0", node.name))
                .await?,
        ));
    }
    let signal_standbys = async |signal| {
        for (node, pod) in &standbys {
            node.signal(pod, signal).await?;
        }
        Ok(())
    };
    faults
        .fire(
            &["StretchClusterCommitsBlocked"],
            "",
            signal_standbys("SIGSTOP"),
        )
        .await?;
    faults
        .fire(
            &["StretchClusterNoPrimary"],
            "",
            home.signal(&primary, "SIGSTOP"),
        )
        .await?;
    home.signal(&primary, "SIGCONT").await?;
    signal_standbys("SIGCONT").await?;
    shop.ready().await?;
    volume.unmount().await
}
