//! Plays a script. Once its faults have ended, the engine must commit again, with every standby equal to the primary.
//! It may need a person only if a volume was wiped.

use serde_json::json;

use super::broker::{Postgres, whole};
use super::member::{Member, Seat};
use super::script::{Event, MEMBERS, Script, Whom};
use super::world::World;
use crate::api::{ClusterCommand, ConditionType, Numbering, Point, RawSpec, Way};
use crate::consensus::Format;
use crate::engine::internals::Duty;
use crate::plan::commands::broker::{self, RequestKind};
use crate::plan::commands::{self, Circumstances};
use crate::plan::journal::{Asker, Basis};
use crate::plan::record::{Broker, Phase};

/// In ticks. Damping can hold a failover back for 160 s.
const LONGEST_RECOVERY: u64 = 2400;
const REST: u64 = 40;

struct Play {
    world: World,
    pools: Vec<u32>,
    minimum: u32,
    images: u32,
    has_wiped: bool,
    /// The spec gets them once the engine is open, in a script that restores.
    wants_backups: bool,
    has_backups: bool,
    /// Each waits for a promotion, and then for its tick.
    traps: Vec<(u64, Event)>,
    sprung: Vec<(u64, Event)>,
}

/// Panics if a promise is broken. Returns how many primaries there have been.
pub fn play(script: &Script, broken: Option<u8>, verbose: bool) -> u32 {
    let world = World::new(script, broken, verbose);
    let mut play = Play {
        world,
        pools: script.pools.clone(),
        minimum: script.minimum,
        images: 0,
        has_wiped: false,
        has_backups: false,
        wants_backups: script
            .events
            .iter()
            .any(|(_, it)| matches!(it, Event::Restore(_))),
        traps: Vec::new(),
        sprung: Vec::new(),
    };
    play.apply();
    // Most scripts meet an engine that is founded.
    if !script.schedule.is_multiple_of(8) {
        assert!(
            play.comes_to_rest(),
            "not founded: {}",
            play.world.describe()
        );
    }
    play.world.epoch = play.world.now;
    for (tick, event) in &script.events {
        while play.world.now < play.world.epoch + tick {
            play.tick();
        }
        play.cause(event);
    }
    (0..REST * 3).for_each(|_| play.tick());
    play.calm();
    play.world
        .record
        .as_ref()
        .and_then(|it| it.replication())
        .map_or(0, |it| it.timeline - 1)
}

impl Play {
    fn apply(&mut self) {
        let pools = MEMBERS
            .iter()
            .zip(&self.pools)
            .filter(|(_, count)| **count > 0);
        let pools = Vec::from_iter(
            pools.map(|(name, count)| json!({"name": name, "member": name, "replicas": count})),
        );
        let minimum = self.minimum.min(pools.len().max(2) as u32);
        let mut spec = json!({
            "engine": "postgres", "image": format!("postgres:18.{}", self.images), "pools": pools,
            "durability": {"minimumMembers": minimum}, "disruptionBudget": {"enabled": false},
        });
        self.has_backups |= self.wants_backups && self.world.holds(ConditionType::Available);
        if self.has_backups {
            spec["backup"] = json!({"url": "s3://backups/db", "secretName": "store"});
        }
        let spec = RawSpec::new(spec);
        self.world.authored = Some((spec.clone(), spec.digest()));
    }

