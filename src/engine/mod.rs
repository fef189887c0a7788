//! The systems that we stretch. Each describes its broker, and speaks its own admin API.
//!
//! No other module branches on an engine's name.

mod etcd;
mod http1;
mod link;
mod majority;
mod poll;
mod postgres;
mod redpanda;
mod registry;
mod site;
#[cfg(test)]
mod testing;
mod version;
mod workload;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::LocalBoxFuture;
use tokio_util::sync::CancellationToken;

use self::link::Link;
pub use self::link::Reach;
#[cfg(test)]
pub use self::registry::internals;
pub use self::registry::of;
pub use self::site::Site;
pub use self::version::Version;
pub use self::workload::{
    CONFIG_DIRECTORY, CREDENTIALS_DIRECTORY, Files, GUARD_DIRECTORY, SOURCE_DIRECTORY,
    TOOLS_DIRECTORY, Workload,
};
use crate::api::{
    Accounts, Action, ArchiveOrder, BrokerTemplate, EngineKind, Feature, JobResult, NodePoolSpec,
    Resources, SeedOrder, Seeded, Settings, Shape, Task,
};
use crate::backup::agent::{Placement, Setup};
use crate::names::{BrokerId, ClusterKey};
use crate::pki;
use crate::plan::{BrokerView, ClientSecret, Exit, Fleet, Identity, Layout, Rules, Secrets};

/// All that is particular to one kind of engine.
#[async_trait]
pub trait Adapter: Rules {
    fn workload(&self) -> &'static Workload;

    /// What the container gets, given what the spec asks for.
    fn resources(&self, asked: &Resources) -> Resources {
        asked.clone()
    }

    /// The files in [`CONFIG_DIRECTORY`], for every broker of the pool.
    fn files(
        &self,
        site: &Site,
        pool: &NodePoolSpec,
        template: &BrokerTemplate,
        secrets: &Secrets,
    ) -> Files;

    /// A broker's address, as the engine's clients take it.
    fn endpoint(&self, site: &Site, broker: &str) -> String;

    /// Reads the end of a container's log.
    fn exit(&self, termination_message: &str, exit_code: i32) -> Option<Exit>;

    /// Whether the end of a container's log shows that its files cannot be read.
    fn has_damaged_data(&self, _termination_message: &str) -> bool {
        false
    }

    /// How much of the history these settings keep. `None` for all of it.
    fn retention(&self, _settings: &Settings) -> Option<Retention> {
        None
    }

    /// What an agent must be told in order to make that broker's data directory.
    fn seed_arguments(&self, _site: &Site, _broker: &str, _settings: &Settings) -> Vec<String> {
        Vec::new()
    }

    /// All that is in a client's Secret but the CA, for an engine with [`Feature::Roles`].
    fn login(
        &self,
        _site: &Site,
        _layout: &Layout,
        _client: &ClientSecret,
    ) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Runs a broker, for an engine whose [`Workload`] has a manager. `file` is that broker's among the [`Self::files`].
    fn manage(
        &self,
        _file: PathBuf,
        _stop: CancellationToken,
    ) -> Option<LocalBoxFuture<'static, anyhow::Result<()>>> {
        None
    }

    /// For an engine with [`Feature::Pruning`].
    fn jobs(&self) -> Option<&'static dyn Jobs> {
        None
    }

    /// For an engine with [`Feature::Backups`].
    fn agent(&self) -> Option<&'static dyn Agent> {
        None
    }

    /// How far a broker's data has got, for choosing the survivor to recover from.
    async fn revision(&self, _metrics_url: &str) -> Option<i64> {
        None
    }

    fn admin(&self, link: Link) -> Box<dyn Admin>;

    /// Does the engine's part of a step, and gives the id of a broker that it has added.
    ///
    /// A restart has succeeded when its pod may be deleted now.
    async fn perform(
        &self,
        action: &Action,
        reach: &Reach,
        pool: &NodePoolSpec,
        fence: &dyn Fencing,
    ) -> Result<Option<BrokerId>, Halt>;
}

/// An engine's side of a backup, which runs in an agent's pod.
#[async_trait(?Send)]
pub trait Agent: Sync {
    /// Keeps the store up to date, and answers the operator at `listen`, until it is stopped.
    async fn archive(
        &self,
        setup: Setup,
        order: ArchiveOrder,
        listen: SocketAddr,
        stop: CancellationToken,
    ) -> anyhow::Result<()>;

