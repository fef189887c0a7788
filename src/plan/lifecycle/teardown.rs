//! Deletion. An engine goes only when every author has been seen to delete it.

use crate::api::DeletionPolicy;
use crate::plan::admission::agreement;
use crate::plan::observed::{Holdings, Report, Situation};
use crate::plan::record::journal::End;
use crate::plan::record::{
    Change, Changes, CopyState, Life, Operation, Origin, Purpose, Record, Teardown,
};
use crate::text::list;

/// Notes the members that have cleared their objects away.
pub fn advance(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    let mut teardown = record.teardown()?.clone();
    teardown.pending.retain(|member| {
        let report = now.report_after(member, record.journal.barrier());
        let is_clear = report
            .is_some_and(|report| is_clear(report, record.engine().is_some(), teardown.policy));
        now.members.contains_key(member) && !is_clear
    });
    Some(vec![Change::Operation(Operation::Teardown(teardown))])
}

/// Whether the record has done its work, and the name is free again.
pub fn is_over(record: &Record, now: &Situation<'_>) -> bool {
    let Some(teardown) = record.teardown() else {
        // Without a spec, its only copy went before any member was given anything.
        return record.copies.is_empty()
            && (record.life == Life::Proposed || has_vanished(record, now));
    };
    let is_held = |report: &Report| report.copy.as_ref().is_some_and(|copy| copy.deleted);
    teardown.pending.is_empty() && !now.reports().any(|(_, report)| is_held(report))
}

/// Whether every member has tried to carry the record out, and still holds nothing at all. That is
/// what is left when the namespace has been deleted everywhere.
fn has_vanished(record: &Record, now: &Situation<'_>) -> bool {
    now.members.keys().all(|member| {
        let report = now.report_after(member, record.journal.barrier());
        report.is_some_and(|report| report.holdings == Holdings::default())
    })
}

/// Lets a deleted copy go once another member has said, since that deletion, that its own stays.
/// Until then it is held, so that the deletion is not forgotten while that member is dark.
pub fn release_lone_deletions(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    let staying = agreement::live_authors(record).filter_map(|(member, _)| now.report(member));
    let confirmed_at = staying.filter_map(|report| report.acted_on).max();
    let is_due = |copy: &CopyState| matches!(copy.origin, Origin::Deleted(since) if confirmed_at > Some(since));
    let mut copies = record
        .copies
        .values()
        .any(is_due)
        .then(|| record.copies.clone())?;
    for copy in copies.values_mut().filter(|copy| is_due(copy)) {
        copy.origin = Origin::Released;
    }
    Some(vec![Change::Copies(copies)])
}

pub fn begin_if_asked(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    let is_deleted = (record.copies.values()).any(|copy| matches!(copy.origin, Origin::Deleted(_)));
    if !is_deleted || agreement::live_authors(record).next().is_some() {
        return None;
    }
    let spec = record.spec();
    // Volumes go only if the copies that were deleted ask for that too: one of them may have been
    // changed to Retain just before, or while it could not be accepted. One that differs from the
    // spec in force and cannot be read is taken to say so.
    let in_force = record.spec_digest();
    let all_ask_to_delete = agreement::authors(record)
        .filter(|(_, copy)| Some(&copy.digest) != in_force.as_ref())
        .all(|(member, _)| {
            let copy = now.report(member).and_then(|report| report.copy.as_ref());
            let spec = copy.and_then(|copy| copy.spec.as_ref()?.parse().ok());
            spec.is_some_and(|spec| spec.deletion_policy() == DeletionPolicy::Delete)
        });
    let (policy, volumes) = match spec.as_ref().map(|spec| spec.deletion_policy()) {
        Some(policy @ DeletionPolicy::Delete) if all_ask_to_delete => (policy, "with"),
        _ => (DeletionPolicy::Retain, "but for"),
    };
    // Without a spec, no member was given anything.
    let pending = (now.members.keys().filter(|_| spec.is_some()).cloned()).collect();
    let mut changes = vec![
        Change::Operation(Operation::Teardown(Teardown { policy, pending })),
        Change::Assignment(None),
        Change::Inquiry(None),
        Change::EndStep(End::CalledOff, now.read),
    ];
    if let Some(mut fleet) = record.fleet().cloned() {
        // Whoever adopts the volumes later must not find an old request still standing.
        if fleet
            .pending_restore()
            .is_some_and(|it| it.purpose != Purpose::Founding)
        {
            fleet.end_restore(Some("the StretchCluster is being deleted".to_owned()));
        }
        fleet.abandoned = true;
        changes.push(Change::Fleet(fleet));
    }
    let what = format!("deleting the engine, {volumes} its volumes");
    let authors = list(agreement::authors(record).map(|(member, _)| member));
    let why = format!("every authored copy was deleted ({authors})");
    changes.push(Change::Decide(now.decision(what).because(why)));
    Some(changes)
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
