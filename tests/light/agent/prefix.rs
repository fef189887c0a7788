//! Some keys are written back into a live etcd, and no others change.

use anyhow::ensure;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{Scene, noise};
use crate::lab::{self, Lab, Result, Run, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![keys_come_back_with_their_leases_and_no_later_write_is_overwritten]
}

async fn keys_come_back_with_their_leases_and_no_later_write_is_overwritten(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    let Scene { etcd, agent, .. } = &scene;
    agent.start()?;
    agent.says("every change is archived").await?;
    let binary = noise(3000);
    for id in [1, 2] {
        etcd.call("lease/grant", json!({"ID": id, "TTL": 900 + id}))
            .await?;
        etcd.put(&format!("/billing/lock-{id}"), "held", id).await?;
    }
    // More than one range of them, and more than one page of each.
    for number in 0..600 {
        etcd.put(&format!("/billing/bulk/{number}"), binary.clone(), 0)
            .await?;
    }
    for key in [
        "/billing/same",
        "/billing/changed",
        "/billing/raced",
        "/billings",
        "/shop/cart",
    ] {
        etcd.put(key, "old", 0).await?;
    }
    scene.archived().await?;
    let point = agent.find(json!("Latest")).await?;

    for line in [
        "del --prefix /billing/bulk/",
        "del /billing/lock-1",
        "lease revoke 2",
        "del /billing/raced",
    ] {
        etcd.etcdctl().args(line.split(' ')).run().await?;
    }
    for key in [
        "/billing/changed",
        "/billing/later",
        "/billings",
        "/shop/cart",
    ] {
        etcd.put(key, "new", 0).await?;
    }
    let run = async |prune: bool, previewed: &Value| {
        let order = json!({"point": point, "prefixes": ["/billing/", "/billing/bulk/"], "prune": prune, "previewed": previewed});
        let task = json!({"Prefix": {"order": order, "engine": agent.order}});
        let result = agent.job(task, &agent.folder).await?["Prefix"].take();
        let counts = ["created", "changed", "deleted", "newer", "skipped"]
            .map(|count| result[count].as_u64().unwrap_or(u64::MAX));
        anyhow::Ok((counts, result))
    };
    let entry = async |key: &str| {
        anyhow::Ok(
            etcd.call("kv/range", json!({"key": ByteString(key.into())}))
                .await?["kvs"][0]
                .take(),
        )
    };
    let has = async |key: &str, value: &[u8]| {
        ensure!(
            entry(key).await?["value"] == json!(ByteString(value.into())),
            "{key} has another value"
        );
        Ok(())
    };

    let before = etcd.revision().await?;
    let (counts, preview) = run(false, &Value::Null).await?;
    assert_eq!(counts, [603, 1, 0, 1, 0]);
    assert_eq!(
        (&preview["liveLeases"], &preview["endedLeases"]),
        (&json!(1), &json!(1))
    );
    assert_eq!(etcd.revision().await?, before, "a preview has written");

    let same = entry("/billing/same").await?;
    etcd.put("/billing/raced", "new", 0).await?;
    for _ in 0..2 {
        let (counts, result) = run(false, &preview["before"]).await?;
        assert_eq!(
            (counts, &result["skippedKeys"]),
            ([602, 1, 0, 1, 1], &json!(["/billing/raced"]))
        );
        assert_eq!(etcd.revision().await?, before + 604);
    }
    has("/billing/bulk/599", &binary).await?;
    has("/billing/changed", b"old").await?;
    for key in [
        "/billing/raced",
        "/billing/later",
        "/billings",
        "/shop/cart",
    ] {
        has(key, b"new").await?;
    }
    assert_eq!(entry("/billing/same").await?, same);
    for id in [1, 2] {
        assert_eq!(
            entry(&format!("/billing/lock-{id}")).await?["lease"],
            id.to_string()
        );
        assert_eq!(etcd.lease_length(id).await?, Some(900 + id));
    }

    let (counts, preview) = run(true, &Value::Null).await?;
    assert_eq!(counts, [0, 1, 1, 0, 0]);
    run(true, &preview["before"]).await?;
    assert_eq!(run(true, &Value::Null).await?.0, [0; 5]);
    has("/billings", b"new").await
}
