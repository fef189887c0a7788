//! The data directories on a broker's volume. Each identity and each restore leaves one.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::database::{self, Database};
use crate::api::Volume;
use crate::names::Revision;

/// The folder in which a restore is prepared.
pub const WORKSPACE: &str = "restoring";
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

pub fn list(volume: &Path) -> io::Result<Volume> {
    crate::backup::agent::volume::list(volume, |path| {
        // A running etcd may reuse a page between our reads of it.
        let database = (0..3).find_map(|_| Database::open(&path.join(database::FILE)).ok());
        (database.map(|database| database.revision), is_running(path))
    })
}

pub fn delete(volume: &Path, incarnations: &BTreeSet<Revision>) -> anyhow::Result<()> {
    if incarnations.is_empty() {
        return Ok(());
    }
    let _lock = lock(volume)?;
    let _ = fs::remove_dir_all(volume.join(WORKSPACE));
    for name in incarnations.iter().map(|it| it.directory()) {
        let path = volume.join(&name);
        ensure!(
            !is_running(&path),
            "an etcd is running on {name}, so it stays"
        );
        // The database goes first, so that nothing half deleted could be taken for whole.
        let removals = [
            fs::remove_file(path.join(database::FILE)),
            fs::remove_dir_all(&path),
            fs::remove_file(note_of(&path)),
        ];
        let mut failures = removals.into_iter().filter_map(Result::err);
        let failure = failures.find(|error| error.kind() != io::ErrorKind::NotFound);
        failure
            .map_or(Ok(()), Err)
            .with_context(|| format!("cannot delete {name}"))?;
    }
    Ok(())
}

/// etcd holds a lock on its database for as long as it runs.
pub fn is_running(directory: &Path) -> bool {
    File::open(directory.join(database::FILE)).is_ok_and(|file| file.try_lock_shared().is_err())
}
