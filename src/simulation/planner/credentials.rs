//! Passwords, a CA of the user's, and the keys with which a member leaves.

use std::time::Duration;

use serde_json::json;

use super::member::Link;
use super::operate::clients;
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::ConditionType::{Progressing, Stalled};
use crate::api::EngineKind::{Etcd, Redpanda};
use crate::api::{Reason, Rotate};
use crate::pki;
use crate::plan::{Authority, Offer, RotationStage, Secrets};

impl World {
    fn secrets(&self) -> Secrets {
        self.record().engine().unwrap().secrets.clone()
    }

    fn offer(&mut self, member: usize, name: Result<&str, &str>) {
        let authority = name.map_err(str::to_owned).map(|name| Authority {
            certificate: format!("{name}\n"),
            key: name.to_owned(),
            chain: Some("root\n".to_owned()),
        });
        self.members[member].offer = Some(Box::new(Offer {
            secret: "team".to_owned(),
            authority,
        }));
    }

    /// Returns the key of the clients' CA that is then left.
    fn finish_rotation(&mut self) -> String {
        self.until("awaiting", |it| it.stage() == Some(RotationStage::Awaiting));
        self.settle();
        self.drop_old_authorities().unwrap();
        self.until("over", |it| it.stage().is_none());
        self.settle();
        self.secrets().authorities.unwrap().clients.key
    }
}

#[test]
fn moving_to_a_ca_of_the_users_renewing_it_and_leaving_it_are_rotations() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.set("tls", json!({"authoritySecretName": "team"}));
    world.offer(EAST, Err("it has expired"));
    let message = world.until_reason(Stalled, Reason::AuthorityUnusable);
    assert!(
        message.ends_with("cannot be used in east: it has expired"),
        "{message}"
    );
    assert_eq!((world.stage(), world.pods_made), (None, 3));

    for name in ["first", "second"] {
        world.offer(EAST, Ok(name));
        assert_eq!(world.finish_rotation(), name);
        world.assert_at_rest();
    }
    assert!(
        world
            .rotate(Rotate::Authorities)
            .unwrap_err()
            .contains("put a new one there")
    );
    world.set("tls", json!({}));
    world.finish_rotation();
    assert_eq!(world.secrets().chains(), "");
}

#[test]
fn an_engine_that_names_a_ca_is_founded_with_no_other() {
    let mut world = World::new(Etcd, &[1, 1, 1]);
    world.manifest["tls"] = json!({"authoritySecretName": "team"});
    world.apply(EAST);
    world.run(60);
    assert!(
        world
            .verdict(Progressing)
            .message
            .contains("waiting for the Secret team")
    );
    world.offer(EAST, Ok("first"));
    world.settle();
    assert_eq!(
        (
            &*world.secrets().authorities.unwrap().clients.key,
            world.pods_made
        ),
        ("first", 3)
    );
}

#[test]
fn a_client_that_takes_or_drops_a_password_gets_a_new_key_and_no_old_password_is_kept() {
    let mut world = World::mended(&[1, 1, 1]);
    let mut patroni = clients(&["patroni"]);
    for (round, has_password) in [false, true, false].into_iter().enumerate() {
        patroni[0]["password"] = json!(has_password);
        world.set("clients", patroni.clone());
        world.settle();
        assert_eq!(
            (
                world.engine.keys.shut_out.len(),
                world.secrets().passwords.len()
            ),
            (round, has_password.into())
        );
    }
}

#[test]
fn redpandas_operator_has_a_password_of_its_own_and_a_rotation_replaces_both() {
    let mut world = World::running(Redpanda, &[1, 1, 1]);
    let before = world.secrets();
    assert_ne!(before.operator_passwords, [&*before.password]);
    world.rotate(Rotate::Client("client".to_owned())).unwrap();
    world.run(20);
    world.settle();
    let after = world.secrets();
    assert_eq!(
        [after.operator_passwords.len(), after.passwords.len()],
        [1, 1]
    );
    assert_ne!(after.operator_passwords, before.operator_passwords);
}

#[test]
fn status_asks_for_a_rotation_until_a_removed_members_keys_are_useless() {
    let mut world = World::running(Etcd, &[2, 1, 0]);
    world.remove_member(NORTH);
    let message = world.until_reason(Progressing, Reason::KeysExposed);
    assert!(
        message.starts_with("north left") && message.contains("rotate data/db --ca"),
        "{message}"
    );
    world.lose_raft_state();
    world.until_reason(Progressing, Reason::KeysExposed);
    assert!(world.members[WEST].shared.is_some());

    world.rotate(Rotate::Authorities).unwrap();
    world.finish_rotation();
    world.until_reason(Progressing, Reason::Converged);
}

impl World {
    /// A real CA that is valid from now.
    fn offer_for(&mut self, seconds: u64) -> String {
        let issued =
            pki::Authority::generate("team", self.moment().time, Duration::from_secs(seconds))
                .unwrap();
        let authority = Authority {
            certificate: issued.certificate_pem().to_owned(),
            key: issued.key_pem(),
            chain: Some(String::new()),
        };
        self.members[EAST].offer = Some(Box::new(Offer {
            secret: "team".to_owned(),
            authority: Ok(authority),
        }));
        issued.key_pem()
    }

    fn until_it_keeps(&mut self, key: &str) {
        self.until("that CA alone", |it| {
            it.stage().is_none() && it.secrets().authorities.unwrap().clients.key == key
        });
    }
}

#[test]
fn of_two_cas_the_one_that_lasts_is_kept_and_none_that_has_expired_is_a_dead_end() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    let ours = world.secrets().authorities.unwrap().clients.key;
    world.set("tls", json!({"authoritySecretName": "team"}));
    world.offer_for(600);
    world.until("awaiting", |it| it.stage() == Some(RotationStage::Awaiting));
    world.until_it_keeps(&ours);
    assert!(
        world
            .until_reason(Stalled, Reason::AuthorityUnusable)
            .contains("expires at")
    );

    world.offer_for(900);
    world.finish_rotation();
    let renewed = world.offer_for(1500);
    world.until_it_keeps(&renewed);

    // A member that is dark holds the last stage up until the new CA has expired.
    world.offer_for(1400);
    world.until("awaiting", |it| it.stage() == Some(RotationStage::Awaiting));
    world.set_link(NORTH, Link::CutOff);
    world.drop_old_authorities().unwrap();
    world.run(1500);
    let last = world.offer_for(100_000);
    world.set_link(NORTH, Link::Up);
    world.until_it_keeps(&last);
}
