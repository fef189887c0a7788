//! Whose spec wins, which specs are refused, and what status says of them.

use serde_json::json;

use super::member::Link;
use super::models::UNKNOWN_PROPERTY;
use super::operate::ENGINES;
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{FaultTolerant, Progressing, Ready, SpecSynced, Stalled};
use crate::api::EngineKind::{Etcd, Redpanda};
use crate::api::RawSpec;
use crate::api::Reason;
use crate::plan::Load;

#[test]
fn a_change_applied_minutes_apart_rolls_once_after_the_last_member_has_it() {
    let mut world = World::running_everywhere(Etcd, &[1, 1, 1]);
    let in_force = world.record().raw_spec().cloned();
    world.manifest["image"] = world.image(1).into();
    for member in [EAST, WEST] {
        world.apply(member);
        world.run(180);
        assert_eq!(world.record().raw_spec().cloned(), in_force);
        assert!(!world.copy(member).says(Ready));
    }
    assert!(world.ledger.deeds.is_empty());
    assert_eq!(
        world.verdict(SpecSynced).message,
        "from the accepted spec, east differs in spec.image; west differs in spec.image"
    );

    world.apply(NORTH);
    assert_eq!(world.settle().len(), 3);
}

#[test]
fn a_member_that_returns_with_an_old_spec_is_drift_and_rolls_nothing_back() {
    let mut world = World::running_everywhere(Etcd, &[2, 2, 1]);
    world.set_link(NORTH, Link::CutOff);
    world.manifest["image"] = world.image(1).into();
    world.apply(EAST);
    world.apply(WEST);
    world.until("two restarts", |world| world.ledger.deeds.len() == 2);

    world.set_link(NORTH, Link::Up);
    world.until("Ready in east", |world| world.copy(EAST).says(Ready));
    world.run(180);
    world.check_rolled_out();
    assert_eq!(world.ledger.deeds.len(), 5);
    assert_eq!(
        world.record().raw_spec().cloned().unwrap().to_value(),
        world.manifest
    );
    assert!(!world.copy(NORTH).says(Ready));
    let drift = world.until_reason(SpecSynced, Reason::DriftDetected);
    assert!(drift.ends_with("north differs in spec.image"), "{drift}");
}

#[test]
fn a_fix_ships_through_a_mirror_while_the_only_author_is_dark() {
    let mut world = World::running(Etcd, &[1, 2, 2]);
    world.set_link(EAST, Link::Down);
    world.manifest["image"] = world.image(1).into();
    world.apply(WEST);
    world.until("four restarts", |world| world.ledger.deeds.len() == 4);
    assert!(!world.copy(WEST).is_mirror && world.copy(NORTH).is_mirror);
}

/// Flux and Argo CD take a copy for healthy by these same signs.
#[test]
fn no_copy_looks_healthy_before_the_last_broker_runs_its_spec() {
    for kind in ENGINES {
        let mut world = World::new(kind, &[1, 1, 1]);
        for (patch, reason) in [(0, "Bootstrapping"), (1, "RollingUpdate")] {
            world.manifest["image"] = world.image(patch).into();
            world.apply(EAST);
            let mut reasons = Vec::new();
            while !world.copy(EAST).says(Ready) {
                assert!(world.now < 600, "{}", world.describe());
                world.tick();
                let copy = world.copy(EAST);
                if copy.status.observed_generation == Some(copy.generation) {
                    assert_ne!(copy.says(Progressing), copy.says(Ready));
                    reasons.push(copy.status.conditions[0].reason.clone());
                }
            }
            world.check_rolled_out();
            // Redpanda gets its passwords as soon as it is founded.
            reasons.retain(|it| it != "Reconfiguring");
            reasons.dedup();
            assert_eq!(reasons, [reason, "Converged"], "{kind:?}");
            let status = &world.copy(EAST).status;
            assert_eq!(status.current_revision, status.update_revision);
            assert_eq!(status.updated_replicas, Some(3));
        }
    }
}

#[test]
fn a_first_spec_that_can_never_work_is_stalled_at_its_own_generation() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.manifest["config"] = json!({"data-dir": "/elsewhere"});
    world.apply(EAST);
    world.until("Stalled", |world| world.copy(EAST).says(Stalled));
    assert!(world.now < 20, "a pipeline must fail at once");
    assert_eq!(world.verdict(Stalled).reason, Reason::InvalidSpec);
    assert_eq!(world.pods_made, 0);

    world.set("config", json!({}));
    world.settle();
}

#[test]
fn a_full_group_refuses_a_new_stretch_cluster_and_still_serves_those_that_it_has() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.neighbours.clusters = Load::MAX.clusters;
    world.apply(EAST);
    world.until("Stalled", |world| world.copy(EAST).says(Stalled));
    assert!(world.now < 20, "a pipeline must fail at once");
    let message = world.until_reason(Stalled, Reason::RecordTooLarge);
    assert!(
        message.contains("2000 StretchClusters at most"),
        "{message}"
    );
    assert_eq!((world.pods_made, world.records.load().clusters), (0, 0));

    world.neighbours.clusters -= 1;
    world.settle();
    assert_eq!(world.records.load().clusters, 1);
    world.set("image", world.image(1));
    assert_eq!(world.settle().len(), 3);
}

