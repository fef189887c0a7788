//! Sends reports and questions, and returns their replies.
//!
//! They have a connection of their own, so that a large report never delays a heartbeat.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tonic::Response;
use tonic::transport::Channel;

use super::limits::{FRAMING_BYTES, MAX_REPORT_BYTES, REPORT_TIMEOUT};
use super::proto::Opaque;
use super::proto::peer_client::PeerClient;
use super::{Error, Peer, dial};
use crate::names::MemberName;
use crate::pki::Credentials;

#[derive(Clone)]
pub struct Reports {
    peers: Arc<[Peer]>,
    credentials: watch::Receiver<Arc<Credentials>>,
    open: Arc<Mutex<HashMap<MemberName, Connection>>>,
}

struct Connection {
    made_with: Arc<Credentials>,
    channel: Channel,
}

/// A report or a question from another member. Dropping `reply` tells the sender that we are unavailable.
#[derive(Debug)]
pub struct InboundReport {
    /// The member named in the sender's certificate.
    pub from: MemberName,
    pub body: Bytes,
    pub reply: oneshot::Sender<Bytes>,
}

impl Reports {
    pub(super) fn new(peers: &[Peer], credentials: watch::Receiver<Arc<Credentials>>) -> Self {
        Self {
            peers: peers.into(),
            credentials,
            open: Arc::default(),
        }
    }

    /// Resolves with the peer's reply, or fails within five seconds.
    pub async fn send(&self, to: &MemberName, body: Bytes) -> Result<Bytes, Error> {
        self.call(
            to,
            body,
            |mut peer, body| async move { peer.report(body).await },
        )
        .await
    }

    /// The same for a question.
    pub async fn ask(&self, to: &MemberName, body: Bytes) -> Result<Bytes, Error> {
        self.call(
            to,
            body,
            |mut peer, body| async move { peer.ask(body).await },
        )
        .await
    }

    async fn call<F: Future<Output = tonic::Result<Response<Opaque>>>>(
        &self,
        to: &MemberName,
        body: Bytes,
        call: impl FnOnce(PeerClient<Channel>, Opaque) -> F,
    ) -> Result<Bytes, Error> {
        if body.len() > MAX_REPORT_BYTES {
            let size = body.len();
            let cause = format!("a report of {size} bytes is over the limit of {MAX_REPORT_BYTES}");
            return Err(Error::Marshal(cause));
        }
        // The connection is kept only once it has answered. One that is dead with no word of it
        // is thus used once, even by a caller that gives up before we would.
        let connection = self.take_connection(to)?;
        let client = PeerClient::new(connection.channel.clone())
            .max_decoding_message_size(MAX_REPORT_BYTES + FRAMING_BYTES);
        let answer = tokio::time::timeout(REPORT_TIMEOUT, call(client, Opaque { body })).await;
        let answer = answer.map_err(|_| Error::Timeout)?;
        self.open.lock().insert(to.clone(), connection);
        Ok(answer?.into_inner().body)
    }

    fn take_connection(&self, to: &MemberName) -> Result<Connection, Error> {
        let credentials = self.credentials.borrow().clone();
        let open = self.open.lock().remove(to);
        if let Some(open) = open.filter(|open| Arc::ptr_eq(&open.made_with, &credentials)) {
            return Ok(open);
        }
        let peer = self.peers.iter().find(|peer| peer.name == *to);
        let peer = peer.ok_or_else(|| {
            Error::Unavailable(format!("{to} has no address here; add it to the peer list"))
        })?;
        Ok(Connection {
            channel: dial::channel(peer, credentials.clone()),
            made_with: credentials,
        })
    }
}
