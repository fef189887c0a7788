//! The manager's own sessions, over the server's socket.

use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, anyhow};
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};
use tokio_util::task::AbortOnDropHandle;

use crate::engine::postgres::WORKLOAD;

pub const SUPERUSER: &str = "postgres";
/// These outrank whatever the spec, or the owner of a database, has set.
const OPTIONS: &str = "-c search_path=pg_catalog -c role=none -c synchronous_commit=on -c statement_timeout=0 -c lock_timeout=5s \
    -c idle_session_timeout=0 -c exit_on_error=off -c default_transaction_read_only=off -c default_transaction_isolation=read\\ committed \
    -c log_statement=none -c log_min_duration_statement=-1 -c log_min_error_statement=panic -c jit=off";

pub struct Session {
    client: Client,
    _connection: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

pub struct Row(SimpleQueryRow);

impl Session {
    pub async fn open(socket_folder: &Path, database: &str) -> anyhow::Result<Self> {
        let session = Self::open_with(socket_folder, database, &[]).await?;
        // PostgreSQL 16 would refuse this one among the options, and knows no such setting.
        let unhurried = "select set_config('transaction_timeout', '0', false) where current_setting('transaction_timeout', true) <> '0'";
        session.run(unhurried).await.map(|()| session)
    }

    /// With those settings from its very start.
    pub async fn open_with(
        socket_folder: &Path,
        database: &str,
        settings: &[(&str, &str)],
    ) -> anyhow::Result<Self> {
        let options = settings.iter().map(|(name, value)| {
            let escaped = String::from_iter(value.chars().flat_map(|it| ['\\', it]));
            format!(" -c {name}={escaped}")
        });
        let mut config = Config::new();
        config
            .host_path(socket_folder)
            .port(WORKLOAD.client_port)
            .user(SUPERUSER)
            .dbname(database);
        let (client, connection) = config
            .application_name("stretchplane")
            .options(format!("{OPTIONS}{}", String::from_iter(options)))
            .connect(NoTls)
            .await
            .map_err(in_its_words)?;
        Ok(Self {
            client,
            _connection: AbortOnDropHandle::new(tokio::spawn(connection)),
        })
    }

    /// Several statements are one transaction.
    pub async fn rows(&self, statements: &str) -> anyhow::Result<Vec<Row>> {
        let messages = self
            .client
            .simple_query(statements)
            .await
            .map_err(in_its_words)?;
        let rows = messages.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(Row(row)),
            _ => None,
        });
        Ok(rows.collect())
    }

    pub async fn run(&self, statements: &str) -> anyhow::Result<()> {
        self.rows(statements).await.map(drop)
    }

    pub async fn row(&self, query: &str) -> anyhow::Result<Row> {
        self.rows(query).await?.pop().context("a query gave no row")
    }

    pub async fn column(&self, query: &str) -> anyhow::Result<Vec<String>> {
        Ok(self
            .rows(query)
            .await?
            .iter()
            .map(|row| row.text(0).to_owned())
            .collect())
    }
}

impl Row {
    /// Empty for null.
    pub fn text(&self, column: usize) -> &str {
        self.0.try_get(column).ok().flatten().unwrap_or_default()
    }

    pub fn is(&self, column: usize) -> bool {
        self.text(column) == "t"
    }

    pub fn number<T: FromStr>(&self, column: usize) -> Option<T> {
        self.text(column).parse().ok()
    }
}

/// Whether a session was refused for want of a free connection.
pub fn is_full(error: &anyhow::Error) -> bool {
    error.to_string().contains("too many clients")
}

pub fn array<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    format!(
        "array[{}]::text[]",
        crate::text::list(items.into_iter().map(|it| literal(it)))
    )
}

fn in_its_words(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(error) => anyhow!("{}", error.message()),
        None => error.into(),
    }
}
