//! `Available`, `Degraded` and `FaultTolerant`.

use std::collections::BTreeSet;

use super::facts::Facts;
use crate::api::{Reason, Verdict};
use crate::names::MemberName;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::Phase;
use crate::text::list;

pub fn available(facts: &Facts<'_>) -> Verdict {
    let survey = match facts.in_service() {
        Ok(survey) => survey,
        Err((reason, message)) => return Verdict::no(reason, message),
    };
    let noun = survey.rules.availability().noun();
    if survey.serves() {
        let message = match write_ban(facts) {
            None => format!("the engine has a {noun} and serves"),
            Some(_) => format!("the engine has a {noun} and serves reads, but refuses writes"),
        };
        Verdict::yes(Reason::QuorumHolds, message)
    } else if survey.would_serve_with(|broker| broker.denial().is_some()) {
        let message = "a majority of brokers runs, and will not tell the operator how it is";
        Verdict::unknown(Reason::EngineRefused, message)
    } else if survey.would_serve_with(|broker| !broker.is_seen() && broker.votes()) {
        let message = format!(
            "a majority of brokers is in {}, which cannot be seen",
            list(unseen_members(survey))
        );
        Verdict::unknown(Reason::ClusterUnreachable, message)
    } else {
        // A primary opens only once another broker has its data.
        let restoring = survey
            .fleet
            .restore
            .as_ref()
            .filter(|it| it.has_switched() && survey.fleet.replication.is_some());
        let work = survey.rules.maintenance().in_progress(survey);
        let reason = match (restoring, work) {
            (Some(restore), _) => restore.reason(),
            (_, Some((Reason::SwitchingOver, _))) => Reason::SwitchingOver,
            _ => Reason::EngineQuorumLost,
        };
        Verdict::no(reason, survey.rules.availability().explain_outage(survey))
    }
}

/// An alarm under which the engine refuses writes, with its cause and remedy.
pub fn write_ban<'a>(facts: &'a Facts<'_>) -> Option<(&'a String, &'static str)> {
    let survey = facts.in_service().ok()?;

    (survey.alarms().into_iter())
        .find_map(|alarm| Some((alarm, survey.rules.explain_alarm(alarm)?)))
}

pub fn degraded(facts: &Facts<'_>) -> Verdict {
    let fine = Verdict::no(Reason::AsExpected, "no broker is down unexpectedly");
    let Some(survey) = (facts.survey.as_ref()).filter(|_| facts.record.teardown().is_none()) else {
        return fine;
    };
    let mut unseen = unseen_members(survey);
    // After a restore, the brokers of a lost member wait to be added.
    let is_missed =
        |it: &BrokerState<'_>| survey.fleet.is_open() && !it.is_seen() && !it.is_surplus();
    unseen.extend(survey.those(is_missed).map(BrokerState::member));
    let alarms = survey.alarms();
    // In an engine of two, restarting one stops the other as well.
    let is_our_outage = survey.any(|broker| broker.is_restarted()) && survey.needs_everyone();
    let is_down = |broker: &&BrokerState<'_>| match broker.phase {
        _ if survey.fleet.is_stopped() => false,
        Phase::Lost => true,
        Phase::Voter => {
            let is_excused = broker.absence.is_some() || (is_our_outage && broker.is_ready());
            broker.is_seen() && !broker.is_healthy() && !is_excused
        }
        _ => broker.replacing && !broker.is_surplus(),
    };
    let down = Vec::from_iter(survey.brokers.iter().filter(is_down).map(describe_down));

    let faults = [
        (
            Reason::ClusterUnreachable,
            "cannot see the brokers in ",
            list(unseen),
        ),
        (Reason::BrokerDown, "", down.join("; ")),
        (Reason::EngineAlarm, "the engine has raised ", list(alarms)),
    ];
    let faults = Vec::from_iter(faults.iter().filter(|(_, _, what)| !what.is_empty()));
    let messages = Vec::from_iter(
        faults
            .iter()
            .map(|(_, words, what)| format!("{words}{what}")),
    );
    faults.first().map_or(fine, |(reason, ..)| {
        Verdict::yes(*reason, messages.join("; "))
    })
}

