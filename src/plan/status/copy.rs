//! The status of one copy: the record's summary, as it applies to that copy's own spec.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::api::{ConditionType, Digest, Reason, Status, Verdict};
use crate::names::MemberName;
use crate::plan::record::{Origin, Record};

/// A StretchCluster object in one member.
pub struct LocalCopy<'a> {
    pub member: &'a MemberName,
    pub digest: Digest,
    pub is_mirror: bool,
    pub generation: i64,
    /// Its conditions as they are, whose times are kept while their status is.
    pub conditions: &'a [Condition],
}

impl LocalCopy<'_> {
    /// `None` until the record speaks of this generation: an older verdict must not pass for it.
    pub fn status(&self, record: &Record, now: Timestamp) -> Option<Status> {
        let is_in_force = record.spec_digest().as_ref() == Some(&self.digest);
        let noted = record
            .copies
            .get(self.member)
            .filter(|copy| copy.digest == self.digest);
        // The record takes no note of a member that is ahead of it, and its status must say why.
        let recovery = record.fleet().and_then(|it| it.group_recovery.as_ref());
        let is_unheard = recovery.is_some_and(|it| it.unheard.contains(self.member))
            && !record.summary.holds(ConditionType::Ready);
        if noted.is_none() && !(self.is_mirror && is_in_force) && !is_unheard {
            return None;
        }

        let mut verdicts = record.summary.verdicts.clone();
        let is_deleted =
            noted.is_some_and(|copy| matches!(copy.origin, Origin::Deleted(_) | Origin::Released));
        if is_deleted {
            let deleting = verdicts
                .get(&ConditionType::Progressing)
                .filter(|v| v.reason == Reason::Deleting);
            let message = deleting.map_or("this copy is being deleted", |verdict| &verdict.message);
            verdicts.insert(ConditionType::Ready, Verdict::no(Reason::Deleting, message));
        } else if !is_in_force {
            verdicts.insert(ConditionType::Ready, not_in_force(&verdicts));
        }
        Some(self.stamp(record.summary.status.clone(), &verdicts, now))
    }

    /// The status of a copy of which nothing can be said.
    pub fn unknown_status(&self, reason: Reason, message: &str, now: Timestamp) -> Status {
        let backed_up = Some(ConditionType::BackedUp).filter(|it| {
            self.conditions
                .iter()
                .any(|old| old.type_ == it.to_string())
        });
        let verdicts = (ConditionType::ALL.into_iter().chain(backed_up))
            .map(|condition| (condition, Verdict::unknown(reason, message)));
        self.stamp(Status::default(), &verdicts.collect(), now)
    }

    fn stamp(
        &self,
        status: Status,
        verdicts: &BTreeMap<ConditionType, Verdict>,
        now: Timestamp,
    ) -> Status {
        let condition = |(condition, verdict): (&ConditionType, &Verdict)| {
            let type_ = condition.to_string();
            let status = match verdict.holds {
                Some(true) => "True",
                Some(false) => "False",
                None => "Unknown",
            };
            // `Progressing` is False both at rest and in a pause, which are different states.
            let is_pause = verdict.reason == Reason::Paused;
            let unchanged = (self.conditions.iter())
                .find(|old| old.type_ == type_ && old.status == status)
                .filter(|old| (old.reason == Reason::Paused.to_string()) == is_pause);
            Condition {
                last_transition_time: unchanged
                    .map_or(Time(now), |old| old.last_transition_time.clone()),
                type_,
                status: status.to_owned(),
                reason: verdict.reason.to_string(),
                message: verdict.message.clone(),
                observed_generation: Some(self.generation),
            }
        };
        Status {
            observed_generation: Some(self.generation),
            conditions: verdicts.iter().map(condition).collect(),
            ..status
        }
    }
}

fn not_in_force(verdicts: &BTreeMap<ConditionType, Verdict>) -> Verdict {
    match verdicts
        .get(&ConditionType::Stalled)
        .filter(|verdict| verdict.is_true())
    {
        Some(stalled) => Verdict::no(stalled.reason, &stalled.message),
        None => Verdict::no(
            Reason::DriftDetected,
            "this copy's spec is not the accepted one, and takes effect only when it has been \
             changed and all authored copies agree; see the condition SpecSynced",
        ),
    }
}
