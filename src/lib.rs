//! Reconcile-health metrics for any [kube-rs](https://kube.rs) operator.
//!
//! A controller that requeues for ever without an error looks fine on most dashboards, and so does
//! one that has stopped. Wrap your reconciler, and Prometheus can tell both from one that is at
//! rest. The same wrapper measures the controllers of Stretchplane, the operator in this package,
//! which runs one stateful system across several Kubernetes clusters; the README describes that.
//!
//! ```no_run
//! use std::{sync::Arc, time::Duration};
//!
//! use futures::StreamExt;
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube::runtime::controller::{Action, Controller};
//! use stretchplane::ReconcileHealth;
//!
//! const PERIOD: Duration = Duration::from_secs(60);
//!
//! async fn reconcile(_: Arc<ConfigMap>, _: Arc<()>) -> Result<Action, kube::Error> {
//!     Ok(Action::requeue(PERIOD))
//! }
//!
//! fn error_policy(_: Arc<ConfigMap>, _: &kube::Error, _: Arc<()>) -> Action {
//!     Action::requeue(Duration::from_secs(5))
//! }
//!
//! # async fn run(api: kube::Api<ConfigMap>, registry: prometheus::Registry) -> prometheus::Result<()> {
//! let health = ReconcileHealth::register(&registry)?;
//! let widgets = health.controller("widget").period(PERIOD);
//! Controller::new(api, Default::default())
//!     .run(widgets.wrap(reconcile), error_policy, Arc::new(()))
//!     .for_each(|_| async {})
//!     .await;
//! # Ok(())
//! # }
//! ```
//!
//! The wrapper is generic over the resource, the context and the error. It changes no result, and
//! a pass through it allocates nothing. [`ControllerHealth::layer`] offers it as tower middleware.
//!
//! # Steady passes
//!
//! A pass is *steady* when its result says that nothing is left to do. Only the result is judged.
//!
//! | the reconciler | steady | `result` label |
//! |---|---|---|
//! | returns `Action::await_change()` | yes | `success` |
//! | requeues after exactly the [period](ControllerHealth::period) | yes | `requeue_after` |
//! | requeues after any other delay | no | `requeue_after` |
//! | requeues at once | no | `requeue` |
//! | returns an error, or panics | no | `error` |
//! | is cancelled | no | not counted |
//!
//! # Metrics
//!
//! All have the label `controller`. Those named `controller_runtime_*` mean what they do in Go's
//! controller-runtime, so dashboards made for it work.
//!
//! | name | type | meaning |
//! |---|---|---|
//! | `operator_controller_reconcile_steady_state_total` | counter | steady passes |
//! | `operator_controller_reconcile_last_success_timestamp_seconds` | gauge | Unix time of the last one; absent until the first |
//! | `controller_runtime_reconcile_total` | counter | finished passes, by `result` |
//! | `controller_runtime_reconcile_errors_total` | counter | passes that failed or panicked |
//! | `controller_runtime_reconcile_panics_total` | counter | passes that panicked |
//! | `controller_runtime_reconcile_time_seconds` | histogram | how long finished passes took |
//! | `controller_runtime_active_workers` | gauge | passes that are running |
//!
//! The gauges vanish [when the controller stops](ControllerHealth#when-the-controller-stops). This
//! query finds a controller that keeps working and never settles:
//!
//! ```text
//! sum by (controller) (rate(controller_runtime_reconcile_total[15m])) > 0
//!   and sum by (controller) (rate(operator_controller_reconcile_steady_state_total[15m])) == 0
//! ```
//!
//! # Features
//!
//! The default feature, `operator`, builds Stretchplane itself. Depend on this crate with
//! `default-features = false` to get the wrapper alone: no raft, gRPC or TLS, and the choice of
//! k8s-openapi's Kubernetes version stays yours.

#[cfg(feature = "operator")]
mod api;
#[cfg(feature = "operator")]
mod backoff;
#[cfg(feature = "operator")]
mod backup;
#[cfg(feature = "operator")]
mod cli;
#[cfg(feature = "operator")]
mod cluster;
#[cfg(feature = "operator")]
mod consensus;
#[cfg(feature = "operator")]
mod controllers;
#[cfg(feature = "operator")]
mod credentials;
#[cfg(feature = "operator")]
mod engine;
#[cfg(feature = "operator")]
mod format;
#[cfg(feature = "operator")]
mod names;
mod observability;
#[cfg(feature = "operator")]
mod operator;
#[cfg(feature = "operator")]
mod pki;
#[cfg(feature = "operator")]
mod plan;
#[cfg(feature = "operator")]
mod queue;
#[cfg(feature = "operator")]
mod render;
#[cfg(all(test, feature = "operator"))]
mod simulation;
#[cfg(feature = "operator")]
mod text;
#[cfg(feature = "operator")]
mod transport;

#[cfg(feature = "operator")]
#[doc(hidden)]
pub use cli::main;
pub use observability::{
    ControllerHealth, Pass, ReconcileHealth, ReconcileHealthLayer, ReconcileHealthService,
};
