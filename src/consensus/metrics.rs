//! Every `operator_multicluster_raft_*` metric, the transport's too.
//!
//! All series are made once, for the configured peers, so recording is an atomic operation and
//! shares no lock with a scrape. Which of them exist is decided when they are scraped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use prometheus::core::{Collector, Desc};
use prometheus::proto::{Metric, MetricFamily};
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry,
};

use super::{Config, MessageKind, NodeStatus, Role};
use crate::names::MemberName;

const PREFIX: &str = "operator_multicluster_raft";
const SECONDS: [f64; 10] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5];
/// The value of a gauge that is not known, and so not exported.
const ABSENT: i64 = -1;

/// In the order of [`MessageKind`].
const MESSAGE_TYPES: [&str; 15] = [
    "heartbeat",
    "heartbeat_resp",
    "append",
    "append_resp",
    "vote",
    "vote_resp",
    "prevote",
    "prevote_resp",
    "snapshot",
    "snapshot_resp",
    "timeout_now",
    "propose",
    "propose_resp",
    "hello",
    "unknown",
];
/// In the order of [`SendError`].
const ERROR_TYPES: [&str; 6] = [
    "timeout",
    "canceled",
    "unavailable",
    "auth",
    "marshal",
    "other",
];
/// In the order of [`Refusal`].
const REFUSALS: [&str; 3] = ["malformed", "other_group", "wrong_id"];
const STATES: [&str; 5] = [
    "unknown",
    "leader",
    "follower",
    "candidate",
    "pre_candidate",
];

#[derive(Clone)]
pub struct Metrics(Arc<Series>);

struct Series {
    /// Everything but `state`.
    families: Families,
    state: IntGaugeVec,
    /// An index into [`STATES`]: one value, so that the five series always sum to 1.
    current_state: AtomicUsize,
    active: AtomicBool,
    peers: BTreeMap<MemberName, PeerMetrics>,
    leader_changes: IntCounter,
    term: IntGauge,
    has_leader: IntGauge,
    voters: IntGauge,
    commit_index: IntGauge,
    certificate_expiry: IntGauge,
    storage_write: Histogram,
}

/// The series of one peer.
#[derive(Clone)]
pub struct PeerMetrics(Arc<PeerSeries>);

struct PeerSeries {
    removed: AtomicBool,
    sent: [IntCounter; MESSAGE_TYPES.len()],
    received: [IntCounter; MESSAGE_TYPES.len()],
    refused: [IntCounter; REFUSALS.len()],
    send_errors: [IntCounter; ERROR_TYPES.len()],
    dropped: IntCounter,
    unreachable_reports: IntCounter,
    snapshots_sent: IntCounter,
    snapshot_errors: IntCounter,
    send_ok: Histogram,
    send_failed: Histogram,
    inflight: IntGauge,
    reachable: IntGauge,
    queue_length: IntGauge,
    lag: IntGauge,
}

/// Why a send failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendError {
    Timeout,
    Canceled,
    Unavailable,
    /// Either side refused the other's certificate.
    Auth,
    Marshal,
    Other,
}

/// Why a peer's message never reached raft.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed,
    OtherGroup,
    /// It is from a retired id or another member's, or for an id that is not ours.
    WrongId,
}

impl Metrics {
    pub fn register(registry: &Registry, config: &Config) -> prometheus::Result<Self> {
        let mut families = Families::default();
        let peers = PeerMetrics::for_each(config.peers(), &mut families)?;
        let mut gauge = |name, help| {
            let family = families.gauges(name, help, &[]);
            family.map(|family| family.with_label_values(NONE))
        };
        let term = gauge("term", "The raft term that this member is in.")?;
        let has_leader = gauge("has_leader", "1 while this member knows a leader.")?;
        let voters = gauge("voters", "Members that have a vote.")?;
        let commit_index = gauge("commit_index", "The last log index known to be committed.")?;
        let certificate_expiry = gauge(
            "certificate_expiry_timestamp_seconds",
            "Unix time at which this member's certificate expires.",
        )?;
        certificate_expiry.set(ABSENT);
        let leader_changes = families.counters(
            "leader_changes_total",
            "New leaders that this replica has seen, the first included.",
            &[],
        )?;
        let storage_write = families.histograms(
            "storage_write_duration_seconds",
            "Time for one write of raft state to the local API server.",
            &[],
        )?;
        let state = opts(
            "state",
            "1 for this replica's raft state; a standby is unknown.",
        );
        let metrics = Self(Arc::new(Series {
            families,
            state: IntGaugeVec::new(state, &["state"])?,
            current_state: AtomicUsize::new(0),
            active: AtomicBool::new(false),
            peers,
            leader_changes: leader_changes.with_label_values(NONE),
            term,
            has_leader,
            voters,
            commit_index,
            certificate_expiry,
            storage_write: storage_write.with_label_values(NONE),
        }));
        registry.register(Box::new(metrics.clone()))?;
        Ok(metrics)
    }

