//! Remembers when an engine was at which revision, since the engine itself keeps no times.

use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Retention;

/// It is kept in memory alone. A new replica knows less of the past, and so only compacts less.
#[derive(Default)]
pub struct Past {
    cluster_id: String,
    /// Each revision with the time at which it was first seen, the oldest first.
    marks: Vec<(Instant, i64)>,
}

impl Past {
    pub fn note(&mut self, cluster_id: &str, revision: i64) {
        if self.cluster_id != cluster_id {
            (self.cluster_id, self.marks) = (cluster_id.to_owned(), Vec::new());
        }
        if self.marks.last().is_some_and(|(_, last)| *last >= revision) {
            return;
        }
        // The gaps may grow to an eighth of their age, so that a year takes some 200 marks.
        let now = Instant::now();
        let is_needless = |at: &usize| {
            let (before, after) = (self.marks[at - 1].0, self.marks[at + 1].0);
            after - before < (now - after) / 8
        };
        if let Some(at) = (1..self.marks.len().saturating_sub(1)).find(is_needless) {
            self.marks.remove(at);
        }
        self.marks.push((now, revision));
    }

    /// The highest revision up to which that retention lets the history go.
    pub fn expired(&self, retention: Retention) -> Option<i64> {
        let as_of = |age: Duration| self.marks.iter().rfind(|(at, _)| at.elapsed() >= age);
        let revision = match retention {
            Retention::Time(age) => as_of(age)?.1,
            Retention::Revisions(count) => self.marks.last()?.1.saturating_sub(count),
        };
        (revision > 1).then_some(revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn never_lets_go_of_what_is_retained_and_keeps_few_marks() {
        let mut past = Past::default();
        for second in 1..=20_000 {
            tokio::time::advance(Duration::from_secs(1)).await;
            past.note("a", second);
        }
        assert!(past.marks.len() < 200, "{}", past.marks.len());
        for age in [10, 600, 3600, 15_000] {
            let retention = Retention::Time(Duration::from_secs(age));
            let kept = (20_000 - past.expired(retention).unwrap()).unsigned_abs();
            assert!((age..=age + age / 7).contains(&kept), "{kept} for {age}");
        }
        assert_eq!(past.expired(Retention::Time(Duration::from_hours(6))), None);
        assert_eq!(past.expired(Retention::Revisions(500)), Some(19_500));
        assert_eq!(past.expired(Retention::Revisions(50_000)), None);

        past.note("restored", 30_000);
        assert_eq!(past.expired(Retention::Time(Duration::from_secs(1))), None);
    }
}
