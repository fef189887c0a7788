//! Plays a script. Once its faults have ended, all must come to rest: `Ready`, or rightly `Stalled`.

use serde_json::{Value, json};

use super::engine::{CRASHING, HANGING, Node, majority};
use super::member::Link;
use super::models::UNKNOWN_PROPERTY;
use super::operate::{MENDED, PROGRESS_DEADLINE, clients, pools_of, store};
use super::promises::has_left_its_directory;
use super::script::{Change, Event, Member, Script};
use super::world::{MEMBERS, World};
use crate::api::{ClusterCommand, ConditionType, RawSpec, Reason, Rotate};
use crate::consensus::Format;
use crate::names::BrokerId;
use crate::plan::Fleet;
use crate::plan::commands::broker::RequestKind;

const LONGEST_RECOVERY: u64 = 1500;
/// Longer than any wait but the progress deadline.
const REST: u64 = 35;

/// Panics if a promise is broken.
pub fn play(script: &Script, verbose: bool) -> World {
    let pools = script.pools.clone();
    let mut world = World::empty(script.schedule, script.engine, pools.len()).with_pools(&pools);
    (world.verbose, world.is_quick_to_miss) = (verbose, script.quick);
    world.has_authorities = script.maintenance;
    if script.backup {
        world.manifest["backup"] = store();
    }
    if script.source {
        world.manifest["source"] = json!({"backup": store()});
    }
    if script.maintenance {
        world.manifest["image"] = json!(world.image(MENDED));
    }
    world.engine.replication_factor = if pools.iter().sum::<u32>() < 3 { 1 } else { 3 };
    (0..script.authors).for_each(|member| world.apply(member));
    if script.settled {
        world.settle();
    }
    world.epoch = world.now;

    let saved = RawSpec::new(world.manifest.clone());
    let mut play = Play {
        world,
        pools,
        saved,
        has_maintenance: script.maintenance,
        outsiders: Vec::new(),
    };
    for (second, event) in &script.events {
        let world = &mut play.world;
        world.run((world.epoch + second).saturating_sub(world.now));
        play.cause(event);
    }
    play.world
}

struct Play {
    world: World,
    /// As in the manifest.
    pools: Vec<u32>,
    /// The spec in a backup that was taken before the first event.
    saved: RawSpec,
    has_maintenance: bool,
    /// Those that `member recover` has left out.
    outsiders: Vec<usize>,
}

impl Play {
    fn cause(&mut self, event: &Event) {
        let (group, world) = (self.group(), &mut self.world);
        let all_are_up = group.iter().all(|it| world.members[*it].link == Link::Up);
        match event {
            Event::Edit(change) => {
                self.draft(change);
                let authors = self.authors();
                let authors = if authors.is_empty() {
                    &group[..1]
                } else {
                    &authors
                };
                authors.iter().for_each(|member| self.world.apply(*member));
            }
            Event::Draft(change) => self.draft(change),
            Event::DeleteAll => group.iter().for_each(|member| world.delete(*member)),
            Event::Restart(broker) => self.request(broker, RequestKind::Restart),
            Event::Replace(broker) => self.request(broker, RequestKind::Replace),
            // A refusal is as good an answer as any.
            Event::BackUp
            | Event::Restore
            | Event::Recover
            | Event::CallOffRestore
            | Event::Undo
            | Event::Prune(_)
            | Event::RotateClient(_)
            | Event::RotateAuthorities
            | Event::DropOldAuthorities
                if world.leader.is_none() => {}
            Event::BackUp => drop(world.submit(&ClusterCommand::BackUp)),
            Event::Restore => drop(world.restore()),
            Event::Recover => drop(world.recover()),
            Event::Undo => drop(world.undo()),
            Event::Prune(broker) => drop(world.prune(broker)),
            Event::FillVolume(broker) => drop(world.store.full_volumes.insert(broker.clone())),
            Event::CallOffRestore => drop(world.submit(&ClusterCommand::CallOffRestore)),
            Event::RotateClient(name) => {
                drop(world.submit(&ClusterCommand::Rotate(Rotate::Client(name.clone()))))
            }
            Event::RotateAuthorities => {
                drop(world.submit(&ClusterCommand::Rotate(Rotate::Authorities)))
            }
            Event::DropOldAuthorities => drop(world.drop_old_authorities()),
            Event::Write(mebibytes) => world.write(*mebibytes),
            Event::DeleteKeys => world.delete_keys(),
            Event::Compact => world.compact(),
            Event::TakeSnapshot(broker) => world.take_snapshot(broker, 30),
            Event::DeleteUsers => world.delete_users(),
            Event::ForceElection => world.force_election(),
            Event::BreakStore => world.store.is_broken = true,
            Event::MendStore => world.store.is_broken = false,
            Event::Evict(broker) => world.evict(broker),
            Event::Wipe(broker) => world.wipe(broker),
            Event::KillLeader => world.kill_leader(),
            // A group is founded only by all its members.
            Event::LoseRaftState if all_are_up && self.outsiders.is_empty() => {
                world.lose_raft_state()
            }
            Event::LoseRaftState => {}
            Event::Rejoin => self.outsiders.drain(..).for_each(|it| world.rejoin(it)),
            Event::Calm => self.calm(),
            Event::Apply(member)
            | Event::Update(member)
            | Event::Delete(member)
            | Event::CutOff(member)
            | Event::Isolate(member)
            | Event::Halt(member)
            | Event::Reconnect(member)
            | Event::Lag { member, .. }
            | Event::RecoverGroup(member)
            | Event::Drain(member)
            | Event::Mute(member)
            | Event::Unmute(member)
            | Event::Rebuild(member)
            | Event::RemoveMember(member)
            | Event::DeleteNamespace(member)
            | Event::CreateNamespace(member)
            | Event::LoseCopy(member)
            | Event::RestoreMirror(member)
            | Event::Downgrade(member)
            | Event::Upgrade(member) => self.cause_in(*member, event),
        }
    }

