//! The `nodepool` controller: keeps one pool's objects as its NodePool says, and does its step.
//!
//! It needs only the local cluster, so a member that is cut off still heals itself.

mod agents;
mod pod;
mod repair;
mod service;
pub mod step;
mod workplace;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::repair::Repair;
use self::workplace::Repaired;
use super::user_secrets::UserSecrets;
use super::{retry_a_conflict, shared};
use crate::api::{NodePoolSpec, NodePoolStatus, Outcome, Problem, Reason, StepStatus};
use crate::cluster::dry_run::DryRunner;
use crate::cluster::{Cache, Fence, Kind, Object, Troubles, items};
use crate::controllers::reporter::{Answering, Reporter, Reprieves, Verifications};
use crate::engine::Site;
use crate::names::{ClusterKey, Revision};
use crate::plan::Secrets;
use crate::render::agent::Image;
use crate::{queue, render};

/// A step is tried again after a tenth of the time that it has waited, within these bounds.
const SOONEST_RETRY: Duration = Duration::from_millis(300);
const LATEST_RETRY: Duration = Duration::from_secs(10);

/// The id of a StretchCluster's step, while this member is in touch with its group.
type Ordered = Box<dyn Fn(&ClusterKey) -> Option<Revision> + Send + Sync>;

pub struct Controller {
    cache: Cache,
    fence: Fence,
    dry_runner: DryRunner,
    reprieves: Reprieves,
    answering: Answering,
    verifications: Verifications,
    ordered: Ordered,
    agent_image: Option<Image>,
    /// The pods that their StatefulSets have yet to make.
    missing: Troubles,
    /// The UID of each NodePool that this replica has found to be as a record says.
    vouched: Mutex<HashMap<PoolKey, Box<str>>>,
    /// The step that each pool waits on, and since when.
    waiting: Mutex<HashMap<PoolKey, (Revision, Instant)>>,
}

/// The namespace and name of a NodePool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolKey {
    namespace: Arc<str>,
    name: Box<str>,
}

/// The pools that a change to an object may concern.
pub fn keys(cache: &Cache, changed: &Object) -> Vec<PoolKey> {
    let key = PoolKey::of;
    match changed.kind {
        Kind::NodePool => vec![key(changed)],
        Kind::StatefulSet
        | Kind::ConfigMap
        | Kind::Secret
        | Kind::Pod
        | Kind::PersistentVolumeClaim => pools_of(cache, &changed.cluster),
        Kind::Namespace => {
            let pools = cache.in_namespace(Kind::NodePool, &changed.cluster.namespace);
            pools.iter().map(|pool| key(pool)).collect()
        }
        _ => Vec::new(),
    }
}

pub fn pools_of(cache: &Cache, cluster: &ClusterKey) -> Vec<PoolKey> {
    let pools = cache.of(cluster, Kind::NodePool);
    pools.iter().map(|pool| PoolKey::of(pool)).collect()
}

