//! What live replicas export: exactly what the docs list, nothing stale, and nothing that flaps.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::lab::monitoring::items;
use crate::lab::{
    self, Group, Lab, Member, Metrics, PATIENCE, Result, Run, Test, consistently, eventually,
};

const ORDERS: &str = "
apiVersion: stretchplane.dev/v1alpha1
kind: StretchCluster
metadata: {name: orders, namespace: data}
spec:
  engine: etcd
  image: localhost/etcd:local
  pools: [{name: east, member: east, replicas: 1}]
  backup: {url: 's3://backups/orders', secretName: store}
";

/// These are absent until a broker answers or a backup has run, which takes pods. The full tier
/// finds them by the dashboard.
const NEED_A_BROKER: [&str; 3] = [
    "operator_stretchcluster_primary_",
    "operator_stretchcluster_backup_",
    "operator_stretchcluster_database_",
];

const LEADER_ONLY: [&str; 7] = [
    "operator_multicluster_raft_follower_match_lag_entries",
    r#"operator_controller_objects{controller="stretchcluster"}"#,
    r#"operator_controller_failing_objects{controller="stretchcluster"}"#,
    r#"controller_runtime_active_workers{controller="stretchcluster"}"#,
    r#"controller_runtime_max_concurrent_reconciles{controller="stretchcluster"}"#,
    r#"workqueue_depth{controller="stretchcluster"}"#,
    r#"operator_controller_reconcile_last_success_timestamp_seconds{controller="stretchcluster"}"#,
];

pub fn tests() -> Vec<Test> {
    lab::tests![
        the_docs_list_exactly_what_a_leader_exports,
        a_former_leader_and_a_deleted_object_leave_no_series,
        latency_that_hovers_at_a_timeout_makes_no_gauge_or_condition_flap,
    ]
}

async fn the_docs_list_exactly_what_a_leader_exports(lab: Lab) -> Result {
    let group = with_orders(lab.group(&["east", "west"]).await?).await?;
    let mut docs = Reference::read()?;
    let dashboard = lab::monitoring::dashboard()?.to_string();
    docs.metrics.retain(|it| {
        !(NEED_A_BROKER.iter().any(|start| it.name.starts_with(start))
            && dashboard.contains(&it.name))
    });
    let page = eventually(
        "the leader's page to equal the docs",
        PATIENCE,
        async || {
            let page = group.leader().await?.operator.metrics().await?;
            ensure_equal("metrics", &docs.metrics, &families(&page))?;
            Ok(page)
        },
    )
    .await?;

    let mut live = BTreeMap::<&str, BTreeSet<String>>::new();
    for (label, value) in page.samples.iter().flat_map(|sample| &sample.labels) {
        live.entry(label).or_default().insert(value.clone());
    }
    live.remove("le");
    let documented = docs.labels.keys().map(String::as_str).collect();
    ensure_equal("labels", &documented, &live.keys().copied().collect())?;
    for (label, vocabulary) in &docs.labels {
        if !vocabulary.is_empty() {
            ensure_equal(label, vocabulary, &live[label.as_str()])?;
        }
    }

    let mut promtool = lab.tool("promtool")?;
    promtool
        .args(["check", "metrics"])
        .run_with(&page.text)
        .await?;
    Ok(())
}

async fn a_former_leader_and_a_deleted_object_leave_no_series(lab: Lab) -> Result {
    let group = with_orders(lab.group(&["east", "west", "north"]).await?).await?;
    let first = group.leader().await?;
    exports_leader_series(first, true).await?;

    first.operator.freeze();
    let second = group.leader().await?;
    first.operator.thaw();
    exports_leader_series(second, true).await?;
    exports_leader_series(first, false).await?;
    every_member(&group, "the StretchCluster's gauges", has_orders).await?;

    let east = &group["east"].cluster;
    east.delete("stretchclusters", "data", "orders").await?;
    every_member(&group, "no trace of the StretchCluster", |page| {
        ensure!(!page.text.contains("orders"));
        ensure!(page.value("operator_controller_objects")? == 0.0);
        Ok(())
    })
    .await
}

