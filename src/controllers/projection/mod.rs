//! The `projection` controller: writes each committed record into the local cluster.
//!
//! It acts only while this member has caught up with a leader, and a missing record deletes nothing.

mod children;
mod departure;
mod events;
mod local_copy;
mod pace;

use std::time::Duration;

use tokio::sync::watch;

pub use self::events::Events;
pub use self::pace::Pace;
use super::reporter::Reporter;
use super::standing::Standing;
use super::{retry_a_conflict, shared};
use crate::api::Problem;
use crate::cluster::{Cache, Fence, Object, fence};
use crate::consensus::NodeStatus;
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{Record, Records};
use crate::queue::Next;

/// An object that is not ours is not watched, so nothing tells us when it has made way.
const WHILE_HINDERED: Duration = Duration::from_secs(10);

pub struct Projection<'a> {
    pub member: &'a MemberName,
    pub cache: &'a Cache,
    pub fence: &'a Fence,
    pub records: &'a Records,
    pub status: watch::Receiver<NodeStatus>,
    pub standing: watch::Receiver<Standing>,
    pub reporter: &'a Reporter,
    /// Told of each NodePool that is as a committed record says.
    pub vouch_for: &'a (dyn Fn(&Object) + Sync),
    pub events: Events,
    pub pace: Pace,
}

/// A committed record that this member may act on.
#[derive(Clone, Copy)]
struct Decision<'a> {
    key: &'a ClusterKey,
    revision: Revision,
    record: &'a Record,
}

/// How the writing of a record's objects ended.
#[derive(Default)]
struct Written {
    /// The first thing that only a person can mend.
    problem: Option<Problem>,
    /// A NodePool still holds an earlier decision, which its controller goes on obeying.
    has_stale_pool: bool,
}

impl Projection<'_> {
    pub async fn reconcile(&self, key: ClusterKey) -> anyhow::Result<Next> {
        self.cache.until_current().await;
        self.project(&key).await.or_else(retry_a_conflict)
    }

    async fn project(&self, key: &ClusterKey) -> anyhow::Result<Next> {
        let is_caught_up = self.status.borrow().caught_up;
        let standing = *self.standing.borrow();
        let (stored, is_blind) = (
            self.records.get(key),
            self.cache.is_blind_to(&key.namespace),
        );
        let is_removed = self.status.borrow().is_removed();
        if is_removed && !is_blind {
            self.depart(key).await?;
        }
        if stored.is_none() && self.cache.copy(key).is_none() {
            self.events.forget(key);
            self.pace.forget(key);
            return Ok(Next::Gone);
        }
        let decision = stored.as_ref().filter(|_| is_caught_up).and_then(|stored| {
            Some(Decision {
                key,
                revision: stored.revision,
                record: stored.record().ok()?,
            })
        });

        // Status comes last, so that no step waits for the news of it. It is written whatever has
        // failed, since it is owed most when objects cannot be written.
        let carried_out = match decision {
            _ if is_blind => self.leave_alone(key, decision).await,
            _ if is_removed => Ok(Next::Settled),
            Some(decision) => self.carry_out(decision).await,
            None => self.stand_by(key, standing, is_caught_up).await,
        };
        let published = self.publish(key, stored.as_deref(), standing, is_caught_up);
        let status_delay = published.await;
        let outcome = carried_out?;
        Ok(status_delay?.map_or(outcome, Next::RequeueAfter))
    }

    async fn carry_out(&self, decision: Decision<'_>) -> anyhow::Result<Next> {
        let Decision {
            key,
            revision,
            record,
        } = decision;
        // The reporter tells the leader what that Secret knows. Acting now would undo it.
        if record.teardown().is_none() && shared::is_own_ahead(self.cache, key, record) {
            return Ok(Next::Settled);
        }
        let copy = async {
            match problem_of(self.hold(key, Some(decision)).await)? {
                None => self.mirror(decision).await,
                problem => Ok(problem),
            }
        };
        let (written, refused) = tokio::join!(self.write_children(decision), copy);
        let written = written?;
        let problem = written.problem.or(refused?);
        let outcome = match &problem {
            Some(_) => Next::RequeueAfter(WHILE_HINDERED),
            None => Next::Settled,
        };
        self.reporter.note_projection(key, |projected| {
            if !written.has_stale_pool {
                projected.written = Some(revision);
            }
            projected.problem = problem.map(|problem| (revision, problem));
        });
        Ok(outcome)
    }

    /// In a namespace that this operator does not watch.
    async fn leave_alone(
        &self,
        key: &ClusterKey,
        decision: Option<Decision<'_>>,
    ) -> anyhow::Result<Next> {
        self.reporter.note_projection(key, |projected| {
            (projected.written, projected.problem) = (decision.map(|it| it.revision), None);
        });
        if !self.cache.scope().has(&key.namespace) {
            self.let_go(key).await?;
        }
        Ok(Next::Settled)
    }

    /// What is done with no decision to act on.
    async fn stand_by(
        &self,
        key: &ClusterKey,
        standing: Standing,
        is_caught_up: bool,
    ) -> anyhow::Result<Next> {
        let held = self.hold(key, None).await;
        if standing == Standing::CutOff && !is_caught_up {
            self.forbid_evictions(key).await?;
        }
        held?;
        Ok(Next::Settled)
    }
}

/// Sets apart the failures that trying again will not mend.
fn problem_of<T>(result: Result<T, fence::Error>) -> Result<Option<Problem>, fence::Error> {
    match result {
        Ok(_) => Ok(None),
        Err(error) => error.problem().map(Some).ok_or(error),
    }
}
