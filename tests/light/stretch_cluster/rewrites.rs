//! An API server may store something other than what we sent, or keep failing to store it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::ensure;
use serde_json::{Value, json};

use super::{NAMESPACE, group, manifest, message};
use crate::lab::{self, Lab, Member, PATIENCE, Result, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        what_a_webhook_changes_is_not_written_again,
        a_write_that_keeps_failing_is_named_whatever_its_code,
    ]
}

async fn what_a_webhook_changes_is_not_written_again(lab: Lab) -> Result {
    const IMAGE: &str = "/spec/template/spec/containers/0/image";
    let members = ["east", "west"];
    let group = group(&lab, &members).await?;
    let [east, west] = members.map(|name| &group[name]);
    let change = |object: &Value| {
        let set = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
        Ok(match object["kind"].as_str() {
            Some("StatefulSet") => set(IMAGE, json!("mirror.example.com/etcd:v3.6.11")),
            Some("StretchCluster") => set("/spec/progressDeadlineSeconds", json!(900)),
            _ => json!([]),
        })
    };
    let resources = ["statefulsets", "stretchclusters"];
    let webhook = west.cluster.webhook(NAMESPACE, &resources, change).await?;

    east.author(&manifest("orders", &members)).await?;
    let set = west.runs("orders").await?;
    let image = set.pointer(IMAGE).and_then(Value::as_str);
    assert_eq!(image, Some("mirror.example.com/etcd:v3.6.11"));
    let is_founding = |copy: &Value| message(copy, "Progressing").contains("has no pod");
    let mirror = west.has("stretchclusters", "orders", is_founding).await?;
    assert_eq!(mirror["spec"]["progressDeadlineSeconds"], 900);
    assert_eq!(condition(&mirror, "SpecSynced")["status"], "True");
    assert_eq!(condition(&mirror, "Ready")["reason"], "Bootstrapping");

    webhook.take_calls();
    // Each is mended by a pass that looks at the rewritten object too.
    is_mended(west, "secrets", "orders-west-credentials").await?;
    is_mended(west, "services", "orders").await?;
    assert_eq!(webhook.take_calls(), Vec::<String>::new());
    Ok(())
}

async fn is_mended(member: &Member, plural: &str, name: &str) -> Result {
    for _ in 0..2 {
        member.cluster.delete(plural, NAMESPACE, name).await?;
        member.has(plural, name, |_| true).await?;
    }
    Ok(())
}

async fn a_write_that_keeps_failing_is_named_whatever_its_code(lab: Lab) -> Result {
    const WORDS: &str = "failed to allocate a serviceIP: range is full";
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let is_full = Arc::new(AtomicBool::new(true));
    let judge = {
        let is_full = is_full.clone();
        move |_: &Value| match is_full.load(Ordering::Relaxed) {
            true => Err((500, WORDS)),
            false => Ok(json!([])),
        }
    };
    east.cluster
        .webhook(NAMESPACE, &["services"], judge)
        .await?;

    let orders = manifest("orders", &["east"]);
    east.refuses(&orders, "ObjectRejected", WORDS).await?;
    eventually("the Event", PATIENCE, async || {
        let events = east.cluster.list("events", NAMESPACE, "").await?;
        ensure!(json!(events).to_string().contains(WORDS));
        Ok(())
    })
    .await?;

    is_full.store(false, Ordering::Relaxed);
    east.runs("orders").await?;
    east.shows("orders", "Stalled=False").await.map(drop)
}
