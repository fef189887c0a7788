//! Times backups and restores of 500 MB, each beside its baseline.
//!
//! It needs root, and fails if a target is missed; `docs/performance.md` has the method.

#[path = "../../tests/lab/mod.rs"]
pub mod lab;

mod archiving;
mod load;
mod restoring;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;

use self::lab::full::HUB;
use self::lab::{Lab, Result, Run, S3, tools};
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
        let etcd = lab
            .etcd(&tools::find("etcd")?, &lab.dir().join("data"), &[])
            .await?;
        let mut client = Client::plain(etcd.address).await?;
        let mut targets = Targets::default();

        for megabytes in [50, 500] {
            client.fill_to(megabytes * MEGABYTE).await?;
            if is_wanted("archiving") {
                archiving::measure(&lab, &s3, &etcd, megabytes, &mut targets).await?;
            }
        }
        if is_wanted("restoring") {
            let file = lab.dir().join("seed.db");
            etcd.etcdctl()
                .args(["snapshot", "save"])
                .arg(&file)
                .run()
                .await?;
            etcd.process.kill();
            restoring::measure(&lab, &file, &mut targets).await?;
        }
        let load = std::fs::read_to_string("/proc/loadavg")?;
        println!(
            "load average: {}",
            load.split(' ').next().unwrap_or_default()
        );
        ensure!(
            targets.missed.is_empty(),
            "missed: {}",
            targets.missed.join("; ")
        );
        Ok(())
    })
}

#[derive(Default)]
struct Targets {
    missed: Vec<String>,
}

impl Targets {
    fn judge(&mut self, figure: String, is_met: bool) {
        println!("{figure}{}", if is_met { "" } else { "  MISSED" });
        self.missed.extend((!is_met).then_some(figure));
    }

    fn compare(&mut self, what: &str, ours: Vec<Duration>, theirs: Vec<Duration>, most: f64) {
        println!("{what}: ours {ours:.1?}, by hand {theirs:.1?}");
        let (ours, theirs) = (median(ours), median(theirs));
        let ratio = ours.div_duration_f64(theirs);
        let figure =
            format!("{what}: {ours:.1?} against {theirs:.1?}, {ratio:.2} times; at most {most}");
        self.judge(figure, ratio <= most);
    }
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// `curl` for one object, as a person's script would call it. It hashes nothing.
fn curl(lab: &Lab, s3: &S3, name: &str) -> Result<std::process::Command> {
    let [(_, id), (_, secret)] = S3::KEYS;
    let mut curl = lab.tool("curl")?;
    curl.args([
        "--silent",
        "--show-error",
        "--fail",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
    ]);
    curl.args([
        "--user",
        &format!("{id}:{secret}"),
        "--header",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
    ]);
    curl.arg(s3.url.replace("s3:/", &format!("http://{}", s3.address)) + "/" + name);
    Ok(curl)
}
