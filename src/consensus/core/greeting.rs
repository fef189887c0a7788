//! Hellos: how members found a group, ask to join one, and learn that they have left it.
//!
//! A hello may be delayed for any time, so one that is acted on must echo something recent: the
//! founder's id and round, or the leader's roster version.

use super::{Core, Voice};
use crate::consensus::env::{Ticket, Time};
use crate::consensus::message::{Body, Hello, Sender};
use crate::consensus::node::Node;
use crate::consensus::roster::Seat;
use crate::consensus::{GroupId, LogPosition, NodeId};
use crate::names::MemberName;

/// Election timeouts for which a hello is believed. Members send one in each.
const FRESH_FOR: u32 = 3;

#[derive(Default)]
pub struct Peer {
    /// Who last spoke under this name, and when.
    pub last: Option<(Sender, Time)>,
    pub greeting: Option<Greeting>,
    /// The most of the log that the id of that greeting has said it keeps.
    kept_index: u64,
}

pub struct Greeting {
    pub from: Sender,
    pub to: Option<NodeId>,
    pub hello: Hello,
    pub at: Time,
}

/// Makes sure that all members were without state at one and the same moment.
///
/// A member that loses its state takes a new id. So if all answer a round under the ids
/// that they had before it began, none had state when it began.
#[derive(Default)]
pub struct Founding {
    /// Begins anew when any peer is heard under another id or group. Sent as our roster version.
    pub round: u64,
    /// A write made after the founder's round was heard. Until it is saved we may be a superseded
    /// replica, which cannot speak for what its member holds.
    proof: Ticket,
}

impl Peer {
    pub fn id(&self) -> Option<NodeId> {
        self.last.map(|(sender, _)| sender.id)
    }
}

impl Core {
    pub(super) fn greet_everybody(&mut self) {
        let is_waiting = self.node.is_none() && !self.is_removed();
        self.greet_at = self.env.after((!is_waiting).into());
        let names = self.peers.keys().filter(|name| !self.has_removed(name));
        for name in names.cloned().collect::<Vec<_>>() {
            self.greet(name, false);
        }
    }

    pub(super) fn take_greeting(&mut self, name: &MemberName, greeting: Greeting) {
        let (from, hello) = (greeting.from, &greeting.hello);
        let is_for_us = greeting.to == Some(self.id);
        // Those who are in good standing hear from us soon enough.
        let wants_reply = !hello.is_reply
            && (greeting.to.is_none()
                || from.group.is_none()
                || self.has_retired(from)
                || self.has_removed(name));
        // A group never stops having a successor, so this hello need not be recent.
        if (self.node.as_ref()).is_some_and(|node| hello.ancestors.contains(&node.group)) {
            tracing::warn!(told_by = %name, "this member's group has been recovered without it; standing down");
            self.forget();
        }
        if let Some(node) = self.node.as_mut().filter(|_| is_for_us) {
            let version = node.roster.version;
            if from.group == Some(node.group) {
                node.learn_of_commit(hello.roster_decided);
            }
            if from.group.is_none() && hello.heard_roster_version == version {
                node.admit(Seat {
                    id: from.id,
                    member: name.clone(),
                    voter: false,
                    format: from.format,
                });
            } else if hello.retired
                && from.group == Some(node.group)
                && from.roster_version >= version
            {
                tracing::warn!(id = %self.id, told_by = %name, "this member has lost its seat");
                self.forget();
            } else if from.group == Some(node.group) && hello.heard_kept_index > node.log().end() {
                tracing::warn!(told_by = %name, "this member has held more of the log, as before its cluster was restored; it rejoins under a new id");
                self.forget();
            }
        }
        let peer = self.peers.get_mut(name);
        let before = peer.and_then(|peer| {
            let is_same = peer
                .greeting
                .as_ref()
                .is_some_and(|it| (it.from.id, it.from.group) == (from.id, from.group));
            peer.kept_index =
                greeting
                    .hello
                    .kept_index
                    .max(if is_same { peer.kept_index } else { 0 });
            peer.greeting.replace(greeting)
        });
        if self.node.is_none() {
            self.follow_founding(name, before.map(|greeting| greeting.from), from);
        }
        if wants_reply && self.voice == Voice::Speaking {
            self.greet(name.clone(), true);
        }
    }

