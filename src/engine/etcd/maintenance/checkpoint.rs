//! Has every broker take a raft snapshot after a change of the membership, where its version needs that.
//!
//! etcd 3.6 starts from the voters of its last snapshot, and replays the later changes. It can judge
//! those against members that already have them, refuse them, and so keep the old voters.

use crate::api::{Action, Reason, Settings};
use crate::engine::Version;
use crate::engine::etcd::config;
use crate::plan::observed::Survey;
use crate::plan::record::Fleet;
use crate::plan::record::journal::End;
use crate::plan::rules::{Chore, StepEvent, Urgency};
use crate::plan::steps::{Cause, StepKind, Want};

/// A few seconds' work between regions.
const MOST_ENTRIES_A_STEP: u64 = 20_000;

pub const CHECKPOINT: Chore = Chore {
    urgency: Urgency::BeforeRestarts,
    reason: Reason::Reconfiguring,
    subject: "the membership",
    fate: "put in a raft snapshot",
    may_let_writes_in: false,
};

pub fn want(survey: &Survey<'_>) -> Option<Want<'static>> {
    let done = survey
        .fleet
        .entries_since_change
        .filter(|_| survey.now.has_newest_format())?;
    let running = Vec::from_iter(survey.brokers.iter().filter_map(|broker| {
        // A pod that was made while its member was unseen may have a template that is forgotten.
        let template = [broker.last_template()?, &broker.pool.template]
            .into_iter()
            .find_map(|digest| survey.fleet.templates.get(digest))?;
        Some((
            Version::parse(broker.last_seen?.version.as_deref()?),
            &template.config,
        ))
    }));
    // 3.5 judges a replayed change by the members of its snapshot, and 3.7 replays none.
    let mut versions = running
        .iter()
        .map(|(version, _)| *version)
        .chain([Version::of_image(&survey.spec.image)]);
    versions.find(|version| version.is_some_and(|it| it.series() == (3, 6)))?;
    let interval = running
        .iter()
        .map(|(version, config)| snapshot_interval(*version, config))
        .max()?;
    let entries = (interval.checked_sub(done)? + 1).min(MOST_ENTRIES_A_STEP);
    let cause =
        Cause::of("a broker that started now might keep the voters from before the last change");
    Some(Want::of_engine(
        StepKind::Maintenance(CHECKPOINT),
        cause,
        Action::Checkpoint { entries },
    ))
}

pub fn note_step(action: &Action, event: StepEvent, fleet: &mut Fleet) {
    match (action, event, &mut fleet.entries_since_change) {
        (
            Action::Add { .. } | Action::Promote { .. } | Action::Remove { .. },
            StepEvent::Started,
            done,
        ) => *done = Some(0),
        (Action::Checkpoint { entries }, StepEvent::Ended(End::Done, _), Some(done)) => {
            *done += entries
        }
        _ => {}
    }
}

/// After how many entries of its log a broker takes a snapshot.
fn snapshot_interval(version: Option<Version>, settings: &Settings) -> u64 {
    let is_older = version.is_none_or(|it| it.series() < (3, 6));
    let asked = config::with_defaults(settings)["snapshot-count"].as_u64();
    asked
        .filter(|count| *count > 0)
        .unwrap_or(if is_older { 100_000 } else { 10_000 })
}
