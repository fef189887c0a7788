//! Moves the engine and its brokers through their phases by what is seen of them.
//!
//! Only fresh reports count, and silence is never evidence: a broker that does not answer stays
//! as it is.

use super::editor::Editor;
use super::look::{Look, Sight};
use super::quorum::Quorum;
use super::record::Sighting;
use super::record::fleet::{Absence, Broker, Phase, Request, Stage};
use super::record::journal::{Entry, Kind, Moment};
use super::survey::Survey;
use super::view::Exit;
use crate::names::{BrokerId, Revision};

impl Editor<'_> {
    pub fn observe(&mut self) {
        self.note_cluster_id();
        self.note_sightings();

        let (survey, moment) = (self.survey(), self.now.moment());
        let (mut retired, mut changed) = (survey.fleet.retired.clone(), Vec::new());
        for look in survey.those(|look| look.sight != Sight::Stale) {
            let mut broker = look.broker.clone();
            let former = note_identity(&mut broker, look, &survey, moment.read);
            retired.extend(former.map(|id| (id, look.name.to_owned())));
            note_phase(&mut broker, look, &survey);
            if self.in_step() != Some(look.name) {
                note_recovery(&mut broker, look);
            }
            if broker != *look.broker {
                changed.push((look.name.to_owned(), look.broker.phase.clone(), broker));
            }
        }
        if let Some(membership) = &survey.membership {
            retired.retain(|id, _| membership.contains_key(id));
            retired.extend(unclaimed_identities(&survey));
        }
        // A founder that has answered may still be empty. Together with one that was wiped and
        // has its permit, it could found the engine again. One that is healthy has the data.
        let with_data =
            survey.those(|it| it.is_fresh() && it.is_healthy() && it.broker.permit().is_none());
        // A restored engine has one founder, its seed, and the others wait to be added.
        let founders =
            survey.those(|it| survey.fleet.ancestry.is_none() || !it.broker.is_waiting());
        let may_open = Quorum::of(founders.count()).holds_with(with_data.count());

        self.note_strayed_settings();
        self.fleet.retired = retired;
        if may_open && let Stage::Formed { cluster_id } = self.fleet.stage.clone() {
            self.fleet.stage = Stage::Open { cluster_id };
        }
        for (name, before, broker) in changed {
            if broker.phase == Phase::Lost && before != Phase::Lost && !broker.replacing {
                let entry = Entry::new(
                    moment,
                    Kind::Disruption,
                    format!("{name} has lost its data"),
                );
                self.journal.decide(entry.about(&name));
            } else if broker.phase != before {
                self.journal.raise_barrier(moment.read);
            }
            self.fleet.brokers.insert(name, broker);
        }
    }

    fn note_cluster_id(&mut self) {
        if self.fleet.stage != Stage::Founding {
            return;
        }
        let survey = self.survey();
        // After a restore, a broker that waits may still be running as a part of the old engine.
        let founder = survey
            .those(|look| look.is_fresh() && look.claims_health() && !look.broker.is_waiting())
            .next();
        if let Some(view) = founder.and_then(Look::answer) {
            let cluster_id = view.cluster_id.clone();
            self.fleet.stage = Stage::Formed { cluster_id };
        }
    }

    fn note_sightings(&mut self) {
        let (survey, mut news) = (self.survey(), Vec::new());
        for look in &survey.brokers {
            let mut sighting = look.sighting.cloned().unwrap_or_default();
            let disruption = disruption(look, &mut sighting, self.now.moment());
            if let Some(pod) = look.pod {
                sighting.was_taken &= sighting.pod == pod.uid;
                sighting.has_worked = pod.running && (look.has_worked() || look.claims_health());
                sighting.pod.clone_from(&pod.uid);
                sighting.template.clone_from(&pod.template);
                sighting.address = pod.address.or(sighting.address);
                sighting.version = (look.view.map(|it| it.version.clone())).or(sighting.version);
            }
            if look
                .sighting
                .map_or(look.pod.is_some(), |last| *last != sighting)
            {
                news.push((look.name.to_owned(), sighting, disruption));
            }
        }
        for (name, sighting, disruption) in news {
            (disruption.into_iter()).for_each(|entry| self.journal.note(entry.about(&name)));
            self.sightings.insert(name, sighting);
        }
    }

    /// A member that was cut off may have applied older settings late, or a person may have.
    fn note_strayed_settings(&mut self) {
        let (now, barrier) = (self.now, self.journal.barrier());
        let fresh = (now.members.keys()).filter_map(|member| now.report_after(member, barrier));
        let mut strayed = Vec::from_iter(fresh.flat_map(|report| report.strayed.clone()));
        strayed.retain(|key| self.fleet.settings.0.contains_key(key));
        self.fleet.settings.doubt(strayed);
    }
}

