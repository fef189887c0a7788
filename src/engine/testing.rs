//! What the engines' tests share: a pod's file system in a folder, on an address of its own.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::{Instant, sleep};

use super::{CONFIG_DIRECTORY, CREDENTIALS_DIRECTORY, Fencing, GUARD_DIRECTORY, Halt, Reach, Site};
use crate::api::{
    Action, BrokerTemplate, EngineKind, NetworkMode, NodePoolSpec, Permit, PoolBroker, Shape,
};
use crate::names::BrokerId;
use crate::plan::Secrets;
use crate::render;

/// Long, because a busy machine is not a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// One pool of an engine whose brokers are named by loopback addresses.
pub struct Bench {
    pub site: Site,
    pub secrets: Secrets,
    pub pool: NodePoolSpec,
    pub template: BrokerTemplate,
    root: TempDir,
}

impl Bench {
    pub fn new(engine: EngineKind, tls: bool, founders: usize) -> Self {
        let shape = Shape {
            engine,
            networking: NetworkMode::Flat,
            tls,
        };
        let pool = json!({
            "cluster": "orders", "pool": "east", "member": "east", "shape": shape, "extraNames": [],
            "replicas": founders, "storage": {}, "template": "t", "templates": {},
            "brokers": [], "peers": [],
        });
        let template = json!({"image": "i", "config": {}, "resources": {}, "podTemplate": {}});
        let mut bench = Self {
            site: Site::without_dns(shape),
            secrets: crate::credentials::fresh_secrets(shape).unwrap(),
            pool: serde_json::from_value(pool).unwrap(),
            template: serde_json::from_value(template).unwrap(),
            root: TempDir::new().unwrap(),
        };
        for _ in 0..founders {
            bench.add_broker(Permit::Found);
        }
        bench
    }

    pub fn add_broker(&mut self, permit: Permit) -> String {
        let name = unused_address().to_string();
        self.pool.peers.push(name.clone());
        self.pool.brokers.push(PoolBroker {
            name: name.clone(),
            incarnation: "first".to_owned(),
            permit: Some(permit),
            serving: true,
            awaits_volume: false,
            is_standby: false,
        });
        name
    }

    pub fn name(&self, index: usize) -> String {
        self.pool.brokers[index].name.clone()
    }

    /// Where a path of the broker's container is.
    pub fn path(&self, index: usize, path: &str) -> PathBuf {
        let root = self.root.path().join(self.name(index));
        root.join(path.trim_start_matches('/'))
    }

    /// Writes what the pod mounts, as rendered but for its paths and the address to listen on.
    pub fn mount(&self, index: usize) {
        let pool = render::Pool {
            site: &self.site,
            spec: &self.pool,
            uid: "uid",
            secrets: &self.secrets,
            user: None,
            own_image: None,
        };
        let workload = super::of(self.site.shape.engine).workload();
        let directories = [CONFIG_DIRECTORY, CREDENTIALS_DIRECTORY, workload.volume];
        for directory in directories.into_iter().chain(workload.scratch) {
            std::fs::create_dir_all(self.path(index, directory)).unwrap();
        }

        let guard = self.path(index, GUARD_DIRECTORY);
        if std::fs::create_dir(&guard).is_ok() {
            let home = guard.join(&*self.site.cluster.namespace);
            std::os::unix::fs::symlink("../config", home).unwrap();
        }

        let mut map = pool.config_map(&self.pool.template, &self.template);
        let files: BTreeMap<String, String> = serde_json::from_value(map["data"].take()).unwrap();
        for (file, text) in files {
            let text = text.replace("//0.0.0.0:", &format!("//{}:", self.name(index)));
            let path = self.path(index, CONFIG_DIRECTORY).join(file);
            std::fs::write(path, self.relocate(index, &text)).unwrap();
        }
        let secret = pool.credentials(None, Timestamp::now()).unwrap();
        let secret: Secret = serde_json::from_value(secret).unwrap();
        for (file, bytes) in secret.data.unwrap_or_default() {
            std::fs::write(self.path(index, CREDENTIALS_DIRECTORY).join(file), bytes.0).unwrap();
        }
    }

    pub fn credential(&self, index: usize, file: &str) -> Vec<u8> {
        std::fs::read(self.path(index, CREDENTIALS_DIRECTORY).join(file)).unwrap()
    }

