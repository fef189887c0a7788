//! One odd manifest is refused by name, and troubles no other.

use anyhow::ensure;
use serde_json::{Value, json};

use super::deletion::delete;
use super::{MEMBERS, NAMESPACE, group, manifest, message, with};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        slips_in_a_store_are_named_for_each_engine,
        a_deeply_nested_spec_is_refused_alone_and_can_be_deleted,
        what_cannot_be_rendered_never_becomes_the_accepted_spec,
        a_spec_that_was_accepted_can_be_changed_and_a_huge_one_is_refused,
        a_group_is_full_by_bytes_too_and_still_takes_changes,
    ]
}

async fn a_deeply_nested_spec_is_refused_alone_and_can_be_deleted(lab: Lab) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let east = &group["east"];
    // As text, since the test's own JSON library could not read these either.
    let show = async |name: &str, path: &str| {
        let (namespace, output) = (format!("-n={NAMESPACE}"), format!("-o=jsonpath={path}"));
        let get = [
            "get",
            "stretchclusters",
            name,
            "--ignore-not-found",
            &namespace,
            &output,
        ];
        east.cluster.kubectl(&get).await
    };
    let depths = [70, 125, 130, 2000];
    for depth in depths {
        let deep = format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
        let manifest = with(
            manifest(&format!("deep-{depth}"), &MEMBERS),
            "config",
            json!({"x": "DEEP"}),
        );
        let mut create = east.cluster.tool("kubectl")?;
        create.args(["create", "--validate=false", "--filename=-"]);
        create
            .run_with(&manifest.to_string().replace(r#""DEEP""#, &deep))
            .await?;
    }
    // A new replica meets them in a list, and this one has met them in a watch.
    east.operator.terminate().await?;
    east.operator.start().await?;
    east.author(&manifest("orders", &MEMBERS)).await?;
    east.runs("orders").await?;

    let listed = east
        .cluster
        .stretchplane()
        .args(["status", "--all"])
        .attempt()
        .await?;
    ensure!(
        listed.stdout.contains("data/orders") && listed.stdout.contains("data/deep-2000"),
        "{}{}",
        listed.stdout,
        listed.stderr
    );
    for name in depths.map(|depth| format!("deep-{depth}")) {
        eventually(&format!("{name} to be refused"), PATIENCE, async || {
            let conditions = show(&name, "{.status.conditions}").await?;
            ensure!(
                conditions.contains("nested more than 64 levels"),
                "{conditions}"
            );
            Ok(())
        })
        .await?;
        let path = format!(
            "/apis/stretchplane.dev/v1alpha1/namespaces/{NAMESPACE}/stretchclusters/{name}"
        );
        east.cluster.kubectl(&["delete", "--raw", &path]).await?;
        eventually(&format!("{name} to go"), PATIENCE, async || {
            ensure!(show(&name, "{.metadata.name}").await?.is_empty());
            Ok(())
        })
        .await?;
    }
    delete(east, "orders").await?;
    east.lacks("stretchclusters", "orders").await
}

async fn what_cannot_be_rendered_never_becomes_the_accepted_spec(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let orders = manifest("orders", &["east"]);
    east.author(&orders).await?;
    east.runs("orders").await?;
    let pool = async || {
        east.cluster
            .get("nodepools", NAMESPACE, "orders-east")
            .await
    };
    let before = pool().await?;

    let upside_down = json!({"requests": {"memory": "2Gi"}, "limits": {"memory": "1Gi"}});
    for (field, value, cause) in [
        ("tls", json!({"extraNames": ["10.0.0.256"]}), "10.0.0.256"),
        (
            "resources",
            upside_down,
            "less than or equal to memory limit",
        ),
        (
            "podTemplate",
            json!({"priorityClassName": "No Such"}),
            "No Such",
        ),
    ] {
        let odd = with(orders.clone(), field, value);
        east.refuses(&odd, "InvalidSpec", cause).await?;
        assert_eq!(pool().await?["spec"], before["spec"], "{field}");

        let credentials = "orders-east-credentials";
        (east.cluster.delete("secrets", NAMESPACE, credentials)).await?;
        east.has("secrets", credentials, |_| true).await?;
    }
    Ok(())
}

fn with_config_of(bytes: usize, manifest: Value) -> Value {
    with(manifest, "config", json!({"cors": "x".repeat(bytes)}))
}

async fn a_spec_that_was_accepted_can_be_changed_and_a_huge_one_is_refused(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    let huge = with_config_of(1_000_000, manifest("huge", &["east"]));
    (east.cluster.create("stretchclusters", NAMESPACE, &huge)).await?;
    let refused = east.shows("huge", "Stalled=True/RecordTooLarge").await?;
    ensure!(message(&refused, "Stalled").contains("64 KiB; shorten spec.config"));
    assert_eq!(refused["spec"], huge["spec"]);
    delete(east, "huge").await?;
    east.lacks("stretchclusters", "huge").await?;

    let orders = with_config_of(30_000, manifest("orders", &["east"]));
    east.author(&orders).await?;
    east.runs("orders").await?;
    east.author(&with(orders, "image", json!("etcd:v3.6.12")))
        .await?;
    let has_image = |pool: &Value| pool["spec"].to_string().contains("etcd:v3.6.12");
    east.has("nodepools", "orders-east", has_image).await?;
    east.shows("orders", "Stalled=False").await.map(drop)
}

async fn a_group_is_full_by_bytes_too_and_still_takes_changes(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let east = &group["east"];
    // Each counts 72 times its 30 KB, so 22 of them fit 48 MiB.
    let wide = |number: usize| {
        let mut manifest = with_config_of(30_000, manifest(&format!("wide-{number}"), &["east"]));
        let pool = |at| json!({"name": format!("p{at}"), "member": "east", "replicas": 16});
        manifest["spec"]["pools"] = Value::from_iter((0..4).map(pool));
        with(manifest, "paused", json!(true))
    };
    for number in 0..22 {
        (east
            .cluster
            .create("stretchclusters", NAMESPACE, &wide(number)))
        .await?;
        let name = format!("wide-{number}");
        east.shows(&name, "Stalled=False SpecSynced=True").await?;
    }
    (east.refuses(&wide(22), "RecordTooLarge", "48 MiB of specs")).await?;

    let longer = json!({"spec": {"image": "registry.example.com/etcd:v3.6.12"}});
    (east
        .cluster
        .patch("stretchclusters", NAMESPACE, "wide-0", &longer))
    .await?;
    east.shows("wide-0", "Stalled=False SpecSynced=True")
        .await
        .map(drop)
}

async fn slips_in_a_store_are_named_for_each_engine(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    for (engine, image) in [("etcd", "etcd:v3.6.11"), ("postgres", "postgres:18")] {
        let sound = with(
            with(manifest(engine, &["east"]), "engine", json!(engine)),
            "image",
            json!(image),
        );
        let store = |url: &str| json!({"url": url, "secretName": "store"});
        let mut source = json!({"backup": store("s3://backups/shop")});
        source["backup"]["time"] = json!("2027-01-05 09:30:00");
        for (field, value, words) in [
            ("backup", store("backups/shop"), "spec.backup.url"),
            ("source", source, "spec.source.backup.time"),
        ] {
            group["east"]
                .refuses(&with(sound.clone(), field, value), "InvalidSpec", words)
                .await?;
        }
    }
    Ok(())
}
