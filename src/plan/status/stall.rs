//! `Stalled`: what only a person can mend, with what to do about it.

use std::collections::BTreeSet;

use super::facts::Facts;
use super::{backups, health, progress};
use crate::api::{Feature, Outcome, Problem, Reason, Verdict};
use crate::plan::credentials::authority;
use crate::plan::lifecycle::inquiry::Finding;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::Phase;
use crate::plan::steps::{Blocker, Cause, StepKind, Want};
use crate::text::{list, size};

/// What planning found that only a person can mend.
#[derive(Default)]
pub struct Obstacles {
    /// Why the spec that the authors agree on was not accepted.
    pub refusal: Option<Problem>,
    /// Why the engine can be neither founded nor adopted.
    pub leftovers: Option<Problem>,
    /// Why some member's operator can take no part.
    pub absence: Option<Problem>,
    /// Why what an earlier group did cannot be taken in.
    pub divergence: Option<Problem>,
}

pub fn verdict(problem: &Problem) -> Verdict {
    Verdict::yes(problem.reason, &problem.message)
}

/// What keeps the spec in force from being carried out, the gravest first.
pub fn cause(
    facts: &Facts<'_>,
    obstacles: &Obstacles,
    overdue: Option<&Verdict>,
) -> Option<Verdict> {
    let past_deadline = || {
        let message = format!(
            "no progress within spec.progressDeadlineSeconds ({}); mend the cause, or revert the change",
            overdue?.message
        );
        Some(Verdict::yes(Reason::ProgressDeadlineExceeded, message))
    };
    let absence = || obstacles.absence.as_ref().map(verdict);
    if facts.record.teardown().is_some() {
        return in_a_member(facts).or_else(absence).or_else(past_deadline);
    }
    if let Some(divergence) = &obstacles.divergence {
        return Some(verdict(divergence));
    }
    let survey = facts.survey.as_ref();
    // What is wrong with the old engine is what the restore is about to mend.
    if let Some(survey) = survey.filter(|it| it.fleet.pending_restore().is_some()) {
        let is_stuck = |it: &BrokerState<'_>| {
            it.pod
                .is_some_and(|pod| pod.terminating && pod.fault.is_some())
        };
        return backups::unusable_source(facts)
            .or_else(|| adverse_finding(facts))
            .or_else(|| survey.any(is_stuck).then(|| broker_fault(survey))?)
            .or_else(absence)
            .or_else(|| in_a_member(facts))
            .or_else(past_deadline);
    }
    (survey.and_then(data_lost))
        // The lost broker may have been a learner, beside a voter that serves unseen. So nobody is told to give data
        // up while an upgrade would show that.
        .map(|lost| absence().unwrap_or(lost))
        .or_else(|| quorum_gone(facts))
        .or_else(|| survey.and_then(split))
        .or_else(absence)
        .or_else(|| obstacles.leftovers.as_ref().map(verdict))
        // The members that a recovery has given up may yet return, so their pools are no mistake.
        .or_else(|| unknown_member(facts).filter(|_| facts.restore().is_none()))
        .or_else(|| survey.and_then(too_few_members_left))
        .or_else(|| in_a_member(facts))
        .or_else(|| adverse_finding(facts))
        .or_else(|| unusable_authority(facts))
        .or_else(|| survey.and_then(full_volume))
        .or_else(|| refused_step(facts))
        .or_else(|| survey.and_then(broker_fault))
        .or_else(|| refused_writes(facts))
        .or_else(past_deadline)
}

fn adverse_finding(facts: &Facts<'_>) -> Option<Verdict> {
    match facts
        .record
        .inquiry
        .as_ref()?
        .finding(facts.survey.as_ref()?)
    {
        Finding::Against(problem) => Some(verdict(&problem)),
        Finding::Awaited | Finding::Clear => None,
    }
}

