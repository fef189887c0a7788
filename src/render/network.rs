//! The Services by which brokers find each other and clients find them, in each networking mode.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Object, object};
use crate::api::{ExternalService, NetworkMode, labels};
use crate::engine::{self, Site};
use crate::plan::{Endpoint, Layout};
use crate::text::list;

const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const SERVICE_NAME: &str = "kubernetes.io/service-name";

pub fn objects(site: &Site, layout: &Layout) -> Vec<Object> {
    let workload = engine::of(site.shape.engine).workload();
    let is_local = |broker: &Endpoint| broker.member == layout.member;
    let mut objects = Vec::new();

    let ports: Vec<_> = workload.ports().collect();
    for broker in &layout.brokers {
        objects.push(broker_service(site, broker, &ports));
        match (site.shape.networking, is_local(broker)) {
            (NetworkMode::Flat, false) => {
                objects.extend(slices(site, &broker.name, &ports, broker.address));
            }
            (NetworkMode::Mcs, true) => objects.push(export(site, &broker.name)),
            _ => {}
        }
    }

    let name = &*site.cluster.name;
    let ports = [("client", workload.client_port)];
    let mut service = client_service(site, &ports);
    let has_brokers = layout.brokers.iter().any(is_local);
    let beside_it = match site.shape.networking {
        NetworkMode::Flat => {
            let serving = (layout.brokers.iter()).filter(|it| it.ready && !is_local(it));
            slices(site, name, &ports, serving.filter_map(|it| it.address))
        }
        NetworkMode::Mesh => Vec::new(),
        NetworkMode::Mcs if has_brokers => vec![export(site, name)],
        // Multi-cluster Services never add remote pods to a local Service.
        NetworkMode::Mcs => {
            service["spec"] = json!({"type": "ExternalName", "externalName": site.host(name)});
            Vec::new()
        }
    };
    objects.push(service);
    objects.extend(beside_it);
    let external = layout.external_service.as_ref();
    objects.extend(external.map(|asked| external_service(site, asked, &ports)));
    objects
}

/// It is the same in every member, as meshes require, and selects a pod in one of them.
fn broker_service(site: &Site, broker: &Endpoint, ports: &[(&str, u16)]) -> Object {
    let cluster = &site.cluster.name;
    let pool = (broker.name.strip_prefix(&format!("{cluster}-")))
        .and_then(|rest| rest.rsplit_once('-'))
        .map_or("", |(pool, _ordinal)| pool);
    let mut service = service(site, &broker.name, ports);
    service["metadata"]["labels"][labels::MEMBER] = json!(broker.member);
    service["metadata"]["labels"][labels::POOL] = json!(pool);
    let spec = &mut service["spec"];
    spec["clusterIP"] = json!("None");
    // Brokers must find each other before any of them can be ready.
    spec["publishNotReadyAddresses"] = json!(true);
    spec["selector"] =
        json!({labels::CLUSTER: cluster, labels::MEMBER: broker.member, POD_NAME: broker.name});
    service
}

fn client_service(site: &Site, ports: &[(&str, u16)]) -> Object {
    let cluster = &site.cluster.name;
    let mut service = service(site, cluster, ports);
    service["spec"]["selector"] = json!({labels::CLUSTER: cluster, labels::SERVING: "true"});
    service
}

/// It has only this member's brokers, since an outside client has every member's address.
fn external_service(site: &Site, asked: &ExternalService, ports: &[(&str, u16)]) -> Object {
    let mut service = service(site, &site.cluster.external_service_name(), ports);
    let annotations = &mut service["metadata"]["annotations"];
    *annotations = json!(asked.annotations);
    annotations[labels::ASKED_ANNOTATIONS] = json!(list(asked.annotations.keys()));
    let spec = &mut service["spec"];
    spec["type"] = json!(asked.kind);
    spec["selector"] = json!({
        labels::CLUSTER: site.cluster.name,
        labels::SERVING: "true",
        labels::ANSWERING: "true",
    });
    spec["ports"][0]["nodePort"] = json!(asked.node_port);
    spec["loadBalancerClass"] = json!(asked.class());
    spec["loadBalancerSourceRanges"] = json!(asked.source_ranges());
    service
}

fn service(site: &Site, name: &str, ports: &[(&str, u16)]) -> Object {
    // A mesh that is left to guess the protocol waits for bytes, or speaks HTTP to a peer port.
    let port =
        |(name, port): &(&str, u16)| json!({"name": name, "port": port, "appProtocol": "tcp"});
    let mut service = object(&site.cluster, "v1", "Service", name);
    service["spec"] =
        json!({"type": "ClusterIP", "ports": Value::from_iter(ports.iter().map(port))});
    if site.shape.networking == NetworkMode::Mesh {
        service["metadata"]["annotations"] = json!({"service.cilium.io/global": "true"});
    }
    service
}

/// One for each family that has an address.
fn slices(
    site: &Site,
    service: &str,
    ports: &[(&str, u16)],
    addresses: impl IntoIterator<Item = IpAddr>,
) -> Vec<Object> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(IpAddr::is_ipv4);
    let slice = |(family, addresses): (&str, Vec<IpAddr>)| {
        // The names that Kubernetes gives its own slices have no dot.
        let name = format!("{service}.{}", family.to_lowercase());
        let mut slice = object(&site.cluster, "discovery.k8s.io/v1", "EndpointSlice", &name);
        slice["metadata"]["labels"][SERVICE_NAME] = json!(service);
        slice["metadata"]["labels"][labels::SLICE_MANAGED_BY] = json!(labels::SLICE_MANAGER);
        slice["addressType"] = json!(family);
        slice["ports"] = (ports.iter())
            .map(|(name, port)| json!({"name": name, "port": port}))
            .collect();
        slice["endpoints"] = (addresses.iter())
            .map(|address| json!({"addresses": [address], "conditions": {"ready": true}}))
            .collect();
        slice
    };
    let families = [("IPv4", v4), ("IPv6", v6)].into_iter();
    let in_use = families.filter(|(_, addresses)| !addresses.is_empty());
    in_use.map(slice).collect()
}

fn export(site: &Site, service: &str) -> Object {
    let api_version = "multicluster.x-k8s.io/v1alpha1";
    object(&site.cluster, api_version, "ServiceExport", service)
}