    fn tick(&mut self) {
        let chosen = |world: &World| {
            world
                .record
                .as_ref()?
                .replication()
                .filter(|it| it.transition.is_none())
                .map(|it| it.timeline)
        };
        let before = chosen(&self.world);
        self.world.tick();
        let now = self.world.now;
        if chosen(&self.world).is_some_and(|timeline| Some(timeline) != before) {
            self.sprung
                .extend(self.traps.pop().map(|(delay, event)| (now + delay, event)));
        }
        for (_, event) in Vec::from_iter(self.sprung.extract_if(.., |(tick, _)| *tick <= now)) {
            self.cause(&event);
        }
        let brokers = self
            .world
            .record
            .iter()
            .filter_map(|it| it.fleet())
            .flat_map(|it| &it.brokers);
        for (name, _) in brokers.filter(|(_, it)| it.phase == Phase::Lost) {
            // The promises leave out a primary that is rolled back before its standbys have stopped following it.
            let follows_it = |seat: &Seat| {
                let mut orders = seat.volume.values().filter_map(|it| it.order.as_ref());
                let upstream = match seat.process.as_ref().map(|it| &it.postgres) {
                    Some(Postgres::Standby(standby)) => standby.upstream.as_ref(),
                    _ => None,
                };
                upstream.is_some_and(|(primary, _)| primary == name)
                    || orders.any(
                        |it| matches!(&it.duty, Duty::Follow { primary, .. } if primary == name),
                    )
            };
            // Or one that its own operator, which has not heard of the loss, would tell to write alone.
            let knows_it_alone = |member: &Member| {
                let known = member.known.as_ref().and_then(|(_, it)| it.replication());
                known.is_some_and(|it| {
                    it.is_primary(name)
                        && it.transition.is_none()
                        && it.sets.last().is_some_and(|set| set.needed == 0)
                })
            };
            let own = (self.world.seats.get(name)).map(|seat| &self.world.members[seat.member]);
            if self.world.seats.values().any(follows_it) || own.is_some_and(knows_it_alone) {
                continue;
            }
            if let Some(seat) = self
                .world
                .seats
                .get_mut(name)
                .filter(|it| it.process.is_none())
            {
                seat.volume
                    .extend(seat.snapshot.take().into_iter().flatten());
            }
        }
    }

    fn name_of(&self, whom: Whom) -> Option<String> {
        let primary = self
            .world
            .record
            .as_ref()
            .and_then(|it| it.replication()?.primary.as_ref());
        let names = Vec::from_iter(
            self.world
                .seats
                .iter()
                .filter(|(_, it)| it.pod.is_some())
                .map(|(name, _)| name),
        );
        let at = names
            .iter()
            .position(|name| primary.is_some_and(|it| it.broker == **name))
            .unwrap_or(0);
        let after = match whom {
            Whom::Primary => 0,
            Whom::Other(places) => 1 + (places - 1) % (names.len().max(2) - 1),
        };
        Some(
            names
                .get((at + after).checked_rem(names.len())?)?
                .to_string(),
        )
    }

    fn cause(&mut self, event: &Event) -> Option<()> {
        self.world.log(|| format!("{event:?}"));
        match event {
            Event::OnPromotion(delay, event) => self.traps.push((*delay, (**event).clone())),
            Event::KillLeader => self.world.leader = None,
            // A group is founded only by all its members.
            Event::LoseRaftState
                if self
                    .world
                    .members
                    .iter()
                    .all(|it| it.is_in_touch(self.world.now)) =>
            {
                let world = &mut self.world;
                (world.record, world.leader, world.revision.epoch) =
                    (None, None, world.revision.epoch.next());
                world
                    .members
                    .iter_mut()
                    .for_each(|it| it.forget_raft_state());
            }
            Event::LoseRaftState => {}
            Event::Switchover(whom) => self.submit(&ClusterCommand::Switchover {
                to: self.name_of(*whom)?,
            })?,
            Event::Replace(whom) => {
                let (world, name) = (&self.world, self.name_of(*whom)?);
                let record = broker::note(
                    world.record.as_ref().filter(|_| world.leader.is_some())?,
                    &name,
                    RequestKind::Replace,
                    self.asker(),
                    world.moment(),
                );
                self.world.commit(record.ok()?);
            }
            Event::Recover => self.recover()?,
            Event::Restore(hundredths) => drop(self.restore(*hundredths)),
            Event::CallOffRestore => self.submit(&ClusterCommand::CallOffRestore)?,
            Event::Roll => self.images += 1,
            Event::Scale(member, count)
                if self.pools.iter().sum::<u32>() + count > self.pools[*member] =>
            {
                self.pools[*member] = *count
            }
            Event::Scale(..) => {}
            Event::Minimum(minimum) => self.minimum = *minimum,
            Event::KillServer(whom)
            | Event::DeletePod(whom)
            | Event::Wipe(whom)
            | Event::Snapshot(whom) => self.strike(*whom, event, 0)?,
            Event::KillContainer(whom, ticks)
            | Event::CutOperator(whom, ticks)
            | Event::StopOperator(whom, ticks)
            | Event::Isolate(whom, ticks)
            | Event::Halt(whom, ticks)
            | Event::CutBroker(whom, ticks)
            | Event::Slow(whom, ticks)
            | Event::Stall(whom, ticks) => self.strike(*whom, event, self.world.now + ticks)?,
        }
        self.apply();
        Some(())
    }

