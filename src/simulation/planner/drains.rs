//! Node drains, which evict as fast as each member's own budget allows.

use super::member::Link;
use super::world::World;
use super::{EAST, NORTH, WEST};
use crate::api::EngineKind::Etcd;

impl World {
    /// Each of its brokers' nodes is uncordoned once that broker has gone.
    pub fn drain(&mut self, member: usize) {
        self.log(format_args!("{} is drained", self.members[member].name));
        let member = &mut self.members[member];
        member.cordoned = member.pods.values().map(|pod| pod.uid.clone()).collect();
    }

    fn ready_pods(&self, member: usize) -> u32 {
        let pods = self.members[member].pods.iter();
        pods.filter(|(name, pod)| !pod.terminating && self.engine.is_ready(name))
            .count() as u32
    }

    pub fn is_budget_closed(&self, member: usize) -> bool {
        (self.members[member].min_available).is_none_or(|least| self.ready_pods(member) == least)
    }

    pub fn try_eviction(&mut self, index: usize) {
        // One that has come back, and fails again later, is no longer down by an eviction.
        self.ledger.evicted.retain(|it| !self.engine.is_ready(it));
        let member = &self.members[index];
        let mut pods = member.pods.iter();
        let Some((name, _)) =
            pods.find(|(_, pod)| member.cordoned.contains(&pod.uid) && !pod.terminating)
        else {
            return;
        };
        if member
            .min_available
            .is_some_and(|least| self.ready_pods(index) > least)
        {
            let name = name.clone();
            let has_pod = |name: &String| {
                self.members
                    .iter()
                    .any(|member| member.pods.contains_key(name))
            };
            let is_wanted = Vec::from_iter(self.wanted_brokers());
            self.ledger
                .evicted
                .retain(|it| has_pod(it) || is_wanted.contains(it));
            let down = &self.ledger.evicted;
            assert!(
                down.is_empty() || self.ledger.has_run_the_release,
                "{name} is evicted beside {down:?}"
            );
            self.ledger.evicted.insert(name.clone());
            self.evict(&name);
        }
    }
}

#[test]
fn members_that_are_drained_at_once_take_turns() {
    for pools in [[1, 1, 1], [2, 2, 1]] {
        let mut world = World::running(Etcd, &pools);
        world.run(20);
        let brokers = world.pods_made;
        [EAST, WEST, NORTH]
            .into_iter()
            .for_each(|member| world.drain(member));
        world.until("all have moved", |it| {
            assert!(it.engine.could_take_writes(0));
            it.pods_made == 2 * brokers
        });
        world.settle();
        world.assert_at_rest();
    }
}

#[test]
fn the_allowance_stays_with_a_member_that_has_not_shown_its_budget_closed() {
    let mut world = World::running(Etcd, &[1, 1, 1]);
    world.run(20);
    assert_eq!(world.members[EAST].min_available, Some(0));
    world.set_link(EAST, Link::CutOff);
    world.drain(WEST);
    world.run(120);
    assert_eq!(world.pods_made, 3);
    world.set_link(EAST, Link::Up);
    world.until("west's has moved", |it| it.pods_made == 4);
}
