//! Reads an agent's pod: where it listens, why it does not run, or how it ended.

use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;
use serde::de::DeserializeOwned;

use crate::api::{Digest, labels};
use crate::backup::agent::{Exit, Line, Verifier, VerifierState};
use crate::cluster::{Cache, Kind};
use crate::names::ClusterKey;
use crate::plan::{JobState, Record, Seeding};
use crate::render::agent::ENGINE;
use crate::text::shortened;

const WAS_KILLED: &str = "the agent was killed";

pub struct AgentPod {
    pub job: String,
    /// The digest of its order.
    pub order: Digest,
    pub is_terminating: bool,
    name: String,
    status: PodStatus,
}

/// How far a pod has got that does one thing and ends.
enum Outcome<T> {
    Waiting(String),
    Ended(Exit, String),
    Done(T),
}

impl AgentPod {
    pub fn all(cache: &Cache, key: &ClusterKey) -> Vec<Self> {
        let pods = cache.of(key, Kind::Pod);
        let agents = pods
            .iter()
            .filter(|pod| pod.is_ours())
            .filter_map(|object| {
                let mut value = object.value();
                // What the cache keeps of a spec is not a valid one.
                value["spec"].take();
                let pod: Pod = serde_json::from_value(value).ok()?;
                Some(Self {
                    job: pod.labels().get(labels::AGENT)?.clone(),
                    order: pod.labels().get(labels::ORDER)?.as_str().into(),
                    is_terminating: object.terminating,
                    name: pod.name_any(),
                    status: pod.status.unwrap_or_default(),
                })
            });
        agents.collect()
    }

    fn container(&self) -> Option<&ContainerStatus> {
        self.status
            .container_statuses
            .iter()
            .flatten()
            .find(|it| it.name == self.job)
    }

    fn state(&self) -> Option<&ContainerState> {
        self.container()?.state.as_ref()
    }

    pub fn line(&self, record: &Record) -> Option<Line> {
        self.state()?.running.as_ref()?;
        Some(Line::to(
            self.status.pod_ip.as_ref()?.parse().ok()?,
            &record.engine()?.secrets,
        ))
    }

    /// Why it does not run, unless it is only starting.
    pub fn trouble(&self) -> Option<String> {
        let mut conditions = self.status.conditions.iter().flatten();
        let unscheduled = conditions.find(|it| it.reason.as_deref() == Some("Unschedulable"));
        let containers = self
            .status
            .init_container_statuses
            .iter()
            .chain(&self.status.container_statuses)
            .flatten()
            .filter(|it| ["install", ENGINE, &self.job].contains(&&*it.name));
        let waits = containers
            .filter_map(|it| Some((it, it.state.as_ref()?.waiting.as_ref()?.reason.as_deref()?)));
        let mut waits =
            waits.filter(|(_, reason)| !["ContainerCreating", "PodInitializing"].contains(reason));
        let why = match waits.next() {
            Some((container, reason)) => {
                last_failure(container).map_or(reason.to_owned(), |(_, why)| why)
            }
            None => self
                .status
                .message
                .clone()
                .or_else(|| unscheduled?.message.clone())?,
        };
        Some(format!(
            "the pod {} does not run: {}",
            self.name,
            shortened(why, 400)
        ))
    }

    pub fn seeding(&self) -> Option<Seeding> {
        Some(match self.outcome()? {
            Outcome::Waiting(why) => Seeding::Waiting(why),
            Outcome::Ended(Exit::Interrupted, why) => Seeding::Interrupted(why),
            Outcome::Ended(Exit::NoRoom, why) => Seeding::NoRoom(why),
            Outcome::Ended(Exit::Failed, why) => Seeding::Failed(why),
            Outcome::Done(seeded) => Seeding::Done(seeded),
        })
    }

    pub fn job_state(&self) -> Option<JobState> {
        Some(match self.outcome()? {
            Outcome::Waiting(why) | Outcome::Ended(Exit::Interrupted, why) => {
                JobState::Waiting(why)
            }
            Outcome::Ended(Exit::NoRoom | Exit::Failed, why) => JobState::Failed(why),
            Outcome::Done(result) => JobState::Done(result),
        })
    }

    pub fn verifier(&self) -> Verifier {
        let mut conditions = self.status.conditions.iter().flatten();
        let disruption = conditions
            .find(|it| it.type_ == "DisruptionTarget")
            .and_then(|it| it.message.as_ref());
        let state = match (self.outcome(), self.status.message.as_ref().or(disruption)) {
            (Some(Outcome::Done(())), _) => VerifierState::Done,
            (_, Some(why)) => {
                VerifierState::Failed(format!("its pod was evicted: {}", shortened(why, 400)))
            }
            _ if self.is_terminating => VerifierState::Failed("its pod was deleted".to_owned()),
            (Some(Outcome::Waiting(why)), _) => VerifierState::Waiting(why),
            (Some(Outcome::Ended(Exit::Interrupted, why)), _) if why != WAS_KILLED => {
                VerifierState::Interrupted(why)
            }
            (Some(Outcome::Ended(_, why)), _) => VerifierState::Failed(why),
            (None, _) => VerifierState::Running,
        };
        let ticket = self.order.clone();
        Verifier { ticket, state }
    }

    fn outcome<T: DeserializeOwned>(&self) -> Option<Outcome<T>> {
        let end = self.state().and_then(|state| state.terminated.as_ref());
        if let Some(end) = end.filter(|end| end.exit_code == 0) {
            let result = serde_json::from_str(end.message.as_deref().unwrap_or_default());
            let unreadable = |_| {
                Outcome::Ended(
                    Exit::Failed,
                    format!("the pod {} left no result", self.name),
                )
            };
            return Some(result.map_or_else(unreadable, Outcome::Done));
        }
        // It holds while the container tries again, or status would flap.
        let failure = self.container().and_then(last_failure);
        (failure.map(|(exit, why)| Outcome::Ended(exit, why)))
            .or_else(|| self.trouble().map(Outcome::Waiting))
    }
}

fn last_failure(container: &ContainerStatus) -> Option<(Exit, String)> {
    /// Of a process that was killed, as when its node restarts.
    const KILLED: [i32; 3] = [137, 143, 255];
    let states = [&container.state, &container.last_state];
    let end = states
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())?;
    Some(match (end.reason.as_deref(), end.message.as_deref().map(str::trim)) {
        (Some("OOMKilled"), _) => (
            Exit::Failed,
            "the agent was killed for using too much memory; raise the limit in spec.backup.resources, \
             or else in spec.resources"
                .to_owned(),
        ),
        _ if KILLED.contains(&end.exit_code) => (Exit::Interrupted, WAS_KILLED.to_owned()),
        (_, Some(words)) if !words.is_empty() => (Exit::of_code(end.exit_code), shortened(words, 600)),
        _ => (Exit::Failed, format!("the agent ended with the code {}", end.exit_code)),
    })
}
