//! Finds the record that a person means.

use std::sync::Arc;

use anyhow::{anyhow, bail};

use crate::api::ClusterName;
use crate::names::{ClusterKey, MemberName};
use crate::plan::{Record, Records, Stored};

/// By these words a command that waits can tell that its StretchCluster is gone.
pub const UNKNOWN: &str = "knows of no StretchCluster";

pub fn find(
    records: &Records,
    asked: &ClusterName,
    here: &MemberName,
) -> anyhow::Result<(ClusterKey, Arc<Stored>)> {
    let (ClusterName { namespace, name }, state) = (asked, records.state());
    let named = state.records.iter().filter(|(key, _)| {
        *key.name == *name && namespace.as_ref().is_none_or(|it| *key.namespace == *it)
    });
    match Vec::from_iter(named)[..] {
        [(key, stored)] => Ok((key.clone(), stored.clone())),
        [] => bail!(
            "{here} {UNKNOWN} {}; `stretchplane status` lists them all",
            namespace
                .as_ref()
                .map_or(name.clone(), |namespace| format!("{namespace}/{name}"))
        ),
        ref several => {
            let keys = Vec::from_iter(several.iter().map(|(key, _)| key.to_string()));
            bail!(
                "several StretchClusters have that name; say {}",
                keys.join(" or ")
            )
        }
    }
}

pub fn get(records: &Records, key: &ClusterKey) -> anyhow::Result<Arc<Stored>> {
    records
        .get(key)
        .ok_or_else(|| anyhow!("there is no StretchCluster {key}"))
}

pub fn readable(stored: &Stored) -> anyhow::Result<&Record> {
    (stored.record()).map_err(|cause| {
        anyhow!("a newer operator wrote this record ({cause}); ask another member")
    })
}
