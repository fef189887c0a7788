//! Keeps a store up to date: snapshots when they are called for, changes between them, and retention.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::progress::{Inventory, Progress};
use super::server::{self, Shared};
use super::setup::Setup;
use crate::api::{ArchiveOrder, Numbering};
use crate::backoff::backoff;
use crate::backup::store::{self, Bucket, Catalogue, Snapshot};

/// For the schedule, and for changes of users and roles.
const LOOK_AT_ENGINE: Duration = Duration::from_secs(5);
/// With a few requests, for what someone else has deleted.
const CHECK_THE_STORE: Duration = Duration::from_secs(30);
/// All of it, for what has aged past the retention too.
const READ_THE_STORE: Duration = Duration::from_hours(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LATEST_RETRY: Duration = Duration::from_secs(15);
const TIME_TO_STOP: Duration = Duration::from_secs(8);

/// An engine's side of its snapshots.
#[async_trait]
pub trait Snapshots: Send + 'static {
    const NUMBERING: Numbering;

    async fn take(&mut self, shared: &Shared, bucket: &Bucket) -> anyhow::Result<Snapshot>;

    /// Counts the changes of users and roles, in an engine whose archived changes lack those.
    async fn auth_revision(&mut self, _shared: &Shared) -> Option<u64> {
        None
    }
}

/// Runs until `stop`. No failure of the store or of the engine ends it.
///
/// `follow` archives the changes. It ends on `stop`, once all that it has seen is in the store.
pub async fn archive<S: Snapshots>(
    setup: Setup,
    order: ArchiveOrder,
    listen: SocketAddr,
    stop: &CancellationToken,
    snapshots: S,
    follow: impl AsyncFnOnce(&Shared) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {listen}"))?;
    let shared = Arc::new(Shared {
        policy: order.backup.policy().map_err(anyhow::Error::msg)?,
        setup,
        order,
        progress: watch::Sender::new(Progress::new(S::NUMBERING)),
        hurry: Notify::new(),
        refresh: Notify::new(),
        lookups: Default::default(),
    });
    let patience = async {
        stop.cancelled().await;
        if shared.policy.continuous {
            sleep(TIME_TO_STOP).await;
        }
    };
    // Each is a task of its own, so that none can delay the changes.
    tokio::select! {
        ended = follow(&shared), if shared.policy.continuous => ended,
        () = patience => Ok(()),
        ended = tokio::spawn(server::serve(shared.clone(), listener)) => Ok(ended??),
        Err(panic) = tokio::spawn(keep_snapshots(shared.clone(), snapshots)) => Err(panic.into()),
        Err(panic) = tokio::spawn(keep_catalogue(shared.clone())) => Err(panic.into()),
    }
}

async fn keep_snapshots(shared: Arc<Shared>, mut snapshots: impl Snapshots) -> Infallible {
    let mut failures = 0;
    loop {
        let why = until_called_for(&shared, &mut snapshots).await;
        tracing::info!("taking a snapshot, since {why}");
        let began = Instant::now();
        if let Err(error) = take_snapshot(&shared, &mut snapshots).await {
            shared
                .progress
                .send_modify(|it| it.with_snapshots.note(&error));
            let pause = backoff(FIRST_RETRY, LATEST_RETRY, failures);
            failures += 1;
            // A snapshot that fails late must not keep a broker busy all the time.
            sleep(pause.max(began.elapsed().min(LATEST_RETRY * 20) / 2)).await;
        } else {
            failures = 0;
        }
    }
}

async fn take_snapshot(shared: &Shared, snapshots: &mut impl Snapshots) -> anyhow::Result<()> {
    let asked = shared.progress.borrow().asked;
    let bucket = shared.setup.bucket(&shared.order.backup.store)?;
    let snapshot = snapshots.take(shared, &bucket).await?;
    shared.progress.send_modify(|progress| {
        progress.answered = asked;
        progress.with_snapshots.end();
        if let Some(holdings) = &mut progress.holdings {
            holdings.status.last_snapshot_time = Some(snapshot.time);
            holdings
                .status
                .recoverable_from
                .get_or_insert(snapshot.time);
            holdings.keeps_versions = bucket.keeps_versions();
            holdings.key.clone_from(&snapshot.key);
            holdings.newest = Some(snapshot);
        }
    });
    shared.refresh.notify_one();
    Ok(())
}

async fn until_called_for(shared: &Shared, snapshots: &mut impl Snapshots) -> &'static str {
    let (mut progress, mut auth_revision) = (shared.progress.subscribe(), None);
    loop {
        let mut why = None;
        let called = progress.wait_for(|progress| {
            why = progress.call_for_snapshot(&shared.policy, auth_revision);
            why.is_some()
        });
        let _ = timeout(LOOK_AT_ENGINE, called).await;
        if let Some(why) = why {
            return why;
        }
        // One that failed is no longer needed, as when another agent has taken it.
        shared
            .progress
            .send_if_modified(|it| it.with_snapshots.end());
        auth_revision = snapshots.auth_revision(shared).await;
    }
}

