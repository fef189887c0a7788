//! The specs and version changes that PostgreSQL cannot run, refused before any broker is touched.

use std::collections::{BTreeMap, BTreeSet};

use super::availability::PrimaryAndStandbys;
use super::{Postgres, login, settings};
use crate::api::{Access, Client, Feature, Grant, Spec};
use crate::plan::rules::{Availability, Maintenance, Membership, Rules};

const OLDEST: u32 = 16;
/// Each takes a slot and a WAL sender of the primary's.
const MOST_BROKERS: u32 = 16;
const RESERVED_ROLES: [&str; 5] = [login::SHARED, "none", "postgres", "public", "stretchplane"];

impl Rules for Postgres {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    fn features(&self) -> &'static [Feature] {
        &[
            Feature::Backups,
            Feature::Following,
            Feature::Pruning,
            Feature::Clients,
            Feature::Roles,
            Feature::Primary,
            Feature::ExternalService,
            Feature::PreferredLeaders,
            Feature::OwnAuthority,
            Feature::LiveSettings,
        ]
    }

    fn instead_of(&self, feature: Feature) -> &'static str {
        match feature {
            Feature::SnapshotFiles => {
                "use spec.source.server, or found it empty and run pg_restore as an admin client"
            }
            Feature::KeyRestores => {
                "found a copy from spec.source.backup, and take the tables from that with pg_dump"
            }
            Feature::Defragmentation => "PostgreSQL has autovacuum, set in spec.config",
            _ => "write the value in spec.config",
        }
    }

    fn membership(&self) -> Membership {
        Membership::Recorded
    }

    fn availability(&self) -> &'static dyn Availability {
        &PrimaryAndStandbys
    }

    fn maintenance(&self) -> &'static dyn Maintenance {
        &Self
    }

    fn check_spec(&self, spec: &Spec) -> Result<(), String> {
        if let Some(major) = self
            .version_of(&spec.image)
            .and_then(|it| major_of(&it))
            .filter(|it| *it < OLDEST)
        {
            return Err(format!(
                "spec.image is PostgreSQL {major}; use {OLDEST} or later"
            ));
        }
        if !spec.shape().tls {
            return Err("PostgreSQL needs TLS, since its brokers take orders by certificate; take tls.enabled out".to_owned());
        }
        if spec.replicas() > MOST_BROKERS {
            return Err(format!(
                "a PostgreSQL may have {MOST_BROKERS} brokers at most"
            ));
        }
        let (minimum, hosts) = (spec.minimum_members(), spec.hosts().len());
        if hosts > 1 && hosts < minimum as usize {
            return Err(format!(
                "spec.durability.minimumMembers is {minimum}, and only {hosts} members have brokers, so nothing could commit"
            ));
        }
        settings::check(&spec.config, spec.replicas())?;
        check_clients(spec)
    }

    fn check_variable(&self, name: &str) -> Result<(), String> {
        match name {
            _ if name.starts_with("POSTGRES_") => Err(format!(
                "{name} in podTemplate.env is for the image's own script, which is not run; use spec.clients and spec.config"
            )),
            "PGDATA" | "PGPORT" => Err(format!(
                "Stretchplane manages {name}, so take it out of podTemplate.env"
            )),
            _ => Ok(()),
        }
    }

    fn check_upgrade(&self, running: &str, next: &str) -> Result<(), String> {
        match major_of(running).zip(major_of(next)) {
            Some((from, to)) if from != to => Err(format!(
                "PostgreSQL {to} cannot open the data of {from}; keep an image of {from}, and move to a new StretchCluster by logical replication or pg_dump"
            )),
            _ => Ok(()),
        }
    }

    /// A tag such as `2.17-pg17` or `2026.1` numbers something else.
    fn version_of(&self, image: &str) -> Option<String> {
        let (_, tag) = image
            .split('@')
            .next()?
            .rsplit('/')
            .next()?
            .split_once(':')?;
        let version = tag
            .trim_start_matches('v')
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        major_of(version)
            .filter(|major| (9..=40).contains(major))
            .map(|_| version.to_owned())
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["postgres", "--version"]
    }
}

fn major_of(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}

