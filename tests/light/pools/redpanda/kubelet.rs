//! Plays the kubelet and the start script: each pod becomes a stand-in on a loopback address.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::server::{self, Fault, Model, Shared};
use super::{NAMESPACE, held};
use crate::lab::{self, Cluster, Lab, Operator, PATIENCE, Result, Run, eventually};

const MOST_BROKERS: u32 = 4;
const TICK: Duration = Duration::from_millis(100);

pub struct Kubelet {
    pub model: Shared,
    name: &'static str,
    addresses: BTreeMap<String, Ipv4Addr>,
    /// The node id in each data directory of each broker.
    disks: Mutex<BTreeMap<(String, String), usize>>,
}

struct Running {
    id: usize,
    _server: AbortOnDropHandle<()>,
}

impl Kubelet {
    pub fn new(name: &'static str) -> Self {
        let first: u32 = rand::random_range(0x7f10_0000..0x7ff0_0000);
        let address = |n| (format!("{name}-east-{n}"), Ipv4Addr::from_bits(first + n));
        Self {
            model: Model::founded(&[], ""),
            name,
            addresses: (0..MOST_BROKERS).map(address).collect(),
            disks: Mutex::default(),
        }
    }

    /// Starts an operator to which the brokers' names, and no others, resolve.
    pub async fn start_beside_brokers(&self, lab: &Lab, operator: &Operator) -> Result {
        let line = |(broker, address): (&String, _)| format!("{address} {}\n", host(broker));
        let hosts = lab.write("hosts", String::from_iter(self.addresses.iter().map(line)))?;
        let sources = lab.write("nsswitch.conf", "hosts: files\n")?;
        let script = r#"mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf &&
            shift 2 && exec "$@""#;
        let apart = || {
            let mut unshare = lab.tool("unshare")?;
            unshare.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
            unshare.args([&hosts, &sources]);
            anyhow::Ok(unshare)
        };
        if apart()?.arg("true").attempt().await?.code != Some(0) {
            return Err(lab::skip(
                "it needs a mount namespace, which `unshare` cannot make here",
            ));
        }
        let (plain, mut command) = (operator.command(), apart()?);
        command.arg(plain.get_program()).args(plain.get_args());
        command.envs(
            plain
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        lab.spawn("operator", &mut command)?;
        Ok(())
    }

    /// Ends only on an error.
    pub async fn run(&self, cluster: &Cluster) -> Result {
        let mut by_uid = BTreeMap::<String, Option<Running>>::new();
        let mut unseen = self.addresses.keys().peekable();
        loop {
            let pods = cluster.list("pods", NAMESPACE, "").await?;
            let uid = |pod: &Value| pod["metadata"]["uid"].to_string();
            let gone = by_uid.extract_if(.., |known, _| pods.iter().all(|pod| uid(pod) != *known));
            for Running { id, .. } in gone.filter_map(|(_, running)| running) {
                let mut model = self.model.lock();
                model.nodes[id].is_down = true;
                model.changes.push(format!("stopped {id}"));
            }
            self.let_time_pass();
            tokio::time::sleep(TICK).await;
            for pod in &pods {
                // A StatefulSet makes several pods at once. Each first starts after those before
                // it, so that a test knows which broker gets which id.
                let name = pod["metadata"]["name"].as_str().unwrap_or_default();
                unseen.next_if(|next| *next == name);
                let is_in_turn = unseen.peek().is_none_or(|next| name < next.as_str());
                if is_in_turn && let Entry::Vacant(new) = by_uid.entry(uid(pod)) {
                    new.insert(self.start(cluster, pod).await?);
                }
            }
        }
    }

    /// The pod comes back on an empty volume.
    pub async fn wipe(&self, cluster: &Cluster, pod: &str) -> Result {
        self.disks.lock().retain(|(broker, _), _| broker != pod);
        cluster.delete("pods", NAMESPACE, pod).await
    }

    /// The node id on a broker's volume.
    pub fn id_of(&self, pod: &str) -> Result<usize> {
        let disks = self.disks.lock();
        let found = disks.iter().find(|((broker, _), _)| broker == pod);
        Ok(*found.context("it has no data")?.1)
    }

    /// Lets a request fail until every broker has been asked.
    pub async fn fail_once_each(&self, request: &str, fault: Fault) -> Result {
        let before = self.model.lock().faults_met;
        self.model.lock().faults.insert(request.to_owned(), fault);
        eventually("the fault to be met", PATIENCE, async || {
            ensure!(self.model.lock().faults_met >= before + 3);
            Ok(())
        })
        .await?;
        self.model.lock().faults.clear();
        Ok(())
    }

    fn let_time_pass(&self) {
        let mut model = self.model.lock();
        for node in &mut model.nodes {
            node.has_drained = node.in_maintenance;
        }
        let mut nodes = model.nodes.iter();
        model.controller = nodes.position(|it| !it.is_down && !it.is_removed && !it.in_maintenance);
    }

    async fn start(&self, cluster: &Cluster, pod: &Value) -> Result<Option<Running>> {
        let name = pod["metadata"]["name"].as_str().context("it has a name")?;
        let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
        let map = volumes.find_map(|volume| volume["configMap"]["name"].as_str());
        let map = cluster
            .get("configmaps", NAMESPACE, map.context("it has files")?)
            .await?;
        let orders = map["data"][format!("{name}.start")].as_str();
        let mut orders = orders.context("it has no start file")?.split_whitespace();
        let disk = (
            name.to_owned(),
            orders.next().context("it has a directory")?.to_owned(),
        );
        let password = held(
            cluster,
            &format!("{}-east-credentials", self.name),
            "password",
        )
        .await?;

        let id = {
            let (mut model, mut disks) = (self.model.lock(), self.disks.lock());
            if model.nodes.is_empty() {
                model.passwords.insert("admin".to_owned(), password);
            }
            if !disks.contains_key(&disk) && orders.next().is_some() {
                disks.insert(disk.clone(), model.join(&host(name)));
            }
            let id = disks.get(&disk).copied();
            id.inspect(|id| {
                (model.nodes[*id].is_down, model.nodes[*id].needs_restart) = (false, false)
            })
        };
        let address = self.addresses[name].to_string();
        let (running, state) = match id {
            Some(id) => {
                let _server = server::serve(&self.model, id, &address, None).await?;
                (Some(Running { id, _server }), json!({"running": {}}))
            }
            None => (
                None,
                json!({"terminated": {"exitCode": 1, "message": "no data and no permit"}}),
            ),
        };
        let is_ready = running.is_some();
        let status = json!({"status": {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
            "containerStatuses": [{
                "name": "broker", "image": "redpanda", "imageID": "", "restartCount": 0,
                "ready": is_ready, "state": state,
            }],
        }});
        cluster
            .patch("pods", NAMESPACE, &format!("{name}/status"), &status)
            .await?;
        Ok(running)
    }
}

fn host(broker: &str) -> String {
    format!("{broker}.{NAMESPACE}.svc")
}
