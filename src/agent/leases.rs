//! Keeps every lease of a scratch etcd alive.
//!
//! A lease that ends deletes its keys, and that takes a revision. Every change that is replayed
//! after it would then get the wrong one. Where the original's lease did end, the archive has
//! those deletes as a change like any other.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::etcd::{Etcd, SLOW, answer, call};
use crate::engine::etcd_api::{LeaseGrantRequest, LeaseRequest, Nothing};

/// For a lease that had ended before the agent could ask how long it was.
const UNKNOWN_TTL: i64 = 60;
/// A client that takes a lease for each lock leaves millions of them in a few hours of changes.
const SWEEP_ABOVE: usize = 2000;

/// When each is to be renewed next.
type Held = Arc<Mutex<HashMap<i64, Instant>>>;

pub struct Leases {
    etcd: Etcd,
    held: Held,
    /// Those that we have granted, and that may have lost their keys since.
    granted: Vec<i64>,
    sweep_above: usize,
    _keeper: AbortOnDropHandle<anyhow::Result<()>>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a lease ended during the replay, since the pod was too slow to renew it; give it more CPU"
)]
pub struct Lapse;

impl Leases {
    pub async fn hold(etcd: &Etcd) -> anyhow::Result<Self> {
        let present = call(SLOW, etcd.leases().lease_leases(Nothing {}))
            .await?
            .leases;
        let held = Held::default();
        held.lock()
            .extend(present.iter().map(|lease| (lease.id, Instant::now())));
        Ok(Self {
            _keeper: AbortOnDropHandle::new(tokio::spawn(keep(etcd.clone(), held.clone()))),
            etcd: etcd.clone(),
            held,
            granted: Vec::new(),
            sweep_above: SWEEP_ABOVE,
        })
    }

    /// Grants it under its original id, unless it is there.
    pub async fn ensure(&mut self, id: i64, ttl: Option<i64>) -> anyhow::Result<()> {
        if id == 0 || self.held.lock().contains_key(&id) {
            return Ok(());
        }
        let ttl = ttl.unwrap_or(UNKNOWN_TTL);
        call(
            SLOW,
            self.etcd
                .leases()
                .lease_grant(LeaseGrantRequest { ttl, id }),
        )
        .await?;
        self.held.lock().insert(id, Instant::now());
        self.granted.push(id);
        Ok(())
    }

    /// Revokes those that have no keys any more, once there are many. That takes no revision.
    pub async fn sweep(&mut self) -> anyhow::Result<()> {
        if self.granted.len() <= self.sweep_above {
            return Ok(());
        }
        let mut leases = self.etcd.leases();
        for id in std::mem::take(&mut self.granted) {
            let lease = LeaseRequest { id, keys: true };
            if call(SLOW, leases.lease_time_to_live(lease))
                .await?
                .keys
                .is_empty()
            {
                call(SLOW, leases.lease_revoke(LeaseRequest { id, keys: false })).await?;
                self.held.lock().remove(&id);
            } else {
                self.granted.push(id);
            }
        }
        self.sweep_above = SWEEP_ABOVE.max(2 * self.granted.len());
        Ok(())
    }

    /// Fails with [`Lapse`] if any has ended since this etcd started.
    pub async fn check(&self) -> anyhow::Result<()> {
        match self
            .etcd
            .metric("etcd_debugging_server_lease_expired_total")
            .await?
        {
            0 => Ok(()),
            _ => Err(Lapse.into()),
        }
    }
}

/// If it fails, leases end, and [`Leases::check`] finds that.
async fn keep(etcd: Etcd, held: Held) -> anyhow::Result<()> {
    loop {
        let now = Instant::now();
        let due = Vec::from_iter(
            held.lock()
                .iter()
                .filter(|(_, at)| **at <= now)
                .map(|(id, _)| *id),
        );
        if due.is_empty() {
            sleep(Duration::from_millis(50)).await;
            continue;
        }
        let count = due.len();
        let requests = due.into_iter().map(|id| LeaseRequest { id, keys: false });
        let mut renewals =
            call(SLOW, etcd.leases().lease_keep_alive(stream::iter(requests))).await?;
        for _ in 0..count {
            let Some(lease) = answer(SLOW, renewals.message()).await? else {
                break;
            };
            let rest = Duration::from_secs(lease.ttl.clamp(1, 600).unsigned_abs()) / 8;
            held.lock()
                .entry(lease.id)
                .and_modify(|at| *at = now + rest);
        }
    }
}
