//! Keeps a leaf certificate in a Secret: as it is while it serves, and afresh once it does not.

use std::collections::BTreeMap;
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use x509_parser::parse_x509_certificate;
use x509_parser::pem::parse_x509_pem;

use crate::credentials::credential::{CLIENT_FACING, Keys};
use crate::credentials::{LEAF_LIFETIME, open_authority};
use crate::pki::{self, Certificate, KeyAndCertificate, Leaf, Usage};
use crate::plan::{Authority, Holder, Secrets};

/// A Secret's `data`.
pub type Data = BTreeMap<&'static str, ByteString>;

/// The leaf, its key and its authority's certificate, under `keys`.
pub fn keep(
    keys: Keys,
    leaf: &Leaf,
    authority: &Authority,
    live: Option<&Secret>,
    now: Timestamp,
) -> Result<Data, pki::Error> {
    let held = |key: &str| Some(live?.data.as_ref()?.get(key)?.0.clone());
    let kept = (held(keys.certificate).zip(held(keys.key)))
        .filter(|(certificate, key)| serves(certificate, key, leaf, authority, now));
    let (mut certificate, key) = match kept {
        Some(kept) => kept,
        None => {
            let issued = open_authority(authority)?.issue(leaf, now)?;
            (issued.certificate_pem.into(), issued.key_pem.into())
        }
    };
    // A client may know only the root above a CA of the user's.
    if let Some(chain) = authority
        .chain
        .as_ref()
        .filter(|_| leaf.usage != Usage::Client)
    {
        let own = String::from_utf8_lossy(&certificate);
        certificate = [first_of(&own), first_of(&authority.certificate), chain]
            .concat()
            .into();
    }
    Ok(Data::from([
        (keys.authority, text(&authority.certificate)),
        (keys.certificate, ByteString(certificate)),
        (keys.key, ByteString(key)),
    ]))
}

/// A client's certificate, with which it signs in as `user`, or as nobody if that is empty. Empty without TLS.
pub fn for_client(
    user: &str,
    secrets: &Secrets,
    live: Option<&Secret>,
    now: Timestamp,
) -> Result<Data, pki::Error> {
    let leaf = Leaf {
        common_name: user.to_owned(),
        names: Vec::new(),
        usage: Usage::Client,
        lifetime: LEAF_LIFETIME,
    };
    match secrets.authority_for(Holder::Client) {
        Some(authority) => keep(CLIENT_FACING, &leaf, &authority, live, now),
        None => Ok(Data::new()),
    }
}

fn first_of(certificates: &str) -> &str {
    let mut all = certificates.split_inclusive("-----END CERTIFICATE-----\n");
    all.next().unwrap_or_default()
}

pub fn text(text: &str) -> ByteString {
    ByteString(text.into())
}

fn serves(pem: &[u8], key: &[u8], leaf: &Leaf, authority: &Authority, now: Timestamp) -> bool {
    let Ok(certificate) = Certificate::from_pem(pem) else {
        return false;
    };
    let lifetime = certificate.not_after.duration_since(certificate.not_before);
    let is_young = now.duration_since(certificate.not_before) < lifetime / 3 * 2;
    let has_name = |name: &String| {
        // An IPv6 address has many spellings.
        let address = name.parse::<IpAddr>().map(|address| address.to_string());
        certificate.names.contains(address.as_ref().unwrap_or(name))
    };
    is_young
        && certificate.common_name.as_deref().unwrap_or_default() == leaf.common_name
        && leaf.names.iter().all(has_name)
        && is_signed_by(pem, authority.certificate.as_bytes()).is_some()
        && KeyAndCertificate::from_pem(pem, key).is_ok()
}

/// By the first of the authority's certificates. Any other is only trusted.
fn is_signed_by(leaf: &[u8], authority: &[u8]) -> Option<()> {
    let (leaf, authority) = (
        parse_x509_pem(leaf).ok()?.1,
        parse_x509_pem(authority).ok()?.1,
    );
    let leaf = parse_x509_certificate(&leaf.contents).ok()?.1;
    let authority = parse_x509_certificate(&authority.contents).ok()?.1;
    leaf.verify_signature(Some(authority.public_key())).ok()
}
