//! Whatever a peer sends, in whatever state it finds a member, there is no panic.
//!
//! A lying member can break raft's promises, so these messages go straight to one core, past the
//! safety checks. What that core stores must still be readable.

use std::collections::VecDeque;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::sample::Index;
use prost::Message as _;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::disk::Disk;
use super::ms;
use super::world::{Replica, World};
use crate::consensus::Error;
use crate::consensus::internals::{Input, Message, Output, Time};
use crate::consensus::metrics::Refusal;
use crate::consensus::proto::{self, entry::Payload, envelope::Body, raft_message::Kind};
use crate::names::MemberName;

/// One member, taken out of a group of three.
struct Target {
    replica: Replica,
    disk: Disk,
    now: Time,
    /// Work that the core has asked for, which is done only now and then.
    owed: VecDeque<Output>,
    refused: Vec<Refusal>,
    /// It has met a committed command that it cannot read, which ends a replica.
    has_stopped: bool,
    /// The name and id of each member, the target first.
    members: [(MemberName, u64); 3],
}

impl Target {
    /// With `is_leader` it is the leader, and otherwise the second member is.
    fn new(is_leader: bool) -> Self {
        let mut world = World::formed(1, 3);
        world.run_for(ms(100));
        let mut roles = world.roles();
        roles.swap(0, usize::from(!is_leader));
        let members = roles.map(|it| (world.name(it), world.stored_id(it).unwrap()));
        let position = world.position(world.replica(roles[0]).id).unwrap();
        Self {
            replica: world.replicas.remove(position),
            disk: world.members[roles[0]].disk.clone(),
            now: world.now,
            owed: VecDeque::new(),
            refused: Vec::new(),
            has_stopped: false,
            members,
        }
    }

    fn give(&mut self, input: Input) {
        if self.has_stopped {
            return;
        }
        let outputs = self.replica.core.step(self.now, input);
        self.has_stopped = matches!(outputs, Err(Error::UnreadableCommand(..)));
        if self.has_stopped {
            return;
        }
        for output in outputs.unwrap() {
            match output {
                Output::Store(_) | Output::Encode(_) => self.owed.push_back(output),
                Output::Refused(_, refusal) => self.refused.push(refusal),
                _ => {}
            }
        }
    }

    fn do_some_work(&mut self) {
        match self.owed.pop_front() {
            Some(Output::Store(operation)) => {
                let outcome = self.disk.perform(&operation);
                self.give(Input::answering(&operation, outcome));
            }
            Some(Output::Encode(capture)) => self.give(Input::Encoded(capture.encode())),
            _ => {}
        }
    }

    fn envelope(&self, sender: usize, body: Body) -> proto::Envelope {
        proto::Envelope {
            group: self.replica.status.group.unwrap().get(),
            from: self.members[sender].1,
            to: self.members[0].1,
            roster_version: 100,
            format: 1,
            body: Some(body),
        }
    }

    fn receive(&mut self, sender: usize, bytes: Vec<u8>) {
        match Message::decode(bytes.into()) {
            Ok(message) => self.give(Input::Message(self.members[sender].0.clone(), message)),
            Err(_) => self.refused.push(Refusal::Malformed),
        }
    }

    /// A message whose numbers are close to the target's own, where the edge cases are.
    fn forge(&self, rng: &mut SmallRng) -> Body {
        let view = self.replica.core.inspect();
        let near = |rng: &mut SmallRng, value: u64| match rng.random_range(0..40) {
            0 => 0,
            1 => u64::MAX,
            2..16 => value.saturating_add_signed(rng.random_range(-2..=2)),
            _ => value,
        };
        let index = |rng: &mut SmallRng| {
            let anchor = *[view.log_end.index, view.commit_index].choose(rng).unwrap();
            near(rng, anchor)
        };
        let roster = |rng: &mut SmallRng| {
            let seats = self.members.iter().filter_map(|(name, id)| {
                let (member, voter) = (name.to_string(), rng.random_bool(0.7));
                rng.random_bool(0.8).then_some(proto::Seat {
                    id: *id,
                    member,
                    voter,
                    format: 1,
                })
            });
            proto::Roster {
                seats: seats.collect(),
                ..Default::default()
            }
        };
        let term = near(rng, view.status.term.0);
        if rng.random_ratio(1, 10) {
            let header = proto::SnapshotHeader {
                index: index(rng),
                term: near(rng, view.log_end.term.0),
                roster: Some(roster(rng)),
            };
            let data = Bytes::from(vec![0; rng.random_range(0..2)]);
            return Body::Piece(proto::SnapshotPiece {
                term,
                header: Some(header),
                size: data.len() as u64,
                checksum: crc32fast::hash(&data),
                offset: 0,
                data,
            });
        }
        let kind = *[1, 1, 1, 2, 2, 3, 4, 5, 6, 6, 7, 8, 8, 9, 10]
            .choose(rng)
            .unwrap();
        let entries = if kind == Kind::Append as i32 {
            rng.random_range(0..3)
        } else {
            0
        };
        let entry = |rng: &mut SmallRng| proto::Entry {
            term: near(rng, term),
            payload: Some(match rng.random() {
                true => Payload::Roster(roster(rng)),
                false if rng.random_ratio(1, 20) => Payload::Command("x".into()),
                false => Payload::Command(self.replica.window.command(rng.random())),
            }),
        };
        Body::Raft(proto::RaftMessage {
            kind,
            term,
            index: index(rng),
            log_term: near(rng, view.log_end.term.0),
            entries: (0..entries).map(|_| entry(rng)).collect(),
            commit: index(rng),
            commit_term: near(rng, view.log_end.term.0),
            reject: rng.random_bool(0.3),
            reject_hint: index(rng),
            transfer: rng.random_ratio(1, 20),
        })
    }
}

