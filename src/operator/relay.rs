//! Carries to another member what a person's command needs of it, so that any one context will do.
//!
//! A question is sent again only if it is known to have done nothing. A second request to replace a
//! broker, for one, could replace the broker that the first has just made.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::api::{BrokerName, ClusterCommand};
use crate::backup::agent::Ask;
use crate::consensus::{Handle, RequestError};
use crate::names::{ClusterKey, MemberName};
use crate::plan::Proposal;
use crate::plan::journal::Asker;
use crate::transport::Reports;

/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "question", content = "arguments")]
pub enum Question {
    /// Answered with a `Description`.
    Describe,
    /// Answered with a `Receipt<Whereabouts>`.
    #[serde(rename = "NoteOrder")]
    Note(BrokerRequest),
    /// Answered with a `Receipt<Preview>`.
    Preview(Proposal),
    /// Answered with a `Receipt<Revision>`.
    #[serde(rename = "Plead")]
    Submit(ClusterRequest),
    /// For the member that takes the backups. Answered with a `Receipt` of its agent's answer.
    Consult(ClusterKey, Ask),
    /// Answered with a `Receipt` of each of the member's brokers with etcd's revision.
    Revisions(ClusterKey),
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Petition")]
pub struct ClusterRequest {
    pub cluster: ClusterKey,
    #[serde(rename = "plea")]
    pub command: ClusterCommand,
    /// Only say whether it would be noted.
    pub dry_run: bool,
    pub asker: Asker,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Order")]
pub struct BrokerRequest {
    pub broker: BrokerName,
    pub replace: bool,
    /// Only say whether it would be noted.
    pub dry_run: bool,
    pub asker: Asker,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Whereabouts {
    pub stretch_cluster: ClusterKey,
    pub member: MemberName,
    pub paused: bool,
}

/// The answer to what only the leader can do.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Outcome")]
pub enum Receipt<T> {
    #[serde(rename = "Noted")]
    Done(T),
    Failed(String),
    /// Nothing was done: we do not lead, or the record changed under us.
    TryAgain,
}

impl<T> Receipt<T> {
    /// `None` is for trying again.
    pub fn of(result: Option<anyhow::Result<T>>) -> Self {
        match result {
            Some(Ok(done)) => Self::Done(done),
            Some(Err(error)) => Self::Failed(format!("{error:#}")),
            None => Self::TryAgain,
        }
    }
}

#[derive(Clone)]
pub struct Relay {
    pub member: MemberName,
    pub consensus: Handle,
    pub peers: Reports,
}

impl Relay {
    pub async fn ask<T: DeserializeOwned>(
        &self,
        member: &MemberName,
        question: &Question,
    ) -> anyhow::Result<T> {
        let reply = self.peers.ask(member, serde_json::to_vec(question)?.into());
        serde_json::from_slice(&reply.await?).with_context(|| {
            format!("{member} runs a version that does not understand the question")
        })
    }

    /// One that was removed can still be a peer, and must learn nothing more of the records.
    pub fn check_is_member(&self, peer: &MemberName) -> Result<(), RequestError> {
        let status = self.consensus.status();
        let status = status.borrow();
        match status.voters.contains(peer) || status.learners.contains(peer) {
            true => Ok(()),
            false => Err(RequestError::NotAMember(peer.clone())),
        }
    }

    /// `here` answers the question if this member leads.
    pub async fn ask_leader<T: DeserializeOwned, F: Future<Output = Receipt<T>>>(
        &self,
        question: Question,
        here: impl Fn() -> F,
    ) -> anyhow::Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let leader = self.consensus.status().borrow().leader.clone();
            let receipt = match &leader {
                None => Receipt::TryAgain,
                Some(leader) if *leader == self.member => here().await,
                Some(leader) => {
                    self.ask(leader, &question)
                        .await
                        .map_err(|error| match question {
                            Question::Note(_) | Question::Submit(_) => anyhow!(
                                "asking the leader, {leader}: {error:#}; {}",
                                RequestError::Unconfirmed
                            ),
                            _ => anyhow!("asking the leader, {leader}: {error:#}"),
                        })?
                }
            };
            match receipt {
                Receipt::Done(done) => return Ok(done),
                Receipt::Failed(why) => bail!(why),
                Receipt::TryAgain if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
                Receipt::TryAgain if leader.is_none() => bail!(RequestError::NoLeader),
                Receipt::TryAgain => bail!("nothing was done, as the leader is busy; try again"),
            }
        }
    }
}
