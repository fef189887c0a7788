//! Builds rustls configurations from PEM. A server always asks for the client's certificate.

use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::{Error, pem};

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::aws_lc_rs::default_provider()));

/// The authorities whose certificates we accept.
#[derive(Clone, Debug)]
pub struct Trust {
    servers: Arc<WebPkiServerVerifier>,
    clients: Arc<dyn ClientCertVerifier>,
}

impl Trust {
    pub fn from_pem(bundle: &[u8]) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        for certificate in pem::certificates(bundle)? {
            roots
                .add(certificate)
                .map_err(|error| Error::DamagedCertificate(error.to_string()))?;
        }
        // Building a verifier fails only for want of a root.
        let roots = Arc::new(roots);
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), PROVIDER.clone());
        let clients = WebPkiClientVerifier::builder_with_provider(roots, PROVIDER.clone());
        Ok(Self {
            servers: servers.build().map_err(|_| Error::NoCertificate)?,
            clients: clients.build().map_err(|_| Error::NoCertificate)?,
        })
    }

    /// Would a handshake accept `chain` from a client now?
    pub fn verify_client(&self, chain: &[CertificateDer<'_>]) -> Result<(), rustls::Error> {
        let (leaf, rest) = chain
            .split_first()
            .ok_or(rustls::Error::NoCertificatesPresented)?;
        self.clients
            .verify_client_cert(leaf, rest, UnixTime::now())
            .map(drop)
    }

    /// Would a handshake accept `chain` from the server `name` now?
    pub fn verify_server(
        &self,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), rustls::Error> {
        let (leaf, rest) = chain
            .split_first()
            .ok_or(rustls::Error::NoCertificatesPresented)?;
        self.servers
            .verify_server_cert(leaf, rest, name, &[], UnixTime::now())
            .map(drop)
    }
}

/// A certificate chain, and the key that is known to belong to it.
#[derive(Clone, Debug)]
pub struct KeyAndCertificate(Arc<CertifiedKey>);

impl KeyAndCertificate {
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let certified =
            CertifiedKey::from_der(pem::certificates(chain)?, pem::private_key(key)?, &PROVIDER);
        match certified {
            Ok(certified) => Ok(Self(Arc::new(certified))),
            Err(rustls::Error::InconsistentKeys(_)) => Err(Error::KeyMismatch),
            Err(rustls::Error::InvalidCertificate(cause)) => {
                Err(Error::DamagedCertificate(cause.to_string()))
            }
            Err(_) => Err(Error::UnusableKey),
        }
    }

    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.0.cert
    }

    fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.clone().into())
    }
}

/// The caller sets ALPN.
pub fn client_config(
    trust: &Trust,
    identity: Option<&KeyAndCertificate>,
) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()?
        .with_webpki_verifier(trust.servers.clone());
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
        None => builder.with_no_client_auth(),
    })
}

/// The caller sets ALPN.
pub fn server_config(trust: &Trust, identity: &KeyAndCertificate) -> Result<ServerConfig, Error> {
    Ok(ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(trust.clients.clone())
        .with_cert_resolver(identity.resolver()))
}
