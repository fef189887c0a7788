//! Brings a pool's objects into line with its NodePool. It deletes no claim.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::pod::Pod;
use super::{Controller, service};
use crate::api::{Digest, Problem, Quantity, Reason, labels};
use crate::cluster::{Cache, Fence, Kind, Object, covers, fence, items};
use crate::names::{ClusterKey, Revision};
use crate::render;

/// On a pod: the digest of its files. A kubelet refreshes a pod's volumes at once when the pod
/// changes, and otherwise only after a minute or so.
const FILES: &str = "stretchplane.dev/files";
/// To end the pass instead would cost a write of status, a commit, and a write in every member.
/// It is short, since the engine's consent to the restart ages meanwhile.
const TIME_TO_TAKE_UP: Duration = Duration::from_secs(1);
/// A StatefulSet makes a pod within moments, once any quota has noticed that the last one is gone.
const TIME_TO_MAKE_A_POD: Duration = Duration::from_secs(5);
const ASK_A_SILENT_BROKER: Duration = Duration::from_secs(1);
/// By then a leader has seen the others go, and so looks for no successor.
const FOLLOWERS_FIRST: Duration = Duration::from_millis(400);

pub struct Repair<'a> {
    controller: &'a Controller,
    pub cache: &'a Cache,
    pub fence: &'a Fence,
    pub pool: &'a render::Pool<'a>,
    pub revision: Revision,
    pub pods: Vec<Pod>,
    /// The StatefulSet, once it is as it should be.
    set: Option<Arc<Object>>,
    pub growing_volumes: u32,
    /// The first that was met.
    pub problem: Option<Problem>,
    /// When to look again for what no watch will bring.
    pub look_again: Option<Duration>,
}

/// What the pool's pods mount.
struct Mounts {
    config_maps: BTreeMap<String, Value>,
    credentials: Value,
}

impl Mounts {
    fn digest_for(&self, pod: &Pod) -> Digest {
        let maps = (pod.config_maps()).filter_map(|map| self.config_maps.get(map)?.as_object());
        let is_own = |file: &str| file.split('.').next() == Some(&pod.object.name);
        let own_files = Vec::from_iter(maps.flatten().filter(|(file, _)| is_own(file)));
        Digest::of(&(own_files, &self.credentials))
    }
}

impl<'a> Repair<'a> {
    pub fn new(controller: &'a Controller, pool: &'a render::Pool<'a>, revision: Revision) -> Self {
        Self {
            controller,
            cache: &controller.cache,
            fence: &controller.fence,
            look_again: None,
            pool,
            revision,
            pods: Vec::new(),
            set: None,
            growing_volumes: 0,
            problem: None,
        }
    }

    pub async fn run(&mut self) -> anyhow::Result<()> {
        let mounts = self.write_mounts().await?;
        // A pod must not be made before its files are there, nor mount a stranger's.
        if self.problem.is_none() {
            self.hasten_a_full_stop().await?;
            self.write_stateful_set().await?;
        }
        // Asked before the pods are listed: until then, one may yet be made from the old template.
        let is_taken_up = self.is_set_taken_up();
        self.pods = self.find_pods();
        self.mark_pods(&mounts).await?;
        self.grow_claims().await?;
        if is_taken_up {
            self.prune_config_maps(&mounts).await?;
            self.explain_missing_pods().await;
        }
        Ok(())
    }

    /// An etcd waits seven seconds for its clients' watches to end, and as long for a successor to take
    /// its leadership. When a restore stops every broker, that only makes the outage longer. A kubelet
    /// keeps to the first grace period that it hears of, so this comes before the StatefulSet shrinks.
    async fn hasten_a_full_stop(&mut self) -> Result<(), fence::Error> {
        if self.pool.spec.replicas > 0 || self.pool.spec.brokers.is_empty() {
            return Ok(());
        }
        let mut pods = self.find_pods();
        pods.retain(|pod| {
            pod.value["metadata"]["labels"][labels::SERVING] == "true" && !pod.object.terminating
        });
        let stops = pods.iter().map(async |pod| {
            if pod.leads(self.pool).await {
                sleep(FOLLOWERS_FIRST).await;
            }
            (self.fence)
                .delete_within(&pod.object, self.revision, Some(1))
                .await
        });
        for deleted in join_all(stops).await {
            self.sift(deleted)?;
        }
        Ok(())
    }

    /// Notes a problem if the API server would refuse the next pod of that broker.
    pub async fn try_pod(&mut self, broker: &str) {
        let Some(set) = self.set.as_ref().filter(|_| self.problem.is_none()) else {
            return;
        };
        let pod = render::dry_run::pod(
            &serde_json::from_value(set.value()).unwrap_or_default(),
            broker,
        );
        if let Some(words) = self.controller.dry_runner.objection(&pod).await {
            let message = format!("the API server rejects a new pod for {broker}: {words}");
            self.note(Problem::new(Reason::ObjectRejected, message));
        }
    }

