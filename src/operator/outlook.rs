//! How the backups, and any restore or rotation, of one StretchCluster stand, for a command that
//! waits on them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::named;
use crate::api::{ClusterName, ConditionType, Verdict};
use crate::engine;
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{EndedRestore, Records, RotationStage};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub cluster: ClusterKey,
    /// Of the record that this was read from.
    pub revision: Revision,
    pub cluster_id: Option<String>,
    pub version: Option<String>,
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
    /// The messages of `Progressing` and `Stalled`, while those hold.
    pub progress: Option<String>,
    pub stall: Option<String>,
}

impl Outlook {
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
            cluster_id: fleet.and_then(|fleet| fleet.cluster_id().cloned()),
            version: record
                .spec()
                .and_then(|spec| engine::of(spec.engine).version_of(&spec.image)),
            backed_up: verdicts.get(&ConditionType::BackedUp).cloned(),
            asked: record.assignment.as_ref().and_then(|it| it.asked),
            restore: fleet.and_then(|fleet| Some(fleet.restore.as_ref()?.id)),
            last_restore: fleet.and_then(|fleet| fleet.last_restore.clone()),
            rotation: (record.engine().and_then(|it| it.secrets.rotation.as_ref()))
                .map(|it| (it.id, it.stage)),
            keys: (fleet.and_then(|it| Some(it.clients.as_ref()?.issued.clone())))
                .unwrap_or_default(),
            progress: message(ConditionType::Progressing),
            stall: message(ConditionType::Stalled),
        })
    }
}
