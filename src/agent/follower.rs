//! Continuous archiving: writes an engine's changes to the store, a segment every two seconds.

use std::time::Duration;

use anyhow::ensure;
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::etcd::Etcd;
use super::progress::Progress;
use super::setup::Setup;
use super::watch::{Gap, Watch, add_lease_ttls};
use crate::api::ArchiveOrder;
use crate::archive::{Bucket, Folder, History, Segment, Span};

/// With the time of one upload, this is what a disaster can cost.
const SEGMENT_TIME: Duration = Duration::from_secs(2);
const SEGMENT_BYTES: usize = 2 << 20;
/// How often the store is told that nothing has changed. Without that, it could not tell a quiet
/// hour from one in which the agent was down.
const QUIET_MARK: SignedDuration = SignedDuration::from_mins(1);
const RETRY: Duration = Duration::from_millis(500);

pub struct Follower<'a> {
    pub setup: &'a Setup,
    pub order: &'a ArchiveOrder,
    pub progress: &'a watch::Sender<Progress>,
    /// Has it bring the store up to this very moment.
    pub hurry: &'a Notify,
    pub stop: &'a CancellationToken,
}

impl Follower<'_> {
    /// Ends on `stop`, once all that it has seen is in the store.
    pub async fn run(&self) {
        // The last revision that is in the store, or that a snapshot is to cover.
        let mut stored = None;
        while !self.stop.is_cancelled() {
            if let Err(error) = self.follow(&mut stored).await {
                self.progress.send_modify(|it| it.with_changes.note(&error));
                self.stop.run_until_cancelled(sleep(RETRY)).await;
            }
        }
    }

    async fn follow(&self, stored: &mut Option<i64>) -> anyhow::Result<()> {
        let (timeline, bucket) = (
            &self.order.timeline,
            self.setup.bucket(&self.order.backup.store)?,
        );
        let (etcd, present) = Etcd::current(self.setup, &timeline.id).await?;
        let stored = match stored {
            Some(stored) => stored,
            None => {
                let history = History::read(&bucket, &timeline.lineage, &timeline.id).await?;
                let window = history.windows.last();
                self.begin_at(window.map_or(present, |window| window.first_revision));
                stored.insert(window.map_or(present, |window| window.last_revision))
            }
        };

        // Reading goes on during an upload, so that each change gets the time at which it came.
        let (segments, queue) = mpsc::channel(1);
        let (read, written) = tokio::join!(
            self.read(&etcd, *stored, segments),
            self.write(&etcd, &bucket, queue, stored),
        );
        written?;
        match read {
            Err(error) if error.is::<Gap>() => {
                tracing::warn!("{error}; a new snapshot follows");
                *stored = etcd.revision().await?;
                self.begin_at(*stored);
                Ok(())
            }
            other => other,
        }
    }

    fn begin_at(&self, revision: i64) {
        self.progress
            .send_modify(|it| it.unbroken_since = it.unbroken_since.max(Some(revision)));
    }

    async fn read(
        &self,
        etcd: &Etcd,
        after: i64,
        segments: mpsc::Sender<(Span, Segment)>,
    ) -> anyhow::Result<()> {
        let mut watch = Watch::open(etcd, after).await?;
        let ended = tokio::select! {
            Err(error) = self.cut(etcd, &mut watch, &segments) => Err(error),
            () = segments.closed() => Ok(()),
            () = self.stop.cancelled() => Ok(()),
        };
        if let Some(rest) = watch.take() {
            // If the writer has failed, the next watch brings these again.
            let _ = segments.send(rest).await;
        }
        ended
    }

    /// Ends only in an error.
    async fn cut(
        &self,
        etcd: &Etcd,
        watch: &mut Watch,
        segments: &mpsc::Sender<(Span, Segment)>,
    ) -> anyhow::Result<()> {
        let mut clock = interval(SEGMENT_TIME);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut marked, mut silent_rounds, mut is_hurried) = (Timestamp::UNIX_EPOCH, 0, false);
        loop {
            tokio::select! {
                heard = watch.listen() => {
                    heard?;
                    if watch.bytes < SEGMENT_BYTES {
                        continue;
                    }
                }
                _ = clock.tick() => {}
                () = self.hurry.notified() => is_hurried = true,
            }
            let room = segments.reserve().await?;
            if let Some(segment) = watch.take() {
                silent_rounds = 0;
                room.send(segment);
                // Either a mark or a later change follows at once, and so covers this moment.
                if std::mem::take(&mut is_hurried) {
                    marked = Timestamp::UNIX_EPOCH;
                    clock.reset_after(SEGMENT_TIME / 20);
                }
                continue;
            }

            // Silence is either a quiet engine or a dead watch, and a read tells which.
            let (now, present) = (Timestamp::now(), etcd.revision().await?);
            if present > watch.reached {
                silent_rounds += 1;
                ensure!(silent_rounds <= 5, "etcd's watch has fallen silent");
            } else if std::mem::take(&mut is_hurried) || now.duration_since(marked) >= QUIET_MARK {
                marked = now;
                let (after, last) = (watch.reached, watch.reached);
                room.send((
                    Span {
                        after,
                        last,
                        from: now,
                        until: now,
                    },
                    Segment::default(),
                ));
            }
        }
    }

    async fn write(
        &self,
        etcd: &Etcd,
        bucket: &Bucket,
        mut queue: mpsc::Receiver<(Span, Segment)>,
        stored: &mut i64,
    ) -> anyhow::Result<()> {
        let folder = Folder::of(&self.order.timeline);
        while let Some((span, mut segment)) = queue.recv().await {
            add_lease_ttls(etcd, &mut segment).await;
            segment.write(bucket, &folder, &span).await?;
            *stored = span.last;
            self.progress.send_modify(|progress| {
                progress.archived_until = Some(span.until);
                progress.with_changes.end();
            });
        }
        Ok(())
    }
}
