//! Finds the records in a stream of WAL, and reads the few that a backup needs. The format is the same in 16 to 18.

use anyhow::ensure;

pub const PAGE: u64 = 8192;
const PAGE_HEADER: u64 = 24;
const SEGMENT_HEADER: u64 = 40;
const RECORD_HEADER: usize = 24;
/// Enough for a record's header, and for the fields that we read after it.
const HEAD: usize = 64;
/// In a page's flags: it begins with the rest of a record.
const CONTINUES: u16 = 1;
/// PostgreSQL counts from the year 2000.
const EPOCH_IN_MICROSECONDS: i64 = 946_684_800_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub start: u64,
    pub end: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// With its time, in microseconds since 1970.
    Commit(i64),
    /// The last record of a server that has stopped in good order.
    Shutdown,
    /// Its `max_prepared_transactions` is this from here on.
    PreparedLimit(u32),
    /// The rest of its segment is unused.
    Switch,
    Other,
}

/// It checks where each page belongs, and no checksum.
pub struct Reader {
    segment_bytes: u64,
    /// The offset of the next byte.
    at: u64,
    page_header: Vec<u8>,
    state: State,
    last: Option<Record>,
}

enum State {
    Between,
    /// `length` is unknown until four bytes have come. `head` stays empty if it began before we did.
    Inside {
        start: u64,
        length: Option<u64>,
        read: u64,
        head: Vec<u8>,
    },
    /// Only its padding is left.
    Ending(Record),
}

impl Reader {
    /// It begins at the start of the segment that has that offset.
    pub fn around(offset: u64, segment_bytes: u64) -> Self {
        Self {
            segment_bytes,
            at: offset - offset % segment_bytes,
            page_header: Vec::new(),
            state: State::Between,
            last: None,
        }
    }

    pub fn at(&self) -> u64 {
        self.at
    }

    /// The last that has ended.
    pub fn last(&self) -> Option<Record> {
        self.last
    }

    /// How much of what it has read is in records that end by `limit`.
    ///
    /// A promotion writes over half a record. So the start of a long one may be archived only if its end is safe too.
    pub fn whole_by(&self, limit: u64) -> u64 {
        let end = match &self.state {
            State::Inside {
                length: Some(length),
                read,
                ..
            } => Some(self.after(length - read)),
            State::Ending(record) => Some(record.end),
            State::Inside { .. } | State::Between => None,
        };
        match end.is_some_and(|end| end <= limit) {
            true => self.at,
            false => self.last.map_or(0, |it| it.end),
        }
    }

    /// The offset after so many more bytes of a record.
    fn after(&self, mut left: u64) -> u64 {
        let mut at = self.at;
        while left > 0 {
            at += self.header_left(at);
            let taken = left.min(PAGE - at % PAGE);
            (at, left) = (at + taken, left - taken);
        }
        at
    }

    fn header_left(&self, at: u64) -> u64 {
        let length = if at % self.segment_bytes < PAGE {
            SEGMENT_HEADER
        } else {
            PAGE_HEADER
        };
        length.saturating_sub(at % PAGE)
    }

    /// Takes the next bytes of the log. Fails where they are no WAL, as past the log's end.
    pub fn feed(&mut self, mut bytes: &[u8], mut found: impl FnMut(Record)) -> anyhow::Result<()> {
        loop {
            if let State::Ending(record) = self.state
                && record.end == self.at
            {
                (self.state, self.last) = (State::Between, Some(record));
                found(record);
            }
            if bytes.is_empty() {
                return Ok(());
            }
            let header_left = self.header_left(self.at);
            let wanted = match &self.state {
                State::Ending(record) => record.end - self.at,
                _ if header_left > 0 => header_left,
                State::Between => 4,
                State::Inside { length, read, .. } => {
                    (length.unwrap_or(4) - read).min(PAGE - self.at % PAGE)
                }
            };
            let (taken, rest) = bytes.split_at(bytes.len().min(wanted as usize));
            let from = self.at;
            (self.at, bytes) = (from + taken.len() as u64, rest);
            match self.state {
                State::Ending(_) => {}
                _ if header_left > 0 => {
                    self.page_header.extend(taken);
                    if taken.len() as u64 == header_left {
                        self.turn_page()?;
                    }
                }
                _ => self.take(from, taken)?,
            }
        }
    }

