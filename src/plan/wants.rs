//! Everything that the spec calls for, the most urgent first, each with its action or its blocker.
//!
//! Mending comes before growing, growing before shrinking, and restarts of healthy brokers after
//! those. Upkeep comes last.

use std::cmp::Reverse;

use super::blocker::{Blocker, unless};
use super::cause::Cause;
use super::look::Look;
use super::record::fleet::Phase;
use super::safety::Consent;
use super::survey::Survey;
use super::want::{Goal, Want, by_id, want};
use crate::api::{Action, Spec};

/// `current` is the action of the step that is under way.
pub fn wants<'a>(survey: &Survey<'a>, spec: &Spec, current: Option<&Action>) -> Vec<Want<'a>> {
    let mut wants = Vec::from_iter(survey.restarts_of_broken());
    if survey.fleet.is_open() {
        wants.extend(survey.authorization(spec));
        wants.extend(survey.relief());
        wants.extend(survey.resumptions(current));
        wants.extend(survey.reinstatements());
        wants.extend(survey.restarts_of_stale_pods());
        wants.extend(survey.ends_of_joins());
        wants.extend(survey.removals_for_want_of_room());
        wants.extend(survey.promotions());
        wants.extend(survey.configuration(spec));
        wants.extend(survey.additions());
        wants.extend(survey.removals_that_make_way());
        wants.extend(survey.removals_under_way());
        wants.extend(survey.replacements());
        wants.extend(survey.removals());
        let restarts = Vec::from_iter(survey.rolling_restarts());
        // One checkpoint serves for all the changes of the membership that come before the next restart.
        let is_changing = !wants.is_empty()
            || survey
                .those(|it| it.is_seen() && it.broker.is_joining())
                .next()
                .is_some();
        if !is_changing || restarts.iter().any(|it| it.action.is_ok()) {
            wants.extend(survey.checkpoint(spec));
        }
        wants.extend(restarts);
        if wants.is_empty() {
            wants.extend(survey.defragmentations(spec));
        }
        wants.extend(survey.handover());
    }
    let fresh = survey.check_fresh();
    for want in &mut wants {
        let action = want.action.as_ref().ok().and_then(Option::as_ref);
        // A step that has begun is finished, and a broker that we drained is not left so.
        let goes_on = want.goal == Goal::Resume || (action.is_some() && action == current);
        let consent = match survey.fleet.awaited_member() {
            Some(member) => Err(Blocker::Unheard(member)),
            None if spec.is_paused() && !goes_on => Err(Blocker::Paused),
            None => fresh.clone(),
        };
        let has_doer = action.is_none_or(|action| survey.doers(action).next().is_some());
        if let Err(blocker) = consent.and_then(|()| survey.require(has_doer)) {
            want.action = Err(blocker);
        }
    }
    wants
}

