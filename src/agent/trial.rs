//! Trial restores: brings the newest chain back in a scratch etcd, and compares it with the live engine.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use super::database;
use super::etcd::Etcd;
use super::programs::Programs;
use super::protocol::{Ask, Line};
use super::replay::{Chain, Replay, compact};
use super::scratch::Workspace;
use super::setup::Setup;
use crate::api::{ArchiveOrder, Policy};
use crate::archive::{History, Proof, Trial, unique_name};

/// The archiver takes a new snapshot meanwhile, and the alert has time to tell someone.
const AFTER_A_FAILURE: SignedDuration = SignedDuration::from_hours(1);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LATEST_RETRY: Duration = Duration::from_mins(5);

/// Each result goes into the store, and the archiver is told to look there.
pub async fn try_restores(
    setup: &Setup,
    order: &ArchiveOrder,
    archiver: &Line,
) -> anyhow::Result<Infallible> {
    let policy = order.backup.policy().map_err(anyhow::Error::msg)?;
    let mut pause = FIRST_RETRY;
    loop {
        match round(setup, order, &policy).await {
            Ok(()) => {
                pause = FIRST_RETRY;
                // If it is not there, it looks when it starts.
                let _ = archiver.ask::<()>(&Ask::Refresh).await;
            }
            Err(error) => {
                tracing::info!("no trial can be made now: {error:#}");
                sleep(pause).await;
                pause = LATEST_RETRY.min(pause * 3 / 2);
            }
        }
    }
}

/// Waits until a trial is due, and makes it. An error means that nothing was learnt of the backup.
async fn round(setup: &Setup, order: &ArchiveOrder, policy: &Policy) -> anyhow::Result<()> {
    let (timeline, store) = (&order.timeline, &order.backup.store);
    let read = async || History::read(&setup.bucket(store)?, &timeline.lineage, &timeline.id).await;
    let mut history = read().await?;
    while let Ok(wait) = Timestamp::now()
        .duration_until(due(policy, history.trials.last()))
        .try_into()
    {
        sleep(wait).await;
        history = read().await?;
    }
    let snapshot = history
        .snapshots
        .pop()
        .context("there is no snapshot yet")?;
    let proof = match snapshot.proof {
        Some(proof) if !policy.continuous => proof,
        _ => Etcd::current(setup, &timeline.id).await?.0.proof().await?,
    };
    let reaches = |history: &History| {
        let mut windows = history.windows.iter();
        windows
            .any(|it| it.first_revision <= snapshot.revision && proof.revision <= it.last_revision)
    };
    for _ in 0..10 {
        if !reaches(&history) {
            sleep(FIRST_RETRY).await;
            history = read().await?;
        }
    }
    ensure!(
        reaches(&history),
        "the store has not reached revision {}",
        proof.revision
    );

    let bucket = setup.bucket(store)?;
    let chain = Chain {
        bucket: &bucket,
        history: &history,
        snapshot: &snapshot,
        revision: proof.revision,
    };
    let failure = compare(setup, &chain, proof)
        .await
        .err()
        .map(|error| format!("{error:#}"));
    tracing::info!(failure, "tried to restore revision {}", proof.revision);
    let time = Timestamp::now();
    let (name, point) = (unique_name(time), snapshot.point(proof.revision));
    let trial = Trial {
        name,
        time,
        point,
        failure,
    };
    bucket
        .write(
            &history.folder().trial(&trial.name),
            serde_json::to_vec_pretty(&trial)?,
        )
        .await
}

fn due(policy: &Policy, last: Option<&Trial>) -> Timestamp {
    match (&policy.trials, last) {
        (None, _) => Timestamp::MAX,
        (Some(_), None) => Timestamp::MIN,
        (Some(schedule), Some(last)) => {
            let again =
                (last.failure.as_ref()).and_then(|_| last.time.checked_add(AFTER_A_FAILURE).ok());
            schedule
                .next_after(last.time)
                .min(again.unwrap_or(Timestamp::MAX))
        }
    }
}

async fn compare(setup: &Setup, chain: &Chain<'_>, live: Proof) -> anyhow::Result<()> {
    let (programs, workspace) = (
        Programs::find().await?,
        Workspace::new(setup.work.join("trial"))?,
    );
    let database = workspace.0.join("snapshot.db");
    chain.download(&database).await?;
    let replay = Replay {
        programs: &programs,
        workspace: &workspace,
        database: &database,
        from: database::read(&database)?.revision,
        chain: Some(chain),
        compact_up_to: live.compacted,
    };
    // The hash covers the history since the last compaction, so both must have had the same one.
    let restored = replay.run(async |etcd| {
        if live.compacted > 0 {
            compact(etcd, live.compacted).await?;
        }
        etcd.proof().await
    });
    let restored = restored.await?;
    ensure!(
        (restored.revision, restored.hash) == (live.revision, live.hash),
        "the restored data has the hash {} at revision {}, and the engine had {} at {}",
        restored.hash,
        restored.revision,
        live.hash,
        live.revision,
    );
    Ok(())
}
