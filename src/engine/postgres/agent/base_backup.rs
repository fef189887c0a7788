//! Streams one base backup from a standby into the store, with the WAL that makes it whole.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::executor::block_on_stream;
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use zstd::stream::write::Decoder;

use super::brokers::{Brokers, Horizon};
use super::tail::{Cut, Tail};
use crate::api::Numbering;
use crate::backup::agent::Shared;
use crate::backup::agent::archiver::Snapshots;
use crate::backup::store::{Bucket, Contents, Coverage, Folder, Snapshot, Upload, unique_name};
use crate::engine::postgres::protocol::DATA_BYTES;
use crate::engine::postgres::wal;
use crate::plan::record::Position;

const SILENCE: Duration = Duration::from_secs(60);
/// The first file of the tar says where the backup's WAL begins, and the last where it ends. Each is within so many bytes.
const LABEL_BYTES: usize = 1024;
const TRAILER_BYTES: usize = 16 << 10;
const TIME_TO_ARCHIVE: Duration = Duration::from_mins(10);
const LOOK_AGAIN: Duration = Duration::from_millis(50);

pub struct BaseBackups;

#[async_trait]
impl Snapshots for BaseBackups {
    const NUMBERING: Numbering = Numbering::Lsn;

    async fn take(&mut self, shared: &Shared, bucket: &Bucket) -> anyhow::Result<Snapshot> {
        let timeline = &shared.order.timeline;
        let brokers = Brokers::find(&shared.setup, &timeline.id).await?;
        let log = brokers.horizon().await?.log;
        // The store is tried first, so that a broken one costs the broker nothing.
        let name = unique_name(Timestamp::now());
        let upload =
            Upload::of_snapshot(bucket, &Folder::of(timeline), &name, Numbering::Lsn).await?;

        let response = brokers.base_backup().await?;
        let expected_bytes = (response.headers().get(DATA_BYTES))
            .and_then(|it| it.to_str().ok()?.parse().ok())
            .context("the base backup has no size")?;
        let mut pieces = pieces(response).boxed();
        let (mut tar, mut first) = (Decoder::new(Ends::default())?, Vec::new());
        while tar.get_ref().label.len() < LABEL_BYTES {
            let piece = pieces.next().await.context("the base backup is empty")??;
            tar.write_all(&piece).and_then(|()| tar.flush())?;
            first.extend(piece);
        }
        // A replay reads the first page of a segment, whichever page it needs.
        let start = start_in(&tar.get_ref().label).context("the base backup has no label")?;
        let base = start - start % log.segment_bytes;

        let (tell_end, end) = watch::channel(None);
        let fill = move |output: &mut dyn Write| {
            output.write_all(&first)?;
            for piece in block_on_stream(pieces) {
                let piece = piece?;
                tar.write_all(&piece)?;
                output.write_all(&piece)?;
            }
            tar.flush()?;
            let Ends { trailer, bytes, .. } = tar.into_inner();
            tell_end.send_replace(Some(
                end_in(&trailer).context("the base backup has no manifest")?,
            ));
            Ok(bytes)
        };
        let completion = Completion {
            shared,
            bucket,
            brokers,
            end,
        };
        let ((database_bytes, stored_bytes), (revision, time)) = tokio::try_join!(
            upload.seal(bucket, expected_bytes, fill),
            completion.run(base)
        )?;
        let snapshot = Snapshot {
            name,
            stretch_cluster: shared.setup.stretch_cluster.clone(),
            timeline: timeline.clone(),
            base_revision: base.try_into()?,
            revision,
            time,
            contents: Contents::Directory(log.version),
            auth_revision: None,
            database_bytes,
            stored_bytes,
            key: bucket.keyring().key().map(str::to_owned),
        };
        snapshot.publish(bucket).await
    }
}

fn pieces(response: reqwest::Response) -> impl Stream<Item = anyhow::Result<Bytes>> {
    stream::try_unfold(response, |mut response| async move {
        let piece = timeout(SILENCE, response.chunk())
            .await
            .context("the base backup has fallen silent")?;
        let piece = piece.ok().with_context(|| {
let broker = response.url().host_str().and_then(|it| it.split('.').next());
format!("the base backup from {} broke off, as it does in a switchover; that broker's log says why", broker.unwrap_or_default())
})?;
        Ok(piece.map(|piece| (piece, response)))
    })
}

/// Keeps the two ends of the tar that is written to it.
#[derive(Default)]
struct Ends {
    label: Vec<u8>,
    trailer: Vec<u8>,
    bytes: u64,
}

impl Write for Ends {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        let Self {
            label,
            trailer,
            bytes,
        } = self;
        label.extend(piece.iter().take(LABEL_BYTES - label.len()));
        trailer.extend(&piece[piece.len().saturating_sub(TRAILER_BYTES)..]);
        trailer.drain(..trailer.len().saturating_sub(TRAILER_BYTES));
        *bytes += piece.len() as u64;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start_in(label: &[u8]) -> Option<u64> {
    let text = String::from_utf8_lossy(label);
    wal::offset(
        text.split_once("START WAL LOCATION: ")?
            .1
            .split(' ')
            .next()?,
    )
}

fn end_in(trailer: &[u8]) -> Option<Position> {
    #[derive(Deserialize)]
    struct Range {
        #[serde(rename = "Timeline")]
        timeline: u32,
        #[serde(rename = "End-LSN")]
        end: String,
    }
    let text = String::from_utf8_lossy(trailer);
    let (_, ranges) = text.rsplit_once("\"WAL-Ranges\":")?;
    let ranges: Vec<Range> = serde_json::from_str(ranges.split_inclusive(']').next()?).ok()?;
    ranges
        .iter()
        .map(|it| {
            Some(Position {
                timeline: it.timeline,
                offset: wal::offset(&it.end)?,
            })
        })
        .max()?
}

/// Gets the WAL of a base backup into the store.
struct Completion<'a> {
    shared: &'a Shared,
    bucket: &'a Bucket,
    brokers: Brokers,
    /// It is known once the copy has ended.
    end: watch::Receiver<Option<Position>>,
}

