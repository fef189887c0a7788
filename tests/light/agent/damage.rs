//! What cannot be restored is refused by its cause, and leaves the volume as it was.

use anyhow::{Context, ensure};
use serde_json::json;
use std::io::Write;

use super::{Scene, noise};
use crate::lab::{self, Lab, Result, Run, Test, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_wrong_order_or_a_damaged_chain_is_named,
        a_snapshot_file_moves_in_unless_it_is_damaged,
        a_trial_finds_a_damaged_snapshot_and_another_is_taken,
        damage_that_a_restore_meets_is_told_and_another_snapshot_is_taken,
        a_trial_finds_a_wrong_value_or_lease_and_asks_no_broker_for_a_hash,
        a_damaged_snapshot_gives_way_to_an_older_chain,
        the_usual_packings_are_opened_and_any_other_file_is_named,
        a_source_that_would_fill_the_quota_is_refused,
    ]
}

async fn a_wrong_order_or_a_damaged_chain_is_named(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    let latest = scene.agent.source_for(json!("Latest"));
    scene.refuses(latest.clone(), "holds no backup").await?;
    scene.etcd.put("first", noise(50_000), 0).await?;
    let archiver = scene.agent.start()?;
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
        scene.refuses(scene.agent.source_for(goal), words).await?;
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
    let fifth = scene.agent.source_for(json!({"Revision": 5}));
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
    let whole = scene.s3.read(middle).await?;
    scene.s3.delete(middle).await?;
    let gap = "from revision 4 to 4 are missing, so those up to 5 cannot be restored";
    scene.refuses(latest.clone(), gap).await?;
    ensure!(scene.list().run().await?.contains("to 4 are missing"));
    scene.s3.write(middle, whole).await?;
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
    let (whole, source) = (
        std::fs::read(file)?,
        json!({"stock": {"File": {"store": scene.s3.at("old.db")}}}),
    );
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;

    scene.refuses(source.clone(), "no such object").await?;
    for (bytes, words) in [
        (flipped, "do not match the digest"),
        (whole[..whole.len() - 100].into(), "truncated"),
        (
            b"apiVersion: v1".into(),
            "it is text, and not from `etcdctl snapshot save`",
        ),
    ] {
        scene.s3.write("old.db", bytes).await?;
        scene.refuses(source.clone(), words).await?;
    }
    scene.s3.write("old.db", whole).await?;
    let seed = scene.agent.seed(source.clone()).await?;
    let moved = lab
        .etcd(&tools::find("etcd")?, &seed.directory, &[])
        .await?;
    assert_eq!(moved.dump().await?.0, scene.etcd.dump().await?.0);

    scene.agent.programs = tools::older("etcd-3.4", "etcd")?.with_file_name("");
    scene.refuses(source, "newer than the image's 3.4").await
}

