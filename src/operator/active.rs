//! What only the active replica runs.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Context;
use prometheus::Registry;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tracing::info;

use super::agents::Agents;
use super::answers::Answerer;
use super::brokers::Brokers;
use super::cluster_commands::ClusterCommands;
use super::commands::Commands;
use super::description::Describer;
use super::previews::Previews;
use super::relay::Relay;
use super::tasks::Tasks;
use super::{BACKLOG, requests};
use crate::api::{OperatorQuery, OperatorRequest};
use crate::cluster::{ActiveLabel, Lease, Ownership, Scope, SecretStorage};
use crate::consensus::{Driver, Handle};
use crate::controllers::{self, Forecaster};
use crate::names::{Epoch, MemberName};
use crate::plan::Machine;
use crate::render::agent::Image;
use crate::transport::{Ends, Transport};

pub struct Active {
    pub member: MemberName,
    pub pod: Option<String>,
    pub client: kube::Client,
    pub registry: Registry,
    pub driver: Driver,
    pub consensus: Handle,
    pub transport: Transport,
    pub socket: TcpSocket,
    pub ends: Ends,
    pub describer: Describer,
    pub agent_image: Option<Image>,
    pub scope: Scope,
    pub election_timeout: Duration,
}

impl Active {
    /// Dropping this stops the controllers. Raft and the transport go into `tasks` and live on,
    /// since a handover needs them.
    pub async fn run(
        self,
        floor: Epoch,
        lease: &mut Lease,
        tasks: &mut Tasks,
    ) -> anyhow::Result<Infallible> {
        let Self {
            client,
            consensus,
            ends,
            ..
        } = self;
        info!("this replica is now the active one");
        let listener = self.socket.listen(BACKLOG);
        let listener = listener.context("cannot listen for peers; choose another --listen")?;
        let storage = SecretStorage::new(client.clone());
        let ownership = Ownership::new(storage.clone(), consensus.clone());
        let (machine, records) = Machine::new();
        let raft = self
            .driver
            .run(machine, storage, ends.queues.clone(), floor);
        tasks.spawn("consensus", async { Ok(raft.await?) });
        tasks.spawn("the transport", async {
            Ok(self.transport.run(listener).await)
        });

        let mut workers = Tasks::default();
        if let Some(pod) = self.pod {
            let (label, ownership) = (ActiveLabel::new(client.clone(), pod), ownership.clone());
            workers.spawn("labelling the pod", async move {
                Ok(label.keep(&ownership).await)
            });
        }
        let relay = Relay {
            member: self.member.clone(),
            consensus: consensus.clone(),
            peers: ends.reports.clone(),
        };
        let brokers = Brokers {
            relay: relay.clone(),
            records: records.clone(),
        };
        let (forecaster, proposals) = Forecaster::new();
        let previews = Previews {
            scope: self.scope.clone(),
            client: client.clone(),
            relay: relay.clone(),
            records: records.clone(),
            forecaster,
        };
        let cluster_commands = ClusterCommands {
            relay: relay.clone(),
            records: records.clone(),
        };
        let agents = Agents {
            client: client.clone(),
            relay: relay.clone(),
            records: records.clone(),
        };
        let answerer = Answerer {
            cluster_commands: cluster_commands.clone(),
            agents: agents.clone(),
            describer: self.describer.clone(),
            brokers: brokers.clone(),
            previews: previews.clone(),
        };
        workers.spawn("answering peers", answerer.serve(ends.inbound_questions));
        let commands = Commands {
            scope: self.scope.clone(),
            cluster_commands,
            agents,
            brokers,
            previews,
            relay,
            records: records.clone(),
            registry: self.registry.clone(),
            client: client.clone(),
            consensus: consensus.clone(),
            describer: self.describer,
        };
        // Apart, so that no number of queries can delay a command that changes something.
        let queries = requests::serve::<OperatorQuery>(commands.clone(), ownership.clone());
        workers.spawn("answering queries", queries);
        let requests = requests::serve::<OperatorRequest>(commands, ownership.clone());
        workers.spawn("answering requests", requests);
        let (health, api_health) = watch::channel(true);
        let parts = controllers::Parts {
            member: self.member,
            client,
            consensus: consensus.clone(),
            records,
            queues: ends.queues,
            election_timeout: self.election_timeout,
            reports: ends.reports,
            inbox: ends.inbound_reports,
            proposals,
            ownership,
            api_health,
            registry: self.registry,
            agent_image: self.agent_image,
            scope: self.scope,
        };
        workers.spawn("the controllers", controllers::run(parts));

        let hold = async {
            Err(lease
                .hold(&health, || consensus.check_storage())
                .await
                .into())
        };
        tasks.supervise(workers.supervise(hold)).await
    }
}
