//! Keeps an engine's users as `spec.clients` says, and notes where outside clients get in.

use super::cause::Cause;
use super::editor::Editor;
use super::look::Look;
use super::record::Record;
use super::survey::Survey;
use super::want::{Goal, Want};
use crate::api::{Accounts, Action, Spec};
use crate::names::Revision;

impl Editor<'_> {
    /// Gives each new client its first key.
    pub fn follow_clients(&mut self) {
        if self.fleet.clients.is_none() && !self.spec.needs_authentication() {
            return;
        }
        let keys = &mut self.fleet.clients.get_or_insert_default().keys;
        let names = self.spec.clients.iter().map(|client| &client.name);
        let key_of = |name| *keys.get(name).unwrap_or(&self.now.read);
        *keys = names.map(|name| (name.clone(), key_of(name))).collect();
    }

    /// A member that is unseen keeps its entrances, as clients may still reach it.
    pub fn note_entrances(&mut self) {
        let (spec, now) = (self.spec, self.now);
        (self.entrances).retain(|member, _| spec.external_service_in(member).is_some());
        for (member, report) in now.reports() {
            let seen = report.entrances.as_ref();
            let Some(seen) = seen.filter(|_| spec.external_service_in(member).is_some()) else {
                continue;
            };
            // A node's address is learnt from a pod on it, and must outlast a restart of that pod.
            let is_unplaced = |look: &Look<'_>| {
                let is_placed = look.pod.is_some_and(|pod| pod.address.is_some());
                look.pool.member == *member && look.broker.has_pod() && !is_placed
            };
            let may_be_partial =
                self.fleet.is_stopped() || self.survey().brokers.iter().any(is_unplaced);
            let known = self.entrances.entry(member.clone()).or_default();
            known.retain(|_| may_be_partial);
            known.extend(seen.iter().cloned());
        }
    }
}

impl<'a> Survey<'a> {
    pub fn authorization(&self, spec: &Spec) -> Option<Want<'a>> {
        let clients = self.fleet.clients.as_ref()?;
        let accounts = clients.accounts(spec);
        let mut reports = self.now.reports();
        let has_new_key = |(name, key)| clients.issued.get(name).is_some_and(|old| old != key);
        let cause = match clients.given_at(&accounts) {
            Some(at) if reports.any(|(_, it)| it.strayed_accounts == Some(at)) => Cause::Strayed,
            Some(_) => return None,
            None if clients.keys.iter().any(has_new_key) => Cause::Requested,
            None => Cause::NewClients,
        };
        Some(Want {
            goal: Goal::Authorize,
            broker: None,
            cause,
            action: Ok(Some(Action::Authorize { accounts })),
        })
    }
}

impl Record {
    /// The accounts that the engine should have kept, and the revision at which it was given them.
    pub fn given_accounts(&self) -> Option<(Revision, Accounts)> {
        let clients = self.fleet()?.clients.as_ref()?;
        let accounts = clients.accounts(&self.spec()?);
        Some((clients.given_at(&accounts)?, accounts))
    }
}