async fn a_trial_finds_a_damaged_snapshot_and_another_is_taken(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    scene.etcd.put("first", noise(50_000), 0).await?;
    scene.agent.start()?;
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

    scene.agent.verify().await?;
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

async fn damage_that_a_restore_meets_is_told_and_another_snapshot_is_taken(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    scene.agent.start()?;
    scene.archived().await?;
    scene.etcd.put("order", noise(1000), 0).await?;
    scene.archived().await?;
    let segments = scene.s3.names("orders", ".pb.zst").await?;
    let has_it = |name: &&String| name.contains(&format!("/{:019}-{:019}-", 1, 2));
    let name = segments.iter().find(has_it).context("no segment")?;
    let mut bytes = scene.s3.read(name).await?;
    bytes[500] ^= 1;
    scene.s3.write(name, bytes).await?;

    let point = scene.agent.find(json!("Latest")).await?;
    let source = json!({"stock": {"Point": {"store": scene.s3.at("orders"), "point": point}}});
    scene
        .refuses(source, "revision 1 is the last before it")
        .await?;
    scene.agent.ask(json!("Refresh")).await?;
    scene.agent.says("is damaged").await?;
    lab::eventually("another snapshot", lab::PATIENCE, async || {
        ensure!(scene.archived().await?["snapshots"][1].is_object());
        Ok(())
    })
    .await?;
    scene.latest_is_the_present().await
}

async fn a_trial_finds_a_wrong_value_or_lease_and_asks_no_broker_for_a_hash(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    let Scene {
        etcd, agent, s3, ..
    } = &scene;
    let archiver = agent.start()?;
    agent.says("every change is archived").await?;
    etcd.call("lease/grant", json!({"ID": 7, "TTL": 100}))
        .await?;
    let revision = etcd.put("lock", "held", 7).await?;
    scene.archived().await?;
    archiver.kill();
    let name = scene.s3.names("orders", ".pb.zst").await?;
    let name = name
        .iter()
        .find(|it| it.contains(&format!("/{:019}-{revision:019}-", revision - 1)));
    let name = name.context("no segment has that change")?;
    let whole = zstd::decode_all(&*s3.read(name).await?)?;

    // A segment ends in its leases' lengths.
    let (mut other_value, mut other_length) = (whole.clone(), whole.clone());
    other_value[whole
        .array_windows()
        .position(|it| it == b"held")
        .context("it has no value")?] = b'w';
    other_length[whole.len() - 1] = 60;
    for (bytes, words) in [
        (
            other_value,
            "differs in a key that was written at revision 2",
        ),
        (
            other_length,
            "the lease 7 was restored with 60 s, and has 100 s",
        ),
    ] {
        s3.write(name, zstd::encode_all(&*bytes, 1)?).await?;
        let log = agent.try_once().await?.log;
        ensure!(log.contains(words), "{log}");
    }
    assert_eq!(
        etcd.metric(r#"grpc_server_started_total{grpc_method="HashKV"}"#)
            .await?,
        0.0
    );
    Ok(())
}

async fn a_damaged_snapshot_gives_way_to_an_older_chain(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    scene.etcd.put("first", noise(50_000), 0).await?;
    let archiver = scene.agent.start()?;
    scene.archived().await?;
    scene.etcd.put("second", "x", 0).await?;
    scene.agent.snapshot(1).await?;
    scene.etcd.put("third", "x", 0).await?;
    let history = scene.archived().await?;
    archiver.kill();

    let newest = history["snapshots"][1]["name"]
        .as_str()
        .context("there is one snapshot")?;
    let name = scene.newest(&format!("{newest}.db.zst")).await?;
    let mut bytes = scene.s3.read(&name).await?;
    bytes[20_000] ^= 1;
    scene.s3.write(&name, bytes).await?;
    let seed = scene
        .agent
        .seed(scene.agent.source_for(json!("Latest")))
        .await?;
    let note = seed.ended.result["notes"][0].to_string();
    ensure!(
        note.contains("is damaged") && note.contains("older snapshot"),
        "{note}"
    );
    assert_eq!(
        scene.agent.open(&seed).await?.dump().await?.0,
        scene.etcd.dump().await?.0
    );
    Ok(())
}

async fn the_usual_packings_are_opened_and_any_other_file_is_named(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    scene.etcd.put("order", "shipped", 0).await?;
    let (whole, source) = (
        scene.saved_by_hand().await?,
        json!({"stock": {"File": {"store": scene.s3.at("old")}}}),
    );
    let gzip = |bytes: &[u8]| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(bytes).and_then(|()| packed.finish())
    };
    // As a stream, with each size after its file, which is how k3s writes one.
    let zip = |files: &[&[u8]]| {
        let mut packed = zip::ZipWriter::new_stream(Vec::new());
        for (number, file) in files.iter().enumerate() {
            packed.start_file(number.to_string(), zip::write::SimpleFileOptions::default())?;
            packed.write_all(file)?;
        }
        anyhow::Ok(packed.finish()?.into_inner())
    };
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_path_with_name(lab.write("notes", "from the old site")?, "backup/notes")?;
    tar.append_path_with_name(lab.dir().join("by-hand.db"), "backup/snapshot.db")?;

    for packed in [
        zip(&[b"notes", &whole])?,
        gzip(&whole)?,
        gzip(&tar.into_inner()?)?,
        zstd::encode_all(&*whole, 1)?,
    ] {
        scene.s3.write("old", packed).await?;
        let moved = scene
            .agent
            .open(&scene.agent.seed(source.clone()).await?)
            .await?;
        assert_eq!(moved.dump().await?.0, scene.etcd.dump().await?.0);
    }
    for (bytes, words) in [
        (zip(&[&whole, &whole])?, "several snapshots"),
        (zip(&[b"notes"])?, "an archive with no snapshot"),
        (b"\xFD7zXZ\0\0\x04".to_vec(), "it is a .xz file"),
        (b"SQLite format 3\0".to_vec(), "it is a .sqlite file"),
        (Vec::new(), "it is empty"),
        (
            whole[..whole.len() - 32].to_vec(),
            "a copy of member/snap/db",
        ),
        (
            (0..6).try_fold(whole.clone(), |bytes, _| gzip(&bytes))?,
            "more than 4 times",
        ),
    ] {
        scene.s3.write("old", bytes).await?;
        scene.refuses(source.clone(), words).await?;
    }
    let mut small = source;
    small["smallestVolume"] = json!(1 << 20);
    scene
        .s3
        .write("old", gzip(&[&whole[..], &vec![0; 2 << 20]].concat())?)
        .await?;
    scene.refuses(small, "unpacks to more than 1 MiB").await
}

async fn a_source_that_would_fill_the_quota_is_refused(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    for number in 0..12 {
        scene
            .etcd
            .put(&(number % 3).to_string(), noise(500_000), 0)
            .await?;
    }
    scene
        .s3
        .write("old.db", scene.saved_by_hand().await?)
        .await?;
    let under =
        |quota: u64| json!({"stock": {"File": {"store": scene.s3.at("old.db")}}, "quota": quota});
    scene
        .refuses(under(1 << 20), "raise quota-backend-bytes")
        .await?;

    // Its history does not come along, so what counts is the keys that it has now.
    let seed = scene.agent.seed(under(2 << 20)).await?;
    let moved = lab
        .etcd(
            &tools::find("etcd")?,
            &seed.directory,
            &["--quota-backend-bytes=2097152"],
        )
        .await?;
    moved.put("order", "shipped", 0).await.map(drop)
}
