//! Makes the client for a store.
//!
//! Left without keys, `object_store` asks the cloud's metadata address, and may sign in as the node.
//! So a client is made without keys only where the spec names a service account.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use object_store::aws::{AmazonS3Builder, Checksum};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{ObjectStore, RetryConfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::http::Http;
use super::trust;
use crate::api::{Location, Provider, Store};
use crate::text::{self, list, shortened};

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

pub trait Client: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Client for T {}

pub struct Clients {
    pub plain: Arc<dyn Client>,
    /// For S3, with a checksum on each write. Object Lock needs that, and some other stores refuse it.
    pub with_checksums: Option<Arc<dyn Client>>,
}

pub struct Keys {
    values: BTreeMap<&'static str, String>,
    /// Where they were looked for.
    place: String,
    /// What else is there, which may be our keys under other names.
    others: Vec<String>,
}

impl Keys {
    /// From the store's Secret, which is mounted there if it exists.
    pub fn in_folder(folder: &Path, store: &Store) -> Self {
        let place = match store.secret() {
            Some(secret) => format!("the Secret {secret}"),
            None => "the Secret of secretName".to_owned(),
        };
        let files = folder.read_dir().into_iter().flatten().flatten();
        let mut others =
            Vec::from_iter(files.map(|it| it.file_name().to_string_lossy().into_owned()));
        others.retain(|name| {
            !name.starts_with('.') && name != AUTHORITY && !NAMES.contains(&&**name)
        });
        others.sort();
        let read =
            |name: &str| Some(text::decode(&std::fs::read(folder.join(name)).ok()?).into_owned());
        Self {
            others,
            ..Self::gather(place, read)
        }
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
        let others = Vec::new();
        Self {
            values,
            place,
            others,
        }
    }

    fn need(&self, name: &str) -> anyhow::Result<&String> {
        let value = self.values.get(name);
        let value = value.with_context(|| match &*self.others {
            [] => format!("{} has no {name}", self.place),
            others => format!(
                "{} has no {name}; give it under that name, as {} is not read",
                self.place,
                shortened(list(others), 200)
            ),
        })?;
        // A key goes into a header, where the client panics at what a header cannot hold.
        let is_usable = name == GOOGLE_KEY || value.bytes().all(|it| it.is_ascii_graphic());
        is_usable.then_some(value).with_context(|| {
            format!(
                "{name} in {} has a space or an unusual character in it",
                self.place
            )
        })
    }

    pub(super) fn clients(&self, store: &Store, location: &Location) -> anyhow::Result<Clients> {
        let http = Http::new(trust::client_config(self.authorities()?)?, store.proxy())?;
        // The bucket tries again, since it alone knows how long its caller can wait.
        let retry = RetryConfig {
            max_retries: 0,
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
        let (bucket, mut with_checksums) = (&location.bucket, None);
        let plain: Arc<dyn Client> = match location.provider {
            Provider::S3 => {
                let builder = self.s3(store)?.with_bucket_name(bucket);
                let builder = builder.with_retry(retry).with_http_connector(http);
                let checked = builder.clone().with_checksum_algorithm(Checksum::SHA256);
                with_checksums = Some(Arc::new(checked.build().map_err(unusable)?) as _);
                Arc::new(builder.build().map_err(unusable)?)
            }
            Provider::Google => {
                let builder = self.google(store)?.with_bucket_name(bucket);
                let builder = builder.with_retry(retry).with_http_connector(http);
                Arc::new(builder.build().map_err(unusable)?)
            }
            Provider::Azure => {
                let builder = self.azure(store)?.with_container_name(bucket);
                let builder = builder.with_retry(retry).with_http_connector(http);
                Arc::new(builder.build().map_err(unusable)?)
            }
        };
        Ok(Clients {
            plain,
            with_checksums,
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
        let builder = match store.azure_account() {
            Some(account) if !self.values.contains_key(AZURE_ACCOUNT) => {
                builder.with_account(account)
            }
            _ => builder.with_account(self.need(AZURE_ACCOUNT)?),
        };
        let endpoint = store.endpoint().map(str::to_owned);
        Ok(endpoint
            .into_iter()
            .fold(builder, MicrosoftAzureBuilder::with_endpoint))
    }

    fn authorities(&self) -> anyhow::Result<Vec<CertificateDer<'static>>> {
        let Some(pem) = self.values.get(AUTHORITY) else {
            return Ok(Vec::new());
        };
        let own = Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()));
        let own = own.ok().filter(|own| !own.is_empty());
        own.with_context(|| format!("{AUTHORITY} in {} is no PEM certificate", self.place))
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
            let keys = Keys::gather("the Secret".to_owned(), find);
            let made = keys.clients(&store, &store.location().unwrap());
            let said = format!("{:#}", made.err().unwrap());
            assert!(
                said.contains(words) && !said.contains("hunter2"),
                "{url}: {said}"
            );
        }
    }
}
