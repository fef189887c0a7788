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

    /// An error begins with the name of the field that is wrong.
    pub fn check(&self) -> Result<(), String> {
        self.location()?;
        match self.secret().or(self.service_account()) {
            Some(_) => Ok(()),
            None => Err(
                "secretName is missing; name the Secret with the store's keys, or set \
                         serviceAccountName to use the cloud's workload identity"
                    .to_owned(),
            ),
        }
    }

    /// An error begins with the name of the field that is wrong.
    pub fn location(&self) -> Result<Location, String> {
        self.endpoint().map_or(Ok(()), check_endpoint)?;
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

fn check_endpoint(endpoint: &str) -> Result<(), String> {
    if endpoint.contains('@') {
        return Err(format!("endpoint {HAS_KEYS}"));
    }
    let uri = endpoint.parse::<http::Uri>().ok();
    match uri.as_ref().and_then(http::Uri::scheme_str) {
        Some("http" | "https") => Ok(()),
        _ => Err(format!(
            "endpoint {:?} is not an address that starts with https:// or http://",
            shortened(endpoint, 200)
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
        ] {
            let said = at(url, endpoint).unwrap_err();
            assert!(
                said.contains(words) && !said.contains("hunter2"),
                "{url}: {said}"
            );
        }
    }
}
