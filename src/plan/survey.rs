//! Each broker of a record beside what its member reports of it, and what follows for the quorum.

use std::collections::BTreeMap;

use super::fleet::{Absence, Broker, Phase, PoolState, Request};
use super::record::Sighting;
use super::{BrokerView, Fleet, Identity, PodReport, Record, Situation, Traits};
use crate::api::Digest;
use crate::names::{BrokerId, MemberName};

pub struct Survey<'a> {
    pub fleet: &'a Fleet,
    pub brokers: Vec<Look<'a>>,
    /// Every identity in any fresh membership, so one that is missing is missing from all.
    pub membership: Option<BTreeMap<&'a BrokerId, &'a Identity>>,
}

pub struct Look<'a> {
    pub name: &'a str,
    pub broker: &'a Broker,
    pub pool: &'a PoolState,
    pub seen: bool,
    /// Its member had acted on the record's barrier when it looked.
    pub fresh: bool,
    pub pod: Option<&'a PodReport>,
    sighting: Option<&'a Sighting>,
    /// That pod has been seen healthy, and running ever since.
    pub has_worked: bool,
    /// Its answer, if that came from the identity and the cluster that we expect.
    pub view: Option<&'a BrokerView>,
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

impl<'a> Survey<'a> {
    pub fn of(record: &'a Record, now: &'a Situation<'_>) -> Option<Self> {
        let fleet = &record.engine.as_ref()?.fleet;
        let look = |(name, broker): (&'a String, &'a Broker)| {
            let pool = fleet.pools.get(&broker.pool)?;
            let report = now.report(&pool.member);
            let pod = report.and_then(|report| report.pods.get(name));
            let sighting = record.sightings.get(name);
            Some(Look {
                name,
                broker,
                pool,
                seen: report.is_some(),
                fresh: now.report_after(&pool.member, record.barrier).is_some(),
                pod,
                sighting,
                has_worked: (pod.zip(sighting))
                    .is_some_and(|(pod, last)| pod.uid == last.pod && last.has_worked),
                view: pod.and_then(|pod| own_view(fleet, broker, pod)),
            })
        };
        let brokers: Vec<_> = fleet.brokers.iter().filter_map(look).collect();

        // A membership counts only from a member with no stranger among its brokers.
        let has_stranger = |member: &MemberName| {
            (brokers.iter()).any(|look| look.pool.member == *member && look.is_stranger(fleet))
        };
        let lists = (brokers.iter())
            .filter(|look| look.fresh && look.view.is_some() && !has_stranger(&look.pool.member))
            .filter_map(|look| now.report(&look.pool.member)?.membership.as_ref());
        let identities: BTreeMap<_, _> = lists.flatten().map(|known| (&known.id, known)).collect();
        Some(Self {
            fleet,
            membership: (!identities.is_empty()).then_some(identities),
            brokers,
        })
    }

