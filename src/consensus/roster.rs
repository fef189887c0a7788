//! Who belongs to the group, as the log says.
//!
//! A change of membership is an entry that holds the whole next roster. Each edit here changes at
//! most one voter, which is what makes it safe for raft to switch without a joint phase.

use std::collections::{BTreeMap, BTreeSet};

use super::config::MAX_MEMBERS;
use super::{Format, GroupId, LogPosition, NodeId};
use crate::names::{Epoch, MemberName};

/// Has a voter, no id twice, and for each name at most one voter and one learner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Roster {
    pub version: u64,
    pub epoch: Epoch,
    pub seats: Vec<Seat>,
    pub removed: BTreeSet<MemberName>,
    /// The entry that brought it into force, once it has been applied.
    pub decided: LogPosition,
    /// The groups that this one was recovered from, the latest last.
    pub ancestors: Vec<GroupId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seat {
    pub id: NodeId,
    pub member: MemberName,
    pub voter: bool,
    pub format: Format,
}

impl Roster {
    /// Every member may have a learner that is replacing its voter.
    pub const MAX_SEATS: usize = 2 * MAX_MEMBERS;
    pub const MAX_ANCESTORS: usize = 16;

    pub fn founded_by(founder: Seat, epoch: Epoch) -> Self {
        Self {
            version: 1,
            epoch,
            seats: vec![founder],
            removed: BTreeSet::new(),
            decided: LogPosition::default(),
            ancestors: Vec::new(),
        }
    }

    pub fn seat(&self, id: NodeId) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.id == id)
    }

    pub fn voter(&self, member: &MemberName) -> Option<&Seat> {
        self.voters().find(|seat| seat.member == *member)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| seat.voter)
    }

    pub fn learners(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| !seat.voter)
    }

    pub fn has_member(&self, member: &MemberName) -> bool {
        self.seats.iter().any(|seat| seat.member == *member)
    }

    /// What each member reads. One that is being replaced reads what both its seats do.
    pub fn formats(&self) -> BTreeMap<MemberName, Format> {
        let mut formats = BTreeMap::new();
        for seat in &self.seats {
            let format = formats.entry(seat.member.clone()).or_insert(seat.format);
            *format = seat.format.min(*format);
        }
        formats
    }

    /// Seats a learner, in place of any earlier learner of its name.
    pub fn admitting(&self, learner: Seat) -> Self {
        self.edited(|next| {
            next.seats
                .retain(|seat| seat.voter || seat.member != learner.member);
            next.seats.push(learner);
        })
    }

    pub fn replacing(&self, changed: Seat) -> Self {
        self.edited(|next| {
            next.seats.retain(|seat| seat.id != changed.id);
            next.seats.push(changed);
        })
    }

    pub fn retiring(&self, id: NodeId) -> Self {
        self.edited(|next| next.seats.retain(|seat| seat.id != id))
    }

    pub fn removing(&self, member: &MemberName) -> Self {
        self.edited(|next| {
            next.seats.retain(|seat| seat.member != *member);
            next.removed.insert(member.clone());
        })
    }

    pub fn readmitting(&self, member: &MemberName) -> Self {
        self.edited(|next| {
            next.removed.remove(member);
        })
    }

    /// The one edit that drops several voters, and so belongs only in a new group.
    pub fn recovered_by(&self, survivor: Seat, from: GroupId, epoch: Epoch) -> Self {
        self.edited(|next| {
            next.ancestors.push(from);
            next.ancestors
                .drain(..next.ancestors.len().saturating_sub(Self::MAX_ANCESTORS));
            next.epoch = epoch;
            next.removed.remove(&survivor.member);
            next.seats = vec![survivor];
        })
    }

    fn edited(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        next.version += 1;
        next.decided = LogPosition::default();
        edit(&mut next);
        next
    }
}
