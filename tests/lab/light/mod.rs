//! The light tier: real API servers and real operator processes on loopback. No pod runs.

mod agent;
mod api_server;
mod gateway;
mod group;
mod operator;
mod proxy;
mod store;
mod webhook;

pub use self::agent::{Agent, Ended, Etcd, Seed};
pub use self::api_server::ApiServer;
pub use self::gateway::{Gateway, Mood};
pub use self::group::{Group, Member};
pub use self::operator::Operator;
pub use self::proxy::Proxy;
pub use self::webhook::Webhook;
