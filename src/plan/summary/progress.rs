//! `Progressing`: the change that is under way, and what it is waiting for.

use std::fmt;

use super::backups;
use super::facts::Facts;
use super::health::describe_down;
use crate::api::{ConditionType, Outcome, Reason, Spec, Verdict};
use crate::plan::cause::Cause;
use crate::plan::look::Look;
use crate::plan::record::fleet::{Fleet, Phase};
use crate::plan::record::{Origin, Step};
use crate::plan::secrets::RotationStage;
use crate::plan::survey::Survey;
use crate::plan::want::{Goal, Want};
use crate::plan::wants::wants;
use crate::plan::{agreement, founding};
use crate::text::list;

type Work = (Reason, String);

impl Facts<'_> {
    pub fn progressing(&self) -> Verdict {
        if let Some(message) = deletion(self) {
            return Verdict::yes(Reason::Deleting, message);
        }
        let Some(spec) = self.spec else {
            return Verdict::no(Reason::DriftDetected, "no spec has been accepted yet");
        };
        let work = match (&self.survey, self.restore()) {
            (None, _) => Some((Reason::Bootstrapping, before_founding(spec, self))),
            (Some(survey), None) => {
                let work = work(survey, spec, self).map(|work| after_a_revocation(work, self));
                during_rotation(work, survey, self)
            }
            (Some(survey), Some(restore)) => {
                let message = match restore.has_switched() {
                    true => work(survey, spec, self).map(|(_, message)| message),
                    false => backups::preparation(self, restore),
                };
                Some((
                    restore.reason(),
                    message.unwrap_or("waiting for the members to confirm it".to_owned()),
                ))
            }
        };
        // A pause does not leave an engine stopped.
        let goes_on =
            self.record.step.is_some() || self.record.fleet().is_some_and(Fleet::is_stopped);
        match work {
            None if self.rotation().is_some() => {
                let then = self
                    .record
                    .engine()
                    .and_then(|it| it.request_after_rotation(self.now.key, spec));
                let then = then
                    .map(|request| format!(". That is not enough, since {request}"))
                    .unwrap_or_default();
                Verdict::no(
                    Reason::RotatingCertificates,
                    format!(
                        "both CAs are trusted; once every application has reloaded its Secret, run \
                         `stretchplane rotate {} --ca --drop-old`{then}",
                        self.now.key
                    ),
                )
            }
            None if let Some(request) = self
                .record
                .fleet()
                .and_then(|it| it.custody.request(self.now.key, spec)) =>
            {
                Verdict::no(Reason::KeysExposed, request)
            }
            None => Verdict::no(Reason::Converged, "no change is under way"),
            Some(_) if spec.is_paused() && !goes_on => Verdict::no(
                Reason::Paused,
                "a change is waiting for spec.paused to be taken off",
            ),
            Some((reason, message)) => Verdict::yes(reason, message),
        }
    }
}

fn deletion(facts: &Facts<'_>) -> Option<String> {
    let Facts { record, now, .. } = facts;
    let (awaited, what_for): (Vec<_>, _) = match record.teardown() {
        Some(teardown) if teardown.pending.is_empty() => {
            return Some("every member is clear".to_owned());
        }
        Some(teardown) => (
            teardown.pending.iter().collect(),
            "to clear its objects away",
        ),
        None => {
            record
                .copies
                .values()
                .find(|copy| matches!(copy.origin, Origin::Deleted(_)))?;
            let authors: Vec<_> = agreement::live_authors(record)
                .map(|(member, _)| member)
                .collect();
            // A seen author is about to confirm that its copy stays.
            if authors.iter().any(|member| now.is_seen(member)) {
                return None;
            }
            (authors, "to delete its authored copy too")
        }
    };
    let mut message = format!("waiting for {} {what_for}", list(&awaited));
    if let Some(unseen) = awaited.iter().find(|member| !now.is_seen(member)) {
        message +=
            &format!("; if {unseen} is lost for good, run `stretchplane member remove {unseen}`");
    }
    Some(message)
}

fn before_founding(spec: &Spec, facts: &Facts<'_>) -> String {
    let awaited = list(founding::awaited(facts.record, spec, facts.now));
    match agreement::drifted(facts.record).next() {
        Some(_) => "waiting for the authored copies to agree".to_owned(),
        None if awaited.is_empty() => match spec.authority_secret() {
            Some(secret) => format!(
                "waiting for the Secret {secret}, in a member in which the manifest was applied"
            ),
            None => "founding the engine".to_owned(),
        },
        None => {
            format!("waiting for {awaited} to show that no earlier engine of this name is there")
        }
    }
}

