//! The real planner and state machine, over a model of members, their pods and an engine.
//!
//! The promises are checked at every turn of every test here. `seeds` looks for faults at random;
//! `specs`, `rollouts`, `scaling`, `losses` and `deletion` script the ones that we know.

mod admin;
mod chaos;
mod deletion;
mod engine;
mod formats;
mod kubelet;
mod losses;
mod member;
mod operate;
mod promises;
mod reporter;
mod rollouts;
mod scaling;
mod seeds;
mod specs;
mod versions;
mod world;

const EAST: usize = 0;
const WEST: usize = 1;
const NORTH: usize = 2;
