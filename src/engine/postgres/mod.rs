//! PostgreSQL, from 16 on. It has no quorum of its own, so the group chooses its primary.
//!
//! `planner` makes those choices on the leader. They reach each broker as an `order`, which the `manager`
//! in its container carries out. The `agent` backs it up. `docs/failover.md` has the rules, and the comments here cite them by number.

mod agent;
mod availability;
mod client;
mod durable;

mod login;
pub mod manager;
pub mod order;
mod planner;
mod programs;
pub mod protocol;
mod records;
mod rules;
mod scratch;
mod settings;
mod sql;
mod wal;

use std::path::PathBuf;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{HTTPGetAction, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio_util::sync::CancellationToken;

use self::protocol::BrokerFile;
use super::{
    Adapter, Admin, Agent, CREDENTIALS_DIRECTORY, Fencing, Files, Halt, Jobs, Link, Reach,
    SOURCE_DIRECTORY, Site, Workload,
};
use crate::api::{Action, BrokerTemplate, NodePoolSpec, Numbering, Quantity};
use crate::names::BrokerId;
use crate::plan::{ClientSecret, Exit, Layout, Secrets};

pub struct Postgres;

const MANAGER_PORT: u16 = 8008;
const SCRATCH: &str = "/var/run/postgresql";

const WORKLOAD: Workload = Workload {
    command: &[
        "/opt/stretchplane/stretchplane",
        "agent",
        "manage",
        "--engine=postgres",
        "/etc/stretchplane/only-in/$(STRETCHPLANE_NAMESPACE)/$(POD_NAME).json",
    ],
    client_port: 5432,
    peer_port: None,
    metrics_port: 9187,
    admin_port: Some(MANAGER_PORT),
    // By this a broker that is cut off leaves its own member's Services, with no operator's help.
    readiness: || Probe {
        http_get: Some(HTTPGetAction {
            path: Some("/ready".to_owned()),
            port: IntOrString::String("metrics".to_owned()),
            ..HTTPGetAction::default()
        }),
        period_seconds: Some(1),
        timeout_seconds: Some(3),
        failure_threshold: Some(2),
        ..Probe::default()
    },
    user: 65532,
    volume: "/data",
    scratch: Some(SCRATCH),
    seconds_to_stop: 60,
    superuser: None,
    has_manager: true,
};

/// An offset in the WAL, as PostgreSQL writes it.
fn lsn(offset: u64) -> String {
    Numbering::Lsn.bare(offset.cast_signed())
}

#[async_trait]
impl Adapter for Postgres {
    fn workload(&self) -> &'static Workload {
        &WORKLOAD
    }

    fn files(
        &self,
        site: &Site,
        pool: &NodePoolSpec,
        template: &BrokerTemplate,
        _: &Secrets,
    ) -> Files {
        let bytes = |amount: &Quantity| u64::try_from(amount.millis() / 1000).unwrap_or(u64::MAX);
        let resources = &template.resources;
        let files = pool.brokers.iter().map(|broker| {
            let file = BrokerFile {
                name: broker.name.clone(),
                directory: broker.incarnation.clone(),
                permit: broker.permit,
                host_suffix: site.host(""),
                memory_limit: resources.limits.get("memory").map(bytes),
                memory_request: resources.requests.get("memory").map(bytes),
                volume_bytes: pool.storage.size.as_ref().map(bytes),
                volume: WORKLOAD.volume.into(),
                scratch: SCRATCH.into(),
                credentials: CREDENTIALS_DIRECTORY.into(),
                source: SOURCE_DIRECTORY.into(),
                address: None,
            };
            (
                format!("{}.json", broker.name),
                format!("{:#}\n", serde_json::json!(file)),
            )
        });
        files.collect()
    }

    fn endpoint(&self, site: &Site, broker: &str) -> String {
        format!("{}:{}", site.host(broker), WORKLOAD.client_port)
    }

    fn exit(&self, termination_message: &str, exit_code: i32) -> Option<Exit> {
        (exit_code != 0 && termination_message.contains(manager::NO_DATA)).then_some(Exit::NoData)
    }

    fn login(
        &self,
        site: &Site,
        layout: &Layout,
        client: &ClientSecret,
    ) -> Vec<(&'static str, String)> {
        login::secret(site, layout, client)
    }

    fn manage(
        &self,
        file: PathBuf,
        stop: CancellationToken,
    ) -> Option<LocalBoxFuture<'static, anyhow::Result<()>>> {
        Some(manager::run(file, stop).boxed_local())
    }

    fn jobs(&self) -> Option<&'static dyn Jobs> {
        Some(&Self)
    }

    fn agent(&self) -> Option<&'static dyn Agent> {
        Some(&Self)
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
        client::perform(action, reach, pool, fence)
            .await
            .map(|()| None)
    }
}
