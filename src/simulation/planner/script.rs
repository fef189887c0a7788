//! A history as plain data: how the StretchCluster starts, and what then happens to it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::world::Turn;
use crate::api::{DeletionPolicy, EngineKind, Settings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    pub engine: EngineKind,
    /// The brokers in east, west, north, south and centre. The group has that many members.
    pub pools: Vec<u32>,
    /// The manifest is applied in so many members.
    pub authors: usize,
    /// The events begin once it is `Ready`, rather than at once.
    pub settled: bool,
    /// The manifest has `spec.backup`.
    #[serde(default)]
    pub backup: bool,
    /// It has `spec.source`.
    #[serde(default)]
    pub source: bool,
    /// It starts from a version that may be defragmented, and its maintenance is checked at the end.
    #[serde(default)]
    pub maintenance: bool,
    /// A member that is out of touch is unseen at once, and not after ten seconds.
    #[serde(default)]
    pub quick: bool,
    /// Decides the order of turns within each second, and which are missed.
    pub schedule: u64,
    /// Each with its second. The last is `Calm`.
    pub events: Vec<(u64, Event)>,
}

/// One that cannot happen just then, such as the eviction of a pod that is not there, does nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Event {
    /// Changes the manifest, and applies it in every member that has an authored copy.
    Edit(Change),
    /// Changes the manifest, and applies it nowhere yet.
    Draft(Change),
    Apply(Member),
    /// Applies the manifest if the member has an authored copy.
    Update(Member),
    Delete(Member),
    DeleteAll,
    /// A person asks for it.
    Restart(Broker),
    Replace(Broker),
    BackUp,
    Restore,
    Recover,
    CallOffRestore,
    Undo,
    Prune(Broker),
    /// It has no room for another directory, until the faults end.
    FillVolume(Broker),
    RotateClient(String),
    RotateAuthorities,
    DropOldAuthorities,

    /// Clients add so many MiB.
    Write(u64),
    DeleteKeys,
    /// etcd does it by itself.
    Compact,
    /// For 30 seconds, a client reads one from that broker.
    TakeSnapshot(Broker),
    DeleteUsers,
    ForceElection,

    Evict(Broker),
    /// All its nodes are drained, as far as its budget allows.
    Drain(Member),
    Wipe(Broker),
    BreakStore,
    MendStore,
    /// Its operator hears no other.
    CutOff(Member),
    /// Its brokers are cut off too.
    Isolate(Member),
    /// Nothing in it runs.
    Halt(Member),
    Reconnect(Member),
    Lag {
        member: Member,
        turn: Turn,
        seconds: u64,
    },
    /// Its brokers work, and answer no admin call.
    Mute(Member),
    Unmute(Member),
    KillLeader,
    LoseRaftState,
    /// `member recover`. The others are then in no group, until they rejoin.
    RecoverGroup(Member),
    Rejoin,
    Rebuild(Member),
    RemoveMember(Member),
    DeleteNamespace(Member),
    CreateNamespace(Member),
    /// Its finalizer is taken off by hand, and it is deleted.
    LoseCopy(Member),
    /// From a backup that was taken before the first event.
    RestoreMirror(Member),
    /// To the last release.
    Downgrade(Member),
    Upgrade(Member),

    /// Every fault ends, and the user keeps a spec applied that can work.
    Calm,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Image(String),
    Pools(Vec<u32>),
    Config(Settings),
    Paused(bool),
    DeletionPolicy(DeletionPolicy),
    Clients(Vec<String>),
    SharedClient(bool),
    PreferredLeaders(Vec<Member>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Member {
    East,
    West,
    North,
    South,
    Centre,
}

impl Member {
    pub const ALL: [Self; 5] = [
        Self::East,
        Self::West,
        Self::North,
        Self::South,
        Self::Centre,
    ];
}

type Broker = String;

/// As YAML, with one event a line.
impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |value: serde_json::Value| {
            let spaced = value.to_string().replace("\":", ": ").replace(',', ", ");
            spaced.replace('"', "")
        };
        writeln!(f, "engine: {}", plain(json!(self.engine)))?;
        writeln!(f, "pools: {:?}\nauthors: {}", self.pools, self.authors)?;
        writeln!(f, "settled: {}\nschedule: {}", self.settled, self.schedule)?;
        if self.backup || self.source {
            writeln!(f, "backup: {}\nsource: {}", self.backup, self.source)?;
        }
        for (flag, _) in [("maintenance", self.maintenance), ("quick", self.quick)]
            .iter()
            .filter(|it| it.1)
        {
            writeln!(f, "{flag}: true")?;
        }
        writeln!(f, "events:")?;
        (self.events.iter()).try_for_each(|event| writeln!(f, "  - {}", plain(json!(event))))
    }
}
