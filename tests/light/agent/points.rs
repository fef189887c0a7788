//! A point that the store offers comes back as it was.

use std::path::Path;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde_json::json;

use super::{Scene, noise};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        every_point_comes_back_though_two_agents_archived_it,
        the_oldest_etcd_comes_back_too,
        a_lease_shorter_than_the_replay_does_not_spoil_it,
        without_continuous_archiving_a_snapshot_is_tried_against_its_own_hash,
        a_full_database_comes_back_without_its_alarm,
        the_first_format_of_the_store_can_still_be_restored,
    ]
}

async fn every_point_comes_back_though_two_agents_archived_it(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    scene
        .etcd
        .agent(&scene.s3, scene.s3.at("orders"))
        .await?
        .start("archive")?;
    let raised_to = every_point_comes_back(&scene).await?;
    ensure!(
        raised_to > 1_000_000_000,
        "the revision is only {raised_to}"
    );

    // A snapshot is of use with etcd's own program alone.
    let name = scene
        .s3
        .names("orders", ".db.zst")
        .await?
        .pop()
        .context("no snapshot")?;
    let file = lab.write(
        "by-hand.db",
        zstd::decode_all(&*scene.s3.read(&name).await?)?,
    )?;
    let mut restore = lab.tool("etcdutl")?;
    restore
        .current_dir(lab.dir())
        .args(["snapshot", "restore", "--data-dir=by-hand"])
        .arg(file)
        .run()
        .await?;
    Ok(())
}

async fn the_oldest_etcd_comes_back_too(lab: Lab) -> Result {
    let scene = Scene::with(&lab, &tools::older("etcd-3.4", "etcd")?, &[]).await?;
    every_point_comes_back(&scene).await.map(drop)
}

/// Returns the revision at which the last restored engine began.
async fn every_point_comes_back(scene: &Scene) -> Result<i64> {
    let Scene { etcd, agent, .. } = scene;
    etcd.put("before", "the snapshot", 0).await?;
    agent.start("archive")?;
    agent.says("every change is archived").await?;

    let mut points = Vec::new();
    etcd.call("lease/grant", json!({"ID": 7, "TTL": 900}))
        .await?;
    etcd.put("lock", "held", 7).await?;
    etcd.put("before", noise(100), 0).await?;
    for number in 0..300 {
        etcd.put(&format!("many/{number}"), "", 0).await?;
    }
    let (keys, revision) = etcd.dump().await?;
    points.push((json!({"Revision": revision}), keys));

    // One revision with more deletes than a transaction may have, and one from a lease's end.
    etcd.etcdctl()
        .args(["del", "--prefix", "many/"])
        .run()
        .await?;
    etcd.call("lease/grant", json!({"ID": 8, "TTL": 1})).await?;
    let written = etcd.put("session", "brief", 8).await?;
    eventually("the lease to end", PATIENCE, async || {
        ensure!(etcd.dump().await?.1 > written);
        Ok(())
    })
    .await?;
    let history = scene.archived().await?;
    let from: Timestamp = serde_json::from_value(history["windows"][0]["from"].clone())?;
    let moment = eventually("the first whole second", PATIENCE, async || {
        Some(Timestamp::now())
            .filter(|now| *now >= from)
            .context("it has not come")
    });
    points.push((json!({"Time": moment.await?}), etcd.dump().await?.0));

    etcd.put("after", "the moment", 0).await?;
    etcd.etcdctl()
        .args(["compact", &revision.to_string()])
        .run()
        .await?;
    scene.archived().await?;
    points.push((json!("Latest"), etcd.dump().await?.0));

    let mut first_revision = 0;
    for (goal, keys) in points {
        let restored = agent.restore(goal.clone()).await?;
        let (found, revision) = restored.dump().await?;
        ensure!(found == keys, "{goal} came back as {found}, and not {keys}");
        let lease = restored.call("lease/timetolive", json!({"ID": 7})).await?;
        assert_eq!(lease["grantedTTL"], "900");
        first_revision = revision;
        restored.process.kill();
    }
    agent.start("verify")?;
    agent.says("lastVerifiedTime").await?;
    Ok(first_revision)
}

