//! An engine that serves while it has a primary, and standbys in enough other members.

use std::collections::BTreeSet;

use crate::api::Action;
use crate::plan::observed::{BrokerState, Replica, ReplicaState, Survey};
use crate::plan::record::{Phase, Replication, Transition};
use crate::plan::rules::Availability;
use crate::plan::steps::{Blocker, Permission, unless};
use crate::text::list;

pub struct PrimaryAndStandbys;

impl Availability for PrimaryAndStandbys {
    /// A primary is healthy only while it can commit. Of one that cannot be seen, its standbys prove the same.
    fn serves(&self, survey: &Survey<'_>) -> bool {
        let Some((replication, primary)) = primary(survey) else {
            return false;
        };
        let is_acknowledged = replication.sets.last().is_some_and(|set| {
            set.needed > 0
                && survey
                    .those(|it| it.is_healthy() && set.standbys.contains_key(it.name))
                    .count()
                    >= set.needed
        });
        let has_lost_it = |broker: &BrokerState<'_>| {
            replication.lists(broker.name) && is_in(broker, &ReplicaState::Orphaned)
        };
        match replication.transition {
            Some(Transition::Switchover { .. }) => primary.is_healthy() && primary.leads(),
            Some(_) => false,
            None if primary.answer().is_none() => is_acknowledged,
            // Its member's last report may be from just before it was cut off.
            None => {
                primary.is_healthy()
                    && primary.leads()
                    && (is_acknowledged || !survey.any(has_lost_it))
            }
        }
    }

    /// Each has all the data.
    fn is_enough(&self, working: usize, _voters: usize) -> bool {
        working > 0
    }

    fn margin(
        &self,
        survey: &Survey<'_>,
        works: &dyn Fn(&BrokerState<'_>) -> bool,
        _step: Option<&Action>,
    ) -> Option<usize> {
        let (replication, primary) = primary(survey)?;
        let can_fail_over = || {
            survey.fleet.group_recovery.is_none()
                && replication.sets.iter().all(|set| {
                    let is_listed = |broker: &BrokerState<'_>| {
                        let incarnation = broker.replica().and_then(|it| it.incarnation.as_ref());
                        incarnation.is_some() && incarnation == set.standbys.get(broker.name)
                    };
                    set.is_covered_by(
                        survey
                            .those(|broker| works(broker) && is_listed(broker))
                            .count(),
                    )
                })
        };
        spare(
            replication,
            survey.those(|broker| works(broker) && broker.votes()),
        )
        .filter(|_| works(primary) || can_fail_over())
    }

    fn needs_everyone(&self, survey: &Survey<'_>) -> bool {
        primary(survey).is_some_and(|(replication, _)| {
            survey.those(|broker| broker.votes()).count() <= replication.minimum_members as usize
        })
    }

    /// The primary hands over first, unless there is nobody to take over.
    fn may_stop(&self, survey: &Survey<'_>, voter: &BrokerState<'_>) -> bool {
        let Some((replication, primary)) = primary(survey) else {
            return false;
        };
        let others = || survey.others(voter).filter(|other| other.votes());
        match voter.name == primary.name {
            _ if is_in(voter, &ReplicaState::Unable) => true,
            true => others().next().is_none(),
            false => {
                replication.transition.is_none()
                    && primary.works()
                    && can_spare(survey, replication, voter)
            }
        }
    }

    fn may_leave(&self, survey: &Survey<'_>, voter: &BrokerState<'_>) -> bool {
        primary(survey).is_some_and(|(replication, primary)| {
            let is_spare = || can_spare(survey, replication, voter);
            voter.name != primary.name
                && self.is_in_charge(survey, primary)
                && (!voter.claims_health() || is_spare())
        })
    }

    fn shortfall<'a>(&self, survey: &Survey<'a>) -> Blocker<'a> {
        let down = list(
            survey
                .those(|broker| broker.votes() && !broker.is_healthy_voter())
                .map(|it| it.name),
        );
        let why = match primary(survey) {
            _ if !self.serves(survey) => self.explain_outage(survey),
            Some((replication, _)) if down.is_empty() && replication.minimum_members > 1 => {
                format!(
                    "the primary hands over first, and commits need brokers in {} members",
                    replication.minimum_members
                )
            }
            _ if down.is_empty() => "the primary hands over first".to_owned(),
            _ => format!("it cannot be spared without {down}"),
        };
        Blocker::Engine {
            why,
            needs_a_person: !self.serves(survey)
                && (!needed_for_failover(survey).is_empty() || lacks_a_survivor(survey)),
        }
    }

    /// Also while it waits for a standby, since a new one must be able to join just then.
    fn is_in_charge(&self, survey: &Survey<'_>, broker: &BrokerState<'_>) -> bool {
        survey
            .fleet
            .replication
            .as_ref()
            .is_some_and(|replication| {
                replication.transition.is_none()
                    && replication.is_primary(broker.name)
                    && broker.replica().is_some_and(|it| {
                        it.timeline == replication.timeline
                            && matches!(it.state, ReplicaState::Primary(_))
                    })
            })
    }

    /// A slot that the next primary lacks is gone for good, and its consumer has to start over.
    fn may_lead<'a>(&self, survey: &Survey<'a>, broker: &BrokerState<'_>) -> Permission<'a> {
        let has = |slot: &String| broker.replica().is_some_and(|it| it.slots.contains(slot));
        let held = primary(survey).and_then(|(_, primary)| primary.replica());
        let lacking = list(
            held.iter()
                .flat_map(|it| &it.slots)
                .filter(|slot| !has(slot)),
        );
        unless(Some(lacking).filter(|it| !it.is_empty()), |slots| {
            Blocker::Engine {
                why: format!(
                    "{} has no lasting copy of the logical slot {slots} yet; let its consumer read on, or drop it",
                    broker.name
                ),
                needs_a_person: false,
            }
        })
    }

    /// A bad setting may be why there is no primary. Any broker with data can judge the next ones.
    fn takes_settings(&self, survey: &Survey<'_>, broker: &BrokerState<'_>) -> bool {
        match survey.find(|it| self.is_in_charge(survey, it)) {
            Some(primary) => primary.name == broker.name,
            None => broker.replica().is_some_and(Replica::has_data),
        }
    }

    fn noun(&self) -> &'static str {
        "writable primary"
    }

    fn explain_outage(&self, survey: &Survey<'_>) -> String {
        let Some((replication, primary)) = primary(survey) else {
            return "it has no primary yet".to_owned();
        };
        let (name, needed) = (primary.name, needed_for_failover(survey));
        match &replication.transition {
            _ if !needed.is_empty() => {
                let wanted = match list(needed.iter().filter(|it| **it != name)) {
                    standbys if standbys.is_empty() => name.to_owned(),
                    standbys => format!("{name}, or {standbys}"),
                };
                format!(
                    "the primary {name} is gone, and no failover can be proved safe without {wanted}. Bring that back with its \
                     volume; or run `stretchplane recover {}`, which may lose commits",
                    survey.now.key
                )
            }
            Some(Transition::Recovery { to }) if lacks_a_survivor(survey) => format!(
                "`recover` finds no data in {}. Bring a broker back with its volume, or run `stretchplane recover {}` again to see what is left",
                to.as_deref().unwrap_or("any broker that answers"),
                survey.now.key
            ),
            Some(Transition::Switchover { to }) => format!("{name} is handing over to {to}"),
            Some(_) => format!("the primary {name} is being replaced"),
            None if self.is_in_charge(survey, primary) && replication.minimum_members > 1 => {
                format!(
                    "the primary {name} has too few standbys to commit, which takes brokers in {} members",
                    replication.minimum_members
                )
            }
            None => format!("the primary {name} cannot commit"),
        }
    }
}