    /// `None` for this member itself, and for any name that is not configured.
    pub fn peer(&self, name: &MemberName) -> Option<&PeerMetrics> {
        self.0.peers.get(name)
    }

    pub fn set_certificate_expiry(&self, unix_seconds: i64) {
        self.0.certificate_expiry.set(unix_seconds);
    }

    pub fn set_status(&self, status: &NodeStatus) {
        let series = &self.0;
        let state = match status.role {
            Role::Standby | Role::Joining => 0,
            Role::Leader => 1,
            Role::Follower => 2,
            Role::Candidate => 3,
            Role::PreCandidate => 4,
        };
        series.current_state.store(state, Relaxed);
        series.term.set(saturate(status.term.0));
        series.has_leader.set(status.leader.is_some().into());
        series.voters.set(saturate(status.voters.len()));
        for (name, peer) in &series.peers {
            peer.0.removed.store(status.removed.contains(name), Relaxed);
            if status.role != Role::Leader {
                peer.0.lag.set(ABSENT);
            }
        }
        series.active.store(status.role != Role::Standby, Relaxed);
    }

    pub(super) fn set_progress(&self, commit_index: u64, lag: impl Fn(&MemberName) -> Option<u64>) {
        self.0.commit_index.set(saturate(commit_index));
        for (name, peer) in &self.0.peers {
            peer.0.lag.set(lag(name).map_or(ABSENT, saturate));
        }
    }

    pub(super) fn leader_changed(&self) {
        self.0.leader_changes.inc();
    }

    pub(super) fn storage_written(&self, took: Duration) {
        self.0.storage_write.observe(took.as_secs_f64());
    }

    fn exports(&self, metric: &Metric) -> bool {
        let of_removed_peer = metric
            .get_label()
            .iter()
            .filter(|label| label.name() == "peer")
            .filter_map(|label| self.0.peers.get(label.value()))
            .any(|peer| peer.0.removed.load(Relaxed));
        !of_removed_peer && metric.get_gauge().get_value() >= 0.0
    }
}

impl Collector for Metrics {
    fn desc(&self) -> Vec<&Desc> {
        let others = self.0.families.0.iter().flat_map(|family| family.desc());
        others.chain(self.0.state.desc()).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let series = &self.0;
        let current = STATES[series.current_state.load(Relaxed)];
        // The values go on the scrape's own copy, which a concurrent scrape cannot disturb.
        for state in STATES {
            series.state.with_label_values(&[state]);
        }
        let mut scraped = series.state.collect();
        for metric in scraped.iter_mut().flat_map(MetricFamily::mut_metric) {
            let mut gauge = prometheus::proto::Gauge::default();
            let is_current = metric.get_label().iter().any(|l| l.value() == current);
            gauge.set_value(is_current.into());
            metric.set_gauge(gauge);
        }
        if series.active.load(Relaxed) {
            for mut family in series.families.0.iter().flat_map(|family| family.collect()) {
                family.mut_metric().retain(|metric| self.exports(metric));
                scraped.push(family);
            }
        }
        scraped
    }
}

