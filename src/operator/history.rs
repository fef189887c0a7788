//! The last decisions for one StretchCluster, from this member's own copy of its record.

use anyhow::{anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::consensus::{Format, NodeStatus};
use crate::names::MemberName;
use crate::plan::Records;
use crate::plan::journal::Entry;

/// It is also what `history -o json` prints, so its fields stay.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub namespace: String,
    pub name: String,
    /// The oldest is first.
    pub entries: Vec<Entry>,
    /// Why some may be missing.
    pub gaps: Vec<String>,
}

impl History {
    pub(super) fn of(
        namespace: Option<&str>,
        name: &str,
        records: &Records,
        here: &MemberName,
        status: &NodeStatus,
    ) -> anyhow::Result<Self> {
        let state = records.state();
        let named = state.records.iter().filter(|(key, _)| {
            *key.name == *name && namespace.is_none_or(|namespace| *key.namespace == *namespace)
        });
        let (key, stored) = match Vec::from_iter(named)[..] {
            [only] => only,
            [] => bail!(
                "{here} knows of no StretchCluster {}; `stretchplane status` lists them all",
                namespace.map_or(name.to_owned(), |namespace| format!("{namespace}/{name}"))
            ),
            ref several => {
                let keys = Vec::from_iter(several.iter().map(|(key, _)| key.to_string()));
                bail!(
                    "several StretchClusters have that name; say {}",
                    keys.join(" or ")
                )
            }
        };
        let record = (stored.record()).map_err(|cause| {
            anyhow!("a newer operator wrote this record ({cause}); ask another member")
        })?;

        let mut gaps = Vec::new();
        if !status.caught_up {
            gaps.push(format!(
                "{here} has not caught up with a leader, so later decisions may be missing"
            ));
        }
        if status.format() == Format::FIRST {
            gaps.push(
                "no history is kept until every member runs a version that has one".to_owned(),
            );
        }
        Ok(Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            entries: record.journal.history().iter().cloned().collect(),
            gaps,
        })
    }
}
