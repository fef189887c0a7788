//! Brings a snapshot onto the disk, out of whatever it is packed in, and proves it whole.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::PathBuf;

use anyhow::{anyhow, bail, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::database::Database;
use super::digest::Digested;
use crate::backup::agent::volume::{Room, Workspace};
use crate::backup::store::{Bucket, Damage, Locked, Snapshot, StoreError};
use crate::text::size;

/// A tar file in gzip in age has three.
const MOST_LAYERS: usize = 4;
/// Enough to tell what a file is.
const HEAD_BYTES: u64 = 512;
const BUFFER_BYTES: usize = 128 << 10;
/// In bbolt's first page.
const MAGIC: (usize, [u8; 4]) = (16, [0xED, 0xDA, 0x0C, 0xED]);

/// One of our own. Whatever is wrong with its bytes is [`Damage`].
pub async fn snapshot(
    bucket: &Bucket,
    snapshot: &Snapshot,
    into: &Workspace,
) -> anyhow::Result<Database> {
    into.room.check(snapshot.database_bytes)?;
    let (name, key) = (snapshot.database(), snapshot.key.clone());
    let url = bucket.url_of(&name);
    let (_, pieces) =
        (bucket.download(&name).await).map_err(|error| Damage::if_missing(&url, error))?;
    let download = Download::new(bucket, url.clone(), key, into, snapshot.database_bytes);
    download
        .run(pieces)
        .await
        .map_err(|error| match error.downcast::<Unusable>() {
            Ok(why) => Damage::new(&url, why).into(),
            Err(error) => error,
        })
}

/// The file at the bucket's own URL, which is anything that a person has put there.
pub async fn file(bucket: &Bucket, into: &Workspace, most_bytes: u64) -> anyhow::Result<Database> {
    let (bytes, _) = bucket.download("").await?;
    into.room.check(bytes)?;
    let (_, pieces) = bucket.patient().download("").await?;
    let download = Download::new(bucket, bucket.url().to_owned(), None, into, most_bytes);
    download
        .run(pieces)
        .await
        .map_err(|error| match error.downcast::<Unusable>() {
            Ok(why) => anyhow!("{} cannot be used: {why}", bucket.url()),
            Err(error) => error,
        })
}

/// The fault is in the file's bytes.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unusable(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "it is {0}, and not from `etcdctl snapshot save`; of packings, zip, tar, gzip, zstd and age are opened"
)]
struct NoSnapshot(String);

struct Download {
    bucket: Bucket,
    url: String,
    key: Option<String>,
    folder: PathBuf,
    room: Room,
    /// A small file can unpack to any size.
    most_bytes: u64,
}

impl Download {
    fn new(
        bucket: &Bucket,
        url: String,
        key: Option<String>,
        into: &Workspace,
        most_bytes: u64,
    ) -> Self {
        Self {
            bucket: bucket.clone(),
            url,
            key,
            folder: into.path.clone(),
            room: into.room.clone(),
            most_bytes,
        }
    }

    async fn run(
        self,
        pieces: BoxStream<'static, Result<Bytes, StoreError>>,
    ) -> anyhow::Result<Database> {
        let mut input = SyncIoBridge::new(StreamReader::new(pieces.map_err(io::Error::other)));
        let unpacked = tokio::task::spawn_blocking(move || self.unpack(&mut input, 0)).await?;
        unpacked.map_err(|error| match error.downcast::<io::Error>() {
            Ok(error) => blame(error),
            Err(error) if error.is::<NoSnapshot>() => Unusable(error.to_string()).into(),
            Err(error) => error,
        })
    }