    /// Kubernetes tells of a refused pod only in an Event, which is gone after an hour.
    async fn explain_missing_pods(&mut self) {
        let (cluster, spec, missing) = (self.cluster(), self.pool.spec, &self.controller.missing);
        let mut overdue = None;
        for broker in (0..spec.replicas).map(|ordinal| cluster.broker_name(&spec.pool, ordinal)) {
            let what = format!("{}/{broker}", cluster.namespace);
            if self.pods.iter().any(|pod| *pod.object.name == broker) {
                missing.end(&what);
                continue;
            }
            match TIME_TO_MAKE_A_POD.checked_sub(missing.note(what)) {
                Some(left) => drop(self.look_again.get_or_insert(left)),
                None => drop(overdue.get_or_insert(broker)),
            }
        }
        // A pool's pods share a template, so one stands for all.
        if let Some(broker) = overdue {
            self.try_pod(&broker).await;
        }
    }

    pub fn ready_pods(&self) -> u32 {
        self.pods.iter().map(|pod| u32::from(pod.is_ready())).sum()
    }

    /// Waits a moment for Kubernetes to see the StatefulSet as it should be, and says whether it
    /// has. Only then does a new pod get the pool's template.
    pub async fn set_gets_taken_up(&self) -> bool {
        let taken_up = self.cache.until(|| self.is_set_taken_up());
        timeout(TIME_TO_TAKE_UP, taken_up).await.is_ok()
    }

    fn is_set_taken_up(&self) -> bool {
        let live = self.ours(Kind::StatefulSet, &self.pool.name());
        live.zip(self.set.as_ref()).is_some_and(|(live, written)| {
            let observed = live.value()["status"]["observedGeneration"].as_i64();
            live.uid == written.uid && observed == written.generation
        })
    }

    async fn write_mounts(&mut self) -> anyhow::Result<Mounts> {
        let pool = self.pool;
        let data = |written: Option<Arc<Object>>| {
            written.map_or(Value::Null, |object| object.value()["data"].take())
        };
        let mut config_maps = BTreeMap::new();
        for (digest, template) in &pool.spec.templates {
            let written = self.ensure(&pool.config_map(digest, template)).await?;
            config_maps.insert(pool.config_map_name(digest), data(written));
        }

        let live = self.ours(Kind::Secret, &pool.credentials_name());
        let live = live.and_then(|secret| secret.decode().ok());
        let credentials = match pool.credentials(live.as_ref(), Timestamp::now()) {
            Ok(wanted) => data(self.ensure(&wanted).await?),
            Err(cause) => {
                let message = format!(
                    "cannot issue the certificates of {}: {cause}; check spec.tls.extraNames",
                    pool.name()
                );
                self.note(Problem::new(Reason::InvalidSpec, message));
                Value::Null
            }
        };
        Ok(Mounts {
            config_maps,
            credentials,
        })
    }

    async fn write_stateful_set(&mut self) -> anyhow::Result<()> {
        let pool = self.pool;
        let template = pool.spec.templates.get(&pool.spec.template);
        let template = template.context("the NodePool does not hold the template that it names")?;
        let live = self.ours(Kind::StatefulSet, &pool.name());
        let live = live.map(|set| set.value());
        let mut wanted = pool.stateful_set(template, live.as_ref());

        let present = live.and_then(|set| set["spec"]["replicas"].as_u64()?.try_into().ok());
        let awaited =
            (pool.spec).first_awaiting(present.unwrap_or(0), |it| self.claim(it).is_some());
        if let Some((ordinal, _)) = awaited {
            wanted["spec"]["replicas"] = ordinal.into();
        }
        self.set = self.ensure(&wanted).await?;
        if let Some((_, broker)) = awaited {
            let message = format!(
                "the claim {} is missing, and no empty one is made in its place. Restore it, with \
                 its labels; or to go on without its data, run `stretchplane broker replace \
                 {}/{broker}`; or to start empty, delete the StretchCluster and its volumes",
                render::claim_name(broker),
                self.cluster().namespace,
            );
            self.note(Problem::new(Reason::VolumeMissing, message));
        }
        Ok(())
    }

    fn claim(&self, broker: &str) -> Option<Arc<Object>> {
        let (namespace, name) = (&self.cluster().namespace, render::claim_name(broker));
        let claim = self
            .cache
            .get(Kind::PersistentVolumeClaim, namespace, &name);
        claim.filter(|claim| claim.cluster == *self.cluster() && !claim.terminating)
    }

