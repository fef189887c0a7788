//! Tells the `nodepool` controller which pods the external Service may reach.
//!
//! It comes from this member's own probes, and not from the record. A member that is cut off gets no
//! new record, and it is just then that its brokers lose their quorum.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::probes::Answers;
use crate::names::ClusterKey;

#[derive(Clone, Default)]
pub struct Answering(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// The UIDs of the healthy pods, for each StretchCluster that has an external Service here.
    pods: Mutex<HashMap<ClusterKey, Vec<String>>>,
    changed: Mutex<BTreeSet<ClusterKey>>,
    news: Notify,
}

impl Answering {
    pub fn note(&self, key: &ClusterKey, answers: &Answers) {
        let healthy = answers.probes.iter().filter(|(_, it)| it.view.healthy);
        let pods = Vec::from_iter(healthy.map(|((_, uid, _), _)| uid.clone()));
        if self.0.pods.lock().insert(key.clone(), pods.clone()) != Some(pods) {
            self.0.changed.lock().insert(key.clone());
            self.0.news.notify_one();
        }
    }

    pub fn forget(&self, key: &ClusterKey) {
        self.0.pods.lock().remove(key);
    }

    /// `None` without such a Service, and until this replica has asked the brokers.
    pub fn has(&self, key: &ClusterKey, pod: &str) -> Option<bool> {
        Some(self.0.pods.lock().get(key)?.iter().any(|uid| uid == pod))
    }

    pub async fn changes(&self) -> BTreeSet<ClusterKey> {
        self.0.news.notified().await;
        std::mem::take(&mut self.0.changed.lock())
    }
}
