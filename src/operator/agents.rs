//! Carries a person's question to the pods that can answer it, in whichever member they run.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, bail};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::named;
use super::relay::{Question, Receipt, Relay};
use crate::api::{ConditionType, labels};
use crate::backup::agent::{Ask, Line, Lookup};
use crate::engine;
use crate::names::{ClusterKey, MemberName};
use crate::plan::{Records, commands};
use crate::render::agent::{ARCHIVE, cluster_label};

#[derive(Clone)]
pub struct Agents {
    pub client: kube::Client,
    pub relay: Relay,
    pub records: Records,
}

#[derive(Serialize, Deserialize)]
pub struct Survivors {
    pub brokers: Vec<Survivor>,
}

/// A broker whose data a recovery could go on from.
#[derive(Serialize, Deserialize)]
pub struct Survivor {
    pub broker: String,
    pub member: MemberName,
    /// `None` if it does not answer.
    pub revision: Option<i64>,
}

impl Agents {
    /// Asks the agent that takes the backups. The answer is a [`Lookup`].
    pub async fn consult(&self, cluster: &ClusterKey, ask: Ask) -> anyhow::Result<Value> {
        let stored = named::get(&self.records, cluster)?;
        let record = named::readable(&stored)?;
        let verdict = record.summary.verdicts.get(&ConditionType::BackedUp);
        let verdict = verdict.with_context(|| format!("{cluster} has no spec.backup"))?;
        let pool = record.assignment.as_ref().zip(record.fleet());
        let Some(pool) = pool.and_then(|(assignment, fleet)| fleet.pools.get(&assignment.pool))
        else {
            bail!(
                "no member takes the backups of {cluster}: {}",
                verdict.message
            );
        };
        let (here, member) = (&self.relay.member, &pool.member);
        let receipt = match member == here {
            true => Ok(self.ask_archiver(here, cluster, &ask).await),
            false => {
                self.relay
                    .ask(member, &Question::Consult(cluster.clone(), ask))
                    .await
            }
        };
        // The assignment may be about to move, or the agent to start.
        let cause = match receipt {
            Ok(Receipt::Done(answer)) => return Ok(answer),
            Ok(Receipt::Failed(why)) => why,
            Ok(Receipt::TryAgain) => verdict.message.clone(),
            Err(error) => error.to_string(),
        };
        Ok(json!(Lookup::<()>::Pending(format!(
            "the agent in {member} ({cause})"
        ))))
    }

    /// The assigned member's part.
    pub async fn ask_archiver(
        &self,
        from: &MemberName,
        cluster: &ClusterKey,
        ask: &Ask,
    ) -> Receipt<Value> {
        let answer = async {
            self.relay.check_is_member(from)?;
            let stored = named::get(&self.records, cluster)?;
            let engine = named::readable(&stored)?
                .engine()
                .context("it has no engine")?;
            let selector = format!(
                "{}={},{}={ARCHIVE}",
                labels::CLUSTER,
                cluster_label(cluster),
                labels::AGENT
            );
            let Some((_, address)) = self.addresses(cluster, &selector).await?.pop_first() else {
                return Ok(None);
            };
            let line = Line::to(address, &engine.secrets);
            line.ask(ask)
                .await
                .map(Some)
                .map_err(|error| anyhow::anyhow!("{error}"))
        };
        Receipt::of(answer.await.transpose())
    }

    pub async fn survivors(&self, cluster: &ClusterKey) -> anyhow::Result<Vec<Survivor>> {
        let stored = named::get(&self.records, cluster)?;
        let candidates = commands::survivors(named::readable(&stored)?);
        let members = BTreeSet::from_iter(candidates.iter().map(|(_, member)| *member));
        let (here, question) = (&self.relay.member, Question::Revisions(cluster.clone()));
        let ask = async |member: &MemberName| match member == here {
            true => Ok(self.revisions(here, cluster).await),
            false => self.relay.ask(member, &question).await,
        };
        let mut revisions = BTreeMap::new();
        for receipt in join_all(members.into_iter().map(ask)).await {
            if let Ok(Receipt::Done(more)) = receipt {
                revisions.extend(more);
            }
        }
        let survivor = |(broker, member): (&String, &MemberName)| Survivor {
            broker: broker.clone(),
            member: member.clone(),
            revision: revisions.get(broker).copied(),
        };
        Ok(candidates.into_iter().map(survivor).collect())
    }

    /// Of this member's brokers. One that has restarted without a quorum serves nothing but metrics.
    pub async fn revisions(
        &self,
        from: &MemberName,
        cluster: &ClusterKey,
    ) -> Receipt<BTreeMap<String, i64>> {
        let revisions = async {
            self.relay.check_is_member(from)?;
            let stored = named::get(&self.records, cluster)?;
            let fleet = named::readable(&stored)?
                .fleet()
                .context("it has no engine")?;
            let engine = engine::of(fleet.shape.engine);
            let port = engine.workload().metrics_port;
            let brokers = self
                .addresses(cluster, &format!("{}={}", labels::CLUSTER, cluster.name))
                .await?;
            let answers = brokers.into_iter().map(|(broker, address)| async move {
                let page = format!("http://{}/metrics", SocketAddr::new(address, port));
                Some((broker, engine.revision(&page).await?))
            });
            Ok(join_all(answers).await.into_iter().flatten().collect())
        };
        Receipt::of(Some(revisions.await))
    }

    async fn addresses(
        &self,
        cluster: &ClusterKey,
        selector: &str,
    ) -> kube::Result<BTreeMap<String, IpAddr>> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), &cluster.namespace);
        let pods = pods
            .list(&ListParams::default().labels(selector))
            .await?
            .into_iter();
        let staying = pods.filter(|pod| pod.metadata.deletion_timestamp.is_none());
        Ok(staying
            .filter_map(|pod| Some((pod.name_any(), pod.status?.pod_ip?.parse().ok()?)))
            .collect())
    }
}
