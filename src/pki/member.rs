//! A member's own certificate: how it names the member, and how it is loaded and reloaded.
//!
//! Files that would not work never replace ones that do.

use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, ServerConfig};
use tokio::sync::watch;
use tracing::{info, warn};

use super::{
    Certificate, Error, KeyAndCertificate, Leaf, Trust, Usage, client_config, server_config,
};
use crate::names::MemberName;

const DOMAIN: &str = ".stretchplane.internal";
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What a member presents to its peers, and whom it accepts as one.
#[derive(Debug)]
pub struct Credentials {
    pub client: Arc<ClientConfig>,
    pub server: Arc<ServerConfig>,
    pub trust: Trust,
    pub expires: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error(
        "cannot read {path}: {cause}; the directory must hold ca.crt, tls.crt and tls.key, \
         as `stretchplane bootstrap` writes them"
    )]
    Read { path: PathBuf, cause: io::Error },
    #[error("{file}: {cause}")]
    File { file: &'static str, cause: Error },
    #[error(
        "tls.crt has the names {found:?}, but member {member} needs {} and no other member's name; \
         check --member, or install this member's own certificate",
        dns_name(member)
    )]
    WrongMember {
        member: MemberName,
        found: Vec<String>,
    },
    #[error("tls.crt expired at {0}; renew it with `stretchplane bootstrap` or cert-manager")]
    Expired(Timestamp),
    #[error("tls.crt is not valid until {0}; check this machine's clock")]
    NotYetValid(Timestamp),
    #[error("tls.crt was not issued by a CA in ca.crt; issue all members' from one CA")]
    OtherAuthority,
    #[error("peers would refuse tls.crt ({0}); issue it for both server auth and client auth")]
    Refused(rustls::Error),
}

impl Credentials {
    /// Reads `ca.crt`, `tls.crt` and `tls.key`, and checks them as a peer would.
    pub async fn load(directory: &Path, member: &MemberName) -> Result<Self, CredentialsError> {
        let [ca, certificate, key] = read(directory).await?;
        Self::from_pem(member, &ca, &certificate, &key)
    }

    pub fn from_pem(
        member: &MemberName,
        ca: &[u8],
        certificate: &[u8],
        key: &[u8],
    ) -> Result<Self, CredentialsError> {
        let file = |file| move |cause| CredentialsError::File { file, cause };
        let trust = Trust::from_pem(ca).map_err(file("ca.crt"))?;
        let leaf = Certificate::from_pem(certificate).map_err(file("tls.crt"))?;
        let identity = KeyAndCertificate::from_pem(certificate, key).map_err(file("tls.key"))?;
        check(member, &leaf, identity.chain(), &trust)?;
        Self::assemble(trust, &identity, leaf.not_after).map_err(file("tls.crt"))
    }

    /// Checks nothing, so that tests can present what a peer must refuse.
    pub fn assemble(
        trust: Trust,
        identity: &KeyAndCertificate,
        expires: Timestamp,
    ) -> Result<Self, Error> {
        let mut client = client_config(&trust, Some(identity))?;
        let mut server = server_config(&trust, identity)?;
        client.alpn_protocols = vec![b"h2".to_vec()];
        server.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session skips the check of the certificate, which may have expired since.
        client.resumption = Resumption::disabled();
        server.send_tls13_tickets = 0;
        Ok(Self {
            client: Arc::new(client),
            server: Arc::new(server),
            trust,
            expires,
        })
    }
}

