//! Real Kubernetes clusters on this machine, for the tests, the benchmarks and the demo.
//!
//! The [`light`] tier is API servers and operator processes on loopback, and needs no root.
//! The [`full`] tier runs pods too.
//! Nothing here reads the caller's kubeconfig, and no process outlives the one that started it.
//!
//! A test is an `async fn(Lab) -> Result`, listed with [`tests!`]:
//!
//! ```ignore
//! pub fn tests() -> Vec<Test> {
//!     lab::tests![survives_its_leader]
//! }
//!
//! async fn survives_its_leader(lab: Lab) -> Result {
//!     let group = lab.group(&["east", "west", "north"]).await?;
//!     let first = group.leader().await?;
//!     first.operator.kill();
//!     ensure!(group.leader().await?.name != first.name);
//!     Ok(())
//! }
//! ```

mod backup;
mod cluster;
pub mod company;
mod credentials;
pub mod full;
pub mod gitops;
mod harness;
pub mod http;
pub mod light;
pub mod manual;
mod metrics;
pub mod monitoring;
mod ports;
mod postgres;
mod process;
mod prometheus;
mod s3;
mod targets;
pub mod tools;
mod wait;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;

pub use self::backup::Saved;
pub use self::cluster::{Cluster, condition, is_in_state};
pub use self::harness::{Test, chosen_parts, is_set, run_alone, run_tests, setting, skip};
pub use self::light::{ApiServer, Group, Member, Operator, Proxy, Webhook};
pub use self::metrics::{Metrics, Sample};
pub use self::ports::free_address;
pub use self::postgres::Seeder;
pub use self::process::{Output, Process, Run};
pub use self::prometheus::Prometheus;
pub use self::s3::S3;
pub use self::targets::{Targets, timed};
pub use self::wait::{PATIENCE, consistently, eventually, while_watched};
pub use crate::tests;

/// What a test, and nearly everything in the lab, returns.
pub type Result<T = (), E = anyhow::Error> = std::result::Result<T, E>;

/// One test's place in the lab: a folder, and whatever it has started.
#[derive(Clone)]
pub struct Lab(Arc<Inner>);

struct Inner {
    dir: PathBuf,
    /// Whether the API servers' etcd waits for the disk, as it does in production.
    durable: bool,
    endings: Mutex<Vec<Ending>>,
}

/// Runs when a test is over, and is told whether it failed.
type Ending = Box<dyn FnOnce(bool) + Send>;

impl Lab {
    fn new(name: &str, durable: bool) -> Result<Self> {
        let folder = format!("{}-{}", name.replace("::", "-"), std::process::id());
        let dir = repository().join("target/lab").join(folder);
        if dir.exists() {
            std::fs::remove_dir_all(&dir)?;
        }
        std::fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        Ok(Self(Arc::new(Inner {
            dir,
            durable,
            endings: Mutex::default(),
        })))
    }

    /// The test's own folder. It holds every log, and is kept only if the test fails.
    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// Writes a file under [`Lab::dir`], with its parent folders.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.dir().join(name);
        std::fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        std::fs::write(&path, contents)?;
        Ok(path)
    }

    /// One of the lab's programs, with an empty environment and [`Lab::dir`] for a home.
    pub fn tool(&self, name: &str) -> Result<Command> {
        Ok(tools::command(tools::find(name)?, self.dir()))
    }

    /// The binary under test, isolated like [`Lab::tool`], and run outside the sources.
    pub fn stretchplane(&self) -> Command {
        let mut command = tools::command(tools::stretchplane(), self.dir());
        command.current_dir(self.dir());
        command
    }

    /// Starts a program that runs until the test is over, and logs to `NAME.log`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Arc<Process>> {
        let log = self.dir().join(format!("{name}.log"));
        let process = Arc::new(Process::spawn(command, log)?);
        let doomed = process.clone();
        self.at_end(move |_| doomed.kill());
        Ok(process)
    }

    /// Runs `ending` when the test is over, before those that were registered earlier.
    pub fn at_end(&self, ending: impl FnOnce(bool) + Send + 'static) {
        self.0.endings.lock().push(Box::new(ending));
    }

    fn end(&self, failed: bool) {
        let endings = std::mem::take(&mut *self.0.endings.lock());
        for ending in endings.into_iter().rev() {
            ending(failed);
        }
        if !failed {
            let _ = std::fs::remove_dir_all(self.dir());
        }
    }
}

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The path of another project's schema, such as `crds/cert-manager.io_certificates.yaml`.
///
/// Those are not ours to ship, so the test is skipped unless it is told where they are.
pub fn outside_schema(name: &str) -> Result<PathBuf> {
    let Some(folder) = std::env::var_os("STRETCHPLANE_TEST_SCHEMAS") else {
        return Err(skip(format!(
            "set STRETCHPLANE_TEST_SCHEMAS to a folder that holds {name}"
        )));
    };
    let path = Path::new(&folder).join(name);
    path.canonicalize()
        .with_context(|| format!("STRETCHPLANE_TEST_SCHEMAS lacks {}", path.display()))
}

/// Every document in a YAML stream.
pub fn documents(yaml: &str) -> Result<Vec<serde_json::Value>> {
    let mut documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(yaml)?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// The upper of the middle two, if there are two.
pub fn median<T: Copy + Ord>(mut samples: Vec<T>) -> T {
    samples.sort();
    samples[samples.len() / 2]
}

/// The kinds that a StretchCluster has in each member.
pub const CHILDREN: [&str; 8] = [
    "nodepools",
    "statefulsets",
    "services",
    "endpointslices",
    "endpoints",
    "poddisruptionbudgets",
    "configmaps",
    "secrets",
];
