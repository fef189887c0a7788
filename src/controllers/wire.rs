//! How reports travel to the leader.
//!
//! A member sends everything once and then only what changes. The leader hands out a ticket for
//! each such stream, so a batch that the network delayed can never put old news over new.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::api::Consents;
use crate::cluster::{Packed, Packer};
use crate::names::{ClusterKey, Revision};
use crate::plan::Report;

pub type Ticket = u64;

/// `None` for a StretchCluster of which the member no longer holds anything.
pub type Entry = (ClusterKey, Option<Arc<Report>>);

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub ticket: Option<Ticket>,
    /// Rises with each batch. One may be missing: the sender repeats what was not acknowledged.
    pub sequence: u64,
    #[serde(deserialize_with = "one_by_one")]
    #[schemars(with = "Vec<(ClusterKey, serde_json::Value)>")]
    pub reports: Vec<Entry>,
    /// With this batch, the leader has a report on everything that the member holds.
    pub complete: bool,
    /// Sent at first, and when they have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consents: Option<Arc<Consents>>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    /// `planned` is set once this leader has planned every record: from that revision on, they
    /// tell of the present.
    Taken {
        planned: Option<Revision>,
    },
    /// Send everything, under this ticket.
    StartOver(Ticket),
    NotLeader,
}

/// A report that cannot be read costs its member that one StretchCluster, and no other.
fn one_by_one<'de, D: Deserializer<'de>>(reports: D) -> Result<Vec<Entry>, D::Error> {
    let read = |(key, json): (ClusterKey, Box<RawValue>)| {
        let report = serde_json::from_str(json.get()).unwrap_or_else(|error| {
            tracing::warn!("cannot read a report on {key}: {error}");
            Some(Arc::new(unread()))
        });
        (key, report)
    };
    Ok(Vec::deserialize(reports)?.into_iter().map(read).collect())
}

/// A report is mostly maps, each of which keeps room for eleven entries. So it is kept packed.
pub struct PackedReport(Packed);

impl PackedReport {
    pub fn of(report: &Report) -> Self {
        static PACKER: Packer = Packer::new();
        Self(PACKER.pack(report))
    }

    pub fn unpack(&self) -> Report {
        self.0.unpack().unwrap_or_else(|_| unread())
    }
}

/// What stands for a report that cannot be read.
fn unread() -> Report {
    Report {
        unread: true,
        ..Report::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_report_that_cannot_be_read_spoils_no_other() {
        let key = |name| ClusterKey::new("data", name);
        let newer = json!({"problem": ["1.7", {"reason": "AddedLater", "message": ""}]});
        let plain = json!({"holdings": {"volumes": true}});
        let reports = json!([[key("a"), newer], [key("b"), plain], [key("c"), null]]);
        let batch = json!({"ticket": 1, "sequence": 1, "reports": reports, "complete": true});

        let batch: Batch = serde_json::from_str(&batch.to_string()).unwrap();
        let [(_, Some(newer)), (_, Some(plain)), (_, None)] = &batch.reports[..] else {
            panic!("{batch:?}");
        };
        assert!(newer.unread);
        assert!(plain.holdings.volumes && !plain.unread);
    }
}
