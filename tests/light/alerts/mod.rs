//! Runs `promtool test rules` on the rules as Helm renders them.
//!
//! Every case runs in one region's Prometheus and in a merged one. It names all the alerts that
//! may fire: each must fire exactly once, no other may, and all must have cleared in the end.

mod faults;
mod history;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use self::faults::{ALERTS, Alert, ERRORS, PASSES};
use self::history::{ALL, Fault, History, MEMBERS, Minute};
use crate::lab::monitoring::{self, rules};
use crate::lab::{self, Lab, Result, Run, Test};

/// How many separate times each alert has fired. `ALERTS_FOR_STATE` is when it became pending.
const EPISODES: &str = r#"1 + changes(
    (ALERTS_FOR_STATE and ignoring (alertstate) ALERTS{alertstate="firing"})[3h:1m]
)"#;

/// Just under a minute, so that no sample lies on the edge of a range, as none does in a real server.
/// Prometheus 2 counts such a sample, and Prometheus 3 does not.
const SCRAPE_INTERVAL: &str = "59s999ms";

/// Longer than any alert waits.
const LONG: usize = 35;

pub fn tests() -> Vec<Test> {
    lab::tests![
        every_alert_has_cases_a_runbook_and_true_annotations,
        each_fault_fires_its_alert_and_no_other,
        near_misses_fire_nothing,
        moving_leadership_or_deleting_the_last_object_fires_nothing,
        gaps_in_scrapes_are_not_leader_changes,
        a_probe_that_comes_and_goes_pages_once,
        a_takeover_resets_no_alert,
        a_member_that_is_only_half_there_is_noticed,
        a_backup_that_never_ran_is_too_old,
        other_operators_are_ignored,
        recorded_rates_are_per_member_and_controller,
    ]
}

async fn every_alert_has_cases_a_runbook_and_true_annotations(lab: Lab) -> Result {
    let file = monitoring::rule_file(&lab, &MEMBERS).await?;
    let alerts: Vec<_> = rules(&file)
        .filter(|rule| rule["alert"].is_string())
        .collect();
    let names: Vec<_> = alerts
        .iter()
        .filter_map(|rule| rule["alert"].as_str())
        .collect();
    let tested: Vec<_> = ALERTS.iter().map(|alert| alert.name).collect();
    assert_eq!(names, tested);

    let runbooks = std::fs::read_to_string(lab::repository().join("docs/runbooks.md"))?;
    let headings = runbooks
        .lines()
        .filter_map(|line| line.strip_prefix("### "));
    assert_eq!(names, headings.collect::<Vec<_>>());

    for (rule, Alert { name, labels, .. }) in alerts.iter().zip(ALERTS) {
        let annotation = |key| {
            let text = rule["annotations"][key].as_str();
            text.with_context(|| format!("{name} has no {key}"))
        };
        let anchor = format!("docs/runbooks.md#{}", name.to_lowercase());
        assert_eq!(annotation("runbook_url")?, anchor);
        let text = [annotation("summary")?, annotation("description")?].concat();
        for mention in text.split("$labels.").skip(1) {
            let label = mention.split(' ').next().unwrap_or_default();
            let carried = labels.contains(&format!(",{label}="));
            ensure!(carried, "{name} speaks of {label}, a label that it lacks");
        }
    }
    Ok(())
}

async fn each_fault_fires_its_alert_and_no_other(lab: Lab) -> Result {
    let case = |alert: &Alert| fires(alert.name, alert.fault, alert.scrapes, &[alert.name]);
    check(&lab, ALERTS.iter().map(case)).await
}

async fn near_misses_fire_nothing(lab: Lab) -> Result {
    let too_short = ALERTS.iter().map(|alert| {
        let name = format!("{}, a minute too short", alert.name);
        fires(&name, alert.fault, alert.scrapes - 1, &[])
    });
    let too_mild = ALERTS.iter().filter_map(|alert| {
        let name = format!("{}, too mild", alert.name);
        Some(fires(&name, alert.near_miss?, alert.scrapes + 12, &[]))
    });
    check(&lab, too_short.chain(too_mild)).await
}

async fn moving_leadership_or_deleting_the_last_object_fires_nothing(lab: Lab) -> Result {
    let deleted: Fault = |minute| {
        minute.remove(ALL, "operator_stretchcluster_");
        minute.set(ALL, "controller_objects", 0.0);
        minute.set(ALL, "reconcile_total", 0.0);
    };
    let cases = [
        fires("leadership moves", |minute| minute.lead("west"), LONG, &[]),
        fires("the last object is deleted", deleted, LONG, &[]),
    ];
    check(&lab, cases).await
}

async fn gaps_in_scrapes_are_not_leader_changes(lab: Lab) -> Result {
    let gaps: Fault = |minute| {
        if minute.elapsed % 3 != 0 {
            minute.fail_scrapes(ALL);
        }
    };
    check(&lab, [fires("two scrapes in three fail", gaps, LONG, &[])]).await
}