    /// A label does not make a pod a broker: it must be the StatefulSet's, or have a broker's name.
    fn find_pods(&self) -> Vec<Pod> {
        let name = self.pool.name();
        let is_our_set = |owner: &Value| owner["kind"] == "StatefulSet" && owner["name"] == name;
        // A pod can have no owner, as after `--cascade=orphan`. It is reported as a broker all the
        // same, so a step that did not find it would be ordered again and again.
        let is_ours = |pod: &Pod| {
            let owners = &pod.value["metadata"]["ownerReferences"];
            let is_broker =
                || (self.pool.spec.brokers.iter()).any(|it| it.name == *pod.object.name);
            items(owners).any(is_our_set) || (items(owners).next().is_none() && is_broker())
        };
        let all = self.cache.of(self.cluster(), Kind::Pod).into_iter();
        all.map(|object| Pod {
            value: object.value(),
            object,
        })
        .filter(is_ours)
        .collect()
    }

    async fn mark_pods(&mut self, mounts: &Mounts) -> anyhow::Result<()> {
        let staying = Vec::from_iter(self.pods.iter().filter(|pod| !pod.object.terminating));
        let admissions = try_join_all(staying.iter().map(|pod| service::admit(self.pool, pod)));
        let mut patches = Vec::new();
        for (pod, mut admission) in staying.iter().zip(admissions.await?) {
            if admission.is_awaited {
                self.look_again = Some(ASK_A_SILENT_BROKER);
            }
            admission.marks["annotations"][FILES] = json!(mounts.digest_for(pod));
            let answering = &self.controller.answering;
            if let Some(answers) = answering.has(self.cluster(), &pod.object.uid) {
                admission.marks["labels"][labels::ANSWERING] = json!(answers.to_string());
            }
            if !covers(&pod.value["metadata"], &admission.marks) {
                patches.push((pod.object.clone(), json!({"metadata": admission.marks})));
            }
        }
        for (pod, patch) in patches {
            let patched = self.fence.patch(&pod, patch).await;
            self.sift(patched)?;
        }
        Ok(())
    }

    async fn grow_claims(&mut self) -> Result<(), fence::Error> {
        let pool = self.pool;
        let Some(size) = &pool.spec.storage.size else {
            return Ok(());
        };
        let is_below = |amount: &Value| {
            let amount = serde_json::from_value::<Quantity>(amount.clone());
            amount.is_ok_and(|amount| amount.millis() < size.millis())
        };
        for broker in &pool.spec.brokers {
            let Some(claim) = self.claim(&broker.name) else {
                continue;
            };
            // A claim has no capacity until it is bound, and cannot be changed before then.
            let value = claim.value();
            if !is_below(&value["status"]["capacity"]["storage"]) {
                continue;
            }
            self.growing_volumes += 1;
            if is_below(&value["spec"]["resources"]["requests"]["storage"]) {
                let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
                let patched = self.fence.patch(&claim, patch).await;
                self.sift(patched)?;
            }
        }
        Ok(())
    }

    async fn prune_config_maps(&mut self, mounts: &Mounts) -> Result<(), fence::Error> {
        for map in self.cache.of(self.cluster(), Kind::ConfigMap) {
            let is_needed = mounts.config_maps.contains_key(&*map.name)
                || (self.pods.iter().flat_map(Pod::config_maps)).any(|name| *name == *map.name);
            if !is_needed
                && map.is_ours()
                && map.value()["metadata"]["labels"][labels::POOL] == self.pool.spec.pool
            {
                let deleted = self.fence.delete(&map, self.revision).await;
                self.sift(deleted)?;
            }
        }
        Ok(())
    }

    async fn ensure(&mut self, wanted: &Value) -> Result<Option<Arc<Object>>, fence::Error> {
        let ensured = (self.fence)
            .ensure(self.cluster(), self.revision, wanted)
            .await;
        self.sift(ensured)
    }

    /// Notes a failure that only a person can mend, and passes any other on.
    fn sift<T>(&mut self, result: Result<T, fence::Error>) -> Result<Option<T>, fence::Error> {
        match result.as_ref().err().and_then(fence::Error::problem) {
            Some(problem) => {
                self.note(problem);
                Ok(None)
            }
            None => result.map(Some),
        }
    }

    fn note(&mut self, problem: Problem) {
        self.problem.get_or_insert(problem);
    }

    pub fn ours(&self, kind: Kind, name: &str) -> Option<Arc<Object>> {
        let object = self.cache.get(kind, &self.cluster().namespace, name);
        object.filter(|object| object.is_ours() && object.cluster == *self.cluster())
    }

    pub fn cluster(&self) -> &'a ClusterKey {
        &self.pool.site.cluster
    }
}
