//! The files in `pg_wal`: segments, and the histories of timelines.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::durable;
use super::records::{PAGE, Reader, Record};
use crate::plan::record::Position;

/// The timelines that one has branched from, the oldest first, each with the offset at which it was left.
#[derive(Debug, Default, PartialEq)]
pub struct History(pub Vec<Position>);

impl History {
    pub fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            Some(Position {
                timeline: words.next()?.parse().ok()?,
                offset: offset(words.next()?)?,
            })
        };
        Self(text.lines().filter_map(entry).collect())
    }

    /// Where a log with this history, which ends at `end`, parts from one with `theirs`. `None` if it is a part of that.
    pub fn divergence(&self, end: Position, theirs: &Self) -> Option<u64> {
        if theirs.0.iter().any(|left| end.leads_to(*left)) {
            return None;
        }
        let shared = self.0.iter().chain([&end]).rev().find_map(|own| {
            let same = theirs.0.iter().find(|it| it.timeline == own.timeline)?;
            Some(own.offset.min(same.offset))
        });
        Some(shared.unwrap_or(0))
    }
}

/// As a history file.
impl std::fmt::Display for History {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0
            .iter()
            .try_for_each(|it| writeln!(f, "{}\t{}", it.timeline, super::lsn(it.offset)))
    }
}

pub fn history_name(timeline: u32) -> String {
    format!("{timeline:08X}.history")
}

/// Of the segment that has that offset.
pub fn segment_name(timeline: u32, offset: u64, segment_bytes: u64) -> String {
    format!(
        "{timeline:08X}{:08X}{:08X}",
        offset >> 32,
        (offset & 0xFFFF_FFFF) / segment_bytes
    )
}

/// Reads an LSN such as `16/B374D848`.
pub fn offset(lsn: &str) -> Option<u64> {
    crate::api::lsn(lsn).ok().map(i64::unsigned_abs)
}

/// Where a page's header has the page's own offset in the log.
const PAGE_ADDRESS: u64 = 8;

pub struct Wal(pub PathBuf);

struct Segment {
    path: PathBuf,
    timeline: u32,
    start: u64,
    bytes: u64,
}

impl Wal {
    fn history_file(&self, timeline: u32) -> PathBuf {
        self.0.join(history_name(timeline))
    }

    /// Timeline 1 has none.
    pub fn history(&self, timeline: u32) -> History {
        History::parse(&self.history_text(timeline))
    }

    pub fn history_text(&self, timeline: u32) -> String {
        fs::read_to_string(self.history_file(timeline)).unwrap_or_default()
    }

    pub fn segment_bytes(&self) -> io::Result<u64> {
        let mut whole = self
            .segments()?
            .map(|it| it.bytes)
            .filter(|it| it.is_power_of_two());
        whole
            .next()
            .ok_or_else(|| io::Error::other("it has no WAL"))
    }

    /// The file that has that offset, in a log which is now on `timeline`. The segment in which a timeline begins
    /// also has the end of the one before.
    pub fn segment_file(
        &self,
        history: &History,
        timeline: u32,
        offset: u64,
        segment_bytes: u64,
    ) -> PathBuf {
        let earlier = history
            .0
            .iter()
            .find(|left| left.offset / segment_bytes > offset / segment_bytes);
        let timeline = earlier.map_or(timeline, |it| it.timeline);
        self.0.join(segment_name(timeline, offset, segment_bytes))
    }

    /// With its timeline. The server may be running.
    pub fn last_record(&self) -> io::Result<Option<(u32, Record)>> {
        let mut segments = Vec::from_iter(self.segments()?.filter(|it| it.bytes >= PAGE));
        segments.sort_by_key(|it| Reverse((it.timeline, it.start)));
        // The newest may be recycled ones, which await their turn.
        Ok(segments.into_iter().find_map(|segment| {
            let (file, mut reader) = (
                fs::File::open(segment.path).ok()?,
                Reader::around(segment.start, segment.bytes),
            );
            let mut page = [0; PAGE as usize];
            while file
                .read_exact_at(&mut page, reader.at() - segment.start)
                .is_ok()
                && reader.feed(&page, drop).is_ok()
            {}
            Some((segment.timeline, reader.last()?))
        }))
    }

    /// Each file's name, path and size.
    fn files(&self) -> io::Result<impl Iterator<Item = (String, PathBuf, u64)>> {
        // The server removes and renames segments as it runs.
        Ok(self.0.read_dir()?.flatten().filter_map(|entry| {
            Some((
                entry.file_name().into_string().ok()?,
                entry.path(),
                entry.metadata().ok()?.len(),
            ))
        }))
    }

