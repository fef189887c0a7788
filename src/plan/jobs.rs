//! Takes in the results of a job, and finds the joining broker whose volume has no room for the data.
//!
//! etcd lets one broker join at a time. One that cannot store its copy may crash, or may just never
//! catch up, and it says nothing that we could read. So a join that stands still has its volume looked at.

use std::time::Duration;

use super::editor::Editor;
use super::look::Look;
use super::mixed;
use super::record::fleet::Phase;
use super::record::job::{Job, JobState};
use super::record::restore::PrefixRestore;
use crate::api::{JobOrder, JobResult, Task, Volume};

/// A join that makes no decision necessary for so long is in doubt.
pub const SLOW_JOIN: Duration = Duration::from_secs(20);
/// etcd reserves two files of 64 MB for its log.
const LOG_BYTES: u64 = 128_000_000;

impl Editor<'_> {
    pub fn advance_job(&mut self) {
        let pending = self.job.iter().flat_map(|job| job.pending());
        let news = pending.filter_map(|(broker, order)| {
            Some((broker.clone(), self.state_of(broker, &order)?, order))
        });
        for (broker, state, order) in Vec::from_iter(news) {
            if let JobState::Done(result) = &state {
                self.take_in(&broker, &order.task, result);
            }
            self.job
                .iter_mut()
                .for_each(|job| drop(job.states.insert(broker.clone(), state.clone())));
        }
        let brokers = &self.fleet.brokers;
        (self.upkeep.full_volumes)
            .retain(|name, _| brokers.get(name).is_some_and(|it| it.phase != Phase::Voter));
        self.inspect_a_slow_join();
    }

    fn state_of(&self, broker: &str, order: &JobOrder) -> Option<JobState> {
        let (Some(pool), Some(member)) = (
            self.fleet.brokers.get(broker).map(|it| &it.pool),
            self.fleet.member_of(broker),
        ) else {
            return Some(JobState::Failed(format!("{broker} is gone")));
        };
        let Some(report) = self.now.report(member) else {
            return Some(JobState::Failed(format!("{member} cannot be seen")));
        };
        let reported = report.jobs.get(&order.digest_for(broker)).cloned();
        let hindrance = || {
            self.orders()
                .hindrance(pool, self.now)
                .cloned()
                .map(JobState::Waiting)
        };
        let deadline = self.job.as_ref()?.deadline;
        match reported.or_else(hindrance) {
            // It can run on its volume's node alone, so no new node would help.
            Some(JobState::Waiting(why)) if matches!(order.task, Task::Volume { .. }) => {
                Some(JobState::Failed(why))
            }
            None if deadline.is_some_and(|deadline| deadline <= self.now.time) => {
                Some(JobState::Failed(
                    "its agent's pod did not finish in time; its node may be down".to_owned(),
                ))
            }
            state => state,
        }
    }

    fn take_in(&mut self, broker: &str, task: &Task, result: &JobResult) {
        match (task, result) {
            (Task::Prefix { order, .. }, JobResult::Prefix(result)) if !task.only_looks() => {
                let counts = format!(
                    "{} created, {} changed, {} deleted, {} skipped",
                    result.created, result.changed, result.deleted, result.skipped
                );
                self.journal
                    .note(self.decision("the keys are restored").because(counts));
                self.fleet.prefix_restore = Some(Box::new(PrefixRestore {
                    prefixes: order.prefixes.clone(),
                    before: result.before,
                    may_have_created: result.created > 0,
                }));
            }
            (_, JobResult::Volume(volume)) => match self.lacks_room(broker, volume) {
                true => drop(
                    self.upkeep
                        .full_volumes
                        .insert(broker.to_owned(), volume.free),
                ),
                false => drop(self.upkeep.full_volumes.remove(broker)),
            },
            _ => {}
        }
    }

    fn lacks_room(&self, name: &str, volume: &Volume) -> bool {
        let Some(broker) = self.fleet.brokers.get(name) else {
            return false;
        };
        let survey = self.survey();
        let sizes = survey
            .those(Look::is_healthy_voter)
            .filter_map(Look::database);
        let needed = sizes.map(|it| it.bytes).max().unwrap_or(0) + LOG_BYTES;
        let own = volume
            .directories
            .iter()
            .find(|it| it.incarnation == broker.incarnation);
        volume.free.saturating_add(own.map_or(0, |it| it.bytes)) < needed
    }

    /// Once for each time that it stands still.
    fn inspect_a_slow_join(&mut self) {
        let survey = self.survey();
        let is_unexplained = |look: &Look<'_>| {
            look.broker.is_joining()
                && look.is_fresh()
                && !self.upkeep.full_volumes.contains_key(look.name)
        };
        let has_looked = |job: &Job| job.is_pending() || job.id > self.journal.barrier();
        if !survey.traits.has_agent
            || self.now.idle < SLOW_JOIN
            || self.job.as_deref().is_some_and(has_looked)
        {
            return;
        }
        let Some(joiner) = survey.those(is_unexplained).next() else {
            return;
        };
        let inspect = Task::Volume {
            delete: Default::default(),
        };
        let job = Job::new(
            self.now.read,
            self.now.time,
            [(joiner.name.to_owned(), inspect)].into(),
        );
        if mixed::has_newest_format(self.now) {
            *self.job = Some(job.into());
        }
    }
}
