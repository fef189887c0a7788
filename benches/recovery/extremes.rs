//! Ten times the data, and histories with very many keys or very large values.

use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use crate::archiving::archive;
use crate::lab::light::{Agent, Etcd};
use crate::lab::{Lab, PATIENCE, Result, Run, S3, Targets, eventually, median, timed};
use crate::load::Client;
use crate::{MEGABYTE, start_etcd};

const ROUNDS: usize = 3;

/// `etcd` has 500 MB, and is left with 5 GB.
pub async fn size(s3: &S3, etcd: &Etcd, targets: &mut Targets) -> Result {
    let mut medians = Vec::new();
    for megabytes in [500, 5000] {
        let mut client = Client::plain(etcd.address).await?;
        client.fill_to(megabytes * MEGABYTE).await?;
        let folder = format!("size-{megabytes}");
        let (agent, archiver) = archive(s3, etcd, s3.in_plain_http(&folder)).await?;
        let (mut snapshots, mut restores, mut restoring) = (Vec::new(), Vec::new(), 0);
        for round in 1..=ROUNDS {
            snapshots.push(timed(agent.snapshot(round)).await?);
            let (took, memory) = restore(&agent, etcd).await?;
            restores.push(took);
            restoring = restoring.max(memory);
        }
        let archiving = archiver.peak_memory()?;
        archiver.kill();
        println!("at {megabytes} MB: snapshots {snapshots:.1?}, restores {restores:.1?}");
        let figure = format!(
            "memory at {megabytes} MB: {archiving} MiB to archive, {restoring} MiB to restore; at most 64"
        );
        targets.judge(figure, archiving.max(restoring) <= 64);
        medians.push([snapshots, restores].map(median));
    }
    for (index, what) in ["snapshot", "restore"].into_iter().enumerate() {
        let what = format!("a {what} of 5 GB, against one of 500 MB");
        targets.ratio(&what, medians[1][index], medians[0][index], 12.0);
    }
    Ok(())
}

pub async fn histories(lab: &Lab, s3: &S3, targets: &mut Targets) -> Result {
    let etcd = start_etcd(lab, "extremes").await?;
    let mut client = Client::plain(etcd.address).await?;
    let (agent, archiver) = archive(s3, &etcd, s3.in_plain_http("extremes")).await?;
    let mut judge = async |what: &str| {
        let revision = etcd.revision().await?;
        let offered = async || agent.find(json!({"Revision": revision})).await;
        eventually("the store to catch up", PATIENCE * 2, offered).await?;
        let (took, restoring) = restore(&agent, &etcd).await?;
        let archiving = archiver.peak_memory()?;
        let figure = format!(
            "after {what}: {archiving} MiB to archive, {restoring} MiB and {took:.1?} to restore; at most 512, as a broker"
        );
        targets.judge(figure, archiving.max(restoring) <= 512);
        anyhow::Ok(())
    };

    for _ in 0..1200 {
        client.put_bulk(1, 256 << 10).await?;
    }
    judge("1,200 values of 256 KiB").await?;
    for batch in 0..8000 {
        let entry = |number| (format!("many/{batch}/{number}"), "x".to_owned());
        client.put((0..125).map(entry)).await?;
    }
    judge("1,000,000 keys").await?;
    let delete = ["--command-timeout=2m", "del", "--prefix", "many/"];
    // It may answer that the request timed out, and carries it out all the same.
    etcd.etcdctl().args(delete).attempt().await?;
    eventually("the delete", PATIENCE, async || client.write().await).await?;
    judge("one delete of them all").await?;
    archiver.kill();
    etcd.process.kill();
    Ok(())
}

/// The time until a new etcd serves the newest backup, and the seeder's memory.
async fn restore(agent: &Agent, original: &Etcd) -> Result<(Duration, u64)> {
    let began = Instant::now();
    let seed = agent.seed(agent.source_for(json!("Latest"))).await?;
    let restored = agent.open(&seed).await?;
    let took = began.elapsed();
    let count = async |etcd: &Etcd| {
        let all = json!({"key": "AA==", "range_end": "AA==", "count_only": true});
        anyhow::Ok(etcd.call("kv/range", all).await?["count"].take())
    };
    ensure!(
        count(&restored).await? == count(original).await?,
        "keys are missing"
    );
    restored.process.kill();
    std::fs::remove_dir_all(&seed.directory)?;
    Ok((took, seed.ended.peak_memory))
}
