//! The availability of an engine that serves while a majority of its voters works.

use crate::api::Action;
use crate::plan::observed::{BrokerState, Sight, Survey};
use crate::plan::record::Phase;
use crate::plan::rules::Availability;
use crate::plan::steps::{Blocker, Shortfall};

pub struct Majority;

impl Availability for Majority {
    /// A healthy voter proves a quorum.
    fn serves(&self, survey: &Survey<'_>) -> bool {
        survey.any(BrokerState::is_healthy_voter)
    }

    fn is_enough(&self, working: usize, voters: usize) -> bool {
        Quorum::of(voters).holds_with(working)
    }

    fn margin(
        &self,
        survey: &Survey<'_>,
        works: &dyn Fn(&BrokerState<'_>) -> bool,
        step: Option<&Action>,
    ) -> Option<usize> {
        let working = survey.those(works).count();
        match step {
            Some(Action::Remove { .. }) => quorum(survey).with_fewer(1).margin(working),
            Some(Action::Promote { .. }) => quorum(survey).with_more(1).margin(working + 1),
            _ => quorum(survey).margin(working),
        }
    }

    fn needs_everyone(&self, survey: &Survey<'_>) -> bool {
        quorum(survey).needs_everyone()
    }

    fn may_stop(&self, survey: &Survey<'_>, voter: &BrokerState<'_>) -> bool {
        quorum(survey).allows_a_restart(working_besides(survey, voter))
    }

    fn may_leave(&self, survey: &Survey<'_>, voter: &BrokerState<'_>) -> bool {
        quorum(survey)
            .with_fewer(1)
            .holds_with(working_besides(survey, voter))
    }

    fn is_in_charge(&self, _: &Survey<'_>, broker: &BrokerState<'_>) -> bool {
        broker.is_healthy_voter()
    }

    fn noun(&self) -> &'static str {
        "quorum"
    }

    fn explain_outage(&self, _: &Survey<'_>) -> String {
        "no broker can confirm a quorum".to_owned()
    }

    fn shortfall<'a>(&self, survey: &Survey<'a>) -> Blocker<'a> {
        let quorum = quorum(survey);
        let missing = || survey.those(|broker| may_vote(broker) && !broker.is_healthy_voter());
        let shortfall = Shortfall {
            voters: quorum.voters,
            unseen: missing()
                .filter(|broker| !broker.is_seen())
                .map(BrokerState::member)
                .collect(),
            down: missing()
                .filter(|broker| broker.is_seen())
                .map(|broker| broker.name)
                .collect(),
        };
        let is_gone = |broker: &BrokerState<'_>| broker.sight == Sight::Gone;
        let for_good = missing().filter(|broker| is_gone(broker) || broker.phase == Phase::Lost);
        // Say that a person chose this group's record, and the old group had added a voter. No pod runs as that again.
        // It may be only a learner, so it is blamed only when the voters all answer and still have no quorum.
        let all_answer = missing().all(|broker| broker.answer().is_some());
        let abandoned = (survey.fleet.retired.values())
            .filter(|name| all_answer && survey.broker(name).is_none())
            .count();
        let may_return = quorum.holds_with(quorum.voters - for_good.count() - abandoned);
        let is_for_good = abandoned > 0 || missing().any(is_gone);
        match is_for_good && !may_return && !self.serves(survey) {
            true => Blocker::QuorumGone(shortfall),
            false => Blocker::Quorum(shortfall),
        }
    }
}

fn working_besides(survey: &Survey<'_>, voter: &BrokerState<'_>) -> usize {
    survey.others(voter).filter(|other| other.works()).count()
}

/// The engine's voters, at the most that they can be.
///
/// Besides the brokers that may vote, it counts the identities that were given up, and those
/// that a broker has taken by joining twice. Each has a vote until the engine has removed it.
fn quorum(survey: &Survey<'_>) -> Quorum {
    let second_identities = |broker: &BrokerState<'_>| {
        let is_second = |id| broker.id.as_ref().is_some_and(|own| own != id);
        survey
            .identities_at(broker.name)
            .filter(|known| known.started && is_second(&known.id))
            .count()
    };
    Quorum::of(survey.those(may_vote).count())
        .with_more(survey.fleet.retired.len())
        .with_more(survey.brokers.iter().map(second_identities).sum())
}

/// An unseen broker that is to join may have its vote already, as a late founder does. One that
/// is seen need not be counted, since no other is stopped while it joins.
fn may_vote(broker: &BrokerState<'_>) -> bool {
    match broker.phase {
        Phase::Joining { .. } => !broker.is_seen(),
        _ => broker.may_vote(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    voters: usize,
}

impl Quorum {
    pub fn of(voters: usize) -> Self {
        Self { voters }
    }

    pub fn with_more(self, voters: usize) -> Self {
        Self::of(self.voters + voters)
    }

    pub fn with_fewer(self, voters: usize) -> Self {
        Self::of(self.voters.saturating_sub(voters))
    }

    /// How many more of the `working` voters could stop. `None` if they are too few already.
    pub fn margin(self, working: usize) -> Option<usize> {
        working.checked_sub(self.voters / 2 + 1)
    }

    pub fn holds_with(self, working: usize) -> bool {
        self.margin(working).is_some()
    }

    /// A majority of one is one, and of two is two, so there every restart is an outage.
    pub fn needs_everyone(self) -> bool {
        self.voters <= 2
    }

    /// Whether a voter may be restarted while so many `others` work. An engine that needs everyone
    /// could never be upgraded, so there it is enough that all the others work.
    pub fn allows_a_restart(self, others: usize) -> bool {
        self.holds_with(others) || others + 1 >= self.voters
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::EngineKind;
    use crate::plan::testing::ask;

    #[test]
    fn every_identity_that_may_vote_counts_against_the_margin() {
        for (scene, expected) in [
            ("ok", Some(0)),
            ("ok ok ok", Some(1)),
            ("ok ok stale", Some(0)),
            ("ok down unseen", None),
            ("ok ok ok ok ok", Some(2)),
            ("ok ok predecessor", Some(0)),
            ("ok ok ok learner", Some(1)),
            ("ok ok ok learner+down", Some(0)),
            ("ok ok ok joining", Some(1)),
            ("ok ok ok joining+unseen", Some(0)),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, _| {
                Majority.margin(survey, &|broker| broker.works(), None)
            });
            assert_eq!(found, expected, "{scene}");
        }
    }

    #[test]
    fn an_engine_that_needs_everyone_is_restarted_when_everyone_works() {
        for (scene, expected) in [
            ("ok", true),
            ("ok ok", true),
            ("ok down", false),
            ("ok ok ok", true),
            ("ok ok ok down", false),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, a| {
                Majority.may_stop(survey, a)
            });
            assert_eq!(found, expected, "{scene}");
        }
    }

    #[test]
    fn a_person_is_needed_only_when_the_quorum_cannot_return() {
        for (scene, expected) in [
            ("down unseen unseen", false),
            ("down down gone", false),
            ("down gone gone", true),
            ("down lost gone", true),
            ("down lost lost", false),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, _| {
                Majority.shortfall(survey).needs_a_person()
            });
            assert_eq!(found, expected, "{scene}");
        }
    }
}
