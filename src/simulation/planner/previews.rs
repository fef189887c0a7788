//! A preview shows the steps that applying the spec then takes.

use serde_json::{Value, json};

use super::engine::CRASHING;
use super::member::Link;
use super::operate::{ENGINES, pools_of};
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{FaultTolerant, Progressing, Stalled};
use crate::api::EngineKind::{Etcd, Redpanda};
use crate::api::{RawSpec, Reason};
use crate::plan::journal::{End, Kind};
use crate::plan::{self, CopyReport, Margin, Preview, Proposal};

impl World {
    /// Of the manifest with one field changed, were it applied in east.
    pub fn preview(&self, field: &str, value: impl Into<Value>) -> Preview {
        let mut manifest = self.manifest.clone();
        manifest[field] = value.into();
        let spec = RawSpec::new(manifest);
        let proposal = Proposal {
            key: self.key.clone(),
            member: self.members[EAST].name.clone(),
            copy: CopyReport {
                digest: spec.digest(),
                is_mirror: false,
                deleted: false,
                spec: Some(spec),
                withheld: None,
                refusal: None,
                manager: None,
                labels: Default::default(),
                largest_field: None,
                version: None,
            },
        };
        let record = self.has_record().then(|| self.record());
        plan::preview(record.as_ref(), &proposal, &self.situation(&self.key))
    }

    /// Lets the work end, and fails unless the steps since the last spec are those foreseen.
    #[track_caller]
    pub fn assert_does(&mut self, preview: &Preview) {
        self.settle();
        let history = self.record().journal.history().clone();
        let accepted = history
            .iter()
            .rposition(|it| it.kind == Kind::Spec)
            .unwrap();
        let done = (history.range(accepted + 1..))
            .filter(|it| it.kind != Kind::Disruption && it.end != Some(End::CalledOff));
        assert_eq!(
            Vec::from_iter(preview.steps.iter().map(|it| (&it.what, &it.why))),
            Vec::from_iter(done.map(|it| (&it.what, &it.why))),
        );
        assert_eq!(preview.fault_tolerance, Some(self.verdict(FaultTolerant)));
    }
}

fn margins(preview: &Preview) -> Vec<Margin> {
    preview
        .steps
        .iter()
        .filter_map(|step| step.margin)
        .collect()
}

#[test]
fn a_roll_a_scale_and_a_move_take_the_steps_that_were_foreseen() {
    for kind in ENGINES {
        for start in [&[1, 1, 1][..], &[2, 2, 1], &[1, 0, 0]] {
            let mut world = World::running(kind, start);
            for (field, value) in [
                ("image", json!(world.image(1))),
                ("pools", pools_of(&[3, 2, 1])),
                ("config", json!({world.engine.model().settings()[0]: 4})),
                ("pools", pools_of(&[1, 2, 1])),
                ("pools", pools_of(&[3, 2, 0])),
            ] {
                world.run(20);
                let preview = world.preview(field, value.clone());
                assert!(
                    !preview.steps.is_empty() && preview.blocker.is_none(),
                    "{preview:?}"
                );
                world.set(field, value);
                world.assert_does(&preview);
            }
        }
    }
}

#[test]
fn a_new_one_is_founded_and_one_at_rest_has_no_steps() {
    for kind in ENGINES {
        let mut world = World::new(kind, &[1, 1, 1]);
        world.run(10);
        let preview = world.preview("image", world.image(0));
        assert!(
            preview.is_new && preview.steps[0].what.starts_with("founding"),
            "{preview:?}"
        );
        world.apply(EAST);
        world.assert_does(&preview);

        let again = world.preview("image", world.image(0));
        assert!(
            !again.is_new && again.changes.is_empty() && again.steps.is_empty(),
            "{again:?}"
        );
    }
}

