//! Deleting a copy, and deleting them all.

use super::member::Link;
use super::operate::ENGINES;
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{Progressing, SpecSynced, Stalled};
use crate::api::EngineKind::Etcd;
use crate::api::Reason;

fn until_gone(world: &mut World) {
    world.until("gone", |world| {
        let mut members = world.members.iter();
        !world.has_record() && members.all(|it| it.copy.is_none() && it.pods.is_empty())
    });
}

#[test]
fn a_copy_deleted_in_one_member_becomes_a_mirror_and_the_engine_runs_on() {
    let mut world = World::running_everywhere(Etcd, &[1, 1, 1]);
    world.delete(WEST);
    world.until("a mirror", |world| {
        (world.members[WEST].copy.as_ref()).is_some_and(|copy| copy.is_mirror)
    });
    assert!(world.settle().is_empty());
    assert_eq!(world.pods_made, 3);
}

#[test]
fn a_deletion_names_the_dark_member_that_it_waits_for_and_ends_when_that_is_removed() {
    for (mut world, runs_meanwhile) in [
        (World::running_everywhere(Etcd, &[1, 1, 1]), true),
        (World::running(Etcd, &[1, 1, 1]), false),
    ] {
        world.set_link(NORTH, Link::Down);
        world.delete(EAST);
        world.delete(WEST);
        world.run(90);
        let message = world.until_reason(Progressing, Reason::Deleting);
        assert!(
            message.contains("`stretchplane member remove north`"),
            "{message}"
        );
        assert_eq!(world.engine.is_healthy("db-east-0"), runs_meanwhile);
        assert!(world.copy(EAST).terminating);

        world.remove_member(NORTH);
        until_gone(&mut world);
    }
}

#[test]
fn retained_volumes_are_adopted_when_the_manifest_is_applied_again() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        let engine = world.record().engine().cloned();
        world.delete(EAST);
        until_gone(&mut world);
        assert_eq!(world.engine.volumes.len(), 3);

        world.apply(WEST);
        assert!(world.settle().is_empty());
        assert_eq!(world.record().engine().cloned(), engine);
    }
}

#[test]
fn the_policy_delete_leaves_nothing_and_frees_the_name() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("deletionPolicy", "Delete");
    world.settle();
    world.delete(EAST);
    until_gone(&mut world);
    assert!(world.engine.volumes.is_empty());
    assert!(world.members.iter().all(|member| member.shared.is_none()));

    world.apply(EAST);
    world.settle();
    assert_eq!(world.engine.clusters.len(), 2);
}

#[test]
fn volumes_stay_if_a_deleted_copy_asks_for_that_even_from_a_dark_member() {
    let mut world = World::running_everywhere(Etcd, &[1, 1, 1]);
    world.set("deletionPolicy", "Delete");
    world.settle();
    world.set_link(WEST, Link::CutOff);
    world.manifest["deletionPolicy"] = "Retain".into();
    world.apply(NORTH);
    for member in [EAST, WEST, NORTH] {
        world.delete(member);
    }
    world.run(20);
    world.set_link(NORTH, Link::CutOff);
    world.run(40);
    world.set_link(WEST, Link::Up);
    world.run(40);
    world.set_link(NORTH, Link::Up);
    until_gone(&mut world);
    assert_eq!(world.engine.volumes.len(), 3);
}

#[test]
fn a_namespace_deleted_in_the_only_author_deletes_nothing_elsewhere() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("deletionPolicy", "Delete");
    world.settle();
    world.delete_namespace(EAST);
    world.until_reason(SpecSynced, Reason::NoAuthor);
    world.run(300);
    assert_eq!(world.engine.volumes.len(), 2);
    assert!(world.engine.is_healthy("db-west-0"));

    world.apply(EAST);
    world.settle();
    assert_eq!(world.engine.clusters.len(), 1);
}

#[test]
fn a_namespace_deleted_everywhere_frees_the_name_once_every_member_has_said_so() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set_link(NORTH, Link::CutOff);
    (0..3).for_each(|member| world.delete_namespace(member));
    world.run(120);
    assert!(world.has_record());
    world.set_link(NORTH, Link::Up);
    until_gone(&mut world);
}

#[test]
fn retained_volumes_are_not_opened_by_an_earlier_version() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.delete(EAST);
    until_gone(&mut world);

    world.manifest["image"] = "etcd:v3.5.30".into();
    world.apply(EAST);
    let message = world.until_reason(Stalled, Reason::UnsupportedVersion);
    assert!(message.contains("cannot be rolled back"), "{message}");
    world.run(60);
    assert_eq!(world.pods_made, 3);

    world.set("image", world.image(1));
    world.settle();
    assert_eq!(world.engine.clusters.len(), 1);
}

#[test]
fn a_restore_that_reaches_the_members_one_by_one_finds_no_empty_claim_in_its_way() {
    for (kind, last_is_restored) in ENGINES.into_iter().zip([false, true].into_iter().cycle()) {
        let mut world = World::running(kind, &[1, 1, 1]);
        let volumes = std::mem::take(&mut world.engine.volumes);
        let backup =
            Vec::from_iter((world.members.iter()).map(|it| (it.shared.clone(), it.claims.clone())));
        world.engine.processes.clear();
        (0..3).for_each(|member| world.delete_namespace(member));
        world.until("every member has forgotten it", |world| {
            world.members.iter().all(|it| it.known.is_none())
        });
        (0..3).for_each(|member| world.create_namespace(member));

        world.engine.volumes = volumes;
        let restore = |world: &mut World, index: usize| {
            let member = &mut world.members[index];
            assert!(member.claims.is_empty(), "{} has a claim", member.name);
            member.claims.clone_from(&backup[index].1);
        };
        world.members[EAST].shared.clone_from(&backup[EAST].0);
        restore(&mut world, EAST);
        world.apply(EAST);
        world.until_reason(Stalled, Reason::VolumeMissing);
        restore(&mut world, WEST);
        world.until("a quorum", |world| world.engine.is_healthy("db-west-0"));
        world.run(300);
        assert!(world.members[NORTH].claims.is_empty());

        if last_is_restored {
            restore(&mut world, NORTH);
        } else {
            world.give_up_missing_volumes();
        }
        world.settle();
        assert_eq!(world.engine.clusters.len(), 1);
    }
}

#[test]
fn while_it_is_paused_no_claim_is_made_even_where_a_quorum_could_fill_it() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("paused", true);
    world.until("west knows of the pause", |world| {
        let spec = world.members[WEST].record().and_then(|it| it.spec());
        spec.is_some_and(|spec| spec.is_paused())
    });
    world.delete_namespace(WEST);
    world.create_namespace(WEST);
    world.until_reason(Stalled, Reason::VolumeMissing);
    world.run(300);
    assert!(world.members[WEST].claims.is_empty());

    world.set("paused", false);
    world.until("a claim", |world| !world.members[WEST].claims.is_empty());
    world.settle();
}
