//! Deletes what no restore within the retention can need.
//!
//! A *chain* is a snapshot with the changes up to the next one. Say that snapshots are taken daily
//! and kept for seven days. The moment seven days ago lies in the chain of a snapshot that is a
//! little older than that, so a chain goes only when its end is past the retention, not its start.

use std::ops::RangeInclusive;

use jiff::Timestamp;

use super::bucket::Bucket;
use super::catalogue::Catalogue;
use super::error::StoreError;
use super::history::{History, segments_in};
use super::layout::{Snapshot, Span, time_in};
use super::upload::Upload;

/// `catalogue` is of one lineage, and `cutoff` the earliest moment that must stay restorable.
///
/// The newest chain stays, and so does the last that a verification has proved. Says whether any went.
pub async fn prune(
    bucket: &Bucket,
    catalogue: &Catalogue,
    cutoff: Timestamp,
) -> Result<bool, StoreError> {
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
                large.push(snapshot.database());
            }
        }
        has_pruned |= !small.is_empty();
        let verifications = history
            .verifications
            .iter()
            .filter(|it| it.time < cutoff && Some(*it) != proved);
        // The last one says when the next is due, and whether backups are in doubt.
        let verifications = verifications
            .filter(|it| Some(*it) != history.verifications.last() || needed.is_empty());
        small.extend(verifications.map(|verification| folder.verification(&verification.name)));
        // Until then, a person may yet put a missing part back, or get something out of the rest.
        let before = newest.and_then(|it| time_in(&it.name)).min(Some(cutoff));
        let is_past = |file: &&String| time_in(file).is_some_and(|time| Some(time) < before);
        let leftovers = history.leftovers.iter().filter(is_past);
        large.extend(leftovers.map(|file| format!("{}/{file}", folder.snapshots())));

        if needed.is_empty() && !history.snapshots.is_empty() {
            let histories = folder.log_histories();
            let files = bucket.files(&histories).await?;
            large.extend(files.iter().map(|it| format!("{histories}/{}", it.file)));
        }

        // Manifests go first, so that nothing is ever offered which is half deleted.
        bucket.delete(small).await?;
        bucket.delete(large).await?;
        prune_changes(bucket, history, &needed, cutoff).await?;
    }
    for (history, newest) in catalogue
        .timelines
        .iter()
        .filter_map(|it| Some((it, newest?)))
    {
        abort_uploads(bucket, history, newest).await?;
    }
    Ok(has_pruned)
}

/// An upload that began before the newest snapshot did is of no use, even if it is still going on.
async fn abort_uploads(
    bucket: &Bucket,
    history: &History,
    newest: &Snapshot,
) -> Result<(), StoreError> {
    let folder = history.folder().uploads();
    for note in bucket.files(&folder).await? {
        if time_in(&note.file) < time_in(&newest.name) {
            Upload::abort_by_note(bucket, format!("{folder}/{}", note.file)).await?;
        }
    }
    Ok(())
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
) -> Result<(), StoreError> {
    let is_spare = |span: &Span| {
        let is_in =
            |chain: &RangeInclusive<i64>| span.last > *chain.start() && span.after < *chain.end();
        span.until < cutoff && (span.after == span.last || !needed.iter().any(is_in))
    };
    for (name, hour) in &history.hours {
        if hour.runs.iter().any(|run| run.from < cutoff) {
            let segments = segments_in(bucket, &history.folder(), name).await?;
            let spare = segments.into_iter().filter(|it| is_spare(&it.span));
            bucket.delete(spare.map(|it| it.name).collect()).await?;
        }
    }
    Ok(())
}
