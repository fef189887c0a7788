//! The work that an engine needs for its own sake, with no change of the spec.
//!
//! The engine offers each piece as a want. The planner knows only how urgent that is, and whether it
//! takes a broker down.

use crate::api::{Action, DatabaseStatus, Reason, Settings};
use crate::plan::observed::{BrokerView, Survey};
use crate::plan::record::journal::End;
use crate::plan::record::{Changes, Fleet, MaintenanceState};
use crate::plan::steps::Want;

pub trait Maintenance: Sync {
    /// A stage of each pass, just before a step is chosen.
    fn observe(&self, _survey: &Survey<'_>) -> Option<Changes> {
        None
    }

    /// One that takes a broker down must have asked [`Survey::may_stop`].
    fn wants<'a>(&self, _survey: &Survey<'a>, _urgency: Urgency) -> Vec<Want<'a>> {
        Vec::new()
    }

    /// What an action of its own is, and that in words for the history. `None` for the planner's own.
    fn describe(&self, _action: &Action) -> Option<(Chore, String)> {
        None
    }

    /// Is told of every step, the planner's own too.
    fn note_step(
        &self,
        _action: &Action,
        _event: StepEvent,
        _fleet: &mut Fleet,
        _state: &mut MaintenanceState,
    ) {
    }

    /// Whether an action of its own has had its effect, though its member has yet to say so.
    fn is_attained(&self, _survey: &Survey<'_>, _action: &Action) -> bool {
        false
    }

    /// What a broker would report after that action, for a dry run.
    fn foresee(&self, _action: &Action, _broker: &str, _view: &mut BrokerView) {}

    /// What a broker would report once it had followed the record, for a dry run.
    fn foresee_order(&self, _fleet: &Fleet, _broker: &str, _view: &mut BrokerView) {}

    /// Work that goes on beside the steps, for `Progressing`.
    fn in_progress(&self, _survey: &Survey<'_>) -> Option<(Reason, String)> {
        None
    }

    /// The live settings that it is given in place of defaults of its own that lose data.
    fn safe_defaults(&self, _survey: &Survey<'_>) -> Settings {
        Settings::new()
    }

    /// The room that a broker needs on its volume in order to join, if that is known.
    fn bytes_to_join(&self, _survey: &Survey<'_>) -> Option<u64> {
        None
    }

    fn database(&self, _survey: &Survey<'_>) -> Option<DatabaseStatus> {
        None
    }

    /// What has been tried against an alarm under which it refuses writes.
    fn explain_write_ban(&self, _survey: &Survey<'_>) -> Option<String> {
        None
    }

    /// Why some data would not survive the loss of a member, though the engine would.
    fn data_at_risk(&self, _survey: &Survey<'_>) -> Option<String> {
        None
    }
}

/// Where a want stands among the planner's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    /// It takes a moment and pauses no broker, so it waits for no rollout.
    AtOnce,
    /// After the changes of the membership, and before a healthy broker is restarted.
    BeforeRestarts,
    /// When nothing else is wanted.
    WhenIdle,
}

/// A kind of maintenance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chore {
    pub urgency: Urgency,
    /// For `Progressing`.
    pub reason: Reason,
    /// As in "the history cannot be compacted". The subject is for a chore of no one broker.
    pub subject: &'static str,
    pub fate: &'static str,
    /// It may end an alarm under which writes are refused, so no person is called meanwhile.
    pub may_let_writes_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepEvent {
    Started,
    /// One that is called off may have been done all the same, and its result lost.
    Ended(End, jiff::Timestamp),
}