async fn latency_that_hovers_at_a_timeout_makes_no_gauge_or_condition_flap(lab: Lab) -> Result {
    let mut group = lab.unstarted_group(&["east", "west", "north"]).await?;
    let mut links = Vec::new();
    for (a, b) in [("east", "west"), ("east", "north"), ("west", "north")] {
        links.push(([a, b], group.intercept(a, b).await?));
        links.push(([a, b], group.intercept(b, a).await?));
    }
    group.start().await?;
    let group = with_orders(group).await?;
    let leader = group.leader().await?;
    let far = group.others(leader)[1].name.as_str();
    let to_far = Vec::from_iter(links.iter().filter(|(ends, _)| ends.contains(&far)));
    let timeouts = format!(r#"send_errors_total{{peer="{far}",error_type="timeout"}}"#);
    let timeouts = async || leader.operator.metrics().await?.raft(&timeouts);
    // A sender gives up on a receipt after 3 s. Jitter alone passes that only by chance, so the
    // first receipts are held back until it has given up.
    let hover = async {
        let before = timeouts().await?;
        for (_, link) in &to_far {
            link.delay(Duration::from_millis(2900), Duration::from_millis(200));
            link.cut();
        }
        eventually("the latency to reach the timeout", PATIENCE, async || {
            ensure!(timeouts().await? > before);
            Ok(())
        })
        .await?;
        to_far.iter().for_each(|(_, link)| link.heal());
        Ok(())
    };

    let seen = format!(r#"operator_stretchcluster_member_reachable{{member="{far}"}}"#);
    let mut history = Vec::new();
    let steady = consistently("a steady picture", Duration::from_secs(28), async || {
        let copy = leader
            .cluster
            .get("stretchclusters", "data", "orders")
            .await?;
        let conditions = items(&copy["status"]["conditions"]).map(|it| it["status"].clone());
        let seen = leader.operator.metrics().await?.value(&seen)?;
        let now = (seen, Vec::from_iter(conditions));
        if history.last() != Some(&now) {
            ensure!(!history.contains(&now), "back at {now:?}: {history:?}");
            history.push(now);
        }
        Ok(())
    });
    tokio::try_join!(hover, steady).map(drop)
}

async fn with_orders(group: Group) -> Result<Group> {
    group.create_namespace("data").await?;
    group["east"].cluster.apply(ORDERS).await?;
    every_member(&group, "the StretchCluster's gauges", has_orders).await?;
    Ok(group)
}

fn has_orders(page: &Metrics) -> Result {
    let brokers = r#"operator_stretchcluster_brokers{stretchcluster="orders",member="east"}"#;
    ensure!(page.value(brokers)? == 1.0);
    Ok(())
}

async fn every_member(group: &Group, what: &str, check: fn(&Metrics) -> Result) -> Result {
    for member in &group.members {
        let what = format!("{what} in {}", member.name);
        let scrape = async || check(&member.operator.metrics().await?);
        eventually(&what, PATIENCE, scrape).await?;
    }
    Ok(())
}

async fn exports_leader_series(member: &Member, expected: bool) -> Result {
    let what = format!("the series of a leader to be {expected} in {}", member.name);
    eventually(&what, PATIENCE, async || {
        let page = member.operator.metrics().await?;
        for series in LEADER_ONLY {
            ensure!(page.has(series) == expected, "{series}");
        }
        Ok(())
    })
    .await
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Family {
    name: String,
    kind: String,
    labels: BTreeSet<String>,
}

fn families(page: &Metrics) -> BTreeSet<Family> {
    let family = |line: &str| {
        let (name, kind) = line.strip_prefix("# TYPE ")?.split_once(' ')?;
        let suffix = if kind == "histogram" { "_count" } else { "" };
        let samples = page.select(&format!("{name}{suffix}"));
        let labels = samples.iter().flat_map(|sample| sample.labels.keys());
        Some(Family {
            name: name.into(),
            kind: kind.into(),
            labels: labels.cloned().collect(),
        })
    };
    page.text.lines().filter_map(family).collect()
}

/// The tables of `docs/operator-metrics.md`.
#[derive(Default)]
struct Reference {
    /// Each label's vocabulary, or nothing if its values are described in words.
    labels: BTreeMap<String, BTreeSet<String>>,
    metrics: BTreeSet<Family>,
}

impl Reference {
    fn read() -> Result<Self> {
        let text = std::fs::read_to_string(lab::repository().join("docs/operator-metrics.md"))?;
        let code = |cell: &str| -> BTreeSet<String> {
            cell.split('`').skip(1).step_by(2).map(Into::into).collect()
        };
        let mut reference = Self::default();
        for row in text.lines().filter(|line| line.starts_with("| `")) {
            let cells: Vec<_> = row.trim_matches('|').split('|').map(str::trim).collect();
            match cells[..] {
                [labels, values] => {
                    let entries = code(labels).into_iter().map(|label| (label, code(values)));
                    reference.labels.extend(entries);
                }
                [name, kind, labels, _meaning] => {
                    reference.metrics.insert(Family {
                        name: code(name).pop_first().context("a row has a name")?,
                        kind: kind.into(),
                        labels: code(labels),
                    });
                }
                _ => anyhow::bail!("neither a label nor a metric: {row}"),
            }
        }
        Ok(reference)
    }
}

fn ensure_equal<T: Ord + std::fmt::Debug>(
    what: &str,
    documented: &BTreeSet<T>,
    exported: &BTreeSet<T>,
) -> Result {
    ensure!(
        documented == exported,
        "{what}: only documented: {:?}; only exported: {:?}",
        Vec::from_iter(documented.difference(exported)),
        Vec::from_iter(exported.difference(documented)),
    );
    Ok(())
}
