//! A point that the store offers comes back as it was.

use std::net::Ipv4Addr;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{Scene, noise};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        every_point_comes_back_though_two_agents_archived_it,
        the_oldest_etcd_comes_back_too,
        a_lease_keeps_its_length_though_the_agents_broker_dies_at_once,
        what_an_etcd_would_refuse_to_do_again_comes_back,
        a_time_in_an_outage_is_refused_whichever_version_archived_it,
        without_continuous_archiving_a_snapshot_is_tried_though_the_engine_has_compacted,
        a_full_database_comes_back_without_its_alarm,
        an_encrypted_store_of_the_first_format_can_still_be_restored,
        the_first_format_of_the_store_can_still_be_restored,
    ]
}

async fn every_point_comes_back_though_two_agents_archived_it(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    scene
        .etcd
        .agent(&scene.s3, scene.s3.at("orders"))
        .await?
        .start()?;
    every_point_comes_back(&scene).await?;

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
    every_point_comes_back(&scene).await
}

async fn every_point_comes_back(scene: &Scene) -> Result {
    let Scene { etcd, agent, .. } = scene;
    etcd.put("before", "the snapshot", 0).await?;
    agent.start()?;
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
    scene.archived().await?;
    let moment = lab::while_watched(async || {
        let goal = json!({"Time": Timestamp::now()});
        agent.find(goal.clone()).await.map(|_| goal)
    });
    points.push((moment.await?, etcd.dump().await?.0));

    etcd.put("after", "the moment", 0).await?;
    etcd.etcdctl()
        .args(["compact", &revision.to_string()])
        .run()
        .await?;
    scene.archived().await?;
    points.push((json!("Latest"), etcd.dump().await?.0));

    for (goal, keys) in points {
        let restored = agent.restore(goal.clone()).await?;
        let (found, revision) = restored.dump().await?;
        ensure!(found == keys, "{goal} came back as {found}, and not {keys}");
        let lease = restored.call("lease/timetolive", json!({"ID": 7})).await?;
        assert_eq!(lease["grantedTTL"], "900");
        ensure!(revision > 1_000_000_000, "the revision is only {revision}");
        ensure!(restored.put("after", "the restore", 0).await? == revision + 1);
        restored.process.kill();
    }
    agent.verify().await?;
    agent.says("lastVerifiedTime").await?;
    Ok(())
}

async fn a_lease_keeps_its_length_though_the_agents_broker_dies_at_once(lab: Lab) -> Result {
    let (s3, mut brokers) = (
        lab.s3(Ipv4Addr::LOCALHOST.into()).await?,
        lab.three_etcds(&tools::find("etcd")?).await?,
    );
    let agent = brokers[0].agent(&s3, s3.at("orders")).await?;
    agent.tell_of(&brokers)?;
    let (etcd, doomed) = (brokers.remove(1), brokers.remove(0));
    let scene = Scene {
        lab,
        s3,
        etcd,
        agent,
    };
    scene.agent.start()?;
    scene.agent.says("every change is archived").await?;

    for id in 1..=3 {
        doomed
            .call("lease/grant", json!({"ID": id, "TTL": 3600 + id}))
            .await?;
        doomed.put(&id.to_string(), "held", id).await?;
    }
    doomed.process.kill();
    eventually("a quorum", PATIENCE, async || scene.etcd.revision().await).await?;
    scene.archived().await?;
    let restored = scene.agent.restore(json!("Latest")).await?;
    for id in 1..=3 {
        assert_eq!(restored.lease_length(id).await?, Some(3600 + id));
    }
    Ok(())
}

async fn what_an_etcd_would_refuse_to_do_again_comes_back(lab: Lab) -> Result {
    let scene = Scene::with(&lab, &tools::find("etcd")?, &["--max-txn-ops=10000"]).await?;
    let Scene { etcd, agent, .. } = &scene;
    let bytes = |text: &str| ByteString(text.into());
    let put = |key: &str| json!({"request_put": {"key": bytes(key), "value": bytes("x")}});
    agent.start()?;
    agent.says("every change is archived").await?;
    for batch in 0..10 {
        let puts = (0..3000).map(|number| put(&format!("many/{batch}/{number}")));
        etcd.call("kv/txn", json!({"success": Value::from_iter(puts)}))
            .await?;
    }
    let full = etcd.revision().await?;
    // It deletes a key and puts it, in one revision.
    let from_a_key_on =
        json!({"request_delete_range": {"key": bytes("many/0/5"), "range_end": "AA=="}});
    etcd.call(
        "kv/txn",
        json!({"success": [from_a_key_on, put("many/7/7")]}),
    )
    .await?;
    scene.archived().await?;
    scene.latest_is_the_present().await?;

    // bbolt checks the shape of a tree only when it takes keys out of it.
    let restored = agent.restore(json!({"Revision": full})).await?;
    let deleted = restored
        .call(
            "kv/deleterange",
            json!({"key": "AA==", "range_end": "AA=="}),
        )
        .await?;
    assert_eq!(deleted["deleted"], "30000");
    let revision = restored.put("order", "shipped", 0).await?;
    restored
        .call(
            "kv/compaction",
            json!({"revision": revision, "physical": true}),
        )
        .await?;
    restored.etcdctl().arg("defrag").run().await?;
    assert_eq!(restored.dump().await?.0.as_array().map(Vec::len), Some(1));
    Ok(())
}

