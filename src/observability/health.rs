//! The wrapper's entry points: one [`ReconcileHealth`] for a registry, and one
//! [`ControllerHealth`] for each controller.

use std::sync::Arc;
use std::time::Duration;

use prometheus::Registry;

use super::series::{ReconcileMetrics, ReconcileSeries};

/// The reconcile-health metrics of all controllers in one process.
///
/// Register it once, then ask it for a [`ControllerHealth`] for each controller. Clones share their
/// metrics. The [crate documentation](crate) lists them.
#[derive(Clone, Debug)]
pub struct ReconcileHealth {
    metrics: ReconcileMetrics,
}

impl ReconcileHealth {
    /// Adds the metrics to `registry`.
    ///
    /// # Errors
    ///
    /// Fails if the registry already has a metric of one of these names, as it does after an
    /// earlier call. Clone the first result instead.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        ReconcileMetrics::register(registry).map(|metrics| Self { metrics })
    }

    /// Starts the series that carry the label `controller="<name>"`.
    ///
    /// Its counters exist from now on. Asking twice for one name gives two handles to the same
    /// series.
    #[must_use]
    pub fn controller(&self, name: &str) -> ControllerHealth {
        ControllerHealth {
            series: self.metrics.series(name),
            period: None,
        }
    }
}

/// Measures the passes of one controller.
///
/// # When the controller stops
///
/// The controller's gauges are exported for as long as this value, a clone, or anything made from
/// one is alive. So if only an elected leader runs the controller, make this value when the term
/// begins and let it go when the term ends: a former leader then shows no ageing timestamp for
/// somebody to be paged about. Counters stay, and go on from where they were in the next term.
///
/// ```
/// # use stretchplane::ReconcileHealth;
/// let registry = prometheus::Registry::new();
/// let health = ReconcileHealth::register(&registry)?;
/// let exports = |name| registry.gather().iter().any(|family| family.name() == name);
///
/// let widgets = health.controller("widget");
/// assert!(exports("controller_runtime_active_workers"));
/// drop(widgets);
/// assert!(!exports("controller_runtime_active_workers"));
/// assert!(exports("controller_runtime_reconcile_total"));
/// # Ok::<(), prometheus::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ControllerHealth {
    pub(super) series: Arc<ReconcileSeries>,
    /// Never zero.
    pub(super) period: Option<Duration>,
}

impl ControllerHealth {
    /// Names the delay that the reconciler asks for when it has nothing left to do.
    ///
    /// A requeue after exactly this long then counts as steady, as `Action::await_change` always
    /// does. Zero means no period: an immediate requeue is never steady. To add jitter, add it to
    /// the result that the wrapper returns.
    #[must_use]
    pub fn period(self, period: Duration) -> Self {
        Self {
            period: (!period.is_zero()).then_some(period),
            ..self
        }
    }
}
