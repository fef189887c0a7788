//! Backups, restores and jobs. They go on beside the steps, as orders to agents.

pub mod assignment;
pub mod jobs;
pub mod orders;
pub mod restore;
