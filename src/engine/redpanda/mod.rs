//! Redpanda, as its Admin API is described. Its image must have bash and `rpk`.

mod client;
mod config;
pub mod http;
mod maintenance;
mod partitions;
mod rules;
mod sizing;
pub mod steps;
#[cfg(test)]
mod tests;
mod users;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{ExecAction, Probe};

use super::{Adapter, Admin, Fencing, Files, Halt, Link, Reach, Site, Workload};
use crate::api::{Action, BrokerTemplate, NodePoolSpec, Resources};
use crate::names::BrokerId;
use crate::plan::{Exit, Secrets};

pub struct Redpanda;

const ADMIN_PORT: u16 = 9644;
/// The one in `NAME-client`. A new cluster has no other user.
const SUPERUSER: &str = "admin";
/// The operator's own superuser.
const OPERATOR: &str = "stretchplane";
/// Redpanda's own default for it is 1.
const TOPIC_REPLICAS: &str = "default_topic_replications";
/// When any broker has less than this property says, producers are refused everywhere.
const LEAST_FREE: &str = "storage_min_free_bytes";
/// Our name for that state, of which Redpanda raises no alarm.
const LOW_DISK: &str = "low_disk_space";

const PEER_PORT: u16 = 33145;

const WORKLOAD: Workload = Workload {
    command: &[
        "bash",
        "/etc/stretchplane/only-in/$(STRETCHPLANE_NAMESPACE)/start.sh",
    ],
    client_port: 9093,
    peer_port: Some(PEER_PORT),
    has_manager: false,
    metrics_port: 9645,
    admin_port: Some(ADMIN_PORT),
    // A broker that is still booting answers 200 too, so the body has to be read.
    readiness: || {
        let port = WORKLOAD.metrics_port.to_string();
        let command = ["bash", "/etc/stretchplane/config/ready.sh", &port].map(str::to_owned);
        Probe {
            exec: Some(ExecAction {
                command: Some(command.into()),
            }),
            period_seconds: Some(3),
            timeout_seconds: Some(3),
            failure_threshold: Some(3),
            ..Probe::default()
        }
    },
    user: 101,
    volume: "/var/lib/redpanda/data",
    scratch: Some("/etc/redpanda"),
    seconds_to_stop: 90,
    superuser: Some(SUPERUSER),
};

#[async_trait]
impl Adapter for Redpanda {
    fn workload(&self) -> &'static Workload {
        &WORKLOAD
    }

    fn resources(&self, asked: &Resources) -> Resources {
        sizing::with_defaults(asked)
    }

    fn files(
        &self,
        site: &Site,
        pool: &NodePoolSpec,
        template: &BrokerTemplate,
        _: &Secrets,
    ) -> Files {
        config::files(site, pool, &template.resources)
    }

    fn endpoint(&self, site: &Site, broker: &str) -> String {
        format!("{}:{}", site.host(broker), WORKLOAD.client_port)
    }

    /// No identity is ever spent: a broker that joins with an empty disk is given a new one.
    fn exit(&self, termination_message: &str, exit_code: i32) -> Option<Exit> {
        let was_stopped = exit_code != 0 && termination_message.contains("no data and no permit");
        was_stopped.then_some(Exit::NoData)
    }

    fn admin(&self, link: Link) -> Box<dyn Admin> {
        Box::new(client::Client::new(link))
    }

    async fn perform(
        &self,
        action: &Action,
        reach: &Reach,
        pool: &NodePoolSpec,
        fence: &dyn Fencing,
    ) -> Result<Option<BrokerId>, Halt> {
        let connect = |broker: &str| client::Client::new(reach.link(broker));
        steps::perform(action, &connect, pool, fence).await?;
        Ok(None)
    }
}
