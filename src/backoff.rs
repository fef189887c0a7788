//! How long to wait before the next attempt.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// It doubles from `first` with each of the `failures` before, up to `longest`.
pub fn backoff(first: Duration, longest: Duration, failures: u32) -> Duration {
    let pauses = ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .without_max_times();
    let pause = pauses.build().nth(failures.min(u32::BITS) as usize);
    // Its arithmetic is in floats.
    pause.map_or(longest, |pause| {
        longest.min(Duration::from_millis(
            (pause.as_secs_f64() * 1e3).round() as u64
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_a_limit() {
        let seconds =
            |failures| backoff(Duration::from_secs(1), Duration::from_secs(10), failures).as_secs();
        assert_eq!([0, 1, 3, 4, u32::MAX].map(seconds), [1, 2, 8, 10, 10]);
    }
}
