//! A setting either works or is refused.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{NAMESPACE, group, manifest, with};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        what_etcd_would_ignore_or_die_of_is_refused_and_the_rest_converted,
        a_key_that_the_spec_in_force_has_is_only_warned_of,
    ]
}

fn orders(field: &str, value: Value) -> Value {
    with(manifest("orders", &["east"]), field, value)
}

async fn what_etcd_would_ignore_or_die_of_is_refused_and_the_rest_converted(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let variable = json!({"name": "ETCD_QUOTA_BACKEND_BYTES", "value": "4294967296"});
    for (field, value, cause) in [
        (
            "config",
            json!({"quota-backend-byte": 1}),
            "the nearest is quota-backend-bytes",
        ),
        (
            "config",
            json!({"auto-compaction-retention": "weekly"}),
            "a duration such as 1h or 7d",
        ),
        (
            "podTemplate",
            json!({"env": [variable]}),
            "spec.config.quota-backend-bytes",
        ),
    ] {
        (east.refuses(&orders(field, value), "InvalidSpec", cause)).await?;
    }
    assert_eq!(east.children("orders").await?, Vec::<Value>::new());

    let config = json!({"quota-backend-bytes": "8Gi", "auto-compaction-retention": "7d"});
    east.author(&orders("config", config)).await?;
    east.runs("orders").await?;
    let files = json!(east.cluster.list("configmaps", NAMESPACE, "").await?).to_string();
    ensure!(
        files.contains("8589934592") && files.contains("604800s"),
        "{files}"
    );
    Ok(())
}

async fn a_key_that_the_spec_in_force_has_is_only_warned_of(lab: Lab) -> Result {
    const WARNING: &str = "spec.config.quota-backend-byte is not a setting of etcd";
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let misspelt = orders("config", json!({"quota-backend-byte": 1}));
    let forced = json!(["quota-backend-byte"]);
    (east.author(&with(misspelt.clone(), "uncheckedConfig", forced))).await?;
    east.runs("orders").await?;

    (east.author(&with(misspelt, "image", json!("etcd:v3.6.12")))).await?;
    let has_image = |pool: &Value| pool["spec"].to_string().contains("etcd:v3.6.12");
    east.has("nodepools", "orders-east", has_image).await?;
    eventually("the Event", PATIENCE, async || {
        let events = east.cluster.list("events", NAMESPACE, "").await?;
        let told = events.iter().find(|it| it["reason"] == "SettingIgnored");
        ensure!(json!(told).to_string().contains(WARNING), "{told:?}");
        Ok(())
    })
    .await?;
    let checked = east.cluster.stretchplane().arg("check").attempt().await?;
    let words = Vec::from_iter(checked.stdout.split_whitespace()).join(" ");
    ensure!(words.contains(WARNING), "{words}");
    Ok(())
}
