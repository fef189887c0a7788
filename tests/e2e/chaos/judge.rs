//! Whether all that the clients saw fits one order of revisions.
//!
//! The watchers give that order. Every answer must agree with it, and it must agree with the clock.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use tokio::time::Instant;

use super::messages::{Event, Pair};
use crate::lab::Result;

#[derive(Clone)]
pub struct History {
    pub calls: Vec<Call>,
    pub watched: [Vec<Event>; 2],
    /// The keys at the end.
    pub last: Vec<Pair>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub key: String,
    pub deed: Deed,
    pub began: Instant,
    /// When it came, and its revision. A write with none may or may not have been made.
    pub answer: Option<(Instant, i64)>,
}

#[derive(Clone, Debug)]
pub enum Deed {
    Read(Option<Pair>),
    /// No two have the same value.
    Write {
        value: String,
        expected: Option<i64>,
        is_declined: bool,
    },
}

impl History {
    pub fn tally(&self) -> String {
        let answered = self.calls.iter().filter(|it| it.answer.is_some()).count();
        format!(
            "{answered} calls answered, {} writes made",
            self.watched[0].len()
        )
    }
}

pub fn check(history: &History) -> Result {
    let [order, other] = &history.watched;
    ensure!(
        order == other,
        "the watchers disagree: {:?}",
        order.iter().zip(other).find(|(a, b)| a != b)
    );
    ensure!(
        order.is_sorted_by(|a, b| a.pair.mod_revision < b.pair.mod_revision),
        "a watcher went back"
    );
    ensure!(order.iter().all(|it| !it.is_delete), "a key was deleted");
    let versions = BTreeMap::from_iter(
        order
            .iter()
            .map(|it| ((&it.pair.key, it.pair.mod_revision), &it.pair)),
    );
    let as_of = |key, revision| {
        versions
            .range((key, 0)..=(key, revision))
            .next_back()
            .map(|it| *it.1)
    };
    let revision_of = |key, revision| as_of(key, revision).map_or(0, |it| it.mod_revision);

    let mut made = BTreeMap::from_iter(
        order
            .iter()
            .map(|it| (&it.pair.value, it.pair.mod_revision)),
    );
    ensure!(made.len() == order.len(), "a write was made twice");
    for call @ Call {
        key, deed, answer, ..
    } in &history.calls
    {
        let revision = answer.map(|(_, revision)| revision);
        let fits = match deed {
            Deed::Read(pair) => pair.as_ref() == revision.and_then(|it| as_of(key, it)),
            Deed::Write {
                value,
                expected,
                is_declined: true,
            } => !made.contains_key(value) && revision.map(|it| revision_of(key, it)) != *expected,
            Deed::Write {
                value, expected, ..
            } => {
                let at = made.remove(value);
                ensure!(
                    at.is_some() || revision.is_none(),
                    "an acknowledged write is lost: {call:?}"
                );
                let followed = |at: i64| expected.is_none_or(|it| it == revision_of(key, at - 1));
                revision.is_none_or(|it| at == Some(it)) && at.is_none_or(followed)
            }
        };
        ensure!(
            fits,
            "this does not fit the order that the watchers saw: {call:?}"
        );
    }
    ensure!(made.is_empty(), "nobody wrote {made:?}");
    let newest = BTreeMap::from_iter(order.iter().map(|it| (&it.pair.key, &it.pair)));
    ensure!(
        newest.into_values().eq(&history.last),
        "the engine ends with {:?}",
        history.last
    );
    check_the_clock(&history.calls)
}

/// No call sees less than one that had been answered before it began.
fn check_the_clock(calls: &[Call]) -> Result {
    let mut known = BTreeMap::from_iter(calls.iter().filter_map(|call| call.answer));
    let mut highest = 0;
    for revision in known.values_mut() {
        highest = highest.max(*revision);
        *revision = highest;
    }
    for call in calls {
        let before = known.range(..call.began).next_back().map_or(0, |it| *it.1);
        ensure!(
            call.answer.is_none_or(|it| it.1 >= before),
            "{call:?} is behind the revision {before}"
        );
    }
    Ok(())
}

/// Spoils a history that has passed, as a lost write and a stale read would.
pub fn check_that_it_can_fail(history: &History) -> Result {
    let mut lost = history.clone();
    lost.watched
        .iter_mut()
        .for_each(|events| drop(events.pop()));
    let mut stale = history.clone();
    let read = stale
        .calls
        .iter_mut()
        .find(|it| matches!(it.deed, Deed::Read(_)));
    read.context("nothing was read")?.began = Instant::now();
    for (spoilt, words) in [(lost, "is lost"), (stale, "is behind")] {
        let verdict = check(&spoilt)
            .err()
            .context("a spoilt history has passed")?;
        ensure!(verdict.to_string().contains(words), "{verdict}");
    }
    Ok(())
}
