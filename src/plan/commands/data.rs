//! The commands that back an engine's data up, put it back, or prune what is left of it.

use std::collections::{BTreeMap, BTreeSet};

use super::case::Case;
use super::refusal::{Refusal, require};
use crate::api::{ArchiveOrder, ConditionType, PrefixOrder, RestoreSource, Spec, Store, Task, Way};
use crate::consensus::Format;
use crate::names::{MemberName, Revision};
use crate::plan::backup::restore;
use crate::plan::record::{
    Assignment, Change, Changes, Fleet, Job, PrefixRestore, Purpose, Record, Restore,
};
use crate::text::list;

impl Case<'_> {
    pub fn back_up(&self) -> Result<Changes, Refusal> {
        let (assignment, _) = assignment(self.record, self.spec)?;
        let asked = Some(self.now.moment.read);
        Ok(vec![
            Change::Assignment(Some(Assignment {
                asked,
                ..assignment.clone()
            })),
            Change::Note(self.entry("backup now")),
        ])
    }

    pub fn inspect_volumes(&self) -> Result<Changes, Refusal> {
        require(!self.is_busy(), Refusal::Busy)?;
        let inspect = |name: &String| {
            (
                name.clone(),
                Task::Volume {
                    delete: BTreeSet::new(),
                },
            )
        };
        Ok(vec![
            self.job(self.fleet.brokers.keys().map(inspect).collect()),
        ])
    }

    /// A directory that the record gives a broker is never deleted, whatever a person was shown.
    pub fn prune(
        &self,
        directories: &BTreeMap<String, BTreeSet<Revision>>,
    ) -> Result<Changes, Refusal> {
        let Self { record, fleet, .. } = self;
        self.check_nothing_is_under_way()?;
        require(
            record.summary.holds(ConditionType::Available),
            Refusal::NoQuorum,
        )?;
        let mut tasks = BTreeMap::new();
        for (name, delete) in directories {
            let broker = fleet.brokers.get(name).filter(|_| {
                fleet
                    .member_of(name)
                    .is_some_and(|member| is_seen(record, member))
            });
            if let Some(in_use) = delete
                .iter()
                .find(|it| broker.is_none_or(|broker| broker.incarnation == **it))
            {
                return Err(Refusal::InUse(format!("{} of {name}", in_use.directory())));
            }
            tasks.insert(
                name.clone(),
                Task::Volume {
                    delete: delete.clone(),
                },
            );
        }
        let names = directories.iter().map(|(broker, its)| {
            format!("{broker} ({})", list(its.iter().map(|it| it.directory())))
        });
        Ok(vec![
            self.job(tasks),
            Change::Note(self.entry(&format!("prune {}", list(names)))),
        ])
    }

    pub fn restore_prefixes(
        &self,
        cluster_id: Option<&String>,
        order: &PrefixOrder,
    ) -> Result<Changes, Refusal> {
        let Self {
            record,
            spec,
            fleet,
            ..
        } = *self;
        PrefixOrder::check_prefixes(&order.prefixes).map_err(Refusal::Invalid)?;
        self.check_may_restore(cluster_id)?;
        let (_, broker) = source_and_seed(record, fleet, spec, &Way::Backup(order.point.clone()))?;
        let engine = ArchiveOrder {
            backup: spec.backup.clone().ok_or(Refusal::NoBackup)?,
            timeline: fleet.timeline().ok_or(Refusal::NoEngine)?,
        };
        let task = Task::Prefix {
            order: order.clone().into(),
            engine: engine.into(),
        };
        let mut changes = vec![self.job([(broker, task)].into())];
        if let Some(before) = order.previewed {
            // For the case that it fails halfway.
            let prefix_restore = Some(Box::new(PrefixRestore {
                prefixes: order.prefixes.clone(),
                before,
                may_have_created: true,
            }));
            let command = format!(
                "restore --prefix {}, from revision {}",
                list(&order.prefixes),
                order.point.revision
            );
            changes.extend([
                Change::Fleet(Fleet {
                    prefix_restore,
                    ..fleet.clone()
                }),
                Change::Note(self.entry(&command)),
            ]);
        }
        Ok(changes)
    }

    /// With no `way`, it only says whether one would be taken.
    pub fn restore(
        &self,
        cluster_id: Option<&String>,
        way: Option<&Way>,
        is_recovery: bool,
        lost: &BTreeSet<MemberName>,
    ) -> Result<Changes, Refusal> {
        let Self {
            record,
            spec,
            fleet,
            now,
            ..
        } = *self;
        self.check_may_restore(cluster_id)?;
        require(
            !is_recovery || !record.summary.holds(ConditionType::Available),
            if fleet.replication.is_some() {
                Refusal::HasPrimary
            } else {
                Refusal::HasQuorum
            },
        )?;
        check_lost(self, lost, is_recovery)?;
        let Some(way) = way else {
            return Ok(Changes::new());
        };
        let (source, seed) = source_and_seed(record, fleet, spec, way)?;
        let (purpose, verb) = match is_recovery {
            true => (Purpose::Recovering, "recover"),
            false => (Purpose::Restoring, "restore"),
        };
        let restore = Restore {
            lost: lost.clone(),
            accounts: (fleet.clients.is_some() && now.format == Format::NEWEST)
                .then(|| fleet.accounts(spec)),
            ..Restore::new(now.moment.read, purpose, source, seed)
        };
        let mut command = format!("{verb} from {}", restore.origin());
        if !lost.is_empty() {
            command += &format!(", with {} lost", list(lost));
        }
        let mut fleet = fleet.clone();
        fleet.end_restore(Some("another has taken its place".to_owned()));
        fleet.restore = Some(restore.into());
        Ok(vec![
            Change::Fleet(fleet),
            Change::Decide(self.entry(&command)),
        ])
    }

    pub fn call_off(&self) -> Result<Changes, Refusal> {
        let why = format!("it was called off by {}", self.now.asker);
        let entry = self.entry("restore --cancel");
        if let Some(mut job) = self
            .record
            .job
            .clone()
            .filter(|_| self.is_busy() && self.fleet.pending_restore().is_none())
        {
            job.call_off(&why);
            return Ok(vec![Change::Job(*job), Change::Note(entry)]);
        }
        let restore = self.fleet.restore.as_ref().ok_or(Refusal::NoRestore)?;
        require(!restore.has_switched(), Refusal::TooLate)?;
        let mut fleet = self.fleet.clone();
        fleet.end_restore(Some(why));
        Ok(vec![Change::Fleet(fleet), Change::Decide(entry)])
    }

    fn check_may_restore(&self, cluster_id: Option<&String>) -> Result<(), Refusal> {
        self.check_nothing_is_under_way()?;
        require(
            self.fleet.history_id().as_ref() == cluster_id,
            Refusal::OtherEngine,
        )?;
        require(!self.spec.is_paused(), Refusal::Paused)
    }

    fn check_nothing_is_under_way(&self) -> Result<(), Refusal> {
        require(self.fleet.pending_restore().is_none(), Refusal::UnderWay)?;
        require(!self.is_busy(), Refusal::Busy)
    }

    fn is_busy(&self) -> bool {
        self.record
            .job
            .as_ref()
            .is_some_and(|job| job.is_changing_something())
    }

    fn job(&self, tasks: BTreeMap<String, Task>) -> Change {
        Change::Job(Job::new(self.now.moment.read, self.now.moment.time, tasks))
    }
}

