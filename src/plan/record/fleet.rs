//! An engine's pools and brokers, and where each broker is in its life.
//!
//! Every member keeps a copy in the shared Secret, from which a new group can adopt the engine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::clients::Clients;
use super::custody::Custody;
use super::group_recovery::GroupRecovery;
use super::replication::Replication;
use super::restore::{Ancestry, EndedRestore, PrefixRestore, Restore, RestoreStage};
use crate::api::{BrokerTemplate, Digest, Permit, Settings, Shape, Storage, Timeline};
use crate::names::{BrokerId, MemberName, Revision};

#[derive(Clone, Debug, PartialEq)]
pub struct Fleet {
    pub shape: Shape,
    pub stage: Stage,
    /// Its StretchCluster was deleted. This tells whoever finds the shared Secret later.
    pub abandoned: bool,
    pub pools: BTreeMap<String, PoolState>,
    /// A map keeps room for eleven values, and a template is large.
    pub templates: BTreeMap<Digest, Arc<BrokerTemplate>>,
    pub brokers: BTreeMap<String, Broker>,
    /// Identities that the engine still counts and no broker will use again, with their brokers.
    pub retired: BTreeMap<BrokerId, String>,
    pub settings: LiveSettings,
    pub restore: Option<Box<Restore>>,
    pub last_restore: Option<EndedRestore>,
    pub ancestry: Option<Box<Ancestry>>,
    /// The last restore, if that was of some keys alone.
    pub prefix_restore: Option<Box<PrefixRestore>>,
    pub clients: Option<Box<Clients>>,
    /// The members with no pool that had the clients' Secrets before it took `spec.clientMembers`.
    /// `None` until an engine of that time has been looked at.
    pub grandfathered: Option<BTreeSet<MemberName>>,
    pub custody: Custody,
    pub group_recovery: Option<Box<GroupRecovery>>,
    /// How many entries we have put in the engine's log since we last changed its membership, if we have.
    pub entries_since_change: Option<u64>,
    pub replication: Option<Box<Replication>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No founder has been healthy yet.
    Founding,
    /// The founders have formed a cluster. With their permits, they could still form another.
    Formed { cluster_id: String },
    /// A majority of them has data and has given its permit back. Clients are let in only now.
    Open { cluster_id: String },
}

