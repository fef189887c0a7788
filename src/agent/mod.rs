//! The agent: a pod beside an etcd that moves its data, so that none passes through the operator.
//!
//! It has three jobs, each a container. [`archive`] takes snapshots and follows changes. [`try_restores`]
//! proves on a schedule that they come back. [`seed`] makes the directory from which a restored
//! engine starts. The last two need etcd's own programs, so they run in the engine's image, from a
//! copy of our binary.

mod archiver;
mod database;
mod desk;
mod download;
mod etcd;
mod follower;
mod leases;
mod programs;
mod progress;
mod protocol;
mod replay;
mod scratch;
mod seed;
mod setup;
mod snapshot;
mod trial;
mod watch;

pub use archiver::archive;
pub use etcd::metric;
pub use programs::raises_revision;
pub use protocol::{Ask, Found, Line, Lookup, PORT};
pub use seed::{Plot, seed};
pub use setup::{Address, BROKERS, Setup, TOKEN};
pub use trial::try_restores;
