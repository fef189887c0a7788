//! Keeps a recovered group from undoing what the old one did to an engine.
//!
//! Say that east is cut off, west and north shut a key out, and a person then runs `member recover`
//! in east. East's record still has that key. So it takes no step until every member with a pool has
//! been heard, and a member whose shared Secret is newer than the record reports it and leaves it as
//! it is, until `group_merge` has taken it in.

use crate::api::Digest;
use crate::names::{Epoch, MemberName, Revision};
use crate::plan::observed::{Report, Situation, Survey};
use crate::plan::record::journal::End;
use crate::plan::record::{Change, Changes, Engine, Fleet, GroupRecovery, Record};

/// Notes that the record is from before `member recover`.
pub fn begin(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    let Situation { read, epoch, .. } = *now;
    let engine = record
        .engine()
        .filter(|_| record.operation.is_none() && read.epoch < epoch)?;
    let mut fleet = engine.fleet.clone();
    let spec = record.spec_digest()?;
    let (mut known, mut unheard, has_own_spec) = fleet
        .group_recovery
        .take()
        .map(|it| (it.known, it.unheard, it.has_own_spec || it.spec != spec))
        .unwrap_or_default();
    known.insert(read);
    // There may have been a recovered group before this one, of whose log this member had nothing.
    let previous = Epoch(epoch.0 - 1);
    known.extend((read.epoch < previous).then_some(Revision {
        epoch: previous,
        index: 0,
    }));
    unheard.extend(fleet.pools.values().map(|pool| pool.member.clone()));
    let first = now.in_its_own_epoch().read;
    renew_waiting_directories(&mut fleet, first);
    // It may have changed the membership too.
    fleet.entries_since_change = Some(0);
    fleet.group_recovery = Some(Box::new(GroupRecovery {
        known,
        engine: essence(engine),
        spec,
        unheard,
        is_overruled: false,
        has_own_spec,
        diverged_in: last_divergence(engine, read.epoch),
        disputed: None,
    }));
    Some(vec![
        Change::Fleet(fleet),
        Change::EndStep(End::CalledOff, read),
        // The old group's reports name revisions that this record never had.
        Change::Barrier(first),
    ])
}

/// The last recovered group to have gone on with that engine by itself, for an engine as the group `writer` left it.
pub(super) fn last_divergence(engine: &Engine, writer: Epoch) -> Option<Epoch> {
    let recovery = engine.fleet.group_recovery.as_ref()?;
    let has_diverged = recovery.is_overruled || essence(engine) != recovery.engine;
    has_diverged.then_some(writer).or(recovery.diverged_in)
}

/// The old group may have let one of these join since, and its directory then holds an identity.
pub(super) fn renew_waiting_directories(fleet: &mut Fleet, incarnation: Revision) {
    let waiting = fleet.brokers.values_mut().filter(|it| it.is_waiting());
    waiting.for_each(|broker| broker.incarnation = incarnation);
}

/// Say that a person goes on without the other members, and the engine then turns out to have other accounts than it
/// was given. The old group may have shut any of our keys out, so none of them is given to it again.
pub fn replace_doubtful_keys(survey: &Survey<'_>) -> Option<Changes> {
    let Survey { fleet, now, .. } = *survey;
    let recovery = fleet.group_recovery.as_ref().filter(|it| it.is_overruled)?;
    let given = fleet
        .clients
        .as_ref()?
        .given
        .as_ref()
        .filter(|it| it.at.epoch <= recovery.last_epoch())?;
    now.reports()
        .find(|(_, it)| it.strayed_accounts == Some(given.at))?;
    let mut fleet = fleet.clone();
    let clients = fleet.clients.as_mut()?;
    clients.keys.values_mut().for_each(|key| *key = now.read);
    (clients.shared_key, clients.given, clients.is_revoking) = (Some(now.read), None, true);
    let entry = now
        .decision("replacing every client's key")
        .because("the group from before `member recover` may have shut some out");
    Some(vec![Change::Fleet(fleet), Change::Decide(entry)])
}

/// A deletion takes in no Secret, so it leaves every member unheard for whoever adopts the volumes.
pub fn note_heard(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    let mut fleet = record
        .fleet()
        .filter(|fleet| fleet.group_recovery.is_some() && record.teardown().is_none())?
        .clone();
    let spec = record.spec()?;
    let recovery = fleet.group_recovery.as_mut()?;
    recovery.has_own_spec |= record.spec_digest()? != recovery.spec;
    // A member acts on this group's record only if its own Secret is no newer.
    let has_acted =
        |report: &Report| !report.unread && report.acted_on.is_some_and(|it| it.epoch == now.epoch);
    recovery
        .unheard
        .retain(|member| !now.report(member).is_some_and(has_acted));
    let is_dropped = |member: &MemberName| {
        spec.pools
            .iter()
            .all(|pool| pool.member != *member || pool.replicas == 0)
    };
    let is_restoring = fleet
        .restore
        .as_ref()
        .is_some_and(|it| it.id.epoch == now.epoch && it.has_switched());
    recovery.is_overruled =
        recovery.is_overruled || is_restoring || recovery.unheard.iter().all(is_dropped);
    fleet.group_recovery.take_if(|it| it.unheard.is_empty());
    Some(vec![Change::Fleet(fleet)])
}

/// What can neither be found again by looking at the brokers, nor be taken from both groups.
pub(super) fn essence(Engine { secrets, .. }: &Engine) -> Digest {
    Digest::of(&(&secrets.token, &secrets.authorities, &secrets.rotation))
}