    fn strike(&mut self, whom: Whom, event: &Event, until: u64) -> Option<()> {
        let name = self.name_of(whom)?;
        self.world.log(|| format!("  that is {name}"));
        let seat = self.world.seats.get_mut(&name)?;
        let (index, member) = (seat.member, &mut self.world.members[seat.member]);
        match event {
            Event::KillServer(_) => seat.process.as_mut()?.kill_server(),
            Event::KillContainer(..) => (seat.process, seat.down_until) = (None, until),
            Event::DeletePod(_) => seat.delete_pod(),
            Event::Wipe(_) => {
                (seat.process, seat.volume, self.has_wiped) = (None, Default::default(), true)
            }
            Event::Snapshot(_) => {
                // The promises leave out one of a primary that writes alone. Put back, it needs nobody's word to commit.
                let mut orders = seat.volume.values().filter_map(|it| it.order.as_ref());
                let is_alone =
                    orders.any(|it| matches!(&it.duty, Duty::Lead { set, .. } if set.needed == 0));
                seat.snapshot = (!is_alone).then(|| seat.volume.clone());
            }
            Event::CutOperator(..) => member.operator_cut_until = until,
            Event::StopOperator(..) => {
                (member.operator_stopped_until, member.report) = (until, None)
            }
            Event::Isolate(..) => member.isolated_until = until,
            Event::Halt(..) => {
                (member.halted_until, member.report) = (until, None);
                self.world
                    .seats
                    .values_mut()
                    .filter(|it| it.member == index)
                    .for_each(|it| it.process = None);
            }
            Event::CutBroker(..) => seat.cut_until = until,
            Event::Slow(..) => seat.slow_until = until,
            _ => seat.stalled_until = until,
        }
        Some(())
    }

    fn asker(&self) -> Asker {
        Asker {
            member: self.world.members[0].name.clone(),
            name: None,
            basis: Basis::Claimed,
        }
    }

    /// A refusal is as good an answer as any.
    fn submit(&mut self, command: &ClusterCommand) -> Option<()> {
        let now = Circumstances {
            rules: crate::engine::rules,
            format: Format::NEWEST,
            fresh: None,
            asker: self.asker(),
            moment: self.world.moment(),
        };
        let record = commands::note(
            self.world
                .record
                .as_ref()
                .filter(|_| self.world.leader.is_some())?,
            command,
            &now,
        );
        let record =
            record.inspect_err(|refusal| self.world.log(|| format!("  it is refused: {refusal}")));
        self.world.commit(record.ok()?);
        Some(())
    }

    fn recover(&mut self) -> Option<()> {
        self.submit(&ClusterCommand::ForceFailover { to: None })?;
        self.world
            .ledger
            .accept_loss(self.world.record.as_ref()?.replication()?.timeline);
        Some(())
    }

