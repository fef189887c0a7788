//! The changes between snapshots, a few seconds of them in each object.

use std::io::Write;

use anyhow::{Context, ensure};
use futures::{Stream, StreamExt, stream};
use prost::Message;

pub use self::proto::{Change, Edit, Segment};
use super::Bucket;
use super::catalogue::History;
use super::layout::{Folder, Span};

mod proto {
    tonic::include_proto!("stretchplane.archive");
}

/// A replay is slower than a download, and a segment can have megabytes.
const READ_AHEAD: usize = 4;

impl Segment {
    pub async fn write(&self, bucket: &Bucket, folder: &Folder, span: &Span) -> anyhow::Result<()> {
        let mut packed = zstd::Encoder::new(Vec::new(), 1)?;
        packed.include_checksum(true)?;
        packed.write_all(&self.encode_to_vec())?;
        bucket
            .write(&folder.new_segment(span), packed.finish()?)
            .await
    }

    pub(super) async fn read(bucket: &Bucket, name: &str, span: Span) -> anyhow::Result<Self> {
        let packed = bucket.read(name).await?;
        let unpack = || {
            let segment = Self::decode(bytes::Bytes::from(zstd::decode_all(&*packed)?))?;
            let revisions = segment.changes.iter().map(|change| change.revision - 1);
            ensure!(
                revisions.eq(span.after..span.last),
                "it does not hold the revisions that its name says"
            );
            Ok(segment)
        };
        unpack().with_context(|| format!("{} is damaged", bucket.url_of(name)))
    }
}

/// Segments that together hold each revision above `after` and up to `last`, once and in order.
pub async fn read_changes(
    bucket: &Bucket,
    history: &History,
    after: i64,
    last: i64,
) -> anyhow::Result<impl Stream<Item = anyhow::Result<Segment>> + use<>> {
    let overlaps = |span: &Span| span.last > after && span.after < last;
    let (mut reached, mut needed) = (after, Vec::new());
    for (name, span) in history.segments(bucket, overlaps).await? {
        // Two agents may have archived the same revisions, each in pieces of its own.
        if span.after <= reached && reached < span.last.min(last) {
            needed.push((name, span, reached));
            reached = span.last;
        }
    }
    ensure!(
        reached >= last,
        "the changes after revision {reached} are missing from {}",
        bucket.url_of(&history.folder().changes())
    );
    let bucket = bucket.clone();
    let reads = stream::iter(needed).map(move |(name, span, reached)| {
        let bucket = bucket.clone();
        async move {
            let mut segment = Segment::read(&bucket, &name, span).await?;
            (segment.changes).retain(|change| reached < change.revision && change.revision <= last);
            Ok(segment)
        }
    });
    Ok(reads.buffered(READ_AHEAD))
}
