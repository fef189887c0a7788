//! Three real Patronis and one etcd, at the fastest timers that Patroni allows.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, ensure};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use tokio_postgres::NoTls;

use super::HUB;
use crate::lab::{Lab, PATIENCE, Process, Result, eventually, free_address, http, tools};

/// The members' pods can reach its servers, as the role `replicator` with the password `secret`.
pub struct Patroni<'a> {
    lab: &'a Lab,
    /// All three.
    pub nodes: Vec<PatroniNode>,
}

/// One Patroni, with its server.
pub struct PatroniNode {
    process: Arc<Process>,
    api: SocketAddr,
    /// Where PostgreSQL listens.
    pub server: SocketAddr,
}

impl<'a> Patroni<'a> {
    /// Its servers have TLS, and the settings that ours have by default.
    pub async fn start(lab: &'a Lab) -> Result<Self> {
        let (store, mut etcd) = (free_address()?, lab.tool("etcd")?);
        etcd.arg("--data-dir").arg(lab.dir().join("patroni-etcd"));
        etcd.args(
            ["listen-client", "advertise-client"].map(|it| format!("--{it}-urls=http://{store}")),
        );
        lab.spawn(
            "patroni-etcd",
            etcd.arg(format!("--listen-peer-urls=http://{}", free_address()?)),
        )?;

        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
        let (certificate, key) = (
            lab.write("patroni.crt", identity.cert.pem())?,
            lab.write("patroni.key", identity.signing_key.serialize_pem())?,
        );
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600))?;
        let (program, mut nodes) = (tools::older("patroni", "patroni")?, Vec::new());
        for name in ["one", "two", "three"] {
            let (api, server) = (
                free_address()?,
                SocketAddr::new(HUB.into(), free_address()?.port()),
            );
            let config = json!({
                "scope": "orders",
                "name": name,
                "restapi": {"listen": api, "connect_address": api},
                "etcd3": {"hosts": store},
                "bootstrap": {"initdb": [{"locale": "C"}, {"encoding": "UTF8"}], "dcs": {
                    "ttl": 20, "loop_wait": 1, "retry_timeout": 3,
                    "synchronous_mode": "quorum", "synchronous_mode_strict": true,
                    "postgresql": {"use_pg_rewind": true, "parameters": {"wal_level": "logical", "max_prepared_transactions": 5}},
                }},
                "postgresql": {
                    "listen": server, "connect_address": server, "bin_dir": program.parent(),
                    "data_dir": lab.dir().join(format!("patroni-{name}")), "pgpass": lab.dir().join(format!("pgpass-{name}")),
                    "parameters": {"unix_socket_directories": "", "ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": key},
                    "pg_hba": [format!("host all,replication all {HUB}/32 trust"), "hostssl all,replication all all scram-sha-256"],
                    "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "replicator", "password": "secret"}},
                },
            });
            // PostgreSQL will not run as root, and would outlive a Patroni that is killed.
            let mut command = lab.tool("unshare")?;
            command.args([
                "--user",
                "--map-user=nobody",
                "--map-group=65534",
                "--pid",
                "--kill-child",
                "--mount-proc",
            ]);
            command
                .arg(&program)
                .arg(lab.write(&format!("patroni-{name}.yaml"), config.to_string())?);
            nodes.push(PatroniNode {
                process: lab.spawn(&format!("patroni-{name}"), &mut command)?,
                api,
                server,
            });
        }
        let patroni = Self { lab, nodes };
        patroni
            .primary()
            .await?
            .query("create table commits ()")
            .await?;
        Ok(patroni)
    }

    /// Waits until both standbys count towards its commits, and Patroni has recorded that.
    pub async fn primary(&self) -> Result<&PatroniNode> {
        eventually("Patroni to settle", PATIENCE * 3, async || {
            let cluster: serde_json::Value =
                serde_json::from_str(&http::get(self.nodes[0].api, "/cluster").await?)?;
            let having = |role: &'static str| {
                cluster["members"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(move |it| it["role"] == role)
            };
            ensure!(
                having("quorum_standby")
                    .filter(|it| it["state"] == "streaming")
                    .count()
                    == 2,
                "{cluster}"
            );
            let leader = having("leader").next().context("none leads")?;
            self.nodes
                .iter()
                .find(|it| leader["port"] == it.server.port())
                .context("it is none of ours")
        })
        .await
    }

    /// `patronictl`, awaiting its arguments.
    pub fn control(&self) -> Result<Command> {
        let mut control = self.lab.tool("env")?;
        control
            .arg(tools::older("patroni", "patronictl")?)
            .arg("--config-file")
            .arg(self.lab.dir().join("patroni-one.yaml"));
        Ok(control)
    }

    /// At once.
    pub fn stop(self) {
        self.nodes.iter().for_each(|node| node.process.kill());
    }
}

impl PatroniNode {
    /// As the superuser, in a session of its own.
    pub async fn query(&self, statement: &str) -> Result {
        let (client, connection) = tokio_postgres::connect(
            &format!("postgresql://postgres@{}/postgres", self.server),
            NoTls,
        )
        .await?;
        tokio::spawn(connection);
        Ok(client.batch_execute(statement).await?)
    }

    /// Signals every process in the user namespace that was made for it.
    pub fn signal(&self, signal: Signal) -> Result {
        let namespace_of = |process: &str| fs::read_link(format!("/proc/{process}/ns/user"));
        let namespace = namespace_of(&self.process.id().to_string())?;
        ensure!(
            namespace != namespace_of("self")?,
            "it has no namespace of its own"
        );
        for entry in fs::read_dir("/proc")? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let id = name.parse().ok().and_then(Pid::from_raw);
            if let Some(id) = id.filter(|_| namespace_of(&name).is_ok_and(|it| it == namespace)) {
                // It may have ended meanwhile.
                let _ = kill_process(id, signal);
            }
        }
        Ok(())
    }
}
