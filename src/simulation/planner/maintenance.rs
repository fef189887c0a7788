//! Clients, free space, preferred leaders and new CAs.

use std::collections::BTreeMap;

use serde_json::json;

use super::member::Link;
use super::operate::{ENGINES, MENDED, clients};
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{Progressing, Stalled};
use crate::api::EngineKind::Etcd;
use crate::api::{Client, ClusterCommand, Reason, Rotate};
use crate::plan::journal::Kind;
use crate::plan::{Layout, Margin, RotationStage};

impl World {
    /// On a version that may be defragmented.
    pub fn mended(pools: &[u32]) -> Self {
        let mut world = Self::new(Etcd, pools);
        world.manifest["image"] = json!(world.image(MENDED));
        world.apply(EAST);
        world.settle();
        world
    }

    fn leave_free(&mut self, mebibytes: u64) {
        self.write(mebibytes);
        self.delete_keys();
        self.compact();
    }

    /// The model loses some results, and a step is then done again.
    fn deeds_after(&mut self, seconds: u64) -> Vec<String> {
        self.run(seconds);
        self.ledger.deeds.dedup();
        std::mem::take(&mut self.ledger.deeds)
    }

    fn engine_leader(&self) -> Option<&str> {
        let cluster = &self.engine.clusters[0];
        Some(&cluster.nodes[cluster.leader.as_ref()?].broker)
    }

    pub fn stage(&self) -> Option<RotationStage> {
        Some(self.record().engine()?.secrets.rotation.as_ref()?.stage)
    }

    pub fn rotate(&mut self, rotate: Rotate) -> Result<(), String> {
        (self.submit(&ClusterCommand::Rotate(rotate))).map_err(|refusal| refusal.to_string())
    }
}

#[test]
fn free_space_is_given_back_with_the_leader_last_and_not_again_within_the_hour() {
    let mut world = World::mended(&[1, 1, 1]);
    world.leave_free(50);
    assert_eq!(world.deeds_after(60), [""; 0]);

    let leader = world.engine_leader().unwrap().to_owned();
    world.leave_free(400);
    let deeds = world.deeds_after(150);
    assert_eq!(
        (deeds.len(), &deeds[2]),
        (3, &format!("defragment {leader}"))
    );
    let told = format!("defragmenting {leader}: 400 MiB of its 404 MiB are free");
    assert_eq!(world.history_of(Kind::Step).pop(), Some(told));
    assert_eq!(
        world.record().summary.status.database.unwrap().size_bytes,
        1 << 20
    );

    world.leave_free(400);
    assert_eq!(world.deeds_after(600), [""; 0]);
    assert!(world.is_ready());
}

#[test]
fn nothing_is_defragmented_unasked_at_the_cost_of_an_outage_or_of_the_last_margin() {
    let mut pair = World::mended(&[1, 1, 0]);
    pair.leave_free(400);
    assert_eq!(pair.deeds_after(100), [""; 0]);

    let mut world = World::mended(&[2, 2, 1]);
    world.set_link(NORTH, Link::Down);
    world.run(15);
    world.leave_free(400);
    assert_eq!(world.deeds_after(100), [""; 0]);
    world.set_link(NORTH, Link::Up);
    assert_eq!(world.deeds_after(250).len(), 5);
}

#[test]
fn a_defragmentation_waits_for_a_snapshot_and_says_so() {
    let mut world = World::mended(&[1, 1, 1]);
    for pool in ["east", "west", "north"] {
        world.take_snapshot(&format!("db-{pool}-0"), 60);
    }
    world.leave_free(400);
    assert_eq!(world.deeds_after(40), [""; 0]);
    let message = world.verdict(Progressing).message;
    assert!(
        message.contains("sending or receiving a snapshot"),
        "{message}"
    );
    assert_eq!(world.deeds_after(200).len(), 3);
}

#[test]
fn a_preview_shows_the_defragmentations_that_a_spec_allows() {
    let mut world = World::mended(&[1, 1, 1]);
    world.set("maintenance", json!({"defragment": false}));
    world.settle();
    world.leave_free(400);
    assert_eq!(world.deeds_after(60), [""; 0]);

    let preview = world.preview("maintenance", json!({}));
    let margins = Vec::from_iter(preview.steps.iter().map(|step| step.margin));
    assert_eq!(margins, [Some(Margin::Spare(0)); 3]);
    world.set("maintenance", json!({}));
    world.run(150);
    world.assert_does(&preview);
}

#[test]
fn a_full_database_is_stalled_with_its_sizes_until_there_is_something_to_free() {
    for pools in [[1, 1, 1], [1, 0, 0]] {
        let mut world = World::mended(&pools);
        world.write(2100);
        let message = world.until_reason(Stalled, Reason::EngineAlarm);
        for words in [
            "has 2.1 GiB, and its quota is 2.0 GiB",
            "Raise quota-backend-bytes",
        ] {
            assert!(message.contains(words), "{message}");
        }
        world.run(120);
        world.assert_at_rest();

        world.delete_keys();
        world.settle();
        let mut steps = world.history_of(Kind::Step);
        let ended = "ending the alarm of a full database: every database has room again";
        assert_eq!(steps.pop().unwrap(), ended);
        let compacted = "compacting the history up to revision 2: the database is full";
        assert!(steps.iter().any(|step| step == compacted), "{steps:?}");
    }
}

