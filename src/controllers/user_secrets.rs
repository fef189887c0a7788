//! Reads the Secrets of a user's whose contents the operator itself needs: a CA, and settings.

use anyhow::Context;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;

use crate::api::{SecretKey, Settings};
use crate::names::ClusterKey;

/// Those of one StretchCluster's namespace.
pub struct UserSecrets(Api<Secret>);

/// The keys of one Secret.
pub struct Files(Option<Secret>);

impl UserSecrets {
    pub fn of(client: &kube::Client, key: &ClusterKey) -> Self {
        Self(Api::namespaced(client.clone(), &key.namespace))
    }

    pub async fn read(&self, name: &str) -> kube::Result<Files> {
        self.0.get_opt(name).await.map(Files)
    }

    /// With each value that is in a Secret put in its place. The inner error is for a person.
    pub async fn resolve(&self, settings: &Settings) -> anyhow::Result<Result<Settings, String>> {
        let mut resolved = settings.clone();
        for (setting, value) in &mut resolved {
            let Some(SecretKey { name, key }) = SecretKey::in_setting(value) else {
                continue;
            };
            let files = self
                .read(&name)
                .await
                .with_context(|| format!("cannot read the Secret {name}"))?;
            match files.get(&key) {
                // `echo` and editors end a file with a newline, which no setting has.
                Ok(bytes) => {
                    *value = crate::text::decode(bytes)
                        .trim_end_matches(['\r', '\n'])
                        .into()
                }
                Err(why) => {
                    return Ok(Err(format!(
                        "spec.config.{setting} needs the Secret {name} in each member with brokers, and here {why}"
                    )));
                }
            }
        }
        Ok(Ok(resolved))
    }
}

impl Files {
    pub fn get(&self, key: &str) -> Result<&[u8], String> {
        let secret = self.0.as_ref().ok_or("it does not exist")?;
        let file = secret.data.as_ref().and_then(|data| data.get(key));
        file.map(|it| &*it.0)
            .ok_or_else(|| format!("it has no key {key}"))
    }
}
