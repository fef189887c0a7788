//! JSON over HTTP to one broker's Admin API, on a connection that is kept between calls.
//!
//! Every exchange is bounded in time and in size. No redirect is followed: Redpanda only guesses
//! the address in one, and our password must go nowhere but to a broker that we chose.

use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::Full;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{ADMIN_PORT, OPERATOR, SUPERUSER};
use crate::engine::http1::Http1;
use crate::engine::link::unreachable;
use crate::engine::{Error, Link};

const LONGEST_QUOTE: usize = 500;

pub struct Http {
    link: Link,
    client: Http1,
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
            client: Http1::new(&link, ADMIN_PORT),
            link,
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
            .uri(self.client.url(path))
            .header(AUTHORIZATION, format!("Basic {login}"))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body))
            .map_err(|error| unreachable(&error))?;
        let sent = timeout_at(deadline, self.client.send(request)).await;
        let (head, body) = sent.map_err(|_| Error::Silent)??.into_parts();
        Ok(Reply {
            status: head.status,
            body,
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
