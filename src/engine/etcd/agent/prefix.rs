//! Writes the keys under some prefixes back into the live engine, as they were at a point.
//!
//! Each write holds only if its key is still as the preview found it. So no write that lands
//! meanwhile is overwritten, and a second run does only what the first has left.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use super::chain::Chain;
use super::compare::{Comparison, Pair, is_compacted};
use super::etcd::{Engine, Etcd, call};
use super::programs::Programs;
use super::rebuild::Rebuilt;
use super::scratch::Scratch;
use super::snapshot;
use crate::api::{ArchiveOrder, PrefixOrder, PrefixResult};
use crate::backup::agent::setup::Setup;
use crate::backup::agent::volume::{Room, Workspace};
use crate::backup::store::History;
use crate::engine::etcd::proto::{
    Compare, DeleteRangeRequest, KeyValue, LeaseGrantRequest, PutRequest, RangeRequest, RequestOp,
    TxnRequest, compare,
};
use crate::text::shortened;

const WRITES_AT_ONCE: usize = 16;
const TIME_TO_WRITE: Duration = Duration::from_secs(10);
/// The answer has room for no more.
const NAMES_BYTES: usize = 2000;

pub async fn restore(
    setup: &Setup,
    order: &PrefixOrder,
    engine: &ArchiveOrder,
) -> anyhow::Result<PrefixResult> {
    let (bucket, point) = (setup.bucket(&engine.backup.store)?, &order.point);
    let history = History::read(&bucket, &point.lineage, &point.timeline).await?;
    let workspace = Workspace::new(setup.work.join("prefix"), Room::on_a_node(&setup.work)?)?;
    // A key under two of them is to be counted once.
    let is_outermost = |prefix: &&String| {
        order
            .prefixes
            .iter()
            .all(|it| it == *prefix || !prefix.starts_with(it))
    };
    let prefixes = Vec::from_iter(
        order
            .prefixes
            .iter()
            .filter(is_outermost)
            .cloned()
            .map(Bytes::from),
    );
    let chain = Chain {
        bucket: &bucket.patient(),
        history: &history,
        programs: &Programs::find().await?,
        workspace: &workspace,
        founder: &Scratch::FOUNDER,
        first_revision: point.revision,
        prefixes: prefixes.clone(),
        accounts: None,
        is_own: true,
    };
    let (rebuilt, notes) = chain.restore(point).await?;
    let scratch = Scratch::start(&rebuilt.directory, &workspace).await?;

    let live = Engine::new(setup, &engine.timeline.id);
    let mut before = live.revision().await?;
    if order.previewed.is_some() {
        let kept = snapshot::keep(setup, &bucket, engine, before).await;
        before =
            kept.context("nothing was written, as the present state cannot be backed up first")?;
    }
    let comparison = Comparison {
        restored: &scratch.etcd,
        restored_at: point.revision,
        boundaries: &rebuilt.boundaries,
        live: &live,
        live_at: order.previewed.unwrap_or(before),
    };
    let mut mender = Mender {
        order,
        live: &live,
        rebuilt: &rebuilt,
        leases: BTreeSet::new(),
        result: PrefixResult {
            before,
            notes,
            ..PrefixResult::default()
        },
    };
    for prefix in &prefixes {
        let mended = comparison
            .for_each(prefix, async |pairs| mender.mend(pairs).await)
            .await;
        mended.map_err(|error| match is_compacted(&error) {
            true => {
                error.context("the engine no longer has the revision of the preview; run it again")
            }
            false => error,
        })?;
    }
    Ok(mender.result)
}

struct Mender<'a> {
    order: &'a PrefixOrder,
    live: &'a Engine,
    rebuilt: &'a Rebuilt,
    /// Those that have been counted.
    leases: BTreeSet<i64>,
    result: PrefixResult,
}

