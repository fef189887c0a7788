//! Redpanda's part of each step. Each looks at the cluster first, so it is safe to do twice.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

pub use super::client::Calls;
use super::client::{Broker, Maintenance, SettingsStatus, restart_probe};
use super::http::Reply;
use crate::api::{Action, NodePoolSpec, Settings};
use crate::engine::poll::{Answer, Connect, Poll};
use crate::engine::{Fencing, Halt, Version, verify};
use crate::names::BrokerId;
use crate::text::list;

/// How often, and how far apart, one attempt looks whether new settings have reached the brokers.
const LOOKS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub async fn perform<C: Calls>(
    action: &Action,
    connect: Connect<'_, C>,
    pool: &NodePoolSpec,
    fence: &dyn Fencing,
) -> Result<(), Halt> {
    let peers = &pool.peers;
    let image = pool.templates.get(&pool.template).map(|it| &it.image);
    let begin = || Steps::begin(connect, peers, fence);
    match action {
        // A broker asks to join when it starts, and Redpanda gives it a vote when it has caught up.
        Action::Add { .. } | Action::Promote { .. } => Ok(()),
        Action::Restart {
            broker,
            broken: true,
            ..
        } => does_without(broker, connect, peers).await,
        Action::Restart { broker, .. } => begin().await?.release(broker, image).await,
        Action::Resume { id, .. } => begin().await?.end_maintenance(id).await,
        Action::Remove { id, .. } => begin().await?.decommission(id).await,
        Action::Reinstate { id, .. } => begin().await?.recommission(id).await,
        Action::Configure { set, unset } => begin().await?.configure(set, unset).await,
        Action::Authorize { accounts } => {
            let steps = begin().await?;
            verify(fence).await?;
            Ok(steps.poll.leader()?.admin.authorize(accounts).await?)
        }
        Action::Compact { .. }
        | Action::Checkpoint { .. }
        | Action::Defragment { .. }
        | Action::Disarm {}
        | Action::Lead { .. } => Err(Halt::Refused("that is for etcd only".to_owned())),
    }
}

/// The controller is not asked, as it may be the very broker that does not answer.
async fn does_without<C: Calls>(
    broker: &str,
    connect: Connect<'_, C>,
    peers: &[String],
) -> Result<(), Halt> {
    // With no quorum to be found, mending it is the way back to one.
    let Ok(poll) = Poll::take(peers, connect).await else {
        return Ok(());
    };
    let voters = Vec::from_iter(poll.membership.iter().map(|known| known.id.clone()));
    poll.does_without(&voters, broker)
}

struct Steps<'a, C> {
    poll: Poll<C>,
    /// As the controller has them. Each has a vote in electing it.
    brokers: Vec<Broker>,
    fence: &'a dyn Fencing,
}

#[derive(Deserialize)]
struct RestartProbe {
    risks: Risks,
}

/// Leaves out `rf1_offline`: no waiting saves a partition that has one replica.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Risks {
    unavailable: Vec<String>,
    full_acks_produce_unavailable: Vec<String>,
    acks1_data_loss: Vec<String>,
}

#[derive(Deserialize)]
struct Decommission {
    finished: bool,
    replicas_left: Option<u64>,
    #[serde(default)]
    allocation_failures: Vec<String>,
}

impl<'a, C: Calls> Steps<'a, C> {
    async fn begin(
        connect: Connect<'_, C>,
        peers: &[String],
        fence: &'a dyn Fencing,
    ) -> Result<Self, Halt> {
        let poll = Poll::take(peers, connect).await?;
        let brokers = poll.leader()?.admin.brokers().await?;
        Ok(Self {
            poll,
            brokers,
            fence,
        })
    }

    /// `image` is the one that it will be started with.
    async fn release(&self, name: &str, image: Option<&String>) -> Result<(), Halt> {
        let Some(target) = self.poll.answer_of(name) else {
            let mut at_its_address =
                (self.brokers.iter()).filter(|broker| self.poll.name(&broker.id()) == name);
            return match at_its_address.all(|broker| self.is_dead(broker)) {
                true => Ok(()),
                false => wait(format!("{name} runs, but does not answer this member")),
            };
        };
        let id = &target.view.id;
        self.poll.spares_for_restart(&self.voters(), id)?;
        let next = image.and_then(|image| Version::of_image(image));
        let versions = Version::parse(&target.view.version).zip(next);
        if versions.is_some_and(|(running, next)| next.series() > running.series()) {
            check_licence(target).await?;
        }
        // With fewer brokers, every restart is an outage.
        if self.brokers.len() > 2 {
            self.check_risks(target).await?;
        }
        if self.brokers.len() > 1 {
            self.drain(target).await?;
        }
        Ok(())
    }