#[test]
fn a_change_that_can_never_work_is_refused_once_and_touches_no_broker() {
    let pool = |name, member| json!({"name": name, "member": member, "replicas": 1});
    let moved = [("east", "west"), ("west", "west"), ("north", "north")].map(|(a, b)| pool(a, b));
    let annotations = |bytes| json!({"annotations": {"a": "x".repeat(bytes)}});
    let (invalid, too_large) = (Reason::InvalidSpec, Reason::RecordTooLarge);
    for (field, value, reason, words) in [
        (
            "storage",
            json!({"storageClassName": "fast"}),
            invalid,
            "storage class",
        ),
        ("storage", json!({"size": "0.0Gi"}), invalid, "above zero"),
        (
            "tls",
            json!({"extraNames": ["10.0.0.256"]}),
            invalid,
            "neither a DNS name",
        ),
        (
            "config",
            json!({"quota-backend-byte": 1}),
            invalid,
            "is quota-backend-bytes",
        ),
        (
            "podTemplate",
            json!({"env": [{"name": "ETCD_QUOTA_BACKEND_BYTES", "value": "4294967296"}]}),
            invalid,
            "set spec.config.quota-backend-bytes",
        ),
        ("storage", json!({"size": "1Gi"}), invalid, "cannot shrink"),
        (
            "pools",
            json!(moved),
            invalid,
            "cannot move from east to west",
        ),
        (
            "tls",
            json!({"enabled": false}),
            invalid,
            "must stay as they were",
        ),
        (
            "image",
            json!("etcd:v3.8.0"),
            Reason::UnsupportedVersion,
            "one minor version at a time",
        ),
        (
            "image",
            json!("etcd:v3.5.30"),
            Reason::UnsupportedVersion,
            "cannot be rolled back",
        ),
        (
            "podTemplate",
            annotations(RawSpec::MAX_BYTES),
            too_large,
            "64 KiB",
        ),
        (
            "podTemplate",
            annotations(RawSpec::MAX_BYTES / 2),
            too_large,
            "64 KiB",
        ),
    ] {
        let mut world = World::running(Etcd, &[1, 1, 1]);
        let (manifest, engine) = (world.manifest.clone(), world.record().engine().cloned());
        world.set(field, value);
        world.until("Stalled", |world| world.copy(EAST).says(Stalled));
        let message = world.until_reason(Stalled, reason);
        assert!(message.contains(words), "{message}");
        assert!(!world.copy(EAST).says(Ready));
        world.assert_at_rest();
        assert_eq!(world.record().engine().cloned(), engine, "{words}");

        world.manifest = manifest;
        world.apply(EAST);
        assert!(world.settle().is_empty(), "{words}");
    }
}

#[test]
fn a_property_that_the_engine_refuses_is_stalled_in_its_words() {
    let mut world = World::running(Redpanda, &[1, 1, 1]);
    world.set("config", json!({UNKNOWN_PROPERTY: 1}));
    let message = world.until_reason(Stalled, Reason::EngineRefused);
    assert!(message.contains("unknown property"), "{message}");

    world.set("config", json!({"log_segment_size": 1}));
    assert!(world.settle().is_empty());
}

#[test]
fn fault_tolerant_names_the_members_whose_loss_would_be_fatal() {
    let engine = "the engine would lose its quorum if";
    let operators = "the operators would lose their quorum if";
    for (members, pools, expected) in [
        (3, &[2, 2, 1][..], None),
        (3, &[2, 1, 1], Some(format!("{engine} east were lost"))),
        (
            2,
            &[2, 1],
            Some(format!(
                "{engine} east were lost; {operators} east or west were lost"
            )),
        ),
    ] {
        let mut world = World::empty(0, Etcd, members).with_pools(pools);
        world.apply(EAST);
        world.settle();
        let verdict = world.verdict(FaultTolerant);
        assert_eq!((!verdict.is_true()).then_some(verdict.message), expected);
    }
}

#[test]
fn a_group_that_is_full_of_bytes_or_brokers_takes_no_new_one_and_still_takes_changes() {
    let (none, full) = (Load::default(), Load::MAX);
    for (neighbours, words) in [
        (
            Load {
                bytes: full.bytes,
                ..none
            },
            "48 MiB of specs",
        ),
        (
            Load {
                brokers: full.brokers,
                ..none
            },
            "10000 brokers",
        ),
    ] {
        let mut world = World::new(Etcd, &[1, 1, 1]);
        world.neighbours = neighbours;
        world.apply(EAST);
        let message = world.until_reason(Stalled, Reason::RecordTooLarge);
        assert!(message.contains(words), "{message}");

        world.neighbours = none;
        world.settle();
        world.neighbours = neighbours;
        world.scale(&[2, 2, 1]);
        world.set("image", world.image(10));
        world.settle();
    }
}

#[test]
fn a_spec_near_its_limit_can_be_upgraded_and_mended_half_way() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.manifest["config"] = json!({"cors": "x".repeat(32_400)});
    world.apply(EAST);
    world.settle();
    world.set("image", world.image(1) + super::engine::CRASHING);
    world.until_reason(Stalled, Reason::ProgressDeadlineExceeded);
    world.set("image", format!("{}/{}", "r".repeat(400), world.image(2)));
    assert_eq!(world.settle().len(), 4);
}

#[test]
fn an_unknown_setting_that_an_engine_has_already_blocks_neither_a_change_nor_an_adoption() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.manifest["config"] = json!({"quota-backend-byte": 1});
    world.manifest["uncheckedConfig"] = json!(["quota-backend-byte"]);
    world.apply(EAST);
    world.settle();

    world.manifest["uncheckedConfig"] = json!([]);
    world.set("config", json!({"quota-backend-byte": 2}));
    assert_eq!(world.settle().len(), 3);
    world.lose_raft_state();
    world.until("a spec in force", |world| {
        world.record().raw_spec().cloned().is_some()
    });
    assert!(world.settle().is_empty());
    let spec = world.record().raw_spec().cloned().unwrap().parse().unwrap();
    let warnings = crate::plan::warnings(&spec, crate::engine::of(Etcd));
    assert!(warnings[0].contains("would ignore it"), "{warnings:?}");
}
