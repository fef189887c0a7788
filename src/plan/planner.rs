//! From a record and the members' reports to the next record.

use super::survey::Survey;
use super::{
    Record, Situation, agreement, founding, lifecycle, mixed, roster, steps, summary, teardown,
};
use crate::api::{ConditionType, Problem, Reason, Spec, Verdict};
use crate::format;

/// The next record, which at rest equals the last; `None` once there is nothing to remember.
pub fn plan(last: Option<&Record>, now: &Situation<'_>) -> Option<Record> {
    // A member can have gone back to an earlier version since the record was written.
    let in_force = last.map_or(Ok(()), |last| mixed::check_readable(last, now));
    let mut obstacles = Obstacles {
        versions: in_force.and_then(|()| mixed::check_read(now)).err(),
        ..Obstacles::default()
    };
    let now = &mixed::without_non_readers(last, now);

    let mut record = last.cloned().unwrap_or_default();
    agreement::note_copies(&mut record, now);
    if last.is_none() {
        agreement::authors(&record).next()?;
        record.barrier = now.read;
    }

    teardown::advance(&mut record, now);
    if teardown::is_over(&record, now) {
        return None;
    }

    if record.teardown.is_none() {
        obstacles.refusal = agreement::accept(&mut record, now).err();
    }
    agreement::note_drift(&mut record, now);

    let spec = record.spec.as_ref().and_then(|spec| spec.parse().ok());
    if let (Some(spec), None) = (&spec, &record.teardown) {
        obstacles.leftovers = founding::found_or_adopt(&mut record, spec, now).err();
        manage_engine(&mut record, spec, now);
    }
    summary::write(&mut record, spec.as_ref(), &obstacles, now);
    let record = format::lower(record, now.format());
    Some(match check_writable(&record, last, now) {
        Ok(()) => record,
        Err(problem) => held_back(last, &problem),
    })
}

/// What planning found that only a person can mend.
#[derive(Default)]
pub(super) struct Obstacles {
    /// Why the spec that the authors agree on was not accepted.
    pub refusal: Option<Problem>,
    /// Why the engine can be neither founded nor adopted.
    pub leftovers: Option<Problem>,
    /// Why some member's operator can take no part.
    pub versions: Option<Problem>,
}

fn manage_engine(record: &mut Record, spec: &Spec, now: &Situation<'_>) {
    steps::finish(record, now);
    lifecycle::observe(record, now);
    roster::follow_spec(record, spec, now);
    roster::take_back_untried_templates(record, now);
    if !spec.is_paused() {
        roster::call_off_joins(record, now);
        roster::write_off(record, now);
        roster::move_idle_templates(record, now);
    }
    steps::steer(record, spec, now);
    roster::prune(record, spec);

    let delivered = Survey::of(record, now).map(|survey| survey.brokers.iter().all(|b| b.fresh));
    record.delivered |= delivered.unwrap_or(false);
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
    if serde_json::from_slice::<Record>(&json).ok().as_ref() != Some(record) {
        let message = "the record of this StretchCluster would not read back as it was written; \
                       revert the last change, and report this as a bug";
        return Err(Problem::new(Reason::InvalidSpec, message));
    }
    // A member that cannot read the last record loses nothing by the next.
    let was_readable = last.is_none_or(|last| mixed::check_readable(last, now).is_ok());
    if was_readable {
        mixed::check_readable(record, now)?;
    }
    Ok(())
}

/// The last record, saying why there is no next one.
fn held_back(last: Option<&Record>, Problem { reason, message }: &Problem) -> Record {
    let mut record = last.cloned().unwrap_or_default();
    let verdicts = ConditionType::ALL.map(|condition| match condition {
        ConditionType::Stalled => (condition, Verdict::yes(*reason, message)),
        _ => (condition, Verdict::unknown(*reason, message)),
    });
    record.summary = super::record::Summary {
        verdicts: verdicts.into(),
        ..Default::default()
    };
    record
}
