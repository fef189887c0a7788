//! Which servers are believed to be the store.

use std::sync::Arc;

use anyhow::Context;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_parser::prelude::{FromDer, X509Certificate};

/// The public roots are built in, since an agent also runs in the engine's image, which may have none.
pub fn client_config(own: Vec<CertificateDer<'static>>) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        webpki_root_certs::TLS_SERVER_ROOT_CERTS
            .iter()
            .chain(&own)
            .cloned(),
    );
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let by_issuer = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
    let verifier = Verifier {
        by_issuer: by_issuer.build().context("cannot use the certificates")?,
        own,
    };
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

/// Also trusts a server whose very certificate the user gave, as curl does.
///
/// `openssl req -x509` marks its certificate as a CA's, and rustls takes no such one from a server.
#[derive(Debug)]
struct Verifier {
    by_issuer: Arc<WebPkiServerVerifier>,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.own.contains(presented) {
            return (self.by_issuer).verify_server_cert(presented, intermediates, name, ocsp, now);
        }
        let (_, certificate) =
            X509Certificate::from_der(presented).map_err(|_| CertificateError::BadEncoding)?;
        if !certificate.validity().is_valid() {
            return Err(CertificateError::Expired.into());
        }
        let mut common_names = certificate.subject().iter_common_name();
        let is_common_name = matches!(certificate.subject_alternative_name(), Ok(None))
            && common_names.any(|it| {
                it.as_str()
                    .is_ok_and(|it| it.eq_ignore_ascii_case(&name.to_str()))
            });
        if !is_common_name {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(presented)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_issuer
            .verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.by_issuer
            .verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_issuer.supported_verify_schemes()
    }
}
