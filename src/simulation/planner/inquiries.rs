//! What an agent must find out first: whether a store has backups, and which version an image has.

use serde_json::json;

use super::EAST;
use super::operate::store;
use super::world::World;
use crate::api::ConditionType::{BackedUp, Stalled};
use crate::api::EngineKind::Etcd;
use crate::api::Reason;

fn with_backups() -> World {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.manifest["backup"] = store();
    world
}

/// The same manifest is then applied again.
fn lose_all_but_the_store() -> World {
    let mut world = with_backups();
    world.apply(EAST);
    world.until_reason(BackedUp, Reason::AsExpected);
    (0..3).for_each(|member| world.rebuild(member));
    world.lose_raft_state();
    world.ledger.open = None;
    world.apply(EAST);
    let message = world.until_reason(Stalled, Reason::BackupsFound);
    assert!(
        message.contains("spec.source.backup") && message.contains("ignoreLineages"),
        "{message}"
    );
    world.run(300);
    assert_eq!(world.pods_made, 3);
    assert_eq!(world.preview("backup", store()).dead_end, Some(message));
    world
}

#[test]
fn nothing_is_founded_over_backups_until_the_spec_takes_them_or_passes_them_over() {
    let mut world = lose_all_but_the_store();
    world.set("source", json!({"backup": store()}));
    world.settle();
    assert_eq!(world.engine.clusters[1].births, 0);

    let mut world = lose_all_but_the_store();
    world.ignore_lineages();
    world.apply(EAST);
    world.settle();
    assert_eq!(world.engine.clusters[1].births, 1);
}

#[test]
fn a_snapshot_from_moving_in_does_not_take_the_place_of_backups() {
    let mut world = lose_all_but_the_store();
    world.set("source", json!({"snapshot": {"url": "s3://old/etcd.db", "region": "eu-west-1", "secretName": "old"}}));
    world.run(300);
    let message = world.until_reason(Stalled, Reason::BackupsFound);
    assert!(message.contains("which spec.source lacks"), "{message}");
    assert!(world.engine.processes.is_empty());
}

#[test]
fn a_store_that_cannot_be_read_holds_a_founding_up_until_it_is_mended_or_taken_out() {
    let remedies: [fn(&mut World); 2] = [
        |it| it.store.is_broken = false,
        |it| it.set("backup", json!(null)),
    ];
    for remedy in remedies {
        let mut world = with_backups();
        world.store.is_broken = true;
        world.apply(EAST);
        let message = world.until_reason(Stalled, Reason::BackupFailing);
        assert!(
            message.contains("the store is down. Mend that, or take spec.backup out"),
            "{message}"
        );
        assert_eq!(world.pods_made, 0);
        remedy(&mut world);
        world.settle();
    }
}

#[test]
fn an_image_that_is_named_by_digest_reaches_no_broker_until_its_version_is_known_to_fit() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    for (image, words) in [
        ("etcd@sha256:v3.8.0", "3.8"),
        ("etcd@sha256:0", "there is no such image"),
    ] {
        world.set("image", image);
        world.run(60);
        let message = world.until_reason(Stalled, Reason::UnsupportedVersion);
        assert!(
            message.contains(image) && message.contains(words),
            "{message}"
        );
        world.evict("db-west-0");
        world.run(30);
        assert!(
            world
                .engine
                .processes
                .values()
                .all(|it| it.launch.image == world.image(0))
        );
    }
    world.set("image", "etcd@sha256:v3.6.1");
    assert_eq!(world.settle().len(), 3);
    world.assert_at_rest();
}
