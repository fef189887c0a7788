//! Brokers join and leave the engine one at a time, and before their pods go.

use super::member::Link;
use super::operate::ENGINES;
use super::world::{Turn, World};
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{Progressing, Stalled};
use crate::api::EngineKind::{Etcd, Redpanda};
use crate::api::{Action, Reason};
use crate::consensus::Format;
use crate::plan::commands::broker::RequestKind;

#[test]
fn growing_goes_through_one_learner_at_a_time_and_restarts_no_broker() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.scale(&[2, 2, 1]);
    assert_eq!(
        world.settle(),
        [
            "add db-east-1",
            "promote db-east-1",
            "add db-west-1",
            "promote db-west-1"
        ]
    );
}

#[test]
fn six_brokers_go_to_three_and_keep_their_volumes() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[2, 2, 2]);
        world.scale(&[1, 1, 1]);
        let mut deeds = world.settle();
        deeds.sort();
        assert_eq!(
            deeds,
            ["remove db-east-1", "remove db-north-1", "remove db-west-1"]
        );
        world.until("three pods", |world| {
            world.members.iter().all(|it| it.pods.len() == 1)
        });
        assert_eq!(world.engine.volumes.len(), 6);
    }
}

#[test]
fn a_count_that_changes_again_in_mid_removal_or_mid_rollout_is_never_left_half_way() {
    for kind in ENGINES {
        for seconds in [0, 3, 6, 12] {
            let mut world = World::running(kind, &[2, 1, 1]);
            world.scale(&[1, 1, 1]);
            world.until_reason(Progressing, Reason::ScalingDown);
            world.run(seconds);
            world.scale(&[2, 1, 1]);
            world.settle();

            world.set("image", world.image(1));
            world.run(10 + seconds);
            world.scale(&[1, 1, 1]);
            world.settle();
        }
    }
}

#[test]
fn a_refused_decommission_keeps_the_broker_says_why_and_can_be_called_off() {
    let mut world = World::running(Redpanda, &[1, 1, 1]);
    world.engine.replication_factor = 3;
    world.scale(&[1, 1, 0]);
    let message = world.until_reason(Stalled, Reason::EngineRefused);
    assert!(message.contains("no other broker can take"), "{message}");
    world.run(60);
    assert!(world.engine.is_healthy("db-north-0"));

    world.scale(&[1, 1, 1]);
    assert!(world.settle().is_empty());
}

#[test]
fn a_refused_decommission_is_called_off_for_a_broker_that_is_to_be_replaced_too() {
    let mut world = World::running(Redpanda, &[2, 1, 1]);
    world.engine.replication_factor = 4;
    // With one of four down, another can leave for good, but cannot stop to be replaced.
    world.members[WEST].lagging.insert(Turn::Kubelet, u64::MAX);
    world.evict("db-west-0");
    world.run(10);
    world.request("db-north-0", RequestKind::Replace).unwrap();
    world.scale(&[2, 1, 0]);
    world.until_reason(Stalled, Reason::EngineRefused);

    world.scale(&[2, 1, 1]);
    world.members[WEST].lagging.clear();
    world.settle();
}

fn has_a_leaver(world: &World) -> bool {
    let mut nodes = world.engine.clusters[0].nodes.values();
    nodes.any(|node| node.leaving.is_some())
}

/// North has just come back, and its NodePool still holds a decommission that was called off meanwhile.
fn north_with_an_old_step(format: Format) -> World {
    let mut world = World::running(Redpanda, &[1, 1, 1]);
    world.run_version(NORTH, format);
    world.settle();
    world.engine.replication_factor = 3;
    world.scale(&[0, 1, 1]);
    world.until_reason(Stalled, Reason::EngineRefused);
    assert_eq!(world.record().step.unwrap().pool, "north");

    world.set_link(NORTH, Link::Isolated);
    world.scale(&[1, 1, 1]);
    world.until("it to be called off", |world| !has_a_leaver(world));
    world.run(30);
    world.members[NORTH]
        .lagging
        .insert(Turn::Project, world.now + 10);
    world.set_link(NORTH, Link::Up);
    world
}

#[test]
fn a_returning_member_does_not_begin_a_decommission_that_was_called_off() {
    let mut world = north_with_an_old_step(Format::NEWEST);
    for _ in 0..30 {
        world.run(1);
        assert!(!has_a_leaver(&world));
    }
}

#[test]
fn a_decommission_that_the_release_begins_again_is_called_off_again() {
    let mut world = north_with_an_old_step(Format::RELEASED);
    world.until("north to do its old step", has_a_leaver);
    assert!(world.settle().is_empty());
}

