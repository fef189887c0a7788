//! Moves an engine's leadership to the best of `spec.preferredLeaders` that has a healthy voter,
//! or to the broker that a person has asked for.

use jiff::SignedDuration;

use crate::api::{Action, ConditionType, Reason};
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::{Change, Changes, MaintenanceState, Succession};
use crate::plan::steps::{Cause, StepKind, Want, by_id};

/// How long a broker must have been healthy before it is made the leader.
const PROBATION: SignedDuration = SignedDuration::from_secs(10);
/// That makes the longest probation 43 minutes.
const MOST_DOUBLINGS: u32 = 8;
/// A handover that has held for this long is counted no more.
const LASTING: SignedDuration = SignedDuration::from_hours(1);

/// Say that north is preferred, and has a link on which it loses an election every minute. Each
/// handover back to it would cost the clients a pause, and then another election. So each one
/// that does not last doubles the next one's probation.
pub fn choose_successor(survey: &Survey<'_>) -> Option<Changes> {
    let time = survey.now.time;
    let asked = survey
        .record
        .maintenance
        .succession
        .as_ref()
        .filter(|it| it.is_asked);
    let asked = asked
        .and_then(|it| survey.broker(&it.broker))
        .filter(|it| it.is_fit_to_lead() && !it.leads());
    let better = asked
        .or_else(|| survey.better_leader())
        .map(|broker| broker.name);
    if better
        == survey
            .record
            .maintenance
            .succession
            .as_ref()
            .map(|it| it.broker.as_str())
    {
        return None;
    }
    let mut state = survey.record.maintenance.clone();
    if state
        .last_handover
        .is_some_and(|at| time.duration_since(at) >= LASTING)
    {
        state.forget_handovers();
    }
    let probation = PROBATION * (1 << state.handovers.min(MOST_DOUBLINGS));
    let due = time.checked_add(probation).unwrap_or(time);
    state.succession = better.map(|name| {
        Box::new(Succession {
            broker: name.to_owned(),
            due,
            is_asked: false,
        })
    });
    Some(vec![Change::Maintenance(state)])
}

pub fn note_step(action: &Action, time: jiff::Timestamp, state: &mut MaintenanceState) {
    if matches!(action, Action::Lead { .. }) {
        state.note_handover(time);
    } else if action.takes_down().is_some() || matches!(action, Action::Remove { .. }) {
        // We take leadership off a broker for these, which is not that broker's failure.
        state.forget_handovers();
    }
}

impl<'a> Survey<'a> {
    fn better_leader(&self) -> Option<&BrokerState<'a>> {
        let preferred = &self.spec.preferred_leaders;
        let rank = |broker: &BrokerState<'_>| {
            let place = preferred.iter().position(|it| *it == broker.pool.member);
            place.unwrap_or(preferred.len())
        };
        let leader = self.find(|broker| broker.is_healthy() && broker.leads())?;
        let best = self
            .those(BrokerState::is_fit_to_lead)
            .min_by_key(|broker| rank(broker));
        best.filter(|best| rank(best) < rank(leader))
    }

    /// It waits while a broker that we can see is away by our doing, since a rollout moves
    /// leadership too.
    pub fn handover(&self) -> Option<Want<'a>> {
        let succession = self.record.maintenance.succession.as_ref()?;
        let is_away = |broker: &BrokerState<'_>| broker.is_seen() && broker.absence.is_some();
        // A primary's switchover would break off the copies and the base backup that are being made.
        let backed_up = self.record.summary.verdicts.get(&ConditionType::BackedUp);
        let is_copying = self.fleet.replication.is_some()
            && (self.fleet.restore.is_some()
                || backed_up.is_some_and(|it| it.reason == Reason::BackupPending));
        let is_due = succession.due <= self.now.time
            && !self.any(is_away)
            && (succession.is_asked || !is_copying);
        let broker = self.broker(&succession.broker).filter(|_| is_due)?;
        let action = by_id(broker, |broker, id| Action::Lead { broker, id });
        let want = |cause| Want::new(StepKind::Lead, broker, cause, action);
        Some(match succession.is_asked {
            true => want(Cause::Requested),
            false => want(Cause::of(
                "its member comes earlier in spec.preferredLeaders",
            ))
            .optional(),
        })
    }
}
