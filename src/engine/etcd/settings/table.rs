//! The keys of etcd's configuration file that a user may set, with their types and versions.
//!
//! A test holds the rows for 3.4 and 3.5 equal to what the real binaries read. Those for later
//! versions are from etcd's source.

use std::ops::Range;

use super::Type::{
    self, Bytes, Count, Flag, List, Milliseconds, Nanoseconds, Off, OneOf, Retention, Text,
};
use crate::engine::version::Version;

const V3_4: Version = Version::new(3, 4, 0);
const V3_5: Version = Version::new(3, 5, 0);
const V3_6: Version = Version::new(3, 6, 0);
const V3_7: Version = Version::new(3, 7, 0);
const END: Version = Version::new(4, 0, 0);
const ALWAYS: Range<Version> = V3_4..END;

const FREELIST: Type = OneOf(&["array", "map"]);
const LOG_LEVEL: Type = OneOf(&["debug", "info", "warn", "error", "panic", "fatal"]);
const TLS_VERSION: Type = OneOf(&["", "TLS1.2", "TLS1.3"]);
const V2_STAGE: Type = OneOf(&["not-yet", "write-only", "write-only-drop-data", "gone"]);
const LATER_V2_STAGE: Type = OneOf(&[
    "not-yet",
    "write-only",
    "write-only-skip-check",
    "write-only-drop-data",
    "gone",
]);

/// Of several rows that fit, the first counts.
#[rustfmt::skip]
pub const SETTINGS: &[(&str, Type, Range<Version>)] = &[
    ("auth-token", Text, ALWAYS),
    ("auth-token-ttl", Count, ALWAYS),
    ("auto-compaction-mode", OneOf(&["periodic", "revision"]), ALWAYS),
    ("auto-compaction-retention", Retention, ALWAYS),
    ("backend-batch-interval", Nanoseconds, ALWAYS),
    ("backend-batch-limit", Count, ALWAYS),
    ("backend-bbolt-freelist-type", FREELIST, V3_5..END),
    ("bcrypt-cost", Count, ALWAYS),
    ("bootstrap-defrag-threshold-megabytes", Count, V3_6..END),
    ("cipher-suites", List, ALWAYS),
    ("compact-hash-check-time", Nanoseconds, V3_6..END),
    ("compaction-batch-limit", Count, V3_6..END),
    ("compaction-sleep-interval", Nanoseconds, V3_6..END),
    ("corrupt-check-time", Nanoseconds, V3_6..END),
    ("cors", Text, ALWAYS),
    ("debug", Flag, V3_4..V3_5),
    ("distributed-tracing-address", Text, V3_6..END),
    ("distributed-tracing-instance-id", Text, V3_6..END),
    ("distributed-tracing-sampling-rate", Count, V3_6..END),
    ("distributed-tracing-service-name", Text, V3_6..END),
    ("downgrade-check-time", Nanoseconds, V3_6..END),
    ("election-timeout", Milliseconds, ALWAYS),
    ("enable-distributed-tracing", Flag, V3_6..END),
    ("enable-grpc-gateway", Flag, ALWAYS),
    ("enable-log-rotation", Off, V3_5..END),
    ("enable-pprof", Flag, ALWAYS),
    ("enable-v2", Flag, V3_4..V3_6),
    ("experimental-backend-bbolt-freelist-type", FREELIST, V3_4..V3_5),
    ("experimental-bootstrap-defrag-threshold-megabytes", Count, V3_5..V3_7),
    ("experimental-compact-hash-check-enabled", Flag, V3_5..V3_7),
    ("experimental-compact-hash-check-time", Nanoseconds, V3_5..V3_7),
    ("experimental-compaction-batch-limit", Count, V3_4..V3_7),
    ("experimental-compaction-sleep-interval", Nanoseconds, V3_5..V3_7),
    ("experimental-corrupt-check-time", Nanoseconds, V3_4..V3_7),
    ("experimental-distributed-tracing-address", Text, V3_5..V3_7),
    ("experimental-distributed-tracing-instance-id", Text, V3_5..V3_7),
    ("experimental-distributed-tracing-sampling-rate", Count, V3_5..V3_7),
    ("experimental-distributed-tracing-service-name", Text, V3_5..V3_7),
    ("experimental-downgrade-check-time", Nanoseconds, V3_5..V3_7),
    ("experimental-enable-distributed-tracing", Flag, V3_5..V3_7),
    ("experimental-enable-lease-checkpoint", Flag, V3_4..V3_7),
    ("experimental-enable-lease-checkpoint-persist", Flag, V3_5..V3_7),
    ("experimental-enable-v2v3", Text, V3_4..V3_6),
    ("experimental-initial-corrupt-check", Flag, V3_4..V3_7),
    ("experimental-memory-mlock", Flag, V3_5..V3_7),
    ("experimental-snapshot-catch-up-entries", Count, V3_5..V3_7),
    ("experimental-stop-grpc-service-on-defrag", Flag, V3_5..V3_7),
    ("experimental-txn-mode-write-with-shared-buffer", Flag, V3_5..V3_7),
    ("experimental-warning-apply-duration", Nanoseconds, V3_4..V3_7),
    ("experimental-warning-unary-request-duration", Nanoseconds, V3_6..V3_7),
    ("experimental-watch-progress-notify-interval", Nanoseconds, V3_4..V3_7),
    ("feature-gates", Text, V3_6..END),
    ("grpc-keepalive-interval", Nanoseconds, ALWAYS),
    ("grpc-keepalive-min-time", Nanoseconds, ALWAYS),
    ("grpc-keepalive-timeout", Nanoseconds, ALWAYS),
    ("heartbeat-interval", Milliseconds, ALWAYS),
    ("host-whitelist", Text, ALWAYS),
    ("initial-election-tick-advance", Flag, ALWAYS),
    ("log-format", OneOf(&["json", "console"]), V3_6..END),
    ("log-level", LOG_LEVEL, ALWAYS),
    ("log-package-levels", Text, V3_4..V3_5),
    ("log-rotation-config-json", Text, V3_5..END),
    ("logger", OneOf(&["zap"]), ALWAYS),
    ("max-concurrent-streams", Count, V3_5..END),
    ("max-learners", Count, V3_6..END),
    ("max-request-bytes", Bytes, ALWAYS),
    ("max-snapshots", Count, ALWAYS),
    ("max-txn-ops", Count, ALWAYS),
    ("max-wals", Count, ALWAYS),
    ("memory-mlock", Flag, V3_6..END),
    ("metrics", OneOf(&["basic", "extensive"]), ALWAYS),
    ("pre-vote", Flag, ALWAYS),
    ("quota-backend-bytes", Bytes, ALWAYS),
    ("self-signed-cert-validity", Count, V3_5..END),
    ("snapshot-catchup-entries", Count, V3_6..END),
    ("snapshot-count", Count, ALWAYS),
    ("tls-max-version", TLS_VERSION, V3_5..END),
    ("tls-min-version", TLS_VERSION, V3_5..END),
    ("v2-deprecation", LATER_V2_STAGE, Version::new(3, 6, 13)..END),
    ("v2-deprecation", LATER_V2_STAGE, Version::new(3, 5, 33)..V3_6),
    ("v2-deprecation", V2_STAGE, V3_5..END),
    ("warning-apply-duration", Nanoseconds, V3_6..END),
    ("warning-unary-request-duration", Nanoseconds, V3_6..END),
    ("watch-progress-notify-interval", Nanoseconds, V3_6..END),
];
