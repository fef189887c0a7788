//! The main job: one manifest, one etcd across three clusters, and the loss of any one of them.

mod readme;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use self::readme::the_readme_leads_to_a_healthy_stretch_cluster;
use crate::lab::monitoring::items;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, condition, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![
        the_readme_leads_to_a_healthy_stretch_cluster,
        data_is_served_and_status_is_true_when_the_leaders_cluster_dies,
        brokers_without_tls_are_named_before_they_are_ready_and_survive_a_cold_start,
    ]
}

async fn data_is_served_and_status_is_true_when_the_leaders_cluster_dies(lab: Lab) -> Result {
    let world = lab.world().await?;
    let orders = world.etcd("orders");
    // The worst case: the cluster that dies also has the only authored copy.
    let doomed = world.settled().await?;
    let survivors = world.others(doomed);
    orders.apply(doomed).await?;
    let healthy = orders.ready().await?;
    for count in [
        "replicas",
        "readyReplicas",
        "updatedReplicas",
        "brokerCount",
    ] {
        assert_eq!(healthy[count], 3, "{count}");
    }
    let founded = [
        "Ready=False Progressing=True/Bootstrapping",
        "Ready=True Available=True",
    ];
    world
        .timeline
        .passes_through(&doomed.name, &founded)
        .await?;

    let client = orders.client(doomed).await?;
    ensure!(
        client.endpoints.starts_with("https://"),
        "TLS is off: {}",
        client.endpoints
    );
    client.only(&doomed.name)?.put("order", "shipped").await?;

    let outage = world.timeline.from_now();
    doomed.kill().await?;
    world.leader_among(&survivors).await?;
    for node in &survivors {
        let client = orders.client(node).await?;
        assert_eq!(client.only(&node.name)?.get("order").await?, "shipped");
        client.put(&node.name, "written in the outage").await?;

        let state = "Ready=False Available=True Degraded=True/ClusterUnreachable";
        let status = orders.reaches(node, state).await?;
        assert_eq!(status["readyReplicas"], 2);
        assert_eq!(member(&status, &doomed.name)?["reachable"], false);
        let degraded = condition(&orders.copy(node).await?, "Degraded")["message"].to_string();
        ensure!(
            degraded.contains(&*doomed.name),
            "it does not name the lost one: {degraded}"
        );
    }

    doomed.boot().await?;
    let healed = orders.ready().await?;
    assert_eq!(healed["clusterId"], healthy["clusterId"]);
    let returned = orders.client(doomed).await?.only(&doomed.name)?;
    for node in &survivors {
        assert_eq!(returned.get(&node.name).await?, "written in the outage");
        let states = [
            "Ready=False Available=True Degraded=True",
            "Ready=True Degraded=False",
        ];
        outage.passes_through(&node.name, &states).await?;
    }
    world.settled().await?;
    world
        .timeline
        .always("Ready meant three ready brokers", |change| {
            !change.is("Ready=True") || change.status["readyReplicas"] == 3
        })?;
    outage.always(
        "nothing was bootstrapped again, and nothing stalled",
        |change| !change.is("Progressing=True/Bootstrapping") && !change.is("Stalled=True"),
    )
}

async fn brokers_without_tls_are_named_before_they_are_ready_and_survive_a_cold_start(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let east = &world["east"];
    let mut orders = world.etcd("orders");
    orders.spec["tls"] = json!({"enabled": false});
    // A pod whose image is missing has an address, and can never be ready.
    orders.spec["image"] = json!(format!("{}-missing", world.images.etcd));
    orders.spec["podTemplate"] = json!({"imagePullPolicy": "Never"});
    orders.apply(east).await?;
    for (home, asker) in world
        .nodes
        .iter()
        .flat_map(|a| world.nodes.iter().map(move |b| (a, b)))
    {
        let name = format!("orders-{}-0.{}.svc", home.name, world.namespace);
        eventually(
            &format!("{name} to resolve in {}", asker.name),
            PATIENCE,
            async || {
                let pod = orders.pods(home).await?.pop().context("it has no pod")?;
                let address = pod["status"]["podIP"]
                    .as_str()
                    .context("it has no address")?;
                let answer = asker.command("getent").args(["hosts", &name]).run().await?;
                ensure!(
                    answer.split_whitespace().next() == Some(address),
                    "it is {answer}"
                );
                assert_eq!(condition(&pod, "Ready")["status"], "False");
                Ok(())
            },
        )
        .await?;
    }
    world
        .timeline
        .always("it was not Ready", |change| !change.is("Ready=True"))?;

    orders.spec["image"] = json!(world.images.etcd);
    orders.apply(east).await?;
    let before = orders.ready().await?;
    let client = orders.client(east).await?;
    ensure!(
        client.endpoints.starts_with("http://"),
        "TLS is on: {}",
        client.endpoints
    );
    client.put("order", "shipped").await?;

    let (cold, old) = (world.timeline.from_now(), orders.containers().await?);
    for node in &world.nodes {
        let pod = format!("orders-{}-0", node.name);
        node.delete("pods", &world.namespace, &pod).await?;
    }
    cold.passes_through("west", &["Ready=False", "Ready=True"])
        .await?;
    assert_eq!(orders.ready().await?["clusterId"], before["clusterId"]);
    let new = orders.containers().await?;
    ensure!(
        old.iter().all(|(pod, id)| new[pod] != *id),
        "some broker never stopped"
    );
    assert_eq!(
        orders.client(&world["north"]).await?.get("order").await?,
        "shipped"
    );
    Ok(())
}

fn member<'a>(status: &'a Value, name: &str) -> Result<&'a Value> {
    let found = items(&status["members"]).find(|member| member["name"] == name);
    found.with_context(|| format!("the status has no member {name}"))
}
