//! One cluster: its operator's copy of the record, its pools and pods, and its reports.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use super::broker::{Disk, Process, seeded};
use super::ledger::{Ledger, end_of};
use crate::api::{
    Action, Digest, NodePoolSpec, NodePoolStatus, Outcome, RawSpec, RestoreSource, Seeded,
    SeededLog, StepStatus,
};
use crate::engine::internals::{Data, Order};
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{CopyReport, Engine, Exit, Holdings, Layout, PodReport, Record, Report, Seeding};
use crate::simulation::dice::Dice;

pub struct Member {
    pub name: MemberName,
    /// Until when its operator, or all of it, is cut off, and until when nothing in it runs.
    pub operator_cut_until: u64,
    pub operator_stopped_until: u64,
    pub isolated_until: u64,
    pub halted_until: u64,
    pub known: Option<(Revision, Arc<Record>)>,
    written: Option<Revision>,
    pub shared: Option<(Revision, Engine)>,
    pool: Option<NodePoolSpec>,
    done: Option<StepStatus>,
    seeding: Option<(Digest, Seeding)>,
    pub report: Option<Arc<Report>>,
}

/// A broker's name, with its volume, its pod and its container.
#[derive(Default)]
pub struct Seat {
    pub member: usize,
    pub volume: BTreeMap<String, Disk>,
    pub snapshot: Option<BTreeMap<String, Disk>>,
    pub pod: Option<Pod>,
    pub process: Option<Process>,
    pub down_until: u64,
    pub cut_until: u64,
    pub slow_until: u64,
    pub stalled_until: u64,
}

pub struct Pod {
    uid: String,
    template: Digest,
    /// Its file, which a kubelet refreshes late: the directory, and whether it has a permit.
    file: (String, bool),
    exit: Option<Exit>,
}

pub type Seats = BTreeMap<String, Seat>;

impl Seat {
    pub fn disk(&self) -> Option<&Disk> {
        self.volume.get(&self.process.as_ref()?.directory)
    }

    pub fn running(&mut self) -> Option<(&mut Process, &mut Disk)> {
        let process = self.process.as_mut()?;
        let disk = self.volume.entry(process.directory.clone()).or_default();
        Some((process, disk))
    }

    pub fn delete_pod(&mut self) {
        (self.pod, self.process) = (None, None);
    }

    pub fn offer(&mut self, order: Order, takes_any: bool) {
        if let Some((_, disk)) = self.running().filter(|(process, disk)| {
            takes_any || order.supersedes(disk.order.as_ref(), &process.directory)
        }) {
            disk.order = Some(order);
        }
    }
}