    fn segments(&self) -> io::Result<impl Iterator<Item = Segment>> {
        Ok(self.files()?.filter_map(|(name, path, bytes)| {
            let number = |at: usize| u32::from_str_radix(name.get(at..at + 8)?, 16).ok();
            let start = u64::from(number(8)?) << 32 | (u64::from(number(16)?) * bytes);
            Some(Segment {
                timeline: number(0)?,
                start,
                path,
                bytes,
            })
        }))
    }

    fn histories(&self) -> io::Result<Vec<(u32, PathBuf, u64)>> {
        let histories = self.files()?.filter_map(|(name, path, bytes)| {
            Some((
                u32::from_str_radix(name.strip_suffix(".history")?, 16).ok()?,
                path,
                bytes,
            ))
        });
        Ok(histories.collect())
    }

    pub fn highest_timeline(&self) -> io::Result<u32> {
        Ok(self.segments()?.map(|it| it.timeline).max().unwrap_or(0))
    }

    fn segment_at(&self, Position { timeline, offset }: Position) -> io::Result<Option<Segment>> {
        Ok(self.segments()?.find(|it| {
            it.timeline == timeline && (it.start..it.start + it.bytes).contains(&offset)
        }))
    }

    /// Whether the log goes on from its last whole record, at `end`, to the last page of that segment.
    pub fn has_torn_tail(&self, end: Position) -> io::Result<bool> {
        let Some(segment) = self.segment_at(end)?.filter(|it| it.bytes >= PAGE) else {
            return Ok(false);
        };
        // A segment that was recycled has the pages of an earlier one. Where the last record ends
        // in that very page, the page proves nothing, and only a byte after that record does.
        let (last_page, from) = (segment.bytes - PAGE, end.offset - segment.start);
        let mut page = [0; PAGE as usize];
        fs::File::open(segment.path)?.read_exact_at(&mut page, last_page)?;
        let is_written =
            page[PAGE_ADDRESS as usize..].starts_with(&(segment.start + last_page).to_ne_bytes());
        Ok(is_written
            && page[from.saturating_sub(last_page) as usize..]
                .iter()
                .any(|byte| *byte != 0))
    }

    /// Clears the rest of that segment. Half a record is no commit, so nothing is lost.
    pub fn cut_tail(&self, end: Position) -> io::Result<()> {
        self.segment_at(end)?.map_or(Ok(()), |segment| {
            let (file, from) = (
                fs::File::options().write(true).open(segment.path)?,
                end.offset - segment.start,
            );
            file.write_all_at(&vec![0; (segment.bytes - from) as usize], from)?;
            file.sync_all()
        })
    }

    /// Makes a later timeline's copy of the segment in which this log ends: its own bytes up to `end`, the `rest`, and zeros.
    pub fn begin_timeline(
        &self,
        end: Position,
        timeline: u32,
        rest: &[u8],
        history: &[u8],
    ) -> io::Result<()> {
        let own = self
            .segment_at(end)?
            .ok_or_else(|| io::Error::other("its log ends with a segment"))?;
        let shared = fs::File::open(own.path)?.take(end.offset - own.start);
        let segment = shared.chain(rest).chain(io::repeat(0)).take(own.bytes);
        self.put(&segment_name(timeline, end.offset, own.bytes), segment)?;
        self.put(&history_name(timeline), history)
    }

    fn put(&self, name: &str, contents: impl Read) -> io::Result<()> {
        // PostgreSQL clears a file with such a name away after a crash.
        durable::write(&self.0, "xlogtemp.manager", name, contents)
    }

    /// Rule 2. A promotion takes the first timeline that has no history file, so each that is to be passed over
    /// gets an empty one.
    pub fn skip_timelines(&self, from: u32, to: u32) -> io::Result<()> {
        self.drop_unused_histories()?;
        (from + 1..to).try_for_each(|timeline| {
            fs::File::options()
                .create(true)
                .append(true)
                .open(self.history_file(timeline))
                .map(drop)
        })
    }

    /// A standby aims for the highest timeline that has a history file. It would hang on an empty one, and
    /// refuse to start on one that it has only heard of.
    pub fn drop_unused_histories(&self) -> io::Result<()> {
        let (histories, highest) = (self.histories()?, self.highest_timeline()?);
        let used = histories
            .iter()
            .filter(|(timeline, _, bytes)| *timeline <= highest && *bytes > 0);
        let newest = used.map(|(timeline, ..)| *timeline).max().unwrap_or(1);
        histories
            .iter()
            .filter(|(timeline, ..)| *timeline > newest)
            .try_for_each(|(_, path, _)| fs::remove_file(path))
    }

