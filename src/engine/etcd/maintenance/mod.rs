//! etcd's own maintenance: reclaiming space, raft snapshots, and replacing a broker that can no longer read.

mod checkpoint;
pub(super) mod space;

use crate::api::{Action, DatabaseStatus};
use crate::engine::etcd::Etcd;
use crate::plan::observed::{BrokerState, BrokerView, Survey};
use crate::plan::record::{Broker, Change, Changes, Fleet, MaintenanceState, Phase, Request};
use crate::plan::rules::{Chore, Maintenance, StepEvent, Urgency};
use crate::plan::steps::{Cause, Want};

impl Maintenance for Etcd {
    fn observe(&self, survey: &Survey<'_>) -> Option<Changes> {
        let mut changes = replace_unreadable_broker(survey).unwrap_or_default();
        changes.extend(space::observe(survey));
        Some(changes)
    }

    fn wants<'a>(&self, survey: &Survey<'a>, urgency: Urgency) -> Vec<Want<'a>> {
        match urgency {
            Urgency::AtOnce => Vec::from_iter(space::call_for_a_full_database(survey)),
            Urgency::BeforeRestarts => Vec::from_iter(checkpoint::want(survey)),
            Urgency::WhenIdle => space::defragmentations(survey),
        }
    }

    fn describe(&self, action: &Action) -> Option<(Chore, String)> {
        Some(match action {
            Action::Checkpoint { .. } => (
                checkpoint::CHECKPOINT,
                "having every broker take a raft snapshot".to_owned(),
            ),
            Action::Compact { revision } => (
                space::COMPACT,
                format!("compacting the history up to revision {revision}"),
            ),
            Action::Defragment { broker, .. } => {
                (space::DEFRAGMENT, format!("defragmenting {broker}"))
            }
            Action::Disarm {} => (
                space::DISARM,
                "ending the alarm of a full database".to_owned(),
            ),
            _ => return None,
        })
    }

    fn note_step(
        &self,
        action: &Action,
        event: StepEvent,
        fleet: &mut Fleet,
        state: &mut MaintenanceState,
    ) {
        checkpoint::note_step(action, event, fleet);
        space::note_step(action, event, state);
    }

    fn is_attained(&self, survey: &Survey<'_>, action: &Action) -> bool {
        *action == Action::Disarm {} && survey.serves() && !space::is_full(survey)
    }

    fn foresee(&self, action: &Action, name: &str, view: &mut BrokerView) {
        match (action, &mut view.database) {
            (Action::Defragment { broker, .. }, Some(database)) if broker == name => {
                database.bytes = database.in_use
            }
            (Action::Disarm {}, Some(database)) => {
                database.is_full = false;
                view.alarms.clear();
            }
            _ => {}
        }
    }

    fn bytes_to_join(&self, survey: &Survey<'_>) -> Option<u64> {
        /// etcd reserves two files of 64 MB for its log.
        const LOG_BYTES: u64 = 128_000_000;
        let databases = survey
            .those(BrokerState::is_healthy_voter)
            .filter_map(BrokerState::database);
        Some(databases.map(|database| database.bytes).max().unwrap_or(0) + LOG_BYTES)
    }

    fn database(&self, survey: &Survey<'_>) -> Option<DatabaseStatus> {
        let (broker, size_bytes) = space::fullest(survey)?;
        Some(DatabaseStatus {
            size_bytes,
            quota_bytes: space::quota_of(broker),
        })
    }

    fn explain_write_ban(&self, survey: &Survey<'_>) -> Option<String> {
        space::explain_fullness(survey)
    }
}

/// Its raft has lost track of the voters, and a restart would only read the same from its disk.
fn replace_unreadable_broker(survey: &Survey<'_>) -> Option<Changes> {
    let is_due = |broker: &BrokerState<'_>| {
        broker.is_fresh()
            && broker.phase == Phase::Voter
            && !broker.is_to_be_replaced()
            && broker.cannot_read()
    };
    let broker = survey
        .find(is_due)
        .filter(|_| survey.is_active() && survey.serves())?;
    let next = Broker {
        request: Some(Request::Replace),
        ..broker.recorded.clone()
    };
    let entry = survey
        .now
        .decision(format!("replacing {}", broker.name))
        .about(broker.name);
    Some(vec![
        Change::Broker(broker.name.to_owned(), next),
        Change::Note(Cause::to_leave(broker).explain(entry, survey)),
    ])
}