fn unusable_authority(facts: &Facts<'_>) -> Option<Verdict> {
    let has_expired = facts
        .record
        .engine()
        .is_some_and(|it| it.secrets.has_dropped_an_expired_authority(facts.now.time));
    let silent = facts
        .survey
        .iter()
        .flat_map(|it| it.those(|broker| broker.has_worked() && broker.answer().is_none()));
    let silent = list(silent.map(|broker| broker.name));
    if has_expired && !silent.is_empty() {
        let message = format!(
            "the clients' CA has expired, and is all that {silent} trust; delete those pods, and they will start with the new one"
        );
        return Some(Verdict::yes(Reason::AuthorityUnusable, message));
    }

    let offered = authority::offered(facts.spec?.authority_secret()?, None, facts.now);
    offered.err().as_ref().map(verdict)
}

fn data_lost(survey: &Survey<'_>) -> Option<Verdict> {
    let lost = Vec::from_iter(survey.those(|broker| broker.phase == Phase::Lost));
    let voters = survey.those(|broker| broker.votes()).count();
    let is_enough = survey
        .rules
        .availability()
        .is_enough(voters - lost.len(), voters + survey.fleet.retired.len());
    let is_fatal = !lost.is_empty() && !is_enough && !survey.serves();
    is_fatal.then(|| {
        let message = format!(
            "the data of {} is gone, and the other brokers are no quorum; no empty engine will be \
             started in its place. Restore the volumes,{} or to start empty, delete the \
             StretchCluster and its volumes",
            list(lost.iter().map(|broker| broker.name)),
            if survey.rules.has(Feature::Backups) {
                " or run `stretchplane recover`,"
            } else {
                ""
            },
        );
        Verdict::yes(Reason::DataLost, message)
    })
}

fn quorum_gone(facts: &Facts<'_>) -> Option<Verdict> {
    let survey = facts.in_service().ok()?;
    let blocker = survey
        .check_serves()
        .err()
        .filter(Blocker::needs_a_person)?;
    let wants = progress::open_wants(survey);
    let held_up = (wants.iter()).find(|want| want.action.as_ref().is_err_and(|it| *it == blocker));
    let message = held_up.map_or_else(|| blocker.to_string(), ToString::to_string);
    Some(Verdict::yes(Reason::EngineQuorumLost, message))
}

fn split(survey: &Survey<'_>) -> Option<Verdict> {
    let foreign = survey.find(|broker| broker.is_foreign() && broker.has_pod())?;
    // A broker can be replaced only in an engine that has a quorum.
    let remedy = match survey.serves() || !survey.rules.has(Feature::Backups) {
        true => format!(
            "save what you need from it, then run `stretchplane broker replace {}`",
            foreign.name
        ),
        false => format!(
            "run `stretchplane recover {}`, which shows what each broker has, and goes on from the newest",
            survey.now.key
        ),
    };
    let message = format!(
        "{} belongs to cluster {}, not to {}; {remedy}",
        foreign.name,
        foreign.answer()?.cluster_id,
        survey.fleet.cluster_id()?,
    );
    Some(Verdict::yes(Reason::SplitEngine, message))
}

fn full_volume(survey: &Survey<'_>) -> Option<Verdict> {
    let mut full = survey.record.maintenance.full_volumes.iter();
    let (broker, free) = full.find_map(|(name, free)| {
        Some((survey.broker(name).filter(|it| !it.is_surplus())?, free))
    })?;
    let message = format!(
        "{} in {} cannot join, as its volume is full, with {} free; run `stretchplane prune {}` \
         if it has old data directories, or raise spec.storage.size",
        broker.name,
        broker.pool.member,
        size(*free),
        survey.now.key,
    );
    Some(Verdict::yes(Reason::BrokerDown, message))
}

fn unknown_member(facts: &Facts<'_>) -> Option<Verdict> {
    let members = &facts.now.members;
    let pool = facts.spec?.pools.iter().find(|pool| {
        !members.contains_key(&pool.member) && (pool.replicas > 0 || facts.survey.is_none())
    })?;
    let message = format!(
        "pool {} is in {}, which is not a member of the group ({}); take the pool out of the spec, \
         or have that member join",
        pool.name,
        pool.member,
        list(members.keys()),
    );
    Some(Verdict::yes(Reason::UnknownMember, message))
}

