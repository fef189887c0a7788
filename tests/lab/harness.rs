//! Runs tests, each with its own runtime and folder, and names every one that it skips.
//!
//! With `STRETCHPLANE_TEST_NO_SKIP=1` a skip is a failure, so that CI cannot pass by doing less.

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Completion, Trial};

use super::{Lab, Result, process};

/// Ends a test that hangs. Every wait has its own, shorter deadline and a better message.
const TEST_DEADLINE: Duration = Duration::from_secs(15 * 60);

/// A named `async fn(Lab) -> Result`.
pub struct Test {
    name: String,
    deadline: Duration,
    body: Box<dyn FnOnce(Lab) -> LocalBoxFuture<'static, Result> + Send>,
}

/// Lists functions as tests, each named for its module and itself.
#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        vec![$($crate::lab::Test::new(concat!(module_path!(), "::", stringify!($test)), $test)),*]
    };
}

impl Test {
    /// The first segment of `path`, the test binary's name, is left out of the test's name.
    pub fn new<F>(path: &str, body: impl FnOnce(Lab) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result> + 'static,
    {
        Self {
            name: path.split_once("::").map_or(path, |(_, name)| name).into(),
            deadline: TEST_DEADLINE,
            body: Box::new(|lab| body(lab).boxed_local()),
        }
    }

    /// Whether its name starts with one of these.
    pub fn is_among(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.name.starts_with(name))
    }

    /// For a test that is meant to take long.
    pub fn longer_by(mut self, more: Duration) -> Self {
        self.deadline += more;
        self
    }

    fn into_trial(self) -> Trial {
        Trial::ignorable_test(self.name.clone(), move || {
            let started = Instant::now();
            let outcome = execute(&self.name, false, async |lab| {
                tokio::time::timeout(self.deadline, (self.body)(lab))
                    .await
                    .context("the test hung")?
            });
            if is_set("STRETCHPLANE_TEST_TIMES") {
                eprintln!("[{:.1?} for {}]", started.elapsed(), self.name);
            }
            match outcome.map_err(anyhow::Error::downcast::<Skip>) {
                Ok(()) => Ok(Completion::Completed),
                Err(Ok(skip)) if is_set("STRETCHPLANE_TEST_NO_SKIP") => {
                    Err(format!("STRETCHPLANE_TEST_NO_SKIP forbids this skip: {skip}").into())
                }
                Err(Ok(skip)) => Ok(Completion::ignored_with(format!("skipped: {skip}"))),
                Err(Err(error)) => Err(error.into()),
            }
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Skip(String);

/// The error with which a test says that this machine cannot run it, and why.
pub fn skip(reason: impl Into<String>) -> anyhow::Error {
    Skip(reason.into()).into()
}

/// The `main` of a test binary. It runs one batch after the other, each with so many tests at once.
pub fn run_tests(batches: impl IntoIterator<Item = (Vec<Test>, usize)>) -> ExitCode {
    let asked = Arguments::from_args();
    let mut has_failed = false;
    for (tests, at_once) in batches {
        let mut arguments = asked.clone();
        arguments.test_threads = asked.test_threads.filter(|_| at_once > 1).or(Some(at_once));
        let trials = tests.into_iter().map(Test::into_trial);
        has_failed |= libtest_mimic::run(&arguments, trials.collect()).has_failed();
    }
    process::end_all();
    ExitCode::from(u8::from(has_failed))
}

/// Tells which of a benchmark's `parts` are to run: those that the command line names, or else all.
pub fn chosen_parts(parts: &[&str]) -> Result<impl Fn(&str) -> bool + use<>> {
    // Cargo passes `--bench`.
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    if let Some(unknown) = chosen.iter().find(|part| !parts.contains(&part.as_str())) {
        bail!("there is no part {unknown:?}; choose from {parts:?}");
    }
    Ok(move |part: &str| chosen.is_empty() || chosen.iter().any(|it| it == part))
}

/// The `main` of a benchmark or a demo: no deadline, and API servers that wait for the disk.
pub fn run_alone(name: &str, body: impl AsyncFnOnce(Lab) -> Result) -> ExitCode {
    let outcome = execute(name, true, body);
    process::end_all();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name} failed: {error}");
            ExitCode::FAILURE
        }
    }
}

fn execute(name: &str, durable: bool, body: impl AsyncFnOnce(Lab) -> Result) -> Result {
    // An error means that an earlier test has installed it.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let lab = Lab::new(name, durable)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime
        .block_on(AssertUnwindSafe(body(lab.clone())).catch_unwind())
        .unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
            Err(anyhow!("panicked: {}", text.unwrap_or("no message")))
        });
    runtime.shutdown_timeout(Duration::from_secs(1));

    let failure = outcome.as_ref().err().filter(|error| !error.is::<Skip>());
    lab.end(failure.is_some());
    match failure {
        Some(error) => Err(anyhow!("{error:#}\nlogs: {}", lab.dir().display())),
        None => outcome,
    }
}

/// Whether an environment variable is set to anything but nothing or `0`.
pub fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty() && value != "0")
}

/// The number in a variable, if that is set.
pub fn setting(variable: &str) -> Result<Option<u64>> {
    let text = std::env::var(variable).ok().filter(|it| !it.is_empty());
    let number = text.map(|it| it.parse()).transpose();
    number.map_err(|_| anyhow::anyhow!("{variable} must be a number"))
}
