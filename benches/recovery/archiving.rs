//! The agent beside one etcd: its snapshots, how far it is behind, and its memory.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::lab::light::{Agent, Etcd};
use crate::lab::{Lab, PATIENCE, Process, Result, Run, S3};
use crate::load::Client;
use crate::{ROUNDS, Targets, curl};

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
    let mut backup = s3.at(&folder);
    backup["endpoint"] = json!(format!("http://{}", s3.address));
    let agent = etcd.agent(s3, backup).await?;
    let archiver = agent.start("archive")?;
    agent.says("every change is archived").await?;

    if megabytes == 500 {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for round in 1..=ROUNDS {
            theirs.push(snapshot_by_hand(lab, s3, etcd).await?);
            ours.push(snapshot(&agent, round).await?);
        }
        targets.compare("a snapshot", ours, theirs, 1.1);
        let lag = lag(s3, &folder, etcd).await?;
        let figure = format!(
            "the oldest write that cannot be restored: {lag:.1?} at the 99th percentile; at most 5 s"
        );
        targets.judge(figure, lag <= Duration::from_secs(5));
    }
    let verifier = agent.start("verify")?;
    agent.says("lastVerifiedTime").await?;
    let [archiving, verifying] = [peak_memory(&archiver)?, peak_memory(&verifier)?];
    let figure = format!(
        "memory at {megabytes} MB: {archiving} MiB to archive, {verifying} MiB to restore; at most 64"
    );
    targets.judge(figure, archiving.max(verifying) <= 64);
    [archiver, verifier]
        .iter()
        .for_each(|process| process.kill());
    Ok(())
}

async fn snapshot(agent: &Agent, round: usize) -> Result<Duration> {
    let (began, asked) = (Instant::now(), json!(format!("1.{round}")));
    while agent.ask(json!({"Status": {"asked": asked}})).await?["answered"] != asked {
        ensure!(began.elapsed() < PATIENCE, "no snapshot was taken");
        sleep(Duration::from_millis(50)).await;
    }
    Ok(began.elapsed())
}

async fn snapshot_by_hand(lab: &Lab, s3: &S3, etcd: &Etcd) -> Result<Duration> {
    let (began, file) = (Instant::now(), lab.dir().join("by-hand.db"));
    etcd.etcdctl()
        .args(["snapshot", "save"])
        .arg(&file)
        .run()
        .await?;
    curl(lab, s3, "by-hand.db")?
        .arg("--upload-file")
        .arg(&file)
        .run()
        .await?;
    let took = began.elapsed();
    std::fs::remove_file(file)?;
    Ok(took)
}

/// By the store's own listing, ten times a second.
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
    let look = async {
        let mut ages = Vec::new();
        while began.elapsed() < WRITING_TIME {
            let names = s3.names(folder, ".pb.zst").await?;
            let last = |name: &String| {
                name.rsplit('/')
                    .next()?
                    .split('-')
                    .nth(1)?
                    .parse::<i64>()
                    .ok()
            };
            let stored = names.iter().filter_map(last).max().unwrap_or(0);
            let oldest = acknowledged
                .lock()
                .iter()
                .find(|(revision, _)| *revision > stored)
                .map(|it| it.1);
            ages.push(oldest.map_or(Duration::ZERO, |time| time.elapsed()));
            sleep(Duration::from_millis(100)).await;
        }
        anyhow::Ok(ages)
    };
    let ((), mut ages) = tokio::try_join!(write, look)?;
    let rate = acknowledged.lock().len() as f64 / WRITING_TIME.as_secs_f64();
    ensure!(
        rate >= 0.99 * f64::from(WRITES_A_SECOND),
        "only {rate} writes a second were made"
    );
    ages.sort();
    Ok(ages[ages.len() * 99 / 100])
}

/// In MiB, without its children.
fn peak_memory(process: &Process) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    Ok(line
        .context("it has ended")?
        .trim()
        .trim_end_matches(" kB")
        .parse::<u64>()?
        .div_ceil(1024))
}
