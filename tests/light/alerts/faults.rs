//! For every alert: a fault that fires it, the fewest scrapes that takes, and a lesser fault that
//! must never fire it.

use super::history::{ALL, DAY, Fault, Minute, QUOTA};

pub struct Alert {
    pub name: &'static str,
    /// All that it must carry, but for its name.
    pub labels: &'static str,
    pub fault: Fault,
    /// A minute apart. With one fewer, the alert must stay silent.
    pub scrapes: usize,
    /// For an alert that has a threshold: the other side of it.
    pub near_miss: Option<Fault>,
}

const NODEPOOL: &str = r#"severity="warning",operator_member="east",controller="nodepool""#;
const LINK: &str = r#"severity="warning",operator_member="east",peer="west""#;
const ORDERS: &str =
    r#"severity="warning",stretchcluster_namespace="data",stretchcluster="orders""#;
const ORDERS_CRITICAL: &str =
    r#"severity="critical",stretchcluster_namespace="data",stretchcluster="orders""#;
/// The leader's own member, which must not be a blind spot.
const ORDERS_IN_EAST: &str =
    r#"severity="warning",stretchcluster_namespace="data",stretchcluster="orders",member="east""#;

pub const PASSES: &str = r#"reconcile_total{controller="nodepool",result="requeue_after""#;
pub const ERRORS: &str = r#"errors_total{controller="nodepool""#;
const STEADY: &str = r#"steady_state_total{controller="nodepool""#;
const OBJECTS: &str = r#"controller_objects{controller="nodepool""#;
const WORKERS: &str = r#"active_workers{controller="nodepool""#;
const DROPS: &str = r#"dropped_total{peer="west""#;
const QUICK_FSYNCS: &str = r#"fsync_duration_seconds_bucket{le="0.008""#;
const LAG: &str = r#"lag_entries{peer="west""#;

