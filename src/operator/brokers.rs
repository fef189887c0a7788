//! Gets a person's wish for one broker into its record, where it takes its turn as a step.
//!
//! Only the leader notes one. An order that may have been noted is never sent again, since a
//! second could replace the broker that the first has just made.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::relay::{self, Question};
use crate::api::BrokerName;
use crate::consensus::{Handle, ProposeError, RequestError, Role};
use crate::format;
use crate::names::{ClusterKey, MemberName};
use crate::plan::request::{self, Wish};
use crate::plan::{self, Records};
use crate::transport::Reports;

/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Brokers {
    pub member: MemberName,
    pub consensus: Handle,
    pub records: Records,
    pub peers: Reports,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Order {
    broker: BrokerName,
    replace: bool,
    /// Only say whether it would be noted.
    dry_run: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Noted(Whereabouts),
    Failed(String),
    /// Nothing was done: we do not lead, or the record changed under us.
    TryAgain,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Whereabouts {
    pub stretch_cluster: ClusterKey,
    pub member: MemberName,
    pub paused: bool,
}

impl Brokers {
    pub async fn restart(&self, broker: BrokerName) -> anyhow::Result<Whereabouts> {
        let order = Order {
            broker,
            replace: false,
            dry_run: false,
        };
        self.bring_to_leader(order).await
    }

    pub async fn replace(&self, broker: BrokerName, dry_run: bool) -> anyhow::Result<Whereabouts> {
        let order = Order {
            broker,
            replace: true,
            dry_run,
        };
        self.bring_to_leader(order).await
    }

    async fn bring_to_leader(&self, order: Order) -> anyhow::Result<Whereabouts> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let leader = self.consensus.status().borrow().leader.clone();
            let outcome = match &leader {
                None => Outcome::TryAgain,
                Some(leader) if *leader == self.member => self.note(leader, &order).await,
                Some(leader) => {
                    let question = Question::NoteOrder(order.clone());
                    let answer = relay::ask(&self.peers, leader, &question).await;
                    answer.map_err(|error| {
                        anyhow!(
                            "asking the leader, {leader}: {error:#}; {}",
                            RequestError::Unconfirmed
                        )
                    })?
                }
            };
            match outcome {
                Outcome::Noted(whereabouts) => return Ok(whereabouts),
                Outcome::Failed(why) => bail!(why),
                Outcome::TryAgain if Instant::now() < deadline => sleep(RETRY_INTERVAL).await,
                Outcome::TryAgain if leader.is_none() => bail!(RequestError::NoLeader),
                Outcome::TryAgain => bail!("nothing was done, as the leader is busy; try again"),
            }
        }
    }

    pub async fn note(&self, asker: &MemberName, order: &Order) -> Outcome {
        let outcome = self.try_to_note(asker, order).await;
        outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:#}")))
    }

    async fn try_to_note(&self, asker: &MemberName, order: &Order) -> anyhow::Result<Outcome> {
        let status = self.consensus.status().borrow().clone();
        if status.role != Role::Leader || !status.caught_up {
            return Ok(Outcome::TryAgain);
        }
        ensure!(
            status.voters.contains(asker) || status.learners.contains(asker),
            RequestError::NotAMember(asker.clone())
        );
        let pod = &order.broker.pod;
        let state = self.records.state();
        let homes = state.records.iter().filter_map(|(key, stored)| {
            let record = stored.record().ok()?;
            let fleet = &record.engine.as_ref()?.fleet;
            let pool = fleet.pools.get(&fleet.brokers.get(pod)?.pool)?;
            let namespace = order.broker.namespace.as_deref();
            let is_meant = namespace.is_none_or(|namespace| *namespace == *key.namespace);
            is_meant.then_some((key, stored.revision, record, &pool.member))
        });
        let homes: Vec<_> = homes.collect();
        let (key, read, record, member) = match homes[..] {
            [only] => only,
            [] => bail!(
                "no StretchCluster has a broker {}; `stretchplane status` lists them all",
                order.broker
            ),
            _ => {
                let names = homes
                    .iter()
                    .map(|(key, ..)| format!("{}/{pod}", key.namespace));
                let names = Vec::from_iter(names).join(" or ");
                bail!("several brokers have that name; say {names}")
            }
        };

        let wish = if order.replace {
            Wish::Replace
        } else {
            Wish::Restart
        };
        let next = format::lower(request::note(record, pod, wish)?, status.format());
        if !order.dry_run && next != *record {
            let command = plan::command(key, Some(read), Some(&next));
            match self.consensus.propose(status.term, command).await {
                Ok(revision) if !self.records.was_refused(revision) => {}
                Ok(_) | Err(ProposeError::NotLeader | ProposeError::Busy) => {
                    return Ok(Outcome::TryAgain);
                }
                Err(ProposeError::Deposed) => bail!(RequestError::Unconfirmed),
                Err(error @ ProposeError::Size(_)) => bail!(error),
            }
        }
        let spec = record.spec.as_ref().and_then(|spec| spec.parse().ok());
        Ok(Outcome::Noted(Whereabouts {
            stretch_cluster: key.clone(),
            member: member.clone(),
            paused: spec.is_some_and(|spec| spec.is_paused()),
        }))
    }
}
