//! Planning in a group whose members run different versions of the operator.

use std::sync::Arc;

use crate::api::{Problem, Reason};
use crate::consensus::Format;
use crate::format;
use crate::format::Shared;
use crate::names::MemberName;
use crate::plan::observed::{Member, Presence, Report, Situation};
use crate::plan::record::{Engine, Record};
use crate::text::list;

/// The situation with each member unseen that has not read `record`.
///
/// Such a member finds nothing to report. If it alone holds the volumes of an earlier engine,
/// believing it would found an empty one.
pub fn without_non_readers<'a>(record: Option<&Record>, now: &Situation<'a>) -> Situation<'a> {
    let mut members = now.members.clone();
    // Only two formats take part, and the newer reads every record.
    let needs_newest =
        record.is_some_and(|it| !format::is_readable(it, now.format().max(Format::RELEASED)));
    let oldest_reader = if needs_newest {
        Format::NEWEST
    } else {
        Format::RELEASED
    };
    for (name, member) in &mut members {
        if let Some(presence) = absence(name, member, record, oldest_reader) {
            member.presence = presence;
        }
    }
    Situation { members, ..*now }
}

fn absence(
    name: &MemberName,
    member: &Member,
    record: Option<&Record>,
    oldest_reader: Format,
) -> Option<Presence> {
    let Presence::Seen(report) = &member.presence else {
        return None;
    };
    if member.format < oldest_reader
        || record.is_some_and(|record| report.missed_by(record).is_some())
    {
        return Some(Presence::Dark);
    }
    match report.unwatched {
        true => record
            .is_some_and(|record| needs(record, name))
            .then_some(Presence::Dark),
        false => report.unread.then_some(Presence::Missed),
    }
}

/// Whether that member has, or is to have, anything of this StretchCluster that matters.
fn needs(record: &Record, member: &MemberName) -> bool {
    record.holders.contains(member)
        || record
            .fleet()
            .is_some_and(|fleet| fleet.has_pool_in(member))
        || record
            .spec()
            .is_some_and(|it| it.has_pool_in(member) || it.client_members.contains(member))
}

/// Names the members whose operator can take no part. One can have gone back to an earlier version since
/// the `last` record was written.
pub fn check_members(
    last: Option<&Record>,
    record: &Record,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    check_supported(now)?;
    last.into_iter()
        .try_for_each(|last| check_readable(last, now))?;
    check_read(now)?;
    check_watched(record, now)
}

/// Names the members that are needed, and whose operator leaves the namespace alone.
fn check_watched(record: &Record, now: &Situation<'_>) -> Result<(), Problem> {
    let blind = now
        .reports()
        .filter(|(member, report)| report.unwatched && needs(record, member));
    let (blind, namespace) = (list(blind.map(|(member, _)| member)), &now.key.namespace);
    if blind.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the operator in {blind} does not watch the namespace {namespace}, so nothing is done there; add \
         it to watchNamespaces, and upgrade the chart"
    );
    Err(Problem::new(Reason::NotManaged, message))
}

/// Names the members whose operator is older than the last release. They take no part.
fn check_supported(now: &Situation<'_>) -> Result<(), Problem> {
    let too_old = names(now, |member| member.format < Format::RELEASED);
    if too_old.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the operator in {too_old} is older than commit 6bb4686, and cannot run beside this version; \
         upgrade every member to that commit first, or all of them to this version at once"
    );
    Err(Problem::new(Reason::OperatorTooOld, message))
}

/// Refuses what some member could not read, and names those members.
pub fn check_readable(value: &impl Shared, now: &Situation<'_>) -> Result<(), Problem> {
    let Some(needed) = format::needed_beyond(value, now.format()) else {
        return Ok(());
    };
    let word = needed.word.rsplit(['.', ':']).next().unwrap_or_default();
    check_format(needed.format, word, now)
}

/// Refuses `what` until every member has that format.
pub fn check_format(format: Format, what: &str, now: &Situation<'_>) -> Result<(), Problem> {
    if now.format() >= format {
        return Ok(());
    }
    let message = format!(
        "{what} needs a newer operator in {}; upgrade it there, or take that out",
        names(now, |member| member.format < format),
    );
    Err(Problem::new(Reason::OperatorTooOld, message))
}

/// A shared Secret that seems unreadable may only be newer than a member that has been rolled back.
pub fn check_all_read_secret(now: &Situation<'_>) -> Result<(), Problem> {
    if now.has_newest_format() {
        return Ok(());
    }
    let message = format!(
        "the Secret {}-shared of an earlier engine cannot be read; upgrade the operator in {}",
        now.key.name,
        names(now, |member| member.format < Format::NEWEST),
    );
    Err(Problem::new(Reason::OperatorTooOld, message))
}

/// Names the members that have said that they cannot read the record, or whose report the leader
/// cannot read.
fn check_read(now: &Situation<'_>) -> Result<(), Problem> {
    let unread = names(
        now,
        |member| matches!(&member.presence, Presence::Seen(report) if report.unread && !report.unwatched),
    );
    if unread.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the leader and the operator in {unread} cannot read each other's word on this \
         StretchCluster; run one version in every member"
    );
    Err(Problem::new(Reason::OperatorTooOld, message))
}

fn names(now: &Situation<'_>, is_meant: impl Fn(&Member) -> bool) -> String {
    let meant = now.members.iter().filter(|(_, member)| is_meant(member));
    list(meant.map(|(name, _)| name))
}

/// A report as a leader of that format can read it.
pub fn for_leader(report: Arc<Report>, leader: Format) -> Arc<Report> {
    let is_keyless = |engine: &Engine| leader < Format::NEWEST && engine.secrets.are_absent();
    let earlier = report.holdings.earlier_engine.as_ref();
    if format::is_readable(&*report, leader) && !earlier.is_some_and(|(_, it)| is_keyless(it)) {
        return report;
    }
    let mut report = format::lower(Arc::unwrap_or_clone(report), leader);
    // Without it, the leader finds leftovers that it can neither adopt nor found over.
    (report.holdings.earlier_engine)
        .take_if(|(_, engine)| is_keyless(engine) || !format::is_readable(&**engine, leader));
    Arc::new(report)
}
