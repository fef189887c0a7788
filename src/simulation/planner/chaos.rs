//! One random history: edits and faults of every kind, then calm, in which all must come to rest.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::admin::UNKNOWN_PROPERTY;
use super::engine::{CRASHING, HANGING, Node, RESTART_PROPERTY, majority};
use super::member::Link;
use super::operate::{ENGINES, PROGRESS_DEADLINE, pools_of};
use super::world::{Turn, World};
use crate::api::{ConditionType, EngineKind, RawSpec};
use crate::consensus::Format;
use crate::names::BrokerId;
use crate::plan::request::Wish;

const STORM: u64 = 150;
const LONGEST_RECOVERY: u64 = 1500;
/// Longer than any wait but the progress deadline.
const REST: u64 = 35;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Roll,
    BadImage,
    Scale,
    Configure,
    Pause,
    Policy,
    ApplyInOne,
    DeleteOne,
    DeleteAll,
    Request,
    Evict,
    Wipe,
    Outage,
    Lag,
    Mute,
    KillLeader,
    LoseRaftState,
    Rebuild,
    DeleteNamespace,
    LoseCopy,
    RestoreMirror,
    OtherVersion,
    RemoveMember,
}

/// With how often each comes.
const EVENTS: [(Event, u32); 23] = {
    use Event::*;
    [
        (Roll, 6),
        (BadImage, 3),
        (Scale, 8),
        (Configure, 3),
        (Pause, 1),
        (Policy, 1),
        (ApplyInOne, 3),
        (DeleteOne, 1),
        (DeleteAll, 1),
        (Request, 3),
        (Evict, 4),
        (Wipe, 3),
        (Outage, 8),
        (Lag, 6),
        (Mute, 2),
        (KillLeader, 3),
        (LoseRaftState, 1),
        (Rebuild, 1),
        (DeleteNamespace, 1),
        (LoseCopy, 1),
        (RestoreMirror, 1),
        (OtherVersion, 2),
        (RemoveMember, 1),
    ]
};

/// What happens some seconds after an event.
enum Sequel {
    Apply,
    Reconnect,
    Unmute,
    CreateNamespace,
}

pub struct Chaos {
    pub world: World,
    rng: StdRng,
    pools: Vec<u32>,
    /// The spec in a backup that was taken before the faults began.
    saved: RawSpec,
    sequels: Vec<(u64, usize, Sequel)>,
}

impl Chaos {
    pub fn run(seed: u64, verbose: bool) -> Self {
        let mut rng = StdRng::seed_from_u64(!seed);
        let kind = *ENGINES.choose(&mut rng).unwrap();
        let shapes: [&[u32]; 7] = [
            &[1, 1, 1],
            &[1, 1, 1],
            &[2, 2, 1],
            &[2, 1, 1],
            &[1, 1, 1, 1, 1],
            &[1, 1, 0],
            &[1, 0, 0],
        ];
        let pools = shapes.choose(&mut rng).unwrap().to_vec();
        let mut world = World::empty(seed, kind, pools.len()).with_pools(&pools);
        world.verbose = verbose;
        world.engine.replication_factor = if pools.iter().sum::<u32>() < 3 { 1 } else { 3 };
        let authors = if rng.random() { 1 } else { pools.len() };
        (0..authors).for_each(|member| world.apply(member));
        if rng.random_bool(0.8) {
            world.settle();
        }

        // Leaving some kinds out lets the others go deeper.
        let mut events = EVENTS.to_vec();
        events.retain(|(event, _)| *event == Event::Scale || rng.random_bool(0.6));
        let rate = rng.random_range(0.04..0.25);
        let mut chaos = Self {
            saved: RawSpec::new(world.manifest.clone()),
            world,
            rng,
            pools,
            sequels: Vec::new(),
        };
        for _ in 0..STORM {
            if chaos.rng.random_bool(rate) {
                let (event, _) = *events.choose_weighted(&mut chaos.rng, |it| it.1).unwrap();
                chaos.cause(event);
            }
            chaos.tick();
        }
        chaos.calm();
        chaos
    }

    fn tick(&mut self) {
        let world = &mut self.world;
        let now = world.now;
        for (_, member, sequel) in self.sequels.extract_if(.., |(at, ..)| *at <= now) {
            match sequel {
                _ if !world.members[member].in_group => {}
                Sequel::Apply => world.apply(member),
                Sequel::Reconnect => world.set_link(member, Link::Up),
                Sequel::CreateNamespace => world.create_namespace(member),
                Sequel::Unmute => world.set_mute(member, false),
            }
        }
        world.tick();
    }

