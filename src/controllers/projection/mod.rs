//! The `projection` controller: writes each committed record into the local cluster.
//!
//! It acts only while this member has caught up with a leader, and a missing record deletes nothing.

mod children;
mod events;
mod local_copy;

use std::time::Duration;

use tokio::sync::watch;

pub use self::events::Events;
use super::reporter::Reporter;
use super::retry_a_conflict;
use super::standing::Standing;
use crate::api::Problem;
use crate::cluster::{Cache, Fence, fence};
use crate::consensus::Status;
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{Record, Records};
use crate::queue::Outcome;

/// An object that is not ours is not watched, so nothing tells us when it has made way.
const WHILE_HINDERED: Duration = Duration::from_secs(10);

pub struct Projection<'a> {
    pub member: &'a MemberName,
    pub cache: &'a Cache,
    pub fence: &'a Fence,
    pub records: &'a Records,
    pub status: watch::Receiver<Status>,
    pub standing: watch::Receiver<Standing>,
    pub reporter: &'a Reporter,
    pub events: Events,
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
    pub async fn reconcile(&self, key: ClusterKey) -> anyhow::Result<Outcome> {
        self.cache.until_current().await;
        self.project(&key).await.or_else(retry_a_conflict)
    }

    async fn project(&self, key: &ClusterKey) -> anyhow::Result<Outcome> {
        let is_caught_up = self.status.borrow().caught_up;
        let standing = *self.standing.borrow();
        let stored = self.records.get(key);
        if stored.is_none() && self.cache.copy(key).is_none() {
            self.events.forget(key);
            return Ok(Outcome::Gone);
        }
        let decision = stored.as_ref().filter(|_| is_caught_up).and_then(|stored| {
            Some(Decision {
                key,
                revision: stored.revision,
                record: stored.record().ok()?,
            })
        });

        // A failure in one part must not keep the other from being done: status is owed most
        // when objects cannot be written.
        let copy = async {
            self.hold(key, decision).await?;
            let refused = match decision {
                Some(decision) => self.mirror(decision).await?,
                None => None,
            };
            self.publish(key, stored.as_deref(), standing, is_caught_up)
                .await?;
            anyhow::Ok(refused)
        };
        let copy = copy.await;
        if standing == Standing::CutOff && !is_caught_up {
            self.forbid_evictions(key).await?;
        }
        let Some(decision) = decision else {
            return copy.map(|_| Outcome::Settled);
        };

        let written = self.write_children(decision).await?;
        let refused = copy?;
        let problem = written.problem.or(refused);
        let outcome = match &problem {
            Some(_) => Outcome::RequeueAfter(WHILE_HINDERED),
            None => Outcome::Settled,
        };
        self.reporter.note_projection(key, |projected| {
            if !written.has_stale_pool {
                projected.written = Some(decision.revision);
            }
            projected.problem = problem.map(|problem| (decision.revision, problem));
        });
        Ok(outcome)
    }
}

/// Sets apart the failures that trying again will not mend.
fn problem_of<T>(result: Result<T, fence::Error>) -> Result<Option<Problem>, fence::Error> {
    match result {
        Ok(_) => Ok(None),
        Err(error) => error.problem().map(Some).ok_or(error),
    }
}
