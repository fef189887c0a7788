//! The three controllers and the reporter: thin glue between the planner and the local cluster.
//!
//! The reporter tells the leader what this member sees, `stretchcluster` decides on the leader,
//! `projection` writes each decision into this cluster, and `nodepool` acts on it.

mod claims;
mod copy;
mod expiries;
mod failure_detector;
mod gauges;
mod nodepool;
mod previews;
mod projection;
mod reporter;
mod shared;
mod standing;
mod stretchcluster;
mod succession;
mod user_secrets;
mod wire;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use prometheus::Registry;
use tokio::sync::{mpsc, watch};

use self::failure_detector::FailureDetector;
pub use self::previews::{Forecaster, Proposals, propose};
use self::projection::Projection;
pub use self::reporter::foresee_authority;
use self::reporter::{Outbox, Reporter, Sender};
use self::standing::Standing;
use self::stretchcluster::Leader;
#[cfg(test)]
pub use self::wire::{Batch, Reply};
use crate::api::NamespaceConsent;
use crate::cluster::dry_run::DryRunner;
use crate::cluster::{self, ApiHealth, Cache, Fence, Kind, Object, Ownership, Scope, fence};
use crate::consensus::Handle;
use crate::names::{ClusterKey, MemberName};
use crate::observability::metrics::QueueMetrics;
use crate::plan::Records;
use crate::queue::{Next, Queue, Settings};
use crate::render::agent::Image;
use crate::transport::{InboundReport, Queues, Reports};

const PERIOD: Duration = Duration::from_secs(60);
/// The watch brings a change that got in our way sooner than this.
const AFTER_A_CONFLICT: Duration = Duration::from_secs(1);

pub struct Parts {
    pub member: MemberName,
    pub client: kube::Client,
    pub consensus: Handle,
    pub records: Records,
    pub queues: Queues,
    pub election_timeout: Duration,
    pub reports: Reports,
    pub inbox: mpsc::Receiver<InboundReport>,
    pub proposals: Proposals,
    pub ownership: Ownership,
    pub api_health: ApiHealth,
    pub registry: Registry,
    pub agent_image: Option<Image>,
    pub scope: Scope,
}

