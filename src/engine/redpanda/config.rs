//! The files from which a broker starts. The user's settings are not among them: they are cluster
//! properties, which go through the Admin API.

use serde_json::{Value, json};

use super::sizing::Size;
use super::{ADMIN_PORT, LEAST_FREE, SUPERUSER, WORKLOAD};
use crate::api::{NodePoolSpec, Permit, PoolBroker, Resources};
use crate::credentials::credential;
use crate::engine::{Files, Site};

const LISTENER: &str = "internal";
/// At the default of 5, a broker that has crashed on a bad image refuses to start for an hour, even
/// once that is reverted. The kubelet has a back-off of its own.
const CRASH_LOOP_LIMIT: u32 = 1_000_000;
/// A node has 65,536 AIO slots for all its pods. At the default of 10,000, six cores take them all.
const AIO_SLOTS_PER_CORE: u32 = 4000;

pub fn files(site: &Site, pool: &NodePoolSpec, resources: &Resources) -> Files {
    let mut files = Files::from([
        ("start.sh".to_owned(), include_str!("start.sh").to_owned()),
        ("ready.sh".to_owned(), include_str!("ready.sh").to_owned()),
        (
            "bootstrap.yaml".to_owned(),
            format!("{:#}\n", first_properties(pool)),
        ),
    ]);
    for broker in &pool.brokers {
        let data = format!("{}/{}", WORKLOAD.volume, broker.incarnation);
        let permit = if broker.permit.is_some() {
            " permit"
        } else {
            ""
        };
        let config = node(site, pool, broker, &data, Size::of(resources));
        files.insert(format!("{}.yaml", broker.name), format!("{config:#}\n"));
        files.insert(
            format!("{}.start", broker.name),
            format!("{data}{permit}\n"),
        );
    }
    files
}

/// The cluster properties that are ours. They hold from the first moment, so that no port is ever
/// open to all.
pub fn properties() -> Value {
    json!({
        "admin_api_require_auth": true,
        "enable_rack_awareness": true,
        "kafka_enable_authorization": true,
        "superusers": [SUPERUSER],
    })
}

/// Redpanda would keep 5 GiB free, which is half of our default volume. The user may set another amount.
fn first_properties(pool: &NodePoolSpec) -> Value {
    let mut properties = properties();
    if let Some(size) = &pool.storage.size {
        let twentieth = size.millis() / 1000 / 20;
        properties[LEAST_FREE] = json!(twentieth.clamp(10 << 20, 5 << 30));
    }
    properties
}

fn node(site: &Site, pool: &NodePoolSpec, broker: &PoolBroker, data: &str, size: Size) -> Value {
    let host = site.host(&broker.name);
    let seeds = seeds(broker, &pool.peers)
        .into_iter()
        .map(|seed| json!({"host": {"address": site.host(seed), "port": super::PEER_PORT}}));
    let mut node = json!({
        "data_directory": data,
        "empty_seed_starts_cluster": false,
        "crash_loop_limit": CRASH_LOOP_LIMIT,
        "seed_servers": Value::from_iter(seeds),
        "rack": pool.member,
        "rpc_server": {"address": "0.0.0.0", "port": super::PEER_PORT},
        "advertised_rpc_api": {"address": host, "port": super::PEER_PORT},
        "kafka_api": [{
            "name": LISTENER,
            "address": "0.0.0.0",
            "port": WORKLOAD.client_port,
            "authentication_method": "sasl",
        }],
        "advertised_kafka_api": [{"name": LISTENER, "address": host, "port": WORKLOAD.client_port}],
        "admin": [
            {"name": LISTENER, "address": "0.0.0.0", "port": ADMIN_PORT},
            // For Prometheus and the kubelet, which have no certificate. We send no password here.
            {"name": "metrics", "address": "0.0.0.0", "port": WORKLOAD.metrics_port},
        ],
    });
    if site.shape.tls {
        let on_listener = |mut tls: Value| {
            tls["name"] = json!(LISTENER);
            json!([tls])
        };
        node["rpc_server_tls"] = tls(credential::PEER, true);
        node["admin_api_tls"] = on_listener(tls(credential::CLIENT_FACING, true));
        // SASL says who a client is, so the users that people add need no certificate.
        node["kafka_api_tls"] = on_listener(tls(credential::CLIENT_FACING, false));
    }
    json!({
        "redpanda": node,
        "rpk": {
            "overprovisioned": size.shares_cores,
            "additional_start_flags": [
                format!("--smp={}", size.cores),
                format!("--memory={}M", size.mebibytes),
                "--reserve-memory=0M",
                format!("--max-networking-io-control-blocks={AIO_SLOTS_PER_CORE}"),
                // Even whole cores are seldom a pod's own, and every broker would pick the same ones.
                "--thread-affinity=0",
            ],
        },
    })
}

/// A broker that is among its own seeds takes part in founding a cluster, so only a founder is.
/// One that has no other to name has data, or is stopped by the start script.
fn seeds<'a>(broker: &'a PoolBroker, peers: &'a [String]) -> Vec<&'a String> {
    let mut seeds: Vec<_> = peers.iter().filter(|peer| **peer != broker.name).collect();
    if broker.permit == Some(Permit::Found) || (broker.permit.is_none() && seeds.is_empty()) {
        seeds.push(&broker.name);
    }
    seeds.sort();
    seeds
}

fn tls(keys: credential::Keys, require_client_auth: bool) -> Value {
    json!({
        "enabled": true,
        "cert_file": crate::engine::workload::credential_path(keys.certificate),
        "key_file": crate::engine::workload::credential_path(keys.key),
        "truststore_file": crate::engine::workload::credential_path(keys.authority),
        "require_client_auth": require_client_auth,
    })
}
