//! JSON over HTTP to one broker's Admin API, on a connection that is kept between calls.
//!
//! Every exchange is bounded in time and in size. No redirect is followed: Redpanda only guesses
//! the address in one, and our password must go nowhere but to a broker that we chose.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{ADMIN_PORT, OPERATOR, SUPERUSER};
use crate::engine::link::unreachable;
use crate::engine::{Error, Link};

/// The state of a removal lists every partition that is moving.
const LARGEST_REPLY: usize = 8 << 20;
const LONGEST_QUOTE: usize = 500;

type Connection = SendRequest<Full<Bytes>>;

pub struct Http {
    link: Link,
    /// A call takes it out, so one that is cancelled leaves no half-read reply for the next.
    idle: Mutex<Option<Connection>>,
    /// Which of the passwords was the last to work.
    login: AtomicUsize,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Bytes,
}

impl Http {
    pub fn new(link: Link) -> Self {
        Self {
            link,
            idle: Mutex::new(None),
            login: AtomicUsize::new(0),
        }
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    /// Signs in as the operator, by its newest password first. A cluster that has yet to get that user
    /// knows only the first superuser.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Instant,
    ) -> Result<Reply, Error> {
        let secrets = self.link.secrets();
        let own = secrets
            .operator_passwords
            .iter()
            .rev()
            .map(|it| format!("{OPERATOR}:{it}"));
        let logins = Vec::from_iter(own.chain([format!("{SUPERUSER}:{}", secrets.password)]));
        let first = self.login.load(Ordering::Relaxed);
        let mut at = first;
        loop {
            let reply = self
                .send_as(&logins[at], method.clone(), path, body, deadline)
                .await?;
            let next = (at + 1) % logins.len();
            if ![StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&reply.status)
                || next == first
            {
                self.login.store(at, Ordering::Relaxed);
                return Ok(reply);
            }
            at = next;
        }
    }

    async fn send_as(
        &self,
        login: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
        deadline: Instant,
    ) -> Result<Reply, Error> {
        let login = BASE64_STANDARD.encode(login);
        let body = body.map(Value::to_string).unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(HOST, format!("{}:{ADMIN_PORT}", self.link.host()))
            .header(AUTHORIZATION, format!("Basic {login}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body))
            .map_err(|error| unreachable(&error))?;
        let sent = async {
            let idle = self.idle.lock().take();
            if let Some(connection) = idle {
                match self.exchange(connection, request.clone()).await {
                    // The broker had closed it. Every call of ours is safe to make twice.
                    Err(Error::Unreachable(_)) => {}
                    answered => return answered,
                }
            }
            self.exchange(self.connect().await?, request).await
        };
        let sent = timeout_at(deadline, sent).await;
        sent.map_err(|_| Error::Silent)?
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let stream = self.link.open(ADMIN_PORT, "http/1.1").await?;
        let opened = http1::handshake(stream).await;
        let (connection, driver) = opened.map_err(|error| unreachable(&error))?;
        // It ends when the connection is dropped.
        tokio::spawn(driver);
        Ok(connection)
    }

    async fn exchange(
        &self,
        mut connection: Connection,
        request: Request<Full<Bytes>>,
    ) -> Result<Reply, Error> {
        let broken = |error| unreachable(&error);
        connection.ready().await.map_err(broken)?;
        let response = connection.send_request(request).await.map_err(broken)?;
        let status = response.status();
        let body = Limited::new(response.into_body(), LARGEST_REPLY);
        let body =
            (body.collect().await).map_err(|error| match error.is::<LengthLimitError>() {
                true => Error::Garbled("it is too long".to_owned()),
                false => unreachable(error.as_ref()),
            })?;
        *self.idle.lock() = Some(connection);
        Ok(Reply {
            status,
            body: body.to_bytes(),
        })
    }
}

impl Reply {
    pub fn success(&self) -> Result<(), Error> {
        match self.status.is_success() {
            true => Ok(()),
            false => Err(Error::Declined(self.words())),
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.success()?;
        serde_json::from_slice(&self.body).map_err(|error| Error::Garbled(error.to_string()))
    }

    /// `None` if the broker does not know the path, or what the path names.
    pub fn json_if_found<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        match self.status {
            StatusCode::NOT_FOUND => Ok(None),
            _ => self.json().map(Some),
        }
    }

    /// Why the broker said no: its message, or its complaint about each property.
    pub fn words(&self) -> String {
        if self.status.is_redirection() {
            return "another broker is the controller now".to_owned();
        }
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let complaints = (body.as_object().into_iter().flatten())
            .filter_map(|(property, why)| Some(format!("{property}: {}", why.as_str()?)));
        let words = match body["message"].as_str() {
            Some(message) => message.to_owned(),
            None => complaints.collect::<Vec<_>>().join("; "),
        };
        match words.is_empty() {
            true => self.status.to_string(),
            false => words.chars().take(LONGEST_QUOTE).collect(),
        }
    }
}
