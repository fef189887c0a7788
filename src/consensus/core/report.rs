//! Tells the rest of the process, and the log, where this replica stands.

use std::collections::BTreeSet;

use super::greeting::Greeting;
use super::{Core, Voice};
use crate::consensus::env::Output;
use crate::consensus::node::{Node, UNFIT_AFTER};
use crate::consensus::roster::Seat;
use crate::consensus::{GroupId, Inspection, NodeId, NodeStatus, Notice, PeerView, Role, Term};
use crate::names::MemberName;

#[derive(Default)]
pub struct Published {
    /// What the last status was made from, which is cheap to compare. Absent if one is due.
    basis: Option<Basis>,
    notices: Vec<Notice>,
}

type Basis = Option<(GroupId, u64, Role, Term, Option<NodeId>, bool)>;

impl Core {
    pub fn commit_index(&self) -> u64 {
        self.active_node().map_or(0, Node::commit_index)
    }

    /// How many entries a member lacks, if this one leads.
    pub fn lag(&self, member: &MemberName) -> Option<u64> {
        self.active_node()?.lag(member)
    }

    pub fn inspect(&self) -> Inspection {
        let node = self.active_node();
        let is_ours = |it: &&Greeting| node.is_some_and(|node| it.from.group == Some(node.group));
        let peers = self.peers.iter().map(|(name, peer)| {
            let view = PeerView {
                silent_for: peer.last.map(|(_, at)| self.env.now - at),
                lag: self.lag(name),
                log_end: (peer.greeting.as_ref().filter(is_ours)).map(|it| it.hello.log_end),
            };
            (name.clone(), view)
        });
        Inspection {
            status: self.status(),
            log_end: node.map(Node::log_end).unwrap_or_default(),
            commit_index: self.commit_index(),
            peers: peers.collect(),
        }
    }

    pub(super) fn publish(&mut self) {
        let basis = self.active_node().map(|node| {
            let (group, version) = (node.group, node.roster.version);
            let caught_up = node.is_caught_up();
            (
                group,
                version,
                node.role(),
                node.term(),
                node.leader(),
                caught_up,
            )
        });
        if self.published.basis.replace(basis) != Some(basis) {
            self.published.notices = self.notices();
            self.env.emit(Output::Status(Box::new(self.status())));
        }
    }

    fn status(&self) -> NodeStatus {
        let notices = self.published.notices.clone();
        let Some(node) = self.active_node() else {
            return NodeStatus {
                role: Role::Joining,
                notices,
                ..NodeStatus::default()
            };
        };
        let name = |seat: &Seat| seat.member.clone();
        NodeStatus {
            role: node.role(),
            term: node.term(),
            leader: self.leader_name().cloned(),
            group: Some(node.group),
            epoch: node.roster.epoch,
            voters: node.roster.voters().map(name).collect(),
            learners: node.roster.learners().map(name).collect(),
            removed: node.roster.removed.clone(),
            caught_up: node.is_caught_up(),
            formats: node.roster.formats(),
            notices,
        }
    }

    pub(super) fn review_notices(&mut self) {
        if self.notices() != self.published.notices {
            self.published.basis = None;
        }
    }

    fn notices(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        let lane = &self.store.lane;
        if lane.stalled_for(self.env.now) >= self.env.config.election_timeout * UNFIT_AFTER {
            notices.push(Notice::StorageFailing(lane.trouble().to_owned()));
        }
        if self.is_removed() {
            notices.push(Notice::Removed);
        } else if let Some(node) = self.active_node() {
            self.note_strangers(node, &mut notices);
        } else if self.voice == Voice::Speaking {
            self.note_what_is_awaited(&mut notices);
        }
        notices
    }

    fn note_strangers(&self, node: &Node, notices: &mut Vec<Notice>) {
        for (peer, greeting) in self.fresh_greetings() {
            if let Some(greeting) = greeting
                && let Some(group) = greeting.from.group.filter(|group| *group != node.group)
            {
                let (peer, epoch) = (peer.clone(), greeting.hello.epoch);
                notices.push(match node.roster.ancestors.contains(&group) {
                    true => Notice::NotStoodDown(peer),
                    false => Notice::OtherGroup { peer, group, epoch },
                });
            }
        }
        let members = node.roster.voters().map(|seat| &seat.member);
        let unlisted = members.filter(|member| !self.env.config.members.contains(*member));
        notices.extend(unlisted.cloned().map(Notice::NoAddress));
    }

    fn note_what_is_awaited(&self, notices: &mut Vec<Notice>) {
        let in_group = |greeting: &Greeting| greeting.from.group.is_some();
        if let Some((peer, _)) = self.fresh_greetings().find(|it| it.1.is_some_and(in_group)) {
            return notices.push(Notice::AwaitingAdmission(peer.clone()));
        }
        let ours = &self.env.config.members;
        let mut silent = BTreeSet::new();
        for (peer, greeting) in self.fresh_greetings() {
            match greeting {
                None => drop(silent.insert(peer.clone())),
                Some(Greeting { hello, .. }) if hello.members != *ours => {
                    notices.push(Notice::MembersDiffer {
                        peer: peer.clone(),
                        theirs: hello.members.clone(),
                        ours: ours.clone(),
                    });
                }
                Some(_) => {}
            }
        }
        if !silent.is_empty() {
            notices.push(Notice::AwaitingMembers(silent));
        }
    }
}
