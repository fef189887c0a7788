//! Short work by agents, beside the steps. A record has room for one job, and keeps the last one's results.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{JobOrder, JobResult, Task};
use crate::names::Revision;

/// A pod that has not looked at its volume by then is on a node that is down.
const TIME_TO_INSPECT: SignedDuration = SignedDuration::from_secs(45);
const TIME_TO_PRUNE: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Job {
    /// The revision at which it was decided on.
    pub id: Revision,
    /// Both by the broker beside which an agent does it.
    pub tasks: BTreeMap<String, Task>,
    pub states: BTreeMap<String, JobState>,
    /// By the leader's clock. Restoring keys has none, since it takes as long as they are many.
    #[schemars(with = "Option<String>")]
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum JobState {
    /// Why its pod does not run, or has had to begin again.
    Waiting(String),
    Failed(String),
    Done(JobResult),
}

impl Job {
    pub fn new(id: Revision, time: Timestamp, tasks: BTreeMap<String, Task>) -> Self {
        let length = match tasks.values().next() {
            Some(Task::Prefix { .. }) => None,
            Some(task) if !task.only_looks() => Some(TIME_TO_PRUNE),
            _ => Some(TIME_TO_INSPECT),
        };
        Self {
            id,
            tasks,
            states: BTreeMap::new(),
            deadline: length.and_then(|length| time.checked_add(length).ok()),
        }
    }

    /// The orders that have yet to be carried out, each with its broker.
    pub fn pending(&self) -> impl Iterator<Item = (&String, JobOrder)> {
        let has_ended = |broker| {
            matches!(
                self.states.get(broker),
                Some(JobState::Failed(_) | JobState::Done(_))
            )
        };
        let tasks = self
            .tasks
            .iter()
            .filter(move |(broker, _)| !has_ended(*broker));
        tasks.map(|(broker, task)| {
            let (id, task) = (self.id, task.clone());
            (broker, JobOrder { id, task })
        })
    }

    pub fn is_pending(&self) -> bool {
        self.pending().next().is_some()
    }

    /// One that only looks gives way to any other.
    pub fn is_changing_something(&self) -> bool {
        self.pending().any(|(_, order)| !order.task.only_looks())
    }

    pub fn call_off(&mut self, why: &str) {
        for broker in Vec::from_iter(self.pending().map(|(broker, _)| broker.clone())) {
            self.states.insert(broker, JobState::Failed(why.to_owned()));
        }
    }
}

/// What the planner must learn from an agent before it goes on. Every member with brokers is asked,
/// and the first answer counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inquiry {
    pub task: Task,
    /// One in each of those members.
    pub brokers: BTreeSet<String>,
}

impl Inquiry {
    pub fn orders(&self) -> impl Iterator<Item = (&String, JobOrder)> {
        self.brokers.iter().map(|broker| {
            let (id, task) = (Revision::default(), self.task.clone());
            (broker, JobOrder { id, task })
        })
    }
}
