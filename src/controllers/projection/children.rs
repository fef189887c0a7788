//! The Secrets, Services, budget and NodePools of a StretchCluster, and their removal.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::json;

use super::{Decision, Projection, Written, problem_of};
use crate::api::{Client, DeletionPolicy, Problem, Reason, labels};
use crate::cluster::{Kind, fence};
use crate::controllers::claims::own_claims;
use crate::controllers::consent_of;
use crate::controllers::shared;
use crate::names::ClusterKey;
use crate::plan::{ClientSecret, Engine, Layout};
use crate::render::Shared;
use crate::{format, render};

/// What we render for a whole StretchCluster and may stop needing. A pool's own objects go with
/// their NodePool.
const PRUNED: [Kind; 8] = [
    Kind::NodePool,
    Kind::ServiceExport,
    Kind::GkeServiceExport,
    Kind::EndpointSlice,
    Kind::Endpoints,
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
        objects.retain(|it| it["kind"] != "Endpoints" || self.cache.is_served(Kind::Endpoints));
        for export in objects
            .iter_mut()
            .filter(|it| it["kind"] == "ServiceExport")
        {
            export["apiVersion"] = self.cache.export_kind().resource().api_version.into();
        }
        let mut written = Written::default();
        let mut withheld = Vec::new();
        for client in layout.clients.iter().filter(|_| layout.open) {
            if let Err(problem) = self.check_place(key, client) {
                written.problem.get_or_insert(problem);
                withheld.push(client);
                continue;
            }
            let live = |namespace: &str, name: &str| {
                self.cache.get(Kind::Secret, namespace, name)?.decode().ok()
            };
            objects.push(render::client_secret(
                key,
                &layout,
                client,
                live,
                Timestamp::now(),
            )?);
        }
        let mut wanted = BTreeSet::new();
        for object in &objects {
            let kind = Kind::of(object);
            let [namespace, name] =
                ["namespace", "name"].map(|it| object["metadata"][it].as_str().unwrap_or_default());
            wanted.insert((kind, namespace, name));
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
            // Applications keep their Secrets through a restore, and until those can move to a new place.
            let may_go = || {
                let secret = object.value();
                let is_to_move = |it: &&ClientSecret| {
                    secret["metadata"]["labels"][labels::CLIENT].as_str() == it.client.as_deref()
                        && *it.namespace != *object.namespace
                        && object.is_at_home()
                };
                layout.open
                    && render::is_for_a_client(key, &secret)
                    && !withheld.iter().any(is_to_move)
            };
            let is_wanted =
                wanted.contains(&(Some(object.kind), &*object.namespace, &*object.name));
            if object.is_ours() && !is_wanted && (object.kind != Kind::Secret || may_go()) {
                self.fence.delete(&object, revision).await?;
            }
        }
        Ok(written)
    }

    /// Whether a client's Secret may go where the spec says.
    fn check_place(
        &self,
        key: &ClusterKey,
        ClientSecret {
            client, namespace, ..
        }: &ClientSecret,
    ) -> Result<(), Problem> {
        let (reason, why) = if !self.cache.has_namespace(namespace) {
            (
                Reason::NamespaceMissing,
                format!(
                    "the namespace {namespace} is missing; create it, with the annotation {}={}",
                    labels::SECRETS_FROM,
                    key.namespace
                ),
            )
        } else if self.cache.is_blind_to(namespace) {
            (
                Reason::NotManaged,
                format!(
                    "the operator does not watch the namespace {namespace}; add it to watchNamespaces, and upgrade the chart"
                ),
            )
        } else if let Err(why) =
            consent_of(self.cache, namespace).check_secrets(namespace, &key.namespace)
        {
            (Reason::NoConsent, why)
        } else {
            return Ok(());
        };
        let client = client.as_deref().unwrap_or(Client::SHARED);
        Err(Problem::new(
            reason,
            format!("the client {client} gets no Secret, as {why}"),
        ))
    }

    async fn write_shared_secret(
        &self,
        decision: Decision<'_>,
        engine: &Engine,
    ) -> Result<(), fence::Error> {
        let has_pool = engine.fleet.has_pool_in(self.member);
        let shared = Shared {
            fleet: json!(engine.fleet).to_string(),
            secrets: has_pool.then(|| engine.secrets.clone()),
            spec: decision.record.raw_spec().filter(|_| has_pool).cloned(),
        };
        self.fence
            .ensure(
                decision.key,
                decision.revision,
                &shared.secret(decision.key),
            )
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
        let kept_secret = keeps_volumes.then(|| Shared::name(key));
        let is_ahead = shared::is_own_ahead(self.cache, key, decision.record);
        if keeps_volumes && !is_ahead && self.cache.has_namespace(&key.namespace) {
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