impl PeerMetrics {
    fn for_each<'a>(
        peers: impl Iterator<Item = &'a MemberName>,
        families: &mut Families,
    ) -> prometheus::Result<BTreeMap<MemberName, Self>> {
        let sent = families.counters(
            "messages_sent_total",
            "Messages delivered to a peer.",
            &["peer", "msg_type"],
        )?;
        let received = families.counters(
            "messages_received_total",
            "Messages received from a peer.",
            &["peer", "msg_type"],
        )?;
        let refused = families.counters(
            "messages_refused_total",
            "Messages from a peer that were refused before they reached raft.",
            &["peer", "reason"],
        )?;
        let send_errors = families.counters(
            "send_errors_total",
            "Sends to a peer that failed.",
            &["peer", "error_type"],
        )?;
        let dropped = families.counters(
            "messages_dropped_total",
            "Messages dropped because a peer's queue was full.",
            &["peer"],
        )?;
        let unreachable_reports = families.counters(
            "unreachable_reports_total",
            "Times that raft was told that a peer is unreachable.",
            &["peer"],
        )?;
        let snapshots_sent = families.counters(
            "snapshots_sent_total",
            "Snapshots that a peer received whole.",
            &["peer"],
        )?;
        let snapshot_errors = families.counters(
            "snapshot_send_errors_total",
            "Snapshots that a peer stopped receiving before their end.",
            &["peer"],
        )?;
        let send_duration = families.histograms(
            "send_duration_seconds",
            "Time from the start of a send to a peer until its answer or failure.",
            &["peer", "result"],
        )?;
        let inflight = families.gauges(
            "inflight_rpcs",
            "Sends to a peer that await their answer.",
            &["peer"],
        )?;
        let reachable = families.gauges(
            "peer_reachable",
            "1 while sends to a peer succeed.",
            &["peer"],
        )?;
        let queue_length = families.gauges(
            "send_queue_length",
            "Messages that wait to be sent to a peer.",
            &["peer"],
        )?;
        let lag = families.gauges(
            "follower_match_lag_entries",
            "Entries of the leader's log that a peer has not confirmed; on the leader only.",
            &["peer"],
        )?;
        let series = |peer: &str| {
            let lag = lag.with_label_values(&[peer]);
            lag.set(ABSENT);
            PeerSeries {
                removed: AtomicBool::new(false),
                sent: MESSAGE_TYPES.map(|kind| sent.with_label_values(&[peer, kind])),
                received: MESSAGE_TYPES.map(|kind| received.with_label_values(&[peer, kind])),
                refused: REFUSALS.map(|reason| refused.with_label_values(&[peer, reason])),
                send_errors: ERROR_TYPES.map(|kind| send_errors.with_label_values(&[peer, kind])),
                dropped: dropped.with_label_values(&[peer]),
                unreachable_reports: unreachable_reports.with_label_values(&[peer]),
                snapshots_sent: snapshots_sent.with_label_values(&[peer]),
                snapshot_errors: snapshot_errors.with_label_values(&[peer]),
                send_ok: send_duration.with_label_values(&[peer, "ok"]),
                send_failed: send_duration.with_label_values(&[peer, "error"]),
                inflight: inflight.with_label_values(&[peer]),
                reachable: reachable.with_label_values(&[peer]),
                queue_length: queue_length.with_label_values(&[peer]),
                lag,
            }
        };
        Ok(peers
            .map(|peer| (peer.clone(), Self(Arc::new(series(peer.as_str())))))
            .collect())
    }

    /// One message was delivered.
    pub fn sent(&self, kind: MessageKind) {
        self.0.sent[kind as usize].inc();
    }

    /// One send, of any number of messages, was answered.
    pub fn send_succeeded(&self, took: Duration) {
        self.0.send_ok.observe(took.as_secs_f64());
    }

    pub fn send_failed(&self, error: SendError, took: Duration) {
        self.0.send_failed.observe(took.as_secs_f64());
        self.0.send_errors[error as usize].inc();
    }

    /// One message found the queue full.
    pub fn dropped(&self) {
        self.0.dropped.inc();
    }

    pub fn set_inflight(&self, sends: usize) {
        self.0.inflight.set(saturate(sends));
    }

    pub fn set_queue_length(&self, messages: usize) {
        self.0.queue_length.set(saturate(messages));
    }

    pub fn set_reachable(&self, reachable: bool) {
        self.0.reachable.set(reachable.into());
    }

    /// Returns how many have been refused for this reason.
    pub fn refused(&self, refusal: Refusal) -> u64 {
        let counter = &self.0.refused[refusal as usize];
        counter.inc();
        counter.get()
    }

    pub(super) fn received(&self, kind: MessageKind) {
        self.0.received[kind as usize].inc();
    }

    pub(super) fn reported_unreachable(&self) {
        self.0.unreachable_reports.inc();
    }

    pub(super) fn snapshot_ended(&self, delivered: bool) {
        if delivered {
            self.0.snapshots_sent.inc();
        } else {
            self.0.snapshot_errors.inc();
        }
    }
}

const NONE: &[&str] = &[];

/// Makes metric families, and keeps them for the scrape.
#[derive(Default)]
struct Families(Vec<Box<dyn Collector>>);

impl Families {
    fn counters(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> prometheus::Result<IntCounterVec> {
        IntCounterVec::new(opts(name, help), labels).map(|family| self.keep(family))
    }

    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> prometheus::Result<IntGaugeVec> {
        IntGaugeVec::new(opts(name, help), labels).map(|family| self.keep(family))
    }

    fn histograms(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> prometheus::Result<HistogramVec> {
        let opts = HistogramOpts::from(opts(name, help)).buckets(SECONDS.into());
        HistogramVec::new(opts, labels).map(|family| self.keep(family))
    }

    fn keep<C: Collector + Clone + 'static>(&mut self, family: C) -> C {
        self.0.push(Box::new(family.clone()));
        family
    }
}

fn opts(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace(PREFIX)
}

fn saturate(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}