fn check(
    member: &MemberName,
    leaf: &Certificate,
    chain: &[CertificateDer<'_>],
    trust: &Trust,
) -> Result<(), CredentialsError> {
    let wrong_member = || CredentialsError::WrongMember {
        member: member.clone(),
        found: leaf.names.clone(),
    };
    if leaf.member().as_ref() != Some(member) {
        return Err(wrong_member());
    }
    let now = Timestamp::now();
    if now > leaf.not_after {
        return Err(CredentialsError::Expired(leaf.not_after));
    }
    if now < leaf.not_before {
        return Err(CredentialsError::NotYetValid(leaf.not_before));
    }
    let name = ServerName::try_from(dns_name(member)).map_err(|_| wrong_member())?;
    let verified = trust.verify_client(chain);
    verified
        .and_then(|()| trust.verify_server(chain, &name))
        .map_err(|error| match error {
            rustls::Error::InvalidCertificate(
                CertificateError::UnknownIssuer | CertificateError::BadSignature,
            ) => CredentialsError::OtherAuthority,
            other => CredentialsError::Refused(other),
        })
}

impl Certificate {
    /// The member that this certificate names. One that names several is nobody's.
    pub fn member(&self) -> Option<MemberName> {
        let mut members = self.names.iter().filter_map(|name| {
            let name = name.to_ascii_lowercase();
            name.strip_suffix(DOMAIN).map(str::parse)
        });
        let member = members.next()?.ok()?;
        members.next().is_none().then_some(member)
    }
}

/// The name that a member's certificate is checked against, whatever address is dialled.
pub fn dns_name(member: &MemberName) -> String {
    format!("{member}{DOMAIN}")
}

pub fn member_leaf(member: &MemberName, lifetime: Duration) -> Leaf {
    Leaf {
        common_name: member.to_string(),
        names: vec![dns_name(member)],
        usage: Usage::ServerAndClient,
        lifetime,
    }
}

/// Publishes new credentials whenever the files change to ones that work.
///
/// It polls, because the kubelet swaps a symbolic link that file watches do not follow.
pub async fn reload(
    directory: &Path,
    member: &MemberName,
    current: &watch::Sender<Arc<Credentials>>,
) -> Infallible {
    let mut in_use = None;
    let mut complaint = None;
    loop {
        let reloaded = async {
            let files = read(directory).await?;
            if in_use.as_ref() != Some(&files) {
                let [ca, certificate, key] = &files;
                let credentials = Credentials::from_pem(member, ca, certificate, key)?;
                info!(expires = %credentials.expires, "loaded certificates");
                current.send_replace(Arc::new(credentials));
                in_use = Some(files);
            }
            Ok::<_, CredentialsError>(())
        };
        let problem = reloaded.await.err().map(|error| error.to_string());
        if let Some(cause) = problem.as_ref().filter(|_| problem != complaint) {
            warn!(%cause, "keeping the certificates in use, since the new files are refused");
        }
        complaint = problem;
        tokio::time::sleep(RELOAD_INTERVAL).await;
    }
}

async fn read(directory: &Path) -> Result<[Vec<u8>; 3], CredentialsError> {
    let file = async |name| {
        let path = directory.join(name);
        let contents = tokio::fs::read(&path).await;
        contents.map_err(|cause| CredentialsError::Read { path, cause })
    };
    Ok([
        file("ca.crt").await?,
        file("tls.crt").await?,
        file("tls.key").await?,
    ])
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256};
    use x509_parser::der_parser::parse_der;

    use super::*;
    use crate::pki::Authority;

    const HOUR: Duration = Duration::from_secs(3600);

    fn east() -> MemberName {
        "east".parse().unwrap()
    }

    fn load(ca: &str, certificate: &str, key: &str) -> Result<Credentials, CredentialsError> {
        Credentials::from_pem(
            &east(),
            ca.as_bytes(),
            certificate.as_bytes(),
            key.as_bytes(),
        )
    }

    #[test]
    fn a_certificate_that_peers_would_refuse_is_refused_with_the_cause() {
        let now = Timestamp::now();
        let [ca, other] = ["ca", "other"].map(|name| Authority::generate(name, now, HOUR).unwrap());
        let good = member_leaf(&east(), HOUR);
        let wests = member_leaf(&"west".parse().unwrap(), HOUR);
        let client_only = Leaf {
            usage: Usage::Client,
            ..good.clone()
        };
        for (issuer, leaf, at, cause) in [
            (&other, &good, now, "not issued by a CA in ca.crt"),
            (&ca, &wests, now, "needs east.stretchplane.internal"),
            (&ca, &good, now - 2 * HOUR, "expired at"),
            (&ca, &good, now + HOUR, "not valid until"),
            (&ca, &client_only, now, "both server auth and client auth"),
        ] {
            let issued = issuer.issue(leaf, at).unwrap();
            let error = load(
                ca.certificate_pem(),
                &issued.certificate_pem,
                &issued.key_pem,
            );
            let error = error.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_chain_loads_with_a_key_in_any_form() {
        let issuer = |name: &str| {
            let mut params = CertificateParams::default();
            params
                .distinguished_name
                .push(rcgen::DnType::CommonName, name);
            params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            (params, KeyPair::generate().unwrap())
        };
        let (params, key) = issuer("root");
        let root = rcgen::CertifiedIssuer::self_signed(params, key).unwrap();
        let (params, key) = issuer("intermediate");
        let intermediate = rcgen::CertifiedIssuer::signed_by(params, key, &root).unwrap();

        for (algorithm, form) in [(&PKCS_RSA_SHA256, "RSA"), (&PKCS_ECDSA_P256_SHA256, "EC")] {
            let key = KeyPair::generate_for(algorithm).unwrap();
            let params = CertificateParams::new([dns_name(&east())]).unwrap();
            let leaf = params.signed_by(&key, &intermediate).unwrap().pem();
            let chain = leaf.clone() + &intermediate.pem();

            // PKCS#8 wraps the older form as its third field.
            let (_, pkcs8) = parse_der(key.serialized_der()).unwrap();
            let older = pkcs8.as_sequence().unwrap()[2].as_slice().unwrap();
            let base64 = serde_json::json!(ByteString(older.to_vec()));
            let (base64, label) = (base64.as_str().unwrap(), format!("{form} PRIVATE KEY-----"));
            let older = format!("-----BEGIN {label}\n{base64}\n-----END {label}\n");

            for key in [&key.serialize_pem(), &older] {
                load(&root.pem(), &chain, key).expect(form);
                let broken_chain = load(&root.pem(), &leaf, key);
                assert!(matches!(
                    broken_chain,
                    Err(CredentialsError::OtherAuthority)
                ));
            }
        }
    }
}
