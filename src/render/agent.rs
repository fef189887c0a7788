//! An agent's pod, and what it mounts.
//!
//! It is a broker's pod with other containers, so it may run wherever a broker may, and is as
//! confined. It is a bare pod, since its NodePool makes another whenever one is missing.
//!
//! The engine's image is of an author's choosing, so it never shares a container with a Secret. Where
//! an agent needs the engine's programs, a second container runs them for it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvVar, LocalObjectReference, Pod, PodSpec, ResourceRequirements, Secret,
    Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

use super::certificate::{self, Data, text};
use super::meta::{Object, object, pairs};
use super::pod;
pub use super::pool::Image;
use super::pool::{DATA_VOLUME, Pool};
use super::secrets::secret;
use crate::api::{
    ArchiveOrder, Backup, BrokerTemplate, Client, Digest, JobOrder, SeedOrder, Store, Task, labels,
};
use crate::backup::agent::{self, Address};
use crate::credentials::{LEAF_LIFETIME, credential};
use crate::engine::{self, TOOLS_DIRECTORY as TOOLS};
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
const SOCKET: &str = "/opt/stretchplane/programs.sock";
const WORK: &str = "/mnt/work";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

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
    order: String,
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
            order: object(order).to_string(),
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
        let is_read_only = false;
        self.pod(Part {
            more_arguments: engine::of(site.shape.engine).seed_arguments(
                site,
                broker,
                &self.template.config,
            ),
            engine_image: Some(&self.template.image),
            store: order.source.store(),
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
        let pool = self.pool;
        let spec = self.spec(&part);
        let mut marks = self.template.pod_template.labels.clone();
        if part.store.and_then(Store::service_account).is_some() {
            marks.extend(pairs([("azure.workload.identity/use", "true")]));
        }
        marks.extend(pairs([
            (labels::CLUSTER, &cluster_label(&pool.site.cluster)),
            (labels::POOL, &pool.spec.pool),
            (labels::AGENT, part.job),
            (labels::ORDER, &part.name.to_string()),
        ]));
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
        let metadata = ObjectMeta {
            labels: Some(marks),
            annotations: Some(annotations),
            ..pool.owned(&name)
        };
        object(&Pod {
            metadata,
            spec: Some(spec),
            status: None,
        })
    }

    fn spec(&self, part: &Part<'_>) -> PodSpec {
        let brokers = pod::spec(self.pool, self.template);
        let broker = pod::container(self.pool, self.template);
        let (volumes, mounts) = self.volumes(part).into_iter().unzip();
        let mut agent = Container {
            volume_mounts: Some(mounts),
            ..self.container(part, &broker)
        };
        let (install, engine) = part
            .engine_image
            .map(|image| engine_containers(&agent, image, &broker))
            .unzip();
        if engine.is_some() {
            let socket = EnvVar {
                name: agent::PROGRAMS_SOCKET.to_owned(),
                value: Some(SOCKET.to_owned()),
                value_from: None,
            };
            agent.env.get_or_insert_default().push(socket);
            // What is reserved once is enough, as the two take turns.
            agent.resources.get_or_insert_default().requests = Some(least_requests());
        }
        let pull_secrets = part.pull_secrets.filter(|names| !names.is_empty());
        let pull_secrets = pull_secrets.map(|names| {
            names
                .iter()
                .cloned()
                .map(|name| LocalObjectReference { name })
                .collect()
        });
        let restart_policy = match part.job {
            ARCHIVE => "Always",
            // Its archiver decides when to try again.
            VERIFY => "Never",
            _ => "OnFailure",
        };
        let account = part.store.and_then(Store::service_account);
        PodSpec {
            init_containers: install.map(|install| vec![install]),
            containers: [agent].into_iter().chain(engine).collect(),
            image_pull_secrets: pull_secrets.or(brokers.image_pull_secrets),
            volumes: Some(volumes),
            restart_policy: Some(restart_policy.to_owned()),
            // Rules that keep brokers apart would keep an agent from its broker's node.
            affinity: Some(Affinity {
                node_affinity: brokers.affinity.and_then(|affinity| affinity.node_affinity),
                ..Affinity::default()
            }),
            topology_spread_constraints: None,
            termination_grace_period_seconds: Some(10),
            service_account_name: account.map(str::to_owned).or(brokers.service_account_name),
            ..brokers
        }
    }

    fn volumes(&self, part: &Part<'_>) -> Vec<(Volume, VolumeMount)> {
        // Optional, so that the agent starts, and says in words of its own what is missing.
        let of_the_user = |name, secret: fn(&Store) -> Option<&str>| {
            Some(pod::secret_volume(name, secret(part.store?)?, Some(true)))
        };
        let work = match part.disk {
            Disk::None => None,
            Disk::Scratch => Some(pod::scratch_volume(DATA_VOLUME)),
            Disk::VolumeOf {
                broker,
                is_read_only,
            } => Some(pod::data_volume(broker, Some(is_read_only))),
        };
        let volumes = [
            (WORK, work),
            (
                TOOLS,
                part.engine_image.map(|_| pod::scratch_volume("tools")),
            ),
            (KEYS, of_the_user("keys", Store::secret)),
            (
                ENCRYPTION,
                of_the_user("encryption", Store::encryption_secret),
            ),
            (
                CREDENTIALS,
                Some(pod::secret_volume(
                    "credentials",
                    &self.pool.agent_secret_name(),
                    None,
                )),
            ),
        ];
        Vec::from_iter(volumes.into_iter().filter_map(|(path, volume)| {
            let mount = pod::mount(&volume.as_ref()?.name, path);
            volume.zip(Some(mount))
        }))
    }

    /// The agent itself, in our own image.
    fn container(&self, part: &Part<'_>, broker: &Container) -> Container {
        let arguments = [
            "agent".to_owned(),
            part.job.to_owned(),
            format!("--engine={}", self.pool.site.shape.engine),
            format!("--stretch-cluster={}", self.pool.site.cluster),
            format!("--credentials={CREDENTIALS}"),
            format!("--keys={KEYS}"),
            format!("--encryption={ENCRYPTION}"),
            format!("--work={WORK}"),
            // Kubernetes would fill in a `$(NAME)` that a user's URL or prefix happens to hold.
            format!("--order={}", part.order.replace('$', "$$")),
        ];
        Container {
            name: part.job.to_owned(),
            image: Some(self.image.name.clone()),
            image_pull_policy: self.image.pull_policy.clone(),
            args: Some([&arguments[..], &part.more_arguments].concat()),
            env: broker.env.clone(),
            ports: (part.job == ARCHIVE).then(|| vec![pod::port("agent", agent::PORT)]),
            resources: Some(resources(part, broker)),
            termination_message_policy: broker.termination_message_policy.clone(),
            security_context: broker.security_context.clone(),
            ..Container::default()
        }
    }
}

