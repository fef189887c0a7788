//! Lets one member at a time evict a broker.
//!
//! Each member's API server judges evictions alone. If east and west both had an open budget, each
//! could take a broker before it had heard of the other. So the allowance rests with one member. It
//! goes to another whose node is to be drained, and only once every budget has been seen closed.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use crate::api::Spec;
use crate::names::MemberName;
use crate::plan::observed::Situation;
use crate::plan::record::{Allowance, Record};

/// A node can stay cordoned for days, and must not keep the others from being drained.
const TURN: SignedDuration = SignedDuration::from_secs(30);

pub fn next(record: &Record, spec: &Spec, now: &Situation<'_>) -> Option<Allowance> {
    let fleet =
        (record.fleet()).filter(|_| spec.has_disruption_budget() && now.has_newest_format())?;
    let with_pods = fleet
        .pools
        .iter()
        .filter(|(name, _)| fleet.replicas(name) > 0);
    let hosts = BTreeSet::from_iter(with_pods.map(|(_, pool)| &pool.member));
    let is_draining = |member: &MemberName| {
        now.report(member)
            .is_some_and(|it| it.pods.values().any(|pod| pod.is_node_leaving))
    };
    let close = |last: Option<&MemberName>| Allowance::Closing {
        since: now.read,
        last: last.cloned(),
    };
    Some(match &record.allowance {
        None => close(None),
        Some(held @ Allowance::With { member, since }) => {
            let is_wanted = hosts
                .iter()
                .any(|other| *other != member && is_draining(other));
            let is_needed = is_draining(member) && now.time.duration_since(*since) < TURN;
            match !hosts.contains(member) || (is_wanted && !is_needed) {
                true => close(Some(member)),
                false => held.clone(),
            }
        }
        Some(closing @ Allowance::Closing { since, last }) => {
            let is_closed = |member: &&MemberName| {
                now.report_after(member, *since)
                    .is_some_and(|it| it.is_budget_closed)
            };
            let in_turn = hosts
                .iter()
                .min_by_key(|member| (!is_draining(member), Some(**member) <= last.as_ref()));
            match in_turn.filter(|_| hosts.iter().all(is_closed)) {
                Some(&member) => Allowance::With {
                    member: member.clone(),
                    since: now.time,
                },
                None => closing.clone(),
            }
        }
    })
}

impl Record {
    pub fn lets_evict_in(&self, here: &MemberName) -> bool {
        let is_here =
            |it: &Allowance| matches!(it, Allowance::With { member, .. } if member == here);
        self.may_evict && self.allowance.as_ref().is_none_or(is_here)
    }
}
