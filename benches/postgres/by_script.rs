//! The baselines of a base backup and a restore: PostgreSQL's own tools, `zstd` and `curl`, in no pod.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use crate::lab::full::HUB;
use crate::lab::{Lab, PATIENCE, Process, Result, Run, S3, eventually, free_address};

pub struct Script<'a> {
    lab: &'a Lab,
    s3: &'a S3,
}

/// A primary whose commits wait for its one standby. Dropping it stops both, and deletes their data.
pub struct Servers<'a> {
    lab: &'a Lab,
    pub primary: SocketAddr,
    processes: Vec<Arc<Process>>,
    folder: TempDir,
}

impl<'a> Script<'a> {
    pub fn new(lab: &'a Lab, s3: &'a S3) -> Self {
        Self { lab, s3 }
    }

    /// In that line, `"$@"` is `curl` with the backup's URL.
    fn shell(&self, line: &str) -> Result<Command> {
        let (mut shell, curl) = (
            self.lab.beside_postgres("bash")?,
            self.s3.curl(self.lab, "by-hand.tar.zst")?,
        );
        shell
            .args(["-euo", "pipefail", "-c", line, "script"])
            .arg(curl.get_program())
            .args(curl.get_args());
        Ok(shell)
    }

    pub async fn back_up(&self, uri: &str) -> Result<String> {
        let line = r#"pg_basebackup --dbname "$URI" --format tar --pgdata - --wal-method fetch --checkpoint fast | zstd -1 | "$@" --upload-file -"#;
        self.shell(line)?.env("URI", uri).run().await
    }

    /// Returns once it has taken a commit.
    pub async fn restore(&self) -> Result<Servers<'a>> {
        let primary = SocketAddr::new(HUB.into(), free_address()?.port());
        let mut servers = Servers {
            lab: self.lab,
            primary,
            processes: Vec::new(),
            folder: tempfile::tempdir()?,
        };
        let unpack = format!(
            r#"mkdir -m 700 primary && "$@" | zstd -d | tar -x --no-same-owner -C primary && cd primary
            mv standby.signal recovery.signal
            printf '%s\n' "restore_command = 'false'" 'hot_standby = off' "listen_addresses = '{HUB}'" "unix_socket_directories = ''" \
                "synchronous_standby_names = '*'" 'wal_level = logical' >postgresql.conf
            : >postgresql.auto.conf
            printf '%s\n' 'host all,replication all {HUB}/32 trust' 'host all,replication all all scram-sha-256' >pg_hba.conf"#
        );
        self.shell(&unpack)?
            .current_dir(&servers.folder)
            .run()
            .await?;
        servers.start("primary", primary.port())?;
        eventually("the script's primary", PATIENCE * 2, async || {
            servers.query("select").await
        })
        .await?;

        let copy = format!(
            "pg_basebackup --dbname {} --pgdata standby --checkpoint fast --write-recovery-conf",
            servers.uri()
        );
        self.shell(&copy)?
            .current_dir(&servers.folder)
            .run()
            .await?;
        servers.start("standby", free_address()?.port())?;
        servers
            .query("select pg_logical_emit_message(true, 'restored', '')")
            .await?;
        Ok(servers)
    }
}

impl Servers<'_> {
    fn start(&mut self, name: &str, port: u16) -> Result {
        let mut server = self.lab.beside_postgres("postgres")?;
        server
            .arg("-D")
            .arg(self.folder.path().join(name))
            .arg(format!("--port={port}"));
        self.processes
            .push(self.lab.spawn(&format!("script-{name}"), &mut server)?);
        Ok(())
    }

    /// The primary's, for its superuser.
    pub fn uri(&self) -> String {
        format!("postgresql://postgres@{}/postgres", self.primary)
    }

    pub fn client(&self, program: &str) -> Result<Command> {
        self.lab.beside_postgres(program)
    }

    pub async fn query(&self, statement: &str) -> Result<String> {
        self.client("psql")?
            .args(["-XAt", &self.uri(), "--command", statement])
            .run()
            .await
    }
}

impl Drop for Servers<'_> {
    fn drop(&mut self) {
        self.processes.iter().for_each(|it| it.kill());
    }
}
