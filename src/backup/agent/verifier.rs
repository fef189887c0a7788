//! When an archiver wants its backups verified, and what it makes of a verifier that does not finish.
//!
//! A verifier needs a disk, and a pod that has one stands in the way of a node's drain. So it is a
//! pod of its own, which the operator keeps only while the archiver gives out a ticket for it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::protocol::{Verifier, VerifierState};
use crate::api::{Digest, Policy, Reason, Verdict};
use crate::backup::store::Verification;

/// The archiver takes a new snapshot meanwhile, and the alert has time to tell someone.
const AFTER_A_FAILED_VERIFICATION: SignedDuration = SignedDuration::from_hours(1);
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(15);
/// A node may have to be added for it.
const TIME_TO_START: Duration = Duration::from_mins(3);
/// One eviction is an accident.
const FAILURES_THAT_COUNT: u32 = 2;
const INTERRUPTIONS_THAT_COUNT: u32 = 5;

#[derive(Default)]
pub struct VerifierSchedule {
    /// Counts the verifiers that have ended, and those in a row that have recorded no verification.
    ended: u64,
    setbacks: u32,
    verdict: Option<Verdict>,
    not_before: Option<Instant>,
    waiting_since: Option<Instant>,
}

impl VerifierSchedule {
    /// Names the verifier that should run now, if one should.
    pub fn ticket(&self, policy: &Policy, last: Option<&Verification>) -> Option<Digest> {
        let is_rested = self.not_before.is_none_or(|time| time <= Instant::now());
        (is_rested && due(policy, last) <= Timestamp::now())
            .then(|| Digest::of(&(last, self.ended)))
    }

    /// Takes in how the pod with the present ticket is doing, and says whether it has ended.
    pub fn hear(&mut self, Verifier { state, .. }: &Verifier) -> bool {
        let (reason, that_count, why) = match state {
            VerifierState::Running => {
                self.waiting_since = None;
                return false;
            }
            VerifierState::Waiting(_)
                if self
                    .waiting_since
                    .get_or_insert_with(Instant::now)
                    .elapsed()
                    < TIME_TO_START =>
            {
                return false;
            }
            VerifierState::Done => {
                (self.setbacks, self.verdict) = (0, None);
                return self.end();
            }
            VerifierState::Waiting(why) => (Reason::TrialFailed, 1, why),
            VerifierState::Failed(why) => (Reason::TrialFailed, FAILURES_THAT_COUNT, why),
            VerifierState::Interrupted(why) => {
                (Reason::BackupPending, INTERRUPTIONS_THAT_COUNT, why)
            }
        };
        self.setbacks += 1;
        if self.setbacks >= that_count {
            self.verdict = Some(Verdict::no(
                reason,
                format!("no verification gets to its end: {why}"),
            ));
        }
        self.end()
    }

    fn end(&mut self) -> bool {
        let pause = FIRST_PAUSE.saturating_mul(1 << self.setbacks.saturating_sub(1).min(16));
        self.not_before = Some(Instant::now() + pause.min(LONGEST_PAUSE));
        self.waiting_since = None;
        self.ended += 1;
        true
    }

    /// Another member's verifier may have done it meanwhile.
    pub fn verdict(&self, policy: &Policy, last: Option<&Verification>) -> Option<Verdict> {
        self.verdict
            .clone()
            .filter(|_| due(policy, last) <= Timestamp::now())
    }
}

fn due(policy: &Policy, last: Option<&Verification>) -> Timestamp {
    match (&policy.verifications, last) {
        (None, _) => Timestamp::MAX,
        (Some(_), None) => Timestamp::MIN,
        (Some(schedule), Some(last)) => {
            let again = (last.failure.as_ref())
                .and_then(|_| last.time.checked_add(AFTER_A_FAILED_VERIFICATION).ok());
            schedule
                .next_after(last.time)
                .min(again.unwrap_or(Timestamp::MAX))
        }
    }
}
