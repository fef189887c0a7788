//! Between protobuf and our own types, for the parts that the wire and storage share.
//!
//! Reading is validating: what comes out of here can be given to raft without making it panic.

use std::collections::BTreeSet;

use bytes::Bytes;
use prost::Message as _;
use raft::eraftpb::{Entry, EntryType};

use super::log::SnapshotHeader;
use super::proto::{self, entry::Payload};
use super::roster::{Roster, Seat};
use super::{Format, GroupId, LogPosition, MAX_COMMAND_BYTES, NodeId, Term};
use crate::names::{Epoch, MemberName};

/// What is wrong with some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

impl From<prost::DecodeError> for Malformed {
    fn from(_: prost::DecodeError) -> Self {
        Self("it is not valid protobuf")
    }
}

pub fn require(holds: bool, complaint: &'static str) -> Result<(), Malformed> {
    if holds {
        Ok(())
    } else {
        Err(Malformed(complaint))
    }
}

/// A term, index or version: far from where adding to it could overflow.
pub fn counter(value: u64) -> Result<u64, Malformed> {
    require(value < 1 << 62, "a term, index or version is out of range")?;
    Ok(value)
}

pub fn member(name: &str) -> Result<MemberName, Malformed> {
    name.parse().or(Err(Malformed("a member name is invalid")))
}

pub fn members(names: &[String]) -> Result<BTreeSet<MemberName>, Malformed> {
    names.iter().map(|name| member(name)).collect()
}

pub fn node_id(id: u64) -> Result<NodeId, Malformed> {
    NodeId::new(id).ok_or(Malformed("a raft id is 0"))
}

pub fn format(format: u32) -> Result<Format, Malformed> {
    require(format >= Format::FIRST.0, "a format is 0")?;
    Ok(Format(format))
}

pub fn ancestors(groups: &[u64]) -> Result<Vec<GroupId>, Malformed> {
    require(
        groups.len() <= Roster::MAX_ANCESTORS,
        "it has too many ancestors",
    )?;
    let groups = Option::from_iter(groups.iter().map(|group| GroupId::new(*group)));
    groups.ok_or(Malformed("an ancestor has no id"))
}

impl From<&Roster> for proto::Roster {
    fn from(roster: &Roster) -> Self {
        let seat = |seat: &Seat| proto::Seat {
            id: seat.id.get(),
            member: seat.member.to_string(),
            voter: seat.voter,
            format: seat.format.0,
        };
        Self {
            version: roster.version,
            epoch: roster.epoch.0,
            seats: roster.seats.iter().map(seat).collect(),
            removed: roster.removed.iter().map(ToString::to_string).collect(),
            decided_term: roster.decided.term.0,
            decided_index: roster.decided.index,
            ancestors: roster.ancestors.iter().map(|group| group.get()).collect(),
        }
    }
}

impl TryFrom<&proto::Roster> for Roster {
    type Error = Malformed;

    fn try_from(roster: &proto::Roster) -> Result<Self, Malformed> {
        require(
            roster.seats.len() <= Self::MAX_SEATS,
            "a roster is too long",
        )?;
        let mut seats = Vec::<Seat>::new();
        for seat in &roster.seats {
            let seat = Seat {
                id: node_id(seat.id)?,
                member: member(&seat.member)?,
                voter: seat.voter,
                format: format(seat.format)?,
            };
            let repeats = |other: &Seat| {
                other.id == seat.id || (other.member == seat.member && other.voter == seat.voter)
            };
            require(!seats.iter().any(repeats), "a roster repeats a seat")?;
            seats.push(seat);
        }
        require(seats.iter().any(|seat| seat.voter), "a roster has no voter")?;
        Ok(Self {
            version: counter(roster.version)?,
            epoch: Epoch(roster.epoch),
            seats,
            removed: members(&roster.removed)?,
            ancestors: ancestors(&roster.ancestors)?,
            decided: LogPosition {
                term: Term(roster.decided_term),
                index: roster.decided_index,
            },
        })
    }
}

impl From<&SnapshotHeader> for proto::SnapshotHeader {
    fn from(header: &SnapshotHeader) -> Self {
        Self {
            index: header.index,
            term: header.term,
            roster: Some((&header.roster).into()),
        }
    }
}

pub fn snapshot_header(
    header: Option<&proto::SnapshotHeader>,
) -> Result<SnapshotHeader, Malformed> {
    let header = header.ok_or(Malformed("a snapshot has no header"))?;
    let roster = header.roster.as_ref();
    require(
        header.index > 0 && header.term > 0,
        "a snapshot's index or term is 0",
    )?;
    Ok(SnapshotHeader {
        index: counter(header.index)?,
        term: counter(header.term)?,
        roster: roster
            .ok_or(Malformed("a snapshot has no roster"))?
            .try_into()?,
    })
}

/// The entry for a change of membership. raft sees only its type, which makes it allow one at a
/// time; the roster rides in the context, so no peer's bytes reach raft's own protobuf parser.
pub fn roster_entry(roster: &Roster) -> Entry {
    Entry {
        entry_type: EntryType::EntryConfChange,
        context: proto::Roster::from(roster).encode_to_vec().into(),
        ..Entry::default()
    }
}

/// The roster in an entry that [`roster_entry`] made.
pub fn roster_in(entry: &Entry) -> Option<Roster> {
    let roster = encoded_roster(entry)?;
    Some(Roster::try_from(&roster).expect("a roster is checked before it enters the log"))
}

fn encoded_roster(entry: &Entry) -> Option<proto::Roster> {
    (entry.entry_type == EntryType::EntryConfChange).then(|| {
        proto::Roster::decode(entry.context.clone()).expect("we encoded this roster ourselves")
    })
}

pub fn write_entries(entries: &[Entry]) -> Vec<proto::Entry> {
    let write = |entry: &Entry| proto::Entry {
        term: entry.term,
        payload: Some(match encoded_roster(entry) {
            Some(roster) => Payload::Roster(roster),
            None if entry.data.is_empty() => Payload::Blank(proto::Blank {}),
            None => Payload::Command(entry.data.clone()),
        }),
    };
    entries.iter().map(write).collect()
}

/// Reads the entries that follow the one at `index` and `term`, in a log that is at `max_term`.
pub fn read_entries(
    entries: &[proto::Entry],
    (index, mut term): (u64, u64),
    max_term: u64,
) -> Result<Vec<Entry>, Malformed> {
    let mut read = Vec::with_capacity(entries.len());
    for (entry, index) in entries.iter().zip(counter(index)? + 1..) {
        require(
            (term.max(1)..=max_term).contains(&entry.term),
            "an entry's term is out of order",
        )?;
        term = entry.term;
        let payload = match &entry.payload {
            None => return Err(Malformed("an entry is of an unknown kind")),
            Some(Payload::Blank(_)) => Entry::default(),
            Some(Payload::Roster(roster)) => roster_entry(&roster.try_into()?),
            Some(Payload::Command(command)) => {
                require(
                    (1..=MAX_COMMAND_BYTES).contains(&command.len()),
                    "a command is empty or too large",
                )?;
                Entry {
                    // A slice would keep the whole message or chunk alive.
                    data: Bytes::copy_from_slice(command),
                    ..Entry::default()
                }
            }
        };
        read.push(Entry {
            index,
            term,
            ..payload
        });
    }
    Ok(read)
}
