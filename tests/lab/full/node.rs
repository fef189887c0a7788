//! One member of the full tier: a whole Kubernetes cluster on one node.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::Value;
use tokio::net::{TcpSocket, TcpStream};

use super::{OPERATOR_NAMESPACE, Site};
use crate::lab::{Cluster, Metrics, PATIENCE, Result, Run, condition, eventually, http};

/// A [`Cluster`] that runs pods, with the means to kill it.
#[derive(Clone)]
pub struct Node {
    pub(super) cluster: Cluster,
    pub(super) site: &'static Site,
    /// Where its API server and its node ports listen.
    pub address: IpAddr,
}

impl Node {
    /// Kills the whole cluster at once: API server, kubelet and every pod. It falls silent.
    pub async fn kill(&self) -> Result {
        self.site.script().args(["halt", &self.name]).run().await?;
        Ok(())
    }

    /// Boots it on its old disks, unless it runs, and waits until it takes pods.
    pub async fn boot(&self) -> Result {
        self.site.script().args(["boot", &self.name]).run().await?;
        eventually(
            &format!("{} to boot", self.name),
            PATIENCE * 3,
            async || {
                let node = self.get("nodes", "", &self.name).await?;
                ensure!(
                    condition(&node, "Ready")["status"] == "True",
                    "its node is not ready"
                );
                ensure!(node["spec"]["taints"].is_null(), "its node is tainted");
                self.get("configmaps", "default", "kube-root-ca.crt")
                    .await?;
                self.get("storageclasses", "", "lab").await?;
                Ok(())
            },
        )
        .await
    }

    /// Whether it has been booted, and not killed since.
    pub async fn runs(&self) -> Result<bool> {
        let answer = self
            .site
            .script()
            .args(["runs", &self.name])
            .attempt()
            .await?;
        Ok(answer.code == Some(0))
    }