/// A recovery needs a word on every voter that cannot be seen. A restore can do without one on a
/// minority, since that can take no write.
fn check_lost(
    case: &Case<'_>,
    lost: &BTreeSet<MemberName>,
    is_recovery: bool,
) -> Result<(), Refusal> {
    let Case {
        record,
        fleet,
        rules,
        ..
    } = *case;
    for member in lost {
        require(!is_seen(record, member), Refusal::NotLost(member.clone()))?;
        require(
            fleet.has_pool_in(member),
            Refusal::NoBrokers(member.clone()),
        )?;
    }
    let is_accounted_for = |member: &MemberName| is_seen(record, member) || lost.contains(member);
    let mut unaccounted = restore::could_serve_alone(fleet, rules, is_accounted_for);
    if is_recovery {
        let voters = fleet.brokers.iter().filter(|(_, broker)| broker.votes());
        let members = voters.filter_map(|(name, _)| fleet.member_of(name));
        unaccounted.extend(members.filter(|member| !is_accounted_for(member)));
    }
    let members = list(&unaccounted | &lost.iter().collect());
    require(unaccounted.is_empty(), Refusal::Unaccounted { members })
}

/// A backup is read beside the pool that takes them, which is known to have the keys.
fn source_and_seed(
    record: &Record,
    fleet: &Fleet,
    spec: &Spec,
    way: &Way,
) -> Result<(RestoreSource, String), Refusal> {
    match way {
        Way::Backup(point) => {
            let (Assignment { pool, .. }, store) = assignment(record, spec)?;
            let seeds = fleet.brokers_of(pool);
            let seed = seeds
                .min_by_key(|(name, it)| (!record.summary.answering.contains(*name), it.ordinal));
            let (seed, _) =
                seed.ok_or_else(|| Refusal::NoAssignee(format!("pool {pool} has no broker")))?;
            let (store, point) = (store.clone(), point.clone());
            Ok((RestoreSource::Point { store, point }, seed.clone()))
        }
        Way::Survivor(name) => {
            let survivor = fleet
                .brokers
                .get(name)
                .filter(|_| survivors(record).iter().any(|it| it.0 == name));
            let incarnation = survivor
                .ok_or_else(|| Refusal::NoSurvivor(name.clone()))?
                .incarnation;
            Ok((RestoreSource::Volume { incarnation }, name.clone()))
        }
        Way::Directory { broker, directory } => {
            let is_there = fleet
                .member_of(broker)
                .is_some_and(|member| is_seen(record, member));
            let source = RestoreSource::Directory {
                incarnation: directory.incarnation,
                revision: (directory.revision.filter(|_| is_there))
                    .ok_or_else(|| Refusal::NoSurvivor(broker.clone()))?,
                is_running: directory.is_running,
            };
            Ok((source, broker.clone()))
        }
    }
}

