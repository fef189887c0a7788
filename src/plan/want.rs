//! One thing that the spec calls for.

use super::blocker::Blocker;
use super::cause::Cause;
use super::look::Look;
use crate::api::Action;
use crate::names::BrokerId;

pub struct Want<'a> {
    pub goal: Goal,
    pub broker: Option<&'a str>,
    pub cause: Cause,
    /// `Ok(None)` is for what changes only the record, and so needs no step.
    pub action: Result<Option<Action>, Blocker<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Restart,
    Resume,
    Add,
    Promote,
    Remove,
    Reinstate,
    Configure,
    Replace,
    Authorize,
    Compact,
    Checkpoint,
    Defragment,
    Disarm,
    Lead,
}

impl Goal {
    pub fn of(action: &Action) -> Self {
        match action {
            Action::Restart { .. } => Self::Restart,
            Action::Resume { .. } => Self::Resume,
            Action::Add { .. } => Self::Add,
            Action::Promote { .. } => Self::Promote,
            Action::Remove { .. } => Self::Remove,
            Action::Reinstate { .. } => Self::Reinstate,
            Action::Configure { .. } => Self::Configure,
            Action::Authorize { .. } => Self::Authorize,
            Action::Compact { .. } => Self::Compact,
            Action::Checkpoint { .. } => Self::Checkpoint,
            Action::Defragment { .. } => Self::Defragment,
            Action::Disarm {} => Self::Disarm,
            Action::Lead { .. } => Self::Lead,
        }
    }

    /// It shuts a key out or lets writes in again, and takes a moment. So it waits for no rollout.
    pub fn is_urgent_call(self) -> bool {
        matches!(self, Self::Authorize | Self::Compact | Self::Disarm)
    }

    pub fn makes_room(self) -> bool {
        matches!(self, Self::Compact | Self::Defragment | Self::Disarm)
    }
}

type Wanted<'a> = Result<Option<Action>, Blocker<'a>>;

pub fn want<'a>(goal: Goal, look: &Look<'a>, cause: Cause, action: Wanted<'a>) -> Want<'a> {
    let broker = Some(look.name);
    Want {
        goal,
        broker,
        cause,
        action,
    }
}

pub fn by_id<'a>(look: &Look<'a>, action: fn(String, BrokerId) -> Action) -> Wanted<'a> {
    let id = look.broker.id.clone().ok_or(Blocker::NoId)?;
    Ok(Some(action(look.name.to_owned(), id)))
}
