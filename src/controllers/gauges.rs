//! The StretchCluster gauges, read from the committed records at each scrape.

use prometheus::Registry;
use tokio::sync::watch;

use super::standing::Standing;
use super::succession::leader_too_old_for;
use crate::api::{ConditionType, MemberStatus};
use crate::consensus::NodeStatus;
use crate::names::ClusterKey;
use crate::observability::metrics::{
    MemberSample, StretchClusterSample, register_stretch_clusters,
};
use crate::plan::{Record, Records};

pub fn register(
    registry: &Registry,
    records: Records,
    status: watch::Receiver<NodeStatus>,
    standing: watch::Receiver<Standing>,
) -> prometheus::Result<()> {
    register_stretch_clusters(registry, move || {
        if *standing.borrow() != Standing::Informed {
            return Vec::new();
        }
        let (state, status) = (records.state(), status.borrow().clone());
        let readable = state
            .records
            .iter()
            .filter_map(|(key, stored)| Some((key, stored.record().ok()?)));
        let planned = readable.filter(|(_, record)| leader_too_old_for(record, &status).is_none());
        planned.map(|(key, record)| sample(key, record)).collect()
    })
}

fn sample(key: &ClusterKey, record: &Record) -> StretchClusterSample {
    let member = |status: &MemberStatus| {
        Some(MemberSample {
            name: status.name.parse().ok()?,
            reachable: status.reachable,
            brokers: status.brokers,
            brokers_ready: status.ready_brokers,
            spec_drift: status.spec_drift,
        })
    };
    let summary = &record.summary;
    StretchClusterSample {
        name: key.name.to_string(),
        namespace: key.namespace.to_string(),
        replication_healthy: summary.replication_healthy,
        fault_tolerant: summary.holds(ConditionType::FaultTolerant),
        stalled: summary.holds(ConditionType::Stalled),
        members: summary
            .status
            .members
            .iter()
            .flatten()
            .filter_map(member)
            .collect(),
    }
}
