//! Continuous archiving: writes an engine's changes to the store, a segment every two seconds.
//!
//! The reader never waits for the writer. A watch that is not read falls behind, and etcd pays for
//! that in memory, so what the store does not take waits here. Past a bound the reader stops instead,
//! and what it misses then may be a gap.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::{Stream, StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use super::etcd::{Engine, Etcd};
use super::leases::Asker;
use super::watch::{Batch, Gap, Watch};
use crate::api::ArchiveOrder;
use crate::backup::agent::progress::Progress;
use crate::backup::agent::setup::Setup;
use crate::backup::store::{Bucket, Coverage, Folder, Packed};

/// With the time of one upload, this is what a disaster can cost.
const SEGMENT_TIME: Duration = Duration::from_secs(2);
/// Compressed, which is about ten minutes of 1,000 writes a second.
const BACKLOG_BYTES: usize = 24 << 20;
/// How often the engine is asked for its revision.
const BEAT: Duration = Duration::from_millis(250);
/// How often the store is told that nothing has changed. Without that, it could not tell a quiet
/// hour from one in which the agent was down.
const QUIET_MARK: SignedDuration = SignedDuration::from_mins(1);
const SILENCE: SignedDuration = SignedDuration::from_secs(10);
const RETRY: Duration = Duration::from_millis(500);
/// Kubernetes may have renewed the keys.
const REOPEN_THE_BUCKET: Duration = Duration::from_secs(10);

pub struct Follower<'a> {
    pub setup: &'a Setup,
    pub order: &'a ArchiveOrder,
    pub progress: &'a watch::Sender<Progress>,
    /// Has it bring the store up to this very moment.
    pub hurry: &'a Notify,
    pub stop: &'a CancellationToken,
}

/// The batches that the store has yet to take.
struct Backlog<'a> {
    queue: mpsc::UnboundedSender<Batch>,
    bytes: &'a watch::Sender<usize>,
}

/// One watch on one broker.
struct Session<'a> {
    watch: Watch,
    clock: Clock,
    backlog: &'a Backlog<'a>,
    /// The revision and the time of the last change or mark that has gone to the backlog.
    sent: i64,
    sent_until: Timestamp,
}

impl Follower<'_> {
    /// Ends on `stop`, once all that it has seen is in the store.
    pub async fn run(&self) -> anyhow::Result<()> {
        let ((queue, batches), bytes) = (mpsc::unbounded_channel(), &watch::Sender::new(0));
        let read = async {
            self.read(Backlog { queue, bytes }).await;
            Ok(())
        };
        tokio::try_join!(read, self.write(batches, bytes)).map(drop)
    }

    async fn read(&self, backlog: Backlog<'_>) {
        let asker = Asker::new(Engine::new(self.setup, &self.order.timeline.id));
        // The last revision that has gone to the backlog, or that a snapshot is to cover.
        let mut reached = None;
        while !self.stop.is_cancelled() {
            if let Err(error) = self.follow(&mut reached, &asker, &backlog).await {
                self.progress.send_modify(|it| it.with_engine.note(&error));
                self.stop.run_until_cancelled(sleep(BEAT)).await;
            }
        }
    }

    async fn follow(
        &self,
        reached: &mut Option<i64>,
        asker: &Asker,
        backlog: &Backlog<'_>,
    ) -> anyhow::Result<()> {
        let Some(connected) = self
            .stop
            .run_until_cancelled(self.connect(reached, backlog))
            .await
        else {
            return Ok(());
        };
        let (etcd, after) = connected?;
        let mut session = Session {
            watch: Watch::open(&etcd, after, Some(asker.clone())).await?,
            clock: Clock::default(),
            backlog,
            sent: after,
            sent_until: Timestamp::UNIX_EPOCH,
        };
        let ended = self.listen(&etcd, &mut session).await;
        session.end_stretch()?;
        *reached = Some(session.watch.reached);
        match ended {
            Err(error) if error.is::<Gap>() => {
                *reached = Some(self.skip_to(etcd.revision().await?, &error));
                Ok(())
            }
            other => other,
        }
    }

    /// Returns the revision after which to watch.
    async fn connect(
        &self,
        reached: &mut Option<i64>,
        backlog: &Backlog<'_>,
    ) -> anyhow::Result<(Etcd, i64)> {
        (backlog
            .bytes
            .subscribe()
            .wait_for(|bytes| *bytes <= BACKLOG_BYTES / 2))
        .await
        .map(drop)?;
        let mut progress = self.progress.subscribe();
        let window = (progress.wait_for(|it| it.holdings.is_some()).await?)
            .holdings
            .as_ref()
            .and_then(|it| it.window);
        let (etcd, present) = Etcd::current(self.setup, &self.order.timeline.id).await?;
        let after = *reached.get_or_insert_with(|| {
            let (first, last) = window.map_or((present, present), |it| {
                (it.first_revision, it.last_revision)
            });
            self.progress.send_modify(|it| it.begin_at(first, last));
            last
        });
        self.progress
            .send_if_modified(|it| it.note_revision(present));
        let why = match Watch::is_affordable(&etcd, after, present).await {
            Ok(true) => return Ok((etcd, after)),
            Ok(false) => anyhow::anyhow!(
                "the changes after revision {after} are too many to ask a broker for"
            ),
            Err(error) if error.is::<Gap>() => error,
            Err(error) => return Err(error),
        };
        Ok((etcd, *reached.insert(self.skip_to(present, &why))))
    }

    fn skip_to(&self, revision: i64, why: &anyhow::Error) -> i64 {
        tracing::warn!("{why}; a new snapshot follows");
        self.progress
            .send_modify(|it| it.begin_at(revision, revision));
        revision
    }

    /// Ends on `stop`, and when the backlog is full.
    async fn listen(&self, etcd: &Etcd, session: &mut Session<'_>) -> anyhow::Result<()> {
        let (mut answers, mut cuts) = (pin!(revisions(etcd)), interval(SEGMENT_TIME));
        cuts.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut heard, mut hurried) = (Timestamp::now(), None);
        while *session.backlog.bytes.borrow() < BACKLOG_BYTES {
            let before = session.watch.reached;
            let mut is_due = false;
            tokio::select! {
                message = session.watch.listen() => {
                    message?;
                    heard = Timestamp::now();
                }
                answer = answers.next() => {
                    let (revision, asked) = answer.context("the engine is no longer asked")??;
                    session.clock.note_answer(revision, asked, Timestamp::now());
                    self.progress.send_if_modified(|it| it.note_revision(revision) | it.with_engine.end());
                }
                _ = cuts.tick() => is_due = true,
                () = self.hurry.notified() => hurried = Some(Timestamp::now()),
                () = self.stop.cancelled() => return Ok(()),
            }
            let now = Timestamp::now();
            session.check_the_time(before, now)?;
            if let Some(since) = session.clock.behind_since() {
                ensure!(
                    now.duration_since(since.max(heard)) < SILENCE,
                    "etcd's watch has fallen silent"
                );
            }
            if is_due || hurried.is_some() {
                session.send_changes()?;
                if hurried.is_some() || now.duration_since(session.sent_until) >= QUIET_MARK {
                    session.send_mark()?;
                }
                hurried.take_if(|time| *time <= session.sent_until);
            }
            while session.watch.has_a_full_segment() {
                session.send_one(session.clock.coverage())?;
            }
        }
        tracing::warn!(
            "the store is too far behind, so the engine is not followed until it has caught up"
        );
        Ok(())
    }

    async fn write(
        &self,
        mut batches: mpsc::UnboundedReceiver<Batch>,
        bytes: &watch::Sender<usize>,
    ) -> anyhow::Result<()> {
        let mut bucket = None;
        while let Some(batch) = batches.recv().await {
            let size = batch.bytes();
            let segment = batch.complete().await?;
            while let Err(error) = self.store(&segment, &mut bucket).await {
                self.progress.send_modify(|it| it.with_changes.note(&error));
                sleep(RETRY).await;
            }
            bytes.send_modify(|bytes| *bytes -= size);
            self.progress.send_modify(|it| it.note_stored(&segment));
        }
        Ok(())
    }

    async fn store(
        &self,
        segment: &Packed,
        open: &mut Option<(Bucket, Instant)>,
    ) -> anyhow::Result<()> {
        let (bucket, opened) = match open
            .take()
            .filter(|(_, opened)| opened.elapsed() < REOPEN_THE_BUCKET)
        {
            Some(open) => open,
            None => (
                self.setup.bucket(&self.order.backup.store)?.impatient(),
                Instant::now(),
            ),
        };
        segment
            .write(&bucket, &Folder::of(&self.order.timeline))
            .await?;
        *open = Some((bucket, opened));
        Ok(())
    }
}

