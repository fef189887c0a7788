//! Accepts connections, and gives each to the service of the member that its certificate names.
//!
//! A connection is closed once that certificate would no longer be accepted.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::Status;
use tracing::{debug, warn};

use super::Error;
use super::limits::{
    CONNECTIONS_PER_PEER, HANDSHAKE_TIMEOUT, MAX_HANDSHAKES, STREAMS_PER_CONNECTION,
};
use super::service::Service;
use crate::names::MemberName;
use crate::pki::{Certificate, Credentials};

const PING_INTERVAL: Duration = Duration::from_secs(5);
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);
/// A peer that is refused tries again every second, and anyone can knock.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

type Connection = TlsStream<TcpStream>;

pub struct Server {
    peers: BTreeMap<MemberName, (Service, Newest)>,
    credentials: watch::Receiver<Arc<Credentials>>,
    /// Holders of a good certificate that are not among our peers.
    strangers: Newest,
    connections: JoinSet<()>,
    last_complaint: Option<Instant>,
}

impl Server {
    pub fn new(
        services: impl Iterator<Item = Service>,
        credentials: watch::Receiver<Arc<Credentials>>,
    ) -> Self {
        let entry = |service: Service| {
            let connections = Newest::new(CONNECTIONS_PER_PEER);
            (service.peer().clone(), (service, connections))
        };
        Self {
            peers: services.map(entry).collect(),
            credentials,
            strangers: Newest::new(CONNECTIONS_PER_PEER),
            connections: JoinSet::new(),
            last_complaint: None,
        }
    }

    pub async fn run(mut self, listener: TcpListener) -> Infallible {
        let mut handshakes = JoinSet::new();
        let mut unfinished = Newest::new(MAX_HANDSHAKES);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((socket, from)) => {
                        let acceptor = TlsAcceptor::from(self.credentials.borrow().server.clone());
                        let task = async move { (from, handshake(acceptor, socket).await) };
                        unfinished.add(handshakes.spawn(task));
                    }
                    Err(cause) => {
                        // Such as too many open files, which would otherwise make us spin.
                        warn!(%cause, "cannot accept a connection");
                        sleep(Duration::from_millis(100)).await;
                    }
                },
                Some(finished) = handshakes.join_next() => match finished {
                    Ok((from, Ok(connection))) => self.admit(from, connection),
                    Ok((from, Err(Error::Auth(cause)))) => self.complain(from, &cause),
                    Ok((from, Err(cause))) => debug!(%from, %cause, "a handshake failed"),
                    Err(_evicted) => {}
                },
                Some(_) = self.connections.join_next() => {}
            }
        }
    }

    fn admit(&mut self, from: SocketAddr, connection: Connection) {
        let chain = connection.get_ref().1.peer_certificates();
        let chain = chain.unwrap_or_default().to_vec();
        let leaf = chain
            .first()
            .and_then(|leaf| Certificate::from_der(leaf).ok());
        let member = leaf.and_then(|leaf| leaf.member());
        if let Some((service, open)) = member.as_ref().and_then(|name| self.peers.get_mut(name)) {
            let task = serve(connection, service.clone(), chain, self.credentials.clone());
            open.add(self.connections.spawn(task));
            return;
        }
        let cause = match member {
            Some(name) => format!(
                "the caller's certificate is member {name}'s, which is not among the listener's \
                 peers; give every member the same peer list, and its own certificate"
            ),
            None => "the caller's certificate must name exactly one member".to_owned(),
        };
        self.complain(from, &cause);
        let task = self.connections.spawn(turn_away(connection, cause));
        self.strangers.add(task);
    }

    fn complain(&mut self, from: SocketAddr, cause: &str) {
        if self
            .last_complaint
            .is_none_or(|at| at.elapsed() > COMPLAINT_INTERVAL)
        {
            self.last_complaint = Some(Instant::now());
            warn!(%from, %cause, "refused a connection");
        }
    }
}

async fn handshake(acceptor: TlsAcceptor, socket: TcpStream) -> Result<Connection, Error> {
    let accept = async {
        socket.set_nodelay(true)?;
        acceptor.accept(socket).await
    };
    let accepted = timeout(HANDSHAKE_TIMEOUT, accept).await;
    accepted
        .map_err(|_| Error::Timeout)?
        .map_err(|error| Error::classify(&error))
}

async fn serve(
    connection: Connection,
    service: Service,
    chain: Vec<CertificateDer<'static>>,
    mut credentials: watch::Receiver<Arc<Credentials>>,
) {
    let peer = service.peer().clone();
    let distrusted = async {
        loop {
            if let Err(error) = credentials.borrow_and_update().trust.verify_client(&chain) {
                return Error::from_tls(&error);
            }
            tokio::select! {
                Ok(()) = credentials.changed() => {}
                () = sleep(RECHECK_INTERVAL) => {}
            }
        }
    };
    let service = TowerToHyperService::new(service.into_grpc());
    tokio::select! {
        ended = http().serve_connection(TokioIo::new(connection), service) => {
            debug!(%peer, ?ended, "a connection ended");
        }
        cause = distrusted => warn!(%peer, %cause, "closed a peer's connection"),
    }
}

/// Answers every call with `cause`, so that the caller's log says what is wrong too.
async fn turn_away(connection: Connection, cause: String) {
    let refuse = hyper::service::service_fn(move |_| {
        let response = Status::permission_denied(&cause).into_http::<tonic::body::Body>();
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let served = http().serve_connection(TokioIo::new(connection), refuse);
    let _ = timeout(HANDSHAKE_TIMEOUT, served).await;
}

fn http() -> http2::Builder<TokioExecutor> {
    let mut http = http2::Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new())
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL);
    http
}

/// Keeps a number of tasks running, and ends the oldest to make room for another.
pub struct Newest {
    tasks: VecDeque<AbortHandle>,
    limit: usize,
}

impl Newest {
    pub fn new(limit: usize) -> Self {
        let tasks = VecDeque::new();
        Self { tasks, limit }
    }

    pub fn add(&mut self, task: AbortHandle) {
        self.tasks.retain(|task| !task.is_finished());
        if self.tasks.len() == self.limit {
            self.tasks.pop_front().inspect(AbortHandle::abort);
        }
        self.tasks.push_back(task);
    }
}