/// One that copies our binary, and one in which that copy runs the programs of `image` for `agent`.
fn engine_containers(agent: &Container, image: &str, broker: &Container) -> (Container, Container) {
    let program = format!("{TOOLS}/stretchplane");
    let mut without_secrets = agent.clone();
    let mounts = without_secrets.volume_mounts.get_or_insert_default();
    mounts.retain(|mount| [TOOLS, WORK].contains(&&*mount.mount_path));
    let install = Container {
        name: "install".to_owned(),
        args: Some(["agent", "install", &program].map(str::to_owned).into()),
        ..without_secrets.clone()
    };
    let engine = Container {
        name: ENGINE.to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: broker.image_pull_policy.clone(),
        command: Some(vec![program]),
        args: Some(["agent", "programs", SOCKET].map(str::to_owned).into()),
        ..without_secrets
    };
    (install, engine)
}

fn least_requests() -> BTreeMap<String, Quantity> {
    [("cpu", "10m"), ("memory", "32Mi")]
        .map(|(name, amount)| (name.to_owned(), Quantity(amount.to_owned())))
        .into()
}

/// A scratch engine holds what a broker holds, but only now and then, so little is reserved.
fn resources(part: &Part<'_>, broker: &Container) -> ResourceRequirements {
    let mut requests = least_requests();
    let mut limits = broker
        .resources
        .clone()
        .and_then(|it| it.limits)
        .unwrap_or_default();
    limits.retain(|name, _| requests.contains_key(name));
    if let Some(asked) = part.backup.and_then(|backup| backup.resources.as_ref()) {
        let is_used =
            |(name, _): &(&String, _)| *name != "ephemeral-storage" || part.disk == Disk::Scratch;
        for (name, amount) in asked.requests.iter().filter(is_used) {
            requests.insert(name.clone(), amount.into());
            // The brokers' limit may be lower.
            limits.remove(name);
        }
        limits.extend(
            asked
                .limits
                .iter()
                .filter(is_used)
                .map(|(name, amount)| (name.clone(), amount.into())),
        );
    }
    ResourceRequirements {
        requests: Some(requests),
        limits: Some(limits),
        claims: None,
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
            (agent::BROKERS, text(&object(&brokers).to_string())),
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
        Ok(secret(self.owned(&self.agent_secret_name()), data))
    }
}