impl<'a> Survey<'a> {
    /// The pools that could do an action: a broker's own to stop it, else any with a healthy voter.
    pub fn doers(&self, action: &Action) -> impl Iterator<Item = &'a str> {
        let can_do = move |look: &Look<'_>| match action {
            Action::Restart { broker, .. } | Action::Defragment { broker, .. } => {
                look.name == broker
            }
            Action::Remove { broker, .. } => look.name != broker && look.is_healthy_voter(),
            _ => look.is_healthy_voter(),
        };
        self.those(can_do).map(|look| look.broker.pool.as_str())
    }

    /// Why a broker is to be restarted, if it is.
    pub fn cause_to_restart(&self, look: &Look<'_>) -> Option<Cause> {
        let can_run = !matches!(look.broker.phase, Phase::Waiting | Phase::Lost);
        Cause::to_restart(look).filter(|_| can_run && self.takes_target(look))
    }

    /// Whether a restart gives that broker its pool's target.
    ///
    /// A replacement joins as its pool is now, and takes its turn in a rollout later. A broker whose
    /// joining was called off is about to go. But it may have joined an engine of one unseen, which
    /// then has no quorum until that broker runs, so it is mended whenever there is none.
    pub fn takes_target(&self, look: &Look<'_>) -> bool {
        let may_be_needed = || !self.has_quorum() && self.may_take_target(look.pool).is_ok();
        !look.has_stale_pod() && (look.broker.phase != Phase::CalledOff || may_be_needed())
    }

    fn due_for_restart(&self) -> impl Iterator<Item = (&Look<'a>, Cause)> {
        (self.brokers.iter()).filter_map(|look| Some((look, self.cause_to_restart(look)?)))
    }

    /// Voters go first: without their quorum, one that is joining could never prove its template.
    fn restarts_of_broken(&self) -> impl Iterator<Item = Want<'a>> {
        let due = self.due_for_restart();
        let mut due = Vec::from_iter(due.filter(|(it, _)| it.pod.is_some() && self.is_broken(it)));
        due.sort_by_key(|(look, _)| !look.broker.votes());
        due.into_iter()
            .map(|(look, cause)| restart(look, cause, true, self.may_take_target(look.pool)))
    }

    /// The engine's leader is last, so that leadership moves once. A pool that has begun is
    /// finished before the next begins. A broker with no pod is listed only for its blocker.
    fn rolling_restarts(&self) -> impl Iterator<Item = Want<'a>> {
        let mut due = Vec::from_iter(self.due_for_restart().filter(|(look, _)| {
            !look.is_surplus() && (look.pod.is_none() || !self.is_broken(look))
        }));
        due.sort_by_key(|(it, _)| {
            let turn = (it.leads(), !it.pool.has_moved(), Reverse(it.broker.ordinal));
            (it.pod.is_none(), it.is_healthy(), turn)
        });
        due.into_iter().map(|(look, cause)| {
            let consent = self
                .may_stop(look)
                .and_then(|()| self.may_take_target(look.pool));
            restart(look, cause, false, consent)
        })
    }

    /// A broker takes up a new identity only by starting again. Whatever still runs in that pod has no vote.
    fn restarts_of_stale_pods(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(Look::has_stale_pod)
            .map(|look| restart(look, Cause::StalePod, !look.claims_health(), Ok(())))
    }

    /// A process that started with a permit may yet join, though the permit has been withdrawn.
    fn ends_of_joins(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(|look| look.broker.phase == Phase::CalledOff)
            .map(|look| {
                if look.may_still_join() && self.shows_no_membership(look) {
                    return restart(look, Cause::JoinCalledOff, true, Ok(()));
                }
                let goal = if look.is_surplus() {
                    Goal::Remove
                } else {
                    Goal::Add
                };
                want(
                    goal,
                    look,
                    Cause::PoolSize,
                    self.may_forget(look).map(|()| None),
                )
            })
    }

    /// A healthy broker that a person drained is theirs to resume. A dead one would block every
    /// later drain.
    fn resumptions(&self, current: Option<&Action>) -> impl Iterator<Item = Want<'a>> {
        let draining = current.filter(|action| matches!(action, Action::Restart { .. }));
        let is_due = move |look: &Look<'_>| {
            let known = look.broker.id.as_ref().and_then(|id| self.identity(id));
            let is_ours_to_resume = match look.broker.is_restarted() {
                true => look.view.is_some() || !look.is_seen(),
                false => look.view.is_none(),
            };
            known.is_some_and(|known| known.drained)
                && look.broker.phase == Phase::Voter
                && Some(look.name) != draining.and_then(Action::broker)
                && is_ours_to_resume
        };
        self.those(is_due).map(|look| {
            let action = by_id(look, |broker, id| Action::Resume { broker, id });
            want(Goal::Resume, look, Cause::Drained, action)
        })
    }

    fn is_reinstatable(&self, look: &Look<'_>) -> bool {
        let stays = || !look.is_surplus() && !self.is_replaced_by_removal(look);
        self.traits.undoes_removals && look.broker.phase == Phase::Leaving && stays()
    }

    fn reinstatements(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(|look| self.is_reinstatable(look)).map(|look| {
            let action = by_id(look, |broker, id| Action::Reinstate { broker, id });
            want(Goal::Reinstate, look, Cause::WantedAgain, action)
        })
    }

    fn promotions(&self) -> impl Iterator<Item = Want<'a>> {
        let learners = self.those(|look| look.broker.phase == Phase::Learner);
        learners
            .filter(|look| look.is_healthy() && !look.is_surplus())
            .map(|look| {
                let action = by_id(look, |broker, id| Action::Promote { broker, id });
                want(Goal::Promote, look, Cause::CaughtUp, action)
            })
    }

    fn configuration(&self, spec: &Spec) -> Option<Want<'a>> {
        let set = self
            .traits
            .live_settings
            .then(|| self.wanted_settings(spec))?;
        let given = &self.fleet.settings.0;
        let unset = Vec::from_iter(given.keys().filter(|key| !set.contains_key(*key)).cloned());
        (*given != set).then(|| Want {
            goal: Goal::Configure,
            broker: None,
            cause: Cause::NewSettings,
            action: Ok(Some(Action::Configure { set, unset })),
        })
    }

    /// One at a time. A broker that the engine expects already is first, then replacements.
    fn additions(&self) -> Vec<Want<'a>> {
        let mut due = Vec::from_iter(self.those(|it| it.broker.is_waiting() && !it.is_surplus()));
        due.sort_by_key(|look| {
            (
                !self.is_expected(look),
                self.has_full_volume(look),
                !look.broker.replacing,
                look.broker.ordinal,
            )
        });
        let mut chosen = None;
        Vec::from_iter(due.into_iter().map(|look| {
            let action = self.may_add(look).and_then(|()| {
                unless(chosen, Blocker::Joining)?;
                chosen = Some(look.name);
                let broker = look.name.to_owned();
                Ok(Some(Action::Add { broker }))
            });
            let cause = if look.broker.replacing {
                Cause::Replacement
            } else {
                Cause::PoolSize
            };
            want(Goal::Add, look, cause, action)
        }))
    }

    /// An add that was called off has landed all the same. Until our list of peers has that broker
    /// too, it differs from etcd's, and no other can join.
    fn is_expected(&self, look: &Look<'_>) -> bool {
        self.identities_at(look.name).any(|known| !known.started)
    }

    fn may_add(&self, target: &Look<'a>) -> Consent<'a> {
        if !target.is_seen() {
            return Err(Blocker::Unseen(&target.pool.member));
        }
        // A member that missed a restore returns with its old broker running.
        if target.is_stranger() && !target.broker.has_pod() {
            return Err(Blocker::StillRuns(target.name));
        }
        // etcd takes no new member while one that it counts is down.
        if !self.traits.adds_before_removing {
            self.check_no_predecessor()?;
            self.check_none_is_leaving()?;
        }
        let joining = self.those(|look| look.broker.is_joining()).next();
        unless(joining.filter(|_| !self.is_expected(target)), |look| {
            Blocker::Joining(look.name)
        })?;
        // A new broker gets the new template, which a restarted one has yet to prove.
        let restarted = self
            .those(|it| it.is_seen() && it.broker.is_restarted() && !it.is_surplus())
            .next()
            .filter(|_| !target.broker.replacing);
        unless(restarted, |look| Blocker::Returning(look.name))
    }

    fn check_none_is_leaving(&self) -> Consent<'a> {
        let leaving = self.those(|look| look.broker.is_on_its_way_out()).next();
        unless(leaving, |look| Blocker::Leaving(look.name))
    }

    /// A removal that has begun must be finished. Say that west-0 is leaving an engine of three,
    /// and north is lost. East-0 alone is no majority of the two that would be left. Once north's
    /// pool is out of the spec, north-0 goes first, and east-0 is then a majority of one.
    fn removals_that_make_way(&self) -> impl Iterator<Item = Want<'a>> {
        let is_blocked = self
            .those(|look| look.broker.is_on_its_way_out() && look.is_healthy_voter())
            .any(|look| !self.holds_after_removing(look));
        self.those(move |look| is_blocked && look.is_surplus() && !look.is_running())
            .map(|look| removal(look, Cause::MakesWay, self.may_remove(look)))
    }

    /// Only one broker can join at a time, so one that has no room for the data lets the others go first.
    fn removals_for_want_of_room(&self) -> impl Iterator<Item = Want<'a>> {
        let is_held_up = |look: &Look<'_>| {
            look.broker.is_waiting()
                && look.is_seen()
                && !look.is_surplus()
                && !self.has_full_volume(look)
        };
        let is_any_held_up = self.brokers.iter().any(is_held_up);
        self.those(move |look| {
            is_any_held_up && look.broker.is_joining() && self.has_full_volume(look)
        })
        .map(|look| removal(look, Cause::NoRoom, self.may_remove(look)))
    }

    fn removals_under_way(&self) -> impl Iterator<Item = Want<'a>> {
        let retired = self.fleet.retired.iter().map(|(id, name)| {
            let successor = (self.look(name)).filter(|look| {
                let is_awaited = !look.is_surplus() && !look.broker.votes();
                self.traits.adds_before_removing && is_awaited
            });
            let (broker, id) = (name.clone(), id.clone());
            Want {
                goal: Goal::Remove,
                broker: Some(name),
                cause: Cause::GivenUp,
                action: unless(successor, |look| Blocker::Joining(look.name))
                    .map(|()| Some(Action::Remove { broker, id })),
            }
        });
        let leaving =
            self.those(|it| it.broker.phase == Phase::Leaving && !self.is_reinstatable(it));
        retired.chain(leaving.map(|look| removal(look, cause_to_leave(look), Ok(()))))
    }

    fn replacements(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(|look| self.is_to_be_given_up(look)).map(|look| {
            let action = self.may_give_up(look).map(|()| None);
            want(Goal::Replace, look, cause_to_leave(look), action)
        })
    }

    /// Those that are down go first. Then the largest member shrinks, which keeps the loss of any
    /// one member survivable for longest.
    fn removals(&self) -> impl Iterator<Item = Want<'a>> {
        let mut due = Vec::from_iter(self.those(|look| {
            let is_in_engine = !look.broker.is_waiting() && !look.broker.is_on_its_way_out();
            is_in_engine && (look.is_surplus() || self.is_replaced_by_removal(look))
        }));
        due.sort_by_cached_key(|look| {
            let neighbours = self
                .others(look)
                .filter(|it| it.pool.member == look.pool.member);
            (
                look.is_healthy_voter(),
                Reverse(neighbours.count()),
                look.leads(),
            )
        });
        due.into_iter().map(|look| {
            let consent = self
                .check_turn_to_leave(look)
                .and_then(|()| self.may_remove(look));
            removal(look, cause_to_leave(look), consent)
        })
    }

    fn check_turn_to_leave(&self, target: &Look<'_>) -> Consent<'a> {
        self.check_none_is_leaving()?;
        if !target.is_healthy_voter() {
            return Ok(());
        }
        // A broker that works stays until those that are to take over from it vote.
        let coming = self
            .those(|it| !it.is_surplus() && !it.broker.votes())
            .next();
        unless(coming, |look| Blocker::Joining(look.name))?;
        // A StatefulSet shrinks from its end.
        let mut later = self.those(|look| {
            look.broker.pool == target.broker.pool && look.broker.ordinal > target.broker.ordinal
        });
        unless(later.next().filter(|_| target.is_surplus()), |look| {
            Blocker::RemovalFirst(look.name)
        })
    }
}

