//! Tells a member that is lost from one whose operator is only away, in seconds.
//!
//! Silence alone says little. An operator is just as silent while it is upgraded, or while its API
//! server pauses, and its brokers serve all that time. So when a member falls silent, we ask its
//! brokers. If none of them answers either, it is *lost*, and the leader takes it for unseen at
//! once. Any other member gets the usual ten seconds.
//!
//! A wrong verdict costs a false alarm and nothing more, since an unseen member counts as down.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::api::NetworkMode;
use crate::consensus::{NodeStatus, Role};
use crate::engine::{self, Admin};
use crate::names::{ClusterKey, MemberName};
use crate::plan::{Presence, Record, Records};
use crate::transport::Queues;

/// Each costs a handshake. One is not enough, as it may be on the very node that the operator was.
const MOST_WITNESSES: usize = 8;
const POLL: Duration = Duration::from_millis(100);

pub struct FailureDetector {
    queues: Queues,
    records: Records,
    /// Whoever has slow links has raised it, so the waits here follow it.
    election_timeout: Duration,
    /// Each member that was found lost, with its last word before that.
    verdicts: Mutex<BTreeMap<MemberName, Instant>>,
    new_verdict: Notify,
}

impl FailureDetector {
    pub fn new(queues: Queues, records: Records, election_timeout: Duration) -> Self {
        Self {
            queues,
            records,
            election_timeout,
            verdicts: Mutex::default(),
            new_verdict: Notify::new(),
        }
    }

    /// It ends with that member's next word.
    pub fn is_lost(&self, member: &MemberName) -> bool {
        let verdict = self.verdicts.lock().get(member).copied();
        verdict.is_some() && verdict == self.queues.last_word(member)
    }

    /// For one caller: the leader's roll call.
    pub async fn until_a_verdict(&self) {
        self.new_verdict.notified().await;
    }

    /// Runs on followers too, so that whoever succeeds a lost leader has no need to start afresh.
    pub async fn run(&self, status: watch::Receiver<NodeStatus>) -> Infallible {
        let peers = self.queues.health().map(|(peer, _)| &peer.name);
        join_all(peers.map(|peer| self.follow(peer, status.clone()))).await;
        pending().await
    }

    async fn follow(
        &self,
        peer: &MemberName,
        mut status: watch::Receiver<NodeStatus>,
    ) -> Option<()> {
        // Heartbeats pass only between a leader and its followers.
        let owes_words =
            |it: &NodeStatus| it.role == Role::Leader || it.leader.as_ref() == Some(peer);
        loop {
            status.wait_for(owes_words).await.ok()?;
            let last_word = self.queues.last_word(peer)?;
            let is_still_silent = || self.queues.last_word(peer) == Some(last_word);
            sleep_until(last_word + self.election_timeout / 5).await;
            let witnesses = if is_still_silent() {
                self.witnesses_in(peer)
            } else {
                Vec::new()
            };
            // Its brokers may outlive its operator by a moment, so one answer does not settle it.
            while is_still_silent()
                && !witnesses.is_empty()
                && last_word.elapsed() < Presence::UNSEEN_AFTER
            {
                let are_silent = self.are_silent(&witnesses).await;
                sleep_until(last_word + self.election_timeout / 2).await;
                if are_silent && is_still_silent() {
                    tracing::warn!("{peer} and its brokers have fallen silent");
                    self.verdicts.lock().insert(peer.clone(), last_word);
                    self.new_verdict.notify_one();
                    break;
                }
                sleep(POLL).await;
            }
            while is_still_silent() {
                sleep(POLL).await;
            }
        }
    }

    fn witnesses_in(&self, member: &MemberName) -> Vec<Box<dyn Admin>> {
        let state = self.records.state();
        let records = (state.records.iter()).filter_map(|(key, it)| Some((key, it.record().ok()?)));
        let witnesses = records.flat_map(|(key, record)| witnesses(key, record, member));
        Vec::from_iter(witnesses.take(MOST_WITNESSES))
    }

    async fn are_silent(&self, witnesses: &[Box<dyn Admin>]) -> bool {
        let patience = self.election_timeout * 5 / 4;
        let asked = FuturesUnordered::from_iter(witnesses.iter().map(|it| it.probe(patience)));
        let is_alive =
            async |answer: Result<_, engine::Error>| !answer.is_err_and(|it| it.is_silence());
        !asked.any(is_alive).await
    }
}

/// A member's brokers that answered until now, and that we have no hand in stopping.
fn witnesses(key: &ClusterKey, record: &Record, member: &MemberName) -> Vec<Box<dyn Admin>> {
    let Some(running) = record.engine() else {
        return Vec::new();
    };
    let fleet = &running.fleet;
    let brokers = fleet.brokers.iter().filter(|(name, broker)| {
        let is_there = (fleet.pools.get(&broker.pool)).is_some_and(|it| it.member == *member);
        is_there && broker.absence.is_none() && record.summary.answering.contains(*name)
    });
    let connect = |(name, _): (&String, _)| {
        // Our own DNS may fail, which says nothing of that member.
        let address = record.last_seen.get(name).and_then(|it| it.address);
        let address = address.filter(|_| fleet.shape.networking == NetworkMode::Flat);
        engine::connect(key, fleet.shape, &running.secrets, name, address).ok()
    };
    brokers.filter_map(connect).collect()
}
