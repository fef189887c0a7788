//! One broker of a record, beside what its member reports of it.

use super::replica::Replica;
use super::report::PodReport;
use super::view::{BrokerView, Database};
use crate::api::Digest;
use crate::names::MemberName;
use crate::plan::record::{Absence, Broker, Fleet, LastObservation, Phase, PoolState};

/// It reads as its recorded broker too.
pub struct BrokerState<'a> {
    pub name: &'a str,
    pub recorded: &'a Broker,
    pub pool: &'a PoolState,
    pub fleet: &'a Fleet,
    pub sight: Sight,
    pub pod: Option<&'a PodReport>,
    pub last_seen: Option<&'a LastObservation>,
    /// Its answer, if that came from the identity and the cluster that we expect.
    pub view: Option<&'a BrokerView>,
}

impl std::ops::Deref for BrokerState<'_> {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        self.recorded
    }
}

/// How well a broker's member is seen, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    /// It is no member of the group, so it will never report.
    Gone,
    Unseen,
    /// It has not looked since the last decision.
    Stale,
    Fresh,
}

impl<'a> BrokerState<'a> {
    pub fn with_own_view(self) -> Self {
        let is_own = |view: &&BrokerView| {
            self.fleet.cluster_id() == Some(&view.cluster_id)
                && self.id.as_ref().is_none_or(|id| *id == view.id)
                && !self.fleet.retired.contains_key(&view.id)
                && !self.is_waiting()
                // A container that starts anew in a stale pod takes up the new identity.
                && (view.healthy || !self.has_pod_from_before_its_permit())
        };
        let view = self.answer().filter(is_own);
        Self { view, ..self }
    }

    pub fn pool_name(&self) -> &'a String {
        &self.recorded.pool
    }

    pub fn member(&self) -> &'a MemberName {
        &self.pool.member
    }

    /// What answers at its address, as whatever identity.
    pub fn answer(&self) -> Option<&'a BrokerView> {
        self.pod?.view.as_ref()
    }

    /// What its present identity says of its part, even before it has any data.
    pub fn replica(&self) -> Option<&'a Replica> {
        self.answer()
            .filter(|view| Some(&view.id) == self.recorded.id.as_ref())?
            .replica
            .as_deref()
    }

    /// Why it will not say how it is.
    pub fn denial(&self) -> Option<&'a String> {
        self.pod?.denial.as_ref()
    }

    pub fn is_seen(&self) -> bool {
        self.sight >= Sight::Stale
    }

    pub fn is_fresh(&self) -> bool {
        self.sight == Sight::Fresh
    }

    pub fn is_ready(&self) -> bool {
        self.pod.is_some_and(|pod| pod.ready && !pod.terminating)
    }

    pub fn is_running(&self) -> bool {
        self.pod.is_some_and(|pod| pod.running && !pod.terminating)
    }

    pub fn is_healthy(&self) -> bool {
        self.is_ready() && self.view.is_some_and(|view| view.healthy)
    }

    pub fn is_healthy_voter(&self) -> bool {
        self.is_healthy() && self.votes() && self.view.is_some_and(|view| !view.is_learner)
    }

    /// A learner that is not seen to be healthy may have been promoted by a call that we gave up on.
    pub fn may_vote(&self) -> bool {
        self.votes() || (self.phase == Phase::Learner && !self.is_healthy())
    }

    /// It can be counted on while another stops.
    pub fn works(&self) -> bool {
        self.is_fresh() && self.is_healthy_voter()
    }

    /// It is healthy, and carries its share of the work.
    pub fn is_settled(&self) -> bool {
        self.is_healthy() && self.view.is_some_and(|view| view.settled)
    }

    /// As whatever identity, and whatever its readiness probe says.
    pub fn claims_health(&self) -> bool {
        self.answer().is_some_and(|view| view.healthy)
    }

    /// Its pod has been seen healthy, and running ever since.
    pub fn has_worked(&self) -> bool {
        (self.pod.zip(self.last_seen)).is_some_and(|(pod, it)| pod.uid == it.pod && it.has_worked)
    }

    pub fn leads(&self) -> bool {
        self.view.is_some_and(BrokerView::leads)
    }

    pub fn is_fit_to_lead(&self) -> bool {
        // A primary there would hand over again.
        let is_drained =
            self.fleet.replication.is_some() && self.pod.is_some_and(|pod| pod.is_node_leaving);
        self.is_healthy_voter()
            && self.phase == Phase::Voter
            && self.absence.is_none()
            && !self.is_surplus()
            && !is_drained
    }

    pub fn cannot_read(&self) -> bool {
        self.view.is_some_and(|view| view.cannot_read)
    }

    /// The spec in force has no place for it.
    pub fn is_surplus(&self) -> bool {
        self.ordinal >= self.pool.wanted
    }

    /// It answers as a broker of some other cluster.
    pub fn is_foreign(&self) -> bool {
        (self.answer().zip(self.fleet.cluster_id()))
            .is_some_and(|(it, ours)| !it.cluster_id.is_empty() && it.cluster_id != *ours)
    }

    /// Its pod was made before it had its permit, and does not run the new identity.
    pub fn has_stale_pod(&self) -> bool {
        self.view.is_none() && self.has_pod_from_before_its_permit()
    }

    fn has_pod_from_before_its_permit(&self) -> bool {
        let uid = self.pod.map(|pod| &pod.uid);
        matches!(&self.phase, Phase::Joining { stale_pod: Some(stale), .. } if uid == Some(stale))
    }

    /// Its joining was called off, and a process that read its permit before that still runs.
    pub fn may_still_join(&self) -> bool {
        let may_hold_permit = self.is_running() && !self.has_restarted_pod();
        self.phase == Phase::CalledOff && may_hold_permit && !self.claims_health()
    }

    /// Its pod is the one that came after our restart.
    fn has_restarted_pod(&self) -> bool {
        matches!((&self.absence, self.pod), (Some(Absence::Restarted { pod: deleted }), Some(pod)) if pod.uid != *deleted)
    }

    /// Its pod was made from that template.
    pub fn has(&self, template: &Digest) -> bool {
        self.pod.and_then(|pod| pod.template.as_ref()) == Some(template)
    }

    pub fn database(&self) -> Option<Database> {
        self.view?.database
    }

    /// What the last pod that we saw of it was made from.
    pub fn last_template(&self) -> Option<&'a Digest> {
        self.last_seen?.template.as_ref()
    }
}