impl Fleet {
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            stage: Stage::Founding,
            abandoned: false,
            pools: BTreeMap::new(),
            templates: BTreeMap::new(),
            brokers: BTreeMap::new(),
            retired: BTreeMap::new(),
            settings: LiveSettings::default(),
            restore: None,
            last_restore: None,
            ancestry: None,
            prefix_restore: None,
            clients: None,
            grandfathered: Some(BTreeSet::new()),
            custody: Custody::default(),
            group_recovery: None,
            entries_since_change: None,
            replication: None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open { .. })
    }

    /// Whether it is to be founded empty, and no broker may start yet.
    pub fn awaits_founders(&self) -> bool {
        self.stage == Stage::Founding
            && self.restore.is_none()
            && self.ancestry.is_none()
            && self.brokers.values().all(Broker::is_waiting)
    }

    /// A member that may know of decisions which this group lacks. No step is taken meanwhile.
    pub fn awaited_member(&self) -> Option<&MemberName> {
        self.group_recovery.as_ref()?.awaited()
    }

    pub fn has_pool_in(&self, member: &MemberName) -> bool {
        self.pools.values().any(|pool| pool.member == *member)
    }

    pub fn cluster_id(&self) -> Option<&String> {
        match &self.stage {
            Stage::Founding => None,
            Stage::Formed { cluster_id } | Stage::Open { cluster_id } => Some(cluster_id),
        }
    }

    /// Changes with each restore and recovery.
    pub fn history_id(&self) -> Option<String> {
        let id = self.cluster_id()?;
        Some(
            self.replication
                .as_ref()
                .map_or_else(|| id.clone(), |it| it.history_id(id)),
        )
    }

    /// Whether its brokers are standbys of `spec.source.server`.
    pub fn is_following(&self) -> bool {
        self.replication
            .as_ref()
            .is_some_and(|it| it.following().is_some())
    }

    /// The restore that has yet to put its engine in this one's place.
    pub fn pending_restore(&self) -> Option<&Restore> {
        self.restore.as_deref().filter(|it| !it.has_switched())
    }

    /// Whether a restore wants no broker to run.
    pub fn is_stopped(&self) -> bool {
        (self.restore.as_ref())
            .is_some_and(|it| matches!(it.stage, RestoreStage::Stopping(_) | RestoreStage::Copying))
    }

    /// With a `failure`, brokers that were stopped for it start again as they were.
    pub fn end_restore(&mut self, failure: Option<String>) {
        if self.is_stopped() {
            for broker in self
                .brokers
                .values_mut()
                .filter(|it| it.phase == Phase::Voter)
            {
                broker.absence.get_or_insert(Absence::Starting);
            }
        }
        if let Some(restore) = self.restore.take() {
            let Restore { id, notes, .. } = *restore;
            self.last_restore = Some(EndedRestore { id, failure, notes });
        }
    }

    /// Where its backups go. Until a restored engine is open, that is still where the old one's went.
    pub fn timeline(&self) -> Option<Timeline> {
        let replaced = self.ancestry.as_ref().and_then(|it| it.replaced.as_ref());
        let Some(id) = self.history_id().filter(|_| self.is_open()) else {
            return replaced.cloned();
        };
        Some(Timeline {
            lineage: replaced.map_or(&id, |it| &it.lineage).clone(),
            id,
            generation: replaced.map_or(0, |it| it.generation.saturating_add(1)),
            parent: self.ancestry.as_ref().and_then(|it| it.parent.clone()),
        })
    }

    pub fn member_of(&self, broker: &str) -> Option<&MemberName> {
        Some(&self.pools.get(&self.brokers.get(broker)?.pool)?.member)
    }

    /// Every name that the engine counts as a member.
    pub fn peers(&self) -> Vec<String> {
        let admitted = (self.brokers.iter()).filter(|(_, broker)| !broker.is_waiting());
        let names = admitted.map(|(name, _)| name).chain(self.retired.values());
        let mut names = Vec::from_iter(names.cloned());
        names.sort();
        names.dedup();
        names
    }

    pub fn brokers_of(&self, pool: &str) -> impl Iterator<Item = (&String, &Broker)> {
        (self.brokers.iter()).filter(move |(_, broker)| broker.pool == pool)
    }

    /// A StatefulSet has no gaps, so it reaches up to the last broker that may have a pod.
    pub fn replicas(&self, pool: &str) -> u32 {
        let with_pods = self
            .brokers_of(pool)
            .filter(|(_, it)| it.has_pod() && !self.is_stopped());
        with_pods.map(|(_, it)| it.ordinal + 1).max().unwrap_or(0)
    }

    /// Whether every pool and template that it refers to is in it.
    pub fn is_whole(&self) -> bool {
        let mut digests = (self.pools.values()).flat_map(|pool| [&pool.template, &pool.target]);
        digests.all(|digest| self.templates.contains_key(digest))
            && (self.brokers.values()).all(|broker| self.pools.contains_key(&broker.pool))
    }

    /// Whether an identity that this broker had before is still in the engine.
    pub fn has_predecessor_of(&self, broker: &str) -> bool {
        self.retired.values().any(|name| name == broker)
    }
}

/// The settings that an engine was given while it ran.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct LiveSettings(pub Settings);

