//! Drives a real queue on tokio's paused clock, and reads its metrics as Prometheus would.

use std::cell::RefCell;

use prometheus::{Registry, TextEncoder};

use super::*;

const PERIOD: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(30);

type Key = &'static str;

struct Bench {
    queue: Queue<Key>,
    registry: Registry,
    start: Instant,
    /// When each pass began, in milliseconds.
    passes: RefCell<Vec<(Key, u128)>>,
}

impl Bench {
    fn new(workers: usize, keys: &[Key]) -> Self {
        let registry = Registry::new();
        let settings = Settings {
            controller: "test",
            period: PERIOD,
            workers,
            deadline: DEADLINE,
        };
        let queue = Queue::new(settings, &QueueMetrics::register(&registry).unwrap());
        keys.iter().for_each(|&key| queue.add(key));
        Self {
            queue,
            registry,
            start: Instant::now(),
            passes: RefCell::default(),
        }
    }

    /// Runs the queue for as long as `script` takes.
    async fn run(
        &self,
        reconcile: impl AsyncFn(Key) -> anyhow::Result<Next>,
        script: impl Future<Output = ()>,
    ) {
        let recorded = |key| {
            let now = self.start.elapsed().as_millis();
            self.passes.borrow_mut().push((key, now));
            reconcile(key)
        };
        tokio::select! {
            never = self.queue.run(recorded) => match never {},
            () = script => {}
        }
    }

    fn passes_of(&self, key: Key) -> Vec<u128> {
        let passes = self.passes.borrow();
        let of_key = passes.iter().filter(|pass| pass.0 == key);
        of_key.map(|pass| pass.1).collect()
    }

    fn metric(&self, name: &str) -> Option<f64> {
        let page = TextEncoder.encode_to_string(&self.registry.gather());
        let page = page.unwrap();
        let series = format!("{name}{{");
        let line = page.lines().find(|line| line.starts_with(&series))?;
        line.rsplit(' ').next()?.parse().ok()
    }
}

async fn wait(milliseconds: u64) {
    time::sleep(Duration::from_millis(milliseconds)).await;
}

async fn settles(_: Key) -> anyhow::Result<Next> {
    Ok(Next::Settled)
}

async fn settles_in_a_second(_: Key) -> anyhow::Result<Next> {
    wait(1000).await;
    Ok(Next::Settled)
}

#[tokio::test(start_paused = true)]
async fn adds_during_a_pass_make_one_more_pass_after_it() {
    let bench = Bench::new(4, &["a", "a"]);
    let script = async {
        wait(500).await;
        bench.queue.add("a");
        bench.queue.add("a");
        wait(10_000).await;
    };
    bench.run(settles_in_a_second, script).await;
    assert_eq!(bench.passes_of("a"), [0, 1000]);
    assert_eq!(bench.metric("workqueue_adds_total"), Some(2.0));
}

#[tokio::test(start_paused = true)]
async fn keys_wait_in_order_for_a_free_worker() {
    let bench = Bench::new(2, &["a", "b", "c"]);
    let script = async {
        wait(500).await;
        for (name, value) in [
            ("controller_runtime_max_concurrent_reconciles", 2.0),
            ("controller_runtime_active_workers", 2.0),
            ("operator_controller_objects", 3.0),
            ("workqueue_depth", 1.0),
            ("workqueue_unfinished_work_seconds", 1.0),
            ("workqueue_longest_running_processor_seconds", 0.5),
        ] {
            assert_eq!(bench.metric(name), Some(value), "{name}");
        }
        wait(5000).await;
    };
    bench.run(settles_in_a_second, script).await;
    assert_eq!(*bench.passes.borrow(), [("a", 0), ("b", 0), ("c", 1000)]);
    let waited = bench.metric("workqueue_queue_duration_seconds_sum");
    let worked = bench.metric("workqueue_work_duration_seconds_sum");
    assert_eq!((waited, worked), (Some(1.0), Some(3.0)));
}

