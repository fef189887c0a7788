//! The names by which brokers are known, which are the same in every member.
//!
//! They are stored in the engine's own membership, so they must never change.

use crate::api::{NetworkMode, Shape};
use crate::names::ClusterKey;

/// One engine's place on the network.
#[derive(Clone, Debug)]
pub struct Site {
    pub cluster: ClusterKey,
    pub shape: Shape,
    suffix: String,
}

impl Site {
    pub fn new(cluster: &ClusterKey, shape: Shape) -> Self {
        // A cluster's own DNS domain may differ between members, so a pod's search path adds it.
        let domain = match shape.networking {
            NetworkMode::Flat | NetworkMode::Mesh => "svc",
            NetworkMode::Mcs => "svc.clusterset.local",
        };
        Self {
            cluster: cluster.clone(),
            shape,
            suffix: format!(".{}.{domain}", cluster.namespace),
        }
    }

    /// A site that needs no DNS, because its brokers are named by their addresses.
    #[cfg(test)]
    pub fn without_dns(shape: Shape) -> Self {
        Self {
            suffix: String::new(),
            ..Self::new(&ClusterKey::new("data", "orders"), shape)
        }
    }

    /// The name at which a Service of ours is reached from any member.
    pub fn host(&self, service: &str) -> String {
        format!("{service}{}", self.suffix)
    }

    /// The client Service however it is spelt, and the loopback of `kubectl port-forward`.
    pub fn client_names(&self) -> Vec<String> {
        let mut names = self.names_of(&self.cluster.name);
        names.extend(["localhost", "127.0.0.1", "::1"].map(str::to_owned));
        names
    }

    pub fn names_of(&self, service: &str) -> Vec<String> {
        let namespace = &self.cluster.namespace;
        vec![
            service.to_owned(),
            format!("{service}.{namespace}"),
            format!("{service}.{namespace}.svc"),
            format!("{service}.{namespace}.svc.cluster.local"),
            self.host(service),
        ]
    }

    pub fn url(&self, host: &str, port: u16) -> String {
        let scheme = if self.shape.tls { "https" } else { "http" };
        match host.contains(':') {
            true => format!("{scheme}://[{host}]:{port}"),
            false => format!("{scheme}://{host}:{port}"),
        }
    }

    pub fn broker_at(&self, host: &str) -> Option<String> {
        let broker = host.trim_end_matches('.').strip_suffix(&self.suffix)?;
        Some(broker.to_owned())
    }
}
