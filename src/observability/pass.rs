//! The future that measures one pass of a reconciler.
//!
//! A pass holds its worker until it returns, panics or is dropped, and is counted at most once.
//! Nothing here allocates or takes a lock.

use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant, SystemTime};

use kube::runtime::controller::Action;
use pin_project_lite::pin_project;
use prometheus::core::Atomic;

use super::ControllerHealth;

pin_project! {
    /// One measured pass. It resolves to exactly what the reconciler's own future does.
    ///
    /// A panic counts as an error and goes on unwinding. A pass that is dropped before its end has
    /// no result, so it only frees its worker.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Pass<Fut> {
        #[pin]
        future: Fut,
        worker: Option<Worker>,
    }
}

impl ControllerHealth {
    /// Wraps a reconciler, for [`Controller::run`](kube::runtime::Controller::run) or
    /// [`applier`](kube::runtime::applier).
    ///
    /// Results and panics pass through unchanged. The reconciler succeeds with an [`Action`], or
    /// with a type of your own that converts into one.
    pub fn wrap<K, Context, Reconcile, Fut, T, E>(
        &self,
        mut reconcile: Reconcile,
    ) -> impl FnMut(Arc<K>, Arc<Context>) -> Pass<Fut> + use<K, Context, Reconcile, Fut, T, E>
    where
        Reconcile: FnMut(Arc<K>, Arc<Context>) -> Fut,
        Fut: Future<Output = Result<T, E>>,
        T: Clone + Into<Action>,
    {
        let health = self.clone();
        move |object, context| health.pass(|| reconcile(object, context))
    }

    /// Measures one pass. `begin` is part of it, since a reconciler may work, or panic, before it
    /// returns its future.
    pub(crate) fn pass<Fut>(&self, begin: impl FnOnce() -> Fut) -> Pass<Fut> {
        Pass::begin(self.clone(), begin)
    }
}

impl<Fut> Pass<Fut> {
    fn begin(health: ControllerHealth, begin: impl FnOnce() -> Fut) -> Self {
        let mut worker = Some(Worker::occupy(health));
        let future = counting_panics(&mut worker, begin);
        Self { future, worker }
    }
}

impl<Fut, T, E> Future for Pass<Fut>
where
    Fut: Future<Output = Result<T, E>>,
    T: Clone + Into<Action>,
{
    type Output = Fut::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(counting_panics(this.worker, || this.future.poll(context)));
        if let Some(worker) = this.worker.take() {
            match &result {
                Ok(outcome) => worker.succeeded(&outcome.clone().into()),
                Err(_) => worker.failed(),
            }
        }
        Poll::Ready(result)
    }
}

/// Asking `thread::panicking` in a destructor would not do: it misses a panic that is caught before
/// the future is dropped, and blames a pass that somebody else's panic cancels.
fn counting_panics<T>(worker: &mut Option<Worker>, work: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        if let Some(worker) = worker.take() {
            worker.panicked();
        }
        panic::resume_unwind(payload)
    })
}

/// One unit of `active_workers`, given back on drop.
#[derive(Debug)]
struct Worker {
    health: ControllerHealth,
    since: Instant,
}

impl Worker {
    fn occupy(health: ControllerHealth) -> Self {
        health.series.active_workers.inc_by(1);
        Self {
            health,
            since: Instant::now(),
        }
    }

    fn succeeded(self, action: &Action) {
        let series = &self.health.series;
        series.seconds.observe(self.since.elapsed().as_secs_f64());
        // `Action` keeps its delay private, but can be compared.
        let (result, steady) = if *action == Action::await_change() {
            (&series.success, true)
        } else if *action == Action::requeue(Duration::ZERO) {
            (&series.requeue, false)
        } else {
            let periodic = self.health.period.map(Action::requeue);
            (&series.requeue_after, periodic.as_ref() == Some(action))
        };
        result.inc();
        if steady {
            series.steady.inc();
            if let Ok(now) = SystemTime::UNIX_EPOCH.elapsed() {
                series.last_success.set(now.as_secs_f64());
            }
        }
    }

    fn failed(self) {
        let series = &self.health.series;
        series.seconds.observe(self.since.elapsed().as_secs_f64());
        series.error.inc();
        series.errors.inc();
    }

    fn panicked(self) {
        self.health.series.panics.inc();
        self.failed();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.health.series.active_workers.dec_by(1);
    }
}
