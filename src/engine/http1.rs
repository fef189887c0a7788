//! HTTP/1 to one port of one broker, on a connection that is kept between calls.

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};

use super::Error;
use super::link::{Link, unreachable};

/// Redpanda's state of a removal lists every partition that is moving.
const LARGEST_REPLY: usize = 8 << 20;

pub struct Http1 {
    client: Client<Connector, Full<Bytes>>,
    origin: String,
}

impl Http1 {
    pub fn new(link: &Link, port: u16) -> Self {
        let mut client = Client::builder(TokioExecutor::new());
        Self {
            client: client
                .pool_max_idle_per_host(1)
                .build(Connector(link.clone(), port)),
            // The link adds TLS, and knows the address.
            origin: format!("http://{}:{port}", link.host()),
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.origin)
    }

    /// It follows no redirect.
    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>, Error> {
        let response = self.client.request(request).await.map_err(|error| {
            let of_link =
                std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Error>());
            of_link.cloned().unwrap_or_else(|| unreachable(&error))
        })?;
        let (head, body) = response.into_parts();
        match Limited::new(body, LARGEST_REPLY).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(Error::Garbled("it is too long".to_owned()))
            }
            Err(error) => Err(unreachable(error.as_ref())),
        }
    }
}

#[derive(Clone)]
struct Connector(Link, u16);

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Box<dyn Socket>>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Error>> {
        Ok(()).into()
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Self(link, port) = self.clone();
        Box::pin(async move {
            let stream = link.open(port, "http/1.1").await?.into_inner();
            Ok(TokioIo::new(Box::new(stream) as Box<dyn Socket>))
        })
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Connection for Box<dyn Socket> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}
