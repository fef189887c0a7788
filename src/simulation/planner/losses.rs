//! Lost pods, volumes, members and raft state.

use super::engine::HANGING;
use super::member::Link;
use super::operate::ENGINES;
use super::world::{MEMBERS, Turn, World};
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{Available, Degraded, Progressing, Stalled};
use crate::api::EngineKind::{Etcd, Redpanda};
use crate::api::{Action, Reason};
use crate::plan::Presence;
use crate::plan::commands::broker::{Refusal, RequestKind};

/// The changes of membership among the deeds.
fn comings_and_goings(mut deeds: Vec<String>) -> Vec<String> {
    deeds.retain(|deed| deed.starts_with("add") || deed.starts_with("remove"));
    deeds
}

#[test]
fn no_broker_is_taken_for_an_orphan_while_the_admin_api_fails() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        let engine = world.record().engine().cloned();
        for member in [EAST, WEST, NORTH] {
            world.set_mute(member, true);
            world.run(60);
            assert!(world.verdict(Degraded).is_true());
        }
        for member in [EAST, WEST, NORTH] {
            world.set_mute(member, false);
        }
        assert!(world.settle().is_empty());
        assert_eq!(world.record().engine().cloned(), engine);
    }
}

#[test]
fn a_deleted_pod_returns_on_its_own_volume() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        let engine = world.record().engine().cloned();
        world.evict("db-west-0");
        assert!(world.settle().is_empty());
        assert_eq!(world.record().engine().cloned(), engine);
    }
}

#[test]
fn a_wiped_broker_is_replaced_by_a_new_identity_in_the_same_cluster() {
    for (kind, expected) in [
        (Etcd, ["remove db-west-0", "add db-west-0"]),
        (Redpanda, ["add db-west-0", "remove db-west-0"]),
    ] {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.engine.replication_factor = 3;
        world.wipe("db-west-0");
        world.until_reason(Progressing, Reason::ReplacingBroker);
        assert_eq!(comings_and_goings(world.settle()), expected);
        assert_eq!(world.engine.clusters.len(), 1);
    }
}

#[test]
fn two_of_five_volumes_wiped_at_once_are_both_replaced() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[2, 2, 1]);
        world.wipe("db-east-0");
        world.wipe("db-west-1");
        assert_eq!(comings_and_goings(world.settle()).len(), 4);
    }
}

#[test]
fn with_every_volume_lost_it_stalls_until_they_are_restored() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        let backup = world.engine.volumes.clone();
        backup.keys().for_each(|broker| world.wipe(broker));
        let message = world.until_reason(Stalled, Reason::DataLost);
        assert!(message.contains("Restore the volumes"), "{message}");
        world.run(300);
        assert!(world.engine.processes.is_empty() && !world.verdict(Available).is_true());

        // A volume cannot be swapped under a pod.
        backup.keys().for_each(|broker| world.evict(broker));
        world.engine.volumes = backup;
        assert!(world.settle().is_empty());
    }
}

#[test]
fn a_requested_replacement_gets_a_new_identity_and_keeps_the_old_data() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.engine.replication_factor = 3;
        world.request("db-west-0", RequestKind::Replace).unwrap();
        world.until_reason(Progressing, Reason::ReplacingBroker);
        assert_eq!(comings_and_goings(world.settle()).len(), 2);
        assert_eq!(world.engine.volumes["db-west-0"].len(), 2);
    }
}

#[test]
fn a_replacement_goes_on_though_its_member_was_unseen_when_it_was_added() {
    let mut world = World::running(Redpanda, &[1, 1, 1, 1, 1]);
    // The next leader is the one to learn that the step is done.
    let member = world.leader.as_ref().unwrap().member;
    let broker = format!("db-{}-0", MEMBERS[member]);
    world.request(&broker, RequestKind::Replace).unwrap();
    world.until("an add", |world| {
        (world.record().step).is_some_and(|step| matches!(step.action(), Action::Add { .. }))
    });
    world.set_link(member, Link::CutOff);
    world.run(30);
    world.set_link(member, Link::Up);
    assert_eq!(comings_and_goings(world.settle()).len(), 2);
}

