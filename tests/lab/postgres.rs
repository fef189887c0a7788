//! PostgreSQL and its seeder as plain processes, in no pod.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::full::postgres_program;
use super::{Lab, Result, Run, S3, tools};

impl Lab {
    /// A program that has PostgreSQL's on its `PATH`. It does not run as root, since they would refuse that.
    pub fn beside_postgres(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = self.tool("env")?;
        if rustix::process::geteuid().is_root() {
            command.args([
                "unshare",
                "--user",
                "--map-user=nobody",
                "--map-group=65534",
                "env",
            ]);
        }
        let folder = postgres_program("postgres")?.with_file_name("");
        command
            .arg(format!(
                "PATH={}:{}",
                folder.display(),
                tools::path().display()
            ))
            .arg(program);
        Ok(command)
    }

    /// What `postgres --single` prints for a query in a data directory.
    pub async fn ask_directory(&self, data: &Path, query: &str) -> Result<String> {
        self.beside_postgres("postgres")?
            .args(["--single", "-F", "-D"])
            .arg(data)
            .arg("postgres")
            .run_with(query)
            .await
    }
}

/// Restores the backups of one PostgreSQL.
pub struct Seeder<'a> {
    lab: &'a Lab,
    store: Value,
}

/// Dropping it deletes the data.
pub struct Seed {
    /// The data directory.
    pub data: PathBuf,
    /// The agent's, in MiB and without its children.
    pub peak_memory: u64,
    _volume: TempDir,
}

impl<'a> Seeder<'a> {
    /// Of those in that folder.
    pub fn new(lab: &'a Lab, s3: &S3, folder: &str) -> Result<Self> {
        for (file, text) in s3.secret()? {
            lab.write(&format!("keys/{file}"), text)?;
        }
        Ok(Self {
            lab,
            store: s3.at(folder),
        })
    }

    /// `goal` is such as `"Latest"` or `{"Lsn": 50331648}`.
    pub async fn restore(&self, goal: &Value) -> Result<Seed> {
        // A socket's path must be short.
        let (volume, keys) = (tempfile::tempdir()?, self.lab.dir().join("keys"));
        let order = json!({
            "broker": "copy", "incarnation": "1.1", "token": "", "checkOnly": false, "floor": 0, "smallestVolume": u64::MAX,
            "stock": {"Backup": {"store": self.store, "goal": goal}},
        });
        let mut seeder = self.lab.beside_postgres(tools::stretchplane())?;
        seeder.args([
            "agent",
            "seed",
            "--engine=postgres",
            "--stretch-cluster=data/copy",
            &format!("--order={order}"),
        ]);
        for flag in ["--credentials", "--keys", "--encryption"] {
            seeder.arg(flag).arg(&keys);
        }
        seeder
            .arg("--work")
            .arg(volume.path())
            .arg("--result")
            .arg(keys.join(".result"));
        let process = self.lab.spawn("seeder", &mut seeder)?;
        let (status, peak_memory) = process.exited_with_peak().await;
        ensure!(status.success(), "{}", process.log());
        let mut folders = volume
            .path()
            .read_dir()?
            .flatten()
            .map(|it| it.path().join("data"));
        let data = folders
            .find(|it| it.is_dir())
            .context("it has made no directory")?;
        Ok(Seed {
            data,
            peak_memory,
            _volume: volume,
        })
    }
}