    /// Proves that the newest backup comes back, and notes the result in the store.
    async fn verify(&self, setup: &Setup, order: &ArchiveOrder) -> anyhow::Result<()>;

    /// Makes the directory from which one broker starts a restored engine.
    async fn seed(
        &self,
        setup: &Setup,
        order: &SeedOrder,
        placement: &Placement,
    ) -> anyhow::Result<Seeded>;
}

/// An engine's side of a command or an inquiry, which runs in an agent's pod.
#[async_trait(?Send)]
pub trait Jobs: Sync {
    async fn do_job(&self, setup: &Setup, task: &Task) -> anyhow::Result<JobResult>;
}

/// How much of its history an engine keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Time(Duration),
    Revisions(i64),
}

pub fn rules(kind: EngineKind) -> &'static dyn Rules {
    of(kind)
}

pub fn check_feature(kind: EngineKind, feature: Feature, what: &str) -> Result<(), String> {
    crate::plan::rules::check_feature(rules, kind, feature, what)
}

/// A connection to one broker, by its name unless its pod's address is given. It is opened when
/// first used, and again after it breaks.
pub fn connect(
    cluster: &ClusterKey,
    shape: Shape,
    secrets: &Secrets,
    broker: &str,
    address: Option<IpAddr>,
) -> Result<Box<dyn Admin>, pki::Error> {
    let reach = Reach::new(Site::new(cluster, shape), secrets)?;
    let reach = (address.into_iter()).fold(reach, |it, address| it.with_address(broker, address));
    Ok(of(shape.engine).admin(reach.link(broker)))
}

#[async_trait]
pub trait Admin: Send + Sync {
    /// Returns within the time given. A broker that answers, but cannot prove a quorum in that
    /// time, is not healthy.
    async fn probe(&self, within: Duration) -> Result<Probe, Error>;

    /// Whether a broker that was healthy at its last probe still is, under the same leader. It costs
    /// less than a probe, and says no if it cannot tell in that time.
    async fn is_unchanged(&self, _within: Duration) -> bool {
        false
    }

    /// Has each probe from now on carry the broker's order, in an engine with a primary.
    fn instruct(&mut self, _fleet: &Fleet) {}

    /// Returns once the next probe would have news, if the broker can tell that.
    async fn until_changed(&self) {
        std::future::pending().await
    }

    /// The keys for which an engine that takes settings while it runs holds another value.
    async fn strayed(&self, _given: &Settings) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Whether an engine that was given these accounts still has just them.
    async fn has_accounts(&self, _accounts: &Accounts) -> Result<bool, Error> {
        Ok(true)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub view: BrokerView,
    /// Only from a healthy voter, so never out of date.
    pub membership: Option<Vec<Identity>>,
    /// Of an engine that numbers its changes.
    pub revision: Option<i64>,
}

/// Our right to change an engine, which knows nothing of revisions and cannot refuse a stale one.
#[async_trait]
pub trait Fencing: Sync {
    async fn verify(&self) -> anyhow::Result<()>;
}

/// Why a step is not done. The words go into status, so they stay the same while the cause does.
#[derive(Debug)]
pub enum Halt {
    Waiting(String),
    Refused(String),
    /// Nothing was asked of the engine, as when the fence could not be verified.
    NotAsked(anyhow::Error),
}

/// Why one call to one broker failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the broker: {0}")]
    Unreachable(String),
    #[error("the broker did not answer in time")]
    Silent,
    #[error("the broker's answer cannot be read: {0}")]
    Garbled(String),
    #[error("the broker says: {0}")]
    Declined(String),
    #[error("the new passwords have yet to reach this member")]
    NoPassword,
    /// It will not speak to us until a person acts. This is the cause and the remedy.
    #[error("{0}")]
    Denied(&'static str),
}

impl Error {
    /// Any other error is an answer of a kind.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Silent)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Waiting(error.to_string())
    }
}

async fn verify(fence: &dyn Fencing) -> Result<(), Halt> {
    fence.verify().await.map_err(Halt::NotAsked)
}
