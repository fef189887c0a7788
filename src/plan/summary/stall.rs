//! `Stalled`: what only a person can mend, with what to do about it.

use super::facts::Facts;
use super::{backups, health, progress};
use crate::api::{Outcome, Problem, Reason, Verdict};
use crate::plan::authority;
use crate::plan::blocker::Blocker;
use crate::plan::cause::Cause;
use crate::plan::inquiry::Finding;
use crate::plan::look::Look;
use crate::plan::quorum::Quorum;
use crate::plan::record::fleet::Phase;
use crate::plan::survey::Survey;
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
    if facts.record.teardown().is_some() {
        return in_a_member(facts).or_else(past_deadline);
    }
    if let Some(divergence) = &obstacles.divergence {
        return Some(verdict(divergence));
    }
    let survey = facts.survey.as_ref();
    // What is wrong with the old engine is what the restore is about to mend.
    if let Some(survey) = survey.filter(|it| it.fleet.pending_restore().is_some()) {
        let is_stuck = |it: &Look<'_>| {
            it.pod
                .is_some_and(|pod| pod.terminating && pod.fault.is_some())
        };
        return backups::unusable_source(facts)
            .or_else(|| adverse_finding(facts))
            .or_else(|| {
                survey
                    .brokers
                    .iter()
                    .any(is_stuck)
                    .then(|| broker_fault(survey))?
            })
            .or_else(|| in_a_member(facts))
            .or_else(past_deadline);
    }
    (survey.and_then(data_lost))
        .or_else(|| quorum_gone(facts))
        .or_else(|| survey.and_then(split))
        .or_else(|| obstacles.absence.as_ref().map(verdict))
        .or_else(|| obstacles.leftovers.as_ref().map(verdict))
        // The members that a recovery has given up may yet return, so their pools are no mistake.
        .or_else(|| unknown_member(facts).filter(|_| facts.restore().is_none()))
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
        .finding(facts.survey.as_ref()?, &facts.orders()?)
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
        .flat_map(|it| it.those(|look| look.has_worked() && look.answer().is_none()));
    let silent = list(silent.map(|look| look.name));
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
    let lost = Vec::from_iter(survey.those(|look| look.broker.phase == Phase::Lost));
    let voters = survey.those(|look| look.broker.votes()).count();
    let quorum = Quorum::of(voters).with_more(survey.fleet.retired.len());
    let is_fatal =
        !lost.is_empty() && !quorum.holds_with(voters - lost.len()) && !survey.has_quorum();
    is_fatal.then(|| {
        let message = format!(
            "the data of {} is gone, and the other brokers are no quorum; no empty engine will be \
             started in its place. Restore the volumes,{} or to start empty, delete the \
             StretchCluster and its volumes",
            list(lost.iter().map(|look| look.name)),
            if survey.traits.has_agent {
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
        .check_quorum()
        .err()
        .filter(Blocker::needs_a_person)?;
    let wants = progress::open_wants(survey, facts.spec?, facts);
    let held_up = (wants.iter()).find(|want| want.action.as_ref().is_err_and(|it| *it == blocker));
    let message = held_up.map_or_else(|| blocker.to_string(), ToString::to_string);
    Some(Verdict::yes(Reason::EngineQuorumLost, message))
}

fn split(survey: &Survey<'_>) -> Option<Verdict> {
    let stranger = survey
        .those(|it| it.is_stranger() && it.broker.has_pod())
        .next()?;
    // A broker can be replaced only in an engine that has a quorum.
    let remedy = match survey.has_quorum() || !survey.traits.has_agent {
        true => format!(
            "save what you need from it, then run `stretchplane broker replace {}`",
            stranger.name
        ),
        false => format!(
            "run `stretchplane recover {}`, which shows what each broker has, and goes on from the newest",
            survey.now.key
        ),
    };
    let message = format!(
        "{} belongs to cluster {}, not to {}; {remedy}",
        stranger.name,
        stranger.answer()?.cluster_id,
        survey.fleet.cluster_id()?,
    );
    Some(Verdict::yes(Reason::SplitEngine, message))
}

fn full_volume(survey: &Survey<'_>) -> Option<Verdict> {
    let mut full = survey.upkeep.full_volumes.iter();
    let (look, free) = full
        .find_map(|(name, free)| Some((survey.look(name).filter(|it| !it.is_surplus())?, free)))?;
    let message = format!(
        "{} in {} cannot join, as its volume is full, with {} free; run `stretchplane prune {}` \
         if it has old data directories, or raise spec.storage.size",
        look.name,
        look.pool.member,
        size(*free),
        survey.now.key,
    );
    Some(Verdict::yes(Reason::BrokerDown, message))
}

fn unknown_member(facts: &Facts<'_>) -> Option<Verdict> {
    let members = &facts.now.members;
    let pool = facts
        .spec?
        .pools
        .iter()
        .find(|pool| !members.contains_key(&pool.member))?;
    let message = format!(
        "pool {} is in {}, which is not a member of the group ({}); take the pool out of the spec, \
         or have that member join",
        pool.name,
        pool.member,
        list(members.keys()),
    );
    Some(Verdict::yes(Reason::UnknownMember, message))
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
    let Outcome::Refused { why } = facts.step_outcome()? else {
        return None;
    };
    let step = &facts.record.step.as_ref()?.order.summary;
    Some(Verdict::yes(
        Reason::EngineRefused,
        format!("the engine refuses {step}: {why}"),
    ))
}

fn broker_fault(survey: &Survey<'_>) -> Option<Verdict> {
    survey.brokers.iter().find_map(|look| {
        let (pod, member) = (look.pod?, &look.pool.member);
        // A person has acted already, and a new pod may do better, if only this one can go.
        let is_in_hand = Cause::to_restart(look).is_some()
            || look.broker.is_to_be_replaced()
            || look.broker.is_waiting()
            || look.has_stale_pod()
            || look.is_surplus();
        let fault = (pod.fault.as_ref()).filter(|_| pod.terminating || !is_in_hand);
        let (reason, words) = (fault.map(|fault| (Reason::BrokerDown, fault)))
            .or(look.denial().map(|denial| (Reason::EngineRefused, denial)))?;
        let message = format!("{} in {member}: {words}", look.name);
        Some(Verdict::yes(reason, message))
    })
}

fn refused_writes(facts: &Facts<'_>) -> Option<Verdict> {
    let (alarm, why) = health::write_ban(facts)?;
    let (survey, spec) = facts.survey.as_ref().zip(facts.spec)?;
    let is_in_hand = survey.brokers.iter().any(|it| it.broker.is_defragmenting())
        || (progress::open_wants(survey, spec, facts).iter()).any(|it| it.goal.makes_room());
    if is_in_hand {
        return None;
    }
    let sizes = survey
        .explain_fullness(spec)
        .filter(|_| survey.alarms().len() == 1);
    let why = sizes.map_or(why.to_owned(), |sizes| format!("{sizes}. {why}"));
    let message = format!("the engine refuses writes under the alarm {alarm}: {why}");
    Some(Verdict::yes(Reason::EngineAlarm, message))
}
