//! An application of a stretched etcd: `etcdctl`, knowing nothing but the client Secret.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::Secret;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Node;
use crate::lab::credentials::Credentials;
use crate::lab::{Cluster, PATIENCE, Result, Run, eventually};

/// Between two writes of a [`Writer`].
const PAUSE: Duration = Duration::from_millis(100);

/// Runs on a member's node, and so goes through that cluster's DNS and Services.
#[derive(Clone)]
pub struct EtcdClient {
    node: Node,
    /// The Secret's `endpoints`.
    pub endpoints: String,
    /// The Secret as a pod would mount it: one file a key.
    pub files: PathBuf,
}

impl EtcdClient {
    /// With the files that the Secret has now.
    pub async fn new(node: &Node, namespace: &str, secret: &str) -> Result<Self> {
        let found = async || node.get("secrets", namespace, secret).await;
        let found: Secret = serde_json::from_value(eventually(secret, PATIENCE, found).await?)?;
        let version = found.metadata.resource_version.unwrap_or_default();
        let folder = format!("{}-{secret}-{version}", node.name);
        for (key, value) in found.data.unwrap_or_default() {
            node.lab.write(&format!("{folder}/{key}"), value.0)?;
        }
        let files = node.lab.dir().join(folder);
        let endpoints = std::fs::read_to_string(files.join("endpoints"));
        Ok(Self {
            node: node.clone(),
            endpoints: endpoints.context("the client Secret has no endpoints")?,
            files,
        })
    }

    /// The same client, using only the endpoint of one pool's broker.
    pub fn only(&self, pool: &str) -> Result<Self> {
        let mut endpoints = self.endpoints.split(',');
        let endpoint = endpoints.find(|endpoint| endpoint.contains(&format!("-{pool}-")));
        Ok(Self {
            endpoints: endpoint
                .with_context(|| format!("no endpoint in {pool}"))?
                .into(),
            ..self.clone()
        })
    }

    /// `etcdctl` with the Secret's settings, awaiting its arguments.
    pub fn etcdctl(&self) -> Command {
        let mut etcdctl = self.node.command("etcdctl");
        etcdctl.args(["--endpoints", &self.endpoints]);
        for (flag, key) in [
            ("--cacert", "ca.crt"),
            ("--cert", "tls.crt"),
            ("--key", "tls.key"),
        ] {
            if self.files.join(key).exists() {
                etcdctl.arg(flag).arg(self.files.join(key));
            }
        }
        etcdctl
    }

    /// Runs shell commands in the folder of the Secret's files, and fails if any of them does.
    pub async fn shell(&self, commands: &str) -> Result<String> {
        let mut shell = self.node.command("env");
        shell.arg("--chdir").arg(&self.files);
        shell.args(["sh", "-euc", commands]).run().await
    }

    /// One attempt to write.
    pub async fn try_put(&self, key: &str, value: &str) -> Result {
        let mut put = self.etcdctl();
        put.args(["--command-timeout=1s", "put", key, value])
            .run()
            .await?;
        Ok(())
    }

    /// Waits until etcd refuses the command with those words. One that gets no answer proves nothing.
    pub async fn is_refused(&self, command: &str, words: &str) -> Result {
        eventually(
            &format!("`{command}` to be refused"),
            PATIENCE,
            async || {
                let output = self.etcdctl().args(command.split(' ')).attempt().await?;
                ensure!(
                    output.code != Some(0) && output.stderr.contains(words),
                    "{output:?}"
                );
                Ok(())
            },
        )
        .await
    }

    /// Writes one key of 512 KiB again and again, until `is_enough`.
    pub async fn fill(&self, mut is_enough: impl AsyncFnMut(Result<String>) -> Result) -> Result {
        let value = "x".repeat(512 << 10);
        eventually("the database to fill", PATIENCE * 2, async || {
            let mut put = self.etcdctl();
            is_enough(put.args(["put", "big"]).run_with(&value).await).await
        })
        .await
    }

    /// Fills the database until etcd refuses a write.
    pub async fn fill_up(&self) -> Result {
        self.fill(async |put| {
            let refusal = put.err().context("it took another write")?;
            ensure!(refusal.to_string().contains("space exceeded"), "{refusal}");
            Ok(())
        })
        .await
    }

    /// Writes, trying again as an application would.
    pub async fn put(&self, key: &str, value: &str) -> Result {
        let what = format!("a write through {}", self.node.name);
        eventually(&what, PATIENCE, async || self.try_put(key, value).await).await
    }

    /// Reads with quorum, trying again as an application would. A missing key reads as empty.
    pub async fn get(&self, key: &str) -> Result<String> {
        Ok(self
            .read(&[key, "--print-value-only"])
            .await?
            .trim_end()
            .into())
    }

    async fn read(&self, arguments: &[&str]) -> Result<String> {
        let what = format!("a read through {}", self.node.name);
        eventually(&what, PATIENCE, async || {
            let mut get = self.etcdctl();
            get.args(["--command-timeout=2s", "get"])
                .args(arguments)
                .run()
                .await
        })
        .await
    }