    /// The files that hold the log between those offsets, with what it takes to read them, and their size.
    pub fn files_between(&self, from: u64, to: u64) -> io::Result<(Vec<PathBuf>, u64)> {
        let segments = self
            .segments()?
            .filter(|it| it.start + it.bytes > from && it.start <= to)
            .map(|it| (it.path, it.bytes));
        let histories = self
            .histories()?
            .into_iter()
            .filter(|(.., bytes)| *bytes > 0)
            .map(|(_, path, bytes)| (path, bytes));
        let (paths, sizes): (Vec<_>, Vec<_>) = segments.chain(histories).unzip();
        Ok((paths, sizes.iter().sum()))
    }
}

/// Returns once the copies are on the disk.
pub fn copy_into(files: &[PathBuf], folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for file in files {
        let copy = folder.join(file.file_name().unwrap_or_default());
        fs::copy(file, &copy)?;
        fs::File::open(copy)?.sync_all()?;
    }
    [Some(folder), folder.parent()]
        .into_iter()
        .flatten()
        .try_for_each(|it| fs::File::open(it)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_parts_from_another_where_their_histories_do() {
        let theirs =
            History::parse("1\t0/100\tno recovery target specified\n\n2\t1/0\tx\n5\t1/500\tx\n");
        for (own, timeline, offset, parting) in [
            ("1 0/100", 2, 1 << 32, None),
            ("1 0/100", 2, (1 << 32) + 8, Some(1 << 32)),
            ("", 1, 0x80, None),
            // Timeline 3 was given up, and branched off before theirs did.
            ("1 0/100\n2 0/900", 3, 0x950, Some(0x900)),
        ] {
            assert_eq!(
                History::parse(own).divergence(Position { timeline, offset }, &theirs),
                parting,
                "{timeline} {offset}"
            );
        }
    }

    #[test]
    fn half_a_record_that_reaches_the_end_of_its_segment_is_found_and_cut() {
        let folder = tempfile::tempdir().unwrap();
        let (wal, file) = (
            Wal(folder.path().to_owned()),
            folder.path().join("000000030000000000000006"),
        );
        let (size, start) = (4 * PAGE, 24 * PAGE);
        for (last_page_at, end, is_torn) in [
            (start + 3 * PAGE, 400, true),
            (start + 3 * PAGE, 3 * PAGE + 400, true),
            // The segment is a recycled one.
            (3 * PAGE, 400, false),
        ] {
            let mut bytes = vec![7; size as usize];
            bytes[(3 * PAGE + PAGE_ADDRESS) as usize..][..8]
                .copy_from_slice(&last_page_at.to_ne_bytes());
            fs::write(&file, &bytes).unwrap();
            let position = Position {
                timeline: 3,
                offset: start + end,
            };
            assert_eq!(wal.has_torn_tail(position).unwrap(), is_torn);
            wal.cut_tail(position).unwrap();
            assert!(!wal.has_torn_tail(position).unwrap());
            bytes[end as usize..].fill(0);
            assert!(fs::read(&file).unwrap() == bytes);
        }
    }

    #[test]
    fn a_new_timeline_begins_with_the_old_log_up_to_its_end_and_nothing_that_lay_beyond() {
        let folder = tempfile::tempdir().unwrap();
        let (wal, size) = (Wal(folder.path().to_owned()), 4 * PAGE);
        let read = |name| fs::read(folder.path().join(name)).unwrap();
        fs::write(
            folder.path().join("000000030000000000000006"),
            vec![7; size as usize],
        )
        .unwrap();
        let end = Position {
            timeline: 3,
            offset: 6 * size + 400,
        };
        wal.begin_timeline(end, 5, &[9; 100], b"history").unwrap();

        let expected = [vec![7; 400], vec![9; 100], vec![0; size as usize - 500]].concat();
        assert!(read("000000050000000000000006") == expected);
        assert_eq!(read("00000005.history"), b"history");
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
    }

    #[test]
    fn only_the_histories_of_timelines_that_it_has_reached_are_left_for_a_start() {
        let folder = tempfile::tempdir().unwrap();
        let wal = Wal(folder.path().to_owned());
        for (name, text) in [
            ("000000040000000000000003", "x"),
            ("00000002.history", "1"),
            ("00000003.history", ""),
            ("00000004.history", "2"),
            ("00000005.history", ""),
            ("00000006.history", "4"),
        ] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let timelines = || {
            std::collections::BTreeSet::from_iter(
                wal.histories().unwrap().into_iter().map(|it| it.0),
            )
        };
        wal.drop_unused_histories().unwrap();
        assert_eq!(timelines(), [2, 3, 4].into());
        wal.skip_timelines(4, 7).unwrap();
        assert_eq!(timelines(), [2, 3, 4, 5, 6].into());
    }
}
