//! From a record and the members' reports to the next record.

use super::survey::Survey;
use super::{Record, Situation, agreement, founding, lifecycle, roster, steps, summary, teardown};
use crate::api::{ConditionType, Problem, Reason, Spec, Verdict};

/// The next record, which at rest equals the last; `None` once there is nothing to remember.
pub fn plan(last: Option<&Record>, now: &Situation<'_>) -> Option<Record> {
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

    let mut obstacles = Obstacles::default();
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
    Some(within_limit(record, last))
}

/// What planning found that only a person can mend.
#[derive(Default)]
pub(super) struct Obstacles {
    /// Why the spec that the authors agree on was not accepted.
    pub refusal: Option<Problem>,
    /// Why the engine can be neither founded nor adopted.
    pub leftovers: Option<Problem>,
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

/// Admission leaves room for all that a record gains later, so this is a last guard.
fn within_limit(record: Record, last: Option<&Record>) -> Record {
    let size = || serde_json::to_vec(&record).map_or(usize::MAX, |json| json.len());
    if Some(&record) == last || size() <= Record::MAX_BYTES {
        return record;
    }
    let mut record = last.cloned().unwrap_or_default();
    let message = "the record of this StretchCluster would pass 128 KiB; make the spec smaller";
    let verdicts = ConditionType::ALL.map(|condition| match condition {
        ConditionType::Stalled => (condition, Verdict::yes(Reason::RecordTooLarge, message)),
        _ => (condition, Verdict::unknown(Reason::RecordTooLarge, message)),
    });
    record.summary = super::record::Summary {
        verdicts: verdicts.into(),
        ..Default::default()
    };
    record
}