/// What was last read from the store.
#[derive(Default)]
struct Memory {
    catalogue: Option<(Catalogue, Instant)>,
    turn: usize,
}

async fn keep_catalogue(shared: Arc<Shared>) -> Infallible {
    let mut memory = Memory::default();
    let mut failures = 0;
    loop {
        let looked = memory.look(&shared).await;
        shared.progress.send_modify(|progress| match &looked {
            Ok(()) => drop(progress.with_listing.end()),
            Err(error) => progress.with_listing.note(error),
        });
        failures = if looked.is_ok() { 0 } else { failures + 1 };
        let wait = if failures == 0 {
            CHECK_THE_STORE
        } else {
            backoff(FIRST_RETRY, LATEST_RETRY, failures - 1)
        };
        let _ = timeout(wait, shared.refresh.notified()).await;
    }
}

impl Memory {
    async fn look(&mut self, shared: &Shared) -> anyhow::Result<()> {
        let bucket = shared.setup.bucket(&shared.order.backup.store)?;
        let timeline = &shared.order.timeline;
        let (known, stored) = {
            let progress = shared.progress.borrow();
            (progress.newest().cloned(), progress.stored)
        };
        let is_read_anew = !self.check(&bucket, shared, stored).await?;
        let (catalogue, _) = match &mut self.catalogue {
            Some(catalogue) if !is_read_anew => catalogue,
            stale => stale.insert((
                Catalogue::read(&bucket, Some(&timeline.lineage)).await?,
                Instant::now(),
            )),
        };
        shared.progress.send_if_modified(|progress| {
            // A snapshot that has ended meanwhile may be missing from what was read.
            let is_current = progress.newest() == known.as_ref();
            if is_current {
                publish(progress, catalogue.clone(), &bucket, &timeline.id, stored);
            }
            is_current
        });
        if is_read_anew && prune(shared, &bucket, catalogue).await {
            self.catalogue = None;
            shared.refresh.notify_one();
        }
        Ok(())
    }

    /// Brings what it has up to date with a few requests. Says no if all must be read again.
    async fn check(
        &mut self,
        bucket: &Bucket,
        shared: &Shared,
        stored: i64,
    ) -> anyhow::Result<bool> {
        let Some((catalogue, read)) = &mut self.catalogue else {
            return Ok(false);
        };
        let id = &shared.order.timeline.id;
        let Some(history) = catalogue.timelines.iter_mut().find(|it| it.id == *id) else {
            return Ok(false);
        };
        self.turn += 1;
        let snapshots = history.snapshots.len();
        history.refresh(bucket, self.turn).await?;
        // What looks like a loss may only be an older hour that has been written to since.
        let since = shared.progress.borrow().unbroken_since;
        let is_news = since.is_some_and(|since| !history.has_all(since, stored));
        Ok(!is_news && history.snapshots.len() == snapshots && read.elapsed() < READ_THE_STORE)
    }
}

/// The follower had got as far as `stored` before `catalogue` was read.
fn publish(
    progress: &mut Progress,
    mut catalogue: Catalogue,
    bucket: &Bucket,
    timeline: &str,
    stored: i64,
) {
    let locked = catalogue.hide_locked(bucket.keyring());
    let present = catalogue.timeline(timeline);
    let (before, newest) = (
        progress.holdings.take(),
        present.and_then(|it| it.snapshots.last()),
    );
    let has_had_one = before
        .as_ref()
        .is_some_and(|it| it.has_lost_all || it.newest.is_some());
    progress.holdings = Some(Inventory {
        status: catalogue.status(),
        newest: newest.cloned(),
        window: present.and_then(|it| it.windows.last().copied()),
        last_verification: present.and_then(|it| it.verifications.last().cloned()),
        gap: present
            .and_then(|it| it.windows.last_chunk())
            .map(|[before, after]| (before.until, after.from)),
        has_lost_all: newest.is_none() && has_had_one,
        locked,
        key: bucket.keyring().key().map(str::to_owned),
        keeps_versions: before.is_some_and(|it| it.keeps_versions),
    });
    // Someone has deleted a segment.
    if present
        .zip(progress.unbroken_since)
        .is_some_and(|(it, since)| !it.has_all(since, stored))
    {
        progress.begin_at(stored, stored);
    }
}

/// Says whether a chain went. A store that forbids deleting still takes backups.
async fn prune(shared: &Shared, bucket: &Bucket, catalogue: &Catalogue) -> bool {
    let cutoff = Timestamp::now().checked_sub(shared.policy.retention);
    let pruned = store::prune(bucket, catalogue, cutoff.unwrap_or(Timestamp::MIN)).await;
    let has_pruned = matches!(pruned, Ok(true));
    shared.progress.send_modify(|progress| match pruned {
        Ok(_) => drop(progress.with_retention.end()),
        Err(error) => progress.with_retention.note(&error.into()),
    });
    has_pruned
}