#[test]
fn each_step_has_the_margin_that_the_quorum_leaves() {
    use Margin::{Outage, Spare};
    for (pools, margin) in [
        ([1, 1, 0], Outage),
        ([1, 1, 1], Spare(0)),
        ([2, 2, 1], Spare(1)),
    ] {
        let world = World::running(Etcd, &pools);
        let brokers: u32 = pools.iter().sum();
        assert_eq!(
            margins(&world.preview("image", world.image(1))),
            vec![margin; brokers as usize]
        );
    }
    let world = World::running(Etcd, &[1, 1, 1]);
    assert_eq!(
        margins(&world.preview("pools", pools_of(&[1, 1, 0]))),
        [Spare(0), Spare(0)],
        "the removal, and a checkpoint"
    );
    assert_eq!(
        margins(&world.preview("pools", pools_of(&[2, 1, 1]))),
        [Spare(1); 3]
    );
}

#[test]
fn what_blocks_the_first_step_is_what_status_then_says() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.set_link(NORTH, Link::Isolated);
        world.run(45);
        let preview = world.preview("image", world.image(1));
        let wait = preview.blocker.unwrap();
        assert_eq!((wait.after_steps, preview.dead_end), (0, None));
        assert!(
            wait.message.ends_with("1 of 3 voters is unseen (north)"),
            "{wait:?}"
        );
        let restarts = preview
            .steps
            .iter()
            .filter(|it| it.what.starts_with("restarting"));
        assert_eq!(restarts.count(), 3);

        world.set("image", world.image(1));
        world.run(15);
        assert_eq!(world.verdict(Progressing).message, wait.message);
    }
}

#[test]
fn a_pause_blocks_the_steps_and_does_not_hide_them() {
    let mut world = World::running(Redpanda, &[1, 1, 1]);
    world.manifest["image"] = json!(world.image(1));
    let preview = world.preview("paused", true);
    assert!(preview.blocker.unwrap().message.contains("spec.paused"));
    assert_eq!(preview.steps, world.preview("paused", false).steps);
}

#[test]
fn the_revert_of_a_bad_image_mends_one_broker() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("image", world.image(1) + CRASHING);
    world.until_reason(Stalled, Reason::ProgressDeadlineExceeded);
    let preview = world.preview("image", world.image(0));
    assert_eq!((preview.steps.len(), &preview.blocker), (1, &None));
    world.set("image", world.image(0));
    world.assert_does(&preview);
}

#[test]
fn a_refusal_has_the_words_that_status_would() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    let refusal = world.preview("image", "etcd:v3.4.0").refusal;
    world.set("image", "etcd:v3.4.0");
    assert_eq!(
        refusal,
        Some(world.until_reason(Stalled, Reason::UnsupportedVersion))
    );
}

#[test]
fn another_author_is_named() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.apply(WEST);
    world.run(15);
    let notes = world.preview("image", world.image(1)).notes;
    assert_eq!(notes, ["nothing begins until the same is applied in west"]);
}

#[test]
fn a_quorum_that_is_gone_for_good_is_a_dead_end_and_stalls_at_once() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1, 0, 0]);
        world.remove_member(WEST);
        world.remove_member(NORTH);
        world.run(15);
        let dead_end = world.preview("pools", pools_of(&[1])).dead_end.unwrap();

        world.scale(&[1]);
        world.run(15);
        let stalled = world.verdict(Stalled);
        assert_eq!(
            (stalled.holds, stalled.reason),
            (Some(true), Reason::EngineQuorumLost)
        );
        assert_eq!(stalled.message, dead_end);
        for words in [
            "cannot be removed: 2 of 3 voters are unseen (north, west)",
            "has lost its quorum for good",
        ] {
            assert!(dead_end.contains(words), "{dead_end}");
        }
    }
}

#[test]
fn all_of_the_most_brokers_can_be_moved() {
    let world = World::running(Etcd, &[32, 32, 0, 0]);
    let preview = world.preview("pools", pools_of(&[0, 0, 32, 32]));
    assert_eq!((preview.steps.len(), preview.dead_end), (3 * 64 + 1, None));
}
