//! Takes in the results of a job, and finds the joining broker whose volume has no room for the data.
//!
//! One broker joins at a time. One that cannot store its copy may crash, or may just never
//! catch up, and it says nothing that we could read. So a join that stands still has its volume looked at.

use std::time::Duration;

use crate::api::{JobOrder, JobResult, Task, Volume};
use crate::plan::observed::Survey;
use crate::plan::record::{Change, Changes, Fleet, Job, JobState, Phase, PrefixRestore};

/// A broker that takes so long to found or join, with no decision meanwhile, is in doubt.
pub const SLOW_JOIN: Duration = Duration::from_secs(20);

pub fn advance(survey: &Survey<'_>) -> Option<Changes> {
    let before = survey.record.job.as_deref()?;
    let mut job = before.clone();
    let mut state = survey.record.maintenance.clone();
    let mut changes = Changes::new();
    for (name, order) in before.pending() {
        let Some(news) = state_of(survey, name, &order, before) else {
            continue;
        };
        match (&order.task, &news) {
            (Task::Prefix { order: keys, .. }, JobState::Done(JobResult::Prefix(result)))
                if !order.task.only_looks() =>
            {
                let counts = format!(
                    "{} created, {} changed, {} deleted, {} skipped",
                    result.created, result.changed, result.deleted, result.skipped
                );
                let prefix_restore = Some(Box::new(PrefixRestore {
                    prefixes: keys.prefixes.clone(),
                    before: result.before,
                    may_have_created: result.created > 0,
                }));
                changes.push(Change::Fleet(Fleet {
                    prefix_restore,
                    ..survey.fleet.clone()
                }));
                changes.push(Change::Note(
                    survey.now.decision("the keys are restored").because(counts),
                ));
            }
            (_, JobState::Done(JobResult::Volume(volume))) => {
                state.full_volumes.remove(name);
                if lacks_room(survey, name, volume) {
                    state.full_volumes.insert(name.clone(), volume.free);
                }
            }
            _ => {}
        }
        job.states.insert(name.clone(), news);
    }
    state.full_volumes.retain(|name, _| {
        survey
            .broker(name)
            .is_some_and(|broker| broker.phase != Phase::Voter)
    });
    changes.extend([Change::Job(job), Change::Maintenance(state)]);
    Some(changes)
}

fn state_of(survey: &Survey<'_>, name: &str, order: &JobOrder, job: &Job) -> Option<JobState> {
    let now = survey.now;
    let Some(broker) = survey.broker(name) else {
        return Some(JobState::Failed(format!("{name} is gone")));
    };
    let Some(report) = now.report(broker.member()) else {
        return Some(JobState::Failed(format!(
            "{} cannot be seen",
            broker.member()
        )));
    };
    let reported = report.jobs.get(&order.digest_for(name)).cloned();
    let hindrance = || {
        survey
            .orders()
            .hindrance(broker.pool_name(), now)
            .cloned()
            .map(JobState::Waiting)
    };
    match reported.or_else(hindrance) {
        // It can run on its volume's node alone, so no new node would help.
        Some(JobState::Waiting(why)) if matches!(order.task, Task::Volume { .. }) => {
            Some(JobState::Failed(why))
        }
        None if job.deadline.is_some_and(|deadline| deadline <= now.time) => {
            Some(JobState::Failed(
                "its agent's pod did not finish in time; its node may be down".to_owned(),
            ))
        }
        state => state,
    }
}

fn lacks_room(survey: &Survey<'_>, name: &str, volume: &Volume) -> bool {
    survey.broker(name).is_some_and(|broker| {
        let own = volume
            .directories
            .iter()
            .find(|it| it.incarnation == broker.incarnation);
        Some(volume.free.saturating_add(own.map_or(0, |it| it.bytes)))
            < survey.rules.maintenance().bytes_to_join(survey)
    })
}

/// Once for each time that it stands still.
pub fn inspect_a_slow_join(survey: &Survey<'_>) -> Option<Changes> {
    let Survey { record, now, .. } = survey;
    let has_looked = |job: &Job| job.is_pending() || job.id > record.journal.barrier();
    let can_look =
        survey.rules.maintenance().bytes_to_join(survey).is_some() && now.has_newest_format();
    if !can_look || now.idle < SLOW_JOIN || record.job.as_deref().is_some_and(has_looked) {
        return None;
    }
    let joiner = survey.find(|broker| {
        broker.is_joining() && broker.is_fresh() && !survey.has_full_volume(broker)
    })?;
    let inspect = Task::Volume {
        delete: Default::default(),
    };
    Some(vec![Change::Job(Job::new(
        now.read,
        now.time,
        [(joiner.name.to_owned(), inspect)].into(),
    ))])
}