fn after_a_revocation((reason, message): Work, facts: &Facts<'_>) -> Work {
    match list(facts.record.brokers_with_revoked_watches()) {
        left if left.is_empty() => (reason, message),
        left => (
            reason,
            format!("{message}; watches of revoked keys may still be open on {left}"),
        ),
    }
}

/// A rollout is then a part of the rotation, and so is the wait for the members between stages.
fn during_rotation(work: Option<Work>, survey: &Survey<'_>, facts: &Facts<'_>) -> Option<Work> {
    let doing = match facts.rotation() {
        None | Some(RotationStage::Awaiting) => return work,
        Some(RotationStage::Trusting) => "having every broker trust both CAs",
        Some(RotationStage::Issuing) => "issuing certificates from the new CAs",
        Some(RotationStage::Dropping) => "dropping the old CAs",
    };
    let blocker = survey.check_stage_is_done(facts.record.journal.barrier());
    let detail = (work.map(|(_, message)| message)).or(blocker.err().map(|it| it.to_string()));
    let message = detail.map_or(doing.to_owned(), |detail| format!("{doing}: {detail}"));
    Some((Reason::RotatingCertificates, message))
}

fn work(survey: &Survey<'_>, spec: &Spec, facts: &Facts<'_>) -> Option<Work> {
    let step = facts.record.step.as_ref();
    if let Some(step) = step.filter(|step| Goal::of(step.action()) != Goal::Lead) {
        return Some(step_in_hand(step, survey, facts));
    }
    let wants = open_wants(survey, spec, facts);
    let awaited = |look| awaited_broker(look, &wants, facts);
    if let Some(work) = survey.brokers.iter().find_map(awaited) {
        return Some(work);
    }
    if let Some(inquiry) = &facts.record.inquiry {
        let reason = if survey.fleet.is_open() {
            Reason::RollingUpdate
        } else {
            Reason::Bootstrapping
        };
        return Some((reason, inquiry.describe()));
    }
    if !survey.fleet.is_open() {
        let message = match survey.fleet.ancestry {
            Some(_) => "letting clients in",
            None => "withdrawing the founders' permits",
        };
        return Some((Reason::Bootstrapping, message.to_owned()));
    }
    let is_at_the_root = |want: &&Want<'_>| !want.action.as_ref().is_err_and(|it| it.is_a_turn());
    let Some(next) = wants.iter().find(is_at_the_root).or(wants.first()) else {
        return other_work(survey, spec, facts);
    };
    let target = next.broker.and_then(|name| survey.look(name));
    Some((reason(next.goal, target), next.to_string()))
}

/// Nobody awaits the resuming of a broker that died while it was drained, nor a better leader, nor
/// a defragmentation that can be left for another day.
pub fn open_wants<'a>(survey: &Survey<'a>, spec: &Spec, facts: &Facts<'_>) -> Vec<Want<'a>> {
    let mut wants = wants(survey, spec, facts.record.step.as_ref().map(Step::action));
    wants.retain(|want| {
        !matches!(want.goal, Goal::Resume | Goal::Lead) && want.cause != Cause::FreeSpace
    });
    wants
}

impl fmt::Display for Want<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.cause == Cause::GivenUp {
            f.write_str("the former identity of ")?;
        }
        let subject = self.broker.unwrap_or(match self.goal {
            Goal::Authorize => "spec.clients",
            Goal::Compact => "the history",
            Goal::Checkpoint => "the membership",
            Goal::Disarm => "the alarm",
            _ => "spec.config",
        });
        let fate = match self.goal {
            Goal::Restart => "restarted",
            Goal::Resume => "given its work back",
            Goal::Add => "added",
            Goal::Promote => "promoted",
            Goal::Remove => "removed",
            Goal::Reinstate => "kept after all",
            Goal::Configure | Goal::Authorize => "applied",
            Goal::Compact => "compacted",
            Goal::Checkpoint => "put in a raft snapshot",
            Goal::Defragment => "defragmented",
            Goal::Disarm => "ended",
            Goal::Lead => "made the leader",
            Goal::Replace => "replaced",
        };
        match &self.action {
            Ok(_) => write!(f, "{subject} is about to be {fate}"),
            Err(blocker) => write!(f, "{subject} cannot be {fate}: {blocker}"),
        }
    }
}

