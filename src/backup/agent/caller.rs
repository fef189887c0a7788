//! The operator's end of its connection to an archiver.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use http::Request;
use http::header::{AUTHORIZATION, HOST};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::protocol::{Ask, LOOKUP_TIME, PORT, SERVER_NAME};
use crate::credentials::{open_authority, operators_tls};
use crate::plan::{Authority, Holder, Secrets};

const TIMEOUT: Duration = LOOKUP_TIME.saturating_add(Duration::from_secs(1));

/// How to reach one archiver.
#[derive(Clone, PartialEq)]
pub struct Line {
    address: SocketAddr,
    token: String,
    authority: Option<Authority>,
}

/// It is kept between questions, since a certificate and a handshake cost many times what a question does. A replica
/// may have a thousand, so it is the bare stream: an HTTP client's buffers and queues would take five times the room.
pub struct Connection(TokioIo<Either<TcpStream, Box<TlsStream<TcpStream>>>>);

impl Line {
    pub fn to(address: IpAddr, secrets: &Secrets) -> Self {
        Self {
            address: SocketAddr::new(address, PORT),
            token: secrets.agent_token(),
            authority: secrets.authority_for(Holder::PeerPort),
        }
    }

    pub async fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> anyhow::Result<T> {
        self.ask_on(&mut None, ask).await
    }

    /// Uses the `kept` connection while that works. A new one has a new certificate, so none is used past its expiry.
    pub async fn ask_on<T: DeserializeOwned>(
        &self,
        kept: &mut Option<Connection>,
        ask: &Ask,
    ) -> anyhow::Result<T> {
        let question = Bytes::from(serde_json::to_vec(ask)?);
        let exchange = async {
            if let Some(connection) = kept.take()
                && let Ok(answered) = self.exchange(connection, question.clone()).await
            {
                return Ok(answered);
            }
            self.exchange(self.connect().await?, question).await
        };
        let answered = timeout(TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| Err(anyhow!("nothing came within {TIMEOUT:?}")));
        let (answer, connection) = answered.context("the agent does not answer")?;
        *kept = Some(connection);
        serde_json::from_slice(&answer).context("the agent's answer cannot be read")
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let Some(authority) = &self.authority else {
            return Ok(Connection(TokioIo::new(Either::Left(socket))));
        };
        let tls = TlsConnector::from(Arc::new(operators_tls(
            &open_authority(authority)?,
            "http/1.1",
        )?));
        let stream = tls.connect(SERVER_NAME.try_into()?, socket).await?;
        Ok(Connection(TokioIo::new(Either::Right(stream.into()))))
    }

    async fn exchange(
        &self,
        Connection(stream): Connection,
        question: Bytes,
    ) -> anyhow::Result<(Bytes, Connection)> {
        let request = Request::post("/")
            .header(HOST, SERVER_NAME)
            .header(AUTHORIZATION, format!("Bearer {}", self.token))
            .body(Full::new(question))?;
        let (mut sender, traffic) = http1::handshake(stream).await?;
        // The traffic ends once the sender is dropped.
        let answer = async move {
            let response = sender.send_request(request).await?;
            ensure!(
                response.status().is_success(),
                "it says {}",
                response.status()
            );
            Ok(response.into_body().collect().await?.to_bytes())
        };
        let (answer, parts) = tokio::join!(answer, traffic.without_shutdown());
        Ok((answer?, Connection(parts?.io)))
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use axum::Router;
    use axum::routing::post;
    use hyper_util::service::TowerToHyperService;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn questions_share_a_connection_until_the_agent_closes_it() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let line = Line {
            address: listener.local_addr().unwrap(),
            token: String::new(),
            authority: None,
        };
        let mut kept = None;
        for number in 1..=2_u32 {
            let agent = async {
                let socket = TokioIo::new(listener.accept().await.unwrap().0);
                let routes = Router::new().route("/", post(async move || number.to_string()));
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(socket, TowerToHyperService::new(routes))
                    .await
            };
            let questions = async {
                for _ in 0..3 {
                    assert_eq!(
                        line.ask_on::<u32>(&mut kept, &Ask::Refresh).await.unwrap(),
                        number
                    );
                }
            };
            tokio::select! {
                ended = agent => panic!("the connection has ended: {ended:?}"),
                () = questions => {}
            }
        }
    }
}
