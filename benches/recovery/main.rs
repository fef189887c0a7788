//! Times backups and restores, each beside its baseline.
//!
//! It needs root, and fails if a target is missed; `docs/performance.md` has the method.

#[path = "../../tests/lab/mod.rs"]
pub mod lab;

mod archiving;
mod burden;
mod extremes;
mod load;
mod restoring;

use std::process::ExitCode;

use anyhow::ensure;

use self::lab::full::HUB;
use self::lab::light::Etcd;
use self::lab::{Lab, Result, Run, Targets, tools};
use self::load::Client;

const MEGABYTE: u64 = 1_000_000;
const ROUNDS: usize = 5;

fn main() -> ExitCode {
    let network = lab::full::enter_network();
    let parts = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|it| it == part);
    lab::run_alone("recovery", async |lab| {
        ensure!(
            network.is_ok(),
            "it needs the full tier: {:?}",
            network.err()
        );
        let s3 = lab.s3(HUB.into()).await?;
        let mut targets = Targets::default();
        if is_wanted("outage") {
            burden::memory_in_an_outage(&lab, &s3, &mut targets).await?;
        }
        if is_wanted("extremes") {
            extremes::histories(&lab, &s3, &mut targets).await?;
        }

        let etcd = start_etcd(&lab, "data").await?;
        let mut client = Client::plain(etcd.address).await?;
        for megabytes in [50, 500] {
            client.fill_to(megabytes * MEGABYTE).await?;
            if is_wanted("archiving") {
                archiving::measure(&lab, &s3, &etcd, megabytes, &mut targets).await?;
            }
        }
        if is_wanted("encryption") {
            archiving::encryption(&lab, &s3, &etcd, &mut targets).await?;
        }
        if is_wanted("pauses") {
            burden::longest_write(&s3, &etcd, &mut targets).await?;
        }
        let file = lab.dir().join("seed.db");
        let mut save = etcd.etcdctl();
        save.args(["snapshot", "save"]).arg(&file).run().await?;
        if is_wanted("size") {
            extremes::size(&s3, &etcd, &mut targets).await?;
        }
        etcd.process.kill();
        std::fs::remove_dir_all(lab.dir().join("data"))?;
        if is_wanted("restoring") {
            restoring::measure(&lab, &file, &mut targets).await?;
        }
        let load = std::fs::read_to_string("/proc/loadavg")?;
        println!(
            "load average: {}",
            load.split(' ').next().unwrap_or_default()
        );
        targets.all_met()
    })
}

async fn start_etcd(lab: &Lab, name: &str) -> Result<Etcd> {
    let (program, data) = (tools::find("etcd")?, lab.dir().join(name));
    lab.etcd(&program, &data, &["--quota-backend-bytes=8000000000"])
        .await
}
