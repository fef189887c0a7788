//! The Services by which brokers find each other and clients find them, in each networking mode.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{
    self as core, EndpointAddress, EndpointSubset, Endpoints, Service, ServicePort, ServiceSpec,
};
use k8s_openapi::api::discovery::v1::{
    self as discovery, EndpointConditions, EndpointPort, EndpointSlice,
};
use kube::api::{DynamicObject, TypeMeta};

use super::meta::{Object, metadata, object, pairs};
use crate::api::{ExternalService, Feature, NetworkMode, labels};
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
        let mut service = broker_service(site, broker, &ports);
        let beside_it = match (site.shape.networking, is_local(broker)) {
            (NetworkMode::Flat, false) => {
                // With one, Kubernetes would write over our Endpoints.
                service.spec.get_or_insert_default().selector = None;
                [
                    slices(site, &broker.name, &ports, broker.address),
                    vec![endpoints(site, broker, &ports)],
                ]
                .concat()
            }
            (NetworkMode::Mcs, true) => vec![export(site, &broker.name)],
            _ => Vec::new(),
        };
        objects.push(object(&service));
        objects.extend(beside_it);
    }

    let ports = [("client", workload.client_port)];
    let elsewhere = || layout.brokers.iter().filter(|it| !is_local(it));
    // kube-proxy acts on a change at once, and on the next a second later. So the write that takes the old primary
    // away also brings the new one, even a local one, which Kubernetes lists only after its pod has our label.
    let listed = (layout.brokers.iter()).filter(|it| it.ready && (!is_local(it) || it.is_opening));
    objects.extend(client_service(
        site,
        layout,
        &site.cluster.name,
        labels::SERVING,
        listed,
    ));
    if engine::of(site.shape.engine).has(Feature::Primary) {
        let has_its_own = layout
            .brokers
            .iter()
            .any(|it| it.is_ready_standby && is_local(it));
        let standbys = elsewhere().filter(|it| it.is_ready_standby && !has_its_own);
        objects.extend(client_service(
            site,
            layout,
            &site.cluster.standbys_service_name(),
            labels::STANDBY,
            standbys,
        ));
    }
    let external = layout.external_service.as_ref();
    objects.extend(external.map(|asked| external_service(site, asked, &ports)));
    objects
}

/// It is the same in every member, as meshes require, and selects a pod in one of them.
fn broker_service(site: &Site, broker: &Endpoint, ports: &[(&str, u16)]) -> Service {
    let cluster = &site.cluster.name;
    let pool = (broker.name.strip_prefix(&format!("{cluster}-")))
        .and_then(|rest| rest.rsplit_once('-'))
        .map_or("", |(pool, _ordinal)| pool);
    let spec = ServiceSpec {
        cluster_ip: Some("None".to_owned()),
        // Brokers must find each other before any of them can be ready.
        publish_not_ready_addresses: Some(true),
        selector: Some(pairs([
            (labels::CLUSTER, cluster),
            (labels::MEMBER, broker.member.as_str()),
            (POD_NAME, &broker.name),
        ])),
        ..cluster_ip(ports)
    };
    let mut service = service(site, &broker.name, spec);
    let marks = pairs([
        (labels::MEMBER, broker.member.as_str()),
        (labels::POOL, pool),
    ]);
    service
        .metadata
        .labels
        .get_or_insert_default()
        .extend(marks);
    service
}

/// A Service of the local pods that have that `label` and of the `listed` brokers, with what it needs beside it.
fn client_service<'a>(
    site: &Site,
    layout: &Layout,
    name: &str,
    label: &str,
    listed: impl Iterator<Item = &'a Endpoint>,
) -> Vec<Object> {
    let ports = [(
        "client",
        engine::of(site.shape.engine).workload().client_port,
    )];
    let selector = Some(pairs([
        (labels::CLUSTER, &site.cluster.name),
        (label, "true"),
    ]));
    let mut service = service(
        site,
        name,
        ServiceSpec {
            selector,
            ..cluster_ip(&ports)
        },
    );
    let has_brokers = layout
        .brokers
        .iter()
        .any(|broker| broker.member == layout.member);
    let beside_it = match site.shape.networking {
        NetworkMode::Flat => slices(site, name, &ports, listed.filter_map(|it| it.address)),
        NetworkMode::Mesh => Vec::new(),
        NetworkMode::Mcs if has_brokers => vec![export(site, name)],
        // Multi-cluster Services never add remote pods to a local Service.
        NetworkMode::Mcs => {
            service.spec = Some(ServiceSpec {
                type_: Some("ExternalName".to_owned()),
                external_name: Some(site.host(name)),
                ..ServiceSpec::default()
            });
            Vec::new()
        }
    };
    [vec![object(&service)], beside_it].concat()
}

