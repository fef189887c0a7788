//! Archiving goes on by itself after whatever stopped it.

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{Scene, noise};
use crate::lab::light::Mood;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually, free_address};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_store_that_is_down_or_stalls_in_mid_upload_is_named_and_outlived,
        a_compaction_past_the_archive_leaves_a_gap_and_a_new_snapshot,
        a_store_that_refuses_writes_costs_the_broker_no_watch_and_past_a_bound_is_a_gap,
        a_restore_and_a_trial_wait_out_a_busy_store_and_resume_a_broken_read,
        deleted_snapshots_and_changes_are_noticed_and_made_again,
        an_agent_that_is_behind_or_cannot_verify_says_so,
        the_parts_of_a_killed_upload_are_cleared_away,
    ]
}

const WATCHES: &str = r#"grpc_server_started_total{grpc_method="Watch"}"#;

async fn a_store_that_is_down_or_stalls_in_mid_upload_is_named_and_outlived(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    for number in 0..30 {
        scene
            .etcd
            .put(&number.to_string(), noise(1 << 20), 0)
            .await?;
    }
    scene.agent.order["backup"]["endpoint"] = json!(format!("http://{}", free_address()?));
    let archiver = scene.agent.start()?;
    let said = scene.agent.says("BackupFailing").await?.to_string();
    ensure!(
        said.contains("refused")
            && said.contains("check endpoint")
            && !said.contains("lastSnapshotTime"),
        "{said}"
    );
    archiver.kill();

    let gateway = scene.gateway().await?;
    gateway.set(Mood::StallsParts);
    scene.agent.start()?;
    scene.agent.says("has been silent").await?;
    assert_eq!(scene.s3.names("orders", ".json").await?, [""; 0]);
    // An open snapshot would hold this up, and with it the broker.
    scene
        .etcd
        .etcdctl()
        .args(["defrag", "--command-timeout=60s"])
        .run()
        .await?;
    scene.etcd.put("meanwhile", "x", 0).await?;

    gateway.set(Mood::Fine);
    scene.agent.says("every change is archived").await?;
    scene.archived().await?;
    let restored = scene.agent.restore(json!("Latest")).await?;
    assert_eq!(
        restored
            .call(
                "kv/range",
                json!({"key": "AA==", "range_end": "AA==", "count_only": true})
            )
            .await?["count"],
        "31"
    );
    Ok(())
}

async fn a_compaction_past_the_archive_leaves_a_gap_and_a_new_snapshot(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    let Scene { etcd, agent, .. } = &scene;
    etcd.put("first", "x", 0).await?;
    let archiver = agent.start()?;
    scene.archived().await?;

    // Without a compaction, the next agent goes on from where the last one stopped.
    etcd.put("second", "x", 0).await?;
    archiver.terminate();
    ensure!(archiver.exited().await?.success());
    etcd.put("third", "x", 0).await?;
    let archiver = agent.start()?;
    let history = scene.archived().await?;
    ensure!(
        history["snapshots"][1].is_null() && history["windows"][1].is_null(),
        "{history}"
    );

    archiver.kill();
    let missed = etcd.put("fourth", "x", 0).await?;
    etcd.etcdctl().args(["del", "first"]).run().await?;
    etcd.etcdctl()
        .args(["compact", "--physical", &(missed + 1).to_string()])
        .run()
        .await?;
    agent.start()?;
    let history = scene.archived().await?;
    ensure!(history["windows"][1].is_object(), "{history}");
    scene
        .refuses(agent.source_for(json!({"Revision": missed})), "is in a gap")
        .await?;
    scene.latest_is_the_present().await
}

async fn a_store_that_refuses_writes_costs_the_broker_no_watch_and_past_a_bound_is_a_gap(
    lab: Lab,
) -> Result {
    let mut scene = Scene::new(&lab).await?;
    let gateway = scene.gateway().await?;
    let Scene { etcd, agent, .. } = &scene;
    let archiver = agent.start()?;
    agent.says("every change is archived").await?;
    let watches = etcd.metric(WATCHES).await?;

    let revision = lab::while_watched(async || {
        gateway.set(Mood::ReadOnly);
        let revision = etcd.put("order", "shipped", 0).await?;
        agent.says("the store denies that").await?;
        let moment = Timestamp::now();
        etcd.put("order", "lost", 0).await?;
        gateway.set(Mood::Fine);
        agent.says("every change is archived").await?;
        assert_eq!(etcd.metric(WATCHES).await?, watches);
        assert_eq!(
            agent.find(json!({"Time": moment})).await?["revision"],
            revision
        );
        Ok(revision)
    })
    .await?;

    gateway.set(Mood::ReadOnly);
    let (value, lists) = (noise(1 << 20), gateway.count(&["GET", "changes"]));
    for _ in 0..60 {
        etcd.put("bulk", value.clone(), 0).await?;
    }
    archiver.logged("is not followed until").await?;
    lab::eventually("the watch to be closed", lab::PATIENCE, async || {
        ensure!(
            etcd.metric("etcd_debugging_mvcc_watch_stream_total")
                .await?
                == 0.0
        );
        Ok(())
    })
    .await?;
    assert_eq!(etcd.metric(WATCHES).await?, watches);
    ensure!(
        gateway.count(&["GET", "changes"]) < lists + 20,
        "it lists the store again and again"
    );
    gateway.set(Mood::Fine);
    let history = scene.archived().await?;
    ensure!(
        history["windows"][0]["lastRevision"].as_i64() > Some(revision + 10)
            && history["windows"][1].is_object(),
        "{history}"
    );
    ensure!(archiver.log().contains("too many to ask a broker for"));
    scene.latest_is_the_present().await
}