    /// Every key under a prefix, with its value, revisions, version and lease; and the engine's revision.
    pub async fn dump(&self, prefix: &str) -> Result<(serde_json::Value, i64)> {
        let mut dump: serde_json::Value =
            serde_json::from_str(&self.read(&[prefix, "--prefix", "--write-out=json"]).await?)?;
        let revision = dump["header"]["revision"]
            .as_i64()
            .context("it has no revision")?;
        Ok((dump["kvs"].take(), revision))
    }

    /// Writes a key under a new lease of ten minutes, and returns the lease's id.
    pub async fn put_leased(&self, key: &str, value: &str) -> Result<String> {
        let granted = self.etcdctl().args(["lease", "grant", "600"]).run().await?;
        let lease = granted.split(' ').nth(1).context("no lease was granted")?;
        self.etcdctl()
            .args(["put", "--lease", lease, key, value])
            .run()
            .await?;
        Ok(lease.to_owned())
    }

    /// etcd's own list of its members.
    pub async fn members(&self) -> Result<Vec<serde_json::Value>> {
        let list = eventually("etcd's members", PATIENCE, async || {
            self.etcdctl()
                .args(["member", "list", "--write-out=json"])
                .run()
                .await
        });
        let mut list: serde_json::Value = serde_json::from_str(&list.await?)?;
        Ok(serde_json::from_value(list["members"].take())?)
    }

    /// Starts a real `kube-apiserver` that keeps its objects in this etcd.
    pub async fn api_server(&self) -> Result<Cluster> {
        let (lab, address) = (&self.node.lab, self.node.address);
        let (server, names) = (format!("https://{address}:7443"), [address.to_string()]);
        let credentials = Credentials::issue(&lab.dir().join("tenant"), server, &names)?;
        let mut command = self.node.command("kube-apiserver");
        command.args(credentials.api_server_flags()).args([
            format!("--etcd-servers={}", self.endpoints),
            format!("--etcd-cafile={}/ca.crt", self.files.display()),
            format!("--etcd-certfile={}/tls.crt", self.files.display()),
            format!("--etcd-keyfile={}/tls.key", self.files.display()),
            format!("--bind-address={address}"),
            format!("--advertise-address={address}"),
            "--secure-port=7443".into(),
            "--service-cluster-ip-range=10.97.0.0/24".into(),
        ]);
        let process = lab.spawn("tenant", &mut command)?;
        let kubeconfig = lab.write("tenant.kubeconfig", credentials.kubeconfig("tenant"))?;
        let cluster = Cluster::connect(lab, "tenant", kubeconfig).await?;
        let ready = async || {
            cluster.text("/readyz").await?;
            cluster.get("namespaces", "", "default").await
        };
        process.until("the API server to be ready", ready).await?;
        Ok(cluster)
    }

    /// Writes new keys, one after another, until it is stopped.
    pub fn keep_writing(&self) -> Writer {
        let (client, stop) = (self.clone(), CancellationToken::new());
        let stopped = stop.clone();
        let task = tokio::spawn(async move {
            let prefix = format!("writes/{:08x}/", rand::random::<u32>());
            let (mut acknowledged, mut longest_gap) = (Vec::new(), Duration::ZERO);
            let mut last = Instant::now();
            for number in 0_u64.. {
                let key = format!("{prefix}{number}");
                let written = client.try_put(&key, "x").await.is_ok();
                longest_gap = longest_gap.max(last.elapsed());
                if written {
                    last = Instant::now();
                    acknowledged.push(key);
                }
                if tokio::time::timeout(PAUSE, stopped.cancelled())
                    .await
                    .is_ok()
                {
                    break;
                }
            }
            Writes {
                prefix,
                acknowledged,
                longest_gap,
            }
        });
        Writer { stop, task }
    }

    /// Fails unless there were acknowledged writes, and every one of them can be read.
    pub async fn has_all(&self, writes: &Writes) -> Result {
        ensure!(!writes.acknowledged.is_empty(), "no write was acknowledged");
        let keys = self
            .read(&[&writes.prefix, "--prefix", "--keys-only"])
            .await?;
        let is_lost = |key: &&String| !keys.lines().any(|line| line == *key);
        let lost: Vec<_> = writes.acknowledged.iter().filter(is_lost).collect();
        ensure!(lost.is_empty(), "acknowledged writes were lost: {lost:?}");
        Ok(())
    }
}

/// A client that writes all the time.
pub struct Writer {
    stop: CancellationToken,
    task: JoinHandle<Writes>,
}

/// What a [`Writer`] did.
pub struct Writes {
    prefix: String,
    /// The keys that etcd said it had stored.
    pub acknowledged: Vec<String>,
    /// The longest time without an acknowledgement. It includes the pause between two writes
    /// and the start of `etcdctl`, and an attempt that fails takes up to a second.
    pub longest_gap: Duration,
}

impl Writer {
    /// Lets the write in flight end, and stops.
    pub async fn stop(self) -> Result<Writes> {
        self.stop.cancel();
        Ok(self.task.await?)
    }
}
