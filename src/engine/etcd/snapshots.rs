//! Whether a broker is sending or receiving a snapshot, which only its metrics tell.

use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1;

use super::WORKLOAD;
use crate::engine::Link;

const LARGEST_PAGE: usize = 8 << 20;

/// It asks at the client port, since a NetworkPolicy must leave that one open to us anyway.
pub async fn are_under_way(link: &Link) -> anyhow::Result<bool> {
    let stream = link.open(WORKLOAD.client_port, "http/1.1").await?;
    let (mut connection, driver) = http1::handshake(stream).await?;
    // It ends when the connection is dropped.
    tokio::spawn(driver);
    let request = Request::get("/metrics").header(HOST, link.host());
    let response = connection
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await?;
    anyhow::ensure!(
        response.status().is_success(),
        "/metrics says {}",
        response.status()
    );
    let page = Limited::new(response.into_body(), LARGEST_PAGE)
        .collect()
        .await;
    let page = page.map_err(anyhow::Error::from_boxed)?.to_bytes();
    Ok(in_flight(&String::from_utf8_lossy(&page)) > 0.0)
}

/// A client's snapshot is a call that has started and has not been handled. One between brokers has a gauge.
fn in_flight(page: &str) -> f64 {
    let count = |line: &str| {
        let (series, value) = line.rsplit_once(' ')?;
        let is_the_call = series.contains(r#"grpc_method="Snapshot""#);
        let sign = match series.split('{').next()? {
            "grpc_server_started_total" if is_the_call => 1.0,
            "grpc_server_handled_total" if is_the_call => -1.0,
            "etcd_network_snapshot_send_inflights_total"
            | "etcd_network_snapshot_receive_inflights_total" => 1.0,
            _ => return None,
        };
        Some(sign * value.parse::<f64>().ok()?)
    };
    page.lines().filter_map(count).sum()
}