async fn a_time_in_an_outage_is_refused_whichever_version_archived_it(lab: Lab) -> Result {
    for (number, binary) in [tools::stretchplane(), tools::release()?.0]
        .into_iter()
        .enumerate()
    {
        let s3 = lab.s3(Ipv4Addr::LOCALHOST.into()).await?;
        let etcd = lab
            .etcd(
                &tools::find("etcd")?,
                &lab.dir().join(number.to_string()),
                &[],
            )
            .await?;
        let agent = etcd.agent(&s3, s3.at("orders")).await?;
        let scene = Scene {
            lab: lab.clone(),
            s3,
            etcd,
            agent,
        };
        let mut archiving = scene.agent.clone();
        archiving.binary = binary;
        let archiver = archiving.start()?;
        let from: Timestamp =
            serde_json::from_value(scene.archived().await?["windows"][0]["from"].take())?;
        eventually("a write in the window", PATIENCE, async || {
            let began = Timestamp::now();
            scene.etcd.put("order", "placed", 0).await?;
            ensure!(began > from);
            Ok(())
        })
        .await?;
        scene.archived().await?;

        archiver.kill();
        let before = scene.etcd.put("order", "packed", 0).await? - 1;
        let moment = Timestamp::now();
        scene.etcd.put("order", "shipped", 0).await?;
        archiving.start()?;
        scene.archived().await?;
        scene.etcd.put("order", "delivered", 0).await?;
        scene.archived().await?;
        let refusal = format!("The engine had revision {before} at");
        scene
            .refuses(scene.agent.source_for(json!({"Time": moment})), &refusal)
            .await?;
        scene.latest_is_the_present().await?;
        if number == 0 {
            let listed = scene.list().run().await?;
            ensure!(listed.contains("By revision only"), "{listed}");
        }
    }
    Ok(())
}

async fn without_continuous_archiving_a_snapshot_is_tried_though_the_engine_has_compacted(
    lab: Lab,
) -> Result {
    let mut scene = Scene::new(&lab).await?;
    scene.agent.order["backup"]["continuous"] = json!(false);
    scene.etcd.put("order", "shipped", 0).await?;
    scene.agent.start()?;
    scene.agent.says("AsExpected").await?;
    let revision = scene.etcd.put("order", "lost", 0).await?;
    scene
        .etcd
        .call("kv/compaction", json!({"revision": revision}))
        .await?;
    scene.agent.verify().await?;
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
    scene.agent.start()?;
    scene.archived().await?;
    let Scene { etcd, .. } = &scene;
    etcd.etcdctl().args(["del", "bulk"]).run().await?;
    for line in [
        format!("compact --physical {}", etcd.revision().await?),
        "defrag".into(),
        "alarm disarm".into(),
    ] {
        etcd.etcdctl().args(line.split(' ')).run().await?;
    }
    etcd.put("room", "again", 0).await?;
    scene.archived().await?;
    let restored = scene.agent.restore(json!("Latest")).await?;
    ensure!(
        restored.dump().await?.0 == scene.etcd.dump().await?.0,
        "the restored keys differ"
    );
    restored.put("order", "shipped", 0).await.map(drop)
}

async fn the_first_format_of_the_store_can_still_be_restored(lab: Lab) -> Result {
    restore_sample(&Scene::new(&lab).await?, "backup-format-1").await
}

async fn an_encrypted_store_of_the_first_format_can_still_be_restored(lab: Lab) -> Result {
    const SAMPLE: &str = "backup-format-1-encrypted";
    let mut scene = Scene::new(&lab).await?;
    let key = lab::repository().join(format!("tests/samples/{SAMPLE}/age.key"));
    std::fs::copy(key, scene.agent.folder.join("age.key"))?;
    scene.agent.order["backup"]["encryptionSecretName"] = json!("sealing");
    restore_sample(&scene, SAMPLE).await
}

async fn restore_sample(scene: &Scene, name: &str) -> Result {
    let sample = scene.s3.take_sample(name, "orders").await?;
    let listed = scene.list().run().await?;
    ensure!(
        listed.contains("revisions 3 to 6") && listed.contains("passed"),
        "{listed}"
    );
    let expected: Value = serde_json::from_slice(&std::fs::read(sample.join("keys.json"))?)?;
    assert_eq!(
        scene.agent.restore(json!("Latest")).await?.dump().await?.0,
        expected
    );
    Ok(())
}
