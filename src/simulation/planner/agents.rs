//! The agents and their store, and the person who asks for a restore.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::member::Link;
use super::world::{World, authorities};
use crate::api::{
    ArchiveOrder, BackupStatus, ClusterCommand, Digest, Directory, JobResult, Lineage, Point,
    Reason, RestoreSource, SeedOrder, Seeded, Task, Verdict, Volume, Way,
};
use crate::names::Revision;
use crate::plan::commands::{self, Circumstances, Refusal};
use crate::plan::{Archiving, JobState, Seeding};

#[derive(Default)]
pub struct Store {
    pub is_broken: bool,
    /// The brokers whose volumes have no room for another directory.
    pub full_volumes: BTreeSet<String>,
    /// The newest point of each timeline, by its generation and id.
    points: BTreeMap<(u32, String), Point>,
    /// The last second of each lineage.
    ends: BTreeMap<String, u64>,
}

/// What one member's agents last said.
#[derive(Default)]
pub struct Agents {
    pub archiving: Option<Box<(Digest, Archiving)>>,
    pub seeding: Option<Box<(Digest, Seeding)>>,
    pub jobs: BTreeMap<Digest, JobState>,
}

impl Store {
    pub fn latest(&self) -> Option<Point> {
        self.points.values().next_back().cloned()
    }

    pub fn lineages(&self, ignored: &BTreeSet<String>) -> Vec<Lineage> {
        let all = self.ends.iter().filter(|(id, _)| !ignored.contains(*id));
        let mut all = Vec::from_iter(all.map(|(id, end)| Lineage {
            id: id.clone(),
            until: Timestamp::from_second(*end as i64).unwrap(),
        }));
        all.sort_by_key(|it| Reverse(it.until));
        all
    }
}

impl World {
    pub fn run_agents(&mut self, member: usize) {
        let sets = || (self.members[member].pools.values()).flat_map(|pool| &pool.rendered);
        let archive = sets().find_map(|set| set.archive.clone());
        let seed = sets().find_map(|set| set.seed.clone());
        let jobs = Vec::from_iter(sets().flat_map(|set| set.jobs.clone()));

        let done = jobs
            .iter()
            .map(|(broker, order)| (order.digest_for(broker), self.do_job(broker, &order.task)));
        self.members[member].agents.jobs = BTreeMap::from_iter(Vec::from_iter(done));
        self.members[member].agents.archiving =
            archive.map(|order| Box::new((Digest::of(&order), self.archive(member, &order))));
        let earlier = self.members[member].agents.seeding.take();
        let Some(order) = seed else { return };
        let digest = Digest::of(&order);
        self.members[member].agents.seeding = match earlier.filter(|it| it.0 == digest) {
            // Its pod has ended.
            Some(done) if matches!(done.1, Seeding::Done(_)) => Some(done),
            _ if self.dice.chance(30) => Some(Box::new((digest, self.seed(member, &order)))),
            earlier => earlier,
        };
    }

    fn do_job(&mut self, broker: &str, task: &Task) -> JobState {
        let delete = match task {
            Task::Volume { delete } => delete,
            Task::Prefix { .. } => return JobState::Failed("the model has no keys".to_owned()),
            Task::Lineages { .. } if self.store.is_broken => {
                return JobState::Failed("the store is down".to_owned());
            }
            Task::Lineages { ignored, .. } => {
                return JobState::Done(JobResult::Lineages(self.store.lineages(ignored)));
            }
            Task::Version { image, .. } => {
                return match image.split_once(":v") {
                    Some((_, version)) => JobState::Done(JobResult::Version(version.to_owned())),
                    None => JobState::Waiting("there is no such image".to_owned()),
                };
            }
        };
        for name in delete.iter().map(|it| it.directory()) {
            if self.runs_on(broker, &name) {
                return JobState::Failed("an etcd is running on it".to_owned());
            }
            assert_ne!(
                self.recorded_directory(broker).as_ref(),
                Some(&name),
                "the directory of {broker} is pruned"
            );
            self.engine
                .volumes
                .entry(broker.to_owned())
                .or_default()
                .remove(&name);
        }
        JobState::Done(JobResult::Volume(self.volume(broker)))
    }

