//! Keeps an engine's users as `spec.clients` says, and notes where outside clients get in.
//!
//! etcd checks a watch only when it is opened. So once it has been told of a revocation, that is
//! marked in the brokers' template, and an ordinary rollout ends every watch.

use std::collections::BTreeSet;

use crate::api::{Accounts, Action, Client, Feature, Spec, labels};
use crate::names::{MemberName, Revision};
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::{Change, Changes, Clients, Fleet, LastObservation, Record, Secrets};
use crate::plan::steps::{Cause, StepKind, Want};

/// Gives each new client its first key.
pub fn follow_spec(survey: &Survey<'_>) -> Option<Changes> {
    let Survey { spec, now, .. } = survey;
    let has_passwords = survey.rules.has(Feature::Passwords) && now.has_newest_format();
    let has_roles = survey.rules.has(Feature::Roles);
    if survey.fleet.clients.is_none()
        && !spec.needs_authentication()
        && !has_passwords
        && !has_roles
    {
        return None;
    }
    let mut fleet = survey.fleet.clone();
    let mut secrets = survey.secrets.clone();
    let clients = fleet.clients.get_or_insert_default();
    let draw = || Some((now.fresh_secrets)(spec.shape())?.password);
    let keys = spec.clients.iter().filter_map(|client| {
        let user = |key| Client::user(&client.name, key);
        let needs_password = client.password || has_roles;
        // A user is made with a password or without, so a change of that takes a new key.
        let is_of_its_kind =
            |key: &Revision| secrets.passwords.contains_key(&user(*key)) == needs_password;
        let present = clients.keys.get(&client.name).copied();
        let key = present.filter(is_of_its_kind).unwrap_or(now.read);
        if Some(key) != present && needs_password {
            secrets.passwords.insert(user(key), draw()?);
        }
        clients.is_revoking |= present.is_some_and(|present| present != key);
        Some((client.name.clone(), key))
    });
    clients.keys = Vec::from_iter(keys).into_iter().collect();
    let was_retired = std::mem::replace(&mut clients.is_shared_retired, !spec.has_shared_client());
    if was_retired && spec.has_shared_client() {
        clients.shared_key = Some(now.read);
    }
    if has_passwords {
        draw_superusers_passwords(clients, &mut secrets, draw);
    }

    let shared = Client::shared_user(clients.shared_key);
    if has_roles && !secrets.passwords.contains_key(&shared) {
        secrets.passwords.insert(shared, draw()?);
    }
    if clients.given_at(&clients.accounts(spec)).is_some() {
        let users = clients
            .keys
            .iter()
            .map(|(name, key)| Client::user(name, *key));
        let users = BTreeSet::from_iter(users.chain([Client::shared_user(clients.shared_key)]));
        secrets.passwords.retain(|user, _| users.contains(user));
        secrets.operator_passwords = Vec::from_iter(secrets.operator_passwords.pop());
        if std::mem::take(&mut clients.is_revoking) && !has_roles {
            clients.revoked = Some(now.read);
        }
    }
    Some(vec![Change::Fleet(fleet), Change::Secrets(secrets)])
}

/// A member that is unseen keeps its addresses, as clients may still reach it. The barrier has `Ready` wait until the
/// clients' Secrets have the new ones.
pub fn note_external_addresses(survey: &Survey<'_>) -> Option<Changes> {
    let has_service = |member: &MemberName| survey.spec.external_service_in(member).is_some();
    let mut addresses = survey.record.external_addresses.clone();
    addresses.retain(|member, _| has_service(member));
    for (member, report) in survey.now.reports() {
        let Some(seen) = report
            .external_addresses
            .as_ref()
            .filter(|_| has_service(member))
        else {
            continue;
        };
        // A node's address is learnt from a pod on it, and must outlast a restart of that pod.
        let is_unplaced = |broker: &BrokerState<'_>| {
            broker.member() == member
                && broker.has_pod()
                && broker.pod.is_none_or(|pod| pod.address.is_none())
        };
        let may_be_partial = survey.fleet.is_stopped() || survey.any(is_unplaced);
        let known = addresses.entry(member.clone()).or_default();
        known.retain(|_| may_be_partial);
        known.extend(seen.iter().cloned());
    }
    (addresses != survey.record.external_addresses).then(|| {
        vec![
            Change::ExternalAddresses(addresses),
            Change::Barrier(survey.now.read),
        ]
    })
}

/// For when `next` takes the place of the spec in force.
pub fn note_revocations(record: &Record, next: &Spec) -> Option<Change> {
    let spec = record.spec()?;
    let takes_a_right = |fleet: &&Fleet| {
        fleet.timeline().is_some() && fleet.accounts(next).revoke_any_of(&fleet.accounts(&spec))
    };
    let mut fleet = record.fleet().filter(takes_a_right)?.clone();
    fleet.clients.get_or_insert_default().is_revoking = true;
    Some(Change::Fleet(fleet))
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
    pub fn authorization(&self) -> Option<Want<'a>> {
        let is_possible = !self.rules.has(Feature::Passwords) || self.now.has_newest_format();
        let clients = self.fleet.clients.as_ref().filter(|_| is_possible)?;
        let accounts = clients.accounts(self.spec);
        // A broker of another cluster has other users, and no step of ours could change that.
        let has_foreigner =
            |member| self.any(|broker| broker.member() == member && broker.is_foreign());
        let mut reports = self
            .now
            .reports()
            .filter(|(member, _)| !has_foreigner(*member));
        let has_new_key = |(name, key)| clients.issued.get(name).is_some_and(|old| old != key);
        let cause = match clients.given_at(&accounts) {
            Some(at) if reports.any(|(_, it)| it.strayed_accounts == Some(at)) => {
                Cause::of("someone has changed their users or roles")
            }
            Some(_) => return None,
            None if clients.keys.iter().any(has_new_key) => Cause::Requested,
            None => Cause::of("the engine is not known to have these clients"),
        };
        Some(Want::of_engine(
            StepKind::Authorize,
            cause,
            Action::Authorize { accounts },
        ))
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
    /// The brokers on which a watch may have outlived the right to it.
    pub fn brokers_with_revoked_watches(&self) -> Vec<&String> {
        let Some((fleet, clients)) = self.fleet().and_then(|it| Some((it, it.clients.as_ref()?)))
        else {
            return Vec::new();
        };
        let last = clients.revoked.map(|it| it.to_string());
        let is_older = |last_seen: &LastObservation| {
            let template = last_seen
                .template
                .as_ref()
                .and_then(|it| fleet.templates.get(it));
            let mark = template.and_then(|it| it.pod_template.annotations.get(labels::REVOCATION));
            clients.is_revoking || (last.is_some() && mark != last.as_ref())
        };
        let older = self.last_seen.iter().filter(|(_, it)| is_older(it));
        older.map(|(name, _)| name).collect()
    }

    /// The accounts that the engine should have kept, and the revision at which it was given them.
    pub fn given_accounts(&self) -> Option<(Revision, Accounts)> {
        let clients = self.fleet()?.clients.as_ref()?;
        let accounts = clients.accounts(&self.spec()?);
        Some((clients.given_at(&accounts)?, accounts))
    }
}
