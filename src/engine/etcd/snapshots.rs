//! Whether a broker is sending or receiving a snapshot, which only its metrics tell.

use http::Request;

use super::WORKLOAD;
use super::metrics::samples;
use crate::engine::Link;
use crate::engine::http1::Http1;

const STARTED: &str = "grpc_server_started_total";
const HANDLED: &str = "grpc_server_handled_total";
const SENDING: &str = "etcd_network_snapshot_send_inflights_total";
const RECEIVING: &str = "etcd_network_snapshot_receive_inflights_total";

/// It asks at the client port, since a NetworkPolicy must leave that one open to us anyway.
pub async fn are_under_way(link: &Link) -> anyhow::Result<bool> {
    let client = Http1::new(link, WORKLOAD.client_port);
    let page = client
        .send(Request::get(client.url("/metrics")).body(Default::default())?)
        .await?;
    anyhow::ensure!(
        page.status().is_success(),
        "/metrics says {}",
        page.status()
    );
    Ok(in_flight(&String::from_utf8_lossy(page.body())) > 0.0)
}

/// A client's snapshot is a call that has started and has not been handled. One between brokers has a gauge.
fn in_flight(page: &str) -> f64 {
    let counts = samples(page, &[STARTED, HANDLED, SENDING, RECEIVING]).into_iter();
    let counts = counts.filter(|sample| {
        sample
            .labels
            .get("grpc_method")
            .is_none_or(|method| method == "Snapshot")
    });
    counts
        .map(|sample| {
            if sample.name == HANDLED {
                -sample.value
            } else {
                sample.value
            }
        })
        .sum()
}
