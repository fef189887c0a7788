//! Reads what the cache holds of one StretchCluster into a report.

use super::{external_addresses, pod};
use crate::api::{NodePoolStatus, RawSpec};
use crate::cluster::{Cache, Kind, Object};
use crate::controllers::claims::own_claims;
use crate::controllers::copy::CopyObject;
use crate::controllers::shared::{self, is_ahead};
use crate::engine;
use crate::names::{ClusterKey, Revision};
use crate::plan::{self, Allowance, Holdings, Record, Report};
use crate::render::Shared;

/// A report without what only the engine or the projection can add, and whether every NodePool
/// has been acted on as it now stands.
pub fn read(cache: &Cache, key: &ClusterKey, record: Option<&Record>) -> (Report, bool) {
    if cache.is_blind_to(&key.namespace) {
        let unwatched = record.is_some();
        return (
            Report {
                unwatched,
                unread: unwatched,
                ..Report::default()
            },
            true,
        );
    }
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
    report.external_addresses = external_addresses::read(cache, key);
    report.is_budget_closed = matches!(record.allowance, Some(Allowance::Closing { .. }))
        && cache
            .of(key, Kind::PodDisruptionBudget)
            .iter()
            .filter(|it| it.is_ours())
            .all(|it| is_closed(it));
    (report, has_acted)
}

/// An eviction is written into the budget before its pod is deleted, so this one object shows any
/// that is under way. The API server grants none by a budget that has no status yet.
fn is_closed(budget: &Object) -> bool {
    let status = budget.value()["status"].take();
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    count("observedGeneration") == 0
        || (Some(count("observedGeneration")) == budget.generation
            && count("disruptionsAllowed") == 0
            && count("currentHealthy") >= count("desiredHealthy"))
}

fn holdings(cache: &Cache, key: &ClusterKey, record: &Record, has_pods: bool) -> Holdings {
    let shared_name = Shared::name(key);
    let is_shared = |object: &Object| object.kind == Kind::Secret && *object.name == *shared_name;
    // Any tenant could mark a Secret of its own as one of our clients'.
    let all = Vec::from_iter(
        Kind::RENDERED
            .iter()
            .flat_map(|kind| cache.of(key, *kind))
            .filter(|it| it.is_at_home()),
    );
    let ours = all.iter().filter(|object| object.is_ours());
    let (shared, others): (Vec<_>, Vec<_>) = ours.partition(|object| is_shared(object));
    let restored_from = (all.iter()).find_map(|object| object.restored_from.as_deref());
    let is_news = |secret: &Object| record.engine().is_none() || is_ahead(secret, record);
    let (earlier_engine, earlier_spec) = shared
        .first()
        .filter(|it| is_news(it))
        .and_then(|it| read_engine(it))
        .unzip();
    Holdings {
        objects: has_pods || !others.is_empty(),
        volumes: !own_claims(cache, key, record).is_empty(),
        restored_from: restored_from.map(str::to_owned),
        shared_secret: !shared.is_empty(),
        earlier_engine,
        earlier_spec: earlier_spec.flatten(),
    }
}

type Earlier = ((Revision, Box<plan::Engine>), Option<RawSpec>);

fn read_engine(secret: &Object) -> Option<Earlier> {
    let Shared {
        fleet,
        secrets,
        spec,
    } = shared::read(secret)?;
    let engine = plan::Engine {
        secrets: secrets.unwrap_or_default(),
        fleet: serde_json::from_str(&fleet).ok()?,
    };
    Some(((secret.revision?, engine.into()), spec))
}
