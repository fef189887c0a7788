//! An agent's pod, and what it mounts.
//!
//! It is a broker's pod with other containers, so it may run wherever a broker may, and is as
//! confined. It is a bare pod, since its NodePool makes another whenever one is missing.
//!
//! The engine's image is of an author's choosing, so it never shares a container with a Secret. Where
//! an agent needs the engine's programs, a second container runs them for it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde_json::{Value, json};

use super::certificate::{self, Data, text};
use super::pool::DATA_VOLUME;
use super::secrets::secret;
use super::{Object, Pool, claim_name, object, pod};
use crate::agent::{self, Address};
use crate::api::{
    ArchiveOrder, Backup, BrokerTemplate, Client, Digest, JobOrder, SeedOrder, Store, Task, labels,
};
use crate::engine::{self, LEAF_LIFETIME, credential};
use crate::names::ClusterKey;
use crate::pki::{self, Leaf, Usage};
use crate::plan::Holder;

/// The values of [`labels::AGENT`]. Each also names the container that does that job.
pub const ARCHIVE: &str = "archive";
pub const VERIFY: &str = "verify";
pub const SEED: &str = "seed";
pub const JOB: &str = "job";
/// The container that has the engine's programs.
pub const ENGINE: &str = "engine";

const CREDENTIALS: &str = "/etc/stretchplane/agent";
const KEYS: &str = "/etc/stretchplane/store";
const ENCRYPTION: &str = "/etc/stretchplane/encryption";
const TOOLS: &str = "/opt/stretchplane";
const SOCKET: &str = "/opt/stretchplane/programs.sock";
const WORK: &str = "/work";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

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

/// What is particular to one agent's pod.
struct Part<'a> {
    job: &'static str,
    /// The value of [`labels::ORDER`].
    name: Digest,
    order: Value,
    more_arguments: Vec<String>,
    store: Option<&'a Store>,
    /// Has its resources.
    backup: Option<&'a Backup>,
    disk: Disk<'a>,
    /// The image whose programs it needs, if any.
    engine_image: Option<&'a str>,
    pull_secrets: Option<&'a BTreeSet<String>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Disk<'a> {
    /// `kubectl drain` refuses a pod that has an `emptyDir`, so the one that always runs has none.
    None,
    Scratch,
    VolumeOf {
        broker: &'a str,
        is_read_only: bool,
    },
}

impl<'a> Part<'a> {
    fn new(job: &'static str, order: &impl Serialize, disk: Disk<'a>) -> Self {
        Self {
            job,
            name: Digest::of(order),
            order: json!(order),
            more_arguments: Vec::new(),
            store: None,
            backup: None,
            disk,
            engine_image: None,
            pull_secrets: None,
        }
    }

    fn of(self, backup: &'a Backup) -> Self {
        Self {
            store: Some(&backup.store),
            backup: Some(backup),
            ..self
        }
    }
}

