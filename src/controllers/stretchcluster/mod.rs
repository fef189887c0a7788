//! The `stretchcluster` controller: on the leader, plans each record and proposes the result.
//!
//! All that it starts belongs to one term, and is cancelled when that term ends here.

mod board;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use self::board::Board;
use super::failure_detector::FailureDetector;
use super::wire::{Batch, Reply};
use crate::consensus::{Handle, NodeStatus, Role, Term};
use crate::engine;
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{self, Member, Presence, Preview, Proposal, Record, Records, Situation, Stored};
use crate::queue::{Next, Queue};
use crate::transport::InboundReport;

const ROLL_CALL: Duration = Duration::from_millis(100);

pub struct Leader {
    consensus: Handle,
    records: Records,
    failure_detector: Arc<FailureDetector>,
    queue: Queue<ClusterKey>,
    office: Mutex<Option<Arc<Office>>>,
}

/// What a leader knows for one term.
struct Office {
    term: Term,
    board: Mutex<Board>,
    /// Each record's barrier, and since when this leader has seen it.
    barriers: Mutex<HashMap<ClusterKey, (Revision, Instant)>>,
    first_round: Mutex<FirstRound>,
}

enum FirstRound {
    Waiting,
    Planning(BTreeSet<ClusterKey>),
    Done(Revision),
}

impl Leader {
    pub fn new(
        consensus: Handle,
        records: Records,
        failure_detector: Arc<FailureDetector>,
        queue: Queue<ClusterKey>,
    ) -> Self {
        Self {
            consensus,
            records,
            failure_detector,
            queue,
            office: Mutex::default(),
        }
    }