#[tokio::test(start_paused = true)]
async fn the_outcome_sets_the_next_pass() {
    let seconds = |n| Next::RequeueAfter(Duration::from_secs(n));
    for (outcome, passes, steady, objects) in [
        (Next::Settled, &[0, 60_000][..], 2.0, 1.0),
        (seconds(25), &[0, 25_000, 50_000], 0.0, 1.0),
        (seconds(3600), &[0, 60_000], 2.0, 1.0),
        (Next::Gone, &[0], 1.0, 0.0),
    ] {
        let bench = Bench::new(1, &["a"]);
        let script = async {
            wait(70_000).await;
            let managed = bench.metric("operator_controller_objects");
            assert_eq!(managed, Some(objects), "{outcome:?}");
        };
        bench.run(async |_| Ok(outcome), script).await;
        assert_eq!(bench.passes_of("a"), passes, "{outcome:?}");
        let counted = bench.metric("operator_controller_reconcile_steady_state_total");
        assert_eq!(counted, Some(steady), "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_voids_the_requeue_of_the_one_before() {
    let bench = Bench::new(1, &["a"]);
    let script = async {
        wait(5000).await;
        bench.queue.add("a");
        wait(65_000).await;
    };
    bench.run(settles, script).await;
    assert_eq!(bench.passes_of("a"), [0, 5000, 65_000]);
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_up_to_the_period_and_a_success_resets_that() {
    let bench = Bench::new(1, &["a"]);
    let reconcile = async |key| match bench.passes_of(key).len() {
        13 => Ok(Next::RequeueAfter(Duration::from_secs(1))),
        15.. => Ok(Next::Settled),
        _ => Err(anyhow!("refused")),
    };
    let failing = || bench.metric("operator_controller_failing_objects");
    let script = async {
        wait(200_000).await;
        assert_eq!(failing(), Some(1.0));
        wait(30_000).await;
        assert_eq!(failing(), Some(0.0));
    };
    bench.run(reconcile, script).await;
    let passes = bench.passes_of("a");
    let gaps: Vec<_> = passes.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(gaps[..3], [100, 200, 400]);
    assert_eq!(gaps[9..], [51_200, 60_000, 60_000, 1000, 100]);
    assert_eq!(bench.metric("workqueue_retries_total"), Some(13.0));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_panics_or_hangs_does_not_disturb_the_others() {
    let bench = Bench::new(2, &["panics", "hangs", "healthy"]);
    let reconcile = async |key| match key {
        // Unwinds as a panic does, without filling the test's output with backtraces.
        "panics" => std::panic::resume_unwind(Box::new("a bug")),
        "hangs" => std::future::pending().await,
        _ => Ok(Next::Settled),
    };
    let script = async {
        wait(61_000).await;
        let failing = bench.metric("operator_controller_failing_objects");
        assert_eq!(failing, Some(2.0));
        assert_eq!(bench.metric("controller_runtime_active_workers"), Some(1.0));
    };
    bench.run(reconcile, script).await;
    assert_eq!(bench.passes_of("healthy"), [0, 60_000]);
    assert_eq!(bench.passes_of("hangs"), [0, 30_100, 60_300]);
    assert_eq!(bench.passes_of("panics").len(), 10);
    let panics = bench.metric("controller_runtime_reconcile_panics_total");
    let errors = bench.metric("controller_runtime_reconcile_errors_total");
    assert_eq!((panics, errors), (Some(10.0), Some(12.0)));
}

#[tokio::test(start_paused = true)]
async fn stopping_cancels_passes_and_removes_gauges_and_a_second_run_resumes() {
    let bench = Bench::new(1, &["done", "cut short", "waiting"]);
    let gauges = || {
        let families = bench.registry.gather();
        let kinds = families.iter().map(|family| family.get_field_type());
        kinds
            .filter(|kind| *kind == prometheus::proto::MetricType::GAUGE)
            .count()
    };
    let script = async {
        wait(1500).await;
        bench.queue.add("cut short");
        assert_eq!(gauges(), 8);
    };
    bench.run(settles_in_a_second, script).await;
    assert_eq!(gauges(), 0);

    wait(8500).await;
    bench.run(settles, wait(1000)).await;
    assert_eq!(bench.passes_of("done"), [0, 10_000]);
    assert_eq!(bench.passes_of("cut short"), [1000, 10_000]);
    assert_eq!(bench.passes_of("waiting"), [10_000]);
    let steady = bench.metric("operator_controller_reconcile_steady_state_total");
    assert_eq!(steady, Some(4.0));
}

#[tokio::test]
async fn a_key_that_spins_starves_neither_other_keys_nor_its_task() {
    let bench = Bench::new(1, &["spins"]);
    let script = async {
        bench.queue.add("other");
        while bench.passes_of("other").len() < 3 {
            tokio::task::yield_now().await;
        }
    };
    let spin = async |_| Ok(Next::RequeueAfter(Duration::ZERO));
    bench.run(spin, script).await;
    assert!(bench.passes_of("spins").len() >= 2);
}

#[test]
fn a_running_queue_can_be_spawned() {
    fn spawnable(_: impl Future + Send + 'static) {}
    let queue = Bench::new(1, &[]).queue;
    spawnable(async move { queue.run(settles).await });
}
