//! What a person asks for. It is noted in the record between two passes, which then carry it out.

pub mod broker;
mod case;
mod cluster;
mod data;
mod leadership;
mod refusal;
mod rotate;

pub use case::Circumstances;
pub use cluster::note;
pub use data::survivors;
#[cfg(test)]
pub use refusal::Refusal;
