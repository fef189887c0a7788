//! The counts, revisions and lists of a status.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::Facts;
use crate::api::{BackupStatus, BrokerStatus, DatabaseStatus, Digest, MemberStatus, Status};
use crate::names::MemberName;
use crate::plan::cause::Cause;
use crate::plan::look::Look;
use crate::plan::survey::Survey;
use crate::plan::{admission, agreement};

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
    let looks = || survey.brokers.iter();
    let is_updated = |look: &Look<'_>| {
        look.pod.is_some_and(|pod| !pod.terminating) && Cause::to_restart(look).is_none()
    };

    let update_revision = update_revision(survey);
    // Until the last broker is healthy on it, a revert may yet be needed.
    let is_rolled_out = looks().filter(|look| look.broker.has_pod()).all(|look| {
        is_updated(look) && look.broker.absence.is_none() && look.broker.permit().is_none()
    });
    let current_revision = match is_rolled_out {
        true => Some(update_revision.clone()),
        false => facts.record.summary.status.current_revision.clone(),
    };
    let reports = || facts.now.reports().map(|(_, report)| report);
    let memberships = reports().filter_map(|report| report.membership.as_ref());
    // That of a broker which was removed is among them until it has gone.
    let pods = reports().flat_map(|report| report.pods.values());
    let versions = looks().filter_map(|look| Some(look.view?.version.as_str()));
    Status {
        current_replicas: Some(count(pods, |_| true)),
        ready_replicas: Some(count(looks(), |look| look.is_ready())),
        updated_replicas: Some(count(looks(), is_updated)),
        broker_count: memberships.map(|known| count(known.iter(), |_| true)).max(),
        current_revision,
        update_revision: Some(update_revision),
        current_version: admission::lowest_version(versions).map(str::to_owned),
        cluster_id: survey.fleet.cluster_id().cloned(),
        leader_id: survey.leader().map(ToString::to_string),
        database: survey.fullest().map(|(look, size_bytes)| DatabaseStatus {
            size_bytes,
            quota_bytes: survey.quota_of(look),
        }),
        alarms: survey.alarms().into_iter().cloned().collect(),
        brokers: Some(looks().map(broker).collect()),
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

fn broker(look: &Look<'_>) -> BrokerStatus {
    BrokerStatus {
        name: look.name.to_owned(),
        member: look.pool.member.to_string(),
        id: look.broker.id.as_ref().map(ToString::to_string),
        version: look.view.map(|view| view.version.clone()),
        is_healthy: (look.is_seen() && look.denial().is_none()).then(|| look.is_healthy()),
        is_learner: look.view.map(|view| view.is_learner),
        is_leader: look.view.map(|_| look.leads()),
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
    let looks = || facts.survey.iter().flat_map(|survey| &survey.brokers);
    let status = |(member, brokers): (&MemberName, u32)| MemberStatus {
        name: member.to_string(),
        reachable: facts.now.is_seen(member),
        brokers,
        ready_brokers: count(looks(), |look| {
            look.pool.member == *member && look.is_ready()
        }),
        spec_drift: facts.record.raw_spec().is_some() && drifted.contains(member),
    };
    wanted.into_iter().map(status).collect()
}

fn count<'a, T: 'a>(items: impl Iterator<Item = &'a T>, holds: impl Fn(&T) -> bool) -> u32 {
    items.map(|item| u32::from(holds(item))).sum()
}
