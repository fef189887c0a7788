//! Moves an engine's leadership to the best of `spec.preferredLeaders` that has a healthy voter.

use jiff::SignedDuration;

use super::cause::Cause;
use super::editor::Editor;
use super::look::Look;
use super::record::fleet::Phase;
use super::record::upkeep::Succession;
use super::survey::Survey;
use super::want::{Goal, Want, by_id, want};
use crate::api::{Action, Spec};

/// How long a broker must have been healthy before it is made the leader.
const PROBATION: SignedDuration = SignedDuration::from_secs(10);
/// That makes the longest probation 43 minutes.
const MOST_DOUBLINGS: u32 = 8;
/// A handover that has held for this long is counted no more.
const LASTING: SignedDuration = SignedDuration::from_hours(1);

impl Editor<'_> {
    /// Say that north is preferred, and has a link on which it loses an election every minute. Each
    /// handover back to it would cost the clients a pause, and then another election. So each one
    /// that does not last doubles the next one's probation.
    pub fn tend_leadership(&mut self) {
        let (time, survey) = (self.now.time, self.survey());
        let better = survey.better_leader(self.spec).map(|it| it.name.to_owned());
        let upkeep = &mut *self.upkeep;
        if better.as_ref() == upkeep.succession.as_ref().map(|it| &it.broker) {
            return;
        }
        if (upkeep.last_handover).is_some_and(|at| time.duration_since(at) >= LASTING) {
            upkeep.forget_handovers();
        }
        let probation = PROBATION * (1 << upkeep.handovers.min(MOST_DOUBLINGS));
        let due = time.checked_add(probation).unwrap_or(time);
        upkeep.succession = better.map(|broker| Box::new(Succession { broker, due }));
    }
}

impl<'a> Survey<'a> {
    fn better_leader(&self, spec: &Spec) -> Option<&Look<'a>> {
        let preferred = &spec.preferred_leaders;
        let rank = |look: &Look<'_>| {
            let place = preferred.iter().position(|it| *it == look.pool.member);
            place.unwrap_or(preferred.len())
        };
        let leader = self.those(|it| it.is_healthy() && it.leads()).next()?;
        let is_fit = |look: &Look<'_>| {
            look.is_healthy_voter()
                && look.broker.phase == Phase::Voter
                && look.broker.absence.is_none()
                && !look.is_surplus()
        };
        let best = self.those(is_fit).min_by_key(|look| rank(look));
        best.filter(|best| rank(best) < rank(leader))
    }

    /// It waits while a broker that we can see is away by our doing, since a rollout moves
    /// leadership too.
    pub fn handover(&self) -> Option<Want<'a>> {
        let succession = self.upkeep.succession.as_ref()?;
        let is_away = |look: &Look<'_>| look.is_seen() && look.broker.absence.is_some();
        let is_due = succession.due <= self.now.time && !self.brokers.iter().any(is_away);
        let look = self.look(&succession.broker).filter(|_| is_due)?;
        let action = by_id(look, |broker, id| Action::Lead { broker, id });
        Some(want(Goal::Lead, look, Cause::Preferred, action))
    }
}
