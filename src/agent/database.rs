//! Reads a few facts from etcd's database file, which is a bbolt tree of buckets.
//!
//! `etcdutl snapshot status` reads the whole file, can understate the revision, and tells none of
//! the others. Starting an etcd to ask it would let short leases end, and so change the data.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Context;

use crate::engine::Version;

pub struct Contents {
    pub revision: i64,
    /// The series that all its brokers ran. `None` if they had yet to agree on one.
    pub version: Option<Version>,
    pub has_alarm: bool,
    pub has_authentication: bool,
    pub bytes: u64,
}

pub fn read(path: &Path) -> anyhow::Result<Contents> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let bytes = file.metadata()?.len();
    let contents = Tree::open(file, bytes).and_then(|tree| tree.contents());
    contents.context("it is not a database of etcd's")
}

const MAGIC: u64 = 0xED0C_DAED;
const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const LEAF: u64 = 2;
/// A real tree has a handful of levels, and a damaged one may have a circle.
const DEEPEST: usize = 32;

struct Tree {
    file: File,
    bytes: u64,
    page_size: u64,
    root: u64,
}

/// A page with its header, or a small bucket that lies inside its parent in the same form.
type Node = Vec<u8>;

impl Tree {
    /// The first two pages each describe a root, and the later transaction's counts.
    fn open(file: File, bytes: u64) -> Option<Self> {
        let describe = |offset: u64| {
            let mut page = [0; 80];
            file.read_exact_at(&mut page, offset).ok()?;
            let field = |at, width| number(&page, PAGE_HEADER + at, width);
            let (transaction, root, page_size) = (field(48, 8)?, field(16, 8)?, field(8, 4)?);
            (field(0, 4)? == MAGIC).then_some((transaction, root, page_size))
        };
        let first = describe(0)?;
        let (_, root, page_size) = first.max(describe(first.2)?);
        Some(Self {
            file,
            bytes,
            page_size,
            root,
        })
    }

    fn contents(&self) -> Option<Contents> {
        let value = |bucket, key: &str| {
            let (found, value) = self.last(self.bucket(bucket)?, Some(key.as_bytes()))?;
            (found == key.as_bytes()).then_some(value)
        };
        let main_part = |revision: Vec<u8>| Some(i64::from_be_bytes(*revision.first_chunk()?));
        // Keys are sorted by revision. If the last was a delete and is compacted, only these tell.
        let compactions =
            ["finishedCompactRev", "scheduledCompactRev"].map(|key| value("meta", key));
        let newest = self.last(self.bucket("key")?, None).map(|(key, _)| key);
        let revisions = compactions.into_iter().chain([newest]).flatten();
        let version = value("cluster", "clusterVersion");
        Some(Contents {
            revision: revisions.filter_map(main_part).fold(1, i64::max),
            version: version.and_then(|text| Version::parse(&String::from_utf8_lossy(&text))),
            has_alarm: self
                .bucket("alarm")
                .and_then(|it| self.last(it, None))
                .is_some(),
            has_authentication: value("auth", "authEnabled") == Some(vec![1]),
            bytes: self.bytes,
        })
    }

    fn bucket(&self, name: &str) -> Option<Node> {
        let (found, value) = self.last(self.page(self.root)?, Some(name.as_bytes()))?;
        match number(&value, 0, 8).filter(|_| found == name.as_bytes())? {
            0 => Some(value.get(16..)?.to_vec()),
            root => self.page(root),
        }
    }

    /// The last key with its value, among those that are not above `bound`.
    fn last(&self, mut node: Node, bound: Option<&[u8]>) -> Option<(Vec<u8>, Vec<u8>)> {
        for _ in 0..DEEPEST {
            let is_leaf = number(&node, 8, 2)? == LEAF;
            let element = |index: usize| {
                let element = node.get(PAGE_HEADER + index * ELEMENT..)?;
                let field = |at| usize::try_from(number(element, at, 4)?).ok();
                let fields = if is_leaf { 4 } else { 0 };
                let (key, rest) = element
                    .get(field(fields)?..)?
                    .split_at_checked(field(fields + 4)?)?;
                let value = if is_leaf {
                    rest.get(..field(12)?)
                } else {
                    element.get(8..16)
                };
                Some((key, value?))
            };
            let mut elements = (0..number(&node, 10, 2)? as usize).filter_map(element);
            let (key, value) =
                elements.rfind(|(key, _)| bound.is_none_or(|bound| *key <= bound))?;
            if is_leaf {
                return Some((key.to_vec(), value.to_vec()));
            }
            node = self.page(number(value, 0, 8)?)?;
        }
        None
    }

    fn page(&self, id: u64) -> Option<Node> {
        let (offset, mut header) = (id.checked_mul(self.page_size)?, [0; PAGE_HEADER]);
        self.file.read_exact_at(&mut header, offset).ok()?;
        let length = (number(&header, 12, 4)? + 1).checked_mul(self.page_size)?;
        let mut page = vec![
            0;
            usize::try_from(length)
                .ok()
                .filter(|_| length <= self.bytes)?
        ];
        self.file.read_exact_at(&mut page, offset).ok()?;
        Some(page)
    }
}

/// Little-endian, as on every platform that etcd fully supports.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let digits = bytes.get(at..at + width)?.iter().rev();
    Some(digits.fold(0, |number, digit| number << 8 | u64::from(*digit)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_damage_to_a_real_database_makes_it_panic() {
        let packed = include_bytes!(concat!(
            "../../tests/samples/backup-format-1/v1/cdf818194e3a8c32/cdf818194e3a8c32",
            "/snapshots/20261229T173401Z-0db8418f.db.zst"
        ));
        let whole = zstd::decode_all(&packed[..]).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let read_as = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            read(file.path()).map(|contents| contents.revision)
        };
        assert_eq!(read_as(&whole).unwrap(), 3);
        assert!(read_as(b"hello").is_err() && read_as(&whole[..8192]).is_err());
        // Offsets, sizes and counts are all near the start of a page.
        for at in (0..whole.len()).filter(|at| at % 4096 < 200) {
            let mut damaged = whole.clone();
            damaged[at] ^= 0xFF;
            let _ = read_as(&damaged);
        }
    }
}
