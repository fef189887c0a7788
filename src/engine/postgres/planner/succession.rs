//! When a primary is given up, and who may take its place.

use std::cmp::Reverse;

use jiff::SignedDuration;

use super::draft::Draft;
use super::switchover::rank;
use super::sync_set::{self, Standby};
use crate::api::Action;
use crate::engine::postgres::availability::is_coming;
use crate::plan::SLOW_JOIN;
use crate::plan::observed::{BrokerState, Replica, ReplicaState};
use crate::plan::record::journal::End;
use crate::plan::record::{Broker, Change, Phase, Position, Primary, Transition};
use crate::text::list;

/// How long a primary that still runs is kept after its standbys have lost it, if it has only just taken over.
const FIRST_DELAY: SignedDuration = SignedDuration::from_secs(5);
const MOST_DOUBLINGS: u32 = 5;
/// A failover that is this old delays no other.
const LASTING: SignedDuration = SignedDuration::from_mins(10);

/// A broker that can neither write nor acknowledge any more.
struct Fenced<'s, 'a> {
    broker: &'s BrokerState<'a>,
    incarnation: &'a String,
    position: Position,
}

impl<'s, 'a> Draft<'s, 'a> {
    /// The first primary has lost its data before any client was let in.
    pub fn found_again(&mut self) {
        let is_empty = self
            .primary()
            .and_then(|it| self.word_of(it))
            .is_some_and(|it| !it.has_data());
        let is_founding = matches!(self.next.transition, Some(Transition::Founding { .. }));
        if is_empty && !is_founding && self.survey.fleet.cluster_id().is_none() {
            self.next.timeline += 1;
            (self.next.transition, self.next.floor) = (
                Some(Transition::Founding { founder: None }),
                Position::default(),
            );
        }
    }

    pub fn begin_failover(&mut self) -> bool {
        let (survey, now) = (self.survey, self.survey.now);
        let Some(primary) = self.primary() else {
            return false;
        };
        let word = self.word_of(primary);

        let has_given_up = word.is_some_and(|it| {
            it.serial == self.next.serial && matches!(it.state, ReplicaState::Fenced(_))
        });
        let orphans = self
            .orphans(primary)
            .filter(|_| survey.fleet.group_recovery.is_none());
        let why = match orphans {
            _ if has_given_up => "it could not be promoted".to_owned(),
            // Its volume may come back from a snapshot, and would then feed the standbys other WAL on this timeline.
            _ if primary.phase == Phase::Lost
                && survey.fleet.is_open()
                && survey.fleet.group_recovery.is_none() =>
            {
                "it has lost its data".to_owned()
            }
            Some(orphans) => format!("{} cannot reach it", list(orphans)),
            None => {
                self.next.damping.due = None;
                return false;
            }
        };

        let damping = &mut self.next.damping;
        if damping
            .last
            .is_none_or(|last| now.time.duration_since(last) >= LASTING)
        {
            damping.failovers = 0;
        }
        // If the links between all the brokers are bad, the next primary will do no better.
        // Nor will it if a promotion takes longer than the standbys wait, as on busy nodes.
        let is_starting = damping.is_promoting
            && !has_given_up
            && word.is_some_and(|it| it.state != ReplicaState::Unable);
        if is_starting || (damping.failovers > 0 && survey.is_in_charge(primary)) {
            let delay =
                FIRST_DELAY * (1 << damping.failovers.saturating_sub(1).min(MOST_DOUBLINGS));
            if *damping
                .due
                .get_or_insert(now.time.checked_add(delay).unwrap_or(now.time))
                > now.time
            {
                return false;
            }
        }
        (damping.failovers, damping.last, damping.due) =
            (damping.failovers.saturating_add(1), Some(now.time), None);

        // Rule 9. Even a primary that never answered may have been promoted, so its timeline is spent.
        self.next.timeline += 1;
        self.next.transition = Some(Transition::Failover);
        let entry = now.decision(format!("failing over from {}", primary.name));
        self.changes
            .push(Change::Decide(entry.about(primary.name).because(why)));
        true
    }

