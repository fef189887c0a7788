//! When the certificates in this member's Secrets expire.
//!
//! It reads the Secrets as they are, and not as we would write them, since the fault to catch is a
//! renewal that cannot be written.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use crate::cluster::{Cache, Kind, Object};
use crate::names::ClusterKey;
use crate::pki::Certificate;

/// By resource version, so that a scrape parses only the Secrets that have changed.
#[derive(Default)]
pub struct Expiries {
    of_last_scrape: HashMap<Box<str>, Option<Timestamp>>,
    of_this_scrape: HashMap<Box<str>, Option<Timestamp>>,
}

impl Expiries {
    pub fn begin_scrape(&mut self) {
        self.of_last_scrape = std::mem::take(&mut self.of_this_scrape);
    }

    pub fn earliest(&mut self, cache: &Cache, key: &ClusterKey) -> Option<Timestamp> {
        let secrets = cache.of(key, Kind::Secret);
        let expiries = secrets
            .iter()
            .filter(|it| it.is_ours())
            .filter_map(|secret| {
                let known = self.of_last_scrape.remove(&secret.resource_version);
                let expiry = known.unwrap_or_else(|| earliest_in(secret));
                (self.of_this_scrape).insert(secret.resource_version.clone(), expiry);
                expiry
            });
        expiries.min()
    }
}

fn earliest_in(secret: &Object) -> Option<Timestamp> {
    let files = secret.decode::<Secret>().ok()?.data?.into_iter();
    let certificates = files.filter(|(name, _)| name.ends_with(".crt"));
    (certificates.filter_map(|(_, pem)| Some(Certificate::from_pem(&pem.0).ok()?.not_after))).min()
}
