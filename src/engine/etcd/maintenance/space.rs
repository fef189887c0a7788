//! Gives a database's free space back: in good time, and again if it has become full.
//!
//! etcd's file never shrinks by itself, and it is the file's size that counts towards the quota.
//! Compacting frees pages inside the file, and defragmenting rewrites it without them.

use jiff::SignedDuration;

use crate::api::{Action, Reason};
use crate::engine::Version;
use crate::engine::etcd::config;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::journal::End;
use crate::plan::record::{Change, MaintenanceState, Phase, Reclaim};
use crate::plan::rules::{Chore, StepEvent, Urgency};
use crate::plan::steps::{Cause, StepKind, Want, by_id};
use crate::text::size;

/// Less is not worth a broker's pause, unless the quota is small.
const WORTHWHILE_BYTES: u64 = 100 << 20;
const BETWEEN_DEFRAGMENTATIONS: SignedDuration = SignedDuration::from_hours(1);
const SHORTEST_REST: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_REST: SignedDuration = SignedDuration::from_mins(10);

/// Before these, defragmenting a broker that is receiving a raft snapshot can corrupt it.
const SAFE_TO_DEFRAGMENT: [Version; 3] = [
    Version::new(3, 4, 38),
    Version::new(3, 5, 23),
    Version::new(3, 6, 5),
];

pub const COMPACT: Chore = Chore {
    urgency: Urgency::AtOnce,
    reason: Reason::Defragmenting,
    subject: "the history",
    fate: "compacted",
    may_let_writes_in: true,
};
pub const DISARM: Chore = Chore {
    subject: "the alarm",
    fate: "ended",
    ..COMPACT
};
pub const DEFRAGMENT: Chore = Chore {
    urgency: Urgency::WhenIdle,
    subject: "the database",
    fate: "defragmented",
    ..COMPACT
};

/// Begins and ends the rounds in which the space of a full database is reclaimed.
pub fn observe(survey: &Survey<'_>) -> Option<Change> {
    let time = survey.now.time;
    let expired = survey
        .now
        .reports()
        .filter_map(|(_, report)| report.expired)
        .max();
    let could_free_more = |last: &Reclaim| {
        let has_rested = last.rests_until.is_some_and(|until| until <= time);
        let has_slack =
            |broker: &BrokerState<'_>| broker.is_healthy_voter() && is_worth_defragmenting(broker);
        has_rested && (expired > last.expired || survey.any(has_slack))
    };
    let mut state = survey.record.maintenance.clone();
    state
        .defragmented
        .retain(|name, _| survey.fleet.brokers.contains_key(name));
    match &mut state.reclaim {
        // With no quorum, we cannot tell whether the alarm has ended.
        last if !is_full(survey) => drop(last.take_if(|_| survey.serves())),
        Some(last) if last.rests_until.is_none() && is_over(survey, last) => {
            // A database that stays full still serves reads, so its brokers are left alone for a while.
            let rest = time.duration_since(last.began).saturating_mul(10);
            last.rests_until = time
                .checked_add(rest.clamp(SHORTEST_REST, LONGEST_REST))
                .ok();
        }
        last if last.as_deref().is_none_or(could_free_more) && may_reclaim(survey) => {
            let voters = survey.those(|broker| broker.phase == Phase::Voter);
            *last = Some(Box::new(Reclaim {
                expired,
                is_compacted: expired.is_none(),
                pending: voters.map(|broker| broker.name.to_owned()).collect(),
                began: time,
                rests_until: None,
            }));
        }
        _ => {}
    }
    (state != survey.record.maintenance).then_some(Change::Maintenance(state))
}

pub fn note_step(action: &Action, event: StepEvent, state: &mut MaintenanceState) {
    let StepEvent::Ended(end, time) = event else {
        return;
    };
    if let Action::Defragment { broker, .. } = action {
        state.defragmented.insert(broker.clone(), time);
    }
    match (action, state.reclaim.as_mut().filter(|_| end == End::Done)) {
        (Action::Compact { .. }, Some(reclaim)) => reclaim.is_compacted = true,
        (Action::Defragment { broker, .. }, Some(reclaim)) => {
            reclaim.pending.retain(|name| name != broker)
        }
        _ => {}
    }
}

pub fn is_full(survey: &Survey<'_>) -> bool {
    survey.any(|broker| broker.database().is_some_and(|database| database.is_full))
}

/// As that broker was started. A new quota reaches it only with its restart.
pub fn quota_of(broker: &BrokerState<'_>) -> Option<u64> {
    config::quota(
        &broker
            .fleet
            .templates
            .get(broker.pod?.template.as_ref()?)?
            .config,
    )
}

/// The broker whose database is nearest to its quota, with the size of that.
pub fn fullest<'s, 'a>(survey: &'s Survey<'a>) -> Option<(&'s BrokerState<'a>, u64)> {
    let sized = survey
        .brokers
        .iter()
        .filter_map(|broker| Some((broker, broker.database()?.bytes)));
    sized.max_by_key(|(broker, bytes)| {
        let share = quota_of(broker).map(|quota| bytes.saturating_mul(1000) / quota);
        (share, *bytes)
    })
}

/// Ending the alarm with less room than this would only have the next writes raise it again.
fn has_room(survey: &Survey<'_>) -> bool {
    fullest(survey)
        .is_some_and(|(broker, bytes)| quota_of(broker).is_none_or(|quota| bytes <= quota / 10 * 9))
}

