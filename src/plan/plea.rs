//! A person's plea for a whole engine: a snapshot now, a restore, the end of one, a job, or a rotation.
//!
//! It is judged by the record's summary, which is what that person has been shown.

use std::collections::{BTreeMap, BTreeSet};

use super::record::fleet::Fleet;
use super::record::job::Job;
use super::record::journal::{Asker, Entry, Kind, Moment};
use super::record::restore::{PrefixRestore, Purpose, Restore};
use super::record::{Life, Record};
use super::rotation;
use super::secrets::Authorities;
use super::view::Traits;
use crate::api::{ArchiveOrder, ConditionType, Plea, PrefixOrder, Spec, Stock, Store, Task, Way};
use crate::consensus::Format;
use crate::format;
use crate::names::{MemberName, Revision};
use crate::text::list;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the StretchCluster is being deleted")]
    Deleting,
    #[error("it has no engine yet")]
    NoEngine,
    #[error("backups, restores and recovery are for etcd alone")]
    NoAgent,
    #[error("it has no spec.backup")]
    NoBackup,
    #[error("no member takes its backups: {0}")]
    NoAssignee(String),
    #[error("some member runs an operator that is too old for this; upgrade it")]
    OperatorTooOld,
    #[error("spec.paused is set; take it off")]
    Paused,
    #[error("it is being founded from spec.source; change that instead")]
    BeingFounded,
    #[error("a restore is under way; wait for it, or call it off with `restore --cancel`")]
    UnderWay,
    #[error("no restore is under way")]
    NoRestore,
    #[error("the new engine has been started, so it is too late; run `restore --undo` instead")]
    TooLate,
    #[error("it has been restored since you were asked; look again")]
    OtherEngine,
    #[error("the engine has a quorum, so there is nothing to recover from")]
    HasQuorum,
    #[error("{0} answers, so it is not lost; take it out of --lost")]
    NotLost(MemberName),
    #[error("{0} has no broker of this StretchCluster; take it out of --lost")]
    NoBrokers(MemberName),
    #[error(
        "the brokers in {members} cannot be seen, and may still be taking writes. Make sure that \
         they are off, or that no client reaches them, and then pass --lost {}",
        members.replace(',', "")
    )]
    Unaccounted { members: String },
    #[error("{0} has no data that can be gone on from")]
    NoSurvivor(String),
    #[error(
        "another command is changing its data; wait for it, or call it off with `restore --cancel`"
    )]
    Busy,
    #[error("the engine has no quorum, so an old directory may be all that is left of its data")]
    NoQuorum,
    #[error("{0} is in use, or is of no broker that can be seen; look again")]
    InUse(String),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Rotation(#[from] rotation::Refusal),
}

/// What a plea is judged by, beside its record.
pub struct Circumstances {
    pub traits: Traits,
    /// The newest that every member reads.
    pub format: Format,
    /// CAs that nobody has seen yet. `None` without TLS.
    pub fresh: Option<Authorities>,
}