fn primary<'s, 'a>(survey: &'s Survey<'a>) -> Option<(&'a Replication, &'s BrokerState<'a>)> {
    let replication = survey.fleet.replication.as_deref()?;
    Some((
        replication,
        survey.broker(&replication.primary.as_ref()?.broker)?,
    ))
}

fn is_in(broker: &BrokerState<'_>, state: &ReplicaState) -> bool {
    broker.replica().is_some_and(|it| it.state == *state)
}

/// How many members, or with no minimum how many brokers, commits could do without. `None` if these are too few.
fn spare<'s, 'a: 's>(
    replication: &Replication,
    working: impl Iterator<Item = &'s BrokerState<'a>>,
) -> Option<usize> {
    match replication.minimum_members as usize {
        0 | 1 => working.count().checked_sub(1),
        minimum => BTreeSet::from_iter(working.map(BrokerState::member))
            .len()
            .checked_sub(minimum),
    }
}

/// A standby that commits need goes all the same if nothing could ever stand in for it, or it could be
/// neither upgraded nor replaced.
fn can_spare(survey: &Survey<'_>, replication: &Replication, standby: &BrokerState<'_>) -> bool {
    let others = || survey.others(standby).filter(|other| other.votes());
    spare(replication, others().filter(|it| it.works())).is_some()
        || others().all(BrokerState::works)
}

