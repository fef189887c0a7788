//! What waits to be sent to each peer, and how sending to it has gone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::limits::{FRAMING_BYTES, MAX_BATCH_BYTES, QUEUE_BYTES, QUEUE_MESSAGES};
use super::{Error, Peer};
use crate::consensus::metrics::PeerMetrics;
use crate::consensus::{self, Inbox, Outgoing};
use crate::names::MemberName;

/// The queue of every peer.
#[derive(Clone)]
pub struct Queues(BTreeMap<MemberName, Arc<Queue>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum LinkHealth {
    #[default]
    Untried,
    Up {
        /// Of the last batch.
        round_trip: Duration,
    },
    Down(Error),
}

impl Queues {
    pub fn health(&self) -> impl Iterator<Item = (&Peer, LinkHealth)> {
        let queues = self.0.values();
        queues.map(|queue| (&queue.peer, queue.health.lock().clone()))
    }

    /// When a message or a report last came from that peer, or else when this process began.
    pub fn last_word(&self, peer: &MemberName) -> Option<Instant> {
        Some(*self.0.get(peer)?.last_word.lock())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Arc<Queue>> {
        self.0.values().cloned()
    }
}

impl FromIterator<Arc<Queue>> for Queues {
    fn from_iter<I: IntoIterator<Item = Arc<Queue>>>(queues: I) -> Self {
        let named = |queue: Arc<Queue>| (queue.peer.name.clone(), queue);
        Self(queues.into_iter().map(named).collect())
    }
}

impl consensus::Transport for Queues {
    fn send(&self, to: &MemberName, message: Outgoing) {
        if let Some(queue) = self.0.get(to) {
            queue.push(message);
        }
    }
}

/// One peer's queue, with all else that the sending and the receiving side share about that peer.
pub struct Queue {
    pub peer: Peer,
    pub metrics: PeerMetrics,
    pub inbox: Inbox,
    pub health: Mutex<LinkHealth>,
    /// The peer has just reached us, so it is worth dialling at once.
    pub heard: Notify,
    last_word: Mutex<Instant>,
    waiting: Mutex<Waiting>,
    pushed: Notify,
}

#[derive(Default)]
struct Waiting {
    messages: VecDeque<Outgoing>,
    bytes: usize,
}

impl Queue {
    pub fn new(peer: Peer, metrics: PeerMetrics, inbox: Inbox) -> Self {
        Self {
            peer,
            metrics,
            inbox,
            health: Mutex::default(),
            heard: Notify::new(),
            last_word: Mutex::new(Instant::now()),
            waiting: Mutex::default(),
            pushed: Notify::new(),
        }
    }

    pub fn note_word(&self) {
        *self.last_word.lock() = Instant::now();
    }

    fn push(&self, message: Outgoing) {
        let mut waiting = self.waiting.lock();
        let bytes = waiting.bytes + message.bytes.len();
        if waiting.messages.len() == QUEUE_MESSAGES || bytes > QUEUE_BYTES {
            self.metrics.dropped();
            self.inbox.unreachable(&self.peer.name);
            return;
        }
        waiting.bytes = bytes;
        waiting.messages.push_back(message);
        self.metrics.set_queue_length(waiting.messages.len());
        self.pushed.notify_one();
    }

    /// Waits for a message, and takes all that fit in one batch. Cancelling it loses nothing.
    pub async fn next_batch(&self) -> Vec<Outgoing> {
        loop {
            let batch = self.take_batch();
            if !batch.is_empty() {
                return batch;
            }
            self.pushed.notified().await;
        }
    }

    fn take_batch(&self) -> Vec<Outgoing> {
        let mut waiting = self.waiting.lock();
        let (mut batch, mut size) = (Vec::new(), 0);
        while let Some(message) = waiting.messages.pop_front_if(|next| {
            size += next.bytes.len() + FRAMING_BYTES;
            batch.is_empty() || size <= MAX_BATCH_BYTES
        }) {
            waiting.bytes -= message.bytes.len();
            batch.push(message);
        }
        self.metrics.set_queue_length(waiting.messages.len());
        batch
    }

    pub fn clear(&self) {
        let mut waiting = self.waiting.lock();
        *waiting = Waiting::default();
        self.metrics.set_queue_length(0);
    }
}
