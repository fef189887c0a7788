//! From what a person asks for to one point of one timeline.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;

use super::bucket::Bucket;
use super::catalogue::Catalogue;
use super::history::{History, Window};
use super::layout::{Coverage, Snapshot, Span, Stored};
use super::segment::{Changes, Segment};
use super::watched::Unwatched;
use crate::api::{Goal, Numbering, Point};
use crate::text::list;

/// `catalogue` is of one lineage.
///
/// The newest timeline that has the goal wins. An older one can have the same moment too, if its
/// brokers were cut off during a recovery and went on.
pub async fn find(bucket: &Bucket, catalogue: &Catalogue, goal: &Goal) -> anyhow::Result<Point> {
    if let Some(((asked, _), theirs)) = goal.number().zip(catalogue.numbering())
        && asked != theirs
    {
        bail!(
            "the backups in {} go by {}, and not by {}",
            catalogue.url,
            theirs.noun(),
            asked.noun()
        );
    }
    let found = catalogue.timelines.iter().rev().find_map(|history| {
        Some((
            history,
            history.windows.iter().rfind(|window| has(window, goal))?,
        ))
    });
    let Some((history, window)) = found else {
        bail!(why_not(catalogue, goal));
    };
    let (revision, latest) = match *goal {
        Goal::Latest => (window.last_revision, Timestamp::MAX),
        Goal::Revision(revision) | Goal::Lsn(revision) => (revision, Timestamp::MAX),
        Goal::Time(time) => (revision_at(bucket, history, window, time).await?, time),
    };
    // Users and roles change without a revision, so a later snapshot of the same one may differ.
    let leads_there = |it: &&Snapshot| it.revision <= revision && it.time <= latest;
    let snapshot = history.snapshots.iter().rfind(leads_there);
    let snapshot = snapshot.context("a window has no snapshot")?;
    check_keys(bucket, history, snapshot, revision).await?;
    Ok(snapshot.point(revision))
}

/// Another member may have taken the backups with a key that this one was never given.
async fn check_keys(
    bucket: &Bucket,
    history: &History,
    snapshot: &Snapshot,
    revision: i64,
) -> anyhow::Result<()> {
    let keyring = bucket.keyring();
    if history.keys().into_keys().all(|key| keyring.has(key)) {
        return Ok(());
    }
    let changes = Changes::find(bucket, history, (snapshot.revision, revision), &[]).await?;
    let mut needed = snapshot.key.iter().chain(changes.keys());
    match needed.find(|key| !keyring.has(key)) {
        Some(key) => bail!(
            "{} needs {}",
            snapshot.point(revision),
            keyring.lacks(Some(key))
        ),
        None => Ok(()),
    }
}

fn has(window: &Window, goal: &Goal) -> bool {
    match goal {
        Goal::Latest => true,
        Goal::Revision(revision) | Goal::Lsn(revision) => {
            (window.first_revision..=window.last_revision).contains(revision)
        }
        Goal::Time(time) => (window.from..=window.until).contains(time),
    }
}

/// The newest revision that had been seen by then. A change is seen only after it was made, so
/// none from after `time` is ever included.
async fn revision_at(
    bucket: &Bucket,
    history: &History,
    window: &Window,
    time: Timestamp,
) -> anyhow::Result<i64> {
    if let Some(gap) = history.unwatched.iter().find(|gap| gap.has(time)) {
        return Err(unvouched(time, gap, history.numbering()));
    }
    let snapshots = history.snapshots.iter().filter(|it| it.time <= time);
    let runs = history.hours.values().flat_map(|hour| &hour.runs);
    let ended = runs.filter(|run| run.until <= time).map(|run| run.last);
    let known = ended.chain(snapshots.map(|it| it.revision));
    let mut newest = known.fold(window.first_revision, i64::max);

    let floor = newest;
    let may_tell_more = |span: &Span| span.from <= time && span.last > floor;
    for stored in history.segments(bucket, may_tell_more).await? {
        if stored.span.until <= time {
            newest = newest.max(stored.span.last);
        } else {
            newest = newest.max(stored.newest_at(bucket, time).await?);
        }
    }
    let newest = newest.min(window.last_revision);
    let has_next = |span: &Span| span.after <= newest && newest < span.last;
    let holders = history.segments(bucket, has_next).await?;
    let is_unsaid = holders.iter().all(|it| it.coverage == Coverage::Unsaid);
    if let Some(holder) = holders.first().filter(|_| is_unsaid)
        && let Some(gap) = backlog_after(bucket, holder, newest, time).await?
    {
        return Err(unvouched(time, &gap, history.numbering()));
    }
    Ok(newest)
}

