//! Deletes what no restore within the retention can need.
//!
//! A *chain* is a snapshot with the changes up to the next one. Say that snapshots are taken daily
//! and kept for seven days. The moment seven days ago lies in the chain of a snapshot that is a
//! little older than that, so a chain goes only when its end is past the retention, not its start.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

use super::Bucket;
use super::catalogue::{Catalogue, History, segments_in};
use super::layout::{Snapshot, Span, time_in};

/// Another agent may be uploading a younger one.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(24);

/// `catalogue` is of one lineage, and `cutoff` the earliest moment that must stay restorable.
///
/// The newest chain stays, and so does the last that a trial has proved. Says whether any went.
pub async fn prune(
    bucket: &Bucket,
    catalogue: &Catalogue,
    cutoff: Timestamp,
) -> anyhow::Result<bool> {
    let newest = catalogue
        .timelines
        .iter()
        .rev()
        .find_map(|it| it.snapshots.last());
    let proved = catalogue.last_passed();
    let is_held = |snapshot: &Snapshot| {
        Some(snapshot) == newest || proved.is_some_and(|it| it.point.snapshot == snapshot.name)
    };
    let mut has_pruned = false;
    for history in &catalogue.timelines {
        let folder = history.folder();
        let (mut needed, mut small, mut large) = (Vec::new(), Vec::new(), Vec::new());
        for (snapshot, revisions, end) in chains(history) {
            if end >= cutoff || is_held(snapshot) {
                needed.push(revisions);
            } else {
                small.push(folder.manifest(&snapshot.name));
                large.push(folder.database(&snapshot.name));
            }
        }
        has_pruned |= !small.is_empty();
        let trials = history
            .trials
            .iter()
            .filter(|it| it.time < cutoff && Some(*it) != proved);
        // The last one says when the next is due, and whether backups are in doubt.
        let trials = trials.filter(|it| Some(*it) != history.trials.last() || needed.is_empty());
        small.extend(trials.map(|trial| folder.trial(&trial.name)));
        let is_abandoned = |name: &&String| {
            time_in(name).is_some_and(|time| cutoff.duration_since(time) > ABANDONED_AFTER)
        };
        large.extend(
            history
                .unfinished
                .iter()
                .filter(is_abandoned)
                .map(|it| folder.database(it)),
        );

        // Manifests go first, so that nothing is ever offered which is half deleted.
        bucket.delete(small).await?;
        bucket.delete(large).await?;
        prune_changes(bucket, history, &needed, cutoff).await?;
    }
    Ok(has_pruned)
}

/// Each snapshot, with the revisions of its chain and the time at which that ends.
fn chains(history: &History) -> impl Iterator<Item = (&Snapshot, RangeInclusive<i64>, Timestamp)> {
    let last_seen = history
        .windows
        .last()
        .map_or(Timestamp::MAX, |window| window.until);
    history
        .snapshots
        .iter()
        .enumerate()
        .map(move |(index, snapshot)| {
            let next = history.snapshots.get(index + 1);
            let (last, end) = next.map_or((i64::MAX, last_seen), |next| (next.revision, next.time));
            (snapshot, snapshot.base_revision..=last, end)
        })
}

async fn prune_changes(
    bucket: &Bucket,
    history: &History,
    needed: &[RangeInclusive<i64>],
    cutoff: Timestamp,
) -> anyhow::Result<()> {
    let is_spare = |span: &Span| {
        let is_in =
            |chain: &RangeInclusive<i64>| span.last > *chain.start() && span.after < *chain.end();
        span.until < cutoff && (span.after == span.last || !needed.iter().any(is_in))
    };
    for (hour, runs) in &history.hours {
        if runs.iter().any(|run| run.from < cutoff) {
            let segments = segments_in(bucket, &history.folder(), hour)
                .await?
                .into_iter();
            let spare = segments.filter(|(_, span)| is_spare(span));
            bucket.delete(spare.map(|(name, _)| name).collect()).await?;
        }
    }
    Ok(())
}
