//! The chart's monitoring objects and the dashboard. What the rules do is tested in `alerts`.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use anyhow::{Context, anyhow, ensure};
use serde_json::{Value, json};

use crate::lab::monitoring::{dashboard, items, object, render, rules};
use crate::lab::{self, Lab, Result, Run, Test};

const SWITCHES: [(&str, &[&str]); 4] = [
    (
        "enabled",
        &[
            "Service/stretchplane-metrics",
            "ServiceMonitor/stretchplane",
        ],
    ),
    ("brokersEnabled", &["ServiceMonitor/stretchplane-brokers"]),
    ("rulesEnabled", &["PrometheusRule/stretchplane"]),
    ("dashboardEnabled", &["ConfigMap/stretchplane-dashboard"]),
];

const BROKERS: &str = r#"job="stretchplane-brokers""#;

pub fn tests() -> Vec<Test> {
    lab::tests![
        each_object_is_behind_its_own_value,
        a_release_label_reaches_every_object_that_is_selected,
        the_service_monitor_finds_every_replica_under_the_job_that_the_rules_match,
        the_selector_and_the_runbook_address_reach_every_rule,
        an_api_server_accepts_the_objects,
        the_chart_ships_the_dashboard_in_the_docs,
        the_dashboard_fits_grafanas_schema,
        every_panel_explains_itself,
    ]
}

async fn each_object_is_behind_its_own_value(lab: Lab) -> Result {
    let names = async |values| {
        let objects = render(&lab, values).await?;
        anyhow::Ok(objects.iter().map(kind_and_name).collect::<BTreeSet<_>>())
    };
    let plain = names(json!({})).await?;
    for (switch, expected) in SWITCHES {
        let with = names(json!({"monitoring": {switch: true}})).await?;
        let added: Vec<_> = with.difference(&plain).collect();
        assert_eq!(added, expected, "{switch}");
    }
    Ok(())
}

async fn a_release_label_reaches_every_object_that_is_selected(lab: Lab) -> Result {
    let objects = everything(&lab, json!({"labels": {"release": "prometheus"}})).await?;
    let selected = |key: &str, value: &str| -> BTreeSet<_> {
        let labelled = |object: &&Value| object["metadata"]["labels"][key] == value;
        objects.iter().filter(labelled).map(kind_and_name).collect()
    };
    let expected = SWITCHES.iter().filter_map(|(_, names)| names.last());
    let expected = expected.map(ToString::to_string).collect();
    assert_eq!(selected("release", "prometheus"), expected);
    let dashboards = ["ConfigMap/stretchplane-dashboard".into()].into();
    assert_eq!(selected("grafana_dashboard", "1"), dashboards);
    Ok(())
}

async fn the_service_monitor_finds_every_replica_under_the_job_that_the_rules_match(
    lab: Lab,
) -> Result {
    let objects = everything(&lab, json!({})).await?;
    let monitor = &object(&objects, "ServiceMonitor", "stretchplane")?["spec"];
    let pod = &object(&objects, "Deployment", "stretchplane")?["spec"]["template"];
    let services: Vec<_> = objects
        .iter()
        .filter(|object| object["kind"] == "Service")
        .filter(|service| selects(&monitor["selector"]["matchLabels"], service))
        .collect();
    let [service] = services[..] else {
        anyhow::bail!("the ServiceMonitor selects {} Services", services.len());
    };
    ensure!(selects(&service["spec"]["selector"], pod));

    let endpoint = &monitor["endpoints"][0];
    let port = named(&service["spec"]["ports"], &endpoint["port"])?;
    let container = &pod["spec"]["containers"][0];
    let port = named(&container["ports"], &port["targetPort"])?;
    assert_eq!(port["containerPort"], 8080);

    let label = |name: &str| {
        let rule = items(&endpoint["relabelings"]).find(|rule| rule["targetLabel"] == name);
        rule.map_or(&Value::Null, |rule| &rule["replacement"])
    };
    assert_eq!(label("operator_member"), "east");
    ensure_every_series_is_matched_by(&objects, &format!("job={}", label("job")))
}

async fn the_selector_and_the_runbook_address_reach_every_rule(lab: Lab) -> Result {
    let matchers = r#"app="stretchplane", env=~"prod|edge""#;
    let url = "https://wiki.example.com/stretchplane?v=1";
    // PromQL's braces are easily copied along with the matchers.
    let values = json!({"selector": format!("{{{matchers}}}"), "runbookUrl": url});
    let objects = everything(&lab, values).await?;
    ensure_every_series_is_matched_by(&objects, matchers)?;

    let file = &object(&objects, "PrometheusRule", "stretchplane")?["spec"];
    for rule in rules(file) {
        if let Some(alert) = rule["alert"].as_str() {
            let expected = format!("{url}#{}", alert.to_lowercase());
            assert_eq!(rule["annotations"]["runbook_url"], expected);
        }
    }
    let mut promtool = lab.tool("promtool")?;
    promtool.args(["check", "rules", "--lint-fatal"]);
    let file = lab.write("rules.json", file.to_string())?;
    promtool.arg(file).run().await?;
    Ok(())
}

