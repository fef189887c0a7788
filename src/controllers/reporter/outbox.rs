//! This member's latest reports, and which of them the leader has yet to get.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::{Consents, NamespaceConsent};
use crate::controllers::wire::{Entry, PackedReport};
use crate::names::ClusterKey;
use crate::plan::Report;
use crate::transport::MAX_REPORT_BYTES;

#[derive(Default)]
pub struct Outbox {
    contents: Mutex<Contents>,
    filled: Notify,
}

#[derive(Default)]
struct Contents {
    reports: BTreeMap<ClusterKey, Arc<PackedReport>>,
    unsent: BTreeSet<ClusterKey>,
    consents: Arc<Consents>,
}

impl Outbox {
    /// Returns whether that is news. Calls for one key must not overlap, since packing is done without the lock.
    pub fn put(&self, key: &ClusterKey, report: Option<Report>) -> bool {
        if self.get(key) == report {
            return false;
        }
        let packed = report.map(|report| Arc::new(PackedReport::of(&report)));
        let mut contents = self.contents.lock();
        match packed {
            Some(packed) => contents.reports.insert(key.clone(), packed),
            None => contents.reports.remove(key),
        };
        contents.unsent.insert(key.clone());
        self.filled.notify_one();
        true
    }

    pub fn note_consent(&self, namespace: &str, consent: NamespaceConsent) {
        let consents = &mut self.contents.lock().consents;
        let consent = Some(consent).filter(|it| *it != NamespaceConsent::default());
        if consents.get(namespace) != consent.as_ref() {
            match consent {
                Some(consent) => Arc::make_mut(consents).insert(namespace.to_owned(), consent),
                None => Arc::make_mut(consents).remove(namespace),
            };
        }
    }

    pub fn consents(&self) -> Arc<Consents> {
        self.contents.lock().consents.clone()
    }

    /// As much as surely fits one message: half of it, and then one report more.
    pub fn take(&self) -> Vec<Entry> {
        let next = || self.contents.lock().unsent.pop_first();
        let mut taken = Vec::new();
        let mut size = 0;
        while size < MAX_REPORT_BYTES / 2
            && let Some(key) = next()
        {
            let report = self.get(&key).map(Arc::new);
            let entry = (key, report);
            size += serde_json::to_vec(&entry).map_or(0, |json| json.len());
            taken.push(entry);
        }
        taken
    }

    fn get(&self, key: &ClusterKey) -> Option<Report> {
        let packed = self.contents.lock().reports.get(key).cloned();
        packed.map(|packed| packed.unpack())
    }

    pub fn resend(&self, keys: impl IntoIterator<Item = ClusterKey>) {
        self.contents.lock().unsent.extend(keys);
    }

    pub fn resend_all(&self) {
        let mut contents = self.contents.lock();
        contents.unsent = contents.reports.keys().cloned().collect();
    }

    pub fn is_empty(&self) -> bool {
        self.contents.lock().unsent.is_empty()
    }

    pub async fn until_filled(&self) {
        while self.is_empty() {
            self.filled.notified().await;
        }
    }
}
