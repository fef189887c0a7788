//! Founding, adopting and deleting an engine, and keeping its pools as the spec says.

pub mod founding;
pub mod group_merge;
pub mod group_recovery;
pub mod inquiry;
pub mod pools;
pub mod teardown;
