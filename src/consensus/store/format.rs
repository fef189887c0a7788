//! Format 1 of the stored state, as bytes and back. No bytes make reading panic.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use prost::Message as _;

use crate::consensus::convert::{self, Malformed, counter, require};
use crate::consensus::log::{Durable, Log, Snapshot};
use crate::consensus::{Error, Format, GroupId, proto};

const MAGIC: [u8; 4] = *b"SPLN";
/// The newest format in which the frame has changed. Later ones differ only inside the commands.
const FRAME: Format = Format::FIRST;

impl From<Malformed> for Error {
    fn from(Malformed(what): Malformed) -> Self {
        Self::Corrupt(what.to_owned())
    }
}

pub fn encode_head(head: &proto::Head) -> Bytes {
    let body = head.encode_to_vec();
    let mut bytes = MAGIC.to_vec();
    bytes.put_u32(FRAME.0);
    bytes.put_u32(crc32fast::hash(&body));
    bytes.extend(body);
    bytes.into()
}

pub fn decode_head(head: &Bytes) -> Result<proto::Head, Error> {
    let rest = head.strip_prefix(&MAGIC);
    let mut rest = rest.ok_or(Malformed("the head does not begin as ours do"))?;
    let mut number = || {
        rest.try_get_u32()
            .or(Err(Malformed("the head is cut short")))
    };
    // The format is judged first, since a later one may frame the rest in another way.
    let format = convert::format(number()?)?;
    if format > FRAME {
        return Err(Error::NewerFormat(format.0));
    }
    let checksum = number()?;
    require(
        checksum == crc32fast::hash(rest),
        "the head fails its checksum",
    )?;
    Ok(proto::Head::decode(head.slice_ref(rest)).map_err(Malformed::from)?)
}

/// The chunks that a state names, in the order that [`assemble`] takes them.
pub fn chunks_of(state: &proto::State) -> impl Iterator<Item = &proto::Chunk> {
    let segments = state.segments.iter().flat_map(|segment| &segment.chunk);
    state.snapshot_chunks.iter().chain(segments)
}

/// Rebuilds a member's state from its head and the contents of its chunks.
pub fn assemble(state: &proto::State, contents: &[Bytes]) -> Result<Durable, Error> {
    require(
        contents.len() == state.snapshot_chunks.len() + state.segments.len(),
        "a segment has no chunk",
    )?;
    for (chunk, content) in chunks_of(state).zip(contents) {
        if crc32fast::hash(content) != chunk.checksum {
            let name = &chunk.name;
            return Err(Error::Corrupt(format!("chunk {name} fails its checksum")));
        }
    }
    let (snapshot, segments) = contents.split_at(state.snapshot_chunks.len());
    let header = convert::snapshot_header(state.snapshot.as_ref())?;
    let snapshot = Snapshot::new(header, &snapshot.concat());
    let mut log = Log::new(Arc::new(snapshot));
    for (segment, content) in state.segments.iter().zip(segments) {
        let proto::Entries { entries } =
            proto::Entries::decode(content.clone()).map_err(Malformed::from)?;
        let covered = (log.end() + 1).checked_sub(segment.first_index);
        let fresh = covered.and_then(|covered| entries.get(usize::try_from(covered).ok()?..));
        let fresh = fresh.ok_or(Malformed("the log has a gap"))?;
        extend(&mut log, fresh, state.term)?;
        require(
            log.end() == segment.last_index && log.term_at(log.end()) == Some(segment.last_term),
            "a chunk does not end where the head says",
        )?;
    }
    extend(&mut log, &state.tail, state.term)?;
    require(
        (log.hard_state.commit..=log.end()).contains(&state.commit),
        "the commit index lies outside the log",
    )?;
    require(
        state.term >= log.hard_state.term,
        "the term is older than the snapshot's",
    )?;
    log.hard_state.term = counter(state.term)?;
    log.hard_state.vote = state.vote;
    log.hard_state.commit = state.commit;
    Ok(Durable {
        group: GroupId::new(state.group).ok_or(Malformed("the group id is 0"))?,
        id: convert::node_id(state.id)?,
        log,
    })
}

fn extend(log: &mut Log, entries: &[proto::Entry], max_term: u64) -> Result<(), Malformed> {
    let end = (log.end(), log.term_at(log.end()).unwrap_or_default());
    log.append(convert::read_entries(entries, end, max_term)?);
    Ok(())
}