fn check_clients(spec: &Spec) -> Result<(), String> {
    let mut owners = BTreeMap::from_iter(
        spec.has_shared_client()
            .then_some((login::SHARED, "the shared client")),
    );
    for client in &spec.clients {
        check_client(client)
            .map_err(|fault| format!("in spec.clients, {} {fault}", client.name))?;
        for grant in client
            .grants
            .iter()
            .filter(|grant| grant.access == Access::Owner)
        {
            if let Some(other) = owners.insert(&grant.database, &client.name) {
                return Err(format!(
                    "in spec.clients, {} would own the database {}, as {other} does; give one of them ReadWrite",
                    client.name, grant.database
                ));
            }
        }
    }
    Ok(())
}

fn check_client(client: &Client) -> Result<(), String> {
    if RESERVED_ROLES.contains(&&*client.name) {
        return Err("is a reserved name; choose another".to_owned());
    }
    let mut databases = BTreeSet::new();
    for Grant { database, .. } in &client.grants {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if database.is_empty() {
            return Err(
                "has a grant for a prefix; in PostgreSQL a grant has a database".to_owned(),
            );
        }
        if !database.chars().all(is_plain) || database.starts_with("pg_") {
            return Err(format!(
                "has the database {database:?}; use letters, digits, '_' and '-', and do not start with pg_"
            ));
        }
        if ["postgres", "template0", "template1"].contains(&&**database) {
            return Err(format!(
                "has a grant for {database}, which is PostgreSQL's own; name another database"
            ));
        }
        if !databases.insert(database) {
            return Err(format!("has the database {database} twice; keep one"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::RawSpec;

    #[test]
    fn a_tag_gives_the_version_only_if_it_is_postgresqls() {
        for (image, version) in [
            ("postgres:18", Some("18")),
            ("postgres:17.6-alpine3.22", Some("17.6")),
            (
                "registry:5000/cloudnative-pg/postgresql:16.10-minimal-trixie@sha256:ab",
                Some("16.10"),
            ),
            ("timescaledb:2.17-pg17", None),
            ("registry:5000/postgres", None),
            ("postgres:latest", None),
        ] {
            assert_eq!(Postgres.version_of(image).as_deref(), version, "{image}");
        }
        assert_eq!(Postgres.check_upgrade("18.6", "18"), Ok(()));
        assert!(
            Postgres
                .check_upgrade("17.6", "18.1")
                .unwrap_err()
                .contains("18 cannot open the data of 17")
        );
    }

    #[test]
    fn a_spec_that_cannot_work_is_refused_with_its_cause() {
        let grant = |name: &str, database: &str, access: &str| json!({"name": name, "grants": [{"database": database, "access": access}]});
        for (change, words) in [
            (json!({"image": "postgres:15"}), "use 16 or later"),
            (json!({"tls": {"enabled": false}}), "needs TLS"),
            (
                json!({"durability": {"minimumMembers": 3}}),
                "only 2 members",
            ),
            (json!({"clients": [{"name": "postgres"}]}), "reserved"),
            (
                json!({"clients": [grant("a", "app", "Owner")]}),
                "as the shared client does",
            ),
            (
                json!({"clients": [grant("a", "x", "Owner"), grant("b", "x", "Owner")]}),
                "as a does",
            ),
            (
                json!({"clients": [grant("a", "x\"; drop", "Read")]}),
                "use letters",
            ),
            (
                json!({"clients": [grant("a", "template1", "Read")]}),
                "PostgreSQL's own",
            ),
            (
                json!({"clients": [{"name": "a", "grants": [{"prefix": "/a", "access": "Read"}]}]}),
                "has a database",
            ),
        ] {
            let pool = |name| json!({"name": name, "member": name, "replicas": 1});
            let mut spec = json!({"engine": "postgres", "image": "postgres:18", "pools": [pool("east"), pool("west")]});
            spec.as_object_mut()
                .unwrap()
                .extend(change.as_object().unwrap().clone());
            let refusal = Postgres
                .check_spec(&RawSpec::new(spec).parse().unwrap())
                .unwrap_err();
            assert!(refusal.contains(words), "{change}: {refusal}");
        }
    }
}
