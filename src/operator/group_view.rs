//! What one member can learn of the whole group, with or without a quorum.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::description::{Description, PeerState};
use super::relay::{Question, Relay};
use crate::names::{ClusterKey, MemberName};
use crate::plan::{Record, Records};

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupView {
    pub here: Description,
    /// What each peer says of itself.
    pub others: Vec<Description>,
    /// The peers that said nothing, and why.
    pub silent: BTreeMap<MemberName, String>,
    /// Those that this member has a record of.
    pub stretch_clusters: Vec<ClusterKey>,
    /// The brokers in each member that their engines count on.
    #[serde(default)]
    pub voters: BTreeMap<MemberName, Voters>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Voters {
    pub count: usize,
    /// The first few, as `NAMESPACE/POD`.
    pub names: Vec<String>,
}

impl GroupView {
    pub(super) async fn take(here: Description, relay: &Relay, records: &Records) -> Self {
        let answers = join_all(here.peers.iter().map(|peer| describe(relay, peer))).await;
        let (mut others, mut silent) = (Vec::new(), BTreeMap::new());
        for (peer, answer) in here.peers.iter().zip(answers) {
            match answer {
                Ok(description) => others.push(description),
                Err(cause) => drop(silent.insert(peer.name.clone(), cause)),
            }
        }
        Self {
            here,
            others,
            silent,
            stretch_clusters: records.state().records.keys().cloned().collect(),
            voters: voters(records),
        }
    }

    pub fn descriptions(&self) -> impl Iterator<Item = &Description> {
        std::iter::once(&self.here).chain(&self.others)
    }
}

fn voters(records: &Records) -> BTreeMap<MemberName, Voters> {
    const MOST_NAMES: usize = 20;
    let mut all = BTreeMap::<_, Voters>::new();
    for (key, stored) in &records.state().records {
        let record = stored.record().ok().filter(|it| it.teardown().is_none());
        let Some(fleet) = record.and_then(Record::fleet) else {
            continue;
        };
        for (name, pool) in &fleet.pools {
            for (pod, _) in fleet.brokers_of(name).filter(|(_, broker)| broker.votes()) {
                let voters = all.entry(pool.member.clone()).or_default();
                voters.count += 1;
                if voters.count <= MOST_NAMES {
                    voters.names.push(format!("{}/{pod}", key.namespace));
                }
            }
        }
    }
    all
}

async fn describe(relay: &Relay, peer: &PeerState) -> Result<Description, String> {
    let answer = relay.ask(&peer.name, &Question::Describe);
    match timeout(PATIENCE, answer).await {
        Ok(answer) => answer.map_err(|error| format!("{error:#}")),
        Err(_) => Err(format!("no answer within {PATIENCE:?}")),
    }
}
