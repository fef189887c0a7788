//! The agent beside one etcd: its snapshots, how far it is behind, and its memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::interval;

use crate::ROUNDS;
use crate::lab::light::{Agent, Etcd};
use crate::lab::{Lab, Process, Result, Run, S3, Targets, timed};
use crate::load::Client;

/// For two times that differ by little more than their noise.
const CLOSE_ROUNDS: usize = 9;
const WRITES_A_SECOND: u32 = 200;
const WRITING_TIME: Duration = Duration::from_secs(60);

pub async fn measure(
    lab: &Lab,
    s3: &S3,
    etcd: &Etcd,
    megabytes: u64,
    targets: &mut Targets,
) -> Result {
    let folder = format!("of-{megabytes}");
    let (agent, archiver) = archive(s3, etcd, s3.in_plain_http(&folder)).await?;
    if megabytes == 500 {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for round in 1..=ROUNDS {
            theirs.push(snapshot_by_hand(lab, s3, etcd).await?);
            ours.push(timed(agent.snapshot(round)).await?);
        }
        targets.compare("a snapshot, against one by hand", ours, theirs, 1.1);
        let lag = lag(s3, &folder, etcd).await?;
        let figure = format!(
            "the oldest write that cannot be restored: {lag:.1?} at the 99th percentile; at most 5 s"
        );
        targets.judge(figure, lag <= Duration::from_secs(5));
    }
    let verifying = agent.verify().await?.peak_memory;
    let archiving = archiver.peak_memory()?;
    let figure = format!(
        "memory at {megabytes} MB: {archiving} MiB to archive, {verifying} MiB to restore; at most 64"
    );
    targets.judge(figure, archiving.max(verifying) <= 64);
    archiver.kill();
    Ok(())
}

pub async fn encryption(lab: &Lab, s3: &S3, etcd: &Etcd, targets: &mut Targets) -> Result {
    let (open, first) = archive(s3, etcd, s3.in_plain_http("open")).await?;
    let mut backup = s3.in_plain_http("sealed");
    backup["encryptionSecretName"] = json!("sealing");
    let sealed = etcd.agent(s3, backup).await?;
    std::fs::write(
        sealed.folder.join("age.key"),
        lab.tool("age-keygen")?.run().await?,
    )?;
    let second = sealed.start()?;
    sealed.says("every change is archived").await?;

    let (mut with, mut without) = (Vec::new(), Vec::new());
    for round in 1..=CLOSE_ROUNDS {
        // The store is still writing the first to its disk while it takes the second.
        let mut turns = [(&open, &mut without), (&sealed, &mut with)];
        turns.rotate_left(round % 2);
        for (agent, times) in turns {
            times.push(timed(agent.snapshot(round)).await?);
        }
    }
    targets.compare(
        "a snapshot with encryption, against one without",
        with,
        without,
        1.15,
    );
    let memory = second.peak_memory()?;
    targets.judge(
        format!("memory with encryption: {memory} MiB; at most 64"),
        memory <= 64,
    );
    first.kill();
    second.kill();
    Ok(())
}

/// Returns once its first snapshot is in the store.
pub async fn archive(s3: &S3, etcd: &Etcd, backup: Value) -> Result<(Agent, Arc<Process>)> {
    let agent = etcd.agent(s3, backup).await?;
    let archiver = agent.start()?;
    agent.says("every change is archived").await?;
    Ok((agent, archiver))
}

async fn snapshot_by_hand(lab: &Lab, s3: &S3, etcd: &Etcd) -> Result<Duration> {
    let (began, file) = (Instant::now(), lab.dir().join("by-hand.db"));
    etcd.etcdctl()
        .args(["snapshot", "save"])
        .arg(&file)
        .run()
        .await?;
    s3.curl(lab, "by-hand.db")?
        .arg("--upload-file")
        .arg(&file)
        .run()
        .await?;
    let took = began.elapsed();
    std::fs::remove_file(file)?;
    Ok(took)
}

async fn lag(s3: &S3, folder: &str, etcd: &Etcd) -> Result<Duration> {
    let (mut client, acknowledged, began) = (
        Client::plain(etcd.address).await?,
        Mutex::new(Vec::new()),
        Instant::now(),
    );
    let write = async {
        let mut clock = interval(Duration::from_secs(1) / WRITES_A_SECOND);
        while began.elapsed() < WRITING_TIME {
            clock.tick().await;
            let revision = client.write().await?;
            acknowledged.lock().push((revision, Instant::now()));
        }
        anyhow::Ok(())
    };
    let ((), lag) = tokio::try_join!(write, s3.lag(folder, &acknowledged, WRITING_TIME))?;
    let rate = acknowledged.lock().len() as f64 / WRITING_TIME.as_secs_f64();
    ensure!(
        rate >= 0.99 * f64::from(WRITES_A_SECOND),
        "only {rate} writes a second were made"
    );
    Ok(lag)
}