impl Completion<'_> {
    /// Returns the backup's end, and a time by which the engine had reached that.
    async fn run(mut self, base: u64) -> anyhow::Result<(i64, Timestamp)> {
        let (progress, folder) = (
            &self.shared.progress,
            Folder::of(&self.shared.order.timeline),
        );
        // The follower brings all from here on. Without one, it must be fetched before a checkpoint removes it.
        let followed = progress
            .borrow()
            .unbroken_since
            .filter(|_| self.shared.policy.continuous);
        let limit = followed.map_or(Ok(u64::MAX), u64::try_from)?;
        let (mut tail, mut until) = (Tail::new(base, None), None);
        let end = loop {
            let end = *self.end.borrow_and_update();
            let horizon = self.horizon().await?;
            let mut is_idle = true;
            if tail.after() < limit {
                let Cut {
                    mut segment,
                    is_last,
                } = tail.cut(&self.brokers, &horizon, limit).await?;
                segment.coverage = Coverage::Late;
                if segment.span.after < segment.span.last {
                    tail.store(&segment, &horizon, self.bucket, &folder).await?;
                    until = Some(segment.span.until);
                }
                is_idle = is_last;
            }
            match end {
                Some(end)
                    if is_safe(end, &horizon)?
                        && tail.after() >= followed.map_or(end.offset, |_| limit) =>
                {
                    break end;
                }
                _ if !is_idle => {}
                Some(_) => sleep(LOOK_AGAIN).await,
                None => drop(timeout(Duration::from_secs(2), self.end.changed()).await),
            }
        };

        // A standby's backup can end at an old checkpoint. If that is before the last gap, it would be taken again and again.
        let end = i64::try_from(end.offset)?.max(followed.unwrap_or(0));
        if followed.is_some() {
            self.shared.hurry.notify_one();
            let mut progress = progress.subscribe();
            let archived = progress.wait_for(|it| it.stored >= end && it.archived_until.is_some());
            let archived = timeout(TIME_TO_ARCHIVE, archived)
                .await
                .context("the WAL of the base backup is not archived")??;
            ensure!(
                archived.unbroken_since == followed,
                "the archive has had a gap during the base backup; if that goes on, raise wal_keep_size in spec.config"
            );
            until = until.max(archived.archived_until);
        }
        Ok((end, until.context("the base backup has no WAL")?))
    }

    /// It waits through a failover, which need not disturb the standby that is being copied.
    async fn horizon(&mut self) -> anyhow::Result<Horizon> {
        let began = tokio::time::Instant::now();
        loop {
            match self.brokers.horizon().await {
                Err(_) if began.elapsed() < SILENCE => sleep(LOOK_AGAIN * 10).await,
                answer => return answer,
            }
            if let Ok(brokers) =
                Brokers::find(&self.shared.setup, &self.shared.order.timeline.id).await
            {
                self.brokers = brokers;
            }
        }
    }
}

/// A standby replays WAL before anyone knows that it will last. Fails if a failover has discarded what it copied.
fn is_safe(end: Position, horizon: &Horizon) -> anyhow::Result<bool> {
    if end.timeline >= horizon.timeline() {
        return Ok(end.leads_to(Position {
            timeline: horizon.timeline(),
            offset: horizon.durable.offset,
        }));
    }
    ensure!(
        horizon.history().0.iter().any(|left| end.leads_to(*left)),
        "a failover has discarded the end of the base backup"
    );
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::postgres::protocol::{Durable, LogStatus, Reach};

    #[test]
    fn a_backup_counts_only_once_its_end_is_in_the_history_of_a_primary_that_has_committed_past_it()
    {
        let durable = Durable {
            offset: 0x900,
            time: Timestamp::UNIX_EPOCH,
        };
        let reach = Reach {
            timeline: 5,
            flushed: 0x950,
            durable: Some(durable),
        };
        let log = LogStatus {
            reach,
            history: "2\t0/300\tx\n4\t0/500\tx\n".to_owned(),
            segment_bytes: 1 << 24,
            version: String::new(),
            peers: Vec::new(),
        };
        let horizon = Horizon { durable, log };
        for (timeline, offset, expected) in [
            (5, 0x900, Some(true)),
            (5, 0x908, Some(false)),
            (6, 0x100, Some(false)),
            (4, 0x500, Some(true)),
            (4, 0x508, None),
            (3, 0x400, None),
        ] {
            assert_eq!(
                is_safe(Position { timeline, offset }, &horizon).ok(),
                expected,
                "{timeline} {offset:x}"
            );
        }
    }
}
