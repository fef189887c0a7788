//! Makes the client for a store.
//!
//! Left without keys, `object_store` asks the cloud's metadata address, and may sign in as the node.
//! So a client is made without keys only where the spec names a service account.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use object_store::aws::AmazonS3Builder;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};

use crate::api::{Provider, Store};

const AWS_ID: &str = "AWS_ACCESS_KEY_ID";
const AWS_SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const AWS_TOKEN: &str = "AWS_SESSION_TOKEN";
const GOOGLE_KEY: &str = "GOOGLE_SERVICE_ACCOUNT_KEY";
const AZURE_ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
const AZURE_KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";
const AZURE_SAS: &str = "AZURE_STORAGE_SAS_TOKEN";
const NAMES: [&str; 7] = [
    AWS_ID,
    AWS_SECRET,
    AWS_TOKEN,
    GOOGLE_KEY,
    AZURE_ACCOUNT,
    AZURE_KEY,
    AZURE_SAS,
];
const AUTHORITY: &str = "ca.crt";

/// A broker's snapshot stays open while a part is uploaded, so a store that stalls must not be
/// waited on for long.
const SILENCE: Duration = Duration::from_secs(20);

pub struct Keys {
    values: BTreeMap<&'static str, String>,
    /// Where they were looked for.
    place: String,
}

impl Keys {
    /// From the store's Secret, which is mounted there if it exists.
    pub fn in_folder(folder: &Path, store: &Store) -> Self {
        let place = match store.secret() {
            Some(secret) => format!("the Secret {secret}"),
            None => "the Secret of secretName".to_owned(),
        };
        Self::gather(place, |name| {
            std::fs::read_to_string(folder.join(name)).ok()
        })
    }

    pub fn in_environment(authority: Option<String>) -> Self {
        Self::gather("the environment".to_owned(), |name| match name {
            AUTHORITY => authority.clone(),
            _ => std::env::var(name).ok(),
        })
    }

    fn gather(place: String, read: impl Fn(&str) -> Option<String>) -> Self {
        // `echo key | base64` leaves a newline in a Secret.
        let value = |name| Some((name, read(name)?.trim().to_owned()));
        let values = NAMES.into_iter().chain([AUTHORITY]).filter_map(value);
        let values = values.filter(|(_, value)| !value.is_empty()).collect();
        Self { values, place }
    }

    fn need(&self, name: &str) -> anyhow::Result<&String> {
        let value = self.values.get(name);
        let value = value.with_context(|| format!("{} has no {name}", self.place))?;
        // A key goes into a header, where the client panics at what a header cannot hold.
        let is_usable = name == GOOGLE_KEY || value.bytes().all(|it| it.is_ascii_graphic());
        is_usable.then_some(value).with_context(|| {
            format!(
                "{name} in {} has a space or an unusual character in it",
                self.place
            )
        })
    }

