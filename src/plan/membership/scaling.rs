//! The wants that change who is in the engine.

use std::cmp::Reverse;

use crate::api::Action;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::Phase;
use crate::plan::steps::{Blocker, Cause, Permission, StepKind, Want, by_id, unless};

impl<'a> Survey<'a> {
    /// A process that started with a permit may yet join, though the permit has been withdrawn.
    pub fn ends_of_joins(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(|broker| broker.phase == Phase::CalledOff)
            .map(|broker| {
                // While the engine does not answer, this one may be a voter that it cannot spare.
                let is_outside = self.membership.is_some() && self.shows_no_membership(broker);
                if broker.may_still_join() && is_outside {
                    return Want::restart(
                        broker,
                        Cause::of("its joining was called off, and must not go on"),
                        true,
                        Ok(()),
                    );
                }
                let kind = if broker.is_surplus() {
                    StepKind::Remove
                } else {
                    StepKind::Add
                };
                Want::new(
                    kind,
                    broker,
                    Cause::PoolSize,
                    self.may_forget(broker).map(|()| None),
                )
            })
    }

    fn is_reinstatable(&self, broker: &BrokerState<'_>) -> bool {
        let stays = || !broker.is_surplus() && !self.is_replaced_by_removal(broker);
        self.decommissions() && broker.phase == Phase::Leaving && stays()
    }

    pub fn reinstatements(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(|broker| self.is_reinstatable(broker))
            .map(|broker| {
                let action = by_id(broker, |broker, id| Action::Reinstate { broker, id });
                Want::new(
                    StepKind::Reinstate,
                    broker,
                    Cause::of("the spec has a place for it again"),
                    action,
                )
            })
    }

