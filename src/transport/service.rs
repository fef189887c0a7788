//! Answers the calls of one peer. Its connections reach no other, so it cannot speak for another.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::sync::{mpsc, oneshot};
use tonic::{Code, Request, Response, Status, Streaming};
use tracing::warn;

use super::InboundReport;
use super::limits::{FRAMING_BYTES, MAX_BATCH_BYTES, MAX_REPORT_BYTES, REPORT_TIMEOUT};
use super::proto::peer_server::{self, PeerServer};
use super::proto::{Batch, Opaque, Receipt};
use super::queue::Queue;
use crate::consensus::MAX_MESSAGE_BYTES;
use crate::consensus::metrics::Refusal;
use crate::names::MemberName;

#[derive(Clone)]
pub struct Service {
    from: Arc<Queue>,
    reports: mpsc::Sender<InboundReport>,
    questions: mpsc::Sender<InboundReport>,
    /// How many streams the peer has opened. Only the end of the newest is news.
    streams: Arc<AtomicU64>,
}

impl Service {
    pub fn new(
        from: Arc<Queue>,
        reports: mpsc::Sender<InboundReport>,
        questions: mpsc::Sender<InboundReport>,
    ) -> Self {
        Self {
            from,
            reports,
            questions,
            streams: Arc::default(),
        }
    }

    pub fn peer(&self) -> &MemberName {
        &self.from.peer.name
    }

    pub fn into_grpc(self) -> PeerServer<Self> {
        let largest = MAX_BATCH_BYTES.max(MAX_REPORT_BYTES + FRAMING_BYTES);
        PeerServer::new(self).max_decoding_message_size(largest)
    }

    async fn pass_on(
        &self,
        inbox: &mpsc::Sender<InboundReport>,
        body: Bytes,
    ) -> tonic::Result<Response<Opaque>> {
        self.from.note_word();
        let (reply, answer) = oneshot::channel();
        let report = InboundReport {
            from: self.peer().clone(),
            body,
            reply,
        };
        let answered = async {
            inbox.send(report).await.ok()?;
            answer.await.ok()
        };
        match tokio::time::timeout(REPORT_TIMEOUT, answered).await {
            Ok(Some(body)) => Ok(Response::new(Opaque { body })),
            Ok(None) => Err(Status::unavailable("it takes no reports now")),
            Err(_) => Err(Status::deadline_exceeded("the report was not answered")),
        }
    }

    async fn hand_in(&self, batch: tonic::Result<Batch>) -> tonic::Result<Receipt> {
        let checked = batch.and_then(|batch| {
            if batch.messages.iter().any(|m| m.len() > MAX_MESSAGE_BYTES) {
                let limit = format!("a message has at most {MAX_MESSAGE_BYTES} bytes");
                return Err(Status::out_of_range(limit));
            }
            Ok(batch)
        });
        let batch = checked.inspect_err(|status| {
            // Any other failure is the connection's, and has that as its source.
            let undecodable = matches!(status.code(), Code::OutOfRange | Code::Internal);
            if undecodable && std::error::Error::source(status).is_none() {
                self.from.metrics.refused(Refusal::Malformed);
                warn!(peer = %self.peer(), cause = status.message(), "refused a batch");
            }
        })?;
        self.from.note_word();
        for message in batch.messages {
            self.from.inbox.deliver(self.peer(), message).await;
        }
        Ok(Receipt {})
    }
}

#[tonic::async_trait]
impl peer_server::Peer for Service {
    type DeliverStream = BoxStream<'static, tonic::Result<Receipt>>;

    async fn deliver(
        &self,
        request: Request<Streaming<Batch>>,
    ) -> tonic::Result<Response<Self::DeliverStream>> {
        self.from.heard.notify_one();
        let stream = Arc::new(OpenStream {
            number: self.streams.fetch_add(1, Ordering::Relaxed) + 1,
            service: self.clone(),
        });
        let receipts = request.into_inner().then(move |batch| {
            let stream = stream.clone();
            async move { stream.service.hand_in(batch).await }
        });
        Ok(Response::new(receipts.boxed()))
    }

    async fn report(&self, request: Request<Opaque>) -> tonic::Result<Response<Opaque>> {
        self.pass_on(&self.reports, request.into_inner().body).await
    }

    async fn ask(&self, request: Request<Opaque>) -> tonic::Result<Response<Opaque>> {
        self.pass_on(&self.questions, request.into_inner().body)
            .await
    }
}

/// Tells consensus when a stream is over, however that came about.
struct OpenStream {
    service: Service,
    number: u64,
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let is_newest = self.service.streams.load(Ordering::Relaxed) == self.number;
        if is_newest && let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let from = self.service.from.clone();
            runtime.spawn(async move { from.inbox.stream_broke(&from.peer.name).await });
        }
    }
}
