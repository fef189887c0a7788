//! A manager's two ports: one for the operator and its agents, over mutual TLS, and one for the kubelet and Prometheus.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::task::AbortOnDropHandle;

use super::home::Home;
use super::status::Status;
use super::{accounts, dry_run, feed, metrics};
use crate::api::{Client, Settings};
use crate::backup::agent::volume::bytes_in;
use crate::credentials::credential::CLIENT_FACING;
use crate::engine::Version;
use crate::engine::postgres::order::{Duty, Order};
use crate::engine::postgres::protocol::{self, BrokerFile, LogStatus, Login, WalRequest};
use crate::engine::postgres::sql::is_full;
use crate::engine::postgres::{MANAGER_PORT, WORKLOAD};
use crate::pki::{self, Certificate, KeyAndCertificate, Trust};
use crate::plan::{BrokerView, ReplicaState};
use crate::transport::Newest;

/// Past this the oldest gives way. Strangers are counted apart, so they cannot push an operator out.
const MOST_CONNECTIONS: usize = 32;
const TIME_FOR_A_HANDSHAKE: Duration = Duration::from_secs(5);
const TIME_WITHOUT_NEWS: Duration = Duration::from_secs(30);

pub struct ApiState {
    pub file: Arc<BrokerFile>,
    pub version: Version,
    pub orders: watch::Sender<Option<Order>>,
    pub status: watch::Receiver<Status>,
    /// Held while an order is checked and stored, which must be one step.
    pub taking_an_order: Mutex<()>,
    pub doing_a_step: Mutex<()>,
    pub trying_settings: Mutex<()>,
}

type Shared = State<Arc<ApiState>>;

pub async fn serve(api: Arc<ApiState>) -> anyhow::Result<[AbortOnDropHandle<()>; 2]> {
    let (orders, probes) = (
        bind(&api.file, MANAGER_PORT).await?,
        bind(&api.file, WORKLOAD.metrics_port).await?,
    );
    let for_operators = Router::new()
        .route(protocol::PROBE, post(probe))
        .route(protocol::CHANGES, post(changes))
        .route(protocol::TRY_SETTINGS, post(try_settings))
        .route(protocol::AUTHORIZE, post(authorize))
        .route(protocol::LOGINS, post(logins))
        .route(protocol::LOG, post(log))
        .route(protocol::WAL, post(wal))
        .route(protocol::BASE_BACKUP, post(base_backup))
        .with_state(api.clone());
    let for_anyone = Router::new()
        .route("/ready", get(ready))
        .route("/metrics", get(gauges))
        .with_state(api.clone());

    let admitted = Arc::new(parking_lot::Mutex::new(Newest::new(MOST_CONNECTIONS)));
    let operators = accept(orders, move |socket| {
        let (api, routes, admitted) = (api.clone(), for_operators.clone(), admitted.clone());
        async move {
            if let Ok(Ok(stream)) = timeout(TIME_FOR_A_HANDSHAKE, admit(&api.file, socket)).await {
                admitted
                    .lock()
                    .add(tokio::spawn(talk(stream, routes)).abort_handle());
            }
        }
    });
    let anyone = accept(probes, move |socket| talk(socket, for_anyone.clone()));
    Ok([tokio::spawn(operators), tokio::spawn(anyone)].map(AbortOnDropHandle::new))
}

async fn bind(file: &BrokerFile, port: u16) -> anyhow::Result<TcpListener> {
    let everywhere = [
        IpAddr::from(Ipv6Addr::UNSPECIFIED),
        Ipv4Addr::UNSPECIFIED.into(),
    ];
    let addresses = everywhere.map(|it| (file.address.unwrap_or(it), port).into());
    TcpListener::bind(&addresses[..])
        .await
        .with_context(|| format!("cannot listen on port {port}"))
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> F,
) {
    let mut open = Newest::new(MOST_CONNECTIONS);
    loop {
        match listener.accept().await {
            Ok((socket, _)) => open.add(tokio::spawn(serve(socket)).abort_handle()),
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

/// The files are read for each connection, so a renewal needs no restart.
async fn admit(file: &BrokerFile, socket: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
    socket.set_nodelay(true)?;
    let read = |name| fs::read(file.credentials.join(name));
    let identity =
        KeyAndCertificate::from_pem(&read(CLIENT_FACING.certificate)?, &read(CLIENT_FACING.key)?)?;
    let config = pki::server_config(
        &Trust::from_pem(&read(CLIENT_FACING.authority)?)?,
        &identity,
    )?;
    let stream = TlsAcceptor::from(Arc::new(config)).accept(socket).await?;
    // The other brokers have certificates from the same CA.
    let caller = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first)
        .context("no certificate")?;
    ensure!(
        Certificate::from_der(caller)?.common_name.as_deref() == Some(Client::OPERATOR),
        "not an operator"
    );
    Ok(stream)
}

/// What goes wrong there is the caller's to report.
async fn talk(stream: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin, routes: Router) {
    let _ = http1::Builder::new()
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}

struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (StatusCode::CONFLICT, format!("{:#}", self.0)).into_response()
    }
}

