//! Carries out a person's command. Consensus passes on to the leader what only the leader can do.

use std::io::Write;

use anyhow::{anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use prometheus::{Registry, TextEncoder};
use serde_json::{Value, json};

use super::agents::{Agents, Survivors};
use super::brokers::Brokers;
use super::callers;
use super::cluster_commands::{ClusterCommands, Noted};
use super::description::Describer;
use super::group_view::GroupView;
use super::history::Decisions;
use super::previews::Previews;
use super::progress::ClusterProgress;
use super::relay::{BrokerRequest, ClusterRequest, Relay, Whereabouts};
use crate::api::{BrokerName, Command};
use crate::backup::agent::Ask;
use crate::cluster::{self, Scope, client::describe};
use crate::consensus::Handle;
use crate::engine;
use crate::names::{ClusterKey, Epoch, MemberName};
use crate::plan::{self, Records};

#[derive(Clone)]
pub struct Commands {
    pub client: kube::Client,
    pub scope: Scope,
    pub consensus: Handle,
    pub describer: Describer,
    pub brokers: Brokers,
    pub previews: Previews,
    pub cluster_commands: ClusterCommands,
    pub agents: Agents,
    pub relay: Relay,
    pub records: Records,
    pub registry: Registry,
}

pub struct Answer {
    pub message: String,
    /// An object, since the CRD takes nothing else.
    pub result: Option<Value>,
}

impl Commands {
    pub async fn carry_out(
        &self,
        command: Command,
        caller: Option<String>,
    ) -> anyhow::Result<Answer> {
        let mut result = None;
        let asker =
            async || callers::identify(&self.client, &self.describer.member, caller.clone()).await;
        let note = async |broker: &BrokerName, replace, dry_run| {
            let request = BrokerRequest {
                broker: broker.clone(),
                replace,
                dry_run,
                asker: asker().await,
            };
            self.brokers.request(request).await
        };
        let message = match command {
            Command::Describe => {
                result = Some(json!(self.describer.describe().await));
                format!("This is member {}.", self.describer.member)
            }
            Command::TransferLeader { member } => {
                self.consensus.transfer_leader(member.clone()).await?;
                format!("{member} is the leader.")
            }
            Command::RemoveMember { member } => {
                self.consensus.remove_member(member.clone()).await?;
                self.after_removing(&member)
            }
            Command::ReadmitMember { member } => {
                self.consensus.readmit(member.clone()).await?;
                format!("{member} may join again, once it is among every member's peers.")
            }
            Command::Recover { epoch } => self.recover(epoch).await?,
            Command::DescribeGroup => {
                let here = self.describer.describe().await;
                result = Some(json!(
                    GroupView::take(here, &self.relay, &self.records).await
                ));
                format!("This is the group as {} sees it.", self.describer.member)
            }
            Command::Metrics => {
                let registry = self.registry.clone();
                let page = tokio::task::spawn_blocking(move || packed_metrics(&registry));
                result = Some(json!({"page": page.await??}));
                format!("These are the metrics of {}.", self.describer.replica)
            }
            Command::RestartBroker { broker } => {
                let found = note(&broker, false, false).await?;
                promise(&broker.pod, &found, "restarted")
            }
            Command::PreviewReplacement { broker } => {
                result = Some(json!(note(&broker, true, true).await?));
                format!("{broker} can be replaced.")
            }
            Command::ReplaceBroker { broker } => {
                let found = note(&broker, true, false).await?;
                promise(&broker.pod, &found, "replaced")
            }
            Command::Plan { manifest } => {
                result = Some(json!(self.previews.of(&manifest).await?));
                "Nothing was applied.".to_owned()
            }
            Command::History(asked) => {
                let (here, status) = (
                    &self.describer.member,
                    self.consensus.status().borrow().clone(),
                );
                result = Some(json!(Decisions::of(&asked, &self.records, here, &status)?));
                format!("This is the history of {}, as {here} has it.", asked.name)
            }
            Command::Progress(asked) => {
                let here = &self.describer.member;
                result = Some(json!(ClusterProgress::of(&asked, &self.records, here)?));
                format!("This is {}, as {here} has it.", asked.name)
            }
            Command::ListBackups {
                namespace,
                name,
                ticket,
            } => {
                let cluster = ClusterKey::new(&namespace, &name);
                result = Some(
                    self.agents
                        .consult(&cluster, Ask::Catalogue { ticket })
                        .await?,
                );
                format!("This is what the agent of {cluster} says.")
            }
            Command::FindPoint {
                cluster,
                ticket,
                goal,
            } => {
                result = Some(
                    self.agents
                        .consult(&cluster, Ask::Point { ticket, goal })
                        .await?,
                );
                format!("This is what the agent of {cluster} says.")
            }
            Command::ListSurvivors { cluster } => {
                result = Some(json!(Survivors {
                    brokers: self.agents.survivors(&cluster).await?
                }));
                format!("These brokers of {cluster} have data.")
            }
            Command::Submit {
                cluster,
                command,
                dry_run,
            } => {
                let asker = asker().await;
                let request = ClusterRequest {
                    cluster,
                    command,
                    dry_run,
                    asker,
                };
                result = Some(json!(Noted {
                    id: self.cluster_commands.submit(request).await?
                }));
                if dry_run {
                    "It would be noted."
                } else {
                    "It is noted."
                }
                .to_owned()
            }
        };
        Ok(Answer { message, result })
    }

    fn after_removing(&self, member: &MemberName) -> String {
        const MOST: usize = 10;
        let state = self.records.state();
        let engines = state.records.iter().filter_map(|(key, stored)| {
            let record = stored.record().ok()?;
            Some((key, record.fleet()?.shape, record.spec()?))
        });
        let remedies = Vec::from_iter(engines.filter_map(|(key, shape, spec)| {
            let has_passwords = engine::of(shape.engine).has(crate::api::Feature::Passwords);
            plan::ways_to_shut_out(key, &spec, shape.tls, has_passwords)
        }));
        let mut text = format!("{member} is removed. Take it out of every member's peers.");
        if !remedies.is_empty() {
            text +=
                "\nIt has had every engine's keys. Status asks for each of these until it is done:";
        }
        text.extend(
            remedies
                .iter()
                .take(MOST)
                .map(|remedy| format!("\n  {remedy}")),
        );
        text.extend(
            (remedies.len() > MOST).then(|| format!("\n  and {} more", remedies.len() - MOST)),
        );
        text
    }

    async fn recover(&self, shown: Epoch) -> anyhow::Result<String> {
        let floor = cluster::fence::highest_epoch(&self.client, &self.scope).await;
        let floor = floor.map_err(|error| anyhow!("nothing was done: {}", describe(&error)))?;
        ensure!(
            self.consensus.status().borrow().epoch == shown,
            "nothing was done, because the group has changed since you were asked; look again"
        );
        self.consensus.recover(floor).await?;
        Ok(format!("{} now leads a new group.", self.describer.member))
    }
}

fn promise(pod: &str, found: &Whereabouts, fate: &str) -> String {
    let when = if found.paused {
        "once its StretchCluster is no longer paused"
    } else {
        "as soon as the engine can spare it"
    };
    let (cluster, member) = (&found.stretch_cluster, &found.member);
    format!("{pod} of {cluster}, in {member}, will be {fate} {when}.")
}

/// With many StretchClusters, the plain page is more than an object may hold.
fn packed_metrics(registry: &Registry) -> anyhow::Result<String> {
    let page = TextEncoder::new().encode_to_string(&registry.gather())?;
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    packed.write_all(page.as_bytes())?;
    Ok(BASE64_STANDARD.encode(packed.finish()?))
}