    /// Leads whenever raft says so, until raft ends.
    pub async fn run(&self) {
        let term_led = |status: &NodeStatus| {
            (status.role == Role::Leader && status.caught_up).then_some(status.term)
        };
        let mut status = self.consensus.status();
        loop {
            let term = term_led(&status.borrow_and_update());
            let lead = async {
                match term {
                    Some(term) => self.lead(term).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                never = lead => match never {},
                changed = status.wait_for(|status| term_led(status) != term) => if changed.is_err() { return },
            }
            *self.office.lock() = None;
        }
    }

    /// Answers the other members' reports.
    pub async fn serve(&self, mut inbox: mpsc::Receiver<InboundReport>) -> Infallible {
        while let Some(InboundReport { from, body, reply }) = inbox.recv().await {
            let answer = serde_json::from_slice(&body)
                .and_then(|batch| serde_json::to_vec(&self.receive(&from, batch)));
            match answer {
                // The sender may have given up waiting.
                Ok(answer) => drop(reply.send(answer.into())),
                Err(error) => tracing::warn!("cannot read a report from {from}: {error}"),
            }
        }
        // A group of one has nobody to hear from.
        std::future::pending().await
    }

    pub fn receive(&self, from: &MemberName, batch: Batch) -> Reply {
        let Some(office) = self.office.lock().clone() else {
            return Reply::NotLeader;
        };
        let taken = office.board.lock().take(from, batch, Instant::now());
        match taken {
            Err(ticket) => Reply::StartOver(ticket),
            Ok(changed) => {
                changed.into_iter().for_each(|key| self.queue.add(key));
                let planned = match *office.first_round.lock() {
                    FirstRound::Done(revision) => Some(revision),
                    _ => None,
                };
                Reply::Taken { planned }
            }
        }
    }

    /// What a proposal would lead to. `None` unless this member leads, and has heard the others.
    pub fn preview(&self, proposal: &Proposal) -> Option<anyhow::Result<Preview>> {
        let office = self.office.lock().clone()?;
        if matches!(*office.first_round.lock(), FirstRound::Waiting) {
            return None;
        }
        let stored = self.records.get(&proposal.key);
        let read = stored.as_ref().map(|stored| stored.revision);
        Some(readable(stored.as_deref()).map(|last| {
            let foresee = |now: &Situation<'_>| plan::preview(last, proposal, now);
            self.in_situation(&office, &proposal.key, read, Duration::ZERO, foresee)
        }))
    }

    pub fn replan(&self, key: ClusterKey) {
        if self.office.lock().is_some() {
            self.queue.add(key);
        }
    }

    async fn lead(&self, term: Term) -> Infallible {
        let opened = Instant::now();
        let office = Arc::new(Office {
            term,
            board: Mutex::new(Board::new(opened)),
            barriers: Mutex::default(),
            first_round: Mutex::new(FirstRound::Waiting),
        });
        *self.office.lock() = Some(office.clone());

        // Planning sooner would take a member whose first report is on its way for a lost one.
        let is_accounted_for = |(name, member): (&MemberName, &Member)| {
            matches!(member.presence, Presence::Seen(_)) || self.failure_detector.is_lost(name)
        };
        while opened.elapsed() < Presence::UNSEEN_AFTER
            && !self.members(&office, None).iter().all(is_accounted_for)
        {
            sleep(ROLL_CALL / 5).await;
        }
        *office.first_round.lock() = FirstRound::Planning(self.keys(&office));
        self.note_planned(&office, None);

        tokio::select! {
            never = self.queue.run(|key| self.reconcile(&office, key)) => never,
            never = self.replan_when_members_change(&office) => never,
        }
    }

    async fn replan_when_members_change(&self, office: &Office) -> Infallible {
        let mut last = Vec::new();
        loop {
            office
                .board
                .lock()
                .miss(|member| self.failure_detector.is_lost(member));
            let roll: Vec<_> = (self.members(office, None).into_iter())
                .map(|(name, member)| {
                    (
                        name,
                        member.votes,
                        member.format,
                        discriminant(&member.presence),
                    )
                })
                .collect();
            if roll != last {
                self.keys(office)
                    .into_iter()
                    .for_each(|key| self.queue.add(key));
                last = roll;
            }
            let _ = timeout(ROLL_CALL, self.failure_detector.until_a_verdict()).await;
        }
    }

    async fn reconcile(&self, office: &Office, key: ClusterKey) -> anyhow::Result<Next> {
        // One record that cannot be planned must not keep every status from being published.
        let _planned = OnDrop(|| self.note_planned(office, Some(&key)));
        let stored = self.records.get(&key);
        let last = readable(stored.as_deref())?;
        let read = stored.as_ref().map(|stored| stored.revision);
        let idle = office.idle(&key, last);
        let plan = |now: &Situation<'_>| (plan::plan(last, now), now.time);
        let (next, time) = self.in_situation(office, &key, read, idle, plan);

        if next.as_ref() != last {
            let command = plan::command(&key, read, next.as_ref());
            self.consensus.propose(office.term, command).await?;
        }
        let Some(next) = next else {
            office.barriers.lock().remove(&key);
            return Ok(Next::Gone);
        };
        Ok(plan::next_deadline(&next, idle, time).map_or(Next::Settled, Next::RequeueAfter))
    }

    /// Hands `decide` all that a plan of the record at revision `read` is made from.
    fn in_situation<T>(
        &self,
        office: &Office,
        key: &ClusterKey,
        read: Option<Revision>,
        idle: Duration,
        decide: impl FnOnce(&Situation<'_>) -> T,
    ) -> T {
        let epoch = self.consensus.status().borrow().epoch;
        decide(&Situation {
            key,
            epoch,
            read: read.unwrap_or_else(|| self.records.revision()),
            time: Timestamp::now(),
            members: self.members(office, Some(key)),
            idle,
            load: &|| self.records.load(),
            rules: engine::rules,
            fresh_secrets: &|shape| {
                let secrets = crate::credentials::fresh_secrets(shape);
                secrets
                    .inspect_err(|error| tracing::error!("cannot make secrets: {error}"))
                    .ok()
            },
        })
    }

    fn members(&self, office: &Office, key: Option<&ClusterKey>) -> BTreeMap<MemberName, Member> {
        let status = self.consensus.status();
        let (status, board, now) = (status.borrow(), office.board.lock(), Instant::now());
        let member = |name: &MemberName| Member {
            votes: status.voters.contains(name),
            format: status.format_of(name),
            presence: board.presence(name, key, now),
            consents: board.consents(name),
        };
        (status.voters.union(&status.learners))
            .map(|name| (name.clone(), member(name)))
            .collect()
    }

    fn keys(&self, office: &Office) -> BTreeSet<ClusterKey> {
        let mut keys = office.board.lock().keys();
        keys.extend(self.records.state().records.keys().cloned());
        keys
    }

    fn note_planned(&self, office: &Office, key: Option<&ClusterKey>) {
        let mut round = office.first_round.lock();
        if let FirstRound::Planning(left) = &mut *round {
            key.map(|key| left.remove(key));
            if left.is_empty() {
                *round = FirstRound::Done(self.records.revision());
            }
        }
    }
}

fn readable(stored: Option<&Stored>) -> anyhow::Result<Option<&Record>> {
    (stored.map(Stored::record).transpose()).map_err(|cause| {
        anyhow!("a newer operator wrote this record ({cause}); upgrade this member")
    })
}

impl Office {
    fn idle(&self, key: &ClusterKey, record: Option<&Record>) -> Duration {
        let Some(record) = record else {
            return Duration::ZERO;
        };
        let (mut barriers, now) = (self.barriers.lock(), Instant::now());
        let barrier = record.journal.barrier();
        let seen = barriers.entry(key.clone()).or_insert((barrier, now));
        if seen.0 != barrier {
            *seen = (barrier, now);
        }
        now - seen.1
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
