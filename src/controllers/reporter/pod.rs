//! Reads a broker's pod: how it is, and if it is down, why.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodStatus};
use kube::api::ObjectMeta;
use serde::Deserialize;

use crate::api::labels;
use crate::cluster::{Cache, Kind, Object, items};
use crate::engine::Adapter;
use crate::plan::PodReport;
use crate::render;

/// How long after its grace period a kubelet that works has surely removed a pod.
const TIME_TO_REMOVE: SignedDuration = SignedDuration::from_secs(15);
/// A registry may be away for a moment, or a Secret may be applied just after the manifest.
const TIME_TO_START: SignedDuration = SignedDuration::from_mins(2);
/// One crash may be an accident.
const RESTARTS_IN_VAIN: i32 = 2;
/// How the keys begin of the taints that autoscalers and clouds put on a node before they drain it.
const TAINTS_OF_REMOVAL: [&str; 5] = [
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupt",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
];

#[derive(Deserialize)]
struct Pod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Placement,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placement {
    node_name: Option<String>,
}

/// `None` for a pod that is no broker's, though someone gave it our label.
pub fn read(cache: &Cache, object: &Object, engine: Option<&dyn Adapter>) -> Option<PodReport> {
    let pod: Pod = object.decode().ok()?;
    let template = pod.metadata.labels.as_ref()?.get(labels::TEMPLATE)?;
    let conditions = || pod.status.conditions.iter().flatten();
    let ready = conditions().any(|it| it.type_ == "Ready" && it.status == "True");
    let unscheduled = conditions().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let disruption = conditions().find(|it| it.type_ == "DisruptionTarget" && it.status == "True");

    let mut containers = pod.status.container_statuses.iter().flatten();
    let container = containers.find(|container| container.name == render::CONTAINER);
    let state = container.and_then(|container| container.state.as_ref());
    let running = state.is_some_and(|state| state.running.is_some());
    let last_end = container.and_then(last_end);
    let end = last_end.filter(|_| !running);

    let crash = |end| Crash::of(end, engine?);
    // It holds through the moments for which such a container runs, or status would flap.
    let is_looping = !ready && container.is_some_and(|it| it.restart_count >= RESTARTS_IN_VAIN);
    let lasting = last_end.and_then(crash).filter(|_| is_looping);
    let describe = |end| match crash(end) {
        Some(crash) => crash.cause().to_owned(),
        None => format!("exit code {}", end.exit_code),
    };
    Some(PodReport {
        uid: object.uid.to_string(),
        template: Some(template.as_str().into()),
        address: (pod.status.pod_ip.as_ref()).and_then(|address| address.parse().ok()),
        running,
        ready,
        terminating: object.terminating,
        exit: (engine.zip(end))
            .and_then(|(engine, end)| engine.exit(last_words(end), end.exit_code)),
        trouble: (end.map(describe))
            .or_else(|| state?.waiting.as_ref()?.reason.clone())
            .or_else(|| unscheduled?.message.clone()),
        fault: match object.terminating {
            true => why_it_stays(object, &pod),
            false => lasting
                .map(|crash| format!("{}; {}", crash.cause(), crash.remedy(object)))
                .or_else(|| why_it_never_starts(&pod.status, Timestamp::now())),
        },
        is_node_leaving: pod
            .spec
            .node_name
            .as_ref()
            .is_some_and(|node| is_leaving(cache, node)),
        restart_asked: is_restart_asked(cache, object, &pod.metadata).unwrap_or(false),
        disruption: disruption.and_then(|it| it.message.clone().or(it.reason.clone())),
        ..PodReport::default()
    })
}

fn is_leaving(cache: &Cache, node: &str) -> bool {
    cache.get(Kind::Node, "", node).is_some_and(|node| {
        let spec = node.value()["spec"].take();
        let mut taints = items(&spec["taints"]).filter_map(|taint| taint["key"].as_str());
        spec["unschedulable"] == true
            || taints.any(|key| TAINTS_OF_REMOVAL.iter().any(|start| key.starts_with(start)))
    })
}

fn last_end(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    let states = [&container.state, &container.last_state];
    (states.into_iter()).find_map(|state| state.as_ref()?.terminated.as_ref())
}

fn last_words(end: &ContainerStateTerminated) -> &str {
    end.message.as_deref().unwrap_or_default()
}

#[derive(Clone, Copy)]
enum Crash {
    OutOfMemory,
    DiskFull,
    Damaged,
}

