//! Keeps an engine's users as `spec.clients` says, and notes where outside clients get in.
//!
//! etcd checks a watch only when it is opened. So once it has been told of a revocation, that is
//! marked in the brokers' template, and an ordinary rollout ends every watch.

use super::cause::Cause;
use super::editor::Editor;
use super::look::Look;
use super::record::clients::Clients;
use super::record::fleet::Fleet;
use super::record::{Life, Record, Sighting};
use super::survey::Survey;
use super::want::{Goal, Want};
use crate::api::{Accounts, Action, Spec, labels};
use crate::names::Revision;

impl Editor<'_> {
    /// Gives each new client its first key.
    pub fn follow_clients(&mut self) {
        if self.fleet.clients.is_none() && !self.spec.needs_authentication() {
            return;
        }
        let (spec, read) = (self.spec, self.now.read);
        let clients = self.fleet.clients.get_or_insert_default();
        let names = spec.clients.iter().map(|client| &client.name);
        let key_of = |name| *clients.keys.get(name).unwrap_or(&read);
        clients.keys = names.map(|name| (name.clone(), key_of(name))).collect();
        let was_retired =
            std::mem::replace(&mut clients.is_shared_retired, !spec.has_shared_client());
        if was_retired && spec.has_shared_client() {
            clients.shared_key = Some(read);
        }
        if clients.is_revoking && clients.given_at(&clients.accounts(spec)).is_some() {
            (clients.is_revoking, clients.revoked) = (false, Some(read));
        }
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

impl Fleet {
    /// Who may sign in, which is the shared client alone while authentication is off.
    pub fn accounts(&self, spec: &Spec) -> Accounts {
        (self.clients.as_ref())
            .map_or_else(|| Clients::default().accounts(spec), |it| it.accounts(spec))
    }
}

impl Record {
    /// Call it before `next` takes the place of the spec in force.
    pub fn note_revocations(&mut self, next: &Spec) {
        if let (Some(spec), Life::Running(_, engine)) = (self.spec(), &mut self.life)
            && let fleet = &mut engine.fleet
            && fleet.timeline().is_some()
            && fleet.accounts(next).revoke_any_of(&fleet.accounts(&spec))
        {
            fleet.clients.get_or_insert_default().is_revoking = true;
        }
    }

    /// The brokers on which a watch may have outlived the right to it.
    pub fn brokers_with_revoked_watches(&self) -> Vec<&String> {
        let Some((fleet, clients)) = self.fleet().and_then(|it| Some((it, it.clients.as_ref()?)))
        else {
            return Vec::new();
        };
        let last = clients.revoked.map(|it| it.to_string());
        let is_older = |sighting: &Sighting| {
            let template = sighting
                .template
                .as_ref()
                .and_then(|it| fleet.templates.get(it));
            let mark = template.and_then(|it| it.pod_template.annotations.get(labels::REVOCATION));
            clients.is_revoking || (last.is_some() && mark != last.as_ref())
        };
        let older = self.sightings.iter().filter(|(_, it)| is_older(it));
        older.map(|(name, _)| name).collect()
    }

    /// The accounts that the engine should have kept, and the revision at which it was given them.
    pub fn given_accounts(&self) -> Option<(Revision, Accounts)> {
        let clients = self.fleet()?.clients.as_ref()?;
        let accounts = clients.accounts(&self.spec()?);
        Some((clients.given_at(&accounts)?, accounts))
    }
}
