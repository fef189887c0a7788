//! The keys, tokens and kubeconfigs of one lab cluster.

use std::path::{Path, PathBuf};

use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use serde_json::json;

use super::Result;

/// A folder with `ca.crt`, `tls.crt`, `tls.key`, `accounts.key`, `accounts.pub` and `tokens.csv`.
#[derive(Clone)]
pub struct Credentials {
    dir: PathBuf,
    server: String,
    authority: String,
    token: String,
}

impl Credentials {
    /// Issues everything for an API server at the URL `server` that also goes by `names`.
    pub fn issue(dir: &Path, server: String, names: &[String]) -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "lab");
        let authority = CertifiedIssuer::self_signed(
            authority,
            KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?,
        )?;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate = CertificateParams::new(names)?.signed_by(&key, &authority)?;
        let accounts = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let token = format!("{:032x}", rand::random::<u128>());

        std::fs::create_dir_all(dir)?;
        for (file, contents) in [
            ("ca.crt", authority.pem()),
            ("tls.crt", certificate.pem()),
            ("tls.key", key.serialize_pem()),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters")),
        ] {
            std::fs::write(dir.join(file), contents)?;
        }
        Ok(Self {
            dir: dir.into(),
            server,
            authority: authority.pem(),
            token,
        })
    }

    /// The flags that make an API server use them, and those that every lab API server needs.
    pub fn api_server_flags(&self) -> Vec<String> {
        let dir = self.dir.display();
        vec![
            format!("--tls-cert-file={dir}/tls.crt"),
            format!("--tls-private-key-file={dir}/tls.key"),
            format!("--token-auth-file={dir}/tokens.csv"),
            format!("--service-account-key-file={dir}/accounts.pub"),
            format!("--service-account-signing-key-file={dir}/accounts.key"),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            "--authorization-mode=RBAC".into(),
            // The strictest clusters have it, and it asks more of an operator's RBAC.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into(),
            // Streaming lists need etcd 3.4.31. With an older one every such watch fails.
            "--feature-gates=WatchList=false".into(),
            // These only cost time here.
            "--enable-priority-and-fairness=false".into(),
            "--profiling=false".into(),
        ]
    }

    /// The administrator's kubeconfig, with one context called `name`.
    pub fn kubeconfig(&self, name: &str) -> String {
        let authority = ByteString(self.authority.clone().into());
        let cluster = json!({"server": self.server, "certificate-authority-data": authority});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": self.token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        });
        format!("{config:#}\n")
    }
}