/// Runs on the active replica. Dropping it cancels every pass.
pub async fn run(parts: Parts) -> anyhow::Result<Infallible> {
    let Parts {
        member,
        client,
        consensus,
        records,
        ..
    } = parts;
    let metrics = QueueMetrics::register(&parts.registry)?;
    let settings = |controller, workers| Settings {
        controller,
        period: PERIOD,
        workers,
        deadline: PERIOD,
    };
    let cache = Cache::new(parts.scope);
    let fence = Fence::new(client.clone(), cache.clone(), parts.ownership);

    let (vouched, is_vouched) = watch::channel(None);
    let (standing, current_standing) = watch::channel(Standing::Starting);
    gauges::register(
        &parts.registry,
        records.clone(),
        cache.clone(),
        consensus.status(),
        current_standing.clone(),
    )?;

    let failure_detector = Arc::new(FailureDetector::new(
        parts.queues,
        records.clone(),
        parts.election_timeout,
    ));
    // Its passes only wait for commits, which raft batches.
    let leader = Arc::new(Leader::new(
        consensus.clone(),
        records.clone(),
        failure_detector.clone(),
        Queue::new(settings("stretchcluster", 32), &metrics),
    ));
    let dry_runner = DryRunner(client.clone());
    let outbox = Arc::new(Outbox::default());
    let reporter = Reporter::new(
        member.clone(),
        cache.clone(),
        records.clone(),
        outbox.clone(),
        dry_runner.clone(),
    );
    let sender = Sender {
        member: &member,
        status: consensus.status(),
        api_health: parts.api_health,
        cache: &cache,
        outbox: &outbox,
        reporter: &reporter,
        peers: parts.reports,
        leader: &leader,
        vouched,
    };
    let ordered = {
        let (records, status) = (records.clone(), consensus.status());
        move |key: &ClusterKey| {
            // After a recovery, a step from the old group's time may have been overtaken there.
            let (stored, status) = (records.get(key)?, status.borrow());
            let stored =
                Some(stored).filter(|it| status.caught_up && it.revision.epoch == status.epoch)?;
            Some(stored.record().ok()?.step.as_ref()?.order.id)
        }
    };
    let nodepool = nodepool::Controller::new(
        cache.clone(),
        fence.clone(),
        dry_runner,
        &reporter,
        Box::new(ordered),
        parts.agent_image,
    );
    let pools = Queue::new(settings("nodepool", 8), &metrics);
    let projection = Projection {
        member: &member,
        cache: &cache,
        fence: &fence,
        records: &records,
        status: consensus.status(),
        standing: current_standing.clone(),
        reporter: &reporter,
        vouch_for: &|pool| {
            nodepool
                .vouch_for(pool)
                .into_iter()
                .for_each(|key| pools.add(key))
        },
        events: projection::Events::new(client.clone(), &member),
        pace: projection::Pace::default(),
    };
    let projections: Queue<ClusterKey> = Queue::new(settings("projection", 8), &metrics);

    let revisit = |key: &ClusterKey| {
        projections.add(key.clone());
        reporter.wake(key);
    };
    let on_change = |object: &Object| {
        nodepool::keys(&cache, object)
            .into_iter()
            .for_each(|key| pools.add(key));
        if object.kind == Kind::Namespace {
            let name = &object.namespace;
            outbox.note_consent(name, consent_of(&cache, name));
            let state = records.state();
            // The records of other namespaces may have clients in this one.
            let concerned = state.records.iter().filter(|(key, stored)| {
                key.namespace == *name
                    || stored
                        .record()
                        .is_ok_and(|it| it.raw_spec().is_some_and(|it| it.mentions(name)))
            });
            concerned.for_each(|(key, _)| revisit(key));
        } else if object.kind == Kind::StretchCluster || records.get(&object.cluster).is_some() {
            revisit(&object.cluster);
        }
    };
    let follow_records = async {
        loop {
            for key in records.changes().await {
                revisit(&key);
                leader.replan(key);
            }
        }
    };
    let follow_answers = async {
        let (answering, verifications) = (reporter.answering(), reporter.verifications());
        loop {
            let changed = tokio::select! {
                keys = answering.changes() => keys,
                keys = verifications.changes() => keys,
            };
            for key in changed {
                (nodepool::pools_of(&cache, &key).into_iter()).for_each(|key| pools.add(key));
            }
        }
    };
    let follow_standing =
        standing::keep(consensus.status(), &records, is_vouched, standing, || {
            records
                .state()
                .records
                .keys()
                .chain(&cache.clusters())
                .for_each(|key| projections.add(key.clone()));
        });

    tokio::select! {
        never = cluster::watch::run(&client, &cache, &on_change) => match never {},
        never = projections.run(|key| projection.reconcile(key)) => match never {},
        never = pools.run(|key| nodepool.reconcile(key)) => match never {},
        never = follow_records => never,
        never = follow_answers => never,
        never = failure_detector.run(consensus.status()) => match never {},
        error = reporter.run() => Err(error),
        () = leader.run() => bail!("consensus has ended"),
        never = leader.serve(parts.inbox) => match never {},
        error = parts.proposals.serve(&leader) => Err(error),
        () = sender.run() => bail!("consensus has ended"),
        () = succession::keep(&member, &consensus, &records) => bail!("consensus has ended"),
        () = follow_standing => bail!("consensus has ended"),
    }
}

/// A namespace that is missing allows nothing.
fn consent_of(cache: &Cache, namespace: &str) -> NamespaceConsent {
    let namespace = cache.get(Kind::Namespace, namespace, namespace);
    namespace
        .map(|it| NamespaceConsent::of(&it.value()))
        .unwrap_or_default()
}

/// A pass that lost a race for an object has not failed: it only has to look again.
fn retry_a_conflict(error: anyhow::Error) -> anyhow::Result<Next> {
    match error.downcast_ref() {
        Some(fence::Error::Changed(_)) => Ok(Next::RequeueAfter(AFTER_A_CONFLICT)),
        _ => Err(error),
    }
}

/// The members' own logic, which the simulation runs.
#[cfg(test)]
pub mod internals {
    pub use super::nodepool::step;
    pub use super::reporter::{Reprieves, probes};
}
