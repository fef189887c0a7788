//! The Secrets, Services, budget and NodePools of a StretchCluster, and their removal.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::{Decision, Projection, Written, problem_of};
use crate::api::{DeletionPolicy, Problem, Reason};
use crate::cluster::{Kind, fence};
use crate::controllers::claims::own_claims;
use crate::names::ClusterKey;
use crate::plan::{Engine, Layout};
use crate::{format, render};

/// What we render for a whole StretchCluster and may stop needing. A pool's own objects go with
/// their NodePool.
const PRUNED: [Kind; 7] = [
    Kind::NodePool,
    Kind::ServiceExport,
    Kind::GkeServiceExport,
    Kind::EndpointSlice,
    Kind::Service,
    Kind::PodDisruptionBudget,
    Kind::Secret,
];

impl Projection<'_> {
    pub(super) async fn write_children(&self, decision: Decision<'_>) -> anyhow::Result<Written> {
        let Decision { key, record, .. } = decision;
        let has_namespace = self.cache.has_namespace(&key.namespace);
        let problem = match (record.engine(), record.teardown()) {
            (Some(engine), Some(teardown)) => {
                problem_of(self.tear_down(decision, engine, teardown.policy).await)?
            }
            (_, None) if !has_namespace => self.missing_namespace(decision),
            (Some(engine), None) => return self.write_layout(decision, engine).await,
            (None, _) => None,
        };
        Ok(Written {
            problem,
            has_stale_pool: false,
        })
    }

    fn missing_namespace(&self, Decision { key, record, .. }: Decision<'_>) -> Option<Problem> {
        let spec = record.spec()?;
        let pool = spec.pools.iter().find(|pool| pool.member == *self.member)?;
        let message = format!(
            "pool {} needs the namespace {}; create it there",
            pool.name, key.namespace
        );
        Some(Problem::new(Reason::NamespaceMissing, message))
    }

    async fn write_layout(
        &self,
        decision: Decision<'_>,
        engine: &Engine,
    ) -> anyhow::Result<Written> {
        let Decision {
            key,
            revision,
            record,
        } = decision;
        let Some(mut layout) = Layout::of(key, record, self.member) else {
            return Ok(Written::default());
        };
        // A member that goes back to its earlier version finds these as they are.
        let format = self.status.borrow().format();
        let pools = layout.pools.into_iter();
        layout.pools = pools.map(|pool| format::lower(pool, format)).collect();
        let has_pools = || {
            self.cache
                .of(key, Kind::NodePool)
                .iter()
                .any(|pool| pool.is_ours())
        };

        // First, since pools need it, and since no broker may run that a new group could not adopt.
        if let Some(problem) = problem_of(self.write_shared_secret(decision, engine).await)? {
            return Ok(Written {
                problem: Some(problem),
                has_stale_pool: has_pools(),
            });
        }

        let mut objects = render::shared(key, &layout);
        for export in objects
            .iter_mut()
            .filter(|it| it["kind"] == "ServiceExport")
        {
            export["apiVersion"] = self.cache.export_kind().resource().api_version.into();
        }
        if layout.open {
            let live = |name: &str| {
                self.cache
                    .get(Kind::Secret, &key.namespace, name)?
                    .decode()
                    .ok()
            };
            objects.extend(render::client_secrets(
                key,
                &layout,
                live,
                Timestamp::now(),
            )?);
        }
        let mut written = Written::default();
        let mut wanted = BTreeSet::new();
        for object in &objects {
            let kind = Kind::of(object);
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            wanted.insert((kind, name));
            let ensured = self.fence.ensure(key, revision, object).await;
            if let (Ok(pool), Some(Kind::NodePool)) = (&ensured, kind) {
                (self.vouch_for)(pool);
            }
            if let Some(problem) = problem_of(ensured)? {
                written.has_stale_pool |= kind == Some(Kind::NodePool) && has_pools();
                written.problem.get_or_insert(problem);
            }
        }

        for object in PRUNED.into_iter().flat_map(|kind| self.cache.of(key, kind)) {
            // Applications keep their Secrets through a restore.
            let may_go = || {
                object.kind != Kind::Secret
                    || (layout.open && render::is_for_a_client(key, &object.value()))
            };
            if object.is_ours() && !wanted.contains(&(Some(object.kind), &*object.name)) && may_go()
            {
                self.fence.delete(&object, revision).await?;
            }
        }
        Ok(written)
    }

    async fn write_shared_secret(
        &self,
        decision: Decision<'_>,
        engine: &Engine,
    ) -> Result<(), fence::Error> {
        let fleet = json!(engine.fleet).to_string();
        let secret = render::shared_secret(decision.key, &engine.secrets, fleet.as_bytes());
        self.fence
            .ensure(decision.key, decision.revision, &secret)
            .await
            .map(drop)
    }

    async fn tear_down(
        &self,
        decision: Decision<'_>,
        engine: &Engine,
        policy: DeletionPolicy,
    ) -> Result<(), fence::Error> {
        let Decision { key, revision, .. } = decision;
        let volumes = own_claims(self.cache, key, decision.record);
        // Kept volumes are of use only with the Secret that says which directory holds what.
        let keeps_volumes = policy == DeletionPolicy::Retain && !volumes.is_empty();
        let kept_secret = keeps_volumes.then(|| render::shared_secret_name(key));
        if keeps_volumes && self.cache.has_namespace(&key.namespace) {
            self.write_shared_secret(decision, engine).await?;
        }

        for object in Kind::RENDERED
            .into_iter()
            .flat_map(|kind| self.cache.of(key, kind))
        {
            let is_kept =
                object.kind == Kind::Secret && kept_secret.as_deref() == Some(&object.name);
            if object.is_ours() && !is_kept {
                self.fence.delete(&object, revision).await?;
            }
        }
        if policy == DeletionPolicy::Delete {
            for volume in volumes {
                self.fence.delete(&volume, revision).await?;
            }
        }
        Ok(())
    }

    /// A member that is cut off cannot know that the brokers elsewhere are well.
    pub(super) async fn forbid_evictions(&self, key: &ClusterKey) -> Result<(), fence::Error> {
        let pools = self.cache.of(key, Kind::NodePool);
        let pods: u64 = pools
            .iter()
            .filter_map(|pool| pool.value()["spec"]["replicas"].as_u64())
            .sum();
        for budget in self.cache.of(key, Kind::PodDisruptionBudget) {
            if budget.is_ours() && budget.value()["spec"]["minAvailable"] != pods {
                self.fence
                    .patch(&budget, json!({"spec": {"minAvailable": pods}}))
                    .await?;
            }
        }
        Ok(())
    }
}
