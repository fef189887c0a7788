//! What a replica knows of itself and its group: the body of `/status`.
//!
//! What it does not know is absent.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::consensus::{self, Handle, Inspection, Term};
use crate::names::{Epoch, MemberName};
use crate::pki::Credentials;
use crate::transport::{LinkHealth, Queues};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub member: MemberName,
    pub replica: String,
    pub version: String,
    pub certificate_expiry: Timestamp,
    pub active: bool,
    /// As in the `state` metric.
    pub role: String,
    /// What the replica waits for, and what a person should mend.
    pub notices: Vec<String>,
    /// It cannot write its raft state, and so cannot vote. A notice says why.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub storage_failing: bool,
    /// Absent until the member belongs to a group.
    #[serde(flatten)]
    pub group: Option<Group>,
    /// Empty on a standby.
    pub peers: Vec<PeerState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub group_id: String,
    pub epoch: Epoch,
    pub term: Term,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<MemberName>,
    pub voters: BTreeSet<MemberName>,
    pub learners: BTreeSet<MemberName>,
    pub removed: BTreeSet<MemberName>,
    pub caught_up: bool,
    pub commit_index: u64,
    pub log_end: LogEnd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerState {
    pub name: MemberName,
    pub address: String,
    /// Whether what we send gets there.
    pub reachable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silent_seconds: Option<f64>,
    /// In entries. Only the leader knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    /// As the peer last told us.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_end: Option<LogEnd>,
}

/// Of two logs, the one with the greater end holds more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    pub term: Term,
    pub index: u64,
}

impl From<consensus::LogPosition> for LogEnd {
    fn from(consensus::LogPosition { term, index }: consensus::LogPosition) -> Self {
        Self { term, index }
    }
}

#[derive(Clone)]
pub struct Describer {
    pub member: MemberName,
    pub replica: String,
    pub consensus: Handle,
    pub queues: Queues,
    pub credentials: watch::Receiver<Arc<Credentials>>,
    /// What keeps a standby from being active.
    pub waiting_for: watch::Receiver<Option<String>>,
}

impl Describer {
    pub async fn describe(&self) -> Description {
        use consensus::Role;
        let inspection = self.consensus.inspect().await;
        let status = &inspection.status;
        let active = status.role != Role::Standby;
        let role = match status.role {
            Role::Standby | Role::Joining => "unknown",
            Role::Follower => "follower",
            Role::PreCandidate => "pre_candidate",
            Role::Candidate => "candidate",
            Role::Leader => "leader",
        };
        let waiting_for = self.waiting_for.borrow().clone();
        let notices = status.notices.iter().map(ToString::to_string);
        Description {
            member: self.member.clone(),
            replica: self.replica.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            certificate_expiry: self.credentials.borrow().expires,
            active,
            role: role.to_owned(),
            notices: notices.chain(waiting_for).collect(),
            storage_failing: status.is_storage_failing(),
            group: group(&inspection),
            peers: if active {
                self.peers(&inspection)
            } else {
                Vec::new()
            },
        }
    }

    fn peers(&self, inspection: &Inspection) -> Vec<PeerState> {
        let peers = self.queues.health().map(|(peer, health)| {
            let view = inspection
                .peers
                .get(&peer.name)
                .cloned()
                .unwrap_or_default();
            let (round_trip, error) = match health {
                LinkHealth::Untried => (None, None),
                LinkHealth::Up { round_trip } => (Some(round_trip), None),
                LinkHealth::Down(error) => (None, Some(error.to_string())),
            };
            PeerState {
                name: peer.name.clone(),
                address: peer.address.to_string(),
                reachable: round_trip.is_some(),
                error,
                round_trip_seconds: round_trip.map(|time| time.as_secs_f64()),
                silent_seconds: view.silent_for.map(|time| time.as_secs_f64()),
                lag: view.lag,
                log_end: view.log_end.map(LogEnd::from),
            }
        });
        peers.collect()
    }
}

fn group(inspection: &Inspection) -> Option<Group> {
    let status = inspection.status.clone();
    Some(Group {
        group_id: status.group?.to_string(),
        epoch: status.epoch,
        term: status.term,
        leader: status.leader,
        voters: status.voters,
        learners: status.learners,
        removed: status.removed,
        caught_up: status.caught_up,
        commit_index: inspection.commit_index,
        log_end: inspection.log_end.into(),
    })
}
