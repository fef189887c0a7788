//! `plan -f` judges a manifest as an apply would, through any member, and stores nothing of it.

use anyhow::ensure;
use serde_json::{Value, json};

use super::{THREE, etcd, run, says, stateful_set};
use crate::lab::{self, Cluster, Lab, Output, PATIENCE, Result, Run, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_new_one_is_foreseen_through_a_follower_and_nothing_is_stored,
        a_refusal_ends_with_status_1_and_the_words_of_whoever_refuses,
    ]
}

async fn plan(cluster: &Cluster, text: impl ToString, flags: &[&str]) -> Result<Output> {
    let mut command = cluster.stretchplane();
    command.args(["plan", "-f", "-"]).args(flags);
    command.attempt_with(&text.to_string()).await
}

async fn a_new_one_is_foreseen_through_a_follower_and_nothing_is_stored(lab: Lab) -> Result {
    let group = lab.group(THREE).await?;
    group.create_namespace("data").await?;
    let follower = &group.others(group.leader().await?)[0].cluster;
    let stream = format!(
        "kind: Namespace\n---\n{}\n---\n{}",
        etcd("data", "orders", THREE),
        etcd("later", "billing", &["east"])
    );

    let phrases = [
        "Passing over 1 object of other kinds",
        "data/orders is new",
        "founding the engine, with orders-east-0, orders-north-0, orders-west-0",
        "later/billing is new",
        "has no namespace later yet",
    ];
    // A new leader takes a moment to hear from every member.
    eventually("the plan", PATIENCE, async || {
        says(&plan(follower, &stream, &[]).await?, 0, &phrases)
    })
    .await?;
    let plans = plan(follower, &stream, &["-o", "json"]).await?.stdout;
    let plans: Value = serde_json::from_str(&plans)?;
    let tolerance = |index: usize| plans[index]["faultTolerance"]["reason"].clone();
    assert_eq!([0, 1].map(tolerance), ["QuorumHolds", "EngineQuorumAtRisk"]);

    for name in THREE {
        let cluster = &group[name].cluster;
        for plural in ["stretchclusters", "nodepools", "statefulsets", "pods"] {
            ensure!(cluster.list(plural, "", "").await?.is_empty(), "{plural}");
        }
    }
    let history = run(follower, "history orders").await?;
    says(&history, 1, &["knows of no StretchCluster orders"])
}

async fn a_refusal_ends_with_status_1_and_the_words_of_whoever_refuses(lab: Lab) -> Result {
    let group = lab.group(&["east"]).await?;
    group.create_namespace("data").await?;
    let (east, orders) = (&group["east"].cluster, etcd("data", "orders", &["east"]));
    east.create("stretchclusters", "data", &orders).await?;
    stateful_set(east, "data", "orders-east").await?;
    let with = |field: &str, value: Value| {
        let mut manifest = orders.clone();
        manifest["spec"][field] = value;
        manifest
    };

    says(&plan(east, &orders, &[]).await?, 0, &["does not change"])?;
    let newer = with("image", json!("localhost/etcd:v3.6.12"));
    let change = r#"spec.image "localhost/etcd:v3.6.11" -> "localhost/etcd:v3.6.12""#;
    says(&plan(east, newer, &[]).await?, 0, &[change])?;
    let mut traded = with("paused", json!(false));
    traded["spec"]["pools"][0]["name"] = json!("other");
    let added_and_removed = ["spec.paused", "spec.pools[east]", "spec.pools[other]"];
    says(&plan(east, traded, &[]).await?, 0, &added_and_removed)?;

    let misspelt = with("config", json!({"quota-backend-byte": 1}));
    let too_much = json!({"requests": {"cpu": "2"}, "limits": {"cpu": "1"}});
    for (manifest, words) in [
        (
            &with("imagee", json!("etcd")),
            r#"unknown field "spec.imagee""#,
        ),
        (
            &with("engine", json!("redpanda")),
            "engine cannot be changed",
        ),
        (
            &with("resources", too_much),
            "must be less than or equal to cpu limit",
        ),
        (&etcd("data", "Orders", &["east"]), "metadata.name"),
        (&misspelt, "quota-backend-bytes"),
    ] {
        let output = plan(east, manifest, &[]).await?;
        says(&output, 1, &["would be refused", words])?;
    }
    says(
        &run(east, "plan -f nosuch.yaml").await?,
        1,
        &["nosuch.yaml"],
    )?;
    let astray = plan(east, etcd("data", "other", &["mars"]), &[]).await?;
    says(&astray, 1, &["Never ends", "not a member of the group"])?;
    let copy = async || east.get("stretchclusters", "data", "orders").await;
    assert_eq!(copy().await?["metadata"]["generation"], 1);

    let plans = plan(east, &misspelt, &["-o", "json"]).await?.stdout;
    let foreseen = serde_json::from_str::<Value>(&plans)?[0]["refusal"].take();
    ensure!(foreseen.is_string(), "{plans}");
    east.apply(&misspelt.to_string()).await?;
    eventually("status to say the same", PATIENCE, async || {
        let said = condition(&copy().await?, "Stalled")["message"].clone();
        ensure!(said == foreseen, "it says {said}, and not {foreseen}");
        Ok(())
    })
    .await
}
