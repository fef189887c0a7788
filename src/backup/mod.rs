//! What the backups of every engine share. An engine's own side is in its folder, behind `engine::Agent`.

pub mod agent;
pub mod store;