impl ApiState {
    fn version(&self) -> String {
        format!("{}.{}", self.version.major, self.version.minor)
    }
    /// Returns why a person is needed, if it was neither taken nor simply late.
    async fn take(&self, order: Order) -> Option<String> {
        let _turn = self.taking_an_order.lock().await;
        let held = self.orders.borrow().clone();
        if !order.supersedes(held.as_ref(), &self.file.directory) {
            let held = held?;
            return (order.serial > held.serial && order.origin == held.origin).then(|| {
                format!("it has obeyed a group that got to timeline {}, and this one is at {}; run `stretchplane broker replace` on it", held.timeline, order.timeline)
            });
        }
        match Home::of(&self.file).keep_order(&order) {
            Ok(()) => self.orders.send_replace(Some(order)).and(None),
            Err(error) => Some(format!(
                "it cannot write to its volume: {error}; if that is full, raise spec.storage.size"
            )),
        }
    }
}

async fn probe(State(api): Shared, Json(order): Json<Option<Order>>) -> Json<BrokerView> {
    let refusal = match order {
        Some(order) => api.take(order).await,
        None => None,
    };
    let mut report = api.status.borrow().report.clone();
    let is_as_ordered = api.orders.borrow().as_ref().is_some_and(|it| {
        it.serial == report.replica.serial && !matches!(it.duty, Duty::Fence { .. })
    });
    if refusal.is_some() {
        report.replica.fault = refusal;
    }
    let id = protocol::broker_id(&api.file.name, &api.file.directory);
    Json(BrokerView {
        cluster_id: report.system,
        version: api.version(),
        leader: matches!(report.replica.state, ReplicaState::Primary(_)).then(|| id.clone()),
        healthy: report.is_healthy,
        settled: report.is_healthy && is_as_ordered,
        needs_restart: report.needs_restart,
        replica: Some(report.replica.into()),
        id,
        ..BrokerView::default()
    })
}

async fn changes(State(api): Shared, Json(known): Json<Option<u64>>) -> Json<u64> {
    let _ = timeout(
        TIME_WITHOUT_NEWS,
        api.status.clone().wait_for(|it| Some(it.changes) != known),
    )
    .await;
    Json(api.status.borrow().changes)
}

async fn try_settings(
    State(api): Shared,
    Json(settings): Json<Settings>,
) -> Result<Json<Option<String>>, Failure> {
    let _turn = api.trying_settings.lock().await;
    Ok(Json(
        dry_run::objection(&api.file, api.version.major, settings).await?,
    ))
}

/// Returns once the sessions of old passwords have ended here.
async fn authorize(
    State(api): Shared,
    Json(logins): Json<Vec<Login>>,
) -> Result<Json<()>, Failure> {
    let _turn = api.doing_a_step.lock().await;
    if !api.status.borrow().report.is_healthy {
        return Err(anyhow::anyhow!("it cannot commit").into());
    }
    let authorized = accounts::authorize(&api.file.scratch, &logins).await;
    api.status
        .borrow()
        .needs_room
        .store(authorized.as_ref().is_err_and(is_full), Relaxed);
    authorized?;
    let marks = Some(
        logins
            .into_iter()
            .map(|it| (it.role, Login::mark(&it.key, it.is_admin)))
            .collect(),
    );
    api.status.clone().wait_for(|it| it.logins == marks).await?;
    Ok(Json(()))
}

async fn logins(State(api): Shared) -> Result<Json<BTreeMap<String, String>>, Failure> {
    let logins = api.status.borrow().logins.clone();
    Ok(Json(logins.context("it has not looked yet")?))
}

async fn log(State(api): Shared, Json(archive): Json<String>) -> Result<Json<LogStatus>, Failure> {
    let reach = feed::reach(&api.status.borrow(), &archive)?;
    let order = api.orders.borrow().clone();
    Ok(Json(feed::log_status(
        &api.file,
        order.as_ref(),
        reach,
        api.version(),
    )?))
}

async fn wal(State(api): Shared, Json(asked): Json<WalRequest>) -> Result<Response, Failure> {
    let reach = feed::reach(&api.status.borrow(), &asked.archive)?;
    let bytes = tokio::task::spawn_blocking(move || feed::wal(&api.file, &reach, &asked)).await??;
    Ok(bytes.ok_or(StatusCode::GONE).into_response())
}

async fn base_backup(State(api): Shared, Json(archive): Json<String>) -> Result<Response, Failure> {
    feed::reach(&api.status.borrow(), &archive)?;
    let data = Home::of(&api.file).data_directory();
    let bytes = tokio::task::spawn_blocking(move || bytes_in(&data)).await?;
    let tar = Body::from_stream(feed::base_backup(&api.file).await?);
    Ok(([(protocol::DATA_BYTES, bytes)], tar).into_response())
}

async fn ready(State(api): Shared) -> StatusCode {
    match api.status.borrow().is_ready() {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn gauges(State(api): Shared) -> Result<String, Failure> {
    let status = api.status.borrow().clone();
    Ok(metrics::page(&status, &api.file.volume)?)
}
