//! Made-up histories of a group of three, a minute at a time, as input for `promtool test rules`.
//!
//! `east` leads, every member has an active replica and a standby, and the targets carry the labels
//! that our ServiceMonitor gives them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const MEMBERS: [&str; 3] = ["east", "west", "north"];
/// Picks the series of every member.
pub const ALL: &str = "";
pub const DAY: f64 = 86_400.0;
pub const QUOTA: f64 = 2e9;

/// Healthy minutes before a fault, so that every rate has a past.
const BEFORE: usize = 6;
/// Healthy minutes after it, by the end of which every alert must have cleared.
const AFTER: usize = 16;

/// Changes a healthy minute.
pub type Fault = fn(&mut Minute);

/// What one scrape of every replica finds. A counter's value is its rate, per second.
pub struct Minute {
    /// Minutes since the fault began.
    pub elapsed: usize,
    series: Vec<Series>,
}

#[derive(Clone)]
struct Series {
    job: &'static str,
    member: &'static str,
    pod: &'static str,
    /// Such as `name{peer="west"}`, always with the braces.
    selector: String,
    value: f64,
}

impl Minute {
    /// What `time()` is.
    pub fn time(&self) -> f64 {
        (BEFORE + self.elapsed) as f64 * 60.0
    }

    /// Sets a member's series whose name and labels contain `pattern`.
    pub fn set(&mut self, member: &str, pattern: &str, value: f64) {
        self.change(member, pattern, |series| series.value = value);
    }

    /// Takes those series off the page.
    pub fn remove(&mut self, member: &str, pattern: &str) {
        let before = self.series.len();
        self.series.retain(|series| !series.is(member, pattern));
        assert_ne!(self.series.len(), before, "{member} has no {pattern}");
    }

    /// The member's replicas are still targets, and do not answer.
    pub fn fail_scrapes(&mut self, member: &str) {
        self.set(member, "up{", 0.0);
        self.series
            .retain(|series| series.is(ALL, "up{") || !series.is(member, ""));
    }

    pub fn remove_standbys(&mut self) {
        self.series.retain(|series| series.pod != "standby");
    }

    /// The active replicas are other pods than in the minute before.
    pub fn replace_pods(&mut self, pod: &'static str) {
        for series in &mut self.series {
            if series.pod == "active" {
                series.pod = pod;
            }
        }
    }

    /// The series that only a leader has move from `east` to `member`.
    pub fn lead(&mut self, member: &'static str) {
        for gauge in ["_objects{", "_workers{", "_reconciles{"] {
            let pattern = format!(r#"{gauge}controller="stretchcluster""#);
            self.change("east", &pattern, |series| series.member = member);
        }
        self.change("east", "match_lag", |series| series.member = member);
        let passes = r#"reconcile_total{controller="stretchcluster",result="requeue_after""#;
        self.set("east", passes, 0.0);
        self.set(member, passes, 1.0 / 60.0);
    }

    /// Another operator, with the same metric names in another job, suffers `fault`.
    pub fn add_stranger(&mut self, fault: Fault) {
        let mut stranger = Self::healthy(self.elapsed);
        fault(&mut stranger);
        stranger.change(ALL, "", |series| series.job = "other-operator");
        self.series.extend(stranger.series);
    }

    fn change(&mut self, member: &str, pattern: &str, change: impl Fn(&mut Series)) {
        let picked = |series: &&mut Series| series.is(member, pattern);
        let changed = self.series.iter_mut().filter(picked).map(change).count();
        assert_ne!(changed, 0, "{member} has no {pattern}");
    }

    fn healthy(elapsed: usize) -> Self {
        let mut series = Vec::new();
        for member in MEMBERS {
            for (job, pod, page) in [
                ("stretchplane", "active", active_page(member)),
                ("stretchplane", "standby", standby_page()),
                ("stretchplane-brokers", "broker", broker_page(member)),
                ("kubelet", "kubelet", kubelet_page()),
            ] {
                series.extend(page.into_iter().map(|(selector, value)| Series {
                    job,
                    member,
                    pod,
                    selector,
                    value,
                }));
            }
        }
        Self { elapsed, series }
    }
}

impl Series {
    fn is(&self, member: &str, pattern: &str) -> bool {
        (member == ALL || member == self.member) && self.selector.contains(pattern)
    }