    /// `None` after `member recover`, until its member has been heard: the old group may have given it another.
    fn recorded_directory(&self, broker: &str) -> Option<String> {
        let stored = self
            .records
            .get(&self.key)
            .filter(|it| it.revision.epoch.0 == self.epoch)?;
        let fleet = stored.record().ok()?.fleet()?;
        let member = fleet.member_of(broker)?;
        let is_heard = fleet
            .group_recovery
            .as_ref()
            .is_none_or(|it| !it.unheard.contains(member));
        is_heard.then(|| fleet.brokers[broker].incarnation.directory())
    }

    fn runs_on(&self, broker: &str, directory: &str) -> bool {
        (self.engine.processes.get(broker)).is_some_and(|it| it.launch.directory == directory)
    }

    pub fn volume(&self, broker: &str) -> Volume {
        let directories = self.engine.volumes.get(broker).into_iter().flatten();
        let directories = directories.map(|(name, data)| Directory {
            timeline: None,
            incarnation: Revision::of_directory(name).unwrap(),
            bytes: 0,
            revision: data.filled.then_some(1),
            is_running: self.runs_on(broker, name),
        });
        Volume {
            free: if self.store.full_volumes.contains(broker) {
                0
            } else {
                1 << 40
            },
            directories: directories.collect(),
            omitted: 0,
        }
    }

    pub fn lacks_room_for(&self, broker: &str, directory: &str) -> bool {
        let has_it = self
            .engine
            .volumes
            .get(broker)
            .is_some_and(|it| it.contains_key(directory));
        self.store.full_volumes.contains(broker) && !has_it
    }

    fn archive(
        &mut self,
        member: usize,
        ArchiveOrder { timeline, .. }: &ArchiveOrder,
    ) -> Archiving {
        let mut views = self
            .engine
            .processes
            .keys()
            .filter_map(|it| self.engine.probe(member, it));
        let has_broker = views.any(|it| it.view.healthy && it.view.cluster_id == timeline.id);
        let known = (!self.store.is_broken).then(BackupStatus::default);
        if self.store.is_broken || !has_broker {
            let verdict = Verdict::no(Reason::BackupFailing, "no store, or no broker");
            return Archiving {
                verdict,
                known,
                answered: None,
            };
        }
        self.store.ends.insert(timeline.lineage.clone(), self.now);
        let point = Point {
            numbering: Default::default(),
            lineage: timeline.lineage.clone(),
            timeline: timeline.id.clone(),
            snapshot: "first".to_owned(),
            revision: 1,
        };
        self.store
            .points
            .insert((timeline.generation, timeline.id.clone()), point);
        Archiving {
            verdict: Verdict::yes(Reason::AsExpected, "all is archived"),
            known,
            answered: (self.members[member].record()).and_then(|it| it.assignment.as_ref()?.asked),
        }
    }

    fn seed(&mut self, member: usize, order: &SeedOrder) -> Seeding {
        let has = |directory: String| {
            let volume = self.engine.volumes.get(&order.broker);
            volume
                .and_then(|it| it.get(&directory))
                .is_some_and(|data| data.filled)
        };
        let lineage_until = match &order.source {
            RestoreSource::Backup { ignored, .. } => {
                self.store.lineages(ignored).first().map(|it| it.until)
            }
            _ => None,
        };
        let done = Seeding::Done(Seeded {
            lineage_until,
            ..Seeded::default()
        });
        let failure = match &order.source {
            _ if has(order.incarnation.directory()) => return done,
            _ if self.store.full_volumes.contains(&order.broker) => {
                return Seeding::NoRoom("it is full".to_owned());
            }
            RestoreSource::Volume { incarnation }
            | RestoreSource::Directory { incarnation, .. }
                if !has(incarnation.directory()) =>
            {
                "its volume is empty"
            }
            _ if order.check_only => return done,
            RestoreSource::Volume { incarnation }
            | RestoreSource::Directory { incarnation, .. }
                if self.runs_on(&order.broker, &incarnation.directory()) =>
            {
                "it still runs"
            }
            source if source.store().is_some() && self.store.is_broken => "the store is down",
            _ => {
                self.members[member].claims.insert(order.broker.clone());
                self.engine.plant(
                    &order.broker,
                    order.incarnation.directory(),
                    &order.token,
                    order.accounts.clone(),
                );
                return done;
            }
        };
        Seeding::Failed(failure.to_owned())
    }

