//! An agent's pod, and what it mounts.
//!
//! It is a broker's pod with other containers, so it may run wherever a broker may, and is as
//! confined. It is a bare pod, since its NodePool makes another whenever one is missing.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde_json::{Value, json};

use super::certificate::{self, Data, text};
use super::pool::DATA_VOLUME;
use super::secrets::secret;
use super::{Object, Pool, claim_name, object, pod};
use crate::agent::{self, Address};
use crate::api::{ArchiveOrder, BrokerTemplate, Client, Digest, SeedOrder, Store, labels};
use crate::engine::{self};
use crate::names::ClusterKey;
use crate::pki;
use crate::plan::Holder;

/// The values of [`labels::AGENT`]. Each also names the container that does that job.
pub const ARCHIVE: &str = "archive";
pub const SEED: &str = "seed";

const CREDENTIALS: &str = "/etc/stretchplane/agent";
const KEYS: &str = "/etc/stretchplane/store";
const TOOLS: &str = "/opt/stretchplane";
const WORK: &str = "/work";

/// The operator's own image, which agents run too.
#[derive(Clone, Debug)]
pub struct Image {
    pub name: String,
    pub pull_policy: Option<String>,
}

/// An agent's value of [`labels::CLUSTER`]. It is not the brokers', or their Services and their
/// budget would take it for one of them.
pub fn cluster_label(cluster: &ClusterKey) -> String {
    format!("{}.agent", cluster.name)
}

/// The agents beside one pool.
pub struct Agents<'a> {
    pub pool: &'a Pool<'a>,
    pub template: &'a BrokerTemplate,
    pub image: &'a Image,
}

