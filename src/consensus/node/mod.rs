//! One member's part in one group: raft-rs, and the rules that make it safe to run without waiting.
//!
//! Nothing here blocks, and a member whose storage fails stands aside rather than hold up the rest.

mod election;
mod guard;
mod leader;
mod logger;
mod ready;
mod snapshots;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{self, Entry, MessageType};
use raft::{INVALID_ID, RawNode, StateRole};

use self::election::Election;
pub use self::guard::Rejection;
use self::ready::Pending;
pub use self::snapshots::{Assembly, restore};
use self::snapshots::{Compaction, Transfer};
use super::env::{CallId, Env, Output, Time};
use super::log::{Durable, Log, Snapshot};
use super::message::Body;
use super::roster::Roster;
use super::{
    Error, GroupId, LogPosition, MAX_COMMAND_BYTES, NodeId, ProposeError, Role, StateMachine, Term,
};

/// Election timeouts without storage after which a member stops leading and campaigning.
pub const UNFIT_AFTER: u32 = 2;
/// And after which a leader that could not hand over just steps down.
const STEP_DOWN_AFTER: u32 = UNFIT_AFTER + 1;
/// And after which it stops answering, so that no leader counts it towards a quorum.
const MUTE_AFTER: u32 = 5;

const MAX_UNCOMMITTED_BYTES: u64 = 8 * 1024 * 1024;
const MAX_APPENDS_IN_FLIGHT: usize = 32;

pub struct Node {
    pub group: GroupId,
    pub id: NodeId,
    /// The roster in force: the last one applied.
    pub roster: Roster,
    /// Messages that are free to leave.
    pub outbox: Vec<(NodeId, Body)>,
    raw: RawNode<Log>,
    applied: u64,
    pending: Pending,
    is_vote_saved: bool,
    /// How many whole election timeouts storage has been failing for.
    stalled: u32,
    leaving: bool,
    election: Election,
    /// The term of the present leader, and its commit index when it was first heard.
    catch_up_to: Option<(u64, u64)>,
    leading_since: Option<Time>,
    /// When each follower last answered this leader.
    answered: BTreeMap<NodeId, Time>,
    /// The log index of each proposal that this leader has yet to answer.
    proposals: VecDeque<(u64, CallId)>,
    compaction: Compaction,
    transfers: BTreeMap<NodeId, Transfer>,
}

impl Node {
    /// The state machine must hold the log's snapshot.
    pub fn new(env: &mut Env, Durable { group, id, log }: Durable) -> Self {
        let config = &env.config;
        let header = log.latest_snapshot().header.clone();
        let ticks = (config.election_timeout.as_nanos()).div_ceil(config.heartbeat.as_nanos());
        let settings = raft::Config {
            id: id.get(),
            heartbeat_tick: 1,
            election_tick: ticks as usize,
            applied: header.index,
            max_size_per_msg: config.sizes.message_bytes as u64,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            max_uncommitted_size: MAX_UNCOMMITTED_BYTES,
            check_quorum: true,
            pre_vote: true,
            ..raft::Config::default()
        };
        let raw = RawNode::new(&settings, log, &logger::logger())
            .expect("the timers and the roster were checked");
        Self {
            group,
            id,
            roster: header.roster,
            outbox: Vec::new(),
            election: Election::new(env, &raw.raft),
            raw,
            applied: header.index,
            pending: Pending::default(),
            is_vote_saved: true,
            stalled: 0,
            leaving: false,
            catch_up_to: None,
            leading_since: None,
            answered: BTreeMap::new(),
            proposals: VecDeque::new(),
            compaction: Compaction::default(),
            transfers: BTreeMap::new(),
        }
    }

    /// A member's first node, from the snapshot that a leader of `term` sent it.
    pub fn joining(
        env: &mut Env,
        group: GroupId,
        id: NodeId,
        term: u64,
        snapshot: Arc<Snapshot>,
    ) -> Self {
        let mut log = Log::new(snapshot);
        log.hard_state.term = term;
        let mut node = Self::new(env, Durable { group, id, log });
        node.pending.log = env.edit();
        node.pending.term_and_vote = node.pending.log;
        node
    }

