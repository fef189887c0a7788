//! The engines, and what not every one of them has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Etcd,
    Redpanda,
    Postgres,
}

impl EngineKind {
    pub const ALL: [Self; 3] = [Self::Etcd, Self::Redpanda, Self::Postgres];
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
    /// An agent can back its data up, and start a new engine from that.
    Backups,
    /// It can be founded from one file that its own tools have made.
    SnapshotFiles,
    /// Some keys can be put back, in the live engine.
    KeyRestores,
    /// It can be founded as a standby of a server that is not ours.
    Following,
    /// An agent can list and delete the old directories on a volume.
    Pruning,
    Clients,
    /// Each client is a role with a password, and a broker ends the sessions of one that is shut out.
    Roles,
    /// One broker takes the writes, and the group chooses which.
    Primary,
    SecretSettings,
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
