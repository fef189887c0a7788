//! Takes a restore from one leg to the next.
//!
//! Founding from a source, restoring in place and recovering a quorum are all this one operation.
//! Nothing of the old engine is changed before the *switch*, and the switch changes only the record:
//! every broker gets a new directory, and the old ones stay on their volumes.

use super::blocker::{Blocker, unless};
use super::editor::Editor;
use super::founding;
use super::look::Look;
use super::mixed;
use super::record::fleet::{Absence, Broker, Phase, Stage};
use super::record::journal::End;
use super::record::restore::{Ancestry, Leg, Purpose, Restore};
use super::record::upkeep::Upkeep;
use super::report::Seeding;
use super::safety::Consent;
use super::survey::Survey;
use crate::api::{Seeded, Stock};
use crate::names::MemberName;

impl Editor<'_> {
    pub fn advance_restore(&mut self) {
        let Some(restore) = self.fleet.restore.as_deref().cloned() else {
            return;
        };
        let may_found = restore.purpose == Purpose::Founding
            && !restore.has_switched()
            && self.store_allows_founding();
        let seeding = self.orders().seeding(self.now);
        match (&restore.leg, seeding) {
            (Leg::Growing, _) => self.finish_once_grown(&restore),
            (_, Some(Seeding::Done(seeded)))
                if may_found && founding::stock(self.spec).as_ref() == Some(&restore.stock) =>
            {
                self.switch(&restore, seeded.clone());
            }
            // The agent goes on trying, since a store that cannot be read is not an empty store.
            _ if restore.purpose == Purpose::Founding => self.follow_source(&restore),
            (_, Some(Seeding::NoRoom(why))) if let Some(next) = self.next_seed(&restore) => {
                self.change_seed(next, why);
            }
            (Leg::Preparing, None)
                if let Some(member) = self.unseen_host(&restore)
                    && let Some(next) = self.next_seed(&restore) =>
            {
                self.change_seed(next, &format!("{member} cannot be seen"));
            }
            _ if let Some(why) = self.obstacle_to(&restore, seeding) => {
                self.call_off(&restore, why)
            }
            (Leg::Preparing, Some(Seeding::Done(seeded))) if !self.spec.is_paused() => {
                let is_made = !restore.stock.is_in_use();
                self.stop_brokers(&restore, is_made.then(|| seeded.clone()));
            }
            (Leg::Stopping(seeded), _) if self.survey().check_stopped(&restore).is_ok() => {
                match seeded {
                    Some(seeded) => self.switch(&restore, seeded.clone()),
                    None => self.enter(Leg::Copying),
                }
            }
            (Leg::Copying, Some(Seeding::Done(seeded))) => self.switch(&restore, seeded.clone()),
            (Leg::Preparing | Leg::Stopping(_) | Leg::Copying, _) => {}
        }
    }

    /// No broker has run yet, so a change of mind costs nothing.
    fn follow_source(&mut self, restore: &Restore) {
        let stock = founding::stock(self.spec);
        let has_keys = |seed: &str| {
            let report = self.now.report(self.fleet.member_of(seed)?)?;
            report.has_keys_to(restore.stock.store()?)
        };
        let better = founding::seed(self.spec, &restore.stock, self.now);
        let why = if stock.as_ref() != Some(&restore.stock) {
            "spec.source has changed"
        } else if !self.fleet.brokers.contains_key(&restore.seed) {
            "the spec has no place for the broker that was to start it"
        } else if has_keys(&restore.seed) == Some(false) && better.is_some_and(|it| it.1) {
            "another member has the Secret for the store"
        } else {
            return;
        };
        let what = founding::choose_founders(self.fleet, self.spec, self.now);
        self.journal.decide(self.decision(what).because(why));
    }

    /// Any broker can start from a backup, if its member has the keys. One that answers has a volume
    /// that works.
    fn next_seed(&self, restore: &Restore) -> Option<String> {
        let store = restore
            .stock
            .store()
            .filter(|_| mixed::has_newest_format(self.now))?;
        let survey = self.survey();
        let untried = survey.those(|look| {
            let has_keys = self
                .now
                .report(&look.pool.member)
                .and_then(|it| it.has_keys_to(store));
            let is_tried = look.name == restore.seed || restore.passed_over.contains(look.name);
            has_keys == Some(true) && !is_tried && !look.is_surplus()
        });
        Some(
            untried
                .min_by_key(|look| !look.is_healthy())?
                .name
                .to_owned(),
        )
    }

    fn unseen_host(&self, restore: &Restore) -> Option<MemberName> {
        let member = self.fleet.member_of(&restore.seed)?;
        (!self.now.is_seen(member)).then(|| member.clone())
    }

    fn change_seed(&mut self, next: String, why: &str) {
        let entry = self.decision(format!("preparing {next} instead"));
        self.journal.decide(entry.because(why));
        if let Some(restore) = &mut self.fleet.restore {
            let last = std::mem::replace(&mut restore.seed, next);
            restore.passed_over.insert(last);
        }
    }

    fn obstacle_to(&self, restore: &Restore, seeding: Option<&Seeding>) -> Option<String> {
        let (survey, seed) = (self.survey(), &restore.seed);
        let member = self.fleet.member_of(seed);
        let is_copied_from = |look: &Look<'_>| match restore.stock {
            Stock::Volume { incarnation } => look.broker.incarnation == incarnation,
            _ => true,
        };
        if let Some(Seeding::Failed(why) | Seeding::NoRoom(why)) = seeding {
            Some(why.clone())
        } else if !member.is_some_and(|member| self.now.members.contains_key(member)) {
            Some(format!(
                "{seed}, which was to start the new engine, is gone"
            ))
        } else if let Some(member) = member.filter(|member| self.now.is_dark(member)) {
            // Otherwise it would stop the engine whenever that member came back, perhaps days later.
            Some(format!(
                "{member} cannot be seen, and {seed} was to start the new engine there"
            ))
        } else if !survey.look(seed).is_some_and(is_copied_from) {
            Some(format!("{seed} has been replaced meanwhile"))
        } else if self.would_let_a_revoked_key_in(restore) {
            Some("a client's rights were taken away meanwhile, and the prepared data would give them back; run it again".to_owned())
        } else {
            let is_needless = restore.purpose == Purpose::Recovering
                && restore.leg == Leg::Preparing
                && survey.has_quorum();
            is_needless.then(|| "the engine has its quorum back".to_owned())
        }
    }

    /// Data with no accounts of ours in it lets any certificate do anything.
    fn would_let_a_revoked_key_in(&self, restore: &Restore) -> bool {
        match &restore.accounts {
            Some(prepared) => self.fleet.accounts(self.spec).revoke_any_of(prepared),
            None => {
                (self.fleet.clients.is_some() || self.spec.needs_authentication())
                    && mixed::has_newest_format(self.now)
            }
        }
    }

    fn call_off(&mut self, restore: &Restore, why: String) {
        let entry = self.decision(format!("calling off the {}", restore.noun()));
        self.journal.decide(entry.because(&why));
        self.fleet.end_restore(Some(why));
    }

    fn stop_brokers(&mut self, restore: &Restore, seeded: Option<Seeded>) {
        self.end_step(End::CalledOff);
        // Their pods go by our doing, which the history must not take for another's.
        (self.sightings.values_mut()).for_each(|sighting| sighting.was_taken = true);
        let entry = self.decision("stopping every broker");
        let why = format!(
            "the {} from {} is prepared",
            restore.noun(),
            restore.origin()
        );
        self.journal.note(entry.because(why));
        self.enter(Leg::Stopping(seeded));
    }

    fn switch(&mut self, restore: &Restore, seeded: Seeded) {
        let (id, name) = (restore.id, &restore.seed);
        let Some(seed) = self.fleet.brokers.get(name) else {
            return self.follow_source(restore);
        };
        let seed = Broker {
            absence: Some(Absence::Starting),
            ..Broker::new(&seed.pool, seed.ordinal, id, Phase::Voter)
        };
        let what = format!("starting a new engine in {name}");
        let mut why = format!("it has the data from {}", restore.origin());
        // A rehearsal knows no revisions.
        if seeded.revision > 0 {
            why += &format!(
                "; its revision {} is now {}",
                seeded.revision, seeded.first_revision
            );
        }
        self.journal
            .note(self.decision(what).about(name).because(why));
        for note in &seeded.notes {
            self.journal.note(self.decision(note));
        }
        self.fleet
            .restore
            .iter_mut()
            .for_each(|it| it.notes.clone_from(&seeded.notes));

        self.fleet.ancestry = Some(Box::new(Ancestry {
            replaced: self.fleet.timeline(),
            parent: seeded.parent,
            first_revision: seeded.first_revision,
            directories: (self.fleet.brokers.iter().filter(|(_, it)| it.has_data()))
                .map(|(name, broker)| (name.clone(), broker.incarnation))
                .collect(),
        }));
        self.fleet.prefix_restore = None;
        self.secrets.token = self.secrets.token_after(id);
        self.fleet.stage = Stage::Founding;
        // One that was once to be the seed may have a directory named for the restore, and would start from it.
        self.fleet.brokers =
            founding::brokers(self.spec, self.now.key, self.now.read, &Phase::Waiting);
        self.fleet.brokers.insert(name.clone(), seed);
        self.fleet.retired.clear();
        self.fleet.entries_since_change = None;
        self.sightings.clear();
        *self.upkeep = Upkeep::default();
        // The data lacks any client that was added while it was prepared.
        (self.fleet.clients.iter_mut()).for_each(|clients| clients.given = None);
        self.enter(Leg::Growing);
    }

    /// The brokers of a member that cannot be seen join whenever it returns, as ordinary work. So
    /// does one whose volume is full, once it has room.
    fn finish_once_grown(&mut self, restore: &Restore) {
        let survey = self.survey();
        let has_arrived = |look: &Look<'_>| {
            (look.broker.votes() && look.broker.absence.is_none()) || survey.has_full_volume(look)
        };
        let is_grown = self.fleet.is_open()
            && survey.check_fresh().is_ok()
            && survey.those(Look::is_seen).all(has_arrived);
        if is_grown {
            self.journal
                .note(self.decision(format!("the {} is done", restore.noun())));
            self.fleet.end_restore(None);
        }
    }

    fn enter(&mut self, leg: Leg) {
        if let Some(restore) = &mut self.fleet.restore {
            restore.leg = leg;
        }
        self.journal.raise_barrier(self.now.read);
    }
}

impl<'a> Survey<'a> {
    /// Whether the old engine is sure to take no more writes.
    ///
    /// Say that west and north cannot be seen, and only east-0 has stopped. The other two are a
    /// quorum, so their clients could go on writing to an engine that we have given up. We wait for
    /// them, unless a person has said that they are lost. One unseen voter of three can do no harm,
    /// and is stopped when its member returns.
    pub fn check_stopped(&self, restore: &Restore) -> Consent<'a> {
        self.check_fresh()?;
        let running = self.those(|look| look.pod.is_some()).next();
        unless(running, |look| Blocker::StillRuns(look.name))?;
        let seed = self.look(&restore.seed).filter(|seed| !seed.is_seen());
        unless(seed, |seed| Blocker::Unseen(&seed.pool.member))?;

        let mut unseen = self.fleet.unconfirmed_quorum(|member| {
            restore.lost.contains(member)
                || self
                    .those(Look::is_seen)
                    .any(|it| it.pool.member == *member)
        });
        unless(unseen.pop_first(), Blocker::Unseen)
    }
}
