//! A place in an object store, and how to sign in to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::shortened;

// It is flattened into its owners, and they refuse unknown fields for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    /// s3://BUCKET/PATH, gs://BUCKET/PATH or az://CONTAINER/PATH.
    #[schemars(length(min = 1, max = 512))]
    pub url: String,
    /// For a store that is not the cloud's own, such as http://minio.storage:9000.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub endpoint: Option<String>,
    /// The region of an S3 bucket. us-east-1 if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), pattern(r"^[-A-Za-z0-9_]*$"))]
    pub region: Option<String>,
    /// Your Secret with the store's keys, in each member. It may also hold ca.crt.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$")
    )]
    pub secret_name: Option<String>,
    /// Signs in by the cloud's workload identity for this account, instead of by keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$")
    )]
    pub service_account_name: Option<String>,
    /// Your Secret, in each member, whose key age.key holds age identities. The first encrypts, and
    /// any decrypts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 253),
        pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$")
    )]
    pub encryption_secret_name: Option<String>,
    /// An HTTP proxy for the store alone, such as http://proxy:3128.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512))]
    pub proxy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    S3,
    Google,
    Azure,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Location {
    pub provider: Provider,
    pub bucket: String,
    /// With no slash at either end. It is empty for the whole bucket.
    pub path: String,
}

impl Store {
    pub fn endpoint(&self) -> Option<&str> {
        given(&self.endpoint).map(|endpoint| endpoint.trim_end_matches('/'))
    }

    pub fn region(&self) -> Option<&str> {
        given(&self.region)
    }

    pub fn secret(&self) -> Option<&str> {
        given(&self.secret_name)
    }

    pub fn service_account(&self) -> Option<&str> {
        given(&self.service_account_name)
    }

    pub fn encryption_secret(&self) -> Option<&str> {
        given(&self.encryption_secret_name)
    }

    pub fn proxy(&self) -> Option<&str> {
        given(&self.proxy)
    }

    /// Every Secret of the user's that an agent needs for it.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secret().into_iter().chain(self.encryption_secret())
    }

    /// The storage account in an endpoint such as `https://ACCOUNT.blob.core.windows.net`.
    pub fn azure_account(&self) -> Option<&str> {
        let (_, host) = self.endpoint()?.split_once("://")?;
        host.split_once(".blob.").map(|(account, _)| account)
    }

    /// An error begins with the name of the field that is wrong.
    pub fn check(&self) -> Result<(), String> {
        let problem = match (
            self.location()?.provider,
            self.secret(),
            self.service_account(),
        ) {
            (_, None, None) => {
                "secretName is missing; name the Secret with the store's keys, or set \
                 serviceAccountName to use the cloud's workload identity"
            }
            (Provider::S3, _, Some(_)) if self.region().or(self.endpoint()).is_none() => {
                "region is missing, and with serviceAccountName each member would take its own; \
                 give the bucket's"
            }
            (Provider::Azure, None, Some(_)) if self.azure_account().is_none() => {
                "endpoint must name the storage account, as in \
                 https://ACCOUNT.blob.core.windows.net, since there is no secretName that does"
            }
            _ => return Ok(()),
        };
        Err(problem.to_owned())
    }

    /// An error begins with the name of the field that is wrong.
    pub fn location(&self) -> Result<Location, String> {
        for (field, address) in [("endpoint", self.endpoint()), ("proxy", self.proxy())] {
            let checked = address.map_or(Ok(()), check_address);
            checked.map_err(|why| format!("{field} {why}"))?;
        }
        // A URL's parser would rewrite the path, which must stay the object's name as it is written.
        let (scheme, rest) = self.url.trim().split_once("://").unwrap_or_default();
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.contains('@') {
            return Err(format!("url {HAS_KEYS}"));
        }
        let wrong = |why: &str| Err(format!("url {:?} {why}", shortened(&self.url, 200)));
        let provider = match &*scheme.to_ascii_lowercase() {
            "s3" => Provider::S3,
            "gs" | "gcs" => Provider::Google,
            "az" | "azure" => Provider::Azure,
            "http" | "https" => {
                return wrong(
                    "is a server's; put the server in endpoint, and s3://BUCKET/PATH here",
                );
            }
            _ => return wrong("does not start with s3://, gs:// or az://"),
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric()) || !bucket.chars().all(is_plain)
        {
            return wrong("has no bucket's name after the ://");
        }
        let folders = Vec::from_iter(path.split('/').filter(|folder| !folder.is_empty()));
        if folders.iter().any(|it| matches!(*it, "." | "..")) || path.contains(char::is_control) {
            return wrong("has a folder that is `.` or `..`, or a control character");
        }
        if path.contains('?') {
            return Err(
                "url has a query; use the fields endpoint, region and secretName".to_owned(),
            );
        }
        Ok(Location {
            provider,
            bucket: bucket.to_owned(),
            path: folders.join("/"),
        })
    }
}

/// It does not quote the field, since status would then show the keys.
const HAS_KEYS: &str = "has a name or a password in it; put the keys in the Secret of secretName";

fn check_address(address: &str) -> Result<(), String> {
    if address.contains('@') {
        return Err(
            "has a name or a password in it, which every viewer could read; take that out"
                .to_owned(),
        );
    }
    if address.contains(['?', '#']) {
        return Err("has a query; put a token in the Secret of secretName".to_owned());
    }
    let uri = address.parse::<http::Uri>().ok();
    match uri.as_ref().and_then(http::Uri::scheme_str) {
        Some("http" | "https") => Ok(()),
        _ => Err(format!(
            "{:?} is not an address that starts with https:// or http://",
            shortened(address, 200)
        )),
    }
}

/// Charts write an empty string for none.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().map(str::trim).filter(|it| !it.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(url: &str, endpoint: &str) -> Result<Location, String> {
        let (url, endpoint) = (url.to_owned(), Some(endpoint.to_owned()));
        Store {
            url,
            endpoint,
            ..Store::default()
        }
        .location()
    }

    #[test]
    fn every_spelling_of_a_url_is_the_same_place() {
        let clean = at("s3://backups/etcd/orders", "").unwrap();
        assert_eq!((&*clean.bucket, &*clean.path), ("backups", "etcd/orders"));
        for url in ["s3://backups/etcd/orders/", " S3://backups//etcd/orders\n"] {
            assert_eq!(
                at(url, "http://minio:9000/").as_ref(),
                Ok(&clean),
                "{url:?}"
            );
        }
    }

    #[test]
    fn a_wrong_url_or_endpoint_is_named_and_no_key_is_repeated() {
        for (url, endpoint, words) in [
            ("backups/orders", "", "does not start with s3://"),
            ("https://minio/backups", "", "put the server in endpoint"),
            ("s3:///orders", "", "no bucket"),
            ("s3://minio:9000/backups", "", "no bucket"),
            ("s3://backups/../other", "", "`..`"),
            ("s3://backups/a?secret=hunter2", "", "has a query"),
            ("s3://me:hunter2@backups/a", "", "password"),
            ("s3://backups", "minio:9000", "starts with https://"),
            ("s3://backups", "http://me:hunter2@minio", "password"),
            (
                "az://backups",
                "https://a.blob.example?sig=hunter2",
                "has a query",
            ),
        ] {
            let said = at(url, endpoint).unwrap_err();
            assert!(
                said.contains(words) && !said.contains("hunter2"),
                "{url}: {said}"
            );
        }
    }
}
