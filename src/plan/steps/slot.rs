//! The one slot for a step, across all members.
//!
//! Whatever a step may do to a broker is noted in the record when it starts. So a step can be
//! called off at any time, and a member that does it late surprises nobody.

use super::cause::Cause;
use super::want::StepKind;
use crate::api::{Action, Outcome, StepOrder};
use crate::format;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::journal::{End, Entry, Kind};
use crate::plan::record::{Absence, Change, Changes, Fleet, Phase, Step};
use crate::plan::rollout::leadership;
use crate::plan::rules::StepEvent;

/// An action that is both wanted and safe.
type Choice = (Action, Cause);

/// Takes in the result of an engine call that is done. A restart is over only when we see its pod gone.
pub fn finish_step(survey: &Survey<'_>) -> Option<Changes> {
    let action = survey
        .action()
        .filter(|action| !matches!(action, Action::Restart { .. }))?;
    let Outcome::Done { id: new_id } = survey.step_outcome()? else {
        return None;
    };
    let read = survey.now.read;
    let mut fleet = survey.fleet.clone();
    match (
        action,
        action.broker().and_then(|name| fleet.brokers.get_mut(name)),
    ) {
        (Action::Configure { set, .. }, _) => fleet.settings.0.clone_from(set),
        (Action::Authorize { accounts }, _) => fleet
            .clients
            .get_or_insert_default()
            .note_given(accounts, read),
        (Action::Remove { id, .. }, broker) => {
            fleet.retired.remove(id);
            if let Some(broker) = broker.filter(|broker| broker.id.as_ref() == Some(id)) {
                broker.renew(read);
            }
        }
        (Action::Add { .. }, Some(broker)) if broker.is_waiting() => {
            let target = survey.target_of(action)?;
            // Its member may have gone unseen since the step began.
            let pod = target
                .pod
                .map(|pod| &pod.uid)
                .or(target.last_seen.map(|last| &last.pod));
            broker.id.clone_from(new_id);
            broker.phase = Phase::Joining {
                stale_pod: pod.cloned(),
                is_founder: false,
            };
        }
        (Action::Promote { id, .. } | Action::Reinstate { id, .. }, Some(broker))
            if broker.id.as_ref() == Some(id) && broker.phase != Phase::Lost =>
        {
            broker.move_to(Phase::Voter);
        }
        _ => {}
    }
    end_step(survey, End::Done, fleet)
}

/// Starts the next step, or ends the present one if it is over or no longer right.
pub fn steer(survey: &Survey<'_>) -> Option<Changes> {
    match &survey.record.step {
        None => start_step(survey, choices(survey).first()?),
        Some(step) => review(survey, step),
    }
}

pub fn confirm(survey: &Survey<'_>) -> Option<Changes> {
    let is_due =
        !survey.record.journal.is_confirmed() && survey.brokers.iter().all(BrokerState::is_fresh);
    is_due.then(|| vec![Change::Confirm])
}

fn choices(survey: &Survey<'_>) -> Vec<Choice> {
    let wants = survey.wants().into_iter();
    Vec::from_iter(wants.filter_map(|want| Some((want.action.ok()??, want.cause))))
}

