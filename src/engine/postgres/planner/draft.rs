//! The next [`Replication`], while one pass works on it.

use std::collections::BTreeSet;

use crate::api::Action;
use crate::engine::postgres::protocol::broker_id;
use crate::plan::observed::{BrokerState, Replica, Survey};
use crate::plan::record::{Broker, Change, Changes, Phase, Replication, Transition};

/// `initdb` makes timeline 1, and every primary gets its own by promotion.
pub const FIRST_TIMELINE: u32 = 2;

pub struct Draft<'s, 'a> {
    pub survey: &'s Survey<'a>,
    pub next: Replication,
    pub changes: Changes,
}

impl<'s, 'a> Draft<'s, 'a> {
    pub fn of(survey: &'s Survey<'a>) -> Self {
        let next = survey
            .fleet
            .replication
            .as_deref()
            .cloned()
            .unwrap_or_else(|| Replication {
                timeline: FIRST_TIMELINE,
                transition: Some(Transition::Founding { founder: None }),
                ..Replication::default()
            });
        Self {
            survey,
            next,
            changes: Changes::new(),
        }
    }

    pub fn is_recovery(&self) -> bool {
        matches!(self.next.transition, Some(Transition::Recovery { .. }))
    }

    pub fn primary(&self) -> Option<&'s BrokerState<'a>> {
        self.survey.broker(&self.next.primary.as_ref()?.broker)
    }

    /// What a broker says, if that answers an order of the present timeline (rule 4).
    pub fn word_of(&self, broker: &BrokerState<'a>) -> Option<&'a Replica> {
        broker
            .replica()
            .filter(|replica| replica.timeline == self.next.timeline)
    }

    /// It is about to stop, or to leave.
    pub fn is_going(&self, broker: &BrokerState<'_>) -> bool {
        let is_target = |action: &Action| {
            matches!(action, Action::Restart { .. }) && action.broker() == Some(broker.name)
        };
        matches!(broker.phase, Phase::Leaving | Phase::Lost)
            || broker.is_restarted()
            || broker.pod.is_some_and(|pod| pod.terminating)
            || self.survey.action().is_some_and(is_target)
    }

    /// Takes in the brokers, the settings and the durability that the rest of the record has come to.
    pub fn follow_record(&mut self) {
        let Survey { fleet, spec, .. } = *self.survey;
        let admitted = || self.survey.those(|broker| !broker.is_waiting());
        self.changes.extend(
            admitted()
                .filter(|broker| broker.id.is_none())
                .map(|broker| {
                    let id = Some(broker_id(broker.name, &broker.incarnation.directory()));
                    Change::Broker(
                        broker.name.to_owned(),
                        Broker {
                            id,
                            ..broker.recorded.clone()
                        },
                    )
                }),
        );
        let has_data = |broker: &&BrokerState<'_>| broker.phase != Phase::Lost;
        self.next.brokers = admitted()
            .filter(has_data)
            .map(|broker| broker.name.to_owned())
            .collect();

        // Once a primary runs, the step `Configure` has it try them first.
        if !fleet.is_open() || fleet.settings.0 == spec.config {
            self.next.settings.clone_from(&spec.config);
        }

        // An engine that grows out of one member must not wait for standbys that are still being copied.
        let wanted = spec.members_to_commit();
        let joined = BTreeSet::from_iter(
            self.survey
                .those(BrokerState::is_healthy_voter)
                .map(BrokerState::member),
        );
        self.next.minimum_members = match fleet.is_open() {
            true => wanted.min(self.next.minimum_members.max(joined.len() as u32)),
            false => wanted,
        };

        // Rule 5. If that volume comes back, it may be from a snapshot, and lack what it has acknowledged.
        for lost in self.survey.those(|broker| broker.phase == Phase::Lost) {
            let as_primary = self
                .next
                .primary
                .iter_mut()
                .filter(|it| it.broker == lost.name)
                .map(|it| &mut it.incarnation);
            let as_standby = self
                .next
                .sets
                .iter_mut()
                .filter_map(|set| set.standbys.get_mut(lost.name));
            as_primary.chain(as_standby).for_each(String::clear);
        }
    }

    /// A standby that has been healthy stays for as long as its pod is ready, so readers keep it through a failover.
    pub fn note_readable(&mut self) {
        let is_readable = |it: &BrokerState<'_>| {
            let stays = it.is_ready() && self.next.readable.contains(it.name);
            !self.next.is_primary(it.name) && (it.is_healthy_voter() || stays)
        };
        let readable = self.survey.those(is_readable);
        self.next.readable = readable.map(|it| it.name.to_owned()).collect();
    }

    pub fn finish(self) -> Changes {
        let Self {
            survey,
            mut next,
            mut changes,
        } = self;
        let before = survey.fleet.replication.as_deref();
        if before.map(in_orders) != Some(in_orders(&next)) {
            next.serial = survey.now.read;
        }
        changes.extend((before != Some(&next)).then_some(Change::Replication(next)));
        changes
    }
}

fn in_orders(it: &Replication) -> impl PartialEq {
    (
        it.timeline,
        &it.primary,
        &it.transition,
        it.sets.last(),
        &it.brokers,
        &it.settings,
        it.awaits_shared_client,
    )
}
