//! The agent: a pod beside an etcd that moves its data, so that none passes through the operator.
//!
//! [`archive`] takes snapshots and follows changes, for as long as there are backups. The others
//! each do one thing and end: [`verify`] proves that the backups come back, [`seed`] makes the
//! directory from which a restored engine starts, and [`do_job`] serves a command. Those need etcd's
//! own programs, which [`serve_programs`] runs for them in the engine's image.

mod accounts;
mod archiver;
mod bolt;
mod chain;
mod clock;
mod compare;
mod database;
mod digest;
mod directories;
mod download;
mod etcd;
mod exit;
mod follower;
mod job;
mod leases;
mod prefix;
mod programs;
mod progress;
mod protocol;
mod rebuild;
mod runner;
mod scratch;
mod seed;
mod server;
mod setup;
mod snapshot;
mod verification;
mod verify;
mod volume;
mod watch;

pub use archiver::archive;
pub use etcd::metric;
pub use exit::Exit;
pub use job::do_job;
pub use protocol::{
    Ask, Found, Line, Lookup, PORT, SERVER_NAME, Standing, Verifier, VerifierState,
};
pub use runner::{PROGRAMS_SOCKET, run_program, serve_programs};
pub use seed::{LEAP, Plot, seed};
pub use setup::{Address, BROKERS, Setup, TOKEN};
pub use verify::verify;