fn review(survey: &Survey<'_>, step: &Step) -> Option<Changes> {
    let end = |end| end_step(survey, end, survey.fleet.clone());
    let current = step.action();
    let kind = survey.kind_of(current);
    let outcome = survey.step_outcome();
    let doer = survey.fleet.pools.get(&step.pool);
    if !doer.is_some_and(|pool| survey.now.is_seen(&pool.member)) {
        return end(End::CalledOff);
    }
    if is_attained(current, survey) {
        return end(End::Done);
    }
    match (kind, outcome) {
        // A member that has gone back to its earlier version cannot read this step.
        _ if !format::is_readable(current, survey.now.format()) => return end(End::CalledOff),
        // While these are being done they are no longer wanted, so only their result ends them.
        (StepKind::Lead, None) => return None,
        (StepKind::Maintenance(_), None) if current.takes_down().is_some() => return None,
        // Clients pause for each attempt, so the next waits for a new probation.
        (StepKind::Lead, Some(_)) => return end(End::CalledOff),
        _ => {}
    }
    let target = survey.target_of(current);
    let is_stopping = kind == StepKind::Restart
        && target
            .and_then(|broker| broker.pod)
            .is_some_and(|pod| pod.terminating);
    // A broken broker is restarted out of turn. If that order outlived its recovery, one failed
    // probe could later stop it while the quorum needs it.
    let has_recovered = target.is_some_and(BrokerState::claims_health)
        || matches!(outcome, Some(Outcome::Done { .. }));
    if current.mends() && has_recovered && !is_stopping {
        return end(End::CalledOff);
    }
    survey.check_fresh().ok()?;
    let choices = choices(survey);
    let rank = choices.iter().position(|(action, _)| action == current);
    let can_go_on = rank.is_some() && survey.doers(current).any(|pool| *pool == step.pool);
    if !can_go_on && !is_stopping {
        return end(End::CalledOff);
    }
    outcome?;

    // The member has tried and could not, so the step may be in the way of a more urgent one.
    let moves_brokers =
        |(action, _): &Choice| !matches!(action, Action::Configure { .. } | Action::Lead { .. });
    let is_mending_due = choices.iter().any(|(action, _)| action.mends());
    let gives_way = match kind {
        // These change nothing that a quorum rests on, so the next can start at once.
        StepKind::Add | StepKind::Configure => {
            return start_step(
                survey,
                choices
                    .iter()
                    .find(|choice| choice.0 != *current && moves_brokers(choice))?,
            );
        }
        StepKind::Restart if current.mends() && !is_stopping => false,
        StepKind::Restart if is_mending_due => true,
        StepKind::Restart => {
            let comes_first =
                |action| survey.kind_of(action).is_urgent_call() || restores_copies(action, survey);
            return start_step(
                survey,
                choices
                    .iter()
                    .find(|(action, _)| !is_stopping && comes_first(action))?,
            );
        }
        // Were it to give way to a step that gives way to it, the two would take turns for ever.
        kind if kind.is_urgent_call() => is_mending_due,
        _ => choices.iter().take(rank.unwrap_or(0)).any(moves_brokers),
    };
    gives_way.then(|| end(End::CalledOff))?
}

/// Whether an action may be what a restart is waiting for, and is sure to get under way.
///
/// Say that a partition has its replicas on east-0, north-0 and west-0, and east-0 is down for
/// good. Redpanda will not spare west-0 until it has moved that replica. That takes the removal
/// of east-0, and perhaps a new broker to move it to.
fn restores_copies(action: &Action, survey: &Survey<'_>) -> bool {
    match action {
        Action::Remove { id, .. } => {
            // A removal that has been decided on holds up all others, so it counts as well.
            let staying = survey.those(|broker| broker.phase != Phase::Leaving);
            let is_in_use = staying
                .filter_map(BrokerState::answer)
                .any(|it| it.id == *id);
            survey.identity(id).is_some_and(|it| !it.leaving) && !is_in_use
        }
        // One that had to wait would give way to the restart again, and so on for ever.
        Action::Add { .. } => {
            let mut pools = survey.now.reports().flat_map(|(_, it)| it.pools.values());
            survey.decommissions() && pools.all(|pool| pool.problem.is_none())
        }
        _ => false,
    }
}

fn end_step(survey: &Survey<'_>, end: End, mut fleet: Fleet) -> Option<Changes> {
    let mut state = survey.record.maintenance.clone();
    let event = StepEvent::Ended(end, survey.now.time);
    survey
        .rules
        .maintenance()
        .note_step(survey.action()?, event, &mut fleet, &mut state);
    Some(vec![
        Change::Fleet(fleet),
        Change::Maintenance(state),
        Change::EndStep(end, survey.now.read),
    ])
}

