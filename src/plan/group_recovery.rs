//! Keeps a recovered group from undoing what the old one did to an engine.
//!
//! Say that east is cut off, west and north shut a key out, and a person then runs `member recover`
//! in east. East's record still has that key. So it takes no step until every member with a pool has
//! been heard, and a member whose shared Secret is newer than the record reports it and leaves it as
//! it is. What only one of the two groups has changed is kept, and so is all that either has shut out.
//! If both have changed the data, the CAs or the spec, a person must choose.

use super::mixed;
use super::record::group_recovery::GroupRecovery;
use super::record::journal::{End, Entry, Kind};
use super::record::{Engine, Life, Record};
use super::report::Report;
use super::situation::Situation;
use crate::api::{Digest, Problem, RawSpec, Reason};
use crate::names::{Epoch, MemberName, Revision};

impl Record {
    fn note_group_recovery(&mut self, read: Revision, epoch: Epoch) {
        let (Life::Running(spec, engine), None, true) =
            (&mut self.life, &self.operation, read.epoch < epoch)
        else {
            return;
        };
        let earlier = engine.fleet.group_recovery.take();
        let (mut known, mut unheard) = earlier.map(|it| (it.known, it.unheard)).unwrap_or_default();
        known.insert(read);
        unheard.extend(engine.fleet.pools.values().map(|pool| pool.member.clone()));
        engine.fleet.group_recovery = Some(Box::new(GroupRecovery {
            known,
            engine: essence(engine),
            spec: spec.digest(),
            unheard,
            is_overruled: false,
        }));
        self.call_off_step(read);
        // The old group's reports name revisions that this record never had.
        self.journal.raise_barrier(Revision { epoch, index: 0 });
    }

    /// Whether an earlier group wrote a shared Secret at that revision, and this record lacks what it says.
    pub fn has_missed(&self, written: Revision) -> bool {
        let recovery = self.fleet().and_then(|fleet| fleet.group_recovery.as_ref());
        recovery.is_some_and(|it| it.has_missed(written)) && self.teardown().is_none()
    }

    pub(super) fn missed_in<'a>(&self, report: &'a Report) -> Option<(Revision, &'a Engine)> {
        let (written, engine) = report.holdings.earlier_engine.as_ref()?;
        self.has_missed(*written).then_some((*written, engine))
    }

    pub(super) fn call_off_step(&mut self, read: Revision) {
        if let Some(step) = self.step.take() {
            self.journal.end_step(step.order, End::CalledOff, read);
        }
    }
}

/// Fails while a person must choose.
pub fn reconcile(record: &mut Record, now: &Situation<'_>) -> Result<(), Problem> {
    if !mixed::has_newest_format(now) {
        return Ok(());
    }
    record.note_group_recovery(now.read, now.epoch);
    let ahead = now
        .reports()
        .filter_map(|(member, report)| Some((record.missed_in(report)?, member, report)));
    if let Some(((written, engine), member, report)) =
        ahead.max_by_key(|((written, _), ..)| *written)
    {
        let spec = report.holdings.earlier_spec.as_ref();
        merge(record, written, engine, spec, member, now)?;
    }
    note_heard(record, now);
    Ok(())
}