    pub fn look(&self, name: &str) -> Option<&Look<'a>> {
        self.brokers.iter().find(|look| look.name == name)
    }

    pub fn identity(&self, id: &BrokerId) -> Option<&'a Identity> {
        self.membership.as_ref()?.get(id).copied()
    }

    /// The identities at a broker's address that have not been given up.
    pub fn identities_at<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'a Identity> + 's {
        let all = self
            .membership
            .iter()
            .flat_map(|known| known.values().copied());
        all.filter(move |known| {
            known.broker.as_deref() == Some(name) && !self.fleet.retired.contains_key(&known.id)
        })
    }

    /// The identities that a broker has taken besides its own, by joining twice.
    pub fn doubles_of<'s>(&'s self, look: &'s Look<'_>) -> impl Iterator<Item = &'a BrokerId> + 's {
        let started = self.identities_at(look.name).filter(|known| known.started);
        (started.map(|known| &known.id))
            .filter(|id| look.broker.id.as_ref().is_some_and(|own| own != *id))
    }

    /// It does not answer, or answers as an identity that the engine has removed.
    pub fn shows_no_membership(&self, look: &Look<'_>) -> bool {
        (look.view)
            .is_none_or(|view| self.membership.is_some() && self.identity(&view.id).is_none())
    }

    /// The brokers of a pool that should have a pod.
    pub fn with_pods_in<'s>(&'s self, pool: &'s str) -> impl Iterator<Item = &'s Look<'a>> {
        (self.brokers.iter()).filter(move |look| look.broker.pool == pool && look.broker.has_pod())
    }

    pub fn others<'s>(&'s self, than: &'s Look<'_>) -> impl Iterator<Item = &'s Look<'a>> {
        self.brokers.iter().filter(|look| look.name != than.name)
    }

    /// Whether every member that is seen has looked since the last decision.
    pub fn is_fresh(&self) -> bool {
        self.brokers.iter().all(|look| look.fresh || !look.seen)
    }

    /// A healthy voter proves a quorum.
    pub fn has_quorum(&self) -> bool {
        self.brokers.iter().any(Look::is_healthy_voter)
    }

    /// The size of the group that a quorum is a majority of, at the most. A learner that we cannot
    /// see well may have been promoted by a call that we gave up on. One that is to join may have
    /// its vote already, as a late founder does; while it is seen, no other is stopped.
    pub fn voters(&self) -> usize {
        let may_vote = |look: &&Look<'_>| match look.broker.phase {
            Phase::Learner => !look.is_healthy(),
            Phase::Joining { .. } => !look.seen,
            _ => look.broker.votes(),
        };
        let doubles = self.brokers.iter().flat_map(|look| self.doubles_of(look));
        self.brokers.iter().filter(may_vote).count() + self.fleet.retired.len() + doubles.count()
    }

    pub fn leader(&self) -> Option<&'a BrokerId> {
        let healthy = || self.brokers.iter().filter(|look| look.is_healthy());
        let own_word = healthy().find(|look| look.leads());
        own_word.or_else(|| healthy().next())?.view?.leader.as_ref()
    }

    /// Whether `target` may be stopped now: we have no other broker down, and the quorum holds.
    pub fn can_stop(&self, target: &Look<'_>) -> bool {
        let is_newcomer = target.broker.is_nameless();
        let voters = self.voters() + usize::from(is_newcomer);
        let left = self.healthy_voters_besides(target);
        // One or two voters cannot be rolled without an outage, so there it is accepted.
        let keeps_quorum = left >= majority(voters) || (voters <= 2 && left + 1 == voters);
        let may_vote = is_newcomer || target.broker.votes();
        self.is_calm_besides(target) && (keeps_quorum || !may_vote)
    }

    /// Whether `target` may leave the engine now, the rest being a majority of the smaller group.
    pub fn can_remove(&self, target: &Look<'_>) -> bool {
        if !target.is_running() || !target.broker.votes() {
            return self.healthy_voters_besides(target) > 0;
        }
        self.is_calm_besides(target) && self.holds_after_removing(target)
    }

    pub fn holds_after_removing(&self, target: &Look<'_>) -> bool {
        self.healthy_voters_besides(target) >= majority(self.voters().saturating_sub(1))
    }

    /// Whether the other voters are a quorum by themselves.
    pub fn holds_without(&self, target: &Look<'_>) -> bool {
        self.healthy_voters_besides(target) >= majority(self.voters())
    }

    /// As [`Self::can_stop`], for the identity that `target` replaces. That cannot wait for those
    /// who are joining, as they may be waiting for it, so each counts as having got its vote.
    pub fn can_stop_predecessor(&self, target: &Look<'_>) -> bool {
        let is_down_by_us = |look: &Look<'_>| look.broker.votes() && look.broker.is_restarted();
        let newcomers = (self.others(target)).filter(|look| {
            look.seen && look.broker.is_nameless() && !look.answers_as_predecessor(self.fleet)
        });
        !self.others(target).any(is_down_by_us)
            && self.healthy_voters_besides(target) >= majority(self.voters() + newcomers.count())
    }

    /// Whether a broker that a person wants replaced leaves the engine before it gives up its
    /// directory. Where an engine cannot do that, the others must be a quorum for as long as it takes.
    pub fn is_replaced_by_removal(&self, look: &Look<'_>, traits: Traits) -> bool {
        let removal_goes_first = !traits.adds_before_removing || self.voters() <= 2;
        look.broker.is_to_be_replaced() && look.broker.id.is_some() && removal_goes_first
    }

    fn healthy_voters_besides(&self, target: &Look<'_>) -> usize {
        let votes = |look: &Look<'_>| look.is_healthy_voter() || look.runs_predecessor(self.fleet);
        (self.others(target).filter(|look| look.fresh && votes(look))).count()
    }

    fn is_calm_besides(&self, target: &Look<'_>) -> bool {
        let is_in_flux = |look: &Look<'_>| {
            look.broker.is_restarted()
                || look.broker.phase == Phase::Leaving
                || (look.seen && (look.broker.is_joining() || look.broker.absence.is_some()))
        };
        self.fleet.retired.is_empty() && !self.others(target).any(is_in_flux)
    }

    /// Whether a restart gives that broker its pool's target. A replacement joins as its pool is
    /// now, and takes its turn in a rollout later. One whose joining was called off is mended only
    /// for lack of a quorum, in which it may have a part that we never saw it take.
    pub fn takes_target(&self, look: &Look<'_>) -> bool {
        let may_be_needed = || !self.has_quorum() && self.trusts_target(look.pool, Some(look.name));
        !look.has_stale_pod() && (!look.broker.is_uninvited() || may_be_needed())
    }

    /// Whether a pool's target template may be given to a broker that is down anyway. It may not
    /// while another that got its target has not shown that it works.
    pub fn trusts_target(&self, pool: &PoolState, besides: Option<&str>) -> bool {
        let with_it = || self.brokers.iter().filter(|look| look.has(&pool.target));
        let has_started_anywhere = with_it().any(Look::is_ready);
        let is_about_to_try = |look: &Look<'_>| {
            look.pool.template == pool.target
                && pool.template != pool.target
                && look.may_try_its_template()
        };
        let casts_doubt = |look: &Look<'_>| match look.broker.is_restarted() {
            true => self.is_on_trial(look, pool),
            // A drain may give it the target, after a restart that was called off.
            false if has_started_anywhere => false,
            false => look.fails_to_start_with(&pool.target) || is_about_to_try(look),
        };
        let mut others = self.brokers.iter().filter(|it| Some(it.name) != besides);
        !self.fleet.founded || with_it().any(Look::is_healthy) || !others.any(casts_doubt)
    }

    /// Whether `pool` must wait for what becomes of a broker that we have restarted.
    fn is_on_trial(&self, look: &Look<'_>, pool: &PoolState) -> bool {
        // Without a quorum no broker can be healthy, and a ready pod is all that it can show. One
        // that has yet to join can only run, and one with no data can only say so.
        let is_up = look.is_ready() || (look.broker.is_joining() && look.is_running());
        let has_no_data = look.pod.is_some_and(|pod| pod.exit.is_some());
        let has_shown_enough = look.is_restarted_pod()
            && look.has(&look.pool.target)
            && (has_no_data || (is_up && !self.has_quorum()));
        // A restart that is still to come holds back only the pools that have not begun, or two
        // brokers could each wait for the other's.
        let is_still_to_come = pool.template == pool.target
            && look.pod.is_some_and(|pod| !pod.terminating)
            && !look.has(&look.pool.target);
        look.pool.template == look.pool.target && !is_still_to_come && !has_shown_enough
    }
}

