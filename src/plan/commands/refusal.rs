//! Why a command for a whole engine is not taken.

use crate::names::MemberName;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the StretchCluster is being deleted")]
    Deleting,
    #[error("it has no engine yet")]
    NoEngine,
    #[error("it has no spec.backup")]
    NoBackup,
    #[error("no member takes its backups: {0}")]
    NoAssignee(String),
    #[error("some member runs an operator that is too old for this; upgrade it")]
    OperatorTooOld,
    #[error("spec.paused is set; take it off")]
    Paused,
    #[error("it is being founded from spec.source; change that instead")]
    BeingFounded,
    #[error("a restore is under way; wait for it, or call it off with `restore --cancel`")]
    UnderWay,
    #[error(
        "this group has yet to hear from {0} since `member recover`; if it is lost for good, take its pools out of the spec"
    )]
    Unheard(MemberName),
    #[error("no restore is under way")]
    NoRestore,
    #[error("the new engine has been started, so it is too late; run `restore --undo` instead")]
    TooLate,
    #[error("it has been restored since you were asked; look again")]
    OtherEngine,
    #[error("the engine has a quorum, so there is nothing to recover from")]
    HasQuorum,
    #[error("it has a primary that commits, so there is nothing to recover from")]
    HasPrimary,
    #[error("no broker that can be seen has a usable copy of the data")]
    NothingLeft,
    #[error("it follows no server")]
    NotFollowing,
    #[error("it follows spec.source.server; end that with `promote` first")]
    Following,
    #[error("it could not commit, as fewer than {0} members have a copy yet; `status` says why")]
    TooFewCopies(u32),
    #[error("{0} is not a healthy broker of this StretchCluster")]
    Unfit(String),
    #[error("spec.preferredLeaders would move it to {0}; change that instead")]
    Preferred(String),
    #[error("{0} answers, so it is not lost; take it out of --lost")]
    NotLost(MemberName),
    #[error("{0} has no broker of this StretchCluster; take it out of --lost")]
    NoBrokers(MemberName),
    #[error(
        "the brokers in {members} cannot be seen, and may still be taking writes. Make sure that \
         they are off, or that no client reaches them, and then pass --lost {}",
        members.replace(',', "")
    )]
    Unaccounted { members: String },
    #[error("{0} has no usable copy of the data")]
    NoSurvivor(String),
    #[error(
        "another command is changing its data; wait for it, or call it off with `restore --cancel`"
    )]
    Busy,
    #[error("the engine has no quorum, so an old directory may be all that is left of its data")]
    NoQuorum,
    #[error("{0} is in use, or is of no broker that can be seen; look again")]
    InUse(String),
    #[error("{0}")]
    Invalid(String),
    #[error("it has no engine that serves yet")]
    NotOpen,
    #[error("it has TLS off, and so no certificates")]
    NoTls,
    #[error("it has no spec.clients; {0}")]
    NoClients(&'static str),
    #[error("spec.clients has no {name}; it has {known}")]
    NoSuchClient { name: String, known: String },
    #[error(
        "its CA is the one in the Secret {0}; put a new one there, and the rotation begins by itself"
    )]
    OwnAuthority(String),
    #[error("that rotation is not under way; begin one with `rotate --ca`")]
    NoRotation,
    #[error("not every member has the new certificates yet; wait for that with `rotate --ca`")]
    TooEarly,
}

pub fn require(holds: bool, refusal: Refusal) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(refusal)
}
