//! What backups cost the engine: memory while the store is down, and pauses.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::archiving::archive;
use crate::lab::light::{Etcd, Mood};
use crate::lab::{Lab, Process, Result, S3, Targets, median};
use crate::load::{BULK_VALUE, Client};
use crate::{MEGABYTE, start_etcd};

const WAITING_BYTES: usize = 200 * MEGABYTE as usize;
/// Long enough for several of the agent's attempts.
const OUTAGE: Duration = Duration::from_secs(30);
/// A peak depends on when Go happens to collect, or the kernel to write, so each is a median.
const ROUNDS: usize = 3;

pub async fn memory_in_an_outage(lab: &Lab, s3: &S3, targets: &mut Targets) -> Result {
    let (mut backed_up, mut others, mut archivers) = (Vec::new(), Vec::new(), Vec::new());
    let mut gateways = Vec::new();
    for pair in 0..ROUNDS {
        let other = start_etcd(lab, &format!("not-backed-up-{pair}")).await?;
        let etcd = start_etcd(lab, &format!("backed-up-{pair}")).await?;
        let (mut backup, gateway) = (s3.at(&format!("outage-{pair}")), s3.gateway().await?);
        backup["endpoint"] = json!(gateway.url());
        archivers.push(archive(s3, &etcd, backup).await?.1);
        gateway.set(Mood::ReadOnly);
        gateways.push(gateway);
        for etcd in [&other, &etcd] {
            let mut client = Client::plain(etcd.address).await?;
            for _ in 0..WAITING_BYTES / BULK_VALUE / 20 {
                client.put_bulk(20, BULK_VALUE).await?;
            }
        }
        others.push(other.process);
        backed_up.push(etcd.process);
    }
    sleep(OUTAGE).await;
    let peaks = |processes: Vec<Arc<Process>>| {
        let peaks = Result::<Vec<_>>::from_iter(processes.iter().map(|it| it.peak_memory()));
        processes.iter().for_each(|it| it.kill());
        peaks
    };
    let agent = peaks(archivers)?.into_iter().max().unwrap_or_default();
    let (with, without) = (peaks(backed_up)?, peaks(others)?);
    println!("brokers' memory with the store down: {with:?} MiB against {without:?}");
    let (with, without) = (median(with), median(without));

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
    let (agent, archiver) = archive(s3, etcd, s3.in_plain_http("pauses")).await?;
    let (mut with, mut without) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        // The store shares the broker's disk here, and what it has yet to write is not this round's.
        rustix::fs::sync();
        let work = async {
            agent.snapshot(round).await?;
            agent.verify().await.map(drop)
        };
        let [longest, length] = client.longest_write(work).await?;
        with.push(longest);
        let rest = async {
            sleep(length).await;
            Ok(())
        };
        without.push(client.longest_write(rest).await?[0]);
    }
    archiver.kill();
    println!("the longest writes: {with:.0?} against {without:.0?}");
    let (with, without) = (median(with), median(without));
    let figure = format!(
        "the longest write during a snapshot and a verification: {with:.0?} against {without:.0?}; at most 250ms more"
    );
    targets.judge(figure, with <= without + Duration::from_millis(250));
    Ok(())
}