    pub(super) fn client(
        &self,
        store: &Store,
        provider: Provider,
        bucket: &str,
    ) -> anyhow::Result<Arc<dyn ObjectStore>> {
        let options = self.options(store)?;
        let retry = RetryConfig {
            max_retries: 4,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        // The library's own words may quote a key that it cannot parse.
        let unusable = |_| {
            anyhow!(
                "the keys in {} are not of the kind that {} takes",
                self.place,
                store.url
            )
        };
        Ok(match provider {
            Provider::S3 => {
                let builder = self.s3(store)?.with_bucket_name(bucket).with_retry(retry);
                Arc::new(
                    builder
                        .with_client_options(options)
                        .build()
                        .map_err(unusable)?,
                )
            }
            Provider::Google => {
                let builder = self
                    .google(store)?
                    .with_bucket_name(bucket)
                    .with_retry(retry);
                Arc::new(
                    builder
                        .with_client_options(options)
                        .build()
                        .map_err(unusable)?,
                )
            }
            Provider::Azure => {
                let builder = self
                    .azure(store)?
                    .with_container_name(bucket)
                    .with_retry(retry);
                Arc::new(
                    builder
                        .with_client_options(options)
                        .build()
                        .map_err(unusable)?,
                )
            }
        })
    }

    fn s3(&self, store: &Store) -> anyhow::Result<AmazonS3Builder> {
        let mut builder = match store.service_account() {
            Some(_) => AmazonS3Builder::from_env(),
            None => AmazonS3Builder::new()
                .with_access_key_id(self.need(AWS_ID)?)
                .with_secret_access_key(self.need(AWS_SECRET)?),
        };
        if self.values.contains_key(AWS_TOKEN) {
            builder = builder.with_token(self.need(AWS_TOKEN)?);
        }
        builder = store
            .region()
            .into_iter()
            .fold(builder, AmazonS3Builder::with_region);
        Ok(store
            .endpoint()
            .into_iter()
            .fold(builder, AmazonS3Builder::with_endpoint))
    }

    fn google(&self, store: &Store) -> anyhow::Result<GoogleCloudStorageBuilder> {
        let builder = match store.service_account() {
            Some(_) => GoogleCloudStorageBuilder::from_env(),
            None => {
                GoogleCloudStorageBuilder::new().with_service_account_key(self.need(GOOGLE_KEY)?)
            }
        };
        Ok(store
            .endpoint()
            .into_iter()
            .fold(builder, GoogleCloudStorageBuilder::with_base_url))
    }

    fn azure(&self, store: &Store) -> anyhow::Result<MicrosoftAzureBuilder> {
        let builder = match store.service_account() {
            Some(_) => MicrosoftAzureBuilder::from_env(),
            None if self.values.contains_key(AZURE_SAS) => MicrosoftAzureBuilder::new()
                .with_config(AzureConfigKey::SasKey, self.need(AZURE_SAS)?),
            None => MicrosoftAzureBuilder::new().with_access_key(self.need(AZURE_KEY)?),
        };
        let builder = builder.with_account(self.need(AZURE_ACCOUNT)?);
        let endpoint = store.endpoint().map(str::to_owned);
        Ok(endpoint
            .into_iter()
            .fold(builder, MicrosoftAzureBuilder::with_endpoint))
    }

    /// The public roots are built in, since an agent also runs in the engine's image, which may
    /// have none.
    fn options(&self, store: &Store) -> anyhow::Result<ClientOptions> {
        let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
        let mut roots =
            Result::<Vec<_>, _>::from_iter(public.map(|der| Certificate::from_der(der)))?;
        if let Some(pem) = self.values.get(AUTHORITY) {
            let own = Certificate::from_pem_bundle(pem.as_bytes()).ok();
            let own = own.filter(|own| !own.is_empty());
            roots.extend(
                own.with_context(|| {
                    format!("{AUTHORITY} in {} is no PEM certificate", self.place)
                })?,
            );
        }
        let is_plain = |endpoint: &str| endpoint.to_ascii_lowercase().starts_with("http://");
        let options = ClientOptions::new()
            .with_no_system_certificates(true)
            .with_allow_http(store.endpoint().is_some_and(is_plain))
            .with_timeout_disabled()
            .with_read_timeout(SILENCE);
        Ok(roots
            .into_iter()
            .fold(options, ClientOptions::with_root_certificate))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_client_is_made_without_its_keys() {
        for (url, given, words) in [
            ("s3://b", &[][..], "has no AWS_ACCESS_KEY_ID"),
            (
                "s3://b",
                &[(AWS_ID, "id"), (AWS_SECRET, " \n")],
                "has no AWS_SECRET_ACCESS_KEY",
            ),
            (
                "s3://b",
                &[(AWS_ID, "hunter2\nb"), (AWS_SECRET, "s")],
                "unusual character",
            ),
            ("s3://b", &[(AUTHORITY, "hunter2")], "no PEM certificate"),
            (
                "gs://b",
                &[(AWS_ID, "id")],
                "has no GOOGLE_SERVICE_ACCOUNT_KEY",
            ),
            ("gs://b", &[(GOOGLE_KEY, "\"hunter2\"")], "not of the kind"),
            (
                "az://b",
                &[(AZURE_ACCOUNT, "a")],
                "has no AZURE_STORAGE_ACCOUNT_KEY",
            ),
            (
                "az://b",
                &[(AZURE_KEY, "aGk=")],
                "has no AZURE_STORAGE_ACCOUNT_NAME",
            ),
        ] {
            let find = |name: &str| {
                given
                    .iter()
                    .find(|it| it.0 == name)
                    .map(|it| it.1.to_owned())
            };
            let store = Store {
                url: url.to_owned(),
                ..Store::default()
            };
            let provider = store.location().unwrap().provider;
            let made = Keys::gather("the Secret".to_owned(), find).client(&store, provider, "b");
            let said = format!("{:#}", made.unwrap_err());
            assert!(
                said.contains(words) && !said.contains("hunter2"),
                "{url}: {said}"
            );
        }
    }
}
