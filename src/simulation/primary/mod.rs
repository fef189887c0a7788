//! Runs the real planner, and the manager's real decisions, against a model of PostgreSQL and its WAL.
//!
//! `broker` is a server with its manager, `member` a cluster with its operator, and `world` the clock, the leader and
//! the checks. `play` takes a `script` through them.

mod broker;
mod ledger;
mod member;
mod play;
mod script;
mod seeds;
mod world;
