//! All the brokers of a record as they are seen now, and what follows for the engine's quorum.

use std::collections::{BTreeMap, BTreeSet};

use super::look::{Look, Sight};
use super::quorum::Quorum;
use super::record::fleet::{Broker, Fleet, Phase};
use super::record::upkeep::Upkeep;
use super::record::{Record, Sightings};
use super::situation::Situation;
use super::view::{Identity, Rules, Traits};
use crate::names::{BrokerId, MemberName, Revision};

pub struct Survey<'a> {
    pub fleet: &'a Fleet,
    pub upkeep: &'a Upkeep,
    pub now: &'a Situation<'a>,
    pub traits: Traits,
    pub brokers: Vec<Look<'a>>,
    /// Every identity in any fresh membership, so one that is missing is missing from all.
    pub membership: Option<BTreeMap<&'a BrokerId, &'a Identity>>,
}

impl<'a> Survey<'a> {
    pub fn of(record: &'a Record, now: &'a Situation<'_>) -> Option<Self> {
        let (fleet, barrier) = (record.fleet()?, record.journal.barrier());
        Some(Self::new(
            fleet,
            &record.sightings,
            &record.upkeep,
            barrier,
            now,
        ))
    }

    pub fn new(
        fleet: &'a Fleet,
        sightings: &'a Sightings,
        upkeep: &'a Upkeep,
        barrier: Revision,
        now: &'a Situation<'_>,
    ) -> Self {
        let look = |(name, broker): (&'a String, &'a Broker)| {
            let pool = fleet.pools.get(&broker.pool)?;
            let report = now.report(&pool.member);
            let look = Look {
                name,
                broker,
                pool,
                fleet,
                sight: match report {
                    Some(report) if report.acted_on > Some(barrier) => Sight::Fresh,
                    Some(_) => Sight::Stale,
                    None if now.members.contains_key(&pool.member) => Sight::Unseen,
                    None => Sight::Gone,
                },
                pod: report.and_then(|report| report.pods.get(name)),
                sighting: sightings.get(name),
                view: None,
            };
            Some(look.with_own_view())
        };
        let brokers = Vec::from_iter(fleet.brokers.iter().filter_map(look));

        // A member's list may have come from any of its brokers, so a stranger there spoils it.
        let has_stranger = |member: &MemberName| {
            (brokers.iter()).any(|look| look.is_stranger() && look.pool.member == *member)
        };
        let lists = (brokers.iter())
            .filter(|look| {
                look.is_fresh() && look.view.is_some() && !has_stranger(&look.pool.member)
            })
            .filter_map(|look| now.report(&look.pool.member)?.membership.as_ref());
        let mut identities = BTreeMap::new();
        identities.extend(lists.flatten().map(|known| (&known.id, known)));
        Self {
            fleet,
            upkeep,
            now,
            traits: (now.rules)(fleet.shape.engine).traits(),
            membership: (!identities.is_empty()).then_some(identities),
            brokers,
        }
    }

    pub fn rules(&self) -> &'static dyn Rules {
        (self.now.rules)(self.fleet.shape.engine)
    }

    pub fn look(&self, name: &str) -> Option<&Look<'a>> {
        self.brokers.iter().find(|look| look.name == name)
    }

    pub fn those(&self, keep: impl Fn(&Look<'a>) -> bool) -> impl Iterator<Item = &Look<'a>> {
        self.brokers.iter().filter(move |look| keep(look))
    }

    pub fn others(&self, than: &Look<'_>) -> impl Iterator<Item = &Look<'a>> {
        self.those(|look| look.name != than.name)
    }

    /// The brokers of a pool that should have a pod.
    pub fn with_pods_in(&self, pool: &str) -> impl Iterator<Item = &Look<'a>> {
        self.those(move |look| look.broker.pool == pool && look.broker.has_pod())
    }

    pub fn identities(&self) -> impl Iterator<Item = &'a Identity> {
        (self.membership.iter()).flat_map(|known| known.values().copied())
    }

    pub fn identity(&self, id: &BrokerId) -> Option<&'a Identity> {
        self.membership.as_ref()?.get(id).copied()
    }

    /// The identities at a broker's address that have not been given up.
    pub fn identities_at(&self, name: &str) -> impl Iterator<Item = &'a Identity> {
        self.identities().filter(move |known| {
            known.broker.as_deref() == Some(name) && !self.fleet.retired.contains_key(&known.id)
        })
    }

    /// It does not answer, or answers as an identity that the engine has removed.
    pub fn shows_no_membership(&self, look: &Look<'_>) -> bool {
        look.view.is_none_or(|view| self.is_outside(&view.id))
    }

    /// A fresh membership shows that the engine does not count that identity.
    pub fn is_outside(&self, id: &BrokerId) -> bool {
        (self.membership.as_ref()).is_some_and(|known| !known.contains_key(id))
    }

    pub fn has_full_volume(&self, look: &Look<'_>) -> bool {
        self.upkeep.full_volumes.contains_key(look.name)
    }

    /// A healthy voter proves a quorum.
    pub fn has_quorum(&self) -> bool {
        self.brokers.iter().any(Look::is_healthy_voter)
    }

    /// The engine's voters, at the most that they can be.
    ///
    /// Besides the brokers that may vote, it counts the identities that were given up, and those
    /// that a broker has taken by joining twice. Each has a vote until the engine has removed it.
    pub fn quorum(&self) -> Quorum {
        let second_identities = |look: &Look<'_>| {
            let is_second = |id: &BrokerId| look.broker.id.as_ref().is_some_and(|own| own != id);
            (self
                .identities_at(look.name)
                .filter(|it| it.started && is_second(&it.id)))
            .count()
        };
        Quorum::of(self.possible_voters().count())
            .with_more(self.fleet.retired.len())
            .with_more(self.brokers.iter().map(second_identities).sum())
    }

    /// A learner that is not seen to be healthy may have been promoted by a call that we gave up on.
    /// An unseen broker that is to join may have its vote already, as a late founder does. One that
    /// is seen need not be counted, since no other is stopped while it joins.
    pub fn possible_voters(&self) -> impl Iterator<Item = &Look<'a>> {
        self.those(|look| match look.broker.phase {
            Phase::Learner => !look.is_healthy(),
            Phase::Joining { .. } => !look.is_seen(),
            _ => look.broker.votes(),
        })
    }

    pub fn alarms(&self) -> BTreeSet<&'a String> {
        let views = self.brokers.iter().filter_map(|look| look.view);
        views.flat_map(|view| &view.alarms).collect()
    }

    pub fn leader(&self) -> Option<&'a BrokerId> {
        let healthy = || self.those(Look::is_healthy);
        let own_word = healthy().find(|look| look.leads());
        own_word.or_else(|| healthy().next())?.view?.leader.as_ref()
    }
}