/// What has happened to a voter since its `last` sighting, if that was not our doing.
fn disruption(look: &Look<'_>, last: &mut Sighting, moment: Moment) -> Option<Entry> {
    let is_ours =
        matches!(&look.broker.absence, Some(Absence::Restarted { pod }) if *pod == last.pod);
    if look.sighting.is_none() || look.broker.phase != Phase::Voter || is_ours || last.was_taken {
        return None;
    }
    let same_pod = look.pod.filter(|pod| pod.uid == last.pod);
    let (what, why) = match same_pod {
        Some(pod) if !pod.terminating && last.has_worked && !pod.running => {
            ("has stopped running", pod.trouble.as_ref())
        }
        Some(pod) if !pod.terminating => return None,
        // A member that has only just started lists no pods.
        None if look.pod.is_none() && !look.is_fresh() => return None,
        _ => {
            last.was_taken = true;
            let why = same_pod.and_then(|pod| pod.disruption.as_ref());
            ("has had its pod deleted, and not by the operator", why)
        }
    };
    let entry = Entry::new(moment, Kind::Disruption, format!("{} {what}", look.name));
    Some(why.into_iter().fold(entry, Entry::because))
}

/// Squares a broker's id with the engine's membership. Returns an id that it has given up.
fn note_identity(
    broker: &mut Broker,
    look: &Look<'_>,
    survey: &Survey<'_>,
    read: Revision,
) -> Option<BrokerId> {
    let mut at_its_address = survey.identities_at(look.name).map(|known| &known.id);

    match &broker.id {
        // One that has never answered may still have an id, by which it can be removed.
        None if broker.votes() => {
            broker.id = Some(at_its_address.next()?.clone());
            if broker.phase == Phase::CalledOff {
                broker.phase = Phase::Leaving;
            }
        }
        None => {}
        Some(id) if survey.is_outside(id) && !look.is_healthy() => broker.renew(read),
        Some(id) => {
            // An engine may give a broker that came back empty a new id of its own accord.
            let answer = (look.answer()).filter(|view| view.healthy && view.id != *id)?;
            if !look.is_stranger() && at_its_address.any(|id| *id == answer.id) {
                if broker.phase == Phase::Lost {
                    broker.phase = Phase::Voter;
                }
                return broker.id.replace(answer.id.clone());
            }
        }
    }
    None
}

fn note_phase(broker: &mut Broker, look: &Look<'_>, survey: &Survey<'_>) {
    // All the others may have gone while its removal waited. Nobody is then left to remove it.
    let is_last = || look.is_healthy_voter() && survey.identities().count() == 1;
    if broker.phase == Phase::Leaving && !survey.traits.undoes_removals && is_last() {
        broker.phase = Phase::Voter;
    }
    if broker.is_waiting() || broker.is_on_its_way_out() {
        return;
    }
    let has_lost_data = match look.pod.and_then(|pod| pod.exit) {
        // With a permit, that is only a start from before the permit had reached the pod.
        Some(Exit::NoData) => broker.permit().is_none(),
        Some(Exit::IdentitySpent) => !look.has_stale_pod(),
        None if broker.is_giving_way() => look.is_fresh() && look.pod.is_none(),
        None => holds_another_identity(look, survey),
    };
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
        broker.replacing &= is_learner
            || look.broker.is_giving_way()
            || (look.broker.phase == Phase::Lost && broker.is_to_be_replaced());
    } else if has_lost_data {
        (broker.phase, broker.absence) = (Phase::Lost, None);
    }

    // A member that was cut off may begin a removal after it has been called off. Once that is
    // noted, it is called off again.
    let known = broker.id.as_ref().and_then(|id| survey.identity(id));
    if broker.phase == Phase::Voter && known.is_some_and(|known| known.leaving) {
        broker.phase = Phase::Leaving;
    }
}

/// Say that a broker joins, is wiped before we learn its id, and joins again. We may then keep the
/// first id and remove the second, though it is the second that is in its directory.
fn holds_another_identity(look: &Look<'_>, survey: &Survey<'_>) -> bool {
    let other = (look.answer()).filter(|view| Some(&view.id) != look.broker.id.as_ref());
    look.broker.phase == Phase::Voter
        && !look.is_stranger()
        && other.is_some_and(|it| survey.is_outside(&it.id))
}

fn note_recovery(broker: &mut Broker, look: &Look<'_>) {
    if look.is_settled() {
        broker.absence = None;
    }
    if let (Some(Request::Restart { pod: asked }), Some(pod)) = (&broker.request, look.pod)
        && *asked != pod.uid
    {
        broker.request = None;
    }
}

/// Identities at our addresses that no broker will ever use: an add that landed after the spec had
/// changed, or the first id of a broker that joined twice. Those at other addresses are someone
/// else's, and stay.
fn unclaimed_identities(survey: &Survey<'_>) -> impl Iterator<Item = (BrokerId, String)> {
    survey.identities().filter_map(|known| {
        let name = known.broker.as_ref()?;
        let is_unclaimed = survey.look(name).is_none_or(|look| {
            let is_another = look.broker.id.as_ref().is_some_and(|id| *id != known.id);
            // With its directory goes whatever else it has joined as.
            let is_leaving = look.broker.phase == Phase::Leaving && look.is_surplus();
            // One that waits has a new directory and no permit, so it has started as none of them.
            let is_from_before = known.started && look.broker.is_waiting();
            let has_its_own = look.is_fresh() && look.is_healthy();
            is_from_before || (is_another && (!known.started || is_leaving || has_its_own))
        });
        is_unclaimed.then(|| (known.id.clone(), name.clone()))
    })
}
