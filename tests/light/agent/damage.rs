//! What cannot be restored is refused by its cause, and leaves the volume as it was.

use anyhow::{Context, ensure};
use serde_json::json;

use super::{Scene, noise};
use crate::lab::{self, Lab, Result, Run, Test, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_wrong_order_or_a_damaged_chain_is_named,
        a_snapshot_file_moves_in_unless_it_is_damaged,
        a_trial_finds_a_damaged_snapshot_and_another_is_taken,
    ]
}

async fn a_wrong_order_or_a_damaged_chain_is_named(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    let latest = scene.agent.stock_for(json!("Latest"));
    scene.refuses(latest.clone(), "holds no backup").await?;
    scene.etcd.put("first", noise(50_000), 0).await?;
    let archiver = scene.agent.start("archive")?;
    for key in ["second", "third", "fourth"] {
        scene.archived().await?;
        scene.etcd.put(key, "x", 0).await?;
    }
    scene.archived().await?;
    archiver.kill();

    for (goal, words) in [
        (json!({"Revision": 1}), "older than all"),
        (json!({"Revision": 99}), "ends with revisions 2 to 5"),
        (json!({"Time": "2001-01-01T00:00:00Z"}), "older than all"),
    ] {
        scene.refuses(scene.agent.stock_for(goal), words).await?;
    }
    let mut small = latest.clone();
    small["smallestVolume"] = json!(1000);
    scene.refuses(small, "raise spec.storage.size").await?;
    let mut elsewhere = latest.clone();
    elsewhere["stock"]["Backup"]["store"]["url"] = json!("s3://bakcups/orders");
    scene.refuses(elsewhere, "no such bucket").await?;

    for (file, wrong, words) in [
        ("AWS_SECRET_ACCESS_KEY", "wrong", "the secret key is wrong"),
        ("AWS_ACCESS_KEY_ID", "wrong", "does not know the access key"),
        (
            "AWS_ACCESS_KEY_ID",
            "",
            "the Secret store has no AWS_ACCESS_KEY_ID",
        ),
        ("ca.crt", "", "add that to the Secret as ca.crt"),
    ] {
        let path = scene.agent.folder.join(file);
        let right = std::fs::read_to_string(&path)?;
        std::fs::write(&path, wrong)?;
        scene.refuses(latest.clone(), words).await?;
        // As `echo` leaves it.
        std::fs::write(&path, right + "\n")?;
    }

    let database = scene
        .s3
        .names("orders", ".db.zst")
        .await?
        .pop()
        .context("no snapshot")?;
    let segments = scene.s3.names("orders", ".pb.zst").await?;
    let middle = segments
        .iter()
        .find(|name| name.contains(&format!("/{:019}-{:019}-", 3, 4)));
    let middle = middle.context("no segment has revision 4")?;
    let fifth = scene.agent.stock_for(json!({"Revision": 5}));
    for (name, if_cut, if_missing) in [
        (&database, "is truncated", "is missing"),
        (middle, "is damaged", "ends with revisions 2 to 3"),
    ] {
        let whole = scene.s3.read(name).await?;
        let mut flipped = whole.clone();
        flipped[whole.len() / 2] ^= 1;
        for (bytes, words) in [
            (flipped, "is damaged"),
            (whole[..whole.len() - 9].into(), if_cut),
        ] {
            scene.s3.write(name, bytes).await?;
            scene.refuses(fifth.clone(), words).await?;
        }
        scene.s3.delete(name).await?;
        scene.refuses(fifth.clone(), if_missing).await?;
        scene.s3.write(name, whole).await?;
    }
    scene.latest_is_the_present().await?;

    scene.agent.programs = tools::older("etcd-3.4", "etcd")?.with_file_name("");
    scene.refuses(latest, "newer than the image's 3.4").await
}

async fn a_snapshot_file_moves_in_unless_it_is_damaged(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    scene
        .etcd
        .call("lease/grant", json!({"ID": 7, "TTL": 900}))
        .await?;
    scene.etcd.put("lock", "held", 7).await?;
    let file = lab.dir().join("old.db");
    scene
        .etcd
        .etcdctl()
        .args(["snapshot", "save"])
        .arg(&file)
        .run()
        .await?;
    let (whole, stock) = (
        std::fs::read(file)?,
        json!({"stock": {"File": {"store": scene.s3.at("old.db")}}}),
    );
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;

    scene.refuses(stock.clone(), "no such object").await?;
    for (bytes, words) in [
        (flipped, "do not match the digest"),
        (whole[..whole.len() - 100].into(), "truncated"),
        (b"apiVersion: v1".into(), "not from `etcdctl snapshot save`"),
    ] {
        scene.s3.write("old.db", bytes).await?;
        scene.refuses(stock.clone(), words).await?;
    }
    scene.s3.write("old.db", whole).await?;
    let seed = scene.agent.seed(stock.clone()).await?;
    let moved = lab
        .etcd(&tools::find("etcd")?, &seed.directory, &[])
        .await?;
    assert_eq!(moved.dump().await?.0, scene.etcd.dump().await?.0);

    scene.agent.programs = tools::older("etcd-3.4", "etcd")?.with_file_name("");
    scene.refuses(stock, "newer than the image's 3.4").await
}

async fn a_trial_finds_a_damaged_snapshot_and_another_is_taken(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    scene.etcd.put("first", noise(50_000), 0).await?;
    scene.agent.start("archive")?;
    scene.archived().await?;
    let name = scene
        .s3
        .names("orders", ".db.zst")
        .await?
        .pop()
        .context("no snapshot")?;
    let mut bytes = scene.s3.read(&name).await?;
    bytes[20_000] ^= 1;
    scene.s3.write(&name, bytes).await?;

    scene.agent.start("verify")?;
    let said = scene.agent.says("TrialFailed").await?.to_string();
    ensure!(
        said.contains("is damaged") && !said.contains("lastVerifiedTime"),
        "{said}"
    );
    lab::eventually("another snapshot", lab::PATIENCE, async || {
        ensure!(scene.archived().await?["snapshots"][1].is_object());
        Ok(())
    })
    .await?;
    scene.latest_is_the_present().await
}
