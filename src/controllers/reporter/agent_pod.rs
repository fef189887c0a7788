//! Reads an agent's pod: where it listens, why it does not run, or how it ended.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;

use crate::agent::{self, Line};
use crate::api::{Digest, labels};
use crate::cluster::{Cache, Kind};
use crate::names::ClusterKey;
use crate::plan::{Record, Seeding};
use crate::text::shortened;

pub struct AgentPod {
    job: &'static str,
    /// The digest of its order.
    pub order: Digest,
    name: String,
    status: PodStatus,
}

impl AgentPod {
    pub fn find(cache: &Cache, key: &ClusterKey, job: &'static str) -> Option<Self> {
        let pods = cache.of(key, Kind::Pod);
        let mut ours = pods.iter().filter(|pod| pod.is_ours() && !pod.terminating);
        ours.find_map(|object| {
            let mut value = object.value();
            // What the cache keeps of a spec is not a valid one.
            value["spec"].take();
            let pod: Pod = serde_json::from_value(value).ok()?;
            pod.labels().get(labels::AGENT).filter(|it| *it == job)?;
            Some(Self {
                job,
                order: pod.labels().get(labels::ORDER)?.as_str().into(),
                name: pod.name_any(),
                status: pod.status.unwrap_or_default(),
            })
        })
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
        Some(Line {
            address: SocketAddr::new(self.status.pod_ip.as_ref()?.parse().ok()?, agent::PORT),
            token: record.engine()?.secrets.agent_token(),
        })
    }

    /// Why it does not run, unless it is only starting.
    pub fn trouble(&self) -> Option<String> {
        let mut conditions = self.status.conditions.iter().flatten();
        let unscheduled = conditions.find(|it| it.reason.as_deref() == Some("Unschedulable"));
        let containers = self
            .status
            .init_container_statuses
            .iter()
            .flatten()
            .chain(self.container());
        let waits = containers
            .filter_map(|it| Some((it, it.state.as_ref()?.waiting.as_ref()?.reason.as_deref()?)));
        let mut waits =
            waits.filter(|(_, reason)| !["ContainerCreating", "PodInitializing"].contains(reason));
        let why = match waits.next() {
            Some((container, reason)) => last_failure(container).unwrap_or(reason.to_owned()),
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
        let end = self.state().and_then(|state| state.terminated.as_ref());
        if let Some(end) = end.filter(|end| end.exit_code == 0) {
            let result = serde_json::from_str(end.message.as_deref().unwrap_or_default());
            let unreadable = |_| Seeding::Failed(format!("the pod {} left no result", self.name));
            return Some(result.map_or_else(unreadable, Seeding::Done));
        }
        // It holds while the container tries again, or status would flap.
        let failure = self.container().and_then(last_failure);
        failure
            .map(Seeding::Failed)
            .or_else(|| self.trouble().map(Seeding::Waiting))
    }
}

fn last_failure(container: &ContainerStatus) -> Option<String> {
    let states = [&container.state, &container.last_state];
    let end = states
        .into_iter()
        .find_map(|state| state.as_ref()?.terminated.as_ref())?;
    Some(
        match (end.reason.as_deref(), end.message.as_deref().map(str::trim)) {
            (Some("OOMKilled"), _) => {
                "the agent was killed for using too much memory; raise the limit in spec.resources"
                    .to_owned()
            }
            (_, Some(words)) if !words.is_empty() => shortened(words, 600),
            _ => format!("the agent ended with the code {}", end.exit_code),
        },
    )
}
