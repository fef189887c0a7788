//! The times at which an engine's revision is known.
//!
//! etcd does not say when a change was made, so a change has the time at which an agent saw it. Say
//! that the agent is down from 10:00 to 10:05, and then reads 983 changes from etcd's history. They
//! all bear 10:05, and nothing tells which of them had been made by 10:03.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::layout::{Coverage, Snapshot, Stored};

/// 0.1.0 cut a segment this often, so one that begins within it of the last had no outage before it.
const UNSAID_PAUSE: SignedDuration = SignedDuration::from_secs(2);

/// The revision is known at each moment from one to another, and is `first` and `last` at those two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watched {
    pub from: Timestamp,
    first: i64,
    pub until: Timestamp,
    last: i64,
    /// How long before `from` an earlier one may end, and the two still count as one.
    slack: SignedDuration,
}

/// The engine went from one revision to another between two moments, and nobody saw when.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unwatched {
    pub from: Timestamp,
    pub until: Timestamp,
    pub first_revision: i64,
    pub last_revision: i64,
}

impl Watched {
    pub fn of_segment(Stored { span, coverage, .. }: &Stored) -> Option<Self> {
        let (from, first, slack) = match *coverage {
            Coverage::Since(since) => (since, span.after, SignedDuration::ZERO),
            Coverage::Unsaid => (span.from, span.last.min(span.after + 1), UNSAID_PAUSE),
            Coverage::Late => return None,
        };
        Some(Self {
            from,
            first,
            until: span.until,
            last: span.last,
            slack,
        })
    }

    pub fn of_snapshot(snapshot: &Snapshot) -> Self {
        Self {
            from: snapshot.time,
            first: snapshot.revision,
            until: snapshot.time,
            last: snapshot.revision,
            slack: SignedDuration::ZERO,
        }
    }

    /// Joins those that touch, and those between which the engine did not change.
    pub fn join(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut all = Vec::from_iter(all);
        all.sort();
        all.dedup_by(|next, run| {
            let touches =
                next.from.duration_since(run.until) <= next.slack || next.first == run.last;
            if touches {
                (run.until, run.last) = (run.until, run.last).max((next.until, next.last));
            }
            touches
        });
        all.shrink_to_fit();
        all
    }

    /// What lies between these, which are joined.
    pub fn gaps(joined: &[Self]) -> impl Iterator<Item = Unwatched> {
        joined.array_windows().map(|[before, after]| Unwatched {
            from: before.until,
            until: after.from,
            first_revision: before.last,
            last_revision: after.first,
        })
    }
}

impl Unwatched {
    pub fn has(&self, time: Timestamp) -> bool {
        self.from < time && time < self.until
    }
}
