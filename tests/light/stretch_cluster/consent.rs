//! What a member gives, gets and keeps: pods, keys, namespaces and a CA of the user's.

use anyhow::ensure;
use serde_json::{Value, json};

use super::deletion::claim_volume;
use super::{MEMBERS, NAMESPACE, group, manifest, message, with};
use crate::lab::company::Company;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        a_member_gives_no_privilege_unasked_and_gets_no_key_that_it_does_not_need,
        a_removed_member_gives_up_its_keys_and_loses_nothing_if_it_is_readmitted,
        members_that_watch_different_namespaces_say_so_and_harm_nothing,
        a_ca_that_cannot_be_used_is_named_with_its_cause_and_founds_nothing,
    ]
}

fn has_keys(secret: &Value) -> bool {
    secret["data"]["secrets.json"].is_string()
}

async fn a_member_gives_no_privilege_unasked_and_gets_no_key_that_it_does_not_need(
    lab: Lab,
) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let [east, west, north] = MEMBERS.map(|name| &group[name]);
    let template = json!({"containerSecurityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}});
    let orders = with(
        manifest("orders", &["east", "west"]),
        "podTemplate",
        template,
    );
    east.refuses(
        &orders,
        "NoConsent",
        "the pods in west would get the capability SYS_ADMIN",
    )
    .await?;
    assert_eq!(west.children("orders").await?, [Value::Null; 0]);

    let label = json!({"metadata": {"labels": {"stretchplane.dev/trust-members": "true"}}});
    west.cluster
        .patch("namespaces", "", NAMESPACE, &label)
        .await?;
    west.runs("orders").await?;
    west.has("secrets", "orders-shared", has_keys).await?;
    north
        .has("secrets", "orders-shared", |it| !has_keys(it))
        .await
        .map(drop)
}

async fn a_removed_member_gives_up_its_keys_and_loses_nothing_if_it_is_readmitted(
    lab: Lab,
) -> Result {
    let group = group(&lab, &MEMBERS).await?;
    let (east, north) = (&group["east"], &group["north"]);
    east.author(&manifest("orders", &MEMBERS)).await?;
    east.author(&manifest("other", &["east"])).await?;
    let set = north.runs("orders").await?;
    claim_volume(north, "orders").await?;
    north.has("secrets", "other-shared", |_| true).await?;
    let keys =
        north.has("secrets", "orders-shared", has_keys).await?["data"]["secrets.json"].take();

    let run = async |line: &str| {
        east.cluster
            .stretchplane()
            .args(line.split(' '))
            .run()
            .await
    };
    let said = run("member remove north --yes").await?;
    ensure!(
        said.contains("stretchplane rotate data/orders --ca"),
        "{said}"
    );
    north
        .has("secrets", "orders-shared", |it| !has_keys(it))
        .await?;
    north.lacks("stretchclusters", "other").await?;
    eventually("what it does not need to go", PATIENCE, async || {
        let left = north.children("other").await?;
        ensure!(left.is_empty(), "it has {left:?}");
        Ok(())
    })
    .await?;

    run("member readmit north").await?;
    north
        .has("secrets", "orders-shared", |it| {
            it["data"]["secrets.json"] == keys
        })
        .await?;
    assert_eq!(
        north.runs("orders").await?["metadata"]["uid"],
        set["metadata"]["uid"]
    );
    Ok(())
}

async fn members_that_watch_different_namespaces_say_so_and_harm_nothing(lab: Lab) -> Result {
    let mut group = lab.unstarted_group(&MEMBERS).await?;
    group["east"]
        .operator
        .arguments
        .push("--watch-namespace=other, data,".into());
    group["north"]
        .operator
        .arguments
        .push("--watch-namespace=other".into());
    group.create_namespace(NAMESPACE).await?;
    group.start().await?;
    let [east, west, north] = MEMBERS.map(|name| &group[name]);

    east.author(&manifest("orders", &["east", "west"])).await?;
    let set = west.runs("orders").await?;
    east.refuses(
        &manifest("orders", &MEMBERS),
        "NotManaged",
        "the operator in north does not watch the namespace data",
    )
    .await?;
    assert_eq!(
        west.runs("orders").await?["metadata"]["uid"],
        set["metadata"]["uid"]
    );

    north.author(&manifest("stray", &["north"])).await?;
    let copy = north
        .has("stretchclusters", "stray", |it| {
            message(it, "Ready").contains("add it to watchNamespaces")
        })
        .await?;
    ensure!(copy["metadata"]["finalizers"].is_null());
    let screen = north
        .cluster
        .stretchplane()
        .arg("status")
        .attempt()
        .await?
        .stdout;
    ensure!(
        screen.contains("data/stray") && screen.contains("watchNamespaces"),
        "{screen}"
    );
    for name in ["orders", "stray"] {
        assert_eq!(north.children(name).await?, [Value::Null; 0]);
    }
    Ok(())
}

async fn a_ca_that_cannot_be_used_is_named_with_its_cause_and_founds_nothing(lab: Lab) -> Result {
    let group = group(&lab, &["east"]).await?;
    let (east, company) = (&group["east"], Company::new()?);
    let orders = with(
        manifest("orders", &["east"]),
        "tls",
        json!({"authoritySecretName": "team"}),
    );
    east.refuses(&orders, "AuthorityUnusable", "it does not exist")
        .await?;
    east.cluster
        .create("secrets", NAMESPACE, &json!({"metadata": {"name": "team"}}))
        .await?;

    let good = company.issue("team", |_| {})?;
    let mut mismatched = company.issue("team", |_| {})?;
    mismatched["tls.key"] = good["tls.key"].clone();
    let offer = async |files| {
        east.cluster
            .patch("secrets", NAMESPACE, "team", &json!({"stringData": files}))
            .await
    };
    for (files, words) in [
        (
            company.issue("team", |it| it.not_after = rcgen::date_time_ymd(2001, 1, 1))?,
            "is valid only from",
        ),
        (
            company.issue("team", |it| it.is_ca = rcgen::IsCa::NoCa)?,
            "is not a CA's",
        ),
        (mismatched, "key"),
    ] {
        offer(files).await?;
        east.has("stretchclusters", "orders", |it| {
            message(it, "Stalled").contains(words)
        })
        .await?;
        assert_eq!(east.children("orders").await?, [Value::Null; 0]);
    }
    offer(good.clone()).await?;
    let brokers = east
        .has("secrets", "orders-east-credentials", |_| true)
        .await?;
    let trusted: k8s_openapi::ByteString =
        serde_json::from_value(brokers["data"]["ca.crt"].clone())?;
    assert_eq!(
        String::from_utf8(trusted.0)?,
        good["tls.crt"],
        "brokers trust it alone, and not its root"
    );
    let second = with(
        manifest("second", &["east"]),
        "tls",
        orders["spec"]["tls"].clone(),
    );
    east.refuses(&second, "AuthorityUnusable", "data/orders uses this CA")
        .await
}
