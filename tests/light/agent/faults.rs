//! Archiving goes on by itself after whatever stopped it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::ensure;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Scene, noise};
use crate::lab::{self, Lab, Result, Run, Test, free_address};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_store_that_is_down_or_stalls_in_mid_upload_is_named_and_outlived,
        a_compaction_past_the_archive_leaves_a_gap_and_a_new_snapshot,
    ]
}

async fn a_store_that_is_down_or_stalls_in_mid_upload_is_named_and_outlived(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    for number in 0..30 {
        scene
            .etcd
            .put(&number.to_string(), noise(1 << 20), 0)
            .await?;
    }
    let address = free_address()?;
    scene.agent.order["backup"]["endpoint"] = json!(format!("http://{address}"));
    scene.agent.start("archive")?;
    let said = scene.agent.says("BackupFailing").await?.to_string();
    ensure!(
        said.contains("refused") && !said.contains("lastSnapshotTime"),
        "{said}"
    );

    let allowance = Arc::new(AtomicI64::new(7 << 20));
    tokio::spawn(relay(
        TcpListener::bind(address).await?,
        scene.s3.address,
        allowance.clone(),
    ));
    scene.agent.says("cannot write to s3://").await?;
    assert_eq!(scene.s3.names("orders", ".json").await?, [""; 0]);
    // An open snapshot would hold this up, and with it the broker.
    scene
        .etcd
        .etcdctl()
        .args(["defrag", "--command-timeout=60s"])
        .run()
        .await?;
    scene.etcd.put("meanwhile", "x", 0).await?;

    allowance.store(i64::MAX, Relaxed);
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

/// Passes on only so many bytes of uploads. A connection that goes past that stalls for good.
async fn relay(listener: TcpListener, store: SocketAddr, allowance: Arc<AtomicI64>) -> Result {
    loop {
        let (mut agent, allowance) = (listener.accept().await?.0, allowance.clone());
        tokio::spawn(async move {
            let mut store = TcpStream::connect(store).await?;
            let ((mut requests, mut to_agent), (mut answers, mut to_store)) =
                (agent.split(), store.split());
            let upwards = async {
                let mut buffer = vec![0; 64 << 10];
                while let length @ 1.. = requests.read(&mut buffer).await? {
                    if length > 4096 && allowance.fetch_sub(length as i64, Relaxed) < 0 {
                        std::future::pending::<()>().await;
                    }
                    to_store.write_all(&buffer[..length]).await?;
                }
                to_store.shutdown().await
            };
            tokio::try_join!(upwards, tokio::io::copy(&mut answers, &mut to_agent))
        });
    }
}

async fn a_compaction_past_the_archive_leaves_a_gap_and_a_new_snapshot(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    let Scene { etcd, agent, .. } = &scene;
    etcd.put("first", "x", 0).await?;
    let archiver = agent.start("archive")?;
    scene.archived().await?;

    // Without a compaction, the next agent goes on from where the last one stopped.
    etcd.put("second", "x", 0).await?;
    archiver.terminate();
    ensure!(archiver.exited().await?.success());
    etcd.put("third", "x", 0).await?;
    let archiver = agent.start("archive")?;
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
    agent.start("archive")?;
    let history = scene.archived().await?;
    ensure!(history["windows"][1].is_object(), "{history}");
    scene
        .refuses(agent.stock_for(json!({"Revision": missed})), "is in a gap")
        .await?;
    scene.latest_is_the_present().await
}
