//! Writing to a disk that a broker may be using too, without filling it or holding its log up.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::Context;

use crate::text::size;

/// etcd reserves two files of 64 MB for its log.
pub const LOG_BYTES: u64 = 128_000_000;
/// A broker's own sync can have to wait for all that we have written and not yet synced.
const SYNC_EVERY: u64 = 8 << 20;

/// A folder to work in. It is empty at first, and is removed when it is dropped.
pub struct Workspace {
    pub path: PathBuf,
    pub room: Room,
}

/// How much may be written to a disk.
#[derive(Clone)]
pub struct Room {
    disk: PathBuf,
    /// What must stay free.
    reserve: u64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "it has {} free and needs at least {}, counting {} that must stay free",
    size(*free), size(needed.saturating_add(*reserve)), size(*reserve)
)]
pub struct NoRoom {
    free: u64,
    reserve: u64,
    needed: u64,
}

impl NoRoom {
    pub fn is_cause_of(error: &anyhow::Error) -> bool {
        let is_full = |it: &io::Error| {
            matches!(
                it.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            )
        };
        error
            .chain()
            .filter_map(|cause| cause.downcast_ref())
            .any(is_full)
    }
}

impl Room {
    /// It leaves the broker room for its log, and for its database to grow.
    pub fn on_a_volume(path: &Path) -> io::Result<Self> {
        let (_, total) = free_and_total(path)?;
        Ok(Self {
            disk: path.to_owned(),
            reserve: LOG_BYTES + (total / 20).min(1 << 30),
        })
    }

    /// A kubelet evicts pods, brokers too, once less than a tenth of its disk is free. Where that is
    /// so already and we still run, it has been told otherwise.
    pub fn on_a_node(path: &Path) -> io::Result<Self> {
        let ((free, total), room) = (free_and_total(path)?, Self::on_a_volume(path)?);
        let threshold = Some(total / 10).filter(|threshold| *threshold < free);
        Ok(Self {
            reserve: room.reserve + threshold.unwrap_or(0),
            ..room
        })
    }

    pub fn left(&self) -> io::Result<u64> {
        Ok(free_and_total(&self.disk)?.0.saturating_sub(self.reserve))
    }

    pub fn check(&self, needed: u64) -> io::Result<()> {
        let ((free, _), reserve) = (free_and_total(&self.disk)?, self.reserve);
        match needed.saturating_add(reserve) <= free {
            true => Ok(()),
            false => Err(io::Error::new(
                io::ErrorKind::StorageFull,
                NoRoom {
                    free,
                    reserve,
                    needed,
                },
            )),
        }
    }

    /// Writing to it fails while there is still room for others.
    pub fn create(&self, path: &Path) -> io::Result<Output> {
        self.check(SYNC_EVERY)?;
        let file = File::create(path)?;
        let ((sync, asked), same) = (sync_channel(0), file.try_clone()?);
        Ok(Output {
            file: BufWriter::with_capacity(1 << 20, file),
            room: self.clone(),
            unsynced: 0,
            sync,
            syncer: std::thread::spawn(move || asked.iter().try_for_each(|()| same.sync_data())),
        })
    }
}

pub fn free_and_total(path: &Path) -> io::Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(path)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_frsize);
    Ok((bytes(disk.f_bavail), bytes(disk.f_blocks)))
}

pub fn bytes_in(folder: &Path) -> u64 {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let sizes = entries.filter_map(|entry| {
        let about = entry.metadata().ok()?;
        Some(if about.is_dir() {
            bytes_in(&entry.path())
        } else {
            about.blocks() * 512
        })
    });
    sizes.sum()
}

impl Workspace {
    pub fn new(path: PathBuf, room: Room) -> anyhow::Result<Self> {
        // A process that was killed has left its own behind.
        let _ = fs::remove_dir_all(&path);
        room.check(0)?;
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self { path, room })
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

pub struct Output {
    file: BufWriter<File>,
    room: Room,
    unsynced: u64,
    sync: SyncSender<()>,
    syncer: JoinHandle<io::Result<()>>,
}

impl Output {
    /// Returns its size, once all of it is on the disk.
    pub fn finish(self) -> io::Result<u64> {
        let file = self
            .file
            .into_inner()
            .map_err(io::IntoInnerError::into_error)?;
        drop(self.sync);
        // Linux tells of a failed write only once, and it may have told that thread.
        (self.syncer.join()).map_err(|_| io::Error::other("cannot sync a file"))??;
        file.sync_all()?;
        Ok(file.metadata()?.len())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY {
            self.unsynced = 0;
            self.room.check(SYNC_EVERY)?;
            // If that thread has failed, `finish` says why.
            let _ = self.sync.send(());
        }
        let written = self.file.write(bytes)?;
        self.unsynced += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Output {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
