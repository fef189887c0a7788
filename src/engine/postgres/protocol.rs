//! What a manager tells an operator or an agent, and is told by them apart from orders.
//!
//! A manager stays as it is until its pod is next restarted, so these types may only gain fields that have defaults.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Access, Permit};
use crate::names::BrokerId;

/// Takes an order or null, and gives the broker's view.
pub const PROBE: &str = "/probe";
/// Takes the number that it last gave, or null, and gives another once the view has changed or a while has passed.
pub const CHANGES: &str = "/changes";
/// Takes settings, and says in PostgreSQL's words why it would not start with them.
pub const TRY_SETTINGS: &str = "/try-settings";
/// Takes every [`Login`] that the primary is to have.
pub const AUTHORIZE: &str = "/authorize";
/// Gives the [`Login::mark`] of each role of ours that can sign in.
pub const LOGINS: &str = "/logins";

/// Takes the id of the history that an agent archives, and gives a [`LogStatus`].
pub const LOG: &str = "/log";
/// Takes a [`WalRequest`], and gives bytes, or the status 410 if they have been removed.
pub const WAL: &str = "/wal";
/// Takes the same id, and gives a tar, compressed as it is in the store. The agent may be in another region.
pub const BASE_BACKUP: &str = "/base-backup";
/// A header of that answer: the size of the data directory as the backup began.
pub const DATA_BYTES: &str = "data-bytes";

/// How far a primary's WAL goes, or that of a standby which streams from it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reach {
    pub timeline: u32,
    pub flushed: u64,
    /// Only a primary that commits knows it.
    pub durable: Option<Durable>,
}

/// Enough standbys have the WAL up to `offset`, so every later primary will. That covers each commit which was
/// acknowledged by `time`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Durable {
    pub offset: u64,
    pub time: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogStatus {
    pub reach: Reach,
    /// The history file of that timeline.
    pub history: String,
    pub segment_bytes: u64,
    pub version: String,
    /// The hosts of the other brokers.
    pub peers: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct WalRequest {
    pub archive: String,
    pub timeline: u32,
    pub from: u64,
    pub to: u64,
}

impl WalRequest {
    /// In one answer.
    pub const MOST_BYTES: u64 = 2 << 20;
}

/// One broker's file in its pool's ConfigMap.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerFile {
    pub name: String,
    /// Its folder on the volume.
    pub directory: String,
    pub permit: Option<Permit>,
    /// Makes a broker's name its host's.
    pub host_suffix: String,
    pub memory_limit: Option<u64>,
    pub memory_request: Option<u64>,
    pub volume_bytes: Option<u64>,
    pub volume: PathBuf,
    pub scratch: PathBuf,
    pub credentials: PathBuf,
    /// Has the Secret of `spec.source.server`.
    #[serde(default)]
    pub source: PathBuf,
    /// Where it listens, if not everywhere.
    pub address: Option<IpAddr>,
}

pub fn broker_id(name: &str, directory: &str) -> BrokerId {
    BrokerId(format!("{name}/{directory}"))
}

/// A client's role.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub role: String,
    /// Names its password.
    pub key: String,
    /// SCRAM's, so that no broker learns the password.
    pub verifier: String,
    pub is_admin: bool,
    pub grants: BTreeMap<String, Access>,
}

impl Login {
    /// Its sessions end when this changes.
    pub fn mark(key: &str, is_admin: bool) -> String {
        format!("{key} {}", if is_admin { "t" } else { "f" })
    }
}
