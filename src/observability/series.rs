//! The series that the reconcile-health wrapper exports.

use std::sync::Arc;

use prometheus::core::{Atomic, AtomicF64, AtomicI64};
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
};

use super::sampled::{Sampled, Sources};

pub const CONTROLLER: &[&str] = &["controller"];
const SECONDS: &[f64] = &[
    0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
];

/// What the wrapper can see, for all controllers.
#[derive(Clone, Debug)]
pub(super) struct ReconcileMetrics {
    passes: IntCounterVec,
    errors: IntCounterVec,
    panics: IntCounterVec,
    steady: IntCounterVec,
    seconds: HistogramVec,
    controllers: Arc<Sources<ReconcileSeries>>,
}

/// One controller's series, looked up once so that a pass hashes and allocates nothing.
#[derive(Debug)]
pub(super) struct ReconcileSeries {
    pub success: IntCounter,
    pub error: IntCounter,
    pub requeue: IntCounter,
    pub requeue_after: IntCounter,
    pub errors: IntCounter,
    pub panics: IntCounter,
    pub steady: IntCounter,
    pub seconds: Histogram,
    pub active_workers: AtomicI64,
    /// Zero until the first steady pass.
    pub last_success: AtomicF64,
}

impl ReconcileMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let controllers = Sources::<ReconcileSeries>::new();
        let running = Arc::clone(&controllers);
        registry.register(Box::new(Sampled::new(
            [
                (
                    "controller_runtime_active_workers",
                    "Passes that are running now.",
                    CONTROLLER,
                ),
                (
                    "operator_controller_reconcile_last_success_timestamp_seconds",
                    "Unix time of the last steady pass.",
                    CONTROLLER,
                ),
            ],
            move |[active_workers, last_success]| {
                running.for_each(|controller, series| {
                    let labels = &[controller];
                    let active = series.active_workers.get() as f64;
                    active_workers.set(labels, active);
                    let time = series.last_success.get();
                    if time > 0.0 {
                        last_success.set(labels, time);
                    }
                });
            },
        )))?;
        Ok(Self {
            passes: counter(
                registry,
                "controller_runtime_reconcile_total",
                "Finished passes, by result.",
                &["controller", "result"],
            )?,
            errors: counter(
                registry,
                "controller_runtime_reconcile_errors_total",
                "Passes that failed or panicked.",
                CONTROLLER,
            )?,
            panics: counter(
                registry,
                "controller_runtime_reconcile_panics_total",
                "Passes that panicked.",
                CONTROLLER,
            )?,
            steady: counter(
                registry,
                "operator_controller_reconcile_steady_state_total",
                "Passes that asked for no requeue, or for one after exactly the controller's period.",
                CONTROLLER,
            )?,
            seconds: histogram(
                registry,
                "controller_runtime_reconcile_time_seconds",
                "How long finished passes took.",
                CONTROLLER,
            )?,
            controllers,
        })
    }

    /// The gauges among these are exported until the last clone is dropped.
    pub fn series(&self, controller: &str) -> Arc<ReconcileSeries> {
        let passes = |result| self.passes.with_label_values(&[controller, result]);
        let labels = &[controller];
        self.controllers.get_or_insert(controller, || {
            Arc::new(ReconcileSeries {
                success: passes("success"),
                error: passes("error"),
                requeue: passes("requeue"),
                requeue_after: passes("requeue_after"),
                errors: self.errors.with_label_values(labels),
                panics: self.panics.with_label_values(labels),
                steady: self.steady.with_label_values(labels),
                seconds: self.seconds.with_label_values(labels),
                active_workers: AtomicI64::new(0),
                last_success: AtomicF64::new(0.0),
            })
        })
    }
}

pub fn counter(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> prometheus::Result<IntCounterVec> {
    let counter = IntCounterVec::new(Opts::new(name, help), labels)?;
    registry.register(Box::new(counter.clone()))?;
    Ok(counter)
}

pub fn histogram(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> prometheus::Result<HistogramVec> {
    let options = HistogramOpts::new(name, help).buckets(SECONDS.to_vec());
    let histogram = HistogramVec::new(options, labels)?;
    registry.register(Box::new(histogram.clone()))?;
    Ok(histogram)
}
