//! `plan -f`: the real passes, as a dry run.

pub mod dry_run;
pub mod model;
pub mod proposal;
