//! What each engine does in a way of its own, and its admin API, as the members' real steps call it.

mod etcd;
mod redpanda;

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

pub use self::redpanda::UNKNOWN_PROPERTY;
use super::engine::{Cluster, Engine, Launch, Node};
use crate::api::{Action, EngineKind, NodePoolSpec, Settings};
use crate::engine::{Admin, Error, Fencing, Halt, Probe};
use crate::names::BrokerId;
use crate::plan::Exit;

pub fn of(kind: EngineKind) -> &'static dyn Model {
    match kind {
        EngineKind::Etcd => &etcd::Etcd,
        EngineKind::Redpanda => &redpanda::Redpanda,
        EngineKind::Postgres => unreachable!("it is not among the `ENGINES`"),
    }
}

/// The index of a cluster, and an id in it.
pub type Identity = (usize, BrokerId);

#[async_trait]
pub trait Model: Sync {
    /// Its version follows `:v`.
    fn image(&self, patch: u32) -> String;

    /// Those that random histories change.
    fn settings(&self) -> [&'static str; 3];

    /// The size at which a database with these settings is full.
    fn quota(&self, _settings: &Settings) -> Option<u64> {
        None
    }

    /// A process starts with a permit and an empty directory. It exits, or may have its identity at once.
    fn start_empty(
        &self,
        engine: &mut Engine,
        broker: &str,
        launch: &Launch,
    ) -> Result<Option<Identity>, Option<Exit>>;

    /// A second passes for a process that has none yet.
    fn boot(&self, _engine: &mut Engine, _broker: &str) {}

    /// What the engine counts a broker as when it has just been admitted.
    fn newcomer(&self) -> Node;

    /// Whether a process ends on finding that its identity has been removed.
    fn ends_when_removed(&self) -> bool;

    /// Whether a broker that starts now would have the present members.
    fn is_safe_to_restart(&self, _cluster: &Cluster) -> bool {
        true
    }

    /// Whether a broker that is replaced gives its directory up before the engine has removed it.
    fn gives_way_first(&self) -> bool;

    /// Adds what only this engine tells.
    fn complete(&self, engine: &Engine, broker: &str, probe: &mut Probe);

    /// Does the engine's part of a step from the member `from`.
    async fn perform(
        &self,
        engine: &Mutex<&mut Engine>,
        from: usize,
        action: &Action,
        pool: &NodePoolSpec,
    ) -> Result<Option<BrokerId>, Halt>;
}

struct Granted;

#[async_trait]
impl Fencing for Granted {
    async fn verify(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

struct Connection<'a, 'e> {
    engine: &'a Mutex<&'e mut Engine>,
    from: usize,
    broker: String,
}

impl Connection<'_, '_> {
    /// `call` is given the index of the broker's cluster.
    fn with<T>(&self, call: impl FnOnce(&mut Engine, usize) -> T) -> Result<T, Error> {
        let mut engine = self.engine.lock();
        let (index, _) = engine.identity(&self.broker).ok_or(Error::Silent)?;
        Ok(call(&mut engine, index))
    }

    fn in_cluster<T>(&self, call: impl FnOnce(&mut Cluster) -> T) -> Result<T, Error> {
        self.with(|engine, index| call(&mut engine.clusters[index]))
    }
}

#[async_trait]
impl Admin for Connection<'_, '_> {
    async fn probe(&self, _: Duration) -> Result<Probe, Error> {
        let probe = self.engine.lock().probe(self.from, &self.broker);
        probe.ok_or(Error::Silent)
    }
}