fn reason(goal: Goal, target: Option<&Look<'_>>) -> Reason {
    match goal {
        Goal::Promote => Reason::PromotingLearner,
        Goal::Remove if target.is_some_and(Look::is_surplus) => Reason::ScalingDown,
        Goal::Remove | Goal::Replace => Reason::ReplacingBroker,
        _ if target.is_some_and(|look| look.broker.replacing) => Reason::ReplacingBroker,
        Goal::Add | Goal::Reinstate => Reason::ScalingUp,
        Goal::Restart if target.is_some_and(Look::has_stale_pod) => Reason::ScalingUp,
        Goal::Restart | Goal::Resume => Reason::RollingUpdate,
        Goal::Configure | Goal::Authorize | Goal::Lead | Goal::Checkpoint => Reason::Reconfiguring,
        Goal::Compact | Goal::Defragment | Goal::Disarm => Reason::Defragmenting,
    }
}

fn step_in_hand(step: &Step, survey: &Survey<'_>, facts: &Facts<'_>) -> Work {
    let target = step.action().broker().and_then(|name| survey.look(name));
    let reason = match survey.fleet.is_open() {
        true => reason(Goal::of(step.action()), target),
        false => Reason::Bootstrapping,
    };
    let summary = &step.order.summary;
    match facts.step_outcome() {
        Some(Outcome::Waiting { why } | Outcome::Refused { why }) => {
            (reason, format!("{summary}: {why}"))
        }
        _ => (reason, summary.clone()),
    }
}

fn was_doing(facts: &Facts<'_>) -> Option<Reason> {
    let verdict = (facts.record.summary.verdicts).get(&ConditionType::Progressing)?;
    verdict.is_true().then_some(verdict.reason)
}

/// A broker that we have set going, and that has not arrived.
fn awaited_broker(look: &Look<'_>, wants: &[Want<'_>], facts: &Facts<'_>) -> Option<Work> {
    let broker = look.broker;
    let reason = match broker.phase {
        Phase::Founding => Reason::Bootstrapping,
        Phase::Joining { .. } if broker.replacing => Reason::ReplacingBroker,
        Phase::Joining { .. } => Reason::ScalingUp,
        Phase::Learner => Reason::PromotingLearner,
        Phase::Voter if broker.is_restarted() => Reason::RollingUpdate,
        Phase::Voter if broker.is_defragmenting() => Reason::Defragmenting,
        // Its first start is the end of whatever brought it here.
        Phase::Voter if broker.absence.is_some() => {
            was_doing(facts).unwrap_or(Reason::Bootstrapping)
        }
        _ => return None,
    };
    let is_its_restart =
        |want: &&Want<'_>| want.broker == Some(look.name) && want.cause == Cause::StalePod;
    let message = match wants.iter().find(is_its_restart) {
        Some(restart) => restart.to_string(),
        None if look.is_settled() => format!("waiting to confirm {}", look.name),
        None => format!("waiting: {}", describe_down(look)),
    };
    Some((reason, message))
}

fn other_work(survey: &Survey<'_>, spec: &Spec, facts: &Facts<'_>) -> Option<Work> {
    let reports = || facts.now.reports().map(|(_, report)| report);
    let mut pods = reports().flat_map(|report| report.pods.keys());
    let growing = (reports().flat_map(|report| &report.pools))
        .filter_map(|(name, status)| (status.growing_volumes > Some(0)).then_some(name));
    let growing = list(growing);
    let is_held_back = spec.pools.iter().any(|pool| {
        (survey.fleet.pools.get(&pool.name)).is_some_and(|it| it.storage != spec.storage_of(pool))
    });

    if let Some(pod) = pods.find(|pod| survey.look(pod).is_none()) {
        Some((
            Reason::ScalingDown,
            format!("waiting for the pod {pod} to go"),
        ))
    } else if !growing.is_empty() || is_held_back {
        let message = format!("waiting for the volumes of pool {growing} to grow");
        Some((Reason::GrowingVolumes, message))
    } else if !facts.record.journal.is_confirmed() && survey.brokers.iter().all(Look::is_seen) {
        let stale = survey
            .those(|look| !look.is_fresh())
            .map(|look| &look.pool.member);
        let stale = list(std::collections::BTreeSet::from_iter(stale));
        let message = format!("waiting for {stale} to confirm the change");
        Some((was_doing(facts).unwrap_or(Reason::Reconfiguring), message))
    } else {
        None
    }
}
