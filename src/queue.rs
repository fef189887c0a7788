//! The keyed work queue that feeds a controller.
//!
//! A key is in at most one pass at a time, and every `add` is followed by a pass that begins after
//! it. A pass that fails, panics or hangs delays only its own key. Each managed key has a pass at
//! least once a period, so a controller that has objects and makes no passes is known to be stuck.

mod schedule;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::convert::Infallible;
use std::fmt::Display;
use std::hash::Hash;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::runtime::controller::Action;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{self, Instant};
use tracing::Instrument;

use self::schedule::Schedule;
use crate::observability::ControllerHealth;
use crate::observability::metrics::QueueMetrics;

/// The keys of one controller. Clones share them.
#[derive(Clone)]
pub struct Queue<K>(Arc<Shared<K>>);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The `controller` label of its metrics and logs.
    pub controller: &'static str,
    /// How often a settled object is looked at again, and the longest back-off.
    pub period: Duration,
    /// How many passes may run at once.
    pub workers: usize,
    /// A pass that takes longer is cancelled, and counts as failed.
    pub deadline: Duration,
}

/// What a successful pass found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Nothing is left to do. The next pass comes with a change, or after the period.
    Settled,
    /// Work is under way: look again after this long, or after the period if that is sooner.
    RequeueAfter(Duration),
    /// The object no longer exists, so its key is forgotten.
    Gone,
}

struct Shared<K> {
    settings: Settings,
    metrics: QueueMetrics,
    schedule: Mutex<Schedule<K>>,
    changed: Notify,
    /// Held by `run`, so that a second call waits for the first to be dropped.
    turn: tokio::sync::Mutex<()>,
}

impl<K> Queue<K>
where
    K: Clone + Eq + Hash + Display + Send + 'static,
{
    pub fn new(settings: Settings, metrics: &QueueMetrics) -> Self {
        assert!(settings.workers > 0, "a queue needs a worker");
        let series = metrics.series(settings.controller);
        Self(Arc::new(Shared {
            settings,
            metrics: metrics.clone(),
            schedule: Mutex::new(Schedule::new(settings, series)),
            changed: Notify::new(),
            turn: tokio::sync::Mutex::new(()),
        }))
    }

    /// Asks for a pass as soon as a worker is free, even if the key is backing off.
    pub fn add(&self, key: K) {
        self.0.schedule.lock().add(key, Instant::now());
        self.0.changed.notify_one();
    }

    /// Runs passes until it is dropped.
    ///
    /// The passes are part of this future, so none outlives it, and the controller's gauges go with
    /// it too. The next call begins with a pass over every key that is known.
    pub async fn run<Fut, E>(&self, reconcile: impl Fn(K) -> Fut) -> Infallible
    where
        Fut: Future<Output = Result<Next, E>>,
        E: Into<anyhow::Error>,
    {
        let Shared {
            settings,
            metrics,
            schedule,
            changed,
            turn,
        } = &*self.0;
        let _turn = turn.lock().await;
        schedule.lock().restart(Instant::now());

        let health = metrics.health.controller(settings.controller);
        let health = health.period(settings.period);
        let shared = Arc::clone(&self.0);
        let _gauges = metrics.export(settings.controller, move || {
            shared.schedule.lock().sample(Instant::now())
        });

        let mut passes = FuturesUnordered::new();
        loop {
            let next_timer = {
                let (mut schedule, now) = (schedule.lock(), Instant::now());
                schedule.fire_timers(now);
                while passes.len() < settings.workers
                    && let Some(key) = schedule.begin(now)
                {
                    let span = tracing::info_span!("pass", controller = settings.controller, %key);
                    passes.push(self.pass(key, &health, &reconcile).instrument(span));
                }
                schedule.next_timer().unwrap_or(now + settings.period)
            };
            tokio::select! {
                // Passes that never wait must still let the rest of our task, and others, run.
                Some(()) = passes.next() => tokio::task::yield_now().await,
                () = changed.notified() => {}
                () = time::sleep_until(next_timer) => {}
            }
        }
    }

    async fn pass<Fut, E>(&self, key: K, health: &ControllerHealth, reconcile: &impl Fn(K) -> Fut)
    where
        Fut: Future<Output = Result<Next, E>>,
        E: Into<anyhow::Error>,
    {
        let Settings {
            period, deadline, ..
        } = self.0.settings;
        let object = key.clone();
        let attempt = async move {
            let outcome = time::timeout(deadline, reconcile(object))
                .await
                .map_err(|_| anyhow!("no result after {deadline:?}, so the pass was cancelled"))?;
            Ok(NextPass(match outcome.map_err(Into::into)? {
                Next::Settled => Some(period),
                Next::RequeueAfter(delay) => Some(delay.min(period)),
                Next::Gone => None,
            }))
        };
        let result = AssertUnwindSafe(health.pass(|| attempt))
            .catch_unwind()
            .await
            .unwrap_or_else(|payload| Err(anyhow!("panicked: {}", panic_message(&*payload))));

        let now = Instant::now();
        match result {
            Ok(NextPass(delay)) => self.0.schedule.lock().succeeded(&key, delay, now),
            Err(error) => {
                let retry_in = self.0.schedule.lock().failed(&key, now);
                tracing::warn!(?retry_in, "pass failed: {error:#}");
            }
        }
    }
}

/// An [`Action`] whose delay can be read back.
#[derive(Clone, Copy)]
struct NextPass(Option<Duration>);

impl From<NextPass> for Action {
    fn from(NextPass(delay): NextPass) -> Self {
        delay.map_or_else(Self::await_change, Self::requeue)
    }
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = || payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    literal.or_else(formatted).unwrap_or("no message")
}