/// The record with the plea noted under the id `moment.read`.
pub fn note(
    record: &Record,
    plea: &Plea,
    Circumstances {
        traits,
        format,
        fresh,
    }: Circumstances,
    asker: Asker,
    moment: Moment,
) -> Result<Record, Refusal> {
    require(record.teardown().is_none(), Refusal::Deleting)?;
    let is_possible = traits.has_agent || matches!(plea, Plea::Rotate(_));
    require(is_possible, Refusal::NoAgent)?;
    let (spec, mut next) = (record.spec().ok_or(Refusal::NoEngine)?, record.clone());
    let Life::Running(_, engine) = &mut next.life else {
        return Err(Refusal::NoEngine);
    };
    let fleet = &mut engine.fleet;
    let is_founding = fleet
        .pending_restore()
        .is_some_and(|it| it.purpose == Purpose::Founding);
    require(!is_founding, Refusal::BeingFounded)?;
    let entry = |what: &str| Entry::new(moment, Kind::Command, what).asked_by(asker.clone());

    let is_busy = record
        .job
        .as_ref()
        .is_some_and(|job| job.is_changing_something());
    let job = |tasks| Some(Box::new(Job::new(moment.read, moment.time, tasks)));

    match plea {
        Plea::InspectVolumes => {
            require(!is_busy, Refusal::Busy)?;
            let inspect = |name: &String| {
                (
                    name.clone(),
                    Task::Volume {
                        delete: BTreeSet::new(),
                    },
                )
            };
            next.job = job(fleet.brokers.keys().map(inspect).collect());
        }
        Plea::Prune(directories) => {
            require(!is_busy, Refusal::Busy)?;
            require(fleet.pending_restore().is_none(), Refusal::UnderWay)?;
            require(
                record.summary.holds(ConditionType::Available),
                Refusal::NoQuorum,
            )?;
            next.job = job(prunings(record, fleet, directories)?);
            let names = directories.iter().map(|(broker, its)| {
                format!("{broker} ({})", list(its.iter().map(|it| it.directory())))
            });
            next.journal.note(entry(&format!("prune {}", list(names))));
        }
        Plea::RestorePrefixes { cluster_id, order } => {
            PrefixOrder::check_prefixes(&order.prefixes).map_err(Refusal::Invalid)?;
            require(!is_busy, Refusal::Busy)?;
            require(fleet.pending_restore().is_none(), Refusal::UnderWay)?;
            require(
                fleet.cluster_id() == cluster_id.as_ref(),
                Refusal::OtherEngine,
            )?;
            require(!spec.is_paused(), Refusal::Paused)?;
            let (_, broker) =
                stock_and_seed(record, fleet, &spec, &Way::Backup(order.point.clone()))?;
            let engine = ArchiveOrder {
                backup: spec.backup.clone().ok_or(Refusal::NoBackup)?,
                timeline: fleet.timeline().ok_or(Refusal::NoEngine)?,
            };
            let task = Task::Prefix {
                order: order.clone().into(),
                engine: engine.into(),
            };
            next.job = job([(broker, task)].into());
            if let Some(before) = order.previewed {
                // For the case that it fails halfway.
                fleet.prefix_restore = Some(Box::new(PrefixRestore {
                    prefixes: order.prefixes.clone(),
                    before,
                    may_have_created: true,
                }));
                let (prefixes, revision) = (list(&order.prefixes), order.point.revision);
                next.journal.note(entry(&format!(
                    "restore --prefix {prefixes}, from revision {revision}"
                )));
            }
        }
        Plea::CallOffRestore if fleet.pending_restore().is_none() && is_busy => {
            let why = format!("it was called off by {asker}");
            next.job.iter_mut().for_each(|job| job.call_off(&why));
            next.journal.note(entry("restore --cancel"));
        }
        Plea::Rotate(rotate) => {
            let rotated = rotation::note(record, rotate, fresh, asker, moment)?;
            next = format::lower_if_enough(rotated, format);
        }
        Plea::BackUp => {
            assigned_pool(record, &spec)?;
            next.assignment
                .iter_mut()
                .for_each(|it| it.asked = Some(moment.read));
            next.journal.note(entry("backup now"));
        }
        Plea::CallOffRestore => {
            let restore = fleet.restore.as_ref().ok_or(Refusal::NoRestore)?;
            require(!restore.has_switched(), Refusal::TooLate)?;
            fleet.end_restore(Some(format!("it was called off by {asker}")));
            next.journal.decide(entry("restore --cancel"));
        }
        Plea::Restore {
            cluster_id,
            way,
            recovery,
            lost,
        } => {
            require(fleet.pending_restore().is_none(), Refusal::UnderWay)?;
            require(!is_busy, Refusal::Busy)?;
            require(
                fleet.cluster_id() == cluster_id.as_ref(),
                Refusal::OtherEngine,
            )?;
            require(!spec.is_paused(), Refusal::Paused)?;
            require(
                !recovery || !record.summary.holds(ConditionType::Available),
                Refusal::HasQuorum,
            )?;
            check_lost(record, fleet, lost, *recovery)?;
            let (stock, seed) = match way {
                Some(way) => stock_and_seed(record, fleet, &spec, way)?,
                None => return Ok(record.clone()),
            };
            let purpose = match recovery {
                true => Purpose::Recovering,
                false => Purpose::Restoring,
            };
            let restore = Restore {
                lost: lost.clone(),
                accounts: (fleet.clients.is_some() && format == Format::NEWEST)
                    .then(|| fleet.accounts(&spec)),
                ..Restore::new(moment.read, purpose, stock, seed)
            };
            let mut what = format!(
                "{} from {}",
                if *recovery { "recover" } else { "restore" },
                restore.origin()
            );
            if !lost.is_empty() {
                what += &format!(", with {} lost", list(lost));
            }
            fleet.end_restore(Some("another has taken its place".to_owned()));
            fleet.restore = Some(restore.into());
            next.journal.decide(entry(&what));
        }
    }
    // A member that cannot read the last record loses nothing by the next.
    let is_too_new = !format::is_readable(&next, format) && format::is_readable(record, format);
    require(!is_too_new, Refusal::OperatorTooOld)?;
    Ok(next)
}

