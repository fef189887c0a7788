//! A record with an engine, beside all that is seen of it now. Every stage works from one.

use std::collections::{BTreeMap, BTreeSet};

use super::broker_state::{BrokerState, Sight};
use super::report::Report;
use super::situation::Situation;
use super::view::Identity;
use crate::api::{Action, Outcome, Spec};
use crate::names::{BrokerId, MemberName};
use crate::plan::record::{Broker, Engine, Fleet, Record, Secrets, Step};
use crate::plan::rules::{Membership, Rules};

pub struct Survey<'a> {
    pub record: &'a Record,
    pub spec: &'a Spec,
    pub fleet: &'a Fleet,
    pub secrets: &'a Secrets,
    pub now: &'a Situation<'a>,
    pub rules: &'static dyn Rules,
    pub brokers: Vec<BrokerState<'a>>,
    /// Every identity in any fresh membership, so one that is missing is missing from all.
    pub membership: Option<BTreeMap<&'a BrokerId, &'a Identity>>,
}

impl<'a> Survey<'a> {
    pub fn of(record: &'a Record, spec: &'a Spec, now: &'a Situation<'_>) -> Option<Self> {
        let Engine { fleet, secrets } = record.engine()?;
        let state_of = |(name, recorded): (&'a String, &'a Broker)| {
            let pool = fleet.pools.get(&recorded.pool)?;
            let report = now.report(&pool.member);
            let broker = BrokerState {
                name,
                recorded,
                pool,
                fleet,
                sight: match report {
                    Some(report) if report.acted_on > Some(record.journal.barrier()) => {
                        Sight::Fresh
                    }
                    Some(_) => Sight::Stale,
                    None if now.members.contains_key(&pool.member) => Sight::Unseen,
                    None => Sight::Gone,
                },
                pod: report.and_then(|report| report.pods.get(name)),
                last_seen: record.last_seen.get(name),
                view: None,
            };
            Some(broker.with_own_view())
        };
        let brokers = Vec::from_iter(fleet.brokers.iter().filter_map(state_of));
        // A member's list may have come from any of its brokers, so a foreign one there spoils it.
        let is_spoilt = |member| {
            brokers
                .iter()
                .any(|broker| broker.is_foreign() && broker.member() == member)
        };
        let lists = brokers
            .iter()
            .filter(|broker| {
                broker.is_fresh() && broker.view.is_some() && !is_spoilt(broker.member())
            })
            .filter_map(|broker| now.report(broker.member())?.membership.as_ref());
        let identities = BTreeMap::from_iter(lists.flatten().map(|known| (&known.id, known)));
        Some(Self {
            record,
            spec,
            fleet,
            secrets,
            now,
            rules: (now.rules)(fleet.shape.engine),
            membership: (!identities.is_empty()).then_some(identities),
            brokers,
        })
    }

    /// Whether we may change the engine of our own accord.
    pub fn is_active(&self) -> bool {
        !self.spec.is_paused() && self.fleet.awaited_member().is_none()
    }

    pub fn serves(&self) -> bool {
        self.rules.availability().serves(self)
    }

    pub fn needs_everyone(&self) -> bool {
        self.rules.availability().needs_everyone(self)
    }

    pub fn would_serve_with(&self, works: impl Fn(&BrokerState<'_>) -> bool) -> bool {
        self.rules
            .availability()
            .margin(self, &works, None)
            .is_some()
    }

    pub fn decommissions(&self) -> bool {
        self.rules.membership() == Membership::Decommissions
    }

    /// Whether the engine can be changed through that broker.
    pub fn is_in_charge(&self, broker: &BrokerState<'_>) -> bool {
        self.rules.availability().is_in_charge(self, broker)
    }

    pub fn knows_membership(&self) -> bool {
        self.membership.is_some() || self.rules.membership() == Membership::Recorded
    }

    /// That of the step that is under way.
    pub fn action(&self) -> Option<&'a Action> {
        self.record.step.as_ref().map(Step::action)
    }

    /// How far the member that has the step says that it has got.
    pub fn step_outcome(&self) -> Option<&'a Outcome> {
        let step = self.record.step.as_ref()?;
        let report = self.now.report(&self.fleet.pools.get(&step.pool)?.member)?;
        let status = report.pools.get(&step.pool)?.step.as_ref()?;
        (status.id == step.order.id).then_some(&status.outcome)
    }

    pub fn fresh_report(&self, member: &MemberName) -> Option<&'a Report> {
        self.now.report_after(member, self.record.journal.barrier())
    }

    pub fn broker(&self, name: &str) -> Option<&BrokerState<'a>> {
        self.find(|broker| broker.name == name)
    }

    pub fn target_of(&self, action: &Action) -> Option<&BrokerState<'a>> {
        self.broker(action.broker()?)
    }

    pub fn those(
        &self,
        keep: impl Fn(&BrokerState<'a>) -> bool,
    ) -> impl Iterator<Item = &BrokerState<'a>> {
        self.brokers.iter().filter(move |broker| keep(broker))
    }

    pub fn find(&self, is_meant: impl Fn(&BrokerState<'a>) -> bool) -> Option<&BrokerState<'a>> {
        self.those(is_meant).next()
    }

    pub fn any(&self, holds: impl Fn(&BrokerState<'a>) -> bool) -> bool {
        self.brokers.iter().any(holds)
    }

    pub fn others(&self, than: &BrokerState<'_>) -> impl Iterator<Item = &BrokerState<'a>> {
        self.those(|broker| broker.name != than.name)
    }

    /// The brokers of a pool that should have a pod.
    pub fn with_pods_in(&self, pool: &str) -> impl Iterator<Item = &BrokerState<'a>> {
        self.those(move |broker| broker.pool_name() == pool && broker.has_pod())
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
    pub fn shows_no_membership(&self, broker: &BrokerState<'_>) -> bool {
        broker.view.is_none_or(|view| self.is_outside(&view.id))
    }

    /// A fresh membership shows that the engine does not count that identity.
    pub fn is_outside(&self, id: &BrokerId) -> bool {
        (self.membership.as_ref()).is_some_and(|known| !known.contains_key(id))
    }

    pub fn has_full_volume(&self, broker: &BrokerState<'_>) -> bool {
        self.record
            .maintenance
            .full_volumes
            .contains_key(broker.name)
    }

    /// The engine's own word on that broker.
    pub fn identity_of(&self, broker: &BrokerState<'_>) -> Option<&'a Identity> {
        self.identity(broker.id.as_ref()?)
    }

    pub fn alarms(&self) -> BTreeSet<&'a String> {
        let views = self.brokers.iter().filter_map(|broker| broker.view);
        views.flat_map(|view| &view.alarms).collect()
    }

    pub fn leader(&self) -> Option<&'a BrokerId> {
        let healthy = || self.those(BrokerState::is_healthy);
        let own_word = healthy().find(|broker| broker.leads());
        own_word.or_else(|| healthy().next())?.view?.leader.as_ref()
    }
}
