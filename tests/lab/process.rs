//! Child processes that never outlive this one, even when it is killed.
//!
//! They all join one process group. A watchdog outside that group holds the far end of a pipe
//! from us, and kills the group when the pipe closes.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;

use super::{PATIENCE, Result, eventually};

/// A program running in the background, with its output in a file. Dropping it kills it.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
    /// Where this run begins in a log that earlier runs share.
    log_start: usize,
}

impl Process {
    /// Starts `command`, appending its output to `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        let log_start = file.metadata()?.len().try_into()?;
        let child = command
            .process_group(with_watchdog(|watchdog| watchdog.group)?)
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .spawn()
            .with_context(|| format!("cannot start {}", describe(command)))?;
        Ok(Self {
            child: Mutex::new(child),
            log,
            log_start,
        })
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// The most that it has had resident, in MiB and without its children.
    pub fn peak_memory(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kibibytes = line.context("it has ended")?.trim().trim_end_matches(" kB");
        Ok(kibibytes.parse::<u64>()?.div_ceil(1024))
    }

    /// Waits for its end. Returns that with its peak memory, which leaves its children out.
    pub async fn exited_with_peak(&self) -> (ExitStatus, u64) {
        let mut peak = 0;
        loop {
            peak = self.peak_memory().unwrap_or(peak);
            match self.status() {
                Some(status) => return (status, peak),
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Sends SIGKILL, and returns once it is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGSTOP. Its sockets stay open and fall silent.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends `signal`, unless the process has ended and its id may be another's.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        if let Ok(None) = child.try_wait() {
            let _ = kill_process(Pid::from_child(&child), signal);
        }
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// Fails, with the end of its log, if it has ended.
    pub fn ensure_running(&self) -> Result {
        match self.status() {
            None => Ok(()),
            Some(status) => anyhow::bail!("it ended with {status}:\n{}", self.last_lines()),
        }
    }

    /// Waits for it to end.
    pub async fn exited(&self) -> Result<ExitStatus> {
        let what = format!("the process behind {} to end", self.log.display());
        eventually(&what, PATIENCE, async || {
            self.status().context("it still runs")
        })
        .await
    }

    /// Waits until `check` succeeds, but gives up at once if the process ends.
    pub async fn until<T>(&self, what: &str, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        eventually(what, PATIENCE, async || match self.ensure_running() {
            Ok(()) => check().await.map(Ok),
            Err(ended) => Ok(Err(ended.context(format!("while waiting for {what}")))),
        })
        .await?
    }

    /// All that this run has printed so far.
    pub fn log(&self) -> String {
        let bytes = std::fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(bytes.get(self.log_start..).unwrap_or_default()).into_owned()
    }

    /// Waits for a line that contains `text`, and returns that line.
    pub async fn logged(&self, text: &str) -> Result<String> {
        let what = format!("{text:?} in {}", self.log.display());
        eventually(&what, PATIENCE, async || {
            let log = self.log();
            let line = log.lines().find(|line| line.contains(text));
            line.map(String::from)
                .with_context(|| format!("it ends with:\n{}", self.last_lines()))
        })
        .await
    }

    fn last_lines(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Output {
    /// Its exit status, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Runs a [`Command`] to its end, within a deadline.
pub trait Run {
    /// Feeds it `input`, and returns whatever came of it.
    fn attempt_with(&mut self, input: &str) -> impl Future<Output = Result<Output>>;

    /// Returns whatever came of it.
    fn attempt(&mut self) -> impl Future<Output = Result<Output>> {
        self.attempt_with("")
    }

    /// Feeds it `input`, and returns its standard output, or an error unless it succeeds.
    fn run_with(&mut self, input: &str) -> impl Future<Output = Result<String>>;

    /// Returns its standard output, or an error unless it succeeds.
    fn run(&mut self) -> impl Future<Output = Result<String>> {
        self.run_with("")
    }
}

const COMMAND_DEADLINE: Duration = Duration::from_secs(300);

impl Run for Command {
    async fn attempt_with(&mut self, input: &str) -> Result<Output> {
        let description = describe(self);
        // tokio wants to own the command, and the caller gets it back.
        let mut command = tokio::process::Command::from(std::mem::replace(self, Self::new("")));
        let child = command
            .process_group(with_watchdog(|watchdog| watchdog.group)?)
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        *self = command.into_std();
        let mut child = child.with_context(|| format!("cannot start {description}"))?;
        let mut stdin = child.stdin.take().context("its input is a pipe")?;
        // A program may end without reading its input, and its status says more than our error.
        let feed = async move { stdin.write_all(input.as_bytes()).await.ok() };
        let finish = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = tokio::time::timeout(COMMAND_DEADLINE, finish)
            .await
            .with_context(|| format!("{description} hung"))??;
        Ok(Output {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    async fn run_with(&mut self, input: &str) -> Result<String> {
        let output = self.attempt_with(input).await?;
        ensure!(
            output.code == Some(0),
            "{} failed: {}{}",
            describe(self),
            output.stdout,
            output.stderr.trim_end()
        );
        Ok(output.stdout)
    }
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    format!("`{}`", words.join(" "))
}

struct Watchdog {
    group: i32,
    /// Founds the group, and keeps its id from being reused.
    founder: Child,
    /// Each waits for its pipe from us to close.
    cleaners: Vec<Child>,
    scratch: PathBuf,
}

static WATCHDOG: Mutex<Option<Watchdog>> = Mutex::new(None);

impl Watchdog {
    fn start() -> Result<Self> {
        let scratch = tempfile::TempDir::with_prefix("stretchplane-lab-")?.keep();
        let founder = Command::new("sleep")
            .arg("2147483647")
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let group = i32::try_from(founder.id())?;
        let script = r#"kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;
        let mut kill = Command::new("sh");
        kill.args(["-c", script, "watchdog", &group.to_string()])
            .arg(&scratch);
        Ok(Self {
            group,
            founder,
            cleaners: vec![cleaner(&kill)?],
            scratch,
        })
    }
}

/// In a process group of its own, it is spared the Ctrl-C that ends us.
fn cleaner(command: &Command) -> Result<Child> {
    Ok(Command::new("sh")
        .args(["-c", r#"read -r _; exec "$@""#, "watchdog"])
        .arg(command.get_program())
        .args(command.get_args())
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?)
}

fn with_watchdog<T>(read: impl FnOnce(&mut Watchdog) -> T) -> Result<T> {
    let mut slot = WATCHDOG.lock();
    let watchdog = match slot.take() {
        Some(watchdog) => watchdog,
        None => Watchdog::start().context("cannot start the watchdog")?,
    };
    Ok(read(slot.insert(watchdog)))
}

/// A folder for what tests share. It is removed when this process ends, however it ends.
pub(super) fn scratch() -> Result<PathBuf> {
    with_watchdog(|watchdog| watchdog.scratch.clone())
}

/// Runs a program, with the arguments of `command`, when this process ends, however it ends.
pub(super) fn at_exit(command: &Command) -> Result {
    let cleaner = cleaner(command)?;
    with_watchdog(|watchdog| watchdog.cleaners.push(cleaner))
}

/// Does now, and waits for, what the watchdog would do after this process has ended.
pub(super) fn end_all() {
    if let Some(Watchdog {
        cleaners, founder, ..
    }) = WATCHDOG.lock().take()
    {
        for mut child in cleaners.into_iter().chain([founder]) {
            // It closes the pipe first.
            let _ = child.wait();
        }
    }
}
