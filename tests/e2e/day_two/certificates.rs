//! Brokers' and clients' certificates that near their end.
//!
//! The planted ones are a little too young to be renewed. So they are really put to use first, and
//! it is the passing of time that renews them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use time::OffsetDateTime;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

use super::Scene;
use crate::lab::full::Node;
use crate::lab::{PATIENCE, Result, eventually};

/// A certificate is renewed after two thirds of its life: 30 s from now.
const AGE: Duration = Duration::from_secs(570);
const LEFT: Duration = Duration::from_secs(330);

type Data = BTreeMap<String, ByteString>;

pub async fn are_renewed_with_no_outage(scene: &Scene<'_>) -> Result {
    let (world, namespace) = (scene.world, &scene.world.namespace);
    let shared = secret(scene.east, namespace, "orders-shared").await?;
    let shared: Value = serde_json::from_slice(&shared["secrets.json"].0)?;
    let authorities = &shared["authorities"];
    let (timeline, writer) = (world.timeline.from_now(), scene.client.keep_writing());

    for node in &world.nodes {
        let brokers = credentials(node);
        plant(node, namespace, &brokers, "peer", &authorities["peers"]).await?;
        plant(node, namespace, &brokers, "tls", &authorities["clients"]).await?;
        let clients = &authorities["clients"];
        plant(node, namespace, "orders-client", "tls", clients).await?;
    }
    all_in_use(scene, "near their end", |left| left <= LEFT).await?;
    let year = Duration::from_hours(360 * 24);
    all_in_use(scene, "renewed", |left| left > year).await?;

    let writes = writer.stop().await?;
    let renewed = scene.orders.client(&world["west"]).await?;
    renewed.has_all(&writes).await?;
    let changes = timeline.changes();
    let flicker = changes.iter().find(|change| !change.is("Ready=True"));
    ensure!(flicker.is_none(), "it showed in the status: {flicker:?}");
    Ok(())
}

/// Waits until the time left suits `holds` on every port of every broker, and for every client.
async fn all_in_use(scene: &Scene<'_>, what: &str, holds: impl Fn(Duration) -> bool) -> Result {
    let namespace = &scene.world.namespace;
    let what = format!("the certificates in use to be {what}");
    eventually(&what, PATIENCE * 3, async || {
        for node in &scene.world.nodes {
            let client = secret(node, namespace, "orders-client").await?;
            let client = CertificateDer::from_pem_slice(&client["tls.crt"].0)?;
            let served = async |port, stem, ca| served(node, namespace, port, stem, ca).await;
            for (whose, der) in [
                ("a client's", client),
                ("the client port's", served(2379, "tls", "ca.crt").await?),
                (
                    "the peer port's",
                    served(2380, "peer", "peer-ca.crt").await?,
                ),
            ] {
                let left = parse_x509_certificate(&der)?
                    .1
                    .validity
                    .time_to_expiration();
                let left = left.context("it has expired")?.unsigned_abs();
                ensure!(holds(left), "{whose} in {} has {left:?} left", node.name);
            }
        }
        Ok(())
    })
    .await
}

/// Replaces `STEM.crt` and `STEM.key` with an ageing pair for the same names.
async fn plant(node: &Node, namespace: &str, name: &str, stem: &str, authority: &Value) -> Result {
    let (certificate, key) = (format!("{stem}.crt"), format!("{stem}.key"));
    let live = secret(node, namespace, name).await?;
    let mut params = CertificateParams::new(names(&live[&certificate].0)?)?;
    let holder = name.strip_suffix("-credentials").unwrap_or("client");
    params.distinguished_name.push(DnType::CommonName, holder);
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - AGE, now + LEFT);
    params.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    let pem = |part: &str| authority[part].as_str().context("there is no authority");
    let issuer = Issuer::from_ca_cert_pem(pem("certificate")?, KeyPair::from_pem(pem("key")?)?)?;
    let pair = KeyPair::generate()?;
    let signed = params.signed_by(&pair, &issuer)?;
    let patch = json!({"stringData": {certificate: signed.pem(), key: pair.serialize_pem()}});
    node.patch("secrets", namespace, name, &patch).await?;
    Ok(())
}

fn names(pem: &[u8]) -> Result<Vec<String>> {
    let der = CertificateDer::from_pem_slice(pem)?;
    let (_, certificate) = parse_x509_certificate(&der)?;
    let names = certificate.subject_alternative_name()?;
    let names = names.iter().flat_map(|names| &names.value.general_names);
    let spell = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => (<[u8; 4]>::try_from(bytes).map(IpAddr::from))
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
            .ok()
            .map(|address| address.to_string()),
        _ => None,
    };
    Ok(names.filter_map(spell).collect())
}

/// The certificate that a member's broker presents on one port.
async fn served(
    node: &Node,
    namespace: &str,
    port: u16,
    stem: &str,
    authority: &str,
) -> Result<CertificateDer<'static>> {
    let files = secret(node, namespace, &credentials(node)).await?;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&files[authority].0)?)?;
    let certificate = CertificateDer::from_pem_slice(&files[&format!("{stem}.crt")].0)?;
    let key = PrivateKeyDer::from_pem_slice(&files[&format!("{stem}.key")].0)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)?;

    let broker = format!("orders-{}-0", node.name);
    let pod = node.get("pods", namespace, &broker).await?;
    let address = pod["status"]["podIP"].as_str().context("it has none")?;
    let socket = TcpStream::connect((address, port)).await?;
    let name = ServerName::try_from(format!("{broker}.{namespace}.svc"))?;
    let connector = TlsConnector::from(Arc::new(config));
    let stream = connector.connect(name, socket).await?;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
    Ok(chain.first().context("it presented none")?.clone())
}

fn credentials(node: &Node) -> String {
    format!("orders-{}-credentials", node.name)
}

async fn secret(node: &Node, namespace: &str, name: &str) -> Result<Data> {
    let secret: Secret = serde_json::from_value(node.get("secrets", namespace, name).await?)?;
    secret.data.with_context(|| format!("{name} is empty"))
}
