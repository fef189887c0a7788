//! What earlier versions have stored, which every later one must open whole.
//!
//! The samples are never made again. A new format gets a folder of its own.

use serde_json::{Value, json};

use crate::api::{Digest, Spec};
use crate::consensus::{Format, StateMachine};
use crate::names::Revision;
use crate::plan::{Fleet, Layout, Machine, template_of};
use crate::{engine, render};

fn sample(format: u32, name: &str) -> Vec<u8> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");
    std::fs::read(format!("{folder}/plan-format-{format}/{name}")).unwrap()
}

/// One of each format that was released.
fn samples(name: &str) -> impl Iterator<Item = Vec<u8>> {
    (Format::FIRST.0..=Format::RELEASED.0).map(|format| sample(format, name))
}

/// A later version may add fields, but drops and changes none.
#[track_caller]
fn assert_keeps(stored: &Value, now: &Value, path: &str) {
    match (stored, now) {
        (Value::Object(stored), Value::Object(_)) => {
            for (key, value) in stored {
                assert_keeps(value, &now[key], &format!("{path}.{key}"));
            }
        }
        (Value::Array(stored), Value::Array(now)) if stored.len() == now.len() => {
            for (index, value) in stored.iter().enumerate() {
                assert_keeps(value, &now[index], &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(stored, now, "at {path}"),
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap()
}

#[test]
fn a_stored_snapshot_opens_whole() {
    for stored in samples("snapshot.json") {
        let (mut machine, records) = Machine::new();
        machine.restore(&stored).unwrap();
        for (key, stored) in &records.state().records {
            let record = stored.record().unwrap();
            let layout = Layout::of(key, record, &"east".parse().unwrap());
            assert_eq!(layout.is_some(), record.engine().is_some(), "{key}");
        }
        let written_again = parse(&machine.snapshot()());
        assert_keeps(&parse(&stored)["records"], &written_again["records"], "");
    }
}

#[test]
fn a_stored_command_is_applied() {
    for stored in samples("command.json") {
        let (mut machine, records) = Machine::new();
        machine.apply(Revision::default(), &stored).unwrap();
        let state = records.state();
        let record = state.records.values().next().unwrap().record().unwrap();
        assert_keeps(&parse(&stored)["write"]["record"], &json!(record), "");
    }
}

#[test]
fn a_stored_shared_secret_opens_whole() {
    for stored in samples("shared-secret.json") {
        let stored = serde_json::from_slice(&stored).unwrap();
        let shared = render::Shared::read(&stored).unwrap();
        let (secrets, fleet_json) = (shared.secrets.unwrap(), shared.fleet.into_bytes());
        let fleet: Fleet = serde_json::from_slice(&fleet_json).unwrap();
        assert!(fleet.is_whole());
        assert_keeps(&parse(&fleet_json), &json!(fleet), "");
        let secrets_json = &stored.data.as_ref().unwrap()["secrets.json"].0;
        assert_keeps(&parse(secrets_json), &json!(secrets), "");
    }
}

/// If one of these changes, upgrading the operator restarts every broker.
#[test]
fn a_spec_gives_the_template_digest_that_it_always_has() {
    let pools = json!([{"name": "east", "member": "east", "replicas": 1}]);
    let plain = json!({"engine": "etcd", "image": "etcd:v3.6.11", "pools": pools});
    let full = parse(&sample(1, "spec.json"));
    let mut live_settings = full.clone();
    live_settings["engine"] = json!("redpanda");
    let digests = [plain, full, live_settings].map(|spec| {
        let spec: Spec = serde_json::from_value(spec).unwrap();
        let template = template_of(&spec, &spec.pools[0], engine::of(spec.engine));
        Digest::of(&template).to_string()
    });
    assert_eq!(
        digests,
        ["350a054269557b30", "bf202e8158b71a96", "a5ba53815bfa1a57"]
    );
}
