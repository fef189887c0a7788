//! Backups, restores and recoveries, in the cases that we designed for.

use serde_json::json;

use super::member::Link;
use super::operate::{PROGRESS_DEADLINE, clients, store};
use super::world::{Turn, World};
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{Available, BackedUp, Degraded, Progressing, Stalled};
use crate::api::EngineKind::Etcd;
use crate::api::{ClusterCommand, Reason, Way};
use crate::plan::commands::Refusal;

fn backed_up(pools: &[u32]) -> World {
    let mut world = World::running(Etcd, pools);
    world.set("backup", store());
    world.until_reason(BackedUp, Reason::AsExpected);
    assert_eq!(
        world.settle(),
        [""; 0],
        "turning backups on touches no broker"
    );
    world
}

impl World {
    fn cluster_id(&self) -> Option<String> {
        self.record().cluster_id().cloned()
    }

    fn restore_stage(&self) -> Option<String> {
        let stage = format!("{:?}", self.record().fleet()?.restore.as_ref()?.stage);
        stage.split('(').next().map(str::to_owned)
    }

    /// Returns why it was called off, if it was.
    fn finish_restore(&mut self) -> Option<String> {
        self.until("the restore ends", |world| world.restore_stage().is_none());
        self.record().fleet()?.last_restore.clone().unwrap().failure
    }

    fn assignee(&self) -> String {
        self.record().assignment.unwrap().pool
    }
}

#[test]
fn backups_cost_no_write_at_rest_and_move_when_their_member_is_lost() {
    let mut world = backed_up(&[1, 1, 1]);
    world.assert_at_rest();
    assert_eq!(world.assignee(), "east");
    world.set_link(EAST, Link::Down);
    world.until("another takes over", |it| it.assignee() != "east");
    world.until_reason(BackedUp, Reason::AsExpected);
    world.set_link(EAST, Link::Up);
    world.settle();
    assert_ne!(world.assignee(), "east");
}

#[test]
fn a_broken_store_holds_up_no_rollout_and_no_repair() {
    let mut world = backed_up(&[1, 1, 1]);
    world.store.is_broken = true;
    world.set("image", world.image(1));
    world.until_reason(Progressing, Reason::RollingUpdate);
    assert_eq!(world.settle().len(), 3);
    world.wipe("db-west-0");
    assert!(world.settle().contains(&"promote db-west-0".to_owned()));
    assert_eq!(world.verdict(BackedUp).reason, Reason::BackupFailing);
}

#[test]
fn a_restore_outlives_its_leader_and_all_raft_state_at_every_stage() {
    for stage in ["Preparing", "Stopping", "Growing"] {
        for accident in [World::kill_leader, World::lose_raft_state] {
            let mut world = backed_up(&[2, 2, 1]);
            let old = world.cluster_id();
            world.restore().unwrap();
            let is_written_down = |world: &World| {
                let mut fleets = world
                    .members
                    .iter()
                    .flat_map(|it| &it.shared)
                    .map(|it| &it.1.fleet);
                fleets.any(|fleet| fleet.restore.is_some())
            };
            world.until(stage, |it| {
                it.restore_stage().as_deref() == Some(stage) && is_written_down(it)
            });
            accident(&mut world);
            world.until("a new engine", |it| {
                it.cluster_id().is_some_and(|id| Some(id) != old)
            });
            assert_eq!(world.finish_restore(), None);
            world.settle();
        }
    }
}

#[test]
fn a_restore_that_fails_or_is_called_off_leaves_the_old_engine() {
    let mut world = backed_up(&[1, 1, 1]);
    let (old, pods) = (world.cluster_id(), world.pods_made);
    world.store.is_broken = true;
    world.restore().unwrap();
    assert_eq!(world.finish_restore().unwrap(), "the store is down");
    assert_eq!(world.pods_made, pods);

    world.store.is_broken = false;
    world.restore().unwrap();
    assert_eq!(world.restore(), Err(Refusal::UnderWay));
    world.until("a broker stops", |it| it.engine.processes.len() < 3);
    world.submit(&ClusterCommand::CallOffRestore).unwrap();
    world.run(20);
    world.settle();
    assert_eq!(world.cluster_id(), old);
}

#[test]
fn a_repeated_command_does_nothing() {
    let mut world = backed_up(&[1, 1, 1]);
    let command = ClusterCommand::Restore {
        cluster_id: world.cluster_id(),
        way: world.store.latest().map(Way::Backup),
        recovery: false,
        lost: [].into(),
    };
    world.submit(&command).unwrap();
    assert_eq!(world.finish_restore(), None);
    assert_eq!(world.submit(&command), Err(Refusal::OtherEngine));
}

#[test]
fn recovery_needs_a_lost_quorum_and_a_word_on_every_unseen_voter() {
    // The two members without brokers keep the operators' quorum.
    let mut world = backed_up(&[1, 1, 1, 0, 0]);
    assert_eq!(world.recover(), Err(Refusal::HasQuorum));
    world.set_link(WEST, Link::CutOff);
    world.set_link(NORTH, Link::Down);
    world.evict("db-west-0");
    world.members[WEST].lagging.insert(Turn::Kubelet, u64::MAX);
    world.until("the loss is seen", |it| {
        !it.record().summary.holds(Available)
    });
    world.run(20);
    let members = "north, west".to_owned();
    assert_eq!(world.recover(), Err(Refusal::Unaccounted { members }));

    world.set_link(WEST, Link::Down);
    world.recover().unwrap();
    world.until_reason(Progressing, Reason::Recovering);
    assert_eq!(world.finish_restore(), None);
    assert!(world.engine.is_healthy("db-east-0"));
    assert_eq!(
        world.verdict(Degraded).message,
        "cannot see the brokers in north, west"
    );

    world.members[WEST].lagging.clear();
    [WEST, NORTH]
        .into_iter()
        .for_each(|it| world.set_link(it, Link::Up));
    world.settle();
    assert_eq!(
        world.engine.volumes["db-north-0"].len(),
        2,
        "its old directory stays"
    );
}

