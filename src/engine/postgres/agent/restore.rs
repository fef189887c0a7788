//! From a base backup and the WAL after it to a server that has the data of one point.
//!
//! The WAL is written only up to that point, and PostgreSQL replays all that it finds. So no target can be missed.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;

use super::replay::{Replay, check_major};
use crate::api::Numbering;
use crate::backup::agent::runner::command;
use crate::backup::store::{Bucket, Changes, Damage, History, Locked, Snapshot};
use crate::engine::postgres::lsn;
use crate::engine::postgres::programs::output;
use crate::engine::postgres::records::{Kind, Reader};
use crate::engine::postgres::scratch::{Refusal, Scratch};
use crate::engine::postgres::wal::{self, Wal, history_name};
use crate::plan::record::Position;

const BUFFER_BYTES: usize = 256 << 10;
/// Where the first page of a segment says how long segments are.
const SEGMENT_SIZE_AT: usize = 32;
const LEAST_BATCH: u64 = 64 << 20;

pub struct Restore<'a> {
    pub bucket: &'a Bucket,
    pub history: &'a History,
    pub revision: i64,
    /// Also compare each file with the backup's manifest.
    pub is_thorough: bool,
}

impl Restore<'_> {
    pub async fn run(
        &self,
        snapshot: &Snapshot,
        damaged: &[Damage],
        replay: &mut Replay<'_>,
    ) -> anyhow::Result<Scratch> {
        ensure!(
            snapshot.numbering() == Numbering::Lsn,
            "the backups in {} are not of a PostgreSQL",
            self.bucket.url()
        );
        check_major(snapshot.engine_version()).await?;
        // So that a gap is found before the download.
        let changes = Changes::find(
            self.bucket,
            self.history,
            (snapshot.base_revision, self.revision),
            damaged,
        )
        .await?;
        let (timeline, history) = self.timeline().await?;

        let (data, room) = (replay.home().data_directory(), &replay.workspace.room);
        let _ = fs::remove_dir_all(replay.folder());
        room.check(
            snapshot.database_bytes + (snapshot.revision - snapshot.base_revision).unsigned_abs(),
        )?;
        let early = Wal(replay.folder().join("pg_wal"));
        fs::create_dir_all(&early.0)?;
        fs::write(early.0.join(history_name(timeline)), history.to_string())?;

        // The WAL of a busy day can outweigh the data, so what does not fit at once is replayed in turns.
        let batch = (room.left()?.saturating_sub(snapshot.database_bytes) / 3).max(LEAST_BATCH);
        let pieces = pin!(changes.read_log());
        let mut log = Log {
            pieces,
            timeline,
            history,
            at: snapshot.base_revision.try_into()?,
            reader: None,
            prepared_limit: 0,
        };
        let first_batch = (log.at + batch).max(snapshot.revision.try_into()?);
        tokio::try_join!(self.unpack(snapshot, &data), log.write(&early, first_batch))?;
        let url = self.bucket.url_of(&snapshot.database());
        if self.is_thorough {
            let checked = output(
                command("pg_verifybackup")
                    .args(["--no-parse-wal", "--quiet"])
                    .arg(&data),
            )
            .await;
            checked.map_err(|error| {
                match error.to_string().contains("pg_verifybackup: error") {
                    true => Damage::new(&url, error).into(),
                    false => error,
                }
            })?;
        }
        let wal = replay.home().wal();
        fs::remove_dir_all(&wal.0)?;
        fs::rename(&early.0, &wal.0)?;
        let _ = fs::remove_file(data.join("backup_manifest"));

        let blame = |error: anyhow::Error| match error.downcast::<Refusal>() {
            Ok(refusal) if refusal.to_string().contains("unexpected timeline ID") => {
                let histories = self.bucket.url_of(&self.history.folder().log_histories());
                Damage::new(&histories, "the newest file is missing, or is not whole").into()
            }
            Ok(refusal) => Damage::new(&url, refusal).into(),
            Err(error) => error,
        };
        replay.timeline = Some(timeline);
        loop {
            let last = log
                .reader
                .as_ref()
                .and_then(|(reader, _)| reader.last())
                .context("the backup has no WAL")?;
            replay.prepared_limit = log.prepared_limit;
            if log.at < self.revision.unsigned_abs() {
                replay.until(last.start).await.map_err(blame)?;
                log.write(&wal, log.at + batch).await?;
                continue;
            }
            // The rest of that record may happen to be zeros.
            wal.cut_tail(Position {
                timeline,
                offset: last.end,
            })?;
            let server = replay.to_the_end().await.map_err(blame)?;
            let reached = wal
                .history(wal.highest_timeline()?)
                .0
                .last()
                .map_or(0, |it| it.offset);
            let cause = format!(
                "its replay ends at {}, and not at {}",
                lsn(reached),
                lsn(last.end)
            );
            ensure!(
                reached >= last.end,
                Damage::new(&self.bucket.url_of(&self.history.folder().changes()), cause)
            );
            return Ok(server);
        }
    }

    /// The one that has the point, and those before it.
    async fn timeline(&self) -> anyhow::Result<(u32, wal::History)> {
        let folder = self.history.folder().log_histories();
        let files = self.bucket.files(&folder).await?;
        let timelines = files
            .iter()
            .filter_map(|it| u32::from_str_radix(it.file.strip_suffix(".history")?, 16).ok());
        let missing = Damage {
            url: self.bucket.url_of(&folder),
            what: "missing".to_owned(),
        };
        let newest = timelines.max().ok_or(missing)?;
        let text = self
            .bucket
            .read(&format!("{folder}/{}", history_name(newest)))
            .await?;
        let mut history = wal::History::parse(&String::from_utf8_lossy(&text));
        let later = history.0.split_off(
            history
                .0
                .partition_point(|it| it.offset < self.revision.unsigned_abs()),
        );
        Ok((later.first().map_or(newest, |it| it.timeline), history))
    }

    async fn unpack(&self, snapshot: &Snapshot, data: &Path) -> anyhow::Result<()> {
        let (name, key, bytes) = (
            snapshot.database(),
            snapshot.key.clone(),
            snapshot.database_bytes,
        );
        let (url, bucket, data) = (
            self.bucket.url_of(&name),
            self.bucket.clone(),
            data.to_owned(),
        );
        let (_, pieces) = self
            .bucket
            .download(&name)
            .await
            .map_err(|error| Damage::if_missing(&url, error))?;
        // The decoders would pass a failure of the store on as their own.
        let of_the_store = Arc::new(Mutex::new(None));
        let (noted, called_off) = (of_the_store.clone(), CancellationToken::new());
        let pieces = pieces
            .take_until(called_off.clone().cancelled_owned())
            .map_err(move |error| {
                *noted.lock() = Some(error);
                io::Error::other("the store has failed")
            });
        let _guard = called_off.drop_guard();
        let input = BufReader::with_capacity(
            BUFFER_BYTES,
            SyncIoBridge::new(StreamReader::new(pieces.boxed())),
        );
        let named = url.clone();
        let unpack = move || {
            let input: Box<dyn Read> = match key.as_deref() {
                Some(key) => Box::new(bucket.keyring().decrypt(input, &named, Some(key))?),
                None => Box::new(input),
            };
            let mut tar = tar::Archive::new(BufReader::with_capacity(
                BUFFER_BYTES,
                zstd::Decoder::new(input)?.take(bytes + 1),
            ));
            tar.set_preserve_mtime(false);
            tar.unpack(&data)?;
            // Its checksum is at its very end.
            io::copy(&mut tar.into_inner(), &mut io::sink()).map(drop)
        };
        let Err(error) = tokio::task::spawn_blocking(unpack).await? else {
            return Ok(());
        };
        let of_the_store = of_the_store.lock().take();
        Err(match (of_the_store, error.downcast::<Locked>()) {
            (Some(error), _) => error.into(),
            (_, Ok(locked)) => locked.into(),
            (_, Err(error)) if is_of_the_disk(&error) => error.into(),
            (_, Err(error)) => Damage::new(&url, anyhow::Error::from(error).root_cause()).into(),
        })
    }
}

