//! Moves the engine and its brokers through their phases by what is seen of them.
//!
//! Only fresh reports count, and silence is never evidence: a broker that does not answer stays
//! as it is.

use crate::api::Action;
use crate::names::BrokerId;
use crate::plan::observed::{BrokerState, Exit, Sight, Survey};
use crate::plan::record::journal::{Entry, Kind, Moment};
use crate::plan::record::{
    Absence, Broker, Change, Changes, Fleet, LastObservation, Phase, Request, Stage,
};
use crate::plan::rules::Membership;

pub fn advance(survey: &Survey<'_>) -> Option<Changes> {
    let now = survey.now;
    let mut fleet = survey.fleet.clone();
    let mut changes = Changes::new();
    // A removal may be of that broker's predecessor.
    let in_step = survey
        .action()
        .filter(|action| !matches!(action, Action::Remove { .. }))
        .and_then(Action::broker);
    for broker in survey.those(|broker| broker.sight != Sight::Stale) {
        let next = fleet.brokers.get_mut(broker.name)?;
        let former = note_identity(next, broker, survey);
        fleet
            .retired
            .extend(former.map(|id| (id, broker.name.to_owned())));
        note_phase(next, broker, survey);
        if in_step != Some(broker.name) {
            note_recovery(next, broker);
        }
        if next.phase == Phase::Lost && broker.phase != Phase::Lost && !next.replacing {
            let what = format!("{} has lost its data", broker.name);
            changes.push(Change::Decide(
                Entry::new(now.moment(), Kind::Disruption, what).about(broker.name),
            ));
        } else if next.phase != broker.phase {
            changes.push(Change::Barrier(now.read));
        }
    }
    if let Some(membership) = &survey.membership {
        fleet.retired.retain(|id, _| membership.contains_key(id));
        fleet.retired.extend(unclaimed_identities(survey));
    }
    if let Stage::Formed { cluster_id } = &fleet.stage
        && may_let_clients_in(survey)
    {
        fleet.stage = Stage::Open {
            cluster_id: cluster_id.clone(),
        };
    }
    changes.push(Change::Fleet(fleet));
    Some(changes)
}

/// A founder that has answered may still be empty. Together with one that was wiped and has its permit, it
/// could found the engine again. One that is healthy has the data.
fn may_let_clients_in(survey: &Survey<'_>) -> bool {
    let with_data = survey
        .those(|broker| broker.is_fresh() && broker.is_healthy() && broker.permit().is_none());
    // A restored engine has one founder, its seed, and the others wait to be added.
    let founders = survey.those(|broker| survey.fleet.ancestry.is_none() || !broker.is_waiting());
    survey
        .rules
        .availability()
        .is_enough(with_data.count(), founders.count())
        && survey
            .fleet
            .replication
            .as_ref()
            .is_none_or(|it| it.transition.is_none())
}

pub fn note_cluster_id(survey: &Survey<'_>) -> Option<Changes> {
    if survey.fleet.stage != Stage::Founding {
        return None;
    }
    // After a restore, a broker that waits may still be running as a part of the old engine.
    let founder = survey
        .find(|broker| broker.is_fresh() && broker.claims_health() && !broker.is_waiting())?;
    let stage = Stage::Formed {
        cluster_id: founder.answer()?.cluster_id.clone(),
    };
    Some(vec![Change::Fleet(Fleet {
        stage,
        ..survey.fleet.clone()
    })])
}

pub fn note_last_seen(survey: &Survey<'_>) -> Option<Changes> {
    let mut all = survey.record.last_seen.clone();
    let mut changes = Changes::new();
    for broker in survey.those(|broker| broker.pod.is_some() || broker.last_seen.is_some()) {
        let seen = all.entry(broker.name.to_owned()).or_default();
        let disruption = disruption(broker, seen, survey.now.moment());
        if let Some(pod) = broker.pod {
            seen.was_taken &= seen.pod == pod.uid;
            seen.has_worked = pod.running && (broker.has_worked() || broker.claims_health());
            seen.pod.clone_from(&pod.uid);
            seen.template.clone_from(&pod.template);
            seen.address = pod.address.or(seen.address);
            seen.version = broker
                .view
                .map(|view| view.version.clone())
                .or(seen.version.take());
        }
        changes.extend(
            disruption
                .filter(|_| broker.last_seen != Some(seen))
                .map(|entry| Change::Note(entry.about(broker.name))),
        );
    }
    changes.extend((all != survey.record.last_seen).then_some(Change::LastSeen(all)));
    Some(changes)
}

/// What has happened to a voter since it was `last` seen, if that was not our doing.
fn disruption(
    broker: &BrokerState<'_>,
    last: &mut LastObservation,
    moment: Moment,
) -> Option<Entry> {
    let is_ours = matches!(&broker.absence, Some(Absence::Restarted { pod }) if *pod == last.pod);
    if broker.last_seen.is_none() || broker.phase != Phase::Voter || is_ours || last.was_taken {
        return None;
    }
    let same_pod = broker.pod.filter(|pod| pod.uid == last.pod);
    let (what, why) = match same_pod {
        Some(pod) if !pod.terminating && last.has_worked && !pod.running => {
            ("has stopped running", pod.trouble.as_ref())
        }
        Some(pod) if !pod.terminating => return None,
        // A member that has only just started lists no pods.
        None if broker.pod.is_none() && !broker.is_fresh() => return None,
        _ => {
            last.was_taken = true;
            let why = same_pod.and_then(|pod| pod.disruption.as_ref());
            ("has had its pod deleted, and not by the operator", why)
        }
    };
    let entry = Entry::new(moment, Kind::Disruption, format!("{} {what}", broker.name));
    Some(why.into_iter().fold(entry, Entry::because))
}

