//! An application of a stretched PostgreSQL, knowing nothing but a client's Secret.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Node, Stretch, World};
use crate::lab::{PATIENCE, Result, eventually, tools};

/// The major version that the tests run, unless `POSTGRES` names another.
pub fn postgres_major() -> String {
    std::env::var("POSTGRES")
        .ok()
        .filter(|it| !it.is_empty())
        .unwrap_or("18".to_owned())
}

/// One of PostgreSQL's programs.
pub fn postgres_program(name: &str) -> Result<PathBuf> {
    tools::older(&format!("postgres-{}", postgres_major()), name)
}

impl Node {
    /// One of PostgreSQL's clients, to be run on this node.
    pub fn postgres_client(&self, name: &str) -> Result<Command> {
        let (mut command, program) = (self.command("env"), postgres_program(name)?);
        // It finds its libraries through /proc, and the node's has no entry for it.
        let libraries = program.with_file_name("../lib");
        command
            .arg(format!("LD_LIBRARY_PATH={}", libraries.display()))
            .arg(program);
        Ok(command)
    }
}

impl World {
    /// A PostgreSQL with one broker in each member, not yet applied. Its image also has the tag that ends in `-1`.
    pub async fn postgres(&self, name: &str) -> Result<Stretch<'_>> {
        let mut stretch = self.etcd(name);
        stretch.spec["engine"] = json!("postgres");
        stretch.spec["image"] = json!(self.add_postgres().await?);
        Ok(stretch)
    }
}

impl<'a> Stretch<'a> {
    /// The application that has the Secret `NAME-client`, or with a `client` that one's.
    pub async fn application(&self, node: &Node, client: Option<&str>) -> Result<Application> {
        let name = client.map_or(format!("{}-client", self.name), |it| {
            format!("{}-client-{it}", self.name)
        });
        let found = eventually(&name, PATIENCE, async || {
            node.get("secrets", &self.world.namespace, &name).await
        });
        let found: Secret = serde_json::from_value(found.await?)?;
        let entries = found
            .data
            .unwrap_or_default()
            .into_iter()
            .map(|(key, value)| Ok((key, String::from_utf8(value.0)?)));
        let secret: BTreeMap<_, _> = entries.collect::<Result<_>>()?;
        let address = self.service_address(node, &self.name).await?;
        Ok(Application {
            node: node.clone(),
            address,
            secret,
        })
    }

    /// One that signs in to the database `postgres` as a role which is none of our making.
    pub async fn visitor(
        &self,
        node: &Node,
        service: &str,
        role: &str,
        password: &str,
    ) -> Result<Application> {
        let credentials = format!("{}-{}-credentials", self.name, node.name);
        let credentials: Secret = serde_json::from_value(
            node.get("secrets", &self.world.namespace, &credentials)
                .await?,
        )?;
        let authority = credentials
            .data
            .unwrap_or_default()
            .remove("ca.crt")
            .context("it has no CA")?;
        let secret = [
            ("ca.crt", &*String::from_utf8(authority.0)?),
            (
                "host",
                &format!("{}.{}.svc", self.name, self.world.namespace),
            ),
            ("port", "5432"),
            ("database", "postgres"),
            ("username", role),
            ("password", password),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
        Ok(Application {
            node: node.clone(),
            address: self.service_address(node, service).await?,
            secret: secret.into(),
        })
    }

    /// Where a member's Service takes connections.
    pub async fn service_address(&self, node: &Node, service: &str) -> Result<IpAddr> {
        let service = node.get("services", &self.world.namespace, service).await?;
        Ok(service["spec"]["clusterIP"]
            .as_str()
            .context("it has no address")?
            .parse()?)
    }

    /// The primary's member and pod, once `asked` says that it is healthy.
    pub async fn primary(&self, asked: &Node) -> Result<(&'a Node, Value)> {
        eventually("a primary", PATIENCE, async || {
            let copy = self.copy(asked).await?;
            let mut brokers = copy["status"]["brokers"].as_array().into_iter().flatten();
            let primary = brokers
                .find(|it| it["isLeader"] == true && it["isHealthy"] == true)
                .context("there is none")?;
            let [member, name] =
                ["member", "name"].map(|it| primary[it].as_str().unwrap_or_default());
            let node = &self.world[member];
            Ok((node, node.get("pods", &self.world.namespace, name).await?))
        })
        .await
    }
}

/// It connects from a member's node, and so through that cluster's Service.
#[derive(Clone)]
pub struct Application {
    node: Node,
    /// Where it connects: the Service `NAME`, unless a test changes this.
    pub address: IpAddr,
    /// Its Secret, as it was when this was made.
    pub secret: BTreeMap<String, String>,
}

/// Dropping it closes the connection, and cancels nothing.
pub struct Session {
    client: Client,
    _connection: AbortOnDropHandle<()>,
}

impl Session {
    /// Returns the rows, each as its values joined by `|`.
    pub async fn query(&self, statements: &str) -> Result<Vec<String>> {
        let rows = self
            .client
            .simple_query(statements)
            .await
            .map_err(in_its_words)?
            .into_iter()
            .filter_map(|message| match message {
                SimpleQueryMessage::Row(row) => Some(
                    Vec::from_iter((0..row.len()).map(|it| row.get(it).unwrap_or_default()))
                        .join("|"),
                ),
                _ => None,
            });
        Ok(rows.collect())
    }
}

fn in_its_words(error: tokio_postgres::Error) -> anyhow::Error {
    error
        .as_db_error()
        .map(|it| anyhow!("{}", it.message()))
        .unwrap_or_else(|| error.into())
}

impl Application {
    /// One attempt, with the server's certificate verified in full.
    pub async fn connect(&self) -> Result<Session> {
        const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
        let mut socket = self
            .node
            .dial(SocketAddr::new(self.address, self.secret["port"].parse()?))
            .await?;
        socket.write_all(&SSL_REQUEST).await?;
        ensure!(socket.read_u8().await? == b'S', "it has no TLS");
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(self.secret["ca.crt"].as_bytes()).flatten(),
        );
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?;
        let tls = TlsConnector::from(Arc::new(
            tls.with_root_certificates(roots).with_no_client_auth(),
        ));
        let stream = tls
            .connect(ServerName::try_from(self.secret["host"].clone())?, socket)
            .await?;

