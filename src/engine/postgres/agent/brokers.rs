//! An agent's calls to the brokers' managers.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use reqwest::Response;
use serde::Serialize;
use tokio::time::timeout;

use crate::backup::agent::Setup;
use crate::engine::postgres::MANAGER_PORT;
use crate::engine::postgres::protocol::{self, Durable, LogStatus, WalRequest};
use crate::engine::postgres::wal::History;

const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
/// For a piece of WAL from another region, and for a base backup's checkpoint.
const TIME_FOR_WAL: Duration = Duration::from_secs(10);
const TIME_TO_BEGIN: Duration = Duration::from_mins(10);

const SILENT: &str = "a broker is silent";

/// No broker has it any more.
#[derive(Debug, thiserror::Error)]
#[error("no broker has the WAL at {0} any more")]
pub struct Gone(String);

/// How far the archive may go, by the primary's word.
pub struct Horizon {
    pub durable: Durable,
    pub log: LogStatus,
}

impl Horizon {
    pub fn timeline(&self) -> u32 {
        self.log.reach.timeline
    }

    pub fn history(&self) -> History {
        History::parse(&self.log.history)
    }
}

/// Those that answered when it was made: the nearest, the primary, and the rest. Make another when it fails, or to find new ones.
pub struct Brokers {
    client: reqwest::Client,
    archive: String,
    hosts: Vec<String>,
    primary: String,
}

impl Brokers {
    /// `archive` is the id of the history that is meant.
    pub async fn find(setup: &Setup, archive: &str) -> anyhow::Result<Self> {
        let addresses = setup.brokers()?.into_iter();
        let mut all =
            Vec::from_iter(addresses.filter_map(|it| Some(it.url.rsplit_once(':')?.0.to_owned())));
        let mut brokers = Self {
            client: setup.https()?,
            archive: archive.to_owned(),
            hosts: Vec::new(),
            primary: String::new(),
        };
        let (mut answered, mut primary, mut complaint) = (Vec::new(), None, None);
        let ask = async |host: String| (brokers.status_of(&host).await, host);
        let mut answers = FuturesUnordered::from_iter(all.iter().cloned().map(&ask));
        // One that is silent must not hold the others up for long.
        let patience = |primary: &Option<_>| {
            if primary.is_some() {
                TIME_TO_ANSWER / 8
            } else {
                TIME_TO_ANSWER * 2
            }
        };
        while let Ok(Some((answer, host))) = timeout(patience(&primary), answers.next()).await {
            match answer {
                Ok(LogStatus {
                    reach, mut peers, ..
                }) => {
                    primary = primary.max(reach.durable.map(|_| (reach.timeline, host.clone())));
                    answered.push(host);
                    // A kubelet takes a minute to renew our list, and a new broker can be the primary sooner.
                    peers.retain(|it| !all.contains(it));
                    answers.extend(peers.iter().cloned().map(&ask));
                    all.extend(peers);
                }
                Err(error) => complaint = Some(format!(" ({error:#})")),
            }
        }
        drop(answers);
        let (_, primary) = primary.with_context(|| {
            format!(
                "no primary that commits answers the agent{}",
                complaint.unwrap_or_default()
            )
        })?;

        // The primary is asked before each piece, so it cannot have fallen silent unnoticed, as a far standby can.
        answered.sort_by_key(|it| {
            (
                Some(it) != all.first(),
                *it != primary,
                all.iter().position(|other| other == it),
            )
        });
        (brokers.hosts, brokers.primary) = (answered, primary);
        Ok(brokers)
    }

    async fn post(
        &self,
        host: &str,
        path: &str,
        question: &impl Serialize,
    ) -> anyhow::Result<Response> {
        let request = self
            .client
            .post(format!("https://{host}:{MANAGER_PORT}{path}"))
            .header(CONTENT_TYPE, "application/json");
        let broker = host.split('.').next().unwrap_or(host);
        let response = request.body(serde_json::to_vec(question)?).send().await;
        let response = response
            .map_err(|error| anyhow!("{broker}: {}", anyhow::Error::from(error).root_cause()))?;
        match response.status() {
            StatusCode::OK | StatusCode::GONE => Ok(response),
            _ => bail!("{broker}: {}", response.text().await?),
        }
    }

    async fn status_of(&self, host: &str) -> anyhow::Result<LogStatus> {
        let asked = async {
            Ok(serde_json::from_slice(
                &self
                    .post(host, protocol::LOG, &self.archive)
                    .await?
                    .bytes()
                    .await?,
            )?)
        };
        timeout(TIME_TO_ANSWER, asked).await.context(SILENT)?
    }

    pub async fn horizon(&self) -> anyhow::Result<Horizon> {
        let log = self.status_of(&self.primary).await?;
        Ok(Horizon {
            durable: log.reach.durable.context("the primary cannot commit")?,
            log,
        })
    }

    /// Some of the WAL between those offsets, from the first. The nearest broker that has it sends it.
    pub async fn wal(&self, timeline: u32, from: u64, to: u64) -> anyhow::Result<Bytes> {
        let request = WalRequest {
            archive: self.archive.clone(),
            timeline,
            from,
            to,
        };
        let mut failure = None;
        for host in &self.hosts {
            let asked = async {
                let response = timeout(TIME_TO_ANSWER, self.post(host, protocol::WAL, &request))
                    .await
                    .context(SILENT)??;
                anyhow::Ok((
                    response.status(),
                    timeout(TIME_FOR_WAL, response.bytes())
                        .await
                        .context(SILENT)??,
                ))
            };
            match asked.await {
                Ok((StatusCode::OK, bytes)) if !bytes.is_empty() => return Ok(bytes),
                Ok(_) => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| Gone(crate::engine::postgres::lsn(from)).into()))
    }

    /// From the nearest standby, or from a primary that has none.
    pub async fn base_backup(&self) -> anyhow::Result<Response> {
        let host = self
            .hosts
            .iter()
            .find(|it| **it != self.primary)
            .unwrap_or(&self.primary);
        let begun = timeout(
            TIME_TO_BEGIN,
            self.post(host, protocol::BASE_BACKUP, &self.archive),
        );
        begun.await.context("the base backup does not begin")?
    }
}
