//! An engine's pools and brokers, and where each broker is in its life.
//!
//! Every member keeps a copy in the shared Secret, from which a new group can adopt the engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{BrokerTemplate, Digest, Permit, Settings, Shape, Storage};
use crate::names::{BrokerId, MemberName, Revision};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fleet {
    pub shape: Shape,
    pub cluster_id: Option<String>,
    /// A majority of the founders has data and has given its permit back, so the engine cannot be
    /// founded again. Clients are let in only then.
    pub founded: bool,
    /// Its StretchCluster was deleted, and only volumes were to be kept.
    pub abandoned: bool,
    pub pools: BTreeMap<String, PoolState>,
    /// A map keeps room for eleven values, and a template is large.
    pub templates: BTreeMap<Digest, Arc<BrokerTemplate>>,
    pub brokers: BTreeMap<String, Broker>,
    /// Identities that the engine still counts and no broker will use again, with their brokers.
    pub retired: BTreeMap<BrokerId, String>,
    /// The settings that a running engine was given. See [`Fleet::doubt`].
    pub settings: Settings,
}

impl Fleet {
    /// Every name that the engine counts as a member.
    pub fn peers(&self) -> Vec<String> {
        let admitted = self
            .brokers
            .iter()
            .filter(|(_, broker)| !broker.is_waiting());
        let mut names: Vec<_> = (admitted.map(|(name, _)| name))
            .chain(self.retired.values())
            .cloned()
            .collect();
        names.sort();
        names.dedup();
        names
    }

    pub fn brokers_of<'a>(
        &'a self,
        pool: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Broker)> {
        self.brokers
            .iter()
            .filter(move |(_, broker)| broker.pool == pool)
    }

    /// A StatefulSet has no gaps, so it reaches up to the last broker that may have a pod.
    pub fn replicas(&self, pool: &str) -> u32 {
        let with_pods = self.brokers_of(pool).filter(|(_, broker)| broker.has_pod());
        with_pods
            .map(|(_, broker)| broker.ordinal + 1)
            .max()
            .unwrap_or(0)
    }

    /// Whether every pool and template that it refers to is in it.
    pub fn is_whole(&self) -> bool {
        let has_templates = |pool: &PoolState| {
            [&pool.template, &pool.target]
                .iter()
                .all(|digest| self.templates.contains_key(digest))
        };
        self.pools.values().all(has_templates)
            && !self.any(|broker| !self.pools.contains_key(&broker.pool))
    }

    /// Notes that the engine may hold any value for these settings, so that they are given again.
    /// The mark is nothing that a spec would hold, as null may be.
    pub fn doubt(&mut self, keys: impl IntoIterator<Item = String>) {
        let unknown = serde_json::json!({"stretchplane.dev/unknown": true});
        (self.settings).extend(keys.into_iter().map(|key| (key, unknown.clone())));
    }

    pub fn any(&self, holds: impl Fn(&Broker) -> bool) -> bool {
        self.brokers.values().any(holds)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolState {
    pub member: MemberName,
    pub storage: Storage,
    /// What new pods are made from. It moves to `target` when the pool's turn comes, so that a
    /// node drain cannot spread a bad image.
    pub template: Digest,
    /// What the spec in force asks for.
    pub target: Digest,
    /// The brokers that the spec in force asks for.
    pub wanted: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Broker {
    pub pool: String,
    pub ordinal: u32,
    /// The revision at which this identity was decided on. It names the data directory.
    pub incarnation: Revision,
    pub id: Option<BrokerId>,
    pub phase: Phase,
    /// It takes the place of an earlier identity, until it votes.
    pub replacing: bool,
    /// Why it may be down by our doing. Cleared only by a fresh report that it is healthy.
    pub absence: Option<Absence>,
    pub request: Option<Request>,
}

impl Broker {
    pub fn new(pool: &str, ordinal: u32, incarnation: Revision, phase: Phase) -> Self {
        Self {
            pool: pool.to_owned(),
            ordinal,
            incarnation,
            id: None,
            phase,
            replacing: false,
            absence: None,
            request: None,
        }
    }

    /// Starts over with a new identity and a new data directory. The old data stays.
    pub fn renew(&mut self, incarnation: Revision) {
        *self = Self {
            replacing: true,
            ..Self::new(&self.pool, self.ordinal, incarnation, Phase::Waiting)
        };
    }

    pub fn permit(&self) -> Option<Permit> {
        match self.phase {
            Phase::Founding => Some(Permit::Found),
            Phase::Joining { .. } => Some(Permit::Join),
            _ => None,
        }
    }

    pub fn has_pod(&self) -> bool {
        !self.is_waiting() || self.replacing
    }

    pub fn is_waiting(&self) -> bool {
        self.phase == Phase::Waiting
    }

    /// The engine knows it, and it has no vote yet.
    pub fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Joining { .. } | Phase::Learner)
    }

    /// It may be taking an id just now, in an engine that gives one to whoever starts.
    pub fn is_nameless(&self) -> bool {
        self.is_joining() && self.id.is_none()
    }

    /// Whether the engine's quorum may count it.
    pub fn votes(&self) -> bool {
        !self.is_waiting() && !self.is_joining()
    }

    /// Its permit to join was withdrawn before it was known to have used it.
    pub fn is_uninvited(&self) -> bool {
        self.phase == Phase::Leaving && self.id.is_none()
    }

    pub fn is_to_be_replaced(&self) -> bool {
        self.request == Some(Request::Replace)
    }

    pub fn is_restarted(&self) -> bool {
        matches!(self.absence, Some(Absence::Restarted { .. }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Phase {
    /// It may found the engine, together with the other founders.
    Founding,
    /// It is wanted, and the engine has not been told.
    Waiting,
    /// It may join with an empty directory. `stale_pod` belongs to the identity before it.
    Joining {
        stale_pod: Option<String>,
    },
    Learner,
    Voter,
    /// Its data is gone. It keeps its identity until the engine has the quorum to replace it, so
    /// that a restored volume brings it back.
    Lost,
    /// Its removal from the engine has begun, or with no id, its joining has been called off.
    Leaving,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum Absence {
    /// It has answered for the first time, and has yet to be healthy.
    Starting,
    /// This pod was to be deleted. That holds after the step was called off, too, since a member
    /// that is cut off may still do it.
    Restarted { pod: String },
}

/// What a person has asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum Request {
    Restart { pod: String },
    Replace,
}
