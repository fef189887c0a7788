//! Chooses the pool beside which the backups are taken, and another when that one cannot.

use jiff::SignedDuration;

use crate::api::{BackupStatus, Pool, Reason, Store};
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::{Assignment, Change, Changes};

/// How long an agent may fail before another member gets to try.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);

pub fn hear_agent(survey: &Survey<'_>) -> Option<Changes> {
    let mut assignment = survey.record.assignment.as_deref()?.clone();
    let Some(store) = store(survey) else {
        return Some(vec![Change::Assignment(None)]);
    };
    if assignment.url != store.url {
        assignment.url.clone_from(&store.url);
        assignment.known = BackupStatus::default();
    }
    let heard = survey.orders().archiving(&assignment.pool, survey.now);
    if let Some(heard) = heard {
        assignment.known = heard.known.clone().unwrap_or(assignment.known);
        assignment
            .asked
            .take_if(|asked| heard.answered >= Some(*asked));
    }
    let works = heard
        .is_some_and(|it| matches!(it.verdict.reason, Reason::AsExpected | Reason::TrialFailed));
    assignment
        .outgoing
        .take_if(|pool| works || unfitness(survey, pool, store).is_some());
    // No agent anywhere could read an engine that does not serve.
    let is_excused = heard.is_some_and(|it| it.known.is_some()) && !survey.serves();
    let is_troubled =
        heard.is_none_or(|it| it.verdict.reason == Reason::BackupFailing) && !is_excused;
    assignment.troubled_since =
        is_troubled.then(|| assignment.troubled_since.unwrap_or(survey.now.time));
    Some(vec![Change::Assignment(Some(assignment))])
}

pub fn assign(survey: &Survey<'_>) -> Option<Changes> {
    let store = store(survey)?;
    let before = survey.record.assignment.as_deref();
    let present = before.map(|it| it.pool.as_str());
    // With nobody to take over, the last assignee goes on as well as it can.
    let pool = next_assignee(survey, present, store)?;
    let member = |pool: &str| survey.spec.pool(pool).map(|pool| &pool.member);
    let unfitness = present.map_or(Some("spec.backup asks for them".to_owned()), |pool| {
        unfitness(survey, pool, store)
    });
    let troubled_since = before.and_then(|it| it.troubled_since);
    let has_failed_for_long =
        troubled_since.is_some_and(|since| survey.now.time.duration_since(since) >= PATIENCE);
    let is_elsewhere = present.and_then(member) != Some(&pool.member);
    if !(unfitness.is_some() || has_failed_for_long || (is_elsewhere && has_just_stopped(survey))) {
        return None;
    }
    let outgoing = before.and_then(|it| {
        it.outgoing
            .clone()
            .or(unfitness.is_none().then(|| it.pool.clone()))
    });
    let mut changes = vec![Change::Assignment(Some(Assignment {
        // A member runs one agent.
        outgoing: outgoing.filter(|outgoing| member(outgoing) != Some(&pool.member)),
        pool: pool.name.clone(),
        troubled_since: None,
        asked: before.and_then(|it| it.asked),
        known: before.map(|it| it.known.clone()).unwrap_or_default(),
        url: store.url.clone(),
    }))];
    // A store that is down sends the assignment round and round, which would flood the history.
    if let Some(why) = unfitness {
        let entry = survey
            .now
            .decision(format!("having {} take the backups", pool.member));
        changes.push(Change::Note(entry.because(why)));
    }
    Some(changes)
}

/// From when there is something to back up.
fn store<'a>(survey: &Survey<'a>) -> Option<&'a Store> {
    let backup = survey.spec.backup.as_ref()?;
    survey.fleet.timeline().map(|_| &backup.store)
}

/// As when its node is drained, and its member has no other. If the next fails too, the fault is
/// probably everywhere, and that one gets its minute.
fn has_just_stopped(survey: &Survey<'_>) -> bool {
    let first = survey
        .record
        .assignment
        .as_ref()
        .filter(|it| it.outgoing.is_none());
    let heard = first.and_then(|it| survey.orders().archiving(&it.pool, survey.now));
    heard.is_some_and(|it| it.verdict.reason == Reason::BackupFailing && it.known.is_none())
        && survey.now.has_newest_format()
}

fn unfitness(survey: &Survey<'_>, pool: &str, store: &Store) -> Option<String> {
    let Some(Pool { member, .. }) = survey.spec.pool(pool).filter(|pool| pool.replicas > 0) else {
        return Some(format!("the spec has no brokers in pool {pool}"));
    };
    match survey.now.report(member) {
        None => Some(format!("{member} cannot be seen")),
        Some(report) => report
            .missing_secret(store)
            .map(|secret| format!("{member} has no Secret {secret}")),
    }
}

/// The pools take turns by name. One with a healthy voter to read from comes before the rest.
fn next_assignee<'a>(
    survey: &Survey<'a>,
    present: Option<&str>,
    store: &Store,
) -> Option<&'a Pool> {
    let candidates = survey.spec.pools.iter().filter(|pool| {
        let has_keys = survey
            .now
            .report(&pool.member)
            .and_then(|report| report.has_keys_to(store));
        pool.replicas > 0 && has_keys == Some(true) && Some(&*pool.name) != present
    });
    candidates.min_by_key(|pool| {
        let has_voter = survey
            .with_pods_in(&pool.name)
            .any(BrokerState::is_healthy_voter);
        (!has_voter, Some(&*pool.name) < present, &pool.name)
    })
}
