//! Issues, reads and reloads certificates, for members and for brokers alike.
//!
//! PEM is accepted as people and their tools write it. Whatever is refused is refused with its
//! cause, and no error or `Debug` output holds a key.

mod authority;
mod certificate;
mod intermediate;
mod member;
mod pem;
mod tls;

pub use authority::{Authority, Issued, Leaf, Usage, check_name};
pub use certificate::Certificate;
pub use intermediate::Intermediate;
pub use member::{Credentials, dns_name, member_leaf, reload};
pub use pem::certificates;
pub use tls::{KeyAndCertificate, Trust, client_config, server_config};

/// From when on a member's certificate is warned of, as in the alert.
pub const EXPIRES_SOON: jiff::SignedDuration = jiff::SignedDuration::from_hours(14 * 24);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no certificate found; expected PEM with a line \"-----BEGIN CERTIFICATE-----\"")]
    NoCertificate,
    #[error("no private key found; expected PEM in PKCS#8, PKCS#1 or EC form")]
    NoKey,
    #[error("the private key is encrypted; decrypt it with `openssl pkey -in KEY`")]
    EncryptedKey,
    #[error("the PEM is damaged ({0}); copy it again, whole")]
    DamagedPem(&'static str),
    #[error("the certificate is not valid X.509 ({0}); issue it again")]
    DamagedCertificate(String),
    #[error(
        "the private key is damaged or of an unsupported kind; use ECDSA, Ed25519 or RSA-2048+"
    )]
    UnusableKey,
    #[error("the private key does not belong to the certificate; use the two as they were issued")]
    KeyMismatch,
    #[error("the certificate is not a CA's, so it cannot issue others")]
    NotAnAuthority,
    #[error("the CA is valid only from {0} to {1}; have it issued again")]
    OutOfDate(jiff::Timestamp, jiff::Timestamp),
    #[error("the CA's key usages do not allow it to issue for both servers and clients")]
    WrongUsage,
    #[error("a certificate from this CA would be refused ({0}); check its name constraints")]
    Constrained(rustls::Error),
    #[error("the certificates have more than {} KiB", Intermediate::MOST_BYTES >> 10)]
    TooLarge,
    #[error("{0:?} is neither a DNS name nor an IP address")]
    InvalidName(String),
    #[error("cannot issue the certificate")]
    Issue(#[from] rcgen::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
}