    /// Runs `words` as the kubelet would in the broker's container. It dies with its handle.
    pub fn command(&self, index: usize, words: &[&str]) -> Command {
        let name = self.name(index);
        let expand = |word: &&str| {
            let word = self.relocate(index, word).replace("$(POD_NAME)", &name);
            word.replace("$(STRETCHPLANE_NAMESPACE)", &self.site.cluster.namespace)
        };
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools/bin");
        let folders = [self.path(index, "/bin")].into_iter();
        let folders = (folders.chain(std::env::split_paths(&inherited))).chain([installed]);

        let mut command = Command::new(words[0]);
        command.args(words[1..].iter().map(expand));
        command.env_clear().kill_on_drop(true);
        command.env("PATH", std::env::join_paths(folders).unwrap());
        command.env("POD_NAME", &name).env("POD_IP", &name);
        command
    }

    pub fn reach(&self) -> Reach {
        Reach::new(self.site.clone(), &self.secrets).unwrap()
    }

    pub async fn attempt(&self, action: &Action) -> Result<Option<BrokerId>, Halt> {
        self.attempt_with(action, &FixedFence(true)).await
    }

    pub async fn attempt_with(
        &self,
        action: &Action,
        fence: &FixedFence,
    ) -> Result<Option<BrokerId>, Halt> {
        let engine = super::of(self.site.shape.engine);
        let reach = self.reach();
        engine.perform(action, &reach, &self.pool, fence).await
    }

    pub fn restart(&self, index: usize) -> Action {
        Action::Restart {
            broker: self.name(index),
            pod: "uid".to_owned(),
            broken: false,
        }
    }

    /// Attempts the restart of a broker that the leader saw broken, and that does not answer us.
    pub async fn attempt_to_mend(&self, index: usize) -> Result<Option<BrokerId>, Halt> {
        let mut pool = self.pool.clone();
        pool.peers.retain(|peer| *peer != self.name(index));
        let action = Action::Restart {
            broker: self.name(index),
            pod: "uid".to_owned(),
            broken: true,
        };
        let (engine, reach) = (super::of(self.site.shape.engine), self.reach());
        (engine.perform(&action, &reach, &pool, &FixedFence(true))).await
    }

    fn relocate(&self, index: usize, text: &str) -> String {
        let workload = super::of(self.site.shape.engine).workload();
        let directories = ["/etc/stretchplane", workload.volume];
        (directories.into_iter().chain(workload.scratch)).fold(text.to_owned(), |text, path| {
            text.replace(path, &self.path(index, path).to_string_lossy())
        })
    }
}

pub struct FixedFence(pub bool);

#[async_trait]
impl Fencing for FixedFence {
    async fn verify(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.0, "another replica has taken over");
        Ok(())
    }
}

/// The engines' ports are fixed, so each broker gets its own address out of 127/8.
fn unused_address() -> Ipv4Addr {
    static NEXT: LazyLock<AtomicU32> =
        LazyLock::new(|| rand::random_range(0x7f10_0000..0x7ff0_0000).into());
    Ipv4Addr::from_bits(NEXT.fetch_add(1, Ordering::Relaxed))
}

pub async fn eventually<T, E: std::fmt::Debug>(
    what: &str,
    mut check: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match check().await {
            Ok(value) => return value,
            Err(last) => assert!(Instant::now() < deadline, "waited for {what}: {last:?}"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

#[track_caller]
pub fn assert_waiting<T: std::fmt::Debug>(result: Result<T, Halt>, words: &str) {
    let is_so = matches!(&result, Err(Halt::Waiting(why)) if why.contains(words));
    assert!(is_so, "{result:?}, but expected to wait with {words:?}");
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Halt>, words: &str) {
    let is_so = matches!(&result, Err(Halt::Refused(why)) if why.contains(words));
    assert!(is_so, "{result:?}, but expected a refusal with {words:?}");
}

#[track_caller]
pub fn assert_verdict(verdict: Result<(), String>, refusal: Option<&str>, case: &str) {
    match (verdict, refusal) {
        (Ok(()), None) => {}
        (Err(words), Some(expected)) if words.contains(expected) => {}
        (verdict, _) => panic!("{case}: {verdict:?}, but expected {refusal:?}"),
    }
}