/// The changes above `revision`, if they look like a backlog that an agent read late.
///
/// A segment of 0.1.0 does not say whether its agent kept up. But etcd sends a watcher that keeps
/// up each revision as it is made, and one that is behind many at once.
async fn backlog_after(
    bucket: &Bucket,
    holder: &Stored,
    revision: i64,
    time: Timestamp,
) -> anyhow::Result<Option<Unwatched>> {
    /// A busy engine also has several changes in one millisecond, but not after such a pause.
    const PAUSE_IN_MS: i64 = 50;
    let changes = Segment::read(bucket, holder).await?.changes;
    let (before, after) = changes.split_at(changes.partition_point(|it| it.revision <= revision));
    let batch = after.chunk_by(|a, b| a.seen == b.seen).next();
    let Some([_, .., last]) = batch else {
        return Ok(None);
    };
    let is_after_a_pause = before
        .last()
        .is_none_or(|it| last.seen - it.seen > PAUSE_IN_MS);
    Ok(is_after_a_pause.then_some(Unwatched {
        from: time,
        until: Timestamp::from_millisecond(last.seen)?,
        first_revision: revision,
        last_revision: last.revision,
    }))
}

fn unvouched(time: Timestamp, gap: &Unwatched, numbering: Numbering) -> anyhow::Error {
    anyhow!(
        "no agent was watching at {time}, so it is not known which changes had been made by then. \
         The engine had {} at {}, and {} at {}; ask for one of those {}s, or one between",
        numbering.one(gap.first_revision),
        gap.from,
        numbering.bare(gap.last_revision),
        gap.until,
        numbering.noun()
    )
}

fn why_not(catalogue: &Catalogue, goal: &Goal) -> String {
    let describe = |window: &Window| {
        let Window {
            first_revision,
            last_revision,
            from,
            until,
        } = window;
        let range = catalogue
            .numbering()
            .unwrap_or_default()
            .range(*first_revision, *last_revision);
        format!("{range} ({from} to {until:.0})")
    };
    let is_earlier = |window: &&Window| match goal {
        Goal::Latest => true,
        Goal::Revision(revision) | Goal::Lsn(revision) => window.last_revision < *revision,
        Goal::Time(time) => window.until < *time,
    };
    let before = catalogue
        .windows()
        .filter(is_earlier)
        .max_by_key(|it| it.until);
    let after = catalogue
        .windows()
        .filter(|it| !is_earlier(it))
        .min_by_key(|it| it.from);
    let url = &catalogue.url;
    let mut message = match (before.map(describe), after.map(describe)) {
        (None, None) => format!("{url} holds no backup that can be restored"),
        (None, Some(after)) => {
            format!("{goal} is older than all that {url} holds, which starts with {after}")
        }
        (Some(before), None) => {
            format!("{goal} is newer than all that {url} holds, which ends with {before}")
        }
        (Some(before), Some(after)) => {
            format!(
                "{goal} is in a gap of {url}, which has {before}, and then nothing until {after}"
            )
        }
    };
    if let Some(damage) = catalogue.timelines.iter().flat_map(|it| &it.damage).last() {
        message += &format!("; also, {damage}");
    }
    message
}

/// Whose backups a new StretchCluster called `name` means, among all that are under one URL.
///
/// Say that data/orders and a copy of it, staging/orders, both archive there. After a disaster,
/// data/orders must come back from its own backups, though the copy's may be newer. If it has been
/// founded from them once before, it has two lineages, and the later one carries the earlier on.
/// In any other case we do not guess.
pub fn choose_lineage(
    catalogue: &Catalogue,
    name: &str,
    goal: &Goal,
) -> anyhow::Result<Option<String>> {
    let mut lineages = BTreeMap::<&str, Lineage<'_>>::new();
    for history in &catalogue.timelines {
        for (snapshot, window) in history
            .snapshots
            .first()
            .into_iter()
            .zip(history.windows.last())
        {
            let lineage = lineages.entry(&history.lineage).or_insert(Lineage {
                first: snapshot,
                until: window.until,
                has_goal: false,
            });
            lineage.until = lineage.until.max(window.until);
            lineage.has_goal |= history.windows.iter().any(|window| has(window, goal));
        }
    }
    let preferences: [&dyn Fn(&Lineage<'_>) -> bool; 2] =
        [&|it| it.first.stretch_cluster == name, &|it| it.has_goal];
    for is_preferred in preferences {
        if lineages.values().any(is_preferred) {
            lineages.retain(|_, lineage| is_preferred(lineage));
        }
    }
    let all = lineages.clone();
    lineages.retain(|id, earlier| !all.values().any(|later| later.carries_on(id, earlier)));

    if lineages.len() > 1 {
        let describe = |(id, it): (&&str, &Lineage<'_>)| {
            format!("{id} ({}, until {:.0})", it.first.stretch_cluster, it.until)
        };
        bail!(
            "{} holds the backups of several engines; set spec.source.backup.lineage to one of {}",
            catalogue.url,
            list(lineages.iter().map(describe))
        );
    }
    Ok(lineages.into_keys().next().map(str::to_owned))
}

#[derive(Clone)]
struct Lineage<'a> {
    first: &'a Snapshot,
    until: Timestamp,
    has_goal: bool,
}

impl Lineage<'_> {
    fn carries_on(&self, id: &str, earlier: &Self) -> bool {
        let parent = self.first.timeline.parent.as_ref();
        parent.is_some_and(|parent| parent.lineage == id && self.first.timeline.lineage != id)
            && self.first.stretch_cluster == earlier.first.stretch_cluster
            && self.first.time >= earlier.until
    }
}
