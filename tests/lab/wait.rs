//! Waits for conditions rather than for seconds.

use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

use super::Result;

/// A deadline for what takes moments. It is long because a busy machine is not a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Repeats `check` until it succeeds. Past the deadline, fails with its last error.
pub async fn eventually<T>(
    what: &str,
    deadline: Duration,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let end = Instant::now() + deadline;
    let mut pause = FIRST_PAUSE;
    let mut last = anyhow!("the check never returned");
    while Instant::now() < end {
        match timeout_at(end, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
    Err(last.context(format!("waited {deadline:?} for {what}")))
}

/// Repeats what asks a backup for a time, if the agent was not watching at that time.
///
/// An agent that was starved for a second rightly refuses the times within it. Any other error is final.
pub async fn while_watched<T>(mut ask: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let answer = eventually(
        "a time that the agent vouches for",
        PATIENCE,
        async || match ask().await {
            Err(error) if format!("{error:#}").contains("no agent was watching") => Err(error),
            answer => Ok(answer),
        },
    );
    answer.await?
}

/// Repeats `check` for the whole of `period`, and fails as soon as it does.
pub async fn consistently(
    what: &str,
    period: Duration,
    mut check: impl AsyncFnMut() -> Result,
) -> Result {
    let start = Instant::now();
    loop {
        check()
            .await
            .with_context(|| format!("{what} held for only {:.1?}", start.elapsed()))?;
        if start.elapsed() >= period {
            return Ok(());
        }
        sleep(LONGEST_PAUSE).await;
    }
}
