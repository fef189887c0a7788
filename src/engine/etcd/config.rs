//! One broker's configuration file. Without a permit in it, an empty broker cannot start.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::settings::in_file;
use super::{WORKLOAD, peer_url};
use crate::api::{Permit, PoolBroker, Settings};
use crate::credentials::credential;
use crate::engine::Retention;
use crate::engine::Site;

/// Not a list of members, so etcd refuses it. It reads the list only if it has no data.
const NO_PERMIT: &str = "no-permit";
const DEFAULT_QUOTA: u64 = 2 << 30;
pub const RETENTION: &str = "auto-compaction-retention";

pub fn of(
    site: &Site,
    broker: &PoolBroker,
    peers: &[String],
    settings: &Settings,
    token: &str,
) -> Value {
    let mut config = with_defaults(settings);
    let members = broker.permit.map_or(NO_PERMIT.to_owned(), |_| {
        let names: BTreeSet<_> = peers.iter().chain([&broker.name]).collect();
        let member = |name: &String| format!("{name}={}", peer_url(site, name));
        names.into_iter().map(member).collect::<Vec<_>>().join(",")
    });
    let state = match broker.permit {
        Some(Permit::Found) => "new",
        Some(Permit::Join) | None => "existing",
    };
    // To Go, this address is every address of both families.
    let listen = |port| site.url("0.0.0.0", port);
    for (key, value) in [
        ("name", broker.name.clone()),
        (
            "data-dir",
            format!("{}/{}", WORKLOAD.volume, broker.incarnation),
        ),
        ("initial-cluster", members),
        ("initial-cluster-state", state.to_owned()),
        ("initial-cluster-token", token.to_owned()),
        ("initial-advertise-peer-urls", peer_url(site, &broker.name)),
        (
            "advertise-client-urls",
            site.url(&site.host(&broker.name), WORKLOAD.client_port),
        ),
        ("listen-peer-urls", listen(super::PEER_PORT)),
        ("listen-client-urls", listen(WORKLOAD.client_port)),
        (
            "listen-metrics-urls",
            format!("http://0.0.0.0:{}", WORKLOAD.metrics_port),
        ),
    ] {
        config[key] = value.into();
    }

    if site.shape.tls {
        config["client-transport-security"] = security(credential::CLIENT_FACING);
        config["peer-transport-security"] = security(credential::PEER);
        // etcd would compare a peer's source address with what its names resolve to, which a mesh,
        // NAT or a stale DNS answer breaks. Only this engine's brokers have a certificate from the
        // peers' authority, so nothing is lost. The first key is 3.6's, the second that of before.
        config["peer-transport-security"]["skip-client-san-verification"] = json!(true);
        config["PeerTLSInfo"] = json!({"SkipClientSANVerify": true});
    }
    config
}

fn security(keys: credential::Keys) -> Value {
    json!({
        "cert-file": crate::engine::workload::credential_path(keys.certificate),
        "key-file": crate::engine::workload::credential_path(keys.key),
        "trusted-ca-file": crate::engine::workload::credential_path(keys.authority),
        "client-cert-auth": true,
    })
}

pub fn with_defaults(settings: &Settings) -> Value {
    let mut config = json!({
        "logger": "zap",
        "pre-vote": true,
        "auto-compaction-mode": "periodic",
    });
    for (key, value) in settings {
        // etcd matches keys in any case, so two spellings would leave it to choose.
        config[key.to_ascii_lowercase()] = in_file(key, value);
    }
    // Null asks for etcd's default, but under such a key 3.6 panics at it.
    if let Some(fields) = config.as_object_mut() {
        fields.retain(|key, value| !(value.is_null() && key.starts_with("experimental-")));
    }
    if config[RETENTION].is_null() {
        let by_revision = config["auto-compaction-mode"] == "revision";
        config[RETENTION] = json!(if by_revision { "10000" } else { "1h" });
    }
    config
}

pub fn quota(settings: &Settings) -> Option<u64> {
    match with_defaults(settings)["quota-backend-bytes"].as_i64() {
        None | Some(0) => Some(DEFAULT_QUOTA),
        // A negative one is none.
        Some(bytes) => bytes.try_into().ok(),
    }
}

/// A bare number counts hours or revisions, and 0 keeps everything.
pub fn retention(settings: &Settings) -> Option<Retention> {
    let config = with_defaults(settings);
    let text = config[RETENTION].as_str()?;
    let retention = match (
        config["auto-compaction-mode"] == "revision",
        text.parse::<u32>(),
    ) {
        (_, Ok(0)) => return None,
        (true, _) => Retention::Revisions(text.parse().ok()?),
        (false, Ok(hours)) => Retention::Time(Duration::from_hours(hours.into())),
        (false, Err(_)) => Retention::Time(humantime::parse_duration(text).ok()?),
    };
    (retention != Retention::Time(Duration::ZERO)).then_some(retention)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_under_an_experimental_key_is_left_out() {
        let key = "experimental-initial-corrupt-check";
        assert_eq!(
            with_defaults(&[(key.to_owned(), Value::Null)].into()).get(key),
            None
        );
    }
}