pub fn cause_to_leave(look: &Look<'_>) -> Cause {
    match look.broker {
        _ if look.is_surplus() => Cause::PoolSize,
        broker if broker.phase == Phase::Lost && !broker.is_to_be_replaced() => Cause::DataLost,
        _ if look.cannot_read() => Cause::CannotRead,
        broker if broker.is_to_be_replaced() => Cause::Requested,
        _ => Cause::GivenUp,
    }
}

fn removal<'a>(look: &Look<'a>, cause: Cause, consent: Consent<'a>) -> Want<'a> {
    let action = consent.and_then(|()| by_id(look, |broker, id| Action::Remove { broker, id }));
    want(Goal::Remove, look, cause, action)
}

fn restart<'a>(look: &Look<'a>, cause: Cause, broken: bool, consent: Consent<'a>) -> Want<'a> {
    let action = match look.pod {
        None if look.is_seen() => Err(Blocker::NoPod),
        None => Err(Blocker::Unseen(&look.pool.member)),
        Some(pod) if pod.terminating => Err(Blocker::PodIsStopping),
        Some(pod) => consent.map(|()| {
            let (broker, pod) = (look.name.to_owned(), pod.uid.clone());
            Some(Action::Restart {
                broker,
                pod,
                broken,
            })
        }),
    };
    want(Goal::Restart, look, cause, action)
}