impl Crash {
    fn of(end: &ContainerStateTerminated, engine: &dyn Adapter) -> Option<Self> {
        let words = last_words(end);
        if end.reason.as_deref() == Some("OOMKilled") {
            Some(Self::OutOfMemory)
        } else if words.to_lowercase().contains("no space left on device") {
            Some(Self::DiskFull)
        } else {
            let has_data = engine.exit(words, end.exit_code).is_none();
            (has_data && engine.has_damaged_data(words)).then_some(Self::Damaged)
        }
    }

    fn cause(self) -> &'static str {
        match self {
            Self::OutOfMemory => "it was killed for using too much memory",
            Self::DiskFull => "its volume is full",
            Self::Damaged => "its data is damaged",
        }
    }

    fn remedy(self, pod: &Object) -> String {
        match self {
            Self::OutOfMemory => "raise the memory in spec.resources".to_owned(),
            Self::DiskFull => "raise spec.storage.size".to_owned(),
            Self::Damaged => format!(
                "run `stretchplane broker replace {}/{}`, and it copies the data from the others",
                pod.cluster.namespace, pod.name
            ),
        }
    }
}

/// The words do not follow the kubelet's, which change with each of its attempts.
fn why_it_never_starts(status: &PodStatus, now: Timestamp) -> Option<String> {
    status
        .start_time
        .as_ref()
        .filter(|it| now.duration_since(it.0) >= TIME_TO_START)?;
    let containers = [&status.init_container_statuses, &status.container_statuses];
    containers.into_iter().flatten().flatten().find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        match waiting.reason.as_deref()? {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => Some(format!(
                "its node cannot pull the image {}; check that name, and podTemplate.imagePullSecrets",
                container.image
            )),
            "CreateContainerConfigError" => Some(format!("its container cannot be made: {}", waiting.message.as_ref()?)),
            _ => None,
        }
    })
}

/// Only the kubelet removes a pod that is being deleted, so one on a lost node stays for ever.
fn why_it_stays(object: &Object, pod: &Pod) -> Option<String> {
    let overdue_by = Timestamp::now().duration_since(pod.metadata.deletion_timestamp.as_ref()?.0);
    if overdue_by < TIME_TO_REMOVE {
        return None;
    }
    if let Some(finalizer) = pod.metadata.finalizers.iter().flatten().next() {
        return Some(format!(
            "its pod stays Terminating, held by the finalizer {finalizer}"
        ));
    }
    let (namespace, name) = (&object.cluster.namespace, &object.name);
    Some(format!(
        "its pod stays Terminating, as the node {} does not confirm its end. Bring that node back. \
         Or once it is surely off, run `kubectl -n {namespace} delete pod {name} --force`; and if \
         the volume was on that node, first `kubectl -n {namespace} delete pvc {} --wait=false`",
        pod.spec.node_name.as_ref()?,
        render::claim_name(name),
    ))
}

fn is_restart_asked(cache: &Cache, pod: &Object, metadata: &ObjectMeta) -> Option<bool> {
    let set = (pod.cluster).pool_name(metadata.labels.as_ref()?.get(labels::POOL)?);
    let set = (cache.get(Kind::StatefulSet, &pod.cluster.namespace, &set)?).value();
    let had = (metadata.annotations.as_ref()).and_then(|it| it.get(labels::RESTARTED_AT));
    Some(had.map(String::as_str) != Some(render::restart_asked_at(&set)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_image_that_cannot_be_pulled_is_a_fault_after_two_minutes() {
        let fault = |containers: &str, reason: &str, seconds| {
            let container =
                json!({"name": "it", "image": "etcd:v9", "state": {"waiting": {"reason": reason}}});
            let status = serde_json::from_value(
                json!({"startTime": Timestamp::UNIX_EPOCH, containers: [container]}),
            );
            why_it_never_starts(&status.unwrap(), Timestamp::from_second(seconds).unwrap())
        };
        let named = fault("containerStatuses", "ImagePullBackOff", 120);
        assert!(
            named
                .as_ref()
                .is_some_and(|it| it.contains("cannot pull the image etcd:v9"))
        );
        assert_eq!(fault("initContainerStatuses", "ErrImagePull", 120), named);
        assert_eq!(fault("containerStatuses", "ImagePullBackOff", 119), None);
        assert_eq!(fault("containerStatuses", "ContainerCreating", 900), None);
    }
}