/// The brokers that hold data of the engine, in members that can be seen.
pub fn survivors(record: &Record) -> Vec<(&String, &MemberName)> {
    let Some(fleet) = record.fleet() else {
        return Vec::new();
    };
    // Where the group chooses the primary, a broker stays lost when its volume is put back.
    let is_back = |name: &String| {
        let mut brokers = record.summary.status.brokers.iter().flatten();
        fleet.replication.is_some() && brokers.any(|it| it.name == *name && it.version.is_some())
    };
    let with_data = fleet
        .brokers
        .iter()
        .filter(|(name, it)| it.has_data() || is_back(name));
    let placed = with_data.filter_map(|(name, _)| Some((name, fleet.member_of(name)?)));
    placed
        .filter(|(_, member)| is_seen(record, member))
        .collect()
}

fn assignment<'a>(
    record: &'a Record,
    spec: &'a Spec,
) -> Result<(&'a Assignment, &'a Store), Refusal> {
    let backup = spec.backup.as_ref().ok_or(Refusal::NoBackup)?;
    let assignment = record.assignment.as_ref().ok_or_else(|| {
        let verdict = record.summary.verdicts.get(&ConditionType::BackedUp);
        Refusal::NoAssignee(verdict.map(|it| it.message.clone()).unwrap_or_default())
    })?;
    Ok((assignment, &backup.store))
}

fn is_seen(record: &Record, member: &MemberName) -> bool {
    let mut members = record.summary.status.members.iter().flatten();
    members.any(|it| it.name == member.as_str() && it.reachable)
}
