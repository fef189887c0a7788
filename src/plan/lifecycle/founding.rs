//! Founds an engine, once: only where every member concerned has shown that it holds none.

use std::collections::{BTreeMap, BTreeSet};

use super::inquiry;
use crate::api::{Problem, Reason, RestoreSource, Spec};
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::admission::{agreement, checks, consent, versions};
use crate::plan::credentials::authority;
use crate::plan::observed::{Report, Situation, Survey};
use crate::plan::record::{
    Absence, Broker, Change, Changes, Engine, Fleet, Phase, Purpose, Record, Restore,
};
use crate::text::list;

pub fn found_or_adopt(
    record: &Record,
    spec: &Spec,
    now: &Situation<'_>,
) -> Result<Changes, Problem> {
    check_home(now)?;
    // A first spec is accepted from whoever is heard first, so wait for any author who disagrees.
    let is_disputed = agreement::drifted(record).next().is_some();
    if is_disputed || spec.is_paused() || !awaited(record, spec, now).is_empty() {
        return Ok(Changes::new());
    }

    let holders = list(&record.holders);
    let (founded, why) = match now.earlier_engine().zip(now.earlier_secrets()) {
        _ if holders.is_empty() || was_never_started(now) => {
            (found(spec, now)?, "no member has".to_owned())
        }
        Some((Engine { fleet, .. }, secrets)) => {
            let engine = Engine {
                fleet: fleet.clone(),
                secrets: secrets.clone(),
            };
            let what = format!(
                "adopting the engine, with {}",
                list(engine.fleet.brokers.keys())
            );
            (
                Some((adopt(engine, spec, now)?, what)),
                format!("{holders} had"),
            )
        }
        None => {
            if now.reports().any(|(_, it)| it.holdings.shared_secret) {
                versions::check_all_read_secret(now)?;
            }
            return Err(Problem::new(
                Reason::LeftoversFound,
                format!(
                    "volumes or objects of an earlier {name} are in {holders}, and no readable Secret \
                     {name}-shared has its keys; restore that Secret, or to start anew, \
                     delete all that is labelled stretchplane.dev/cluster={name}",
                    name = now.key.name,
                ),
            ));
        }
    };
    let Some((engine, what)) = founded else {
        return Ok(Changes::new());
    };
    let entry = now
        .decision(what)
        .because(format!("{why} an engine of this name"));
    Ok(vec![
        Change::Engine(engine),
        Change::Holders(BTreeSet::new()),
        Change::Decide(entry),
    ])
}

/// Say that all raft state is lost a moment after a founding, which has reached only members that have no pool.
/// They hold its Services and no keys, and nothing is lost by founding again.
fn was_never_started(now: &Situation<'_>) -> bool {
    let is_blank = |report: &Report| !report.holdings.volumes && report.pods.is_empty();
    now.earlier_secrets().is_none()
        && now
            .earlier_engine()
            .is_some_and(|it| it.fleet.cluster_id().is_none() && it.fleet.ancestry.is_none())
        && now.reports().all(|(_, report)| is_blank(report))
}

/// Brokers find each other by names that are stored in their data, and that have the namespace in
/// them. So wherever a copy of that data runs, it joins the engine that it was copied from.
fn check_home(now: &Situation<'_>) -> Result<(), Problem> {
    let mut reports = now.reports();
    let Some(home) = reports.find_map(|(_, it)| it.holdings.restored_from.as_ref()) else {
        return Ok(());
    };
    let message = format!(
        "this is {home}/{name}, restored under another namespace, where its brokers would join the \
         original; so none is started. Restore it as {home}. Or for a real copy, delete all that \
         is labelled stretchplane.dev/cluster={name} in {}, in every member, and found it \
         from the original's backups with spec.source",
        now.key.namespace,
        name = now.key.name,
    );
    Err(Problem::new(Reason::RestoredCopy, message))
}