    pub fn submit(&mut self, command: &ClusterCommand) -> Result<(), Refusal> {
        let circumstances = Circumstances {
            rules: crate::engine::rules,
            format: self.format(),
            fresh: Some(authorities(self.moment().read)),
            asker: self.asker(),
            moment: self.moment(),
        };
        let record = commands::note(&self.record(), command, &circumstances)?;
        if self.awaits_its_first_pass() {
            return Ok(());
        }
        self.log(format_args!("a command: {command:?}"));
        if let ClusterCommand::Restore { .. } = command {
            self.ledger.restores.asked.insert(self.moment().read);
        }
        self.commit(Some(&record));
        Ok(())
    }

    pub fn restore(&mut self) -> Result<(), Refusal> {
        let point = self.store.latest().ok_or(Refusal::NoBackup)?;
        self.ask_for(Way::Backup(point), false)
    }

    pub fn undo(&mut self) -> Result<(), Refusal> {
        let ancestry = self.record().fleet().and_then(|it| it.ancestry.clone());
        let mut left = ancestry.into_iter().flat_map(|it| it.directories);
        let way = left.find_map(|(broker, incarnation)| {
            let mut directories = self.volume(&broker).directories.into_iter();
            let directory = directories.find(|it| it.incarnation == incarnation)?;
            Some(Way::Directory { broker, directory })
        });
        self.ask_for(way.ok_or(Refusal::NoBackup)?, false)
    }

    /// Names every directory that does not run, whether or not the record gives it to its broker.
    pub fn prune(&mut self, broker: &str) -> Result<(), Refusal> {
        let directories = self.volume(broker).directories.into_iter();
        let idle = directories
            .filter(|it| !it.is_running)
            .map(|it| it.incarnation);
        self.submit(&ClusterCommand::Prune(
            [(broker.to_owned(), idle.collect())].into(),
        ))
    }

    /// From a broker that has its data, or else from the store.
    pub fn recover(&mut self) -> Result<(), Refusal> {
        let record = self.record();
        let mut survivors = commands::survivors(&record)
            .into_iter()
            .map(|(name, _)| name);
        let survivor = survivors.find(|name| {
            let directory = record.fleet().unwrap().brokers[*name]
                .incarnation
                .directory();
            let process = self.engine.processes.get(*name);
            let identity = self.engine.identity(name);
            process.is_some_and(|it| it.launch.directory == directory)
                && identity.is_some_and(|(cluster, id)| self.engine.holds_data(cluster, id))
        });
        let way = survivor
            .cloned()
            .map(Way::Survivor)
            .or(self.store.latest().map(Way::Backup));
        self.ask_for(way.ok_or(Refusal::NoBackup)?, true)
    }

    /// The person gives up every member whose brokers are out of reach, as the command advises.
    fn ask_for(&mut self, way: Way, recovery: bool) -> Result<(), Refusal> {
        let record = self.record();
        let fleet = record.fleet().ok_or(Refusal::NoEngine)?;
        let away = self
            .members
            .iter()
            .filter(|it| matches!(it.link, Link::Down | Link::Isolated));
        let mut lost = BTreeSet::from_iter(away.map(|member| member.name.clone()));
        lost.retain(|member| fleet.pools.values().any(|pool| pool.member == *member));
        let mut submit = |lost| {
            let (cluster_id, way) = (fleet.cluster_id().cloned(), Some(way.clone()));
            self.submit(&ClusterCommand::Restore {
                cluster_id,
                way,
                recovery,
                lost,
            })
        };
        submit(BTreeSet::new()).or_else(|_| submit(lost))
    }
}
