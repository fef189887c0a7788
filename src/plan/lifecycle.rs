//! Moves brokers through their phases by what is seen of them.
//!
//! Only fresh reports count, and silence is never evidence: a broker that does not answer stays
//! as it is.

use super::fleet::{Absence, Broker, Phase, Request};
use super::survey::{Look, Survey, majority};
use super::{Exit, Record, Situation};
use crate::names::{BrokerId, Revision};

pub fn observe(record: &mut Record, now: &Situation<'_>) {
    note_cluster_id(record, now);
    note_sightings(record, now);
    let Some(survey) = Survey::of(record, now) else {
        return;
    };

    let in_step = record.step.as_ref().and_then(|step| step.action().broker());
    let mut fleet = survey.fleet.clone();
    let mut decided = false;
    for look in survey
        .brokers
        .iter()
        .filter(|look| look.fresh || !look.seen)
    {
        let mut broker = look.broker.clone();
        if let Some(former) = note_identity(&mut broker, look, &survey, now.read) {
            fleet.retired.insert(former, look.name.to_owned());
        }
        note_phase(&mut broker, look);
        note_removal(&mut broker, &survey);
        if in_step != Some(look.name) {
            note_recovery(&mut broker, look);
        }
        decided |= broker.phase != look.broker.phase;
        fleet.brokers.insert(look.name.to_owned(), broker);
    }

    if let Some(membership) = &survey.membership {
        fleet.retired.retain(|id, _| membership.contains_key(id));
        fleet.retired.extend(strays(&survey));
    }
    // A member that was cut off may have applied older settings late, or a person may have.
    let fresh = (now.members.keys()).filter_map(|member| now.report_after(member, record.barrier));
    let strayed = fresh.flat_map(|report| &report.strayed);
    fleet.doubt((strayed.filter(|key| survey.fleet.settings.contains_key(*key))).cloned());
    let confirmed =
        (survey.brokers.iter()).filter(|look| look.fresh && look.broker.permit().is_none());
    fleet.founded |=
        fleet.cluster_id.is_some() && confirmed.count() >= majority(survey.brokers.len());

    if decided {
        record.barrier = now.read;
        record.delivered = false;
    }
    if let Some(engine) = &mut record.engine {
        engine.fleet = fleet;
    }
}

fn note_cluster_id(record: &mut Record, now: &Situation<'_>) {
    let healthy_founder = Survey::of(record, now).and_then(|survey| {
        let pods = survey
            .brokers
            .iter()
            .filter(|look| look.fresh)
            .filter_map(|look| look.pod);
        let mut views = pods.filter_map(|pod| pod.view.as_ref());
        views
            .find(|view| view.healthy)
            .map(|view| view.cluster_id.clone())
    });
    if let Some(engine) = record
        .engine
        .as_mut()
        .filter(|engine| engine.fleet.cluster_id.is_none())
    {
        engine.fleet.cluster_id = healthy_founder;
    }
}

fn note_sightings(record: &mut Record, now: &Situation<'_>) {
    let mut sightings = record.sightings.clone();
    for look in Survey::of(record, now)
        .iter()
        .flat_map(|survey| &survey.brokers)
    {
        let Some(pod) = look.pod else { continue };
        let sighting = sightings.entry(look.name.to_owned()).or_default();
        sighting.has_worked = pod.running && (look.has_worked || look.claims_health());
        sighting.pod.clone_from(&pod.uid);
        sighting.template.clone_from(&pod.template);
        sighting.address = pod.address.or(sighting.address);
        if let Some(view) = look.view {
            sighting.version = Some(view.version.clone());
        }
    }
    record.sightings = sightings;
}

/// Squares a broker's id with the engine's membership. Returns an id that it has given up.
fn note_identity(
    broker: &mut Broker,
    look: &Look<'_>,
    survey: &Survey<'_>,
    read: Revision,
) -> Option<BrokerId> {
    let membership = survey.membership.as_ref()?;
    let mut at_its_address = survey.identities_at(look.name).map(|known| &known.id);

    match &broker.id {
        // A founder that has never answered still has an id, by which it can be removed.
        None if broker.votes() => broker.id = at_its_address.next().cloned(),
        None => {}
        Some(id) if !membership.contains_key(id) && !look.is_healthy() => broker.renew(read),
        Some(id) => {
            // An engine may give a broker that came back empty a new id of its own accord.
            let answer = (look.answer()).filter(|view| view.healthy && view.id != *id)?;
            if !look.is_stranger(survey.fleet) && at_its_address.any(|id| *id == answer.id) {
                return broker.id.replace(answer.id.clone());
            }
        }
    }
    None
}

fn note_phase(broker: &mut Broker, look: &Look<'_>) {
    if matches!(broker.phase, Phase::Waiting | Phase::Leaving) {
        return;
    }
    if let Some(view) = look.view {
        if broker.permit().is_some() {
            broker.id = Some(view.id.clone());
            broker.absence.get_or_insert(Absence::Starting);
        }
        // A broker can be slow to learn of its own promotion, and is never demoted.
        let is_learner = view.is_learner && broker.phase != Phase::Voter;
        broker.phase = if is_learner {
            Phase::Learner
        } else {
            Phase::Voter
        };
        broker.replacing &= is_learner;
        return;
    }
    let has_lost_data = match look.pod.and_then(|pod| pod.exit) {
        // With a permit, that is only a start from before the permit had reached the pod.
        Some(Exit::NoData) => broker.permit().is_none(),
        Some(Exit::IdentitySpent) => !look.has_stale_pod(),
        None => false,
    };
    if has_lost_data {
        broker.phase = Phase::Lost;
        broker.absence = None;
    }
}

/// A member that was cut off may begin a removal after it has been called off. Once noted, it is
/// called off again.
fn note_removal(broker: &mut Broker, survey: &Survey<'_>) {
    let known = broker.id.as_ref().and_then(|id| survey.identity(id));
    if broker.phase == Phase::Voter && known.is_some_and(|known| known.leaving) {
        broker.phase = Phase::Leaving;
    }
}

fn note_recovery(broker: &mut Broker, look: &Look<'_>) {
    if look.is_healthy() && look.view.is_some_and(|view| view.settled) {
        broker.absence = None;
    }
    if let (Some(Request::Restart { pod: asked }), Some(pod)) = (&broker.request, look.pod)
        && *asked != pod.uid
    {
        broker.request = None;
    }
}

/// Identities at our addresses that no broker will ever claim, such as an add that landed after
/// the spec had changed, or a broker that joined twice. Those at other addresses are someone else's, and stay.
fn strays<'a>(survey: &'a Survey<'_>) -> impl Iterator<Item = (BrokerId, String)> + 'a {
    let identities = survey
        .membership
        .iter()
        .flat_map(|membership| membership.values());
    identities.filter_map(|known| {
        let name = known.broker.as_ref()?;
        let is_stray = survey.look(name).is_none_or(|look| {
            let is_another = look.broker.id.as_ref().is_some_and(|id| *id != known.id);
            // With its directory goes whatever else it has joined as.
            let is_leaving = look.broker.phase == Phase::Leaving && look.is_surplus();
            is_another && (!known.started || is_leaving || (look.fresh && look.is_healthy()))
        });
        is_stray.then(|| (known.id.clone(), name.clone()))
    })
}