#[test]
fn a_source_that_cannot_be_read_is_never_an_empty_one() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.store.is_broken = true;
    world.manifest["source"] = json!({"backup": store()});
    world.apply(EAST);
    assert!(
        world
            .until_reason(Stalled, Reason::SourceUnusable)
            .contains("the store is down")
    );
    world.run(PROGRESS_DEADLINE);
    world.assert_at_rest();
    assert_eq!(world.pods_made, 0);
    world.store.is_broken = false;
    world.settle();

    // Retained volumes win over it.
    let founded = world.cluster_id();
    world.delete(EAST);
    world.until("it is gone", |it| !it.has_record());
    world.apply(EAST);
    world.settle();
    assert_eq!(world.cluster_id(), founded);
}

#[test]
fn the_agent_that_holds_refused_changes_stays_until_another_works() {
    let mut world = backed_up(&[1, 1, 1]);
    world.store.is_broken = true;
    world.until("another tries", |it| it.assignee() != "east");
    world.run(70);
    assert!(world.members[EAST].agents.archiving.is_some());

    world.store.is_broken = false;
    world.until_reason(BackedUp, Reason::AsExpected);
    world.until("one agent is left", |world| {
        let agents = world.members.iter().flat_map(|it| &it.agents.archiving);
        agents.count() == 1
    });
}

#[test]
fn a_full_volume_is_no_seed_and_holds_up_no_other_broker() {
    let mut world = backed_up(&[1, 1, 1]);
    world.store.full_volumes.insert("db-east-0".to_owned());
    world.restore().unwrap();
    assert_eq!(world.finish_restore(), None);
    let message = world.until_reason(Stalled, Reason::BrokerDown);
    assert!(
        message.contains("db-east-0 in east cannot join, as its volume is full"),
        "{message}"
    );
    let fleet = world.record().fleet().cloned().unwrap();
    assert!(fleet.brokers["db-north-0"].votes() && fleet.brokers["db-west-0"].votes());

    world.store.full_volumes.clear();
    world.settle();
    assert!(world.record().maintenance.full_volumes.is_empty());
}

#[test]
fn with_every_volume_full_a_restore_is_called_off_and_stops_nothing() {
    let mut world = backed_up(&[1, 1, 1]);
    world.store.full_volumes = world.engine.volumes.keys().cloned().collect();
    world.restore().unwrap();
    assert_eq!(world.finish_restore().as_deref(), Some("it is full"));
    assert_eq!(world.pods_made, 3);
}

#[test]
fn an_undo_starts_from_the_replaced_directory_and_a_prune_spares_the_one_in_use() {
    let mut world = backed_up(&[1, 1, 1]);
    assert_eq!(world.undo(), Err(Refusal::NoBackup));
    for step in [World::restore, World::undo] {
        step(&mut world).unwrap();
        assert_eq!(world.prune("db-west-0"), Err(Refusal::UnderWay));
        assert_eq!(world.finish_restore(), None);
        world.settle();
    }
    assert_eq!(world.volume("db-west-0").directories.len(), 3);

    let all = world.volume("db-west-0").directories;
    let all = all.iter().map(|it| it.incarnation).collect();
    let refusal = world.submit(&ClusterCommand::Prune(
        [("db-west-0".to_owned(), all)].into(),
    ));
    assert!(matches!(refusal, Err(Refusal::InUse(_))));
    world.prune("db-west-0").unwrap();
    world.run(20);
    assert_eq!(world.volume("db-west-0").directories.len(), 1);
    world.assert_at_rest();
}

#[test]
fn a_restore_whose_seed_is_lost_takes_another_or_is_called_off() {
    let mut world = backed_up(&[1, 1, 1]);
    world.restore().unwrap();
    world.set_link(EAST, Link::Down);
    assert_eq!(world.finish_restore(), None);
    world.set_link(EAST, Link::Up);
    world.settle();

    let restored = world.cluster_id();
    world.undo().unwrap();
    assert_eq!(
        world
            .record()
            .fleet()
            .unwrap()
            .restore
            .as_ref()
            .unwrap()
            .seed,
        "db-east-0"
    );
    world.set_link(EAST, Link::Down);
    let why = world.finish_restore().unwrap();
    assert!(why.starts_with("east cannot be seen"), "{why}");
    world.set_link(EAST, Link::Up);
    world.settle();
    assert_eq!(world.cluster_id(), restored);
}

#[test]
fn a_restore_is_called_off_if_a_key_that_it_has_prepared_is_shut_out() {
    let mut world = backed_up(&[1, 1, 1]);
    for (names, is_called_off) in [(&["a"][..], true), (&["a", "b"], false), (&["b"], true)] {
        // No restore gets past stopping the brokers meanwhile.
        world.members[WEST].lagging.insert(Turn::Kubelet, u64::MAX);
        world.restore().unwrap();
        world.set("clients", clients(names));
        world.run(5);
        world.members[WEST].lagging.clear();
        assert_eq!(world.finish_restore().is_some(), is_called_off, "{names:?}");
        world.settle();
    }
}
