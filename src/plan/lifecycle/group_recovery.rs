//! Keeps a recovered group from undoing what the old one did to an engine.
//!
//! Say that east is cut off, west and north shut a key out, and a person then runs `member recover`
//! in east. East's record still has that key. So it takes no step until every member with a pool has
//! been heard, and a member whose shared Secret is newer than the record reports it and leaves it as
//! it is. What only one of the two groups has changed is kept, and so is all that either has shut out.
//! If both have changed the data, the CAs or the spec, a person must choose.

use crate::api::{Digest, Problem, Reason};
use crate::names::{Epoch, MemberName, Revision};
use crate::plan::observed::{Report, Situation, Survey};
use crate::plan::record::journal::End;
use crate::plan::record::{Broker, Change, Changes, Engine, Fleet, GroupRecovery, Record};
use crate::plan::rules::Membership;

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

/// Takes in the newest shared Secret that the record has missed. With a problem, a person must choose.
pub fn merge(record: &Record, now: &Situation<'_>) -> Option<(Changes, Option<Problem>)> {
    let ahead = now
        .reports()
        .filter_map(|(member, report)| Some((report.missed_by(record)?, member, report)));
    let ((written, theirs), member, report) = ahead.max_by_key(|((written, _), ..)| *written)?;
    let (spec, ours) = record.raw_spec().zip(record.engine())?;
    let mut recovery = ours.fleet.group_recovery.clone()?;
    let their_spec = report.holdings.earlier_spec.as_ref();
    let their_spec = their_spec.filter(|it| {
        it.parse().is_ok() && ![&recovery.spec, &spec.digest()].contains(&&it.digest())
    });
    let mut engine = ours.clone();
    keep_shut_out(&mut engine, theirs, &recovery, now.read);
    let is_news = recovery.disputed < Some(written) && !has_void_restore(theirs, ours, &recovery);
    // Calling off a restore from before the groups parted changes nothing.
    let has_new_restore = |it: &Engine| {
        (it.fleet.pending_restore()).is_some_and(|restore| recovery.is_later(restore.id))
    };
    let they_changed_it =
        is_news && (essence(theirs) != recovery.engine || has_new_restore(theirs));
    // An adoption takes the newest keys that any member has, so ours may be theirs.
    let we_changed_it = ![&recovery.engine, &essence(theirs)].contains(&&essence(ours))
        || has_new_restore(ours)
        || recovery.diverged_in > Some(written.epoch);
    let conflict = |what: &str| {
        let message = format!(
            "since `member recover`, both this group and the old one have changed {what}, so {member} is \
             left as it is. To go on with this group's, delete the Secret {}-shared in {member}, and repeat \
             what was done there, above all `rotate --ca`. Its data stays on its volumes, and the clients' keys that \
             either group has shut out stay out",
            now.key.name
        );
        Problem::new(Reason::SplitEngine, message)
    };
    if they_changed_it && (we_changed_it || !theirs.fleet.is_whole()) {
        return Some((
            vec![Change::Engine(engine)],
            Some(conflict("its data or its CAs")),
        ));
    }
    let has_own_spec = recovery.has_own_spec || spec.digest() != recovery.spec;
    let problem = (their_spec.is_some() && has_own_spec).then(|| conflict("its spec"));
    if problem.is_some() && !is_news {
        return Some((vec![Change::Engine(engine)], problem));
    }

    // Whoever chooses between two specs does not mean to give up a restore, a rotation or a broker.
    let takes_their_engine = they_changed_it || !(we_changed_it || recovery.is_overruled);
    let is_one_membership = theirs.secrets.token == ours.secrets.token
        && (now.rules)(ours.fleet.shape.engine).membership() != Membership::Recorded;
    let unheard = recovery.unheard.clone();
    let is_heard = |member: &MemberName| {
        !unheard.contains(member) && ours.fleet.pools.values().any(|it| it.member == *member)
    };
    if is_news && takes_their_engine && theirs.fleet.is_whole() {
        recovery.engine = essence(theirs);
        recovery.diverged_in = last_divergence(theirs, written.epoch);
        recovery
            .unheard
            .extend(theirs.fleet.pools.values().map(|pool| pool.member.clone()));
        engine = theirs.clone();
        engine.fleet.abandoned = false;
        renew_waiting_directories(&mut engine.fleet, now.read);
        keep_shut_out(&mut engine, ours, &recovery, now.read);
        if is_one_membership && recovery.is_overruled {
            keep_joined(&mut engine.fleet, &ours.fleet, is_heard);
        }
    } else if is_news && is_one_membership && theirs.fleet.is_whole() {
        keep_joined(&mut engine.fleet, &theirs.fleet, |it| !is_heard(it));
    }
    let their_spec = their_spec.filter(|_| problem.is_none());
    let mut copies = record.copies.clone();
    if let Some(theirs) = their_spec {
        recovery.spec = theirs.digest();
        // A person may have changed such a copy to the old group's spec and back, and we saw neither edit.
        for (_, copy) in copies
            .iter_mut()
            .filter(|(member, _)| recovery.unheard.contains(*member))
        {
            (copy.edited, copy.informed) = (true, false);
        }
    }
    if problem.is_some() {
        recovery.disputed = Some(written);
    } else {
        let theirs = theirs.fleet.group_recovery.iter().flat_map(|it| &it.known);
        theirs.chain([&written]).for_each(|it| recovery.learn(*it));
    }
    engine.fleet.group_recovery = Some(recovery);
    let why = format!("{member} holds decisions from after `member recover`'s log ends");
    let changes = vec![
        Change::Spec(their_spec.unwrap_or(spec).clone()),
        Change::Copies(copies),
        Change::Engine(engine),
        Change::EndStep(End::CalledOff, now.read),
        Change::Decide(
            now.decision("taking in what the old group did")
                .because(why),
        ),
    ];
    Some((changes, problem))
}