    /// A merged Prometheus adds a label for the cluster, and pod addresses may repeat in it.
    fn labelled(&self, merged: bool) -> String {
        let Self {
            job, member, pod, ..
        } = self;
        let cluster = if merged { member } else { "" };
        let target = format!(
            r#"{{job="{job}",namespace="stretchplane",pod="{pod}",instance="{pod}:8080",operator_member="{member}",cluster="{cluster}","#
        );
        self.selector.replacen('{', &target, 1)
    }
}

fn standby_page() -> Vec<(String, f64)> {
    let state = r#"operator_multicluster_raft_state{state="unknown"}"#;
    vec![("up{}".into(), 1.0), (state.into(), 1.0)]
}

fn kubelet_page() -> Vec<(String, f64)> {
    let stats = |kind, claim| {
        format!(r#"kubelet_volume_stats_{kind}_bytes{{persistentvolumeclaim="{claim}"}}"#)
    };
    vec![
        (stats("available", "data-broker"), 50.0),
        (stats("capacity", "data-broker"), 100.0),
        (stats("available", "not-ours"), 0.0),
        (stats("capacity", "not-ours"), 100.0),
    ]
}

fn broker_page(member: &str) -> Vec<(String, f64)> {
    let labels =
        format!(r#"member="{member}",stretchcluster="orders",stretchcluster_namespace="data""#);
    let mut page = vec![(
        format!("etcd_server_leader_changes_seen_total{{{labels}}}"),
        0.0,
    )];
    page.extend(
        [
            (
                r#"stretchplane_postgres_standby_lag_bytes{standby="other","#,
                0.0,
            ),
            ("stretchplane_postgres_oldest_transaction_age{", 2e8),
            ("stretchplane_postgres_volume_free_bytes{", 50.0),
            ("stretchplane_postgres_volume_bytes{", 100.0),
            ("up{", 1.0),
        ]
        .map(|(start, value)| (format!("{start}{labels}}}"), value)),
    );
    for write in ["wal_fsync", "backend_commit"] {
        page.extend(["0.008", "0.512", "+Inf"].map(|le| {
            (
                format!(r#"etcd_disk_{write}_duration_seconds_bucket{{le="{le}",{labels}}}"#),
                1.0,
            )
        }));
    }
    page
}

fn active_page(member: &str) -> Vec<(String, f64)> {
    let leads = member == "east";
    let mut page = vec![("up{}".into(), 1.0)];
    let mut add = |name: &str, labels: &str, value| {
        page.push((format!("{name}{{{labels}}}"), value));
    };

    let raft = |name| format!("operator_multicluster_raft_{name}");
    add(&raft("state"), r#"state="leader""#, leads.into());
    add(&raft("state"), r#"state="follower""#, (!leads).into());
    add(&raft("has_leader"), "", 1.0);
    add(&raft("leader_changes_total"), "", 0.0);
    let expiry = raft("certificate_expiry_timestamp_seconds");
    add(&expiry, "", 365.0 * DAY);
    for peer in MEMBERS.into_iter().filter(|peer| *peer != member) {
        let peer = format!(r#"peer="{peer}""#);
        add(&raft("peer_reachable"), &peer, 1.0);
        add(&raft("messages_dropped_total"), &peer, 0.0);
        if leads {
            add(&raft("follower_match_lag_entries"), &peer, 0.0);
        }
    }

    for (controller, runs) in [("stretchcluster", leads), ("nodepool", true)] {
        let labels = format!(r#"controller="{controller}""#);
        let rate = f64::from(runs) / 60.0;
        for (result, rate) in [("requeue_after", rate), ("error", 0.0)] {
            let labels = format!(r#"{labels},result="{result}""#);
            add("controller_runtime_reconcile_total", &labels, rate);
        }
        for (le, rate) in [("0.1", 0.0), ("0.2", rate), ("+Inf", rate)] {
            let name = "controller_runtime_reconcile_time_seconds_bucket";
            add(name, &format!(r#"{labels},le="{le}""#), rate);
        }
        add("controller_runtime_reconcile_errors_total", &labels, 0.0);
        let steady = "operator_controller_reconcile_steady_state_total";
        add(steady, &labels, rate);
        if runs {
            add("controller_runtime_active_workers", &labels, 0.0);
            add("controller_runtime_max_concurrent_reconciles", &labels, 4.0);
            add("operator_controller_objects", &labels, 1.0);
            add("operator_controller_failing_objects", &labels, 0.0);
        }
    }

    let gauge = |name: &str| format!("operator_stretchcluster_{name}");
    let orders = r#"stretchcluster="orders",stretchcluster_namespace="data""#;
    add(&gauge("replication_health"), orders, 1.0);
    add(&gauge("fault_tolerant"), orders, 1.0);
    add(&gauge("stalled"), orders, 0.0);
    add(&gauge("backed_up"), orders, 1.0);
    add(&gauge("engine_alarm"), orders, 0.0);
    add(&gauge("primary_present"), orders, 1.0);
    add(&gauge("primary_blocked"), orders, 0.0);
    add(&gauge("database_size_bytes"), orders, QUOTA / 2.0);
    add(&gauge("database_quota_bytes"), orders, QUOTA);
    add(
        &gauge("certificate_expiry_timestamp_seconds"),
        orders,
        365.0 * DAY,
    );
    for (time, value) in [
        ("last_snapshot", 0.0),
        ("snapshot_due", DAY),
        ("trial_due", DAY),
    ] {
        add(
            &gauge(&format!("backup_{time}_timestamp_seconds")),
            orders,
            value,
        );
    }
    for member in MEMBERS {
        let labels = format!(r#"member="{member}",{orders}"#);
        add(&gauge("member_reachable"), &labels, 1.0);
        add(&gauge("brokers"), &labels, 2.0);
        add(&gauge("brokers_ready"), &labels, 2.0);
        add(&gauge("spec_drift"), &labels, 0.0);
    }
    page
}

/// A fault that lasts for a number of scrapes, with health before and after it.
pub struct History {
    pub fault: Fault,
    pub scrapes: usize,
}

impl History {
    /// The time of the fault's last scrape.
    pub fn worst(&self) -> String {
        format!("{}m", BEFORE + self.scrapes - 1)
    }

    pub fn end(&self) -> String {
        format!("{}m", self.length() - 1)
    }

    /// What `east`'s Prometheus holds, or one that is merged from all three.
    pub fn input_series(&self, merged: bool) -> Vec<Value> {
        let mut columns = BTreeMap::<_, Vec<_>>::new();
        for time in 0..self.length() {
            let mut minute = Minute::healthy(time.saturating_sub(BEFORE));
            if (BEFORE..BEFORE + self.scrapes).contains(&time) {
                (self.fault)(&mut minute);
            }
            for series in minute.series {
                if merged || series.member == "east" {
                    let column = columns.entry(series.labelled(merged));
                    column.or_insert_with(|| vec![None; self.length()])[time] = Some(series.value);
                }
            }
        }
        let input = |(series, column): (String, Vec<_>)| {
            let is_counter = series.contains("_total{") || series.contains("_bucket{");
            json!({"series": series, "values": notation(&column, is_counter)})
        };
        columns.into_iter().map(input).collect()
    }

    fn length(&self) -> usize {
        BEFORE + self.scrapes + AFTER
    }
}

/// promtool's notation, with a staleness marker where Prometheus would write one.
fn notation(column: &[Option<f64>], is_counter: bool) -> String {
    // Far from zero, so that a gap which a rule mistook for a reset would show.
    let mut count = 1000.0;
    let mut was_present = false;
    let mut words = Vec::new();
    for value in column {
        words.push(match value {
            Some(rate) if is_counter => {
                count += rate * 60.0;
                count.to_string()
            }
            Some(value) => value.to_string(),
            None if was_present => "stale".into(),
            None => "_".into(),
        });
        was_present = value.is_some();
    }
    words.join(" ")
}