fn is_of_the_disk(error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
    matches!(
        error.kind(),
        StorageFull | QuotaExceeded | ReadOnlyFilesystem | PermissionDenied
    )
}

/// The archived WAL, on its way into the files that PostgreSQL had it in.
struct Log<S> {
    pieces: S,
    timeline: u32,
    history: wal::History,
    at: u64,
    /// With the length of a segment, once the first has come.
    reader: Option<(Reader, u64)>,
    prepared_limit: u32,
}

impl<S: Stream<Item = anyhow::Result<(Bytes, String)>> + Unpin> Log<S> {
    /// At least up to that offset, if it goes so far.
    async fn write(&mut self, wal: &Wal, until: u64) -> anyhow::Result<()> {
        while self.at < until
            && let Some((mut bytes, url)) = self.pieces.try_next().await?
        {
            let (reader, segment_bytes) = match &mut self.reader {
                Some(known) => known,
                unknown => {
                    let length = bytes
                        .get(SEGMENT_SIZE_AT..)
                        .and_then(<[u8]>::first_chunk)
                        .map(|it| u32::from_ne_bytes(*it));
                    let length = length.filter(|it| it.is_power_of_two() && *it >= 1 << 20);
                    let length = length
                        .ok_or_else(|| Damage::new(&url, "no WAL segment begins there"))?
                        .into();
                    unknown.insert((Reader::around(self.at, length), length))
                }
            };
            let fed = reader.feed(&bytes, |record| {
                if let Kind::PreparedLimit(limit) = record.kind {
                    self.prepared_limit = self.prepared_limit.max(limit);
                }
            });
            fed.map_err(|error| Damage::new(&url, error))?;
            while !bytes.is_empty() {
                let within = self.at % *segment_bytes;
                let part = bytes.split_to(bytes.len().min((*segment_bytes - within) as usize));
                let path = wal.segment_file(&self.history, self.timeline, self.at, *segment_bytes);
                let file = File::options()
                    .create(true)
                    .truncate(false)
                    .write(true)
                    .open(path)?;
                file.set_len(*segment_bytes)?;
                file.write_all_at(&part, within)?;
                self.at += part.len() as u64;
            }
        }
        Ok(())
    }
}
