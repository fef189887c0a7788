//! Moves the primary in good order: for a person, for `spec.preferredLeaders`, and before it is stopped.

use super::draft::Draft;
use crate::api::Action;
use crate::plan::observed::{BrokerState, ReplicaState, Survey};
use crate::plan::record::journal::End;
use crate::plan::record::{Absence, Broker, Change, Phase, Transition};
use crate::plan::steps::{Cause, StepKind, Want, by_id};

/// Where a broker's member stands in `spec.preferredLeaders`.
pub fn rank(survey: &Survey<'_>, broker: &BrokerState<'_>) -> usize {
    let place = survey
        .spec
        .preferred_leaders
        .iter()
        .position(|it| it == broker.member());
    place.unwrap_or(usize::MAX)
}

/// A switchover away from a primary that is to be stopped.
pub fn want<'a>(survey: &Survey<'a>) -> Option<Want<'a>> {
    let primary = survey.find(|broker| survey.is_in_charge(broker))?;
    let is_due_a_restart = |broker: &BrokerState<'_>| {
        !broker.is_surplus() && survey.cause_to_restart(broker).is_some()
    };
    // Say that the primary is the first to report that a setting needs a restart. It is not the last for that.
    let is_taking_settings = |broker: &BrokerState<'_>| {
        let [own, primarys] =
            [broker, primary].map(|it| it.replica().and_then(|it| it.settings.as_ref()));
        own.is_some() && own != primarys
    };
    // Its pool may have become the canary, by a restart that was called off. The others then wait for it.
    let awaits_primary = |broker: &BrokerState<'_>| {
        primary.pool.canary.is_some() && survey.may_take_target(broker.pool).is_err()
    };
    let comes_first = |broker| {
        (is_due_a_restart(broker) && !awaits_primary(broker)) || is_taking_settings(broker)
    };
    let is_leaving = |broker: &BrokerState<'_>| {
        broker.is_surplus() || broker.is_to_be_replaced() || broker.phase == Phase::Leaving
    };
    let is_drained = primary.pod.is_some_and(|pod| pod.is_node_leaving);
    let (fate, is_optional) = if is_leaving(primary) {
        ("is to leave", false)
    } else if is_due_a_restart(primary) && !survey.others(primary).any(comes_first) {
        ("is the last to be restarted", false)
    } else {
        (
            is_drained.then_some("is on a node that is being drained")?,
            true,
        )
    };

    let fit = survey
        .others(primary)
        .filter(|it| it.is_fit_to_lead() && !is_leaving(it));
    let successor = fit.min_by_key(|it| {
        (
            survey.rules.availability().may_lead(survey, it).is_err(),
            is_due_a_restart(it),
            rank(survey, it),
            it.member() != primary.member(),
        )
    })?;
    let action = survey
        .may_stop(successor)
        .and_then(|()| by_id(successor, |broker, id| Action::Lead { broker, id }));
    let want = Want::new(
        StepKind::Lead,
        successor,
        Cause::of(format!("the primary {} {fate}", primary.name)),
        action,
    );
    Some(if is_optional { want.optional() } else { want })
}

impl Draft<'_, '_> {
    /// Begins the switchover of a step `Lead`, and calls off a step whose switchover has not come to that broker.
    pub fn begin_switchover(&mut self) -> bool {
        let (survey, now) = (self.survey, self.survey.now);
        let Some(step) = &survey.record.step else {
            return false;
        };
        let Action::Lead { broker: to, .. } = step.action() else {
            return false;
        };
        if self.next.is_primary(to) {
            return false;
        }
        let streams = survey
            .broker(to)
            .and_then(|it| self.word_of(it))
            .is_some_and(|it| it.state == ReplicaState::Streaming);
        let has_primary = self.primary().is_some_and(|it| survey.is_in_charge(it));
        if self.next.cleared == Some(step.order.id)
            || !streams
            || !has_primary
            || survey.fleet.group_recovery.is_some()
        {
            self.changes.push(Change::EndStep(End::CalledOff, now.read));
            return false;
        }

        self.next.cleared = Some(step.order.id);
        self.next.timeline += 1;
        self.next.transition = Some(Transition::Switchover { to: to.clone() });
        // Every broker is away for a moment by our doing, and nothing else may be stopped until all are back.
        self.changes.extend(
            survey
                .those(|it| it.is_healthy_voter() && it.absence.is_none())
                .map(|it| {
                    Change::Broker(
                        it.name.to_owned(),
                        Broker {
                            absence: Some(Absence::Starting),
                            ..it.recorded.clone()
                        },
                    )
                }),
        );
        self.changes.push(Change::Barrier(now.read));
        true
    }
}