    fn group(&self) -> Vec<usize> {
        let members = &self.world.members;
        Vec::from_iter((0..members.len()).filter(|it| members[*it].in_group))
    }

    fn cause(&mut self, event: Event) {
        let group = self.group();
        let (world, rng) = (&mut self.world, &mut self.rng);
        let member = *group.choose(rng).unwrap();
        let pods = Vec::from_iter(world.members[member].pods.keys());
        let broker = pods
            .choose(rng)
            .map(|it| it.to_string())
            .unwrap_or_default();
        let later = world.now + rng.random_range(2..60);
        let all_are_up = group.iter().all(|it| world.members[*it].link == Link::Up);
        match event {
            Event::Roll | Event::BadImage | Event::Scale => self.edit(event, member),
            Event::Configure | Event::Pause | Event::Policy => self.edit(event, member),
            Event::ApplyInOne => world.apply(member),
            Event::DeleteOne => world.delete(member),
            Event::DeleteAll => group.iter().for_each(|member| world.delete(*member)),
            Event::Request if world.leader.is_some() => {
                let wish = *[Wish::Restart, Wish::Replace].choose(rng).unwrap();
                // A refusal is as good an answer as any.
                let _ = world.request(&broker, wish);
            }
            Event::Evict => world.evict(&broker),
            Event::Wipe => world.wipe(&broker),
            Event::Outage => {
                let links = [Link::CutOff, Link::Isolated, Link::Down];
                world.set_link(member, *links.choose(rng).unwrap());
                self.sequels.push((later, member, Sequel::Reconnect));
            }
            Event::Lag => {
                let turn = *Turn::ALL.choose(rng).unwrap();
                world.log(format_args!(
                    "member {member} has no {turn:?} until {later}s"
                ));
                world.members[member].lagging.insert(turn, later);
            }
            Event::Mute => {
                world.set_mute(member, true);
                self.sequels.push((later, member, Sequel::Unmute));
            }
            Event::KillLeader => world.kill_leader(),
            // A group is founded only by all its members.
            Event::LoseRaftState if all_are_up => world.lose_raft_state(),
            Event::Rebuild if self.is_remembered_without(member) => self.world.rebuild(member),
            Event::RemoveMember if group.len() > 2 && self.is_remembered_without(member) => {
                self.world.remove_member(member);
            }
            Event::DeleteNamespace if self.is_remembered_without(member) => {
                self.world.delete_namespace(member);
                self.sequels.push((later, member, Sequel::CreateNamespace));
            }
            // Its finalizer is taken off by hand, and it is deleted.
            Event::LoseCopy => self.world.members[member].copy = None,
            Event::RestoreMirror => {
                let member = &mut self.world.members[member];
                if member.has_namespace && member.copy.as_ref().is_none_or(|it| it.is_mirror) {
                    member.copy = None;
                    member.write_copy(&self.saved, true);
                }
            }
            Event::OtherVersion => {
                let formats = [Format::FIRST, Format::NEWEST];
                (self.world).run_version(member, *formats.choose(&mut self.rng).unwrap());
            }
            Event::DeleteNamespace
            | Event::Request
            | Event::LoseRaftState
            | Event::Rebuild
            | Event::RemoveMember => {}
        }
    }

    /// With every trace of an engine gone, nothing could tell the next from the first.
    fn is_remembered_without(&self, lost: usize) -> bool {
        let members = self.world.members.iter().enumerate();
        let mut others = members.filter(|(index, _)| *index != lost);
        others.any(|(_, member)| member.shared.is_some())
    }

    /// Changes the manifest, which reaches the authors at once or one by one.
    fn edit(&mut self, event: Event, member: usize) {
        let group = self.group();
        let (world, rng) = (&mut self.world, &mut self.rng);
        let image = world.image(rng.random_range(0..3));
        let (field, value) = match event {
            Event::Roll => ("image", json!(image)),
            Event::BadImage => {
                let flaw = [CRASHING, HANGING].choose(rng).unwrap();
                ("image", json!(image + flaw))
            }
            Event::Scale => {
                self.pools[member] = rng.random_range(0..=3);
                if self.pools.iter().all(|count| *count == 0) {
                    self.pools[member] = 1;
                }
                ("pools", pools_of(&self.pools))
            }
            Event::Configure => {
                let keys = match world.engine.kind {
                    EngineKind::Etcd => ["max-wals", "snapshot-count", "max-txn-ops"],
                    EngineKind::Redpanda => ["log-level", RESTART_PROPERTY, UNKNOWN_PROPERTY],
                };
                let key = keys.choose(rng).unwrap().to_string();
                ("config", json!({key: rng.random_range(0..2)}))
            }
            Event::Pause => ("paused", json!(world.manifest["paused"] != true)),
            _ => ("deletionPolicy", json!(["Retain", "Delete"].choose(rng))),
        };
        world.manifest[field] = value;
        let mut authors = group;
        authors.retain(|member| world.members[*member].authored().is_some());
        let longest_delay = *[0, 0, 3, 40].choose(rng).unwrap();
        for author in if authors.is_empty() {
            vec![member]
        } else {
            authors
        } {
            let at = world.now + rng.random_range(0..=longest_delay);
            self.sequels.push((at, author, Sequel::Apply));
        }
    }