    pub fn promotions(&self) -> impl Iterator<Item = Want<'a>> {
        let learners = self.those(|broker| broker.phase == Phase::Learner);
        learners
            .filter(|broker| broker.is_healthy() && !broker.is_surplus())
            .map(|broker| {
                let action = by_id(broker, |broker, id| Action::Promote { broker, id });
                Want::new(
                    StepKind::Promote,
                    broker,
                    Cause::of("it has joined as a learner, and is healthy"),
                    action,
                )
            })
    }

    /// One at a time. A broker that the engine expects already is first, then replacements.
    pub fn additions(&self) -> Vec<Want<'a>> {
        let mut due =
            Vec::from_iter(self.those(|broker| broker.is_waiting() && !broker.is_surplus()));
        due.sort_by_key(|broker| {
            (
                !self.is_expected(broker),
                self.has_full_volume(broker),
                !broker.replacing,
                broker.ordinal,
            )
        });
        let mut chosen = None;
        Vec::from_iter(due.into_iter().map(|broker| {
            let action = self.may_add(broker).and_then(|()| {
                unless(chosen, Blocker::Joining)?;
                chosen = Some(broker.name);
                Ok(Some(Action::Add {
                    broker: broker.name.to_owned(),
                }))
            });
            let cause = if broker.replacing {
                Cause::of("it takes the place of its former identity")
            } else {
                Cause::PoolSize
            };
            Want::new(StepKind::Add, broker, cause, action)
        }))
    }

    /// An add that was called off has landed all the same. Until our list of peers has that broker
    /// too, it differs from etcd's, and no other can join.
    fn is_expected(&self, broker: &BrokerState<'_>) -> bool {
        self.identities_at(broker.name).any(|known| !known.started)
    }

    fn may_add(&self, target: &BrokerState<'a>) -> Permission<'a> {
        if !target.is_seen() {
            return Err(Blocker::Unseen(target.member()));
        }
        // A member that missed a restore returns with its old broker running. Its StatefulSet stops that,
        // unless it has a later broker to keep. Then the pod is restarted once it has its permit.
        let is_old = target.is_foreign() || target.answer().is_some_and(|it| it.replica.is_some());
        if is_old && target.ordinal >= self.fleet.replicas(target.pool_name()) {
            return Err(Blocker::StillRuns(target.name));
        }
        // Such an engine takes no new member while one that it counts is down.
        if !self.decommissions() {
            self.check_no_predecessor()?;
            self.check_none_is_leaving()?;
        }
        let joining = self.find(|broker| broker.is_joining());
        unless(joining.filter(|_| !self.is_expected(target)), |broker| {
            Blocker::Joining(broker.name)
        })?;
        // A new broker gets the new template, which a restarted one has yet to prove. But two would wait for this
        // very broker: a primary that only lacks a standby, and one that cannot join until the peers list this one.
        let lacks_a_standby = |broker| self.is_in_charge(broker) && !broker.is_healthy();
        let restarted = self
            .those(|broker| !matches!(broker.phase, Phase::Joining { .. }))
            .find(|broker| broker.is_seen() && broker.is_restarted() && !broker.is_surplus())
            .filter(|broker| !lacks_a_standby(broker))
            .filter(|_| !target.replacing);
        unless(restarted, |broker| Blocker::Returning(broker.name))
    }

    fn check_none_is_leaving(&self) -> Permission<'a> {
        let leaving = self.find(|broker| broker.is_on_its_way_out());
        unless(leaving, |broker| Blocker::Leaving(broker.name))
    }

    /// A removal that has begun must be finished. Say that west-0 is leaving an engine of three,
    /// and north is lost. East-0 alone is no majority of the two that would be left. Once north's
    /// pool is out of the spec, north-0 goes first, and east-0 is then a majority of one.
    pub fn removals_that_make_way(&self) -> impl Iterator<Item = Want<'a>> {
        let is_blocked = self
            .those(|broker| broker.is_on_its_way_out() && broker.is_healthy_voter())
            .any(|broker| !self.rules.availability().may_leave(self, broker));
        self.those(move |broker| is_blocked && broker.is_surplus() && !broker.is_running())
            .map(|broker| {
                removal(
                    broker,
                    Cause::of("it is down and surplus, and holds up another removal"),
                    self.may_remove(broker),
                )
            })
    }

    /// Only one broker can join at a time, so one that has no room for the data lets the others go first.
    pub fn removals_for_want_of_room(&self) -> impl Iterator<Item = Want<'a>> {
        let is_held_up = |broker: &BrokerState<'_>| {
            broker.is_waiting()
                && broker.is_seen()
                && !broker.is_surplus()
                && !self.has_full_volume(broker)
        };
        let is_any_held_up = self.any(is_held_up);
        self.those(move |broker| {
            is_any_held_up && broker.is_joining() && self.has_full_volume(broker)
        })
        .map(|broker| {
            removal(
                broker,
                Cause::of("its volume has no room for the data, and others wait to join"),
                self.may_remove(broker),
            )
        })
    }

    pub fn removals_under_way(&self) -> impl Iterator<Item = Want<'a>> {
        let retired = self.fleet.retired.iter().map(|(id, name)| {
            let successor = (self.broker(name)).filter(|broker| {
                let is_awaited = !broker.is_surplus() && !broker.votes();
                self.decommissions() && is_awaited
            });
            let removal = Action::Remove {
                broker: name.clone(),
                id: id.clone(),
            };
            Want {
                kind: StepKind::Remove,
                broker: Some(name),
                cause: Cause::GivenUp,
                action: unless(successor, |broker| Blocker::Joining(broker.name))
                    .map(|()| Some(removal)),
                is_optional: false,
            }
        });
        let leaving =
            self.those(|broker| broker.phase == Phase::Leaving && !self.is_reinstatable(broker));
        retired.chain(leaving.map(|broker| removal(broker, Cause::to_leave(broker), Ok(()))))
    }

    pub fn replacements(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(|broker| self.is_to_be_given_up(broker))
            .map(|broker| {
                let action = self.may_give_up(broker).map(|()| None);
                Want::new(StepKind::Replace, broker, Cause::to_leave(broker), action)
            })
    }

    /// Those that are down go first. Then the largest member shrinks, which keeps the loss of any
    /// one member survivable for longest.
    pub fn removals(&self) -> impl Iterator<Item = Want<'a>> {
        let mut due = Vec::from_iter(self.those(|broker| {
            let is_in_engine = !broker.is_waiting() && !broker.is_on_its_way_out();
            is_in_engine && (broker.is_surplus() || self.is_replaced_by_removal(broker))
        }));
        due.sort_by_cached_key(|broker| {
            let neighbours = self
                .others(broker)
                .filter(|it| it.pool.member == broker.pool.member);
            (
                broker.is_healthy_voter(),
                Reverse(neighbours.count()),
                broker.leads(),
            )
        });
        due.into_iter().map(|broker| {
            let permission = self
                .check_turn_to_leave(broker)
                .and_then(|()| self.may_remove(broker));
            removal(broker, Cause::to_leave(broker), permission)
        })
    }

    fn check_turn_to_leave(&self, target: &BrokerState<'_>) -> Permission<'a> {
        self.check_none_is_leaving()?;
        if !target.is_healthy_voter() {
            return Ok(());
        }
        // A broker that works stays until those that are to take over from it vote.
        let coming = self.find(|broker| !broker.is_surplus() && !broker.votes());
        unless(coming, |broker| Blocker::Joining(broker.name))?;
        // A StatefulSet shrinks from its end.
        let mut later = self.those(|broker| {
            broker.pool_name() == target.pool_name() && broker.ordinal > target.ordinal
        });
        unless(later.next().filter(|_| target.is_surplus()), |broker| {
            Blocker::RemovalFirst(broker.name)
        })
    }
}

fn removal<'a>(broker: &BrokerState<'a>, cause: Cause, permission: Permission<'a>) -> Want<'a> {
    let action =
        permission.and_then(|()| by_id(broker, |broker, id| Action::Remove { broker, id }));
    Want::new(StepKind::Remove, broker, cause, action)
}
