//! The wrapper as tower middleware. It returns the same [`Pass`] as `wrap` does.

use std::task::{Context, Poll};

use kube::runtime::controller::Action;
use tower_layer::Layer;
use tower_service::Service;

use super::{ControllerHealth, Pass};

/// A tower layer that measures every call as one pass. Made by [`ControllerHealth::layer`].
///
/// Put it outside a timeout, so that a pass which runs out of time counts as an error.
///
/// ```
/// # use std::time::Duration;
/// # use kube::runtime::controller::Action;
/// # use stretchplane::ReconcileHealth;
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), BoxError> {
/// # let health = ReconcileHealth::register(&prometheus::Registry::new())?;
/// let reconciler = ServiceBuilder::new()
///     .layer(health.controller("widget").layer())
///     .timeout(Duration::from_secs(30))
///     .service_fn(|_name: &str| async { Ok::<_, BoxError>(Action::await_change()) });
///
/// assert_eq!(reconciler.oneshot("blue").await?, Action::await_change());
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct ReconcileHealthLayer {
    health: ControllerHealth,
}

impl ControllerHealth {
    /// The same measurements as [`wrap`](Self::wrap), for a reconciler that is a tower service.
    #[must_use]
    pub fn layer(&self) -> ReconcileHealthLayer {
        ReconcileHealthLayer::new(self.clone())
    }
}

impl ReconcileHealthLayer {
    pub(super) fn new(health: ControllerHealth) -> Self {
        Self { health }
    }
}

impl<S> Layer<S> for ReconcileHealthLayer {
    type Service = ReconcileHealthService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ReconcileHealthService {
            health: self.health.clone(),
            inner,
        }
    }
}

/// A service whose calls are measured. Made by [`ReconcileHealthLayer`].
#[derive(Clone, Debug)]
pub struct ReconcileHealthService<S> {
    health: ControllerHealth,
    inner: S,
}

impl<S, Request> Service<Request> for ReconcileHealthService<S>
where
    S: Service<Request>,
    S::Response: Clone + Into<Action>,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Pass<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.health.pass(|| self.inner.call(request))
    }
}
