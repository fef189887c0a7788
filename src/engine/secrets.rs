//! Makes the secrets of a new engine.

use std::time::Duration;

use jiff::Timestamp;
use rand::distr::{Alphanumeric, SampleString};

use crate::api::Shape;
use crate::pki;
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
        rotation: None,
    })
}

pub fn open_authority(authority: &Authority) -> Result<pki::Authority, pki::Error> {
    pki::Authority::from_pem(authority.certificate.as_bytes(), authority.key.as_bytes())
}
