//! The data directories on a broker's volume. Each identity and each restore leaves one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::volume::{bytes_in, free_and_total};
use crate::api::{Directory, Volume};
use crate::names::Revision;

/// The folder in which a restore is prepared.
pub const WORKSPACE: &str = "restoring";

/// What an engine can tell of one directory. The first three are as in [`Directory`].
pub struct Findings {
    pub revision: Option<i64>,
    pub timeline: Option<u32>,
    pub is_running: bool,
    /// Without this file, what is left of the directory cannot be taken for whole.
    pub keystone: PathBuf,
}

pub type Inspect = fn(&Path) -> Findings;

/// Keeps two agents from changing one volume, as when the pod of an order that was called off is
/// still stopping.
pub fn lock(volume: &Path) -> io::Result<File> {
    let volume = File::open(volume)?;
    volume.lock()?;
    Ok(volume)
}

/// Where a seeder notes what it has put in a directory.
pub fn note_of(directory: &Path) -> PathBuf {
    directory.with_extension("json")
}

pub fn list(volume: &Path, inspect: Inspect) -> io::Result<Volume> {
    /// The answer has room for no more.
    const MOST_LISTED: usize = 32;

    let mut directories = Vec::new();
    for entry in volume.read_dir()? {
        let path = entry?.path();
        let incarnation = path
            .file_name()
            .and_then(|name| Revision::of_directory(name.to_str()?));
        if let Some(incarnation) = incarnation.filter(|_| path.is_dir()) {
            let Findings {
                revision,
                timeline,
                is_running,
                ..
            } = inspect(&path);
            directories.push(Directory {
                incarnation,
                bytes: bytes_in(&path),
                revision,
                timeline,
                is_running,
            });
        }
    }
    directories.sort_by_key(|it| Reverse((it.is_running, it.incarnation)));
    let omitted = directories
        .drain(directories.len().min(MOST_LISTED)..)
        .count();
    Ok(Volume {
        free: free_and_total(volume)?.0,
        directories,
        omitted,
    })
}

/// Deletes those, and lists what is left.
pub fn prune(
    volume: &Path,
    incarnations: &BTreeSet<Revision>,
    inspect: Inspect,
) -> anyhow::Result<Volume> {
    let _lock = (!incarnations.is_empty())
        .then(|| lock(volume))
        .transpose()?;
    for name in incarnations.iter().map(|it| it.directory()) {
        let _ = fs::remove_dir_all(volume.join(WORKSPACE));
        let path = volume.join(&name);
        let found = inspect(&path);
        ensure!(
            !found.is_running,
            "a broker is running on {name}, so it stays"
        );
        let removals = [
            fs::remove_file(found.keystone),
            fs::remove_dir_all(&path),
            fs::remove_file(note_of(&path)),
        ];
        let mut failures = removals.into_iter().filter_map(Result::err);
        let failure = failures.find(|error| error.kind() != io::ErrorKind::NotFound);
        failure
            .map_or(Ok(()), Err)
            .with_context(|| format!("cannot delete {name}"))?;
    }
    list(volume, inspect).context("cannot read the volume")
}
