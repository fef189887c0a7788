//! Gives the two superusers their passwords.

use http::Method;
use serde_json::json;

use super::client::{Calls, Client};
use super::{OPERATOR, SUPERUSER};
use crate::api::{self, Accounts};
use crate::engine::{Error, Link};

impl Client {
    /// Whichever call is the last to land, the operator can sign in by a password that its record has.
    pub(super) async fn set_passwords(
        &self,
        link: &Link,
        accounts: &Accounts,
    ) -> Result<(), Error> {
        let operators = link
            .secrets()
            .operator_passwords
            .last()
            .ok_or(Error::NoPassword)?;
        let clients = match accounts.shared_key {
            None => &link.secrets().password,
            key => link.password_of(&api::Client::shared_user(key))?,
        };
        let superusers = json!({"upsert": {"superusers": [SUPERUSER, OPERATOR]}, "remove": []});
        self.call(Method::PUT, "/v1/cluster_config", Some(&superusers))
            .await?
            .success()?;
        let users: Vec<String> = self.get("/v1/security/users").await?.json()?;
        for (user, password) in [(OPERATOR, &**operators), (SUPERUSER, clients)] {
            let (method, path) = match users.iter().any(|known| known == user) {
                true => (Method::PUT, format!("/v1/security/users/{user}")),
                false => (Method::POST, "/v1/security/users".to_owned()),
            };
            let body =
                json!({"username": user, "password": password, "algorithm": "SCRAM-SHA-256"});
            self.call(method, &path, Some(&body)).await?.success()?;
        }
        Ok(())
    }
}
