//! The decisions that were made for one StretchCluster, and the barrier that they raise.

use std::collections::VecDeque;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{Action, StepOrder};
use crate::names::{MemberName, Revision};
use crate::text::shortened;

/// Nothing else can raise the barrier.
///
/// Say that we restart east-0, and a report arrives that was made a moment before. It shows east-0
/// healthy, and west-0 would be restarted on the strength of it. So each decision raises the
/// barrier to the present revision, each report says which revision its member had acted on before
/// it looked, and only a report from beyond the barrier is *fresh* and can lead to the next step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Journal {
    pub(super) barrier: Revision,
    /// Every member with a broker has been fresh since the barrier was last raised.
    pub(super) is_confirmed: bool,
    pub(super) last_step: Option<EndedStep>,
    /// The oldest is first.
    pub(super) history: VecDeque<Entry>,
}

impl Journal {
    /// Every replica holds every history in memory, and each change of a record carries it.
    const MOST_ENTRIES: usize = 40;
    const MOST_TEXT_BYTES: usize = 6 << 10;

    pub fn barrier(&self) -> Revision {
        self.barrier
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    pub fn last_step(&self) -> Option<&EndedStep> {
        self.last_step.as_ref()
    }

    pub fn history(&self) -> &VecDeque<Entry> {
        &self.history
    }

    /// Whether it is so full that older entries may have made room.
    pub fn may_be_cut(&self) -> bool {
        self.history.len() == Self::MOST_ENTRIES
            || self.text_bytes() + Entry::MOST_TEXT_BYTES > Self::MOST_TEXT_BYTES
    }

    fn text_bytes(&self) -> usize {
        self.history.iter().map(Entry::text_bytes).sum()
    }

    pub fn entry_of_step(&self, id: Revision) -> Option<&Entry> {
        (self.history.iter()).rfind(|entry| entry.kind == Kind::Step && entry.id == id)
    }

    pub(super) fn raise_barrier(&mut self, read: Revision) {
        self.barrier = read;
        self.is_confirmed = false;
    }

    pub(super) fn note(&mut self, entry: Entry) {
        self.history.push_back(entry);
        while self.history.len() > Self::MOST_ENTRIES || self.text_bytes() > Self::MOST_TEXT_BYTES {
            self.history.pop_front();
        }
    }

    pub(super) fn end_step(&mut self, order: StepOrder, end: End, read: Revision) {
        // No rule rests on who leads the engine, and a handover is to leave `Ready` as it is.
        if !matches!(order.action, Action::Lead { .. }) {
            self.raise_barrier(read);
        }
        let mut steps = self.history.iter_mut().filter(|it| it.kind == Kind::Step);
        if let Some(entry) = steps.rfind(|entry| entry.id == order.id) {
            entry.end = Some(end);
        }
        self.last_step = Some(EndedStep {
            id: order.id,
            summary: order.summary,
            done: end == End::Done,
        });
    }

    /// Says whether there was any.
    pub fn forget_history(&mut self) -> bool {
        !std::mem::take(&mut self.history).is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EndedStep {
    pub id: Revision,
    pub summary: String,
    /// False if it was called off.
    pub done: bool,
}

/// When something is decided, by the log and by the leader's clock.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    /// The revision that the decision is made from.
    pub read: Revision,
    pub time: Timestamp,
}

/// One line of `stretchplane history`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Entry {
    /// The revision that it was made from. For a step, that is the step's id.
    pub id: Revision,
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub kind: Kind,
    pub what: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub broker: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub who: Option<Asker>,
    /// Of a step that has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
}

impl Entry {
    /// One long image or user name must not push all else out of the history.
    const LONGEST_TEXT: usize = 300;
    /// Three such texts, and a broker's name.
    const MOST_TEXT_BYTES: usize = 3 * Self::LONGEST_TEXT + 64;

    pub fn new(Moment { read, time }: Moment, kind: Kind, what: impl fmt::Display) -> Self {
        Self {
            id: read,
            time: Timestamp::from_second(time.as_second()).unwrap_or(time),
            kind,
            what: shortened(what, Self::LONGEST_TEXT),
            why: None,
            broker: None,
            who: None,
            end: None,
        }
    }

    pub fn because(self, why: impl fmt::Display) -> Self {
        let why = Some(shortened(why, Self::LONGEST_TEXT));
        Self { why, ..self }
    }

    pub fn about(self, broker: &str) -> Self {
        let broker = Some(broker.to_owned());
        Self { broker, ..self }
    }

    pub fn asked_by(self, asker: Asker) -> Self {
        let name = asker.name.map(|name| shortened(name, Self::LONGEST_TEXT));
        let who = Some(Asker { name, ..asker });
        Self { who, ..self }
    }

    fn text_bytes(&self) -> usize {
        let name = self.who.as_ref().and_then(|who| who.name.as_ref());
        let texts = [
            Some(&self.what),
            self.why.as_ref(),
            self.broker.as_ref(),
            name,
        ];
        texts.into_iter().flatten().map(String::len).sum()
    }
}

/// What, why and who, as Events and `history` say it.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.what)?;
        self.why.iter().try_for_each(|why| write!(f, ": {why}"))?;
        self.who
            .iter()
            .try_for_each(|who| write!(f, " (asked by {who})"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Kind {
    /// A spec was accepted.
    Spec,
    /// A person asked for something.
    Command,
    Step,
    /// Any other decision of ours, such as founding the engine.
    Decision,
    /// A broker went away by another's hand.
    Disruption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum End {
    Done,
    CalledOff,
}

/// Who applied a spec or ran a command, and through which member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Asker {
    pub member: MemberName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub basis: Basis,
}

/// What an asker's name is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Basis {
    /// It names a program, which chose that name itself.
    FieldManager,
    /// The API server has refused any other name.
    Verified,
    /// The caller could have given any.
    Claimed,
}

impl fmt::Display for Asker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let member = &self.member;
        match (&self.name, self.basis) {
            (None, _) => write!(f, "someone in {member}"),
            (Some(name), Basis::FieldManager) => write!(f, "field manager {name} in {member}"),
            (Some(name), Basis::Verified) => write!(f, "user {name} in {member}"),
            (Some(name), Basis::Claimed) => write!(f, "someone in {member}, claiming to be {name}"),
        }
    }
}
