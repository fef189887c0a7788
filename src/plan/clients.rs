//! Keeps an engine's users as `spec.clients` says, and notes where outside clients get in.
//!
//! etcd checks a watch only when it is opened. So once it has been told of a revocation, that is
//! marked in the brokers' template, and an ordinary rollout ends every watch.

use std::collections::BTreeSet;

use super::cause::Cause;
use super::editor::Editor;
use super::look::Look;
use super::mixed;
use super::record::clients::Clients;
use super::record::fleet::Fleet;
use super::record::{Life, Record, Sighting};
use super::secrets::Secrets;
use super::survey::Survey;
use super::want::{Goal, Want};
use crate::api::{Accounts, Action, Client, Spec, labels};
use crate::names::Revision;

impl Editor<'_> {
    /// Gives each new client its first key.
    pub fn follow_clients(&mut self) {
        let (spec, now) = (self.spec, self.now);
        let has_passwords =
            (now.rules)(spec.engine).traits().has_passwords && mixed::has_newest_format(now);
        if self.fleet.clients.is_none() && !spec.needs_authentication() && !has_passwords {
            return;
        }
        let (clients, secrets) = (
            self.fleet.clients.get_or_insert_default(),
            &mut *self.secrets,
        );
        let draw = || Some((now.fresh_secrets)(spec.shape())?.password);
        let keys = spec.clients.iter().filter_map(|client| {
            let user = |key| Client::user(&client.name, key);
            // A user is made with a password or without, so a change of that takes a new key.
            let is_of_its_kind =
                |key: &Revision| secrets.passwords.contains_key(&user(*key)) == client.password;
            let present = clients.keys.get(&client.name).copied();
            let key = present.filter(is_of_its_kind).unwrap_or(now.read);
            if Some(key) != present && client.password {
                secrets.passwords.insert(user(key), draw()?);
            }
            clients.is_revoking |= present.is_some_and(|present| present != key);
            Some((client.name.clone(), key))
        });
        clients.keys = Vec::from_iter(keys).into_iter().collect();
        let was_retired =
            std::mem::replace(&mut clients.is_shared_retired, !spec.has_shared_client());
        if was_retired && spec.has_shared_client() {
            clients.shared_key = Some(now.read);
        }
        if has_passwords {
            draw_superusers_passwords(clients, secrets, draw);
        }

        if clients.given_at(&clients.accounts(spec)).is_some() {
            let users = clients
                .keys
                .iter()
                .map(|(name, key)| Client::user(name, *key));
            let users = BTreeSet::from_iter(users.chain([Client::shared_user(clients.shared_key)]));
            secrets.passwords.retain(|user, _| users.contains(user));
            secrets.operator_passwords = Vec::from_iter(secrets.operator_passwords.pop());
            if std::mem::take(&mut clients.is_revoking) {
                clients.revoked = Some(now.read);
            }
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

/// The operator gets a new one with each key of the shared client's, who could have changed it.
fn draw_superusers_passwords(
    clients: &mut Clients,
    secrets: &mut Secrets,
    draw: impl Fn() -> Option<String>,
) {
    let user = Client::shared_user(clients.shared_key);
    let is_new_key = clients.shared_key.is_some() && !secrets.passwords.contains_key(&user);
    if is_new_key {
        secrets
            .passwords
            .extend(draw().map(|password| (user, password)));
    }
    if is_new_key || secrets.operator_passwords.is_empty() {
        secrets.operator_passwords.extend(draw());
        clients.given = None;
    }
}

impl<'a> Survey<'a> {
    pub fn authorization(&self, spec: &Spec) -> Option<Want<'a>> {
        let is_possible = !self.traits.has_passwords || mixed::has_newest_format(self.now);
        let clients = self.fleet.clients.as_ref().filter(|_| is_possible)?;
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