fn merge(
    record: &mut Record,
    written: Revision,
    theirs: &Engine,
    their_spec: Option<&RawSpec>,
    member: &MemberName,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    let Life::Running(spec, engine) = &mut record.life else {
        return Ok(());
    };
    let Some(mut recovery) = engine.fleet.group_recovery.clone() else {
        return Ok(());
    };
    let their_spec = their_spec.filter(|it| {
        it.parse().is_ok() && ![&recovery.spec, &spec.digest()].contains(&&it.digest())
    });
    let ours = engine.clone();
    keep_shut_out(engine, theirs, &recovery, now.read);
    let [we_changed_it, they_changed_it] =
        [&**engine, theirs].map(|it| essence(it) != recovery.engine);
    let conflict = if they_changed_it && (we_changed_it || !theirs.fleet.is_whole()) {
        Some("its data or its CAs")
    } else {
        (their_spec.is_some() && spec.digest() != recovery.spec).then_some("its spec")
    };
    if let Some(what) = conflict {
        let message = format!(
            "since `member recover`, both this group and the old one have changed {what}, so {member} is \
             left as it is. To go on with this group's, delete the Secret {}-shared in {member}, and repeat \
             what was done there, above all `rotate --ca`. Its data stays on its volumes, and the clients' keys that \
 either group has shut out stay out",
            now.key.name
        );
        return Err(Problem::new(Reason::SplitEngine, message));
    }

    let takes_their_engine = they_changed_it || !(we_changed_it || recovery.is_overruled);
    if takes_their_engine && theirs.fleet.is_whole() {
        recovery.engine = essence(theirs);
        **engine = theirs.clone();
        engine.fleet.abandoned = false;
        keep_shut_out(engine, &ours, &recovery, now.read);
    }
    if let Some(theirs) = their_spec {
        (*spec, recovery.spec) = (theirs.clone(), theirs.digest());
    }
    recovery.known.retain(|known| known.epoch != written.epoch);
    recovery.known.insert(written);
    engine.fleet.group_recovery = Some(recovery);
    record.call_off_step(now.read);
    let entry = Entry::new(
        now.moment(),
        Kind::Decision,
        "taking in what the old group did",
    );
    record.journal.decide(entry.because(format!(
        "{member} holds decisions from after `member recover`'s log ends"
    )));
    Ok(())
}

/// Replaces each key from before the groups parted that the `other` no longer has.
fn keep_shut_out(engine: &mut Engine, other: &Engine, recovery: &GroupRecovery, read: Revision) {
    let Some(others) = &other.fleet.clients else {
        return;
    };
    let clients = engine.fleet.clients.get_or_insert_default();
    let is_new = |key: Revision| {
        key.epoch > recovery.last_epoch()
            || recovery
                .known
                .iter()
                .any(|it| it.epoch == key.epoch && *it <= key)
    };
    // The revision of the record itself may be of the old group's epoch.
    let fresh = read.max(Revision {
        epoch: recovery.last_epoch().next(),
        index: 0,
    });
    for (name, key) in &mut clients.keys {
        if others.keys.get(name) != Some(key) && !is_new(*key) {
            (*key, clients.is_revoking) = (fresh, true);
        }
    }
    let has_lost_shared = others.shared_key != clients.shared_key || others.is_shared_retired;
    if has_lost_shared && !clients.is_shared_retired && !clients.shared_key.is_some_and(is_new) {
        (clients.shared_key, clients.is_revoking) = (Some(fresh), true);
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

fn note_heard(record: &mut Record, now: &Situation<'_>) {
    let Life::Running(spec, engine) = &mut record.life else {
        return;
    };
    let fleet = &mut engine.fleet;
    let Some(recovery) = &mut fleet.group_recovery else {
        return;
    };
    // A member acts on this group's record only if its own Secret is no newer.
    let has_acted =
        |report: &Report| !report.unread && report.acted_on.is_some_and(|it| it.epoch == now.epoch);
    recovery
        .unheard
        .retain(|member| !now.report(member).is_some_and(has_acted));
    let is_dropped = |member: &MemberName| {
        spec.parse().is_ok_and(|spec| {
            spec.pools
                .iter()
                .all(|it| it.member != *member || it.replicas == 0)
        })
    };
    let is_restoring = fleet
        .restore
        .as_ref()
        .is_some_and(|it| it.id.epoch == now.epoch);
    recovery.is_overruled =
        recovery.is_overruled || is_restoring || recovery.unheard.iter().all(is_dropped);
    fleet.group_recovery.take_if(|it| it.unheard.is_empty());
}

/// What can neither be found again by looking at the brokers, nor be taken from both groups.
fn essence(Engine { secrets, fleet }: &Engine) -> Digest {
    let restore = fleet.pending_restore().map(|it| it.id);
    Digest::of(&(
        &secrets.token,
        &secrets.authorities,
        &secrets.rotation,
        restore,
    ))
}
