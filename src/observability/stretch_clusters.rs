//! The gauges that tell of each StretchCluster.

use prometheus::Registry;

use super::sampled::Sampled;
use crate::names::MemberName;

const CLUSTER: &[&str] = &["stretchcluster", "stretchcluster_namespace"];
const CLUSTER_MEMBER: &[&str] = &["stretchcluster", "stretchcluster_namespace", "member"];

/// What the committed record says of one StretchCluster.
pub struct StretchClusterSample {
    pub name: String,
    pub namespace: String,
    /// Whether the engine answers and its replication is whole.
    pub replication_healthy: bool,
    pub fault_tolerant: bool,
    pub stalled: bool,
    pub members: Vec<MemberSample>,
    /// `None` without `spec.backup`.
    pub backup: Option<BackupSample>,
    /// `None` for an engine that has none, and while that is not known.
    pub primary: Option<PrimarySample>,
    pub has_alarm: bool,
    pub database_bytes: Option<u64>,
    pub quota_bytes: Option<u64>,
    /// In seconds since the epoch.
    pub certificate_expiry: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PrimarySample {
    Commits,
    Blocked,
    Missing,
}

/// Times are in seconds since the epoch, and `None` until they are known.
pub struct BackupSample {
    pub backed_up: bool,
    pub last_snapshot: Option<i64>,
    pub snapshot_due: Option<i64>,
    pub last_verified: Option<i64>,
    pub verification_due: Option<i64>,
    pub recoverable_from: Option<i64>,
}

/// One member's part in a StretchCluster.
pub struct MemberSample {
    pub name: MemberName,
    pub reachable: bool,
    /// The count wanted, over all of the member's pools.
    pub brokers: u32,
    pub brokers_ready: u32,
    pub spec_drift: bool,
}

/// Exports the StretchClusters that `sample` returns at each scrape, and no others.
pub fn register_stretch_clusters(
    registry: &Registry,
    sample: impl Fn() -> Vec<StretchClusterSample> + Send + Sync + 'static,
) -> prometheus::Result<()> {
    registry.register(Box::new(Sampled::new(
        [
            (
                "operator_stretchcluster_replication_health",
                "1 while the engine answers and its replication is healthy.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_fault_tolerant",
                "1 while the engine and the operators would survive the loss of any one member.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_stalled",
                "1 while only a person can help.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_member_reachable",
                "1 while the leader sees the member.",
                CLUSTER_MEMBER,
            ),
            (
                "operator_stretchcluster_brokers",
                "Brokers wanted in the member.",
                CLUSTER_MEMBER,
            ),
            (
                "operator_stretchcluster_brokers_ready",
                "Brokers in the member that are confirmed ready.",
                CLUSTER_MEMBER,
            ),
            (
                "operator_stretchcluster_spec_drift",
                "1 while the member's authored copy differs from the accepted spec.",
                CLUSTER_MEMBER,
            ),
            (
                "operator_stretchcluster_engine_alarm",
                "1 while the engine has raised an alarm.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_primary_present",
                "1 while the engine has a primary. Absent for an engine that needs none.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_primary_blocked",
                "1 while the primary has too few standbys to commit.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_database_size_bytes",
                "The size of the database that is nearest to its quota.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_database_quota_bytes",
                "The size at which that database takes no more writes.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_certificate_expiry_timestamp_seconds",
                "When the first certificate in this member's Secrets for the engine expires.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_backed_up",
                "1 while the condition BackedUp holds. Absent without spec.backup.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_backup_last_snapshot_timestamp_seconds",
                "When the newest snapshot was taken.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_backup_snapshot_due_timestamp_seconds",
                "When the schedule asks for the snapshot after the newest.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_backup_last_verified_timestamp_seconds",
                "When a verification last passed.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_backup_trial_due_timestamp_seconds",
                "When the schedule asks for the verification after the last that passed.",
                CLUSTER,
            ),
            (
                "operator_stretchcluster_backup_recoverable_from_timestamp_seconds",
                "The earliest moment that can be restored.",
                CLUSTER,
            ),
        ],
        move |[
            healthy,
            tolerant,
            stalled,
            reachable,
            brokers,
            ready,
            drift,
            alarm,
            present,
            blocked,
            size,
            quota,
            expiry,
            backed_up,
            times @ ..,
        ]| {
            for cluster in sample() {
                let (name, namespace) = (cluster.name.as_str(), cluster.namespace.as_str());
                healthy.set(&[name, namespace], cluster.replication_healthy);
                tolerant.set(&[name, namespace], cluster.fault_tolerant);
                stalled.set(&[name, namespace], cluster.stalled);
                alarm.set(&[name, namespace], cluster.has_alarm);
                for (gauge, value) in [
                    (&mut *size, cluster.database_bytes.map(|it| it as f64)),
                    (quota, cluster.quota_bytes.map(|it| it as f64)),
                    (expiry, cluster.certificate_expiry.map(|it| it as f64)),
                ] {
                    value.inspect(|value| gauge.set(&[name, namespace], *value));
                }
                if let Some(primary) = cluster.primary {
                    present.set(&[name, namespace], primary != PrimarySample::Missing);
                    blocked.set(&[name, namespace], primary == PrimarySample::Blocked);
                }
                if let Some(backup) = &cluster.backup {
                    backed_up.set(&[name, namespace], backup.backed_up);
                    let known = [
                        backup.last_snapshot,
                        backup.snapshot_due,
                        backup.last_verified,
                        backup.verification_due,
                        backup.recoverable_from,
                    ];
                    for (gauge, time) in times.iter_mut().zip(known) {
                        time.inspect(|time| gauge.set(&[name, namespace], *time as f64));
                    }
                }
                for member in &cluster.members {
                    let labels = &[name, namespace, member.name.as_str()];
                    reachable.set(labels, member.reachable);
                    brokers.set(labels, member.brokers);
                    ready.set(labels, member.brokers_ready);
                    drift.set(labels, member.spec_drift);
                }
            }
        },
    )))
}
