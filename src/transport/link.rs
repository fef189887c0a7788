//! Keeps one stream open to a peer, and sends that peer's queue down it.
//!
//! A batch does not wait for the receipt of the one before, so a round trip longer than the
//! heartbeat builds no backlog.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tracing::{info, warn};

use super::limits::{HANDSHAKE_TIMEOUT, MAX_INFLIGHT, RECEIPT_TIMEOUT};
use super::proto::peer_client::PeerClient;
use super::proto::{Batch, Receipt};
use super::queue::{LinkHealth, Queue};
use super::{Error, Peer, dial};
use crate::backoff::backoff;
use crate::consensus::{MessageKind, Outgoing};
use crate::pki::Credentials;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Only a handshake checks the peer's certificate, which may have expired since the last.
const RENEW_AFTER: Duration = Duration::from_mins(10);

pub struct Link {
    queue: Arc<Queue>,
    credentials: watch::Receiver<Arc<Credentials>>,
    /// Batches that await their receipt, oldest first.
    inflight: VecDeque<Sent>,
    /// Since when we have waited for a handshake or a receipt.
    waiting_since: Instant,
    failures: u32,
}

struct Sent {
    at: Instant,
    kinds: Vec<MessageKind>,
}

struct Stream {
    batches: mpsc::Sender<Batch>,
    receipts: Streaming<Receipt>,
}

impl Link {
    pub fn new(queue: Arc<Queue>, credentials: watch::Receiver<Arc<Credentials>>) -> Self {
        Self {
            queue,
            credentials,
            inflight: VecDeque::new(),
            waiting_since: Instant::now(),
            failures: 0,
        }
    }

    pub async fn run(mut self) -> Infallible {
        loop {
            let Err(error) = self.connect_and_send().await;
            self.failed(error);
            tokio::select! {
                () = sleep(backoff(FIRST_PAUSE, LONGEST_PAUSE, self.failures)) => {}
                () = self.queue.heard.notified() => {}
            }
            self.failures = self.failures.saturating_add(1);
        }
    }

    async fn connect_and_send(&mut self) -> Result<Infallible, Error> {
        self.waiting_since = Instant::now();
        let credentials = self.credentials.borrow_and_update().clone();
        let mut stream = open(&self.queue.peer, credentials).await?;
        loop {
            stream = self.send_until_renewed(stream).await?;
        }
    }

    /// Returns the stream that replaces `stream`. That one is opened before this one is closed,
    /// or the peer would take the gap for its leader's death.
    async fn send_until_renewed(&mut self, mut stream: Stream) -> Result<Stream, Error> {
        let queue = self.queue.clone();
        let mut credentials = self.credentials.clone();
        let mut renewal = pin!(async {
            let changed = timeout(RENEW_AFTER, credentials.changed()).await;
            if let Ok(Err(_ended)) = changed {
                std::future::pending::<()>().await;
            }
            let current = credentials.borrow_and_update().clone();
            let renewed = open(&queue.peer, current).await;
            renewed.map(|renewed| (renewed, credentials))
        });
        let mut successor = None;
        loop {
            // Moving over only when every receipt is in keeps the messages in order.
            if let Some(successor) = successor.take_if(|_| self.inflight.is_empty()) {
                return Ok(successor);
            }
            let may_send = successor.is_none() && self.inflight.len() < MAX_INFLIGHT;
            let next_batch = async {
                let room = stream.batches.reserve().await.ok()?;
                Some((room, queue.next_batch().await))
            };
            tokio::select! {
                biased;
                receipt = stream.receipts.message() => match receipt? {
                    Some(Receipt {}) => self.received()?,
                    None => return Err(Error::Canceled("it closed the stream".to_owned())),
                },
                renewed = &mut renewal, if successor.is_none() => {
                    let (renewed, seen) = renewed?;
                    (successor, self.credentials) = (Some(renewed), seen);
                }
                Some((room, messages)) = next_batch, if may_send => room.send(self.sending(messages)),
                () = sleep_until(self.waiting_since + RECEIPT_TIMEOUT), if !self.inflight.is_empty() => {
                    return Err(Error::Timeout);
                }
            }
        }
    }

    fn sending(&mut self, messages: Vec<Outgoing>) -> Batch {
        let at = Instant::now();
        if self.inflight.is_empty() {
            self.waiting_since = at;
        }
        let (kinds, messages) = messages.into_iter().map(|m| (m.kind, m.bytes)).unzip();
        self.inflight.push_back(Sent { at, kinds });
        self.queue.metrics.set_inflight(self.inflight.len());
        Batch { messages }
    }

    fn received(&mut self) -> Result<(), Error> {
        let Queue { peer, metrics, .. } = &*self.queue;
        let unasked = || Error::Other("it sent a receipt for nothing".to_owned());
        let sent = self.inflight.pop_front().ok_or_else(unasked)?;
        let round_trip = sent.at.elapsed();
        self.waiting_since = Instant::now();
        self.failures = 0;
        sent.kinds.into_iter().for_each(|kind| metrics.sent(kind));
        metrics.send_succeeded(round_trip);
        metrics.set_inflight(self.inflight.len());
        metrics.set_reachable(true);
        let before = mem::replace(
            &mut *self.queue.health.lock(),
            LinkHealth::Up { round_trip },
        );
        if !matches!(before, LinkHealth::Up { .. }) {
            info!(peer = %peer.name, address = %peer.address, "reached peer");
        }
        Ok(())
    }

    fn failed(&mut self, error: Error) {
        let Queue { peer, metrics, .. } = &*self.queue;
        metrics.send_failed(error.kind(), self.waiting_since.elapsed());
        metrics.set_reachable(false);
        metrics.set_inflight(0);
        self.inflight.clear();
        // What waited for a peer that is away is stale by its return, and raft sends afresh.
        self.queue.clear();
        self.queue.inbox.unreachable(&peer.name);
        let before = mem::replace(
            &mut *self.queue.health.lock(),
            LinkHealth::Down(error.clone()),
        );
        if !matches!(before, LinkHealth::Down(known) if known.kind() == error.kind()) {
            let (peer, address) = (&peer.name, &peer.address);
            warn!(%peer, %address, cause = %error, "cannot reach peer; waiting for it");
        }
    }
}

async fn open(peer: &Peer, credentials: Arc<Credentials>) -> Result<Stream, Error> {
    let (batches, outgoing) = mpsc::channel(1);
    let mut client =
        PeerClient::new(dial::channel(peer, credentials)).max_decoding_message_size(1024);
    let opened = timeout(
        HANDSHAKE_TIMEOUT,
        client.deliver(ReceiverStream::new(outgoing)),
    )
    .await;
    let receipts = opened.map_err(|_| Error::Timeout)??.into_inner();
    Ok(Stream { batches, receipts })
}
