//! Takes what an earlier group did to an engine into the record of a recovered one.
//!
//! What only one of the two groups has changed is kept, and so is all that either has shut out, and every broker
//! that either has added. If both have changed the data, the CAs or the spec, a person must choose.

use super::group_recovery::{essence, last_divergence, renew_waiting_directories};
use crate::api::{Problem, Reason, Spec};
use crate::names::{MemberName, Revision};
use crate::plan::observed::Situation;
use crate::plan::record::journal::End;
use crate::plan::record::{Broker, Change, Changes, Engine, Fleet, GroupRecovery, Record};
use crate::plan::rules::Membership;

/// Takes in the newest shared Secret that the record has missed. With a problem, a person must choose.
pub fn merge(record: &Record, now: &Situation<'_>) -> Option<(Changes, Option<Problem>)> {
    let ahead = now
        .reports()
        .filter_map(|(member, report)| Some((report.missed_by(record)?, member, report)));
    let ((written, theirs), member, report) = ahead.max_by_key(|((written, _), ..)| *written)?;
    let (spec, ours) = record.raw_spec().zip(record.engine())?;
    let mut recovery = ours.fleet.group_recovery.clone()?;
    let seeding = seeding_member(theirs, ours);
    let is_seed_heard = seeding.is_some_and(|it| !recovery.unheard.contains(it));
    if seeding.is_some_and(|it| {
        !is_seed_heard && !theirs.fleet.is_open() && may_follow_us(it, record, now)
    }) {
        return None;
    }
    // Say that theirs is a recovered group too, whose log ended before ours. What it lacks is no change of its making.
    let earlier_fork = (theirs.fleet.group_recovery.as_ref())
        .filter(|it| recovery.known.iter().any(|known| it.has_missed(*known)));
    let fork = earlier_fork.unwrap_or(&recovery).clone();
    let their_spec = report.holdings.earlier_spec.as_ref();
    let their_spec = their_spec
        .filter(|it| it.parse().is_ok() && ![&fork.spec, &spec.digest()].contains(&&it.digest()));
    let mut engine = ours.clone();
    keep_shut_out(&mut engine, theirs, &recovery, now.read);
    let is_news = recovery.disputed < Some(written) && !is_seed_heard;
    // Calling off a restore from before the groups parted changes nothing.
    let has_new_restore = |it: &Engine| {
        (it.fleet.pending_restore()).is_some_and(|restore| recovery.is_later(restore.id))
    };
    let they_changed_it = is_news && (essence(theirs) != fork.engine || has_new_restore(theirs));
    // An adoption takes the newest keys that any member has, so ours may be theirs.
    let we_changed_it = ![&fork.engine, &essence(theirs)].contains(&&essence(ours))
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
    let has_own_spec = recovery.has_own_spec || spec.digest() != fork.spec;
    let problem = (their_spec.is_some() && has_own_spec).then(|| conflict("its spec"));
    if problem.is_some() && !is_news {
        return Some((vec![Change::Engine(engine)], problem));
    }

    // Whoever chooses between two specs does not mean to give up a restore, a rotation or a broker.
    let may_have_own_brokers = recovery.is_overruled || earlier_fork.is_some();
    let takes_their_engine = they_changed_it || !(we_changed_it || may_have_own_brokers);
    let is_one_membership = have_one_membership(ours, theirs, now);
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
        if is_one_membership && may_have_own_brokers {
            keep_joined(&mut engine.fleet, &ours.fleet, |it| {
                earlier_fork.is_some() || is_heard(it)
            });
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

/// The member with the seed of a restored engine that only the old group has switched to.
///
/// Say that it is east, and that east never heard of the switch, and so follows our record. The restored engine has
/// then never run, and east's broker may have started again on its old data. Such a restore is void.
fn seeding_member<'a>(theirs: &Engine, ours: &'a Engine) -> Option<&'a MemberName> {
    let restore = theirs
        .fleet
        .restore
        .as_ref()
        .filter(|it| it.has_switched())?;
    (ours.fleet.member_of(&restore.seed)).filter(|_| theirs.secrets.token != ours.secrets.token)
}

/// Whether a member that we wait for has yet to show a newer Secret, and so may be acting on our record just now.
fn may_follow_us(member: &MemberName, record: &Record, now: &Situation<'_>) -> bool {
    let has_pool =
        |spec: Spec| (spec.pools.iter()).any(|it| it.member == *member && it.replicas > 0);
    now.members.contains_key(member)
        && record.spec().is_some_and(has_pool)
        && now
            .report(member)
            .is_none_or(|it| it.missed_by(record).is_none())
}

/// Whether both groups have been adding brokers to one engine, which keeps its own list of them.
fn have_one_membership(ours: &Engine, theirs: &Engine, now: &Situation<'_>) -> bool {
    // Each group may have permitted founders of its own, but a restore has the one seed.
    let has_same_founders = match ours.fleet.cluster_id() {
        None => ours.fleet.ancestry.is_some(),
        id => id == theirs.fleet.cluster_id(),
    };
    has_same_founders
        && theirs.secrets.token == ours.secrets.token
        && (now.rules)(ours.fleet.shape.engine).membership() != Membership::Recorded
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

/// Replaces each key that the `other` group may have shut out.
fn keep_shut_out(engine: &mut Engine, other: &Engine, recovery: &GroupRecovery, read: Revision) {
    let Some(others) = &other.fleet.clients else {
        return;
    };
    let clients = engine.fleet.clients.get_or_insert_default();
    let is_new = |key| recovery.is_later(key);
    // A group that went on alone may have written the engine's users, without the keys that it never knew of.
    let may_stay =
        |key: Revision| is_new(key) && (key.epoch == read.epoch || !recovery.is_overruled);
    for (name, key) in &mut clients.keys {
        if others.keys.get(name) != Some(key) && !may_stay(*key) {
            (*key, clients.is_revoking) = (read, true);
        }
    }
    // A key that only the other has made is about to be shut out.
    clients.is_revoking |=
        (others.keys.iter()).any(|(name, key)| is_new(*key) && clients.keys.get(name) != Some(key));
    let has_lost_shared = others.shared_key != clients.shared_key || others.is_shared_retired;
    if has_lost_shared && !clients.is_shared_retired && !clients.shared_key.is_some_and(may_stay) {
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
