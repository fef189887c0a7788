//! Restarts: of every broker for a new template, and of one on request.

use std::collections::BTreeSet;

use serde_json::json;

use super::engine::{CRASHING, HANGING, RESTART_PROPERTY};
use super::member::Link;
use super::operate::{ENGINES, PROGRESS_DEADLINE};
use super::world::{MEMBERS, Turn, World};
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{Available, Progressing, Ready, Stalled};
use crate::api::EngineKind::{Etcd, Redpanda};
use crate::api::Reason;
use crate::plan::Layout;
use crate::plan::commands::broker::{Refusal, RequestKind};

#[test]
fn each_broker_is_restarted_once_and_the_engines_leader_last() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[2, 2, 1]);
        let cluster = &world.engine.clusters[0];
        let leader = cluster.nodes[cluster.leader.as_ref().unwrap()]
            .broker
            .clone();
        world.set("image", world.image(1));
        let deeds = world.settle();
        assert_eq!(deeds.len(), 5, "{kind:?}: {deeds:?}");
        assert_eq!(deeds[4], format!("restart {leader}"));
        world.assert_at_rest();
    }
}

#[test]
fn only_the_last_restart_but_one_names_transferees_and_they_have_been_rolled() {
    let mut world = World::running(Etcd, &[2, 2, 1]);
    world.set("image", world.image(1));
    let mut rolled = Vec::new();
    for left in (0..5).rev() {
        let restarted = |world: &World| Some(world.record().step?.action().broker()?.to_owned());
        world.until("the next restart", |world| {
            restarted(world).is_some_and(|broker| !rolled.contains(&broker))
        });
        let record = world.record();
        let layouts = (world.members.iter()).map(|it| Layout::of(&world.key, &record, &it.name));
        let pools = layouts.flat_map(|layout| layout.unwrap().pools);
        let transferees = Vec::from_iter(pools.flat_map(|pool| pool.transferees));
        match left {
            1 => assert_eq!(
                BTreeSet::from_iter(&transferees),
                BTreeSet::from_iter(&rolled)
            ),
            _ => assert!(transferees.is_empty(), "{transferees:?} with {left} left"),
        }
        rolled.extend(restarted(&world));
    }
}

#[test]
fn a_bad_image_breaks_one_broker_and_a_revert_mends_it() {
    for kind in ENGINES {
        for flaw in [CRASHING, HANGING] {
            let mut world = World::running(kind, &[1, 1, 1]);
            world.set("image", world.image(1) + flaw);
            world.until_reason(Stalled, Reason::ProgressDeadlineExceeded);
            assert!(world.verdict(Available).is_true());

            world.set("image", world.image(0));
            let deeds = world.settle();
            assert_eq!(deeds, [deeds[0].as_str(); 2], "{kind:?}{flaw}");
        }
    }
}

#[test]
fn a_revert_brings_the_quorum_back_while_a_member_is_dark() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[2, 0, 1]);
        world.set("image", world.image(1) + HANGING);
        world.until("a restart", |world| !world.ledger.deeds.is_empty());
        world.run(30);
        assert!(world.engine.is_healthy("db-north-0"));
        world.set_link(NORTH, Link::Down);
        world.evict("db-east-0");
        world.evict("db-east-1");
        world.run(30);
        assert!(!world.verdict(Available).is_true());

        world.set("image", world.image(0));
        world.until("a quorum", |world| world.verdict(Available).is_true());
    }
}

#[test]
fn a_newcomer_that_cannot_join_does_not_keep_a_good_image_from_the_quorum() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[0, 1, 0]);
        world.scale(&[1, 1, 0]);
        world.until("a pod", |world| !world.members[EAST].pods.is_empty());
        world.members[EAST].lagging.insert(Turn::Kubelet, u64::MAX);
        world.run(30);
        // The only voter is down just then, so nothing speaks against giving it the bad image.
        world.set("image", world.image(1) + CRASHING);
        world.members[WEST]
            .lagging
            .insert(Turn::Kubelet, world.now + 30);
        world.ledger.last_fault = u64::MAX;
        world.engine.stop("db-west-0");
        world.run(60);
        world.members[EAST].lagging.clear();
        world.run(30);
        assert!(
            world.members[WEST].pods["db-west-0"]
                .image
                .ends_with(CRASHING)
        );

        world.set("image", world.image(1));
        world.settle();
    }
}

