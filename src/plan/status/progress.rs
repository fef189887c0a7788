//! `Progressing`: the change that is under way, and what it is waiting for.

use super::backups;
use super::facts::Facts;
use super::health::describe_down;
use crate::api::{ConditionType, Feature, Outcome, Reason, Spec, Verdict};
use crate::plan::admission::agreement;
use crate::plan::lifecycle::founding;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::{Fleet, Origin, Phase, RotationStage, Step};
use crate::plan::steps::{Blocker, Cause, StepKind, Want};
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
                let work = work(survey, self).map(|work| after_a_revocation(work, self));
                during_rotation(work, survey, self)
            }
            (Some(survey), Some(restore)) => {
                let message = match restore.has_switched() {
                    true => work(survey, self).map(|(_, message)| message),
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
    let has_roles = facts
        .survey
        .as_ref()
        .is_some_and(|it| it.rules.has(Feature::Roles));
    let what = if has_roles { "sessions" } else { "watches" };
    match list(facts.record.brokers_with_revoked_watches()) {
        left if left.is_empty() => (reason, message),
        left => (
            reason,
            format!("{message}; {what} of revoked keys may still be open on {left}"),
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
    let blocker = survey.check_stage_is_done();
    let detail = (work.map(|(_, message)| message)).or(blocker.err().map(|it| it.to_string()));
    let message = detail.map_or(doing.to_owned(), |detail| format!("{doing}: {detail}"));
    Some((Reason::RotatingCertificates, message))
}

fn work(survey: &Survey<'_>, facts: &Facts<'_>) -> Option<Work> {
    if let Some(work) = survey.rules.maintenance().in_progress(survey) {
        return Some(work);
    }
    let step = facts.record.step.as_ref();
    if let Some(step) = step.filter(|step| survey.kind_of(step.action()) != StepKind::Lead) {
        return Some(step_in_hand(step, survey));
    }
    let wants = open_wants(survey);
    let awaited = |broker| awaited_broker(broker, &wants, facts);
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
        let message = match (survey.fleet.awaited_member(), &survey.fleet.ancestry) {
            (Some(member), _) if survey.fleet.awaits_founders() => {
                Blocker::Unheard(member).to_string()
            }
            (_, Some(_)) => "letting clients in".to_owned(),
            (_, None) => "withdrawing the founders' permits".to_owned(),
        };
        return Some((Reason::Bootstrapping, message));
    }
    let is_at_the_root = |want: &&Want<'_>| !want.action.as_ref().is_err_and(|it| it.is_a_turn());
    let Some(next) = wants.iter().find(is_at_the_root).or(wants.first()) else {
        return other_work(survey, facts);
    };
    let target = next.broker.and_then(|name| survey.broker(name));
    Some((reason(next.kind, target), next.to_string()))
}

pub fn open_wants<'a>(survey: &Survey<'a>) -> Vec<Want<'a>> {
    let mut wants = survey.wants();
    wants.retain(|want| !want.is_optional);
    wants
}

fn reason(kind: StepKind, target: Option<&BrokerState<'_>>) -> Reason {
    match kind {
        StepKind::Maintenance(chore) => chore.reason,
        StepKind::Promote => Reason::PromotingLearner,
        StepKind::Remove if target.is_some_and(BrokerState::is_surplus) => Reason::ScalingDown,
        StepKind::Remove | StepKind::Replace => Reason::ReplacingBroker,
        _ if target.is_some_and(|broker| broker.replacing) => Reason::ReplacingBroker,
        StepKind::Add | StepKind::Reinstate => Reason::ScalingUp,
        StepKind::Restart if target.is_some_and(BrokerState::has_stale_pod) => Reason::ScalingUp,
        StepKind::Restart | StepKind::Resume => Reason::RollingUpdate,
        StepKind::Lead => Reason::SwitchingOver,
        StepKind::Configure | StepKind::Authorize => Reason::Reconfiguring,
    }
}

fn step_in_hand(step: &Step, survey: &Survey<'_>) -> Work {
    let target = step.action().broker().and_then(|name| survey.broker(name));
    let reason = match survey.fleet.is_open() {
        true => reason(survey.kind_of(step.action()), target),
        false => Reason::Bootstrapping,
    };
    let summary = &step.order.summary;
    match survey.step_outcome() {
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
fn awaited_broker(broker: &BrokerState<'_>, wants: &[Want<'_>], facts: &Facts<'_>) -> Option<Work> {
    let reason = match broker.phase {
        Phase::Founding => Reason::Bootstrapping,
        Phase::Joining { .. } if broker.replacing => Reason::ReplacingBroker,
        Phase::Joining { .. } => Reason::ScalingUp,
        Phase::Learner => Reason::PromotingLearner,
        Phase::Voter if broker.is_restarted() => Reason::RollingUpdate,
        Phase::Voter if broker.is_under_maintenance() => {
            was_doing(facts).unwrap_or(Reason::Reconfiguring)
        }
        // Its first start is the end of whatever brought it here.
        Phase::Voter if broker.absence.is_some() => {
            was_doing(facts).unwrap_or(Reason::Bootstrapping)
        }
        _ => return None,
    };
    let is_its_restart =
        |want: &&Want<'_>| want.broker == Some(broker.name) && want.cause == Cause::StalePod;
    let message = match wants.iter().find(is_its_restart) {
        Some(restart) => restart.to_string(),
        None if broker.is_settled() => format!("waiting to confirm {}", broker.name),
        None => format!("waiting: {}", describe_down(broker)),
    };
    Some((reason, message))
}

fn other_work(survey: &Survey<'_>, facts: &Facts<'_>) -> Option<Work> {
    let reports = || facts.now.reports().map(|(_, report)| report);
    let mut pods = reports().flat_map(|report| report.pods.keys());
    let growing = (reports().flat_map(|report| &report.pools))
        .filter_map(|(name, status)| (status.growing_volumes > Some(0)).then_some(name));
    let growing = list(growing);
    let unreachable = survey
        .record
        .external_addresses
        .iter()
        .filter(|(member, it)| it.is_empty() && facts.now.is_seen(member));
    let unreachable = list(unreachable.map(|(member, _)| member));
    let spec = survey.spec;
    let is_held_back = spec.pools.iter().any(|pool| {
        (survey.fleet.pools.get(&pool.name)).is_some_and(|it| it.storage != spec.storage_of(pool))
    });

    if let Some(pod) = pods.find(|pod| survey.broker(pod).is_none()) {
        Some((
            Reason::ScalingDown,
            format!("waiting for the pod {pod} to go"),
        ))
    } else if !growing.is_empty() || is_held_back {
        let message = format!("waiting for the volumes of pool {growing} to grow");
        Some((Reason::GrowingVolumes, message))
    } else if !unreachable.is_empty() {
        let service = facts.now.key.external_service_name();
        let message = format!(
            "waiting for the Service {service} to get its external address in {unreachable}"
        );
        Some((was_doing(facts).unwrap_or(Reason::Reconfiguring), message))
    } else if !facts.record.journal.is_confirmed()
        && survey.brokers.iter().all(BrokerState::is_seen)
    {
        let stale = survey
            .those(|broker| !broker.is_fresh())
            .map(|broker| broker.member());
        let stale = list(std::collections::BTreeSet::from_iter(stale));
        let message = format!("waiting for {stale} to confirm the change");
        Some((was_doing(facts).unwrap_or(Reason::Reconfiguring), message))
    } else {
        None
    }
}
