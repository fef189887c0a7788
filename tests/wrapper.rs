//! The reconcile-health wrapper, through the crate's public interface.
//!
//! This is a test binary of its own because counting allocations replaces the global allocator.

use std::future::{self, Ready};
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use kube::runtime::controller::Action;
use prometheus::{Registry, TextEncoder};
use stretchplane::{ControllerHealth, ReconcileHealth};
use tower_layer::Layer;
use tower_service::Service;

const PERIOD: Duration = Duration::from_secs(60);
const STEADY: &str = "operator_controller_reconcile_steady_state_total";
const LAST_SUCCESS: &str = "operator_controller_reconcile_last_success_timestamp_seconds";
const ACTIVE: &str = "controller_runtime_active_workers";
const ERRORS: &str = "controller_runtime_reconcile_errors_total";
const PANICS: &str = "controller_runtime_reconcile_panics_total";
const TIMED: &str = "controller_runtime_reconcile_time_seconds_count";

type Outcome = Result<Action, &'static str>;
type ExternalAddress = fn(&ControllerHealth, Outcome) -> Poll<Outcome>;

const EXTERNAL_ADDRESSES: [(&str, ExternalAddress); 2] =
    [("wrap", through_wrap), ("layer", through_layer)];

#[test]
fn only_no_requeue_and_the_period_are_steady_and_every_result_passes_through() {
    let after = |delay| Ok(Action::requeue(delay));
    let almost = PERIOD + Duration::from_nanos(1);
    let zero = Duration::ZERO;
    for (period, outcome, result, steady) in [
        (Some(PERIOD), Ok(Action::await_change()), "success", true),
        (Some(PERIOD), after(PERIOD), "requeue_after", true),
        (Some(PERIOD), after(almost), "requeue_after", false),
        (Some(PERIOD), after(zero), "requeue", false),
        (Some(PERIOD), Err("refused"), "error", false),
        (None, Ok(Action::await_change()), "success", true),
        (None, after(PERIOD), "requeue_after", false),
        (None, after(zero), "requeue", false),
        (None, Err("refused"), "error", false),
        (Some(zero), after(zero), "requeue", false),
    ] {
        for (external_address, pass) in EXTERNAL_ADDRESSES {
            let case = format!("{outcome:?} with period {period:?} through {external_address}");
            let (page, _, mut widgets) = widgets();
            if let Some(period) = period {
                widgets = widgets.period(period);
            }

            let before = unix_now();
            let returned = pass(&widgets, outcome.clone());
            assert_eq!(returned, Poll::Ready(outcome.clone()), "{case}");

            assert_eq!(page.get(STEADY), Some(steady.into()), "{case}");
            let is_now = |time| (before..=unix_now()).contains(&time);
            let stamped = page.get(LAST_SUCCESS).map(is_now);
            assert_eq!(stamped, steady.then_some(true), "{case}");
            for label in ["success", "error", "requeue", "requeue_after"] {
                assert_eq!(page.passes(label), Some((label == result).into()), "{case}");
            }
            assert_eq!(page.get(ERRORS), Some(outcome.is_err().into()), "{case}");
            assert_eq!(page.get(TIMED), Some(1.0), "{case}");
            assert_eq!(page.get(ACTIVE), Some(0.0), "{case}");
        }
    }
}

#[test]
fn a_cancelled_pass_frees_its_worker_and_counts_as_nothing() {
    let (page, _, widgets) = widgets();
    let mut reconcile = widgets.wrap(|_, _| future::pending::<Outcome>());
    let mut polled = reconcile(Arc::new(()), Arc::new(()));
    let never_polled = reconcile(Arc::new(()), Arc::new(()));
    assert!(poll_once(&mut polled).is_pending());
    assert_eq!(page.get(ACTIVE), Some(2.0));

    drop(never_polled);
    let bystander = panic::catch_unwind(AssertUnwindSafe(move || {
        let _dropped_while_unwinding = polled;
        panic!("somebody else's bug");
    }));

    assert!(bystander.is_err());
    for name in [ACTIVE, ERRORS, PANICS, STEADY, TIMED] {
        assert_eq!(page.get(name), Some(0.0), "{name}");
    }
}

