//! Sums a record up for people and their tools.

pub mod backups;
pub mod copy;
pub mod facts;
pub mod fields;
pub mod health;
pub mod progress;
pub mod stall;
pub mod summary;
