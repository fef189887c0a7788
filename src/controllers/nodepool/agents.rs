//! Keeps the agents' pods that a NodePool has orders for, and no others.

use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::repair::Repair;
use crate::api::{SeedOrder, Task, labels};
use crate::cluster::{Kind, Object, fence};
use crate::controllers::reporter::Wish;
use crate::render::agent::{Agents, Image, VERIFY};

/// A node that refuses a pod at once would otherwise be offered many each second.
const BEFORE_ANOTHER_POD: Duration = Duration::from_secs(10);

impl Repair<'_> {
    /// Returns what keeps an agent from having a pod. No such thing may hold up a broker.
    pub async fn keep_agents(
        &mut self,
        image: Option<&Image>,
        wish: Option<Wish>,
    ) -> anyhow::Result<Option<String>> {
        let Err(error) = self.write_agents(image, wish).await else {
            return Ok(None);
        };
        self.look_again.get_or_insert(BEFORE_ANOTHER_POD);
        match error.downcast_ref::<fence::Error>() {
            Some(failure) if failure.problem().is_none() => Err(error),
            _ => Ok(Some(format!("{error:#}"))),
        }
    }

    async fn write_agents(
        &mut self,
        image: Option<&Image>,
        wish: Option<Wish>,
    ) -> anyhow::Result<()> {
        let (pool, spec) = (self.pool, self.pool.spec);
        let secret = self.ours(Kind::Secret, &pool.agent_secret_name());
        if spec.archive.is_none() && spec.seed.is_none() && spec.jobs.is_empty() {
            self.remove_agents_but(&[], false).await?;
            if let Some(secret) = secret {
                self.fence.delete(&secret, self.revision).await?;
            }
            return Ok(());
        }
        let agents = Agents {
            pool,
            template: spec
                .templates
                .get(&spec.template)
                .context("the NodePool has no template")?,
            image: image
                .context("the operator was started without --agent-image, which the chart sets")?,
        };
        let secret = pool.agent_secret(
            secret.and_then(|it| it.decode().ok()).as_ref(),
            Timestamp::now(),
        )?;
        self.fence
            .ensure(self.cluster(), self.revision, &secret)
            .await?;

        let mut wanted = Vec::from_iter(spec.archive.iter().map(|order| agents.archiver(order)));
        if let Some((order, Wish(Some(ticket)))) = spec.archive.as_ref().zip(wish.as_ref()) {
            wanted.push(agents.verifier(order, ticket));
        }
        if let Some(order) = &spec.seed {
            self.make_claim(order).await?;
            wanted.push(self.beside(&order.broker, agents.seeder(order)));
        }
        wanted.extend(spec.jobs.iter().map(|(broker, order)| match order.task {
            Task::Volume { .. } => self.beside(broker, agents.job(broker, order)),
            _ => agents.job(broker, order),
        }));
        // A verification goes on through a restart of the operator.
        let keeps_verifier = spec.archive.is_some() && wish.is_none();
        self.remove_agents_but(&wanted, keeps_verifier).await?;
        for mut pod in wanted {
            let name = pod["metadata"]["name"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            if self.ours(Kind::Pod, &name).is_none() {
                fence::sign(&mut pod, self.cluster(), self.revision);
                self.fence
                    .create(Kind::Pod, self.cluster(), &name, pod)
                    .await?;
            }
        }
        Ok(())
    }

    /// A volume can be mounted on one node only, and its broker may be using it.
    fn beside(&self, broker: &str, mut pod: Value) -> Value {
        let broker = self.pods.iter().find(|pod| *pod.object.name == *broker);
        pod["spec"]["nodeName"] = json!(broker.map(|pod| &pod.value["spec"]["nodeName"]));
        pod
    }

    async fn make_claim(&self, order: &SeedOrder) -> Result<(), fence::Error> {
        let claim = self.pool.claim_for(&order.broker);
        let name = claim["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let (kind, cluster) = (Kind::PersistentVolumeClaim, self.cluster());
        let is_there = self.cache.get(kind, &cluster.namespace, &name).is_some();
        if is_there || order.source.store().is_none() {
            return Ok(());
        }
        match self.fence.create(kind, cluster, &name, claim).await {
            // It was made by hand without our label, and a StatefulSet would use it too.
            Ok(_) | Err(fence::Error::Changed(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// One that Kubernetes has given up, as after an eviction, goes too. A verifier stays until its
    /// archiver has heard of that.
    async fn remove_agents_but(
        &mut self,
        wanted: &[Value],
        keeps_verifier: bool,
    ) -> Result<(), fence::Error> {
        let pods = self.cache.of(self.cluster(), Kind::Pod);
        for pod in pods.iter().filter(|pod| pod.is_ours()) {
            let value = pod.value();
            let marks = &value["metadata"]["labels"];
            if marks[labels::AGENT].is_null() || marks[labels::POOL] != self.pool.spec.pool {
                continue;
            }
            let is_verifier = marks[labels::AGENT] == VERIFY;
            let is_wanted = wanted.iter().any(|it| it["metadata"]["name"] == *pod.name)
                || (is_verifier && keeps_verifier);
            let has_failed = value["status"]["phase"] == "Failed" && !is_verifier;
            if !is_wanted || (has_failed && age(pod) >= BEFORE_ANOTHER_POD) {
                self.fence.delete(pod, self.revision).await?;
            } else if has_failed {
                self.look_again.get_or_insert(BEFORE_ANOTHER_POD);
            }
        }
        Ok(())
    }
}

fn age(pod: &Object) -> Duration {
    let made = serde_json::from_value(pod.value()["metadata"]["creationTimestamp"].take());
    Timestamp::now()
        .duration_since(made.unwrap_or_default())
        .unsigned_abs()
}