#[test]
fn a_larger_quota_ends_the_alarm_where_defragmenting_is_unsafe() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.write(2100);
    world.delete_keys();
    let message = world.until_reason(Stalled, Reason::EngineAlarm);
    assert!(message.contains("from 3.6.5 on it is safe"), "{message}");

    let config = json!({"quota-backend-bytes": "4Gi"});
    let preview = world.preview("config", config.clone());
    assert!(
        preview.steps[3].what.starts_with("ending the alarm"),
        "{preview:?}"
    );
    world.set("config", config);
    world.assert_does(&preview);
}

#[test]
fn leadership_goes_to_the_best_member_that_is_up_and_comes_back() {
    let mut world = World::mended(&[1, 1, 1]);
    let (best, second) = match world.engine_leader() {
        Some("db-north-0") => ((WEST, "west"), "east"),
        _ => ((NORTH, "north"), "west"),
    };
    let leads = |member: &'static str| {
        move |world: &World| world.engine_leader().is_some_and(|it| it.contains(member))
    };
    let preview = world.preview("preferredLeaders", json!([best.1, second]));
    assert_eq!(preview.steps.len(), 1);
    world.set("preferredLeaders", json!([best.1, second]));
    world.until("led by the best", leads(best.1));
    world.run(10);
    world.assert_does(&preview);

    world.set_link(best.0, Link::Down);
    world.until("led by the second", leads(second));
    world.set_link(best.0, Link::Up);
    world.until("led by the best again", leads(best.1));

    world.set("image", world.image(MENDED + 1));
    world.settle();
    world.until("led by the best after a roll", leads(best.1));
    world.assert_at_rest();
}

#[test]
fn a_preferred_leader_that_keeps_losing_its_place_is_tried_ever_more_seldom() {
    let mut world = World::mended(&[1, 1, 1]);
    world.set("preferredLeaders", json!(["north"]));
    world.settle();
    let other = world.engine.identity("db-east-0").unwrap().1.clone();
    let mut handovers = 0;
    for _ in 0..180 {
        handovers += u32::from(world.engine_leader() == Some("db-north-0"));
        world.engine.clusters[0].leader = Some(other.clone());
        world.run(20);
        assert!(world.is_ready());
    }
    assert!((5..=10).contains(&handovers), "{handovers} in an hour");
}

#[test]
fn clients_get_secrets_only_once_the_engine_knows_them_and_keep_their_users() {
    let mut world = World::mended(&[1, 1, 1]);
    let secrets = |world: &World| {
        let layout = Layout::of(&world.key, &world.record(), &world.members[WEST].name);
        let named = layout
            .unwrap()
            .clients
            .into_iter()
            .filter_map(|it| Some((it.client?, it.user)));
        BTreeMap::from_iter(named)
    };
    let preview = world.preview("clients", clients(&["a", "b"]));
    assert_eq!(
        preview.steps[0].what,
        "letting in only a, b, the shared client"
    );
    world.set("clients", clients(&["a", "b"]));
    world.until("issued", |world| !secrets(world).is_empty());
    world.check_maintenance_is_done();
    world.assert_does(&preview);

    let before = secrets(&world);
    world.rotate(Rotate::Client("a".to_owned())).unwrap();
    world.until("it is told", |it| secrets(it)["a"] != before["a"]);
    let after = secrets(&world);
    assert_eq!(before["b"], after["b"]);
    let told = world.history_of(Kind::Step).pop().unwrap();
    assert!(told.ends_with("(asked by user on-call in east)"), "{told}");

    world.settle();
    assert_eq!(world.pods_made, 6, "a rollout ends the old key's watches");

    world.delete_users();
    world.run(20);
    world.check_maintenance_is_done();
    assert_eq!((secrets(&world), world.pods_made), (after, 6));

    let refusal = world.rotate(Rotate::Client("c".to_owned())).unwrap_err();
    assert_eq!(refusal, "spec.clients has no c; it has a, b");
    world.set("clients", json!([]));
    world.settle();
    let left = world.engine.clusters[0].accounts.clone();
    assert!(left.is_some_and(|it| it.clients.is_empty() && it.shared));
}

#[test]
fn a_revocation_is_not_over_while_any_broker_could_serve_a_watch_from_before() {
    let mut world = World::mended(&[1, 1, 1]);
    world.set("clients", clients(&["a"]));
    world.settle();
    world.set("clients", clients(&["a", "b"]));
    world.run(20);
    assert_eq!(world.pods_made, 3, "a new client restarts no broker");

    world.set_link(WEST, Link::CutOff);
    world.set("clients", clients(&["b"]));
    world.run(60);
    let message = world.verdict(Progressing).message;
    assert!(
        message.contains("may still be open on") && message.ends_with("db-west-0"),
        "{message}"
    );
    world.set_link(WEST, Link::Up);
    world.settle();
    assert_eq!(world.pods_made, 6);
    assert!(world.record().brokers_with_revoked_watches().is_empty());
}

