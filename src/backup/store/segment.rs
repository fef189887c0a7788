//! The changes between snapshots, a few seconds of them in each object.
//!
//! An engine with revisions has them in protobuf. One with a log has that log's own bytes, after an index of its
//! commits in a frame that `zstd` passes over.

use std::io::{self, Read, Write};
use std::ops::RangeInclusive;

use anyhow::ensure;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use super::bucket::Bucket;
use super::error::{Damage, Locked};
use super::history::History;
use super::layout::{Coverage, Folder, Span, Stored};
use crate::api::Numbering;

/// What every engine's segment says. Its own message has the same two numbers, and more.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Segment {
    #[prost(message, repeated, tag = "1")]
    pub changes: Vec<Change>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Change {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    /// In milliseconds since 1970.
    #[prost(int64, tag = "2")]
    pub seen: i64,
}

/// The commits that end in one segment of a log.
#[derive(Clone, PartialEq, Message)]
pub struct Commits {
    #[prost(int64, repeated, tag = "1")]
    pub ends: Vec<i64>,
    /// In microseconds since 1970. None is earlier than the one before it.
    #[prost(int64, repeated, tag = "2")]
    pub times: Vec<i64>,
}

const SKIPPABLE_FRAME: [u8; 4] = 0x184D_2A50_u32.to_le_bytes();

/// A day has 43,200 segments, mostly small, so many are asked for at once.
const READ_AHEAD: u64 = 32;
const READ_AHEAD_BYTES: u64 = 8 << 20;

/// A segment that is compressed and has yet to be stored.
pub struct Packed {
    pub span: Span,
    pub coverage: Coverage,
    numbering: Numbering,
    frames: Vec<u8>,
}

impl Packed {
    pub fn new(span: Span, coverage: Coverage, contents: &impl Message) -> io::Result<Self> {
        let mut packed = Self {
            span,
            coverage,
            numbering: Numbering::Revision,
            frames: Vec::new(),
        };
        packed.append(contents)?;
        Ok(packed)
    }

    pub fn of_log(
        span: Span,
        coverage: Coverage,
        log: &[u8],
        commits: &Commits,
    ) -> io::Result<Self> {
        let index = compress(&commits.encode_to_vec())?;
        let length = u32::try_from(index.len()).map_err(io::Error::other)?;
        let frames = [
            &SKIPPABLE_FRAME[..],
            &length.to_le_bytes(),
            &index,
            &compress(log)?,
        ]
        .concat();
        Ok(Self {
            span,
            coverage,
            numbering: Numbering::Lsn,
            frames,
        })
    }

    /// zstd reads two frames as one stream, and protobuf two messages as one with the fields of both.
    pub fn append(&mut self, part: &impl Message) -> io::Result<()> {
        self.frames.extend(compress(&part.encode_to_vec())?);
        self.frames.shrink_to_fit();
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.frames.len()
    }

    pub async fn write(&self, bucket: &Bucket, folder: &Folder) -> anyhow::Result<()> {
        let mut sealed = bucket.keyring().encrypt(Vec::new())?;
        sealed.write_all(&self.frames)?;
        let name = folder.new_segment(
            &self.span,
            self.coverage,
            self.numbering,
            bucket.keyring().key(),
        );
        Ok(bucket.write(&name, sealed.finish()?).await?)
    }
}

fn compress(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    compressor.compress(bytes)
}

impl Segment {
    pub(super) async fn read(bucket: &Bucket, stored: &Stored) -> anyhow::Result<Self> {
        Ok(Self::decode(
            stored.unpack(bucket, &fetch(bucket, stored).await?)?,
        )?)
    }
}

impl Stored {
    /// The newest revision that it shows the engine to have had by then.
    pub(super) async fn newest_at(&self, bucket: &Bucket, time: Timestamp) -> anyhow::Result<i64> {
        if self.numbering.is_revision() {
            let changes = Segment::read(bucket, self).await?.changes.into_iter();
            let seen = changes.filter(|change| change.seen <= time.as_millisecond());
            return Ok(seen.map(|change| change.revision).fold(0, i64::max));
        }
        let commits = self.open(bucket, &fetch(bucket, self).await?, |frames| {
            let mut head = [0; 8];
            frames.read_exact(&mut head)?;
            let [.., a, b, c, d] = head;
            let index = zstd::decode_all(frames.take(u32::from_le_bytes([a, b, c, d]).into()))?;
            Ok(Commits::decode(&*index)?)
        })?;
        let made = commits
            .ends
            .iter()
            .zip(&commits.times)
            .filter(|(_, at)| **at <= time.as_microsecond());
        Ok(made.map(|(end, _)| *end).fold(0, i64::max))
    }

