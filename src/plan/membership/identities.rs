//! Ends of identities that need no step: joins that are called off, and identities given up.

use crate::plan::observed::Survey;
use crate::plan::record::{Broker, Change, Changes, Phase};
use crate::plan::rules::Membership;
use crate::plan::steps::Cause;

/// Where a broker gets its id by starting, one that is no longer wanted may be joining just now.
/// So it loses its permit first, and its pod only when it is sure to have stayed outside.
pub fn call_off_joins(survey: &Survey<'_>) -> Option<Changes> {
    let now = survey.now;
    let mut changes = Changes::new();
    let takes_its_own_id = survey.rules.membership() != Membership::Recorded;
    for broker in survey.those(|broker| broker.id.is_none() && takes_its_own_id) {
        let (incarnation, phase) = match broker.phase {
            Phase::Joining { .. } if broker.is_surplus() => {
                let entry = now.decision(format!("calling off the joining of {}", broker.name));
                changes.push(Change::Note(
                    entry
                        .about(broker.name)
                        .because("the spec has no place for it"),
                ));
                (broker.incarnation, Phase::CalledOff)
            }
            Phase::CalledOff if survey.check_fresh().and(survey.may_forget(broker)).is_ok() => {
                (now.read, Phase::Waiting)
            }
            _ => continue,
        };
        let next = Broker {
            // Its pod stays while the engine still counts an identity at its address.
            replacing: survey.fleet.has_predecessor_of(broker.name),
            ..Broker::new(broker.pool_name(), broker.ordinal, incarnation, phase)
        };
        changes.extend([
            Change::Broker(broker.name.to_owned(), next),
            Change::Barrier(now.read),
        ]);
    }
    Some(changes)
}

/// Gives up every identity whose data is gone, or else begins with one that a person wants replaced.
///
/// That one only gets an empty directory, and is then restarted in its turn and found to be `Lost`.
/// So no identity that has been given up is still running.
pub fn give_up(survey: &Survey<'_>) -> Option<Changes> {
    let now = survey.now;
    let (lost, mut asked): (Vec<_>, Vec<_>) = survey
        .those(|broker| survey.fleet.is_open() && survey.is_to_be_given_up(broker))
        .filter(|broker| survey.check_fresh().and(survey.may_give_up(broker)).is_ok())
        .partition(|broker| broker.phase == Phase::Lost);
    asked.truncate(survey.action().is_none().into());
    lost.first().or(asked.first())?;
    let mut fleet = survey.fleet.clone();
    let mut changes = Changes::new();
    for broker in lost.into_iter().chain(asked) {
        let name = broker.name;
        let next = fleet.brokers.get_mut(name)?;
        let what = if broker.phase == Phase::Lost {
            fleet
                .retired
                .extend(next.id.take().map(|id| (id, name.to_owned())));
            next.renew(now.read);
            format!("giving up the identity of {name}")
        } else {
            next.incarnation = now.read;
            next.replacing = true;
            format!("giving {name} an empty directory")
        };
        changes.push(Change::Decide(
            Cause::to_leave(broker).explain(now.decision(what).about(name), survey),
        ));
    }
    changes.push(Change::Fleet(fleet));
    Some(changes)
}
