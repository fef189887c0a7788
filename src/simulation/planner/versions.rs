//! Groups in which some members run the release of format 1.

use serde_json::json;

use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{SpecSynced, Stalled};
use crate::api::EngineKind::Etcd;
use crate::api::Reason;
use crate::consensus::Format;

fn use_a_newer_field(world: &mut World) {
    world.set("podTemplate", json!({"serviceAccountName": "etcd"}));
}

#[test]
fn a_spec_that_needs_a_newer_format_waits_for_the_members_that_it_names() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.run_version(WEST, Format::FIRST);
    world.run_version(NORTH, Format::FIRST);
    use_a_newer_field(&mut world);
    let message = world.until_reason(Stalled, Reason::OperatorTooOld);
    let expected = "serviceAccountName needs a newer operator in north, west";
    assert!(message.contains(expected), "{message}");

    world.run_version(WEST, Format::NEWEST);
    world.run(60);
    assert_eq!(world.pods_made, 3);
    world.run_version(NORTH, Format::NEWEST);
    world.settle();
    assert_eq!(world.pods_made, 6);
}

#[test]
fn a_newer_reason_is_taken_back_for_a_member_that_goes_back() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.members[EAST].copy = None;
    world.until_reason(SpecSynced, Reason::NoAuthor);

    world.run_version(WEST, Format::FIRST);
    world.until_reason(SpecSynced, Reason::NotManaged);
    world.settle();
    assert_eq!(world.pods_made, 3);
}

#[test]
fn a_member_that_cannot_read_the_record_is_not_taken_for_an_empty_one() {
    let mut world = World::running(Etcd, &[0, 1, 0]);
    world.delete(EAST);
    world.until("gone", |world| !world.has_record());

    // West alone holds volumes, and goes back once a spec that it cannot read is in force.
    world.manifest["pools"] = super::operate::pools_of(&[1, 0, 0]);
    world.manifest["paused"] = true.into();
    use_a_newer_field(&mut world);
    world.apply(EAST);
    world.until("accepted", |world| {
        world.record().raw_spec().cloned().is_some()
    });
    world.run_version(WEST, Format::FIRST);
    world.set("paused", false);
    world.run(120);

    let message = world.until_reason(Stalled, Reason::OperatorTooOld);
    assert!(message.contains("in west"), "{message}");
    let members = world.record().summary.status.members.unwrap();
    assert!(members.iter().any(|it| it.name == "west" && !it.reachable));
    assert_eq!(world.engine.clusters.len(), 1);
}
