//! An etcd in `Mesh` mode, where someone else joins the members' Services.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::lab::full::{Node, World};
use crate::lab::monitoring::items;
use crate::lab::{self, Lab, Result, Run, Test};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const MESH: &str = "mesh.example.com";
const SYNC_INTERVAL: Duration = Duration::from_millis(300);

pub fn tests() -> Vec<Test> {
    lab::tests![etcd_is_founded_served_and_rolled_over_a_mesh_that_hides_callers]
}

async fn etcd_is_founded_served_and_rolled_over_a_mesh_that_hides_callers(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (east, north, namespace) = (&world["east"], &world["north"], &world.namespace);
    for node in &world.nodes {
        hide_callers(&lab, node).await?;
    }
    let mut orders = world.etcd("orders");
    orders.spec["networking"] = json!({"mode": "Mesh"});
    orders.spec["clientMembers"] = json!(["north"]);
    orders.spec["pools"] = json!([
        {"name": "east", "member": "east", "replicas": 2},
        {"name": "west", "member": "west", "replicas": 1},
    ]);

    let story = async {
        orders.apply(east).await?;
        orders.ready().await?;
        let mut witness = orders.client(north).await?;
        witness.only("west")?.put("order", "shipped").await?;
        witness.endpoints = format!("https://orders.{namespace}.svc:2379");
        assert_eq!(witness.get("order").await?, "shipped");

        let (before, roll) = (orders.containers().await?, world.timeline.from_now());
        orders.spec["image"] = json!(world.images.next_etcd);
        orders.apply(east).await?;
        orders.ready().await?;
        let after = orders.containers().await?;
        ensure!(
            before.iter().all(|(pod, id)| after[pod] != *id),
            "some broker was not rolled"
        );
        roll.always("it stayed available", |change| change.is("Available=True"))?;
        assert_eq!(witness.get("order").await?, "shipped");
        anyhow::Ok(())
    };
    tokio::select! {
        result = story => result?,
        result = copy_endpoints(&world) => result?,
    }

    for node in &world.nodes {
        let ours = format!("{MANAGED_BY}=stretchplane.dev");
        let ours = node.list("endpointslices", namespace, &ours).await?;
        ensure!(
            ours.is_empty(),
            "filling Services is the mesh's job: {ours:?}"
        );
    }
    let rules = east
        .command("nft")
        .args(["list", "table", "ip", "mesh"])
        .run()
        .await?;
    ensure!(
        !rules.contains("packets 0 "),
        "no caller was hidden: {rules}"
    );
    Ok(())
}

/// Makes brokers' calls to each other come from their node, as they would from a mesh's proxy.
async fn hide_callers(lab: &Lab, node: &Node) -> Result {
    let mut undo = node.command("nft");
    undo.args(["delete", "table", "ip", "mesh"]);
    lab.at_end(move |_| drop(undo.output()));
    let rules = "table ip mesh {
        chain hide {
            type nat hook postrouting priority 50
            tcp dport 2380 counter masquerade
        }
    }\n";
    node.command("nft")
        .args(["-f", "-"])
        .run_with(rules)
        .await?;
    Ok(())
}

/// Gives each member the endpoints that its namesake Services have in the others. It ends only on
/// an error.
async fn copy_endpoints(world: &World) -> Result {
    let namespace = &world.namespace;
    let mut copied = BTreeMap::<_, Value>::new();
    loop {
        for home in &world.nodes {
            let native = format!("{MANAGED_BY}=endpointslice-controller.k8s.io");
            let mut by_service = BTreeMap::<String, Vec<Value>>::new();
            for slice in home.list("endpointslices", namespace, &native).await? {
                let service = slice["metadata"]["labels"][SERVICE_NAME].as_str();
                let service = service.context("a slice has a Service")?.to_owned();
                by_service.entry(service).or_default().push(slice);
            }
            for (service, slices) in by_service {
                let name = format!("{service}.from-{}", home.name);
                let copy = merged(&name, &service, &slices);
                let earlier = copied.insert(name.clone(), copy.clone());
                for node in world.others(home) {
                    match &earlier {
                        None => node.create("endpointslices", namespace, &copy).await?,
                        Some(earlier) if *earlier == copy => continue,
                        Some(_) => {
                            node.patch("endpointslices", namespace, &name, &copy)
                                .await?
                        }
                    };
                }
            }
        }
        tokio::time::sleep(SYNC_INTERVAL).await;
    }
}

fn merged(name: &str, service: &str, slices: &[Value]) -> Value {
    let endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
    let endpoints =
        endpoints.map(|it| json!({"addresses": it["addresses"], "conditions": it["conditions"]}));
    json!({
        "metadata": {"name": name, "labels": {SERVICE_NAME: service, MANAGED_BY: MESH}},
        "addressType": "IPv4",
        "ports": slices.iter().map(|slice| &slice["ports"]).find(|ports| !ports.is_null()),
        "endpoints": Value::from_iter(endpoints),
    })
}
