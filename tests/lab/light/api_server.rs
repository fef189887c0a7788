//! Real API servers, lent to one test at a time.
//!
//! Starting one costs seconds of CPU, so the next test gets the same process, mended and emptied.
//! A test may therefore do what it likes to its servers.

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::ensure;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::store::Store;
use crate::lab::credentials::Credentials;
use crate::lab::{
    Cluster, Lab, PATIENCE, Process, Result, Run, eventually, free_address, process, tools,
};

static IDLE: Mutex<Vec<Arc<Server>>> = Mutex::new(Vec::new());

/// A [`Cluster`] of the light tier, with the means to break its API server.
#[derive(Clone)]
pub struct ApiServer {
    cluster: Cluster,
    server: Arc<Server>,
}

impl Lab {
    /// A cluster with our CRDs and the namespace `stretchplane`, and nothing else.
    pub async fn cluster(&self, name: &str) -> Result<ApiServer> {
        let cluster = ApiServer::borrow(self, name, true).await?;
        cluster.furnish().await?;
        Ok(cluster)
    }

    /// A [`Lab::cluster`] for each name, started side by side.
    pub async fn clusters(&self, names: &[&str]) -> Result<Vec<ApiServer>> {
        try_join_all(names.iter().map(|name| self.cluster(name))).await
    }

    /// A cluster with nothing of ours in it.
    pub async fn bare_cluster(&self, name: &str) -> Result<ApiServer> {
        ApiServer::borrow(self, name, false).await
    }

    /// A [`Lab::bare_cluster`] that runs this `kube-apiserver`, and is lent to no other test.
    pub async fn cluster_of(&self, name: &str, program: PathBuf) -> Result<ApiServer> {
        let server = Arc::new(Server::new(Store::shared(self).await?, program)?);
        let doomed = server.clone();
        self.at_end(move |_| doomed.process().kill());
        ApiServer::open(self, name, server).await
    }
}

impl ApiServer {
    async fn borrow(lab: &Lab, name: &str, keep_our_crds: bool) -> Result<Self> {
        let store = Store::shared(lab).await?;
        let idle = IDLE.lock().pop();
        let server = match idle {
            Some(server) => server,
            None => Arc::new(Server::new(store, tools::find("kube-apiserver")?)?),
        };
        let (returned, log) = (server.clone(), lab.dir().join(format!("{name}-api.log")));
        lab.at_end(move |failed| {
            if failed {
                let _ = std::fs::copy(returned.launcher.log(), log);
            }
            returned.process().thaw();
            IDLE.lock().push(returned);
        });

        let this = Self::open(lab, name, server).await?;
        match this.server.pristine.load(Ordering::Relaxed) {
            0 => (this.server.pristine).store(store.revision().await?, Ordering::Relaxed),
            _ => this.empty(keep_our_crds).await?,
        }
        Ok(this)
    }

    async fn open(lab: &Lab, name: &str, server: Arc<Server>) -> Result<Self> {
        let kubeconfig = server.credentials.kubeconfig(name);
        let kubeconfig = lab.write(&format!("{name}.kubeconfig"), kubeconfig)?;
        let cluster = Cluster::connect(lab, name, kubeconfig).await?;
        let this = Self { cluster, server };
        this.start().await?;
        Ok(this)
    }

    async fn empty(&self, keep_our_crds: bool) -> Result {
        let Server { store, prefix, .. } = &*self.server;
        let pristine = self.server.pristine.load(Ordering::Relaxed);
        let is_crd = |key: &str| key.contains("/customresourcedefinitions/");
        // Objects go before their definitions, so that whoever watches them sees them go.
        store.forget(prefix, pristine, is_crd).await?;
        // For its first seconds a new CRD delays every create, so ours stay if they are wanted.
        let keep = |key: &str| keep_our_crds && is_crd(key) && key.ends_with(".stretchplane.dev");
        store.forget(prefix, pristine, keep).await?;
        // A read at version 0 comes from the server's cache, which its admission plugins follow.
        eventually(
            "the API server to see itself emptied",
            PATIENCE,
            async || {
                let cached = self.text("/api/v1/namespaces?resourceVersion=0").await?;
                let cached: serde_json::Value = serde_json::from_str(&cached)?;
                ensure!(
                    cached["items"] == serde_json::json!(self.list("namespaces", "", "").await?)
                );
                Ok(())
            },
        )
        .await
    }

