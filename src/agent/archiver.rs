//! Keeps a store up to date: snapshots when they are called for, changes between them, and retention.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::desk::{self, Desk};
use super::etcd::Etcd;
use super::follower::Follower;
use super::progress::Holdings;
use super::setup::Setup;
use super::snapshot;
use crate::api::ArchiveOrder;
use crate::archive::{self, Bucket, Catalogue};

/// For the schedule, and for changes of users and roles.
const LOOK_AT_ENGINE: Duration = Duration::from_secs(5);
/// For what has aged past the retention, and for what someone else has deleted.
const LOOK_AT_STORE: Duration = Duration::from_hours(1);
const LATEST_RETRY: Duration = Duration::from_secs(15);
const TIME_TO_STOP: Duration = Duration::from_secs(5);

/// Runs until `stop`. No failure of the store or of the engine ends it.
pub async fn archive(
    setup: Setup,
    order: ArchiveOrder,
    listen: SocketAddr,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let listener = TcpListener::bind(listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {listen}"))?;
    let desk = Arc::new(Desk {
        policy: order.backup.policy().map_err(anyhow::Error::msg)?,
        setup,
        order,
        progress: watch::Sender::default(),
        hurry: Notify::new(),
        refresh: Notify::new(),
        lookups: Default::default(),
    });
    // A snapshot keeps its task busy, and must not delay the changes.
    let snapshots = tokio::spawn(keep_snapshots(desk.clone()));
    let follower = Follower {
        setup: &desk.setup,
        order: &desk.order,
        progress: &desk.progress,
        hurry: &desk.hurry,
        stop: &stop,
    };
    let patience = async {
        stop.cancelled().await;
        if desk.policy.continuous {
            sleep(TIME_TO_STOP).await;
        }
    };
    tokio::select! {
        () = follower.run(), if desk.policy.continuous => Ok(()),
        () = patience => Ok(()),
        ended = desk::serve(desk.clone(), listener) => Ok(ended?),
        Err(panic) = snapshots => Err(panic.into()),
    }
}

async fn keep_snapshots(desk: Arc<Desk>) -> Infallible {
    let mut pause = Duration::ZERO;
    loop {
        let began = Instant::now();
        match round(&desk).await {
            Ok(()) => pause = Duration::ZERO,
            Err(error) => {
                desk.progress
                    .send_modify(|it| it.with_snapshots.note(&error));
                pause = (pause * 2).clamp(Duration::from_secs(1), LATEST_RETRY);
                // A snapshot that fails late must not keep a broker busy all the time.
                sleep(pause.max(began.elapsed().min(LATEST_RETRY * 20) / 2)).await;
            }
        }
    }
}

/// Looks at the store, and ends when a snapshot has been taken or it is time to look again.
async fn round(desk: &Desk) -> anyhow::Result<()> {
    let bucket = desk.setup.bucket(&desk.order.backup.store)?;
    let catalogue = look(desk, &bucket).await?;
    if desk
        .progress
        .borrow()
        .call_for_snapshot(&desk.policy, None)
        .is_none()
    {
        desk.progress.send_modify(|it| it.with_snapshots.end());
        if prune(desk, &bucket, &catalogue).await {
            return Ok(());
        }
    }
    drop(catalogue);
    let why = tokio::select! {
        why = until_called_for(desk) => why,
        _ = timeout(LOOK_AT_STORE, desk.refresh.notified()) => return Ok(()),
    };
    tracing::info!("taking a snapshot, since {why}");
    let asked = desk.progress.borrow().asked;
    let snapshot = snapshot::take(&desk.setup, &bucket, &desk.order).await?;
    desk.progress.send_modify(|progress| {
        progress.answered = asked;
        progress.with_snapshots.end();
        if let Some(holdings) = &mut progress.holdings {
            holdings.status.last_snapshot_time = Some(snapshot.time);
            holdings
                .status
                .recoverable_from
                .get_or_insert(snapshot.time);
            holdings.newest = Some(snapshot);
        }
    });
    Ok(())
}

async fn look(desk: &Desk, bucket: &Bucket) -> anyhow::Result<Catalogue> {
    let timeline = &desk.order.timeline;
    let catalogue = Catalogue::read(bucket, Some(&timeline.lineage)).await?;
    let present = catalogue.timeline(&timeline.id);
    let holdings = Holdings {
        status: catalogue.status(),
        newest: present.and_then(|it| it.snapshots.last().cloned()),
        last_trial: present.and_then(|it| it.trials.last().cloned()),
    };
    // Someone may have deleted a segment.
    let last_run = present.and_then(|it| it.runs().pop()).map(|run| run.after);
    desk.progress.send_modify(|progress| {
        progress.holdings = Some(holdings);
        progress.unbroken_since =
            (progress.unbroken_since).map(|since| last_run.into_iter().fold(since, i64::max));
    });
    Ok(catalogue)
}

/// Says whether a chain went. A store that forbids deleting still takes backups.
async fn prune(desk: &Desk, bucket: &Bucket, catalogue: &Catalogue) -> bool {
    let cutoff = Timestamp::now().checked_sub(desk.policy.retention);
    let pruned = archive::prune(bucket, catalogue, cutoff.unwrap_or(Timestamp::MIN)).await;
    desk.progress.send_modify(|progress| match &pruned {
        Ok(_) => progress.with_retention.end(),
        Err(error) => progress.with_retention.note(error),
    });
    pruned.unwrap_or(false)
}

async fn until_called_for(desk: &Desk) -> &'static str {
    let (mut progress, mut etcd, mut auth_revision) = (desk.progress.subscribe(), None, None);
    loop {
        let mut why = None;
        let called = progress.wait_for(|progress| {
            why = progress.call_for_snapshot(&desk.policy, auth_revision);
            why.is_some()
        });
        let _ = timeout(LOOK_AT_ENGINE, called).await;
        if let Some(why) = why {
            return why;
        }
        if auth_revision.is_none() {
            etcd = Etcd::current(&desk.setup, &desk.order.timeline.id)
                .await
                .ok();
        }
        if let Some((etcd, _)) = &etcd {
            auth_revision = etcd.auth_revision().await;
        }
    }
}
