//! An engine as the planner sees it. Nothing here is particular to one engine.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::{Settings, Spec};
use crate::names::BrokerId;

/// What the planner must know of an engine without asking it.
pub trait Rules: Sync {
    /// Refuses a spec that this engine can never run, in words for its author.
    fn check_spec(&self, spec: &Spec) -> Result<(), String>;

    /// An engine that takes settings while it runs judges them itself.
    fn judge_setting(&self, _image: &str, _key: &str, _value: &Value) -> Setting {
        Setting::Plain
    }

    /// The settings that are each valid, and that together mean what nobody would want.
    fn conflicts(&self, _settings: &Settings) -> Vec<String> {
        Vec::new()
    }

    /// What an engine of so many brokers is given in place of defaults of its own that lose data.
    fn safe_defaults(&self, _brokers: usize) -> Settings {
        Settings::new()
    }

    /// Whether a broker of that version must take a raft snapshot between a change of the membership
    /// and its next start.
    fn needs_checkpoints(&self, _version: &str) -> bool {
        false
    }

    /// After how many entries of its log such a broker takes one.
    fn snapshot_interval(&self, _version: &str, _settings: &Settings) -> u64 {
        0
    }

    /// Refuses a variable that looks like a setting, and that the engine would ignore.
    fn check_variable(&self, _name: &str) -> Result<(), String> {
        Ok(())
    }

    /// The cause and the remedy of an alarm under which the engine refuses writes.
    fn explain_alarm(&self, _alarm: &str) -> Option<&'static str> {
        None
    }

    /// The size at which a broker with these settings refuses writes, if there is one.
    fn quota(&self, _settings: &Settings) -> Option<u64> {
        None
    }

    /// How much of the history these settings keep. `None` for all of it.
    fn retention(&self, _settings: &Settings) -> Option<Retention> {
        None
    }

    /// Refuses to have a broker of that version defragmented, and says which version would do.
    fn check_defragmentation(&self, _version: &str) -> Result<(), String> {
        Ok(())
    }

    /// Refuses a version that brokers cannot move to from the lowest that they run.
    fn check_upgrade(&self, running: &str, next: &str) -> Result<(), String>;

    /// The engine's version in an image, if its tag says.
    fn version_of(&self, image: &str) -> Option<String>;

    /// Prints that version, in a container of that image.
    fn version_command(&self) -> &'static [&'static str];

    fn traits(&self) -> Traits;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Time(Duration),
    Revisions(i64),
}

/// What an engine makes of one entry of `spec.config`.
#[derive(Debug, PartialEq, Eq)]
pub enum Setting {
    Plain,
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
    /// The operator and the shared client sign in by passwords.
    pub has_passwords: bool,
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
    /// Its peers reach it, and it cannot reach them. Two such brokers could not reach each other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cannot_dial: bool,
    /// For half a minute it has applied writes, and has finished no read that needs a quorum.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cannot_read: bool,
    /// The engine has a default that [`Rules::safe_defaults`] replaces.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unsafe_defaults: bool,
    /// One of the engine's partitions that would not survive the loss of some member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fragile_partition: Option<String>,
    /// Of an engine that keeps its data in one file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<Database>,
}

impl BrokerView {
    pub fn leads(&self) -> bool {
        self.leader.as_ref() == Some(&self.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Database {
    pub bytes: u64,
    /// What defragmenting would leave.
    pub in_use: u64,
    /// The engine refuses writes, since this or another broker's has reached its quota.
    pub is_full: bool,
}

impl Database {
    /// Exact sizes would make every report news, and every write to the engine a write of status.
    pub fn rounded(bytes: u64, in_use: u64, is_full: bool) -> Self {
        let grain = 1 << bytes.max(1).ilog2().saturating_sub(6).max(20);
        let round = |bytes: u64| bytes.div_ceil(grain).saturating_mul(grain);
        Self {
            bytes: round(bytes),
            in_use: round(in_use),
            is_full,
        }
    }

    pub fn free(self) -> u64 {
        self.bytes.saturating_sub(self.in_use)
    }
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
    /// Its removal has begun, in an engine where that takes time.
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
