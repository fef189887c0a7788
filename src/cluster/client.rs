//! The Kubernetes client. It sends each request once, within a deadline, and counts it.
//!
//! kube would repeat a refused write beneath our fences, and wait for ever on a silent server.

use std::error::Error;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, iter};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use kube::client::{Body, ClientBuilder, DynBody};
use kube::{Client, Config};
use tower::{BoxError, Service};

use crate::observability::metrics::RestClientRequests;

/// For the whole of a request, or for the start of a watch.
const DEADLINE: Duration = Duration::from_secs(10);
/// A connection that has been silent for this long is closed; no watch of ours lasts as long.
/// Once a firewall has forgotten them, each idle one would otherwise cost a request its deadline.
const SILENCE: Duration = Duration::from_secs(30);
/// A proxy that asks for more must not blind this member for hours.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Counts in `requests`, if there is anyone to scrape them.
pub fn new(mut config: Config, requests: Option<RestClientRequests>) -> kube::Result<Client> {
    config.default_retry = false;
    config.read_timeout = Some(SILENCE);
    config.reset_reader_on_write = true;
    let layer = tower::layer::layer_fn(|inner| Bounded {
        inner,
        requests: requests.clone(),
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer).build())
}

/// The cause of a failed request in a few words. kube's own message repeats itself, and spells
/// out a whole `Status`.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let causes = iter::successors(Some(error), |&error| error.source());
    match causes.clone().find_map(<dyn Error>::downcast_ref) {
        Some(kube::Error::Api(status)) => format!("{} (HTTP {})", status.message, status.code),
        _ => causes.last().unwrap_or(error).to_string(),
    }
}

pub fn is_not_found(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// The object has changed since it was read, or exists already.
pub fn is_conflict(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 409)
}

/// What to do about `error`, if waiting would not mend it.
pub fn remedy(error: &kube::Error) -> Option<&'static str> {
    // An `io::Error` skips what it wraps when asked for its source.
    let mut causes = iter::successors(Some(error as &(dyn Error + 'static)), |&error| match error
        .downcast_ref()
        .and_then(io::Error::get_ref)
    {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    });
    match error {
        kube::Error::Api(status) => match status.code {
            401 => Some("renew the credentials in the kubeconfig"),
            403 => Some("grant that right; the chart's RBAC has all that the operator needs"),
            404 => Some("check --namespace, and that the chart is installed there"),
            _ => None,
        },
        _ if causes.any(<dyn Error>::is::<rustls::Error>) => {
            Some("check the server's address and certificate authority in the kubeconfig")
        }
        _ => None,
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the API server did not answer within {DEADLINE:?}")]
struct Silent;

/// kube would drop the header that says for how long.
#[derive(Debug, thiserror::Error)]
#[error("the API server is busy, and asks for a pause of {0:?} (HTTP 429)")]
struct Throttled(Duration);

/// How long the API server has asked to be left alone, if that is why a request failed.
pub fn retry_after(error: &(dyn Error + 'static)) -> Option<Duration> {
    let mut causes = iter::successors(Some(error), |&error| error.source());
    causes.find_map(|cause| Some(cause.downcast_ref::<Throttled>()?.0))
}

fn throttling<B>(response: &Response<B>) -> Option<Throttled> {
    let header = response.headers().get(http::header::RETRY_AFTER)?;
    let pause = Duration::from_secs(header.to_str().ok()?.parse().ok()?);
    (response.status() == StatusCode::TOO_MANY_REQUESTS)
        .then(|| Throttled(pause.min(LONGEST_PAUSE)))
}

struct Bounded<S> {
    inner: S,
    requests: Option<RestClientRequests>,
}

impl<S> Service<Request<Body>> for Bounded<S>
where
    S: Service<Request<Body>, Response = Response<Box<DynBody>>, Error = BoxError>,
    S::Future: Send + 'static,
{
    type Response = Response<Either<Box<DynBody>, Full<bytes::Bytes>>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let method = request.method().clone();
        let query = request.uri().query().unwrap_or_default();
        let is_watch = query.split('&').any(|pair| pair == "watch=true");
        let response = self.inner.call(request);
        let whole = async move {
            let (head, body) = response.await?.into_parts();
            let body = if is_watch {
                Either::Left(body)
            } else {
                Either::Right(Full::new(body.collect().await?.to_bytes()))
            };
            Ok(Response::from_parts(head, body))
        };
        let requests = self.requests.clone();
        async move {
            let result = tokio::time::timeout(DEADLINE, whole).await;
            let result = result.unwrap_or_else(|_| Err(BoxError::from(Silent)));
            if let Some(requests) = requests {
                requests.record(&method, result.as_ref().ok().map(Response::status));
            }
            match result.as_ref().ok().and_then(throttling) {
                Some(throttled) => Err(throttled.into()),
                None => result,
            }
        }
        .boxed()
    }
}
