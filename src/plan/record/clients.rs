//! The keys of `spec.clients`, and how far the engine has been told of them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Account, Accounts, Digest, Spec};
use crate::names::Revision;

/// It stays when the last client has left the spec. Authentication must stay on too, or every key
/// that was shut out would be let in again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Clients {
    /// The key that each client is to have.
    pub keys: BTreeMap<String, Revision>,
    /// The keys that the engine has been given. Only these are put in Secrets: before authentication
    /// is on, any certificate may use every key.
    pub issued: BTreeMap<String, Revision>,
    /// `None` while the engine may hold any accounts, as during a step or after a restore.
    pub given: Option<Given>,
    /// As `keys` and `issued`, for the shared client, once its first key has been replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_key: Option<Revision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued_shared_key: Option<Revision>,
    /// The shared client's key is shut out, so it needs another if it is wanted again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shared_retired: bool,
    /// A right has been taken away, and the engine has yet to be told.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_revoking: bool,
    /// When the engine was last told of that. A pod from before may still serve a watch to that key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Revision>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Given {
    pub accounts: Digest,
    /// The revision at which that step ended.
    pub at: Revision,
}

impl Clients {
    /// Those that the spec calls for.
    pub fn accounts(&self, spec: &Spec) -> Accounts {
        let clients = spec.clients.iter().filter_map(|client| {
            let (client, key) = (client.clone(), *self.keys.get(&client.name)?);
            Some(Account { client, key })
        });
        let mut clients = Vec::from_iter(clients);
        clients.sort_by(|a, b| a.client.name.cmp(&b.client.name));
        let shared = spec.has_shared_client();
        Accounts {
            clients,
            shared,
            shared_key: self.shared_key.filter(|_| shared),
        }
    }

    /// When the engine was given just these accounts, if it was.
    pub fn given_at(&self, accounts: &Accounts) -> Option<Revision> {
        let given = self.given.as_ref()?;
        (given.accounts == Digest::of(accounts)).then_some(given.at)
    }

    pub fn note_given(&mut self, accounts: &Accounts, at: Revision) {
        let keys = accounts.clients.iter();
        self.issued = keys.map(|it| (it.client.name.clone(), it.key)).collect();
        self.issued_shared_key = accounts.shared_key;
        let accounts = Digest::of(accounts);
        self.given = Some(Given { accounts, at });
    }
}
