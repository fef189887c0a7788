//! `spec.externalService`: the way in for applications outside the clusters.

use std::collections::BTreeMap;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExternalService {
    /// NodePort or LoadBalancer. The spec or the pool must say.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<ServiceType>,
    /// Kubernetes picks one if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65_535))]
    pub node_port: Option<u16>,
    /// Annotations for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// As in a Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(max = 317),
        pattern(r"^(([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$")
    )]
    load_balancer_class: Option<String>,
    /// As in a Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), inner(length(max = 64)))]
    load_balancer_source_ranges: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    NodePort,
    LoadBalancer,
}

impl std::fmt::Display for ServiceType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl ExternalService {
    /// Charts write an empty name for none.
    pub fn class(&self) -> Option<&str> {
        (self.load_balancer_class.as_deref()).filter(|class| !class.is_empty())
    }

    pub fn source_ranges(&self) -> Vec<&str> {
        let ranges = self.load_balancer_source_ranges.iter().flatten();
        ranges.map(|range| range.trim()).collect()
    }

    /// A pool that asks for a NodePort does not inherit the class of a load balancer. It does
    /// inherit the source ranges, and is refused for them: dropping those would open the port to all.
    pub(super) fn over(self, base: Self) -> Self {
        let class = (base.load_balancer_class).filter(|_| self.kind != Some(ServiceType::NodePort));
        Self {
            kind: self.kind.or(base.kind),
            node_port: self.node_port.or(base.node_port),
            annotations: (base.annotations.into_iter().chain(self.annotations)).collect(),
            load_balancer_class: self.load_balancer_class.or(class),
            load_balancer_source_ranges: (self.load_balancer_source_ranges)
                .or(base.load_balancer_source_ranges),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let ranges = self.source_ranges();
        let fault = match self.kind {
            None => "needs a type: NodePort or LoadBalancer".to_owned(),
            Some(ServiceType::NodePort) if self.class().is_some() => {
                "is a NodePort, which has no loadBalancerClass".to_owned()
            }
            Some(ServiceType::NodePort) if !ranges.is_empty() => {
                "is a NodePort, which loadBalancerSourceRanges would not protect; set that to []"
                    .to_owned()
            }
            _ if let Some(range) = ranges.iter().find(|range| !is_cidr(range)) => {
                format!("has the source range {range:?}; write one such as 10.0.0.0/8")
            }
            _ => return Ok(()),
        };
        Err(fault)
    }
}

fn is_cidr(text: &str) -> bool {
    let parts = text.split_once('/');
    let parts = parts.and_then(|(address, bits)| address.parse().ok().zip(bits.parse::<u8>().ok()));
    matches!(
        parts,
        Some((IpAddr::V4(_), 0..=32) | (IpAddr::V6(_), 0..=128))
    )
}
