//! Reads what the cache holds of one StretchCluster into a report.

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};
use serde::Deserialize;

use crate::api::{NodePoolStatus, labels};
use crate::cluster::{Cache, Kind, Object};
use crate::controllers::copy::CopyObject;
use crate::engine::{self, Engine};
use crate::names::{ClusterKey, Revision};
use crate::plan::{self, Holdings, PodReport, Record, Report};
use crate::render;

/// A report without what only the engine or the projection can add, and whether every NodePool
/// has been acted on as it now stands.
pub fn read(cache: &Cache, key: &ClusterKey, record: Option<&Record>) -> (Report, bool) {
    let mut report = Report {
        copy: cache
            .copy(key)
            .and_then(|object| CopyObject::of(&object).report()),
        ..Report::default()
    };
    let Some(record) = record else {
        return (report, true);
    };

    // Pools first: a pod that a pool's pass has deleted is then sure to be seen as deleted.
    let mut has_acted = true;
    for pool in cache
        .of(key, Kind::NodePool)
        .iter()
        .filter(|pool| pool.is_ours())
    {
        let mut value = pool.value();
        let status: NodePoolStatus =
            serde_json::from_value(value["status"].take()).unwrap_or_default();
        let is_current = status.observed_generation == pool.generation;
        has_acted &= is_current || pool.terminating;
        let name = value["spec"]["pool"].as_str().unwrap_or_default();
        report.pools.insert(name.to_owned(), status);
    }

    let engine = record
        .engine
        .as_ref()
        .map(|engine| engine::of(engine.fleet.shape.engine));
    let pods = cache.of(key, Kind::Pod);
    report.pods = pods
        .iter()
        .filter_map(|pod| Some((pod.name.to_string(), read_pod(pod, engine)?)))
        .collect();
    report.holdings = holdings(cache, key, !report.pods.is_empty(), record.engine.is_none());
    (report, has_acted)
}

fn holdings(cache: &Cache, key: &ClusterKey, has_pods: bool, with_heritage: bool) -> Holdings {
    let shared_name = render::shared_secret_name(key);
    let is_shared = |object: &Object| object.kind == Kind::Secret && *object.name == *shared_name;
    let ours = Kind::RENDERED
        .iter()
        .flat_map(|kind| cache.of(key, *kind))
        .filter(|object| object.is_ours());
    let (shared, others): (Vec<_>, Vec<_>) = ours.partition(|object| is_shared(object));
    Holdings {
        objects: has_pods || !others.is_empty(),
        volumes: !cache.of(key, Kind::PersistentVolumeClaim).is_empty(),
        shared_secret: !shared.is_empty(),
        heritage: shared
            .first()
            .filter(|_| with_heritage)
            .and_then(|secret| heritage(secret)),
    }
}

fn heritage(secret: &Object) -> Option<(Revision, Box<plan::Engine>)> {
    let (secrets, fleet) = render::read_shared_secret(&secret.decode().ok()?)?;
    let fleet = serde_json::from_slice(&fleet).ok()?;
    Some((secret.revision?, Box::new(plan::Engine { secrets, fleet })))
}

/// `None` for a pod that is no broker's, though someone gave it our label.
fn read_pod(object: &Object, engine: Option<&dyn Engine>) -> Option<PodReport> {
    #[derive(Deserialize)]
    struct Pod {
        metadata: kube::api::ObjectMeta,
        #[serde(default)]
        status: PodStatus,
    }

    let Pod { metadata, status } = object.decode().ok()?;
    let template = metadata.labels.as_ref()?.get(labels::TEMPLATE)?;
    let condition = |name: &str| {
        status
            .conditions
            .iter()
            .flatten()
            .find(|condition| condition.type_ == name)
    };
    let container = status
        .container_statuses
        .iter()
        .flatten()
        .find(|container| container.name == render::CONTAINER);
    let running = container.is_some_and(|container| {
        container
            .state
            .as_ref()
            .is_some_and(|state| state.running.is_some())
    });

    let states = container
        .into_iter()
        .flat_map(|container| [&container.state, &container.last_state]);
    let last_end = states
        .filter_map(|state| state.as_ref()?.terminated.as_ref())
        .next()
        .filter(|_| !running);
    let unscheduled = condition("PodScheduled").filter(|condition| condition.status == "False");
    Some(PodReport {
        uid: object.uid.to_string(),
        template: Some(template.as_str().into()),
        address: status
            .pod_ip
            .as_ref()
            .and_then(|address| address.parse().ok()),
        running,
        ready: condition("Ready").is_some_and(|condition| condition.status == "True"),
        terminating: object.terminating,
        exit: engine.zip(last_end).and_then(|(engine, end)| {
            engine.exit(end.message.as_deref().unwrap_or_default(), end.exit_code)
        }),
        trouble: (last_end.map(|end| format!("exit code {}", end.exit_code)))
            .or_else(|| container.and_then(why_waiting))
            .or_else(|| unscheduled?.message.clone()),
        view: None,
    })
}

fn why_waiting(container: &ContainerStatus) -> Option<String> {
    container.state.as_ref()?.waiting.as_ref()?.reason.clone()
}