    async fn check_risks(&self, target: &Answer<C>) -> Result<(), Halt> {
        let name = &target.broker;
        let reply = target.admin.get("/v1/broker/pre_restart_probe").await?;
        let Some(RestartProbe { risks }) = restart_probe(&reply, &self.brokers)? else {
            // There is then only the whole cluster's health to go by.
            return match self.poll.leader()?.view.under_replicated {
                true => wait(format!("{name} is needed while partitions lack replicas")),
                false => Ok(()),
            };
        };
        let harms = [
            (risks.unavailable, "be unavailable"),
            (risks.full_acks_produce_unavailable, "refuse writes"),
            (risks.acks1_data_loss, "lose writes made with acks=1"),
        ];
        let first = |(partitions, harm): (Vec<_>, _)| Some((partitions.into_iter().min()?, harm));
        match harms.into_iter().find_map(first) {
            Some((partition, harm)) => wait(format!(
                "without {name}, partitions such as {partition} would {harm}"
            )),
            None => Ok(()),
        }
    }

    async fn drain(&self, target: &Answer<C>) -> Result<(), Halt> {
        let (id, name) = (&target.view.id, &target.broker);
        let holder = self.brokers.iter().find(|broker| broker.is_drained());
        if holder.is_none_or(|holder| holder.id() != *id) {
            if let Some(holder) = holder {
                self.free_slot(holder).await?;
            }
            let path = format!("/v1/brokers/{id}/maintenance");
            self.change(Method::PUT, &path, None).await?.success()?;
        }
        let status: Maintenance = target.admin.get("/v1/maintenance").await?.json()?;
        match status.draining && status.finished {
            true => Ok(()),
            false => wait(format!(
                "{name} is handing over the partitions that it leads"
            )),
        }
    }

    /// A broker that died in maintenance mode would block every later restart.
    async fn free_slot(&self, holder: &Broker) -> Result<(), Halt> {
        if !self.is_dead(holder) {
            let name = self.poll.name(&holder.id());
            return wait(format!("{name} is still in maintenance mode"));
        }
        self.end_maintenance(&holder.id()).await
    }

    async fn end_maintenance(&self, id: &BrokerId) -> Result<(), Halt> {
        if !self.broker(id).is_some_and(Broker::is_drained) {
            return Ok(());
        }
        let path = format!("/v1/brokers/{id}/maintenance");
        let reply = self.change(Method::DELETE, &path, None).await?;
        match reply.status {
            // It has left maintenance mode, or the cluster, since we looked.
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => Ok(()),
            _ => Ok(reply.success()?),
        }
    }

    async fn decommission(&self, id: &BrokerId) -> Result<(), Halt> {
        let Some(broker) = self.broker(id) else {
            return Ok(());
        };
        let (name, path) = (self.poll.name(id), format!("/v1/brokers/{id}/decommission"));
        if !broker.is_leaving() {
            self.poll.spares_for_good(&self.voters(), id)?;
            self.end_maintenance(id).await?;
            let reply = self.change(Method::PUT, &path, None).await?;
            refuse_if_bad(&reply, &format!("to decommission {name}"))?;
        }

        let reply = self.poll.leader()?.admin.get(&path).await?;
        // "Not decommissioning" is not "done": the change has yet to show, or was called off.
        if reply.status == StatusCode::BAD_REQUEST {
            return wait(format!("{name} has not begun to hand over its replicas"));
        }
        let progress: Option<Decommission> = reply.json_if_found()?;
        let Some(progress) = progress.filter(|progress| !progress.finished) else {
            return Ok(());
        };
        if let Some(partition) = progress.allocation_failures.iter().min() {
            return Err(Halt::Refused(format!(
                "no other broker can take partitions such as {partition} from {name}; \
                 add a broker or disk space, lower the topic's replication factor, or keep {name}"
            )));
        }
        match progress.replicas_left {
            Some(left) => wait(format!("{name} has {left} replicas left to hand over")),
            None => wait(format!("{name} is handing over its replicas")),
        }
    }

    async fn recommission(&self, id: &BrokerId) -> Result<(), Halt> {
        if !self.broker(id).is_some_and(Broker::is_leaving) {
            return Ok(());
        }
        let path = format!("/v1/brokers/{id}/recommission");
        Ok(self.change(Method::PUT, &path, None).await?.success()?)
    }

