//! Why consensus ends, and why it turns a request down.

use super::MAX_COMMAND_BYTES;
use crate::names::{MemberName, Revision};

/// The driver has ended, and the process should too.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("another replica of this member has taken over its raft state")]
    Superseded,
    #[error(
        "the head Secret was deleted or replaced while this replica ran; \
         the next replica to start goes on from what is there"
    )]
    HeadReplaced,
    #[error(
        "the stored raft state is corrupt, and was left as it is: {0}; if a majority of members \
         is healthy, delete the head Secret and this member rejoins with a fresh copy"
    )]
    Corrupt(String),
    #[error(
        "the stored raft state has format {0}, which is newer than this version reads, and was \
         left as it is; run the version that wrote it, or a later one"
    )]
    NewerFormat(u32),
    #[error(
        "the snapshot in the stored raft state cannot be read, and was left as it is: {0}; \
         run the version that wrote it, or a later one"
    )]
    UnreadableSnapshot(String),
    #[error(
        "the command at revision {0} cannot be read ({1}), and this member's records would differ \
         from the others' if it went on; run the version of the other members, or a later one"
    )]
    UnreadableCommand(Revision, String),
    #[error(
        "the stored raft state is that of member {0:?}, and was left as it is; run under that \
         name, or delete the head Secret to join as a new member"
    )]
    OtherMember(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProposeError {
    /// The command was not taken.
    #[error("this member is not the leader of that term")]
    NotLeader,
    /// The command was not taken.
    #[error("the leader is handing over, or has too much that is not yet committed")]
    Busy,
    #[error("a command has 1 to {MAX_COMMAND_BYTES} bytes, not {0}")]
    Size(usize),
    /// The command may or may not be committed.
    #[error("leadership was lost before the command was known to be committed")]
    Deposed,
}

/// Why a person's request was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("this replica is not the active one")]
    Standby,
    #[error("this member belongs to no group; ask one that does")]
    NoGroup,
    #[error("{0} is not a member of the group")]
    NotAMember(MemberName),
    #[error("{0} has no vote yet, so it cannot lead; wait until it has caught up")]
    NotAVoter(MemberName),
    #[error("{0} is the only voter, and a group cannot be empty")]
    LastVoter(MemberName),
    #[error(
        "without {0}, the voters that answer would be no majority; \
         first mend or remove those that do not"
    )]
    QuorumAtRisk(MemberName),
    #[error("{0} does not answer the leader")]
    Unreachable(MemberName),
    #[error("the group has a leader, {0}, so there is nothing to recover from")]
    HasLeader(MemberName),
    #[error(
        "the group has no leader; bring a majority of members back, or if they are lost for \
         good, run `stretchplane member recover`"
    )]
    NoLeader,
    #[error("the request was not confirmed in time, and may yet take effect; check the status")]
    Unconfirmed,
}
