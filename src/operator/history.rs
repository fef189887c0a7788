//! The last decisions for one StretchCluster, from this member's own copy of its record.

use serde::{Deserialize, Serialize};

use super::named;
use crate::api::ClusterName;
use crate::consensus::NodeStatus;
use crate::names::MemberName;
use crate::plan::Records;
use crate::plan::journal::Entry;

/// It is also what `history -o json` prints, so its fields stay.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decisions {
    pub namespace: String,
    pub name: String,
    /// The oldest is first.
    pub entries: Vec<Entry>,
    /// Why some may be missing.
    pub gaps: Vec<String>,
}

impl Decisions {
    pub(super) fn of(
        name: &ClusterName,
        records: &Records,
        here: &MemberName,
        status: &NodeStatus,
    ) -> anyhow::Result<Self> {
        let (key, stored) = named::find(records, name, here)?;
        let record = named::readable(&stored)?;

        let mut gaps = Vec::new();
        if record.journal.may_be_cut() {
            gaps.push(
                "only the last decisions are kept, so earlier ones may be missing".to_owned(),
            );
        }
        if !status.caught_up {
            gaps.push(format!(
                "{here} has not caught up with a leader, so later decisions may be missing"
            ));
        }
        Ok(Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            entries: record.journal.history().iter().cloned().collect(),
            gaps,
        })
    }
}