impl LiveSettings {
    /// Notes that the engine may hold any value for these keys, so that they are given again.
    pub fn doubt(&mut self, keys: impl IntoIterator<Item = String>) {
        // No spec would hold this, as it might hold null.
        let mark = serde_json::json!({"stretchplane.dev/unknown": true});
        (self.0).extend(keys.into_iter().map(|key| (key, mark.clone())));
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
    /// A template that it has taken, until that is proven or can no longer reach its data.
    #[serde(rename = "outgoing", default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Digest>,
    /// What the spec in force asks for.
    pub target: Digest,
    /// The brokers that the spec in force asks for.
    pub wanted: u32,
}

impl PoolState {
    /// Whether its new pods are made from its target.
    pub fn has_moved(&self) -> bool {
        self.template == self.target
    }

    pub fn take_target(&mut self) {
        if !self.has_moved() {
            self.template = self.target.clone();
            self.canary = Some(self.target.clone());
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Broker {
    pub pool: String,
    pub ordinal: u32,
    /// The revision at which this identity was decided on. It names the data directory.
    pub incarnation: Revision,
    pub id: Option<BrokerId>,
    pub phase: Phase,
    /// Its directory is no longer that of its last identity. This holds until a new one votes.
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

    /// A replacement is over when its joining is, whether it then votes or leaves. But a voter that was given
    /// an empty directory still has that if it begins to leave and is reinstated, and so still gives way.
    pub fn move_to(&mut self, phase: Phase) {
        let has_joined = matches!(self.phase, Phase::Voter | Phase::Lost | Phase::Leaving);
        self.replacing &= has_joined && self.is_to_be_replaced();
        self.phase = phase;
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

    /// Its directory is known to hold the engine's data.
    pub fn has_data(&self) -> bool {
        matches!(self.phase, Phase::Voter | Phase::Learner | Phase::Leaving)
    }

    /// The engine knows it, and it has no vote yet.
    pub fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Joining { .. } | Phase::Learner)
    }

    /// It is founding the engine, or joining it.
    pub fn is_arriving(&self) -> bool {
        self.is_joining() || self.phase == Phase::Founding
    }

    /// Redpanda gives an id, and soon a vote, to whoever starts with a permit. So a broker whose id
    /// we have not learnt may be voting all the same.
    pub fn may_be_taking_an_id(&self) -> bool {
        self.is_joining() && self.id.is_none()
    }

    /// Whether the engine's quorum may count it.
    pub fn votes(&self) -> bool {
        !self.is_waiting() && !self.is_joining()
    }

    pub fn is_on_its_way_out(&self) -> bool {
        matches!(self.phase, Phase::Leaving | Phase::CalledOff)
    }

    pub fn is_to_be_replaced(&self) -> bool {
        self.request == Some(Request::Replace)
    }

    /// It has been given an empty directory, so its identity ends with its present process.
    pub fn is_giving_way(&self) -> bool {
        self.replacing && self.phase == Phase::Voter
    }

    /// We have had it restarted, and await the result.
    pub fn is_restarted(&self) -> bool {
        matches!(self.absence, Some(Absence::Restarted { .. }))
    }

    pub fn is_under_maintenance(&self) -> bool {
        self.absence == Some(Absence::Maintenance)
    }
}

/// `docs/architecture.md` has a diagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It may found the engine, together with the other founders.
    Founding,
    /// It is wanted, and the engine has not been told.
    Waiting,
    /// It may join with an empty directory.
    Joining {
        /// It was made before the broker had that permit.
        stale_pod: Option<String>,
        /// It was late for the founding. It has a vote already, and may have data.
        is_founder: bool,
    },
    /// Its permit to join was withdrawn, and we have yet to learn whether it had used it.
    CalledOff,
    Learner,
    Voter,
    /// Its data is gone. It keeps its identity until the engine has the quorum to replace it, so
    /// that a restored volume brings it back.
    Lost,
    /// Its removal from the engine has begun.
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
    /// It was to be paused for maintenance. As with a restart, that holds after the step was called off.
    #[serde(rename = "Defragmenting")]
    Maintenance,
}

/// What a person has asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum Request {
    Restart { pod: String },
    Replace,
}
