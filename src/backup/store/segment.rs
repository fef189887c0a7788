//! The changes between snapshots, a few seconds of them in each object.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use anyhow::ensure;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use super::bucket::Bucket;
use super::error::{Damage, Locked};
use super::history::History;
use super::layout::{Coverage, Folder, Span, Stored};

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

/// A day has 43,200 segments, mostly small, so many are asked for at once.
const READ_AHEAD: u64 = 32;
const READ_AHEAD_BYTES: u64 = 8 << 20;

/// A segment that is compressed and has yet to be stored.
pub struct Packed {
    pub span: Span,
    pub coverage: Coverage,
    frames: Vec<u8>,
}

impl Packed {
    pub fn new(span: Span, coverage: Coverage, contents: &impl Message) -> io::Result<Self> {
        let mut packed = Self {
            span,
            coverage,
            frames: Vec::new(),
        };
        packed.append(contents)?;
        Ok(packed)
    }

    /// zstd reads two frames as one stream, and protobuf two messages as one with the fields of both.
    pub fn append(&mut self, part: &impl Message) -> io::Result<()> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        self.frames
            .extend(compressor.compress(&part.encode_to_vec())?);
        self.frames.shrink_to_fit();
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.frames.len()
    }

    pub async fn write(&self, bucket: &Bucket, folder: &Folder) -> anyhow::Result<()> {
        let mut sealed = bucket.keyring().encrypt(Vec::new())?;
        sealed.write_all(&self.frames)?;
        let name = folder.new_segment(&self.span, self.coverage, bucket.keyring().key());
        Ok(bucket.write(&name, sealed.finish()?).await?)
    }
}

impl Segment {
    pub(super) async fn read(bucket: &Bucket, stored: &Stored) -> anyhow::Result<Self> {
        Ok(Self::decode(Self::unpack(
            bucket,
            stored,
            &fetch(bucket, stored).await?,
        )?)?)
    }

    fn unpack(bucket: &Bucket, stored: &Stored, packed: &[u8]) -> anyhow::Result<Bytes> {
        let url = bucket.url_of(&stored.name);
        let unpacked = match stored.key.as_deref() {
            Some(key) => {
                (bucket.keyring().decrypt(packed, &url, Some(key))).and_then(zstd::decode_all)
            }
            None => zstd::decode_all(packed),
        };
        let unpacked = unpacked.map_err(|error| match error.downcast::<Locked>() {
            Ok(locked) => anyhow::Error::from(locked),
            Err(error) => Damage::new(&url, error).into(),
        })?;
        let unpacked = Bytes::from(unpacked);
        let segment = Self::decode(unpacked.clone()).map_err(|error| Damage::new(&url, error))?;
        let revisions = segment.changes.iter().map(|change| change.revision - 1);
        ensure!(
            revisions.eq(stored.span.after..stored.span.last),
            Damage::new(&url, "it does not hold the revisions that its name says")
        );
        Ok(unpacked)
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
                what: format!("missing the changes after revision {reached}"),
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
            let segment = M::decode(Segment::unpack(&self.bucket, stored, &packed??)?);
            let segment =
                segment.map_err(|error| Damage::new(&self.bucket.url_of(&stored.name), error))?;
            Ok((segment, reached + 1..=self.last))
        })
    }
}
