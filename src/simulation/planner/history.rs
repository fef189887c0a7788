//! The history says what was done to each broker, why, and by whom.

use super::operate::ENGINES;
use super::world::World;
use crate::api::EngineKind::Etcd;
use crate::plan::commands::broker::RequestKind;
use crate::plan::journal::Kind;

impl World {
    pub fn history_of(&self, kind: Kind) -> Vec<String> {
        let record = self.record();
        let entries = record.journal.history().iter().filter(|it| it.kind == kind);
        entries.map(ToString::to_string).collect()
    }
}

#[test]
fn a_roll_is_told_with_its_cause_through_failovers_and_is_no_disruption() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.set("image", world.image(1));
        for _ in 0..3 {
            world.run(10);
            world.kill_leader();
        }
        world.settle();
        let spec = world.history_of(Kind::Spec).pop().unwrap();
        assert!(
            spec.ends_with("it changes spec.image (asked by someone in east)"),
            "{spec}"
        );
        for pool in ["east", "west", "north"] {
            let (old, new) = (world.image(0), world.image(1));
            let line =
                format!("restarting db-{pool}-0: the spec changes its image from {old} to {new}");
            assert!(world.history_of(Kind::Step).contains(&line), "{line}");
        }
        assert_eq!(world.history_of(Kind::Disruption), [""; 0]);
        world.assert_at_rest();
    }
}

#[test]
fn a_step_that_a_command_led_to_names_the_caller() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.request("db-west-0", RequestKind::Restart).unwrap();
    world.run(60);
    let who = "(asked by user on-call in east)";
    assert_eq!(
        world.history_of(Kind::Command),
        [format!("broker restart db-west-0 {who}")]
    );
    assert_eq!(
        world.history_of(Kind::Step),
        [format!(
            "restarting db-west-0: a command calls for it {who}"
        )]
    );
}

#[test]
fn a_broker_that_goes_by_anothers_hand_is_told_of_once() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.evict("db-west-0");
        world.run(60);
        let evicted = "db-west-0 has had its pod deleted, and not by the operator";
        assert_eq!(world.history_of(Kind::Disruption), [evicted]);

        world.wipe("db-north-0");
        world.run(60);
        let wiped = [
            "db-north-0 has stopped running",
            "db-north-0 has lost its data",
        ];
        assert_eq!(world.history_of(Kind::Disruption)[1..], wiped);
    }
}

#[test]
fn only_the_newest_entries_are_kept() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    for deadline in 200..260 {
        world.set("progressDeadlineSeconds", deadline);
        world.settle();
    }
    world.set("disruptionBudget", serde_json::json!({"enabled": false}));
    world.settle();
    let specs = world.history_of(Kind::Spec);
    assert_eq!(
        (specs.len(), world.record().journal.history().len()),
        (40, 40)
    );
    assert!(specs[39].contains("spec.disruptionBudget"));
}