    /// A program that sees what a pod on the host's network would: the cluster's DNS and Services.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.site.script();
        command.args(["on", &self.name, program]);
        command
    }

    pub(super) async fn import(&self, archives: &[PathBuf]) -> Result {
        for archive in archives {
            let imported = archive.with_extension(format!("in-{}", self.name));
            if !imported.exists() {
                let mut import = self.command("ctr");
                import
                    .args(["--namespace=k8s.io", "images", "import"])
                    .arg(archive);
                import.run().await?;
                std::fs::write(imported, "")?;
            }
        }
        Ok(())
    }

    /// The operator's pods, but for those that are being deleted.
    pub async fn operator_pods(&self) -> Result<Vec<Value>> {
        let ours = "app.kubernetes.io/name=stretchplane";
        let mut pods = self.list("pods", OPERATOR_NAMESPACE, ours).await?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        Ok(pods)
    }

    /// The pod of the active replica.
    pub async fn active_operator(&self) -> Result<Value> {
        let active = |pod: &Value| pod["metadata"]["labels"]["stretchplane.dev/active"] == "true";
        let pod = self.operator_pods().await?.into_iter().find(active);
        pod.with_context(|| format!("{} has no active replica", self.name))
    }

    /// One scrape of the active replica.
    pub async fn metrics(&self) -> Result<Metrics> {
        let address = http_address(&self.active_operator().await?)?;
        http::get(address, "/metrics").await?.parse()
    }

    /// Sends SIGKILL to the active replica. kubelet starts it again, in the same pod.
    pub async fn kill_operator(&self) -> Result {
        self.signal(&self.active_operator().await?, "SIGKILL").await
    }

    /// Sends a signal, such as `"SIGSTOP"`, to every process in the first container of a pod.
    pub async fn signal(&self, pod: &Value, signal: &str) -> Result {
        let id = container_id(pod)?;
        let mut kill = self.command("ctr");
        kill.args([
            "--namespace=k8s.io",
            "tasks",
            "kill",
            "--all",
            "--signal",
            signal,
            id,
        ]);
        kill.run().await?;
        Ok(())
    }

    /// Sends a signal, such as `"KILL"`, to the PostgreSQL server in a pod, and not to its manager.
    pub async fn signal_postmaster(&self, pod: &Value, signal: &str) -> Result {
        const SCRIPT: &str = r#"
            manager=$(ctr --namespace=k8s.io tasks list | awk -v id="$1" '$1 == id { print $2 }')
            nsenter --target "$manager" --mount --pid /bin/sh -c 'for file in /data/*/data/postmaster.pid; do read -r pid <"$file"; kill -s "$0" "$pid"; done' "$2""#;
        self.command("sh")
            .args(["-euc", SCRIPT, "signal", container_id(pod)?, signal])
            .run()
            .await
            .map(drop)
    }

    /// Connects as a program on this node would, and so to its Services too.
    pub async fn dial(&self, address: SocketAddr) -> Result<TcpStream> {
        let network = self.site.network_of(&self.name)?;
        // A socket stays in the network of the thread that made it.
        let made = std::thread::spawn(move || {
            super::site::move_into_network(&network)?;
            anyhow::Ok(socket2::Socket::new(
                socket2::Domain::for_address(address),
                socket2::Type::STREAM,
                None,
            )?)
        });
        let socket = made
            .join()
            .ok()
            .context("cannot enter the node's network")??;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        Ok(TcpSocket::from_std_stream(socket.into())
            .connect(address)
            .await?)
    }

    /// Lets a pod's first container make only so many writes a second to the disk under the volumes.
    pub async fn throttle_disk(&self, pod: &Value, writes: u32) -> Result {
        const SCRIPT: &str = r#"
            device=/sys/dev/block/$(stat --format %Hd:%Ld "$1")
            [ ! -e "$device/partition" ] || device=$device/..
            group=$(find /sys/fs/cgroup -path "*$2/blkio.throttle.write_iops_device" -o -path "*$2/io.max")
            case $group in *io.max) limit=wiops=$3 ;; *) limit=$3 ;; esac
            echo "$(cat "$device/dev") $limit" >"$group""#;
        let mut shell = self.command("sh");
        shell.args(["-euc", SCRIPT, "throttle"]).arg(self.dir());
        shell
            .args([container_id(pod)?, &writes.to_string()])
            .run()
            .await?;
        Ok(())
    }

    /// Of the first process of a pod's first container, in MiB.
    pub async fn peak_memory(&self, pod: &Value) -> Result<f64> {
        const SCRIPT: &str = r#"
            process=$(ctr --namespace=k8s.io tasks list | awk -v id="$1" '$1 == id { print $2 }')
            awk '$1 == "VmHWM:" { print $2 / 1024 }' "/proc/$process/status""#;
        Ok(self
            .command("sh")
            .args(["-euc", SCRIPT, "memory", container_id(pod)?])
            .run()
            .await?
            .trim()
            .parse()?)
    }

    /// The TCP ports on which a pod listens.
    pub async fn listening_ports(&self, pod: &Value) -> Result<BTreeSet<u64>> {
        const SCRIPT: &str = r#"
            process=$(ctr --namespace=k8s.io tasks list | awk -v id="$1" '$1 == id { print $2 }')
            nsenter --target "$process" --net ss --no-header --numeric --listening --tcp | awk '{ sub(/.*:/, "", $4); print $4 }'"#;
        let ports = self
            .command("sh")
            .args(["-euc", SCRIPT, "ports", container_id(pod)?])
            .run()
            .await?;
        Ok(ports.lines().map(str::parse).collect::<Result<_, _>>()?)
    }

    /// The folder behind the first claim of a pod.
    pub async fn volume(&self, namespace: &str, pod: &str) -> Result<PathBuf> {
        let pod = self.get("pods", namespace, pod).await?;
        let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
        let claim =
            volumes.find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let claim = claim.context("it has no claim")?;
        let claim = self.get("persistentvolumeclaims", namespace, claim).await?;
        let volume = claim["spec"]["volumeName"].as_str();
        Ok(self
            .dir()
            .join("volumes")
            .join(volume.context("its claim is not bound")?))
    }

    /// Crashes a pod and empties its volume, as a replaced disk does. The pod and its claim stay.
    pub async fn wipe_volume(&self, namespace: &str, pod: &str) -> Result {
        let volume = self.volume(namespace, pod).await?;
        let pod = self.get("pods", namespace, pod).await?;
        // While it is frozen it cannot write, and kubelet does not start it again.
        self.signal(&pod, "SIGSTOP").await?;
        let mut wipe = self.lab.tool("find")?;
        wipe.arg(volume)
            .args(["-mindepth", "1", "-delete"])
            .run()
            .await?;
        self.signal(&pod, "SIGKILL").await
    }

    pub(super) fn dir(&self) -> PathBuf {
        self.site.dir().join(&*self.name)
    }
}

fn container_id(pod: &Value) -> Result<&str> {
    let id = pod["status"]["containerStatuses"][0]["containerID"].as_str();
    Ok((id.context("it has no container")?).trim_start_matches("containerd://"))
}

/// Where one of the operator's pods serves HTTP.
pub fn http_address(pod: &Value) -> Result<SocketAddr> {
    let ip = pod["status"]["podIP"]
        .as_str()
        .context("it has no address yet")?;
    Ok(SocketAddr::new(ip.parse()?, 8080))
}

impl Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
