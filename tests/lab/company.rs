//! A company's own PKI: a root, and what it issues.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::Result;

/// The root.
pub struct Company(CertifiedIssuer<'static, KeyPair>);

impl Company {
    /// With a new key.
    pub fn new() -> Result<Self> {
        let mut root = CertificateParams::default();
        root.distinguished_name.push(DnType::CommonName, "company");
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self(CertifiedIssuer::self_signed(
            root,
            KeyPair::generate()?,
        )?))
    }

    /// The data of a Secret as cert-manager writes it. It is a CA's, unless `edit` says otherwise.
    pub fn issue(
        &self,
        common_name: &str,
        edit: impl FnOnce(&mut CertificateParams),
    ) -> Result<Value> {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params
            .distinguished_name
            .push(DnType::CommonName, common_name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        edit(&mut params);
        let certificate = params.signed_by(&key, &self.0)?;
        Ok(
            json!({"tls.crt": certificate.pem(), "tls.key": key.serialize_pem(), "ca.crt": self.0.pem()}),
        )
    }
}