    /// Starts the timers anew, for a node that has had to keep silent since it was made.
    pub fn wake(&mut self, env: &mut Env) {
        self.election = Election::new(env, &self.raw.raft);
    }

    pub fn log(&self) -> &Log {
        self.raw.store()
    }

    pub fn log_end(&self) -> LogPosition {
        let log = &self.raw.raft.raft_log;
        LogPosition {
            term: Term(log.last_term()),
            index: log.last_index(),
        }
    }

    pub fn commit_index(&self) -> u64 {
        self.raw.raft.raft_log.committed
    }

    /// How far the log is both committed and stored. No crash and no leader takes any of that away.
    pub fn kept_index(&self) -> u64 {
        self.commit_index().min(self.raw.raft.raft_log.persisted)
    }

    pub fn term(&self) -> Term {
        Term(self.raw.raft.term)
    }

    pub fn role(&self) -> Role {
        match self.raw.raft.state {
            StateRole::Follower => Role::Follower,
            StateRole::PreCandidate => Role::PreCandidate,
            StateRole::Candidate => Role::Candidate,
            StateRole::Leader if self.leader().is_none() => Role::Candidate,
            StateRole::Leader => Role::Leader,
        }
    }

    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    /// A lone voter wins at once, but has not won until its vote is saved: it may be a replica
    /// that has been superseded, and the term may go to somebody else.
    pub fn leader(&self) -> Option<NodeId> {
        let leader = NodeId::new(self.raw.raft.leader_id);
        leader.filter(|leader| *leader != self.id || self.is_vote_saved)
    }

    pub fn is_caught_up(&self) -> bool {
        let term = self.raw.raft.term;
        let reached = |(of_term, commit)| of_term == term && self.applied >= commit;
        (self.is_leader() || self.catch_up_to.is_some_and(reached))
            && self.stalled < UNFIT_AFTER
            && self.log().term_at(self.applied) == Some(term)
    }

    /// Whether we could bring the present roster to members that have forgotten its commit. That
    /// takes having it saved, and a vote: a member that lacks the entry gets it only from a leader.
    pub fn upholds_roster(&self, env: &Env) -> bool {
        env.is_saved(self.pending.roster) && self.raw.raft.promotable()
    }

    pub fn deadline(&self, env: &Env) -> Time {
        self.election.deadline(self.may_campaign(env))
    }

    pub fn tick(&mut self, env: &mut Env, stalled_for: Duration) {
        self.stalled = stalled_for.div_duration_f32(env.config.election_timeout) as u32;
        if self.stalled >= UNFIT_AFTER {
            self.stand_aside(env);
        }
        if self.is_leader() {
            self.raw.tick();
            self.repeat_pieces(env);
        } else if self.may_campaign(env) {
            self.election.tick(env, &mut self.raw);
        }
    }

    pub fn receive(
        &mut self,
        env: &mut Env,
        mut message: eraftpb::Message,
    ) -> Result<(), Rejection> {
        if !self.admits(env, &message)? {
            return Ok(());
        }
        // The leader goes by what this member has acknowledged, which may be what our successor holds
        // and we do not. Only the term shows that, and the leader has none for an entry that it has compacted.
        if message.msg_type == MessageType::MsgHeartbeat && message.commit_term == 0 {
            message.commit = 0;
        }
        let (from, term, kind) = (message.from, message.term, message.msg_type);
        let leaders_commit = match kind {
            MessageType::MsgAppend => Some(message.commit),
            MessageType::MsgHeartbeat => Some(message.index),
            _ => None,
        };
        if kind == MessageType::MsgRequestPreVote {
            self.election.meet_rival(env, &mut self.raw.raft, &message);
        }
        // raft's one complaint is a response from an id that it does not know, which is harmless.
        let known = self.raw.step(message).is_ok();
        let raft = &mut self.raw.raft;
        if self.stalled >= MUTE_AFTER {
            raft.msgs.clear();
        }
        if term != raft.term {
            return Ok(());
        }
        if from == raft.leader_id {
            self.election.heard_leader(env, term);
            if self.catch_up_to.is_none_or(|(of_term, _)| of_term != term) {
                self.catch_up_to = leaders_commit.map(|commit| (term, commit));
            }
        } else if let Some(from) = NodeId::new(from)
            && known
            && matches!(
                kind,
                MessageType::MsgAppendResponse | MessageType::MsgHeartbeatResponse
            )
        {
            self.answered.insert(from, env.now);
        }
        Ok(())
    }