    fn cause_in(&mut self, member: Member, event: &Event) {
        let (index, group) = (member as usize, self.group());
        let world = &mut self.world;
        // With every trace of an engine gone, nothing could tell the next from the first.
        let is_remembered_elsewhere =
            (group.iter()).any(|other| *other != index && world.members[*other].shared.is_some());
        match event {
            _ if !group.contains(&index) => {}
            Event::Apply(_) => world.apply(index),
            Event::Update(_) if world.members[index].authored().is_some() => world.apply(index),
            Event::Delete(_) => world.delete(index),
            Event::CutOff(_) => world.set_link(index, Link::CutOff),
            Event::Isolate(_) => world.set_link(index, Link::Isolated),
            Event::Halt(_) => world.set_link(index, Link::Down),
            Event::Reconnect(_) => world.set_link(index, Link::Up),
            Event::Lag { turn, seconds, .. } => {
                world.log(format_args!("{member:?} has no {turn:?} for {seconds}s"));
                (world.members[index].lagging).insert(*turn, world.now + seconds);
            }
            Event::RecoverGroup(_)
                if !world.ledger.has_run_the_release
                    && world.members[index]
                        .record()
                        .is_some_and(|it| it.engine().is_some()) =>
            {
                self.outsiders
                    .extend(group.iter().filter(|it| **it != index));
                world.recover_group(index);
            }
            Event::Drain(_) => world.drain(index),
            Event::Mute(_) => world.set_mute(index, true),
            Event::Unmute(_) => world.set_mute(index, false),
            Event::Rebuild(_) if is_remembered_elsewhere => world.rebuild(index),
            Event::RemoveMember(_) if is_remembered_elsewhere && group.len() > 2 => {
                world.remove_member(index);
            }
            Event::DeleteNamespace(_) if is_remembered_elsewhere => world.delete_namespace(index),
            Event::CreateNamespace(_) => world.create_namespace(index),
            Event::LoseCopy(_) => world.members[index].copy = None,
            Event::RestoreMirror(_) => {
                let member = &mut world.members[index];
                if member.has_namespace && member.copy.as_ref().is_none_or(|it| it.is_mirror) {
                    member.copy = None;
                    member.write_copy(&self.saved, true);
                }
            }
            // The last release may lack the engine, and a member that cannot read its record stays unseen.
            // Nor can it merge two groups, so the changelog says to roll no member back during `member recover`.
            Event::Downgrade(_)
                if !world.ledger.has_recovered_the_group
                    && crate::format::is_readable(&world.engine.kind, Format::RELEASED) =>
            {
                world.run_version(index, Format::RELEASED)
            }
            Event::Upgrade(_) => world.run_version(index, Format::NEWEST),
            _ => {}
        }
    }