#[test]
fn a_broker_that_is_being_replaced_runs_on_while_we_have_another_down() {
    let mut world = World::running(Redpanda, &[1, 1, 1, 1, 1]);
    world.set("image", world.image(1) + HANGING);
    world.until("a restart", |world| !world.ledger.deeds.is_empty());
    world.run(20);
    let mut brokers = Vec::from_iter(world.wanted_brokers())
        .into_iter()
        .enumerate();
    let (member, broker) = brokers.find(|(_, it)| world.engine.is_healthy(it)).unwrap();

    // It is given up while it is down, and starts again on its old data before its member hears.
    world.members[member]
        .lagging
        .insert(Turn::Kubelet, u64::MAX);
    world.members[member]
        .lagging
        .insert(Turn::Project, u64::MAX);
    world.engine.stop(&broker);
    world.request(&broker, RequestKind::Replace).unwrap();
    world.until_reason(Degraded, Reason::BrokerDown);
    world.run(10);
    world.members[member].lagging.remove(&Turn::Kubelet);
    world.run(10);
    world.members[member].lagging.clear();
    world.run(60);
    assert!(world.engine.is_healthy(&broker));
    assert_eq!(world.ledger.deeds.len(), 1);

    world.set("image", world.image(0));
    world.settle();
}

#[test]
fn the_only_voter_is_not_replaced() {
    let mut world = World::running(Etcd, &[1]);
    let refusal = world.request("db-east-0", RequestKind::Replace);
    assert_eq!(refusal, Err(Refusal::OnlyVoter("db-east-0".into())));
}

#[test]
fn a_new_group_adopts_the_running_brokers_and_touches_none() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        let engine = world.record().engine().cloned();
        world.lose_raft_state();
        assert!(world.settle().is_empty());
        assert_eq!(
            (world.record().engine().cloned(), world.pods_made),
            (engine, 3)
        );
    }
}

#[test]
fn a_new_group_that_finds_brokers_and_no_shared_secret_stalls() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.lose_raft_state();
    world.members.iter_mut().for_each(|it| it.shared = None);
    world.until_reason(Stalled, Reason::LeftoversFound);
    world.run(300);
    assert!(
        world
            .wanted_brokers()
            .all(|it| world.engine.is_healthy(&it))
    );
}

#[test]
fn a_new_group_founds_nothing_while_the_one_member_that_knew_the_engine_is_unseen() {
    let mut world = World::running(Etcd, &[0, 1, 1]);
    world.lose_raft_state();
    world.rebuild(WEST);
    world.rebuild(NORTH);
    world.members[WEST].lagging.insert(Turn::Project, u64::MAX);
    world.run(30);
    world.set_link(EAST, Link::Isolated);
    world.run(Presence::UNSEEN_AFTER.as_secs());
    world.members[WEST].lagging.clear();
    world.run(90);
    let message = world.verdict(Progressing).message;
    assert!(message.starts_with("waiting for east"), "{message}");

    world.set_link(EAST, Link::Up);
    let message = world.until_reason(Stalled, Reason::LeftoversFound);
    assert!(
        message.contains("no readable Secret db-shared has its keys"),
        "{message}"
    );
    world.run(300);
    assert!(world.members.iter().all(|it| it.claims.is_empty()));
}

#[test]
fn the_only_author_rebuilt_empty_gets_a_mirror_and_a_new_broker() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.rebuild(EAST);
    assert_eq!(
        comings_and_goings(world.settle()),
        ["remove db-east-0", "add db-east-0"]
    );
    assert!(world.copy(EAST).is_mirror);
}

#[test]
fn the_brokers_of_a_member_lost_for_good_are_removed_once_its_pool_is() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.set_link(NORTH, Link::Down);
        world.run(300);
        assert!(world.ledger.deeds.is_empty());

        world.remove_member(NORTH);
        world.until_reason(Stalled, Reason::UnknownMember);
        world.scale(&[2, 1, 0]);
        assert_eq!(comings_and_goings(world.settle()).len(), 2);
    }
}