async fn an_api_server_accepts_the_objects(lab: Lab) -> Result {
    let crds = ["prometheusrules", "servicemonitors"]
        .map(|plural| lab::outside_schema(&format!("crds/monitoring.coreos.com_{plural}.yaml")));
    let crds = crds.into_iter().collect::<Result<Vec<_>>>()?;
    let cluster = lab.bare_cluster("east").await?;
    cluster.create_namespace("stretchplane").await?;
    for crd in crds {
        cluster.install_crds(&read_to_string(crd)?).await?;
    }
    let create = async |objects: &[Value]| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let mut kubectl = cluster.tool("kubectl")?;
        kubectl.args(["create", "--dry-run=server", "--validate=strict", "-f=-"]);
        kubectl.run_with(&list.to_string()).await
    };

    let objects = everything(&lab, json!({"labels": {"release": "prometheus"}})).await?;
    assert_eq!(create(&objects).await?.lines().count(), objects.len());

    let mut broken = object(&objects, "PrometheusRule", "stretchplane")?.clone();
    broken["spec"]["groups"][1]["rules"][0]["for"] = "soon".into();
    let refusal = create(&[broken]).await.err();
    let refusal = refusal.context("the API server is not validating")?;
    ensure!(refusal.to_string().contains("rules[0].for"), refusal);
    Ok(())
}

async fn the_chart_ships_the_dashboard_in_the_docs(lab: Lab) -> Result {
    let objects = everything(&lab, json!({})).await?;
    let data = &object(&objects, "ConfigMap", "stretchplane-dashboard")?["data"];
    let shipped = data["stretchplane-operator.json"].as_str();
    ensure!(
        serde_json::from_str::<Value>(shipped.unwrap_or_default())? == dashboard()?,
        "the chart's dashboard is stale; run `make dashboard`"
    );
    Ok(())
}

async fn the_dashboard_fits_grafanas_schema(_: Lab) -> Result {
    let path = lab::outside_schema("grafana/dashboard.jsonschema.json")?;
    let mut schemas = boon::Schemas::new();
    let schema = boon::Compiler::new()
        .compile(&path.to_string_lossy(), &mut schemas)
        .map_err(|error| anyhow!("{error:#}"))?;
    let validate = |dashboard: &Value| {
        let result = schemas.validate(dashboard, schema);
        result.map_err(|error| anyhow!("{error:#}"))
    };
    let mut dashboard = dashboard()?;
    validate(&dashboard)?;
    dashboard["panels"][1]["fieldConfig"]["defaults"]["units"] = "s".into();
    ensure!(validate(&dashboard).is_err(), "panels are not validated");
    Ok(())
}

async fn every_panel_explains_itself(_: Lab) -> Result {
    let dashboard = dashboard()?;
    let (rows, panels): (Vec<_>, Vec<_>) =
        items(&dashboard["panels"]).partition(|panel| panel["type"] == "row");
    assert_eq!(rows.len(), 7);
    let ids: BTreeSet<_> = items(&dashboard["panels"])
        .map(|panel| panel["id"].as_u64())
        .collect();
    assert_eq!(ids.len(), rows.len() + panels.len(), "ids repeat");

    let is_text = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
    for panel in panels {
        let title = &panel["title"];
        ensure!(is_text(&panel["description"]), "{title} has no description");
        let unit = &panel["fieldConfig"]["defaults"]["unit"];
        ensure!(is_text(unit), "{title} has no unit");
        assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
        ensure!(panel["targets"][0].is_object(), "{title} has no query");
        for target in items(&panel["targets"]) {
            ensure!(is_text(&target["legendFormat"]), "{title} has no legend");
            ensure_matched_by(&target["expr"], r#"job=~"$job""#)?;
        }
    }
    Ok(())
}

/// The chart with every monitoring object switched on.
async fn everything(lab: &Lab, mut monitoring: Value) -> Result<Vec<Value>> {
    for (switch, _) in SWITCHES {
        monitoring[switch] = true.into();
    }
    render(lab, json!({"monitoring": monitoring})).await
}

fn ensure_every_series_is_matched_by(objects: &[Value], matchers: &str) -> Result {
    let file = &object(objects, "PrometheusRule", "stretchplane")?["spec"];
    assert_eq!(rules(file).count(), 4 + 31);
    rules(file).try_for_each(|rule| ensure_matched_by(&rule["expr"], matchers))
}

/// A selector with no braces at all escapes this, and is caught in `alerts`.
fn ensure_matched_by(expression: &Value, matchers: &str) -> Result {
    let selectors: Vec<_> = expression
        .as_str()
        .unwrap_or_default()
        .split('{')
        .skip(1)
        .collect();
    let is_matched = |rest: &&str| rest.starts_with(matchers) || rest.starts_with(BROKERS);
    ensure!(
        !selectors.is_empty() && selectors.iter().all(is_matched),
        "a series in {expression} is not matched by {matchers}"
    );
    Ok(())
}

fn selects(selector: &Value, object: &Value) -> bool {
    let mut wanted = selector.as_object().into_iter().flatten();
    wanted.all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

fn named<'a>(ports: &'a Value, name: &Value) -> Result<&'a Value> {
    let port = items(ports).find(|port| port["name"] == *name);
    port.with_context(|| format!("no port is named {name} in {ports}"))
}

fn kind_and_name(object: &Value) -> String {
    let parts = [&object["kind"], &object["metadata"]["name"]];
    parts
        .map(|part| part.as_str().unwrap_or_default())
        .join("/")
}
