//! Serves metrics, probes and `/status`. Nothing here changes anything, or shows a secret.
//!
//! Any pod may connect, so all is bounded. Room for a new connection is made by closing the oldest,
//! which lets the kubelet's probe through a flood.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::description::Describer;
use crate::transport::Newest;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEADER_BYTES: usize = 32 << 10;
const TIME_FOR_HEADERS: Duration = Duration::from_secs(5);
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(30);
/// A page of metrics can have megabytes.
const MAX_PAGES: usize = 4;

pub async fn serve(
    listener: TcpListener,
    registry: Registry,
    describer: Describer,
) -> anyhow::Result<()> {
    let places = Arc::new(Semaphore::new(MAX_PAGES));
    let metrics = async move || match page(registry, places).await {
        Ok(page) => Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], page)),
        Err(_) => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    let status = async move || Json(describer.describe().await);
    // A replica whose vital task ends is gone, so one that answers is alive. Readiness waits for
    // neither the Lease nor a quorum, or the first member's installation would never finish.
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ok\n"))
        .route("/status", get(status));

    let (mut connections, mut open) = (JoinSet::new(), Newest::new(MAX_CONNECTIONS));
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => open.add(connections.spawn(answer(socket, routes.clone()))),
                // Such as too many open files, which would otherwise make us spin.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn answer(socket: TcpStream, routes: Router) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_FOR_HEADERS)
        .max_buf_size(MAX_HEADER_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes));
    // What goes wrong here is the caller's to report.
    let _ = timeout(TIME_FOR_A_REQUEST, connection).await;
}

/// Holds its place until the last byte has been sent.
struct Page {
    text: String,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

async fn page(registry: Registry, places: Arc<Semaphore>) -> anyhow::Result<Bytes> {
    let _place = places.acquire_owned().await?;
    // With many StretchClusters a scrape takes long enough to hold up a heartbeat.
    let encode = move || {
        let text = TextEncoder::new().encode_to_string(&registry.gather())?;
        Ok(Bytes::from_owner(Page { text, _place }))
    };
    tokio::task::spawn_blocking(encode).await?
}
