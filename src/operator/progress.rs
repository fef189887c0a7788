//! How the backups, and any restore or rotation, of one StretchCluster stand, for a command that
//! waits on them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::named;
use crate::api::{Action, ClusterName, ConditionType, Numbering, Reason, Verdict};
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::record::Promotion;
use crate::plan::{
    Ancestry, EndedRestore, Fleet, Job, PrefixRestore, Record, Records, RotationStage,
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterProgress {
    pub cluster: ClusterKey,
    /// Of the record that this was read from.
    pub revision: Revision,
    /// Changes with each restore and recovery.
    pub cluster_id: Option<String>,
    /// `None` without `spec.backup`.
    pub backed_up: Option<Verdict>,
    /// The last `backup now`, until a snapshot has been taken for it.
    pub asked: Option<Revision>,
    /// The restore that is under way.
    pub restore: Option<Revision>,
    pub last_restore: Option<EndedRestore>,
    /// The replacement of the CAs that is under way, by its id.
    pub rotation: Option<(Revision, RotationStage)>,
    /// The key that the engine has been given for each client.
    #[serde(default)]
    pub keys: BTreeMap<String, Revision>,
    /// Some broker may still serve a watch to a key that is shut out.
    #[serde(default)]
    pub has_revoked_watches: bool,
    #[serde(default)]
    pub is_deleting: bool,
    /// The group chooses its primary.
    #[serde(default)]
    pub has_primary: bool,
    /// While it follows `spec.source.server`.
    pub following: Option<Promotion>,
    /// The engine has been given its clients as they are now.
    #[serde(default)]
    pub has_accounts: bool,
    /// A switchover or a failover has been asked for, or is under way.
    #[serde(default)]
    pub is_changing_leader: bool,
    /// Why it does not serve, while it does not.
    pub outage: Option<String>,
    #[serde(default)]
    pub brokers: BTreeMap<String, BrokerProgress>,
    pub job: Option<Box<Job>>,
    pub ancestry: Option<Box<Ancestry>>,
    pub prefix_restore: Option<Box<PrefixRestore>>,
    /// The messages of `Progressing` and `Stalled`, while those hold.
    pub progress: Option<String>,
    pub stall: Option<String>,
    /// It is stalled until its pools are in other members.
    #[serde(default)]
    pub lacks_members: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerProgress {
    pub member: MemberName,
    /// Names the directory that the record gives it.
    pub incarnation: Revision,
    pub has_data: bool,
    #[serde(default)]
    pub is_healthy: bool,
    #[serde(default)]
    pub is_leader: bool,
}

impl ClusterProgress {
    pub fn numbering(&self) -> Numbering {
        if self.has_primary {
            Numbering::Lsn
        } else {
            Numbering::Revision
        }
    }

    pub(super) fn of(
        name: &ClusterName,
        records: &Records,
        here: &MemberName,
    ) -> anyhow::Result<Self> {
        let (cluster, stored) = named::find(records, name, here)?;
        let record = named::readable(&stored)?;
        let (fleet, verdicts) = (record.fleet(), &record.summary.verdicts);
        let message = |condition| {
            Some(
                verdicts
                    .get(&condition)
                    .filter(|it| it.is_true())?
                    .message
                    .clone(),
            )
        };
        Ok(Self {
            cluster,
            revision: stored.revision,
            cluster_id: fleet.and_then(Fleet::history_id),
            backed_up: verdicts.get(&ConditionType::BackedUp).cloned(),
            asked: record.assignment.as_ref().and_then(|it| it.asked),
            restore: fleet.and_then(|fleet| Some(fleet.restore.as_ref()?.id)),
            last_restore: fleet.and_then(|fleet| fleet.last_restore.clone()),
            rotation: (record.engine().and_then(|it| it.secrets.rotation.as_ref()))
                .map(|it| (it.id, it.stage)),
            keys: (fleet.and_then(|it| Some(it.clients.as_ref()?.issued.clone())))
                .unwrap_or_default(),
            has_revoked_watches: !record.brokers_with_revoked_watches().is_empty(),
            is_deleting: record.teardown().is_some(),
            has_primary: record.replication().is_some(),
            following: record.replication().and_then(|it| it.following().cloned()),
            has_accounts: record.given_accounts().is_some(),
            is_changing_leader: record
                .maintenance
                .succession
                .as_ref()
                .is_some_and(|it| it.is_asked)
                || record
                    .step
                    .as_ref()
                    .is_some_and(|it| matches!(it.action(), Action::Lead { .. }))
                || record
                    .replication()
                    .is_some_and(|it| it.transition.is_some()),
            outage: verdicts
                .get(&ConditionType::Available)
                .filter(|it| !it.is_true())
                .map(|it| it.message.clone()),
            brokers: fleet
                .map(|fleet| brokers_of(record, fleet))
                .unwrap_or_default(),
            job: record.job.clone(),
            ancestry: fleet.and_then(|fleet| fleet.ancestry.clone()),
            prefix_restore: fleet.and_then(|fleet| fleet.prefix_restore.clone()),
            progress: message(ConditionType::Progressing),
            stall: message(ConditionType::Stalled),
            lacks_members: verdicts
                .get(&ConditionType::Stalled)
                .is_some_and(|it| it.reason == Reason::UnknownMember)
                && fleet.is_some_and(|it| it.pending_restore().is_none()),
        })
    }
}

fn brokers_of(record: &Record, fleet: &Fleet) -> BTreeMap<String, BrokerProgress> {
    let progresses = fleet.brokers.iter().filter_map(|(name, broker)| {
        let progress = BrokerProgress {
            member: fleet.member_of(name)?.clone(),
            incarnation: broker.incarnation,
            has_data: broker.has_data(),
            is_healthy: record.summary.answering.contains(name),
            is_leader: record
                .summary
                .status
                .brokers
                .iter()
                .flatten()
                .any(|it| it.name == *name && it.is_leader == Some(true)),
        };
        Some((name.clone(), progress))
    });
    progresses.collect()
}
