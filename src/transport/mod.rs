//! Carries consensus messages and reports between members, by gRPC over mutual TLS.
//!
//! Only a configured member can speak, and only as itself. Sending never blocks: each peer has its
//! own bounded queue, so a slow cluster cannot delay heartbeats to the rest.

mod address;
mod dial;
mod error;
mod limits;
mod link;
mod queue;
mod reports;
mod server;
mod service;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::panic;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

pub use self::address::{InvalidPeer, Peer};
pub use self::error::Error;
pub use self::limits::MAX_REPORT_BYTES;
pub use self::queue::{LinkHealth, Queues};
pub use self::reports::{InboundReport, Reports};
pub use self::server::Newest;
use self::{link::Link, queue::Queue, server::Server, service::Service};
use crate::consensus::{Inbox, Metrics};
use crate::pki::Credentials;

mod proto {
    tonic::include_proto!("stretchplane.peer.v1");
}

/// The network's side. Nothing moves until it runs.
pub struct Transport {
    links: Vec<Link>,
    server: Server,
}

/// The process's side.
pub struct Ends {
    pub queues: Queues,
    pub reports: Reports,
    pub inbound_reports: mpsc::Receiver<InboundReport>,
    pub inbound_questions: mpsc::Receiver<InboundReport>,
}

impl Transport {
    /// Of `peers`, it speaks with those that consensus is configured with: all but ourselves.
    pub fn new(
        peers: &[Peer],
        credentials: watch::Receiver<Arc<Credentials>>,
        metrics: &Metrics,
        inbox: &Inbox,
    ) -> (Self, Ends) {
        let queue = |peer: &Peer| {
            let metrics = metrics.peer(&peer.name)?.clone();
            Some(Arc::new(Queue::new(peer.clone(), metrics, inbox.clone())))
        };
        let queues: Queues = peers.iter().filter_map(queue).collect();
        let (report, inbound_reports) = mpsc::channel(limits::WAITING_REPORTS);
        let (question, inbound_questions) = mpsc::channel(limits::WAITING_REPORTS);
        let link = |queue| Link::new(queue, credentials.clone());
        let service = |queue| Service::new(queue, report.clone(), question.clone());
        let transport = Self {
            links: queues.all().map(link).collect(),
            server: Server::new(queues.all().map(service), credentials.clone()),
        };
        let ends = Ends {
            queues,
            reports: Reports::new(peers, credentials),
            inbound_reports,
            inbound_questions,
        };
        (transport, ends)
    }

    /// Serves and dials until it is dropped, which closes every connection.
    pub async fn run(self, listener: TcpListener) -> Infallible {
        let mut tasks: JoinSet<_> = self.links.into_iter().map(Link::run).collect();
        tasks.spawn(self.server.run(listener));
        match tasks.join_next().await {
            Some(Err(error)) if error.is_panic() => panic::resume_unwind(error.into_panic()),
            // Only the runtime's end cancels one of them.
            _ => std::future::pending().await,
        }
    }
}
