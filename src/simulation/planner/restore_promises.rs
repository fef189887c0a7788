//! What must hold of restores, checked at each plan.

use std::collections::BTreeSet;

use super::world::World;
use crate::api::NodePoolSpec;
use crate::names::Revision;
use crate::plan::record::{Purpose, Record};

/// What these checks remember.
#[derive(Default)]
pub struct Restores {
    /// The ids of those that a person has asked for.
    pub asked: BTreeSet<Revision>,
    /// One has got as far as stopping the brokers.
    has_stopped: bool,
    /// The clusters whose place another has taken.
    pub superseded: BTreeSet<usize>,
}

impl Restores {
    /// Whether a StatefulSet has no pods because of a restore, and not because its brokers have left.
    pub fn explain(&self, set: &NodePoolSpec, broker: &str) -> bool {
        self.has_stopped && set.replicas == 0 && set.peers.iter().any(|peer| peer == broker)
    }
}

impl World {
    /// An engine is put back only by request, and the old one is then beyond taking writes.
    pub fn check_restore(&mut self, last: Option<&Record>, next: &Record) {
        let restores = &mut self.ledger.restores;
        restores.has_stopped |= next.fleet().is_some_and(|fleet| fleet.is_stopped());
        let (Some(before), Some(after)) = (last.and_then(Record::engine), next.engine()) else {
            return;
        };
        // After `member recover`, a record may take in a switch that the old group has made.
        let is_known = self.engine.clusters.iter().enumerate().any(|(index, it)| {
            it.token == after.secrets.token
                && (it.leader.is_some() || self.ledger.open == Some(index))
        });
        let is_switch = before.secrets.token != after.secrets.token && !is_known;
        let Some(old) = self.ledger.open.filter(|_| is_switch) else {
            return;
        };
        let Some(restore) = after.fleet.restore.as_ref() else {
            assert!(
                before.fleet.group_recovery.is_some() || after.fleet.group_recovery.is_some(),
                "an engine in use is put back unasked"
            );
            restores.superseded.insert(old);
            return;
        };
        // Both groups were founding it from a source, and a person chose the one that was not done yet,
        // or took the pools of the other's members out of the spec.
        let is_alone = (after.fleet.group_recovery.as_ref()).is_some_and(|it| it.is_overruled);
        let is_founding = restore.purpose == Purpose::Founding;
        let is_chosen = is_founding && (self.ledger.has_chosen_a_group || is_alone);
        assert!(
            restores.asked.contains(&restore.id) || is_chosen,
            "an engine in use is put back unasked"
        );
        // A person who gives a member up is told that its brokers may go on.
        assert!(
            !restore.lost.is_empty()
                || (is_founding && is_alone)
                || restores.superseded.contains(&old)
                || !self.engine.could_take_writes(old),
            "a new engine starts while the old one can take writes"
        );
        restores.superseded.insert(old);
    }
}