#[test]
fn a_removal_that_a_lost_member_blocks_goes_on_once_its_brokers_are_surplus() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.scale(&[1, 0, 1]);
    world.until("a removal", |world| world.record().step.is_some());
    world.members[EAST].lagging.insert(Turn::Act, world.now + 5);
    world.remove_member(NORTH);
    world.run(60);
    assert!(world.ledger.deeds.is_empty());

    world.scale(&[1, 0, 0]);
    assert_eq!(world.settle(), ["remove db-north-0", "remove db-west-0"]);
}

#[test]
fn a_removal_that_etcd_cannot_bear_keeps_the_broker_and_says_why() {
    let mut world = World::running(Etcd, &[2, 1, 1]);
    world.scale(&[1, 1, 1]);
    world.until("a removal", |world| {
        (world.record().step).is_some_and(|step| matches!(step.action(), Action::Remove { .. }))
    });
    // The operators still see every broker healthy, but the one that acts reaches no quorum.
    world.engine.isolated.insert(EAST);
    world.ledger.last_fault = u64::MAX;
    let message = world.until_reason(Stalled, Reason::ProgressDeadlineExceeded);
    assert!(message.contains("db-east-1"), "{message}");
    assert!(world.engine.identity("db-east-1").is_some());

    world.engine.isolated.clear();
    assert_eq!(world.settle(), ["remove db-east-1"]);
}

#[test]
fn a_pool_added_while_a_member_is_unseen_joins_the_same_cluster_and_removes_nothing() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[0, 2, 1]);
        world.set_link(NORTH, Link::Isolated);
        world.run(60);
        world.scale(&[1, 2, 1]);
        world.run(180);
        assert!(
            world
                .ledger
                .deeds
                .iter()
                .all(|deed| deed == "add db-east-0")
        );

        world.set_link(NORTH, Link::Up);
        assert!(
            world
                .settle()
                .iter()
                .all(|deed| deed.ends_with("db-east-0"))
        );
        assert_eq!(world.engine.clusters.len(), 1);
    }
}

#[test]
fn nothing_is_founded_while_a_member_with_a_pool_is_unseen() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.set_link(NORTH, Link::CutOff);
    world.apply(EAST);
    world.run(90);
    assert_eq!(world.pods_made, 0);
    assert!(
        world
            .verdict(Progressing)
            .message
            .starts_with("waiting for north")
    );
    world.set_link(NORTH, Link::Up);
    world.settle();
}

#[test]
fn a_broker_that_returns_to_a_kept_volume_is_a_new_identity_beside_the_old_data() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.scale(&[1, 1, 0]);
        assert_eq!(world.settle(), ["remove db-north-0"]);
        world.scale(&[1, 1, 1]);
        assert_eq!(world.settle()[0], "add db-north-0");
        let directories = Vec::from_iter(world.engine.volumes["db-north-0"].values());
        assert!(matches!(directories[..], [a, b] if a.id != b.id && a.filled && b.filled));
    }
}

#[test]
fn no_broker_is_restarted_until_each_has_a_raft_snapshot_with_the_new_members() {
    let mut world = World::running(crate::api::EngineKind::Etcd, &[1, 1, 1]);
    world.manifest["image"] = world.image(1).into();
    world.scale(&[2, 2, 1]);
    world.until("a restart", |it| {
        it.ledger
            .deeds
            .iter()
            .any(|deed| deed.starts_with("restart"))
    });
    assert_eq!(world.engine.clusters[0].entries_to_snapshot, 0);
    world.settle();
}

#[test]
fn a_broker_that_applies_writes_and_cannot_read_is_replaced() {
    let mut world = World::running(crate::api::EngineKind::Etcd, &[1, 1, 1]);
    let follower = ["db-west-0", "db-east-0"]
        .into_iter()
        .find(|it| !world.engine.probe(0, it).unwrap().view.leads())
        .unwrap();
    let id = world.engine.identity(follower).unwrap().1.clone();
    world.engine.unable_to_read.insert(id);
    world.ledger.to_replace.insert(follower.to_owned());
    world.note_fault(format_args!("{follower} cannot read"));
    world.run(20);
    assert!(world.settle().contains(&format!("add {follower}")));
}

#[test]
fn topics_get_three_replicas_once_there_are_three_brokers_unless_the_spec_says_otherwise() {
    let mut world = World::new(crate::api::EngineKind::Redpanda, &[1, 0, 0]);
    world.engine.has_unsafe_defaults = true;
    let replicas = |world: &mut World| {
        world.run(20);
        world.settle();
        world.engine.clusters[0]
            .settings
            .get("default_topic_replications")
            .cloned()
    };
    world.apply(0);
    assert_eq!(replicas(&mut world), None);
    world.scale(&[1, 1, 1]);
    assert_eq!(replicas(&mut world), Some(3.into()));
    world.assert_at_rest();
    world.set(
        "config",
        serde_json::json!({"default_topic_replications": 1}),
    );
    assert_eq!(replicas(&mut world), Some(1.into()));
}
