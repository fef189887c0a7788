//! What a replica knows of its group, for the code that acts on it and the person who asks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Format, GroupId, Term};
use crate::names::{Epoch, MemberName};

/// Changes rarely, so it is cheap to watch. Figures that move are in [`Inspection`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeStatus {
    pub role: Role,
    pub term: Term,
    pub leader: Option<MemberName>,
    pub group: Option<GroupId>,
    pub epoch: Epoch,
    pub voters: BTreeSet<MemberName>,
    /// Members that are catching up. One that is being replaced is among the voters too.
    pub learners: BTreeSet<MemberName>,
    /// Names that may not join until they are readmitted.
    pub removed: BTreeSet<MemberName>,
    /// This replica has applied all that the current leader had committed when it was first
    /// heard, an entry of that leader's term included, and its storage works.
    pub caught_up: bool,
    /// The newest format that each member reads.
    pub formats: BTreeMap<MemberName, Format>,
    pub notices: Vec<Notice>,
}

impl NodeStatus {
    /// The newest format that every member reads. Nothing newer may be proposed.
    pub fn format(&self) -> Format {
        let oldest = self.formats.values().min();
        oldest.copied().unwrap_or(Format::FIRST)
    }

    pub fn is_storage_failing(&self) -> bool {
        (self.notices.iter()).any(|notice| matches!(notice, Notice::StorageFailing(_)))
    }

    pub fn is_removed(&self) -> bool {
        self.notices.contains(&Notice::Removed)
    }

    pub fn format_of(&self, member: &MemberName) -> Format {
        self.formats.get(member).copied().unwrap_or(Format::FIRST)
    }
}

impl Default for NodeStatus {
    fn default() -> Self {
        Self {
            role: Role::Standby,
            term: Term::default(),
            leader: None,
            group: None,
            epoch: Epoch::default(),
            voters: BTreeSet::new(),
            learners: BTreeSet::new(),
            removed: BTreeSet::new(),
            caught_up: false,
            formats: BTreeMap::new(),
            notices: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The driver is not running in this replica.
    Standby,
    /// Reading its state, or waiting to found or join a group. The notices say for what.
    Joining,
    Follower,
    PreCandidate,
    Candidate,
    Leader,
}

/// Something that a member waits for or that a person should mend. Each is logged as it appears.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Notice {
    #[error("this member cannot reach its stored state, and can neither vote nor lead: {0}")]
    StorageFailing(String),
    #[error(
        "waiting to hear from {}; a group is founded only when every member says that it has \
         no state", list(.0)
    )]
    AwaitingMembers(BTreeSet<MemberName>),
    #[error(
        "no group is founded, because {peer} is configured with the members {} and this one \
         with {}; give every member the same peers", list(.theirs), list(.ours)
    )]
    MembersDiffer {
        peer: MemberName,
        theirs: BTreeSet<MemberName>,
        ours: BTreeSet<MemberName>,
    },
    #[error(
        "waiting to be admitted by the leader of the group that {0} belongs to, which takes a few seconds; \
         only if that group has lost its majority for good, run `stretchplane member recover` in a surviving member"
    )]
    AwaitingAdmission(MemberName),
    #[error("this member was removed from the group, and rejoins only once it is readmitted")]
    Removed,
    #[error(
        "the data may be diverging: {peer} belongs to another group ({group}, epoch {}), and \
         groups never merge; keep one, as a rule that of the higher epoch, and delete the head \
         Secret in each member of the other", .epoch.0
    )]
    OtherGroup {
        peer: MemberName,
        group: GroupId,
        epoch: Epoch,
    },
    #[error(
        "the data may be diverging: {0} is still in the group that this one was recovered from. It \
         stands down once it hears us; if its operator is too old for that, delete its head Secret"
    )]
    NotStoodDown(MemberName),
    #[error("{0} is a member but is not among this one's peers; add its address, or remove it")]
    NoAddress(MemberName),
}

pub fn list(names: &BTreeSet<MemberName>) -> String {
    Vec::from_iter(names.iter().map(MemberName::as_str)).join(", ")
}

/// A closer look, taken on request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inspection {
    pub status: NodeStatus,
    pub log_end: LogPosition,
    pub commit_index: u64,
    /// Every configured peer.
    pub peers: BTreeMap<MemberName, PeerView>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PeerView {
    /// How long ago it was last heard, if ever.
    pub silent_for: Option<Duration>,
    /// How many entries it lacks. Only the leader knows.
    pub lag: Option<u64>,
    /// Where its log ended when it last said so, if it is in our group.
    pub log_end: Option<LogPosition>,
}

/// Of two logs, the one that ends at the greater position holds more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition {
    pub term: Term,
    pub index: u64,
}
