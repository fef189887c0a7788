//! Encrypted backups.

use anyhow::ensure;
use serde_json::json;

use super::Scene;
use crate::lab::{self, Lab, Result, Run, Test, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![a_key_is_needed_and_can_be_replaced_and_common_tools_open_a_snapshot]
}

const SECRET: &str = "nobody else may read this";

async fn a_key_is_needed_and_can_be_replaced_and_common_tools_open_a_snapshot(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    scene.agent.order["backup"]["encryptionSecretName"] = json!("sealing");
    let Scene {
        etcd, agent, s3, ..
    } = &scene;
    let (old, new) = (
        lab.tool("age-keygen")?.run().await?,
        lab.tool("age-keygen")?.run().await?,
    );
    let file = agent.folder.join("age.key");
    let give = async |keys: &[&str]| {
        std::fs::write(&file, keys.join("\n"))?;
        agent.ask(json!("Refresh")).await
    };
    etcd.put("first", SECRET, 0).await?;
    agent.start()?;
    agent
        .says("the Secret sealing of encryptionSecretName has no age.key")
        .await?;
    assert_eq!(s3.names("orders", "").await?, [""; 0]);

    give(&[&old]).await?;
    agent.says("every change is archived").await?;
    let early = etcd.put("second", SECRET, 0).await?;
    scene.archived().await?;
    for name in s3.names("orders", "").await? {
        let is_sealed = s3.read(&name).await?.starts_with(b"age-encryption.org/v1");
        ensure!(is_sealed == name.contains(".zst"), "{name}");
    }
    let sealed = lab.write(
        "sealed",
        s3.read(&scene.newest(".db.zst.age").await?).await?,
    )?;
    let mut age = lab.tool("age")?;
    age.current_dir(lab.dir())
        .args(["--decrypt", "--output=packed", "--identity"])
        .arg(&file)
        .arg(sealed)
        .run()
        .await?;
    lab.write(
        "snapshot.db",
        zstd::decode_all(&*std::fs::read(lab.dir().join("packed"))?)?,
    )?;
    let mut etcdutl = lab.tool("etcdutl")?;
    etcdutl
        .current_dir(lab.dir())
        .args(["snapshot", "restore", "snapshot.db", "--data-dir=by-hand"])
        .run()
        .await?;

    // The release would pass over these files, and take whatever is older for the latest.
    let mut older = tools::command(tools::release()?.0, lab.dir());
    let said = older
        .args(scene.list().get_args())
        .envs(lab::S3::KEYS)
        .attempt()
        .await?
        .stderr;
    ensure!(said.contains("a newer version wrote"), "{said}");

    give(&[&new, &old]).await?;
    lab::eventually("a snapshot under the new key", lab::PATIENCE, async || {
        ensure!(scene.archived().await?["snapshots"][1].is_object());
        Ok(())
    })
    .await?;
    etcd.put("third", SECRET, 0).await?;
    scene.archived().await?;
    agent.verify().await?;
    agent.says("lastVerifiedTime").await?;
    scene.latest_is_the_present().await?;
    let first = agent.source_for(json!({"Revision": early - 1}));
    agent.seed(first.clone()).await?;

    give(&[&new]).await?;
    agent
        .says("which age.key in the Secret sealing lacks")
        .await?;
    scene
        .refuses(first.clone(), "which age.key in the Secret sealing lacks")
        .await?;
    let found = agent.find(json!({"Revision": early - 1})).await;
    ensure!(found.is_err_and(|why| why.to_string().contains("needs the key age1")));
    let stranger = lab.write("stranger.key", lab.tool("age-keygen")?.run().await?)?;
    let refused = scene
        .list()
        .arg("--key-file")
        .arg(stranger)
        .attempt()
        .await?;
    ensure!(
        refused.code == Some(1) && refused.stderr.contains("need the key age1"),
        "{refused:?}"
    );
    let listed = scene.list().arg("--key-file").arg(&file).run().await?;
    ensure!(
        listed.contains("need the key age1") && !listed.contains("revisions 2 to"),
        "{listed}"
    );
    let listed = scene.list().run().await?;
    ensure!(listed.contains("give --key-file"), "{listed}");
    let mut keyless = agent.source_for(json!("Latest"));
    keyless["stock"]["Backup"]["store"]["encryptionSecretName"].take();
    scene.refuses(keyless, "set encryptionSecretName").await
}
