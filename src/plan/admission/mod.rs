//! Whose spec wins, and whether it can work.

pub mod agreement;
pub mod checks;
pub mod consent;
pub mod limits;
pub mod load;
pub mod settings;
pub mod versions;