/// The last recovered group to have gone on with that engine by itself, for an engine as the group `writer` left it.
fn last_divergence(engine: &Engine, writer: Epoch) -> Option<Epoch> {
    let recovery = engine.fleet.group_recovery.as_ref()?;
    let has_diverged = recovery.is_overruled || essence(engine) != recovery.engine;
    has_diverged.then_some(writer).or(recovery.diverged_in)
}

/// Say that the old group switched to a restored engine whose seed is in east, and that east was cut off before it
/// heard of that. The restored engine has then never run, and east's broker may have started again on its old data.
fn has_void_restore(theirs: &Engine, ours: &Engine, recovery: &GroupRecovery) -> bool {
    let restore = theirs.fleet.restore.as_ref().filter(|it| it.has_switched());
    let member = restore.and_then(|it| ours.fleet.member_of(&it.seed));
    theirs.secrets.token != ours.secrets.token
        && member.is_some_and(|it| !recovery.unheard.contains(it))
}

/// The old group may have let one of these join since, and its directory then holds an identity.
fn renew_waiting_directories(fleet: &mut Fleet, incarnation: Revision) {
    let waiting = fleet.brokers.values_mut().filter(|it| it.is_waiting());
    waiting.for_each(|broker| broker.incarnation = incarnation);
}

/// Takes over the brokers that only the `other` group has let in, in the members that it managed. They may vote, so
/// they must leave the engine before their pods go. One that has left already is then found to be outside it.
fn keep_joined(fleet: &mut Fleet, other: &Fleet, was_its: impl Fn(&MemberName) -> bool) {
    let is_lacking = |fleet: &Fleet, name: &String, broker: &Broker| {
        let is_given_up = (broker.id.as_ref()).is_some_and(|id| fleet.retired.contains_key(id));
        !broker.is_waiting()
            && !is_given_up
            && fleet.brokers.get(name).is_none_or(Broker::is_waiting)
    };
    for (name, pool) in other.pools.iter().filter(|(_, it)| was_its(&it.member)) {
        let brokers = || other.brokers.iter().filter(|(_, it)| it.pool == *name);
        if !brokers().any(|(name, broker)| is_lacking(fleet, name, broker)) {
            continue;
        }
        for (name, broker) in brokers() {
            if is_lacking(fleet, name, broker) || !fleet.brokers.contains_key(name) {
                fleet.brokers.insert(name.clone(), broker.clone());
            }
        }
        fleet.pools.insert(name.clone(), pool.clone());
        let templates = (other.templates.iter())
            .filter(|(digest, _)| [&pool.template, &pool.target].contains(digest));
        (fleet.templates).extend(templates.map(|(digest, it)| (digest.clone(), it.clone())));
    }
}

/// Replaces each key from before the groups parted that the `other` no longer has.
fn keep_shut_out(engine: &mut Engine, other: &Engine, recovery: &GroupRecovery, read: Revision) {
    let Some(others) = &other.fleet.clients else {
        return;
    };
    let clients = engine.fleet.clients.get_or_insert_default();
    let is_new = |key| recovery.is_later(key);
    for (name, key) in &mut clients.keys {
        if others.keys.get(name) != Some(key) && !is_new(*key) {
            (*key, clients.is_revoking) = (read, true);
        }
    }
    // A key that only the other has made is about to be shut out.
    clients.is_revoking |=
        (others.keys.iter()).any(|(name, key)| is_new(*key) && clients.keys.get(name) != Some(key));
    let has_lost_shared = others.shared_key != clients.shared_key || others.is_shared_retired;
    if has_lost_shared && !clients.is_shared_retired && !clients.shared_key.is_some_and(is_new) {
        (clients.shared_key, clients.is_revoking) = (Some(read), true);
    }
    // The engine has whatever either group gave it last.
    let passwords = &mut engine.secrets.operator_passwords;
    let missing = other
        .secrets
        .operator_passwords
        .iter()
        .filter(|it| !passwords.contains(it));
    passwords.splice(..0, Vec::from_iter(missing.cloned()));
    if clients.given != others.given {
        clients.given = None;
    }
    clients.is_revoking |= others.is_revoking && clients.given.is_none();
    clients.revoked = clients.revoked.max(others.revoked);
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
fn essence(Engine { secrets, .. }: &Engine) -> Digest {
    Digest::of(&(&secrets.token, &secrets.authorities, &secrets.rotation))
}
