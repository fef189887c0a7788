//! What a certificate says of itself. Reading one does not verify it.

use std::net::IpAddr;

use jiff::Timestamp;
use x509_parser::extensions::GeneralName;
use x509_parser::time::ASN1Time;

use super::{Error, pem};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub common_name: Option<String>,
    /// Its DNS names and IP addresses, in the certificate's order.
    pub names: Vec<String>,
    pub is_authority: bool,
    /// The subject's public key, as the certificate's bit string holds it.
    pub(super) public_key: Vec<u8>,
    /// As DER.
    pub(super) subject: Vec<u8>,
}

impl Certificate {
    /// Reads the first certificate in `pem`, which in a chain is the leaf.
    pub fn from_pem(pem: &[u8]) -> Result<Self, Error> {
        let chain = pem::certificates(pem)?;
        Self::from_der(chain.first().ok_or(Error::NoCertificate)?)
    }

    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let (_, parsed) = x509_parser::parse_x509_certificate(der).map_err(damaged)?;
        let alternatives = parsed.subject_alternative_name().map_err(damaged)?;
        let timestamp = |time: ASN1Time| Timestamp::from_second(time.timestamp());
        Ok(Self {
            not_before: timestamp(parsed.validity().not_before).map_err(damaged)?,
            // RFC 5280 writes "never" as the last second of 9999, which is past jiff's range.
            not_after: timestamp(parsed.validity().not_after).unwrap_or(Timestamp::MAX),
            common_name: (parsed.subject().iter_common_name())
                .find_map(|name| Some(name.as_str().ok()?.to_owned())),
            names: alternatives
                .iter()
                .flat_map(|extension| &extension.value.general_names)
                .filter_map(name)
                .collect(),
            is_authority: parsed.is_ca(),
            subject: parsed.subject().as_raw().to_vec(),
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
        })
    }
}

fn name(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(octets) => <[u8; 4]>::try_from(octets)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(octets).map(IpAddr::from))
            .map(|address| address.to_string())
            .ok(),
        _ => None,
    }
}

fn damaged(error: impl ToString) -> Error {
    Error::DamagedCertificate(error.to_string())
}