    fn follow_founding(&mut self, name: &MemberName, before: Option<Sender>, now: Sender) {
        if before.is_none_or(|before| (before.id, before.group) != (now.id, now.group)) {
            self.founding.round += 1;
        }
        let may_found = now.group.is_none() && self.env.config.members.first() == Some(name);
        if may_found && before != Some(now) {
            self.founding.proof = self.env.edit();
        }
    }

    /// Whether we are first by name, and every other member has told us that it has no state and
    /// the same list of members.
    pub(super) fn is_founder(&self) -> bool {
        let config = &self.env.config;
        let agrees = |greeting: &Greeting| {
            greeting.from.group.is_none()
                && greeting.to == Some(self.id)
                && greeting.hello.heard_roster_version == self.founding.round
                && greeting.hello.members == config.members
        };
        config.members.first() == Some(&config.member)
            && (self.fresh_greetings()).all(|(_, greeting)| greeting.is_some_and(agrees))
    }

    pub(super) fn fresh_greetings(&self) -> impl Iterator<Item = (&MemberName, Option<&Greeting>)> {
        self.peers.iter().map(|(name, peer)| {
            let greeting = peer.greeting.as_ref();
            (
                name,
                greeting.filter(|it| self.env.is_within(FRESH_FOR, it.at)),
            )
        })
    }

    /// Whether this member's own name was removed, by its roster or else by what it is told.
    pub(super) fn is_removed(&self) -> bool {
        if self.node.is_some() {
            return self.has_removed(&self.env.config.member);
        }
        let mut greetings = self.fresh_greetings().filter_map(|(_, greeting)| greeting);
        greetings.any(|greeting| greeting.hello.removed)
    }

    /// A member that has stood down must not be taken back by those of its old group that have not.
    pub(super) fn has_successor(&self, group: GroupId) -> bool {
        let mut greetings = self.fresh_greetings().filter_map(|(_, greeting)| greeting);
        greetings.any(|greeting| greeting.hello.ancestors.contains(&group))
    }

    pub(super) fn has_removed(&self, name: &MemberName) -> bool {
        (self.node.as_ref()).is_some_and(|node| node.roster.removed.contains(name))
    }

    /// A member was seated in some roster up to its own. If ours is as new and has no seat for
    /// it, it has lost that seat; if ours is older, it may be we who are behind.
    pub(super) fn has_retired(&self, sender: Sender) -> bool {
        self.node.as_ref().is_some_and(|node| {
            sender.group == Some(node.group)
                && sender.roster_version <= node.roster.version
                && node.roster.seat(sender.id).is_none()
        })
    }

    fn greet(&mut self, name: MemberName, is_reply: bool) {
        let greeting = self.peers.get(&name).and_then(|it| it.greeting.as_ref());
        let them = greeting.map(|greeting| greeting.from);
        let node = self.node.as_ref();
        // A retired member forgets its state, so the group must be past ever needing its vote again.
        let is_sure = node.is_some_and(|node| node.upholds_roster(&self.env));
        let echoed = them.filter(|_| self.env.is_saved(self.founding.proof));
        let hello = Hello {
            members: self.env.config.members.clone(),
            epoch: self.epoch,
            heard_roster_version: echoed.map_or(0, |them| them.roster_version),
            retired: is_sure && them.is_some_and(|them| self.has_retired(them)),
            removed: self.has_removed(&name),
            is_reply,
            kept_index: node.map_or(0, Node::kept_index),
            heard_kept_index: (self.peers.get(&name))
                .filter(|_| them.is_some_and(|it| it.group == node.map(|node| node.group)))
                .map_or(0, |it| it.kept_index),
            log_end: node.map_or_else(LogPosition::default, Node::log_end),
            roster_decided: node.map(|node| node.roster.decided).unwrap_or_default(),
            ancestors: node
                .map(|node| node.roster.ancestors.clone())
                .unwrap_or_default(),
        };
        self.send(name, them.map(|them| them.id), Body::Hello(hello));
    }
}
