//! The one slot for a step, across all members.
//!
//! Whatever a step may do to a broker is noted in the record when it starts. So a step can be
//! called off at any time, and a member that does it late surprises nobody.

use super::choices::choices;
use super::fleet::{Absence, Phase};
use super::record::{EndedStep, Step};
use super::survey::{Look, Survey};
use super::{Fleet, Record, Situation};
use crate::api::{Action, Outcome, Spec, StepOrder};
use crate::names::BrokerId;

/// How far the member that has the step says that it has got.
pub fn outcome<'a>(record: &Record, now: &'a Situation<'_>) -> Option<&'a Outcome> {
    let step = record.step.as_ref()?;
    let pool = record.engine.as_ref()?.fleet.pools.get(&step.pool)?;
    let status = now
        .report(&pool.member)?
        .pools
        .get(&step.pool)?
        .step
        .as_ref()?;
    (status.id == step.order.id).then_some(&status.outcome)
}

/// Takes in the result of an engine call that is done.
pub fn finish(record: &mut Record, now: &Situation<'_>) {
    let Some(Outcome::Done { id }) = outcome(record, now) else {
        return;
    };
    let Some(action) = record.step.as_ref().map(|step| step.action().clone()) else {
        return;
    };
    if matches!(action, Action::Restart { .. }) {
        return;
    }
    let survey = Survey::of(record, now);
    let pod = action.broker().and_then(|name| {
        let present = survey.as_ref()?.look(name)?.pod.map(|pod| &pod.uid);
        // Its member may have gone unseen since the step began.
        present.or(record.sightings.get(name).map(|last| &last.pod))
    });
    let pod = pod.cloned();
    if let Some(engine) = &mut record.engine {
        take_result(&mut engine.fleet, action, id.clone(), pod, now);
    }
    end(record, true, now);
}

fn take_result(
    fleet: &mut Fleet,
    action: Action,
    new_id: Option<BrokerId>,
    pod: Option<String>,
    now: &Situation<'_>,
) {
    let broker = action.broker().and_then(|name| fleet.brokers.get_mut(name));
    match (action, broker) {
        (Action::Configure { set, .. }, _) => fleet.settings = set,
        (Action::Remove { id, .. }, broker) => {
            fleet.retired.remove(&id);
            if let Some(broker) = broker.filter(|broker| broker.id == Some(id)) {
                broker.renew(now.read);
            }
        }
        (Action::Add { .. }, Some(broker)) if broker.is_waiting() => {
            broker.id = new_id;
            broker.phase = Phase::Joining { stale_pod: pod };
        }
        (Action::Promote { id, .. } | Action::Reinstate { id, .. }, Some(broker))
            if broker.id.as_ref() == Some(&id) && broker.phase != Phase::Lost =>
        {
            broker.phase = Phase::Voter;
            broker.replacing = false;
        }
        _ => {}
    }
}

pub fn end(record: &mut Record, done: bool, now: &Situation<'_>) {
    if let Some(Step { order, .. }) = record.step.take() {
        record.last_step = Some(EndedStep {
            id: order.id,
            summary: order.summary,
            done,
        });
        record.barrier = now.read;
        record.delivered = false;
    }
}

enum Turn {
    Hold,
    End { done: bool },
    Start(Step),
}

/// Starts the next step, or ends the present one if it is over or no longer right.
pub fn steer(record: &mut Record, spec: &Spec, now: &Situation<'_>) {
    let Some(survey) = Survey::of(record, now) else {
        return;
    };
    let traits = (now.rules)(spec.engine).traits();
    let actions = choices(
        &survey,
        spec,
        traits,
        record.step.as_ref().map(Step::action),
    );
    let turn = match &record.step {
        None => first_of(actions, &survey, now).map_or(Turn::Hold, Turn::Start),
        Some(step) => review(step, outcome(record, now), actions, &survey, now),
    };
    match turn {
        Turn::Hold => {}
        Turn::End { done } => end(record, done, now),
        Turn::Start(step) => {
            let target = step.action().broker().and_then(|name| survey.look(name));
            let rolls = target.is_some_and(|look| survey.takes_target(look));
            end(record, false, now);
            start(record, step, rolls);
        }
    }
}

