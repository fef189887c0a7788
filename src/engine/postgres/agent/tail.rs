//! Reads WAL from the brokers, and cuts it into the store's segments.
//!
//! It keeps no backlog and no slot. What the store has yet to take stays in the brokers' `pg_wal`, for as long as
//! `wal_keep_size` allows, so a broken store can fill no volume.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::brokers::{Brokers, Horizon};
use crate::backup::store::{Bucket, Commits, Coverage, Folder, Packed, Span};
use crate::engine::postgres::records::{Kind, Reader};
use crate::engine::postgres::wal::history_name;

const SEGMENT_BYTES: usize = 8 << 20;
/// No WAL of a timeline can be restored without its history, so one that is deleted or damaged is written again.
const BETWEEN_LOOKS_AT_HISTORY: Duration = Duration::from_mins(1);

pub struct Tail {
    /// All before this has been cut.
    after: u64,
    /// Every commit that was acknowledged by then has been cut. In microseconds, by the primary's clock.
    clock: Option<i64>,
    reading: Option<Reading>,
    /// The timeline whose history was seen in the store, and when.
    described: Option<(u32, Instant)>,
}

struct Reading {
    timeline: u32,
    reader: Reader,
    /// From `after` up to where the reader is.
    bytes: Vec<u8>,
    commits: Vec<(u64, i64)>,
}

pub struct Cut {
    pub segment: Packed,
    /// It reaches the horizon.
    pub is_last: bool,
}

impl Tail {
    /// `until` is the time that the store has reached there.
    pub fn new(after: u64, until: Option<Timestamp>) -> Self {
        Self {
            after,
            clock: until.map(Timestamp::as_microsecond),
            reading: None,
            described: None,
        }
    }

    pub fn after(&self) -> u64 {
        self.after
    }

    /// As before a restore.
    pub fn look_at_history_next(&mut self) {
        self.described = None;
    }

    /// The next segment, which ends by `limit` and may be empty. If this fails, it can be tried again.
    pub async fn cut(
        &mut self,
        brokers: &Brokers,
        horizon: &Horizon,
        limit: u64,
    ) -> anyhow::Result<Cut> {
        let (timeline, durable) = (horizon.timeline(), horizon.durable.offset);
        // Half a record of the last primary's may have been written over.
        let mut reading = self
            .reading
            .take()
            .filter(|it| it.timeline == timeline)
            .unwrap_or_else(|| Reading {
                timeline,
                reader: Reader::around(self.after, horizon.log.segment_bytes),
                bytes: Vec::new(),
                commits: Vec::new(),
            });
        let Reading {
            reader,
            bytes,
            commits,
            ..
        } = &mut reading;
        let limit = limit.min(durable);
        while reader.at() < limit && bytes.len() < SEGMENT_BYTES {
            let (from, piece) = (
                reader.at(),
                brokers.wal(timeline, reader.at(), limit).await?,
            );
            reader.feed(&piece, |record| match record.kind {
                Kind::Commit(time) if record.end > self.after => commits.push((record.end, time)),
                _ => {}
            })?;
            bytes.extend(
                piece
                    .get(self.after.saturating_sub(from) as usize..)
                    .unwrap_or_default(),
            );
        }

        let last = reader.whole_by(durable).max(self.after);
        let is_last = reader.at() >= durable || last == self.after;
        let (mut index, mut clock) = (Commits::default(), self.clock);
        for (end, time) in commits.drain(..) {
            // Two commits can be in the log in another order than their times.
            clock = clock.max(Some(time));
            index.ends.push(end.try_into()?);
            index.times.extend(clock);
        }
        let now = horizon.durable.time.as_microsecond();
        let from = self.clock.or(index.times.first().copied()).unwrap_or(now);
        // A name has whole milliseconds.
        let of_commits = clock.map(|it| (it + 999) / 1000);
        let until = of_commits
            .max((reader.at() >= durable).then_some(now / 1000))
            .unwrap_or(from / 1000);
        let span = Span {
            after: self.after.try_into()?,
            last: last.try_into()?,
            from: Timestamp::from_millisecond(from / 1000)?,
            until: Timestamp::from_millisecond(until)?,
        };
        let log = bytes.drain(..(last - self.after) as usize);
        let segment = Packed::of_log(span, Coverage::Since(span.from), log.as_slice(), &index)?;
        drop(log);
        self.clock = clock.max((reader.at() >= durable).then_some(now));
        (self.after, self.reading) = (last, Some(reading));
        Ok(Cut { segment, is_last })
    }

    /// Stores a segment that was cut by that horizon.
    pub async fn store(
        &mut self,
        segment: &Packed,
        horizon: &Horizon,
        bucket: &Bucket,
        folder: &Folder,
    ) -> anyhow::Result<()> {
        // A primary that has committed is an ancestor of every later one.
        let is_known = |(timeline, seen): (u32, Instant)| {
            timeline == horizon.timeline() && seen.elapsed() < BETWEEN_LOOKS_AT_HISTORY
        };
        if !self.described.is_some_and(is_known) {
            let name = format!(
                "{}/{}",
                folder.log_histories(),
                history_name(horizon.timeline())
            );
            if !bucket
                .read(&name)
                .await
                .is_ok_and(|it| it == horizon.log.history)
            {
                bucket.write(&name, horizon.log.history.clone()).await?;
            }
            self.described = Some((horizon.timeline(), Instant::now()));
        }
        segment.write(bucket, folder).await
    }
}
