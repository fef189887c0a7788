//! What an author in one member can get in another.

use std::sync::Arc;

use serde_json::{Value, json};

use super::operate::clients;
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::Stalled;
use crate::api::EngineKind::Etcd;
use crate::api::{NamespaceConsent, Reason};
use crate::consensus::Format;
use crate::plan::Layout;

fn with_capability(name: &str) -> Value {
    json!({"containerSecurityContext": {"capabilities": {"add": [name]}}})
}

impl World {
    fn consent(
        &mut self,
        member: usize,
        namespace: &str,
        edit: impl FnOnce(&mut NamespaceConsent),
    ) {
        let consents = Arc::make_mut(&mut self.members[member].consents);
        edit(consents.entry(namespace.to_owned()).or_default());
    }

    fn client_secrets_in(&self, member: usize) -> usize {
        let layout = Layout::of(&self.key, &self.record(), &self.members[member].name);
        layout.unwrap().clients.len()
    }
}

#[test]
fn no_pod_is_privileged_until_each_member_consents_by_its_label_or_by_its_own_copy() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    let refusal = world
        .preview("podTemplate", with_capability("SYS_ADMIN"))
        .refusal
        .unwrap();
    world.set("podTemplate", with_capability("SYS_ADMIN"));
    let message = world.until_reason(Stalled, Reason::NoConsent);
    for words in [
        "the pods in north would get the capability SYS_ADMIN",
        "trust-members=true",
    ] {
        assert!(
            message.contains(words) && refusal.contains(words),
            "{message}\n{refusal}"
        );
    }

    world.consent(NORTH, "data", |it| it.trusts_members = true);
    world.consent(WEST, "another", |it| it.trusts_members = true);
    world.run(60);
    assert!(
        world
            .verdict(Stalled)
            .message
            .contains("west has not consented")
    );
    assert_eq!(world.pods_made, 3);

    world.apply(WEST);
    world.run(10);
    assert_eq!(world.settle().len(), 3);
}

#[test]
fn what_runs_stays_allowed_even_for_a_new_group_and_nothing_more() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.manifest["podTemplate"] = with_capability("SYS_NICE");
    let trust = |world: &mut World, trusts| {
        [WEST, NORTH].map(|member| world.consent(member, "data", |it| it.trusts_members = trusts))
    };
    trust(&mut world, true);
    world.apply(EAST);
    world.settle();

    trust(&mut world, false);
    world.lose_raft_state();
    world.set("image", world.image(1));
    assert_eq!(world.settle().len(), 3);
    world.set("podTemplate", with_capability("SYS_ADMIN"));
    world.until_reason(Stalled, Reason::NoConsent);
}

#[test]
fn a_member_with_no_pool_gets_no_key_unless_the_spec_lists_it() {
    let mut world = World::running(Etcd, &[2, 1, 0]);
    let has_keys = |world: &World, member: usize| {
        !world.members[member]
            .shared
            .as_ref()
            .unwrap()
            .1
            .secrets
            .are_absent()
    };
    assert_eq!(
        [WEST, NORTH].map(|it| (has_keys(&world, it), world.client_secrets_in(it))),
        [(true, 1), (false, 0)]
    );

    world.set("clientMembers", json!(["north"]));
    world.settle();
    assert_eq!(
        (has_keys(&world, NORTH), world.client_secrets_in(NORTH)),
        (false, 1)
    );
    world.set("clientMembers", json!([]));
    world.settle();
    assert_eq!(world.client_secrets_in(NORTH), 0);

    world.set("clientMembers", json!(["nort"]));
    let message = world.until_reason(Stalled, Reason::InvalidSpec);
    assert!(message.contains("clientMembers has nort"), "{message}");
}

#[test]
fn a_member_that_had_the_clients_secrets_in_the_release_keeps_them() {
    let mut world = World::new(Etcd, &[2, 1, 0]);
    let run = |world: &mut World, format| {
        [EAST, WEST, NORTH].map(|member| world.run_version(member, format))
    };
    run(&mut world, Format::RELEASED);
    world.apply(EAST);
    world.settle();
    run(&mut world, Format::NEWEST);
    world.run(60);
    assert_eq!((world.client_secrets_in(NORTH), world.pods_made), (1, 3));

    world.delete_namespace(NORTH);
    world.run(20);
    world.create_namespace(NORTH);
    world.run(20);
    assert_eq!(world.client_secrets_in(NORTH), 0);
}

#[test]
fn a_preview_names_the_member_whose_namespace_would_refuse_a_secret() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    let mut billing = clients(&["billing"]);
    billing[0]["namespace"] = json!("billing");
    for member in [EAST, NORTH] {
        world.consent(member, "billing", |it| {
            _ = it.secrets_from.insert("data".to_owned())
        });
    }
    let blocked = world
        .preview("clients", billing.clone())
        .blocker
        .unwrap()
        .message;
    assert!(
        blocked.contains("west") && blocked.contains("secrets-from=data"),
        "{blocked}"
    );
    world.consent(WEST, "billing", |it| {
        _ = it.secrets_from.insert("data".to_owned())
    });
    assert_eq!(world.preview("clients", billing).blocker, None);
}

#[test]
fn a_copy_that_goes_back_with_its_clusters_own_etcd_is_no_edit() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    let (old, generation) = (world.copy(EAST).spec.clone(), world.copy(EAST).generation);
    world.scale(&[2, 2, 1]);
    world.settle();

    world.members[EAST].write_copy(&old, false);
    world.members[EAST].copy.as_mut().unwrap().generation = generation;
    world.run(200);
    assert_eq!(world.ledger.deeds, [""; 0]);
    world.apply(EAST);
    assert_eq!(world.settle(), [""; 0]);
}
