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
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::{Value, json};

use self::lab::full::HUB;
use self::lab::light::Etcd;
use self::lab::{Lab, Result, Run, S3, median, tools};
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
        println!("{what}: {ours:.1?} against {theirs:.1?}");
        self.ratio(what, median(ours), median(theirs), most);
    }

    fn ratio(&mut self, what: &str, ours: Duration, theirs: Duration, most: f64) {
        let ratio = ours.div_duration_f64(theirs);
        let figure =
            format!("{what}: {ours:.1?} against {theirs:.1?}, {ratio:.2} times; at most {most}");
        self.judge(figure, ratio <= most);
    }
}

async fn start_etcd(lab: &Lab, name: &str) -> Result<Etcd> {
    let (program, data) = (tools::find("etcd")?, lab.dir().join(name));
    lab.etcd(&program, &data, &["--quota-backend-bytes=8000000000"])
        .await
}

/// A place in the store, over plain HTTP, as the baselines use it.
fn plain(s3: &S3, path: &str) -> Value {
    let mut store = s3.at(path);
    store["endpoint"] = json!(format!("http://{}", s3.address));
    store
}

async fn timed(work: impl Future<Output = Result>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|()| began.elapsed())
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
