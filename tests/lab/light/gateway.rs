//! Stands between an agent and the real store, and misbehaves when it is told to.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::stream;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpListener;

use crate::lab::{Result, S3, free_address};

/// Serves plain HTTP, as an endpoint or as a proxy.
#[derive(Clone)]
pub struct Gateway {
    /// Where it listens.
    pub address: SocketAddr,
    store: SocketAddr,
    client: reqwest::Client,
    state: Arc<Mutex<(Mood, Vec<String>)>>,
}

/// What a [`Gateway`] does with a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mood {
    /// Passes it on.
    Fine,
    /// Answers 503.
    Busy,
    /// Denies every write.
    ReadOnly,
    /// Never answers the upload of a part.
    StallsParts,
    /// Never answers any write.
    StallsWrites,
    /// Breaks each answer off after so many bytes.
    CutsReads(usize),
    /// As S3 does in a bucket with Object Lock: wants a checksum on each write, and keeps versions.
    Locked,
}

impl S3 {
    /// It serves until the test is over.
    pub async fn gateway(&self) -> Result<Gateway> {
        let gateway = Gateway {
            address: SocketAddr::new(self.address.ip(), free_address()?.port()),
            store: self.address,
            client: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()?,
            state: Arc::new(Mutex::new((Mood::Fine, Vec::new()))),
        };
        let routes = axum::Router::new()
            .fallback(serve)
            .with_state(gateway.clone());
        tokio::spawn(axum::serve(TcpListener::bind(gateway.address).await?, routes).into_future());
        Ok(gateway)
    }
}

impl Gateway {
    /// For `endpoint` or `proxy`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// From the next request on.
    pub fn set(&self, mood: Mood) {
        self.state.lock().0 = mood;
    }

    /// Counts the requests so far whose method and URL hold all these words.
    pub fn count(&self, words: &[&str]) -> usize {
        let state = self.state.lock();
        (state
            .1
            .iter()
            .filter(|line| words.iter().all(|word| line.contains(word))))
        .count()
    }

    async fn pass_on(&self, request: Request, mood: Mood) -> Result<Response> {
        let (head, body) = request.into_parts();
        let target = head.uri.path_and_query().map_or("/", |it| it.as_str());
        let request = self
            .client
            .request(head.method, format!("http://{}{target}", self.store));
        let answer = request
            .headers(head.headers)
            .body(to_bytes(body, usize::MAX).await?)
            .send()
            .await?;
        let (status, mut headers, body) = (
            answer.status(),
            answer.headers().clone(),
            answer.bytes().await?,
        );
        headers.remove(http::header::TRANSFER_ENCODING);
        if mood == Mood::Locked {
            headers.insert("x-amz-version-id", "1".parse()?);
        }
        let body = match mood {
            Mood::CutsReads(most) if body.len() > most => {
                let cut = async {
                    // What has been passed on must leave before the connection is dropped.
                    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                    Err(std::io::Error::other("cut"))
                };
                Body::from_stream(futures::StreamExt::chain(
                    stream::iter([Ok(body.slice(..most))]),
                    stream::once(cut),
                ))
            }
            _ => body.into(),
        };
        Ok((status, headers, body).into_response())
    }
}

async fn serve(State(gateway): State<Gateway>, request: Request) -> Response {
    let line = format!("{} {}", request.method(), request.uri());
    let (mood, is_part) = (gateway.state.lock().0, line.contains("partNumber"));
    gateway.state.lock().1.push(line);
    let has_checksum = request
        .headers()
        .keys()
        .any(|it| it.as_str().starts_with("x-amz-checksum-"));
    let (status, code, message) = match (mood, request.method()) {
        (Mood::Busy, _) => (StatusCode::SERVICE_UNAVAILABLE, "SlowDown", ""),
        (Mood::ReadOnly, &Method::PUT | &Method::POST | &Method::DELETE) => {
            (StatusCode::FORBIDDEN, "AccessDenied", "")
        }
        (Mood::StallsParts, _) if is_part => std::future::pending().await,
        (Mood::StallsWrites, &Method::PUT) => std::future::pending().await,
        (Mood::Locked, &Method::PUT) if !has_checksum => (
            StatusCode::BAD_REQUEST,
            "InvalidRequest",
            "Content-MD5 OR x-amz-checksum- HTTP header is required with Object Lock parameters",
        ),
        _ => {
            let answer = gateway.pass_on(request, mood).await;
            return answer.unwrap_or_else(|error| {
                (StatusCode::BAD_GATEWAY, error.to_string()).into_response()
            });
        }
    };
    // A client that is still sending would see a broken connection, and not the answer.
    let _ = to_bytes(request.into_body(), usize::MAX).await;
    (
        status,
        format!("<Error><Code>{code}</Code><Message>{message}</Message></Error>"),
    )
        .into_response()
}