    /// The standbys that have lost the primary, if it cannot commit without them.
    ///
    /// What an operator sees of the primary plays no part. So an operator that is upgraded or cut off causes no
    /// failover, and a primary that runs and reaches no standby does.
    fn orphans(&self, primary: &BrokerState<'a>) -> Option<Vec<&'a str>> {
        let in_state = |broker: &BrokerState<'a>, state: ReplicaState| {
            self.word_of(broker).filter(|it| it.state == state)
        };
        // One that waits for the primary in order to be rewound cannot say that it has lost it.
        let is_gone = primary
            .replica()
            .is_none_or(|it| it.state == ReplicaState::Unable);
        let orphaned = |broker| {
            in_state(broker, ReplicaState::Orphaned)
                .or(in_state(broker, ReplicaState::Unable).filter(|_| is_gone))
        };
        let orphans = Vec::from_iter(
            self.survey
                .others(primary)
                .filter_map(|it| Some((it.name, orphaned(it)?.incarnation.as_ref()?))),
        );
        let is_cut_off = self.next.sets.iter().all(|set| {
            set.is_covered_by(
                orphans
                    .iter()
                    .filter(|(name, incarnation)| set.standbys.get(*name) == Some(incarnation))
                    .count(),
            )
        });
        // Another set will do, and costs the clients less.
        let has_another = self.survey.is_in_charge(primary)
            && self.next.sets.iter().all(|set| set.needed == 1)
            && self.survey.any(|it| {
                it.member() != primary.member() && in_state(it, ReplicaState::Streaming).is_some()
            });
        (is_cut_off && !has_another && !orphans.is_empty())
            .then(|| orphans.into_iter().map(|(name, _)| name).collect())
    }

    pub fn choose_primary(&mut self) {
        let (survey, former) = (self.survey, self.primary());
        let fenced = Vec::from_iter(
            survey
                .brokers
                .iter()
                .filter_map(|broker| self.fenced(broker)),
        );
        let is_former = |broker: &BrokerState<'_>| self.next.is_primary(broker.name);
        let is_coming = |broker: &BrokerState<'_>| is_coming(broker, self.next.timeline);
        let awaits_standbys = survey.any(|it| !is_former(it) && is_coming(it));

        let (floor, wanted) = match &self.next.transition {
            Some(Transition::Following(_)) => return,
            // The copies of a server that was followed can all acknowledge the first commit.
            Some(Transition::Founding { .. })
                if survey
                    .any(|it| is_coming(it) && it.replica().is_some_and(Replica::has_data)) =>
            {
                return;
            }
            Some(Transition::Founding { .. }) if fenced.is_empty() => return self.choose_founder(),
            Some(Transition::Recovery { to: None }) if survey.any(is_coming) => return,
            Some(Transition::Recovery { to }) => (Some(Position::default()), to.as_ref()),
            Some(Transition::Founding { .. }) => (Some(self.next.floor), None),
            // Its standbys would wait for its last record for ever.
            Some(Transition::Switchover { .. })
                if former.is_none_or(|it| it.replica().is_none()) =>
            {
                self.next.transition = Some(Transition::Failover);
                return;
            }
            Some(Transition::Switchover { to }) if survey.broker(to).is_some_and(is_coming) => {
                return;
            }
            Some(Transition::Switchover { to }) => {
                (self.floor(&fenced, !awaits_standbys), Some(to))
            }
            Some(Transition::Failover) | None => (self.floor(&fenced, !awaits_standbys), None),
        };
        let Some(floor) = floor else {
            return;
        };
        // Rule 8. The furthest spares the others a rewind, and a primary that has just failed comes last.
        let is_recovery = self.is_recovery();
        let candidates = fenced.iter().filter(|it| {
            it.position >= floor
                && match is_recovery {
                    true => wanted.is_none_or(|name| name == it.broker.name),
                    false => it.broker.phase != Phase::Lost,
                }
        });
        let chosen = candidates.min_by_key(|it| {
            let is_wanted = wanted.is_some_and(|name| name == it.broker.name);
            (
                !is_wanted,
                is_former(it.broker) && !is_recovery,
                Reverse(it.position),
                self.is_going(it.broker),
                rank(survey, it.broker),
            )
        });
        if let Some(chosen) =
            chosen.filter(|it| is_recovery || !(is_former(it.broker) && awaits_standbys))
        {
            self.promote(chosen, &fenced, floor);
        }
    }