    fn draft(&mut self, change: &Change) {
        let (field, value) = match change {
            Change::Image(image) => ("image", json!(image)),
            Change::Pools(pools) => {
                self.pools.clone_from(pools);
                ("pools", pools_of(pools))
            }
            Change::Config(config) => ("config", json!(config)),
            Change::Paused(paused) => ("paused", json!(paused)),
            Change::DeletionPolicy(policy) => ("deletionPolicy", json!(policy)),
            Change::Clients(names) => ("clients", clients(names)),
            Change::SharedClient(is_wanted) => ("sharedClient", json!(is_wanted)),
            Change::PreferredLeaders(members) => ("preferredLeaders", json!(members)),
        };
        self.world.manifest[field] = value;
    }

    fn request(&mut self, broker: &str, kind: RequestKind) {
        if self.world.leader.is_some() {
            // A refusal is as good an answer as any.
            let _ = self.world.request(broker, kind);
        }
    }

    fn group(&self) -> Vec<usize> {
        let members = &self.world.members;
        Vec::from_iter((0..members.len()).filter(|it| members[*it].in_group))
    }

    fn authors(&self) -> Vec<usize> {
        let mut authors = self.group();
        authors.retain(|member| self.world.members[*member].authored().is_some());
        authors
    }

    fn calm(&mut self) {
        self.world.log(format_args!("calm"));
        self.cause(&Event::Rejoin);
        self.end_faults();
        self.mend_manifest();
        self.come_to_rest();
        if self.has_maintenance {
            self.finish_maintenance();
        }
        if self.world.manifest["backup"].is_null() {
            return;
        }
        // With a survivor or a backup, there is always a way back.
        if !self.world.is_ready() && self.world.recover().is_ok() {
            self.come_to_rest();
            let ended =
                (self.world.record().fleet()).and_then(|it| it.last_restore.clone()?.failure);
            if ended.is_some_and(|why| why.ends_with("run it again"))
                && self.world.recover().is_ok()
            {
                self.come_to_rest();
            }
            assert!(
                self.world.is_ready(),
                "not recovered:\n{}",
                self.world.describe()
            );
        }
        let is_backed_up = self.world.record().summary.holds(ConditionType::BackedUp);
        assert!(
            is_backed_up || !self.world.is_ready(),
            "not backed up:\n{}",
            self.world.describe()
        );
    }

    fn finish_maintenance(&mut self) {
        if self.world.is_ready() && self.world.drop_old_authorities().is_ok() {
            self.come_to_rest();
        }
        if self.world.is_ready() && std::mem::take(&mut self.world.ledger.owes_a_rotation) {
            self.cause(&Event::RotateAuthorities);
            self.come_to_rest();
            return self.finish_maintenance();
        }
        // A leader that has often lost its place has a long probation.
        while self.world.is_ready()
            && self
                .world
                .record()
                .maintenance
                .next_time(self.world.moment().time)
                .is_some()
        {
            self.come_to_rest();
        }
        if self.world.is_ready() {
            self.come_to_rest();
            self.world.check_maintenance_is_done();
        }
    }

    fn come_to_rest(&mut self) {
        let (first, mut spec) = (self.group()[0], RawSpec::new(self.world.manifest.clone()));
        let deadline = self.world.now + LONGEST_RECOVERY;
        let mut last_write = (self.world.now, self.world.writes);
        loop {
            let (authors, world) = (self.authors(), &mut self.world);
            if !world.manifest["backup"].is_null() {
                world.ignore_lineages();
                spec = RawSpec::new(world.manifest.clone());
            }
            (authors.into_iter().chain([first])).for_each(|it| world.apply_spec(it, &spec));
            world.give_up_missing_volumes();
            world.choose_this_group();
            world.upgrade_for_what_was_asked();
            world.tick();
            if world.writes != last_write.1 || (self.has_maintenance && world.reclaim_rests()) {
                last_write = (world.now, world.writes);
            }
            let quiet = world.now - last_write.0;
            if quiet > PROGRESS_DEADLINE + REST || (quiet == REST && world.is_ready()) {
                break;
            }
            if world.now >= deadline {
                // Status rightly follows a container that keeps starting and ending.
                let has_cause = world.has_outcast() && !world.is_ready();
                assert!(has_cause, "no rest:\n{}", world.describe());
                break;
            }
        }
        let summary = self.world.record().summary;
        let is_down =
            !summary.holds(ConditionType::Available) && !summary.holds(ConditionType::Stalled);
        if self.world.is_ready() {
            self.world.check_rolled_out();
        } else if is_down && self.world.restart_an_empty_voter() {
            self.come_to_rest();
        } else {
            assert!(
                self.is_rightly_stalled(),
                "stuck:\n{}",
                self.world.describe()
            );
        }
    }

