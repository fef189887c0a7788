//! A certificate authority that issues leaves as PEM. It is handed the time.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SigningKey,
};
use rustls::pki_types::ServerName;
use time::OffsetDateTime;

use super::{Certificate, Error, pem};

/// Certificates start this long before they are issued, since the verifier's clock may be behind.
const BACKDATE: Duration = Duration::from_secs(300);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate_pem: String,
    key_pem: String,
    /// Its subject, as DER.
    name: Vec<u8>,
}

/// What to put in a leaf certificate.
#[derive(Clone, Debug)]
pub struct Leaf {
    /// It has none if this is empty.
    pub common_name: String,
    /// DNS names, which may start with `*.`, and IP addresses.
    pub names: Vec<String>,
    pub usage: Usage,
    pub lifetime: Duration,
}

/// The ends of a TLS connection at which a leaf may be presented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Client,
    Server,
    ServerAndClient,
}

/// A leaf certificate and its fresh PKCS#8 key.
#[derive(Clone)]
pub struct Issued {
    pub certificate_pem: String,
    pub key_pem: String,
}

impl Authority {
    /// Makes a self-signed authority with a fresh ECDSA P-256 key.
    pub fn generate(common_name: &str, now: Timestamp, lifetime: Duration) -> Result<Self, Error> {
        let mut params = params(common_name, Vec::new(), now, lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = fresh_key()?;
        Self::from_pem(
            params.self_signed(&key)?.pem().as_bytes(),
            key.serialize_pem().as_bytes(),
        )
    }

    /// Opens an existing authority. In a bundle, it is the certificate that the key belongs to.
    pub fn from_pem(certificate_pem: &[u8], key_pem: &[u8]) -> Result<Self, Error> {
        let key_der = pem::private_key(key_pem)?;
        let key = KeyPair::try_from(&key_der).map_err(|_| Error::UnusableKey)?;
        for der in pem::certificates(certificate_pem)? {
            let certificate = Certificate::from_der(&der)?;
            if certificate.public_key != key.public_key_raw() {
                continue;
            }
            if !certificate.is_authority {
                return Err(Error::NotAnAuthority);
            }
            return Ok(Self {
                issuer: Issuer::from_ca_cert_der(&der, key)?,
                key_pem: pem::encode_key(&key_der),
                name: certificate.subject,
                certificate_pem: crate::text::decode(certificate_pem).into_owned(),
            });
        }
        Err(Error::KeyMismatch)
    }

    /// What a verifier must trust: our certificate, or the whole bundle that we were opened from.
    pub fn certificate_pem(&self) -> &str {
        &self.certificate_pem
    }

    pub(super) fn has_key_of(&self, certificate: &Certificate) -> bool {
        certificate.public_key == self.issuer.key().public_key_raw()
    }

    pub fn key_pem(&self) -> String {
        self.key_pem.clone()
    }

    pub fn issue(&self, leaf: &Leaf, now: Timestamp) -> Result<Issued, Error> {
        leaf.names.iter().try_for_each(|name| check_name(name))?;
        let mut params = params(&leaf.common_name, leaf.names.clone(), now, leaf.lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        if leaf.usage != Usage::Server {
            params.insert_extended_key_usage(ExtendedKeyUsagePurpose::ClientAuth);
        }
        if leaf.usage != Usage::Client {
            params.insert_extended_key_usage(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let key = fresh_key()?;
        Ok(Issued {
            certificate_pem: pem::encode_certificate(
                &self.under_own_name(params.signed_by(&key, &self.issuer)?.der())?,
            ),
            key_pem: key.serialize_pem(),
        })
    }

    /// rcgen keeps one value for each attribute of an issuer's name, so `DC=com, DC=acme` would lose one.
    fn under_own_name(&self, certificate: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        const ISSUER: usize = 3;
        let open = |der: &[u8]| {
            let fields =
                yasna::parse_der(der, |reader| reader.collect_sequence_of(|it| it.read_der()));
            fields.map_err(|_| rcgen::Error::CouldNotParseCertificate)
        };
        let close = |fields: &[Vec<u8>]| {
            yasna::construct_der(|writer| {
                writer.write_sequence(|sequence| {
                    fields.iter().for_each(|it| sequence.next().write_der(it))
                })
            })
        };
        let mut parts = open(certificate)?;
        let mut fields = open(&parts[0])?;
        if fields[ISSUER] != self.name {
            fields[ISSUER].clone_from(&self.name);
            parts[0] = close(&fields);
            let signature = self.issuer.key().sign(&parts[0])?;
            parts[2] = yasna::construct_der(|writer| {
                writer.write_bitvec_bytes(&signature, signature.len() * 8)
            });
        }
        Ok(close(&parts))
    }
}

/// Refuses what a certificate cannot name.
pub fn check_name(name: &str) -> Result<(), Error> {
    let host = ServerName::try_from(name.strip_prefix("*.").unwrap_or(name));
    (host.map(drop)).map_err(|_| Error::InvalidName(name.to_owned()))
}

/// rcgen's own choice is P-384, which makes a handshake with etcd many times dearer.
fn fresh_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn params(
    common_name: &str,
    names: Vec<String>,
    now: Timestamp,
    lifetime: Duration,
) -> Result<CertificateParams, Error> {
    let now = OffsetDateTime::from_unix_timestamp(now.as_second());
    let now = now.map_err(|_| rcgen::Error::Time)?;
    let mut params = CertificateParams::new(names)?;
    params.not_before = now.saturating_sub(BACKDATE.try_into().unwrap_or_default());
    params.not_after = now.saturating_add(lifetime.try_into().unwrap_or(time::Duration::MAX));
    params.distinguished_name = DistinguishedName::new();
    match common_name {
        "" => params
            .distinguished_name
            .push(DnType::OrganizationName, "Stretchplane"),
        name => params.distinguished_name.push(DnType::CommonName, name),
    }
    Ok(params)
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl fmt::Debug for Issued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Issued").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn leaf(names: &[&str]) -> Leaf {
        Leaf {
            common_name: "broker".into(),
            names: names.iter().map(ToString::to_string).collect(),
            usage: Usage::ServerAndClient,
            lifetime: HOUR,
        }
    }

    #[test]
    fn a_leaf_has_the_names_and_lifetime_asked_for() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let authority = Authority::generate("test", now, HOUR).unwrap();
        let names = ["orders.data", "*.orders.data", "10.0.0.1", "::1"];
        let issued = authority.issue(&leaf(&names), now).unwrap();
        let certificate = Certificate::from_pem(issued.certificate_pem.as_bytes()).unwrap();
        assert_eq!(certificate.names, names);
        assert_eq!(certificate.not_before, now - BACKDATE);
        assert_eq!(certificate.not_after, now + HOUR);

        let refused = authority.issue(&leaf(&["two words"]), now);
        assert!(matches!(refused, Err(Error::InvalidName(_))));
    }

    #[test]
    fn new_keys_are_p256_and_an_authority_with_a_p384_key_still_issues() {
        let now = Timestamp::now();
        let new = Authority::generate("new", now, HOUR).unwrap();
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let mut params = params("stored", Vec::new(), now, HOUR).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let certificate = params.self_signed(&key).unwrap().pem();
        let stored = Authority::from_pem(certificate.as_bytes(), key.serialize_pem().as_bytes());

        let is_p256 = |pem: &str| {
            KeyPair::from_pem(pem).unwrap().algorithm() == &rcgen::PKCS_ECDSA_P256_SHA256
        };
        assert!(is_p256(&new.key_pem()));
        for authority in [new, stored.unwrap()] {
            let issued = authority.issue(&leaf(&["a"]), now).unwrap();
            assert!(is_p256(&issued.key_pem));
            let chain = pem::certificates(issued.certificate_pem.as_bytes()).unwrap();
            let trust = crate::pki::Trust::from_pem(authority.certificate_pem().as_bytes());
            trust.unwrap().verify_client(&chain).unwrap();
        }
    }

    #[test]
    fn an_authority_opens_only_with_its_own_key() {
        let now = Timestamp::now();
        let [old, new] = ["old", "new"].map(|name| Authority::generate(name, now, HOUR).unwrap());
        let open = |certificate: &str, key: &str| {
            Authority::from_pem(certificate.as_bytes(), key.as_bytes())
        };
        let bundle = [old.certificate_pem(), new.certificate_pem()].concat();
        assert!(open(&bundle, &new.key_pem()).is_ok());

        let mismatch = open(old.certificate_pem(), &new.key_pem());
        assert!(matches!(mismatch, Err(Error::KeyMismatch)));
        let issued = old.issue(&leaf(&["a"]), now).unwrap();
        let not_a_ca = open(&issued.certificate_pem, &issued.key_pem);
        assert!(matches!(not_a_ca, Err(Error::NotAnAuthority)));
    }
}
