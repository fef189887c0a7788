//! What an archiver knows of its own work, and what `BackedUp` follows from that.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use crate::api::{BackupStatus, Policy, Reason, Verdict};
use crate::archive::{Snapshot, Trial};
use crate::names::Revision;
use crate::plan::Archiving;

/// A broker's restart or an election is over sooner, and is no news.
const LASTING: Duration = Duration::from_secs(10);
const OVERDUE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub struct Progress {
    /// From the last look at the store.
    pub holdings: Option<Holdings>,
    /// The changes above this revision are in the store with no gap.
    pub unbroken_since: Option<i64>,
    /// The store has every change that was made before this.
    pub archived_until: Option<Timestamp>,
    /// The last `backup now`, and the last that a snapshot was taken for.
    pub asked: Option<Revision>,
    pub answered: Option<Revision>,
    pub with_changes: Trouble,
    pub with_snapshots: Trouble,
    pub with_retention: Trouble,
}

pub struct Holdings {
    pub status: BackupStatus,
    /// These two are of the present timeline.
    pub newest: Option<Snapshot>,
    pub last_trial: Option<Trial>,
}

/// Failures in a row: when they began, when the cause was noted, and the cause.
#[derive(Default)]
pub struct Trouble(Option<(Instant, Instant, String)>);

impl Trouble {
    /// A cause can be worded differently each time, and each change of status costs every member a write.
    const KEPT_FOR: Duration = Duration::from_secs(30);

    pub fn note(&mut self, error: &anyhow::Error) {
        let now = Instant::now();
        if (self.0.as_ref()).is_none_or(|(_, noted, _)| now - *noted >= Self::KEPT_FOR) {
            tracing::warn!("{error:#}");
            let since = self.0.as_ref().map_or(now, |(since, ..)| *since);
            self.0 = Some((since, now, format!("{error:#}")));
        }
    }

    pub fn end(&mut self) {
        self.0 = None;
    }

    fn older_than(&self, age: Duration) -> Option<&str> {
        let (since, _, cause) = self.0.as_ref()?;
        (since.elapsed() >= age).then_some(cause)
    }
}

impl Progress {
    pub fn newest(&self) -> Option<&Snapshot> {
        self.holdings.as_ref()?.newest.as_ref()
    }

    /// Why a snapshot is to be taken now, if one is.
    pub fn call_for_snapshot(
        &self,
        policy: &Policy,
        auth_revision: Option<u64>,
    ) -> Option<&'static str> {
        let Some(newest) = self.newest() else {
            // One from before the first archived change would be followed by a gap.
            let may_begin = !policy.continuous || self.unbroken_since.is_some();
            return may_begin.then_some("it is the first");
        };
        let calls = [
            (self.asked > self.answered, "a person has asked for one"),
            (self.has_gap(), "changes since the last one are missing"),
            (
                policy.snapshots.next_after(newest.time) <= Timestamp::now(),
                "it is due",
            ),
            (
                auth_revision
                    .zip(newest.auth_revision)
                    .is_some_and(|(now, then)| now > then),
                "users or roles have changed",
            ),
            (
                self.failed_trial()
                    .is_some_and(|(trial, _)| trial.point.snapshot == newest.name),
                "the last one has failed a trial",
            ),
        ];
        calls
            .into_iter()
            .find_map(|(holds, why)| holds.then_some(why))
    }

    fn has_gap(&self) -> bool {
        self.newest().map(|newest| newest.revision) < self.unbroken_since
    }

    fn failed_trial(&self) -> Option<(&Trial, &String)> {
        let trial = self.holdings.as_ref()?.last_trial.as_ref()?;
        Some((trial, trial.failure.as_ref()?))
    }

    pub fn report(&self, policy: &Policy) -> Archiving {
        Archiving {
            verdict: self.verdict(policy),
            known: self.holdings.as_ref().map(|it| it.status.clone()),
            answered: self.answered,
        }
    }

    fn verdict(&self, policy: &Policy) -> Verdict {
        let patience = if self.holdings.is_some() {
            LASTING
        } else {
            Duration::ZERO
        };
        let troubles = [&self.with_snapshots, &self.with_changes];
        if let Some(cause) = troubles.iter().find_map(|it| it.older_than(patience)) {
            return Verdict::no(Reason::BackupFailing, cause);
        }
        let pending = |message| Verdict::no(Reason::BackupPending, message);
        let Some(newest) = self.newest() else {
            return pending("the first snapshot is being taken");
        };
        if self.has_gap() {
            return pending(
                "some changes are missing from the store, so a new snapshot is being taken",
            );
        } else if policy.continuous && self.unbroken_since.is_none() {
            return pending("the agent has yet to reach a broker");
        }
        let due = policy.snapshots.next_after(newest.time);
        if Timestamp::now().duration_since(due) > OVERDUE {
            return Verdict::no(
                Reason::BackupFailing,
                format!("the snapshot that was due at {due} is not done"),
            );
        }
        if let Some((trial, why)) = self.failed_trial() {
            let message = format!("the trial restore at {:.0} failed: {why}", trial.time);
            return Verdict::no(Reason::TrialFailed, message);
        }
        let mut message = "snapshots are on schedule".to_owned();
        if policy.continuous {
            message += ", and every change is archived";
        }
        if let Some(cause) = self.with_retention.older_than(Duration::ZERO) {
            message += &format!("; but old backups are not being deleted: {cause}");
        }
        Verdict::yes(Reason::AsExpected, message)
    }
}
