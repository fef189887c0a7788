//! The rules that keep an engine serving: when a broker may be stopped, removed or given up.

use std::collections::BTreeSet;

use crate::plan::observed::{BrokerState, Sight, Survey};
use crate::plan::record::Phase;
use crate::plan::steps::{Blocker, Permission, unless};

impl<'a> Survey<'a> {
    /// Whether every member that is seen has looked since the last decision.
    pub fn check_fresh(&self) -> Permission<'a> {
        let stale = self.those(|broker| broker.sight == Sight::Stale);
        let members = BTreeSet::from_iter(stale.map(|broker| broker.member()));
        unless(
            Some(members).filter(|it| !it.is_empty()),
            Blocker::Unconfirmed,
        )
    }

    pub fn check_serves(&self) -> Permission<'a> {
        self.require(self.serves())
    }

    /// With three voters and one down, stopping a second loses the quorum. A voter that we cannot
    /// see counts as down: it may be, and we would learn it only after the outage had begun.
    ///
    /// A broker that may be taking an id is left to finish. It may be voting already, and if it was
    /// wiped meanwhile it has joined twice, so we cannot tell how many voters there are.
    pub fn may_stop(&self, target: &BrokerState<'_>) -> Permission<'a> {
        self.check_calm_besides(target)?;
        if target.may_be_taking_an_id() {
            return Err(Blocker::NoId);
        }
        // A founder that was late has a permit to join, and may be voting though it has not answered yet.
        if matches!(target.phase, Phase::Joining { .. }) {
            return self.require(self.others(target).all(|it| !it.votes() || it.works()));
        }
        self.require(!target.may_vote() || self.rules.availability().may_stop(self, target))
    }

    /// A voter that works may leave if the rest are a majority of the smaller group. Removing one
    /// that is down only makes a quorum easier to find, so any quorum will do for that, as long as
    /// some broker is left.
    pub fn may_remove(&self, target: &BrokerState<'_>) -> Permission<'a> {
        if !target.is_running() || !target.may_vote() {
            let stays = |broker: &BrokerState<'_>| {
                broker.is_fresh() && self.is_in_charge(broker) && !broker.is_on_its_way_out()
            };
            return self.require(self.others(target).any(stays));
        }
        self.check_calm_besides(target)?;
        self.require(self.rules.availability().may_leave(self, target))
    }

    /// Whether stopping it costs the engine nothing, so that it need not wait for its turn.
    ///
    /// A broker that runs and does not answer may be hanging, or may be voting behind a silent admin
    /// API. It is taken to vote if its pod has ever worked, whatever its phase: a promotion can land
    /// after it was called off. A voter is also taken to vote if the engine has a quorum that the
    /// others could not make alone, as when one of three is down and the third reports that all is well.
    pub fn is_broken(&self, broker: &BrokerState<'_>) -> bool {
        let is_missed = || {
            self.serves()
                && !self.would_serve_with(|other| other.name != broker.name && other.works())
        };
        let may_be_voting = || broker.has_worked() || (broker.votes() && is_missed());
        !broker.is_running() || !(broker.claims_health() || may_be_voting())
    }

    /// Whether a broker that a person wants replaced leaves the engine before it gives up its
    /// directory. Redpanda needs the new broker first, as a place to move the data to. But where
    /// the quorum needs everyone, it could not admit the new one once the old one had stopped.
    pub fn is_replaced_by_removal(&self, broker: &BrokerState<'_>) -> bool {
        broker.is_to_be_replaced()
            && broker.id.is_some()
            && (!self.decommissions() || self.needs_everyone())
    }

    /// Whether it is to give up its identity, or as a first stage of that its directory.
    pub fn is_to_be_given_up(&self, broker: &BrokerState<'_>) -> bool {
        let is_asked =
            broker.is_to_be_replaced() && broker.phase == Phase::Voter && !broker.is_giving_way();
        broker.phase == Phase::Lost || (is_asked && !self.is_replaced_by_removal(broker))
    }

    /// It takes a quorum without that broker. Short of one, a restored volume is the only hope, and
    /// it would be of no use to a broker that had given its identity up.
    ///
    /// One that still has its data also waits for any other replacement, and for its turn to stop.
    pub fn may_give_up(&self, target: &BrokerState<'_>) -> Permission<'a> {
        self.require(
            self.knows_membership() && self.others(target).any(|other| self.is_in_charge(other)),
        )?;
        if target.phase == Phase::Lost {
            return Ok(());
        }
        let lost = self.find(|broker| broker.phase == Phase::Lost || broker.is_giving_way());
        unless(lost, |broker| Blocker::RemovalFirst(broker.name))?;
        self.check_no_predecessor()?;
        match target {
            _ if target.is_seen() && !target.is_running() => Ok(()),
            _ => self.may_stop(target),
        }
    }

    /// Whether a broker whose joining was called off is sure to have stayed outside the engine.
    pub fn may_forget(&self, target: &BrokerState<'a>) -> Permission<'a> {
        // Its member may not have heard that the permit is withdrawn.
        if target.sight == Sight::Unseen {
            return Err(Blocker::Unseen(target.member()));
        }
        self.require(self.membership.is_some())?;
        match self.shows_no_membership(target) && !target.may_still_join() {
            true => Ok(()),
            false => Err(Blocker::MayHaveJoined),
        }
    }

    pub fn check_no_predecessor(&self) -> Permission<'a> {
        unless(self.fleet.retired.values().next(), |name| {
            Blocker::Predecessor(name)
        })
    }

    /// One broker at a time: no other may be down by our doing, or coming, or going.
    ///
    /// A restarted broker holds the others up even while it is unseen, since its member may be
    /// doing the restart just now; so does one under maintenance. An unseen newcomer does not, or
    /// one lost member would stop all work; it is counted in the quorum instead.
    fn check_calm_besides(&self, target: &BrokerState<'_>) -> Permission<'a> {
        self.check_no_predecessor()?;
        self.others(target).try_for_each(|other| match other.name {
            name if other.is_restarted() => Err(Blocker::Returning(name)),
            name if other.is_under_maintenance() => Err(Blocker::Maintenance(name)),
            name if other.is_on_its_way_out() => Err(Blocker::Leaving(name)),
            _ if !other.is_seen() => Ok(()),
            // A founder that still has its permit joins as a new voter if it has been wiped.
            name if other.is_arriving() => Err(Blocker::Joining(name)),
            name => unless(other.absence.as_ref(), |_| Blocker::Returning(name)),
        })
    }

    /// Names the brokers that are missing, unless there `are_enough`.
    pub fn require(&self, are_enough: bool) -> Permission<'a> {
        are_enough
            .then_some(())
            .ok_or_else(|| self.rules.availability().shortfall(self))
    }
}

#[cfg(test)]
mod tests {
    use crate::api::EngineKind;
    use crate::plan::testing::{answer, ask};

    #[test]
    fn a_broker_stops_only_in_its_turn_and_if_it_can_be_spared() {
        for (scene, expected) in [
            ("ok ok ok", "yes"),
            ("ok ok down", "1 of 3 voters is down (c)"),
            ("ok ok unseen", "1 of 3 voters is unseen (c)"),
            ("ok ok ok ok unseen", "yes"),
            (
                "ok ok ok ok restarted",
                "e has yet to be healthy after its start",
            ),
            (
                "ok ok ok ok restarted+unseen",
                "e has yet to be healthy after its start",
            ),
            (
                "ok ok ok ok paused",
                "e has yet to be healthy after its maintenance",
            ),
            ("ok ok ok leaving", "d has to leave first"),
            ("ok ok ok learner", "d has to join first"),
            ("ok ok ok ok joining+unseen", "yes"),
            (
                "ok ok ok predecessor",
                "the former identity of d has to leave first",
            ),
            (
                "joining ok ok ok",
                "the engine has not said which id it has",
            ),
            ("learner ok ok down", "yes"),
            ("learner+silent ok ok ok", "yes"),
            ("learner+silent ok ok down", "2 of 4 voters are down (a, d)"),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, a| {
                answer(survey.may_stop(a))
            });
            assert_eq!(found, expected, "{scene}");
        }
    }

    #[test]
    fn a_broker_leaves_only_if_the_rest_go_on() {
        for (scene, expected) in [
            ("ok ok ok", "yes"),
            ("ok ok down", "1 of 3 voters is down (c)"),
            ("ok ok ok down", "yes"),
            ("down ok ok", "yes"),
            ("learner+silent ok ok down", "yes"),
            (
                "learner+silent ok ok down down",
                "3 of 5 voters are down (a, d, e)",
            ),
            ("down leaving", "1 of 2 voters is down (a)"),
            ("ok ok restarted", "c has yet to be healthy after its start"),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, a| {
                answer(survey.may_remove(a))
            });
            assert_eq!(found, expected, "{scene}");
        }
    }

    #[test]
    fn only_a_broker_that_cannot_be_voting_is_broken() {
        for (scene, expected) in [
            ("ok ok ok", false),
            ("down ok ok", true),
            ("hung ok ok", true),
            ("silent ok ok", false),
            ("hung ok down", false),
            ("hung down down", true),
            ("learner+silent ok ok", false),
            ("learner+hung ok ok", true),
            ("joining ok ok", true),
        ] {
            let found = ask(EngineKind::Etcd, scene, |survey, a| survey.is_broken(a));
            assert_eq!(found, expected, "{scene}");
        }
    }

    #[test]
    fn an_identity_is_given_up_only_beside_a_quorum_and_one_at_a_time() {
        for (scene, expected) in [
            ("lost ok ok", "yes"),
            ("lost lost down", "3 of 3 voters are down (a, b, c)"),
            ("replace ok ok", "yes"),
            ("replace ok ok ok lost", "e has to be removed first"),
            ("replace ok down", "1 of 3 voters is down (c)"),
            ("replace+down ok ok", "yes"),
        ] {
            let found = ask(EngineKind::Redpanda, scene, |survey, a| {
                answer(survey.may_give_up(a))
            });
            assert_eq!(found, expected, "{scene}");
        }
    }
}
