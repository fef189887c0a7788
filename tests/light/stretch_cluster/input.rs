//! One odd manifest is refused by name, and troubles no other.

use anyhow::ensure;
use serde_json::json;

use super::deletion::delete;
use super::{MEMBERS, NAMESPACE, group, manifest, with};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![a_deeply_nested_spec_is_refused_alone_and_can_be_deleted]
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
