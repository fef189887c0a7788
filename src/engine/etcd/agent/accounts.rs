//! Puts today's accounts in a restored database, so that no key of its day works for even a moment.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::database::{AUTH, AUTH_ENABLED, Database, ROLES, USERS};
use crate::api::{Account, Accounts};
use crate::engine::etcd::accounts::{Register, concerns_us, is_ours, permission_for};
use crate::engine::etcd::proto::user_add_request::Options;
use crate::engine::etcd::proto::{StoredRole, StoredUser};

pub type Entries = BTreeMap<Bytes, Bytes>;

/// The buckets that are to take the place of the database's own. What was made by hand stays.
pub fn buckets(
    database: &Database,
    accounts: &Accounts,
) -> anyhow::Result<[(&'static str, Entries); 3]> {
    let read = |name: &str| {
        database
            .entries(name.as_bytes())
            .collect::<Result<Entries, _>>()
    };
    let (mut auth, mut users, mut roles) = (read(AUTH)?, read(USERS)?, read(ROLES)?);
    let text = |name: &Bytes| String::from_utf8_lossy(name).into_owned();

    let mut held = BTreeMap::new();
    for (name, user) in users.extract_if(.., |name, _| concerns_us(&text(name))) {
        held.insert(text(&name), StoredUser::decode(user)?);
    }
    let our_roles = roles.extract_if(.., |name, _| is_ours(&text(name)));
    let register = Register {
        is_enabled: database.has_authentication()?,
        users: (held
            .iter()
            .map(|(name, user)| (name.clone(), user.roles.iter().cloned().collect())))
        .collect(),
        roles: our_roles
            .map(|(name, _)| (text(&name), BTreeMap::new()))
            .collect(),
    };

    let wanted = register.with(accounts);
    let with_passwords = Vec::from_iter(
        accounts
            .clients
            .iter()
            .filter(|it| it.client.password)
            .map(Account::user),
    );
    for (name, its_roles) in wanted.users {
        // We are told no password. The operator adds that user as soon as the engine is open.
        if with_passwords.contains(&name) && !held.contains_key(&name) {
            continue;
        }
        // A person may have given root a password.
        let mut user = held.remove(&name).unwrap_or_else(|| StoredUser {
            name: name.into(),
            options: Some(Options { no_password: true }),
            ..StoredUser::default()
        });
        user.roles = its_roles.into_iter().collect();
        users.insert(user.name.clone(), user.encode_to_vec().into());
    }
    for (name, permissions) in wanted.roles {
        let permissions = permissions.into_iter();
        let role = StoredRole {
            name: name.into(),
            permissions: (permissions
                .filter_map(|(range, access)| Some(permission_for(range, access?))))
            .collect(),
        };
        roles.insert(role.name.clone(), role.encode_to_vec().into());
    }
    auth.insert(AUTH_ENABLED.into(), vec![1].into());
    Ok([(AUTH, auth), (USERS, users), (ROLES, roles)])
}
