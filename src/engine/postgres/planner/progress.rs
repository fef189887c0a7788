//! What `Progressing` says of the work that goes on beside the steps.

use crate::api::{ConditionType, Digest, Reason};
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::{Promotion, Transition};
use crate::text::{list, size};

pub fn describe(survey: &Survey<'_>) -> Option<(Reason, String)> {
    let replication = survey
        .fleet
        .replication
        .as_ref()
        .filter(|_| !survey.fleet.awaits_founders())?;
    let name = replication.primary.as_ref().map_or("", |it| &it.broker);
    if let Some(transition) = &replication.transition {
        return Some(match transition {
            Transition::Founding { founder: None } => (
                Reason::Bootstrapping,
                "waiting for a broker to start".to_owned(),
            ),
            Transition::Founding {
                founder: Some(founder),
            } => (
                Reason::Bootstrapping,
                format!("making the database, in {founder}"),
            ),
            Transition::Following(promotion) => (Reason::Following, following(survey, promotion)),
            Transition::Failover => (
                Reason::FailingOver,
                format!("fencing the brokers, to replace the primary {name}"),
            ),
            Transition::Switchover { to } => (
                Reason::SwitchingOver,
                format!("{name} is handing over to {to}"),
            ),
            Transition::Recovery { .. } => (
                Reason::Recovering,
                "fencing the brokers that are left".to_owned(),
            ),
        });
    }

    let primary = survey.broker(name)?;
    let was_doing = survey
        .record
        .summary
        .verdicts
        .get(&ConditionType::Progressing)
        .filter(|it| it.is_true())
        .map(|it| it.reason);
    let of_a_transition = was_doing.filter(|it| {
        matches!(
            it,
            Reason::FailingOver | Reason::SwitchingOver | Reason::Recovering
        )
    });
    if let Some(reason) = of_a_transition.filter(|_| !survey.serves()) {
        return Some((
            reason,
            format!("waiting for the first commit of the new primary {name}"),
        ));
    }
    // A step's own words say more.
    if !survey.is_in_charge(primary) || survey.action().is_some() {
        return None;
    }

    let reason = was_doing.unwrap_or(Reason::Reconfiguring);
    let settings = Digest::of(&replication.settings);
    let is_reloading = |broker: &BrokerState<'_>| {
        broker.is_healthy()
            && broker
                .replica()
                .is_some_and(|it| it.settings.as_ref() != Some(&settings))
    };
    let is_unlisted = |broker: &BrokerState<'_>| {
        let is_covered = |other: &BrokerState<'_>| {
            other.member() == broker.member()
                && (replication.lists(other.name) || other.name == name)
        };
        broker.is_healthy_voter() && broker.absence.is_none() && !survey.any(is_covered)
    };
    let names = |those: &dyn Fn(&BrokerState<'_>) -> bool| {
        Some(list(survey.those(those).map(|it| it.name))).filter(|it| !it.is_empty())
    };
    if let Some(brokers) = names(&is_reloading) {
        Some((reason, format!("waiting for {brokers} to load spec.config")))
    } else if replication.sets.len() > 1 {
        Some((
            reason,
            format!("waiting for {name} to commit with its new synchronous standbys"),
        ))
    } else {
        Some((
            reason,
            format!(
                "waiting for {} to become synchronous",
                names(&is_unlisted).filter(|_| survey.serves())?
            ),
        ))
    }
}

fn following(survey: &Survey<'_>, promotion: &Promotion) -> String {
    if let Promotion::Asked { .. } = promotion {
        return "making sure that the server commits no more, and that all its WAL has arrived"
            .to_owned();
    }
    let lag_of = |broker: &BrokerState<'_>| broker.replica()?.source.as_ref()?.lag_bytes;
    let behind = survey
        .those(|it| it.has_pod() && lag_of(it) != Some(0))
        .map(|broker| {
            match (
                lag_of(broker),
                broker.replica().and_then(|it| it.trouble.as_ref()),
            ) {
                (Some(lag), _) => format!("{} is over {} behind", broker.name, size(lag)),
                (None, Some(trouble)) => format!("{} {trouble}", broker.name),
                (None, None) => format!("{} does not answer", broker.name),
            }
        });
    match list(behind) {
        behind if behind.is_empty() => format!(
            "every broker has caught up with the server; end that with `stretchplane promote {}`",
            survey.now.key
        ),
        behind => format!("following the server: {behind}"),
    }
}
