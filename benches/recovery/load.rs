//! A client that writes over one gRPC connection, as an application does.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::FutureExt;
use rand::distr::{Alphanumeric, SampleString};
use tokio::time::sleep;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use self::proto::kv_client::KvClient;
use self::proto::maintenance_client::MaintenanceClient;
use self::proto::{Nothing, PutRequest, RequestOp, TxnRequest};
use crate::lab::Result;

#[allow(dead_code, reason = "it has all that the operator uses")]
mod proto {
    tonic::include_proto!("etcdserverpb");
}

/// Random letters and digits, which compress by a quarter. Real data compresses more.
static TEXT: LazyLock<String> =
    LazyLock::new(|| Alphanumeric.sample_string(&mut rand::rng(), 8 << 20));
pub const BULK_VALUE: usize = 12_000;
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

    pub async fn fill_to(&mut self, bytes: u64) -> Result {
        while MaintenanceClient::new(self.0.clone())
            .status(Nothing {})
            .await?
            .get_ref()
            .db_size
            .unsigned_abs()
            < bytes
        {
            self.put_bulk(100, BULK_VALUE).await?;
        }
        Ok(())
    }

    /// New keys, in one transaction.
    pub async fn put_bulk(&mut self, keys: usize, length: usize) -> Result<i64> {
        let entry = |_| {
            let start = rand::random_range(..TEXT.len() - length);
            (
                format!("bulk/{:016x}", rand::random::<u64>()),
                TEXT[start..][..length].to_owned(),
            )
        };
        self.put((0..keys).map(entry)).await
    }

    /// Returns its revision.
    pub async fn write(&mut self) -> Result<i64> {
        let key = format!("small/{}", rand::random_range(0..1000));
        self.put([(key, "x".repeat(SMALL_VALUE))]).await
    }

    /// Writes one after another while `work` lasts. Returns the longest write, and how long `work` took.
    pub async fn longest_write(
        &mut self,
        work: impl Future<Output = Result>,
    ) -> Result<[Duration; 2]> {
        let (began, is_over) = (Instant::now(), Cell::new(false));
        let write = async {
            let mut longest = Duration::ZERO;
            while !is_over.get() {
                let sent = Instant::now();
                self.write().await?;
                longest = longest.max(sent.elapsed());
                sleep(Duration::from_millis(5)).await;
            }
            Ok(longest)
        };
        let (longest, ()) = tokio::try_join!(write, work.inspect(|_| is_over.set(true)))?;
        Ok([longest, began.elapsed()])
    }

    /// Writes one after another, and returns how many that was in a second.
    pub async fn rate(&mut self, writes: u32) -> Result<f64> {
        let began = Instant::now();
        for _ in 0..writes {
            self.write().await?;
        }
        Ok(f64::from(writes) / began.elapsed().as_secs_f64())
    }

    pub async fn put(
        &mut self,
        entries: impl IntoIterator<Item = (String, String)>,
    ) -> Result<i64> {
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
            .txn(TxnRequest {
                compare: Vec::new(),
                success,
            })
            .await?;
        Ok(receipt
            .into_inner()
            .header
            .context("it has no header")?
            .revision)
    }
}
