//! Our client against a stand-in for the Admin API, and our scripts under a real bash.

mod probes;
mod scripts;
#[path = "../../../../tests/contracts/redpanda.rs"]
mod server;
mod steps;

use std::collections::BTreeMap;

use parking_lot::MutexGuard;
use tokio_util::task::AbortOnDropHandle;

use self::server::{Fault, Model, Shared};
use super::Redpanda;
use crate::api::EngineKind;
use crate::credentials::credential;
use crate::engine::testing::{Bench, PATIENCE};
use crate::engine::{Adapter, Admin, Error, Probe};
use crate::pki::{self, KeyAndCertificate, Trust};

struct Cluster {
    bench: Bench,
    model: Shared,
    servers: BTreeMap<usize, AbortOnDropHandle<()>>,
}

impl Cluster {
    async fn founded(tls: bool, size: usize) -> Self {
        let bench = Bench::new(EngineKind::Redpanda, tls, size);
        let mut cluster = Self {
            model: Model::founded(&bench.pool.peers, &bench.secrets.password),
            bench,
            servers: BTreeMap::new(),
        };
        for index in 0..size {
            cluster.start(index, index).await;
        }
        cluster
    }

    /// Serves as the node `id`, with the certificate that we render for the broker.
    async fn start(&mut self, index: usize, id: usize) {
        self.bench.mount(index);
        let tls = self.bench.site.shape.tls.then(|| {
            let keys = credential::CLIENT_FACING;
            let [authority, chain, key] = [keys.authority, keys.certificate, keys.key]
                .map(|file| self.bench.credential(index, file));
            let identity = KeyAndCertificate::from_pem(&chain, &key).unwrap();
            pki::server_config(&Trust::from_pem(&authority).unwrap(), &identity).unwrap()
        });
        let server = server::serve(&self.model, id, &self.bench.name(index), tls).await;
        self.servers.insert(index, server.unwrap());
    }

    async fn stop(&mut self, index: usize) {
        let server = self.servers.remove(&index).unwrap();
        server.abort();
        assert!(server.await.is_err());
    }

    /// Stops a broker, and lets the controller notice.
    async fn lose(&mut self, index: usize) {
        self.stop(index).await;
        self.model().nodes[index].is_down = true;
    }

    fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock()
    }

    /// Replaces any earlier fault.
    fn fail(&self, request: &str, fault: Fault) {
        self.model().faults = [(request.to_owned(), fault)].into();
    }

    fn mend(&self) {
        self.model().faults.clear();
    }

    /// Since the last call.
    fn changes(&self) -> Vec<String> {
        std::mem::take(&mut self.model().changes)
    }

    fn admin(&self, index: usize) -> Box<dyn Admin> {
        Redpanda.admin(self.bench.reach().link(&self.bench.name(index)))
    }

    async fn probe(&self, index: usize) -> Result<Probe, Error> {
        self.admin(index).probe(PATIENCE).await
    }
}