impl Agents<'_> {
    pub fn archiver(&self, order: &ArchiveOrder) -> Object {
        let arguments = |job| self.arguments(job, order, "--address=$(POD_IP)");
        let mut containers = vec![self.in_our_image(ARCHIVE, arguments(ARCHIVE))];
        containers[0]["ports"] = json!([{"name": "agent", "containerPort": agent::PORT}]);
        if order
            .backup
            .policy()
            .is_ok_and(|policy| policy.trials.is_some())
        {
            containers.push(self.in_the_engines_image("verify", arguments("verify")));
        }
        let spec = json!({"restartPolicy": "Always", "containers": containers});
        let store = Some(&order.backup.store);
        self.pod(
            ARCHIVE,
            Digest::of(order),
            store,
            spec,
            json!({"emptyDir": {}}),
        )
    }

    pub fn seeder(&self, order: &SeedOrder) -> Object {
        let peer_url = format!(
            "--peer-url={}",
            engine::etcd_peer_url(self.pool.site, &order.broker)
        );
        let container = self.in_the_engines_image(SEED, self.arguments(SEED, order, &peer_url));
        let spec = json!({"restartPolicy": "OnFailure", "containers": [container]});
        let volume = json!({"persistentVolumeClaim": {"claimName": claim_name(&order.broker)}});
        self.pod(SEED, Digest::of(order), order.stock.store(), spec, volume)
    }

    /// `own` holds the fields of its spec that are particular to the job.
    fn pod(
        &self,
        job: &str,
        order: Digest,
        store: Option<&Store>,
        own: Value,
        mut work: Value,
    ) -> Object {
        let (pool, cluster) = (self.pool, &self.pool.site.cluster);
        let mut spec = pod::template(pool, self.template)["spec"].take();
        // Rules that keep brokers apart would keep an agent from its broker's node.
        spec["affinity"] = json!({"nodeAffinity": spec["affinity"]["nodeAffinity"]});
        spec["topologySpreadConstraints"] = Value::Null;
        spec["terminationGracePeriodSeconds"] = json!(10);
        for (field, value) in own.as_object().into_iter().flatten() {
            spec[field] = value.clone();
        }
        let install = ["agent", "install", &format!("{TOOLS}/stretchplane")].map(str::to_owned);
        spec["initContainers"] = json!([self.in_our_image("install", install.into())]);

        work["name"] = json!(DATA_VOLUME);
        // Optional, so that the agent starts, and says in words of its own what is missing.
        let keys = match store.and_then(Store::secret) {
            Some(name) => json!({"name": "keys", "secret": {"secretName": name, "optional": true}}),
            None => json!({"name": "keys", "emptyDir": {}}),
        };
        spec["volumes"] = json!([
            work,
            keys,
            {"name": "tools", "emptyDir": {}},
            {"name": "credentials", "secret": {"secretName": pool.agent_secret_name()}},
        ]);

        let mut marks = json!(self.template.pod_template.labels);
        if let Some(account) = store.and_then(Store::service_account) {
            spec["serviceAccountName"] = json!(account);
            marks["azure.workload.identity/use"] = json!("true");
        }
        marks[labels::CLUSTER] = json!(cluster_label(cluster));
        marks[labels::POOL] = json!(pool.spec.pool);
        (marks[labels::AGENT], marks[labels::ORDER]) = (json!(job), json!(order));

        // A pod cannot be changed, so another spec is another pod. So is another CA, or the agent
        // would go on with the old one until its kubelet came round to refreshing the files.
        let trusted = (pool.secrets.authority_for(Holder::Client)).map(|it| it.certificate);
        let name = format!(
            "{}-{job}-{}",
            pool.name(),
            Digest::of(&(&spec, &marks, trusted))
        );
        let mut pod = pool.owned(object(cluster, "v1", "Pod", &name));
        (pod["metadata"]["labels"], pod["spec"]) = (marks, spec);
        pod
    }

    fn arguments(&self, job: &str, order: &impl Serialize, last: &str) -> Vec<String> {
        // Kubernetes would fill in a `$(NAME)` that a user's URL happens to hold.
        let order = json!(order).to_string().replace('$', "$$");
        vec![
            "agent".to_owned(),
            job.to_owned(),
            format!("--stretch-cluster={}", self.pool.site.cluster),
            format!("--credentials={CREDENTIALS}"),
            format!("--keys={KEYS}"),
            format!("--work={WORK}"),
            format!("--order={order}"),
            last.to_owned(),
        ]
    }

    fn in_our_image(&self, name: &str, arguments: Vec<String>) -> Value {
        let mut container = self.in_the_engines_image(name, arguments);
        container["image"] = json!(self.image.name);
        container["imagePullPolicy"] = json!(self.image.pull_policy);
        container["command"] = Value::Null;
        container
    }

    fn in_the_engines_image(&self, name: &str, arguments: Vec<String>) -> Value {
        let broker = pod::template(self.pool, self.template)["spec"]["containers"][0].take();
        // A scratch etcd holds what a broker holds, but only now and then, so little is reserved.
        let limits = &broker["resources"]["limits"];
        let limits = ["cpu", "memory"]
            .into_iter()
            .filter_map(|it| Some((it, limits.get(it)?.clone())));
        json!({
            "name": name,
            "image": broker["image"],
            "imagePullPolicy": broker["imagePullPolicy"],
            "command": [format!("{TOOLS}/stretchplane")],
            "args": arguments,
            "env": broker["env"],
            "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": Value::from_iter(limits)},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": broker["securityContext"],
            "volumeMounts": [
                {"name": DATA_VOLUME, "mountPath": WORK},
                {"name": "tools", "mountPath": TOOLS},
                {"name": "keys", "mountPath": KEYS, "readOnly": true},
                {"name": "credentials", "mountPath": CREDENTIALS, "readOnly": true},
            ],
        })
    }
}

impl Pool<'_> {
    pub fn agent_secret_name(&self) -> String {
        let [_, for_agents] = self.site.cluster.pool_secret_names(&self.spec.pool);
        for_agents
    }

    /// The certificate in `live` is kept while it serves.
    pub fn agent_secret(
        &self,
        live: Option<&Secret>,
        now: Timestamp,
    ) -> Result<Object, pki::Error> {
        let engine = engine::of(self.site.shape.engine);
        let mut brokers = Vec::from_iter(&self.spec.peers);
        brokers.sort_by_key(|name| self.spec.brokers.iter().all(|own| own.name != **name));
        let address = |broker: &String| Address {
            url: engine.endpoint(self.site, broker),
            metrics: format!(
                "http://{}:{}/metrics",
                self.site.host(broker),
                engine.workload().metrics_port
            ),
        };
        let brokers = Vec::from_iter(brokers.into_iter().map(address));
        let mut data = Data::from([
            (agent::BROKERS, text(&json!(brokers).to_string())),
            (agent::TOKEN, text(&self.secrets.agent_token())),
        ]);
        data.extend(certificate::for_client(
            Client::OPERATOR,
            self.secrets,
            live,
            now,
        )?);
        Ok(self.owned(secret(&self.site.cluster, &self.agent_secret_name(), &data)))
    }
}
