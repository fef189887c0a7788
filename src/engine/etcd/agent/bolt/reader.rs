//! Reads a file that may be damaged, one page at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

use super::layout::{BRANCH, BUCKET, ELEMENT, LEAF, MAGIC, META_FIELDS, PAGE_HEADER, checksum};

/// A real tree has a handful of levels, and a damaged one may have a circle.
const DEEPEST: usize = 32;

pub struct Reader {
    file: File,
    bytes: u64,
    page_size: u64,
    root: u64,
}

/// A page with its header, or a small bucket that lies inside its parent in the same form.
#[derive(Clone)]
pub struct Node(Bytes);

enum Element {
    Child(u64),
    Entry {
        key: Bytes,
        value: Bytes,
        flags: u64,
    },
}

impl Reader {
    /// The first two pages each describe a root, and the later transaction's counts if it is whole.
    pub fn open(file: File) -> io::Result<Self> {
        let describe = |offset: u64| {
            let mut page = [0; PAGE_HEADER + META_FIELDS + 8];
            file.read_exact_at(&mut page, offset).ok()?;
            let meta = &page[PAGE_HEADER..];
            let is_whole = number(meta, 0, 4)? == u64::from(MAGIC)
                && number(meta, META_FIELDS, 8)? == checksum(&meta[..META_FIELDS]);
            let (transaction, root, page_size) = (
                number(meta, 48, 8)?,
                number(meta, 16, 8)?,
                number(meta, 8, 4)?,
            );
            (is_whole && (512..=1 << 20).contains(&page_size)).then_some((
                transaction,
                root,
                page_size,
            ))
        };
        let first = describe(0);
        let second = describe(first.map_or(4096, |(.., page_size)| page_size));
        let (_, root, page_size) = first.max(second).ok_or_else(damaged)?;
        Ok(Self {
            bytes: file.metadata()?.len(),
            file,
            page_size,
            root,
        })
    }

    #[cfg(test)]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Each with its name.
    pub fn buckets(&self) -> io::Result<Vec<(Bytes, Node)>> {
        let buckets = self
            .walk(self.page(self.root)?, BUCKET, Direction::Forward)
            .map(|entry| {
                let (name, value) = entry?;
                Ok(
                    match number(&value, 0, 8)
                        .filter(|_| value.len() >= 16)
                        .ok_or_else(damaged)?
                    {
                        0 => (name, Node(value.slice(16..))),
                        root => (name, self.page(root)?),
                    },
                )
            });
        buckets.collect()
    }

    /// The keys of a bucket in order, with their values.
    pub fn entries(
        &self,
        bucket: &Node,
    ) -> impl Iterator<Item = io::Result<(Bytes, Bytes)>> + use<'_> {
        self.walk(bucket.clone(), 0, Direction::Forward)
    }

    pub fn last_key(&self, bucket: &Node) -> io::Result<Option<Bytes>> {
        let last = self.walk(bucket.clone(), 0, Direction::Backward).next();
        Ok(last.transpose()?.map(|(key, _)| key))
    }

    fn walk(&self, root: Node, flags: u32, direction: Direction) -> Walk<'_> {
        Walk {
            reader: self,
            path: vec![(root, 0)],
            flags: flags.into(),
            direction,
            unread: self.bytes,
        }
    }

    fn page(&self, id: u64) -> io::Result<Node> {
        let offset = id.checked_mul(self.page_size).ok_or_else(damaged)?;
        let room = self
            .bytes
            .checked_sub(offset)
            .filter(|room| *room >= self.page_size);
        let room = room.ok_or_else(damaged)?;
        let mut header = [0; PAGE_HEADER];
        self.file.read_exact_at(&mut header, offset)?;
        let length = number(&header, 12, 4).map(|more| (more + 1) * self.page_size);
        let length = length.filter(|length| *length <= room && number(&header, 0, 8) == Some(id));
        let mut page = vec![0; length.ok_or_else(damaged)? as usize];
        self.file.read_exact_at(&mut page, offset)?;
        Ok(Node(page.into()))
    }
}

impl Node {
    fn count(&self) -> Option<usize> {
        number(&self.0, 10, 2)?.try_into().ok()
    }

    fn element(&self, index: usize) -> Option<Element> {
        let at = PAGE_HEADER + index * ELEMENT;
        match number(&self.0, 8, 2)?.try_into().ok()? {
            BRANCH => number(&self.0, at + 8, 8).map(Element::Child),
            LEAF => {
                let field = |offset| usize::try_from(number(&self.0, at + offset, 4)?).ok();
                let start = at + field(4)?;
                let (middle, end) = (start + field(8)?, start + field(8)? + field(12)?);
                let flags = number(&self.0, at, 4)?;
                (end <= self.0.len()).then(|| Element::Entry {
                    key: self.0.slice(start..middle),
                    value: self.0.slice(middle..end),
                    flags,
                })
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

struct Walk<'a> {
    reader: &'a Reader,
    /// Each node from the root down, with how many of its elements are behind us.
    path: Vec<(Node, usize)>,
    /// What each entry must have. etcd nests no buckets.
    flags: u64,
    direction: Direction,
    /// No tree is larger than its file, unless it is damaged and has some pages many times.
    unread: u64,
}

impl Walk<'_> {
    fn advance(&mut self) -> io::Result<Option<(Bytes, Bytes)>> {
        while let Some((node, done)) = self.path.last_mut() {
            let count = node.count().ok_or_else(damaged)?;
            if *done == count {
                self.path.pop();
                continue;
            }
            let index = match self.direction {
                Direction::Forward => *done,
                Direction::Backward => count - 1 - *done,
            };
            *done += 1;
            match node.element(index) {
                Some(Element::Entry { key, value, flags }) if flags == self.flags => {
                    return Ok(Some((key, value)));
                }
                Some(Element::Child(id)) if self.path.len() < DEEPEST => {
                    let child = self.reader.page(id)?;
                    self.unread = self
                        .unread
                        .checked_sub(child.0.len() as u64)
                        .ok_or_else(damaged)?;
                    self.path.push((child, 0));
                }
                _ => return Err(damaged()),
            }
        }
        Ok(None)
    }
}

impl Iterator for Walk<'_> {
    type Item = io::Result<(Bytes, Bytes)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance()
            .inspect_err(|_| self.path.clear())
            .transpose()
    }
}

fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "it is not a whole database of etcd's",
    )
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    let digits = bytes.get(at..at + width)?.iter().rev();
    Some(digits.fold(0, |number, digit| number << 8 | u64::from(*digit)))
}