/// Whether a broker has yet to be fenced for that timeline, and is on its way.
pub fn is_coming(broker: &BrokerState<'_>, timeline: u32) -> bool {
    broker.replica().is_some_and(|it| match it.state {
        ReplicaState::Unable => false,
        ReplicaState::Fenced(_) => it.timeline < timeline,
        _ => it.timeline <= timeline,
    })
}

/// A person has asked to go on from a broker, and none that would do can start.
fn lacks_a_survivor(survey: &Survey<'_>) -> bool {
    let Some(Transition::Recovery { to }) =
        primary(survey).and_then(|(it, _)| it.transition.as_ref())
    else {
        return false;
    };
    !survey
        .those(|broker| to.as_ref().is_none_or(|name| name == broker.name))
        .filter_map(BrokerState::replica)
        .any(|replica| replica.state != ReplicaState::Unable)
}

/// The primary and the standbys that do not answer for their data, if a failover waits for those. Empty
/// where only the primary's own restart is awaited.
fn needed_for_failover<'a>(survey: &Survey<'a>) -> BTreeSet<&'a str> {
    let Some((replication, primary)) = primary(survey) else {
        return BTreeSet::new();
    };
    let answers_as = |name: &str, incarnation: &String| {
        let replica = survey.broker(name).and_then(BrokerState::replica);
        replica.is_some_and(|it| {
            it.incarnation.as_ref() == Some(incarnation) && it.state != ReplicaState::Unable
        })
    };
    // All that can be fenced are, and none was chosen.
    if replication.transition == Some(Transition::Failover)
        && !survey.any(|it| is_coming(it, replication.timeline))
    {
        let is_fenced = |broker: &BrokerState<'_>| {
            broker
                .replica()
                .is_some_and(|it| matches!(it.state, ReplicaState::Fenced(_)))
        };
        return survey
            .those(|it| it.name == primary.name || (it.votes() && !is_fenced(it)))
            .map(|it| it.name)
            .collect();
    }
    let is_alone = survey.others(primary).all(|other| !other.has_data());
    let is_expected = replication
        .primary
        .as_ref()
        .is_some_and(|it| answers_as(&it.broker, &it.incarnation))
        || (primary.phase != Phase::Lost && (is_alone || primary.is_restarted()));
    if is_expected || matches!(replication.transition, Some(Transition::Recovery { .. })) {
        return BTreeSet::new();
    }
    let mut needed = BTreeSet::new();
    for set in &replication.sets {
        let silent = Vec::from_iter(
            set.standbys
                .iter()
                .filter(|(name, incarnation)| !answers_as(name, incarnation)),
        );
        if !set.is_covered_by(set.standbys.len() - silent.len())
            || survey.fleet.group_recovery.is_some()
        {
            needed.insert(primary.name);
            needed.extend(silent.into_iter().map(|(name, _)| name.as_str()));
        }
    }
    needed
}
