//! Chooses the pool beside which the backups are taken, and another when that one cannot.

use jiff::SignedDuration;

use super::editor::Editor;
use super::look::Look;
use super::mixed;
use super::record::Assignment;
use crate::api::{Reason, Store};

/// How long an agent may fail before another member gets to try.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);

impl Editor<'_> {
    pub fn assign_backups(&mut self) {
        let Some(backup) = (self.spec.backup.as_ref()).filter(|_| self.fleet.timeline().is_some())
        else {
            *self.assignment = None;
            return;
        };
        let store = &backup.store;
        self.hear_agent(store);

        let present = self.assignment.as_ref().map(|it| it.pool.as_str());
        let unfitness = present.map_or(Some("spec.backup asks for them".to_owned()), |pool| {
            self.unfitness(pool, store)
        });
        if unfitness.is_none() && !self.has_failed_for_long() && !self.has_just_stopped() {
            return;
        }
        // With nobody to take over, the last assignee goes on as well as it can.
        let Some(pool) = self.next_assignee(present, store) else {
            return;
        };
        let member = |pool: &str| self.spec.pool(pool).map(|pool| &pool.member);
        let is_next_door = present.and_then(member) == member(&pool);
        if unfitness.is_none() && is_next_door && !self.has_failed_for_long() {
            return;
        }
        // A store that is down sends the assignment round and round, which would flood the history.
        if let Some(why) = &unfitness {
            let member = &self.fleet.pools[&pool].member;
            let entry = self.decision(format!("having {member} take the backups"));
            self.journal.note(entry.because(why));
        }
        let before = self.assignment.take();
        let outgoing = (before.as_ref()).and_then(|it| {
            it.outgoing
                .clone()
                .or(unfitness.is_none().then(|| it.pool.clone()))
        });
        *self.assignment = Some(Box::new(Assignment {
            // A member runs one agent.
            outgoing: outgoing.filter(|outgoing| member(outgoing) != member(&pool)),
            pool,
            troubled_since: None,
            asked: before.as_ref().and_then(|it| it.asked),
            known: before.map(|it| it.known).unwrap_or_default(),
            url: store.url.clone(),
        }));
    }

    fn hear_agent(&mut self, store: &Store) {
        let Some(mut assignment) = self.assignment.take() else {
            return;
        };
        if assignment.url != store.url {
            (assignment.url, assignment.known) = (store.url.clone(), Default::default());
        }
        let heard = self.orders().archiving(&assignment.pool, self.now);
        if let Some(heard) = heard {
            assignment.known = heard.known.clone().unwrap_or(assignment.known);
            assignment
                .asked
                .take_if(|asked| heard.answered >= Some(*asked));
        }
        let works = heard.is_some_and(|it| {
            matches!(it.verdict.reason, Reason::AsExpected | Reason::TrialFailed)
        });
        (assignment.outgoing).take_if(|pool| works || self.unfitness(pool, store).is_some());
        // No agent anywhere could read an engine that has no quorum.
        let is_excused =
            || heard.is_some_and(|it| it.known.is_some()) && !self.survey().has_quorum();
        let is_troubled =
            heard.is_none_or(|it| it.verdict.reason == Reason::BackupFailing) && !is_excused();
        assignment.troubled_since =
            is_troubled.then(|| assignment.troubled_since.unwrap_or(self.now.time));
        *self.assignment = Some(assignment);
    }

    fn has_failed_for_long(&self) -> bool {
        let since = self.assignment.as_ref().and_then(|it| it.troubled_since);
        since.is_some_and(|since| self.now.time.duration_since(since) >= PATIENCE)
    }

    /// As when its node is drained, and its member has no other. If the next fails too, the fault is
    /// probably everywhere, and that one gets its minute.
    fn has_just_stopped(&self) -> bool {
        let first = self.assignment.as_ref().filter(|it| it.outgoing.is_none());
        let heard = first.and_then(|it| self.orders().archiving(&it.pool, self.now));
        heard.is_some_and(|it| it.verdict.reason == Reason::BackupFailing && it.known.is_none())
            && mixed::has_newest_format(self.now)
    }

    fn unfitness(&self, pool: &str, store: &Store) -> Option<String> {
        let Some(pool) = self.spec.pool(pool).filter(|pool| pool.replicas > 0) else {
            return Some(format!("the spec has no brokers in pool {pool}"));
        };
        let member = &pool.member;
        match self.now.report(member) {
            None => Some(format!("{member} cannot be seen")),
            Some(report) => (report.missing_secret(store))
                .map(|secret| format!("{member} has no Secret {secret}")),
        }
    }

    /// The pools take turns by name. One with a healthy voter to read from comes before the rest.
    fn next_assignee(&self, present: Option<&str>, store: &Store) -> Option<String> {
        let survey = self.survey();
        let candidates = self.spec.pools.iter().filter(|pool| {
            let has_keys = (self.now.report(&pool.member)).and_then(|it| it.has_keys_to(store));
            pool.replicas > 0 && has_keys == Some(true) && Some(&*pool.name) != present
        });
        let turn = |name: &str| {
            let has_voter = survey.with_pods_in(name).any(Look::is_healthy_voter);
            (!has_voter, Some(name) < present, name.to_owned())
        };
        Some(candidates.min_by_key(|pool| turn(&pool.name))?.name.clone())
    }
}
