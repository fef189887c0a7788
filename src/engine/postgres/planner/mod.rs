//! The leader's choices for a PostgreSQL: who is the primary, and which standbys a commit waits for.
//!
//! None of them waits for the barrier or the step. A broker's report says which order it answers, and that
//! is all the freshness that they need.

mod draft;
mod following;
mod progress;
mod succession;
mod switchover;
mod sync_set;

use self::draft::Draft;
use super::Postgres;
use super::order::{Duty, Order};
use crate::api::{Action, Digest, Reason};
use crate::plan::observed::{
    BrokerView, Replica, ReplicaState, SourceView, Stream, Streams, Survey,
};
use crate::plan::record::{Changes, Fleet, Position, SyncSet};
use crate::plan::rules::{Maintenance, Urgency};
use crate::plan::steps::Want;

impl Maintenance for Postgres {
    fn observe(&self, survey: &Survey<'_>) -> Option<Changes> {
        let mut draft = Draft::of(survey);
        // After `member recover`, a member that has not been heard may know of a later primary.
        if survey.fleet.awaited_member().is_none() || draft.is_recovery() {
            draft.follow_record();
            draft.follow_source();
            draft.found_again();
            if draft.next.transition.is_some() {
                draft.choose_primary();
            } else if !draft.begin_failover() && !draft.begin_switchover() {
                draft.keep_sync_set();
            }
        }
        draft.note_readable();
        Some(draft.finish())
    }

    fn wants<'a>(&self, survey: &Survey<'a>, urgency: Urgency) -> Vec<Want<'a>> {
        Vec::from_iter(
            (urgency == Urgency::AtOnce)
                .then(|| switchover::want(survey))
                .flatten(),
        )
    }

    fn is_attained(&self, survey: &Survey<'_>, action: &Action) -> bool {
        matches!(action, Action::Lead { .. })
            && survey
                .target_of(action)
                .is_some_and(|it| survey.is_in_charge(it))
    }

    fn in_progress(&self, survey: &Survey<'_>) -> Option<(Reason, String)> {
        progress::describe(survey)
    }

    fn data_at_risk(&self, survey: &Survey<'_>) -> Option<String> {
        let replication = survey.fleet.replication.as_ref()?;
        let home = survey
            .fleet
            .member_of(&replication.primary.as_ref()?.broker)?;
        let is_local = |set: &&SyncSet| {
            set.standbys
                .keys()
                .all(|it| survey.fleet.member_of(it) == Some(home))
        };
        replication
            .sets
            .iter()
            .find(is_local)
            .map(|_| format!("commits wait for no broker outside {home}"))
    }

    fn foresee_order(&self, fleet: &Fleet, broker: &str, view: &mut BrokerView) {
        let Some((replication, order)) = fleet.replication.as_ref().zip(Order::of(fleet, broker))
        else {
            return;
        };
        let incarnation_of = |name: &str| {
            let primary = replication
                .primary
                .iter()
                .filter(|it| it.broker == name)
                .map(|it| &it.incarnation);
            let mut known = primary.chain(
                replication
                    .sets
                    .iter()
                    .filter_map(|set| set.standbys.get(name)),
            );
            known.next().cloned().unwrap_or_else(|| name.to_owned())
        };

        let position = Position {
            timeline: order.timeline,
            offset: 0,
        };
        let state = match order.duty {
            Duty::Found | Duty::Fence { .. } => ReplicaState::Fenced(position),
            Duty::Follow { .. } | Duty::Import { .. } => ReplicaState::Streaming,
            Duty::Lead { .. } => {
                let stream = |name: &String| {
                    (
                        name.clone(),
                        Stream {
                            incarnation: incarnation_of(name),
                            lag_bytes: 0,
                        },
                    )
                };
                let standbys = order.peers.iter().map(stream).collect();
                ReplicaState::Primary(Box::new(Streams {
                    confirmed: Some(position),
                    standbys,
                    ..Streams::default()
                }))
            }
        };
        let source = matches!(order.duty, Duty::Import { .. }).then_some(SourceView {
            timeline: order.timeline,
            lag_bytes: Some(0),
            end: None,
        });
        // One that is only between two orders will get there.
        view.healthy |= replication.transition.is_some();
        view.settled = view.healthy && !matches!(state, ReplicaState::Fenced(_));
        view.leader = matches!(state, ReplicaState::Primary(_)).then(|| view.id.clone());
        view.replica = Some(Box::new(Replica {
            timeline: order.timeline,
            serial: order.serial,
            incarnation: Some(incarnation_of(broker)),
            state,
            settings: Some(Digest::of(&order.settings)),
            source,
            ..Replica::default()
        }));
    }
}
