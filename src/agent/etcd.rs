//! A connection to one etcd, for its data. Every call has a deadline, since without a quorum they hang.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use tokio::time::timeout;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Response, Status};

use super::setup::{Address, Setup};
use crate::archive::Proof;
use crate::engine::etcd_api::kv_client::KvClient;
use crate::engine::etcd_api::lease_client::LeaseClient;
use crate::engine::etcd_api::maintenance_client::MaintenanceClient;
use crate::engine::etcd_api::{Nothing, RangeRequest, ResponseHeader, StatusResponse};

pub const QUICK: Duration = Duration::from_secs(3);
/// For a call that reads or writes the whole database.
pub const SLOW: Duration = Duration::from_mins(10);

#[derive(Clone)]
pub struct Etcd {
    pub channel: Channel,
    metrics: String,
}

impl Etcd {
    /// The connection is opened when it is first used.
    pub fn at(address: &Address, tls: Option<ClientTlsConfig>) -> anyhow::Result<Self> {
        let endpoint = Endpoint::from_shared(address.url.clone())?.connect_timeout(QUICK);
        let endpoint = tls.into_iter().try_fold(endpoint, Endpoint::tls_config)?;
        Ok(Self {
            channel: endpoint.connect_lazy(),
            metrics: address.metrics.clone(),
        })
    }

    /// The nearest broker that proves to be a current voter of that cluster, and its revision.
    ///
    /// A broker that has lost its quorum would still serve a snapshot, of an old state.
    pub async fn current(setup: &Setup, cluster_id: &str) -> anyhow::Result<(Self, i64)> {
        let mut first_failure = None;
        for address in setup.brokers()? {
            let tls = address
                .url
                .starts_with("https:")
                .then(|| setup.tls())
                .transpose()?;
            let etcd = Self::at(&address, tls)?;
            let proved = etcd.read().await.and_then(|header| {
                let its_own = format!("{:x}", header.cluster_id);
                ensure!(
                    its_own == cluster_id,
                    "it is of the cluster {its_own}, not {cluster_id}"
                );
                Ok(header.revision)
            });
            match proved {
                Ok(revision) => return Ok((etcd, revision)),
                Err(error) => first_failure.get_or_insert(format!("{}: {error:#}", address.url)),
            };
        }
        bail!(
            "no broker can confirm a quorum; {}",
            first_failure.unwrap_or_default()
        )
    }

    /// By a linearizable read.
    pub async fn revision(&self) -> anyhow::Result<i64> {
        Ok(self.read().await?.revision)
    }

    async fn read(&self) -> anyhow::Result<ResponseHeader> {
        let request = RangeRequest {
            key: "health".into(),
            count_only: true,
        };
        header(call(QUICK, self.kv().range(request)).await?.header)
    }

    pub async fn status(&self) -> anyhow::Result<StatusResponse> {
        call(QUICK, self.maintenance().status(Nothing {})).await
    }

    /// Of its present revision.
    pub async fn proof(&self) -> anyhow::Result<Proof> {
        let answer = call(SLOW, self.maintenance().hash_kv(Nothing {})).await?;
        Ok(Proof {
            revision: header(answer.header)?.revision,
            compacted: answer.compact_revision,
            hash: answer.hash,
        })
    }

    /// Counts the changes of users and roles, which no watch tells of. `None` if it cannot be read.
    ///
    /// etcd also has a call for it, but that one writes to the raft log, and 3.4 lacks it.
    pub async fn auth_revision(&self) -> Option<u64> {
        self.metric("etcd_debugging_auth_revision").await.ok()
    }

    pub async fn metric(&self, name: &str) -> anyhow::Result<u64> {
        metric(&self.metrics, name).await
    }

    pub fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn leases(&self) -> LeaseClient<Channel> {
        LeaseClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn maintenance(&self) -> MaintenanceClient<Channel> {
        MaintenanceClient::new(self.channel.clone())
    }
}

pub async fn call<T>(
    within: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> anyhow::Result<T> {
    answer(within, call).await.map(Response::into_inner)
}

/// Also for the next message of a stream.
pub async fn answer<T>(
    within: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> anyhow::Result<T> {
    let result = timeout(within, call).await.ok();
    result
        .context("etcd did not answer in time")?
        .map_err(explain)
}

/// Keeps only the innermost cause, since the layers above it all say "transport error".
pub fn explain(status: Status) -> anyhow::Error {
    match std::iter::successors(status.source(), |error| (*error).source()).last() {
        Some(cause) => anyhow!("cannot reach etcd: {cause}"),
        None => anyhow!("etcd says: {}", status.message()),
    }
}

pub fn header(header: Option<ResponseHeader>) -> anyhow::Result<ResponseHeader> {
    header.context("etcd's answer has no header")
}

/// A count without labels, from a page of metrics.
pub async fn metric(url: &str, name: &str) -> anyhow::Result<u64> {
    let page = plain_http()?
        .get(url)
        .timeout(QUICK)
        .send()
        .await?
        .text()
        .await?;
    let value = (page.lines()).find_map(|line| {
        line.strip_prefix(name)?
            .strip_prefix(' ')?
            .parse::<f64>()
            .ok()
    });
    Ok(value.with_context(|| format!("{url} has no {name}"))? as u64)
}

/// For pods of our own, so it goes through no proxy and needs no roots.
pub fn plain_http() -> anyhow::Result<&'static reqwest::Client> {
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        builder.no_proxy().tls_certs_only([]).build()
    });
    CLIENT
        .as_ref()
        .map_err(|error| anyhow!("cannot make an HTTP client: {error}"))
}
