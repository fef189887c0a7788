//! Finds the lab's programs, and keeps the caller's settings away from them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use super::{Result, repository, skip};

/// Looks on `PATH`, and then where `make tools` installs.
pub fn find(name: &str) -> Result<PathBuf> {
    folders()
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not on PATH; run `make tools`"))
}

/// A program of another version, from a folder of `make tools` such as `kubernetes-1.30`.
pub fn older(folder: &str, name: &str) -> Result<PathBuf> {
    let path = repository().join(format!("target/tools/{folder}/bin/{name}"));
    ensure!(
        path.is_file(),
        "{} is missing; run `make tools`",
        path.display()
    );
    Ok(path)
}

/// The binary and the chart of the last release, which `make tools` builds from git history.
pub fn release() -> Result<(PathBuf, PathBuf)> {
    let folder = repository().join("target/tools/release");
    let has_history =
        repository().join(".git").exists() && !repository().join(".git/shallow").exists();
    if !folder.exists() && !has_history {
        return Err(skip(
            "the last release is built from git history, and this copy has none",
        ));
    }
    Ok((older("release", "stretchplane")?, folder.join("chart")))
}

/// The binary under test: Cargo's, unless `STRETCHPLANE_TEST_BINARY` names another.
pub fn stretchplane() -> PathBuf {
    std::env::var_os("STRETCHPLANE_TEST_BINARY")
        .map_or_else(|| env!("CARGO_BIN_EXE_stretchplane").into(), PathBuf::from)
}

/// The chart under test: the checkout's, unless `STRETCHPLANE_TEST_CHART` names another.
pub fn chart() -> PathBuf {
    std::env::var_os("STRETCHPLANE_TEST_CHART")
        .map_or_else(|| repository().join("chart"), PathBuf::from)
}

/// A command that sees no kubeconfig, proxy or `STRETCHPLANE_*` variable of the caller's.
pub fn command(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", path()).env("HOME", home);
    command
}

pub(super) fn path() -> OsString {
    std::env::join_paths(folders()).unwrap_or_default()
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let inherited: Vec<_> = std::env::split_paths(&inherited).collect();
    let installed = repository().join("target/tools/bin");
    let system = ["/usr/sbin", "/sbin"].map(PathBuf::from);
    inherited.into_iter().chain([installed]).chain(system)
}
