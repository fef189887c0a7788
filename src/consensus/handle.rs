//! The two ways in: [`Handle`] for this process, and [`Inbox`] for what peers send.
//!
//! Both exist before the driver runs. Until it does, and after it ends, they answer at once.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};

use super::core::{Input, Request};
use super::message::Message;
use super::metrics::Refusal;
use super::{
    Error, Inspection, MessageKind, Metrics, NodeStatus, OwnerToken, ProposeError, RequestError,
    Role, StoredHead, Term, store,
};
use crate::names::{Epoch, MemberName, Revision};

#[derive(Clone)]
pub struct Handle {
    pub(super) calls: mpsc::Sender<Call>,
    pub(super) status: watch::Receiver<NodeStatus>,
    pub(super) owner: OwnerToken,
    pub(super) failure: Arc<OnceLock<Error>>,
}

pub(super) enum Call {
    Propose(Term, Bytes, oneshot::Sender<Result<Revision, ProposeError>>),
    Request(Request, oneshot::Sender<Result<(), RequestError>>),
    Inspect(oneshot::Sender<Inspection>),
    CheckStorage,
    Stop,
}

impl Handle {
    pub fn status(&self) -> watch::Receiver<NodeStatus> {
        self.status.clone()
    }

    /// Why the driver has ended. This is known before anything that depends on it can notice.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }

    pub async fn inspect(&self) -> Inspection {
        self.call(Call::Inspect).await.unwrap_or_default()
    }

    /// Appends a command, if this member leads in `term`. Resolves once it is applied here.
    pub async fn propose(&self, term: Term, command: Bytes) -> Result<Revision, ProposeError> {
        if !self.is_active() {
            return Err(ProposeError::NotLeader);
        }
        let outcome = self.call(|reply| Call::Propose(term, command, reply)).await;
        outcome.unwrap_or(Err(ProposeError::Deposed))
    }

    /// Resolves once `to` leads. Like removal and readmission, it may be asked of any member,
    /// and gives up after ten election timeouts.
    pub async fn transfer_leader(&self, to: MemberName) -> Result<(), RequestError> {
        self.request(Request::Transfer(to)).await
    }

    /// Takes a member's seat away and bars its name. A leader hands over first.
    pub async fn remove_member(&self, member: MemberName) -> Result<(), RequestError> {
        self.request(Request::Remove(member)).await
    }

    /// Lets a removed name join again.
    pub async fn readmit(&self, member: MemberName) -> Result<(), RequestError> {
        self.request(Request::Readmit(member)).await
    }

    /// Makes this member alone a new group, with all that its log holds and an epoch above
    /// `floor`. What only the other members hold is lost. Refused while there is a leader.
    pub async fn recover(&self, floor: Epoch) -> Result<(), RequestError> {
        self.request(Request::Recover(floor)).await
    }

    /// Whether a head that was just read is this replica's. If not, the driver soon ends.
    pub fn owns(&self, head: Option<&StoredHead>) -> bool {
        let owned = head.is_some_and(|head| store::is_owned_by(head, self.owner));
        if !owned {
            self.check_storage();
        }
        owned
    }

    /// Has the driver read its head now, and not at its next routine check. If the read keeps
    /// failing, a leader hands over.
    pub fn check_storage(&self) {
        // A full queue only leaves it to the routine check.
        let _ = self.calls.try_send(Call::CheckStorage);
    }

    /// Hands leadership over and resolves when the driver has ended, within an election timeout.
    /// The driver and the transport must go on running until then.
    pub async fn stop(&self) {
        if self.is_active() && self.calls.send(Call::Stop).await.is_ok() {
            self.calls.closed().await;
        }
    }

    async fn request(&self, request: Request) -> Result<(), RequestError> {
        if !self.is_active() {
            return Err(RequestError::Standby);
        }
        let outcome = self.call(|reply| Call::Request(request, reply)).await;
        outcome.unwrap_or(Err(RequestError::Unconfirmed))
    }

    async fn call<T>(&self, call: impl FnOnce(oneshot::Sender<T>) -> Call) -> Option<T> {
        if !self.is_active() {
            return None;
        }
        let (reply, answer) = oneshot::channel();
        self.calls.send(call(reply)).await.ok()?;
        answer.await.ok()
    }

    fn is_active(&self) -> bool {
        self.status.borrow().role != Role::Standby
    }
}

/// Where a transport hands in what it receives and what it notices.
#[derive(Clone)]
pub struct Inbox {
    pub(super) inputs: mpsc::Sender<Input>,
    pub(super) status: watch::Receiver<NodeStatus>,
    pub(super) metrics: Metrics,
}

impl Inbox {
    /// Checks, counts and queues one message. `from` must be what the sender's certificate says.
    /// Waits only while the driver's queue is full.
    pub async fn deliver(&self, from: &MemberName, message: Bytes) {
        let Some(peer) = self.metrics.peer(from) else {
            return;
        };
        match Message::decode(message) {
            Ok(message) => {
                peer.received(message.kind());
                self.queue(Input::Message(from.clone(), message)).await;
            }
            Err(error) => {
                peer.received(MessageKind::Unknown);
                // A peer that keeps at it is logged ever more rarely.
                if peer.refused(Refusal::Malformed).is_power_of_two() {
                    tracing::warn!(peer = %from, %error, "refused a malformed message");
                }
            }
        }
    }

    /// The last stream on which `from` was sending to us has ended. If it leads, an election
    /// starts at once, so do not call this for a stream that a newer one has replaced.
    pub async fn stream_broke(&self, from: &MemberName) {
        self.queue(Input::StreamBroke(from.clone())).await;
    }

    /// Messages for `peer` were lost: a send failed, or its queue was full. Never blocks.
    pub fn unreachable(&self, peer: &MemberName) {
        if let Some(metrics) = self.metrics.peer(peer) {
            metrics.reported_unreachable();
            // raft finds out by itself too, only later.
            let _ = self.inputs.try_send(Input::Unreachable(peer.clone()));
        }
    }

    async fn queue(&self, input: Input) {
        if self.status.borrow().role != Role::Standby {
            // If the driver has just ended, this is one more lost message.
            let _ = self.inputs.send(input).await;
        }
    }
}
