//! A broker's phases, who joins and leaves, and when one may stop.

pub mod identities;
pub mod phases;
pub mod safety;
pub mod scaling;
