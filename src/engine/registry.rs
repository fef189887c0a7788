//! The one list of the engines.

use super::{Adapter, etcd, redpanda};
use crate::api::EngineKind;

pub fn of(kind: EngineKind) -> &'static dyn Adapter {
    match kind {
        EngineKind::Etcd => &etcd::Etcd,
        EngineKind::Redpanda => &redpanda::Redpanda,
    }
}

/// What the simulation needs to run each engine's steps against a model.
#[cfg(test)]
pub mod internals {
    pub use crate::engine::etcd::config::quota as etcd_quota;
    pub use crate::engine::etcd::steps as etcd;
    pub use crate::engine::redpanda::http::Reply;
    pub use crate::engine::redpanda::steps as redpanda;
}
