//! One StretchCluster, with its conditions boiled down to one word.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{ConditionType, Reason, Status};
use crate::cli::listing::text;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stretch {
    pub namespace: String,
    pub name: String,
    pub engine: String,
    pub state: State,
    /// `status` is as an operator last wrote it, and may no longer be true.
    pub stale: bool,
    pub status: Status,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    Unavailable,
    Stalled,
    Degraded,
    /// Its backups are failing.
    Unprotected,
    Drifted,
    Unknown,
    Changing,
    Paused,
    Ready,
}

impl Stretch {
    pub fn new(copy: &Value, is_current: bool) -> Self {
        let mut stretch = Self {
            namespace: text(copy, "/metadata/namespace").to_owned(),
            name: text(copy, "/metadata/name").to_owned(),
            engine: text(copy, "/spec/engine").to_owned(),
            state: State::Unknown,
            stale: !is_current,
            status: Status::deserialize(&copy["status"]).unwrap_or_default(),
        };
        if is_current {
            let generation = copy["metadata"]["generation"].as_i64();
            stretch.state = stretch.judge(stretch.status.observed_generation == generation);
        }
        stretch
    }

    /// The condition, if it has this status.
    pub fn condition(&self, kind: ConditionType, status: &str) -> Option<&Condition> {
        let kind = kind.to_string();
        let mut conditions = self.status.conditions.iter();
        conditions.find(|condition| condition.type_ == kind && condition.status == status)
    }

    /// What it asks of a person, though no state of it shows that.
    pub fn request(&self) -> Option<&str> {
        let reasons = [Reason::KeysExposed, Reason::NotManaged].map(|it| it.to_string());
        let mut conditions = self
            .status
            .conditions
            .iter()
            .filter(|it| it.status != "True");
        let request = conditions.find(|it| reasons.contains(&it.reason))?;
        (self.state != State::Stalled).then_some(&request.message)
    }

    fn judge(&self, is_of_this_spec: bool) -> State {
        use ConditionType::{
            Available, BackedUp, Degraded, Progressing, Ready, SpecSynced, Stalled,
        };
        let is = |kind, status| self.condition(kind, status).is_some();
        let fails_for = |kind, reason: Reason| {
            let condition = self.condition(kind, "False");
            condition.is_some_and(|condition| condition.reason == reason.to_string())
        };
        match () {
            () if fails_for(Available, Reason::EngineQuorumLost) => State::Unavailable,
            () if is(Stalled, "True") => State::Stalled,
            () if is(Degraded, "True") => State::Degraded,
            () if [Reason::BackupFailing, Reason::TrialFailed]
                .into_iter()
                .any(|it| fails_for(BackedUp, it)) =>
            {
                State::Unprotected
            }
            () if fails_for(SpecSynced, Reason::DriftDetected) => State::Drifted,
            () if is(Ready, "Unknown") => State::Unknown,
            () if fails_for(Progressing, Reason::Paused) => State::Paused,
            () if is(Ready, "True") && is_of_this_spec => State::Ready,
            () => State::Changing,
        }
    }
}

impl State {
    pub fn needs_attention(self) -> bool {
        self < Self::Unknown
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// A copy at generation 2, with conditions such as `Ready=False/RollingUpdate`.
    pub fn copy(name: &str, observed: i64, conditions: &str) -> Value {
        let condition = |text: &str| {
            let words: Vec<_> = text.split(['=', '/']).collect();
            json!({
                "type": words[0], "status": words[1], "reason": words.get(2).unwrap_or(&"Converged"),
                "message": text, "lastTransitionTime": "2020-01-01T00:00:00Z",
            })
        };
        let conditions = Value::from_iter(conditions.split_whitespace().map(condition));
        json!({
            "metadata": {"namespace": "data", "name": name, "generation": 2},
            "status": {"observedGeneration": observed, "conditions": conditions},
        })
    }

    #[test]
    fn the_worst_condition_names_the_state() {
        for (observed, conditions, state) in [
            (2, "Ready=True FaultTolerant=False", State::Ready),
            (1, "Ready=True", State::Changing),
            (-1, "", State::Changing),
            (
                2,
                "Ready=False Available=False/Bootstrapping",
                State::Changing,
            ),
            (2, "Ready=False Progressing=False/Paused", State::Paused),
            (2, "Ready=Unknown/NoQuorum", State::Unknown),
            (
                2,
                "Ready=True SpecSynced=False/DriftDetected",
                State::Drifted,
            ),
            (2, "Ready=True BackedUp=False/BackupPending", State::Ready),
            (
                2,
                "Ready=True BackedUp=False/TrialFailed",
                State::Unprotected,
            ),
            (2, "Progressing=True Degraded=True", State::Degraded),
            (2, "Degraded=True Stalled=True", State::Stalled),
            (
                2,
                "Stalled=True Available=False/EngineQuorumLost",
                State::Unavailable,
            ),
        ] {
            let copy = copy("orders", observed, conditions);
            assert_eq!(Stretch::new(&copy, true).state, state, "{conditions}");
            assert_eq!(Stretch::new(&copy, false).state, State::Unknown);
        }
    }
}