    fn end_faults(&mut self) {
        let (group, world) = (self.group(), &mut self.world);
        world.store.is_broken = false;
        world.store.full_volumes.clear();
        if self.has_maintenance {
            (world.engine.clusters.iter_mut()).for_each(|it| it.contents.delete_keys());
        }
        for index in group {
            if world.members[index].link != Link::Up {
                world.set_link(index, Link::Up);
            }
            if world.engine.mute.contains(&index) {
                world.set_mute(index, false);
            }
            world.create_namespace(index);
            world.members[index].lagging.clear();
            world.members[index].cordoned.clear();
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

        let image = world.manifest["image"].as_str().unwrap();
        let mut image = image.replace(CRASHING, "").replace(HANGING, "");
        if self.has_maintenance {
            image = image.max(world.image(MENDED));
            let leaders = world.manifest.get_mut("preferredLeaders");
            let is_in_group = |name: &Value| group.iter().any(|it| name == MEMBERS[*it]);
            (leaders.and_then(Value::as_array_mut).into_iter())
                .for_each(|it| it.retain(is_in_group));
        }
        let manifest = &mut world.manifest;
        manifest["image"] = json!(image);
        manifest["pools"] = pools_of(&self.pools);
        if manifest["config"].get(UNKNOWN_PROPERTY).is_some() {
            manifest["config"] = json!({});
        }
        if manifest["paused"] == true {
            manifest["paused"] = json!(false);
        }
        // Only a copy that has changed is a proposal.
        if world.record().raw_spec().cloned() != Some(RawSpec::new(world.manifest.clone())) {
            world.manifest["disruptionBudget"] = json!({"enabled": true});
        }
    }

    /// Only data that is gone, or founders that are, may keep an engine from being `Ready`.
    fn is_rightly_stalled(&self) -> bool {
        let (world, record) = (&self.world, self.world.record());
        let engine = &world.engine;
        let has_lost_quorum = |index: usize| {
            let voters = || engine.clusters[index].voters();
            // A broker that has been given an empty directory is as good as wiped.
            let is_given_up = |id: &BrokerId, node: &Node| {
                let fleet = record
                    .fleet()
                    .filter(|_| world.ledger.to_replace.contains(&node.broker));
                let gives_way = |it| has_left_its_directory(it, id);
                // So is one that only the group which a person did not choose had added.
                let is_unknown = |it: &Fleet| !it.brokers.contains_key(&node.broker);
                (engine.model().gives_way_first() && fleet.is_some_and(gives_way))
                    || (world.ledger.has_chosen_a_group
                        && world.verdict(ConditionType::Stalled).reason == Reason::EngineQuorumLost
                        && record.fleet().is_some_and(is_unknown))
            };
            let whole = voters()
                .filter(|(id, node)| engine.holds_data(index, id) && !is_given_up(id, node));
            whole.count() < majority(voters().count())
        };
        let has_lost_a_member = self.group().len() < world.members.len();
        let cause_is_true = match (record.engine(), world.ledger.open) {
            // Only members with pools have the keys.
            (None, _) => world
                .members
                .iter()
                .flat_map(|member| &member.shared)
                .all(|(_, it)| it.secrets.are_absent()),
            // A person has chosen the record of the group that missed a restore.
            (Some(_), _)
                if world.ledger.has_chosen_a_group
                    && world.verdict(ConditionType::Stalled).reason == Reason::SplitEngine =>
            {
                true
            }
            // The seed of a restore was wiped before another broker had its data.
            (Some(it), _) if it.fleet.ancestry.is_some() && !it.fleet.is_open() => {
                let mut planted = (0..engine.clusters.len()).filter(|at| {
                    let is_seed = |node: &Node| {
                        it.fleet
                            .brokers
                            .get(&node.broker)
                            .is_some_and(|it| !it.is_waiting())
                    };
                    engine.clusters[*at].token == it.secrets.token
                        && engine.clusters[*at].nodes.values().any(is_seed)
                });
                planted.all(has_lost_quorum)
            }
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
