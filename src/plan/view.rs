//! An engine as the planner sees it. Nothing here is particular to one engine.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::api::Spec;
use crate::names::{BrokerId, Revision};

/// What the planner must know of an engine without asking it.
pub trait Rules: Sync {
    /// Refuses a spec that this engine can never run, in words for its author.
    fn check_spec(&self, spec: &Spec) -> Result<(), String>;

    /// An engine that takes settings while it runs judges them itself.
    fn judge_setting(&self, _image: &str, _key: &str, _value: &Value) -> Setting {
        Setting::Plain
    }

    /// Refuses a variable that looks like a setting, and that the engine would ignore.
    fn check_variable(&self, _name: &str) -> Result<(), String> {
        Ok(())
    }

    /// The cause and the remedy of an alarm under which the engine refuses writes.
    fn explain_alarm(&self, _alarm: &str) -> Option<&'static str> {
        None
    }

    /// Refuses an image that brokers cannot move to from the lowest version that they run.
    fn check_upgrade(&self, running: &str, image: &str) -> Result<(), String>;

    /// The engine's version in an image, if its tag says.
    fn version_of(&self, image: &str) -> Option<String>;

    fn traits(&self) -> Traits;
}

/// What an engine makes of one entry of `spec.config`.
#[derive(Debug, PartialEq, Eq)]
pub enum Setting {
    Plain,
    /// It works once the member that renders it has converted it, as none of format 1 does.
    Converted,
    /// The engine has no such key. These two hold words for the author.
    Unknown(String),
    /// The engine does not take that value.
    Wrong(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits {
    /// `spec.config` is applied through the admin API, rather than read when a broker starts.
    pub live_settings: bool,
    /// A broker's replacement joins before its old identity is removed, because the removal needs
    /// somewhere to put the data. Otherwise every lost identity is removed before any is added.
    pub adds_before_removing: bool,
    /// A removal that has begun can be called off.
    pub undoes_removals: bool,
    /// A new broker is given its id beforehand, and has no vote until it is promoted. Otherwise it
    /// takes both by starting.
    pub joins_as_learner: bool,
    /// A broker hands its work over before a restart, and has to be given it back.
    pub drains: bool,
    /// An agent can back its data up, and start a new engine from that.
    pub has_agent: bool,
}

/// What one broker says of itself, just now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BrokerView {
    pub id: BrokerId,
    pub cluster_id: String,
    pub version: String,
    pub leader: Option<BrokerId>,
    pub is_learner: bool,
    /// It has a leader and is caught up. For a voter that proves a quorum. Alarms do not count
    /// against it, since the remedy for one may be a restart.
    pub healthy: bool,
    /// It carries its share of the work: it is neither drained nor still taking that work back.
    pub settled: bool,
    /// It runs with settings that only a restart will bring up to date.
    pub needs_restart: bool,
    /// The engine as a whole has data with fewer replicas in sync than it should have.
    pub under_replicated: bool,
    /// What the engine has raised, in its own words.
    pub alarms: Vec<String>,
}

/// One identity in the engine's own membership.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub id: BrokerId,
    /// The broker at its address; `None` if that address is not one that we give out.
    pub broker: Option<String>,
    /// False from when it was added until it has first run.
    pub started: bool,
    /// It was drained for a restart, and has not been given its work back.
    pub drained: bool,
    /// Its removal has begun, in an engine where that takes time. Earlier versions do not say.
    #[serde(default)]
    pub leaving: bool,
}

/// Why a broker that is not running last ended, where that says something of its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Exit {
    /// Its data directory is empty, and it had no permit.
    NoData,
    /// It had a permit, and found that its identity has held data that is gone.
    IdentitySpent,
}

/// What every member must hold alike for one engine. Made when the engine is founded.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Secrets {
    /// Tells this founding or restore from any other of the same name.
    pub token: String,
    /// The superuser's, for an engine that has one.
    pub password: String,
    /// Absent without TLS.
    pub authorities: Option<Authorities>,
}

impl Secrets {
    /// The token of the engine that a restore makes. With the old one, etcd would give it the old
    /// cluster id, and it would join any old broker that it met.
    pub fn token_after(&self, restore: Revision) -> String {
        let digest = Sha256::digest(format!("{} {restore}", self.token));
        format!("{digest:.16x}")
    }

    /// The word by which an agent knows the operator.
    pub fn agent_token(&self) -> String {
        format!("{:x}", Sha256::digest(format!("agent {}", self.password)))
    }
}

/// Two, so that a client's certificate opens no broker's peer port.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Authorities {
    pub peers: Authority,
    pub clients: Authority,
}

/// A certificate authority, as PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}