/// An unseen member's last word stands, as it may be the only one that knows of that engine.
///
/// So does another's word about it. Say that east's shared Secret tells of a broker in west, which
/// is unseen, and east is then rebuilt. Only the record can remember to wait for west.
pub fn note_holders(record: &Record, now: &Situation<'_>) -> Option<Changes> {
    let barrier = record.journal.barrier();
    let is_silent = |member: &MemberName| now.report_after(member, barrier).is_none();
    let earlier = now.earlier_engine().into_iter();
    let hosts = earlier.flat_map(|engine| engine.fleet.pools.values());
    let mut holders = record.holders.clone();
    holders.extend(hosts.map(|pool| pool.member.clone()));
    holders.retain(|member| now.members.contains_key(member) && is_silent(member));
    let seen_to_hold = now.reports().filter(|(_, report)| {
        let held = &report.holdings;
        let is_abandoned = (held.earlier_engine.as_ref()).is_some_and(|(_, it)| it.fleet.abandoned);
        held.objects || held.volumes || (held.shared_secret && !is_abandoned)
    });
    holders.extend(seen_to_hold.map(|(member, _)| member.clone()));
    Some(vec![Change::Holders(holders)])
}

/// The members that must yet say what they hold, or that could not take their brokers.
pub fn awaited<'a>(
    record: &'a Record,
    spec: &'a Spec,
    now: &'a Situation<'_>,
) -> BTreeSet<&'a MemberName> {
    let seen = now.reports().map(|(member, _)| member);
    let has_answered = |member: &MemberName| {
        let report = now.report_after(member, record.journal.barrier());
        report.is_some_and(|report| report.problem.is_none())
    };
    let hosts = spec.pools.iter().map(|pool| &pool.member);
    let concerned = hosts.chain(&record.holders).chain(seen);
    concerned.filter(|member| !has_answered(member)).collect()
}

/// The engine, and that decision in words.
fn found(spec: &Spec, now: &Situation<'_>) -> Result<Option<(Engine, String)>, Problem> {
    let theirs = match spec
        .authority_secret()
        .map(|it| authority::offered(it, None, now))
        .transpose()?
    {
        Some(None) => return Ok(None),
        offered => offered.flatten(),
    };
    let Some(mut secrets) = (now.fresh_secrets)(spec.shape()) else {
        return Ok(None);
    };
    if let Some((ours, theirs)) = secrets.authorities.as_mut().zip(theirs) {
        ours.clients = theirs.clone();
    }
    let mut fleet = Fleet::new(spec.shape());
    let what = choose_founders(&mut fleet, spec, now);
    Ok(Some((Engine { secrets, fleet }, what)))
}

/// All the brokers found an empty engine together. With a source, none may start before the seed, and
/// with backups none before the store has been asked.
fn choose_founders(fleet: &mut Fleet, spec: &Spec, now: &Situation<'_>) -> String {
    fleet.restore = source(spec).and_then(|source| {
        let (seed, _) = seed(spec, &source, now)?;
        Some(Restore::new(now.read, Purpose::Founding, source, seed).into())
    });
    fleet.brokers = brokers(spec, now.key, now.read, &Phase::Waiting);
    match (&fleet.restore, &spec.backup) {
        (Some(restore), _) => format!("founding the engine from {}", restore.origin()),
        (None, Some(backup)) => format!("asking {} for backups of this name", backup.store.url),
        (None, None) => permit_founders(fleet),
    }
}

fn permit_founders(fleet: &mut Fleet) -> String {
    (fleet.brokers.values_mut()).for_each(|broker| broker.phase = Phase::Founding);
    format!("founding the engine, with {}", list(fleet.brokers.keys()))
}

