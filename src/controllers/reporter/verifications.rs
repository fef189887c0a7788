//! Tells the `nodepool` controller when an archiver wants its backups verified.
//!
//! It does not go through the record, so a verification costs no commit and needs no leader.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::api::Digest;
use crate::names::ClusterKey;

#[derive(Clone, Default)]
pub struct Verifications(Arc<Shared>);

#[derive(Default)]
struct Shared {
    wishes: Mutex<HashMap<ClusterKey, Wish>>,
    changed: Mutex<BTreeSet<ClusterKey>>,
    news: Notify,
}

/// The ticket of the verifier that should run, if one should.
#[derive(Clone, PartialEq)]
pub struct Wish(pub Option<Digest>);

impl Verifications {
    pub fn note(&self, key: &ClusterKey, wish: Option<Wish>) {
        let mut wishes = self.0.wishes.lock();
        let Some(wish) = wish else {
            wishes.remove(key);
            return;
        };
        if wishes.insert(key.clone(), wish.clone()) != Some(wish) {
            self.0.changed.lock().insert(key.clone());
            self.0.news.notify_one();
        }
    }

    /// `None` until an archiver has answered this replica.
    pub fn wish(&self, key: &ClusterKey) -> Option<Wish> {
        self.0.wishes.lock().get(key).cloned()
    }

    pub async fn changes(&self) -> BTreeSet<ClusterKey> {
        self.0.news.notified().await;
        std::mem::take(&mut self.0.changed.lock())
    }
}