impl Session<'_> {
    /// Ends or begins a stretch in which it keeps up. The watch was at `before` until `now`.
    fn check_the_time(&mut self, before: i64, now: Timestamp) -> anyhow::Result<()> {
        if self.clock.has_fallen_behind(now) {
            if self.watch.reached == before {
                self.send_changes()?;
            }
            // Otherwise the last changes came late, and their segment must say so.
            self.send_mark()?;
            self.clock.stop();
        }
        if self.clock.note_reached(self.watch.reached, now) {
            while self.send_one(Coverage::Late)? {}
            self.send(Batch::mark(self.watch.reached, now, self.clock.coverage())?);
        }
        Ok(())
    }

    fn end_stretch(&mut self) -> anyhow::Result<()> {
        self.send_changes()?;
        self.send_mark()?;
        self.clock.stop();
        Ok(())
    }

    fn send_changes(&mut self) -> anyhow::Result<()> {
        while self.send_one(self.clock.coverage())? {}
        Ok(())
    }

    /// Says whether there was one.
    fn send_one(&mut self, coverage: Coverage) -> anyhow::Result<bool> {
        let batch = self.watch.take(coverage)?;
        Ok(batch.map(|batch| self.send(batch)).is_some())
    }

    /// Only if the engine is known to have been quiet since the last change that was sent.
    fn send_mark(&mut self) -> anyhow::Result<()> {
        if let Some(time) = self
            .clock
            .last_at(self.sent)
            .filter(|time| *time > self.sent_until)
        {
            self.send(Batch::mark(self.sent, time, self.clock.coverage())?);
        }
        Ok(())
    }

    fn send(&mut self, batch: Batch) {
        (self.sent, self.sent_until) = (batch.span().last, batch.span().until);
        self.backlog
            .bytes
            .send_modify(|bytes| *bytes += batch.bytes());
        // The writer ends first only if the process is about to.
        let _ = self.backlog.queue.send(batch);
    }
}

/// The engine's revision, again and again, each time with when it was asked for.
fn revisions(etcd: &Etcd) -> impl Stream<Item = anyhow::Result<(i64, Timestamp)>> {
    let mut beats = interval(BEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    stream::try_unfold(beats, move |mut beats| async move {
        beats.tick().await;
        let asked = Timestamp::now();
        Ok(Some(((etcd.revision().await?, asked), beats)))
    })
}
