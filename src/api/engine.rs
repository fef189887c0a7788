//! The engines, and what not every one of them has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Etcd,
    Redpanda,
}

impl EngineKind {
    pub const ALL: [Self; 2] = [Self::Etcd, Self::Redpanda];
}

/// As a manifest spells it.
impl std::fmt::Display for EngineKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for EngineKind {
    type Err = serde_json::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(name.into())
    }
}

/// What not every engine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// An agent can back its data up, start a new engine from that, and look at a volume.
    Backups,
    Clients,
    ExternalService,
    PreferredLeaders,
    Defragmentation,
    /// The clients' CA can be the user's own.
    OwnAuthority,
    /// `spec.config` is applied through the admin API, rather than read when a broker starts.
    LiveSettings,
    /// The operator and the shared client sign in by passwords.
    Passwords,
}
