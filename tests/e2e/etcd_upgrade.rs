//! Upgrading etcd by a minor version under its most demanding client.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use kube::api::WatchEvent;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::lab::full::{Node, Stretch};
use crate::lab::{self, Cluster, Lab, PATIENCE, Result, Test, eventually, skip, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![a_kubernetes_loses_no_write_and_no_watch_from_3_4_to_3_5]
}

type Names = Mutex<BTreeSet<String>>;

async fn a_kubernetes_loses_no_write_and_no_watch_from_3_4_to_3_5(lab: Lab) -> Result {
    let world = lab.world().await?;
    if !world.images.etcd.contains(":v3.5.") {
        return Err(skip("it needs etcd 3.5 on PATH"));
    }
    let east = &world["east"];
    let old = world.add_etcd(&tools::older("etcd-3.4", "etcd")?).await?;
    let mut store = world.etcd("store");
    store.spec["image"] = json!(old);
    store.apply(east).await?;
    let founded = store.ready().await?;
    let tenant = store.client(east).await?.api_server().await?;

    let (written, watched) = (Names::default(), Names::default());
    let upgrade = async {
        set_image(&mut store, east, &world.images.etcd).await?;
        until_some_broker_runs(&store, east, "3.5.").await?;
        set_image(&mut store, east, &old).await?;
        all_run(&store.ready().await?, "3.4.")?;

        set_image(&mut store, east, &world.images.etcd).await?;
        let upgraded = store.ready().await?;
        all_run(&upgraded, "3.5.")?;
        assert_eq!(upgraded["clusterId"], founded["clusterId"]);

        let so_far = written.lock().len();
        eventually("the watch to show a later write", PATIENCE, async || {
            let written = written.lock().clone();
            ensure!(written.len() > so_far && written.is_subset(&watched.lock()));
            Ok(())
        })
        .await
    };
    tokio::select! {
        upgraded = upgrade => upgraded?,
        ended = watch(&tenant, &watched) => ended?,
        () = keep_writing(&tenant, &written) => {}
    }

    // Read from etcd itself, since the API server would answer from its cache.
    let mut etcdctl = store.client(east).await?.etcdctl();
    etcdctl.args([
        "get",
        "/registry/configmaps/default/",
        "--prefix",
        "--keys-only",
    ]);
    let keys = lab::Run::run(&mut etcdctl).await?;
    let stored = keys.lines().filter_map(|key| key.rsplit('/').next());
    let lost = &written.into_inner() - &stored.map(String::from).collect();
    ensure!(lost.is_empty(), "acknowledged writes were lost: {lost:?}");
    Ok(())
}

async fn set_image(store: &mut Stretch<'_>, author: &Node, image: &str) -> Result {
    store.spec["image"] = json!(image);
    store.apply(author).await
}

fn versions(status: &Value) -> Vec<&str> {
    let brokers = status["brokers"].as_array().into_iter().flatten();
    brokers.filter_map(|it| it["version"].as_str()).collect()
}

fn all_run(status: &Value, series: &str) -> Result {
    let versions = versions(status);
    let are_right = versions.len() == 3 && versions.iter().all(|it| it.starts_with(series));
    ensure!(are_right, "the brokers run {versions:?}");
    Ok(())
}

async fn until_some_broker_runs(store: &Stretch<'_>, node: &Node, series: &str) -> Result {
    eventually(&format!("a broker of {series}"), PATIENCE, async || {
        let copy = store.copy(node).await?;
        let versions = versions(&copy["status"]);
        ensure!(
            versions.iter().any(|it| it.starts_with(series)),
            "{versions:?}"
        );
        Ok(())
    })
    .await
}

/// Notes each ConfigMap whose creation was acknowledged.
async fn keep_writing(tenant: &Cluster, written: &Names) {
    for number in 0_u64.. {
        let name = format!("write-{number}");
        let map = json!({"metadata": {"name": name}});
        if tenant.create("configmaps", "default", &map).await.is_ok() {
            written.lock().insert(name);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// One watch, never opened again. It returns only to fail.
async fn watch(tenant: &Cluster, watched: &Names) -> Result {
    let path = "/api/v1/namespaces/default/configmaps?watch=true&timeoutSeconds=900";
    let request = http::Request::get(path).body(Vec::new())?;
    let client = tenant.client();
    let mut events = pin!(client.request_events::<Value>(request).await?);
    while let Some(event) = events.next().await {
        match event? {
            WatchEvent::Added(map) => {
                let name = map["metadata"]["name"].as_str().context("it has a name")?;
                watched.lock().insert(name.to_owned());
            }
            WatchEvent::Error(status) => bail!("the watch failed: {}", status.message),
            _ => {}
        }
    }
    bail!("the watch ended")
}
