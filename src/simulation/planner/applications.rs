//! What applications, and etcd's own timers, do to the engine that is in use.

use super::engine::Engine;
use super::world::World;

impl World {
    /// Does something to the engine that clients use, if they have been let into one.
    pub fn as_a_client(&mut self, what: &str, deed: impl FnOnce(&mut Engine, usize)) {
        self.note_fault(format_args!("a client: {what}"));
        if let Some(open) = self.ledger.open {
            deed(&mut self.engine, open);
        }
    }

    pub fn write(&mut self, mebibytes: u64) {
        self.as_a_client("writes", |engine, at| engine.write(at, mebibytes));
    }

    pub fn delete_keys(&mut self) {
        self.as_a_client("deletes", |engine, at| {
            engine.clusters[at].contents.delete_keys()
        });
    }

    /// As etcd does by itself, every so often.
    pub fn compact(&mut self) {
        self.as_a_client("compacts", |engine, at| {
            engine.clusters[at].contents.history = 0
        });
    }

    pub fn delete_users(&mut self) {
        self.as_a_client("deletes users", |engine, at| {
            (engine.clusters[at].accounts.iter_mut()).for_each(|it| it.clients.clear());
        });
    }

    pub fn take_snapshot(&mut self, broker: &str, seconds: u32) {
        let process = self.engine.processes.get_mut(broker);
        process
            .into_iter()
            .for_each(|it| it.sends_snapshot = seconds);
    }

    /// The engine's leader loses its place, and any voter may win the election.
    pub fn force_election(&mut self) {
        self.as_a_client("an election", |engine, at| {
            engine.clusters[at].leader = None
        });
    }
}
