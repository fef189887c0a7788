//! The agent: a pod beside an engine that moves its data, so that none passes through the operator.
//!
//! An archiver runs for as long as there are backups, and answers the operator. Any other agent does one
//! thing and ends. The engine's own programs run in a container of its image, through `runner`.

pub mod archiver;
mod caller;
pub mod directories;
pub mod exit;
pub mod progress;
mod protocol;
pub mod runner;
pub mod seed;
mod server;
pub mod setup;
mod verifier;
pub mod volume;

pub use caller::Line;
pub use exit::Exit;
pub use protocol::{Ask, Found, Lookup, PORT, SERVER_NAME, Standing, Verifier, VerifierState};
pub use runner::{PROGRAMS_SOCKET, run_program, serve_programs};
pub use server::Shared;
pub use setup::{Address, BROKERS, Placement, Setup, TOKEN};

/// Clients have seen revisions that the restored data never had. If the new engine used those
/// numbers again, their caches and watches would take the two histories for one. So it begins this
/// far above the highest that we know of, which 1,500 writes a second take a week to cover.
pub const LEAP: i64 = 1_000_000_000;
