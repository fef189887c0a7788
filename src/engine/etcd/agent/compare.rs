//! Reads a restored etcd beside the live engine, a small range of keys at a time.
//!
//! etcd has a call that hashes all its keys, but it holds that broker's writes up meanwhile. So does a
//! large range, even with a limit, since etcd counts all the keys in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use bytes::Bytes;

use super::etcd::{Engine, Etcd, call};
use crate::engine::etcd::proto::{KeyValue, RangeRequest};

/// The live engine may have many more keys in a range, and larger ones.
const LIVE_KEYS_AT_ONCE: i64 = 128;
const TIME_TO_READ: Duration = Duration::from_secs(30);
/// As the end of a range, it is the end of all keys.
const END: Bytes = Bytes::from_static(&[0]);

pub struct Comparison<'a> {
    pub restored: &'a Etcd,
    /// Leases end in it as it runs, so it is read at the revision that it began with.
    pub restored_at: i64,
    pub boundaries: &'a BTreeSet<Bytes>,
    pub live: &'a Engine,
    /// Zero for whatever it has when each range is read.
    pub live_at: i64,
}

/// One key. At least one side has it.
pub struct Pair {
    pub restored: Option<KeyValue>,
    pub live: Option<KeyValue>,
}

impl Comparison<'_> {
    /// Hands over each key with that prefix, a few at a time.
    pub async fn for_each(
        &self,
        prefix: &Bytes,
        mut visit: impl AsyncFnMut(Vec<Pair>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut start = Some(prefix.clone())
            .filter(|it| !it.is_empty())
            .unwrap_or(END);
        let later = self
            .boundaries
            .range::<Bytes, _>((Excluded(&start), Unbounded));
        let inside = Vec::from_iter(later.take_while(|key| key.starts_with(prefix)).cloned());
        for end in inside.into_iter().chain([end_of(prefix)]) {
            let range = RangeRequest {
                key: std::mem::replace(&mut start, end.clone()),
                range_end: end,
                serializable: true,
                ..RangeRequest::default()
            };
            self.compare_range(range, &mut visit).await?;
        }
        Ok(())
    }

    async fn compare_range(
        &self,
        range: RangeRequest,
        visit: &mut impl AsyncFnMut(Vec<Pair>) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let request = RangeRequest {
            revision: self.restored_at,
            ..range.clone()
        };
        let restored = call(TIME_TO_READ, self.restored.kv().range(request))
            .await?
            .kvs;
        let mut restored = BTreeMap::from_iter(restored.into_iter().map(|it| (it.key.clone(), it)));

        let mut request = RangeRequest {
            revision: self.live_at,
            limit: LIVE_KEYS_AT_ONCE,
            ..range
        };
        loop {
            let read =
                async |etcd: Etcd| call(TIME_TO_READ, etcd.kv().range(request.clone())).await;
            let page = self.live.ask(read).await?;
            let next = page
                .kvs
                .last()
                .filter(|_| page.more)
                .map(|last| [&last.key[..], &[0]].concat());
            let pairs = page.kvs.into_iter().map(|live| Pair {
                restored: restored.remove(&live.key),
                live: Some(live),
            });
            visit(pairs.collect()).await?;
            match next {
                Some(next) => request.key = next.into(),
                None => break,
            }
        }
        let only_restored = restored.into_values().map(|restored| Pair {
            restored: Some(restored),
            live: None,
        });
        visit(only_restored.collect()).await
    }
}

/// Whether a read failed because the engine no longer has that revision.
pub fn is_compacted(error: &anyhow::Error) -> bool {
    error.to_string().contains("has been compacted")
}

fn end_of(prefix: &[u8]) -> Bytes {
    let Some(last) = prefix.iter().rposition(|byte| *byte < 0xFF) else {
        return END;
    };
    [&prefix[..last], &[prefix[last] + 1]].concat().into()
}
