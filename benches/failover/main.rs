//! Measures the control plane on real API servers, beside a real etcd at the same timers.
//!
//! Name parts to run only those. It fails if a target is missed; `docs/performance.md` has the
//! method.

#[path = "../../tests/lab/mod.rs"]
pub mod lab;

mod contender;
mod elections;
mod jitter;
mod mirror;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;

use self::lab::{Group, Lab, Proxy, Result};

const PARTS: [&str; 5] = ["loopback", "60ms", "150ms", "mirror", "jitter"];
const MEMBERS: [&str; 3] = ["east", "north", "west"];

fn main() -> ExitCode {
    lab::run_alone("failover", async |lab| {
        let runs = lab::chosen_parts(&PARTS)?;
        let mut group = lab.unstarted_group(&MEMBERS).await?;
        let mut missed = Vec::new();
        for part in PARTS {
            if runs(part) {
                let met = run(&lab, &mut group, part).await?;
                let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
                println!(
                    "load average: {}\n",
                    load.split(' ').next().unwrap_or_default()
                );
                missed.extend((!met).then_some(part));
            }
        }
        ensure!(missed.is_empty(), "a target was missed in {missed:?}");
        Ok(())
    })
}

/// Returns whether the part met its targets.
async fn run(lab: &Lab, group: &mut Group, part: &str) -> Result<bool> {
    let link = |round_trip, jitter| Link {
        round_trip: Duration::from_millis(round_trip),
        jitter: Duration::from_millis(jitter),
    };
    let link = match part {
        "60ms" => link(60, 0),
        "150ms" => link(150, 0),
        "jitter" => link(150, 50),
        _ => link(0, 0),
    };
    let mut peers = Vec::new();
    for member in &group.members {
        peers.push((member.name.clone(), link.to(member.operator.listen).await?));
    }
    for member in &mut group.members {
        member.operator.peers.clone_from(&peers);
    }
    group.start().await?;
    let met = match part {
        "mirror" => mirror::measure(group).await,
        "jitter" => jitter::measure(group, link).await,
        _ => elections::compare(lab, group, link).await,
    };
    for member in &group.members {
        member.operator.kill();
    }
    met
}

/// What lies between any two members.
#[derive(Clone, Copy)]
struct Link {
    round_trip: Duration,
    /// Up to this much more, in each direction.
    jitter: Duration,
}

impl Link {
    /// The address at which `target` is reached over this link.
    async fn to(self, target: std::net::SocketAddr) -> Result<std::net::SocketAddr> {
        if self.round_trip.is_zero() {
            return Ok(target);
        }
        let proxy = Proxy::start(target).await?;
        proxy.delay(self.round_trip, self.jitter);
        Ok(proxy.address())
    }
}

/// The median and the worst of some times, in milliseconds.
#[derive(Clone, Copy)]
struct Summary {
    median: f64,
    worst: f64,
}

impl Summary {
    fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let milliseconds = |index: usize| times[index].as_secs_f64() * 1000.0;
        Self {
            median: milliseconds(times.len() / 2),
            worst: milliseconds(times.len() - 1),
        }
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
