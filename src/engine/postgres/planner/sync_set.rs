//! Which standbys a commit waits for.
//!
//! A failover needs the word of all but `needed - 1` of those that are listed. So we list one for each other
//! member and no more, and drop one soon after it has gone.

use std::collections::BTreeSet;

use super::draft::Draft;
use crate::api::Action;
use crate::plan::observed::{BrokerState, ReplicaState, Streams};
use crate::plan::record::{Change, Phase, SyncSet};

/// A broker, and the incarnation that it would be listed with.
pub type Standby<'s, 'a> = (&'s BrokerState<'a>, String);

/// Takes the first of the `candidates` in each member.
pub fn build<'s, 'a: 's>(
    primary: &BrokerState<'_>,
    candidates: impl IntoIterator<Item = Standby<'s, 'a>>,
    minimum_members: u32,
) -> SyncSet {
    let (local, mut chosen): (Vec<_>, Vec<_>) = candidates
        .into_iter()
        .partition(|(it, _)| it.member() == primary.member());
    let mut members = BTreeSet::new();
    chosen.retain(|(it, _)| members.insert(it.member()));
    if chosen.is_empty() && minimum_members <= 1 {
        chosen.extend(local.into_iter().next());
    }
    SyncSet {
        needed: (minimum_members.saturating_sub(1) as usize).max(chosen.len().min(1)),
        standbys: chosen
            .into_iter()
            .map(|(it, incarnation)| (it.name.to_owned(), incarnation))
            .collect(),
    }
}

impl<'s, 'a> Draft<'s, 'a> {
    /// Rule 10. Until the primary has confirmed a new set, a commit may have been acknowledged under either,
    /// and a failover must ask both.
    pub fn keep_sync_set(&mut self) {
        let Some((primary, replica)) = self.primary().and_then(|it| Some((it, self.word_of(it)?)))
        else {
            return self.clear_step(false);
        };
        let ReplicaState::Primary(streams) = &replica.state else {
            return self.clear_step(false);
        };
        self.next.damping.is_promoting &= streams.confirmed.is_none();
        if let Some(position) = streams
            .confirmed
            .filter(|_| replica.serial == self.next.serial && self.next.sets.len() > 1)
        {
            self.next.floor = self.next.floor.max(position);
            self.next.sets.drain(..self.next.sets.len() - 1);
        }

        let better = self.best_set(primary, streams);
        if let Some(set) = better
            .clone()
            .filter(|set| Some(set) != self.next.sets.last())
        {
            let was_alone = self.next.sets.last().is_some_and(|last| last.needed == 0);
            if was_alone != (set.needed == 0) && self.survey.fleet.is_open() {
                let (what, why) = match was_alone {
                    true => ("waits for a standby again", "one has caught up"),
                    false => (
                        "writes alone",
                        "it has no standby, and needs none by spec.durability",
                    ),
                };
                let entry = self.survey.now.decision(format!("{} {what}", primary.name));
                self.changes
                    .push(Change::Note(entry.about(primary.name).because(why)));
            }
            self.next.sets.retain(|earlier| *earlier != set);
            self.next.sets.push(set);
        }
        self.clear_step(better.is_some());
    }

    /// `None` if no set could acknowledge a commit now.
    fn best_set(&self, primary: &BrokerState<'a>, streams: &Streams) -> Option<SyncSet> {
        let others = || {
            self.survey
                .others(primary)
                .filter(|it| it.phase == Phase::Voter && !self.is_going(it))
        };
        let last = self.next.sets.last()?;
        let streamed =
            |broker: &BrokerState<'_>| streams.standbys.get(broker.name).map(|it| &it.incarnation);
        let listed = others().filter_map(|broker| {
            let incarnation = last
                .standbys
                .get(broker.name)
                .filter(|_| !streams.missing.contains(broker.name))
                // It has been copied anew, so the listed one will never connect.
                .filter(|listed| streamed(broker).is_none_or(|it| it == *listed))?;
            Some((broker, incarnation.clone()))
        });
        let caught_up = others().filter_map(|broker| {
            let incarnation = self
                .word_of(broker)?
                .incarnation
                .as_ref()
                .filter(|it| Some(*it) == streamed(broker))?;
            broker
                .claims_health()
                .then(|| (broker, incarnation.clone()))
        });
        let candidates = Vec::from_iter(listed.chain(caught_up));

        // One whose operator is away still acknowledges, but could not be fenced. It stays only if it is needed.
        let minimum = self.next.minimum_members;
        let fenceable = build(
            primary,
            candidates
                .iter()
                .filter(|(it, _)| it.replica().is_some())
                .cloned(),
            minimum,
        );
        let sets = [
            Some(fenceable).filter(|it| it.needed > 0),
            Some(build(primary, candidates, minimum)),
        ];
        sets.into_iter().flatten().find(SyncSet::can_acknowledge)
    }

    /// Lets a restart or a removal go on once its broker is in no set, or if no set can do without it.
    fn clear_step(&mut self, is_set_possible: bool) {
        let Some(step) = self.survey.record.step.as_ref() else {
            return;
        };
        let (Action::Restart { broker, .. } | Action::Remove { broker, .. }) = step.action() else {
            return;
        };
        let is_clear = match self
            .survey
            .broker(broker)
            .filter(|_| self.next.is_primary(broker))
        {
            Some(primary) => {
                matches!(step.action(), Action::Restart { .. })
                    && self
                        .survey
                        .rules
                        .availability()
                        .may_stop(self.survey, primary)
            }
            None => !self.next.lists(broker) || !is_set_possible,
        };
        if is_clear {
            self.next.cleared = Some(step.order.id);
        }
    }
}
