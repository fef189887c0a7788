//! Carries the outbox to whoever leads, and keeps silent while this member cannot see.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Outbox, Reporter};
use crate::cluster::{ApiHealth, Cache};
use crate::consensus::{Format, NodeStatus};
use crate::controllers::stretchcluster::Leader;
use crate::controllers::wire::{Batch, Reply};
use crate::names::{MemberName, Revision};
use crate::plan;
use crate::transport::Reports;

const KEEP_ALIVE: Duration = Duration::from_secs(2);
const SOON: Duration = Duration::from_millis(100);

pub struct Sender<'a> {
    pub member: &'a MemberName,
    pub status: watch::Receiver<NodeStatus>,
    pub api_health: ApiHealth,
    pub cache: &'a Cache,
    pub outbox: &'a Outbox,
    pub reporter: &'a Reporter,
    pub peers: Reports,
    /// For when this member leads.
    pub leader: &'a Leader,
    /// The revision from which the present leader's records tell of the present.
    pub vouched: watch::Sender<Option<Revision>>,
}

impl Sender<'_> {
    /// Runs until raft ends.
    pub async fn run(&self) {
        let addressee = |status: &NodeStatus| {
            let leader = status.leader.clone().filter(|_| status.caught_up)?;
            Some((status.format_of(&leader), leader, status.term))
        };
        let mut status = self.status.clone();
        loop {
            let current = addressee(&status.borrow_and_update());
            let feed = async {
                match &current {
                    Some((format, leader, _)) => self.feed(leader, *format).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                never = feed => match never {},
                changed = status.wait_for(|status| addressee(status) != current) => if changed.is_err() { return },
            }
            self.vouched.send_replace(None);
        }
    }

    async fn feed(&self, leader: &MemberName, format: Format) -> Infallible {
        let (mut ticket, mut sequence, mut has_looked) = (None, 0, false);
        let (mut is_failing, mut told_consents) = (false, None);
        loop {
            // A member that cannot read its own cluster must go unseen, not stay as it was.
            if !(*self.api_health.borrow() && self.cache.is_current()) {
                sleep(SOON).await;
                continue;
            }
            has_looked = has_looked || self.reporter.has_looked_at_everything();
            let mut reports = if ticket.is_some() {
                self.outbox.take()
            } else {
                Vec::new()
            };
            for (_, report) in &mut reports {
                *report = report.take().map(|it| plan::for_leader(it, format));
            }
            let keys: Vec<_> = reports.iter().map(|(key, _)| key.clone()).collect();
            sequence += 1;
            let complete = has_looked && self.outbox.is_empty();

            let consents = Some(self.outbox.consents()).filter(|_| format >= Format::NEWEST);
            let batch = Batch {
                ticket,
                sequence,
                reports,
                complete,
                consents: consents.clone().filter(|_| consents != told_consents),
            };
            let reply = self.deliver(leader, batch).await;
            told_consents = consents.filter(|_| matches!(reply, Ok(Reply::Taken { .. })));
            if let (Err(error), false) = (&reply, is_failing) {
                tracing::warn!("cannot report to {leader}, and will keep trying: {error:#}");
            }
            is_failing = reply.is_err();
            match reply {
                Ok(Reply::Taken { planned }) => {
                    self.vouched.send_replace(planned);
                    let pause = if planned.is_some() && complete {
                        KEEP_ALIVE
                    } else {
                        SOON
                    };
                    // Either there is news, or it is time to say that there is none.
                    let _ = timeout(pause, self.outbox.until_filled()).await;
                }
                Ok(Reply::StartOver(new_ticket)) => {
                    ticket = Some(new_ticket);
                    self.outbox.resend_all();
                }
                Ok(Reply::NotLeader) | Err(_) => {
                    self.outbox.resend(keys);
                    sleep(SOON).await;
                }
            }
        }
    }

    async fn deliver(&self, leader: &MemberName, batch: Batch) -> anyhow::Result<Reply> {
        if leader == self.member {
            return Ok(self.leader.receive(leader, batch));
        }
        let reply = self
            .peers
            .send(leader, serde_json::to_vec(&batch)?.into())
            .await?;
        Ok(serde_json::from_slice(&reply)?)
    }
}