async fn a_lease_shorter_than_the_replay_does_not_spoil_it(lab: Lab) -> Result {
    let scene = Scene::with(&lab, &tools::find("etcd")?, &["--unsafe-no-fsync"]).await?;
    let Scene { etcd, agent, .. } = &scene;
    etcd.call("lease/grant", json!({"ID": 10, "TTL": 2}))
        .await?;
    let _renewals = lab.spawn(
        "renewals",
        etcd.etcdctl().args(["lease", "keep-alive", "a"]),
    )?;
    etcd.put("lock", "held", 10).await?;
    agent.start("archive")?;
    agent.says("every change is archived").await?;
    let writer = async |key: usize| {
        for _ in 0..1000 {
            etcd.put(&key.to_string(), "x", 0).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..8).map(writer)).await?;
    scene.archived().await?;

    // A lease that ended in the replay would have taken a revision from one of the puts.
    let (keys, revision) = etcd.dump().await?;
    let seed = agent.seed(agent.stock_for(json!("Latest"))).await?;
    assert_eq!(seed.result["revision"], revision);
    let restored = lab
        .etcd(&tools::find("etcd")?, &seed.directory, &[])
        .await?;
    ensure!(restored.dump().await?.0 == keys, "the restored keys differ");
    Ok(())
}

async fn without_continuous_archiving_a_snapshot_is_tried_against_its_own_hash(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    scene.agent.order["backup"]["continuous"] = json!(false);
    scene.etcd.put("order", "shipped", 0).await?;
    scene.agent.start("archive")?;
    scene.agent.says("AsExpected").await?;
    scene.etcd.put("order", "lost", 0).await?;
    scene.agent.start("verify")?;
    scene.agent.says("lastVerifiedTime").await?;
    let restored = scene.agent.restore(json!("Latest")).await?;
    assert_eq!(
        restored.dump().await?.0[0]["value"],
        json!(ByteString("shipped".into()))
    );
    assert_eq!(scene.s3.names("orders", ".pb.zst").await?, [""; 0]);
    Ok(())
}

async fn a_full_database_comes_back_without_its_alarm(lab: Lab) -> Result {
    let scene = Scene::with(
        &lab,
        &tools::find("etcd")?,
        &["--quota-backend-bytes=1000000"],
    )
    .await?;
    while scene.etcd.put("bulk", noise(100_000), 0).await.is_ok() {}
    ensure!(
        scene
            .etcd
            .etcdctl()
            .args(["alarm", "list"])
            .run()
            .await?
            .contains("NOSPACE")
    );
    scene.agent.start("archive")?;
    scene.archived().await?;
    let restored = scene.agent.restore(json!("Latest")).await?;
    ensure!(
        restored.dump().await?.0 == scene.etcd.dump().await?.0,
        "the restored keys differ"
    );
    restored.put("order", "shipped", 0).await.map(drop)
}

async fn the_first_format_of_the_store_can_still_be_restored(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    let sample = lab::repository().join("tests/samples/backup-format-1");
    let mut paths = vec![sample.join("v1")];
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(entries) => paths.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => {
                let name = Path::new("orders").join(path.strip_prefix(&sample)?);
                scene
                    .s3
                    .write(&name.to_string_lossy(), std::fs::read(&path)?)
                    .await?;
            }
        }
    }
    let listed = scene.list().run().await?;
    ensure!(
        listed.contains("revisions 3 to 6") && listed.contains("passed"),
        "{listed}"
    );
    let expected: serde_json::Value =
        serde_json::from_slice(&std::fs::read(sample.join("keys.json"))?)?;
    assert_eq!(
        scene.agent.restore(json!("Latest")).await?.dump().await?.0,
        expected
    );
    Ok(())
}
