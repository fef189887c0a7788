//! The server of `spec.source.server`, as reached by its Secret.

use std::fs;

use anyhow::{anyhow, ensure};
use serde::de::DeserializeOwned;
use tokio::process::Command;

use crate::engine::postgres::programs::{output, tool};
use crate::engine::postgres::protocol::BrokerFile;
use crate::text::decode;

/// Only a person can mend this.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub String);

/// What libpq takes: a URI, or words such as `host=old user=replicator`.
pub struct Outside(String);

impl Outside {
    /// The files are read each time, since a person may have mended them.
    pub fn read(file: &BrokerFile) -> anyhow::Result<Self> {
        let text = fs::read(file.source.join("uri")).unwrap_or_default();
        let mut outside = Self(decode(&text).trim().to_owned());
        ensure!(
            outside.is_uri() || outside.0.contains('='),
            Unusable("the Secret of spec.source.server needs a key uri, such as postgresql://USER:PASSWORD@HOST:5432, in each member with brokers".to_owned())
        );
        let authority = file.source.join("ca.crt");
        let defaults = [
            ("connect_timeout", "5".to_owned()),
            ("tcp_user_timeout", "10000".to_owned()),
            ("gssencmode", "disable".to_owned()),
        ];
        let trust = authority
            .exists()
            .then(|| ("sslrootcert", authority.display().to_string()));
        for (name, value) in defaults.into_iter().chain(trust) {
            if !outside.0.contains(&format!("{name}=")) {
                outside = outside.with(name, &value);
            }
        }
        Ok(outside)
    }

    fn is_uri(&self) -> bool {
        self.0.starts_with("postgresql://") || self.0.starts_with("postgres://")
    }

    /// libpq takes the last value that a name is given.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let Self(text) = self;
        Self(match self.is_uri() {
            true => {
                let escaped = String::from_iter(value.bytes().map(|it| format!("%{it:02X}")));
                format!(
                    "{text}{}{name}={escaped}",
                    if text.contains('?') { '&' } else { '?' }
                )
            }
            false => format!(
                "{text} {name}='{}'",
                value.replace('\\', r"\\").replace('\'', r"\'")
            ),
        })
    }

    pub fn conninfo(&self) -> &str {
        &self.0
    }

    /// Runs one of PostgreSQL's clients against it.
    pub async fn run(&self, client: &mut Command) -> anyhow::Result<String> {
        output(client.args(["--no-password", "--dbname", &self.0])).await.map_err(|error| {
            let words = format!("{error:#}");
            // libpq quotes what it cannot read, which may be the password.
            let is_of_the_text = ["URI", "percent-encoded", "connection info string", "invalid connection option", "invalid integer value", "unexpected spaces"];
            match is_of_the_text.iter().any(|it| words.contains(it)) {
                true => anyhow!("its uri cannot be read; write characters such as @, / and % in a password as %40, %2F and %25"),
                false => anyhow!(words),
            }
        })
    }

    /// Its one row, whose columns are the fields of `T`.
    pub async fn row<T: DeserializeOwned>(&self, database: &str, query: &str) -> anyhow::Result<T> {
        let query =
            format!("set search_path = pg_catalog; select to_json(it) from ({query}) as it");
        let json = self
            .with("dbname", database)
            .run(tool("psql").args(["-XAtq", "--command", &query]))
            .await?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Its system identifier. It fails unless the role may replicate.
    pub async fn system(&self) -> anyhow::Result<String> {
        let said = self
            .with("replication", "true")
            .run(tool("psql").args(["-XAt", "--command", "IDENTIFY_SYSTEM"]))
            .await?;
        Ok(said.split('|').next().unwrap_or_default().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_value_in_either_form() {
        for (text, expected) in [
            ("postgresql://old", "postgresql://old?dbname=%61%27%26"),
            (
                "postgres://old/x?sslmode=require",
                "postgres://old/x?sslmode=require&dbname=%61%27%26",
            ),
            ("host=old", r"host=old dbname='a\'&'"),
        ] {
            assert_eq!(Outside(text.to_owned()).with("dbname", "a'&").0, expected);
        }
    }
}
