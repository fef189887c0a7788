//! Spaces out the writes of a status that only tells how far a change has got.
//!
//! A broker's restart changes that a dozen times in a few seconds. Each write costs every member's
//! API server and wakes every watcher, just when the new pod needs them.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::{ConditionType, Status};
use crate::names::ClusterKey;

const INTERVAL: Duration = Duration::from_secs(1);

/// When each status was last written.
#[derive(Default)]
pub struct Pace(Mutex<HashMap<ClusterKey, Instant>>);

impl Pace {
    /// How long `next` must wait before it replaces `last`. With `None` it counts as written.
    pub fn delay(&self, key: &ClusterKey, last: &Status, next: &Status) -> Option<Duration> {
        if last == next {
            return None;
        }
        let (mut written, now) = (self.0.lock(), Instant::now());
        let due = written.get(key).map(|at| *at + INTERVAL);
        let due = due.filter(|due| *due > now && is_mere_progress(last, next));
        if due.is_none() {
            written.insert(key.clone(), now);
        }
        due.map(|due| due - now)
    }

    pub fn forget(&self, key: &ClusterKey) {
        self.0.lock().remove(key);
    }
}

/// A change is under way, and nothing has moved that a person or a pipeline would act on.
fn is_mere_progress(last: &Status, next: &Status) -> bool {
    let progressing = ConditionType::Progressing.to_string();
    last.observed_generation == next.observed_generation
        && verdicts(last).eq(verdicts(next))
        && verdicts(next).any(|[type_, holds, _]| type_ == progressing && holds == "True")
}

fn verdicts(status: &Status) -> impl Iterator<Item = [&str; 3]> {
    (status.conditions.iter()).map(|it| [&*it.type_, &*it.status, &*it.reason])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn status(generation: i64, progressing: &str, reason: &str, ready: u32) -> Status {
        let condition = json!({
            "type": "Progressing", "status": progressing, "reason": reason,
            "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
        });
        let status = json!({
            "observedGeneration": generation, "readyReplicas": ready, "conditions": [condition],
        });
        serde_json::from_value(status).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_details_of_a_change_wait_and_for_one_interval_at_most() {
        let key = ClusterKey::new("data", "orders");
        let rolling = |ready| status(1, "True", "RollingUpdate", ready);
        let resting = |ready| status(1, "False", "Converged", ready);
        for (case, last, next, waits) in [
            ("a count in a roll", rolling(3), rolling(2), true),
            ("a count at rest", resting(3), resting(2), false),
            ("the end of a roll", rolling(2), resting(3), false),
            (
                "another reason",
                rolling(3),
                status(1, "True", "ScalingUp", 3),
                false,
            ),
            (
                "another spec",
                rolling(3),
                status(2, "True", "RollingUpdate", 3),
                false,
            ),
        ] {
            let pace = Pace::default();
            assert_eq!(pace.delay(&key, &Status::default(), &last), None);
            for left in [INTERVAL, INTERVAL / 2] {
                assert_eq!(
                    pace.delay(&key, &last, &next),
                    waits.then_some(left),
                    "{case}"
                );
                tokio::time::advance(INTERVAL / 2).await;
            }
            assert_eq!(pace.delay(&key, &last, &next), None, "{case}");
        }
    }
}
