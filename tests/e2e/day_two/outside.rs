//! An application that is in none of the clusters.

use anyhow::ensure;
use http::Method;
use serde_json::json;

use super::Scene;
use crate::lab::monitoring::items;
use crate::lab::{PATIENCE, Result, eventually};
use crate::recovery::tells;

const SERVICE: &str = "orders-external";
/// kube-proxy takes traffic for it to the Service, as it does behind a real load balancer.
const BALANCER: &str = "10.200.0.100";

pub async fn clients_get_in(scene: &mut Scene<'_>) -> Result {
    let (world, namespace) = (scene.world, &scene.world.namespace);
    scene.orders.spec["externalService"] = json!({"type": "NodePort", "nodePort": 32379});
    scene.orders.spec["pools"][0]["externalService"] =
        json!({"type": "LoadBalancer", "annotations": {"example.com/internal": "true"}});
    scene.apply().await?;
    tells(
        &scene.orders,
        scene.east,
        "Ready",
        "to get its external address in east",
    )
    .await?;

    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": BALANCER}]}}});
    let path = format!("/api/v1/namespaces/{namespace}/services/{SERVICE}/status");
    let service = scene
        .east
        .request(Method::PATCH, &path, Some(&status))
        .await?;
    assert_eq!(
        service["metadata"]["annotations"]["example.com/internal"],
        "true"
    );
    let [west, north] = ["west", "north"].map(|it| format!("https://{}:32379", world[it].address));
    let expected = format!("https://{BALANCER}:2379,{north},{west}");
    scene.orders.ready().await?;
    let mut client = scene.orders.client(scene.east).await?;
    assert_eq!(
        std::fs::read_to_string(client.files.join("externalEndpoints"))?,
        expected
    );
    for endpoint in expected.split(',') {
        client.endpoints = endpoint.to_owned();
        client.put("outside", endpoint).await?;
    }

    // Its pod stays ready, and its member hears of no new record.
    world.isolate(&world["west"]).await?;
    west_offers(0, scene).await?;
    world.heal().await?;
    west_offers(1, scene).await?;

    let annotations = &mut scene.orders.spec["pools"][0]["externalService"]["annotations"];
    *annotations = json!({"example.com/zone": "a"});
    scene.apply().await?;
    scene.orders.ready().await?;
    let service = scene.east.get("services", namespace, SERVICE).await?;
    let held = |key: &str| service["metadata"]["annotations"][key].is_string();
    ensure!(
        held("example.com/zone") && !held("example.com/internal"),
        "{service}"
    );
    Ok(())
}

async fn west_offers(brokers: usize, scene: &Scene<'_>) -> Result {
    let label = format!("kubernetes.io/service-name={SERVICE}");
    eventually(&format!("west to offer {brokers}"), PATIENCE, async || {
        let slices = scene.world["west"]
            .list("endpointslices", &scene.world.namespace, &label)
            .await?;
        let offered = slices
            .iter()
            .flat_map(|slice| items(&slice["endpoints"]))
            .count();
        ensure!(offered == brokers, "it offers {offered}");
        Ok(())
    })
    .await
}