pub const ALERTS: &[Alert] = &[
    Alert {
        name: "OperatorAbsent",
        labels: r#"severity="critical",operator_member="east""#,
        fault: |minute| minute.remove("east", ""),
        scrapes: 6,
        near_miss: Some(Minute::remove_standbys),
    },
    Alert {
        name: "OperatorRaftNoLeader",
        labels: r#"severity="critical",operator_member="east""#,
        fault: |minute| minute.set("east", "has_leader", 0.0),
        scrapes: 2,
        near_miss: None,
    },
    Alert {
        name: "OperatorRaftLeaderFlapping",
        labels: r#"severity="warning""#,
        fault: |minute| minute.set(ALL, "raft_leader_changes", 1.0 / 60.0),
        scrapes: 5,
        near_miss: Some(|minute| {
            let changes = f64::from(minute.elapsed % 4 == 0);
            minute.set(ALL, "raft_leader_changes", changes / 60.0);
        }),
    },
    Alert {
        name: "OperatorRaftPeerUnreachable",
        labels: LINK,
        fault: |minute| minute.set("east", r#"peer_reachable{peer="west""#, 0.0),
        scrapes: 3,
        near_miss: None,
    },
    Alert {
        name: "OperatorRaftMessagesDropped",
        labels: LINK,
        fault: |minute| minute.set("east", DROPS, 0.5),
        scrapes: 8,
        near_miss: Some(|minute| {
            let burst = f64::from(minute.elapsed == 0);
            minute.set("east", DROPS, burst * 1000.0);
        }),
    },
    Alert {
        name: "OperatorRaftFollowerLagging",
        labels: r#"severity="warning",peer="west""#,
        fault: |minute| minute.set("east", LAG, 11.0),
        scrapes: 6,
        near_miss: Some(|minute| minute.set("east", LAG, 10.0)),
    },
    Alert {
        name: "OperatorCertificateExpiring",
        labels: r#"severity="warning",operator_member="east""#,
        fault: |minute| minute.set("east", "raft_certificate_expiry", 13.9 * DAY),
        scrapes: 11,
        near_miss: Some(|minute| minute.set("east", "raft_certificate_expiry", 14.1 * DAY)),
    },
    Alert {
        name: "OperatorReconcileErrors",
        labels: NODEPOOL,
        fault: |minute| minute.set("east", ERRORS, 0.11),
        scrapes: 9,
        // Summed over the members, this would be over the threshold.
        near_miss: Some(|minute| minute.set(ALL, ERRORS, 0.09)),
    },
    Alert {
        name: "OperatorReconcileFailing",
        labels: NODEPOOL,
        // One object of fifty, in the longest back-off.
        fault: |minute| {
            busy(minute, 50.0, 49.0 / 60.0);
            minute.set("east", ERRORS, 1.0 / 60.0);
            minute.set("east", r#"failing_objects{controller="nodepool""#, 1.0);
        },
        scrapes: 16,
        near_miss: None,
    },
    Alert {
        name: "OperatorReconcileRunaway",
        labels: NODEPOOL,
        fault: |minute| busy(minute, 1.0, 5.1),
        scrapes: 9,
        near_miss: Some(|minute| busy(minute, 600.0, 14.9)),
    },
    Alert {
        name: "OperatorReconcileStalled",
        labels: NODEPOOL,
        fault: |minute| busy(minute, 1.0, 0.0),
        scrapes: 14,
        near_miss: Some(|minute| busy(minute, 0.0, 0.0)),
    },
    Alert {
        name: "OperatorWorkerPoolSaturated",
        labels: NODEPOOL,
        fault: |minute| minute.set("east", WORKERS, 4.0),
        scrapes: 11,
        near_miss: Some(|minute| minute.set(ALL, WORKERS, 3.0)),
    },
    Alert {
        name: "StretchClusterMemberUnreachable",
        labels: ORDERS_IN_EAST,
        fault: |minute| minute.set(ALL, r#"member_reachable{member="east""#, 0.0),
        scrapes: 3,
        near_miss: None,
    },
    Alert {
        name: "StretchClusterBrokerCountSkew",
        labels: ORDERS_IN_EAST,
        fault: |minute| minute.set(ALL, r#"brokers_ready{member="east""#, 1.0),
        scrapes: 11,
        // Scaling down, with a broker still to go.
        near_miss: Some(|minute| minute.set(ALL, r#"brokers{member="east""#, 1.0)),
    },
    Alert {
        name: "StretchClusterSpecDrift",
        labels: ORDERS_IN_EAST,
        fault: |minute| minute.set(ALL, r#"spec_drift{member="east""#, 1.0),
        scrapes: 6,
        near_miss: None,
    },
    Alert {
        name: "StretchClusterReplicationUnhealthy",
        labels: ORDERS,
        fault: |minute| minute.set(ALL, "replication_health", 0.0),
        scrapes: 6,
        near_miss: None,
    },
    Alert {
        name: "StretchClusterNotFaultTolerant",
        labels: ORDERS,
        fault: |minute| minute.set(ALL, "fault_tolerant", 0.0),
        scrapes: 31,
        near_miss: None,
    },
    Alert {
        name: "StretchClusterStalled",
        labels: ORDERS,
        fault: |minute| minute.set(ALL, "stalled", 1.0),
        scrapes: 6,
        near_miss: None,
    },
    Alert {
        name: "StretchClusterBackupFailing",
        labels: ORDERS,
        fault: |minute| minute.set(ALL, "backed_up", 0.0),
        scrapes: 16,
        // It has no spec.backup.
        near_miss: Some(|minute| minute.remove(ALL, "stretchcluster_back")),
    },
    Alert {
        name: "StretchClusterBackupTooOld",
        labels: ORDERS_CRITICAL,
        fault: |minute| overdue(minute, "snapshot_due", 31.0),
        scrapes: 31,
        near_miss: Some(|minute| overdue(minute, "snapshot_due", 29.0)),
    },
    Alert {
        name: "StretchClusterBackupUnverified",
        labels: ORDERS,
        fault: |minute| overdue(minute, "trial_due", 181.0),
        scrapes: 6,
        near_miss: Some(|minute| overdue(minute, "trial_due", 179.0)),
    },
    Alert {
        name: "StretchClusterDatabaseNearQuota",
        labels: ORDERS,
        fault: |minute| minute.set(ALL, "database_size", 0.81 * QUOTA),
        scrapes: 11,
        near_miss: Some(|minute| minute.set(ALL, "database_size", 0.79 * QUOTA)),
    },
    Alert {
        name: "StretchClusterEngineAlarm",
        labels: ORDERS_CRITICAL,
        fault: |minute| minute.set(ALL, "engine_alarm", 1.0),
        scrapes: 2,
        // The file is at its quota for a moment, and the engine has raised nothing.
        near_miss: Some(|minute| {
            let share = if minute.elapsed == 0 { 1.0 } else { 0.5 };
            minute.set(ALL, "database_size", share * QUOTA);
        }),
    },
    Alert {
        name: "StretchClusterSlowDisk",
        labels: ORDERS_IN_EAST,
        fault: |minute| minute.set("east", QUICK_FSYNCS, 0.0),
        scrapes: 8,
        // One in two hundred is slow.
        near_miss: Some(|minute| minute.set("east", QUICK_FSYNCS, 0.995)),
    },
    Alert {
        name: "StretchClusterEngineLeaderFlapping",
        labels: ORDERS,
        fault: |minute| minute.set(ALL, "changes_seen", 1.0 / 60.0),
        scrapes: 5,
        near_miss: Some(|minute| {
            let changes = f64::from(minute.elapsed % 4 == 0);
            minute.set(ALL, "changes_seen", changes / 60.0);
        }),
    },
    Alert {
        name: "StretchClusterCertificateExpiring",
        labels: r#"severity="warning",operator_member="east",stretchcluster_namespace="data",stretchcluster="orders""#,
        fault: |minute| minute.set("east", "stretchcluster_certificate", 13.9 * DAY),
        scrapes: 11,
        near_miss: Some(|minute| minute.set("east", "stretchcluster_certificate", 14.1 * DAY)),
    },
    Alert {
        name: "StretchClusterNoPrimary",
        labels: ORDERS_CRITICAL,
        fault: |minute| minute.set(ALL, "primary_present", 0.0),
        scrapes: 2,
        near_miss: Some(|minute| minute.set(ALL, "primary_present", (minute.elapsed % 2) as f64)),
    },
    Alert {
        name: "StretchClusterCommitsBlocked",
        labels: ORDERS_CRITICAL,
        fault: |minute| minute.set(ALL, "primary_blocked", 1.0),
        scrapes: 2,
        near_miss: Some(|minute| minute.set(ALL, "primary_blocked", (minute.elapsed % 2) as f64)),
    },
    Alert {
        name: "StretchClusterReplicaLagging",
        labels: r#"severity="warning",stretchcluster_namespace="data",stretchcluster="orders",standby="other""#,
        fault: |minute| minute.set("east", "standby_lag", 68e6),
        scrapes: 11,
        near_miss: Some(|minute| minute.set("east", "standby_lag", 67e6)),
    },
    Alert {
        name: "StretchClusterWraparoundNear",
        labels: ORDERS_CRITICAL,
        fault: |minute| minute.set(ALL, "transaction_age", 1.01e9),
        scrapes: 11,
        near_miss: Some(|minute| minute.set(ALL, "transaction_age", 0.99e9)),
    },
    Alert {
        name: "StretchClusterVolumeFilling",
        labels: ORDERS_IN_EAST,
        fault: |minute| free_in_turn(minute, 14.0),
        scrapes: 11,
        near_miss: Some(|minute| free_in_turn(minute, 16.0)),
    },
];

/// By the manager's word and by the kubelet's, so the alert is pending all along only if it reads both.
fn free_in_turn(minute: &mut Minute, percent: f64) {
    if minute.elapsed.is_multiple_of(2) {
        minute.set("east", "volume_free", percent);
    } else {
        minute.set(
            "east",
            r#"available_bytes{persistentvolumeclaim="data-"#,
            percent,
        );
    }
}

fn overdue(minute: &mut Minute, time: &str, minutes: f64) {
    minute.set(ALL, time, minute.time() - minutes * 60.0);
}

/// Every pass is steady, as it is in a loop that triggers itself.
fn busy(minute: &mut Minute, objects: f64, passes: f64) {
    minute.set("east", OBJECTS, objects);
    minute.set("east", PASSES, passes);
    minute.set("east", STEADY, passes);
}