/// A restored primary that waits for standbys in the very members which a person has given up.
fn too_few_members_left(survey: &Survey<'_>) -> Option<Verdict> {
    let (restore, replication) = survey
        .fleet
        .restore
        .as_ref()
        .zip(survey.fleet.replication.as_ref())?;
    let hosts = BTreeSet::from_iter(survey.those(|it| !it.is_surplus()).map(BrokerState::member));
    let (lost, left): (Vec<_>, Vec<_>) = hosts
        .into_iter()
        .partition(|it| restore.lost.contains(*it) && !survey.now.is_seen(it));
    let message = format!(
        "the data is back, and takes no commit until it is in {} members; take the pools in {} out of the spec, or give their brokers to other members",
        replication.minimum_members,
        list(&lost)
    );
    (!lost.is_empty() && left.len() < replication.minimum_members as usize)
        .then(|| Verdict::yes(Reason::UnknownMember, message))
}

fn in_a_member(facts: &Facts<'_>) -> Option<Verdict> {
    // A problem from before the spec in force may be the very one that this spec mends.
    let journal = &facts.record.journal;
    let is_current = |found_at| journal.is_confirmed() || found_at > Some(journal.barrier());
    facts.now.reports().find_map(|(member, report)| {
        let in_projection = report
            .problem
            .iter()
            .map(|(revision, problem)| (Some(*revision), problem));
        let in_pools = report
            .pools
            .values()
            .filter_map(|pool| Some((report.acted_on, pool.problem.as_ref()?)));
        let (_, problem) = in_projection
            .chain(in_pools)
            .find(|(found_at, _)| is_current(*found_at))?;
        Some(Verdict::yes(
            problem.reason,
            format!("in {member}: {}", problem.message),
        ))
    })
}

fn refused_step(facts: &Facts<'_>) -> Option<Verdict> {
    let Outcome::Refused { why } = facts.survey.as_ref()?.step_outcome()? else {
        return None;
    };
    let step = &facts.record.step.as_ref()?.order.summary;
    Some(Verdict::yes(
        Reason::EngineRefused,
        format!("the engine refuses {step}: {why}"),
    ))
}

fn broker_fault(survey: &Survey<'_>) -> Option<Verdict> {
    survey.brokers.iter().find_map(|broker| {
        let (pod, member) = (broker.pod?, broker.member());
        // A person has acted already, and a new pod may do better, if only this one can go.
        let is_in_hand = Cause::to_restart(broker).is_some()
            || broker.is_to_be_replaced()
            || broker.is_waiting()
            || broker.has_stale_pod()
            || broker.is_surplus();
        let fault = pod
            .fault
            .as_ref()
            .or_else(|| broker.replica()?.fault.as_ref());
        let fault = fault.filter(|_| pod.terminating || !is_in_hand);
        let reason = if survey.fleet.is_following() {
            Reason::SourceUnusable
        } else {
            Reason::BrokerDown
        };
        let (reason, words) = (fault.map(|fault| (reason, fault))).or(broker
            .denial()
            .map(|denial| (Reason::EngineRefused, denial)))?;
        let message = format!("{} in {member}: {words}", broker.name);
        Some(Verdict::yes(reason, message))
    })
}

fn refused_writes(facts: &Facts<'_>) -> Option<Verdict> {
    let (alarm, why) = health::write_ban(facts)?;
    let survey = facts.survey.as_ref()?;
    let is_remedy = |want: &Want<'_>| matches!(want.kind, StepKind::Maintenance(chore) if chore.may_let_writes_in);
    let is_in_hand = survey.any(|broker| broker.is_under_maintenance())
        || progress::open_wants(survey).iter().any(is_remedy);
    if is_in_hand {
        return None;
    }
    let tried = survey.rules.maintenance().explain_write_ban(survey);
    let why = tried.map_or(why.to_owned(), |tried| format!("{tried}. {why}"));
    let message = format!("the engine refuses writes under the alarm {alarm}: {why}");
    Some(Verdict::yes(Reason::EngineAlarm, message))
}
