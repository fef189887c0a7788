//! The metrics that only our own operator exports, but for raft's and a StretchCluster's.
//!
//! Names that Go's controller-runtime and client-go also export keep their meaning and labels, so
//! that existing dashboards work. `docs/operator-metrics.md` is the reference for users.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry};

use super::ReconcileHealth;
use super::sampled::{Sampled, Sources};
use super::series::{CONTROLLER, counter, histogram};
use crate::names::MemberName;

const QUEUE: &[&str] = &["controller", "name"];

/// The metrics of all work queues, and of the wrapper that their passes go through.
#[derive(Clone)]
pub struct QueueMetrics {
    pub health: ReconcileHealth,
    adds: IntCounterVec,
    retries: IntCounterVec,
    waited: HistogramVec,
    worked: HistogramVec,
    running: Arc<Sources<QueueSampler>>,
}

/// One queue's counters and histograms.
pub struct QueueSeries {
    pub adds: IntCounter,
    pub retries: IntCounter,
    pub waited: Histogram,
    pub worked: Histogram,
}

/// A running queue, at one instant.
pub struct QueueSample {
    pub workers: usize,
    pub objects: usize,
    pub failing_objects: usize,
    pub depth: usize,
    pub unfinished_work: Duration,
    pub longest_pass: Duration,
}

pub type QueueSampler = dyn Fn() -> QueueSample + Send + Sync;

impl QueueMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let running = Sources::new();
        register_queue_gauges(registry, Arc::clone(&running))?;
        Ok(Self {
            health: ReconcileHealth::register(registry)?,
            adds: counter(
                registry,
                "workqueue_adds_total",
                "Keys that became due for a pass, not counting duplicates.",
                QUEUE,
            )?,
            retries: counter(
                registry,
                "workqueue_retries_total",
                "Retries that were scheduled after a failed pass.",
                QUEUE,
            )?,
            waited: histogram(
                registry,
                "workqueue_queue_duration_seconds",
                "How long keys were due before their pass began.",
                QUEUE,
            )?,
            worked: histogram(
                registry,
                "workqueue_work_duration_seconds",
                "How long keys kept a worker busy.",
                QUEUE,
            )?,
            running,
        })
    }

    pub fn series(&self, controller: &str) -> QueueSeries {
        let labels = &[controller, controller];
        QueueSeries {
            adds: self.adds.with_label_values(labels),
            retries: self.retries.with_label_values(labels),
            waited: self.waited.with_label_values(labels),
            worked: self.worked.with_label_values(labels),
        }
    }

    /// Exports a queue's gauges until the result is dropped.
    #[must_use]
    pub fn export(
        &self,
        controller: &str,
        sample: impl Fn() -> QueueSample + Send + Sync + 'static,
    ) -> Arc<QueueSampler> {
        self.running.get_or_insert(controller, || Arc::new(sample))
    }
}

fn register_queue_gauges(
    registry: &Registry,
    running: Arc<Sources<QueueSampler>>,
) -> prometheus::Result<()> {
    registry.register(Box::new(Sampled::new(
        [
            (
                "controller_runtime_max_concurrent_reconciles",
                "Passes that may run at once.",
                CONTROLLER,
            ),
            (
                "operator_controller_objects",
                "Objects that the controller manages here now.",
                CONTROLLER,
            ),
            (
                "operator_controller_failing_objects",
                "Objects whose last pass failed.",
                CONTROLLER,
            ),
            (
                "workqueue_depth",
                "Keys that are due and wait for their pass.",
                QUEUE,
            ),
            (
                "workqueue_unfinished_work_seconds",
                "The summed ages of the passes that are running.",
                QUEUE,
            ),
            (
                "workqueue_longest_running_processor_seconds",
                "The age of the oldest pass that is running.",
                QUEUE,
            ),
        ],
        move |[workers, objects, failing, depth, unfinished, longest]| {
            running.for_each(|controller, sample| {
                let sample = sample();
                workers.set(&[controller], sample.workers as f64);
                objects.set(&[controller], sample.objects as f64);
                failing.set(&[controller], sample.failing_objects as f64);
                let queue = &[controller, controller];
                depth.set(queue, sample.depth as f64);
                unfinished.set(queue, sample.unfinished_work.as_secs_f64());
                longest.set(queue, sample.longest_pass.as_secs_f64());
            });
        },
    )))
}

/// Counts requests to our own API server.
#[derive(Clone, Debug)]
pub struct RestClientRequests(IntCounterVec);

impl RestClientRequests {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        counter(
            registry,
            "rest_client_requests_total",
            "Requests to the member's own API server, by status code and method.",
            &["code", "method"],
        )
        .map(Self)
    }

    /// `status` is `None` for a request that got no answer.
    pub fn record(&self, method: &Method, status: Option<StatusCode>) {
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        self.0.with_label_values(&[code, method.as_str()]).inc();
    }
}

/// Exports `operator_build_info` and, on Linux, the `process_*` family.
pub fn register_process(registry: &Registry, member: &MemberName) -> prometheus::Result<()> {
    let build = Opts::new("operator_build_info", "Always 1; the labels tell the rest.")
        .const_label("version", env!("CARGO_PKG_VERSION"))
        .const_label("member", member.as_str());
    let build = IntGauge::with_opts(build)?;
    build.set(1);
    #[cfg(target_os = "linux")]
    registry.register(Box::new(
        prometheus::process_collector::ProcessCollector::for_self(),
    ))?;
    registry.register(Box::new(build))
}