#[test]
fn a_panic_is_counted_frees_its_worker_and_goes_on_unwinding() {
    fn bug<T>() -> T {
        panic!("a bug")
    }
    let (page, _, widgets) = widgets();
    let mut early = widgets.wrap(|_, _| bug::<Ready<Outcome>>());
    let mut late = widgets.wrap(|_, _| async { bug::<Outcome>() });
    // Still alive when the page is read, as it is in an executor that catches panics.
    let mut pass = pin!(late(Arc::new(()), Arc::new(())));

    for caught in [
        panic::catch_unwind(AssertUnwindSafe(|| drop(early(Arc::new(()), Arc::new(()))))),
        panic::catch_unwind(AssertUnwindSafe(|| drop(poll_once(&mut pass)))),
    ] {
        assert_eq!(caught.unwrap_err().downcast_ref(), Some(&"a bug"));
    }

    assert_eq!(page.get(ACTIVE), Some(0.0));
    assert_eq!(page.get(PANICS), Some(2.0));
    assert_eq!(page.get(ERRORS), Some(2.0));
    assert_eq!(page.passes("error"), Some(2.0));
    assert_eq!(page.get(LAST_SUCCESS), None);
}

#[test]
fn gauges_go_with_the_controller_and_counters_carry_on_in_its_next_term() {
    let (page, health, widgets) = widgets();
    let mut reconcile = widgets.wrap(|_, _| future::ready(Outcome::Ok(Action::await_change())));
    drop(widgets);
    assert!(poll_once(reconcile(Arc::new(()), Arc::new(()))).is_ready());
    assert!(page.get(LAST_SUCCESS).is_some());

    drop(reconcile);
    assert_eq!((page.get(LAST_SUCCESS), page.get(ACTIVE)), (None, None));

    let widgets = health.controller("widget");
    assert_eq!(page.get(LAST_SUCCESS), None);
    assert!(through_wrap(&widgets, Ok(Action::await_change())).is_ready());
    assert_eq!(page.get(STEADY), Some(2.0));
}

#[test]
fn controllers_share_series_only_if_they_share_a_name() {
    let (page, health, _widgets) = widgets();
    for name in ["widget", "gadget"] {
        assert!(through_wrap(&health.controller(name), Ok(Action::await_change())).is_ready());
    }
    assert_eq!(page.get(STEADY), Some(1.0));
    assert!(page.get(LAST_SUCCESS).is_some());
}

#[test]
fn registering_twice_is_an_error_that_leaves_the_first_working() {
    let (page, _, widgets) = widgets();
    let again = ReconcileHealth::register(&page.0);
    assert!(matches!(again, Err(prometheus::Error::AlreadyReg)));
    assert!(through_wrap(&widgets, Err("refused")).is_ready());
    assert_eq!(page.get(ERRORS), Some(1.0));
}

#[test]
fn a_pass_allocates_nothing() {
    let (page, _, widgets) = widgets();
    let widgets = widgets.period(PERIOD);
    let outcomes = [
        Ok(Action::await_change()),
        Ok(Action::requeue(PERIOD)),
        Ok(Action::requeue(Duration::ZERO)),
        Err("refused"),
    ]
    .map(Arc::new);
    let context = Arc::new(());
    let mut reconcile = widgets.wrap(|outcome: Arc<Outcome>, _| async move { (*outcome).clone() });

    let allocations = allocation_counter::measure(|| {
        for outcome in &outcomes {
            assert!(poll_once(reconcile(outcome.clone(), context.clone())).is_ready());
            assert!(through_layer(&widgets, (**outcome).clone()).is_ready());
            drop(reconcile(outcome.clone(), context.clone()));
        }
    });

    assert_eq!(allocations.count_total, 0);
    let scrape = allocation_counter::measure(|| assert_eq!(page.get(TIMED), Some(8.0)));
    assert!(scrape.count_total > 0, "allocations are not being counted");
}

fn widgets() -> (Page, ReconcileHealth, ControllerHealth) {
    let registry = Registry::new();
    let health = ReconcileHealth::register(&registry).unwrap();
    let widgets = health.controller("widget");
    (Page(registry), health, widgets)
}

fn through_wrap(health: &ControllerHealth, outcome: Outcome) -> Poll<Outcome> {
    let mut reconcile = health.wrap(|_, _| future::ready(outcome.clone()));
    poll_once(reconcile(Arc::new("object"), Arc::new("context")))
}

fn through_layer(health: &ControllerHealth, outcome: Outcome) -> Poll<Outcome> {
    let mut service = health.layer().layer(tower::service_fn(future::ready));
    poll_once(service.call(outcome))
}

fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

fn unix_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

/// What a scrape would show of the controller `widget`.
struct Page(Registry);

impl Page {
    fn get(&self, name: &str) -> Option<f64> {
        self.series(&format!(r#"{name}{{controller="widget"}}"#))
    }

    fn passes(&self, result: &str) -> Option<f64> {
        self.series(&format!(
            r#"controller_runtime_reconcile_total{{controller="widget",result="{result}"}}"#
        ))
    }

    fn series(&self, series: &str) -> Option<f64> {
        let page = TextEncoder.encode_to_string(&self.0.gather()).unwrap();
        let value = page.lines().find_map(|line| line.strip_prefix(series))?;
        Some(value.trim().parse().unwrap())
    }
}