impl Agents<'_> {
    pub fn archiver(&self, order: &ArchiveOrder) -> Object {
        self.pod(Part {
            more_arguments: vec!["--address=$(POD_IP)".to_owned()],
            ..Part::new(ARCHIVE, order, Disk::None).of(&order.backup)
        })
    }

    /// `ticket` is the one that its archiver has given out.
    pub fn verifier(&self, order: &ArchiveOrder, ticket: &Digest) -> Object {
        self.pod(Part {
            name: ticket.clone(),
            engine_image: Some(&self.template.image),
            ..Part::new(VERIFY, order, Disk::Scratch).of(&order.backup)
        })
    }

    pub fn seeder(&self, order: &SeedOrder) -> Object {
        let (site, broker) = (self.pool.site, &*order.broker);
        let quota = engine::of(site.shape.engine).quota(&self.template.config);
        let peer_url = format!("--peer-url={}", engine::etcd_peer_url(site, broker));
        let is_read_only = false;
        self.pod(Part {
            more_arguments: quota
                .map(|bytes| format!("--quota={bytes}"))
                .into_iter()
                .chain([peer_url])
                .collect(),
            engine_image: Some(&self.template.image),
            store: order.stock.store(),
            backup: order.present.as_ref().map(|present| &present.backup),
            ..Part::new(
                SEED,
                order,
                Disk::VolumeOf {
                    broker,
                    is_read_only,
                },
            )
        })
    }

    pub fn job(&self, broker: &str, order: &JobOrder) -> Object {
        let part = match &order.task {
            Task::Prefix { engine, .. } => Part {
                engine_image: Some(&self.template.image),
                ..Part::new(JOB, order, Disk::Scratch).of(&engine.backup)
            },
            Task::Volume { .. } => {
                let is_read_only = order.task.only_looks();
                Part::new(
                    JOB,
                    order,
                    Disk::VolumeOf {
                        broker,
                        is_read_only,
                    },
                )
            }
            Task::Lineages { backup, .. } => Part::new(JOB, order, Disk::None).of(backup),
            Task::Version {
                image,
                pull_secrets,
                ..
            } => Part {
                engine_image: Some(image),
                pull_secrets: Some(pull_secrets),
                ..Part::new(JOB, order, Disk::None)
            },
        };
        let name = order.digest_for(broker);
        self.pod(Part { name, ..part })
    }

    fn pod(&self, part: Part<'_>) -> Object {
        let (pool, cluster) = (self.pool, &self.pool.site.cluster);
        let mut spec = pod::template(pool, self.template)["spec"].take();
        let (volumes, mounts): (Vec<_>, Vec<_>) = self.volumes(&part).into_iter().unzip();
        let broker = spec["containers"][0].take();
        let mut agent = self.container(&part, &broker);
        agent["volumeMounts"] = json!(mounts);
        spec["containers"] = json!([agent]);
        if let Some(image) = part.engine_image {
            let (install, engine) = engine_containers(&agent, image, &broker);
            let variable = json!({"name": agent::PROGRAMS_SOCKET, "value": SOCKET});
            agent["env"]
                .as_array_mut()
                .into_iter()
                .for_each(|env| env.push(variable.clone()));
            // What is reserved once is enough, as the two take turns.
            agent["resources"]["requests"] = least_requests();
            (spec["initContainers"], spec["containers"]) =
                (json!([install]), json!([agent, engine]));
        }
        if let Some(names) = part.pull_secrets.filter(|names| !names.is_empty()) {
            spec["imagePullSecrets"] = names.iter().map(|name| json!({"name": name})).collect();
        }
        spec["volumes"] = json!(volumes);
        spec["restartPolicy"] = json!(match part.job {
            ARCHIVE => "Always",
            // Its archiver decides when to try again.
            VERIFY => "Never",
            _ => "OnFailure",
        });
        // Rules that keep brokers apart would keep an agent from its broker's node.
        spec["affinity"] = json!({"nodeAffinity": spec["affinity"]["nodeAffinity"]});
        spec["topologySpreadConstraints"] = Value::Null;
        spec["terminationGracePeriodSeconds"] = json!(10);

        let mut marks = json!(self.template.pod_template.labels);
        if let Some(account) = part.store.and_then(Store::service_account) {
            spec["serviceAccountName"] = json!(account);
            marks["azure.workload.identity/use"] = json!("true");
        }
        marks[labels::CLUSTER] = json!(cluster_label(cluster));
        marks[labels::POOL] = json!(pool.spec.pool);
        (marks[labels::AGENT], marks[labels::ORDER]) = (json!(part.job), json!(part.name));
        // A mesh must treat it as it does the brokers. An autoscaler need not.
        let mut annotations = self.template.pod_template.annotations.clone();
        if matches!(part.job, ARCHIVE | VERIFY) {
            annotations.insert(SAFE_TO_EVICT.to_owned(), "true".to_owned());
            annotations.remove(DO_NOT_DISRUPT);
        }

        // A pod cannot be changed, so another spec is another pod. So is another CA, or the agent
        // would go on with the old one until its kubelet came round to refreshing the files.
        let trusted = (pool.secrets.authority_for(Holder::Client)).map(|it| it.certificate);
        let digest = Digest::of(&(&spec, &marks, &annotations, trusted));
        let name = format!("{}-{}-{digest}", pool.name(), part.job);
        let mut pod = pool.owned(object(cluster, "v1", "Pod", &name));
        for (key, value) in annotations {
            pod["metadata"]["annotations"][key] = json!(value);
        }
        (pod["metadata"]["labels"], pod["spec"]) = (marks, spec);
        pod
    }

    /// Each with its mount.
    fn volumes(&self, part: &Part<'_>) -> Vec<(Value, Value)> {
        // Optional, so that the agent starts, and says in words of its own what is missing.
        let of_the_user = |name: &str| json!({"secret": {"secretName": name, "optional": true}});
        let scratch = || json!({"emptyDir": {}});
        let work = match part.disk {
            Disk::None => None,
            Disk::Scratch => Some(scratch()),
            Disk::VolumeOf {
                broker,
                is_read_only,
            } => Some(
                json!({"persistentVolumeClaim": {"claimName": claim_name(broker), "readOnly": is_read_only}}),
            ),
        };
        let credentials = json!({"secret": {"secretName": self.pool.agent_secret_name()}});
        let sources = [
            (DATA_VOLUME, WORK, work),
            ("tools", TOOLS, part.engine_image.map(|_| scratch())),
            (
                "keys",
                KEYS,
                part.store.and_then(Store::secret).map(of_the_user),
            ),
            (
                "encryption",
                ENCRYPTION,
                part.store
                    .and_then(Store::encryption_secret)
                    .map(of_the_user),
            ),
            ("credentials", CREDENTIALS, Some(credentials)),
        ];
        let volumes = sources.into_iter().filter_map(|(name, path, source)| {
            let mut volume = source?;
            volume["name"] = json!(name);
            Some((volume, json!({"name": name, "mountPath": path})))
        });
        volumes.collect()
    }

    /// The agent itself, in our own image.
    fn container(&self, part: &Part<'_>, broker: &Value) -> Value {
        let arguments = [
            "agent".to_owned(),
            part.job.to_owned(),
            format!("--stretch-cluster={}", self.pool.site.cluster),
            format!("--credentials={CREDENTIALS}"),
            format!("--keys={KEYS}"),
            format!("--encryption={ENCRYPTION}"),
            format!("--work={WORK}"),
            // Kubernetes would fill in a `$(NAME)` that a user's URL or prefix happens to hold.
            format!("--order={}", part.order.to_string().replace('$', "$$")),
        ];
        let port = json!({"name": "agent", "containerPort": agent::PORT});
        json!({
            "name": part.job,
            "image": self.image.name,
            "imagePullPolicy": self.image.pull_policy,
            "args": Vec::from_iter(arguments.iter().chain(&part.more_arguments)),
            "env": broker["env"],
            "ports": (part.job == ARCHIVE).then_some([port]),
            "resources": resources(part, &broker["resources"]["limits"]),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": broker["securityContext"],
        })
    }
}

