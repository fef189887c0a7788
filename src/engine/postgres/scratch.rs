//! A server that runs on a data directory for a moment, and that nothing outside its pod can reach.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::process::Command;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::programs::{grave_words, is_up, output};
use super::sql::{SUPERUSER, Session};
use super::{WORKLOAD, settings};
use crate::backup::agent::runner::command;
use crate::text::shortened;

/// The server has ended of its own accord, with those words.
#[derive(Debug, thiserror::Error)]
#[error("PostgreSQL says: {0}")]
pub struct Refusal(pub String);

/// It is killed when it is dropped. It syncs nothing, which is left to whoever keeps the directory.
pub struct Scratch {
    data: PathBuf,
    /// Has its socket and its settings.
    folder: PathBuf,
    ended: AbortOnDropHandle<std::io::Result<Output>>,
}

impl Scratch {
    pub fn start(data: &Path, folder: &Path, more: &[(&str, String)]) -> anyhow::Result<Self> {
        let path = |name: &str| folder.join(name).display().to_string();
        let fixed = [
            ("listen_addresses", ""),
            ("lc_messages", "C"),
            ("log_checkpoints", "off"),
            ("fsync", "off"),
            ("hot_standby", "off"),
            ("restart_after_crash", "off"),
            // Nothing may change the data, or call the servers that its subscriptions name.
            ("autovacuum", "off"),
            ("max_logical_replication_workers", "0"),
            // So that WAL which has been replayed goes at the next checkpoint.
            ("max_wal_size", "128MB"),
            ("checkpoint_completion_target", "0"),
            ("wal_recycle", "off"),
            // A container's /dev/shm is small.
            ("dynamic_shared_memory_type", "mmap"),
            ("shared_buffers", "64MB"),
        ];
        let own = [
            ("unix_socket_directories", path("")),
            ("hba_file", path("pg_hba.conf")),
            ("ident_file", path("pg_ident.conf")),
        ];
        let all = fixed.into_iter().chain(
            own.iter()
                .chain(more)
                .map(|(name, value)| (*name, &**value)),
        );
        fs::write(
            path("postgresql.conf"),
            String::from_iter(all.map(|(name, value)| settings::line(name, value))),
        )?;
        fs::write(path("pg_hba.conf"), "local all all trust\n")?;
        fs::write(path("pg_ident.conf"), "")?;
        fs::write(data.join("postgresql.auto.conf"), "")?;
        fs::set_permissions(data, fs::Permissions::from_mode(0o700))?;
        for lock in [
            data.join("postmaster.pid"),
            folder.join(format!(".s.PGSQL.{}.lock", WORKLOAD.client_port)),
        ] {
            let _ = fs::remove_file(lock);
        }

        let mut server = command("postgres");
        server
            .arg("-D")
            .arg(data)
            .arg(format!("--config-file={}", path("postgresql.conf")));
        let server = server.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let server =
            server.context("cannot run postgres, which the image must have on its PATH")?;
        Ok(Self {
            data: data.to_owned(),
            folder: folder.to_owned(),
            ended: AbortOnDropHandle::new(tokio::spawn(server.wait_with_output())),
        })
    }

    /// Returns once it takes sessions, and so has replayed all its WAL.
    pub async fn until_up(mut self) -> anyhow::Result<Self> {
        while !is_up(&self.data) {
            if self.ended.is_finished() {
                self.until_ended().await?;
                bail!("PostgreSQL has stopped");
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(self)
    }

    pub async fn until_ended(&mut self) -> anyhow::Result<()> {
        let ended = (&mut self.ended).await??;
        let log = String::from_utf8_lossy(&ended.stderr);
        match log.lines().find_map(grave_words) {
            _ if ended.status.success() => Ok(()),
            Some(words) if words.contains("No space left") => {
                Err(std::io::Error::new(std::io::ErrorKind::StorageFull, words).into())
            }
            Some(words) if !words.contains("signal 9") => {
                Err(Refusal(shortened(words, 400)).into())
            }
            words => bail!(
                "PostgreSQL has stopped: {}",
                shortened(words.or(log.lines().last()).unwrap_or_default(), 400)
            ),
        }
    }

    pub async fn session(&self) -> anyhow::Result<Session> {
        Session::open(&self.folder, "postgres").await
    }

    /// One of PostgreSQL's clients, aimed at it.
    pub fn client(&self, program: &str) -> Command {
        let mut client = command(program);
        client
            .args(["--username", SUPERUSER, "--host"])
            .arg(&self.folder);
        client
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        output(
            command("pg_ctl")
                .args(["stop", "--no-wait", "--pgdata"])
                .arg(&self.data),
        )
        .await?;
        self.until_ended().await
    }
}
