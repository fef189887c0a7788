//! A stretched etcd of three brokers: restoring it in place, and replaying its changes.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use serde_json::json;

use crate::lab::full::{Node, Stretch, World};
use crate::lab::{self, Lab, PATIENCE, Result, Run, S3, Targets, eventually, median};
use crate::load::Client;

const ROUNDS: usize = 7;
const REPLAYED: u32 = 20_000;

pub async fn measure(lab: &Lab, snapshot: &Path, targets: &mut Targets) -> Result {
    let world = lab.world().await?;
    let (s3, east) = (world.store().await?, &world["east"]);
    s3.curl(lab, "seed.db")?
        .arg("--upload-file")
        .arg(snapshot)
        .run()
        .await?;
    let mut orders = world.etcd("orders");
    orders.spec["source"] = json!({"snapshot": s3.in_plain_http("seed.db")});
    orders.spec["backup"] = s3.in_plain_http("orders");
    // A verification would run beside whatever is being timed.
    orders.spec["backup"]["verifySchedule"] = json!("");
    orders.apply(east).await?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        at_rest(&orders, east).await?;
        let mut prune = east.stretchplane();
        prune.args(["prune", &orders.key(), "--yes"]).run().await?;
        theirs.push(by_script(lab, &world, &s3, round).await?);
        ours.push(by_operator(&orders, east).await?);
    }
    println!("a restore: ours {ours:.1?}, by script {theirs:.1?}");
    let worst = ours.into_iter().max().unwrap_or_default();
    targets.ratio(
        "the worst restore, against the script's median",
        worst,
        median(theirs),
        1.2,
    );
    at_rest(&orders, east).await?;
    replay(lab, &world, &orders, &s3, targets).await
}

async fn at_rest(orders: &Stretch<'_>, east: &Node) -> Result {
    orders.ready().await?;
    orders.reaches(east, "BackedUp=True").await.map(drop)
}

/// From the command until the restored engine has taken a client's write through its Service.
async fn by_operator(orders: &Stretch<'_>, east: &Node) -> Result<Duration> {
    let mut client = orders.client(east).await?;
    let namespace = orders.manifest()["metadata"]["namespace"].clone();
    client.endpoints = format!(
        "https://orders.{}.svc:2379",
        namespace.as_str().unwrap_or_default()
    );
    let old = orders.copy(east).await?["status"]["clusterId"].clone();

    let (began, mut restore) = (Instant::now(), east.stretchplane());
    let served = async {
        eventually("a new engine", PATIENCE * 2, async || {
            let id = orders.copy(east).await?["status"]["clusterId"].clone();
            ensure!(id.is_string() && id != old);
            Ok(())
        })
        .await?;
        client.put("order", "shipped").await?;
        Ok(began.elapsed())
    };
    let (_, took) = tokio::try_join!(
        restore
            .args(["restore", &orders.key(), "--latest", "--yes"])
            .run(),
        served
    )?;
    Ok(took)
}

/// It has no old brokers to stop, and no TLS. It downloads once, and does the rest side by side.
async fn by_script(lab: &Lab, world: &World, s3: &S3, round: usize) -> Result<Duration> {
    let peer_url = |node: &Node| format!("http://{}:12380", node.address);
    let members = Vec::from_iter(
        world
            .nodes
            .iter()
            .map(|node| format!("{}={}", node.name, peer_url(node))),
    );
    let (folder, name) = (lab.dir().join("script"), format!("by-script-{round}"));
    std::fs::create_dir(&folder)?;

    let began = Instant::now();
    s3.curl(lab, "seed.db")?
        .arg("--output")
        .arg(folder.join("seed.db"))
        .run()
        .await?;
    let start = async |node: &Node| {
        let mut restore = lab.tool("etcdutl")?;
        restore.current_dir(&folder).args([
            "snapshot",
            "restore",
            "seed.db",
            "--name",
            &node.name,
            "--data-dir",
            &node.name,
        ]);
        restore
            .args([
                "--initial-cluster",
                &members.join(","),
                "--initial-advertise-peer-urls",
                &peer_url(node),
            ])
            .run()
            .await?;
        let clients = format!("http://{}:12379", node.address);
        let pod = json!({"metadata": {"name": name}, "spec": {
            "hostNetwork": true,
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsUser": 0},
            "volumes": [{"name": "data", "hostPath": {"path": folder.join(&*node.name)}}],
            "containers": [{
                "name": "etcd",
                "image": world.images.etcd,
                "args": [
                    "--name", node.name, "--data-dir=/data", "--listen-peer-urls", peer_url(node),
                    "--listen-client-urls", clients, "--advertise-client-urls", clients,
                ],
                "resources": {"requests": {"cpu": "200m"}},
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
        }});
        node.create("pods", &world.namespace, &pod).await
    };
    try_join_all(world.nodes.iter().map(start)).await?;
    let endpoint = format!("--endpoints={}:12379", world["east"].address);
    eventually("the script's etcd", PATIENCE, async || {
        lab.tool("etcdctl")?
            .args([&endpoint, "--command-timeout=1s", "put", "order", "shipped"])
            .run()
            .await
    })
    .await?;
    let took = began.elapsed();

    for node in &world.nodes {
        node.kubectl(&["--namespace", &world.namespace, "delete", "pod", &name])
            .await?;
    }
    std::fs::remove_dir_all(folder)?;
    Ok(took)
}

/// The very writes that one client has made to the engine's leader are replayed.
async fn replay(
    lab: &Lab,
    world: &World,
    orders: &Stretch<'_>,
    s3: &S3,
    targets: &mut Targets,
) -> Result {
    let status = orders.ready().await?;
    let leader = lab::monitoring::items(&status["brokers"])
        .find(|it| it["isLeader"] == true)
        .context("no leader")?;
    let node = &world[leader["member"].as_str().unwrap_or_default()];
    let address = orders.pods(node).await?[0]["status"]["podIP"]
        .as_str()
        .context("it has no address")?
        .parse()?;
    let client = orders.client(node).await?;
    let live = Client::secure(SocketAddr::new(address, 2379), &client.files)
        .await?
        .rate(REPLAYED)
        .await?;

    let bystander = lab
        .etcd(
            &lab::tools::find("etcd")?,
            &lab.dir().join("bystander"),
            &[],
        )
        .await?;
    let (agent, (_, revision)) = (
        bystander.agent(s3, s3.at("orders")).await?,
        client.dump("order").await?,
    );
    let seed = async || {
        agent
            .seed(agent.source_for(json!({"Revision": revision})))
            .await
    };
    let log = eventually("a replay", PATIENCE * 3, seed).await?.ended.log;
    let words = Vec::from_iter(
        log.split_once("replayed ")
            .context("nothing was replayed")?
            .1
            .split(' '),
    );
    let rate = 1000.0 * words[0].parse::<f64>()? / words[3].parse::<f64>()?;
    let figure = format!(
        "a replay: {rate:.0} changes a second against {live:.0} writes, {:.1} times; at least 2",
        rate / live
    );
    targets.judge(figure, rate >= 2.0 * live);
    Ok(())
}