    fn choose_founder(&mut self) {
        // No empty database takes the place of a server that was followed.
        if self.survey.fleet.cluster_id().is_some() || self.survey.spec.source_secret().is_some() {
            return;
        }
        let founders = self
            .survey
            .those(|it| it.phase == Phase::Founding && it.replica().is_some());
        let is_present = |name: &str| matches!(&self.next.transition, Some(Transition::Founding { founder: Some(it) }) if it == name);
        // Otherwise the first clients would meet a switchover.
        let awaits_a_better = |founder: &BrokerState<'_>| {
            let is_starting = |it: &BrokerState<'_>| it.phase == Phase::Founding && it.is_seen();
            self.survey.now.idle < SLOW_JOIN
                && self
                    .survey
                    .any(|it| is_starting(it) && rank(self.survey, it) < rank(self.survey, founder))
        };
        if let Some(founder) = founders
            .min_by_key(|it| (!is_present(it.name), rank(self.survey, it)))
            .filter(|it| is_present(it.name) || !awaits_a_better(it))
        {
            self.next.transition = Some(Transition::Founding {
                founder: Some(founder.name.to_owned()),
            });
        }
    }

    fn fenced(&self, broker: &'s BrokerState<'a>) -> Option<Fenced<'s, 'a>> {
        let replica = self.word_of(broker)?;
        let is_ours = self
            .survey
            .fleet
            .cluster_id()
            .is_none_or(|ours| broker.answer().is_some_and(|it| it.cluster_id == *ours));
        match replica.state {
            ReplicaState::Fenced(position) if is_ours => Some(Fenced {
                broker,
                incarnation: replica.incarnation.as_ref()?,
                position,
            }),
            _ => None,
        }
    }

    /// A position that covers every commit which was ever acknowledged, once no more can be (rules 7 and 8).
    ///
    /// The former primary's own word is enough. But it has commits that nobody acknowledged, and by that word
    /// only it could be chosen, so it is asked last.
    fn floor(&self, fenced: &[Fenced<'_, '_>], may_ask_former: bool) -> Option<Position> {
        let position_of = |name: &str, incarnation: &String| {
            fenced
                .iter()
                .find(|it| it.broker.name == name && it.incarnation == incarnation)
                .map(|it| it.position)
        };
        let by_standbys = self
            .next
            .sets
            .iter()
            .try_fold(Position::default(), |furthest, set| {
                let counted = Vec::from_iter(
                    set.standbys
                        .iter()
                        .filter_map(|(name, incarnation)| position_of(name, incarnation)),
                );
                set.is_covered_by(counted.len())
                    .then(|| counted.into_iter().fold(furthest, Position::max))
            });
        let by_former = || {
            self.next
                .primary
                .as_ref()
                .filter(|_| may_ask_former)
                .and_then(|it| position_of(&it.broker, &it.incarnation))
        };
        Some(by_standbys.or_else(by_former)?.max(self.next.floor))
    }

    /// Rule 9: the new primary and its set are one decision, so it never acknowledges a commit alone by accident.
    fn promote(&mut self, chosen: &Fenced<'s, 'a>, fenced: &[Fenced<'s, 'a>], floor: Position) {
        let (survey, name) = (self.survey, chosen.broker.name);
        let needs_no_rewind = fenced
            .iter()
            .filter(|it| it.position.leads_to(chosen.position));
        let mut standbys: Vec<Standby<'_, '_>> = needs_no_rewind
            .map(|it| (it.broker, it.incarnation.clone()))
            .collect();
        let is_planned = matches!(self.next.transition, Some(Transition::Switchover { .. }));
        if let Some((former, recorded)) = self
            .primary()
            .zip(self.next.primary.as_ref())
            .filter(|_| is_planned)
        {
            standbys.push((former, recorded.incarnation.clone()));
        }
        standbys.retain(|(it, _)| it.name != name && !self.is_going(it));
        let set = sync_set::build(chosen.broker, standbys, self.next.minimum_members);

        let why = match self.next.transition.take() {
            Some(Transition::Founding { .. }) => "it has the first data".to_owned(),
            Some(Transition::Recovery { .. }) => format!(
                "a person has accepted the loss of any commit after {}",
                chosen.position
            ),
            _ => format!("it has every acknowledged commit, at {}", chosen.position),
        };
        let entry = survey.now.decision(format!(
            "making {name} the primary, on timeline {}",
            self.next.timeline
        ));
        self.changes
            .push(Change::Decide(entry.about(name).because(why)));
        // One that was leaving hands over first, once there is another.
        if matches!(chosen.broker.phase, Phase::Lost | Phase::Leaving) {
            let removes_it =
                |it: &Action| matches!(it, Action::Remove { broker, .. } if broker == name);
            self.changes.extend(
                survey
                    .action()
                    .filter(|it| removes_it(it))
                    .map(|_| Change::EndStep(End::CalledOff, survey.now.read)),
            );
            let restored = Broker {
                phase: Phase::Voter,
                ..chosen.broker.recorded.clone()
            };
            self.changes.push(Change::Broker(name.to_owned(), restored));
            self.next.brokers.insert(name.to_owned());
        }
        // A person's choice stands: no later failover goes back to a broker that has less than it.
        self.next.floor = if floor == Position::default() {
            chosen.position
        } else {
            floor
        };
        self.next.sets = vec![set];
        self.next.damping.is_promoting = true;
        self.next.primary = Some(Primary {
            broker: name.to_owned(),
            incarnation: chosen.incarnation.clone(),
            system: chosen
                .broker
                .answer()
                .map(|it| it.cluster_id.clone())
                .unwrap_or_default(),
            fork: chosen.position,
        });
    }
}
