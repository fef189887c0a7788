//! What a record asks of agents, and what they have answered.
//!
//! An answer counts only if it names the digest of the very order that stands now.

use crate::api::{ArchiveOrder, Digest, RestoreSource, SeedOrder, Spec};
use crate::plan::observed::{Archiving, Seeding, Situation, Survey};
use crate::plan::record::{Engine, Fleet, RestoreStage, Secrets};

pub struct Orders<'a> {
    pub spec: &'a Spec,
    pub fleet: &'a Fleet,
    pub secrets: &'a Secrets,
}

impl<'a> Survey<'a> {
    pub fn orders(&self) -> Orders<'a> {
        let Self {
            spec,
            fleet,
            secrets,
            ..
        } = *self;
        Orders {
            spec,
            fleet,
            secrets,
        }
    }
}

impl<'a> Orders<'a> {
    pub fn of(engine: &'a Engine, spec: &'a Spec) -> Self {
        let Engine { fleet, secrets } = engine;
        Self {
            spec,
            fleet,
            secrets,
        }
    }

    pub fn archive(&self) -> Option<ArchiveOrder> {
        Some(ArchiveOrder {
            backup: self.spec.backup.clone()?,
            timeline: self.fleet.timeline()?,
        })
    }

    pub fn seed(&self) -> Option<SeedOrder> {
        let restore = self.fleet.restore.as_ref()?;
        let check_only = match restore.stage {
            RestoreStage::Preparing => restore.source.is_in_use(),
            RestoreStage::Copying => false,
            RestoreStage::Stopping(_) | RestoreStage::Growing => return None,
        };
        let pools = self.spec.pools.iter().filter(|pool| pool.replicas > 0);
        let sizes = pools.filter_map(|pool| self.spec.storage_of(pool).size);
        let smallest = sizes.map(|size| size.millis() / 1000).min();
        Some(SeedOrder {
            broker: restore.seed.clone(),
            incarnation: restore.id,
            token: self.secrets.token_after(restore.id),
            source: restore.source.clone(),
            check_only,
            accounts: restore.accounts.clone(),
            floor: (self.fleet.ancestry.as_ref()).map_or(0, |it| it.first_revision),
            smallest_volume: smallest
                .and_then(|it| it.try_into().ok())
                .unwrap_or(u64::MAX),
            present: self
                .archive()
                .filter(|_| matches!(restore.source, RestoreSource::Point { .. })),
        })
    }

    /// What the agent beside that pool says of the backups.
    pub fn archiving<'s>(&self, pool: &str, now: &'s Situation<'_>) -> Option<&'s Archiving> {
        let report = now.report(&self.fleet.pools.get(pool)?.member)?;
        let (order, archiving) = report.archiving.as_deref()?;
        (*order == Digest::of(&self.archive()?)).then_some(archiving)
    }

    pub fn seeding<'s>(&self, now: &'s Situation<'_>) -> Option<&'s Seeding> {
        let wanted = self.seed()?;
        let report = now.report(self.fleet.member_of(&wanted.broker)?)?;
        let (order, seeding) = report.seeding.as_deref()?;
        (*order == Digest::of(&wanted)).then_some(seeding)
    }

    /// Why the agent beside that pool has no pod.
    pub fn hindrance<'s>(&self, pool: &str, now: &'s Situation<'_>) -> Option<&'s String> {
        let report = now.report(&self.fleet.pools.get(pool)?.member)?;
        report.pools.get(pool)?.agent_problem.as_ref()
    }
}
