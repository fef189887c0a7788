//! The scripts under a real bash, with an `rpk` that only says how Redpanda would have started.

use std::fs;

use serde_json::{Value, json};

use super::super::{ADMIN_PORT, WORKLOAD};
use super::{Cluster, Redpanda};
use crate::api::{EngineKind, Permit};
use crate::engine::Adapter;
use crate::engine::testing::Bench;
use crate::plan::Exit;

/// What `rpk` was told and the configuration that it found, or why it was never run.
async fn start(
    bench: &Bench,
    index: usize,
    address: &str,
) -> Result<(String, Value), Option<Exit>> {
    bench.mount(index);
    let rpk = bench.path(index, "/bin/rpk");
    if !rpk.exists() {
        fs::create_dir_all(rpk.parent().unwrap()).unwrap();
        let stub = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/contracts/rpk.sh");
        std::os::unix::fs::symlink(stub, rpk).unwrap();
    }

    let mut command = bench.command(index, WORKLOAD.command);
    let output = command.env("POD_IP", address).output().await.unwrap();
    let [said, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if !output.status.success() {
        assert_eq!(said, "", "rpk must not run");
        return Err(Redpanda.exit(&log, output.status.code().unwrap()));
    }
    let config = fs::read(bench.path(index, "/etc/redpanda/redpanda.yaml")).unwrap();
    Ok((said + &log, serde_json::from_slice(&config).unwrap()))
}

fn seeds(config: &Value) -> Vec<&str> {
    let seeds = config["redpanda"]["seed_servers"]
        .as_array()
        .unwrap()
        .iter();
    seeds
        .filter_map(|seed| seed["host"]["address"].as_str())
        .collect()
}

#[tokio::test]
async fn an_empty_broker_starts_only_with_a_permit() {
    let mut bench = Bench::new(EngineKind::Redpanda, true, 3);
    let data = bench.path(0, "/var/lib/redpanda/data/first");
    let (said, config) = start(&bench, 0, "127.0.0.1").await.unwrap();
    let login = format!("user admin\npassword {}\n", bench.secrets.password);
    assert!(
        said.starts_with(&login) && said.contains("rpk redpanda start"),
        "{said}"
    );
    assert_eq!(config["redpanda"]["data_directory"], json!(data));
    assert!(data.is_dir());
    let bootstrap = fs::read(bench.path(0, "/etc/redpanda/.bootstrap.yaml")).unwrap();
    let bootstrap: Value = serde_json::from_slice(&bootstrap).unwrap();
    assert_eq!(bootstrap["superusers"], json!(["admin"]));

    bench.pool.brokers[0].permit = None;
    fs::create_dir_all(data.join("redpanda/kvstore")).unwrap();
    let never_joined = start(&bench, 0, "127.0.0.1").await;
    assert_eq!(never_joined, Err(Some(Exit::NoData)));

    fs::create_dir_all(data.join("redpanda/controller")).unwrap();
    assert!(start(&bench, 0, "127.0.0.1").await.is_ok());

    bench.pool.brokers[0].incarnation = "second".into();
    let beside_old_data = start(&bench, 0, "127.0.0.1").await;
    assert_eq!(beside_old_data, Err(Some(Exit::NoData)));
    assert!(data.join("redpanda/controller").is_dir());
}

#[tokio::test]
async fn a_broker_that_has_crashed_again_and_again_still_starts() {
    let bench = Bench::new(EngineKind::Redpanda, false, 1);
    for _ in 0..8 {
        start(&bench, 0, "127.0.0.1").await.unwrap();
    }
}

#[tokio::test]
async fn two_brokers_of_four_cores_fit_on_a_node_and_pin_no_thread() {
    let mut bench = Bench::new(EngineKind::Redpanda, false, 1);
    let resources = json!({"limits": {"cpu": 4, "memory": "10Gi"}});
    bench.template.resources = serde_json::from_value(resources).unwrap();
    let (said, _) = start(&bench, 0, "127.0.0.1").await.unwrap();
    let number = |name| {
        said.lines()
            .find_map(|it| it.strip_prefix(name)?.parse::<u32>().ok())
    };
    assert!(
        number("slots ").is_some_and(|slots| 2 * slots <= 65_536),
        "{said}"
    );
    assert_eq!(number("pins "), Some(0));
}

#[tokio::test]
async fn a_twentieth_of_the_volume_is_kept_free() {
    for (size, kept) in [
        ("10Gi", 512_u64 << 20),
        ("1Ti", 5 << 30),
        ("100Mi", 10 << 20),
    ] {
        let mut bench = Bench::new(EngineKind::Redpanda, false, 1);
        bench.pool.storage.size = size.parse().ok();
        start(&bench, 0, "127.0.0.1").await.unwrap();
        let bootstrap = fs::read(bench.path(0, "/etc/redpanda/.bootstrap.yaml")).unwrap();
        let bootstrap: Value = serde_json::from_slice(&bootstrap).unwrap();
        assert_eq!(bootstrap["storage_min_free_bytes"], kept, "{size}");
    }
}

#[tokio::test]
async fn founders_share_their_seeds_and_no_other_broker_is_its_own() {
    let mut bench = Bench::new(EngineKind::Redpanda, true, 3);
    let mut founders = bench.pool.peers.clone();
    founders.sort();
    for index in 0..3 {
        let (_, config) = start(&bench, index, "127.0.0.1").await.unwrap();
        assert_eq!(seeds(&config), founders);
        assert_eq!(config["redpanda"]["empty_seed_starts_cluster"], false);
    }

    let name = bench.add_broker(Permit::Join);
    let (said, config) = start(&bench, 3, "::1").await.unwrap();
    assert!(said.contains("cannot use an IPv6 name server"), "{said}");
    assert_eq!(seeds(&config), founders);
    let node = &config["redpanda"];
    assert_eq!(node["rpc_server"]["address"], "::");
    assert_eq!(node["advertised_rpc_api"]["address"], name);
    assert_eq!(node["advertised_kafka_api"][0]["address"], name);
    assert_eq!(node["rack"], "east");
    for tls in [
        &node["rpc_server_tls"],
        &node["kafka_api_tls"][0],
        &node["admin_api_tls"][0],
    ] {
        assert_eq!(tls["enabled"], true);
        for file in ["cert_file", "key_file", "truststore_file"] {
            assert!(fs::exists(tls[file].as_str().unwrap()).unwrap(), "{tls}");
        }
    }
    assert_ne!(
        node["rpc_server_tls"]["truststore_file"],
        node["kafka_api_tls"][0]["truststore_file"]
    );
}

#[tokio::test]
async fn a_broker_is_ready_once_it_has_booted_whatever_the_others_do() {
    let mut cluster = Cluster::founded(false, 1).await;
    let is_ready = async |cluster: &Cluster| {
        let probe = serde_json::json!((WORKLOAD.readiness)());
        let word = |index: usize| probe["exec"]["command"][index].as_str().unwrap();
        let words = [word(0), word(1), &ADMIN_PORT.to_string()];
        let output = cluster.bench.command(0, &words).output().await;
        output.unwrap().status.success()
    };
    cluster.model().controller = None;
    assert!(is_ready(&cluster).await);
    cluster.model().nodes[0].is_booting = true;
    assert!(!is_ready(&cluster).await);
    cluster.stop(0).await;
    assert!(!is_ready(&cluster).await);
}
