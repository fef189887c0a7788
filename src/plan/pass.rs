//! From a record and the members' reports to the next record.

use std::time::Duration;

use jiff::Timestamp;

use super::admission::{agreement, consent, settings, versions};
use super::backup::{assignment, jobs, restore};
use super::credentials::{authority, clients, custody, rotation};
use super::lifecycle::{founding, group_merge, group_recovery, inquiry, pools, teardown};
use super::membership::{identities, phases};
use super::observed::{Situation, Survey};
use super::record::{Change, Changes, Operation, Record, Summary};
use super::rollout::{canary, evictions, leadership};
use super::status::facts::Facts;
use super::status::stall::Obstacles;
use super::steps::slot;
use crate::api::{ConditionType, Problem, Reason, Spec, Verdict};
use crate::format;

/// The next record, which at rest equals the last; `None` once there is nothing to remember.
pub fn plan(last: Option<&Record>, now: &Situation<'_>) -> Option<Record> {
    let mut record = format::lower_if_enough(decide(last, now)?, now.format());
    let mut written = check_writable(&record, last, now);
    // The history must never be what keeps a record from being written.
    let is_too_large = matches!(&written, Err(it) if it.reason == Reason::RecordTooLarge);
    if is_too_large && record.journal.forget_history() {
        written = check_writable(&record, last, now);
    }
    Some(written.map_or_else(|problem| held_back(last, &problem), |()| record))
}

/// How soon to plan again though no report changes, for a record whose barrier has stood for `idle`.
pub fn next_deadline(record: &Record, idle: Duration, time: Timestamp) -> Option<Duration> {
    let is_timed = record.summary.has_deadline() && !record.overdue;
    let spec = is_timed.then(|| record.spec()).flatten();
    let for_progress = spec.map(|spec| spec.progress_deadline().saturating_sub(idle));
    let for_job = record
        .job
        .as_ref()
        .filter(|job| job.is_pending())
        .and_then(|job| job.deadline);
    let times = record
        .maintenance
        .next_time(time)
        .into_iter()
        .chain(
            for_job
                .into_iter()
                .chain(record.replication().and_then(|it| it.damping.due))
                .filter(|it| *it > time),
        )
        .chain(record.engine().and_then(|it| it.secrets.next_time(time)));
    let is_joining =
        (record.fleet()).is_some_and(|fleet| fleet.brokers.values().any(|it| it.is_arriving()));
    let for_join = jobs::SLOW_JOIN
        .checked_sub(idle)
        .filter(|left| is_joining && !left.is_zero());
    let waits = times.map(|it| it.duration_since(time).unsigned_abs());
    waits.chain(for_progress).chain(for_join).min()
}

/// The next record, whether or not every member could read it.
pub fn decide(last: Option<&Record>, now: &Situation<'_>) -> Option<Record> {
    let mut record = last.cloned().unwrap_or_default();
    let mut obstacles = Obstacles::default();
    if now.has_newest_format() {
        run(&mut record, now, group_recovery::begin);
    }
    let now = &*now.in_its_own_epoch();
    if now.has_newest_format() {
        let (changes, divergence) = group_merge::merge(&record, now).unwrap_or_default();
        record.apply(changes);
        if divergence.is_none() {
            run(&mut record, now, group_recovery::note_heard);
        }
        obstacles.divergence = divergence;
    }
    obstacles.absence = versions::check_members(last, &record, now).err();
    let now = &versions::without_non_readers(Some(&record), now);

    run(&mut record, now, agreement::note_copies);
    if last.is_none() {
        agreement::authors(&record).next()?;
        record.apply(vec![Change::Barrier(now.read)]);
    }
    if record.operation.is_none() {
        run(&mut record, now, teardown::release_lone_deletions);
        run(&mut record, now, teardown::begin_if_asked);
    }
    match record.operation {
        Some(Operation::Teardown(_)) => run(&mut record, now, teardown::advance),
        None => {
            obstacles.refusal = agreement::accept(&record, now)
                .map(|changes| record.apply(changes))
                .err()
        }
    }
    if teardown::is_over(&record, now) {
        return None;
    }
    run(&mut record, now, agreement::note_drift);

    let spec = record.spec();
    if let (Some(spec), None) = (&spec, &record.operation) {
        if record.engine().is_none() {
            run(&mut record, now, founding::note_holders);
            obstacles.leftovers = founding::found_or_adopt(&record, spec, now)
                .map(|changes| record.apply(changes))
                .err();
        }
        manage(&mut record, spec, now);
    }
    record.apply(conclude(&record, spec.as_ref(), &obstacles, now));
    record.apply(vec![Change::Allowance(
        spec.and_then(|spec| evictions::next(&record, &spec, now)),
    )]);
    Some(record)
}

