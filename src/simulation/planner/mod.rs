//! The real planner, state machine and steps, over a model of members, their pods and an engine.
//!
//! The promises are checked at every turn of every test here. `seeds` looks for faults at random,
//! and plays the scripts of those that it has found. `specs`, `rollouts`, `scaling`, `losses`,
//! and the other files with tests say what should happen in the cases that we designed for.

mod agents;
mod applications;
mod consents;
mod credentials;
mod database;
mod deletion;
mod drains;
mod engine;
mod formats;
mod group_recoveries;
mod history;
mod inquiries;
mod keys;
mod kubelet;
mod losses;
mod maintenance;
mod maintenance_promises;
mod member;
mod models;
mod operate;
mod play;
mod previews;
mod promises;
mod random;
mod reporter;
mod restore_promises;
mod restores;
mod rollouts;
mod scaling;
mod script;
mod seeds;
mod shrink;
mod specs;
mod versions;
mod workplace;
mod world;

const EAST: usize = 0;
const WEST: usize = 1;
const NORTH: usize = 2;
