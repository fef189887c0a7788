//! Deletion. An engine goes only when every author has been seen to delete it.

use super::record::{Origin, Teardown};
use super::{Holdings, Record, Report, Situation, agreement, steps};
use crate::api::{DeletionPolicy, RawSpec};

pub fn advance(record: &mut Record, now: &Situation<'_>) {
    if record.teardown.is_none() {
        release_lone_deletions(record, now);
        begin(record, now);
    }
    let (barrier, has_engine) = (record.barrier, record.engine.is_some());
    if let Some(Teardown { policy, pending }) = &mut record.teardown {
        pending.retain(|member| {
            let report = now.report_after(member, barrier);
            let is_clear = report.is_some_and(|report| is_clear(report, has_engine, *policy));
            now.members.contains_key(member) && !is_clear
        });
    }
}

/// Whether the record has done its work, and the name is free again.
pub fn is_over(record: &Record, now: &Situation<'_>) -> bool {
    let Some(teardown) = &record.teardown else {
        // Without a spec, its only copy went before any member was given anything.
        return record.copies.is_empty() && (record.spec.is_none() || has_vanished(record, now));
    };
    let is_held = |report: &Report| report.copy.as_ref().is_some_and(|copy| copy.deleted);
    teardown.pending.is_empty() && !now.reports().any(|(_, report)| is_held(report))
}

/// Whether every member has tried to carry the record out, and still holds nothing at all. That is
/// what is left when the namespace has been deleted everywhere.
fn has_vanished(record: &Record, now: &Situation<'_>) -> bool {
    now.members.keys().all(|member| {
        let report = now.report_after(member, record.barrier);
        report.is_some_and(|report| report.holdings == Holdings::default())
    })
}

/// Lets a deleted copy go once another member has said, since that deletion, that its own stays.
/// Until then it is held, so that the deletion is not forgotten while that member is dark.
fn release_lone_deletions(record: &mut Record, now: &Situation<'_>) {
    let staying = agreement::live_authors(record).filter_map(|(member, _)| now.report(member));
    let confirmed_at = staying.filter_map(|report| report.acted_on).max();
    for copy in record.copies.values_mut() {
        if matches!(copy.origin, Origin::Deleted(since) if confirmed_at > Some(since)) {
            copy.origin = Origin::Released;
        }
    }
}

fn begin(record: &mut Record, now: &Situation<'_>) {
    let is_deleted = (record.copies.values()).any(|copy| matches!(copy.origin, Origin::Deleted(_)));
    if !is_deleted || agreement::live_authors(record).next().is_some() {
        return;
    }
    let spec = record.spec.as_ref().and_then(|spec| spec.parse().ok());
    // Volumes go only if the copies that were deleted ask for that too: one of them may have been
    // changed to Retain just before, or while it could not be accepted. One that differs from the
    // spec in force and cannot be read is taken to say so.
    let in_force = record.spec.as_ref().map(RawSpec::digest);
    let all_ask_to_delete = agreement::authors(record)
        .filter(|(_, copy)| Some(&copy.digest) != in_force.as_ref())
        .all(|(member, _)| {
            let copy = now.report(member).and_then(|report| report.copy.as_ref());
            let spec = copy.and_then(|copy| copy.spec.as_ref()?.parse().ok());
            spec.is_some_and(|spec| spec.deletion_policy() == DeletionPolicy::Delete)
        });
    let policy = spec
        .as_ref()
        .filter(|_| all_ask_to_delete)
        .map(|spec| spec.deletion_policy());
    record.teardown = Some(Teardown {
        policy: policy.unwrap_or(DeletionPolicy::Retain),
        // Without a spec, no member was given anything.
        pending: (now.members.keys().filter(|_| spec.is_some()).cloned()).collect(),
    });
    steps::end(record, false, now);
    record.barrier = now.read;
    if let Some(engine) = &mut record.engine {
        engine.fleet.abandoned = true;
    }
}

/// Without an engine, whatever else bears the name was never this record's to delete.
fn is_clear(report: &Report, has_engine: bool, policy: DeletionPolicy) -> bool {
    let held = &report.holdings;
    let has_mirror = report.copy.as_ref().is_some_and(|copy| copy.is_mirror);
    let has_leftovers = match policy {
        DeletionPolicy::Retain => held.objects || (held.shared_secret && !held.volumes),
        DeletionPolicy::Delete => held.objects || held.shared_secret || held.volumes,
    };
    !(has_mirror || has_engine && has_leftovers)
}