    fn restore(&mut self, hundredths: usize) -> Option<()> {
        let fleet = self.world.record.as_ref()?.fleet()?;
        let archives = &self.world.ledger.archives;
        let own = fleet
            .history_id()
            .and_then(|id| archives.get_key_value(&id));
        let (timeline, archive) = own
            .into_iter()
            .chain(archives)
            .find(|(_, it)| !it.is_empty())?;
        let point = Point {
            lineage: String::new(),
            timeline: timeline.clone(),
            snapshot: String::new(),
            revision: (archive.len() * hundredths / 100).max(1) as i64,
            numbering: Numbering::Lsn,
        };
        let (cluster_id, way) = (fleet.history_id(), Some(Way::Backup(point)));
        self.submit(&ClusterCommand::Restore {
            cluster_id,
            way,
            recovery: false,
            lost: Default::default(),
        })
    }

    /// Whether it becomes `Ready` for the last spec, and then decides nothing more.
    fn comes_to_rest(&mut self) -> bool {
        let (deadline, mut last) = (
            self.world.now + LONGEST_RECOVERY,
            (self.world.now, self.world.revision),
        );
        while self.world.now < deadline {
            self.tick();
            let world = &self.world;
            if world.revision != last.1 {
                last = (world.now, world.revision);
            }
            let is_accepted = world.record.as_ref().and_then(|it| it.raw_spec())
                == world.authored.as_ref().map(|(spec, _)| spec);
            let patience = if world.holds(ConditionType::Ready) && is_accepted {
                REST
            } else {
                REST * 20
            };
            if world.now - last.0 >= patience {
                return patience == REST;
            }
        }
        panic!("no rest: {}", self.world.describe());
    }

    fn calm(&mut self) {
        self.world.log(|| "calm".to_owned());
        self.traps.clear();
        self.world
            .seats
            .values_mut()
            .for_each(|it| it.snapshot = None);
        if !self.comes_to_rest() {
            let (world, fleet) = (
                &self.world,
                self.world.record.as_ref().and_then(|it| it.fleet()),
            );
            // A founding that has lost its data is left to the progress deadline.
            let is_open = fleet.is_some_and(|it| it.is_open());
            assert!(
                self.has_wiped && (world.holds(ConditionType::Stalled) || !is_open),
                "stuck: {}",
                world.describe()
            );
            let has_a_copy = |(name, broker): (&String, &Broker)| {
                let disk = world
                    .seats
                    .get(name)
                    .and_then(|it| it.volume.get(&broker.incarnation.directory()));
                broker.has_data() && disk.and_then(whole).is_some()
            };
            let is_archived = world.ledger.archives.values().any(|it| !it.is_empty());
            let asked = match fleet
                .filter(|_| is_open)
                .map(|it| it.brokers.iter().any(has_a_copy))
            {
                Some(true) => self.recover(),
                Some(false) if self.has_backups && is_archived => self.restore(100),
                _ => return,
            };
            assert!(
                asked.is_some() && self.comes_to_rest(),
                "not recovered: {}",
                self.world.describe()
            );
        }

        let world = &mut self.world;
        // A slow link can outlast the recovery, and its standby would still be behind.
        world.seats.values_mut().for_each(|it| it.slow_until = 0);
        let commits = world.ledger.commits;
        (0..REST).for_each(|_| world.tick());
        assert!(
            world.ledger.commits > commits,
            "Ready, and nothing commits: {}",
            world.describe()
        );
        let running = || {
            world.seats.iter().filter_map(|(name, seat)| {
                Some((name, &seat.process.as_ref()?.postgres, &seat.disk()?.log))
            })
        };
        let primaries = Vec::from_iter(
            running().filter(|(_, postgres, _)| matches!(postgres, Postgres::Primary(_))),
        );
        let [(primary, _, log)] = primaries[..] else {
            panic!("{} primaries: {}", primaries.len(), world.describe());
        };
        world.ledger.check_has_all(primary, log);
        for (name, _, own) in running() {
            assert!(
                log.starts_with(own) && own.len() + 40 > log.len(),
                "{name} differs from the primary"
            );
        }
    }
}
