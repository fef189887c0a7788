//! Which brokers need a new pod, and in which order they get it.

use std::cmp::Reverse;

use crate::api::Action;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::Phase;
use crate::plan::steps::{Blocker, Cause, StepKind, Want, by_id};

impl<'a> Survey<'a> {
    /// Why a broker is to be restarted, if it is.
    pub fn cause_to_restart(&self, broker: &BrokerState<'_>) -> Option<Cause> {
        let can_run = !matches!(broker.phase, Phase::Waiting | Phase::Lost);
        Cause::to_restart(broker).filter(|_| can_run && self.takes_target(broker))
    }

    /// Whether a restart gives that broker its pool's target.
    ///
    /// A replacement joins as its pool is now, and takes its turn in a rollout later. A broker whose
    /// joining was called off is about to go. But it may have joined an engine of one unseen, which
    /// then has no quorum until that broker runs, so it is mended whenever there is none.
    pub fn takes_target(&self, broker: &BrokerState<'_>) -> bool {
        let may_be_needed = || !self.serves() && self.may_take_target(broker.pool).is_ok();
        !broker.has_stale_pod() && (broker.phase != Phase::CalledOff || may_be_needed())
    }

    fn due_for_restart(&self) -> impl Iterator<Item = (&BrokerState<'a>, Cause)> {
        (self.brokers.iter()).filter_map(|broker| Some((broker, self.cause_to_restart(broker)?)))
    }

    /// Voters go first: without their quorum, one that is joining could never prove its template.
    pub fn restarts_of_broken(&self) -> impl Iterator<Item = Want<'a>> {
        let due = self.due_for_restart();
        let mut due = Vec::from_iter(
            due.filter(|(broker, _)| broker.pod.is_some() && self.is_broken(broker)),
        );
        due.sort_by_key(|(broker, _)| !broker.votes());
        due.into_iter().map(|(broker, cause)| {
            Want::restart(broker, cause, true, self.may_take_target(broker.pool))
        })
    }

    /// The engine's leader is last, so that leadership moves once. A pool that has begun is
    /// finished before the next begins. A broker with no pod is listed only for its blocker.
    pub fn rolling_restarts(&self) -> impl Iterator<Item = Want<'a>> {
        let mut due = Vec::from_iter(self.due_for_restart().filter(|(broker, _)| {
            !broker.is_surplus() && (broker.pod.is_none() || !self.is_broken(broker))
        }));
        due.sort_by_key(|(broker, _)| {
            let turn = (
                broker.leads(),
                !broker.pool.has_moved(),
                Reverse(broker.ordinal),
            );
            (broker.pod.is_none(), broker.is_healthy(), turn)
        });
        due.into_iter().map(|(broker, cause)| {
            let permission = self
                .may_stop(broker)
                .and_then(|()| self.may_take_target(broker.pool));
            Want::restart(broker, cause, false, permission)
        })
    }

    /// A broker takes up a new identity only by starting again. The old one has no vote. But a pod that runs and
    /// says nothing may have started as the new one unaided, so it goes only while others show a quorum. If
    /// it has been seen healthy, it stays until it says which identity it has.
    pub fn restarts_of_stale_pods(&self) -> impl Iterator<Item = Want<'a>> {
        self.those(BrokerState::has_stale_pod).map(|broker| {
            let may_vote = self.decommissions() && broker.is_running() && broker.answer().is_none();
            let permission = match may_vote && broker.has_worked() {
                true => Err(Blocker::NoId),
                false => self.require(!may_vote || self.serves()),
            };
            Want::restart(broker, Cause::StalePod, !broker.claims_health(), permission)
        })
    }

    /// A healthy broker that a person drained is theirs to resume. A dead one would block every
    /// later drain.
    pub fn resumptions(&self) -> impl Iterator<Item = Want<'a>> {
        let draining = self
            .action()
            .filter(|action| matches!(action, Action::Restart { .. }));
        let is_due = move |broker: &BrokerState<'_>| {
            let is_ours_to_resume = match broker.is_restarted() {
                true => broker.view.is_some() || !broker.is_seen(),
                false => broker.view.is_none(),
            };
            self.identity_of(broker).is_some_and(|known| known.drained)
                && broker.phase == Phase::Voter
                && Some(broker.name) != draining.and_then(Action::broker)
                && is_ours_to_resume
        };
        self.those(is_due).map(|broker| {
            let action = by_id(broker, |broker, id| Action::Resume { broker, id });
            Want::new(
                StepKind::Resume,
                broker,
                Cause::of("it is still drained"),
                action,
            )
            .optional()
        })
    }
}
