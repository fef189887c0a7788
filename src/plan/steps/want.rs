//! One thing that the spec calls for.

use std::fmt;

use super::blocker::{Blocker, Permission};
use super::cause::Cause;
use crate::api::{Action, Feature};
use crate::names::BrokerId;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::rules::{Chore, Urgency};
use crate::text::{list, shortened};

pub struct Want<'a> {
    pub kind: StepKind,
    pub broker: Option<&'a str>,
    pub cause: Cause,
    pub action: Wanted<'a>,
    /// It can be left for another day, so status does not wait for it.
    pub is_optional: bool,
}

/// `Ok(None)` is for what changes only the record, and so needs no step.
type Wanted<'a> = Result<Option<Action>, Blocker<'a>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepKind {
    Restart,
    Resume,
    Add,
    Promote,
    Remove,
    Reinstate,
    Configure,
    Replace,
    Authorize,
    Lead,
    /// The engine's own.
    Maintenance(Chore),
}

impl StepKind {
    /// It shuts a client out or lets writes in again, and takes a moment. So it waits for no rollout.
    pub fn is_urgent_call(self) -> bool {
        matches!(
            self,
            Self::Authorize
                | Self::Maintenance(Chore {
                    urgency: Urgency::AtOnce,
                    ..
                })
        )
    }
}

impl<'a> Want<'a> {
    pub fn new(kind: StepKind, broker: &BrokerState<'a>, cause: Cause, action: Wanted<'a>) -> Self {
        Self {
            kind,
            broker: Some(broker.name),
            cause,
            action,
            is_optional: false,
        }
    }

    /// For an action that is for no one broker.
    pub fn of_engine(kind: StepKind, cause: Cause, action: Action) -> Self {
        Self {
            kind,
            broker: None,
            cause,
            action: Ok(Some(action)),
            is_optional: false,
        }
    }

    pub fn restart(
        broker: &BrokerState<'a>,
        cause: Cause,
        broken: bool,
        permission: Permission<'a>,
    ) -> Self {
        let action = match broker.pod {
            None if broker.is_seen() => Err(Blocker::NoPod),
            None => Err(Blocker::Unseen(broker.member())),
            Some(pod) if pod.terminating => Err(Blocker::PodIsStopping),
            Some(pod) => permission.map(|()| {
                Some(Action::Restart {
                    broker: broker.name.to_owned(),
                    pod: pod.uid.clone(),
                    broken,
                })
            }),
        };
        Self::new(StepKind::Restart, broker, cause, action)
    }

    pub fn optional(self) -> Self {
        Self {
            is_optional: true,
            ..self
        }
    }
}

pub fn by_id<'a>(broker: &BrokerState<'a>, action: fn(String, BrokerId) -> Action) -> Wanted<'a> {
    let id = broker.id.clone().ok_or(Blocker::NoId)?;
    Ok(Some(action(broker.name.to_owned(), id)))
}

impl fmt::Display for Want<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.cause == Cause::GivenUp {
            f.write_str("the former identity of ")?;
        }
        let subject = self.broker.unwrap_or(match self.kind {
            StepKind::Authorize => "spec.clients",
            StepKind::Maintenance(chore) => chore.subject,
            _ => "spec.config",
        });
        let fate = match self.kind {
            StepKind::Restart => "restarted",
            StepKind::Resume => "given its work back",
            StepKind::Add => "added",
            StepKind::Promote => "promoted",
            StepKind::Remove => "removed",
            StepKind::Reinstate => "kept after all",
            StepKind::Configure | StepKind::Authorize => "applied",
            StepKind::Lead => "made the leader",
            StepKind::Replace => "replaced",
            StepKind::Maintenance(chore) => chore.fate,
        };
        match &self.action {
            Ok(_) => write!(f, "{subject} is about to be {fate}"),
            Err(Blocker::Unconfirmed(members)) => write!(
                f,
                "{subject} will be {fate} when the last change is confirmed by {}",
                list(members)
            ),
            Err(blocker) => write!(f, "{subject} cannot be {fate}: {blocker}"),
        }
    }
}

impl Survey<'_> {
    /// What kind of step an action is, and that step in words.
    pub fn describe(&self, action: &Action) -> (StepKind, String) {
        match action {
            _ if let Some((chore, words)) = self.rules.maintenance().describe(action) => {
                (StepKind::Maintenance(chore), words)
            }
            Action::Restart { broker, .. } if !action.mends() && self.needs_everyone() => (
                StepKind::Restart,
                format!(
                    "restarting {broker}; with {}, the engine is unavailable meanwhile",
                    if self.rules.has(Feature::Primary) {
                        "no broker to spare"
                    } else {
                        "fewer than three voters"
                    }
                ),
            ),
            Action::Restart { broker, .. } => (StepKind::Restart, format!("restarting {broker}")),
            Action::Resume { broker, .. } => {
                (StepKind::Resume, format!("giving {broker} its work back"))
            }
            Action::Add { broker } => (StepKind::Add, format!("adding {broker} to the engine")),
            Action::Promote { broker, .. } => {
                (StepKind::Promote, format!("promoting {broker} to a voter"))
            }
            Action::Remove { broker, id } => (
                StepKind::Remove,
                format!("removing {broker} (id {id}) from the engine"),
            ),
            Action::Reinstate { broker, .. } => (
                StepKind::Reinstate,
                format!("calling off the removal of {broker}"),
            ),
            Action::Lead { broker, .. } => (
                StepKind::Lead,
                format!("handing the engine's leadership to {broker}"),
            ),
            Action::Authorize { .. } if self.rules.has(Feature::Passwords) => (
                StepKind::Authorize,
                "setting the superusers' passwords".to_owned(),
            ),
            Action::Authorize { accounts } => {
                let named = accounts
                    .clients
                    .iter()
                    .map(|account| account.client.name.as_str());
                let words = match list(named.chain(accounts.shared.then_some("the shared client")))
                {
                    all if all.is_empty() => "shutting every client out".to_owned(),
                    all => format!("letting in only {}", shortened(all, 200)),
                };
                (StepKind::Authorize, words)
            }
            // No engine is given another's maintenance.
            _ => (StepKind::Configure, "applying spec.config".to_owned()),
        }
    }

    pub fn kind_of(&self, action: &Action) -> StepKind {
        self.describe(action).0
    }
}