#[test]
fn a_canary_whose_restart_is_called_off_makes_way_for_a_broker_that_needs_mending() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("image", world.image(1));
    world.until("a restart", |world| world.record().step.is_some());
    let pool = world.record().step.unwrap().pool;
    let member = MEMBERS.iter().position(|name| *name == pool).unwrap();
    // It never hears of the step, and is back only once no other can start.
    world.set_link(member, Link::CutOff);
    world.run(20);
    world.manifest["paused"] = true.into();
    world.apply(EAST);
    world.apply(WEST);
    world.set_link(member, Link::Up);
    world.run(60);
    assert!(world.ledger.deeds.is_empty());

    let other = (member + 1) % 3;
    let broken = format!("db-{}-0", MEMBERS[other]);
    world.members[other].pods.get_mut(&broken).unwrap().image += CRASHING;
    world.engine.stop(&broken);
    world.ledger.last_fault = world.now;
    world.set("paused", false);
    assert_eq!(world.settle()[0], format!("restart {broken}"));
}

#[test]
fn a_node_drain_does_not_spread_a_bad_image() {
    let mut world = World::running(Etcd, &[1, 1, 1, 1, 1]);
    world.set("image", world.image(1) + CRASHING);
    world.until("a restart", |world| !world.ledger.deeds.is_empty());
    for broker in Vec::from_iter(world.wanted_brokers()) {
        world.evict(&broker);
        world.run(20);
    }
    let healthy = world
        .wanted_brokers()
        .filter(|it| world.engine.is_healthy(it));
    assert_eq!(healthy.count(), 4);
}

#[test]
fn a_rollout_is_stalled_at_its_deadline_and_stays_so_under_a_new_leader() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("image", world.image(1) + CRASHING);
    world.run(PROGRESS_DEADLINE);
    assert!(!world.verdict(Stalled).is_true());
    world.run(30);
    let message = world.verdict(Stalled).message;
    assert!(message.contains("is not running"), "{message}");

    world.kill_leader();
    for _ in 0..30 {
        world.tick();
        assert!(world.copy(EAST).says(Stalled));
    }
}

#[test]
fn the_next_leader_finishes_a_rollout_or_a_scale_from_any_point() {
    type Change = fn(&mut World);
    let changes: [(Change, usize); 3] = [
        (|world| world.set("image", world.image(1)), 4),
        (|world| world.scale(&[2, 2, 1]), 1),
        (|world| world.scale(&[1, 1, 1]), 1),
    ];
    for kind in ENGINES {
        for (change, expected) in changes {
            let mut world = World::running(kind, &[2, 1, 1]);
            change(&mut world);
            // No leader lives to make a second decision.
            let mut last = world.records.revision();
            while !world.is_ready() {
                assert!(world.now < 3000, "{}", world.describe());
                world.tick();
                if std::mem::replace(&mut last, world.records.revision()) != last {
                    world.kill_leader();
                }
            }
            let mut deeds = world.settle();
            deeds.retain(|deed| !deed.starts_with("promote"));
            assert_eq!(deeds.len(), expected, "{kind:?}: {deeds:?}");
        }
    }
}

