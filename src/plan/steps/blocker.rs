//! Why something that the spec calls for cannot be done now.
//!
//! A rule that says no returns one of these. Status and `plan -f` print that same value, so they
//! cannot disagree with the planner.

use std::collections::BTreeSet;
use std::fmt;

use crate::names::MemberName;
use crate::text::list;

/// A rule's answer.
pub type Permission<'a> = Result<(), Blocker<'a>>;

/// A `&str` in here is a broker's name, unless its variant says otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker<'a> {
    Paused,
    /// These members have not looked since the last decision.
    Unconfirmed(BTreeSet<&'a MemberName>),
    Unseen(&'a MemberName),
    /// This member has not been heard since the group was recovered.
    Unheard(&'a MemberName),
    NoPod,
    PodIsStopping,
    NoId,
    /// It may have joined, or may yet, with the permit that was withdrawn.
    MayHaveJoined,
    /// This pool has yet to show that the template which it took works.
    Canary(&'a str),
    /// This broker was started or restarted, and is not yet healthy.
    Returning(&'a str),
    Maintenance(&'a str),
    Joining(&'a str),
    Leaving(&'a str),
    /// The identity that this broker had before is still in the engine.
    Predecessor(&'a str),
    /// This broker must be removed first.
    RemovalFirst(&'a str),
    /// This broker is of the engine that a restore is replacing.
    StillRuns(&'a str),
    /// The voters that work are too few.
    Quorum(Shortfall<'a>),
    /// They are too few for good, since these members have left the group with the others.
    QuorumGone(Shortfall<'a>),
    /// In the words of an engine that has no quorum of its own.
    Engine {
        why: String,
        needs_a_person: bool,
    },
}

/// The voters that do not work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall<'a> {
    pub voters: usize,
    /// The member of each voter that cannot be seen.
    pub unseen: Vec<&'a MemberName>,
    pub down: Vec<&'a str>,
}

impl Blocker<'_> {
    /// Whether waiting cannot help.
    pub fn needs_a_person(&self) -> bool {
        matches!(
            self,
            Self::QuorumGone(_)
                | Self::Engine {
                    needs_a_person: true,
                    ..
                }
        )
    }

    /// Whether it only says that other work comes first, whose own blocker tells more.
    pub fn is_a_turn(&self) -> bool {
        matches!(
            self,
            Self::Joining(_) | Self::Leaving(_) | Self::Predecessor(_) | Self::RemovalFirst(_)
        )
    }
}

impl fmt::Display for Blocker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused => write!(f, "spec.paused is set"),
            Self::Unconfirmed(members) => {
                write!(f, "the last change awaits word from {}", list(members))
            }
            Self::Unseen(member) => write!(f, "{member} cannot be seen"),
            Self::Unheard(member) => write!(
                f,
                "this group has yet to take in what {member} did before `member recover`; \
                 if it is lost for good, take its pools out of the spec"
            ),
            Self::NoPod => write!(f, "it has no pod"),
            Self::PodIsStopping => write!(f, "its pod is still stopping"),
            Self::NoId => write!(f, "the engine has not said which id it has"),
            Self::MayHaveJoined => write!(f, "it may have joined before that was called off"),
            Self::Canary(pool) => {
                write!(f, "pool {pool} has yet to show that the new template works")
            }
            Self::Returning(broker) => write!(f, "{broker} has yet to be healthy after its start"),
            Self::Maintenance(broker) => {
                write!(f, "{broker} has yet to be healthy after its maintenance")
            }
            Self::Joining(broker) => write!(f, "{broker} has to join first"),
            Self::Leaving(broker) => write!(f, "{broker} has to leave first"),
            Self::Predecessor(broker) => {
                write!(f, "the former identity of {broker} has to leave first")
            }
            Self::RemovalFirst(broker) => write!(f, "{broker} has to be removed first"),
            Self::StillRuns(broker) => write!(f, "the old pod of {broker} has yet to stop"),
            Self::Engine { why, .. } => f.write_str(why),
            Self::Quorum(shortfall) => shortfall.fmt(f),
            Self::QuorumGone(shortfall) => write!(
                f,
                "{shortfall}, and too many were given up or are in members that have left the group for the rest \
                 ever to be a quorum. Bring those members back with their volumes, or go on from \
                 what is left, with `stretchplane recover` if the engine has that; see \"An engine has lost \
                 its quorum for good\" in docs/operations.md"
            ),
        }
    }
}

impl fmt::Display for Shortfall<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            voters,
            unseen,
            down,
        } = self;
        let (members, brokers) = (list(BTreeSet::from_iter(unseen)), list(down));
        let are = |count| if count == 1 { "is" } else { "are" };
        match (unseen.len(), down.len()) {
            (0, 0) => write!(f, "too few of {voters} voters are known to work"),
            (0, down) => write!(
                f,
                "{down} of {voters} voters {} down ({brokers})",
                are(down)
            ),
            (unseen, down) => {
                write!(
                    f,
                    "{unseen} of {voters} voters {} unseen ({members})",
                    are(unseen)
                )?;
                match down {
                    0 => Ok(()),
                    _ => write!(f, " and {down} {} down ({brokers})", are(down)),
                }
            }
        }
    }
}

/// Refuses if there is an `obstacle`.
pub fn unless<'a, T>(
    obstacle: Option<T>,
    blocker: impl FnOnce(T) -> Blocker<'a>,
) -> Permission<'a> {
    obstacle.map_or(Ok(()), |it| Err(blocker(it)))
}