/// One that copies our binary, and one in which that copy runs the programs of `image` for `agent`.
fn engine_containers(agent: &Value, image: &str, broker: &Value) -> (Value, Value) {
    let (program, mut install) = (format!("{TOOLS}/stretchplane"), agent.clone());
    let mounts = install["volumeMounts"].as_array_mut();
    mounts.into_iter().for_each(|mounts| {
        mounts.retain(|it| [TOOLS, WORK].iter().any(|path| it["mountPath"] == *path))
    });
    let mut engine = install.clone();
    (install["name"], install["args"]) = (json!("install"), json!(["agent", "install", program]));
    (engine["name"], engine["command"]) = (json!(ENGINE), json!([program]));
    (engine["image"], engine["imagePullPolicy"]) =
        (json!(image), broker["imagePullPolicy"].clone());
    engine["args"] = json!(["agent", "programs", SOCKET]);
    (install, engine)
}

fn least_requests() -> Value {
    json!({"cpu": "10m", "memory": "32Mi"})
}

/// A scratch etcd holds what a broker holds, but only now and then, so little is reserved.
fn resources(part: &Part<'_>, brokers_limits: &Value) -> Value {
    let limits = ["cpu", "memory"]
        .into_iter()
        .filter_map(|it| Some((it, brokers_limits.get(it)?.clone())));
    let mut resources = json!({"requests": least_requests(), "limits": Value::from_iter(limits)});
    let Some(asked) = part.backup.and_then(|backup| backup.resources.as_ref()) else {
        return resources;
    };
    let is_used =
        |(name, _): &(&String, _)| *name != "ephemeral-storage" || part.disk == Disk::Scratch;
    for (name, amount) in asked.requests.iter().filter(is_used) {
        resources["requests"][name] = json!(amount);
        // The brokers' limit may be lower.
        resources["limits"]
            .as_object_mut()
            .map(|limits| limits.remove(name));
    }
    for (name, amount) in asked.limits.iter().filter(is_used) {
        resources["limits"][name] = json!(amount);
    }
    resources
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
        if let Some(authority) = self.secrets.authority_for(Holder::PeerPort) {
            let leaf = Leaf {
                common_name: agent::SERVER_NAME.to_owned(),
                names: vec![agent::SERVER_NAME.to_owned()],
                usage: Usage::Server,
                lifetime: LEAF_LIFETIME,
            };
            data.extend(certificate::keep(
                credential::PEER,
                &leaf,
                &authority,
                live,
                now,
            )?);
        }
        Ok(self.owned(secret(&self.site.cluster, &self.agent_secret_name(), &data)))
    }
}