    /// Takes a peer's word that a change of roster is committed. If only learners have heard so,
    /// the voters might otherwise wait for ever for a majority of the roster before it.
    pub fn learn_of_commit(&mut self, LogPosition { term, index }: LogPosition) {
        if self.leader().is_none()
            && !self.is_leader()
            && term > Term(0)
            && self.raw.raft.raft_log.maybe_commit(index, term.0)
        {
            // Votes that were counted under the old roster mean nothing under the new.
            self.step_down();
        }
    }

    pub fn leader_vanished(&mut self, env: &Env) {
        self.election.suspect(env, &mut self.raw.raft);
    }

    pub fn report_unreachable(&mut self, id: NodeId) {
        self.raw.report_unreachable(id.get());
    }

    pub fn propose(
        &mut self,
        call: CallId,
        term: Term,
        command: Bytes,
    ) -> Result<(), ProposeError> {
        if !(1..=MAX_COMMAND_BYTES).contains(&command.len()) {
            return Err(ProposeError::Size(command.len()));
        }
        if !self.is_leader() || term != self.term() {
            return Err(ProposeError::NotLeader);
        }
        let entry = Entry {
            data: command,
            ..Entry::default()
        };
        if self.leaving || !self.append(entry) {
            return Err(ProposeError::Busy);
        }
        self.proposals.push_back((self.log_end().index, call));
        Ok(())
    }

    /// Does all that follows from what has happened. Called after every input.
    pub fn settle(&mut self, env: &mut Env, machine: &mut dyn StateMachine) -> Result<(), Error> {
        self.release(env);
        self.drain(env, machine)?;
        let may_campaign = self.may_campaign(env);
        self.election.poll(env, &mut self.raw, may_campaign);
        if may_campaign && !self.is_leader() && self.is_only_voter() {
            election::campaign(&mut self.raw);
        }
        self.drain(env, machine)?;
        if self.leader().is_none() || self.stalled >= UNFIT_AFTER {
            self.catch_up_to = None;
        }
        if self.is_leader() {
            self.leading_since.get_or_insert(env.now);
        } else if self.leading_since.is_some() {
            self.end_leadership(env);
        }
        self.capture_if_due(env, machine);
        Ok(())
    }

    /// Fails whatever was waiting for this member's leadership.
    pub fn end_leadership(&mut self, env: &mut Env) {
        self.leading_since = None;
        self.answered.clear();
        self.transfers.clear();
        for (_, call) in self.proposals.drain(..) {
            env.emit(Output::Proposed(call, Err(ProposeError::Deposed)));
        }
    }

    /// raft panics if it wins an election, or even starts one, with some of its log unsaved.
    fn may_campaign(&self, env: &Env) -> bool {
        self.raw.raft.promotable()
            && env.is_saved(self.pending.log)
            && self.stalled < UNFIT_AFTER
            && !self.leaving
    }

    fn is_only_voter(&self) -> bool {
        self.roster.voters().all(|seat| seat.id == self.id)
    }

    fn stand_aside(&mut self, env: &Env) {
        let is_follower = self.raw.raft.state == StateRole::Follower;
        if is_follower || self.is_only_voter() {
            return;
        }
        if !(self.is_leader() && self.stalled < STEP_DOWN_AFTER && self.hand_over(env)) {
            self.step_down();
        }
    }

    fn step_down(&mut self) {
        let raft = &mut self.raw.raft;
        raft.become_follower(raft.term, INVALID_ID);
    }

    fn append(&mut self, entry: Entry) -> bool {
        let proposal = eraftpb::Message {
            msg_type: MessageType::MsgPropose,
            from: self.id.get(),
            entries: vec![entry].into(),
            ..eraftpb::Message::default()
        };
        self.raw.raft.step(proposal).is_ok()
    }
}
