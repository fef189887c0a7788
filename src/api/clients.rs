//! `spec.clients`, and the accounts that an engine is given for them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::Revision;

/// One application, with credentials of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// It gets the Secret NAME-client-CLIENT, in each member that has a pool or is in clientMembers.
    #[schemars(length(min = 1, max = 32), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: String,
    /// The keys or the databases that it may use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub grants: Vec<Grant>,
    /// It may do anything: it has etcd's role root, or is a superuser of PostgreSQL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub admin: bool,
    /// Its Secret goes there instead. That namespace must consent, in each member, by the annotation
    /// stretchplane.dev/secrets-from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$"))]
    pub namespace: Option<String>,
    /// For etcd: it signs in by a password, and its certificate has no name, as the JSON gateway needs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub password: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    /// For etcd: every key that starts with this. End it with a slash, or /bill takes in /billing too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 256))]
    pub prefix: String,
    /// For PostgreSQL: a database, which is made if it is missing.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 40))]
    pub database: String,
    /// Read or ReadWrite, or for a database also Owner.
    pub access: Access,
}

/// Each allows all that those before it do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Access {
    Read,
    ReadWrite,
    Owner,
}

impl Client {
    /// The user that the certificate in `NAME-client` signs in as.
    pub const SHARED: &str = "client";
    /// The user that the operator and its agents sign in as.
    pub const OPERATOR: &str = "root";
    /// Starts the name of each user and role that we make, which tells them from those made by hand.
    pub const MARK: &str = "stretchplane:";

    /// The user that a client's certificate signs in as.
    ///
    /// etcd revokes no certificate, so each key gets a user of its own, and deleting that user shuts
    /// the key out. A key is named by the revision at which it was decided on. So a client that is
    /// removed, and later added again, does not bring its old key back to life.
    pub fn user(name: &str, key: Revision) -> String {
        format!("{}{name}:{key}", Self::MARK)
    }

    /// The user of the certificate in `NAME-client`. Its first key has no revision.
    pub fn shared_user(key: Option<Revision>) -> String {
        key.map_or(Self::SHARED.to_owned(), |key| Self::user(Self::SHARED, key))
    }

    /// Where its Secret goes, if its StretchCluster is in `home`.
    pub fn namespace<'a>(&'a self, home: &'a str) -> &'a str {
        self.namespace
            .as_deref()
            .filter(|it| !it.is_empty())
            .unwrap_or(home)
    }

    fn may_do_all_of(&self, other: &Self) -> bool {
        let is_granted = |asked: &Grant| {
            self.grants.iter().any(|own| {
                asked.prefix.starts_with(&own.prefix)
                    && asked.database == own.database
                    && asked.access <= own.access
            })
        };
        self.admin || (!other.admin && other.grants.iter().all(is_granted))
    }

    pub fn check_all(clients: &[Self]) -> Result<(), String> {
        let mut names = BTreeSet::new();
        clients.iter().try_for_each(|client| {
            let checked = match names.insert(&client.name) {
                true => client.check(),
                false => Err("is listed twice; put its grants in one entry".to_owned()),
            };
            checked.map_err(|fault| format!("in spec.clients, {} {fault}", client.name))
        })
    }

    fn check(&self) -> Result<(), String> {
        if [Self::SHARED, Self::OPERATOR].contains(&&*self.name) {
            return Err("is a reserved name; choose another".to_owned());
        }
        if self.admin && !self.grants.is_empty() {
            return Err(
                "is an admin, which no grant can limit; take out one of the two".to_owned(),
            );
        }
        let mut prefixes = BTreeSet::new();
        for Grant { prefix, .. } in self.grants.iter().filter(|it| it.database.is_empty()) {
            if prefix.trim().is_empty() {
                return Err(
                    "has an empty prefix; name a prefix or a database, or make it an admin"
                        .to_owned(),
                );
            }
            if prefix.ends_with('*') {
                return Err(format!(
                    "has the prefix {prefix:?}, in which * is no wildcard; leave that off"
                ));
            }
            if !prefixes.insert(prefix) {
                return Err(format!("has the prefix {prefix:?} twice; keep one"));
            }
        }
        Ok(())
    }
}

/// Who may sign in to an engine, apart from the operator and the users that were made by hand.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Accounts {
    /// Each with its present key.
    pub clients: Vec<Account>,
    /// Whether the certificate in `NAME-client` may.
    pub shared: bool,
    /// Its key, if the first has been replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_key: Option<Revision>,
}

impl Accounts {
    /// Whether some key that `earlier` let in is shut out here, or may do less.
    pub fn revoke_any_of(&self, earlier: &Self) -> bool {
        let is_kept = |old: &Account| {
            self.clients.iter().any(|new| {
                (&new.client.name, new.key) == (&old.client.name, old.key)
                    && new.client.may_do_all_of(&old.client)
            })
        };
        let is_shared_kept = self.shared && self.shared_key == earlier.shared_key;
        (earlier.shared && !is_shared_kept) || !earlier.clients.iter().all(is_kept)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Account {
    pub client: Client,
    pub key: Revision,
}

impl Account {
    pub fn user(&self) -> String {
        Client::user(&self.client.name, self.key)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_right_that_is_taken_away_is_a_revocation() {
        let of = |client: Value, key: &str| {
            let accounts = json!({"clients": [{"client": client, "key": key}], "shared": true});
            serde_json::from_value::<Accounts>(accounts).unwrap()
        };
        let granted =
            |prefix, access| json!({"name": "a", "grants": [{"prefix": prefix, "access": access}]});
        let (before, admin) = (
            of(granted("/a/", "ReadWrite"), "1.1"),
            json!({"name": "a", "admin": true}),
        );
        for (after, revokes) in [
            (before.clone(), false),
            (of(granted("/", "ReadWrite"), "1.1"), false),
            (of(admin.clone(), "1.1"), false),
            (of(admin, "1.2"), true),
            (of(granted("/a/b/", "ReadWrite"), "1.1"), true),
            (of(granted("/a/", "Read"), "1.1"), true),
            (
                Accounts {
                    clients: Vec::new(),
                    ..before.clone()
                },
                true,
            ),
            (
                Accounts {
                    shared: false,
                    ..before.clone()
                },
                true,
            ),
            (
                Accounts {
                    shared_key: "1.2".parse().ok(),
                    ..before.clone()
                },
                true,
            ),
        ] {
            assert_eq!(after.revoke_any_of(&before), revokes, "{after:?}");
        }
    }
}