async fn a_restore_and_a_trial_wait_out_a_busy_store_and_resume_a_broken_read(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    scene.etcd.put("first", noise(500_000), 0).await?;
    let archiver = scene.agent.start()?;
    scene.archived().await?;
    archiver.kill();

    let gateway = scene.gateway().await?;
    gateway.set(Mood::Busy);
    let refusal = format!(
        "{:#}",
        scene
            .agent
            .try_once()
            .await
            .err()
            .context("it came to a verdict")?
    );
    ensure!(
        refusal.contains("failing or busy") && refusal.contains("exit code 75"),
        "{refusal}"
    );
    assert_eq!(
        scene.s3.names("orders", ".json").await?.len(),
        1,
        "a verification was recorded"
    );

    let asked = gateway.count(&[]);
    let recovery = async {
        eventually("some more attempts", PATIENCE, async || {
            ensure!(gateway.count(&[]) > asked + 2);
            Ok(())
        })
        .await?;
        gateway.set(Mood::CutsReads(100_000));
        Ok(())
    };
    tokio::try_join!(scene.latest_is_the_present(), recovery)?;
    ensure!(
        gateway.count(&["GET", ".db.zst"]) >= 5,
        "the read was not cut"
    );
    Ok(())
}

async fn deleted_snapshots_and_changes_are_noticed_and_made_again(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    let gateway = scene.gateway().await?;
    let Scene {
        etcd, agent, s3, ..
    } = &scene;
    agent.start()?;
    for (ending, words) in [
        (".db.zst", "no longer has a snapshot"),
        (".pb.zst", "changes are missing"),
    ] {
        agent.says("every change is archived").await?;
        etcd.put("order", ending, 0).await?;
        scene.archived().await?;
        // Otherwise it would be mended too quickly to be seen.
        gateway.set(Mood::StallsParts);
        for name in s3.names("orders", ending).await? {
            s3.delete(&name).await?;
        }
        // It looks by itself the first time.
        if ending == ".pb.zst" {
            agent.ask(json!("Refresh")).await?;
        }
        ensure!(agent.says(words).await?["verdict"]["holds"] == false);
        gateway.set(Mood::Fine);
        scene.archived().await?;
    }
    scene.latest_is_the_present().await
}

async fn an_agent_that_is_behind_or_cannot_verify_says_so(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    let gateway = scene.gateway().await?;
    let Scene { etcd, agent, .. } = &scene;
    agent.start()?;
    agent.says("every change is archived").await?;
    let end_a_verifier = async |state| {
        let ticket = eventually("a ticket", PATIENCE, async || {
            let ticket = agent.says("").await?["verification"].take();
            Some(ticket)
                .filter(|it| it.is_string())
                .context("it wants none")
        });
        agent
            .ask(json!({"Status": {"verifier": {"ticket": ticket.await?, "state": state}}}))
            .await
    };
    let evicted = json!({"Failed": "its pod was evicted"});
    ensure!(end_a_verifier(evicted.clone()).await?["verdict"]["holds"] == true);
    let verdict = end_a_verifier(evicted).await?["verdict"].take();
    ensure!(
        verdict["holds"] == false && verdict.to_string().contains("evicted"),
        "{verdict}"
    );
    agent.verify().await?;
    agent.says("AsExpected").await?;

    gateway.set(Mood::StallsWrites);
    etcd.put("order", "shipped", 0).await?;
    ensure!(agent.says("behind the engine").await?["verdict"]["holds"] == false);
    Ok(())
}

async fn the_parts_of_a_killed_upload_are_cleared_away(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    let gateway = scene.gateway().await?;
    gateway.set(Mood::StallsParts);
    let archiver = scene.agent.start()?;
    let has = async |words: &[&str]| {
        eventually(&format!("a request with {words:?}"), PATIENCE, async || {
            ensure!(gateway.count(words) > 0);
            Ok(())
        })
        .await
    };
    has(&["partNumber"]).await?;
    archiver.kill();
    let note = scene.newest(".upload").await?;

    gateway.set(Mood::Fine);
    scene.agent.order["backup"]["schedule"] = json!("@every 1s");
    scene.agent.start()?;
    has(&["DELETE", "uploadId"]).await?;
    eventually("its note to go", PATIENCE, async || {
        ensure!(!scene.s3.names("orders", ".upload").await?.contains(&note));
        Ok(())
    })
    .await
}