proptest! {
    #[test]
    fn no_run_of_forged_messages_causes_a_panic(is_leader: bool, seed: u64) {
        let (mut target, mut rng) = (Target::new(is_leader), SmallRng::seed_from_u64(seed));
        for _ in 0..200 {
            let sender = rng.random_range(1..=2);
            let envelope = target.envelope(sender, target.forge(&mut rng));
            target.receive(sender, envelope.encode_to_vec());
            target.now += ms(*[0, 0, 0, 100, 1100].choose(&mut rng).unwrap());
            while rng.random_bool(0.6) {
                target.do_some_work();
            }
        }
        target.disk.durable();
    }

    #[test]
    fn no_bytes_cause_a_panic(seed: u64, noise: Vec<u8>, edits: Vec<(Index, u8)>) {
        let (mut target, mut rng) = (Target::new(false), SmallRng::seed_from_u64(seed));
        target.receive(1, noise);
        for (at, byte) in edits {
            let mut bytes = target.envelope(1, target.forge(&mut rng)).encode_to_vec();
            *at.get_mut(&mut bytes) = byte;
            target.receive(1, bytes);
        }
    }
}

#[test]
fn what_would_harm_raft_is_refused_and_changes_nothing() {
    use Refusal::{Malformed, OtherGroup, WrongId};

    fn raft(envelope: &mut proto::Envelope) -> &mut proto::RaftMessage {
        match &mut envelope.body {
            Some(Body::Raft(message)) => message,
            _ => unreachable!(),
        }
    }
    fn append(envelope: &mut proto::Envelope, log_term: u64, term: u64, payload: Option<Payload>) {
        let message = raft(envelope);
        (message.kind, message.index, message.log_term) = (Kind::Append.into(), 500, log_term);
        message.entries.push(proto::Entry { term, payload });
    }
    const BLANK: Option<Payload> = Some(Payload::Blank(proto::Blank {}));
    type Edit = fn(&mut proto::Envelope);
    let cases: [(&str, Edit, Refusal); 13] = [
        ("no body", |it| it.body = None, Malformed),
        ("an unknown kind", |it| raft(it).kind = 99, Malformed),
        ("term 0", |it| raft(it).term = 0, Malformed),
        (
            "a term that would overflow",
            |it| raft(it).term = u64::MAX,
            Malformed,
        ),
        (
            "an append after term 0",
            |it| append(it, 0, 1, BLANK),
            Malformed,
        ),
        (
            "an entry from the future",
            |it| append(it, 1, 99, BLANK),
            Malformed,
        ),
        ("an unknown entry", |it| append(it, 1, 1, None), Malformed),
        (
            "a roster with no voter",
            |it| append(it, 1, 1, Some(Payload::Roster(Default::default()))),
            Malformed,
        ),
        (
            "an acknowledgement beyond the log",
            |it| {
                (raft(it).term, raft(it).kind, raft(it).index) =
                    (2, Kind::AppendResponse.into(), 500)
            },
            Malformed,
        ),
        (
            "a second leader of the term",
            |it| raft(it).term = 2,
            Malformed,
        ),
        ("another group", |it| it.group ^= 1, OtherGroup),
        ("for another id", |it| it.to ^= 1, WrongId),
        (
            "a retired id",
            |it| (it.from, it.roster_version) = (77, 1),
            WrongId,
        ),
    ];
    let mut target = Target::new(true);
    let before = target.replica.core.inspect().status;
    let deposing = Body::Raft(proto::RaftMessage {
        kind: Kind::Heartbeat.into(),
        term: 9,
        ..Default::default()
    });
    for (case, edit, refusal) in cases {
        let mut envelope = target.envelope(1, deposing.clone());
        edit(&mut envelope);
        target.receive(1, envelope.encode_to_vec());
        assert_eq!(target.refused.pop(), Some(refusal), "{case}");
    }
    let mut envelope = target.envelope(1, deposing);
    target.receive(2, envelope.encode_to_vec());
    assert_eq!(target.refused.pop(), Some(WrongId), "another member's id");
    assert_eq!(target.replica.core.inspect().status, before);

    envelope.from = 77;
    target.receive(1, envelope.encode_to_vec());
    let term = target.replica.core.inspect().status.term.0;
    assert_eq!(
        term, 9,
        "an id from a roster that we have yet to see is heard"
    );
}

#[test]
fn a_heartbeat_commits_only_an_entry_whose_term_it_names() {
    let mut target = Target::new(false);
    let end = target.replica.core.inspect().log_end;
    let (term, index) = (end.term.0, end.index + 1);
    let mut commit_after = |message| {
        let envelope = target.envelope(1, Body::Raft(message));
        target.receive(1, envelope.encode_to_vec());
        target.replica.core.inspect().commit_index
    };
    let append = proto::RaftMessage {
        kind: Kind::Append.into(),
        term,
        index: end.index,
        log_term: term,
        entries: vec![proto::Entry {
            term,
            payload: Some(Payload::Blank(proto::Blank {})),
        }],
        ..Default::default()
    };
    let heartbeat = |commit_term| proto::RaftMessage {
        kind: Kind::Heartbeat.into(),
        term: term + 1,
        commit: index,
        commit_term,
        ..Default::default()
    };
    assert_eq!(commit_after(append), end.index);
    assert_eq!(commit_after(heartbeat(0)), end.index);
    assert_eq!(commit_after(heartbeat(term)), index);
}
