//! The moments at which a member becomes somebody else: loading, founding, recovering, forgetting.
//!
//! Each is stored before anybody is told of it, so a crash leaves the old identity or the new.

use std::sync::Arc;

use raft::eraftpb::Entry;

use super::{Core, Voice};
use crate::consensus::log::{Durable, Log, Snapshot, SnapshotHeader};
use crate::consensus::node::{Assembly, Node};
use crate::consensus::roster::{Roster, Seat};
use crate::consensus::{Error, GroupId, NodeId, convert};
use crate::names::Epoch;

impl Core {
    /// Takes on a state, or with `None` starts afresh.
    pub(super) fn assume(&mut self, durable: Option<Durable>) -> Result<(), Error> {
        self.forget();
        if let Some(durable) = durable {
            let snapshot = durable.log.latest_snapshot().decompress();
            self.machine
                .restore(&snapshot)
                .map_err(|error| Error::UnreadableSnapshot(error.to_string()))?;
            self.id = durable.id;
            self.node = Some(Node::new(&mut self.env, durable));
        }
        Ok(())
    }

    /// Leaves the group and its id behind. The state machine keeps what it has until it is given
    /// a snapshot, since old records are safer to look at than none.
    pub(super) fn forget(&mut self) {
        if let Some(mut node) = self.node.take() {
            node.end_leadership(&mut self.env);
        }
        self.id = NodeId::random(&mut self.env.rng);
        self.assembly = Assembly::default();
        self.voice = Voice::SilentUntil(self.env.edit());
    }

    pub(super) fn found_if_agreed(&mut self) -> Result<(), Error> {
        if !self.is_founder() {
            return Ok(());
        }
        let (group, epoch) = self.new_group(Epoch::default());
        tracing::info!(%group, epoch = epoch.0, "founding a group");
        // A log that starts with a snapshot makes raft send one to everybody who joins.
        let header = SnapshotHeader {
            index: 1,
            term: 1,
            roster: Roster::founded_by(self.own_seat(), epoch),
        };
        let log = Log::new(Arc::new(Snapshot::new(header, &[])));
        let id = self.id;
        self.assume(Some(Durable { group, id, log }))
    }

    /// Goes on alone with the whole of `log`. Entries not known to be committed are kept too,
    /// since the lost members may have committed them and acted on them.
    pub(super) fn recover(
        &mut self,
        from: GroupId,
        mut log: Log,
        floor: Epoch,
    ) -> Result<(), Error> {
        let header = &log.latest_snapshot().header;
        let latest = (log.after(header.index).iter().rev()).find_map(convert::roster_in);
        let latest = latest.unwrap_or_else(|| header.roster.clone());
        let (group, epoch) = self.new_group(floor.max(latest.epoch));
        tracing::warn!(%group, epoch = epoch.0, "recovering as a new group of one");

        let entry = Entry {
            index: log.end() + 1,
            term: log.hard_state.term + 1,
            ..convert::roster_entry(&latest.recovered_by(self.own_seat(), from, epoch))
        };
        log.hard_state.term = entry.term;
        log.hard_state.vote = self.id.get();
        log.hard_state.commit = entry.index;
        log.append(vec![entry]);
        let id = self.id;
        self.assume(Some(Durable { group, id, log }))
    }

    fn new_group(&mut self, floor: Epoch) -> (GroupId, Epoch) {
        let greetings = self.peers.values().flat_map(|peer| &peer.greeting);
        let heard = greetings.map(|greeting| greeting.hello.epoch);
        self.epoch = heard.fold(self.epoch.max(floor), Epoch::max).next();
        (GroupId::random(&mut self.env.rng), self.epoch)
    }

    fn own_seat(&self) -> Seat {
        Seat {
            id: self.id,
            member: self.env.config.member.clone(),
            voter: true,
            format: self.env.config.format,
        }
    }
}
