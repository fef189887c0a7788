//! How a benchmark holds its figures to their targets.

use std::time::{Duration, Instant};

use anyhow::ensure;

use super::{Result, median};

/// Prints each figure, and remembers those that miss.
#[derive(Default)]
pub struct Targets {
    missed: Vec<String>,
}

impl Targets {
    /// `figure` is a whole line, which names its target.
    pub fn judge(&mut self, figure: String, is_met: bool) {
        println!("{figure}{}", if is_met { "" } else { "  MISSED" });
        self.missed.extend((!is_met).then_some(figure));
    }

    /// By their medians.
    pub fn compare(&mut self, what: &str, ours: Vec<Duration>, theirs: Vec<Duration>, most: f64) {
        println!("{what}: {ours:.2?} against {theirs:.2?}");
        self.ratio(what, median(ours), median(theirs), most);
    }

    /// Ours may take `most` times as long.
    pub fn ratio(&mut self, what: &str, ours: Duration, theirs: Duration, most: f64) {
        let ratio = ours.div_duration_f64(theirs);
        let figure =
            format!("{what}: {ours:.2?} against {theirs:.2?}, {ratio:.2} times; at most {most}");
        self.judge(figure, ratio <= most);
    }

    /// Fails if one was missed.
    pub fn all_met(self) -> Result {
        ensure!(self.missed.is_empty(), "missed: {}", self.missed.join("; "));
        Ok(())
    }
}

/// How long it takes.
pub async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed())
}
