//! Every change of an etcd from one revision on, gathered into segments.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Streaming};

use super::changes::{Change, Edit, Segment};
use super::etcd::{Etcd, QUICK, call, explain};
use super::leases::{Asker, Questions};
use crate::backup::store::{Coverage, Packed, Span};
use crate::engine::etcd::proto::watch_client::WatchClient;
use crate::engine::etcd::proto::{WatchCreateRequest, WatchRequest, WatchResponse};

/// A segment ends with the revision that passes this.
const SEGMENT_BYTES: usize = 2 << 20;
/// The most that a watch may be opened behind the present; see [`Watch::is_affordable`].
const CATCH_UP_BYTES: usize = 16 << 20;
/// What etcd needs for an event, beside its key and its value.
const EVENT_BYTES: usize = 256;
const SILENCE: Duration = Duration::from_secs(30);

pub struct Watch {
    stream: Streaming<WatchResponse>,
    /// Ends the requests with this. Until they end the call stays open, and etcd queues changes for it.
    _requests: DropGuard,
    /// Asks for the length of each lease that it sees.
    asker: Option<Asker>,
    /// The last revision that it has seen.
    pub reached: i64,
    /// Seen, and not yet taken. Only the last may still grow.
    pending: VecDeque<Pending>,
}

#[derive(Default)]
struct Pending {
    changes: Vec<Change>,
    leases: Questions,
    bytes: usize,
}

/// A segment that lacks only the lengths of its leases.
pub struct Batch {
    packed: Packed,
    leases: Questions,
}

/// Only a new snapshot can mend it.
#[derive(Debug, thiserror::Error)]
#[error("etcd has compacted away the changes after revision {0}")]
pub struct Gap(pub i64);

impl Watch {
    /// Of the changes above `reached`.
    ///
    /// It asks for that revision too, and skips it. etcd leaves a delete out of the very revision
    /// that it has compacted at, without a word, so that one must never be among those we need.
    pub async fn open(etcd: &Etcd, reached: i64, asker: Option<Asker>) -> anyhow::Result<Self> {
        let everything = WatchCreateRequest {
            key: vec![0].into(),
            range_end: vec![0].into(),
            start_revision: reached,
        };
        let create_request = Some(everything);
        let requests = stream::iter([WatchRequest { create_request }]).chain(stream::pending());
        let dropped = CancellationToken::new();
        let _requests = dropped.clone().drop_guard();
        let mut request = Request::new(requests.take_until(dropped.cancelled_owned()));
        // Otherwise a broker that is cut off would just fall silent.
        (request.metadata_mut()).insert("hasleader", "true".parse()?);
        // One delete of many keys is one message.
        let mut client =
            WatchClient::new(etcd.channel.clone()).max_decoding_message_size(usize::MAX);
        Ok(Self {
            stream: call(QUICK, client.watch(request)).await?,
            _requests,
            asker,
            reached,
            pending: VecDeque::new(),
        })
    }

    /// Whether the broker can send the changes from `reached` to `present` at no great cost.
    ///
    /// For a watch that is behind, etcd decodes all that it has missed, and does so again for each
    /// thousand revisions that it sends. 200 MB of changes take it more than a gigabyte. Nothing
    /// tells their size, so this reads ever more of the newest, and stops once the rest looks too large.
    pub async fn is_affordable(etcd: &Etcd, reached: i64, present: i64) -> anyhow::Result<bool> {
        const FIRST_SAMPLE: i64 = 8;
        let missed = present - reached;
        if missed <= FIRST_SAMPLE
            || etcd.status().await?.db_size.unsigned_abs() <= CATCH_UP_BYTES as u64
        {
            return Ok(true);
        }
        let mut sample = FIRST_SAMPLE;
        while sample < missed {
            let mut watch = Self::open(etcd, present - sample, None).await?;
            watch.listen_until(present).await?;
            let bytes: usize = watch.pending.iter().map(|it| it.bytes).sum();
            let next = missed.min(sample * 2);
            if bytes as f64 / (watch.reached - present + sample) as f64 * next as f64
                > CATCH_UP_BYTES as f64
            {
                return Ok(false);
            }
            sample = next;
        }
        Ok(true)
    }