/// Says what is wrong with a broker that is not healthy.
pub fn describe_down(broker: &BrokerState<'_>) -> String {
    let state = match (broker.pod, broker.view) {
        _ if !broker.is_seen() => "cannot be seen",
        _ if broker.phase == Phase::Lost => "has lost its data",
        _ if broker.replacing && trouble_of(broker).is_none() => "is being replaced",
        (None, _) => "has no pod",
        (Some(pod), _) if pod.terminating => "is stopping",
        (Some(pod), _) if !pod.running => "is not running",
        _ if let Some(trouble) = trouble_of(broker) => trouble,
        (_, None) if broker.denial().is_some() => "refuses the operator",
        (_, None) => "does not answer",
        (_, Some(view)) if view.cannot_dial => {
            "cannot open a connection to its peers; check for a proxy in podTemplate.env, and for NetworkPolicies"
        }
        (_, Some(view)) if view.cannot_read => {
            "applies writes, and finishes no read that needs a quorum"
        }
        (_, Some(view)) if !view.healthy => "has no leader or is behind",
        (_, Some(view)) if !view.settled => "has yet to take up all its work",
        _ => "is not ready",
    };
    let trouble = broker.pod.and_then(|pod| pod.trouble.as_ref());
    let trouble = trouble
        .map(|trouble| format!(" ({trouble})"))
        .unwrap_or_default();
    format!("{} in {} {state}{trouble}", broker.name, broker.pool.member)
}

fn trouble_of<'a>(broker: &BrokerState<'a>) -> Option<&'a str> {
    broker.replica()?.trouble.as_deref()
}

pub fn fault_tolerant(facts: &Facts<'_>) -> Verdict {
    let survey = match facts.in_service() {
        Ok(survey) => survey,
        Err((reason, message)) => return Verdict::unknown(reason, message),
    };
    let now = facts.now;
    let mut for_engine = BTreeSet::from_iter(
        survey
            .those(BrokerState::is_healthy_voter)
            .map(BrokerState::member),
    );
    for_engine.retain(|lost| {
        !survey.would_serve_with(|broker| broker.is_healthy_voter() && broker.member() != *lost)
    });
    let voters = || {
        now.members
            .iter()
            .filter(|(_, member)| member.votes)
            .map(|(name, _)| name)
    };
    let mut for_operators = BTreeSet::from_iter(voters().filter(|name| now.is_seen(name)));
    if for_operators.len() > voters().count() / 2 + 1 {
        for_operators.clear();
    }
    let losses = |members: &BTreeSet<_>| {
        Vec::from_iter(members.iter().map(ToString::to_string)).join(" or ")
    };
    let noun = survey.rules.availability().noun();
    let engine = match survey.serves() {
        true => format!(
            "the engine would lose its {noun} if {} were lost",
            losses(&for_engine)
        ),
        false => format!("the engine has no confirmed {noun}"),
    };
    let operators = format!(
        "the operators would lose their quorum if {} were lost",
        losses(&for_operators)
    );
    match (
        for_engine.is_empty() && survey.serves(),
        for_operators.is_empty(),
    ) {
        (true, true) if let Some(risk) = survey.rules.maintenance().data_at_risk(survey) => {
            Verdict::no(Reason::UnderReplicated, risk)
        }
        (true, true) => Verdict::yes(
            Reason::QuorumHolds,
            "the engine and the operators would survive the loss of any one member",
        ),
        (true, false) => Verdict::no(Reason::OperatorQuorumAtRisk, operators),
        (false, true) => Verdict::no(Reason::EngineQuorumAtRisk, engine),
        (false, false) => Verdict::no(Reason::EngineQuorumAtRisk, format!("{engine}; {operators}")),
    }
}

/// Every voter holds the data, and the engine has no complaint.
pub fn is_replicated(facts: &Facts<'_>) -> bool {
    facts.in_service().is_ok_and(|survey| {
        let mut voters = survey.those(|broker| broker.votes() || broker.replacing);
        let is_in_sync = |broker: &BrokerState<'_>| {
            broker.is_healthy() && broker.view.is_some_and(|view| !view.under_replicated)
        };
        voters.all(is_in_sync) && survey.alarms().is_empty()
    })
}

fn unseen_members<'a>(survey: &Survey<'a>) -> BTreeSet<&'a MemberName> {
    let unseen = survey.those(|broker| !broker.is_seen() && broker.has_pod());
    unseen.map(|broker| broker.member()).collect()
}
