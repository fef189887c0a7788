//! A client that writes over one gRPC connection, as an application does.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

use anyhow::Context;
use rand::distr::{Alphanumeric, SampleString};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use self::proto::kv_client::KvClient;
use self::proto::maintenance_client::MaintenanceClient;
use self::proto::{Nothing, PutRequest, RequestOp, TxnRequest};
use crate::lab::Result;

#[allow(dead_code, reason = "it has all that the operator uses")]
mod proto {
    tonic::include_proto!("etcdserverpb");
}

const BULK_VALUE: usize = 12_000;
const SMALL_VALUE: usize = 256;

pub struct Client(Channel);

impl Client {
    pub async fn plain(address: SocketAddr) -> Result<Self> {
        Ok(Self(
            Endpoint::from_shared(format!("http://{address}"))?
                .connect()
                .await?,
        ))
    }

    /// `files` is the client Secret.
    pub async fn secure(address: SocketAddr, files: &Path) -> Result<Self> {
        let read = |name| std::fs::read(files.join(name));
        let tls = ClientTlsConfig::new()
            .domain_name("localhost")
            .ca_certificate(Certificate::from_pem(read("ca.crt")?))
            .identity(Identity::from_pem(read("tls.crt")?, read("tls.key")?));
        Ok(Self(
            Endpoint::from_shared(format!("https://{address}"))?
                .tls_config(tls)?
                .connect()
                .await?,
        ))
    }

    /// With random letters and digits, which compress by a quarter. Real data compresses more.
    pub async fn fill_to(&mut self, bytes: u64) -> Result {
        let text = Alphanumeric.sample_string(&mut rand::rng(), 8 << 20);
        while MaintenanceClient::new(self.0.clone())
            .status(Nothing {})
            .await?
            .get_ref()
            .db_size
            .unsigned_abs()
            < bytes
        {
            let entry = |_| {
                let start = rand::random_range(..text.len() - BULK_VALUE);
                (
                    format!("bulk/{:016x}", rand::random::<u64>()),
                    text[start..][..BULK_VALUE].to_owned(),
                )
            };
            self.put((0..100).map(entry)).await?;
        }
        Ok(())
    }

    /// Returns its revision.
    pub async fn write(&mut self) -> Result<i64> {
        let key = format!("small/{}", rand::random_range(0..1000));
        self.put([(key, "x".repeat(SMALL_VALUE))]).await
    }

    /// Writes one after another, and returns how many that was in a second.
    pub async fn rate(&mut self, writes: u32) -> Result<f64> {
        let began = Instant::now();
        for _ in 0..writes {
            self.write().await?;
        }
        Ok(f64::from(writes) / began.elapsed().as_secs_f64())
    }

    async fn put(&mut self, entries: impl IntoIterator<Item = (String, String)>) -> Result<i64> {
        let put = |(key, value): (String, String)| RequestOp {
            request_put: Some(PutRequest {
                key: key.into(),
                value: value.into(),
                lease: 0,
            }),
            request_delete_range: None,
        };
        let success = entries.into_iter().map(put).collect();
        let receipt = KvClient::new(self.0.clone())
            .txn(TxnRequest { success })
            .await?;
        Ok(receipt
            .into_inner()
            .header
            .context("it has no header")?
            .revision)
    }
}