    /// Ends only once the brokers have the settings, so that they know whether to ask for a restart.
    async fn configure(&self, set: &Settings, unset: &[String]) -> Result<(), Halt> {
        #[derive(Deserialize)]
        struct Written {
            config_version: i64,
        }
        let body = json!({"upsert": set, "remove": self.known(unset).await?});
        let reply = (self.change(Method::PUT, "/v1/cluster_config", Some(&body))).await?;
        refuse_if_bad(&reply, "spec.config")?;
        let written: Written = reply.json()?;

        let controller = &self.poll.leader()?.admin;
        for _ in 0..LOOKS {
            let statuses: Vec<SettingsStatus> =
                controller.get("/v1/cluster_config/status").await?.json()?;
            let current = |broker: &Answer<C>| {
                let status = statuses.iter().find(|it| it.id() == broker.view.id)?;
                (status.config_version >= written.config_version).then_some(status)
            };
            let all: Option<Vec<_>> = self.poll.healthy_voters().map(current).collect();
            if let Some(all) = all {
                self.check_taken(set, &all)?;
                // Otherwise it would be found to have strayed, and be given again without end.
                return match controller.strayed(set).await?.first() {
                    None => Ok(()),
                    Some(key) => Err(Halt::Refused(format!(
                        "it takes spec.config.{key}, and then holds another value; write it as \
                         `rpk cluster config get {key}` shows it"
                    ))),
                };
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        }
        wait("the new settings have not reached every broker".to_owned())
    }

    /// Redpanda refuses to remove a property that it does not know, such as the misspelt one that a
    /// user has just corrected.
    async fn known<'k>(&self, keys: &'k [String]) -> Result<Vec<&'k String>, Halt> {
        let (controller, mut known) = (&self.poll.leader()?.admin, Vec::new());
        for key in keys {
            let body = json!({"upsert": {}, "remove": [key]});
            let verification =
                controller.call(Method::PUT, "/v1/cluster_config?dry_run=1", Some(&body));
            let reply = verification.await?;
            if reply.status != StatusCode::BAD_REQUEST {
                reply.success()?;
            } else if reply.words().to_lowercase().contains("unknown") {
                continue;
            }
            known.push(key);
        }
        Ok(known)
    }

    fn check_taken(&self, set: &Settings, statuses: &[&SettingsStatus]) -> Result<(), Halt> {
        for status in statuses {
            let mut not_taken = status.invalid.iter().chain(&status.unknown);
            if let Some(key) = not_taken.find(|key| set.contains_key(*key)) {
                let name = self.poll.name(&status.id());
                return Err(Halt::Refused(format!(
                    "{name} finds spec.config.{key} invalid or unknown; correct or remove it"
                )));
            }
        }
        Ok(())
    }

    async fn change(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply, Halt> {
        let controller = &self.poll.leader()?.admin;
        verify(self.fence).await?;
        Ok(controller.call(method, path, body).await?)
    }

    /// Just after a partition the controller takes live brokers for dead, so both must agree.
    fn is_dead(&self, broker: &Broker) -> bool {
        broker.is_alive == Some(false) && self.poll.answer(&broker.id()).is_none()
    }

    fn broker(&self, id: &BrokerId) -> Option<&Broker> {
        self.brokers.iter().find(|broker| broker.id() == *id)
    }

    fn voters(&self) -> Vec<BrokerId> {
        self.brokers.iter().map(Broker::id).collect()
    }
}

/// A feature that was turned on during the trial keeps a newer release from starting.
async fn check_licence<C: Calls>(target: &Answer<C>) -> Result<(), Halt> {
    let reply = target.admin.get("/v1/features/enterprise").await?;
    let status: Value = reply.json_if_found()?.unwrap_or_default();
    if status["violation"] != true {
        return Ok(());
    }
    let features = status["features"].as_array().into_iter().flatten();
    let in_use = features.filter(|it| it["enabled"] == true);
    Err(Halt::Refused(format!(
        "a newer Redpanda would not start, as this one uses {} with no valid licence; add one, or \
         turn that off",
        list(in_use.filter_map(|it| it["name"].as_str()))
    )))
}

fn wait(why: String) -> Result<(), Halt> {
    Err(Halt::Waiting(why))
}

/// Any failure but this one may pass.
fn refuse_if_bad(reply: &Reply, what: &str) -> Result<(), Halt> {
    if reply.status == StatusCode::BAD_REQUEST {
        let words = reply.words();
        return Err(Halt::Refused(format!("Redpanda refuses {what}: {words}")));
    }
    Ok(reply.success()?)
}
