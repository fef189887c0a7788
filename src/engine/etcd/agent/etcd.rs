//! A connection to one etcd, for its data. Every call has a deadline, since without a quorum they hang.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Response, Status};

use crate::backup::agent::exit::Unreachable;
use crate::backup::agent::setup::{Address, Setup};
use crate::engine::etcd::metrics::samples;
use crate::engine::etcd::proto::kv_client::KvClient;
use crate::engine::etcd::proto::lease_client::LeaseClient;
use crate::engine::etcd::proto::maintenance_client::MaintenanceClient;
use crate::engine::etcd::proto::{
    LeaseRequest, Nothing, RangeRequest, ResponseHeader, StatusResponse,
};

pub const QUICK: Duration = Duration::from_secs(3);

/// One engine, through whichever of its brokers answers.
pub struct Engine {
    setup: Setup,
    cluster_id: String,
    /// The broker in use, and how many have been given up before it.
    connection: Mutex<(Option<Etcd>, u64)>,
}

impl Engine {
    /// Long enough for an election, and for the restart of an engine of one broker.
    const PATIENCE: Duration = Duration::from_mins(1);

    pub fn new(setup: &Setup, cluster_id: &str) -> Self {
        Self {
            setup: setup.clone(),
            cluster_id: cluster_id.to_owned(),
            connection: Mutex::default(),
        }
    }

    /// Asks again, and of another broker, for as long as it is [`Unreachable`] and there is hope.
    pub async fn ask<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        call: impl Fn(Etcd) -> F,
    ) -> anyhow::Result<T> {
        let began = Instant::now();
        let pauses = ConstantBuilder::new()
            .with_delay(Duration::from_millis(100))
            .without_max_times();
        let may_pass =
            |error: &anyhow::Error| error.is::<Unreachable>() && began.elapsed() < Self::PATIENCE;
        (|| self.ask_once(&call)).retry(pauses).when(may_pass).await
    }

    async fn ask_once<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        call: impl Fn(Etcd) -> F,
    ) -> anyhow::Result<T> {
        let (etcd, number) = {
            let (connection, number) = &mut *self.connection.lock().await;
            let etcd = match connection {
                Some(etcd) => etcd,
                None => connection.insert(Etcd::current(&self.setup, &self.cluster_id).await?.0),
            };
            (etcd.clone(), *number)
        };
        let result = call(etcd).await;
        if result
            .as_ref()
            .is_err_and(|error| error.is::<Unreachable>())
        {
            let mut connection = self.connection.lock().await;
            // Many calls fail at once, and only the first of them is to look for another broker.
            if connection.1 == number {
                *connection = (None, number + 1);
            }
        }
        result
    }

    pub async fn revision(&self) -> anyhow::Result<i64> {
        self.ask(async |etcd| etcd.revision().await).await
    }
}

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
        let first_failure = first_failure.unwrap_or_default();
        bail!(Unreachable(format!(
            "no broker can confirm a quorum; {first_failure}"
        )))
    }

    /// By a linearizable read.
    pub async fn revision(&self) -> anyhow::Result<i64> {
        Ok(self.read().await?.revision)
    }

    async fn read(&self) -> anyhow::Result<ResponseHeader> {
        let request = RangeRequest {
            key: "health".into(),
            count_only: true,
            ..RangeRequest::default()
        };
        header(call(QUICK, self.kv().range(request)).await?.header)
    }

    pub async fn status(&self) -> anyhow::Result<StatusResponse> {
        call(QUICK, self.maintenance().status(Nothing {})).await
    }

    /// The seconds for which a lease was granted. `None` if it has ended.
    pub async fn lease_ttl(&self, id: i64) -> anyhow::Result<Option<i64>> {
        let lease = call(QUICK, self.leases().lease_time_to_live(LeaseRequest { id })).await?;
        Ok(Some(lease.granted_ttl).filter(|ttl| *ttl > 0))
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
        LeaseClient::new(self.channel.clone())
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
    let result = timeout(within, call).await;
    let result = result.map_err(|_| Unreachable("etcd did not answer in time".to_owned()))?;
    result.map_err(explain)
}

/// Keeps only the innermost cause, since the layers above it all say "transport error".
pub fn explain(status: Status) -> anyhow::Error {
    match std::iter::successors(status.source(), |error| (*error).source()).last() {
        Some(cause) => Unreachable(format!("cannot reach etcd: {cause}")).into(),
        None if is_passing(&status) => {
            Unreachable(format!("etcd says: {}", status.message())).into()
        }
        None => anyhow!("etcd says: {}", status.message()),
    }
}

/// As when it has no leader, or is stopping.
fn is_passing(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Unavailable, Unknown};
    matches!(
        status.code(),
        Cancelled | DeadlineExceeded | Unavailable | Unknown
    )
}

pub fn header(header: Option<ResponseHeader>) -> anyhow::Result<ResponseHeader> {
    header.context("etcd's answer has no header")
}

/// A count without labels, from a page of metrics.
pub async fn metric(url: &str, name: &str) -> anyhow::Result<u64> {
    // It is a pod of our own, so this goes through no proxy and needs no roots.
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .tls_certs_only([]);
    let page = client
        .build()?
        .get(url)
        .timeout(QUICK)
        .send()
        .await?
        .text()
        .await?;
    let sample = samples(&page, &[name]).pop();
    Ok(sample
        .with_context(|| format!("{url} has no {name}"))?
        .value as u64)
}