impl Member {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.parse().unwrap(),
            operator_cut_until: 0,
            operator_stopped_until: 0,
            isolated_until: 0,
            halted_until: 0,
            known: None,
            written: None,
            shared: None,
            pool: None,
            done: None,
            seeding: None,
            report: None,
        }
    }

    pub fn is_in_touch(&self, now: u64) -> bool {
        self.operator_cut_until
            .max(self.isolated_until)
            .max(self.halted_until)
            .max(self.operator_stopped_until)
            <= now
    }

    pub fn forget_raft_state(&mut self) {
        (self.known, self.written, self.report) = (None, None, None);
    }

    pub fn project(&mut self, key: &ClusterKey) {
        let Some((revision, record)) = self
            .known
            .as_ref()
            .filter(|(revision, _)| self.written != Some(*revision))
        else {
            return;
        };
        self.written = Some(*revision);
        if let Some((engine, layout)) = record.engine().zip(Layout::of(key, record, &self.name)) {
            if self.shared.as_ref().is_none_or(|(_, held)| held != engine) {
                self.shared = Some((*revision, engine.clone()));
            }
            self.pool = layout.pools.into_iter().next();
        }
    }

    /// Does the step, and what a StatefulSet and a kubelet would.
    pub fn act(&mut self, index: usize, seats: &mut Seats, now: u64, dice: &mut Dice) {
        let brokers = self.pool.iter().flat_map(|pool| {
            pool.brokers
                .iter()
                .take(pool.replicas as usize)
                .map(move |it| (pool, it))
        });
        let brokers = Vec::from_iter(brokers);
        for (_, seat) in seats.iter_mut().filter(|(name, seat)| {
            seat.member == index && brokers.iter().all(|(_, it)| it.name != **name)
        }) {
            seat.delete_pod();
        }
        if let Some(step) = self
            .pool
            .as_ref()
            .and_then(|it| it.step.as_ref())
            .filter(|step| self.done.as_ref().is_none_or(|it| it.id != step.id))
        {
            if let Action::Restart { broker, pod, .. } = &step.action {
                seats
                    .get_mut(broker)
                    .filter(|seat| seat.pod.as_ref().is_some_and(|it| it.uid == *pod))
                    .into_iter()
                    .for_each(Seat::delete_pod);
            }
            self.done = Some(StepStatus {
                id: step.id,
                outcome: Outcome::Done { id: None },
            });
        }
        for (pool, broker) in brokers {
            let seat = seats.entry(broker.name.clone()).or_insert_with(|| Seat {
                member: index,
                ..Seat::default()
            });
            let file = (broker.incarnation.clone(), broker.permit.is_some());
            let pod = seat.pod.get_or_insert_with(|| Pod {
                uid: format!("{}-{now}", broker.name),
                template: pool.template.clone(),
                file: file.clone(),
                exit: None,
            });
            if dice.chance(15) {
                pod.file = file;
            }
            if seat.process.is_none() && seat.down_until <= now && dice.chance(40) {
                let (directory, has_permit) = &pod.file;
                let is_empty = seat
                    .volume
                    .get(directory)
                    .is_none_or(|it| it.data == Data::None);
                pod.exit = (is_empty && !has_permit).then_some(Exit::NoData);
                seat.process = pod.exit.is_none().then(|| Process::new(directory.clone()));
            }
        }
    }

    /// What a seeder would do.
    pub fn seed(&mut self, member: usize, seats: &mut Seats, ledger: &mut Ledger) -> Option<()> {
        let order = self.pool.as_ref()?.seed.as_ref()?;
        let digest = Digest::of(order);
        let RestoreSource::Point { point, .. } = &order.source else {
            return None;
        };
        let volume = &mut seats
            .entry(order.broker.clone())
            .or_insert_with(|| Seat {
                member,
                ..Seat::default()
            })
            .volume;
        let system = self.known.as_ref()?.1.cluster_id()?.clone();
        let log = ledger.archives[&point.timeline][..point.revision as usize].to_vec();
        let disk = volume
            .entry(order.incarnation.directory())
            .or_insert_with(|| seeded(system.clone(), log, ledger));
        let log = Some(SeededLog {
            system,
            timeline: end_of(&disk.log).timeline,
        });
        let done = Seeding::Done(Seeded {
            parent: Some(point.clone()),
            log,
            ..Seeded::default()
        });
        self.seeding = Some((digest, done));
        Some(())
    }

    /// The orders that it may give: those that its shared Secret has.
    pub fn order_for(&self, broker: &str) -> Option<Order> {
        let order = Order::of(self.known.as_ref()?.1.fleet()?, broker)?;
        (self.shared.as_ref()?.0 > order.serial).then_some(order)
    }

    pub fn look(&mut self, index: usize, seats: &Seats, authored: Option<&(RawSpec, Digest)>) {
        let record = self.known.as_ref().map(|(_, record)| record);
        let own = || seats.iter().filter(|(_, seat)| seat.member == index);
        let pods = own().filter_map(|(name, seat)| {
            let pod = seat.pod.as_ref()?;
            let report = PodReport {
                uid: pod.uid.clone(),
                template: Some(pod.template.clone()),
                address: Some(Ipv4Addr::LOCALHOST.into()),
                running: seat.process.is_some(),
                ready: seat.process.as_ref().is_some_and(Process::is_ready),
                exit: pod.exit,
                view: seat
                    .process
                    .as_ref()
                    .map(|it| it.view(name, seat.disk().unwrap_or(&Disk::default()))),
                ..PodReport::default()
            };
            Some((name.clone(), report))
        });
        let copy = authored.map(|(spec, digest)| CopyReport {
            digest: digest.clone(),
            is_mirror: false,
            deleted: false,
            spec: Some(spec.clone()),
            withheld: None,
            refusal: None,
            manager: None,
            labels: Default::default(),
            largest_field: None,
            version: None,
        });
        let status = NodePoolStatus {
            step: self.done.clone(),
            ..NodePoolStatus::default()
        };
        let earlier = self
            .shared
            .as_ref()
            .filter(|_| record.is_some_and(|it| it.engine().is_none()));
        let report = Report {
            acted_on: self.written,
            copy,
            pools: self
                .pool
                .iter()
                .map(|pool| (pool.pool.clone(), status.clone()))
                .collect(),
            pods: pods.collect(),
            is_budget_closed: true,
            store_secrets: [("store".to_owned(), true)].into(),
            seeding: self.seeding.clone().map(Box::new),
            holdings: Holdings {
                volumes: own().next().is_some(),
                shared_secret: self.shared.is_some(),
                earlier_engine: earlier
                    .map(|(revision, engine)| (*revision, engine.clone().into())),
                ..Holdings::default()
            },
            ..Report::default()
        };
        if self.report.as_deref() != Some(&report) {
            self.report = Some(Arc::new(report));
        }
    }
}