    async fn furnish(&self) -> Result {
        static CRDS: OnceCell<String> = OnceCell::const_new();
        let print = async || self.stretchplane().arg("crds").run().await;
        self.install_crds(CRDS.get_or_try_init(print).await?)
            .await?;
        self.create_namespace("stretchplane").await
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// Kills it, so that connections are refused. Its objects stay.
    pub fn stop(&self) {
        self.server.process().kill();
    }

    /// Starts it again at the same address unless it runs, and waits until it is ready.
    pub async fn start(&self) -> Result {
        if self.server.process().status().is_some() {
            *self.server.process.lock() = Arc::new(self.server.launcher.launch()?);
        }
        let ready = async || {
            self.text("/readyz").await?;
            self.get("namespaces", "", "default").await?;
            self.get("services", "default", "kubernetes").await
        };
        let what = format!("the API server of {} to be ready", self.name);
        self.server.process().until(&what, ready).await?;
        Ok(())
    }

    /// Makes it fall silent: connections are accepted, and never answered.
    pub fn freeze(&self) {
        self.server.process().freeze();
    }

    /// Undoes [`ApiServer::freeze`]. Requests that were sent meanwhile may still land.
    pub fn thaw(&self) {
        self.server.process().thaw();
    }

    /// Loses every object, as a cluster does that is rebuilt and given our CRDs again.
    pub async fn wipe(&self) -> Result {
        self.empty(true).await?;
        self.furnish().await
    }

    /// Adds garbage collection, the deletion of namespaces, and pods (which never run) for
    /// StatefulSets, until the test is over.
    pub async fn start_controller_manager(&self) -> Result {
        let mut manager = self.lab.tool("kube-controller-manager")?;
        manager
            .envs([("GOGC", "300"), ("GOMEMLIMIT", "1GiB")])
            .arg("--kubeconfig")
            .arg(self.kubeconfig());
        manager.args([
            "--controllers=garbagecollector,namespace,serviceaccount,statefulset,disruption,\
             pvc-protection,resourcequota",
            // When a pod is replaced, a quota can miss the new one until it next counts them all.
            "--resource-quota-sync-period=2s",
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]);
        let name = format!("{}-controller-manager", self.name);
        let at_work = async || self.get("serviceaccounts", "default", "default").await;
        let manager = self.lab.spawn(&name, &mut manager)?;
        manager.until(&name, at_work).await?;
        Ok(())
    }
}

impl Deref for ApiServer {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// What outlasts a test.
struct Server {
    store: &'static Store,
    prefix: String,
    address: SocketAddr,
    credentials: Credentials,
    launcher: Launcher,
    process: Mutex<Arc<Process>>,
    /// The store's revision when the server was first ready, and 0 until then.
    pristine: AtomicU64,
}

struct Launcher {
    program: PathBuf,
    dir: PathBuf,
    flags: Vec<String>,
}

impl Server {
    fn new(store: &'static Store, program: PathBuf) -> Result<Self> {
        let address = free_address()?;
        let prefix = format!("/{}", address.port());
        let dir = process::scratch()?.join(format!("api-{}", address.port()));
        let names = [address.ip().to_string()];
        let credentials = Credentials::issue(&dir, format!("https://{address}"), &names)?;
        let mut flags = credentials.api_server_flags();
        flags.extend([
            format!("--etcd-servers=http://{}", store.address),
            format!("--etcd-prefix={prefix}"),
            format!("--bind-address={}", address.ip()),
            format!("--advertise-address={}", address.ip()),
            format!("--secure-port={}", address.port()),
            "--service-cluster-ip-range=10.96.0.0/16".into(),
            // Endpoints may not hold a loopback address.
            "--endpoint-reconciler-type=none".into(),
            // Lets tests create pods with no controller to make their service account.
            "--disable-admission-plugins=ServiceAccount".into(),
            // Each server would compact the history of all the others.
            "--etcd-compaction-interval=0".into(),
        ]);
        let launcher = Launcher {
            program,
            dir,
            flags,
        };
        Ok(Self {
            store,
            prefix,
            address,
            credentials,
            process: Mutex::new(Arc::new(launcher.launch()?)),
            launcher,
            pristine: AtomicU64::new(0),
        })
    }

    fn process(&self) -> Arc<Process> {
        self.process.lock().clone()
    }
}

impl Launcher {
    fn launch(&self) -> Result<Process> {
        let mut command = tools::command(&self.program, &self.dir);
        // Collecting garbage less often halves the CPU that it takes to start. The limit keeps
        // three servers with a full group from taking all of the machine's memory.
        command
            .envs([("GOGC", "300"), ("GOMEMLIMIT", "4GiB")])
            .args(&self.flags);
        Process::spawn(&mut command, self.log())
    }

    fn log(&self) -> PathBuf {
        self.dir.join("api.log")
    }
}
