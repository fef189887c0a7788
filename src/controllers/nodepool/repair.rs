//! Brings a pool's objects into line with its NodePool. It deletes no pod and no claim.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api::{Digest, Problem, Quantity, Reason, labels};
use crate::cluster::{Cache, Fence, Kind, Object, fence, items};
use crate::names::{ClusterKey, Revision};
use crate::render;

/// On a pod: the digest of its files. A kubelet refreshes a pod's volumes at once when the pod
/// changes, and otherwise only after a minute or so.
const FILES: &str = "stretchplane.dev/files";
/// To end the pass instead would cost a write of status, a commit, and a write in every member.
/// It is short, since the engine's consent to the restart ages meanwhile.
const TIME_TO_TAKE_UP: Duration = Duration::from_secs(1);

pub struct Repair<'a> {
    cache: &'a Cache,
    pub fence: &'a Fence,
    pub pool: &'a render::Pool<'a>,
    pub revision: Revision,
    pub pods: Vec<Pod>,
    /// The StatefulSet, once it is as it should be.
    set: Option<Arc<Object>>,
    pub growing_volumes: u32,
    /// The first that was met.
    pub problem: Option<Problem>,
}

pub struct Pod {
    pub object: Arc<Object>,
    value: Value,
}

/// What the pool's pods mount.
struct Mounts {
    config_maps: BTreeMap<String, Value>,
    credentials: Value,
}

impl<'a> Repair<'a> {
    pub fn new(
        cache: &'a Cache,
        fence: &'a Fence,
        pool: &'a render::Pool<'a>,
        revision: Revision,
    ) -> Self {
        Self {
            cache,
            fence,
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
            self.write_stateful_set().await?;
        }
        // Asked before the pods are listed: until then, one may yet be made from the old template.
        let is_taken_up = self.is_set_taken_up();
        self.pods = self.find_pods();
        self.mark_pods(&mounts).await?;
        self.grow_claims().await?;
        if is_taken_up {
            self.prune_config_maps(&mounts).await?;
        }
        Ok(())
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
        let wanted = pool.stateful_set(template, live.map(|set| set.value()).as_ref());
        self.set = self.ensure(&wanted).await?;
        Ok(())
    }

    /// A label does not make a pod a broker: it must be the StatefulSet's.
    fn find_pods(&self) -> Vec<Pod> {
        let name = self.pool.name();
        let is_our_set = |owner: &Value| owner["kind"] == "StatefulSet" && owner["name"] == name;
        let all = self.cache.of(self.cluster(), Kind::Pod).into_iter();
        all.map(|object| Pod {
            value: object.value(),
            object,
        })
        .filter(|pod| items(&pod.value["metadata"]["ownerReferences"]).any(is_our_set))
        .collect()
    }

    async fn mark_pods(&mut self, mounts: &Mounts) -> Result<(), fence::Error> {
        let staying = self.pods.iter().filter(|pod| !pod.object.terminating);
        let patches: Vec<_> = staying
            .filter_map(|pod| Some((pod.object.clone(), self.marks(pod, mounts)?)))
            .collect();
        for (pod, patch) in patches {
            let patched = self.fence.patch(&pod, patch).await;
            self.sift(patched)?;
        }
        Ok(())
    }

    /// `None` if the pod has them already.
    fn marks(&self, pod: &Pod, mounts: &Mounts) -> Option<Value> {
        let name = &*pod.object.name;
        let mut brokers = self.pool.spec.brokers.iter();
        let serving = brokers.any(|broker| broker.name == name && broker.serving);
        let serving = serving.to_string();

        let maps = (pod.config_maps()).filter_map(|map| mounts.config_maps.get(map)?.as_object());
        let own_files = maps
            .flatten()
            .filter(|(file, _)| file.split('.').next() == Some(name));
        let files = Digest::of(&(own_files.collect::<Vec<_>>(), &mounts.credentials)).to_string();

        let metadata = &pod.value["metadata"];
        let is_marked = metadata["labels"][labels::SERVING] == serving
            && metadata["annotations"][FILES] == files;
        let marks = json!({"labels": {labels::SERVING: serving}, "annotations": {FILES: files}});
        (!is_marked).then(|| json!({"metadata": marks}))
    }

    async fn grow_claims(&mut self) -> Result<(), fence::Error> {
        let (pool, namespace) = (self.pool, &self.cluster().namespace);
        let Some(size) = &pool.spec.storage.size else {
            return Ok(());
        };
        let is_below = |amount: &Value| {
            let amount = serde_json::from_value::<Quantity>(amount.clone());
            amount.is_ok_and(|amount| amount.millis() < size.millis())
        };
        for broker in &pool.spec.brokers {
            let name = render::claim_name(&broker.name);
            let claim = (self
                .cache
                .get(Kind::PersistentVolumeClaim, namespace, &name))
            .filter(|claim| claim.cluster == *self.cluster() && !claim.terminating);
            let Some(claim) = claim else { continue };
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

    fn ours(&self, kind: Kind, name: &str) -> Option<Arc<Object>> {
        let object = self.cache.get(kind, &self.cluster().namespace, name);
        object.filter(|object| object.is_ours() && object.cluster == *self.cluster())
    }

    fn cluster(&self) -> &'a ClusterKey {
        &self.pool.site.cluster
    }
}

impl Pod {
    pub fn address(&self) -> Option<IpAddr> {
        self.value["status"]["podIP"].as_str()?.parse().ok()
    }

    /// The broker's container is running.
    pub fn is_running(&self) -> bool {
        items(&self.value["status"]["containerStatuses"])
            .any(|it| it["name"] == render::CONTAINER && it["state"]["running"].is_object())
    }

    fn is_ready(&self) -> bool {
        let mut conditions = items(&self.value["status"]["conditions"]);
        !self.object.terminating
            && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    fn config_maps(&self) -> impl Iterator<Item = &str> {
        let volumes = items(&self.value["spec"]["volumes"]);
        volumes.filter_map(|volume| volume["configMap"]["name"].as_str())
    }
}