impl Mender<'_> {
    async fn mend(&mut self, mut pairs: Vec<Pair>) -> anyhow::Result<()> {
        pairs.retain(|pair| !is_same(pair.restored.as_ref(), pair.live.as_ref()));
        if !self.order.prune {
            self.result.newer +=
                pairs.extract_if(.., |pair| pair.restored.is_none()).count() as u64;
        }
        for id in pairs
            .iter()
            .filter_map(|pair| Some(pair.restored.as_ref()?.lease))
        {
            if id != 0 && self.leases.insert(id) {
                match self.live.ask(async |etcd| etcd.lease_ttl(id).await).await? {
                    Some(_) => self.result.live_leases += 1,
                    None => self.result.ended_leases += 1,
                }
            }
        }
        let writes = stream::iter(&pairs).map(|pair| self.write(pair));
        let outcomes: Vec<_> = writes.buffered(WRITES_AT_ONCE).try_collect().await?;
        pairs
            .iter()
            .zip(outcomes)
            .for_each(|(pair, is_written)| self.count(pair, is_written));
        Ok(())
    }

    /// Says whether the key is now as it was at the point. In a preview, it would be.
    async fn write(&self, pair: &Pair) -> anyhow::Result<bool> {
        if self.order.previewed.is_none() {
            return Ok(true);
        }
        let (key, request) = (key_of(pair), transaction(pair));
        let send = async |etcd: Etcd| call(TIME_TO_WRITE, etcd.kv().txn(request.clone())).await;
        let answer = match (self.live.ask(send).await, &pair.restored) {
            (Err(error), Some(restored)) if error.to_string().contains("lease not found") => {
                self.grant(restored.lease).await?;
                self.live.ask(send).await?
            }
            (answer, _) => answer?,
        };
        if answer.succeeded {
            return Ok(true);
        }
        // It may be our own write, from an attempt whose answer was lost.
        let request = RangeRequest {
            key: key.clone(),
            ..RangeRequest::default()
        };
        let read = async |etcd: Etcd| call(TIME_TO_WRITE, etcd.kv().range(request.clone())).await;
        Ok(is_same(
            pair.restored.as_ref(),
            self.live.ask(read).await?.kvs.first(),
        ))
    }

    /// Under its old id, and for its old length.
    async fn grant(&self, id: i64) -> anyhow::Result<()> {
        let ttl = *self
            .rebuilt
            .leases
            .get(&id)
            .context("a restored key has no lease")?;
        let grant = async |etcd: Etcd| {
            call(
                TIME_TO_WRITE,
                etcd.leases().lease_grant(LeaseGrantRequest { ttl, id }),
            )
            .await
        };
        match self.live.ask(grant).await {
            Err(error) if !error.to_string().contains("already exists") => Err(error),
            _ => Ok(()),
        }
    }

    fn count(&mut self, pair: &Pair, is_written: bool) {
        let result = &mut self.result;
        *match (&pair.restored, &pair.live) {
            _ if !is_written => &mut result.skipped,
            (Some(_), None) => &mut result.created,
            (Some(_), Some(_)) => &mut result.changed,
            (None, _) => &mut result.deleted,
        } += 1;
        if !is_written {
            result
                .skipped_keys
                .push(shortened(key_of(pair).escape_ascii(), 200));
            if serde_json::to_string(&result.skipped_keys)
                .is_ok_and(|json| json.len() > NAMES_BYTES)
            {
                result.skipped_keys.pop();
            }
        }
    }
}

/// Revisions and versions do not count, since no write can give a key its old ones.
fn is_same(restored: Option<&KeyValue>, live: Option<&KeyValue>) -> bool {
    restored.map(|it| (&it.value, it.lease)) == live.map(|it| (&it.value, it.lease))
}

fn key_of(pair: &Pair) -> Bytes {
    let entry = pair.restored.as_ref().or(pair.live.as_ref());
    entry.map(|entry| entry.key.clone()).unwrap_or_default()
}

fn transaction(pair: &Pair) -> TxnRequest {
    let key = key_of(pair);
    let unchanged = Compare {
        target: compare::Target::Mod.into(),
        key: key.clone(),
        mod_revision: Some(pair.live.as_ref().map_or(0, |live| live.mod_revision)),
    };
    let put = pair.restored.clone().map(
        |KeyValue {
             key, value, lease, ..
         }| PutRequest { key, value, lease },
    );
    let write = RequestOp {
        request_delete_range: put.is_none().then_some(DeleteRangeRequest { key }),
        request_put: put,
    };
    TxnRequest {
        compare: vec![unchanged],
        success: vec![write],
    }
}
