//! etcd, from 3.4 on. Its image needs no shell.

mod accounts;
mod agent;
mod auth;
mod channel;
mod client;
pub mod config;
mod conflicts;
mod dial;
mod maintenance;
mod metrics;
mod reads;
mod rules;
mod settings;
mod snapshots;
pub mod steps;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{HTTPGetAction, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use self::client::proto;
use super::{
    Adapter, Admin, Agent, Fencing, Files, Halt, Jobs, Link, Reach, Retention, Site, Workload,
};
use crate::api::{Action, BrokerTemplate, NodePoolSpec, Settings};
use crate::names::BrokerId;
use crate::plan::{Exit, Secrets};

pub struct Etcd;

/// The alarm of a full database.
const NO_SPACE: &str = "NOSPACE";

const PEER_PORT: u16 = 2380;

const WORKLOAD: Workload = Workload {
    command: &[
        "etcd",
        "--config-file=/etc/stretchplane/only-in/$(STRETCHPLANE_NAMESPACE)/$(POD_NAME).json",
    ],
    client_port: 2379,
    peer_port: Some(PEER_PORT),
    metrics_port: 2381,
    admin_port: None,
    // `/health` fails on every broker without a quorum or under an alarm, and 3.4 has no `/readyz`.
    readiness: || Probe {
        http_get: Some(HTTPGetAction {
            path: Some("/metrics".to_owned()),
            port: IntOrString::String("metrics".to_owned()),
            ..HTTPGetAction::default()
        }),
        period_seconds: Some(1),
        timeout_seconds: Some(3),
        failure_threshold: Some(5),
        ..Probe::default()
    },
    user: 65532,
    volume: "/data",
    scratch: None,
    seconds_to_stop: 30,
    superuser: None,
    has_manager: false,
};

#[async_trait]
impl Adapter for Etcd {
    fn workload(&self) -> &'static Workload {
        &WORKLOAD
    }

    fn files(
        &self,
        site: &Site,
        pool: &NodePoolSpec,
        template: &BrokerTemplate,
        secrets: &Secrets,
    ) -> Files {
        let files = pool.brokers.iter().map(|broker| {
            let config = config::of(site, broker, &pool.peers, &template.config, &secrets.token);
            (format!("{}.json", broker.name), format!("{config:#}\n"))
        });
        files.collect()
    }

    fn endpoint(&self, site: &Site, broker: &str) -> String {
        site.url(&site.host(broker), WORKLOAD.client_port)
    }

    fn exit(&self, termination_message: &str, exit_code: i32) -> Option<Exit> {
        let says = |words| exit_code != 0 && termination_message.contains(words);
        if says("error setting up initial cluster") {
            return Some(Exit::NoData);
        }
        // The leader remembers a longer log than the broker has. Only the end of the output is
        // kept, so that panic may be known by its stack alone.
        let is_spent = says("has already been bootstrapped")
            || says("Was the raft log corrupted, truncated, or lost?")
            || says("(*raftLog).commitTo");
        is_spent.then_some(Exit::IdentitySpent)
    }

    fn has_damaged_data(&self, termination_message: &str) -> bool {
        const SIGNS: [&str; 7] = [
            "bbolt.",
            "failed to open database",
            "failed to recover v3 backend",
            "failed to read WAL",
            "failed to repair WAL",
            "crc mismatch",
            "proto: ",
        ];
        SIGNS.iter().any(|sign| termination_message.contains(sign))
    }

    fn retention(&self, settings: &Settings) -> Option<Retention> {
        config::retention(settings)
    }

    fn seed_arguments(&self, site: &Site, broker: &str, settings: &Settings) -> Vec<String> {
        let quota = config::quota(settings).map(|bytes| format!("--quota={bytes}"));
        Vec::from_iter(
            quota
                .into_iter()
                .chain([format!("--peer-url={}", peer_url(site, broker))]),
        )
    }

    fn jobs(&self) -> Option<&'static dyn Jobs> {
        Some(&Self)
    }

    fn agent(&self) -> Option<&'static dyn Agent> {
        Some(&Self)
    }

    async fn revision(&self, metrics_url: &str) -> Option<i64> {
        agent::revision(metrics_url).await
    }

    fn admin(&self, link: Link) -> Box<dyn Admin> {
        Box::new(client::Client::new(link).checking_dials())
    }

    async fn perform(
        &self,
        action: &Action,
        reach: &Reach,
        pool: &NodePoolSpec,
        fence: &dyn Fencing,
    ) -> Result<Option<BrokerId>, Halt> {
        let connect = |broker: &str| client::Client::new(reach.link(broker));
        steps::perform(action, &connect, pool, fence).await
    }
}

fn peer_url(site: &Site, broker: &str) -> String {
    site.url(&site.host(broker), PEER_PORT)
}
