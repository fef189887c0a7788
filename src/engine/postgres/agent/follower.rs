//! Continuous archiving: writes the WAL to the store, a segment every two seconds.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::brokers::{Brokers, Gone, Horizon};
use super::tail::{Cut, Tail};
use crate::backup::agent::Shared;
use crate::backup::store::{Bucket, Folder, Packed};

/// With the time of one upload, this is what a disaster can cost.
const SEGMENT_TIME: Duration = Duration::from_secs(2);
/// How often the store is told that nothing has changed. Without that, it could not tell a quiet
/// hour from one in which the agent was down.
const QUIET_MARK: SignedDuration = SignedDuration::from_mins(1);
const RETRY: Duration = Duration::from_millis(250);
/// A primary's word is this old at most.
const SOON: Duration = Duration::from_millis(100);
/// By then a standby may have come, or Kubernetes may have renewed the keys.
const RENEWAL: Duration = Duration::from_secs(15);

pub async fn follow(shared: &Shared, stop: &CancellationToken) -> anyhow::Result<()> {
    let mut follower = Follower {
        shared,
        tail: None,
        brokers: None,
        bucket: None,
        stored_until: None,
        is_hurried: false,
    };
    let mut progress = shared.progress.subscribe();
    progress
        .wait_for(|it| it.holdings.is_some())
        .await
        .map(drop)?;
    loop {
        let (began, is_stopping) = (Instant::now(), stop.is_cancelled());
        match follower.round().await {
            Ok(false) => {}
            _ if is_stopping => return Ok(()),
            Ok(true) => tokio::select! {
                () = sleep_until(began + SEGMENT_TIME) => {}
                () = stop.cancelled() => {}
                () = shared.hurry.notified() => {
                    follower.is_hurried = true;
                    follower.tail.iter_mut().for_each(Tail::look_at_history_next);
                    sleep(SOON + SOON / 2).await;
                }
            },
            Err(error) => {
                shared
                    .progress
                    .send_modify(|it| it.with_engine.note(&error));
                sleep(RETRY).await;
            }
        }
    }
}

struct Follower<'a> {
    shared: &'a Shared,
    tail: Option<Tail>,
    brokers: Option<(Brokers, Instant)>,
    bucket: Option<(Bucket, Instant)>,
    stored_until: Option<Timestamp>,
    /// The store is to be brought up to this very moment.
    is_hurried: bool,
}

impl Follower<'_> {
    /// Stores one segment, and says whether it has caught up.
    async fn round(&mut self) -> anyhow::Result<bool> {
        let Shared {
            setup,
            order,
            progress,
            ..
        } = self.shared;
        let (brokers, found) = match self
            .brokers
            .take()
            .filter(|(_, found)| found.elapsed() < RENEWAL)
        {
            Some(known) => known,
            None => (
                Brokers::find(setup, &order.timeline.id).await?,
                Instant::now(),
            ),
        };
        let horizon = brokers.horizon().await?;
        let present = i64::try_from(horizon.durable.offset)?;
        let mut tail = match self.tail.take() {
            Some(tail) => tail,
            None => self.first_tail(&horizon)?,
        };
        progress.send_if_modified(|it| it.note_revision(present));
        let Cut { segment, is_last } = match tail.cut(&brokers, &horizon, u64::MAX).await {
            Ok(cut) => cut,
            Err(error) if error.is::<Gone>() => {
                tracing::warn!("{error}; a new base backup follows");
                self.tail = Some(self.skip_to(&horizon)?);
                return Err(error);
            }
            Err(error) => {
                self.tail = Some(tail);
                return Err(error);
            }
        };
        progress.send_if_modified(|it| it.with_engine.end());

        let is_due = self
            .stored_until
            .is_none_or(|last| segment.span.until.duration_since(last) >= QUIET_MARK);
        if segment.span.after < segment.span.last || is_due || self.is_hurried {
            while let Err(error) = self.store(&mut tail, &segment, &horizon).await {
                progress.send_modify(|it| it.with_changes.note(&error));
                sleep(RETRY * 2).await;
            }
            (self.stored_until, self.is_hurried) =
                (Some(segment.span.until), self.is_hurried && !is_last);
            progress.send_modify(|it| it.note_stored(&segment));
        }
        (self.tail, self.brokers) = (Some(tail), Some((brokers, found)));
        Ok(is_last)
    }

    /// It goes on from where the store ends.
    fn first_tail(&self, horizon: &Horizon) -> anyhow::Result<Tail> {
        let window = self
            .shared
            .progress
            .borrow()
            .holdings
            .as_ref()
            .and_then(|it| it.window);
        let Some(window) = window else {
            return self.skip_to(horizon);
        };
        self.shared
            .progress
            .send_modify(|it| it.begin_at(window.first_revision, window.last_revision));
        Ok(Tail::new(
            window.last_revision.try_into()?,
            Some(window.until),
        ))
    }

    fn skip_to(&self, Horizon { durable, log }: &Horizon) -> anyhow::Result<Tail> {
        let start = durable.offset - durable.offset % log.segment_bytes;
        let revision = start.try_into()?;
        self.shared
            .progress
            .send_modify(|it| it.begin_at(revision, revision));
        Ok(Tail::new(start, None))
    }

    async fn store(
        &mut self,
        tail: &mut Tail,
        segment: &Packed,
        horizon: &Horizon,
    ) -> anyhow::Result<()> {
        let Shared { setup, order, .. } = self.shared;
        let (bucket, opened) = match self
            .bucket
            .take()
            .filter(|(_, opened)| opened.elapsed() < RENEWAL)
        {
            Some(open) => open,
            None => (
                setup.bucket(&order.backup.store)?.impatient(),
                Instant::now(),
            ),
        };
        tail.store(segment, horizon, &bucket, &Folder::of(&order.timeline))
            .await?;
        self.bucket = Some((bucket, opened));
        Ok(())
    }
}