#[test]
fn no_key_of_the_shared_client_ever_comes_back() {
    let mut world = World::mended(&[1, 1, 1]);
    let mut users = vec!["client".to_owned()];
    let mut expect_a_new_user = |world: &mut World| {
        world.run(20);
        world.settle();
        let layout = Layout::of(&world.key, &world.record(), &world.members[WEST].name);
        let held = world.engine.clusters[0].accounts.clone().unwrap();
        let user = layout.unwrap().clients.remove(0).user;
        assert!(
            user == Client::shared_user(held.shared_key) && !users.contains(&user),
            "{user}"
        );
        users.push(user);
    };
    for _ in 0..2 {
        world.set("sharedClient", false);
        world.run(20);
        world.settle();
        assert!(world.rotate(Rotate::Client("client".to_owned())).is_err());
        world.set("sharedClient", true);
        expect_a_new_user(&mut world);
    }
    world.rotate(Rotate::Client("client".to_owned())).unwrap();
    expect_a_new_user(&mut world);
}

#[test]
fn a_key_is_shut_out_in_the_middle_of_a_rollout_that_is_stuck() {
    let mut world = World::mended(&[1, 1, 1]);
    world.set("clients", clients(&["a"]));
    world.settle();
    world.set("image", world.image(MENDED + 1) + super::engine::CRASHING);
    world.until_reason(Stalled, Reason::ProgressDeadlineExceeded);
    world.set("clients", json!([]));
    world.run(20);
    assert_eq!(
        world.engine.clusters[0].accounts.as_ref().unwrap().clients,
        []
    );
}

#[test]
fn new_authorities_take_two_rollouts_through_new_leaders_and_wait_for_a_person() {
    for kind in ENGINES {
        let mut world = World::running(kind, &[1, 1, 1]);
        world.rotate(Rotate::Authorities).unwrap();
        let refusal = world.drop_old_authorities().unwrap_err().to_string();
        assert!(refusal.starts_with("not every member has"), "{refusal}");
        for _ in 0..3 {
            world.run(10);
            world.kill_leader();
        }
        world.until("awaiting", |it| it.stage() == Some(RotationStage::Awaiting));
        assert_eq!(world.settle().len(), 3);
        assert!(world.verdict(Progressing).message.contains("--drop-old"));
        let told = "restarting db-west-0: it is to trust other CAs".to_owned();
        assert!(world.history_of(Kind::Step).contains(&told));
        world.assert_at_rest();

        world.drop_old_authorities().unwrap();
        world.run(10);
        world.lose_raft_state();
        world.run(30);
        assert_eq!((world.settle().len(), world.stage()), (3, None));
        world.check_maintenance_is_done();
        world.assert_at_rest();
    }
}

#[test]
fn a_rotation_waits_for_a_dark_member_even_if_that_has_no_broker() {
    let mut world = World::mended(&[2, 1, 0]);
    world.set_link(NORTH, Link::Down);
    world.run(15);
    world.rotate(Rotate::Authorities).unwrap();
    assert_eq!(world.deeds_after(100).len(), 3);
    assert_eq!(world.stage(), Some(RotationStage::Trusting));
    let message = world.verdict(Progressing).message;
    assert!(message.contains("north"), "{message}");

    world.set_link(NORTH, Link::Up);
    world.until("awaiting", |it| it.stage() == Some(RotationStage::Awaiting));
}

#[test]
fn bad_input_is_refused_by_name_and_changes_nothing() {
    let granted = |prefixes: &[&str]| {
        let grants = prefixes
            .iter()
            .map(|it| json!({"prefix": it, "access": "Read"}));
        json!([{"name": "a", "grants": Vec::from_iter(grants)}])
    };
    let node_port = |ranges| json!({"type": "NodePort", "loadBalancerSourceRanges": ranges});
    let mut world = World::mended(&[1, 1, 1]);
    let good = world.manifest.clone();
    for (field, value, words) in [
        ("clients", clients(&["a", "a"]), "a is listed twice"),
        ("clients", clients(&["client"]), "client is a reserved name"),
        ("clients", granted(&[" "]), "has an empty prefix"),
        ("clients", granted(&["/a/*"]), "* is no wildcard"),
        ("clients", granted(&["/a", "/a"]), "twice"),
        (
            "preferredLeaders",
            json!(["nort"]),
            "nort, which is not a member",
        ),
        ("externalService", json!({}), "needs a type"),
        (
            "externalService",
            node_port(["10.0.0.0/8"]),
            "would not protect",
        ),
        (
            "externalService",
            json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ["10.0.0.1"]}),
            "such as 10.0.0.0/8",
        ),
    ] {
        world.manifest.clone_from(&good);
        let refusal = world.preview(field, value.clone()).refusal.unwrap();
        assert!(refusal.contains(words), "{refusal}");
        world.set(field, value);
        assert_eq!(world.deeds_after(15), [""; 0]);
        assert_eq!(world.verdict(Stalled).message, refusal);
        assert_eq!(world.engine.clusters[0].accounts, None);
    }
}
