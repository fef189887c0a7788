//! One HTTP/2 connection to a broker, for tonic's clients to call through.
//!
//! A replica keeps one for each local broker, and so may have thousands. tonic's own channel puts two
//! queues and two more tasks in front of each, which doubles the memory that it takes.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream;
use h2::RecvStream;
use h2::client::SendRequest;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::Mutex;
use tonic::body::Body;
use tower::BoxError;

use super::WORKLOAD;
use crate::engine::Link;

/// It connects when it is first used, and again after the connection has ended. Its clones share
/// that connection.
#[derive(Clone)]
pub struct Channel {
    link: Link,
    open: Arc<Mutex<Option<SendRequest<Bytes>>>>,
}

impl Channel {
    pub fn new(link: Link) -> Self {
        let open = Arc::default();
        Self { link, open }
    }

    /// A request is sent in one piece, since none of our calls streams to etcd.
    async fn send(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (mut head, message) = request.into_parts();
        head.uri = format!("http://etcd{}", head.uri.path()).parse()?;
        let message = message.collect().await?.to_bytes();

        let mut connection = self.connection().await?;
        let (answer, mut call) = connection.send_request(Request::from_parts(head, ()), false)?;
        call.send_data(message, true)?;
        Ok(answer.await?.map(body_of))
    }

    async fn connection(&self) -> Result<SendRequest<Bytes>, BoxError> {
        let mut open = self.open.lock().await;
        if let Some(earlier) = open.clone()
            && let Ok(ready) = earlier.ready().await
        {
            return Ok(ready);
        }
        let stream = self.link.open(WORKLOAD.client_port, "h2").await?;
        let (requests, traffic) = h2::client::handshake(stream.into_inner()).await?;
        // It ends once the channel and its calls are dropped. Each call is told of its failure.
        tokio::spawn(traffic);
        Ok(open.insert(requests).clone().ready().await?)
    }
}

impl tower::Service<Request<Body>> for Channel {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().send(request))
    }
}

fn body_of(mut answer: RecvStream) -> Body {
    let mut next_frame = move |context: &mut Context<'_>| -> Poll<Result<_, h2::Error>> {
        let Some(data) = ready!(answer.poll_data(context)).transpose()? else {
            return answer
                .poll_trailers(context)
                .map_ok(|it| it.map(Frame::trailers));
        };
        answer.flow_control().release_capacity(data.len())?;
        Poll::Ready(Ok(Some(Frame::data(data))))
    };
    let frames = stream::poll_fn(move |context| next_frame(context).map(Result::transpose));
    Body::new(StreamBody::new(frames))
}
