//! The pods that have been healthy since a step last asked about them.
//!
//! Say that the leader orders a broken broker restarted out of turn, and the broker then recovers.
//! The leader calls that off once it hears, but the order may reach its member first. If the broker
//! fails one probe just then, it would be stopped while the quorum needs it. So a pod that has been
//! healthy is spared once, and the leader decides again.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::probes::{Answers, Target};
use crate::names::ClusterKey;

/// Holds the UIDs of pods.
#[derive(Clone, Default)]
pub struct Reprieves(Arc<Mutex<HashMap<ClusterKey, BTreeSet<String>>>>);

impl Reprieves {
    /// Grants one to each healthy pod, and forgets those of pods that no longer run.
    pub fn grant(&self, key: &ClusterKey, running: &[Target], answers: &Answers) {
        let mut all = self.0.lock();
        let earlier = all.remove(key).unwrap_or_default();
        let spared = running.iter().filter(|target| {
            let probe = answers.probes.get(*target);
            earlier.contains(&target.1) || probe.is_some_and(|it| it.view.healthy)
        });
        let pods = BTreeSet::from_iter(spared.map(|(_, pod, _)| pod.clone()));
        if !pods.is_empty() {
            all.insert(key.clone(), pods);
        }
    }

    pub fn forget(&self, key: &ClusterKey) {
        self.0.lock().remove(key);
    }

    /// Whether the pod had one.
    pub fn spend(&self, key: &ClusterKey, pod: &str) -> bool {
        (self.0.lock().get_mut(key)).is_some_and(|pods| pods.remove(pod))
    }
}
