//! Patroni on the JSON gateway, through a drain of every member at once and an image with no version.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Scene, policy};
use crate::lab::full::{EtcdClient, Node};
use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually, tools};

pub fn tests() -> Vec<Test> {
    lab::tests![patroni_keeps_its_leader_while_every_member_is_drained_at_once]
}

async fn patroni_keeps_its_leader_while_every_member_is_drained_at_once(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, mut orders) = (world.store().await?, world.etcd("orders"));
    orders.spec["backup"] = s3.at("orders");
    orders.spec["clients"] = json!([{"name": "patroni", "password": true, "grants": [{"prefix": "/service/", "access": "ReadWrite"}]}]);
    let mut scene = Scene::found(&world, orders).await?;
    scene.reaches("BackedUp=True").await?;
    policy::the_manuals_fit_the_real_pods(&scene).await?;

    let patroni = scene.orders.named_client(scene.east, "patroni").await?;
    let process = lab.spawn("patroni", &mut patroni_command(&lab, scene.east, &patroni)?)?;
    let leader = process.until("Patroni to lead", async || {
        let (keys, _) = scene.client.dump("/service/db/leader").await?;
        keys[0]["create_revision"]
            .as_i64()
            .context("there is no leader")
    });
    let leader = leader.await?;

    let (before, writer) = (
        scene.orders.containers().await?,
        scene.client.keep_writing(),
    );
    let drains = try_join_all(world.nodes.iter().map(|node| drain(node, &world.namespace)));
    let drained = scene.one_at_a_time(drains).await;
    try_join_all(world.nodes.iter().map(|node| cordon(node, false))).await?;
    drained?;
    scene.orders.ready().await?;
    assert_eq!(scene.restarted_since(&before).await?.len(), 3);
    scene.client.has_all(&writer.stop().await?).await?;
    assert_eq!(
        scene.client.dump("/service/db/leader").await?.0[0]["create_revision"],
        leader
    );

    an_image_with_no_version_is_asked_for_it(&mut scene).await?;
    process.terminate();
    process.exited().await.map(drop)
}

fn patroni_command(lab: &Lab, node: &Node, client: &EtcdClient) -> Result<std::process::Command> {
    let program = tools::older("patroni", "patroni")?;
    let (file, read) = (
        |name| client.files.join(name),
        |name| std::fs::read_to_string(client.files.join(name)),
    );
    let config = json!({
        "scope": "db",
        "name": "first",
        "restapi": {"listen": "127.0.0.1:8008", "connect_address": format!("{}:8008", node.address)},
        "etcd3": {
            "hosts": client.endpoints.replace("https://", ""), "protocol": "https",
            "cacert": file("ca.crt"), "cert": file("tls.crt"), "key": file("tls.key"),
            "username": read("username")?, "password": read("password")?,
        },
        "bootstrap": {"dcs": {}},
        "postgresql": {
            "listen": "127.0.0.1:5432", "connect_address": format!("{}:5432", node.address),
            "data_dir": lab.dir().join("postgres"), "bin_dir": program.parent(), "pgpass": lab.dir().join("pgpass"),
            "parameters": {"unix_socket_directories": ""},
            "pg_hba": ["host all all 127.0.0.1/32 trust", "host replication all 127.0.0.1/32 trust"],
            "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "replicator"}},
        },
    });
    // PostgreSQL will not run as root, and the node's /proc does not show this process.
    let mut command = node.command("unshare");
    command
        .args([
            "--mount-proc",
            "unshare",
            "--user",
            "--map-user=nobody",
            "--map-group=65534",
        ])
        .arg(program);
    command.arg(lab.write("patroni.yaml", config.to_string())?);
    Ok(command)
}

async fn cordon(node: &Node, is_cordoned: bool) -> Result<Value> {
    node.patch(
        "nodes",
        "",
        &node.name,
        &json!({"spec": {"unschedulable": is_cordoned}}),
    )
    .await
}

/// As `kubectl drain`, but more eager, and the node is given back once its broker has gone.
async fn drain(node: &Node, namespace: &str) -> Result {
    cordon(node, true).await?;
    let pod = format!("orders-{}-0", node.name);
    let uid = node.get("pods", namespace, &pod).await?["metadata"]["uid"].take();
    let path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction");
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let evict = async {
        while node
            .request(http::Method::POST, &path, Some(&eviction))
            .await
            .is_err()
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE * 3, evict)
        .await
        .with_context(|| format!("{pod} is never evicted"))?;
    eventually("its broker to go", PATIENCE, async || {
        ensure!(node.get("pods", namespace, &pod).await?["metadata"]["uid"] != uid);
        Ok(())
    })
    .await?;
    cordon(node, false).await.map(drop)
}

async fn an_image_with_no_version_is_asked_for_it(scene: &mut Scene<'_>) -> Result {
    let before = scene.orders.containers().await?;
    let image = "localhost/etcd:older";
    scene
        .world
        .add_image(&tools::older("etcd-3.4", "etcd")?, "etcd", image)
        .await?;
    scene.orders.spec["image"] = json!(image);
    scene.apply().await?;
    scene
        .reaches("Available=True Stalled=True/UnsupportedVersion")
        .await?;
    scene.says("Stalled", "cannot be rolled back").await?;
    assert_eq!(scene.orders.containers().await?, before);
    Ok(())
}