impl Controller {
    pub fn new(
        cache: Cache,
        fence: Fence,
        dry_runner: DryRunner,
        reporter: &Reporter,
        ordered: Ordered,
        agent_image: Option<Image>,
    ) -> Self {
        Self {
            cache,
            fence,
            dry_runner,
            reprieves: reporter.reprieves(),
            answering: reporter.answering(),
            verifications: reporter.verifications(),
            ordered,
            agent_image,
            missing: Troubles::default(),
            vouched: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    /// Returns the pool's key if that is news.
    pub fn vouch_for(&self, pool: &Object) -> Option<PoolKey> {
        let key = PoolKey::of(pool);
        let before = self.vouched.lock().insert(key.clone(), pool.uid.clone());
        (before.as_ref() != Some(&pool.uid)).then_some(key)
    }

    pub async fn reconcile(&self, key: PoolKey) -> anyhow::Result<queue::Next> {
        self.cache.until_current().await;
        let find = || self.cache.get(Kind::NodePool, &key.namespace, &key.name);
        let Some(pool) = find().filter(|pool| pool.is_ours() && !pool.terminating) else {
            self.waiting.lock().remove(&key);
            // Looked for again under the lock, since a new one may have been vouched for meanwhile.
            let mut vouched = self.vouched.lock();
            if find().is_none() {
                vouched.remove(&key);
            }
            return Ok(queue::Next::Gone);
        };
        // One that a backup tool has restored is neither, and its permits and its step are old.
        let is_vouched = self.vouched.lock().get(&key) == Some(&pool.uid);
        if !is_vouched && !self.has_acted_on(&pool) {
            return Ok(queue::Next::Settled);
        }
        let passed = async {
            let (status, look_again) = self.act(&pool).await?;
            self.fence.set_status(&pool, &status).await?;
            let for_problem = status.problem.as_ref().map(|_| LATEST_RETRY);
            let pauses = [
                self.retry_of(key, status.step.as_ref()),
                look_again,
                for_problem,
            ];
            let pause = pauses.into_iter().flatten().min();
            Ok(pause.map_or(queue::Next::Settled, queue::Next::RequeueAfter))
        };
        passed.await.or_else(retry_a_conflict)
    }

    /// Whether some object was made for this very NodePool. That needs no record, so a pool is kept
    /// running through the loss of all raft state.
    fn has_acted_on(&self, pool: &Object) -> bool {
        let kinds = [Kind::StatefulSet, Kind::ConfigMap, Kind::Secret];
        let mut children = (kinds.iter()).flat_map(|kind| self.cache.of(&pool.cluster, *kind));
        children.any(|child| {
            items(&child.value()["metadata"]["ownerReferences"]).any(|it| it["uid"] == *pool.uid)
        })
    }

    /// Returns the status, and how soon to look again for what no watch will bring.
    async fn act(&self, pool: &Object) -> anyhow::Result<(NodePoolStatus, Option<Duration>)> {
        let mut value = pool.value();
        let spec: NodePoolSpec = match serde_json::from_value(value["spec"].take()) {
            Ok(spec) => spec,
            Err(cause) => return Ok((unreadable(pool, &cause), None)),
        };
        let earlier: NodePoolStatus =
            serde_json::from_value(value["status"].take()).unwrap_or_default();
        let rendered = render::Pool {
            site: &Site::new(&pool.cluster, spec.shape),
            spec: &spec,
            uid: &pool.uid,
            secrets: &self.secrets(&pool.cluster)?,
            user: self.dictated_user(&pool.cluster.namespace),
            own_image: self.agent_image.as_ref(),
        };

        let revision = pool.revision.unwrap_or_default();
        let mut repair = Repair::new(self, &rendered, revision);
        repair.run().await?;
        // The two have watches of their own. A broker must not be restarted with the old CAs, and be
        // taken for one that has the new.
        if spec.rotation.is_some() && spec.rotation != rendered.secrets.stage_of_rotation() {
            return Ok((earlier, Some(LATEST_RETRY)));
        }
        let mut place = Repaired {
            repair,
            ordered: (self.ordered)(&pool.cluster),
            reprieves: &self.reprieves,
            user_secrets: UserSecrets::of(&self.dry_runner.0, &pool.cluster),
        };
        let step = match &spec.step {
            Some(order) => Some(step::advance(&mut place, order, earlier.step).await?),
            None => None,
        };
        let mut repair = place.repair;
        let agent_problem = repair
            .keep_agents(
                self.agent_image.as_ref(),
                self.verifications.wish(&pool.cluster),
            )
            .await?;
        let status = NodePoolStatus {
            observed_generation: pool.generation,
            ready_replicas: Some(repair.ready_pods()),
            growing_volumes: Some(repair.growing_volumes),
            step,
            problem: repair.problem,
            agent_problem,
        };
        Ok((status, repair.look_again))
    }

    fn dictated_user(&self, namespace: &str) -> Option<render::User> {
        let namespace = self.cache.get(Kind::Namespace, namespace, namespace)?;
        render::User::dictated_by(&namespace.value())
    }

    fn secrets(&self, cluster: &ClusterKey) -> anyhow::Result<Secrets> {
        let secrets = shared::find(&self.cache, cluster).and_then(|it| shared::read(&it)?.secrets);
        secrets.with_context(|| {
            format!(
                "the Secret {} has no keys; it is written again once this member has a leader",
                render::Shared::name(cluster)
            )
        })
    }

    fn retry_of(&self, key: PoolKey, step: Option<&StepStatus>) -> Option<Duration> {
        let (mut waiting, now) = (self.waiting.lock(), Instant::now());
        let earlier = waiting.remove(&key);
        let step = step.filter(|step| !step.is_done())?;
        let since = (earlier.filter(|(id, _)| *id == step.id)).map_or(now, |(_, since)| since);
        waiting.insert(key, (step.id, since));
        Some(match step.outcome {
            Outcome::Refused { .. } => LATEST_RETRY,
            _ => ((now - since) / 10).clamp(SOONEST_RETRY, LATEST_RETRY),
        })
    }
}

fn unreadable(pool: &Object, cause: &serde_json::Error) -> NodePoolStatus {
    let message = format!(
        "this operator cannot read the NodePool {} ({cause}); upgrade it to the version of the other members",
        pool.name
    );
    NodePoolStatus {
        observed_generation: pool.generation,
        problem: Some(Problem::new(Reason::OperatorTooOld, message)),
        ..NodePoolStatus::default()
    }
}

impl PoolKey {
    fn of(pool: &Object) -> Self {
        Self {
            namespace: pool.cluster.namespace.clone(),
            name: pool.name.clone(),
        }
    }
}

impl fmt::Display for PoolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