#[test]
fn no_other_broker_is_restarted_while_a_member_that_is_cut_off_may_yet_restart_its_own() {
    let mut world = World::running(Etcd, &[1, 1, 1, 1, 1]);
    world.members[WEST].lagging.insert(Turn::Act, u64::MAX);
    world.request("db-west-0", RequestKind::Restart).unwrap();
    world.until("the step is in west", |world| {
        world.members[WEST].pools["west"].spec.step.is_some()
    });
    world.set_link(WEST, Link::CutOff);
    world.set("image", world.image(1));
    world.run(60);
    assert!(world.record().step.is_none() && world.ledger.deeds.is_empty());

    world.members[WEST].lagging.clear();
    world.run(60);
    assert!(world.ledger.deeds.is_empty(), "it is out of touch");
    world.set_link(WEST, Link::Up);
    assert_eq!(world.settle().len(), 5);
}

#[test]
fn with_a_member_dark_a_broker_rejoins_and_only_safe_changes_ship() {
    for (pools, restarts) in [([2, 2, 1], 4), ([1, 1, 1], 0)] {
        let mut world = World::running(Etcd, &pools);
        world.set_link(NORTH, Link::Down);
        world.evict("db-west-0");
        world.until("back", |world| world.engine.is_healthy("db-west-0"));

        world.set("image", world.image(1));
        world.run(180);
        assert_eq!(world.ledger.deeds.len(), restarts, "{pools:?}");
        assert!(world.verdict(Available).is_true() && !world.verdict(Ready).is_true());
        world.set_link(NORTH, Link::Up);
        world.settle();
    }
}

#[test]
fn one_or_two_voters_are_rolled_with_a_warning_of_the_outage() {
    for kind in ENGINES {
        for pools in [&[1][..], &[1, 1]] {
            let mut world = World::running(kind, pools);
            world.set("image", world.image(1));
            world.until("a step", |world| world.record().step.is_some());
            let message = world.verdict(Progressing).message;
            assert!(
                message.contains("the engine is unavailable meanwhile"),
                "{message}"
            );
            assert_eq!(world.settle().len(), pools.len());
        }
    }
}

#[test]
fn paused_starts_no_step_and_unpausing_goes_on() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("image", world.image(1));
    world.until("a restart", |world| !world.ledger.deeds.is_empty());
    world.set("paused", true);
    world.scale(&[2, 2, 1]);
    world.until_reason(Progressing, Reason::Paused);
    world.run(2 * PROGRESS_DEADLINE);
    assert_eq!(world.ledger.deeds.len(), 1);
    assert!(!world.verdict(Stalled).is_true() && !world.verdict(Ready).is_true());

    world.set("paused", false);
    world.settle();
}

#[test]
fn a_property_that_needs_a_restart_causes_one_roll() {
    let mut world = World::running(Redpanda, &[1, 1, 1]);
    world.set("config", json!({RESTART_PROPERTY: 64}));
    assert_eq!(world.settle().len(), 3);
    world.assert_at_rest();
}

#[test]
fn a_requested_restart_takes_that_broker_alone() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        let refusal = world.request("db-west-1", RequestKind::Restart);
        assert_eq!(refusal, Err(Refusal::NoSuchBroker("db-west-1".into())));
        world.request("db-west-0", RequestKind::Restart).unwrap();
        world.until_reason(Progressing, Reason::RollingUpdate);
        assert_eq!(world.settle(), ["restart db-west-0"]);
    }
}

#[test]
fn no_eviction_is_allowed_while_a_broker_elsewhere_is_down_or_a_step_runs() {
    let mut world = World::running(Etcd, &[2, 2, 1]);
    let allows =
        |count: u32| move |world: &World| world.members[EAST].min_available == Some(2 - count);
    world.until("one eviction allowed", allows(1));

    world.members[WEST].lagging.insert(Turn::Kubelet, u64::MAX);
    world.evict("db-west-0");
    world.until("none allowed", allows(0));
    world.members[WEST].lagging.clear();
    world.until("one allowed again", allows(1));

    world.set("image", world.image(1));
    world.until("none allowed", allows(0));
    world.until("one allowed again", allows(1));
    assert_eq!(world.settle().len(), 5);
}
