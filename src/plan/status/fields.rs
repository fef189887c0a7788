//! The counts, revisions and lists of a status.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Facts;
use crate::api::{BackupStatus, BrokerStatus, Digest, MemberStatus, Status};
use crate::names::MemberName;
use crate::plan::admission::{agreement, checks};
use crate::plan::observed::{BrokerState, ReplicaState, Survey};
use crate::plan::steps::Cause;

pub fn status(facts: &Facts<'_>) -> Status {
    let known = facts.record.assignment.as_ref().map(|it| it.known.clone());
    let status = Status {
        replicas: facts.spec.map(|spec| spec.replicas()),
        members: Some(members(facts)),
        backup: known.filter(|known| *known != BackupStatus::default()),
        ..Status::default()
    };
    let Some(survey) = &facts.survey else {
        return status;
    };
    let brokers = || survey.brokers.iter();
    let is_updated = |broker: &BrokerState<'_>| {
        broker.pod.is_some_and(|pod| !pod.terminating) && Cause::to_restart(broker).is_none()
    };

    let update_revision = update_revision(survey);
    // Until the last broker is healthy on it, a revert may yet be needed.
    let is_rolled_out = brokers()
        .filter(|broker| broker.has_pod())
        .all(|broker| is_updated(broker) && broker.absence.is_none() && broker.permit().is_none());
    let current_revision = match is_rolled_out {
        true => Some(update_revision.clone()),
        false => facts.record.summary.status.current_revision.clone(),
    };
    let reports = || facts.now.reports().map(|(_, report)| report);
    let memberships = reports().filter_map(|report| report.membership.as_ref());
    // That of a broker which was removed is among them until it has gone.
    let pods = reports().flat_map(|report| report.pods.values());
    let versions = brokers().filter_map(|broker| Some(broker.view?.version.as_str()));
    Status {
        current_replicas: Some(count(pods, |_| true)),
        ready_replicas: Some(count(brokers(), |broker| broker.is_ready())),
        updated_replicas: Some(count(brokers(), is_updated)),
        broker_count: memberships
            .map(|known| count(known.iter(), |_| true))
            .max()
            .or(survey
                .fleet
                .replication
                .as_ref()
                .map(|it| count(it.brokers.iter(), |_| true))),
        current_revision,
        update_revision: Some(update_revision),
        current_version: checks::lowest_version(versions).map(str::to_owned),
        cluster_id: survey.fleet.cluster_id().cloned(),
        leader_id: survey.leader().map(ToString::to_string),
        database: survey.rules.maintenance().database(survey),
        alarms: survey.alarms().into_iter().cloned().collect(),
        brokers: Some(
            brokers()
                .map(|broker| broker_status(survey, broker))
                .collect(),
        ),
        ..status
    }
}

/// Pools that run one template share its digest, so scaling makes no new revision.
fn update_revision(survey: &Survey<'_>) -> String {
    let wanted = survey.fleet.pools.values().filter(|pool| pool.wanted > 0);
    let targets: BTreeSet<_> = wanted.map(|pool| &pool.target).collect();
    match Vec::from_iter(targets).as_slice() {
        [only] => only.to_string(),
        several => Digest::of(&several).to_string(),
    }
}

fn broker_status(survey: &Survey<'_>, broker: &BrokerState<'_>) -> BrokerStatus {
    let replication = survey
        .fleet
        .replication
        .as_ref()
        .filter(|it| !it.is_primary(broker.name));
    let lag = |other: &BrokerState<'_>| match &other.replica()?.state {
        ReplicaState::Primary(streams) => Some(streams.standbys.get(broker.name)?.lag_bytes),
        _ => None,
    };
    BrokerStatus {
        is_synchronous: replication.map(|it| it.lists(broker.name)),
        lag_bytes: survey
            .those(BrokerState::leads)
            .find_map(lag)
            .or_else(|| broker.replica()?.source.as_ref()?.lag_bytes),
        name: broker.name.to_owned(),
        member: broker.pool.member.to_string(),
        id: broker.id.as_ref().map(ToString::to_string),
        version: broker.view.map(|view| view.version.clone()),
        is_healthy: (broker.is_seen() && broker.denial().is_none()).then(|| broker.is_healthy()),
        is_learner: broker.view.map(|view| view.is_learner),
        is_leader: broker.view.map(|_| broker.leads()),
    }
}

fn members(facts: &Facts<'_>) -> Vec<MemberStatus> {
    let mut wanted: BTreeMap<&MemberName, u32> =
        facts.now.members.keys().map(|member| (member, 0)).collect();
    for pool in facts.spec.iter().flat_map(|spec| &spec.pools) {
        *wanted.entry(&pool.member).or_default() += pool.replicas;
    }
    let drifted: BTreeSet<_> = agreement::drifted(facts.record)
        .map(|(member, _)| member)
        .collect();
    let brokers = || facts.survey.iter().flat_map(|survey| &survey.brokers);
    let status = |(member, wanted): (&MemberName, u32)| MemberStatus {
        name: member.to_string(),
        reachable: facts.now.is_seen(member),
        brokers: wanted,
        ready_brokers: count(brokers(), |broker| {
            broker.pool.member == *member && broker.is_ready()
        }),
        spec_drift: facts.record.raw_spec().is_some() && drifted.contains(member),
    };
    wanted.into_iter().map(status).collect()
}

fn count<'a, T: 'a>(items: impl Iterator<Item = &'a T>, holds: impl Fn(&T) -> bool) -> u32 {
    items.map(|item| u32::from(holds(item))).sum()
}
