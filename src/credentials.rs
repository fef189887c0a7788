//! Makes an engine's secrets, and names the files in which its pods get them.

use std::time::Duration;

use jiff::Timestamp;
use rand::distr::{Alphanumeric, SampleString};

use crate::api::{Client, Shape};
use crate::pki::{self, Leaf, Usage};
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

/// Issuing one costs less than the handshake, and leaves none to be renewed.
pub fn operators_certificate(authority: &pki::Authority) -> Result<pki::Issued, pki::Error> {
    let leaf = Leaf {
        common_name: Client::OPERATOR.to_owned(),
        names: Vec::new(),
        usage: Usage::Client,
        lifetime: LEAF_LIFETIME,
    };
    authority.issue(&leaf, Timestamp::now())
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