    pub async fn listen_until(&mut self, revision: i64) -> anyhow::Result<()> {
        while self.reached < revision {
            let heard = timeout(SILENCE, self.listen()).await;
            heard.context("etcd's watch has fallen silent")??;
        }
        Ok(())
    }

    /// Waits for one message. It loses nothing if it is cancelled.
    pub async fn listen(&mut self) -> anyhow::Result<()> {
        let message = self.stream.message().await.map_err(explain)?;
        let message = message.context("etcd has ended the watch")?;
        ensure!(message.compact_revision == 0, Gap(self.reached));
        ensure!(
            !message.canceled,
            "etcd has ended the watch: {}",
            message.cancel_reason
        );

        let (known, seen) = (self.reached, Timestamp::now().as_millisecond() + 1);
        for event in message.events {
            let kv = event.kv.context("etcd sent an event with no key")?;
            let revision = kv.mod_revision;
            if revision <= known {
                continue;
            }
            if revision != self.reached {
                ensure!(revision == self.reached + 1, Gap(self.reached));
                self.begin(revision, seen);
            }
            self.add(Edit {
                key: kv.key,
                value: kv.value,
                lease: kv.lease,
                deleted: event.is_delete,
            });
        }
        Ok(())
    }

    fn begin(&mut self, revision: i64, seen: i64) {
        self.reached = revision;
        let mut pending =
            (self.pending.pop_back_if(|it| it.bytes < SEGMENT_BYTES)).unwrap_or_default();
        let edits = Vec::new();
        pending.changes.push(Change {
            revision,
            seen,
            edits,
        });
        self.pending.push_back(pending);
    }

    fn add(&mut self, edit: Edit) {
        if let Some(pending) = self.pending.back_mut()
            && let Some(change) = pending.changes.last_mut()
        {
            pending.bytes += edit.key.len() + edit.value.len() + EVENT_BYTES;
            self.asker
                .iter()
                .for_each(|asker| pending.leases.ask(asker, edit.lease));
            change.edits.push(edit);
        }
    }

    pub fn has_a_full_segment(&self) -> bool {
        self.pending
            .front()
            .is_some_and(|it| it.bytes >= SEGMENT_BYTES)
    }

    /// The oldest segment of what it has seen, if there is any.
    pub fn take(&mut self, coverage: Coverage) -> anyhow::Result<Option<Batch>> {
        let Some(Pending {
            changes, leases, ..
        }) = self.pending.pop_front()
        else {
            return Ok(None);
        };
        let (first, last) = changes
            .first()
            .zip(changes.last())
            .context("a segment is empty")?;
        let span = Span {
            after: first.revision - 1,
            last: last.revision,
            from: Timestamp::from_millisecond(first.seen)?,
            until: Timestamp::from_millisecond(last.seen)?,
        };
        let packed = Packed::new(
            span,
            coverage,
            &Segment {
                changes,
                ..Segment::default()
            },
        )?;
        Ok(Some(Batch { packed, leases }))
    }
}

impl Batch {
    /// It holds no change, and says that the engine was at `revision` at that time.
    pub fn mark(revision: i64, time: Timestamp, coverage: Coverage) -> anyhow::Result<Self> {
        let span = Span {
            after: revision,
            last: revision,
            from: time,
            until: time,
        };
        Ok(Self {
            packed: Packed::new(span, coverage, &Segment::default())?,
            leases: Questions::default(),
        })
    }

    pub fn span(&self) -> Span {
        self.packed.span
    }

    pub fn bytes(&self) -> usize {
        self.packed.bytes() + self.leases.bytes()
    }

    pub async fn complete(mut self) -> anyhow::Result<Packed> {
        let lease_ttls = self.leases.answers().await?;
        if !lease_ttls.is_empty() {
            self.packed.append(&Segment {
                lease_ttls,
                ..Segment::default()
            })?;
        }
        Ok(self.packed)
    }
}