fn own_view<'a>(fleet: &Fleet, broker: &Broker, pod: &'a PodReport) -> Option<&'a BrokerView> {
    let view = pod.view.as_ref()?;
    let is_own = fleet.cluster_id.as_ref() == Some(&view.cluster_id)
        && broker.id.as_ref().is_none_or(|id| *id == view.id)
        && !fleet.retired.contains_key(&view.id)
        && !broker.is_waiting()
        // A container that starts anew in the old pod takes up the new identity.
        && (view.healthy || !is_stale(broker, pod));
    is_own.then_some(view)
}

fn is_stale(broker: &Broker, pod: &PodReport) -> bool {
    matches!(&broker.phase, Phase::Joining { stale_pod: Some(uid) } if *uid == pod.uid)
}

impl Look<'_> {
    pub fn is_ready(&self) -> bool {
        self.pod.is_some_and(|pod| pod.ready && !pod.terminating)
    }

    pub fn is_running(&self) -> bool {
        self.pod.is_some_and(|pod| pod.running && !pod.terminating)
    }

    pub fn is_healthy(&self) -> bool {
        self.is_ready() && self.view.is_some_and(|view| view.healthy)
    }

    /// As whatever identity.
    pub fn answer(&self) -> Option<&BrokerView> {
        self.pod?.view.as_ref()
    }

    /// Why it will not say how it is.
    pub fn denial(&self) -> Option<&String> {
        self.pod?.denial.as_ref()
    }

    /// As whatever identity, and whatever its readiness probe says.
    pub fn claims_health(&self) -> bool {
        self.answer().is_some_and(|view| view.healthy)
    }

    pub fn may_join_uninvited(&self) -> bool {
        let may_hold_permit = self.is_running() && !self.is_restarted_pod();
        self.broker.is_uninvited() && may_hold_permit && !self.claims_health()
    }

    pub fn is_healthy_voter(&self) -> bool {
        self.is_healthy() && self.broker.votes() && self.view.is_some_and(|view| !view.is_learner)
    }

    pub fn leads(&self) -> bool {
        self.view
            .is_some_and(|view| view.leader.as_ref() == Some(&view.id))
    }

    /// The spec in force has no place for it.
    pub fn is_surplus(&self) -> bool {
        self.broker.ordinal >= self.pool.wanted
    }

    /// It answers as a broker of some other cluster.
    pub fn is_stranger(&self, fleet: &Fleet) -> bool {
        let theirs = self.answer().map(|view| &view.cluster_id);
        theirs
            .zip(fleet.cluster_id.as_ref())
            .is_some_and(|(theirs, ours)| theirs != ours)
    }

    /// Its pod was made for the identity before it, and does not run the new one.
    pub fn has_stale_pod(&self) -> bool {
        self.view.is_none() && self.pod.is_some_and(|pod| is_stale(self.broker, pod))
    }

    pub fn answers_as_predecessor(&self, fleet: &Fleet) -> bool {
        (self.answer()).is_some_and(|view| fleet.retired.contains_key(&view.id))
    }

    /// The identity before it still works in its pod.
    pub fn runs_predecessor(&self, fleet: &Fleet) -> bool {
        self.answers_as_predecessor(fleet) && self.claims_health()
    }

    /// Its pod is the one that came after our restart.
    pub fn is_restarted_pod(&self) -> bool {
        let Some(Absence::Restarted { pod: deleted }) = &self.broker.absence else {
            return false;
        };
        self.pod.is_some_and(|pod| pod.uid != *deleted)
    }

    /// Its pod was made from that template.
    pub fn has(&self, template: &Digest) -> bool {
        self.pod.and_then(|pod| pod.template.as_ref()) == Some(template)
    }

    /// It has data to serve, or takes over from one that had, and may be getting its first pod of
    /// its pool's template. One that was last seen to have such a pod must not hold up a revert.
    fn may_try_its_template(&self) -> bool {
        let is_behind = |last: &Sighting| last.template.as_ref() != Some(&self.pool.template);
        let may_get_pod = match self.seen {
            true => self.pod.is_none_or(|pod| pod.terminating),
            false => !self.is_surplus() && self.sighting.is_some_and(is_behind),
        };
        (self.broker.votes() || self.broker.replacing) && may_get_pod
    }

    fn fails_to_start_with(&self, template: &Digest) -> bool {
        let fails = |pod: &PodReport| !pod.running && !pod.terminating && pod.exit.is_none();
        // One that has been added may end because there is no quorum to join.
        let is_added =
            matches!(self.broker.phase, Phase::Joining { .. }) && self.broker.id.is_some();
        !is_added && self.has(template) && self.pod.is_some_and(fails)
    }

    pub fn wants_restart(&self) -> bool {
        self.pod.is_some_and(|pod| {
            !self.has(&self.pool.target)
                || pod.restart_asked
                || matches!(&self.broker.request, Some(Request::Restart { pod: uid }) if *uid == pod.uid)
                || self.view.is_some_and(|view| view.needs_restart)
        })
    }
}
