//! etcd's own programs, as the engine's image has them.

use std::path::Path;

use anyhow::{Context, ensure};
use tokio::process::Command;

pub use crate::backup::agent::runner::command;
use crate::engine::Version;
use crate::text::shortened;

pub struct Programs {
    pub version: Version,
}

/// What a directory is restored as: the one member of a new cluster.
pub struct Founder<'a> {
    pub name: &'a str,
    pub peer_url: &'a str,
    pub token: &'a str,
}

impl Programs {
    pub async fn find() -> anyhow::Result<Self> {
        let version = Version::printed_by(&["etcd", "--version"].map(str::to_owned)).await?;
        Ok(Self { version })
    }

    pub fn check_can_open(&self, written_by: Option<Version>) -> anyhow::Result<()> {
        let (major, minor) = written_by.unwrap_or(self.version).series();
        ensure!(
            (major, minor) <= self.version.series(),
            "the data is from etcd {major}.{minor}, which is newer than the image's {}; use an \
             image of {major}.{minor}",
            self.version
        );
        Ok(())
    }

    /// `directory` must not exist.
    pub async fn restore(
        &self,
        database: &Path,
        directory: &Path,
        founder: &Founder<'_>,
    ) -> anyhow::Result<()> {
        let Founder {
            name,
            peer_url,
            token,
        } = founder;
        let program = if self.version.series() < (3, 5) {
            "etcdctl"
        } else {
            "etcdutl"
        };
        let mut restore = command(program);
        restore.args(["snapshot", "restore"]).arg(database);
        restore.arg("--data-dir").arg(directory).args([
            "--skip-hash-check".to_owned(),
            format!("--name={name}"),
            format!("--initial-cluster={name}={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster-token={token}"),
        ]);
        run(program, &mut restore).await.map(drop)
    }
}

async fn run(program: &str, command: &mut Command) -> anyhow::Result<String> {
    let output = command.output().await;
    let output = output
        .with_context(|| format!("cannot run {program}, which the engine's image must have"))?;
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        last_words(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The line of a Go program's log that most likely says why it ended.
pub fn last_words(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let is_grave = |line: &&str| {
        ["panic", "fatal", "Error:"]
            .iter()
            .any(|word| line.contains(word))
    };
    shortened(
        log.lines()
            .find(is_grave)
            .or(log.lines().last())
            .unwrap_or_default(),
        400,
    )
}