/// It has only this member's brokers, since an outside client has every member's address.
fn external_service(site: &Site, asked: &ExternalService, ports: &[(&str, u16)]) -> Object {
    let mut spec = ServiceSpec {
        type_: asked.kind.map(|kind| kind.to_string()),
        selector: Some(pairs([
            (labels::CLUSTER, &site.cluster.name),
            (labels::SERVING, "true"),
            (labels::ANSWERING, "true"),
        ])),
        load_balancer_class: asked.class().map(str::to_owned),
        load_balancer_source_ranges: Some(
            asked
                .source_ranges()
                .into_iter()
                .map(str::to_owned)
                .collect(),
        ),
        ..cluster_ip(ports)
    };
    for port in spec.ports.iter_mut().flatten() {
        port.node_port = asked.node_port.map(i32::from);
    }
    let mut annotations = asked.annotations.clone();
    annotations.insert(
        labels::ASKED_ANNOTATIONS.to_owned(),
        list(asked.annotations.keys()),
    );
    let mut service = service(site, &site.cluster.external_service_name(), spec);
    service.metadata.annotations = Some(annotations);
    object(&service)
}

fn cluster_ip(ports: &[(&str, u16)]) -> ServiceSpec {
    let port = |&(name, port): &(&str, u16)| ServicePort {
        name: Some(name.to_owned()),
        port: port.into(),
        // A mesh that is left to guess the protocol waits for bytes, or speaks HTTP to a peer port.
        app_protocol: Some("tcp".to_owned()),
        ..ServicePort::default()
    };
    ServiceSpec {
        type_: Some("ClusterIP".to_owned()),
        ports: Some(ports.iter().map(port).collect()),
        ..ServiceSpec::default()
    }
}

fn service(site: &Site, name: &str, spec: ServiceSpec) -> Service {
    let mut metadata = metadata(&site.cluster, name);
    if site.shape.networking == NetworkMode::Mesh {
        metadata.annotations = Some(pairs([("service.cilium.io/global", "true")]));
    }
    Service {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

/// One for each family that has an address.
fn slices(
    site: &Site,
    service: &str,
    ports: &[(&str, u16)],
    addresses: impl IntoIterator<Item = IpAddr>,
) -> Vec<Object> {
    let (v4, v6): (Vec<_>, Vec<_>) = addresses.into_iter().partition(IpAddr::is_ipv4);
    let port = |&(name, port): &(&str, u16)| EndpointPort {
        name: Some(name.to_owned()),
        port: Some(port.into()),
        ..EndpointPort::default()
    };
    let endpoint = |address: &IpAddr| discovery::Endpoint {
        addresses: vec![address.to_string()],
        conditions: Some(EndpointConditions {
            ready: Some(true),
            ..EndpointConditions::default()
        }),
        ..discovery::Endpoint::default()
    };
    let slice = |(family, addresses): (&str, Vec<IpAddr>)| {
        // The names that Kubernetes gives its own slices have no dot.
        let mut metadata = metadata(
            &site.cluster,
            &format!("{service}.{}", family.to_lowercase()),
        );
        let marks = pairs([
            (SERVICE_NAME, service),
            (labels::SLICE_MANAGED_BY, labels::SLICE_MANAGER),
        ]);
        metadata.labels.get_or_insert_default().extend(marks);
        object(&EndpointSlice {
            metadata,
            address_type: family.to_owned(),
            ports: Some(ports.iter().map(port).collect()),
            endpoints: addresses.iter().map(endpoint).collect(),
        })
    };
    let families = [("IPv4", v4), ("IPv6", v6)].into_iter();
    let in_use = families.filter(|(_, addresses)| !addresses.is_empty());
    in_use.map(slice).collect()
}

/// kube-dns reads no EndpointSlices. A Service with a cluster IP needs none of these, as its name does not depend on them.
fn endpoints(site: &Site, broker: &Endpoint, ports: &[(&str, u16)]) -> Object {
    let mut metadata = metadata(&site.cluster, &broker.name);
    metadata
        .labels
        .get_or_insert_default()
        .extend(pairs([(labels::SKIP_MIRROR, "true")]));
    let port = |&(name, port): &(&str, u16)| core::EndpointPort {
        name: Some(name.to_owned()),
        port: port.into(),
        ..core::EndpointPort::default()
    };
    let subset = |address: IpAddr| EndpointSubset {
        addresses: Some(vec![EndpointAddress {
            ip: address.to_string(),
            ..EndpointAddress::default()
        }]),
        ports: Some(ports.iter().map(port).collect()),
        ..EndpointSubset::default()
    };
    object(&Endpoints {
        metadata,
        subsets: Some(broker.address.into_iter().map(subset).collect()),
    })
}

fn export(site: &Site, service: &str) -> Object {
    object(&DynamicObject {
        types: Some(TypeMeta {
            api_version: "multicluster.x-k8s.io/v1alpha1".to_owned(),
            kind: "ServiceExport".to_owned(),
        }),
        metadata: metadata(&site.cluster, service),
        data: serde_json::Map::new().into(),
    })
}
