//! `spec.source`.

use anyhow::ensure;
use serde_json::json;

use super::{archived, backed_up, says, tells};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_new_group_that_knows_only_the_bucket_gets_keys_and_users_back,
        an_existing_etcd_moves_in_and_a_missing_file_founds_nothing,
    ]
}

async fn a_new_group_that_knows_only_the_bucket_gets_keys_and_users_back(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let mut orders = backed_up(&world, &s3).await?;
    let client = orders.client(east).await?;
    for line in [
        "user add root --no-password",
        "user grant-role root root",
        "user add client --no-password",
        "user grant-role client root",
        "auth enable",
    ] {
        client.etcdctl().args(line.split(' ')).run().await?;
    }
    // No watch tells of users, so they need a snapshot, which nobody has to ask for.
    eventually("a snapshot with the users", PATIENCE, async || {
        let manifest = s3
            .names("orders", ".db.zst")
            .await?
            .pop()
            .unwrap_or_default()
            .replace(".db.zst", ".json");
        let manifest: serde_json::Value = serde_json::from_slice(&s3.read(&manifest).await?)?;
        ensure!(manifest["authRevision"].as_u64() >= Some(5), "{manifest}");
        Ok(())
    })
    .await?;
    client.put_leased("order", "shipped").await?;
    let (keys, revision) = client.dump("order").await?;
    archived(&orders, east, revision).await?;

    // The operators go first, so nothing of ours sees the rest go.
    world.dissolve_group().await?;
    let namespace = &world.namespace;
    for node in &world.nodes {
        let release = json!({"metadata": {"finalizers": null}});
        node.patch("stretchclusters", namespace, "orders", &release)
            .await?;
        let ours = "stretchclusters,nodepools,statefulsets,pods,persistentvolumeclaims,services,endpointslices";
        node.kubectl(&["-n", namespace, "delete", ours, "--all"])
            .await?;
        node.kubectl(&[
            "-n",
            namespace,
            "delete",
            "secrets,poddisruptionbudgets",
            "-l",
            "stretchplane.dev/cluster",
        ])
        .await?;
    }
    world.ensure_installed().await?;
    world.settled().await?;

    // As GitOps would.
    orders.apply(east).await?;
    orders.reaches(east, "Stalled=True/BackupsFound").await?;
    for node in &world.nodes {
        ensure!(
            node.list("persistentvolumeclaims", namespace, "")
                .await?
                .is_empty()
        );
    }
    orders.spec["source"] = json!({"backup": s3.at("orders")});
    orders.apply(east).await?;
    orders.ready().await?;
    let client = orders.client(&world["north"]).await?.only("north")?;
    assert_eq!(client.dump("order").await?.0, keys);
    let status = client.etcdctl().args(["auth", "status"]).run().await?;
    ensure!(status.contains("Status: true"), "{status}");
    orders.reaches(east, "BackedUp=True").await?;
    eventually(
        "a verification with authentication on",
        PATIENCE,
        async || says(&orders, east, "backup list orders", 0, "passed").await,
    )
    .await?;
    Ok(())
}

async fn an_existing_etcd_moves_in_and_a_missing_file_founds_nothing(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    let old = lab
        .etcd(
            &lab::tools::older("etcd-3.4", "etcd")?,
            &lab.dir().join("old"),
            &[],
        )
        .await?;
    old.put("order", "placed", 0).await?;
    old.put("order", "shipped", 0).await?;
    let file = lab.dir().join("old.db");
    old.etcdctl()
        .args(["snapshot", "save"])
        .arg(&file)
        .run()
        .await?;

    // Only north has the keys.
    for member in ["east", "west"] {
        world[member]
            .delete("secrets", &world.namespace, "store")
            .await?;
    }
    let mut orders = world.etcd("orders");
    orders.spec["source"] = json!({"snapshot": s3.at("old.db")});
    orders.apply(east).await?;
    tells(&orders, east, "Stalled", "/old.db: there is no such object").await?;
    for node in &world.nodes {
        ensure!(
            orders.pods(node).await?.is_empty(),
            "a broker was started in {}",
            node.name
        );
    }

    s3.write("old.db", std::fs::read(file)?).await?;
    orders.ready().await?;
    let (keys, _) = orders
        .client(east)
        .await?
        .only("east")?
        .dump("order")
        .await?;
    ensure!(
        keys[0]["version"] == 2 && keys[0]["mod_revision"] == 3,
        "{keys}"
    );
    Ok(())
}
