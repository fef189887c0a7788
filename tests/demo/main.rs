//! `make demo`: one etcd across three real clusters, and the death of the leader's.
//!
//! `ENGINE=postgres` tells of a PostgreSQL instead. `KEEP=1` leaves it all running. `TIER=light` shows what a machine that cannot run pods gets.

#[path = "../lab/mod.rs"]
pub mod lab;

mod doorway;
mod narrator;
mod postgres;
mod with_pods;
mod without_pods;

use std::process::ExitCode;

use lab::full::{self, Obstacle};

fn main() -> ExitCode {
    if doorway::is_this_process() {
        return doorway::serve();
    }
    let is_postgres = match std::env::var("ENGINE")
        .unwrap_or_default()
        .trim()
        .to_lowercase()
        .as_str()
    {
        "" | "etcd" => false,
        "postgres" => true,
        other => {
            eprintln!("there is no demo of {other:?}; ENGINE may be etcd or postgres");
            return ExitCode::FAILURE;
        }
    };
    let keep = lab::is_set("KEEP");
    let without_pods = |why: &str| {
        println!("No broker will run, because {why}. The API servers and the operators are real.");
        lab::run_alone("demo", async |lab| without_pods::tell(lab, keep).await)
    };
    if std::env::var("TIER").is_ok_and(|tier| tier == "light") {
        return without_pods("TIER=light asks for no pods");
    }
    // It must be opened while this process is still in the machine's own network.
    let doorway = keep.then(doorway::Doorway::open);
    match full::enter_network() {
        Ok(site) => lab::run_alone("demo", async |lab| {
            with_pods::tell(lab, site, doorway.transpose()?, is_postgres).await
        }),
        Err(Obstacle::Machine(why)) => without_pods(why),
        Err(Obstacle::Failure(error)) => {
            eprintln!("cannot make the lab's network: {error}");
            ExitCode::FAILURE
        }
    }
}