    /// The faults end, and the user keeps a spec applied that can work.
    fn calm(&mut self) {
        while !self.sequels.is_empty() {
            self.tick();
        }
        self.world.log(format_args!("calm"));
        self.mend_manifest();
        let (group, world) = (self.group(), &mut self.world);
        world.members.iter_mut().for_each(|it| it.lagging.clear());

        let (deadline, mut last_write) = (world.now + LONGEST_RECOVERY, (world.now, world.writes));
        loop {
            let mut authors = group.clone();
            authors.retain(|member| world.members[*member].authored().is_some());
            authors.push(group[0]);
            authors.into_iter().for_each(|member| world.apply(member));
            world.give_up_missing_volumes();
            world.tick();
            if world.writes != last_write.1 {
                last_write = (world.now, world.writes);
            }
            let quiet = world.now - last_write.0;
            if quiet > PROGRESS_DEADLINE + REST || (quiet == REST && world.is_ready()) {
                break;
            }
            if world.now >= deadline {
                // Status rightly follows a container that keeps starting and ending.
                let has_cause = world.has_outcast();
                assert!(
                    has_cause && !world.is_ready(),
                    "no rest:\n{}",
                    world.describe()
                );
                break;
            }
        }
        if self.world.is_ready() {
            self.world.check_rolled_out();
        } else {
            assert!(
                self.is_rightly_stalled(),
                "stuck:\n{}",
                self.world.describe()
            );
        }
    }

    fn mend_manifest(&mut self) {
        let (group, world) = (self.group(), &mut self.world);
        for (count, member) in self.pools.iter_mut().zip(&world.members) {
            *count *= u32::from(member.in_group);
        }
        let lacking =
            (world.engine.replication_factor as u32).saturating_sub(self.pools.iter().sum());
        self.pools[group[0]] += lacking;

        let manifest = &mut world.manifest;
        let image = manifest["image"].as_str().unwrap();
        manifest["image"] = json!(image.replace(CRASHING, "").replace(HANGING, ""));
        manifest["pools"] = pools_of(&self.pools);
        if manifest["config"].get(UNKNOWN_PROPERTY).is_some() {
            manifest["config"] = json!({});
        }
        if manifest["paused"] == true {
            manifest["paused"] = json!(false);
        }
        // Only a copy that has changed is a proposal.
        if world.record().spec != Some(RawSpec::new(world.manifest.clone())) {
            world.manifest["disruptionBudget"] = json!({"enabled": true});
        }
    }

    /// Only data that is gone, or founders that are, may keep an engine from being `Ready`.
    fn is_rightly_stalled(&self) -> bool {
        let (world, record) = (&self.world, self.world.record());
        let engine = &world.engine;
        let has_lost_quorum = |index: usize| {
            let voters = || engine.clusters[index].voters();
            // A broker that gives way to its replacement at the same address is as good as wiped.
            let is_given_up = |id: &BrokerId, node: &Node| {
                let retired = record.engine.as_ref().map(|engine| &engine.fleet.retired);
                engine.kind == EngineKind::Redpanda
                    && world.ledger.to_replace.contains(&node.broker)
                    && retired.is_some_and(|retired| retired.contains_key(id))
            };
            let whole = voters()
                .filter(|(id, node)| engine.holds_data(index, id) && !is_given_up(id, node));
            whole.count() < majority(voters().count())
        };
        let has_lost_a_member = self.group().len() < world.members.len();
        let cause_is_true = match (&record.engine, world.ledger.open) {
            (None, _) => world.members.iter().all(|member| member.shared.is_none()),
            (Some(_), Some(open)) => has_lost_quorum(open),
            (Some(_), None) => {
                let mut born =
                    (0..engine.clusters.len()).filter(|it| engine.clusters[*it].births > 0);
                has_lost_a_member || born.any(has_lost_quorum)
            }
        };
        record.summary.holds(ConditionType::Stalled) && cause_is_true
    }
}
