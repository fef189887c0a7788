//! What an archiver knows of its own work, and what `BackedUp` follows from that.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::protocol::{Standing, Verifier};
use super::verifier::VerifierSchedule;
use crate::api::{BackupStatus, Digest, Numbering, Policy, Reason, Verdict};
use crate::backup::store::{Coverage, Packed, Snapshot, Verification, Window};
use crate::names::Revision;
use crate::plan::Archiving;
use crate::text::size;

/// A broker's restart or an election is over sooner, and is no news.
const LASTING: Duration = Duration::from_secs(10);
const OVERDUE: SignedDuration = SignedDuration::from_hours(1);
/// So many are all far older than [`LASTING`].
const MOST_UNSTORED: usize = 1000;

#[derive(Default)]
pub struct Progress {
    numbering: Numbering,
    /// From the last look at the store.
    pub holdings: Option<Inventory>,
    /// The changes above this revision are in the store with no gap, or on their way there.
    pub unbroken_since: Option<i64>,
    /// The store has every change that was made before this.
    pub archived_until: Option<Timestamp>,
    /// The last revision that is in the store, and the last that the engine was seen to have.
    pub stored: i64,
    present: i64,
    /// The revisions that the store lacks, each with when the engine was first seen to have it.
    unstored: VecDeque<(i64, Instant)>,
    /// The last `backup now`, and the last that a snapshot was taken for.
    pub asked: Option<Revision>,
    pub answered: Option<Revision>,
    verification: VerifierSchedule,
    pub with_engine: Trouble,
    pub with_changes: Trouble,
    pub with_snapshots: Trouble,
    pub with_listing: Trouble,
    pub with_retention: Trouble,
}

pub struct Inventory {
    pub status: BackupStatus,
    /// These three are the last of the present timeline.
    pub newest: Option<Snapshot>,
    pub window: Option<Window>,
    pub last_verification: Option<Verification>,
    /// The last time between two windows.
    pub gap: Option<(Timestamp, Timestamp)>,
    /// The timeline has had a snapshot, and none is left that can be used.
    pub has_lost_all: bool,
    /// Why some older backups cannot be opened.
    pub locked: Option<String>,
    /// The one that new backups are encrypted to.
    pub key: Option<String>,
    pub keeps_versions: bool,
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

    /// Says whether there was any.
    pub fn end(&mut self) -> bool {
        self.0.take().is_some()
    }

    fn older_than(&self, age: Duration) -> Option<&str> {
        let (since, _, cause) = self.0.as_ref()?;
        (since.elapsed() >= age).then_some(cause)
    }
}

impl Progress {
    pub fn new(numbering: Numbering) -> Self {
        Self {
            numbering,
            ..Self::default()
        }
    }
    /// The follower goes on from `stored`, and no change between `first` and that is missing.
    pub fn begin_at(&mut self, first: i64, stored: i64) {
        self.unbroken_since = self.unbroken_since.max(Some(first));
        self.advance_to(stored);
    }

    /// It is no news to those who wait for a change, and says so.
    pub fn note_revision(&mut self, revision: i64) -> bool {
        if revision > self.present.max(self.stored) && self.unstored.len() < MOST_UNSTORED {
            self.unstored.push_back((revision, Instant::now()));
        }
        self.present = self.present.max(revision);
        false
    }

    pub fn note_stored(&mut self, segment: &Packed) {
        if segment.coverage != Coverage::Late {
            self.archived_until = Some(segment.span.until);
        }
        self.advance_to(segment.span.last);
        self.with_changes.end();
    }

    fn advance_to(&mut self, stored: i64) {
        self.stored = self.stored.max(stored);
        self.unstored.retain(|(revision, _)| *revision > stored);
    }

    /// Says whether the store may now hold another verification.
    pub fn hear(&mut self, policy: &Policy, verifier: &Verifier) -> bool {
        self.ticket(policy).as_ref() == Some(&verifier.ticket) && self.verification.hear(verifier)
    }

    fn ticket(&self, policy: &Policy) -> Option<Digest> {
        self.newest().filter(|_| !self.has_gap())?;
        self.verification.ticket(policy, self.last_verification())
    }

    fn last_verification(&self) -> Option<&Verification> {
        self.holdings.as_ref()?.last_verification.as_ref()
    }

    pub fn newest(&self) -> Option<&Snapshot> {
        self.holdings.as_ref()?.newest.as_ref()
    }

