//! What backups cost the engine: memory while the store is down, and pauses.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::archiving::archive;
use crate::lab::light::{Etcd, Mood};
use crate::lab::{Lab, Result, S3};
use crate::load::{BULK_VALUE, Client};
use crate::{MEGABYTE, Targets, plain, start_etcd};

const WAITING_BYTES: usize = 200 * MEGABYTE as usize;
/// Long enough for several of the agent's attempts.
const OUTAGE: Duration = Duration::from_secs(30);

pub async fn memory_in_an_outage(lab: &Lab, s3: &S3, targets: &mut Targets) -> Result {
    let peak = async |etcd: Etcd| {
        let mut client = Client::plain(etcd.address).await?;
        for _ in 0..WAITING_BYTES / BULK_VALUE / 20 {
            client.put_bulk(20, BULK_VALUE).await?;
        }
        sleep(OUTAGE).await;
        let peak = etcd.process.peak_memory();
        etcd.process.kill();
        peak
    };
    let without = peak(start_etcd(lab, "not-backed-up").await?).await?;

    let (etcd, gateway) = (start_etcd(lab, "backed-up").await?, s3.gateway().await?);
    let mut backup = s3.at("outage");
    backup["endpoint"] = json!(gateway.url());
    let (_, archiver) = archive(s3, &etcd, backup).await?;
    gateway.set(Mood::ReadOnly);
    let with = peak(etcd).await?;
    let agent = archiver.peak_memory()?;
    archiver.kill();

    let ratio = with as f64 / without as f64;
    let figure = format!(
        "the broker's memory with the store down: {with} MiB against {without}, {ratio:.2} times; at most 1.2"
    );
    targets.judge(figure, ratio <= 1.2);
    let figure = format!("the agent's memory meanwhile: {agent} MiB; at most 64");
    targets.judge(figure, agent <= 64);
    Ok(())
}

pub async fn longest_write(s3: &S3, etcd: &Etcd, targets: &mut Targets) -> Result {
    let mut client = Client::plain(etcd.address).await?;
    let (agent, archiver) = archive(s3, etcd, plain(s3, "pauses")).await?;
    let work = async {
        agent.snapshot(1).await?;
        agent.verify().await.map(drop)
    };
    let [with, length] = client.longest_write(work).await?;
    archiver.kill();
    let rest = async {
        sleep(length).await;
        Ok(())
    };
    let [without, _] = client.longest_write(rest).await?;
    let figure = format!(
        "the longest write in {length:.0?} of a snapshot and a verification: {with:.0?} against {without:.0?}; at most 250ms more"
    );
    targets.judge(figure, with <= without + Duration::from_millis(250));
    Ok(())
}
