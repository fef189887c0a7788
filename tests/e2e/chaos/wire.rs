//! The calls of an etcd's application.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use futures::{Stream, StreamExt, stream};
use k8s_openapi::ByteString;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;

use super::messages::{
    Compare, Create, Found, Lease, Members, News, Number, Operation, Outcome, Put, Range, Txn,
    Watch,
};
use crate::lab::Result;

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// What a comparison looks at.
const MOD_REVISION: i32 = 2;

/// A client's Secret.
pub type Files = BTreeMap<String, ByteString>;

/// To one broker. No call is tried twice, so each value is written once at most.
#[derive(Clone)]
pub struct Connection(Grpc<Channel>);

impl Connection {
    pub fn to(address: IpAddr, files: &Files) -> Result<Self> {
        let file =
            |name: &str| Ok::<_, anyhow::Error>(&files.get(name).context("a file is missing")?.0);
        let tls = ClientTlsConfig::new()
            .domain_name("localhost")
            .ca_certificate(Certificate::from_pem(file("ca.crt")?))
            .identity(Identity::from_pem(file("tls.crt")?, file("tls.key")?));
        let endpoint = Endpoint::from_shared(format!("https://{address}:2379"))?.tls_config(tls)?;
        Ok(Self(Grpc::new(endpoint.connect_lazy())))
    }

    /// With a quorum. An empty `end` reads one key.
    pub async fn read(&mut self, key: &str, end: &str) -> Result<Found> {
        let (key, end) = (key.to_owned(), end.to_owned());
        self.call("KV/Range", Range { key, end }).await
    }

    /// Writes, unless a revision is `expected` of the key and it has another.
    pub async fn write(&mut self, put: Put, expected: Option<i64>) -> Result<Outcome> {
        let compare = Vec::from_iter(expected.map(|_| Compare {
            target: MOD_REVISION,
            key: put.key.clone(),
            mod_revision: expected,
        }));
        let success = Operation { put };
        self.call("KV/Txn", Txn { compare, success }).await
    }

    pub async fn compact(&mut self, number: i64) -> Result {
        self.call("KV/Compact", Number { number }).await
    }

    pub async fn grant(&mut self, seconds: i64) -> Result<Lease> {
        self.call("Lease/LeaseGrant", Number { number: seconds })
            .await
    }

    pub async fn revoke(&mut self, lease: i64) -> Result {
        self.call("Lease/LeaseRevoke", Number { number: lease })
            .await
    }

    /// Whether the lease was still there.
    pub async fn renew(&mut self, lease: i64) -> Result<bool> {
        let renewed = async {
            let mut answers = self
                .open("Lease/LeaseKeepAlive", Number { number: lease })
                .await?;
            let lease: Lease = answers.message().await?.context("it has no answer")?;
            Ok(lease.ttl > 0)
        };
        tokio::time::timeout(CALL_TIMEOUT, renewed).await?
    }

    pub async fn voters(&mut self) -> Result<Vec<String>> {
        let Members { members } = self.call("Cluster/MemberList", ()).await?;
        Ok(members
            .into_iter()
            .filter(|it| !it.is_learner)
            .map(|it| it.name)
            .collect())
    }

    pub async fn watch(
        &mut self,
        create: Create,
    ) -> Result<impl Stream<Item = tonic::Result<News>> + use<>> {
        tokio::time::timeout(CALL_TIMEOUT, self.open("Watch/Watch", Watch { create })).await?
    }

    async fn call<A: Message + Default + 'static>(
        &mut self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<A> {
        let call = async {
            self.0.ready().await?;
            let path = format!("/etcdserverpb.{method}").parse()?;
            Ok(self
                .0
                .unary(Request::new(request), path, ProstCodec::default())
                .await?
                .into_inner())
        };
        tokio::time::timeout(CALL_TIMEOUT, call).await?
    }

    async fn open<A: Message + Default + 'static>(
        &mut self,
        method: &str,
        first: impl Message + 'static,
    ) -> Result<Streaming<A>> {
        self.0.ready().await?;
        let requests = Request::new(stream::iter([first]).chain(stream::pending()));
        let path = format!("/etcdserverpb.{method}").parse()?;
        Ok(self
            .0
            .streaming(requests, path, ProstCodec::default())
            .await?
            .into_inner())
    }
}