        let mut config = Config::new();
        config
            .user(&self.secret["username"])
            .password(&self.secret["password"])
            .dbname(&self.secret["database"]);
        let (client, connection) = config
            .connect_raw(stream, NoTls)
            .await
            .map_err(in_its_words)?;
        let connection = AbortOnDropHandle::new(tokio::spawn(async { drop(connection.await) }));
        Ok(Session {
            client,
            _connection: connection,
        })
    }

    /// Tries until it has a session, as an application would.
    pub async fn session(&self) -> Result<Session> {
        let what = format!("a session through {}", self.node.name);
        eventually(&what, PATIENCE, async || {
            timeout(Duration::from_secs(3), self.connect()).await?
        })
        .await
    }

    /// In a session of its own.
    pub async fn query(&self, statements: &str) -> Result<Vec<String>> {
        timeout(PATIENCE, self.session().await?.query(statements)).await?
    }

    /// One of PostgreSQL's own clients, which trusts the Secret's CA and awaits its arguments.
    pub fn program(&self, name: &str) -> Result<Command> {
        let authority = self.node.lab.write(
            &format!("{}-{:x}.crt", self.node.name, rand::random::<u32>()),
            &self.secret["ca.crt"],
        )?;
        let mut command = self.node.postgres_client(name)?;
        command.env("PGSSLROOTCERT", authority);
        Ok(command)
    }

    /// Inserts new rows, one after another, until it is stopped. The first is in before this returns.
    pub async fn keep_committing(&self) -> Result<Committer> {
        let table = format!("commits_{:x}", rand::random::<u32>());
        self.query(&format!("create table {table} (id bigint primary key)"))
            .await?;
        let (stop, first) = (
            CancellationToken::new(),
            format!("select id from {table} offset 1"),
        );
        let task = tokio::spawn(self.clone().commit(table, stop.clone()));
        eventually("the first commits", PATIENCE, async || {
            ensure!(!self.query(&first).await?.is_empty(), "there are none");
            Ok(())
        })
        .await?;
        Ok(Committer { stop, task })
    }

    /// While an attempt hangs, others begin beside it. So a gap is the engine's, and no timeout of ours.
    async fn commit(self, table: String, stop: CancellationToken) -> Commits {
        const PAUSE: Duration = Duration::from_millis(10);
        const BEFORE_ANOTHER: Duration = Duration::from_millis(100);
        let mut commits = Commits {
            table,
            acknowledged: Vec::new(),
        };
        let (mut attempts, mut spare) = (JoinSet::new(), None::<Session>);
        for id in (0_u64..).take_while(|_| !stop.is_cancelled()) {
            let (application, session) = (self.clone(), spare.take());
            let insert = format!("insert into {} values ({id})", commits.table);
            attempts.spawn(timeout(Duration::from_secs(3), async move {
                let session = match session {
                    Some(session) => session,
                    None => application.connect().await?,
                };
                session
                    .query(&insert)
                    .await
                    .map(|_| (id, Instant::now(), session))
            }));
            let first_success = async {
                loop {
                    match attempts.join_next().await {
                        Some(Ok(Ok(Ok(success)))) => return success,
                        Some(_) => {}
                        None => std::future::pending().await,
                    }
                }
            };
            if let Ok((id, at, session)) = timeout(BEFORE_ANOTHER, first_success).await {
                commits.acknowledged.push((id, at));
                spare = Some(session);
                sleep(PAUSE).await;
            }
        }
        commits
    }

    /// Fails unless there were acknowledged commits, and every one of them is there.
    pub async fn has_all(&self, commits: &Commits) -> Result {
        ensure!(
            !commits.acknowledged.is_empty(),
            "no commit was acknowledged"
        );
        let found = BTreeSet::from_iter(
            self.query(&format!("select id from {}", commits.table))
                .await?,
        );
        let lost = Vec::from_iter(
            commits
                .acknowledged
                .iter()
                .map(|(id, _)| id)
                .filter(|id| !found.contains(&id.to_string())),
        );
        ensure!(lost.is_empty(), "acknowledged commits were lost: {lost:?}");
        Ok(())
    }
}

/// A client that commits all the time.
pub struct Committer {
    stop: CancellationToken,
    task: JoinHandle<Commits>,
}

/// What a [`Committer`] did.
pub struct Commits {
    table: String,
    /// Each row's id, and when its commit was acknowledged.
    pub acknowledged: Vec<(u64, Instant)>,
}

impl Committer {
    /// It waits for no attempt that hangs.
    pub async fn stop(self) -> Result<Commits> {
        self.stop.cancel();
        Ok(self.task.await?)
    }
}

impl Commits {
    /// The longest time between two acknowledgements.
    pub fn longest_gap(&self) -> Duration {
        let gaps = self
            .acknowledged
            .windows(2)
            .map(|pair| pair[1].1.saturating_duration_since(pair[0].1));
        gaps.max().unwrap_or_default()
    }
}