/// It takes the place of a step that is under way.
fn start_step(survey: &Survey<'_>, (action, cause): &Choice) -> Option<Changes> {
    let now = survey.now;
    let (_, summary) = survey.describe(action);
    let mut entry = Entry::new(now.moment(), Kind::Step, &summary);
    entry.broker = action.broker().map(str::to_owned);
    let step = Step {
        pool: survey.doers(action).next()?.clone(),
        transferees: transferees(action, survey),
        order: StepOrder {
            id: now.read,
            summary,
            action: action.clone(),
        },
    };
    let mut fleet = survey.fleet.clone();
    let mut state = survey.record.maintenance.clone();
    note_what_it_may_do(survey, action, &mut fleet);
    leadership::note_step(action, now.time, &mut state);
    survey
        .rules
        .maintenance()
        .note_step(action, StepEvent::Started, &mut fleet, &mut state);
    Some(vec![
        Change::EndStep(End::CalledOff, now.read),
        Change::Fleet(fleet),
        Change::Maintenance(state),
        Change::Note(cause.explain(entry, survey)),
        Change::StartStep(step),
    ])
}

fn note_what_it_may_do(survey: &Survey<'_>, action: &Action, fleet: &mut Fleet) {
    if matches!(action, Action::Add { .. } | Action::Remove { .. }) {
        // The founders' list is about to be out of date, so one that is late must join instead.
        for late in fleet
            .brokers
            .values_mut()
            .filter(|broker| broker.phase == Phase::Founding)
        {
            late.phase = Phase::Joining {
                stale_pod: None,
                is_founder: true,
            };
        }
    }
    match (
        action,
        action.broker().and_then(|name| fleet.brokers.get_mut(name)),
    ) {
        (Action::Restart { pod, .. }, Some(broker)) => {
            let moves_pool = survey
                .target_of(action)
                .is_some_and(|target| survey.takes_target(target));
            if let Some(pool) = fleet.pools.get_mut(&broker.pool).filter(|_| moves_pool) {
                pool.take_target();
            }
            broker.absence = Some(Absence::Restarted { pod: pod.clone() });
        }
        (_, Some(broker)) if action.takes_down().is_some() => {
            broker.absence = Some(Absence::Maintenance)
        }
        (Action::Remove { id, .. }, Some(broker)) if broker.id.as_ref() == Some(id) => {
            broker.move_to(Phase::Leaving)
        }
        (Action::Authorize { .. }, _) if let Some(clients) = &mut fleet.clients => {
            clients.given = None
        }
        (Action::Configure { set, unset }, _) => {
            let changing = set
                .keys()
                .filter(|key| survey.fleet.settings.0.get(*key) != set.get(*key));
            fleet.settings.doubt(changing.chain(unset).cloned());
        }
        _ => {}
    }
}

/// The leader may see a step's effect before it hears from the member that did it.
fn is_attained(action: &Action, survey: &Survey<'_>) -> bool {
    let target = survey.target_of(action);
    match action {
        Action::Restart { pod, .. } => target
            .and_then(|broker| broker.pod)
            .is_none_or(|present| present.uid != *pod),
        Action::Promote { .. } => target.is_some_and(|broker| broker.phase == Phase::Voter),
        Action::Remove { id, .. } => {
            !survey.fleet.retired.contains_key(id)
                && target.is_none_or(|broker| broker.id.as_ref() != Some(id))
        }
        Action::Resume { id, .. } => survey.identity(id).is_some_and(|known| !known.drained),
        _ => survey.rules.maintenance().is_attained(survey, action),
    }
}

/// Leadership moves at a rollout's last restart but one. A broker that starts opens connections to
/// the leader, and a leader that is stopped next may wait for seconds until they time out.
fn transferees(action: &Action, survey: &Survey<'_>) -> Vec<String> {
    let (rolled, behind): (Vec<_>, Vec<_>) = survey
        .those(|broker| Some(broker.name) != action.broker() && broker.phase == Phase::Voter)
        .partition(|broker| broker.last_template() == Some(&broker.pool.target));
    match matches!(action, Action::Restart { broken: false, .. }) && behind.len() == 1 {
        true => Vec::from_iter(rolled.iter().map(|broker| broker.name.to_owned())),
        false => Vec::new(),
    }
}
