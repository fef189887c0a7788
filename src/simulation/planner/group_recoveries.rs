//! `member recover` in a member that had missed what the others did.

use serde_json::json;

use super::member::Link;
use super::operate::{clients, store};
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{BackedUp, Progressing, Stalled};
use crate::api::EngineKind::Etcd;
use crate::api::{Reason, Rotate};

/// East is cut off while the others do that, and is then recovered.
fn recovered_after(deed: impl FnOnce(&mut World)) -> World {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    (world.manifest["clients"], world.manifest["backup"]) = (clients(&["a", "b"]), store());
    world.apply(WEST);
    world.settle();
    world.until_reason(BackedUp, Reason::AsExpected);
    world.set_link(EAST, Link::CutOff);
    world.run(20);
    deed(&mut world);
    world.run(120);
    world.recover_group(EAST);
    world.run(120);
    world
}

fn heal(world: &mut World) {
    [WEST, NORTH]
        .into_iter()
        .for_each(|member| world.rejoin(member));
    world.run(30);
}

#[test]
fn a_key_that_the_old_group_shut_out_stays_out() {
    let deeds: [fn(&mut World); 2] = [
        |it| it.rotate(Rotate::Client("a".to_owned())).unwrap(),
        |it| it.set("clients", clients(&["b"])),
    ];
    for deed in deeds {
        let mut world = recovered_after(deed);
        assert_eq!(world.engine.keys.shut_out.len(), 1);
        let message = world.verdict(Progressing).message;
        assert!(message.contains("did before `member recover`"), "{message}");
        heal(&mut world);
        world.settle();
        world.check_maintenance_is_done();
        assert_eq!(world.engine.keys.shut_out.len(), 1);
        world.assert_at_rest();
    }
}

#[test]
fn a_restore_by_the_old_group_is_adopted() {
    let mut world = recovered_after(|it| it.restore().unwrap());
    assert_eq!(world.engine.clusters.len(), 2);
    heal(&mut world);
    world.settle();
    assert_eq!(world.ledger.open, Some(1));
}

#[test]
fn what_each_group_has_shut_out_stays_out() {
    let mut world = recovered_after(|it| it.rotate(Rotate::Client("a".to_owned())).unwrap());
    world.rotate(Rotate::Client("b".to_owned())).unwrap();
    heal(&mut world);
    world.settle();
    assert_eq!(world.engine.keys.shut_out.len(), 2);
    world.assert_at_rest();
}

#[test]
fn when_both_groups_have_changed_the_spec_every_copy_says_so_and_no_key_comes_back() {
    let mut world = recovered_after(|it| it.set("clients", clients(&["b"])));
    world.manifest["clients"] = clients(&["a", "b", "c"]);
    world.apply(EAST);
    world.run(20);
    heal(&mut world);
    let message = world.until_reason(Stalled, Reason::SplitEngine);
    assert!(
        message.contains("both this group and the old one"),
        "{message}"
    );
    world.run(300);
    assert!(
        [EAST, WEST, NORTH]
            .iter()
            .all(|it| world.copy(*it).says(Stalled))
    );

    world.apply(WEST);
    world.choose_this_group();
    world.settle();
    assert_eq!(world.engine.keys.shut_out.len(), 1);
}

#[test]
fn members_that_are_lost_for_good_hold_nothing_up_once_their_pools_are_out() {
    let mut world = recovered_after(|_| {});
    [WEST, NORTH]
        .into_iter()
        .for_each(|member| world.set_link(member, Link::Down));
    world.manifest["pools"] = json!([{"name": "east", "member": "east", "replicas": 3}]);
    world.apply(EAST);
    world.run(60);
    world.recover().unwrap();
    world.settle();
}

#[test]
fn a_key_that_the_old_group_shut_out_stays_out_though_it_is_never_heard() {
    let mut world = recovered_after(|it| it.rotate(Rotate::Client("a".to_owned())).unwrap());
    let shut_out = world.engine.keys.shut_out.clone();
    // The leader's member is the one that audits the accounts.
    world.engine.clusters[0].leader = world.engine.identity("db-east-0").map(|(_, id)| id.clone());
    world.manifest["pools"] = json!([{"name": "east", "member": "east", "replicas": 1}]);
    world.apply(EAST);
    world.run(120);
    let held = world.engine.clusters[0].accounts.as_ref().unwrap();
    assert!(
        held.clients
            .iter()
            .all(|it| it.key.epoch == world.revision.epoch && !shut_out.contains(&it.user())),
        "{held:?}"
    );
}

#[test]
fn a_dispute_over_the_spec_gives_up_no_restore() {
    let mut world = recovered_after(|it| {
        it.restore().unwrap();
        it.run(120);
        it.set("clients", clients(&["b"]));
    });
    world.manifest["clients"] = clients(&["a", "b", "c"]);
    world.apply(EAST);
    world.run(20);
    heal(&mut world);
    world.until_reason(Stalled, Reason::SplitEngine);
    world.apply(WEST);
    world.choose_this_group();
    world.settle();
    assert_eq!(world.ledger.open, Some(1));
}
