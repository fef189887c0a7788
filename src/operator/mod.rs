//! One replica: wires the parts together, and owns every task.
//!
//! A replica serves HTTP from the start, stands by until it holds the Lease, and is then active
//! until it ends. If a vital task ends, so does the process.

mod active;
mod agents;
mod amendment;
mod answers;
mod brokers;
mod callers;
mod cluster_commands;
mod commands;
mod description;
mod group_view;
mod history;
mod http;
mod named;
mod previews;
mod progress;
mod relay;
mod requests;
mod standby;
mod tasks;
#[cfg(test)]
mod vocabulary;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use prometheus::Registry;
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::{info, warn};

use self::active::Active;
pub use self::agents::Survivors;
pub use self::cluster_commands::Noted;
use self::description::Describer;
pub use self::description::{Description, Group, PeerState};
pub use self::group_view::GroupView;
pub use self::history::Decisions;
pub use self::named::UNKNOWN;
pub use self::progress::ClusterProgress;
pub use self::relay::Whereabouts;
use self::tasks::Tasks;
use crate::cluster::{self, Lease, Scope};
use crate::consensus::{self, Driver, Handle, Metrics};
use crate::names::MemberName;
use crate::observability::metrics::register_process;
use crate::pki::{self, Credentials};
use crate::render::agent::Image;
use crate::transport::{Peer, Transport};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 128;

pub struct Settings {
    pub member: MemberName,
    pub replica: String,
    /// The pod that we run in, if any.
    pub pod: Option<String>,
    pub peers: Vec<Peer>,
    pub consensus: consensus::Config,
    pub listen: SocketAddr,
    pub http: SocketAddr,
    pub tls_dir: PathBuf,
    pub agent_image: Option<Image>,
    /// Empty for all.
    pub watch_namespaces: Vec<String>,
}

/// Runs until SIGTERM or SIGINT, or until something vital fails. The operator's own objects are
/// in `client`'s default namespace.
pub async fn run(
    settings: Settings,
    client: kube::Client,
    registry: Registry,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let Settings {
        member, replica, ..
    } = &settings;
    let credentials = Credentials::load(&settings.tls_dir, member).await;
    let credentials =
        credentials.with_context(|| format!("--tls-dir {}", settings.tls_dir.display()))?;
    let credentials = watch::Sender::new(Arc::new(credentials));
    let http = bind("--http", settings.http)?.listen(BACKLOG)?;
    // A standby does not listen, so that a peer that is sent to it tries again at once.
    let socket = bind("--listen", settings.listen)?;

    register_process(&registry, member)?;
    let metrics = Metrics::register(&registry, &settings.consensus)?;
    let (driver, consensus, inbox) = Driver::new(settings.consensus.clone(), metrics.clone());
    let (transport, ends) =
        Transport::new(&settings.peers, credentials.subscribe(), &metrics, &inbox);
    let (waiting_for, waits) = watch::channel(None);
    let describer = Describer {
        member: member.clone(),
        replica: replica.clone(),
        consensus: consensus.clone(),
        queues: ends.queues.clone(),
        credentials: credentials.subscribe(),
        waiting_for: waits,
    };
    info!(%member, replica, version = env!("CARGO_PKG_VERSION"), "starting");

    let mut tasks = Tasks::default();
    tasks.spawn(
        "the HTTP server",
        http::serve(http, registry.clone(), describer.clone()),
    );
    let reload = reload_certificates(
        settings.tls_dir.clone(),
        member.clone(),
        credentials,
        metrics,
    );
    tasks.spawn("reloading certificates", reload);

    let mut lease = Lease::new(client.clone(), replica.clone());
    let active = Active {
        scope: Scope::new(&settings.watch_namespaces, client.default_namespace()),
        member: member.clone(),
        pod: settings.pod.clone(),
        client,
        registry,
        driver,
        consensus: consensus.clone(),
        transport,
        socket,
        ends,
        describer,
        agent_image: settings.agent_image.clone(),
        election_timeout: settings.consensus.election_timeout,
    };
    let outcome = tokio::select! {
        Err(error) = async {
            let floor = tasks.supervise(standby::wait(&mut lease, &active.client, &active.scope, &waiting_for)).await?;
            active.run(floor, &mut lease, &mut tasks).await
        } => Err(match consensus.failure() {
            // The controllers end with consensus, and on another thread they can be the first to say so.
            Some(cause) => anyhow::Error::new(cause).context("consensus ended"),
            None => error,
        }),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    stop(&consensus, tasks, &mut lease).await;
    outcome
}

async fn stop(consensus: &Handle, tasks: Tasks, lease: &mut Lease) {
    info!("stopping");
    consensus.stop().await;
    drop(tasks);
    let cause = match tokio::time::timeout(RELEASE_TIMEOUT, lease.release()).await {
        Ok(Ok(())) => return,
        Ok(Err(error)) => cluster::client::describe(&error),
        Err(_) => "no answer".to_owned(),
    };
    warn!(%cause, "cannot free the Lease; a standby takes over when it runs out");
}

fn bind(flag: &str, address: SocketAddr) -> anyhow::Result<TcpSocket> {
    let bind = || {
        let socket = match address {
            SocketAddr::V4(_) => TcpSocket::new_v4(),
            SocketAddr::V6(_) => TcpSocket::new_v6(),
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).map(|()| socket)
    };
    bind().with_context(|| format!("cannot listen on {address}; choose another with {flag}"))
}

async fn reload_certificates(
    directory: PathBuf,
    member: MemberName,
    credentials: watch::Sender<Arc<Credentials>>,
    metrics: Metrics,
) -> anyhow::Result<()> {
    let mut current = credentials.subscribe();
    let export_expiry = async {
        loop {
            metrics.set_certificate_expiry(current.borrow_and_update().expires.as_second());
            current.changed().await?;
        }
    };
    tokio::select! {
        never = pki::reload(&directory, &member, &credentials) => match never {},
        failure = export_expiry => failure,
    }
}
