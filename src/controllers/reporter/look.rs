//! Reads what the cache holds of one StretchCluster into a report.

use super::{entrances, pod};
use crate::api::NodePoolStatus;
use crate::cluster::{Cache, Kind, Object};
use crate::controllers::claims::own_claims;
use crate::controllers::copy::CopyObject;
use crate::names::{ClusterKey, Revision};
use crate::plan::{self, Holdings, Record, Report};
use crate::{engine, render};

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
        // Without an engine, a NodePool is none of this record's doing.
        has_acted &= is_current || pool.terminating || record.engine().is_none();
        let name = value["spec"]["pool"].as_str().unwrap_or_default();
        report.pools.insert(name.to_owned(), status);
    }

    let engine = record
        .engine()
        .map(|engine| engine::of(engine.fleet.shape.engine));
    let pods = cache.of(key, Kind::Pod);
    report.pods = pods
        .iter()
        .filter_map(|pod| Some((pod.name.to_string(), pod::read(cache, pod, engine)?)))
        .collect();
    report.holdings = holdings(cache, key, record, !report.pods.is_empty());
    report.entrances = entrances::read(cache, key);
    (report, has_acted)
}

fn holdings(cache: &Cache, key: &ClusterKey, record: &Record, has_pods: bool) -> Holdings {
    let shared_name = render::shared_secret_name(key);
    let is_shared = |object: &Object| object.kind == Kind::Secret && *object.name == *shared_name;
    let all = Vec::from_iter(Kind::RENDERED.iter().flat_map(|kind| cache.of(key, *kind)));
    let ours = all.iter().filter(|object| object.is_ours());
    let (shared, others): (Vec<_>, Vec<_>) = ours.partition(|object| is_shared(object));
    let restored_from = (all.iter()).find_map(|object| object.restored_from.as_deref());
    Holdings {
        objects: has_pods || !others.is_empty(),
        volumes: !own_claims(cache, key, record).is_empty(),
        restored_from: restored_from.map(str::to_owned),
        shared_secret: !shared.is_empty(),
        earlier_engine: shared
            .first()
            .filter(|_| record.engine().is_none())
            .and_then(|secret| read_engine(secret)),
    }
}

fn read_engine(secret: &Object) -> Option<(Revision, Box<plan::Engine>)> {
    let (secrets, fleet) = render::read_shared_secret(&secret.decode().ok()?)?;
    let fleet = serde_json::from_slice(&fleet).ok()?;
    Some((secret.revision?, Box::new(plan::Engine { secrets, fleet })))
}
