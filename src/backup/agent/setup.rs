//! What an agent finds in its pod. Files are read at each use, since Kubernetes renews them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use crate::api::{Lineage, Store};
use crate::backup::store::{Bucket, Catalogue, KEY_FILE, Keyring, Keys};
use crate::credentials::credential::{CLIENT_FACING, PEER};
use crate::pki;

/// The file with a JSON list of [`Address`]es, the nearest first.
pub const BROKERS: &str = "brokers";
/// The file with the word by which the operator's questions are known.
pub const TOKEN: &str = "token";

#[derive(Clone)]
pub struct Setup {
    /// `NAMESPACE/NAME`.
    pub stretch_cluster: String,
    /// Holds [`BROKERS`], [`TOKEN`] and, with TLS, a client's certificate and one for the agent's own port.
    pub credentials: PathBuf,
    /// Holds the user's Secret for the store.
    pub keys: PathBuf,
    /// Holds the user's Secret for encryption.
    pub encryption: PathBuf,
    /// A folder to write in.
    pub work: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    /// The URL of its `/metrics`.
    pub metrics: String,
}

impl Setup {
    pub fn bucket(&self, store: &Store) -> anyhow::Result<Bucket> {
        Bucket::open(
            store,
            &Keys::in_folder(&self.keys, store),
            self.keyring(store)?,
        )
    }

    /// Where encryption is asked for, no bucket is opened without its key.
    fn keyring(&self, store: &Store) -> anyhow::Result<Keyring> {
        let Some(secret) = store.encryption_secret() else {
            return Ok(Keyring::default());
        };
        let file = std::fs::read(self.encryption.join(KEY_FILE)).ok();
        let file = file.with_context(|| {
            format!("the Secret {secret} of encryptionSecretName has no {KEY_FILE}")
        })?;
        Keyring::parse(&file, format!("{KEY_FILE} in the Secret {secret}"))
    }

    /// Those of this StretchCluster's name in that store, the newest first.
    pub async fn lineages(
        &self,
        store: &Store,
        ignored: &BTreeSet<String>,
    ) -> anyhow::Result<Vec<Lineage>> {
        /// So many fit in a message.
        const MOST: usize = 16;
        let mut lineages = Catalogue::read(&self.bucket(store)?, None)
            .await?
            .lineages_of(&self.stretch_cluster);
        lineages.retain(|it| !ignored.contains(&it.id));
        lineages.truncate(MOST);
        Ok(lineages)
    }

    pub fn brokers(&self) -> anyhow::Result<Vec<Address>> {
        Ok(serde_json::from_str(&self.read(BROKERS)?)?)
    }

    pub fn token(&self) -> anyhow::Result<String> {
        self.read(TOKEN)
    }

    pub fn tls(&self) -> anyhow::Result<ClientTlsConfig> {
        let keys = CLIENT_FACING;
        let identity = Identity::from_pem(self.read(keys.certificate)?, self.read(keys.key)?);
        let authority = Certificate::from_pem(self.read(keys.authority)?);
        Ok(ClientTlsConfig::new()
            .ca_certificate(authority)
            .identity(identity))
    }

    /// A client that brokers take for the operator.
    pub fn https(&self) -> anyhow::Result<reqwest::Client> {
        let keys = CLIENT_FACING;
        let identity = self.read(keys.certificate)? + &self.read(keys.key)?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(2))
            .tls_certs_only(reqwest::Certificate::from_pem_bundle(
                self.read(keys.authority)?.as_bytes(),
            )?)
            .identity(reqwest::Identity::from_pem(identity.as_bytes())?);
        Ok(client.build()?)
    }

    /// `None` for an engine without TLS. Only the operator and the brokers have the peers' CA.
    pub fn server_tls(&self) -> anyhow::Result<Option<rustls::ServerConfig>> {
        if !self.credentials.join(CLIENT_FACING.certificate).exists() {
            return Ok(None);
        }
        let trust = pki::Trust::from_pem(self.read(PEER.authority)?.as_bytes())?;
        let identity = pki::KeyAndCertificate::from_pem(
            self.read(PEER.certificate)?.as_bytes(),
            self.read(PEER.key)?.as_bytes(),
        )?;
        Ok(Some(pki::server_config(&trust, &identity)?))
    }

    fn read(&self, file: &str) -> anyhow::Result<String> {
        let path = self.credentials.join(file);
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }
}

/// What a seed is to be in the new engine, beyond what its order says.
pub struct Placement {
    pub peer_url: String,
    pub has_tls: bool,
    /// The size of a database at which the engine refuses writes.
    pub quota: Option<u64>,
}
