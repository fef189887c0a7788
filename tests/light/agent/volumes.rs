//! What is on a broker's volume is listed, pruned and copied, and the volume is never filled.

use anyhow::ensure;
use serde_json::json;

use super::{Scene, noise};
use crate::lab::{self, Lab, Result, Test, skip, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        directories_are_listed_and_only_an_idle_one_is_pruned_or_copied,
        a_restore_stops_before_its_volume_is_full,
    ]
}

async fn directories_are_listed_and_only_an_idle_one_is_pruned_or_copied(lab: Lab) -> Result {
    let (scene, volume) = (Scene::new(&lab).await?, lab.dir().join("volume"));
    std::fs::create_dir_all(volume.join("lost+found"))?;
    let (old, live) = (volume.join("1-2"), volume.join("1-4"));
    let program = tools::find("etcd")?;
    let (old, _live) = tokio::try_join!(
        lab.etcd(&program, &old, &[]),
        lab.etcd(&program, &live, &[])
    )?;
    let revision = old.put("order", "shipped", 0).await?;
    let keys = old.dump().await?.0;
    old.process.terminate();
    old.process.exited().await?;

    let prune = async |delete| {
        scene
            .agent
            .job(json!({"Volume": {"delete": delete}}), &volume)
            .await
    };
    let listed = prune(json!([])).await?["Volume"]["directories"].take();
    let summary = [0, 1]
        .map(|at| ["incarnation", "revision", "isRunning"].map(|field| listed[at][field].clone()));
    assert_eq!(
        json!(summary),
        json!([["1.4", 1, true], ["1.2", revision, false]])
    );

    let copy = async |incarnation, revision| {
        let source = json!({"Directory": {"incarnation": incarnation, "revision": revision, "isRunning": false}});
        scene.agent.seed_on(&volume, json!({"stock": source})).await
    };
    for (incarnation, shown, words) in [
        ("1.4", 1, "still running"),
        ("1.2", revision + 1, "look again"),
    ] {
        let outcome = format!("{:?}", copy(incarnation, shown).await);
        ensure!(outcome.contains(words), "{outcome}");
    }
    assert_eq!(
        scene
            .agent
            .open(&copy("1.2", revision).await?)
            .await?
            .dump()
            .await?
            .0,
        keys
    );

    ensure!(format!("{:?}", prune(json!(["1.4"])).await).contains("is running on 1-4"));
    let left = prune(json!(["1.2"])).await?["Volume"]["directories"].take();
    assert_eq!(left.as_array().map(Vec::len), Some(2));
    ensure!(!volume.join("1-2").exists() && volume.join("lost+found").exists());
    Ok(())
}

async fn a_restore_stops_before_its_volume_is_full(lab: Lab) -> Result {
    let (scene, volume) = (Scene::new(&lab).await?, lab.dir().join("volume"));
    std::fs::create_dir(&volume)?;
    // A namespace of its own holds the mount, so that none outlives the test.
    let script = r#"mount -t tmpfs -o size=290m none "$0" && echo mounted && exec sleep 600"#;
    let mut holder = lab.tool("unshare")?;
    holder
        .args(["--map-root-user", "--mount", "sh", "-c", script])
        .arg(&volume);
    let holder = lab.spawn("volume", &mut holder)?;
    if holder.logged("mounted").await.is_err() {
        return Err(skip("it cannot mount a small volume"));
    }
    let volume =
        std::path::PathBuf::from(format!("/proc/{}/root{}", holder.id(), volume.display()));

    // The snapshot is tiny, so only what is written can show that the changes do not fit.
    scene.agent.start()?;
    scene.agent.says("every change is archived").await?;
    let value = noise(1000).repeat(1000);
    let small = scene.etcd.put("order", "shipped", 0).await?;
    for number in 0..120 {
        scene
            .etcd
            .put(&number.to_string(), value.clone(), 0)
            .await?;
    }
    scene.archived().await?;
    let outcome = format!(
        "{:?}",
        scene
            .agent
            .seed_on(&volume, scene.agent.source_for(json!("Latest")))
            .await
    );
    let words = ["is too full", "must stay free", "exit code 73"];
    ensure!(words.iter().all(|it| outcome.contains(it)), "{outcome}");

    scene
        .agent
        .seed_on(&volume, scene.agent.source_for(json!({"Revision": small})))
        .await?;
    let mut again = scene.agent.source_for(json!({"Revision": small}));
    again["incarnation"] = json!("1.8");
    let outcome = format!("{:?}", scene.agent.seed_on(&volume, again).await);
    ensure!(
        outcome.contains("run `stretchplane prune data/orders`"),
        "{outcome}"
    );
    Ok(())
}