async fn a_probe_that_comes_and_goes_pages_once(lab: Lab) -> Result {
    let hovers: Fault = |minute| {
        let good =
            f64::from("bbbbbbbbbbbgbgggbbbgbbbbbbbgggbbbbb".as_bytes()[minute.elapsed] == b'g');
        minute.set("east", r#"peer_reachable{peer="west""#, good);
        minute.set(ALL, r#"member_reachable{member="east""#, good);
        minute.set(ALL, r#"brokers_ready{member="east""#, good * 2.0);
        minute.set(ALL, "replication_health", good);
    };
    let alerts = [
        "OperatorRaftPeerUnreachable",
        "StretchClusterMemberUnreachable",
        "StretchClusterBrokerCountSkew",
        "StretchClusterReplicationUnhealthy",
    ];
    check(&lab, [fires("a link hovers", hovers, LONG, &alerts)]).await
}

async fn a_takeover_resets_no_alert(lab: Lab) -> Result {
    let drift: Fault = |minute| {
        minute.set(ALL, r#"spec_drift{member="east""#, 1.0);
        if minute.elapsed >= 3 {
            minute.replace_pods("successor");
        }
    };
    let case = fires("new pods half-way", drift, 6, &["StretchClusterSpecDrift"]);
    check(&lab, [case]).await
}

async fn a_member_that_is_only_half_there_is_noticed(lab: Lab) -> Result {
    let silent: Fault = |minute| minute.fail_scrapes("east");
    let standbys: Fault = |minute| minute.remove("east", "has_leader");
    let never = json!({
        "name": "nothing was ever scraped",
        "interval": "1m",
        "promql_expr_test": [query("5m", "count by (alertname, alertstate) (ALERTS)", [
            (r#"{alertname="OperatorAbsent",alertstate="firing"}"#.into(), 1.0),
        ])],
    });
    let cases = [
        fires("targets do not answer", silent, 6, &["OperatorAbsent"]),
        fires("no active replica", standbys, 2, &["OperatorRaftNoLeader"]),
        vec![never],
    ];
    check(&lab, cases).await
}

async fn a_backup_that_never_ran_is_too_old(lab: Lab) -> Result {
    let never: Fault = |minute| {
        minute.remove(ALL, "stretchcluster_backup_");
        minute.set(ALL, "backed_up", 0.0);
    };
    let alerts = ["StretchClusterBackupFailing", "StretchClusterBackupTooOld"];
    check(&lab, [fires("no snapshot ever", never, LONG, &alerts)]).await
}

async fn other_operators_are_ignored(lab: Lab) -> Result {
    let every_fault: Fault = |minute| {
        minute.add_stranger(|stranger| {
            // All but the first, which would leave no series to be mistaken for ours.
            ALERTS[1..].iter().for_each(|alert| (alert.fault)(stranger));
        });
    };
    let we_are_gone: Fault = |minute| {
        minute.remove("east", "");
        minute.add_stranger(|_| {});
    };
    let cases = [
        fires("a stranger in trouble", every_fault, LONG, &[]),
        fires("a stranger in health", we_are_gone, 6, &["OperatorAbsent"]),
    ];
    check(&lab, cases).await
}

async fn recorded_rates_are_per_member_and_controller(lab: Lab) -> Result {
    let fault = |minute: &mut Minute| {
        minute.set("east", PASSES, 2.0);
        minute.set("east", r#"controller="nodepool",result="error""#, 1.0);
        minute.set("east", ERRORS, 1.0);
        minute.set("east", r#"steady_state_total{controller="nodepool""#, 0.5);
        minute.add_stranger(|stranger| stranger.set(ALL, "_total{", 100.0));
    };
    let history = History { fault, scrapes: 10 };
    let labels = r#"{operator_member="east",controller="nodepool"}"#;
    let queries = [
        ("operator:reconcile_rate:5m", 3000.0),
        ("operator:reconcile_error_rate:5m", 1000.0),
        ("operator:reconcile_steady_state_rate:5m", 500.0),
        ("operator:reconcile_p99_seconds:5m", 199.0),
    ]
    .map(|(record, thousandths)| {
        let expression = format!("round(1000 * {record}{labels})");
        query(
            &history.worst(),
            &expression,
            [(labels.into(), thousandths)],
        )
    });
    check(&lab, [in_both_views("recorded", &history, &queries)]).await
}

/// The test groups that say: `fault`, for that many scrapes, fires exactly these alerts.
fn fires(name: &str, fault: Fault, scrapes: usize, alerts: &[&str]) -> Vec<Value> {
    let history = History { fault, scrapes };
    let once = alerts.iter().map(|name| {
        let alert = ALERTS.iter().find(|alert| alert.name == *name);
        let labels = alert.expect("a known alert").labels;
        (format!(r#"{{alertname="{name}",{labels}}}"#), 1.0)
    });
    let end = history.end();
    let queries = [query(&end, EPISODES, once), query(&end, "ALERTS", [])];
    in_both_views(name, &history, &queries)
}

fn in_both_views(name: &str, history: &History, queries: &[Value]) -> Vec<Value> {
    let group = |(view, merged)| {
        // promtool prints the expression of a failure, but not always its group's name.
        let named = |query: &Value| {
            let mut query = query.clone();
            let expression = query["expr"].as_str().unwrap_or_default();
            query["expr"] = format!("# {name}, {view}\n{expression}").into();
            query
        };
        json!({
            "interval": SCRAPE_INTERVAL,
            "input_series": history.input_series(merged),
            "promql_expr_test": queries.iter().map(named).collect::<Value>(),
        })
    };
    [("regional", false), ("merged", true)].map(group).into()
}

fn query(time: &str, expression: &str, expected: impl IntoIterator<Item = (String, f64)>) -> Value {
    let sample = |(labels, value)| json!({"labels": labels, "value": value});
    let samples: Value = expected.into_iter().map(sample).collect();
    json!({"eval_time": time, "expr": expression, "exp_samples": samples})
}

async fn check(lab: &Lab, cases: impl IntoIterator<Item = Vec<Value>>) -> Result {
    let rules = monitoring::rule_file(lab, &MEMBERS).await?;
    let suite = json!({
        "rule_files": [lab.write("rules.json", rules.to_string())?],
        "evaluation_interval": "1m",
        "tests": cases.into_iter().flatten().collect::<Value>(),
    });
    let suite = lab.write("suite.json", suite.to_string())?;
    let mut promtool = lab.tool("promtool")?;
    promtool.args(["test", "rules"]).arg(suite).run().await?;
    Ok(())
}
