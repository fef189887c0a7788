//! What the operator asks an archiver, inside their cluster, and over mutual TLS if the engine has TLS.

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Context;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::api::{Digest, Goal, Point};
use crate::credentials::{open_authority, operators_tls};
use crate::names::Revision;
use crate::plan::{Archiving, Authority, Holder, Secrets};

pub const PORT: u16 = 8090;
/// In the certificate of that port.
pub const SERVER_NAME: &str = "stretchplane-agent";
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

/// How to reach one archiver.
#[derive(Clone, PartialEq)]
pub struct Line {
    address: SocketAddr,
    token: String,
    authority: Option<Authority>,
}

impl Line {
    pub fn to(address: IpAddr, secrets: &Secrets) -> Self {
        Self {
            address: SocketAddr::new(address, PORT),
            token: secrets.agent_token(),
            authority: secrets.authority_for(Holder::PeerPort),
        }
    }

    pub fn caller(&self) -> anyhow::Result<Caller> {
        let caller = |client, url| Caller {
            client,
            url,
            token: self.token.clone(),
        };
        let Some(authority) = &self.authority else {
            return Ok(caller(
                plain_http()?.clone(),
                format!("http://{}/", self.address),
            ));
        };
        let tls = operators_tls(&open_authority(authority)?, "http/1.1")?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .resolve(SERVER_NAME, self.address)
            .tls_backend_preconfigured(tls);
        Ok(caller(
            client.build()?,
            format!("https://{SERVER_NAME}:{PORT}/"),
        ))
    }

    pub async fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> anyhow::Result<T> {
        self.caller()?.ask(ask).await
    }
}

/// Keeps its connection between questions. A certificate and a handshake cost many times what a question does.
pub struct Caller {
    client: reqwest::Client,
    url: String,
    token: String,
}

impl Caller {
    pub async fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> anyhow::Result<T> {
        let request = self
            .client
            .post(&self.url)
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

/// For pods of our own, so it goes through no proxy and needs no roots.
pub fn plain_http() -> anyhow::Result<&'static reqwest::Client> {
    static CLIENT: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        builder.no_proxy().tls_certs_only([]).build()
    });
    CLIENT
        .as_ref()
        .map_err(|error| anyhow::anyhow!("cannot make an HTTP client: {error}"))
}
