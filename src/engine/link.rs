//! Opens connections to brokers' admin ports.
//!
//! The far end must have a certificate for the broker's name, whatever address was dialled.

use std::collections::BTreeMap;
use std::error::Error as StdError;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::{Error, Site};
use crate::credentials::{open_authority, operators_tls};
use crate::pki;
use crate::plan::{Holder, Secrets};

/// For DNS, TCP and TLS together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How to reach the brokers of one engine: by name, unless an address is given.
pub struct Reach {
    access: Arc<Access>,
    addresses: BTreeMap<String, IpAddr>,
}

/// How to reach one broker.
#[derive(Clone)]
pub struct Link {
    access: Arc<Access>,
    host: String,
    address: Option<IpAddr>,
}

struct Access {
    site: Site,
    secrets: Secrets,
    authority: Option<pki::Authority>,
}

pub type Stream = TokioIo<Either<TcpStream, TlsStream<TcpStream>>>;

impl Reach {
    pub fn new(site: Site, secrets: &Secrets) -> Result<Self, pki::Error> {
        let authority = secrets.authority_for(Holder::Client);
        let access = Access {
            site,
            // A replica has one of these for each broker, so it keeps only what signs in.
            secrets: Secrets {
                authorities: None,
                rotation: None,
                ..secrets.clone()
            },
            authority: authority.as_ref().map(open_authority).transpose()?,
        };
        Ok(Self {
            access: Arc::new(access),
            addresses: BTreeMap::new(),
        })
    }

    pub fn with_address(mut self, broker: &str, address: IpAddr) -> Self {
        self.addresses.insert(broker.to_owned(), address);
        self
    }

    pub(super) fn link(&self, broker: &str) -> Link {
        Link {
            access: self.access.clone(),
            host: self.access.site.host(broker),
            address: self.addresses.get(broker).copied(),
        }
    }
}

impl Link {
    pub fn site(&self) -> &Site {
        &self.access.site
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// Without the CAs.
    pub fn secrets(&self) -> &Secrets {
        &self.access.secrets
    }

    /// The step and the shared Secret reach a member by watches of their own.
    pub fn password_of(&self, user: &str) -> Result<&str, Error> {
        let password = self.secrets().passwords.get(user);
        password.map(String::as_str).ok_or(Error::NoPassword)
    }

    /// `protocol` is as ALPN names it.
    pub async fn open(&self, port: u16, protocol: &str) -> Result<Stream, Error> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.dial(port, protocol)).await;
        let opened = opened.map_err(|_| Error::Silent)?;
        opened.map_err(|error| unreachable(error.as_ref()))
    }

    async fn dial(&self, port: u16, protocol: &str) -> anyhow::Result<Stream> {
        let socket = match self.address {
            Some(address) => TcpStream::connect((address, port)).await?,
            None => TcpStream::connect((self.host.as_str(), port)).await?,
        };
        socket.set_nodelay(true)?;
        let Some(authority) = &self.access.authority else {
            return Ok(TokioIo::new(Either::Left(socket)));
        };

        let name = ServerName::try_from(self.host.clone())?;
        let connector = TlsConnector::from(Arc::new(operators_tls(authority, protocol)?));
        let stream = connector.connect(name, socket).await?;
        Ok(TokioIo::new(Either::Right(stream)))
    }
}

/// Keeps only the innermost cause, since the layers above it all say "transport error".
pub fn unreachable(error: &(dyn StdError + 'static)) -> Error {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    let cause = causes.last().unwrap_or(error);
    match cause.downcast_ref() {
        Some(Error::Silent) => Error::Silent,
        Some(Error::Unreachable(cause)) => Error::Unreachable(cause.clone()),
        _ => Error::Unreachable(cause.to_string()),
    }
}
