//! A client's role, and what its Secret holds.

use super::WORKLOAD;
use super::protocol::Login;
use crate::api::{Access, Accounts, Client};
use crate::engine::{Error, Link, Site};
use crate::plan::{ClientSecret, Layout};
use crate::text::list;

/// The shared client's role, and the database that it owns.
pub const SHARED: &str = "app";

/// Each role with its key, which is also the name that its password is kept under.
pub fn roles(accounts: &Accounts) -> Vec<Login> {
    let named = accounts.clients.iter().map(|account| Login {
        role: account.client.name.clone(),
        key: account.user(),
        verifier: String::new(),
        is_admin: account.client.admin,
        grants: account
            .client
            .grants
            .iter()
            .map(|it| (it.database.clone(), it.access))
            .collect(),
    });
    let shared = accounts.shared.then(|| Login {
        role: SHARED.to_owned(),
        key: Client::shared_user(accounts.shared_key),
        verifier: String::new(),
        is_admin: false,
        grants: [(SHARED.to_owned(), Access::Owner)].into(),
    });
    named.chain(shared).collect()
}

pub fn with_verifier(login: Login, link: &Link) -> Result<Login, Error> {
    let verifier =
        postgres_protocol::password::scram_sha_256(link.password_of(&login.key)?.as_bytes());
    Ok(Login { verifier, ..login })
}

/// Passwords, roles and databases have no character that a URI would escape.
pub fn secret(site: &Site, layout: &Layout, client: &ClientSecret) -> Vec<(&'static str, String)> {
    let role = client.client.as_deref().unwrap_or(SHARED);
    let database = match (&client.client, client.grants.first()) {
        (None, _) => SHARED,
        (Some(_), Some(grant)) => &grant.database,
        (Some(_), None) => "postgres",
    };
    let password = layout
        .secrets
        .passwords
        .get(&client.user)
        .cloned()
        .unwrap_or_default();
    let (host, port) = (
        format!("{}.{}.svc", site.cluster.name, site.cluster.namespace),
        WORKLOAD.client_port,
    );
    let place = format!("{host}:{port}/{database}?sslmode=verify-full");
    let mut entries = vec![
        ("type", "postgresql".to_owned()),
        ("uri", format!("postgresql://{role}:{password}@{place}")),
        (
            "jdbc-uri",
            format!("jdbc:postgresql://{place}&user={role}&password={password}"),
        ),
        ("host", host),
        ("port", port.to_string()),
        ("database", database.to_owned()),
        ("username", role.to_owned()),
        ("password", password),
    ];
    let outside = layout
        .external_addresses
        .iter()
        .map(|it| match it.host.contains(':') {
            true => format!("[{}]:{}", it.host, it.port),
            false => format!("{}:{}", it.host, it.port),
        });
    entries.extend(
        Some(list(outside).replace(' ', ""))
            .filter(|it| !it.is_empty())
            .map(|it| ("externalEndpoints", it)),
    );
    entries
}
