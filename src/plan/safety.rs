//! The rules that keep an engine's quorum: when a broker may be stopped, removed or given up.

use std::collections::BTreeSet;

use super::blocker::{Blocker, Shortfall, unless};
use super::look::{Look, Sight};
use super::record::fleet::Phase;
use super::survey::Survey;

pub type Consent<'a> = Result<(), Blocker<'a>>;

impl<'a> Survey<'a> {
    /// Whether every member that is seen has looked since the last decision.
    pub fn check_fresh(&self) -> Consent<'a> {
        let stale = self.those(|look| look.sight == Sight::Stale);
        let members = BTreeSet::from_iter(stale.map(|look| &look.pool.member));
        unless(
            Some(members).filter(|it| !it.is_empty()),
            Blocker::Unconfirmed,
        )
    }

    pub fn check_quorum(&self) -> Consent<'a> {
        self.require(self.has_quorum())
    }

    /// With three voters and one down, stopping a second loses the quorum. A voter that we cannot
    /// see counts as down: it may be, and we would learn it only after the outage had begun.
    ///
    /// A broker that may be taking an id is left to finish. It may be voting already, and if it was
    /// wiped meanwhile it has joined twice, so we cannot tell how many voters there are.
    pub fn may_stop(&self, target: &Look<'_>) -> Consent<'a> {
        self.check_calm_besides(target)?;
        if target.broker.may_be_taking_an_id() {
            return Err(Blocker::NoId);
        }
        let can_be_spared = self.quorum().allows_a_restart(self.working_besides(target));
        self.require(!target.broker.votes() || can_be_spared)
    }

    /// A voter that works may leave if the rest are a majority of the smaller group. Removing one
    /// that is down only makes a quorum easier to find, so any quorum will do for that, as long as
    /// some broker is left.
    pub fn may_remove(&self, target: &Look<'_>) -> Consent<'a> {
        if !target.is_running() || !target.broker.votes() {
            let stays = |look: &Look<'_>| works(look) && !look.broker.is_on_its_way_out();
            return self.require(self.others(target).any(stays));
        }
        self.check_calm_besides(target)?;
        self.require(self.holds_after_removing(target))
    }

    pub fn holds_after_removing(&self, target: &Look<'_>) -> bool {
        (self.quorum().with_fewer(1)).holds_with(self.working_besides(target))
    }

    /// Whether stopping it costs the engine nothing, so that it need not wait for its turn.
    ///
    /// A broker that runs and does not answer may be hanging, or may be voting behind a silent admin
    /// API. It is taken to vote if its pod has ever worked. It is also taken to vote if the engine
    /// has a quorum that the others could not make alone, as when one of three is down and the
    /// third reports that all is well.
    pub fn is_broken(&self, look: &Look<'_>) -> bool {
        let is_missed =
            || self.has_quorum() && !self.quorum().holds_with(self.working_besides(look));
        let may_be_voting = || match look.broker.votes() {
            true => look.has_worked() || is_missed(),
            false => look.has_worked() && look.broker.may_be_taking_an_id(),
        };
        !look.is_running() || !(look.claims_health() || may_be_voting())
    }

    /// Whether a broker that a person wants replaced leaves the engine before it gives up its
    /// directory. Redpanda needs the new broker first, as a place to move the data to. But where
    /// the quorum needs everyone, it could not admit the new one once the old one had stopped.
    pub fn is_replaced_by_removal(&self, look: &Look<'_>) -> bool {
        look.broker.is_to_be_replaced()
            && look.broker.id.is_some()
            && (!self.traits.adds_before_removing || self.quorum().needs_everyone())
    }

    /// Whether it is to give up its identity, or as a first stage of that its directory.
    pub fn is_to_be_given_up(&self, look: &Look<'_>) -> bool {
        let is_asked = look.broker.is_to_be_replaced()
            && look.broker.phase == Phase::Voter
            && !look.broker.is_giving_way();
        look.broker.phase == Phase::Lost || (is_asked && !self.is_replaced_by_removal(look))
    }

    /// It takes a quorum without that broker. Short of one, a restored volume is the only hope, and
    /// it would be of no use to a broker that had given its identity up.
    ///
    /// One that still has its data also waits for any other replacement, and for its turn to stop.
    pub fn may_give_up(&self, target: &Look<'_>) -> Consent<'a> {
        self.require(self.membership.is_some() && self.others(target).any(Look::is_healthy_voter))?;
        if target.broker.phase == Phase::Lost {
            return Ok(());
        }
        let lost = self
            .those(|look| look.broker.phase == Phase::Lost || look.broker.is_giving_way())
            .next();
        unless(lost, |look| Blocker::RemovalFirst(look.name))?;
        self.check_no_predecessor()?;
        match target {
            _ if target.is_seen() && !target.is_running() => Ok(()),
            _ => self.may_stop(target),
        }
    }

    /// Whether a broker whose joining was called off is sure to have stayed outside the engine.
    pub fn may_forget(&self, target: &Look<'a>) -> Consent<'a> {
        // Its member may not have heard that the permit is withdrawn.
        if target.sight == Sight::Unseen {
            return Err(Blocker::Unseen(&target.pool.member));
        }
        self.require(self.membership.is_some())?;
        match self.shows_no_membership(target) && !target.may_still_join() {
            true => Ok(()),
            false => Err(Blocker::MayHaveJoined),
        }
    }

    pub fn check_no_predecessor(&self) -> Consent<'a> {
        unless(self.fleet.retired.values().next(), |name| {
            Blocker::Predecessor(name)
        })
    }

    /// One broker at a time: no other may be down by our doing, or coming, or going.
    ///
    /// A restarted broker holds the others up even while it is unseen, since its member may be
    /// doing the restart just now; so does one that is defragmented. An unseen newcomer does not, or
    /// one lost member would stop all work; it is counted in the quorum instead.
    fn check_calm_besides(&self, target: &Look<'_>) -> Consent<'a> {
        self.check_no_predecessor()?;
        self.others(target).try_for_each(|look| match look.broker {
            broker if broker.is_restarted() => Err(Blocker::Returning(look.name)),
            broker if broker.is_defragmenting() => Err(Blocker::Defragmenting(look.name)),
            broker if broker.is_on_its_way_out() => Err(Blocker::Leaving(look.name)),
            _ if !look.is_seen() => Ok(()),
            // A founder that still has its permit joins as a new voter if it has been wiped.
            broker if broker.is_arriving() => Err(Blocker::Joining(look.name)),
            broker => unless(broker.absence.as_ref(), |_| Blocker::Returning(look.name)),
        })
    }

    fn working_besides(&self, target: &Look<'_>) -> usize {
        self.others(target).filter(|look| works(look)).count()
    }

    /// Names the voters that are missing, unless there `are_enough`.
    pub fn require(&self, are_enough: bool) -> Consent<'a> {
        if are_enough {
            return Ok(());
        }
        let quorum = self.quorum();
        let missing = || {
            self.possible_voters()
                .filter(|look| !look.is_healthy_voter())
        };
        let shortfall = Shortfall {
            voters: quorum.voters(),
            unseen: missing()
                .filter(|it| !it.is_seen())
                .map(|it| &it.pool.member)
                .collect(),
            down: missing()
                .filter(|it| it.is_seen())
                .map(|it| it.name)
                .collect(),
        };
        let gone = missing().filter(|look| look.sight == Sight::Gone).count();
        let lost = missing().filter(|it| it.sight != Sight::Gone && it.broker.phase == Phase::Lost);
        let may_return = quorum.holds_with(quorum.voters() - gone - lost.count());
        match gone > 0 && !may_return && !self.has_quorum() {
            true => Err(Blocker::QuorumGone(shortfall)),
            false => Err(Blocker::Quorum(shortfall)),
        }
    }
}

fn works(look: &Look<'_>) -> bool {
    look.is_fresh() && look.is_healthy_voter()
}