/// A file that is half free is only wasteful. One at 70% of its quota would soon raise the alert,
/// so there a smaller gain will do.
fn is_worth_defragmenting(broker: &BrokerState<'_>) -> bool {
    let quota = quota_of(broker).unwrap_or(u64::MAX);
    broker.database().is_some_and(|database| {
        database.free() >= WORTHWHILE_BYTES.min(quota / 10).max(2 << 20)
            && (database.free() >= database.bytes / 2 || database.bytes >= quota / 10 * 7)
    })
}

/// Refuses in words that say what would allow it.
fn check_may_defragment(survey: &Survey<'_>) -> Result<(), String> {
    if !survey.spec.defragments() {
        return Err("spec.maintenance.defragment is false".to_owned());
    }
    let mut views = survey.brokers.iter().filter_map(|broker| broker.view);
    views.try_for_each(|view| check_version(&view.version))
}

pub fn check_version(version: &str) -> Result<(), String> {
    let running = Version::parse(version).ok_or_else(|| format!("etcd {version} is unknown"))?;
    let mended = SAFE_TO_DEFRAGMENT
        .into_iter()
        .find(|it| it.series() == running.series());
    match mended.filter(|mended| running < *mended) {
        Some(mended) => Err(format!(
            "that can corrupt etcd {running}; from {mended} on it is safe"
        )),
        None => Ok(()),
    }
}

fn may_reclaim(survey: &Survey<'_>) -> bool {
    survey.serves()
        && has_no_other_alarm(survey)
        && !has_room(survey)
        && check_may_defragment(survey).is_ok()
}

/// Data that is corrupt is left just as it is, for the person who must look at it.
fn has_no_other_alarm(survey: &Survey<'_>) -> bool {
    survey.alarms().len() == usize::from(is_full(survey))
}

/// A broker that is down is passed over. If it is too large when it returns, it raises the alarm anew.
fn is_over(survey: &Survey<'_>, reclaim: &Reclaim) -> bool {
    let is_awaited = |broker: &BrokerState<'_>| {
        broker.is_under_maintenance()
            || (broker.is_healthy() && reclaim.pending.contains(broker.name))
    };
    reclaim.is_compacted && !survey.any(is_awaited)
}

pub fn call_for_a_full_database(survey: &Survey<'_>) -> Option<Want<'static>> {
    let reclaim = survey
        .record
        .maintenance
        .reclaim
        .as_ref()
        .filter(|it| !it.is_compacted);
    let (chore, why, action) = match reclaim.and_then(|it| it.expired) {
        _ if !is_full(survey) || !has_no_other_alarm(survey) => return None,
        _ if has_room(survey) => (DISARM, "every database has room again", Action::Disarm {}),
        Some(revision) => (
            COMPACT,
            "the database is full",
            Action::Compact { revision },
        ),
        None => return None,
    };
    Some(Want::of_engine(
        StepKind::Maintenance(chore),
        Cause::of(why),
        action,
    ))
}

/// The engine's leader is last, so that leadership moves once.
pub fn defragmentations<'a>(survey: &Survey<'a>) -> Vec<Want<'a>> {
    let is_full = is_full(survey);
    let is_due = |broker: &BrokerState<'_>| match survey.record.maintenance.reclaim.as_ref() {
        _ if !is_full => is_worth_defragmenting(broker) && is_a_good_time_for(survey, broker),
        // Just after a compaction, etcd still counts the freed pages as in use.
        reclaim => {
            reclaim.is_some_and(|it| it.rests_until.is_none() && it.pending.contains(broker.name))
        }
    };
    let mut due =
        Vec::from_iter(survey.those(|broker| broker.is_healthy_voter() && is_due(broker)));
    if due.is_empty() || !has_no_other_alarm(survey) || check_may_defragment(survey).is_err() {
        return Vec::new();
    }
    due.sort_by_key(|broker| broker.leads());
    Vec::from_iter(due.into_iter().map(|broker| {
        let action = survey
            .may_stop(broker)
            .and_then(|()| by_id(broker, |broker, id| Action::Defragment { broker, id }));
        let want = |cause| Want::new(StepKind::Maintenance(DEFRAGMENT), broker, cause, action);
        match broker.database().filter(|_| !is_full) {
            Some(database) => {
                let why = format!(
                    "{} of its {} are free",
                    size(database.free()),
                    size(database.bytes)
                );
                want(Cause::of(why)).optional()
            }
            None => want(Cause::of("the database is full")),
        }
    }))
}

/// Nobody has asked for it, so it is done only where it costs no outage, and no margin that is needed.
fn is_a_good_time_for(survey: &Survey<'_>, broker: &BrokerState<'_>) -> bool {
    let last = survey.record.maintenance.defragmented.get(broker.name);
    last.is_none_or(|at| survey.now.time.duration_since(*at) >= BETWEEN_DEFRAGMENTATIONS)
        && !survey.needs_everyone()
        && survey.brokers.iter().all(BrokerState::is_healthy)
}

/// The sizes and what was tried, for a database that is full and that we can do no more for.
pub fn explain_fullness(survey: &Survey<'_>) -> Option<String> {
    let (broker, bytes) =
        fullest(survey).filter(|_| is_full(survey) && has_no_other_alarm(survey))?;
    let tried = match check_may_defragment(survey) {
        Ok(()) => "Compacting within the retention and defragmenting leave no room".to_owned(),
        Err(why) => format!("It is not defragmented, since {why}"),
    };
    Some(format!(
        "the database of {} has {}, and its quota is {}. {tried}",
        broker.name,
        size(bytes),
        size(quota_of(broker)?)
    ))
}