    fn unpack(&self, input: &mut dyn Read, layers: usize) -> anyhow::Result<Database> {
        ensure!(
            layers <= MOST_LAYERS,
            Unusable(format!("it is packed more than {MOST_LAYERS} times over"))
        );
        let mut head = Vec::new();
        input.take(HEAD_BYTES).read_to_end(&mut head)?;
        let kind = kind_of(&head);
        let mut input = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(&head).chain(input));
        let inner = |input: &mut dyn Read| self.unpack(input, layers + 1);
        match kind {
            Some("db") => self.save(input),
            Some("age") => inner(&mut self.bucket.keyring().decrypt(
                input,
                &self.url,
                self.key.as_deref(),
            )?),
            Some("zst") => inner(&mut zstd::Decoder::with_buffer(input)?),
            Some("gz") => inner(&mut flate2::bufread::MultiGzDecoder::new(input)),
            Some("tar") => {
                let mut found = None;
                for entry in tar::Archive::new(input).entries()? {
                    let mut entry = entry?;
                    if entry.header().entry_type().is_file() {
                        self.consider(&mut entry, layers, &mut found)?;
                    }
                }
                Ok(found
                    .ok_or_else(|| NoSnapshot("an archive with no snapshot in it".to_owned()))?)
            }
            Some("zip") => {
                // Its table of contents is at its end.
                let (path, mut found) = (self.folder.join(format!("zip-{layers}")), None);
                let mut output = self.room.create(&path)?;
                io::copy(&mut input, &mut output)?;
                output.finish()?;
                let mut zip = zip::ZipArchive::new(File::open(&path)?).map_err(io::Error::from)?;
                fs::remove_file(path)?;
                for index in 0..zip.len() {
                    self.consider(
                        &mut zip.by_index(index).map_err(io::Error::from)?,
                        layers,
                        &mut found,
                    )?;
                }
                Ok(found
                    .ok_or_else(|| NoSnapshot("an archive with no snapshot in it".to_owned()))?)
            }
            other => bail!(NoSnapshot(describe(other, &head))),
        }
    }

    /// One file of an archive, which may also hold certificates, notes and a Mac's shadow files.
    fn consider(
        &self,
        file: &mut dyn Read,
        layers: usize,
        found: &mut Option<Database>,
    ) -> anyhow::Result<()> {
        match self.unpack(file, layers + 1) {
            Ok(_) if found.is_some() => bail!(Unusable(
                "it holds several snapshots; upload one alone".to_owned()
            )),
            Ok(database) => *found = Some(database),
            Err(error) if error.is::<NoSnapshot>() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The file has no name afterwards, so its room is free again when the database is dropped.
    fn save(&self, input: impl BufRead) -> anyhow::Result<Database> {
        let path = self.folder.join("snapshot.db");
        let mut output = Digested::new(self.room.create(&path)?);
        let file = File::open(&path)?;
        fs::remove_file(path)?;
        let (mut input, limit) = (
            input.take(self.most_bytes.saturating_add(1)),
            self.most_bytes,
        );
        let bytes = io::copy(&mut input, &mut output)?;
        ensure!(
            bytes <= limit,
            Unusable(format!("it unpacks to more than {}", size(limit)))
        );
        let (output, _) = output.finish().map_err(|why| Unusable(why.to_owned()))?;
        output.finish()?;
        Ok(Database::read(file)?)
    }
}

/// By its usual ending.
fn kind_of(head: &[u8]) -> Option<&'static str> {
    let (at, magic) = MAGIC;
    // zstd can leave the magic in just that place, but not the page's number, which is zero.
    if head.starts_with(&[0; 8]) && head.get(at..at + magic.len()) == Some(&magic) {
        Some("db")
    } else if head.starts_with(b"age-encryption.org/") || head.starts_with(b"-----BEGIN AGE ") {
        Some("age")
    } else {
        infer::get(head).map(|kind| kind.extension())
    }
}

fn describe(kind: Option<&str>, head: &[u8]) -> String {
    let text = String::from_utf8_lossy(head);
    match kind {
        Some(ending) => format!("a .{ending} file"),
        None if head.is_empty() => "empty".to_owned(),
        None if text.chars().all(|c| !c.is_control() || c.is_whitespace()) => "text".to_owned(),
        None => "of an unknown kind".to_owned(),
    }
}

/// Decoders pass a failure of the store on as their own. Any other that is not the disk's is theirs.
fn blame(error: io::Error) -> anyhow::Error {
    let error = match error.downcast::<StoreError>() {
        Ok(error) => return error.into(),
        Err(error) => error,
    };
    match error.downcast::<Locked>() {
        Ok(error) => error.into(),
        Err(error)
            if error.raw_os_error().is_some() || error.kind() == io::ErrorKind::StorageFull =>
        {
            error.into()
        }
        Err(error) => Unusable(error.to_string()).into(),
    }
}