fn review(
    step: &Step,
    outcome: Option<&Outcome>,
    mut actions: Vec<Action>,
    survey: &Survey<'_>,
    now: &Situation<'_>,
) -> Turn {
    let current = step.action();
    let doer = survey.fleet.pools.get(&step.pool);
    if !doer.is_some_and(|pool| now.is_seen(&pool.member)) {
        return Turn::End { done: false };
    }
    if is_attained(current, survey) {
        return Turn::End { done: true };
    }
    let target = current.broker().and_then(|name| survey.look(name));
    let is_stopping = matches!(current, Action::Restart { .. })
        && target
            .and_then(|look| look.pod)
            .is_some_and(|pod| pod.terminating);
    // Nobody has asked the engine whether it can spare this one, so the order must not linger.
    let has_recovered =
        target.is_some_and(Look::claims_health) || matches!(outcome, Some(Outcome::Done { .. }));
    if matches!(current, Action::Restart { broken: true, .. }) && has_recovered && !is_stopping {
        return Turn::End { done: false };
    }
    if !survey.is_fresh() {
        return Turn::Hold;
    }

    let rank = actions.iter().position(|action| action == current);
    let can_go_on = rank.is_some() && doers(current, survey).any(|pool| pool == step.pool);
    if !can_go_on && !is_stopping {
        return Turn::End { done: false };
    }
    if outcome.is_none() {
        return Turn::Hold;
    }

    let gives_way = match current {
        // These change nothing that a quorum rests on, so the slot is free at once.
        Action::Add { .. } | Action::Configure { .. } => {
            actions
                .retain(|action| action != current && !matches!(action, Action::Configure { .. }));
            return first_of(actions, survey, now).map_or(Turn::Hold, Turn::Start);
        }
        Action::Restart { broken: true, .. } if !is_stopping => false,
        Action::Restart { .. } => {
            (actions.iter()).any(|a| matches!(a, Action::Restart { broken: true, .. }))
        }
        _ => {
            (actions.iter().take(rank.unwrap_or(0))).any(|a| !matches!(a, Action::Configure { .. }))
        }
    };
    if gives_way {
        Turn::End { done: false }
    } else {
        Turn::Hold
    }
}

/// The leader may see a step's effect before it hears from the member that did it.
fn is_attained(action: &Action, survey: &Survey<'_>) -> bool {
    let target = action.broker().and_then(|name| survey.look(name));
    match action {
        Action::Restart { pod, .. } => target
            .and_then(|look| look.pod)
            .is_none_or(|now| now.uid != *pod),
        Action::Promote { .. } => target.is_some_and(|look| look.broker.phase == Phase::Voter),
        Action::Remove { id, .. } => {
            !survey.fleet.retired.contains_key(id)
                && target.is_none_or(|look| look.broker.id.as_ref() != Some(id))
        }
        Action::Resume { id, .. } => survey.identity(id).is_some_and(|known| !known.drained),
        Action::Add { .. } | Action::Reinstate { .. } | Action::Configure { .. } => false,
    }
}

/// The pools that could do an action: a broker's own for a restart, else any with a healthy voter.
fn doers<'a>(action: &'a Action, survey: &'a Survey<'_>) -> impl Iterator<Item = &'a str> {
    let can_do = move |look: &&Look<'_>| match action {
        Action::Restart { broker, .. } => look.name == broker,
        Action::Remove { broker, .. } => look.name != broker && look.is_healthy_voter(),
        _ => look.is_healthy_voter(),
    };
    survey
        .brokers
        .iter()
        .filter(can_do)
        .map(|look| look.broker.pool.as_str())
}

fn first_of(actions: Vec<Action>, survey: &Survey<'_>, now: &Situation<'_>) -> Option<Step> {
    actions
        .into_iter()
        .filter(|_| survey.is_fresh())
        .find_map(|action| {
            let pool = doers(&action, survey).next()?.to_owned();
            let order = StepOrder {
                id: now.read,
                summary: describe(&action, survey),
                action,
            };
            Some(Step { pool, order })
        })
}

fn describe(action: &Action, survey: &Survey<'_>) -> String {
    match action {
        Action::Restart {
            broker,
            broken: false,
            ..
        } if survey.voters() <= 2 => format!(
            "restarting {broker}; with fewer than three voters, the engine is unavailable meanwhile"
        ),
        Action::Restart { broker, .. } => format!("restarting {broker}"),
        Action::Resume { broker, .. } => format!("giving {broker} its work back"),
        Action::Add { broker } => format!("adding {broker} to the engine"),
        Action::Promote { broker, .. } => format!("promoting {broker} to a voter"),
        Action::Remove { broker, id } => format!("removing {broker} (id {id}) from the engine"),
        Action::Reinstate { broker, .. } => format!("calling off the removal of {broker}"),
        Action::Configure { .. } => "applying spec.config".to_owned(),
    }
}

fn start(record: &mut Record, step: Step, rolls: bool) {
    let Some(engine) = &mut record.engine else {
        return;
    };
    let fleet = &mut engine.fleet;
    if matches!(step.action(), Action::Add { .. } | Action::Remove { .. }) {
        // The founders' list is about to be out of date, so one that is late must join instead.
        for broker in fleet
            .brokers
            .values_mut()
            .filter(|broker| broker.phase == Phase::Founding)
        {
            broker.phase = Phase::Joining { stale_pod: None };
        }
    }

    let broker = step
        .action()
        .broker()
        .and_then(|name| fleet.brokers.get_mut(name));
    match (step.action(), broker) {
        (Action::Restart { pod, .. }, Some(broker)) => {
            if let Some(pool) = fleet.pools.get_mut(&broker.pool).filter(|_| rolls) {
                pool.template = pool.target.clone();
            }
            broker.absence = Some(Absence::Restarted { pod: pod.clone() });
        }
        (Action::Remove { id, .. }, Some(broker)) if broker.id.as_ref() == Some(id) => {
            broker.phase = Phase::Leaving;
        }
        (Action::Configure { set, unset }, _) => {
            let changing = set
                .iter()
                .filter(|(key, value)| fleet.settings.get(*key) != Some(value));
            let unknown: Vec<_> = changing.map(|(key, _)| key).chain(unset).cloned().collect();
            fleet.doubt(unknown);
        }
        _ => {}
    }
    record.step = Some(step);
}