fn run(
    record: &mut Record,
    now: &Situation<'_>,
    stage: fn(&Record, &Situation<'_>) -> Option<Changes>,
) {
    record.apply(stage(record, now).unwrap_or_default());
}

/// `None` if it has nothing to change.
type Stage = fn(&Survey<'_>) -> Option<Changes>;

#[derive(Clone, Copy)]
enum When {
    Always,
    /// No restore has stopped the brokers. Stopped ones show nothing, and no step could be done.
    Running,
    /// Nor is the spec paused, nor a member awaited.
    Active,
}

/// What a pass does for an engine, in order. Each stage sees what those before it have changed, so after a
/// decision no report is fresh.
const STAGES: &[(When, Stage)] = &[
    (When::Active, founding::advance),
    // Take in what has happened.
    (When::Running, slot::finish_step),
    (When::Running, phases::note_cluster_id),
    (When::Running, phases::note_last_seen),
    (When::Running, settings::note_strayed),
    (When::Running, phases::advance),
    // Work out what is wanted.
    (When::Running, group_recovery::replace_doubtful_keys),
    (When::Running, clients::follow_spec),
    (When::Always, pools::follow_spec),
    // A canary that makes way for another pool first gives its template back, if it can.
    (When::Running, canary::revert_if_idle),
    (When::Running, canary::release),
    // Decide what needs no step.
    (When::Active, identities::call_off_joins),
    (When::Active, identities::give_up),
    (When::Active, canary::move_idle_pool),
    (When::Active, authority::follow_spec),
    (When::Active, authority::outrun_expiry),
    (When::Active, rotation::advance),
    (When::Running, |survey| {
        survey.rules.maintenance().observe(survey)
    }),
    (When::Running, leadership::choose_successor),
    // Take one step.
    (When::Running, slot::steer),
    (When::Running, pools::prune),
    (When::Running, slot::confirm),
    // What goes on beside the steps.
    (When::Always, restore::advance),
    (When::Always, jobs::advance),
    (When::Always, jobs::inspect_a_slow_join),
    (When::Always, assignment::hear_agent),
    (When::Always, assignment::assign),
    (When::Always, inquiry::pose),
    (When::Always, clients::note_external_addresses),
    (When::Always, consent::follow_client_members),
    (When::Always, custody::note_departures),
];

fn manage(record: &mut Record, spec: &Spec, now: &Situation<'_>) {
    let mut stages = STAGES.iter();
    while let Some(changes) = Survey::of(record, spec, now).and_then(|survey| {
        let is_due = |when| match when {
            When::Always => true,
            When::Running => !survey.fleet.is_stopped(),
            When::Active => !survey.fleet.is_stopped() && survey.is_active(),
        };
        stages.find_map(|(when, stage)| {
            is_due(*when)
                .then(|| stage(&survey))?
                .filter(|it| !it.is_empty())
        })
    }) {
        record.apply(changes);
    }
}

/// Decides what follows from the work that is left, and sums the record up.
fn conclude(
    record: &Record,
    spec: Option<&Spec>,
    obstacles: &Obstacles,
    now: &Situation<'_>,
) -> Changes {
    let facts = Facts::new(record, spec, now);
    let progressing = facts.progressing();
    let has_work = progressing.is_true();
    // The deadline is for one step, so it starts anew with each decision and each piece of work.
    let is_new_work = progressing.is_timed() && !record.summary.has_deadline();
    let is_same_wait =
        progressing.is_timed() && !is_new_work && record.journal.barrier() != now.read;
    let is_late = spec.is_some_and(|spec| now.idle >= spec.progress_deadline());
    let overdue = is_same_wait && (record.overdue || is_late);
    let mut changes = vec![Change::Conclude {
        // One broker at a time goes for node drains too.
        may_evict: facts.are_all_healthy() && !has_work && record.step.is_none(),
        summary: facts.summary(progressing, obstacles, overdue),
        overdue,
    }];
    changes.extend(is_new_work.then_some(Change::Barrier(now.read)));
    changes
}

/// Admission has refused what it could foresee, so this is a last guard.
fn check_writable(
    record: &Record,
    last: Option<&Record>,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    if Some(record) == last {
        return Ok(());
    }
    let json = serde_json::to_vec(record).unwrap_or_default();
    if json.len() > Record::MAX_BYTES {
        let message = "the record of this StretchCluster would pass 240 KiB; make the spec smaller";
        return Err(Problem::new(Reason::RecordTooLarge, message));
    }
    if record.fleet().is_some_and(|fleet| !fleet.is_whole()) {
        let message = "the record of this StretchCluster would name a pool or a template that it lacks; report this as a bug";
        return Err(Problem::new(Reason::InvalidSpec, message));
    }
    let is_tried = last.is_some_and(|last| users_json(last) == users_json(record));
    if !is_tried && serde_json::from_slice::<Record>(&json).ok().as_ref() != Some(record) {
        let message = "the record of this StretchCluster would not read back as it was written; \
                       revert the last change, and report this as a bug";
        return Err(Problem::new(Reason::InvalidSpec, message));
    }
    // A member that cannot read the last record loses nothing by the next.
    let was_unreadable = || last.is_some_and(|last| versions::check_readable(last, now).is_err());
    versions::check_readable(record, now)
        .or_else(|problem| was_unreadable().then_some(()).ok_or(problem))
}

/// The parts that hold JSON of a user's making. Most writes leave them as they were.
fn users_json(record: &Record) -> impl PartialEq {
    let of_fleet = (record.fleet()).map(|fleet| (&fleet.templates, &fleet.settings));
    let settings_step = (record.step.as_ref()).filter(|step| step.action().broker().is_none());
    (record.raw_spec(), of_fleet, settings_step)
}

/// The last record, saying why there is no next one.
fn held_back(last: Option<&Record>, Problem { reason, message }: &Problem) -> Record {
    let verdicts = ConditionType::ALL.map(|condition| match condition {
        ConditionType::Stalled => (condition, Verdict::yes(*reason, message)),
        _ => (condition, Verdict::unknown(*reason, message)),
    });
    let mut record = last.cloned().unwrap_or_default();
    record.apply(vec![Change::Conclude {
        summary: Summary {
            verdicts: verdicts.into(),
            ..Summary::default()
        },
        overdue: record.overdue,
        may_evict: false,
    }]);
    record
}
