//! Pauses that end together, since waking a thread costs more than asking a broker or an agent does.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::{Instant, sleep};

const BEAT_IN_MS: u32 = 200;

/// It ends on the last beat before `longest` is over, if that is a whole number of beats.
pub async fn pause(longest: Duration) {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past_the_beat = FIRST.elapsed().subsec_millis() % BEAT_IN_MS;
    sleep(longest.saturating_sub(Duration::from_millis(past_the_beat.into()))).await;
}