/// No broker has run yet, so a change of mind costs nothing.
pub fn advance(survey: &Survey<'_>) -> Option<Changes> {
    let Survey { spec, now, .. } = survey;
    if !survey.fleet.awaits_founders() {
        return None;
    }
    let wanted = brokers(spec, now.key, now.read, &Phase::Waiting);
    if source(spec).is_some()
        || spec.backup.is_none()
        || !wanted.keys().eq(survey.fleet.brokers.keys())
    {
        return Some(begin_anew(survey, "the spec has changed"));
    }
    let mut fleet = inquiry::is_clear(survey).then(|| survey.fleet.clone())?;
    let entry = now
        .decision(permit_founders(&mut fleet))
        .because("no backups are known that it would pass over");
    Some(vec![Change::Fleet(fleet), Change::Decide(entry)])
}

pub fn begin_anew(survey: &Survey<'_>, why: &str) -> Changes {
    let mut fleet = survey.fleet.clone();
    let what = choose_founders(&mut fleet, survey.spec, survey.now);
    vec![
        Change::Fleet(fleet),
        Change::Decide(survey.now.decision(what).because(why)),
    ]
}

/// Every broker that the spec asks for.
pub fn brokers(
    spec: &Spec,
    key: &ClusterKey,
    incarnation: Revision,
    phase: &Phase,
) -> BTreeMap<String, Broker> {
    let broker = |(pool, ordinal)| {
        let broker = Broker::new(pool, ordinal, incarnation, phase.clone());
        (key.broker_name(pool, ordinal), broker)
    };
    spec.brokers().map(broker).collect()
}

pub fn source(spec: &Spec) -> Option<RestoreSource> {
    let source = spec.source.as_ref()?;
    Some(match &source.backup {
        Some(backup) => RestoreSource::Backup {
            store: backup.store.clone(),
            goal: backup.goal().ok()?,
            lineage: backup.lineage.clone().filter(|it| !it.is_empty()),
            ignored: source.ignored_lineages(),
        },
        None => RestoreSource::File {
            store: source.store()?.clone(),
        },
    })
}

/// The best broker to read that source, and whether its member is known to have the keys.
pub fn seed(spec: &Spec, source: &RestoreSource, now: &Situation<'_>) -> Option<(String, bool)> {
    let pools = spec.pools.iter().filter(|pool| pool.replicas > 0);
    let seeds = pools.map(|pool| {
        let has_keys = (now.report(&pool.member).zip(source.store()))
            .and_then(|(it, store)| it.has_keys_to(store));
        (now.key.broker_name(&pool.name, 0), has_keys == Some(true))
    });
    seeds.min_by_key(|(_, has_keys)| !has_keys)
}

fn adopt(mut engine: Engine, spec: &Spec, now: &Situation<'_>) -> Result<Engine, Problem> {
    let refusal = |reason, Problem { message, .. }| {
        Problem::new(
            reason,
            format!("an engine of this name is here already: {message}"),
        )
    };
    checks::check_fit(spec, &engine.fleet).map_err(|it| refusal(Reason::LeftoversFound, it))?;
    checks::check_image(spec, &engine.fleet, None, now).map_err(|it| refusal(it.reason, it))?;
    versions::check_readable(&engine, now).map_err(|it| refusal(it.reason, it))?;
    consent::check_adoption(&engine.fleet, spec, now).map_err(|it| refusal(it.reason, it))?;
    if !engine.fleet.is_whole() {
        return Err(Problem::new(
            Reason::LeftoversFound,
            "the shared Secret of an earlier engine is damaged; restore it from another member",
        ));
    }
    // Nothing says what the lost spec allowed, so any difference may have taken a right away.
    let has_users = engine.fleet.timeline().is_some() || engine.fleet.restore.is_some();
    if let Some(clients) = &mut engine.fleet.clients {
        clients.is_revoking |= has_users && clients.given_at(&clients.accounts(spec)).is_none();
    }
    if std::mem::take(&mut engine.fleet.abandoned) {
        for broker in (engine.fleet.brokers.values_mut()).filter(|broker| !broker.is_waiting()) {
            // One that was deleted in mid-restart is still ours to give its work back.
            broker.absence.get_or_insert(Absence::Starting);
        }
    }
    Ok(engine)
}