    fn open<T>(
        &self,
        bucket: &Bucket,
        packed: &[u8],
        read: impl FnOnce(&mut dyn Read) -> io::Result<T>,
    ) -> anyhow::Result<T> {
        let url = bucket.url_of(&self.name);
        let opened = match self.key.as_deref() {
            Some(key) => {
                (bucket.keyring().decrypt(packed, &url, Some(key))).and_then(|mut it| read(&mut it))
            }
            None => read(&mut &*packed),
        };
        opened.map_err(|error| match error.downcast::<Locked>() {
            Ok(locked) => locked.into(),
            Err(error) => Damage::new(&url, error).into(),
        })
    }

    fn unpack(&self, bucket: &Bucket, packed: &[u8]) -> anyhow::Result<Bytes> {
        let Span { after, last, .. } = self.span;
        self.open(bucket, packed, |frames| {
            let unpacked = Bytes::from(zstd::decode_all(frames)?);
            let is_as_named = match self.numbering {
                Numbering::Revision => {
                    let changes = Segment::decode(unpacked.clone())?.changes;
                    changes
                        .iter()
                        .map(|change| change.revision - 1)
                        .eq(after..last)
                }
                Numbering::Lsn => unpacked.len() as i64 == last - after,
            };
            let complaint = || {
                format!(
                    "it does not hold the {}s that its name says",
                    self.numbering.noun()
                )
            };
            is_as_named
                .then_some(unpacked)
                .ok_or_else(|| io::Error::other(complaint()))
        })
    }
}

async fn fetch(bucket: &Bucket, stored: &Stored) -> anyhow::Result<Bytes> {
    let read = bucket.read(&stored.name).await;
    read.map_err(|error| Damage::if_missing(&bucket.url_of(&stored.name), error))
}

/// Segments that together hold each revision of a stretch.
pub struct Changes {
    bucket: Bucket,
    /// Each with the revision that those before it have reached.
    segments: Vec<(Stored, i64)>,
    last: i64,
}

impl Changes {
    /// Those above `after` and up to `last`, from objects whose URLs are not among the `damaged`.
    pub async fn find(
        bucket: &Bucket,
        history: &History,
        (after, last): (i64, i64),
        damaged: &[Damage],
    ) -> anyhow::Result<Self> {
        let overlaps = |span: &Span| span.last > after && span.after < last;
        let (mut reached, mut segments) = (after, Vec::new());
        for stored in history.segments(bucket, overlaps).await? {
            let (url, span) = (bucket.url_of(&stored.name), stored.span);
            // Two agents may have archived the same revisions, each in pieces of its own.
            if span.after <= reached
                && reached < span.last.min(last)
                && damaged.iter().all(|it| it.url != url)
            {
                segments.push((stored, reached));
                reached = span.last;
            }
        }
        ensure!(
            reached >= last,
            Damage {
                url: bucket.url_of(&history.folder().changes()),
                what: format!(
                    "missing the changes after {}",
                    history.numbering().one(reached)
                ),
            }
        );
        let bucket = bucket.clone();
        Ok(Self {
            bucket,
            segments,
            last,
        })
    }

    /// Those that they are encrypted to.
    pub(super) fn keys(&self) -> impl Iterator<Item = &String> {
        self.segments.iter().flat_map(|(stored, _)| &stored.key)
    }

    /// In order, each with those of its revisions that count. So every revision counts once.
    pub fn read<M: Message + Default>(
        &self,
    ) -> impl Stream<Item = anyhow::Result<(M, RangeInclusive<i64>)>> {
        self.unpacked().map(|unpacked| {
            let (contents, stored, reached) = unpacked?;
            let segment = M::decode(contents)
                .map_err(|error| Damage::new(&self.bucket.url_of(&stored.name), error))?;
            Ok((segment, reached + 1..=self.last))
        })
    }

    /// Every byte of that stretch of a log, once and in order, with the URL that it came from.
    pub fn read_log(&self) -> impl Stream<Item = anyhow::Result<(Bytes, String)>> {
        self.unpacked().map(|unpacked| {
            let (bytes, Stored { span, name, .. }, reached) = unpacked?;
            let [from, to] =
                [reached, span.last.min(self.last)].map(|it| (it - span.after) as usize);
            let url = self.bucket.url_of(name);
            ensure!(
                to <= bytes.len(),
                Damage::new(&url, "it is of another engine")
            );
            Ok((bytes.slice(from..to), url))
        })
    }

    fn unpacked(&self) -> impl Stream<Item = anyhow::Result<(Bytes, &Stored, i64)>> {
        let largest = self
            .segments
            .iter()
            .map(|(it, _)| it.bytes)
            .fold(1, u64::max);
        let at_once = (READ_AHEAD_BYTES / largest).clamp(1, READ_AHEAD) as usize;
        let fetches = stream::iter(&self.segments).map(|(stored, _)| {
            let (bucket, stored) = (self.bucket.clone(), stored.clone());
            AbortOnDropHandle::new(tokio::spawn(async move { fetch(&bucket, &stored).await }))
        });
        let fetched = fetches.buffered(at_once).zip(stream::iter(&self.segments));
        fetched.map(|(packed, (stored, reached))| {
            Ok((stored.unpack(&self.bucket, &packed??)?, stored, *reached))
        })
    }
}
