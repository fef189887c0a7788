//! Answers the operator's questions to an archiver.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;
use tower::timeout::Timeout;

use super::progress::Progress;
use super::protocol::{Ask, Found, LOOKUP_TIME, Lookup};
use super::setup::Setup;
use crate::api::{ArchiveOrder, Digest, Goal, Policy};
use crate::backup::store::{self, Catalogue};
use crate::transport::Newest;

/// Each lists the store, and any viewer can begin one. The oldest gives way.
const MOST_LOOKUPS: usize = 4;
const MOST_CONNECTIONS: usize = 32;
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(10);
/// The operator asks more often than this.
const TIME_IDLE: Duration = Duration::from_secs(20);
const TIME_TO_HURRY: Duration = Duration::from_millis(1500);

/// What an archiver's tasks share.
pub struct Shared {
    pub setup: Setup,
    pub order: ArchiveOrder,
    pub policy: Policy,
    pub progress: watch::Sender<Progress>,
    pub hurry: Notify,
    pub refresh: Notify,
    pub lookups: Mutex<VecDeque<(String, future::Shared<BoxFuture<'static, Value>>)>>,
}

pub async fn serve(shared: Arc<Shared>, listener: TcpListener) -> std::io::Result<()> {
    let (mut connections, mut open) = (JoinSet::new(), Newest::new(MOST_CONNECTIONS));
    loop {
        tokio::select! {
        accepted = listener.accept() => {
        let talk = talk(shared.clone(), accepted?.0);
        // What goes wrong there is the caller's to report.
        open.add(connections.spawn(talk.map(drop)));
        }
        Some(_) = connections.join_next() => {}
        }
    }
}

async fn talk(shared: Arc<Shared>, socket: TcpStream) -> anyhow::Result<()> {
    let stream = match shared.setup.server_tls()? {
        Some(config) => {
            let handshake = TlsAcceptor::from(Arc::new(config)).accept(socket);
            Either::Right(timeout(TIME_FOR_A_REQUEST, handshake).await??)
        }
        None => Either::Left(socket),
    };
    let routes = Router::new().route("/", axum::routing::post(answer));
    let service =
        TowerToHyperService::new(Timeout::new(routes.with_state(shared), TIME_FOR_A_REQUEST));
    Ok(http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_IDLE)
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Json<Value>, StatusCode> {
    let token = shared
        .setup
        .token()
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let given = headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok());
    // Digests are compared, so that the time of a refusal tells nothing of the token.
    if Digest::of(&given) != Digest::of(&format!("Bearer {token}")) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    Ok(Json(
        match serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)? {
            Ask::Status { asked, verifier } => {
                shared.progress.send_if_modified(|progress| {
                    if verifier.is_some_and(|it| progress.hear(&shared.policy, &it)) {
                        shared.refresh.notify_one();
                    }
                    let is_news = asked > progress.asked;
                    progress.asked = progress.asked.max(asked);
                    is_news
                });
                json!(shared.progress.borrow().standing(&shared.policy))
            }
            Ask::Refresh => {
                shared.refresh.notify_one();
                Value::Null
            }
            Ask::Catalogue { ticket } => shared.look_up(ticket, shared.clone().list()).await,
            Ask::Point { ticket, goal } => shared.look_up(ticket, shared.clone().find(goal)).await,
        },
    ))
}

impl Shared {
    /// Begins `work` unless that was done under this ticket, and waits a moment for its result.
    async fn look_up(
        &self,
        ticket: String,
        work: impl Future<Output = anyhow::Result<Value>> + Send + 'static,
    ) -> Value {
        let result = {
            let mut lookups = self.lookups.lock();
            let known = lookups.iter().find(|(other, _)| *other == ticket);
            known.map(|(_, result)| result.clone()).unwrap_or_else(|| {
                let outcome = |ended| match ended {
                    Ok(Ok(found)) => json!(Lookup::Done(found)),
                    Ok(Err(error)) => json!(Lookup::<()>::Failed(format!("{error:#}"))),
                    Err(_) => json!(Lookup::<()>::Failed(
                        "the agent failed; see its log".to_owned()
                    )),
                };
                let result = AbortOnDropHandle::new(tokio::spawn(work))
                    .map(outcome)
                    .boxed()
                    .shared();
                lookups.push_front((ticket, result.clone()));
                lookups.truncate(MOST_LOOKUPS);
                result
            })
        };
        let pending = || json!(Lookup::<()>::Pending("the store".to_owned()));
        timeout(LOOKUP_TIME, result)
            .await
            .unwrap_or_else(|_| pending())
    }

    /// "Ten seconds ago" must be in the store before it is looked for there.
    async fn catch_up(&self) {
        if self.policy.continuous {
            let (now, mut progress) = (Some(Timestamp::now()), self.progress.subscribe());
            self.hurry.notify_one();
            let _ = timeout(
                TIME_TO_HURRY,
                progress.wait_for(|it| it.archived_until >= now),
            )
            .await;
        }
    }

    async fn list(self: Arc<Self>) -> anyhow::Result<Value> {
        self.catch_up().await;
        let bucket = self.setup.bucket(&self.order.backup.store)?;
        let (mut catalogue, own) = (
            Catalogue::read(&bucket, None).await?,
            &self.order.timeline.lineage,
        );
        catalogue.others = catalogue.lineages_of(&self.setup.stretch_cluster);
        catalogue.others.retain(|it| it.id != *own);
        catalogue.timelines.retain(|it| it.lineage == *own);
        catalogue.hide_locked(bucket.keyring());
        catalogue.abridge();
        Ok(json!(catalogue))
    }

    async fn find(self: Arc<Self>, goal: Goal) -> anyhow::Result<Value> {
        self.catch_up().await;
        let (timeline, bucket) = (
            &self.order.timeline,
            self.setup.bucket(&self.order.backup.store)?,
        );
        let catalogue = Catalogue::read(&bucket, Some(&timeline.lineage)).await?;
        let present = catalogue
            .timeline(&timeline.id)
            .and_then(|it| it.windows.last());
        let stored = self.progress.borrow().stored;
        let point = match store::find(&bucket, &catalogue, &goal).await {
            Ok(point) => point,
            Err(error) => {
                let mut lineages = Catalogue::read(&bucket, None)
                    .await?
                    .lineages_of(&self.setup.stretch_cluster);
                lineages.retain(|it| it.id != timeline.lineage);
                return Err(match lineages.first() {
                    Some(other) => anyhow::anyhow!(
                        "{error:#}. That counts only this engine's backups; spec.source can found a copy from those of an earlier one, in the lineage {}",
                        other.id
                    ),
                    None => error,
                });
            }
        };
        Ok(json!(Found {
            latest: present.map(|window| window.last_revision.max(stored)),
            point,
            damage: catalogue
                .timeline(&timeline.id)
                .filter(|_| goal == Goal::Latest)
                .map(|it| it.damage.clone())
                .unwrap_or_default(),
        }))
    }
}
