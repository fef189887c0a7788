//! From a record and the members' reports to the next record.

use std::time::Duration;

use jiff::Timestamp;

use super::editor::Editor;
use super::look::Look;
use super::record::{Operation, Record, Summary};
use super::situation::Situation;
use super::summary::{Facts, Obstacles};
use super::{agreement, allowance, founding, group_recovery, jobs, mixed, teardown};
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
    let is_timed = record.summary.holds(ConditionType::Progressing) && !record.overdue;
    let spec = is_timed.then(|| record.spec()).flatten();
    let for_progress = spec.map(|spec| spec.progress_deadline().saturating_sub(idle));
    let for_job = record
        .job
        .as_ref()
        .filter(|job| job.is_pending())
        .and_then(|job| job.deadline);
    let times = record
        .upkeep
        .next_time(time)
        .into_iter()
        .chain(for_job.filter(|it| *it > time))
        .chain(record.engine().and_then(|it| it.secrets.next_time(time)));
    let is_joining =
        (record.fleet()).is_some_and(|fleet| fleet.brokers.values().any(|it| it.is_joining()));
    let for_join = jobs::SLOW_JOIN
        .checked_sub(idle)
        .filter(|left| is_joining && !left.is_zero());
    let waits = times.map(|it| it.duration_since(time).unsigned_abs());
    waits.chain(for_progress).chain(for_join).min()
}

/// The next record, whether or not every member could read it.
pub fn decide(last: Option<&Record>, now: &Situation<'_>) -> Option<Record> {
    // A member can have gone back to an earlier version since the record was written.
    let versions = mixed::check_supported(now)
        .and_then(|()| last.map_or(Ok(()), |last| mixed::check_readable(last, now)))
        .and_then(|()| mixed::check_read(now));
    let mut record = last.cloned().unwrap_or_default();
    let mut obstacles = Obstacles {
        divergence: group_recovery::reconcile(&mut record, now).err(),
        absence: versions
            .and_then(|()| mixed::check_watched(&record, now))
            .err(),
        ..Obstacles::default()
    };
    let now = &mixed::without_non_readers(Some(&record), now);
    agreement::note_copies(&mut record, now);
    if last.is_none() {
        agreement::authors(&record).next()?;
        record.journal.raise_barrier(now.read);
    }
    if record.operation.is_none() {
        teardown::begin_if_asked(&mut record, now);
    }
    match &mut record.operation {
        Some(Operation::Teardown(_)) => teardown::advance(&mut record, now),
        None => obstacles.refusal = agreement::accept(&mut record, now).err(),
    }
    if teardown::is_over(&record, now) {
        return None;
    }
    agreement::note_drift(&mut record, now);

    let spec = record.spec();
    if let (Some(spec), None) = (&spec, &record.operation) {
        obstacles.leftovers = founding::found_or_adopt(&mut record, spec, now).err();
        if let Some(editor) = Editor::of(&mut record, spec, now) {
            editor.manage();
        }
    }
    conclude(&mut record, spec.as_ref(), &obstacles, now);
    Some(record)
}

impl Editor<'_> {
    fn manage(mut self) {
        self.inquiry.take();
        self.advance_founding();
        match self.fleet.is_stopped() {
            // Brokers that we have stopped show nothing, and no step could be done.
            true => self.follow_spec(),
            false => self.tend_brokers(),
        }
        self.advance_restore();
        self.advance_job();
        self.assign_backups();
        self.note_entrances();
        self.follow_client_members();
        self.note_custody();
    }

    fn tend_brokers(&mut self) {
        self.finish_step();
        self.observe();
        self.follow_clients();
        self.follow_spec();
        self.release_canaries();
        self.revert_idle_canary();
        if !self.spec.is_paused() && self.fleet.awaited_member().is_none() {
            self.replace_unreadable_broker();
            self.call_off_joins();
            self.give_up_identities();
            self.move_idle_pool();
            self.follow_authority();
            self.outrun_expiry();
            self.advance_rotation();
        }
        self.tend_space();
        self.tend_leadership();
        self.steer();

        self.prune();
        if !self.journal.is_confirmed() && self.survey().brokers.iter().all(Look::is_fresh) {
            self.journal.confirm();
        }
    }
}

/// Decides what follows from the work that is left, and sums the record up.
fn conclude(record: &mut Record, spec: Option<&Spec>, obstacles: &Obstacles, now: &Situation<'_>) {
    let facts = Facts::new(record, spec, now);
    let progressing = facts.progressing();
    let has_work = progressing.is_true();
    // The deadline is for one step, so it starts anew with each decision and each piece of work.
    let is_new_work = has_work && !record.summary.holds(ConditionType::Progressing);
    let is_same_wait = has_work && !is_new_work && record.journal.barrier() != now.read;
    let is_late = spec.is_some_and(|spec| now.idle >= spec.progress_deadline());
    let overdue = is_same_wait && (record.overdue || is_late);
    // One broker at a time goes for node drains too.
    let may_evict = facts.are_all_healthy() && !has_work && record.step.is_none();

    record.summary = facts.summary(progressing, obstacles, overdue);
    (record.overdue, record.may_evict) = (overdue, may_evict);
    record.allowance = spec.and_then(|spec| allowance::next(record, spec, now));
    if is_new_work {
        record.journal.raise_barrier(now.read);
    }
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
    let is_tried = last.is_some_and(|last| users_json(last) == users_json(record));
    if !is_tried && serde_json::from_slice::<Record>(&json).ok().as_ref() != Some(record) {
        let message = "the record of this StretchCluster would not read back as it was written; \
                       revert the last change, and report this as a bug";
        return Err(Problem::new(Reason::InvalidSpec, message));
    }
    // A member that cannot read the last record loses nothing by the next.
    let was_unreadable = || last.is_some_and(|last| mixed::check_readable(last, now).is_err());
    mixed::check_readable(record, now)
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
    let mut record = last.cloned().unwrap_or_default();
    let verdicts = ConditionType::ALL.map(|condition| match condition {
        ConditionType::Stalled => (condition, Verdict::yes(*reason, message)),
        _ => (condition, Verdict::unknown(*reason, message)),
    });
    record.summary = Summary {
        verdicts: verdicts.into(),
        ..Default::default()
    };
    record.may_evict = false;
    record
}
