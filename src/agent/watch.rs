//! Every change of an etcd from one revision on, gathered into segments.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tonic::{Request, Streaming};

use super::etcd::{Etcd, QUICK, call, explain};
use crate::archive::{Change, Edit, Segment, Span};
use crate::engine::etcd_api::watch_client::WatchClient;
use crate::engine::etcd_api::{LeaseRequest, WatchCreateRequest, WatchRequest, WatchResponse};

pub struct Watch {
    stream: Streaming<WatchResponse>,
    /// The last revision that it has seen.
    pub reached: i64,
    /// Seen, and not yet taken.
    changes: Vec<Change>,
    pub bytes: usize,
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
    pub async fn open(etcd: &Etcd, reached: i64) -> anyhow::Result<Self> {
        let everything = WatchCreateRequest {
            key: vec![0].into(),
            range_end: vec![0].into(),
            start_revision: reached,
        };
        let create_request = Some(everything);
        let requests = stream::iter([WatchRequest { create_request }]).chain(stream::pending());
        let mut request = Request::new(requests);
        // Otherwise a broker that is cut off would just fall silent.
        (request.metadata_mut()).insert("hasleader", "true".parse()?);
        // One delete of many keys is one message.
        let mut client =
            WatchClient::new(etcd.channel.clone()).max_decoding_message_size(usize::MAX);
        Ok(Self {
            stream: call(QUICK, client.watch(request)).await?,
            reached,
            changes: Vec::new(),
            bytes: 0,
        })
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
                self.reached = revision;
                let edits = Vec::new();
                self.changes.push(Change {
                    revision,
                    seen,
                    edits,
                });
            }
            self.bytes += kv.key.len() + kv.value.len() + size_of::<Edit>();
            let edit = Edit {
                key: kv.key,
                value: kv.value,
                lease: kv.lease,
                deleted: event.is_delete,
            };
            if let Some(change) = self.changes.last_mut() {
                change.edits.push(edit);
            }
        }
        Ok(())
    }

    /// What it has seen since the last time, if anything.
    pub fn take(&mut self) -> Option<(Span, Segment)> {
        let (first, last) = (self.changes.first()?, self.changes.last()?);
        let span = Span {
            after: first.revision - 1,
            last: last.revision,
            from: Timestamp::from_millisecond(first.seen).ok()?,
            until: Timestamp::from_millisecond(last.seen).ok()?,
        };
        self.bytes = 0;
        let changes = std::mem::take(&mut self.changes);
        Some((
            span,
            Segment {
                changes,
                ..Segment::default()
            },
        ))
    }
}

/// Events name their leases, and not how long those last. A broker that does not say holds nothing up.
pub async fn add_lease_ttls(etcd: &Etcd, segment: &mut Segment) {
    let edits = segment.changes.iter().flat_map(|change| &change.edits);
    let ids = BTreeSet::from_iter(edits.map(|edit| edit.lease).filter(|id| *id != 0));
    let questions = stream::iter(ids).map(|id| {
        let mut leases = etcd.leases();
        async move {
            call(
                QUICK,
                leases.lease_time_to_live(LeaseRequest { id, keys: false }),
            )
            .await
        }
    });
    let mut answers = questions.buffer_unordered(64);
    while let Some(Ok(lease)) = answers.next().await {
        if lease.granted_ttl > 0 {
            segment.lease_ttls.insert(lease.id, lease.granted_ttl);
        }
    }
}
