//! Makes an engine's secrets, and names the files in which its pods get them.

use std::time::Duration;

use jiff::Timestamp;
use rand::distr::{Alphanumeric, SampleString};
use rustls::ClientConfig;
use rustls::client::Resumption;

use crate::api::{Client, Shape};
use crate::pki::{self, KeyAndCertificate, Leaf, Trust, Usage};
use crate::plan::{Authorities, Authority, Secrets};

pub const LEAF_LIFETIME: Duration = Duration::from_hours(365 * 24);
/// Replacing them takes two rollouts and a person's word, so they are made to outlast the engine.
const AUTHORITY_LIFETIME: Duration = Duration::from_hours(20 * 365 * 24);

pub fn fresh_secrets(shape: Shape) -> Result<Secrets, pki::Error> {
    let random = |length| Alphanumeric.sample_string(&mut rand::rng(), length);
    let token = random(16);
    let authority = |role: &str| -> Result<Authority, pki::Error> {
        let name = format!("Stretchplane {role} {token}");
        let authority = pki::Authority::generate(&name, Timestamp::now(), AUTHORITY_LIFETIME)?;
        Ok(Authority {
            certificate: authority.certificate_pem().to_owned(),
            key: authority.key_pem(),
            chain: None,
        })
    };
    let authorities = match shape.tls {
        true => Some(Authorities {
            peers: authority("peers")?,
            clients: authority("clients")?,
        }),
        false => None,
    };
    Ok(Secrets {
        token,
        password: random(32),
        authorities,
        ..Secrets::default()
    })
}

pub fn open_authority(authority: &Authority) -> Result<pki::Authority, pki::Error> {
    pki::Authority::from_pem(authority.certificate.as_bytes(), authority.key.as_bytes())
}

/// For one connection of the operator's. `protocol` is as ALPN names it.
///
/// Issuing a certificate costs less than the handshake, and leaves none to be renewed.
pub fn operators_tls(
    authority: &pki::Authority,
    protocol: &str,
) -> Result<ClientConfig, pki::Error> {
    let leaf = Leaf {
        common_name: Client::OPERATOR.to_owned(),
        names: Vec::new(),
        usage: Usage::Client,
        lifetime: LEAF_LIFETIME,
    };
    let own = authority.issue(&leaf, Timestamp::now())?;
    let identity =
        KeyAndCertificate::from_pem(own.certificate_pem.as_bytes(), own.key_pem.as_bytes())?;
    let trust = Trust::from_pem(authority.certificate_pem().as_bytes())?;
    let mut config = pki::client_config(&trust, Some(&identity))?;
    config.alpn_protocols = vec![protocol.into()];
    // A replica may have thousands of these, and a store of sessions would only take memory.
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// The keys of a Secret with credentials.
pub mod credential {
    /// The keys of one leaf certificate.
    #[derive(Clone, Copy)]
    pub struct Keys {
        pub authority: &'static str,
        pub certificate: &'static str,
        pub key: &'static str,
    }

    /// Between clients and brokers, at either end.
    pub const CLIENT_FACING: Keys = Keys {
        authority: "ca.crt",
        certificate: "tls.crt",
        key: "tls.key",
    };
    pub const PEER: Keys = Keys {
        authority: "peer-ca.crt",
        certificate: "peer.crt",
        key: "peer.key",
    };
    pub const USERNAME: &str = "username";
    pub const PASSWORD: &str = "password";
}