    /// Why a snapshot is to be taken now, if one is.
    pub fn call_for_snapshot(
        &self,
        policy: &Policy,
        auth_revision: Option<u64>,
    ) -> Option<&'static str> {
        let holdings = self.holdings.as_ref()?;
        let Some(newest) = &holdings.newest else {
            // One from before the first archived change would be followed by a gap.
            let may_begin = !policy.continuous || self.unbroken_since.is_some();
            return may_begin.then_some("the store has none");
        };
        let calls = [
            (self.asked > self.answered, "a person has asked for one"),
            (newest.key != holdings.key, "the encryption key has changed"),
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
                self.failed_verification()
                    .is_some_and(|(verification, _)| verification.point.snapshot == newest.name),
                "the last one has failed its verification",
            ),
        ];
        calls
            .into_iter()
            .find_map(|(holds, why)| holds.then_some(why))
    }

    pub fn has_gap(&self) -> bool {
        self.newest().map(|newest| newest.revision) < self.unbroken_since
    }

    fn failed_verification(&self) -> Option<(&Verification, &String)> {
        let verification = self.last_verification()?;
        Some((verification, verification.failure.as_ref()?))
    }

    pub fn standing(&self, policy: &Policy) -> Standing {
        Standing {
            archiving: Archiving {
                verdict: self.verdict(policy),
                known: self.holdings.as_ref().map(|it| it.status.clone()),
                answered: self.answered,
            },
            verification: self.ticket(policy),
        }
    }

    fn verdict(&self, policy: &Policy) -> Verdict {
        let failing = |message: &str| Verdict::no(Reason::BackupFailing, message);
        let pending = |message: &str| Verdict::no(Reason::BackupPending, message);
        let patience = self.holdings.as_ref().map_or(Duration::ZERO, |_| LASTING);
        let troubles = [
            &self.with_snapshots,
            &self.with_changes,
            &self.with_engine,
            &self.with_listing,
        ];
        if let Some(cause) = troubles.iter().find_map(|it| it.older_than(patience)) {
            return failing(cause);
        }
        let Some((holdings, newest)) = self.holdings.as_ref().zip(self.newest()) else {
            return pending(match self.holdings.as_ref().map(|it| it.has_lost_all) {
                None => "the agent is reading the store",
                Some(true) => {
                    "the store no longer has a snapshot that can be used, so a new one is being taken"
                }
                Some(false) => "the first snapshot is being taken",
            });
        };
        if self.has_gap() {
            return pending(
                "some changes are missing from the store, so a new snapshot is being taken",
            );
        }
        if policy.continuous && self.archived_until.is_none() {
            return pending("the agent has yet to catch up with the engine");
        }
        if self
            .unstored
            .front()
            .is_some_and(|(_, since)| since.elapsed() > LASTING)
        {
            // The count is rounded, since each change of status costs every member a write.
            let behind = 10_i64.pow((self.present - self.stored).max(1).ilog10());
            let lack = match self.numbering {
                Numbering::Revision => format!("{behind} of its revisions"),
                Numbering::Lsn => format!("{} of its log", size(behind.unsigned_abs())),
            };
            return pending(&format!(
                "the store is more than {LASTING:?} behind the engine, and lacks at least {lack}"
            ));
        }
        let due = policy.snapshots.next_after(newest.time);
        if Timestamp::now().duration_since(due) > OVERDUE {
            return failing(&format!("the snapshot that was due at {due} is not done"));
        }
        if let Some((verification, why)) = self.failed_verification() {
            let message = format!("the verification at {:.0} failed: {why}", verification.time);
            return Verdict::no(Reason::TrialFailed, message);
        }
        let unverified = self.verification.verdict(policy, self.last_verification());
        unverified
            .unwrap_or_else(|| Verdict::yes(Reason::AsExpected, self.reassurance(policy, holdings)))
    }

    fn reassurance(&self, policy: &Policy, holdings: &Inventory) -> String {
        let mut message = "snapshots are on schedule".to_owned();
        if policy.continuous {
            message += ", and every change is archived";
        }
        if let Some((from, until)) = holdings.gap.filter(|_| policy.continuous) {
            message += &format!("; but nothing between {from:.0} and {until:.0} can be restored");
        }
        if let Some(why) = &holdings.locked {
            message += &format!("; but {why}");
        }
        if let Some(cause) = self.with_retention.older_than(Duration::ZERO) {
            message += &format!("; but old backups are not being deleted: {cause}");
        } else if holdings.keeps_versions {
            message += "; the bucket keeps versions, so retention only hides old backups, and a \
                        lifecycle rule must delete them";
        }
        message
    }
}
