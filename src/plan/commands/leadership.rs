//! The commands that give an engine another leader or primary.

use std::collections::BTreeSet;

use super::case::Case;
use super::data::survivors;
use super::refusal::{Refusal, require};
use crate::api::ConditionType;
use crate::plan::record::{
    Ancestry, Change, Changes, Fleet, MaintenanceState, Promotion, Succession, Transition,
};

/// The group from before `member recover` may have used timelines of which this one knows nothing.
const TIMELINES_TO_SKIP: u32 = 32;

impl Case<'_> {
    pub fn switch_over(&self, to: &str) -> Result<Changes, Refusal> {
        let Self {
            record,
            spec,
            fleet,
            ..
        } = *self;
        require(fleet.is_open(), Refusal::NotOpen)?;
        require(!spec.is_paused(), Refusal::Paused)?;
        let is_fit = record.summary.answering.contains(to)
            && fleet.brokers.get(to).is_some_and(|it| it.absence.is_none());
        require(is_fit, Refusal::Unfit(to.to_owned()))?;

        let rank = |broker: &str| {
            let place = spec
                .preferred_leaders
                .iter()
                .position(|it| Some(it) == fleet.member_of(broker));
            place.unwrap_or(usize::MAX)
        };
        if let Some(better) = record
            .summary
            .answering
            .iter()
            .find(|other| rank(other) < rank(to))
        {
            return Err(Refusal::Preferred(better.clone()));
        }
        let succession = Succession {
            broker: to.to_owned(),
            due: self.now.moment.time,
            is_asked: true,
        };
        Ok(vec![
            Change::Maintenance(MaintenanceState {
                succession: Some(succession.into()),
                ..record.maintenance.clone()
            }),
            Change::Note(self.entry(&format!("switchover --to {to}")).about(to)),
        ])
    }

    pub fn force_failover(&self, to: Option<&String>) -> Result<Changes, Refusal> {
        let Self { record, fleet, .. } = *self;
        require(fleet.pending_restore().is_none(), Refusal::UnderWay)?;
        let mut replication = record
            .replication()
            .filter(|_| fleet.is_open())
            .ok_or(Refusal::NotOpen)?
            .clone();
        require(
            !record.summary.holds(ConditionType::Available),
            Refusal::HasPrimary,
        )?;
        require(
            survivors(record)
                .iter()
                .any(|(name, _)| to.is_none_or(|to| *name == to)),
            to.map_or(Refusal::NothingLeft, |to| Refusal::NoSurvivor(to.clone())),
        )?;
        replication.timeline += if fleet.group_recovery.is_some() {
            TIMELINES_TO_SKIP
        } else {
            1
        };
        replication.transition = Some(Transition::Recovery { to: to.cloned() });
        (replication.serial, replication.unbranched_since) =
            (self.now.moment.read, self.now.moment.read);
        // It may give up WAL that is in the store, so its backups begin anew.
        let ancestry = Ancestry {
            replaced: fleet.timeline(),
            parent: None,
            first_revision: 0,
            directories: Default::default(),
        };
        let command = to.map_or("recover".to_owned(), |to| format!("recover --from {to}"));
        Ok(vec![
            Change::Fleet(Fleet {
                ancestry: Some(ancestry.into()),
                ..fleet.clone()
            }),
            Change::Replication(replication),
            Change::Decide(self.entry(&command)),
        ])
    }

    pub fn promote(&self, is_forced: bool) -> Result<Changes, Refusal> {
        let Self {
            record,
            spec,
            fleet,
            ..
        } = *self;
        let mut replication = record
            .replication()
            .filter(|_| fleet.is_following())
            .ok_or(Refusal::NotFollowing)?
            .clone();
        require(!spec.is_paused(), Refusal::Paused)?;
        let copies =
            BTreeSet::from_iter(survivors(record).into_iter().map(|(_, member)| member)).len();
        let needed = if is_forced {
            1
        } else {
            spec.members_to_commit()
        };
        require(copies >= needed as usize, Refusal::TooFewCopies(needed))?;
        let id = self.now.moment.read;
        (replication.serial, replication.transition) = (
            id,
            Some(Transition::Following(Promotion::Asked { id, is_forced })),
        );
        let command = if is_forced {
            "promote --force"
        } else {
            "promote"
        };
        Ok(vec![
            Change::Replication(replication),
            Change::Note(self.entry(command)),
        ])
    }
}
