//! Whether a broker can open a connection to its peers.
//!
//! One that cannot, as behind a proxy, still takes part, since its peers open connections to it. It
//! passes every other check, and once a second broker is like it, those two cannot reach each other.
//! But a follower must connect to its leader to tell of a lease, so we ask it of one.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::channel::Channel;
use super::proto::LeaseRequest;
use super::proto::lease_client::LeaseClient;

/// etcd tries for as long as it is let, so this is long enough for an election and a far leader.
const TIME_TO_CONNECT: Duration = Duration::from_secs(5);

/// It asks until the answer is yes, which holds for the life of a pod.
#[derive(Default)]
pub struct DialCheck(Mutex<State>);

#[derive(Default)]
struct State {
    verdict: Option<bool>,
    asking: Option<Shared<BoxFuture<'static, Option<bool>>>>,
}

impl DialCheck {
    /// `None` while that is not known. The question goes on after `deadline`.
    pub async fn verdict(&self, channel: Channel, deadline: Instant) -> Option<bool> {
        let (asking, known) = {
            let mut state = self.0.lock();
            if state.verdict == Some(true) {
                return state.verdict;
            }
            let ask =
                || AbortOnDropHandle::new(tokio::spawn(ask(channel))).map(|it| it.ok().flatten());
            (
                state
                    .asking
                    .get_or_insert_with(|| ask().boxed().shared())
                    .clone(),
                state.verdict,
            )
        };
        // One that has failed before must not slow every later look down.
        let deadline = known.map_or(deadline, |_| Instant::now());
        let Ok(verdict) = timeout_at(deadline, asking).await else {
            return known;
        };
        *self.0.lock() = State {
            verdict: verdict.or(known),
            asking: None,
        };
        verdict.or(known)
    }
}

async fn ask(channel: Channel) -> Option<bool> {
    let mut leases = LeaseClient::new(channel);
    match timeout(
        TIME_TO_CONNECT,
        leases.lease_time_to_live(LeaseRequest { id: 1 }),
    )
    .await
    {
        Err(_) => Some(false),
        Ok(Err(status))
            if status.code() == tonic::Code::Unavailable
                || std::error::Error::source(&status).is_some() =>
        {
            None
        }
        Ok(_) => Some(true),
    }
}
