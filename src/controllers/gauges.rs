//! The StretchCluster gauges, read from the committed records at each scrape.

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::watch;

use super::expiries::Expiries;
use super::standing::Standing;
use super::succession::leader_too_old_for;
use crate::api::{ConditionType, MemberStatus};
use crate::cluster::Cache;
use crate::consensus::NodeStatus;
use crate::names::ClusterKey;
use crate::observability::stretch_clusters::{
    BackupSample, MemberSample, PrimarySample, StretchClusterSample, register_stretch_clusters,
};
use crate::plan::{Record, Records};

pub fn register(
    registry: &Registry,
    records: Records,
    cache: Cache,
    status: watch::Receiver<NodeStatus>,
    standing: watch::Receiver<Standing>,
) -> prometheus::Result<()> {
    let expiries = Mutex::new(Expiries::default());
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
        let mut expiries = expiries.lock();
        expiries.begin_scrape();
        Vec::from_iter(
            planned.map(|(key, record)| sample(key, record, expiries.earliest(&cache, key))),
        )
    })
}

fn sample(key: &ClusterKey, record: &Record, expiry: Option<Timestamp>) -> StretchClusterSample {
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
        backup: backup(record),
        primary: primary(record),
        has_alarm: !summary.status.alarms.is_empty(),
        database_bytes: summary.status.database.map(|it| it.size_bytes),
        quota_bytes: summary.status.database.and_then(|it| it.quota_bytes),
        certificate_expiry: expiry.map(Timestamp::as_second),
    }
}

fn primary(record: &Record) -> Option<PrimarySample> {
    record
        .fleet()
        .filter(|it| it.is_open())?
        .replication
        .as_ref()?;
    let mut brokers = record.summary.status.brokers.iter().flatten();
    let available = record.summary.verdicts.get(&ConditionType::Available)?;
    Some(match available.holds? {
        true => PrimarySample::Commits,
        false if brokers.any(|it| it.is_leader == Some(true)) => PrimarySample::Blocked,
        false => PrimarySample::Missing,
    })
}

fn backup(record: &Record) -> Option<BackupSample> {
    let verdict = record.summary.verdicts.get(&ConditionType::BackedUp)?;
    let policy = record.spec()?.backup?.policy().ok()?;
    let known = record.summary.status.backup.clone().unwrap_or_default();
    let snapshot_due = known
        .last_snapshot_time
        .map(|last| policy.snapshots.next_after(last));
    // The first verification is due as soon as there is something to try.
    let verification_due = policy.verifications.and_then(|schedule| {
        (known
            .last_verified_time
            .map(|last| schedule.next_after(last)))
        .or(known.recoverable_from)
    });
    Some(BackupSample {
        backed_up: verdict.is_true(),
        last_snapshot: known.last_snapshot_time.map(Timestamp::as_second),
        snapshot_due: snapshot_due.map(Timestamp::as_second),
        last_verified: known.last_verified_time.map(Timestamp::as_second),
        verification_due: verification_due.map(Timestamp::as_second),
        recoverable_from: known.recoverable_from.map(Timestamp::as_second),
    })
}
