//! What the operator asks an archiver, over HTTP inside their cluster.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::etcd::plain_http;
use crate::api::{Digest, Goal, Point};
use crate::names::Revision;
use crate::plan::Archiving;

pub const PORT: u16 = 8090;
/// An archiver answers from memory, or says within [`LOOKUP_TIME`] that it is still looking.
const TIMEOUT: Duration = Duration::from_secs(3);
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
    /// It has recorded a trial, whether or not that passed.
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
}

/// How to reach one archiver.
#[derive(Clone, PartialEq)]
pub struct Line {
    pub address: SocketAddr,
    pub token: String,
}

impl Line {
    pub async fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> anyhow::Result<T> {
        let request = plain_http()?.post(format!("http://{}/", self.address));
        let request = request
            .bearer_auth(&self.token)
            .body(serde_json::to_vec(ask)?);
        let answer = async {
            request
                .timeout(TIMEOUT)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await
        };
        let answer = answer.await.context("the agent does not answer")?;
        serde_json::from_slice(&answer).context("the agent's answer cannot be read")
    }
}
