//! Has every broker take a raft snapshot after a change of the membership, where its version needs that.
//!
//! etcd 3.6 starts from the voters of its last snapshot, and replays the later changes. It can judge
//! those against members that already have them, refuse them, and so keep the old voters.

use super::cause::Cause;
use super::survey::Survey;
use super::want::{Goal, Want};
use crate::api::{Action, Spec};

/// A few seconds' work between regions.
const MOST_ENTRIES_A_STEP: u64 = 20_000;

impl<'a> Survey<'a> {
    pub fn checkpoint(&self, spec: &Spec) -> Option<Want<'a>> {
        let (done, rules) = (self.fleet.entries_since_change?, self.rules());
        let running = Vec::from_iter(self.brokers.iter().filter_map(|look| {
            let template = self.fleet.templates.get(look.last_template()?)?;
            Some((look.sighting?.version.as_deref()?, &template.config))
        }));
        let next = rules.version_of(&spec.image);
        let mut versions = running
            .iter()
            .map(|(version, _)| *version)
            .chain(next.as_deref());
        if !versions.any(|version| rules.needs_checkpoints(version)) {
            return None;
        }
        let interval = running
            .iter()
            .map(|(version, config)| rules.snapshot_interval(version, config))
            .max()?;
        let entries = (interval.checked_sub(done)? + 1).min(MOST_ENTRIES_A_STEP);
        Some(Want {
            goal: Goal::Checkpoint,
            broker: None,
            cause: Cause::NewMembership,
            action: Ok(Some(Action::Checkpoint { entries })),
        })
    }
}
