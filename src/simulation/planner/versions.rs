//! Groups in which some members run the last release, or an older one.

use serde_json::json;

use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{BackedUp, Stalled};
use crate::api::EngineKind::Etcd;
use crate::api::Reason;
use crate::consensus::Format;

fn use_a_newer_field(world: &mut World) {
    let mut backup = super::operate::store();
    backup["proxy"] = json!("http://proxy:3128");
    world.set("backup", backup);
}

#[test]
fn a_spec_that_needs_a_newer_format_waits_for_the_members_that_it_names() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.run_version(WEST, Format::RELEASED);
    world.run_version(NORTH, Format::RELEASED);
    use_a_newer_field(&mut world);
    let message = world.until_reason(Stalled, Reason::OperatorTooOld);
    let expected = "proxy needs a newer operator in north, west";
    assert!(message.contains(expected), "{message}");

    world.run_version(WEST, Format::NEWEST);
    world.run(60);
    assert!(world.record().assignment.is_none());
    world.run_version(NORTH, Format::NEWEST);
    world.until_reason(BackedUp, Reason::AsExpected);
}

#[test]
fn an_operator_from_before_the_release_takes_no_part_and_is_told_the_way() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.run_version(WEST, Format::FIRST);
    world.set("image", world.image(1));
    let message = world.until_reason(Stalled, Reason::OperatorTooOld);
    assert!(
        message.contains("in west is older than commit 6bb4686"),
        "{message}"
    );
    world.run(60);
    assert_eq!(world.pods_made, 3);

    world.run_version(WEST, Format::NEWEST);
    assert_eq!(world.settle().len(), 3);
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
    world.run_version(WEST, Format::RELEASED);
    world.set("paused", false);
    world.run(120);

    let message = world.until_reason(Stalled, Reason::OperatorTooOld);
    assert!(message.contains("in west"), "{message}");
    let members = world.record().summary.status.members.unwrap();
    assert!(members.iter().any(|it| it.name == "west" && !it.reachable));
    assert_eq!(world.engine.clusters.len(), 1);
}