    fn turn_page(&mut self) -> anyhow::Result<()> {
        let (header, page) = (
            std::mem::take(&mut self.page_header),
            self.at - self.at % PAGE,
        );
        let address = field(&header, 8).map(u64::from_ne_bytes);
        ensure!(
            address == Some(page),
            "the page at {} is of another place",
            super::lsn(page)
        );
        let continues = field(&header, 2).is_some_and(|it| u16::from_ne_bytes(it) & CONTINUES != 0);
        match (continues, &self.state) {
            (true, State::Between) => {
                let length = field(&header, 16).map(|it| u32::from_ne_bytes(it).into());
                ensure!(
                    length > Some(0),
                    "the page at {} continues nothing",
                    super::lsn(page)
                );
                self.state = State::Inside {
                    start: page,
                    length,
                    read: 0,
                    head: Vec::new(),
                };
            }
            (true, _) => {}
            // A server that crashes in the middle of a record gives it up, and goes on with the next page.
            (false, _) => self.state = State::Between,
        }
        Ok(())
    }

    fn take(&mut self, from: u64, bytes: &[u8]) -> anyhow::Result<()> {
        if let State::Between = self.state {
            self.state = State::Inside {
                start: from,
                length: None,
                read: 0,
                head: Vec::with_capacity(HEAD),
            };
        }
        let State::Inside {
            start,
            length,
            read,
            head,
        } = &mut self.state
        else {
            return Ok(());
        };
        if length.is_none() || !head.is_empty() {
            head.extend(&bytes[..bytes.len().min(HEAD - head.len())]);
        }
        *read += bytes.len() as u64;
        if let (None, Some(first)) = (*length, field(head, 0).map(u32::from_ne_bytes)) {
            ensure!(
                first as usize >= RECORD_HEADER,
                "no record begins at {}",
                super::lsn(*start)
            );
            *length = Some(first.into());
        }
        if *length == Some(*read) {
            let kind = kind_of(head).unwrap_or(Kind::Other);
            let end = self.at.next_multiple_of(if kind == Kind::Switch {
                self.segment_bytes
            } else {
                8
            });
            self.state = State::Ending(Record {
                start: *start,
                end,
                kind,
            });
        }
        Ok(())
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn kind_of(head: &[u8]) -> Option<Kind> {
    const LOG: u8 = 0;
    const TRANSACTIONS: u8 = 1;
    let [operation, manager] = field(head, 16)?;
    Some(match (manager, operation & 0xF0) {
        (LOG, 0x00) => Kind::Shutdown,
        (LOG, 0x40) => Kind::Switch,
        (LOG, 0x60) => Kind::PreparedLimit(u32::from_ne_bytes(field(main_data(head)?, 12)?)),
        // A commit, and that of a prepared transaction. The highest bit only says that more follows.
        (TRANSACTIONS, 0x00 | 0x30 | 0x80 | 0xB0) => Kind::Commit(
            i64::from_ne_bytes(field(main_data(head)?, 0)?).checked_add(EPOCH_IN_MICROSECONDS)?,
        ),
        _ => Kind::Other,
    })
}

/// Of a record that changes no page.
fn main_data(head: &[u8]) -> Option<&[u8]> {
    let mut rest = head.get(RECORD_HEADER..)?;
    loop {
        rest = match rest {
            // Its top transaction, and its origin.
            [252, _, _, _, _, rest @ ..] | [253, _, _, rest @ ..] => rest,
            [254, _, _, _, _, data @ ..] | [255, _, data @ ..] => return Some(data),
            _ => return None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEGMENT: u64 = 4 * PAGE;

    /// A log from offset 0, written as PostgreSQL would.
    #[derive(Default)]
    struct Log(Vec<u8>);

    impl Log {
        fn begin_page(&mut self, left: usize) {
            let at = self.0.len() as u64;
            let header = [
                &[0, 0][..],
                &u16::from(left > 0).to_ne_bytes(),
                &[0; 4],
                &at.to_ne_bytes(),
                &(left as u32).to_ne_bytes(),
            ];
            self.0.extend(header.concat());
            self.0.resize(
                (at + if at.is_multiple_of(SEGMENT) {
                    SEGMENT_HEADER
                } else {
                    PAGE_HEADER
                }) as usize,
                0,
            );
        }

        fn write(&mut self, kind: Kind, length: usize) -> Record {
            let (codes, data) = match kind {
                Kind::Commit(time) => ([0x80, 1], time - EPOCH_IN_MICROSECONDS),
                Kind::Switch => ([0x40, 0], 0),
                _ => ([0, 10], 0),
            };
            let mut bytes = [
                &(length as u32).to_ne_bytes()[..],
                &[0; 12],
                &codes,
                &[0; 6],
                &[253, 0, 0, 255, 8],
                &data.to_ne_bytes(),
            ]
            .concat();
            bytes.resize(length, 7);
            let mut start = 0;
            for (index, byte) in bytes.into_iter().enumerate() {
                if (self.0.len() as u64).is_multiple_of(PAGE) {
                    self.begin_page(if index == 0 { 0 } else { length - index });
                }
                start = if index == 0 {
                    self.0.len() as u64
                } else {
                    start
                };
                self.0.push(byte);
            }
            let end = (self.0.len() as u64).next_multiple_of(if kind == Kind::Switch {
                SEGMENT
            } else {
                8
            });
            self.0.resize(end as usize, 0);
            Record { start, end, kind }
        }
    }

    fn read(log: &Log, from: u64, piece: usize) -> Vec<Record> {
        let (mut reader, mut found) = (Reader::around(from, SEGMENT), Vec::new());
        for bytes in log.0[reader.at() as usize..].chunks(piece) {
            reader.feed(bytes, |record| found.push(record)).unwrap();
        }
        found
    }

    #[test]
    fn records_are_found_however_the_log_is_cut_and_wherever_it_is_begun() {
        let mut log = Log::default();
        let mut written =
            Vec::from_iter((0..900).map(|it| log.write(Kind::Commit(it), 41 + it as usize % 97)));
        written.extend(
            [
                (Kind::Other, 70_000),
                (Kind::Switch, 24),
                (Kind::Commit(5), 50),
            ]
            .map(|(kind, length)| log.write(kind, length)),
        );
        for piece in [1, 3, 8192, usize::MAX] {
            assert_eq!(read(&log, 0, piece), written, "in pieces of {piece}");
            let later = written.iter().filter(|it| it.start > SEGMENT).copied();
            assert_eq!(read(&log, SEGMENT + 9, piece)[1..], Vec::from_iter(later));
        }
    }

    #[test]
    fn the_start_of_a_record_is_whole_only_if_its_end_is_within_the_limit() {
        let mut log = Log::default();
        let (short, long) = (log.write(Kind::Other, 48), log.write(Kind::Other, 70_000));
        let mut reader = Reader::around(0, SEGMENT);
        reader.feed(&log.0[..20_000], drop).unwrap();
        assert_eq!(
            [long.end - 8, long.end].map(|it| reader.whole_by(it)),
            [short.end, 20_000]
        );
    }

    #[test]
    fn a_record_that_a_crash_cut_short_is_passed_over() {
        let mut log = Log::default();
        log.write(Kind::Commit(1), 20_000);
        log.0.truncate(PAGE as usize);
        let next = log.write(Kind::Commit(2), 50);
        assert_eq!(read(&log, 0, 100), [next]);
    }

    #[test]
    fn a_recycled_segment_and_the_end_of_the_log_are_no_records() {
        let mut log = Log::default();
        log.write(Kind::Other, 50);
        let complaint = |from, bytes: &[u8]| {
            Reader::around(from, SEGMENT)
                .feed(bytes, drop)
                .unwrap_err()
                .to_string()
        };
        assert!(complaint(SEGMENT, &log.0).contains("of another place"));
        log.0.extend([0; 8]);
        assert!(complaint(0, &log.0).contains("no record begins at 0/60"));
    }
}