/// A directory that the record gives a broker is never deleted, whatever a person was shown.
fn prunings(
    record: &Record,
    fleet: &Fleet,
    directories: &BTreeMap<String, BTreeSet<Revision>>,
) -> Result<BTreeMap<String, Task>, Refusal> {
    let tasks = directories.iter().map(|(name, delete)| {
        let broker = (fleet.brokers.get(name))
            .filter(|_| fleet.member_of(name).is_some_and(|it| is_seen(record, it)));
        let in_use = delete
            .iter()
            .find(|it| broker.is_none_or(|broker| broker.incarnation == **it));
        match in_use {
            Some(in_use) => Err(Refusal::InUse(format!("{} of {name}", in_use.directory()))),
            None => Ok((
                name.clone(),
                Task::Volume {
                    delete: delete.clone(),
                },
            )),
        }
    });
    tasks.collect()
}

/// A recovery needs a word on every voter that cannot be seen. A restore can do without one on a
/// minority, since that can take no write.
fn check_lost(
    record: &Record,
    fleet: &Fleet,
    lost: &BTreeSet<MemberName>,
    is_recovery: bool,
) -> Result<(), Refusal> {
    for member in lost {
        require(!is_seen(record, member), Refusal::NotLost(member.clone()))?;
        let has_pool = fleet.pools.values().any(|pool| pool.member == *member);
        require(has_pool, Refusal::NoBrokers(member.clone()))?;
    }
    let is_accounted_for = |member: &MemberName| is_seen(record, member) || lost.contains(member);
    let mut unaccounted = fleet.unconfirmed_quorum(is_accounted_for);
    if is_recovery {
        let voters = fleet.brokers.iter().filter(|(_, broker)| broker.votes());
        let members = voters.filter_map(|(name, _)| fleet.member_of(name));
        unaccounted.extend(members.filter(|member| !is_accounted_for(member)));
    }
    let members = list(&unaccounted | &lost.iter().collect());
    require(unaccounted.is_empty(), Refusal::Unaccounted { members })
}

/// A backup is read beside the pool that takes them, which is known to have the keys.
fn stock_and_seed(
    record: &Record,
    fleet: &Fleet,
    spec: &Spec,
    way: &Way,
) -> Result<(Stock, String), Refusal> {
    match way {
        Way::Backup(point) => {
            let (pool, store) = assigned_pool(record, spec)?;
            let seeds = fleet.brokers_of(pool);
            let seed = seeds
                .min_by_key(|(name, it)| (!record.summary.answering.contains(*name), it.ordinal));
            let (seed, _) =
                seed.ok_or_else(|| Refusal::NoAssignee(format!("pool {pool} has no broker")))?;
            let (store, point) = (store.clone(), point.clone());
            Ok((Stock::Point { store, point }, seed.clone()))
        }
        Way::Survivor(name) => {
            let survivor = fleet
                .brokers
                .get(name)
                .filter(|_| survivors(record).iter().any(|it| it.0 == name));
            let incarnation = survivor
                .ok_or_else(|| Refusal::NoSurvivor(name.clone()))?
                .incarnation;
            Ok((Stock::Volume { incarnation }, name.clone()))
        }
        Way::Directory { broker, directory } => {
            let is_there = fleet
                .member_of(broker)
                .is_some_and(|member| is_seen(record, member));
            let stock = Stock::Directory {
                incarnation: directory.incarnation,
                revision: (directory.revision.filter(|_| is_there))
                    .ok_or_else(|| Refusal::NoSurvivor(broker.clone()))?,
                is_running: directory.is_running,
            };
            Ok((stock, broker.clone()))
        }
    }
}

/// The brokers that hold data of the engine, in members that can be seen.
pub fn survivors(record: &Record) -> Vec<(&String, &MemberName)> {
    let Some(fleet) = record.fleet() else {
        return Vec::new();
    };
    let with_data = fleet.brokers.iter().filter(|(_, it)| it.has_data());
    let placed = with_data.filter_map(|(name, _)| Some((name, fleet.member_of(name)?)));
    placed
        .filter(|(_, member)| is_seen(record, member))
        .collect()
}

fn assigned_pool<'a>(record: &'a Record, spec: &'a Spec) -> Result<(&'a str, &'a Store), Refusal> {
    let backup = spec.backup.as_ref().ok_or(Refusal::NoBackup)?;
    let assignment = record.assignment.as_ref().ok_or_else(|| {
        let verdict = record.summary.verdicts.get(&ConditionType::BackedUp);
        Refusal::NoAssignee(verdict.map(|it| it.message.clone()).unwrap_or_default())
    })?;
    Ok((&assignment.pool, &backup.store))
}

fn is_seen(record: &Record, member: &MemberName) -> bool {
    let mut members = record.summary.status.members.iter().flatten();
    members.any(|it| it.name == member.as_str() && it.reachable)
}

fn require(holds: bool, refusal: Refusal) -> Result<(), Refusal> {
    holds.then_some(()).ok_or(refusal)
}
