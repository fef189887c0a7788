//! Measures a group of three with 1,000 StretchClusters, on real API servers.
//!
//! Name parts to run only those; `brokers` needs root. It fails if a target is missed, and
//! `docs/performance.md` has the method.

#[path = "../../tests/lab/mod.rs"]
pub mod lab;

mod answers;
mod brokers;
mod fleet;
mod gauges;
mod objects;
mod stand_ins;
mod worst_case;

use std::process::{Command, ExitCode};

use anyhow::{bail, ensure};

use self::gauges::Table;
use self::lab::Result;

const PARTS: [&str; 2] = ["objects", "brokers"];
const MEMBERS: [&str; 3] = ["east", "north", "west"];
const FEW: usize = 100;
const MANY: usize = 1000;

fn main() -> Result<ExitCode> {
    let mut parts = Vec::from_iter(std::env::args().skip(1));
    // Cargo passes `--bench`.
    parts.retain(|part| !part.starts_with('-'));
    match &*parts {
        [part] => run(part),
        [] => run_apart(&PARTS.map(String::from)),
        parts => run_apart(parts),
    }
}

/// A process has one set of API servers, and each part needs them empty.
fn run_apart(parts: &[String]) -> Result<ExitCode> {
    let mut outcome = ExitCode::SUCCESS;
    for part in parts {
        let mut again = Command::new(std::env::current_exe()?);
        if !again.arg(part).status()?.success() {
            outcome = ExitCode::FAILURE;
        }
    }
    Ok(outcome)
}

fn run(part: &str) -> Result<ExitCode> {
    match part {
        "objects" => {}
        "brokers" => stand_ins::enter_network()?,
        _ => bail!("there is no part {part:?}; choose from {PARTS:?}"),
    }
    Ok(lab::run_alone("scale", async |lab| {
        let mut table = Table::default();
        match part {
            "brokers" => brokers::measure(&lab, &mut table).await?,
            _ => objects::measure(&lab, &mut table).await?,
        }
        ensure!(table.missed == 0, "{} targets were missed", table.missed);
        Ok(())
    }))
}