/// Squares a broker's id with the engine's membership. Returns an id that it has given up.
fn note_identity(
    next: &mut Broker,
    broker: &BrokerState<'_>,
    survey: &Survey<'_>,
) -> Option<BrokerId> {
    let mut at_its_address = survey.identities_at(broker.name).map(|known| &known.id);
    match &broker.id {
        // One that has never answered may still have an id, by which it can be removed.
        None if broker.votes() => {
            next.id = Some(at_its_address.next()?.clone());
            if broker.phase == Phase::CalledOff {
                next.move_to(Phase::Leaving);
            }
        }
        None => {}
        Some(id) if survey.is_outside(id) && !broker.is_healthy() => next.renew(survey.now.read),
        Some(id) => {
            // An engine may give a broker that came back empty a new id of its own accord.
            let answer = broker
                .answer()
                .filter(|view| view.healthy && view.id != *id)?;
            if !broker.is_foreign() && at_its_address.any(|id| *id == answer.id) {
                if broker.phase == Phase::Lost {
                    next.phase = Phase::Voter;
                }
                return next.id.replace(answer.id.clone());
            }
        }
    }
    None
}

fn note_phase(next: &mut Broker, broker: &BrokerState<'_>, survey: &Survey<'_>) {
    // All the others may have gone while its removal waited. Nobody is then left to remove it.
    let is_last = || broker.is_healthy_voter() && survey.identities().count() == 1;
    if next.phase == Phase::Leaving && !survey.decommissions() && is_last() {
        next.phase = Phase::Voter;
    }
    if next.is_waiting() || next.is_on_its_way_out() {
        return;
    }
    let has_lost_data = match broker.pod.and_then(|pod| pod.exit) {
        // With a permit, that is only a start from before the permit had reached the pod.
        Some(Exit::NoData) => next.permit().is_none(),
        Some(Exit::IdentitySpent) => !broker.has_stale_pod(),
        None if next.is_giving_way() => broker.is_fresh() && broker.pod.is_none(),
        None => holds_another_identity(broker, survey) || is_an_empty_primary(broker),
    };
    // A volume that comes back may be from a snapshot. If that is of a primary, it starts as one, and writes other
    // WAL on the same timeline, which no rewind would notice. So it is replaced, unless a person's `recover` chooses it.
    let stays_lost =
        broker.phase == Phase::Lost && survey.rules.membership() == Membership::Recorded;
    if let Some(view) = broker.view.filter(|_| !stays_lost) {
        if next.permit().is_some() {
            next.id = Some(view.id.clone());
            next.absence.get_or_insert(Absence::Starting);
        }
        // A broker can be slow to learn of its own promotion, and is never demoted.
        let is_learner = view.is_learner && next.phase != Phase::Voter;
        next.phase = if is_learner {
            Phase::Learner
        } else {
            Phase::Voter
        };
        next.replacing &= is_learner
            || broker.is_giving_way()
            || (broker.phase == Phase::Lost && next.is_to_be_replaced());
    } else if has_lost_data {
        next.phase = Phase::Lost;
        next.absence = None;
    }
    // A member that was cut off may begin a removal after it has been called off. Once that is
    // noted, it is called off again.
    let known = next.id.as_ref().and_then(|id| survey.identity(id));
    if next.phase == Phase::Voter && known.is_some_and(|known| known.leaving) {
        next.phase = Phase::Leaving;
    }
}

/// Say that a broker joins, is wiped before we learn its id, and joins again. We may then keep the
/// first id and remove the second, though it is the second that is in its directory.
fn holds_another_identity(broker: &BrokerState<'_>, survey: &Survey<'_>) -> bool {
    let other = broker
        .answer()
        .filter(|view| Some(&view.id) != broker.id.as_ref());
    broker.phase == Phase::Voter
        && !broker.is_foreign()
        && other.is_some_and(|view| survey.is_outside(&view.id))
}

/// A pod's files keep a permit for up to a minute after it is taken back. A broker that is wiped meanwhile
/// starts empty. A standby then copies the data again, but a primary has nobody to copy from.
fn is_an_empty_primary(broker: &BrokerState<'_>) -> bool {
    let (Some(replication), Some(replica)) = (&broker.fleet.replication, broker.replica()) else {
        return false;
    };
    broker.has_data()
        && replication.is_primary(broker.name)
        && replica.timeline == replication.timeline
        && !replica.has_data()
}

fn note_recovery(next: &mut Broker, broker: &BrokerState<'_>) {
    if broker.is_settled() {
        next.absence = None;
    }
    if let (Some(Request::Restart { pod: asked }), Some(pod)) = (&next.request, broker.pod)
        && *asked != pod.uid
    {
        next.request = None;
    }
}

/// Identities at our addresses that no broker will ever use: an add that landed after the spec had
/// changed, or the first id of a broker that joined twice. Those at other addresses are someone
/// else's, and stay.
fn unclaimed_identities(survey: &Survey<'_>) -> impl Iterator<Item = (BrokerId, String)> {
    survey.identities().filter_map(|known| {
        let name = known.broker.as_ref()?;
        let is_unclaimed = survey.broker(name).is_none_or(|broker| {
            let is_another = broker.id.as_ref().is_some_and(|id| *id != known.id);
            // With its directory goes whatever else it has joined as.
            let is_leaving = broker.phase == Phase::Leaving && broker.is_surplus();
            // One that waits has a new directory and no permit, so it has started as none of them.
            let is_from_before = known.started && broker.is_waiting();
            let has_its_own = broker.is_fresh() && broker.is_healthy();
            is_from_before || (is_another && (!known.started || is_leaving || has_its_own))
        });
        is_unclaimed.then(|| (known.id.clone(), name.clone()))
    })
}
