//! Carries requests to a store. One fails when nothing moves, and never for being slow.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService,
};
use tokio::sync::Notify;
use tokio::time::timeout;

/// A broker's snapshot stays open while a part is uploaded, so a store that stalls must not be
/// waited on for long.
const SILENCE: Duration = Duration::from_secs(20);
const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
const PIECE_BYTES: usize = 64 << 10;
/// Where clouds hand out a workload's identity. No proxy could reach them.
const ON_THE_NODE: &str = "169.254.0.0/16,fd00:ec2::/32,metadata.google.internal";

#[derive(Clone, Debug)]
pub struct Http(reqwest::Client);

impl Http {
    /// Without `proxy`, it heeds the usual variables.
    pub fn new(tls: rustls::ClientConfig, proxy: Option<&str>) -> reqwest::Result<Self> {
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(concat!("stretchplane/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(TIME_TO_CONNECT);
        if let Some(proxy) = proxy {
            let excepted = reqwest::NoProxy::from_string(ON_THE_NODE);
            builder = builder.proxy(reqwest::Proxy::all(proxy)?.no_proxy(excepted));
        }
        builder.build().map(Self)
    }
}

impl HttpConnector for Http {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Http {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let ((mut head, body), moved) = (request.into_parts(), Arc::new(Notify::new()));
        let query = head.uri.query().unwrap_or_default();
        let is_listing = query.contains("list-type=") || query.contains("comp=list");
        // `is_empty` has it backwards for an upload, in object_store 0.14.
        let body = if body.content_length() == 0 {
            reqwest::Body::from(Bytes::new())
        } else {
            head.headers
                .insert(CONTENT_LENGTH, body.content_length().into());
            let (moved, pieces) = (moved.clone(), body.into_data_stream().map_ok(in_pieces));
            reqwest::Body::wrap_stream(pieces.try_flatten().inspect(move |_| moved.notify_one()))
        };
        let request = http::Request::from_parts(head, body)
            .try_into()
            .map_err(failed)?;
        let mut response = self.0.execute(request);
        let response = loop {
            tokio::select! {
                response = &mut response => break response.map_err(failed)?,
                news = timeout(SILENCE, moved.notified()) => news.map_err(silent)?,
            }
        };

        let (head, body) = http::Response::from(response).into_parts();
        if is_listing && is_no_store(&head) {
            let cause = std::io::Error::other("invalid list response");
            return Err(HttpError::new(HttpErrorKind::Decode, cause));
        }
        let frames = stream::try_unfold(body, async |mut body| {
            let frame: Option<Result<Frame<Bytes>, _>> =
                timeout(SILENCE, body.frame()).await.map_err(silent)?;
            Ok(frame
                .transpose()
                .map_err(failed)?
                .map(|frame| (frame, body)))
        });
        Ok(HttpResponse::from_parts(
            head,
            HttpResponseBody::new(StreamBody::new(frames)),
        ))
    }
}

/// A web page would be read as a listing with nothing in it, and a store says in XML what it lacks.
fn is_no_store(answer: &http::response::Parts) -> bool {
    let kind = answer.headers.get(CONTENT_TYPE);
    let kind = kind.and_then(|it| it.to_str().ok()).unwrap_or_default();
    match answer.status {
        StatusCode::OK => kind.starts_with("text/html"),
        StatusCode::NOT_FOUND => !kind.contains("xml"),
        _ => false,
    }
}

fn in_pieces(bytes: Bytes) -> impl futures::Stream<Item = Result<Bytes, HttpError>> {
    let starts = (0..bytes.len()).step_by(PIECE_BYTES);
    stream::iter(
        starts.map(move |start| Ok(bytes.slice(start..bytes.len().min(start + PIECE_BYTES)))),
    )
}

/// A URL can hold a signature.
fn failed(error: reqwest::Error) -> HttpError {
    HttpError::new(HttpErrorKind::Request, error.without_url())
}

fn silent(_: tokio::time::error::Elapsed) -> HttpError {
    let cause = std::io::Error::other(format!("the store has been silent for {SILENCE:?}"));
    HttpError::new(HttpErrorKind::Timeout, cause)
}
