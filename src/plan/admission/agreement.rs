//! Whose spec wins: one that an author has just changed, and that no other author contradicts.

use std::collections::BTreeMap;

use super::checks;
use crate::api::Problem;
use crate::names::MemberName;
use crate::plan::credentials::clients;
use crate::plan::observed::{Situation, Withheld};
use crate::plan::record::journal::{Asker, Basis, Entry, Kind};
use crate::plan::record::{Change, Changes, CopyState, Origin, Record};
use crate::text::list;

const DRIFT_PATHS_KEPT: usize = 5;
const LONGEST_DRIFT_PATH: usize = 100;

/// The copies that a person wrote, deleted ones included.
pub fn authors(record: &Record) -> impl Iterator<Item = (&MemberName, &CopyState)> {
    (record.copies.iter()).filter(|(_, copy)| copy.origin != Origin::Mirror)
}

/// The authored copies that are not being deleted.
pub fn live_authors(record: &Record) -> impl Iterator<Item = (&MemberName, &CopyState)> {
    (record.copies.iter()).filter(|(_, copy)| copy.origin == Origin::Authored)
}

/// `None` while there is no author, and the mirrors keep what they have.
pub fn labels_of_mirrors(record: &Record) -> Option<&BTreeMap<String, String>> {
    live_authors(record).next().map(|(_, copy)| &copy.labels)
}

/// The members whose authored copy is not the spec in force.
pub fn drifted(record: &Record) -> impl Iterator<Item = (&MemberName, &CopyState)> {
    let in_force = record.spec_digest();
    live_authors(record).filter(move |(_, copy)| Some(&copy.digest) != in_force.as_ref())
}

/// Records what each seen member's copy says now. An unseen member's last word stands.
pub fn note_copies(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    let in_force = record.spec_digest();
    let mut copies = record.copies.clone();
    let mut changes = Changes::new();
    copies.retain(|member, _| now.members.contains_key(member));
    for (member, report) in now.reports() {
        let before = copies.remove(member);
        let Some(copy) = &report.copy else { continue };
        // Its member's own etcd has been restored from a backup, so this is nobody's word of today.
        let versions = copy
            .version
            .as_ref()
            .zip(before.as_ref().and_then(|it| it.version.as_ref()));
        let is_rolled_back = versions.is_some_and(|(present, last)| present.is_before(last));
        if is_rolled_back && !copy.is_mirror {
            let entry = Entry::new(
                now.moment(),
                Kind::Disruption,
                format!("the copy in {member} has gone back to an older one"),
            );
            changes.push(Change::Note(
                entry.because("its cluster was restored, so it counts as no change"),
            ));
        }
        let origin = match before.as_ref().map(|before| before.origin) {
            _ if copy.is_mirror => Origin::Mirror,
            _ if !copy.deleted => Origin::Authored,
            _ if is_rolled_back => Origin::Released,
            Some(origin @ (Origin::Deleted(_) | Origin::Released)) => origin,
            _ => Origin::Deleted(now.read),
        };
        let is_in_force = Some(&copy.digest) == in_force.as_ref();
        let unedited = (before.as_ref()).is_some_and(|b| b.digest == copy.digest && !b.edited);
        let state = CopyState {
            origin,
            digest: copy.digest.clone(),
            edited: !copy.is_mirror && !is_in_force && !unedited && !is_rolled_back,
            version: copy.version.clone(),
            labels: copy.labels.clone(),
            informed: is_in_force || before.as_ref().is_some_and(|before| before.informed),
            drift: before.map(|before| before.drift).unwrap_or_default(),
        };
        copies.insert(member.clone(), state);
    }
    let authored = copies
        .values_mut()
        .filter(|it| it.origin == Origin::Authored);
    authored.skip(1).for_each(|it| it.labels.clear());
    changes.push(Change::Copies(copies));
    Some(changes)
}

/// Puts the spec that the authors agree on in force, unless it can never work.
pub fn accept(record: &Record, now: &Situation<'_>) -> Result<Changes, Problem> {
    let Some(proposer) = proposer(record, now) else {
        return Ok(Changes::new());
    };
    let copy = now.report(proposer).and_then(|report| report.copy.as_ref());
    let Some(copy) = copy.filter(|copy| copy.withheld != Some(Withheld::MayBeGoing)) else {
        return Ok(Changes::new());
    };
    let (spec, parsed) =
        checks::admit(copy, record, now).map_err(|Problem { reason, message }| {
            Problem::new(
                reason,
                format!("the spec in {proposer} is not accepted: {message}"),
            )
        })?;
    let asker = Asker {
        member: proposer.clone(),
        name: copy.manager.clone(),
        basis: Basis::FieldManager,
    };
    let why = match record.raw_spec() {
        Some(before) => format!(
            "it changes {}",
            list(before.differences(spec).iter().map(|it| &it.path))
        ),
        None => "it is the first".to_owned(),
    };

    let digest = spec.digest();
    let mut copies = record.copies.clone();
    for copy in copies.values_mut() {
        copy.edited = false;
        copy.informed = copy.digest == digest;
    }
    let entry = Entry::new(
        now.moment(),
        Kind::Spec,
        format!("accepting the spec {digest}"),
    );
    let mut changes = vec![
        Change::Copies(copies),
        Change::Spec(spec.clone()),
        Change::Decide(entry.because(why).asked_by(asker)),
    ];
    changes.extend(clients::note_revocations(record, &parsed));
    Ok(changes)
}

fn proposer<'a>(record: &'a Record, now: &Situation<'_>) -> Option<&'a MemberName> {
    let counted = || live_authors(record).filter(|(member, _)| !now.is_dark(member));
    // A copy that never held the spec in force may be from an old backup or an old commit. Only
    // the other authors could contradict it, so it counts only while all of them can.
    let all_can_object = live_authors(record).all(|(member, _)| now.is_seen(member));
    let may_propose =
        |copy: &CopyState| all_can_object || copy.informed || record.raw_spec().is_none();

    let (proposer, proposal) =
        counted().find(|(member, copy)| now.is_seen(member) && copy.edited && may_propose(copy))?;
    (counted().all(|(_, copy)| copy.digest == proposal.digest)).then_some(proposer)
}

/// Names the fields in which each seen copy differs from the spec in force.
pub fn note_drift(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    // With no spec in force yet, the copies can still differ from each other.
    let specs = || {
        now.reports()
            .filter_map(|(_, report)| report.copy.as_ref()?.spec.as_ref())
    };
    let reference = record.raw_spec().or_else(|| specs().next())?;
    let mut copies = record.copies.clone();
    let digest = reference.digest();
    for (member, copy) in &mut copies {
        let report = now.report(member).and_then(|report| report.copy.as_ref());
        if copy.digest == digest || copy.origin != Origin::Authored {
            copy.drift.clear();
        } else if let Some(spec) = report.and_then(|report| report.spec.as_ref()) {
            let paths = reference.differences(spec).into_iter().map(|it| it.path);
            let shorten =
                |path: String| path[..path.floor_char_boundary(LONGEST_DRIFT_PATH)].to_owned();
            copy.drift = paths.take(DRIFT_PATHS_KEPT).map(shorten).collect();
        } else if copy.drift.is_empty() {
            copy.drift.push("spec".to_owned());
        }
    }
    Some(vec![Change::Copies(copies)])
}
