//! What the operator asks an archiver, inside their cluster, and over mutual TLS if the engine has TLS.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Digest, Goal, Point};
use crate::names::Revision;
use crate::plan::Archiving;

pub const PORT: u16 = 8090;
/// In the certificate of that port.
pub const SERVER_NAME: &str = "stretchplane-agent";
/// An archiver answers from memory, or says within this time that it is still looking.
pub const LOOKUP_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub enum Ask {
    /// Answered with a [`Standing`]. `asked` is the last `backup now`.
    Status {
        asked: Option<Revision>,
        verifier: Option<Verifier>,
    },
    /// Has it look at the store again.
    Refresh,
    /// Answered with a `Lookup<Catalogue>`.
    Catalogue { ticket: String },
    /// Answered with a `Lookup<Found>`.
    Point { ticket: String, goal: Goal },
}

/// The pod that verifies the backups, as the operator sees it.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verifier {
    pub ticket: Digest,
    pub state: VerifierState,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum VerifierState {
    Waiting(String),
    Running,
    Interrupted(String),
    Failed(String),
    /// It has recorded a verification, whether or not that passed.
    Done,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    #[serde(flatten)]
    pub archiving: Archiving,
    /// The ticket of the verifier that should run now.
    pub verification: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Lookup<T> {
    /// Ask again under the same ticket. This says what is awaited.
    Pending(String),
    Failed(String),
    Done(T),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Found {
    pub point: Point,
    /// The last revision that has been archived of the present timeline.
    pub latest: Option<i64>,
    /// What is missing from that timeline, if the latest state was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damage: Vec<String>,
}
