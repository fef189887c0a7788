//! Finds where this member's external Service is reached.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::api::labels;
use crate::cluster::{Cache, Kind, items};
use crate::names::ClusterKey;
use crate::pki;
use crate::plan::ExternalAddress;

/// Each is in every broker's certificate, and in every client's Secret.
const MOST: usize = 8;

/// A load balancer's addresses, or for a NodePort those of the nodes that have a broker.
pub fn read(cache: &Cache, key: &ClusterKey) -> Option<BTreeSet<ExternalAddress>> {
    let service = cache.get(Kind::Service, &key.namespace, &key.external_service_name());
    let service = service.filter(|it| it.is_ours())?.value();
    let port = &service["spec"]["ports"][0];
    if service["spec"]["type"] == "NodePort" {
        let pods = Vec::from_iter(cache.of(key, Kind::Pod).iter().map(|pod| pod.value()));
        let brokers =
            (pods.iter()).filter(|it| it["metadata"]["labels"][labels::TEMPLATE].is_string());
        return at(
            brokers.map(|pod| &pod["status"]["hostIP"]),
            &port["nodePort"],
        );
    }
    let ingress = items(&service["status"]["loadBalancer"]["ingress"]);
    at(
        ingress.flat_map(|it| [&it["hostname"], &it["ip"]]),
        &port["port"],
    )
}

fn at<'a>(
    hosts: impl Iterator<Item = &'a Value>,
    port: &Value,
) -> Option<BTreeSet<ExternalAddress>> {
    let port = port.as_u64()?.try_into().ok()?;
    let hosts = hosts.filter_map(Value::as_str);
    let hosts = BTreeSet::from_iter(hosts.filter(|host| pki::check_name(host).is_ok()));
    let external_address = |host: &str| ExternalAddress {
        host: host.to_owned(),
        port,
    };
    Some(hosts.into_iter().take(MOST).map(external_address).collect())
}
